//! `hog_file_removal`: the queue of files to remove.

use std::collections::HashSet;

use crate::catalog::files::FileKind;
use crate::catalog::record::{record, sql, text_enum, time};
use crate::catalog::{Catalog, Query};
use crate::cells;
use crate::store::Statement;

text_enum! {
    pub enum Reason {
        Expiry = "snapshot_expiry",
        Retirement = "table_drop_gc",
        /// Written and never committed: an abandoned upload or an orphan.
        Abandoned = "trino_upload",
    }
}

text_enum! {
    /// Why a row was taken off the queue.
    pub enum Outcome {
        Deleted = "deleted",
        Absent = "absent",
        /// A compaction's output that was committed.
        Registered = "registered",
    }
}

/// Returns the ids of the new rows.
pub fn queue<'a>(
    catalog: Catalog,
    files: impl Iterator<Item = (&'a String, &'a FileKind)>,
    reason: Reason,
    now: i64,
) -> Query<Vec<i64>> {
    let catalog = catalog.root();
    let rows = files.map(|(path, kind)| cells![catalog, path, *kind, reason, time(now)]);
    let columns = ["catalog_id", "path", "file_kind", "reason", "scheduled_at"];
    Query::all(Statement::insert("hog_file_removal", &columns, rows).suffix("RETURNING removal_id"))
}

/// Those of the stored `paths` that are in the queue.
pub fn waiting(catalog: Catalog, paths: Vec<String>) -> Query<Vec<String>> {
    let catalog = catalog.root();
    let text = "SELECT path FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL AND path {in $2}";
    let is_needless = paths.is_empty();
    Query::all(sql!(text, catalog, paths)).unless(is_needless)
}

/// One of `paths` that is in the queue, or was removed at or after the time `since`.
pub fn waiting_or_removed(catalog: Catalog, paths: Vec<String>, since: i64) -> Query<Option<String>> {
    let catalog = catalog.root();
    let text = "SELECT path FROM hog_file_removal WHERE catalog_id = $1 AND path {in $2}
                AND (drained_at IS NULL OR drained_outcome = 'deleted' AND drained_at >= $3)";
    let is_needless = paths.is_empty();
    Query::first(sql!(text, catalog, paths, time(since))).unless(is_needless)
}

pub fn is_longer_than(catalog: Catalog, length: i64) -> Query<bool> {
    let catalog = catalog.root();
    let text = "SELECT 1 FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL LIMIT 1 OFFSET $2";
    Query::exists(sql!(text, catalog, length))
}

/// Which rows of the queue to take.
#[derive(Debug, Clone)]
pub struct Due {
    pub queued_before: i64,
    /// The cutoff for compaction outputs, which are queued before they are written.
    pub staged_before: i64,
    /// The cutoff for rows whose file an earlier attempt kept or failed to remove.
    pub tried_before: i64,
    /// The time as of which to queue the packs and bases that the removal of inline files releases.
    pub released_at: i64,
    /// These rows and no others.
    pub only: Option<Vec<i64>>,
}

record! {
    pub struct Removal in r {
        pub id: i64 = "r.removal_id",
        pub path: String,
    }
}

/// The next due rows after the id `after`: those that were tried before, or else those that were not.
pub fn due(catalog: Catalog, due: &Due, retries: bool, after: i64, limit: usize) -> Query<Vec<Removal>> {
    let catalog = catalog.root();
    let mut values =
        cells![catalog, after, time(due.queued_before), time(due.staged_before), time(due.tried_before), retries];
    values.extend(due.only.clone().map(Into::into));
    let text = format!(
        "SELECT {} FROM hog_file_removal r
         WHERE catalog_id = $1 AND drained_at IS NULL AND removal_id > $2 AND scheduled_at <= $3
           AND (reason <> 'compaction_staging' OR scheduled_at <= $4)
           AND (last_attempt_at IS NULL OR last_attempt_at < $5) AND (attempts > 0) = $6 {}
         ORDER BY removal_id LIMIT {limit}",
        Removal::COLUMNS,
        if due.only.is_some() { "AND removal_id {in $7}" } else { "" }
    );
    Query::all(Statement::new(text, values))
}

