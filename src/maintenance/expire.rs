//! Expiry: moves the floor, then releases the files that only expired snapshots read.

use serde::Serialize;
use uuid::Uuid;

use super::file_rows;
use super::floor::{Limits, Step};
use super::ledger::{Task, Trigger};
use super::queue::QueueTx;
use super::retire::Retirement;
use super::run::{Budget, Report, Run};
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::expiry::{self, Unread};
use crate::derived::materialized;
use crate::error::{ErrorKind, Result};
use crate::format::SnapshotId;

/// How many snapshots are expired per acquisition of the commit lock.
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
    fn record_step(&mut self, step: &Step) {
        self.snapshots_expired += step.snapshots();
        self.offsets_released += step.released.len() as u64;
        self.new_earliest_snapshot_id = step.to.0;
        self.floored_by_consumer = step.holder.as_ref().map(|holder| holder.consumer.clone());
        self.floored_by_table = step.holder.as_ref().map(|holder| holder.table_uuid);
    }
}

/// Expires the snapshots superseded by the time `older_than`, or else those that the policy no longer retains.
pub fn expire(run: Run, older_than: Option<i64>) -> Result<Expiry> {
    run.recorded(Task::Expiry, || {
        let (mut report, mut budget) = (Expiry::default(), run.budget());
        let limits = Limits { older_than, ceiling: run.snapshot_in_use()?, max_snapshots: MAX_STEP };
        // A pass has just done this. Offsets that cannot advance only keep more snapshots, which the report then shows.
        if run.trigger == Trigger::Manual
            && let Err(cause) = materialized::advance_offsets(run.engine, run.attached)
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
        // Checking first avoids taking the commit lock when there is nothing to do.
        let head = lake.writable_head()?;
        let step = Step::plan(lake, &mut lake.catalog(), &head, limits)?;
        if step.changes_nothing() {
            report.record_step(&step);
            return Ok(());
        }
        if !budget.allows_batch()? {
            return Ok(());
        }
        let mut locked = QueueTx::begin(lake)?;
        let step = Step::plan(lake, &mut locked.tx, &locked.head, limits)?;
        step.apply(lake, &mut locked)?;
        locked.commit("expire.floor")?;
        report.record_step(&step);
        if step.snapshots() < MAX_STEP.unsigned_abs() {
            return Ok(());
        }
    }
}

/// Also deletes what an interrupted run left, and hoglake's own rows, which another program's expiry does not delete.
fn purge(run: Run, budget: &mut Budget, report: &mut Expiry) -> Result<()> {
    let (lake, catalog, floor) = (run.lake(), run.catalog(), SnapshotId(report.new_earliest_snapshot_id));
    for kind in [FileKind::Data, FileKind::Vector] {
        while catalog.read(expiry::any_files(catalog, kind, floor))? && budget.allows_batch()? {
            let mut locked = QueueTx::begin(lake)?;
            let deleted = match kind {
                FileKind::Data => file_rows::delete_data_files(lake, &mut locked, Unread::Ended)?,
                FileKind::Vector => file_rows::delete_ended_vectors(lake, &mut locked)?,
            };
            locked.commit("expire.files")?;
            report.file_rows_purged += deleted.data_files + deleted.vectors;
            report.data_files_queued += deleted.queued.data_files;
            report.delete_files_queued += deleted.queued.vectors;
        }
    }
    if catalog.read(expiry::any_own_definitions(catalog, floor))? {
        catalog.write(&[], expiry::delete_own_definitions(catalog, floor))?;
    }
    Ok(())
}

/// What [`expire`] and retirement would do if they ran until done. Retirement's files count as expiry's.
pub fn preview(run: Run, older_than: Option<i64>) -> Result<(Expiry, Retirement)> {
    let lake = run.lake();
    let limits = Limits { older_than, ceiling: run.snapshot_in_use()?, max_snapshots: i64::MAX };
    let step = Step::plan(lake, &mut lake.catalog(), &lake.head()?, limits)?;
    let catalog = run.catalog();
    let counts = (expiry::count_files(catalog, step.to), expiry::count_tables_to_retire(catalog, step.to));
    let ((data_files_queued, delete_files_queued), tables) = catalog.read(counts)?;
    let mut expiry = Expiry { data_files_queued, delete_files_queued, ..Expiry::default() };
    expiry.record_step(&step);
    Ok((expiry, Retirement { tables, ..Retirement::default() }))
}
