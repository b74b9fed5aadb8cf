//! Retirement: releases the files of tables that were dropped at or below the floor. A drop does not end their rows.

use serde::Serialize;

use super::file_rows;
use super::ledger::Task;
use super::queue::QueueTx;
use super::run::{Report, Run};
use crate::catalog::maintenance::expiry::{self, Unread};
use crate::catalog::maintenance::removals;
use crate::catalog::{Batch, Lock, additions};
use crate::error::Result;
use crate::lake::Lake;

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

pub fn retire(run: Run) -> Result<Retirement> {
    run.recorded(Task::Retirement, || {
        let (lake, catalog) = (run.lake(), run.catalog());
        let floor = lake.writable_head()?.floor;
        let tables_due = || catalog.read(expiry::count_tables_to_retire(catalog, floor));
        let due = tables_due()?;
        let mut report = Retirement { tables_remaining: due, ..Retirement::default() };
        if due == 0 {
            return Ok(report);
        }
        let Some(_sole_retirer) = catalog.try_lock(Lock::Retirement)? else {
            return Ok(Retirement { skipped_locked: 1, ..report });
        };
        if catalog.read(removals::is_longer_than(catalog, FULL_QUEUE))? {
            return Ok(Retirement { skipped_queue_full: 1, ..report });
        }
        let mut budget = run.budget();
        while report.tables_remaining > 0 && budget.allows_batch()? {
            retire_batch(lake, &mut report)?;
            report.tables_remaining = tables_due()?;
        }
        catalog.write(&[], additions::delete_of_dropped_tables(catalog, floor))?;
        report.tables = due.saturating_sub(report.tables_remaining);
        Ok(report)
    })
}

fn retire_batch(lake: &Lake, report: &mut Retirement) -> Result<()> {
    let mut locked = QueueTx::begin(lake)?;
    expiry::start_retirement(lake.catalog(), locked.head.floor).run(&mut locked.tx)?;
    let deleted = file_rows::delete_data_files(lake, &mut locked, Unread::TableDropped)?;
    locked.commit("retire")?;
    report.batches += 1;
    report.rows_retired += deleted.data_files;
    report.dvs_retired += deleted.vectors;
    report.paths_queued += deleted.queued.data_files + deleted.queued.vectors;
    report.dvs_queued += deleted.queued.vectors;
    Ok(())
}
