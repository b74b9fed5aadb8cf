//! Dropping files that can no longer be read.
//!
//! To the format that is a delete of all their rows, followed by a compaction that leaves nothing of them. A row in
//! `hoglake_lost_file` tells the change feed and the checks not to open them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::file::{DataFile, VectorFile};
use super::pending::Removal;
use super::query::sql;
use super::{CommitContext, CommitHook, Lake, ScanFile, Transaction, additions, is_provisional, paths, urls};
use crate::bail;
use crate::error::Result;
use crate::format::{DeletionVector, FileId, Predicate, TableDef};
use crate::store::{Rows, Statement};

struct LostFiles {
    ids: Vec<FileId>,
    statements: Vec<Statement>,
}

impl CommitHook for LostFiles {
    fn writes(&self, _: &[Rows], _: &CommitContext) -> Result<Vec<Statement>> {
        Ok(self.statements.clone())
    }
}

/// Deletes the rows that `file` has left, without reading its vector, which may be what was lost. It takes the file's
/// last rows for the ones deleted before. The counts are then right, and so is the new vector, which holds every row.
/// Nothing reads rows by these positions: the file ends in the same commit, and the feed refuses to list them.
fn remove_all(lake: &Lake, file: &DataFile) -> Removal {
    let rows = DeletionVector::full(file.live_rows().unsigned_abs());
    let vector = file.vector.as_ref().map(|vector| {
        let assumed = VectorFile::new(vector.id, vector.path.clone(), vector.delete_count);
        assumed.remember(lake, Arc::new(DeletionVector::full(file.record_count.unsigned_abs()).difference(&rows)));
        Arc::new(assumed)
    });
    Removal { file: Arc::new(DataFile { vector, ..file.clone() }), rows: Arc::new(rows) }
}

impl Transaction {
    /// Takes the files at `given` out of `table`, without opening them or their deletion vectors. Returns them as they
    /// were listed before.
    pub fn drop_files(&self, table: &Arc<TableDef>, given: &[String]) -> Result<Vec<ScanFile>> {
        self.lake.ensure_writable()?;
        let files = self.find_files(table, given)?;
        if files.is_empty() {
            return Ok(files);
        }
        self.edit_table(table.id, |change| {
            for ScanFile { file, .. } in files.iter().filter(|listed| listed.file.live_rows() > 0) {
                change.deletes.insert(file.id, remove_all(&self.lake, file));
                change.deletes_only_duplicates = false;
            }
            Ok(())
        })?;
        self.rewrite(table, &files, Vec::new())?;

        let ids: Vec<_> = files.iter().map(|file| file.id).collect();
        let added: Vec<_> = files.iter().filter(|file| file.foreign).map(|file| paths::identity(&file.path)).collect();
        if !added.is_empty() {
            self.lake.record_earlier_additions()?;
        }
        let mark = sql!(
            "INSERT INTO hoglake_lost_file (catalog_id, data_file_id) SELECT catalog_id, data_file_id FROM hog_data_file
             WHERE catalog_id = $1 AND data_file_id {in $2} ON CONFLICT DO NOTHING",
            self.lake.catalog_id(),
            ids.iter().map(|id| id.0).collect::<Vec<_>>()
        );
        let statements = vec![mark, additions::forget_rows(&self.lake, table.id, &added)];
        self.add_hook(Arc::new(LostFiles { ids, statements }))?;
        Ok(files)
    }

    /// The files that this transaction has dropped.
    pub(super) fn dropped_files(&self) -> HashSet<FileId> {
        self.hooks::<LostFiles>().iter().flat_map(|lost| lost.ids.clone()).collect()
    }

    fn find_files(&self, table: &Arc<TableDef>, given: &[String]) -> Result<Vec<ScanFile>> {
        let (live, name) = (self.scan(table, None)?.files(&Predicate::True)?, &table.name);
        let mut by_place: HashMap<String, Vec<&ScanFile>> = HashMap::new();
        live.iter().for_each(|file| by_place.entry(paths::identity(&file.path)).or_default().push(file));
        let (mut found, mut listed) = (Vec::new(), HashSet::new());
        for path in given {
            let (place, path) = (paths::identity(path), urls::redact(path));
            let Some(files) = by_place.get(&place) else {
                let has_vector =
                    |file: &&ScanFile| file.vector_path(&self.lake).is_some_and(|it| paths::identity(&it) == place);
                match live.iter().find(has_vector) {
                    Some(file) => bail!(
                        InvalidInput,
                        "{path} is a deletion vector, without which deleted rows would come back; drop its data file, {}",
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
}
