//! Cleanup: removes files that nothing needs, and rows that have served their time.

use serde::Serialize;

use super::drain::{self, Due};
use super::ledger::{Task, Trigger};
use super::retention::Policy;
use super::run::{Budget, DAY, HOUR, Report, Run, time};
use super::{orphans, uploads, verify};
use crate::bail;
use crate::error::Result;
use crate::lake::failpoint;
use crate::lake::query::sql;

/// An unregistered file this young may belong to a write that is still running.
const ORPHAN_AGE: i64 = DAY;
const KEEP_RUNS: i64 = 7 * DAY;
/// For drained queue rows and settled upload claims.
const KEEP_HISTORY: i64 = 30 * DAY;
const PURGE_BATCH: u64 = 5000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub orphans: bool,
    /// Stands in for the grace period, and for the age of orphans.
    pub older_than: Option<i64>,
    pub dry_run: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Cleanup {
    /// Queue rows settled because their file was removed.
    pub removed: u64,
    /// The same, counting a file that was queued twice once.
    pub objects_removed: u64,
    pub missing: u64,
    pub still_referenced: u64,
    /// Rows whose path leads outside the data path.
    pub refused: u64,
    pub failed: u64,
    pub settled_elsewhere: u64,
    /// How many of `removed` no catalog row knew.
    pub orphans_removed: u64,
    pub uploads_abandoned: u64,
    pub creations_expired: u64,
    pub receipts_purged: u64,
    pub claims_purged: u64,
    pub runs_purged: u64,
    pub history_purged: u64,
    pub truncated: bool,
    pub errors: Vec<String>,
    /// The files removed.
    #[serde(skip)]
    pub paths: Vec<String>,
}

impl Report for Cleanup {
    fn items(&self) -> u64 {
        let purged = self.receipts_purged + self.claims_purged + self.runs_purged + self.history_purged;
        self.removed + self.missing + self.uploads_abandoned + self.creations_expired + purged
    }

    fn more(&self) -> bool {
        self.truncated
    }

    fn trouble(&self) -> Option<&str> {
        self.errors.first().map(String::as_str)
    }
}

pub fn cleanup(run: Run, options: Options) -> Result<Cleanup> {
    if options.dry_run { clean(run, options) } else { run.recorded(Task::Cleanup, || clean(run, options)) }
}

fn clean(run: Run, Options { orphans, older_than, dry_run }: Options) -> Result<Cleanup> {
    let (lake, mut report) = (run.lake(), Cleanup::default());
    let now = if dry_run { lake.head()? } else { lake.head_for_writing(&mut lake.store())? }.read_at;
    if orphans {
        lake.check_sole_ownership()?;
        verify::check_complete(run)?;
        if !dry_run && let Some(obstacle) = lake.removal_obstacle()? {
            bail!(Permission, "cannot remove orphans: {obstacle}");
        }
    }
    let due = Due {
        now,
        queued_before: older_than.unwrap_or(now.saturating_sub(run.grace()?)),
        tried_before: if run.trigger == Trigger::Loop { now - HOUR } else { now },
        only: None,
        dry_run,
    };
    let mut budgets = [run.budget(), run.budget()];
    uploads::expire(run, dry_run, &mut budgets[0], &mut report)?;
    purge(run, now, dry_run, &mut budgets[0], &mut report)?;
    drain::drain(run, &due, &mut budgets[1], &mut report)?;
    report.truncated = budgets.iter().any(|budget| budget.spent);
    if orphans {
        orphans::remove(run, older_than.unwrap_or(now - ORPHAN_AGE), &due, &mut report)?;
    }
    Ok(report)
}

fn purge(run: Run, now: i64, dry_run: bool, budget: &mut Budget, report: &mut Cleanup) -> Result<()> {
    let (store, catalog) = (run.lake().store(), run.catalog());
    let receipts = Policy::read(run.lake(), &mut { store })?.receipts;
    // Deletes the rows of `table` that meet `condition`, in which `$2` is the time `age` ago.
    let mut purge = |table: &str, key: &str, condition: &str, age: i64| -> Result<u64> {
        let rows = format!("FROM {table} WHERE catalog_id = $1 AND {condition}");
        let statement = |text: String| sql!(text, catalog, time(now.saturating_sub(age)));
        if dry_run {
            return store.query(statement(format!("SELECT count(*) {rows}")))?.one()?.get(0);
        }
        let mut purged = 0;
        while !store.query(statement(format!("SELECT 1 {rows} LIMIT 1")))?.is_empty() && budget.allows_batch()? {
            failpoint::hit("cleanup.before_purge")?;
            let delete = statement(format!("DELETE {rows} AND ({key}) IN (SELECT {key} {rows} LIMIT {PURGE_BATCH})"));
            purged += store.write(&[], &[delete])?.first().map_or(0, |rows| rows.affected());
        }
        Ok(purged)
    };
    report.receipts_purged = purge("hog_commit_receipt", "idempotency_key", "created_at < $2", receipts)?;
    report.claims_purged = purge("hog_compaction_claim", "table_id, group_key", "expires_at < $2", 0)?;
    // No index leads to old runs or drained rows. Ids rise with time, so a pass looks only if the first one is due.
    let aged = |table: &str, key: &str, column: &str| match run.trigger {
        Trigger::Manual => format!("{column} < $2"),
        Trigger::Loop => format!(
            "{column} < $2 AND
             (SELECT {column} FROM {table} WHERE catalog_id = $1 AND {column} IS NOT NULL ORDER BY {key} LIMIT 1) < $2"
        ),
    };
    let (runs, drained) =
        (aged("hog_maintenance_run", "run_id", "finished_at"), aged("hog_file_removal", "removal_id", "drained_at"));
    report.runs_purged = purge("hog_maintenance_run", "run_id", &runs, KEEP_RUNS)?;
    let settled = "expires_at < $2 AND (state = 'registered' OR state = 'abandoned' AND last_scheduled_at < $2)";
    report.history_purged = purge("hog_file_removal", "removal_id", &drained, KEEP_HISTORY)?
        + purge("hog_upload", "upload_id", settled, KEEP_HISTORY)?;
    Ok(())
}
