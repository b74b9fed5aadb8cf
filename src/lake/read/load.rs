//! Getting names, definitions and file lists from the cache, or else from the catalog.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::directory::Directory;
use super::file_rows::assemble_files;
use super::file_set::{Delta, FileSet};
use super::lake::Lake;
use super::memory::release_load_memory;
use super::vector::VectorFile;
use crate::catalog::files::Which;
use crate::catalog::names;
use crate::catalog::{Batch, Runner, definitions, files, pins, retention, state, statistics};
use crate::error::Result;
use crate::format::{FieldId, SnapshotId, TableDef, TableId};

/// With more ended names than this, and a floor that has moved, the directory is reloaded to drop them.
const MAX_ENDED: usize = 10_000;

/// A directory that covers `snapshot`.
pub fn directory(lake: &Lake, reader: &mut dyn Runner, snapshot: SnapshotId) -> Result<Arc<RwLock<Directory>>> {
    let (catalog, epoch) = (lake.catalog(), lake.epoch());
    let cached = lake.cache.lock().directory_at(snapshot);
    if let Some(directory) = cached {
        let (from, to, ended, is_covered) = {
            let directory = directory.read();
            (directory.from, directory.to, directory.ended, directory.covers(snapshot))
        };
        if is_covered {
            return Ok(directory);
        }
        let ((floor, head), changed) = (state::floor_and_head(catalog), names::load(catalog, Some(to))).run(reader)?;
        if from <= snapshot && floor.snapshot <= to && (ended <= MAX_ENDED || floor.snapshot == from) {
            directory.write().extend(head, changed);
            return Ok(directory);
        }
    }
    let batch = (state::floor_and_head(catalog), pins::snapshots(catalog), names::load(catalog, None));
    let ((floor, head), pinned, all) = batch.run(reader)?;
    if !pinned.contains(&snapshot) {
        floor.check_retained(snapshot)?;
    }
    let directory = Arc::new(RwLock::new(Directory::new(floor.snapshot, head, pinned, all)));
    lake.cache_of(epoch)?.directory = Some(directory.clone());
    Ok(directory)
}

/// The tables among `ids` that exist at `snapshot`, in at most one round trip. A damaged one has an error.
pub fn definitions(
    lake: &Lake,
    reader: &mut dyn Runner,
    ids: &[TableId],
    snapshot: SnapshotId,
) -> Result<HashMap<TableId, Result<Arc<TableDef>>>> {
    let (mut found, mut missing) = (HashMap::new(), Vec::new());
    let mut cache = lake.cache.lock();
    for id in ids {
        match cache.definition(*id, snapshot) {
            Some(def) => drop(found.insert(*id, Ok(def))),
            None => missing.push(*id),
        }
    }
    let epoch = cache.lineage.epoch;
    drop(cache);
    if !missing.is_empty() {
        let catalog = lake.catalog();
        let batch = (retention::of_definitions(catalog, snapshot), definitions::load(catalog, &missing, snapshot));
        let ((), loaded) = batch.run(reader)?;
        let mut cache = lake.cache_of(epoch)?;
        found.extend(loaded.into_iter().map(|(id, def)| (id, def.map(|def| cache.add_definition(def, snapshot)))));
        cache.evict();
    }
    Ok(found)
}

/// The files of the committed `table` at `snapshot`: cached, or brought forward from an earlier list, or loaded.
pub fn file_set(lake: &Lake, reader: &mut dyn Runner, table: &TableDef, snapshot: SnapshotId) -> Result<Arc<FileSet>> {
    let (earlier, epoch) = {
        let mut cache = lake.cache.lock();
        if let Some(set) = cache.file_set(table.id, snapshot) {
            return Ok(set);
        }
        (cache.earlier_file_set(table.id, snapshot), cache.lineage.epoch)
    };
    let mut set = None;
    if let Some((since, earlier)) = earlier {
        let (complete_from, delta) = load_delta(lake, reader, table, Some(since), snapshot, earlier.filtered_fields())?;
        // Otherwise the rows of files that ended meanwhile may be gone.
        if complete_from <= since && earlier.can_take(&delta) {
            set = Some(earlier.apply(delta, table, &lake.meter));
        }
    }
    let set = Arc::new(match set {
        Some(set) => set,
        None => {
            let (_, delta) = load_delta(lake, reader, table, None, snapshot, Vec::new())?;
            let set = FileSet::default().apply(delta, table, &lake.meter);
            release_load_memory(set.file_count);
            set
        }
    });
    let mut cache = lake.cache_of(epoch)?;
    cache.add_file_set(table.id, snapshot, set.clone());
    cache.evict();
    Ok(set)
}

fn load_delta(
    lake: &Lake,
    reader: &mut dyn Runner,
    table: &TableDef,
    since: Option<SnapshotId>,
    snapshot: SnapshotId,
    fields: Vec<FieldId>,
) -> Result<(SnapshotId, Delta)> {
    let (mut catalog, id) = (lake.catalog(), table.id);
    let rows_in = |catalog, snapshot| {
        let window = (since.unwrap_or(SnapshotId(-1)), snapshot);
        (
            retention::of_files(catalog, table, snapshot),
            files::new_vectors(catalog, id, window),
            files::ended(catalog, id, window).unless(since.is_none()),
            files::load(catalog, id, Which::BegunAndLive(window), &fields),
        )
    };
    let batch = (lake.inherited_query(id), files::appended_rows(catalog, id, snapshot), rows_in(catalog, snapshot));
    let (is_inherited, appended_rows, mut rows) = batch.run(reader)?;
    lake.note_inherited(id, is_inherited);
    if let Some(fork) = lake.fork.as_ref().filter(|_| is_inherited && since.is_none()) {
        catalog = catalog.root();
        rows = rows_in(catalog, fork.snapshot).run(reader)?;
    }
    let (complete_from, vectors, ended, added) = rows;
    let vectors = vectors.into_iter().map(|record| VectorFile::of_record(record, &lake.meter)).collect();
    let added = assemble_files(catalog, reader, table, added)?;
    Ok((complete_from, Delta { added, fields: Some(fields), ended, vectors, appended_rows }))
}

/// Loads the bounds of `fields` into `set`. `table` must be committed: the ids of pending fields are not final.
pub fn bounds(lake: &Lake, set: &FileSet, table: &TableDef, fields: &[FieldId]) -> Result<()> {
    let fields = fields.iter().filter_map(|id| table.field(*id)).collect();
    let loaded = set.load_bounds(fields, &lake.meter, |files, fields| {
        lake.read(statistics::of_fields(lake.catalog_of(table.id), files, fields))
    })?;
    if loaded > 0 {
        lake.cache.lock().evict();
        release_load_memory(loaded);
    }
    Ok(())
}