/// Claims those of `ids` that are unclaimed, or whose claim is older than `lease` or has a name that begins with
/// `dead_prefix`. Returns the ids that it got.
pub fn claim(
    catalog: Catalog,
    ids: Vec<i64>,
    name: &str,
    lease: i64,
    dead_prefix: Option<&str>,
) -> Query<HashSet<i64>> {
    let catalog = catalog.root();
    let text = "UPDATE hog_file_removal SET claimed_at = {now}, claimed_by = $3 WHERE removal_id IN (
                    SELECT removal_id FROM hog_file_removal WHERE catalog_id = $1 AND removal_id {in $2} AND drained_at IS NULL
                    AND (claimed_at IS NULL OR claimed_at < {now} - {micros $4} OR claimed_by LIKE $5) {skip_locked})
                RETURNING removal_id";
    Query::collect(sql!(text, catalog, ids, name, lease, dead_prefix.map(|prefix| format!("{prefix}%"))))
}

/// The result of processing a claimed row.
#[derive(Clone, Copy)]
pub enum Release {
    Done(Outcome),
    /// It stays in the queue, and counts as tried.
    Tried,
    Untried,
}

/// Writes only the rows that are still claimed under `name`, and counts them.
pub fn release(ids: Vec<i64>, name: &str, release: Release) -> Query<u64> {
    const UNCLAIM: &str = "claimed_at = NULL, claimed_by = NULL";
    let assignments = match release {
        Release::Done(outcome) => format!("drained_at = {{now}}, drained_outcome = '{}'", outcome.name()),
        Release::Tried => format!("attempts = attempts + 1, last_attempt_at = {{now}}, {UNCLAIM}"),
        Release::Untried => UNCLAIM.to_owned(),
    };
    let text = format!(
        "UPDATE hog_file_removal SET {assignments} WHERE removal_id {{in $1}} AND claimed_by = $2 AND drained_at IS NULL"
    );
    Query::affected(sql!(text, ids, name))
}

/// Queues a compaction's output before it is written. The row is called a staging ticket.
pub fn open_ticket(catalog: Catalog, path: String) -> Query<i64> {
    let catalog = catalog.root();
    let text = "INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason, scheduled_at)
                VALUES ($1, $2, 'data', 'compaction_staging', {now}) RETURNING removal_id";
    Query::one(sql!(text, catalog, path))
}

/// Rows that a commit has locked are skipped: it is closing them, and waiting for several could deadlock.
pub fn renew_tickets(tickets: Vec<i64>) -> Query<()> {
    let text = "UPDATE hog_file_removal SET scheduled_at = {now} WHERE removal_id IN (
                    SELECT removal_id FROM hog_file_removal WHERE removal_id {in $1} AND drained_at IS NULL {skip_locked})";
    Query::execute(sql!(text, tickets))
}

/// Locks those of `tickets` that no cleanup has touched, and returns them.
pub fn lock_untouched_tickets(tickets: Vec<i64>) -> Query<Vec<i64>> {
    let text = "SELECT removal_id FROM hog_file_removal
                WHERE removal_id {in $1} AND drained_at IS NULL AND claimed_by IS NULL AND attempts = 0
                ORDER BY removal_id {for_update}";
    Query::all(sql!(text, tickets))
}

pub fn close_tickets(tickets: Vec<i64>, outcome: Outcome) -> Query<()> {
    let text = "UPDATE hog_file_removal SET drained_at = {now}, drained_outcome = $2
                WHERE removal_id {in $1} AND drained_at IS NULL AND claimed_by IS NULL";
    Query::execute(sql!(text, tickets, outcome))
}

/// Queues the ticket's file again, if a cleanup has already processed the ticket.
pub fn reopen_ticket(ticket: i64) -> Query<()> {
    let text = "INSERT INTO hog_file_removal (catalog_id, path, file_kind, reason, scheduled_at)
                SELECT catalog_id, path, file_kind, reason, {now} FROM hog_file_removal
                WHERE removal_id = $1 AND (drained_at IS NOT NULL OR claimed_by IS NOT NULL)";
    Query::execute(sql!(text, ticket))
}
