//! Finding what concurrent transactions committed, and moving a commit's deletes onto the files that are live now.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::conflict::ConcurrentChanges;
use crate::catalog::changes::table_history;
use crate::catalog::files::Which;
use crate::catalog::{Batch, Runner, files, retention};
use crate::error::{ErrorKind, Result};
use crate::format::{DeletionVector, FileId, Predicate, Pruner, SnapshotId, TableDef};
use crate::lake::ids::is_provisional;
use crate::lake::read::{DataFile, FileSet, Head, Lake, Removal, ScanFile, TableChange, Topic, assemble_files, load};
use crate::lake::transaction::conflict;

/// Reads what happened to the table `base` after `since`, as far as it matters to `change`.
/// `None` if the change log shows that nothing did. `reader` holds the commit lock.
pub fn find_concurrent_changes(
    lake: &Lake,
    reader: &mut dyn Runner,
    change: &TableChange,
    base: &Arc<TableDef>,
    before: Option<Arc<FileSet>>,
    since: SnapshotId,
    head: &Head,
) -> Result<Option<ConcurrentChanges>> {
    let (same_definition, same_files) = {
        let log = &lake.cache.lock().log;
        let same = |topic| log.is_same(topic, since, head.snapshot);
        (same(Topic::Definition(base.id)), !change.watches_files() || same(Topic::Files(base.id)))
    };
    let def = match same_definition {
        true => Some(base.clone()),
        false => load::definitions(lake, reader, &[base.id], head.snapshot)?.remove(&base.id).transpose()?,
    };
    if same_files || def.is_none() {
        return Ok((!same_definition).then(|| ConcurrentChanges { def, ..ConcurrentChanges::default() }));
    }

    let mut fields = Predicate::And([&change.reads[..], &change.forbidden].concat()).fields();
    fields.extend(base.keys().flat_map(|(_, key)| key));
    fields.retain(|field| base.field(*field).is_some());
    let catalog = lake.catalog();
    let loading = files::load(catalog, base.id, Which::Begun((since, head.snapshot)), &fields);
    let purged = retention::purged(catalog, base.id).unless(!head.has_purges);
    let (history, loaded, purged) =
        (table_history(catalog, base.id, since, head.snapshot), loading, purged).run(reader)?;
    let arrived = assemble_files(catalog, reader, base, loaded)?;
    let (expired, beside_service) = (head.floor.0 > since.0 + 1 || purged.readable_from > since, lake.beside_service());
    let mut concurrent = ConcurrentChanges { def, before, expired, beside_service, history, arrived, now: None };
    if change.targets_committed_files() || concurrent.before.is_some() {
        concurrent.now = Some(load::file_set(lake, reader, concurrent.def.as_ref().unwrap_or(base), head.snapshot)?);
    }
    Ok(Some(concurrent))
}

/// Turns a truncate into deletes of the files `before`, so that the rows that others have appended since stay.
pub fn narrow_truncate(lake: &Lake, change: &mut TableChange, before: &FileSet) -> Result<()> {
    change.truncated = false;
    change.deletes_only_duplicates = false;
    for file in before.select(&Pruner::new(&change.def, &Predicate::True)) {
        let rows = Arc::new(ScanFile::live(lake, &file, None).positions(lake)?);
        change.deletes.extend((!rows.is_empty()).then(|| (file.id, Removal { file, rows })));
    }
    Ok(())
}

/// Whether a file that `change` deletes from has ended or has another vector, so that [`move_deletes`] is needed.
pub fn deletes_need_rebase(change: &TableChange, concurrent: &ConcurrentChanges) -> bool {
    let Some(now) = &concurrent.now else { return false };
    let mut committed = change.deletes.values().filter(|removal| !is_provisional(removal.file.id.0));
    committed.any(|removal| now.get(removal.file.id).is_none_or(|file| file.vector_id() != removal.file.vector_id()))
}

