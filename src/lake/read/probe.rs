//! A first filtered query on a table, answered without loading the table's file list.
//!
//! A process that runs one query and exits, or whose cache cannot hold the table, reads only the bounds of the filtered
//! columns and then the few files that pass. Anything further loads the list.

use std::collections::HashMap;
use std::sync::Arc;

use super::file::{DataFile, FileRow, Partition};
use super::file_rows::assemble_files;
use super::lake::Lake;
use super::memory::release_load_memory;
use super::vector::VectorFile;
use crate::catalog::files::Which;
use crate::catalog::{files, retention, statistics};
use crate::error::Result;
use crate::format::{Predicate, Pruner, SnapshotId, TableDef};

/// A list this short is quick to load, and loading any list is cheap compared to a query that reads more files than
/// this.
const MAX_FILES: usize = 500;

/// The files that may pass one predicate.
pub struct Probe {
    predicate: Predicate,
    files: Vec<FileRow>,
}

impl Probe {
    /// `None` unless `predicate` is the probe's own, perhaps with more conditions.
    pub fn select(&self, predicate: &Predicate, pruner: &Pruner) -> Option<Vec<Arc<DataFile>>> {
        let narrower = conditions(&self.predicate).iter().all(|condition| conditions(predicate).contains(condition));
        let passes = |row: &&FileRow| pruner.may_match(row.file.partition.as_deref().map(Partition::parts), &row.stats);
        narrower.then(|| self.files.iter().filter(passes).map(|row| Arc::new(row.file.clone())).collect())
    }
}

fn conditions(predicate: &Predicate) -> &[Predicate] {
    if let Predicate::And(parts) = predicate { parts } else { std::slice::from_ref(predicate) }
}

/// `None` if loading the list is better: it is cached or short, the table was probed before, or many files pass.
pub fn probe_table(
    lake: &Lake,
    table: &TableDef,
    snapshot: SnapshotId,
    predicate: &Predicate,
) -> Result<Option<Probe>> {
    let (catalog, pruner) = (lake.catalog(), Pruner::new(table, predicate));
    if pruner.fields().is_empty() || catalog.is_branch() || !lake.cache.lock().is_first_look(table.id) {
        return Ok(None);
    }
    let mut passing = lake.read(statistics::of_table(catalog, table.id, snapshot, &pruner.fields()))?;
    let file_count = passing.len();
    passing.retain(|_, stats| pruner.may_match(None, stats));
    release_load_memory(file_count);
    if file_count <= MAX_FILES || passing.len() > MAX_FILES {
        return Ok(None);
    }
    let ids = Vec::from_iter(passing.keys().copied());
    let loading = files::load(catalog, table.id, Which::Ids(&ids), &[]);
    // Retention is checked last, so it also shows that the bounds before it were complete.
    let retained = retention::of_files(catalog, table, snapshot);
    let (_, vectors, loaded) = lake.read((retained, files::vectors_at(catalog, &ids, snapshot), loading))?;
    let mut vectors: HashMap<_, _> =
        vectors.into_iter().map(|record| VectorFile::of_record(record, &lake.meter)).collect();
    let mut files = assemble_files(catalog, &mut { lake }, table, loaded)?;
    for FileRow { file, stats, .. } in &mut files {
        file.vector = vectors.remove(&file.id);
        *stats = passing.remove(&file.id).unwrap_or_default();
    }
    Ok(Some(Probe { predicate: predicate.clone(), files }))
}
