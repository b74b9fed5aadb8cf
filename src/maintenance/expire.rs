//! Expiry: moves the floor, then lets go of the files that only expired snapshots read.

use serde::Serialize;
use uuid::Uuid;

use super::file_rows::{self, ENDED, OF_DROPPED_TABLE};
use super::floor::{self, Limits, OWN_VERSIONED, Step};
use super::ledger::{Task, Trigger};
use super::queue::{Locked, Reason};
use super::retire::{self, Retirement};
use super::run::{Budget, Report, Run};
use crate::derived::materialized;
use crate::error::{ErrorKind, Result};
use crate::lake::query::sql;

/// How many snapshots go under one hold of the commit lock.
const MAX_STEP: i64 = 10_000;

#[derive(Debug, Default, Serialize)]
pub struct Expiry {
    pub snapshots_expired: u64,
    pub new_earliest_snapshot_id: i64,
    pub floored_by_consumer: Option<String>,
    pub floored_by_table: Option<Uuid>,
    pub offsets_released: u64,
    pub file_rows_purged: u64,
    pub data_files_queued: u64,
    pub delete_files_queued: u64,
    pub purge_truncated: bool,
}

impl Report for Expiry {
    fn items(&self) -> u64 {
        self.snapshots_expired + self.offsets_released + self.file_rows_purged
    }

    fn more(&self) -> bool {
        self.purge_truncated
    }
}

impl Expiry {
    fn stand_at(&mut self, step: &Step) {
        self.snapshots_expired += step.snapshots();
        self.offsets_released += step.released.len() as u64;
        self.new_earliest_snapshot_id = step.to.0;
        self.floored_by_consumer = step.holder.as_ref().map(|holder| holder.consumer.clone());
        self.floored_by_table = step.holder.as_ref().map(|holder| holder.table_uuid);
    }
}

/// Expires the snapshots superseded by the time `older_than`, or else those that the policy gives up.
pub fn expire(run: Run, older_than: Option<i64>) -> Result<Expiry> {
    run.recorded(Task::Expiry, || {
        let (mut report, mut budget) = (Expiry::default(), run.budget());
        let limits = Limits { older_than, ceiling: run.snapshot_in_use()?, max_snapshots: MAX_STEP };
        // A pass has just done this. Pins that cannot move only keep more snapshots, which the report then shows.
        if run.trigger == Trigger::Manual
            && let Err(cause) = materialized::advance_pins(run.engine, run.attached)
            && cause.kind == ErrorKind::Interrupted
        {
            return Err(cause);
        }
        advance(run, limits, &mut budget, &mut report)?;
        purge(run, &mut budget, &mut report)?;
        report.purge_truncated = budget.spent;
        Ok(report)
    })
}

fn advance(run: Run, limits: Limits, budget: &mut Budget, report: &mut Expiry) -> Result<()> {
    let lake = run.lake();
    loop {
        // Looking first keeps an idle run away from the commit lock.
        let head = lake.head_for_writing(&mut lake.store())?;
        let step = Step::plan(lake, &mut lake.store(), &head, limits)?;
        if step.changes_nothing() {
            report.stand_at(&step);
            return Ok(());
        }
        if !budget.allows_batch()? {
            return Ok(());
        }
        let mut locked = Locked::begin(lake)?;
        let step = Step::plan(lake, &mut locked.tx, &locked.head, limits)?;
        step.apply(lake, &mut locked)?;
        locked.commit("expire.floor")?;
        report.stand_at(&step);
        if step.snapshots() < MAX_STEP.unsigned_abs() {
            return Ok(());
        }
    }
}

/// Also takes what an interrupted run left, and the rows of ours that another program's expiry does not know.
fn purge(run: Run, budget: &mut Budget, report: &mut Expiry) -> Result<()> {
    let (lake, floor) = (run.lake(), report.new_earliest_snapshot_id);
    let has_ended = |table: &str| -> Result<bool> {
        let text = format!("SELECT 1 FROM {table} WHERE catalog_id = $1 AND end_snapshot <= $2 LIMIT 1");
        Ok(floor > 0 && !lake.store().query(sql!(text, run.catalog(), floor))?.is_empty())
    };
    for table in ["hog_data_file", "hog_delete_file"] {
        while has_ended(table)? && budget.allows_batch()? {
            let mut locked = Locked::begin(lake)?;
            let deleted = match table {
                "hog_data_file" => file_rows::delete_data_files(lake, &mut locked, ENDED, Reason::Expiry)?,
                _ => file_rows::delete_ended_vectors(lake, &mut locked)?,
            };
            locked.commit("expire.files")?;
            report.file_rows_purged += deleted.data_files + deleted.vectors;
            report.data_files_queued += deleted.queued.data_files;
            report.delete_files_queued += deleted.queued.vectors;
        }
    }
    for table in OWN_VERSIONED {
        if has_ended(table)? {
            lake.store().write(&[], &[floor::delete_ended(lake, table, floor)])?;
        }
    }
    Ok(())
}

/// What [`expire`] and retirement would do if they ran until done. Retirement's files count as expiry's.
pub fn preview(run: Run, older_than: Option<i64>) -> Result<(Expiry, Retirement)> {
    let lake = run.lake();
    let limits = Limits { older_than, ceiling: run.snapshot_in_use()?, max_snapshots: i64::MAX };
    let step = Step::plan(lake, &mut lake.store(), &lake.head()?, limits)?;
    let ours = match lake.has_extensions() {
        true => {
            "NOT EXISTS (SELECT 1 FROM hoglake_added_file a WHERE a.catalog_id = $1 AND a.data_file_id = f.data_file_id)"
        }
        false => "TRUE",
    };
    let text = format!(
        "SELECT (SELECT count(*) FROM hog_data_file f WHERE f.catalog_id = $1 AND ({ENDED} OR {OF_DROPPED_TABLE}) AND {ours}),
                (SELECT count(*) FROM hog_delete_file f WHERE f.catalog_id = $1 AND ({ENDED} OR {OF_DROPPED_TABLE}))"
    );
    let counts = lake.store().query(sql!(text, run.catalog(), step.to.0))?;
    let (data_files_queued, delete_files_queued) = (counts.one()?.get(0)?, counts.one()?.get(1)?);
    let mut expiry = Expiry { data_files_queued, delete_files_queued, ..Expiry::default() };
    expiry.stand_at(&step);
    Ok((expiry, Retirement { tables: retire::tables_due(lake, step.to)?, ..Retirement::default() }))
}
