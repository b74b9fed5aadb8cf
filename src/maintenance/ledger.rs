//! The run ledger, `hog_maintenance_run`: what each task did, and when.

use std::time::Instant;

use serde_json::Value;

use crate::cells;
use crate::error::{Error, Result};
use crate::lake::Lake;
use crate::store::Statement;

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
         SELECT $1, $2, $3, clock.at - {micros $4}, clock.at, $5, CAST($6 AS text), $7 FROM (SELECT {now} AS at) AS clock",
        cells![
            lake.catalog_id(),
            task.name(),
            if trigger == Trigger::Loop { "loop" } else { "manual" },
            i64::try_from(started.elapsed().as_micros()).unwrap_or_default(),
            if outcome.is_ok() { "ok" } else { "failed" },
            outcome.as_ref().err().map(|error| error.message.replace('\0', " ")),
            outcome.unwrap_or_else(|_| Value::Object(serde_json::Map::new())),
        ],
    );
    let _ = lake.store().write(&[], &[row]);
}
