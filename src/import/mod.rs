//! `hog_import`: moving a whole attached database into a lake. `docs/moving-in.md` describes it for users.
//!
//! Another lake is copied row by row, with its history. Any other database is created again from its own SQL.

mod database;
mod ducklake;
mod lake;
mod renaming;
mod request;

pub use request::{Import, Line};

use crate::bail;
use crate::error::Result;

impl Import<'_> {
    /// Unless it is a dry run, any obstacle is an error, and the caller must then roll back to a savepoint.
    pub fn run(&self) -> Result<Vec<Line>> {
        self.lake.lake().ensure_writable()?;
        if self.source.eq_ignore_ascii_case(&self.lake.name) {
            bail!(InvalidInput, "cannot import '{}' into itself; name another attached database", self.source);
        }
        if let Some(source) = self.engine.attached(self.source)? {
            return lake::import(self, &source);
        }
        let savepoint = self.lake.txn.savepoint();
        let lines = database::import(self);
        if self.dry_run {
            self.lake.txn.rollback_to(&savepoint);
        }
        lines
    }
}