/// The deletes of `change`, on top of the vectors and compactions that others have committed. Reads files.
pub fn move_deletes(
    lake: &Lake,
    change: &TableChange,
    concurrent: &ConcurrentChanges,
    floor: SnapshotId,
) -> Result<BTreeMap<FileId, Removal>> {
    let table = &change.def;
    let Some(now) = &concurrent.now else { return Ok(change.deletes.clone()) };
    let (mut moved, mut of_ended_files) = (BTreeMap::new(), Vec::new());
    for (id, removal) in &change.deletes {
        let file = if is_provisional(id.0) { Some(&removal.file) } else { now.get(*id) };
        match file {
            None => of_ended_files.push(removal),
            Some(file)
                if file.vector_id() != removal.file.vector_id() && !file.deleted(lake)?.is_disjoint(&removal.rows) =>
            {
                if !concurrent.lost_only_duplicates(floor) {
                    return Err(conflict(table, SAME_ROW));
                }
                let rows = Arc::new(removal.rows.difference(&*file.deleted(lake)?));
                moved.extend((!rows.is_empty()).then(|| (*id, Removal { file: file.clone(), rows })));
            }
            Some(file) => drop(moved.insert(*id, Removal { file: file.clone(), rows: removal.rows.clone() })),
        }
    }
    if of_ended_files.is_empty() {
        return Ok(moved);
    }
    if concurrent.history.restores().next().is_some() {
        return Err(conflict(table, "another transaction restored, reverted or merged its rows"));
    }
    if !concurrent.is_accounted_for(floor) {
        return Err(conflict(
            table,
            "it was written to and compacted, and the snapshots that record those changes have expired",
        ));
    }
    let carried = follow_into_compacted_files(lake, table, &of_ended_files, concurrent, now, floor).map_err(
        |cause| match cause.kind {
            ErrorKind::Io => conflict(
                table,
                format_args!("it was compacted, and its rows cannot be traced to the new files ({cause})"),
            ),
            _ => cause,
        },
    )?;
    moved.extend(carried.into_iter().map(|removal| (removal.file.id, removal)));
    Ok(moved)
}

const SAME_ROW: &str = "another transaction deleted or updated a row that this transaction deletes or updates";

/// Finds the rows of ended files in the compacted files that are live now, however many compactions lie between.
fn follow_into_compacted_files(
    lake: &Lake,
    table: &Arc<TableDef>,
    of_ended_files: &[&Removal],
    concurrent: &ConcurrentChanges,
    now: &FileSet,
    floor: SnapshotId,
) -> Result<Vec<Removal>> {
    let mut wanted = HashSet::new();
    for Removal { file, rows } in of_ended_files {
        if file.explicit_row_ids {
            wanted
                .extend(row_ids(lake, table, file)?.filter(|(position, _)| rows.contains(*position)).map(|(_, id)| id));
        } else {
            wanted.extend(rows.iter().map(|position| file.row_id_start.saturating_add_unsigned(position)));
        }
    }
    let highest = wanted.iter().copied().max().unwrap_or_default();
    let may_hold = |file: &&DataFile| file.explicit_row_ids && file.row_id_start <= highest;

    // An updated row keeps its id, so finding the id later would not show that the row is still the one that was read.
    let updates: Vec<_> = concurrent.updates(floor).filter(may_hold).collect();
    for file in &updates {
        if row_ids(lake, table, file)?.any(|(_, id)| wanted.contains(&id)) {
            return Err(conflict(table, SAME_ROW));
        }
    }
    let mut carried = Vec::new();
    let compacted = concurrent
        .arrived
        .iter()
        .map(|row| &row.file)
        .filter(may_hold)
        .filter(|file| updates.iter().all(|update| update.id != file.id));
    for file in compacted.filter_map(|file| now.get(file.id)) {
        if wanted.is_empty() {
            break;
        }
        let deleted = file.deleted(lake)?;
        let found =
            row_ids(lake, table, file)?.filter(|(position, id)| !deleted.contains(*position) && wanted.remove(id));
        let rows: DeletionVector = found.map(|(position, _)| position).collect();
        if !rows.is_empty() {
            carried.push(Removal { file: file.clone(), rows: Arc::new(rows) });
        }
    }
    if wanted.is_empty() || concurrent.lost_only_duplicates(floor) {
        Ok(carried)
    } else {
        Err(conflict(table, SAME_ROW))
    }
}

/// (position, row id) for each row of a file with explicit ids.
fn row_ids(lake: &Lake, table: &Arc<TableDef>, file: &DataFile) -> Result<impl Iterator<Item = (u64, i64)> + use<>> {
    let ids = lake.key_engine()?.row_ids(table, ScanFile::new(lake, &Arc::new(file.clone()), None, Vec::new()))?;
    if i64::try_from(ids.len()) != Ok(file.record_count) {
        crate::bail!(Io, "{} has {} rows where the catalog records {}", file.path, ids.len(), file.record_count);
    }
    Ok((0..).zip(ids))
}
