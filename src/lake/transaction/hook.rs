//! How upper layers put rows of their own into a commit.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use crate::catalog::{Catalog, Query};
use crate::error::Result;
use crate::format::{FileId, NamespaceId, SnapshotId, TableId, ViewId};
use crate::lake::ids::is_provisional;

/// Reads, checks and writes inside a commit's metadata transaction, at no extra round trip.
pub trait CommitHook: Any + Send + Sync {
    /// What to read just after the commit lock is taken. Its result is the function that gives the hook's writes.
    ///
    /// A commit that must rewrite its deletes after a concurrent commit restarts its metadata transaction, and calls
    /// this again. The function runs while the commit lock is held, and must neither use the transaction nor send
    /// queries.
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites>;

    /// Called once, when the hook's outcome is known. Rolling back, even to a savepoint, gives [`Outcome::Abandoned`].
    fn finished(&self, _outcome: Outcome) {}
}

/// Returns the statements to run after the commit's own writes. An error fails the whole commit.
pub type HookWrites = Box<dyn FnOnce(Catalog, &CommitContext) -> Result<Query<()>> + Send>;

pub fn hook_writes(writes: impl FnOnce(Catalog, &CommitContext) -> Result<Query<()>> + Send + 'static) -> HookWrites {
    Box::new(writes)
}

/// A hook that only writes.
pub struct Writes<F>(pub F);

impl<F: Fn(Catalog, &CommitContext) -> Result<Query<()>> + Send + Sync + 'static> CommitHook for Writes<F> {
    fn prepare(self: Arc<Self>, _: Catalog) -> Query<HookWrites> {
        Query::ready(hook_writes(move |catalog, commit| (self.0)(catalog, commit)))
    }
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// As this snapshot, if it made any.
    Committed(Option<SnapshotId>),
    /// Nothing was written: a rollback, a failure, or an idempotency key that was used before.
    Abandoned,
    /// The catalog stopped answering. The commit succeeded if `hog_commit_receipt` holds this key.
    InDoubt(uuid::Uuid),
}

/// What a commit has decided by the time its hooks write.
#[derive(Debug, Clone, Default)]
pub struct CommitContext {
    /// The head before this commit.
    pub head: SnapshotId,
    /// The head after it: the last of its snapshots, or `head` if it makes none.
    pub snapshot: SnapshotId,
    /// The schema version at `snapshot`.
    pub schema_version: i64,
    /// The key of this commit's row in `hog_commit_receipt`.
    pub receipt: uuid::Uuid,
    /// Provisional ids are unique across kinds, so one map holds them all.
    pub(in crate::lake) ids: HashMap<i64, i64>,
}

impl CommitContext {
    /// The final id of a table. `None` for a provisional one that was dropped again.
    pub fn table_id(&self, id: TableId) -> Option<TableId> {
        self.final_id(id.0).map(TableId)
    }

    pub fn view_id(&self, id: ViewId) -> Option<ViewId> {
        self.final_id(id.0).map(ViewId)
    }

    pub fn namespace_id(&self, id: NamespaceId) -> Option<NamespaceId> {
        self.final_id(id.0).map(NamespaceId)
    }

    /// `None` for a pending file that lost all its rows, and so is not registered.
    pub fn file_id(&self, id: FileId) -> Option<FileId> {
        self.final_id(id.0).map(FileId)
    }

    pub(in crate::lake) fn final_id(&self, id: i64) -> Option<i64> {
        if is_provisional(id) { self.ids.get(&id).copied() } else { Some(id) }
    }
}
