//! Transactions over a catalog and its files. Knows nothing of DuckDB.
//!
//! A [`Lake`] is an attached catalog with a cache of what its snapshots hold. A [`Transaction`] reads one snapshot
//! and gathers changes in memory; a [`Scan`] says which files and rows to read. `docs/transactions.md` describes the
//! commit protocol and its conflict rules.

mod add_files;
mod additions;
mod allocation;
mod attach;
mod cache;
mod change_log;
mod checksums;
mod commit;
mod conflict;
mod creation;
mod ddl;
mod definitions;
mod directory;
mod dml;
mod effects;
mod expired_files;
pub mod failpoint;
mod feed;
mod file;
mod file_rows;
mod file_set;
mod file_statistics;
mod head;
mod hook;
mod lineage;
mod listings;
mod lost_files;
mod offsets;
mod opened_files;
mod operation;
mod options;
mod ownership;
pub mod paths;
mod pending;
mod probe;
pub(crate) mod query;
mod rebase;
mod scan;
mod snapshot_rows;
mod staging;
mod storage;
mod table_rows;
#[cfg(test)]
mod tests;
mod transaction;
pub mod urls;

pub use add_files::{AddedFile, Offered};
pub use attach::Lake;
pub use creation::{Creation, CreationState, Published};
pub use ddl::OnConflict;
pub use directory::{NewView, View};
pub use feed::{Changes, Until};
pub use file::{ChangeKind, FieldNames, Partition, WrittenFile};
pub use head::{Head, Role};
pub use hook::{CommitContext, CommitHook, HookWrites, Outcome, hook_writes};
pub use listings::SnapshotInfo;
pub use offsets::ConsumerOffset;
pub use opened_files::OpenedFiles;
pub use options::{At, AttachOptions, Settings};
pub use ownership::marker::MARKER;
pub use pending::{Assumption, CommitInfo};
pub use scan::{Scan, ScanFile, Selection};
pub use storage::{FileInfo, Storage, start_writeback, sync_files, sync_folders};
pub use transaction::Transaction;

/// Rows that an open transaction appended have ids from here up, until its commit gives them lasting ones.
pub const PROVISIONAL_ROW_ID: i64 = 1 << 62;

/// Whether the id of a row, file, table, view, schema or spec is one that only an open transaction knows.
pub fn is_provisional(id: i64) -> bool {
    id >= PROVISIONAL_ROW_ID
}
