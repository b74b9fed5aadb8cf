//! A transaction's changes to one table, which its own scans read through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::file::{DataFile, Partition};
use crate::catalog::CatalogId;
use crate::catalog::changes::Operation;
use crate::format::{ColType, ColumnStats, DeletionVector, FieldId, FileId, Predicate, Pruner, TableDef, TableId};
use crate::lake::ids::{PROVISIONAL_ROW_ID, is_provisional};

/// A file that the commit will register.
#[derive(Debug, Clone)]
pub struct NewFile {
    pub file: Arc<DataFile>,
    pub stats: Vec<ColumnStats>,
    pub checksum: Option<u32>,
    pub split_offsets: Option<Vec<i64>>,
    pub missing_field_ids: bool,
    /// The definition that it was written under.
    pub table: Arc<TableDef>,
    /// For a shared file, the row that the commit copies. Such a file keeps its row ids and its committed vector.
    pub origin: Option<(CatalogId, FileId)>,
}

impl NewFile {
    pub fn may_match(&self, pruner: &Pruner) -> bool {
        pruner.may_match(self.file.partition.as_deref().map(Partition::parts), &self.stats)
    }
}

/// Rows to delete from one file. None of them is in the file's committed vector.
#[derive(Debug, Clone)]
pub struct Removal {
    pub file: Arc<DataFile>,
    pub rows: Arc<DeletionVector>,
}

impl Removal {
    pub fn empties_file(&self) -> bool {
        self.rows.len().cast_signed() == self.file.live_rows()
    }
}

/// One compaction group: `outputs` hold the live rows of `inputs`.
#[derive(Debug, Clone)]
pub struct Rewrite {
    pub inputs: Vec<Arc<DataFile>>,
    pub outputs: Vec<Arc<NewFile>>,
}

/// All that a transaction does to, or relies on in, one table.
#[derive(Debug, Clone)]
pub struct TableChange {
    /// As committed. `None` if this transaction creates it, or brings it back after a drop.
    pub base: Option<Arc<TableDef>>,
    pub def: Arc<TableDef>,
    pub dropped: bool,
    /// The committed table that this one replaces through CREATE OR REPLACE.
    pub replaces: Option<TableId>,
    /// Whether every committed file ends.
    pub truncated: bool,
    /// The committed files that end with all their rows.
    pub ended: BTreeMap<FileId, Arc<DataFile>>,
    /// Set by a restore, a revert, a clone or a merge.
    pub replays: Option<Operation>,
    /// No new row may get a lower id, as shared files have those.
    pub row_id_floor: i64,
    pub appended: Vec<Arc<NewFile>>,
    /// Whether some of `appended` hold new versions of committed rows.
    pub updates_rows: bool,
    pub next_row_id: i64,
    pub deletes: BTreeMap<FileId, Removal>,
    /// Whether a dedup made all of `deletes`. Other transactions do not conflict with those.
    pub deletes_only_duplicates: bool,
    pub rewrites: Vec<Rewrite>,
    /// The filters that its statements read with. A row that another transaction adds conflicts if it matches one,
    /// unless it was appended blindly.
    pub reads: Vec<Predicate>,
    /// Rows that its ALTERs rule out. One that another transaction adds always conflicts.
    pub forbidden: Vec<Predicate>,
    /// Whether the transaction read the table at all. Only the commit sets it.
    pub was_read: bool,
    pub assumes_definition: bool,
    pub assumes_rows: bool,
    /// Whether a conflict discards only this change, instead of failing the commit.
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
            ended: BTreeMap::new(),
            replays: None,
            row_id_floor: 0,
            appended: Vec::new(),
            updates_rows: false,
            next_row_id: PROVISIONAL_ROW_ID,
            deletes: BTreeMap::new(),
            deletes_only_duplicates: false,
            rewrites: Vec::new(),
            reads: Vec::new(),
            forbidden: Vec::new(),
            was_read: false,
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

    pub fn is_revived(&self) -> bool {
        self.base.is_none() && !is_provisional(self.def.id.0)
    }

    /// Whether rows leave the table by the end of their files, or may do so.
    pub fn ends_files(&self) -> bool {
        !self.ended.is_empty() || self.is_revived() || self.replays == Some(Operation::Redefine)
    }

    pub fn changes_rows(&self) -> bool {
        self.truncated || !self.appended.is_empty() || !self.deletes.is_empty() || self.ends_files()
    }

    pub fn makes_snapshot(&self) -> bool {
        self.changes_definition() || self.changes_rows() || !self.rewrites.is_empty()
    }

    /// The operation that summarizes its row changes. Its rewrites get a snapshot of their own.
    pub fn operation(&self) -> Operation {
        if let Some(operation) = self.replays {
            return operation;
        }
        let keeps_rule = || self.base.as_ref().is_some_and(|base| base.dedup() == self.def.dedup());
        match (!self.appended.is_empty(), self.truncated || !self.deletes.is_empty()) {
            (true, true) => Operation::Update,
            (_, false) if self.updates_rows || self.was_read || !self.reads.is_empty() => Operation::Update,
            (_, false) => Operation::Append,
            (false, true) if self.deletes_only_duplicates && !self.truncated && keeps_rule() => Operation::Dedup,
            (false, true) => Operation::Delete,
        }
    }

    /// Whether a change to the table's files by someone else can matter to this commit.
    pub fn watches_files(&self) -> bool {
        self.assumes_rows
            || self.replays.is_some()
            || !self.reads.is_empty()
            || !self.forbidden.is_empty()
            || self.targets_committed_files()
            || self.adds_keys()
    }

    pub fn adds_keys(&self) -> bool {
        !self.appended.is_empty() && self.def.has_key()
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
        !self.rewrites.is_empty() || !self.ended.is_empty() || self.deletes.keys().any(|id| !is_provisional(id.0))
    }

    pub fn new_files(&self) -> impl Iterator<Item = &Arc<NewFile>> {
        self.appended.iter().chain(self.rewrites.iter().flat_map(|rewrite| &rewrite.outputs))
    }

    /// The new files that the transaction has written or added itself.
    pub fn own_files(&self) -> impl Iterator<Item = &Arc<NewFile>> {
        self.new_files().filter(|new| new.origin.is_none())
    }

    pub fn rewritten(&self) -> BTreeSet<FileId> {
        self.rewrites.iter().flat_map(|rewrite| &rewrite.inputs).map(|file| file.id).collect()
    }

    pub fn discard_rows(&mut self) {
        self.appended.clear();
        self.ended.clear();
        self.updates_rows = false;
        self.deletes.clear();
        self.rewrites.clear();
    }

    /// Forgets the transaction's own files that have no rows left, so that they never reach the catalog.
    pub fn discard_emptied_files(&mut self) {
        let deletes = &mut self.deletes;
        self.appended.retain(|new| {
            let emptied = deletes.get(&new.file.id).is_some_and(Removal::empties_file);
            if emptied {
                deletes.remove(&new.file.id);
            }
            !emptied
        });
    }
}
