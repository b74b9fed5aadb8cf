//! Dropping files that can no longer be read.
//!
//! To the format that is a delete of all their rows, followed by a compaction that leaves nothing of them. A row in
//! `hoglake_lost_file` tells the change feed and the checks not to open them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::additions::record_earlier;
use super::dml::Dml;
use crate::bail;
use crate::catalog::{Catalog, Query, additions, files};
use crate::error::Result;
use crate::format::{DeletionVector, FileId, Predicate, TableDef, TableId};
use crate::lake::ids::is_provisional;
use crate::lake::read::{DataFile, Removal, ScanFile};
use crate::lake::storage::{paths, urls};
use crate::lake::transaction::{CommitHook, HookWrites, Transaction, hook_writes};

struct LostFiles {
    table: TableId,
    ids: Vec<FileId>,
    /// The places of those that a user added.
    places: Vec<String>,
}

impl CommitHook for LostFiles {
    fn prepare(self: Arc<Self>, _: Catalog) -> Query<HookWrites> {
        Query::ready(hook_writes(move |catalog, _| {
            Ok(files::mark_lost(catalog, &self.ids).then(additions::note_no_rows(
                catalog,
                self.table,
                self.places.clone(),
            )))
        }))
    }
}

/// Deletes the rows that `file` has left, without reading its vector, which may be what was lost. It assumes that the
/// rows deleted earlier were the file's last ones. The counts are then right, and so is the new vector, which holds
/// every row. Nothing reads rows by these positions: the file ends in the same commit, and the feed refuses to list
/// them.
fn remove_all(file: &DataFile) -> Removal {
    let rows = DeletionVector::full(file.live_rows().unsigned_abs());
    let assumed = DeletionVector::full(file.record_count.unsigned_abs()).difference(&rows);
    let vector = file.vector.as_ref().map(|vector| Arc::new(vector.assuming(assumed)));
    Removal { file: Arc::new(DataFile { vector, ..file.clone() }), rows: Arc::new(rows) }
}

/// Drops the files at `given` from `table`, without opening them or their deletion vectors. Returns them as they were
/// listed before.
pub fn drop_files(txn: &Transaction, table: &Arc<TableDef>, given: &[String]) -> Result<Vec<ScanFile>> {
    txn.lake.ensure_writable()?;
    let files = find_files(txn, table, given)?;
    if files.is_empty() {
        return Ok(files);
    }
    txn.edit_table(table.id, |change| {
        for ScanFile { file, .. } in files.iter().filter(|listed| listed.file.live_rows() > 0) {
            change.deletes.insert(file.id, remove_all(file));
            change.deletes_only_duplicates = false;
        }
        Ok(())
    })?;
    Dml { txn }.rewrite(table, &files, Vec::new())?;

    let ids: Vec<_> = files.iter().map(|file| file.id).collect();
    let added = files.iter().filter(|file| file.foreign);
    let places: Vec<_> = added
        .flat_map(|file| [txn.lake.stored_path(&paths::identity(&file.path)), file.stored_path().to_owned()])
        .collect();
    if !places.is_empty() {
        record_earlier(&txn.lake)?;
    }
    txn.add_hook(Arc::new(LostFiles { table: table.id, ids, places }))?;
    Ok(files)
}

/// The files that this transaction has dropped.
pub fn dropped_files(txn: &Transaction) -> HashSet<FileId> {
    txn.hooks::<LostFiles>().iter().flat_map(|lost| lost.ids.clone()).collect()
}

fn find_files(txn: &Transaction, table: &Arc<TableDef>, given: &[String]) -> Result<Vec<ScanFile>> {
    let (live, name) = (txn.scan(table, None)?.stored().files(&Predicate::True)?, &table.name);
    let mut by_place: HashMap<String, Vec<&ScanFile>> = HashMap::new();
    live.iter().for_each(|file| by_place.entry(paths::identity(&file.path)).or_default().push(file));
    let (mut found, mut listed) = (Vec::new(), HashSet::new());
    for path in given {
        let (place, path) = (paths::identity(path), urls::redact(path));
        let Some(files) = by_place.get(&place) else {
            let has_vector =
                |file: &&ScanFile| file.vector_path(&txn.lake).is_some_and(|it| paths::identity(&it) == place);
            match live.iter().find(has_vector) {
                Some(file) => bail!(
                    InvalidInput,
                    "{path} is a deletion vector, and dropping it would bring deleted rows back; drop its data file \
                     instead, {}",
                    urls::redact(&file.path)
                ),
                None => bail!(InvalidInput, "table \"{name}\" has no file {path}; hog_files lists its files"),
            }
        };
        if files.iter().any(|file| is_provisional(file.id.0)) {
            bail!(Unsupported, "cannot drop {path}, which this transaction added to \"{name}\"; roll back instead");
        }
        if listed.insert(place) {
            found.extend(files.iter().copied().cloned());
        }
    }
    Ok(found)
}
