//! Deleting bookkeeping rows that are older than some time.

use crate::catalog::record::{sql, time};
use crate::catalog::{Catalog, Query};
use crate::store::Statement;

#[derive(Debug, Clone, Copy)]
pub enum Bookkeeping {
    Receipts,
    CompactionClaims,
    Runs,
    FinishedRemovals,
    FinishedUploads,
}

/// The rows of one kind from before the time `before`.
#[derive(Debug, Clone, Copy)]
pub struct OldRows {
    pub kind: Bookkeeping,
    pub before: i64,
    /// Old runs and removals have no index by time, but their ids increase with time. If this is set, no row qualifies
    /// unless the one with the lowest id does.
    pub in_id_order: bool,
}

impl OldRows {
    pub fn count(self, catalog: Catalog) -> Query<u64> {
        Query::one(self.statement(catalog, |rows, _| format!("SELECT count(*) {rows}")))
    }

    pub fn exist(self, catalog: Catalog) -> Query<bool> {
        Query::exists(self.statement(catalog, |rows, _| format!("SELECT 1 {rows} LIMIT 1")))
    }

    /// Deletes up to `limit` of them, and returns how many it deleted.
    pub fn delete(self, catalog: Catalog, limit: u64) -> Query<u64> {
        Query::affected(self.statement(catalog, |rows, key| {
            format!("DELETE {rows} AND ({key}) IN (SELECT {key} {rows} LIMIT {limit})")
        }))
    }

    /// `text` gets the `FROM` and `WHERE` clauses of the rows, and their key.
    fn statement(self, catalog: Catalog, text: impl Fn(&str, &str) -> String) -> Statement {
        let unindexed = |table, key, column| {
            let first = format!(
                "SELECT {column} FROM {table} WHERE catalog_id = $1 AND {column} IS NOT NULL ORDER BY {key} LIMIT 1"
            );
            (
                table,
                key,
                if self.in_id_order { format!("{column} < $2 AND ({first}) < $2") } else { format!("{column} < $2") },
            )
        };
        let (table, key, condition) = match self.kind {
            Bookkeeping::Receipts => ("hog_commit_receipt", "idempotency_key", "created_at < $2".to_owned()),
            Bookkeeping::CompactionClaims => {
                ("hog_compaction_claim", "table_id, group_key", "expires_at < $2".to_owned())
            }
            Bookkeeping::Runs => unindexed("hog_maintenance_run", "run_id", "finished_at"),
            Bookkeeping::FinishedRemovals => unindexed("hog_file_removal", "removal_id", "drained_at"),
            Bookkeeping::FinishedUploads => (
                "hog_upload",
                "upload_id",
                "expires_at < $2 AND (state = 'registered' OR state = 'abandoned' AND last_scheduled_at < $2)"
                    .to_owned(),
            ),
        };
        sql!(text(&format!("FROM {table} WHERE catalog_id = $1 AND {condition}"), key), catalog, time(self.before))
    }
}
