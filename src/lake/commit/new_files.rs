//! Deciding which of a commit's files stay in the catalog, and writing the others.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::Result;
use crate::format::{DeletionVector, FileId, TableId};
use crate::lake::read::{DataFile, Deletions, Location, NewFile, Removal, load_ahead};
use crate::lake::storage::paths;
use crate::lake::transaction::{Pending, Transaction};

/// A commit with more bytes of small data files than this is no small commit, and stores them all. As much again may be
/// deletion vectors.
const MAX_INLINE_BYTES: u64 = 4 << 20;
/// A delta would hardly be smaller than a vector below this size.
const MIN_SIZE_FOR_DELTA: u64 = 2 << 10;

/// A deletion vector that is ready to be registered.
pub struct NewVector {
    /// As the catalog will store it.
    pub path: String,
    pub size: i64,
    pub deletions: Deletions,
    /// `None` if it is on storage.
    pub inline: Option<Bytes>,
    /// The committed vector whose positions it includes.
    pub supersedes: Option<FileId>,
}

pub struct NewFiles<'a> {
    txn: &'a Transaction,
    inline_limit: u64,
    /// Where each table's vectors go.
    folders: HashMap<TableId, String>,
    /// By the data file that they apply to.
    pub vectors: HashMap<FileId, NewVector>,
    may_write_deltas: bool,
}

impl<'a> NewFiles<'a> {
    pub fn new(txn: &'a Transaction, inline_limit: u64, folders: HashMap<TableId, String>) -> Self {
        let inline_limit = if txn.lake.beside_service() { 0 } else { inline_limit };
        Self { txn, inline_limit, folders, vectors: HashMap::new(), may_write_deltas: true }
    }

    /// Starts to store the held data files that cannot be inline. Those that are still held afterwards will be.
    pub fn store_held(&self, pending: &mut Pending) -> Result<()> {
        let held = pending.tables.values().flat_map(|change| change.new_files()).filter_map(|new| new.file.held());
        let sizes: Vec<_> = held.map(|bytes| bytes.len() as u64).collect();
        let total: u64 = sizes.iter().filter(|size| **size <= self.inline_limit).sum();
        let limit = if total <= self.inline_budget() { self.inline_limit } else { 0 };
        if sizes.iter().all(|size| *size <= limit) {
            return Ok(());
        }
        for change in pending.tables.values_mut().map(Arc::make_mut) {
            for new in change.appended.iter_mut().chain(change.rewrites.iter_mut().flat_map(|it| &mut it.outputs)) {
                if let Some(bytes) = new.file.held().filter(|bytes| bytes.len() as u64 > limit) {
                    self.store(&self.txn.lake.absolute_path(&new.file.path), bytes.clone())?;
                    let file = Arc::new(DataFile { location: Location::Stored, ..DataFile::clone(&new.file) });
                    *new = Arc::new(NewFile { file, ..NewFile::clone(new) });
                }
            }
        }
        Ok(())
    }

    fn inline_budget(&self) -> u64 {
        MAX_INLINE_BYTES.max(self.inline_limit)
    }

    fn store(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.txn.staging.stage(path)?;
        self.txn.staging.upload(path, bytes)
    }

    /// Makes each file's vector hold its committed positions and ours. Returns the paths that it has started to store.
    pub fn write_vectors(&mut self, pending: &Pending) -> Result<Vec<String>> {
        let (lake, mut earlier, mut stored) = (&self.txn.lake, std::mem::take(&mut self.vectors), Vec::new());
        let mut budget = self.inline_budget();
        for (table, change) in &pending.tables {
            for (id, removal) in &change.deletes {
                let supersedes = removal.file.vector_id();
                let vector = match earlier.remove(id).filter(|vector| vector.supersedes == supersedes) {
                    Some(vector) => vector,
                    None => {
                        if removal.file.vector.as_ref().is_some_and(|vector| !vector.is_loaded()) {
                            let later = change.deletes.range(id..).map(|(_, removal)| &removal.file);
                            load_ahead(lake, later.filter_map(|file| Some((file.vector.as_ref()?, file.record_count))));
                        }
                        let folder = self.folders.get(table).map_or(lake.data_path(), String::as_str);
                        let path = paths::unique(folder, paths::VECTOR_PREFIX, "puffin");
                        let limit = self.inline_limit.min(budget);
                        let (deletions, bytes) = self.encode(removal, limit)?;
                        let (size, inline) = (bytes.len() as i64, (bytes.len() as u64 <= limit).then(|| bytes.clone()));
                        if inline.is_none() {
                            self.store(&path, bytes)?;
                            stored.push(path.clone());
                        }
                        NewVector { path: lake.stored_path(&path), size, deletions, inline, supersedes }
                    }
                };
                budget = budget.saturating_sub(vector.inline.as_ref().map_or(0, |bytes| bytes.len() as u64));
                self.vectors.insert(*id, vector);
            }
        }
        Ok(stored)
    }

    /// A delta if that is cheaper and has at most `limit` bytes, and else the whole vector.
    fn encode(&self, removal: &Removal, limit: u64) -> Result<(Deletions, Bytes)> {
        let (lake, Removal { file, rows }) = (&self.txn.lake, removal);
        let encode = |positions: &DeletionVector| Bytes::from(positions.encode(&lake.absolute_path(&file.path)));
        let positions = Arc::new(file.deleted(lake)?.union(rows));
        if let Some(committed) = file.vector.as_ref().filter(|_| self.may_write_deltas && !removal.empties_file()) {
            let (base, own) = match &committed.load(lake, file.record_count)?.delta {
                Some((base, own)) => (base.clone(), own.union(rows)),
                None => (committed.path.clone(), DeletionVector::clone(rows)),
            };
            if is_delta_cheaper(positions.byte_size() as u64, own.len(), rows.len())
                && let Some(bytes) = Some(encode(&own)).filter(|bytes| bytes.len() as u64 <= limit)
            {
                return Ok((Deletions { positions, delta: Some((base, own)) }, bytes));
            }
        }
        let bytes = encode(&positions);
        Ok((Deletions { positions, delta: None }, bytes))
    }

    /// The stored paths of the vectors that the new deltas build on.
    pub fn bases(&self) -> Vec<String> {
        self.vectors.values().filter_map(|vector| Some(vector.deletions.delta.as_ref()?.0.clone())).collect()
    }

    /// Makes the next [`Self::write_vectors`] replace the deltas by whole vectors.
    pub fn give_up_deltas(&mut self) {
        self.may_write_deltas = false;
        self.vectors.retain(|_, vector| vector.deletions.delta.is_none());
    }
}

/// Each delta repeats the positions of those before it, at two bytes each. So the deltas since a base have cost about
/// `in_delta`² / `new` bytes, and once that exceeds the size of the whole vector, it is time for a new base.
fn is_delta_cheaper(whole_size: u64, in_delta: u64, new: u64) -> bool {
    whole_size > MIN_SIZE_FOR_DELTA.max(4 * in_delta) && in_delta.saturating_pow(2) <= whole_size.saturating_mul(new)
}
