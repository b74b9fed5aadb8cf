//! A transaction's changes, as data: what it will write, and what must still hold when it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::directory::{Entry, Kind, View};
use super::file::{DataFile, Partition};
use super::hook::CommitHook;
use super::{PROVISIONAL_ROW_ID, is_provisional};
use crate::format::{
    ColType, ColumnStats, DeletionVector, FieldId, FileId, NamespaceId, Predicate, Pruner, SnapshotId, TableDef,
    TableId, ViewId,
};

/// What a commit records about itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CommitInfo {
    pub author: Option<String>,
    pub message: Option<String>,
    /// A commit whose key has been committed before adds nothing.
    pub idempotency_key: Option<String>,
    /// Reusing a key with another payload is refused.
    pub payload: Option<Vec<u8>>,
}

/// Something that must not have happened between a transaction's snapshot and its commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Assumption {
    /// The table keeps its definition.
    NotAltered(TableId),
    /// No row of the table is added, changed or deleted. Compaction does not count.
    SameRows(TableId),
}

/// A file that the commit will register.
#[derive(Debug)]
pub(super) struct NewFile {
    pub file: Arc<DataFile>,
    pub stats: Vec<ColumnStats>,
    pub checksum: Option<u32>,
    pub split_offsets: Option<Vec<i64>>,
    pub missing_field_ids: bool,
    /// The definition that it was written under.
    pub table: Arc<TableDef>,
}

impl NewFile {
    pub fn may_match(&self, pruner: &Pruner) -> bool {
        pruner.may_match(self.file.partition.as_deref().map(Partition::parts), &self.stats)
    }
}

/// Rows to delete from one file. None of them is in the file's committed vector.
#[derive(Debug, Clone)]
pub(super) struct Removal {
    pub file: Arc<DataFile>,
    pub rows: Arc<DeletionVector>,
}

/// One compaction group: `outputs` hold the live rows of `inputs`.
#[derive(Debug, Clone)]
pub(super) struct Rewrite {
    pub inputs: Vec<Arc<DataFile>>,
    pub outputs: Vec<Arc<NewFile>>,
}

/// All that a transaction does to, or relies on in, one table.
#[derive(Debug, Clone)]
pub(super) struct TableChange {
    /// As committed. `None` if this transaction creates it.
    pub base: Option<Arc<TableDef>>,
    pub def: Arc<TableDef>,
    pub dropped: bool,
    /// The committed table that CREATE OR REPLACE put this one in place of.
    pub replaces: Option<TableId>,
    /// Whether every committed file ends.
    pub truncated: bool,
    pub appended: Vec<Arc<NewFile>>,
    pub next_row_id: i64,
    pub deletes: BTreeMap<FileId, Removal>,
    /// Whether a dedup made all of `deletes`. Other transactions do not conflict with those.
    pub deletes_only_duplicates: bool,
    pub rewrites: Vec<Rewrite>,
    /// No row that another transaction adds may match one of these.
    pub reads: Vec<Predicate>,
    pub assumes_definition: bool,
    pub assumes_rows: bool,
    /// Whether a conflict drops this change, rather than the commit.
    pub expendable: bool,
}

impl TableChange {
    pub fn new(base: Option<Arc<TableDef>>, def: Arc<TableDef>) -> Self {
        Self {
            base,
            def,
            dropped: false,
            replaces: None,
            truncated: false,
            appended: Vec::new(),
            next_row_id: PROVISIONAL_ROW_ID,
            deletes: BTreeMap::new(),
            deletes_only_duplicates: false,
            rewrites: Vec::new(),
            reads: Vec::new(),
            assumes_definition: false,
            assumes_rows: false,
            expendable: false,
        }
    }

    pub fn is_altered(&self) -> bool {
        !self.dropped && self.base.as_ref().is_some_and(|base| !Arc::ptr_eq(base, &self.def) && *base != self.def)
    }

    pub fn changes_definition(&self) -> bool {
        self.base.is_none() || self.dropped || self.is_altered()
    }

    pub fn changes_rows(&self) -> bool {
        self.truncated || !self.appended.is_empty() || !self.deletes.is_empty()
    }

    /// Whether a change to the table's files by someone else can matter to this commit.
    pub fn watches_files(&self) -> bool {
        self.assumes_rows || !self.reads.is_empty() || self.targets_committed_files()
    }

    /// Whether the commit depends on the table at all.
    pub fn matters(&self) -> bool {
        self.changes_definition() || self.changes_rows() || self.watches_files() || self.assumes_definition
    }

