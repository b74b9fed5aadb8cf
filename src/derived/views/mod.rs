//! Views, and metadata about them that is never stale.
//!
//! A view's SQL is stored without the name that the lake was attached as (`text`). Its columns and dependencies are
//! stored with the snapshot that they were derived at (`derive`, `rows`), and are used only while the snapshot changes
//! show that no dependency has changed (`entry`). Otherwise the view is bound again, so `revalidate` saves work but is
//! never needed for a right answer.

mod ddl;
mod derive;
mod entry;
mod revalidate;
mod rows;
mod text;

pub use ddl::{Change, Draft, Locate, alter, before_commit, create};
pub use derive::check;
pub use entry::Entry;
pub use revalidate::{Report, maintain, revalidate, survey};

use crate::engine::{Attached, Engine, Select};
use crate::error::Result;

/// The query of the view `schema.name`, or `None` if the lake has no such view or a table has that name too.
/// Views that it reads are named, not expanded.
pub fn query_sql(engine: &dyn Engine, lake: &Attached, schema: &str, name: &str) -> Result<Option<Select>> {
    if lake.txn.table_id(schema, name, None)?.is_some() {
        return Ok(None);
    }
    Entry::find(lake, schema, name, None)?.map(|entry| entry.select(engine)).transpose()
}
