//! Retirement: lets go of the files of tables that were dropped at or below the floor. A drop leaves them open.

use serde::Serialize;

use super::file_rows::{self, OF_DROPPED_TABLE};
use super::ledger::Task;
use super::queue::{Locked, Reason};
use super::run::{Report, Run};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::Lake;
use crate::lake::query::sql;
use crate::store::Lock;

/// With this many files waiting for cleanup, queueing more would only slow commits down.
const FULL_QUEUE: i64 = 500_000;

#[derive(Debug, Default, Serialize)]
pub struct Retirement {
    /// The tables that it finished.
    pub tables: u64,
    pub tables_remaining: u64,
    pub rows_retired: u64,
    pub dvs_retired: u64,
    pub paths_queued: u64,
    /// How many of `paths_queued` are vectors.
    pub dvs_queued: u64,
    pub batches: u64,
    pub skipped_queue_full: u64,
    pub skipped_locked: u64,
}

impl Report for Retirement {
    fn items(&self) -> u64 {
        self.tables + self.rows_retired
    }

    fn more(&self) -> bool {
        self.tables_remaining > 0 && self.batches > 0
    }
}

/// How many tables under `floor` have files left, or have not been looked at yet.
pub(super) fn tables_due(lake: &Lake, floor: SnapshotId) -> Result<u64> {
    let count = sql!(
        "SELECT count(*) FROM hog_table t WHERE t.catalog_id = $1 AND t.dropped_snapshot <= $2
         AND (t.retirement_eligible_at IS NULL
              OR EXISTS (SELECT 1 FROM hog_data_file f WHERE f.catalog_id = $1 AND f.table_id = t.table_id))",
        lake.catalog_id(),
        floor.0
    );
    lake.store().query(count)?.one()?.get(0)
}

pub fn retire(run: Run) -> Result<Retirement> {
    run.recorded(Task::Retirement, || {
        let (lake, catalog) = (run.lake(), run.catalog());
        let floor = lake.head_for_writing(&mut lake.store())?.floor;
        let due = tables_due(lake, floor)?;
        let mut report = Retirement { tables_remaining: due, ..Retirement::default() };
        if due == 0 {
            return Ok(report);
        }
        let Some(_sole_retirer) = lake.store().try_lock(Lock::retirement(catalog))? else {
            return Ok(Retirement { skipped_locked: 1, ..report });
        };
        let beyond_full = sql!(
            "SELECT 1 FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL LIMIT 1 OFFSET $2",
            catalog,
            FULL_QUEUE
        );
        if !lake.store().query(beyond_full)?.is_empty() {
            return Ok(Retirement { skipped_queue_full: 1, ..report });
        }
        let mut budget = run.budget();
        while report.tables_remaining > 0 && budget.allows_batch()? {
            retire_batch(lake, &mut report)?;
            report.tables_remaining = tables_due(lake, floor)?;
        }
        let forget = sql!(
            "DELETE FROM hoglake_addition WHERE catalog_id = $1 AND NOT in_data_path
             AND table_id IN (SELECT table_id FROM hog_table WHERE catalog_id = $1 AND dropped_snapshot <= $2)",
            catalog,
            floor.0
        );
        lake.store().write(&[], &[forget])?;
        report.tables = due.saturating_sub(report.tables_remaining);
        Ok(report)
    })
}

fn retire_batch(lake: &Lake, report: &mut Retirement) -> Result<()> {
    let mut locked = Locked::begin(lake)?;
    locked.tx.query(sql!(
        "UPDATE hog_table SET retirement_eligible_at = {now}
         WHERE catalog_id = $1 AND dropped_snapshot <= $2 AND retirement_eligible_at IS NULL",
        lake.catalog_id(),
        locked.head.floor.0
    ))?;
    let deleted = file_rows::delete_data_files(lake, &mut locked, OF_DROPPED_TABLE, Reason::Retirement)?;
    locked.commit("retire")?;
    report.batches += 1;
    report.rows_retired += deleted.data_files;
    report.dvs_retired += deleted.vectors;
    report.paths_queued += deleted.queued.data_files + deleted.queued.vectors;
    report.dvs_queued += deleted.queued.vectors;
    Ok(())
}