    /// The fields whose stored bounds the commit must widen, with their new types.
    pub fn widened(&self) -> Vec<(FieldId, ColType)> {
        self.base.as_ref().filter(|_| self.is_altered()).map(|base| self.def.widened_since(base)).unwrap_or_default()
    }

    pub fn targets_committed_files(&self) -> bool {
        !self.rewrites.is_empty() || self.deletes.keys().any(|id| !is_provisional(id.0))
    }

    pub fn new_files(&self) -> impl Iterator<Item = &Arc<NewFile>> {
        self.appended.iter().chain(self.rewrites.iter().flat_map(|rewrite| &rewrite.outputs))
    }

    pub fn rewritten(&self) -> BTreeSet<FileId> {
        self.rewrites.iter().flat_map(|rewrite| &rewrite.inputs).map(|file| file.id).collect()
    }

    pub fn discard_rows(&mut self) {
        self.appended.clear();
        self.deletes.clear();
        self.rewrites.clear();
    }

    /// Forgets the files of its own that have no row left, so that they never reach the catalog.
    pub fn discard_emptied_files(&mut self) {
        let deletes = &mut self.deletes;
        self.appended.retain(|new| {
            let emptied =
                deletes.get(&new.file.id).is_some_and(|gone| gone.rows.len().cast_signed() == new.file.record_count);
            if emptied {
                deletes.remove(&new.file.id);
            }
            !emptied
        });
    }
}

/// A consumer's new position in one table.
#[derive(Debug, Clone)]
pub(super) struct OffsetMove {
    pub table: Arc<TableDef>,
    pub to: SnapshotId,
    /// What was stored when the transaction first looked.
    pub seen: Option<SnapshotId>,
    /// The tables that this one replaced, whose offsets the move releases.
    pub releases: Vec<Uuid>,
}

/// Cheap to clone, which is how savepoints are taken.
#[derive(Clone, Default)]
pub(super) struct Pending {
    pub created_namespaces: BTreeMap<NamespaceId, String>,
    pub dropped_namespaces: BTreeMap<NamespaceId, String>,
    pub tables: BTreeMap<TableId, Arc<TableChange>>,
    pub created_views: BTreeMap<ViewId, Arc<View>>,
    pub dropped_views: BTreeMap<ViewId, Arc<View>>,
    pub offsets: BTreeMap<(String, Uuid), OffsetMove>,
    pub dropped_consumers: BTreeSet<String>,
    pub hooks: Vec<Arc<dyn CommitHook>>,
}

impl Pending {
    pub fn changes_definitions(&self) -> bool {
        !(self.created_namespaces.is_empty()
            && self.dropped_namespaces.is_empty()
            && self.created_views.is_empty()
            && self.dropped_views.is_empty())
            || self.tables.values().any(|change| change.changes_definition())
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_definitions()
            && !self.tables.values().any(|change| change.changes_rows() || !change.rewrites.is_empty())
            && self.offsets.is_empty()
            && self.dropped_consumers.is_empty()
            && self.hooks.is_empty()
    }

    /// Whether a committed name no longer stands, because its object is dropped or renamed here.
    pub fn hides(&self, entry: &Entry) -> bool {
        match entry.kind {
            Kind::Namespace => self.dropped_namespaces.contains_key(&NamespaceId(entry.id)),
            Kind::View => self.dropped_views.contains_key(&ViewId(entry.id)),
            Kind::Table => {
                self.tables.get(&TableId(entry.id)).is_some_and(|change| change.dropped || is_renamed(change))
            }
        }
    }

    /// The names that this transaction gives out: all, or those equal to `only` but for case.
    pub fn names<'a>(&'a self, only: Option<&'a str>) -> impl Iterator<Item = Entry> + 'a {
        // Each statement looks up several names, so nothing is copied for the others.
        let wanted = move |name: &str| only.is_none_or(|only| only.eq_ignore_ascii_case(name));
        let namespaces = self.created_namespaces.iter().filter(move |(_, name)| wanted(name));
        let tables = self.tables.values().filter(move |it| wanted(&it.def.name) && !it.dropped && is_renamed(it));
        let views = self.created_views.values().filter(move |view| wanted(&view.name));
        namespaces
            .map(|(id, name)| Entry::of_namespace(*id, name))
            .chain(tables.map(|change| Entry::of_table(&change.def)))
            .chain(views.cloned().map(Entry::of_view))
    }
}

fn is_renamed(change: &TableChange) -> bool {
    change.base.as_ref().is_none_or(|base| base.name != change.def.name)
}
