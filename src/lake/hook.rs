//! How upper layers put rows of their own into a commit.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use crate::catalog::{Batch, Catalog, Query};
use crate::error::Result;
use crate::format::{FileId, NamespaceId, SnapshotId, TableId, ViewId};
use crate::store::{Rows, Statement};

/// Reads, checks and writes inside a commit's metadata transaction, at no extra round trip.
pub trait CommitHook: Any + Send + Sync {
    /// What to read just after the commit lock is taken. Its result is the function that gives the hook's writes.
    ///
    /// A commit that is overtaken starts its metadata transaction again, and calls this again. The function runs
    /// while the commit lock is held, and must neither use the transaction nor send queries.
    fn prepare(self: Arc<Self>, _catalog: Catalog) -> Query<HookWrites> {
        // TRANSITIONAL: this body, `reads` and `writes` go when the last hook implements `prepare`.
        Vec::from_iter(self.reads().into_iter().map(Query::untyped)).into_query().map(|read| {
            hook_writes(move |_, commit| {
                Ok(self.writes(&read, commit)?.into_iter().map(|it| Query::untyped(it).map(drop)).collect())
            })
        })
    }

    fn reads(&self) -> Vec<Statement> {
        Vec::new()
    }

    fn writes(&self, _read: &[Rows], _commit: &CommitContext) -> Result<Vec<Statement>> {
        Ok(Vec::new())
    }

    /// Called once, when the hook's fate is known. Rolling back, also to a savepoint, gives [`Outcome::Abandoned`].
    fn finished(&self, _outcome: Outcome) {}
}

/// Gives what to run after the commit's own writes. An error refuses the whole commit.
pub type HookWrites = Box<dyn FnOnce(Catalog, &CommitContext) -> Result<Query<()>> + Send>;

pub fn hook_writes(writes: impl FnOnce(Catalog, &CommitContext) -> Result<Query<()>> + Send + 'static) -> HookWrites {
    Box::new(writes)
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Committed, as this snapshot if it made any.
    Landed(Option<SnapshotId>),
    /// Nothing was written: a rollback, a failure, or an idempotency key that was used before.
    Abandoned,
    /// The catalog stopped answering. The commit landed if `hog_commit_receipt` holds this key.
    InDoubt(uuid::Uuid),
}

/// What a commit has settled by the time its hooks write.
#[derive(Debug, Clone, Default)]
pub struct CommitContext {
    pub catalog_id: i64,
    /// The head before this commit.
    pub head: SnapshotId,
    /// The head after it: the last of its snapshots, or `head` if it makes none.
    pub snapshot: SnapshotId,
    /// The schema version at `snapshot`.
    pub schema_version: i64,
    /// The key of this commit's row in `hog_commit_receipt`.
    pub receipt: uuid::Uuid,
    /// Provisional ids are unique across kinds, so one map holds them all.
    pub(super) ids: HashMap<i64, i64>,
}

impl CommitContext {
    /// The lasting id of a table. `None` for a provisional one that was dropped again.
    pub fn table_id(&self, id: TableId) -> Option<TableId> {
        self.lasting(id.0).map(TableId)
    }

    pub fn view_id(&self, id: ViewId) -> Option<ViewId> {
        self.lasting(id.0).map(ViewId)
    }

    pub fn namespace_id(&self, id: NamespaceId) -> Option<NamespaceId> {
        self.lasting(id.0).map(NamespaceId)
    }

    /// `None` for a pending file that lost all its rows, and so is not registered.
    pub fn file_id(&self, id: FileId) -> Option<FileId> {
        self.lasting(id.0).map(FileId)
    }

    pub(super) fn lasting(&self, id: i64) -> Option<i64> {
        if super::is_provisional(id) { self.ids.get(&id).copied() } else { Some(id) }
    }
}
