//! Where the bytes of a transaction's new data files go.
//!
//! A small file is held in memory. Its commit may merge it with others, and then keeps it inline or stores it. Any other
//! file is staged and written at once.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

use super::dml::Dml;
use crate::bail;
use crate::error::Result;
use crate::format::{TableDef, TableKind};
use crate::lake::read::{Location, NewFile, ScanFile, TableChange, WrittenFile, count_rows};
use crate::lake::storage::paths;
use crate::lake::transaction::Transaction;

/// Files up to this size are held, also where none may stay inline.
const MIN_HELD_SIZE: u64 = 64 << 10;
/// A file up to this size goes to an object store in one request, in the background.
const MAX_UPLOAD_SIZE: u64 = 8 << 20;
/// Merging fewer files than this would take longer than registering them.
const MIN_FILES_TO_MERGE: usize = 4;

pub struct Output<'a> {
    pub(in crate::lake) txn: &'a Transaction,
}

impl Output<'_> {
    /// A path for a new Parquet file. Nothing is there until [`Self::stage`] has been called.
    pub fn new_path(&self, table: &TableDef) -> Result<String> {
        self.txn.edit(|_| Ok(()))?;
        self.txn.staging.renew_lease();
        Ok(paths::unique(&self.txn.folder_of(table)?, "", "parquet"))
    }

    /// Makes the folder of a new path. Unless the commit registers the file, it is removed.
    pub fn stage(&self, path: &str) -> Result<()> {
        self.txn.staging.stage(path)
    }

    /// Protects this transaction's files from orphan removal, as an hour of writing would.
    #[cfg(test)]
    pub fn claim_files(&self) -> Result<()> {
        self.txn.lake.ensure_writable()?;
        self.txn.staging.claim()
    }

    /// How many bytes of a file to gather in memory, before writing it piece by piece instead.
    pub fn buffer_size(&self) -> u64 {
        let least = if paths::is_local(self.txn.lake.data_path()) { 0 } else { MAX_UPLOAD_SIZE };
        self.held_size().max(least)
    }

    fn held_size(&self) -> u64 {
        self.txn.lake.inline_limit().max(MIN_HELD_SIZE)
    }

    /// `None` if the file must be stored.
    pub fn hold(&self, bytes: &[u8]) -> Option<Location> {
        let held = (bytes.len() as u64 <= self.held_size()).then(|| self.txn.staging.hold(bytes));
        held.flatten().map(|bytes| Location::Held(Box::new(bytes)))
    }

    /// Starts to write a whole file at a staged path. It is there once [`Self::await_uploads`] has returned.
    pub fn upload(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.txn.staging.upload(path, Bytes::from(bytes))
    }

    pub fn await_uploads(&self) -> Result<()> {
        self.txn.staging.await_uploads()
    }

    /// The sets of held files that are worth replacing by fewer. All files of a set have explicit row ids, or none has.
    pub fn sets_to_merge(&self) -> Vec<(Arc<TableDef>, Vec<ScanFile>)> {
        // The rows of a pane must stay in one file.
        let may_merge =
            |it: &&Arc<TableChange>| it.appended.len() >= MIN_FILES_TO_MERGE && it.def.kind != TableKind::Panes;
        let changes: Vec<_> = self.txn.peek(|pending| pending.tables.values().filter(may_merge).cloned().collect());
        let is_held = |new: &&Arc<NewFile>| new.file.held().is_some();
        let mut sets = Vec::new();
        for change in &changes {
            let (updated, inserted): (Vec<_>, Vec<_>) = change.appended.iter().partition(|it| it.file.explicit_row_ids);
            // Rows get their ids in the order of the files, and the ids decide which duplicate wins.
            let runs = inserted.split(|new| !is_held(new)).map(<[_]>::to_vec);
            for set in runs.chain([updated.into_iter().filter(is_held).collect()]) {
                let partitions: HashSet<_> =
                    set.iter().map(|it| it.file.partition.as_ref().map(|it| &it.values)).collect();
                if set.len() >= MIN_FILES_TO_MERGE.max(2 * partitions.len()) {
                    let files = set.iter().map(|new| ScanFile::live(&self.txn.lake, &new.file, Some(change)));
                    sets.push((change.def.clone(), files.collect()));
                }
            }
        }
        sets
    }

    /// Puts `outputs` in the place of one of those sets. It changes provisional row ids, so only a commit may follow.
    pub fn replace(&self, table: &Arc<TableDef>, inputs: &[ScanFile], outputs: Vec<WrittenFile>) -> Result<()> {
        let (expected, written) = (count_rows(inputs), outputs.iter().map(|file| file.record_count).sum::<i64>());
        if written != expected {
            bail!(Io, "merging the new files of \"{}\" wrote {written} rows instead of {expected}", table.name);
        }
        let describe = |file| Dml { txn: self.txn }.describe(table, file).map(Arc::new);
        let outputs = outputs.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        let replaced: HashSet<_> = inputs.iter().map(|file| file.id).collect();
        self.txn.edit_table(table.id, |change| {
            let place = change.appended.iter().take_while(|new| !replaced.contains(&new.file.id)).count();
            change.appended.retain(|new| !replaced.contains(&new.file.id));
            change.deletes.retain(|id, _| !replaced.contains(id));
            change.appended.splice(place..place, outputs);
            Ok(())
        })
    }
}
