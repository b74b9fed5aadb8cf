//! Recording what each task did, and when.

use std::time::Instant;

use serde_json::Value;

use crate::catalog::maintenance::ledger::{self, RunRecord};
pub use crate::catalog::maintenance::ledger::{Task, Trigger};
use crate::error::{Error, Result};
use crate::lake::Lake;

/// Adds a run that began at `started` and has just ended, with its counters as a JSON object or its error. The row is a
/// transaction of its own, and failing to write it does not fail the run.
pub fn record(lake: &Lake, task: Task, trigger: Trigger, started: Instant, outcome: Result<Value, &Error>) {
    if lake.ensure_writable().is_ok() {
        let (catalog, micros) = (lake.catalog(), i64::try_from(started.elapsed().as_micros()).unwrap_or_default());
        let _ = catalog
            .write(&[], ledger::insert(catalog, task, trigger, micros, outcome.map_err(|error| &*error.message)));
    }
}

/// Oldest first.
pub fn entries(lake: &Lake) -> Result<Vec<RunRecord>> {
    lake.catalog().read(ledger::all(lake.catalog()))
}
