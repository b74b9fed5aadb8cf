//! `hog_maintenance_run`: what each task did, and when.

use serde_json::Value;

use crate::catalog::record::{record, sql, text_enum};
use crate::catalog::{Catalog, Query};

text_enum! {
    /// The tasks that the format has a name for.
    pub enum Task {
        Hydrator = "hydrator",
        Expiry = "expiry",
        Cleanup = "cleanup",
        Compaction = "compaction",
        Verify = "verify",
        Retirement = "retirement",
        Reindex = "reindex",
    }
}

text_enum! {
    /// What started a run.
    pub enum Trigger {
        /// A pass over all that is due. A task that finds nothing to do in one leaves no row.
        Loop = "loop",
        /// The task's own function.
        Manual = "manual",
    }
}

/// Adds a run that has just ended, with its counters as a JSON object or its error.
pub fn insert(catalog: Catalog, task: Task, trigger: Trigger, micros: i64, outcome: Result<Value, &str>) -> Query<()> {
    let text = "INSERT INTO hog_maintenance_run (catalog_id, task, run_trigger, started_at, finished_at, status, error, result)
                SELECT $1, $2, $3, clock.at - {micros $4}, clock.at, $5, $6, $7 FROM (SELECT {now} AS at) AS clock";
    let (status, error) =
        (if outcome.is_ok() { "ok" } else { "failed" }, outcome.as_ref().err().map(|it| it.replace('\0', " ")));
    Query::execute(sql!(text, catalog, task, trigger, micros, status, error, outcome.ok()))
}

record! {
    /// A run, whichever program made it. Times are in microseconds since the epoch.
    #[derive(Debug, Clone)]
    pub struct RunRecord in r {
        pub id: i64 = "r.run_id",
        pub task: String,
        pub trigger: String = "r.run_trigger",
        pub started_at: i64,
        pub finished_at: i64,
        pub status: String,
        pub error: Option<String>,
        pub result: Option<Value>,
    }
}

/// Oldest first.
pub fn all(catalog: Catalog) -> Query<Vec<RunRecord>> {
    let text =
        format!("SELECT {} FROM hog_maintenance_run r WHERE r.catalog_id = $1 ORDER BY r.run_id", RunRecord::COLUMNS);
    Query::all(sql!(text, catalog))
}
