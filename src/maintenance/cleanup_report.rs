//! What one cleanup did.

use serde::Serialize;

use super::run::Report;

#[derive(Debug, Default, Serialize)]
pub struct Cleanup {
    /// Rows of the queue whose file was removed.
    pub removed: u64,
    /// The same, counting a file that was queued twice once.
    pub objects_removed: u64,
    pub missing: u64,
    pub still_referenced: u64,
    /// Rows whose path leads outside the data path.
    pub refused: u64,
    pub failed: u64,
    pub settled_elsewhere: u64,
    /// How many of `removed` were unknown to the catalog.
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
