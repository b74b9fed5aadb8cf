//! The run ledger, `hog_maintenance_run`: what each task did, and when.

use std::time::Instant;

use serde_json::Value;

use crate::cells;
use crate::error::{Error, Result};
use crate::lake::Lake;
use crate::store::{Row, Statement};

/// The tasks that the format's ledger has a name for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Hydrator,
    Expiry,
    Cleanup,
    Compaction,
    Verify,
    Retirement,
    Reindex,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hydrator => "hydrator",
            Self::Expiry => "expiry",
            Self::Cleanup => "cleanup",
            Self::Compaction => "compaction",
            Self::Verify => "verify",
            Self::Retirement => "retirement",
            Self::Reindex => "reindex",
        }
    }
}

/// What started a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// A pass over all that is due. A task that finds nothing to do in one leaves no row.
    Loop,
    /// The task's own function.
    Manual,
}

/// Adds a run that began at `started` and has just ended, with its counters as a JSON object or its error.
/// The row is a transaction of its own, and a run counts whether or not its row can be written.
pub fn record(lake: &Lake, task: Task, trigger: Trigger, started: Instant, outcome: Result<Value, &Error>) {
    if lake.ensure_writable().is_err() {
        return;
    }
    let row = Statement::new(
        "INSERT INTO hog_maintenance_run (catalog_id, task, run_trigger, started_at, finished_at, status, error, result)
         SELECT $1, $2, $3, clock.at - {micros $4}, clock.at, $5, $6, $7 FROM (SELECT {now} AS at) AS clock",
        cells![
            lake.catalog_id(),
            task.name(),
            if trigger == Trigger::Loop { "loop" } else { "manual" },
            i64::try_from(started.elapsed().as_micros()).unwrap_or_default(),
            if outcome.is_ok() { "ok" } else { "failed" },
            outcome.as_ref().err().map(|error| error.message.replace('\0', " ")),
            outcome.ok(),
        ],
    );
    let _ = lake.store().write(&[], &[row]);
}

/// A row of the ledger, whichever program wrote it. Times are in microseconds since the epoch.
#[derive(Debug, Clone)]
pub struct Entry {
    pub id: i64,
    pub task: String,
    pub trigger: String,
    pub started_at: i64,
    pub finished_at: i64,
    pub status: String,
    pub error: Option<String>,
    pub result: Option<Value>,
}

/// Oldest first.
pub fn entries(lake: &Lake) -> Result<Vec<Entry>> {
    let rows = lake.store().query(Statement::new(
        "SELECT run_id, task, run_trigger, started_at, finished_at, status, error, result FROM hog_maintenance_run
         WHERE catalog_id = $1 ORDER BY run_id",
        cells![lake.catalog_id()],
    ))?;
    let entry = |row: &Row| {
        Ok(Entry {
            id: row.get(0)?,
            task: row.get(1)?,
            trigger: row.get(2)?,
            started_at: row.get(3)?,
            finished_at: row.get(4)?,
            status: row.get(5)?,
            error: row.get(6)?,
            result: row.get(7)?,
        })
    };
    rows.iter().map(entry).collect()
}
