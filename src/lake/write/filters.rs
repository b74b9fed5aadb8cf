//! Building membership filters from data files, and storing them.
//!
//! Filters only save work, so nothing fails for want of one. Those of a small commit are part of it. The others are
//! stored after it, so that it holds the commit lock no longer for them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::bail;
use crate::catalog::{Query, filters};
use crate::error::{Error, ErrorKind, Result};
use crate::format::filter::{Builder, Piece, Shape, hash_row};
use crate::format::{FieldId, FileId, Predicate, TableDef, TableId};
use crate::lake::read::{Lake, ScanFile, TableChange, count_rows};
use crate::lake::transaction::Transaction;

/// How many values a commit stores filters for by itself. Each takes about four bytes.
const VALUES_PER_COMMIT: i64 = 1 << 18;
/// How many pieces one write to the catalog takes, and how many are built at once at least. About 4 MB.
const PIECES_PER_WRITE: usize = 1024;
/// Opening a file and storing its filter take about as long as reading this many values.
const FILE_COST: i64 = 50_000;

/// Some pieces of one file's filter.
type Part = (ScanFile, Range<usize>);

fn whole(file: &ScanFile) -> Part {
    (file.whole(), 0..Shape::of(file.record_count).pieces)
}

/// `parts` are of different files.
fn build(lake: &Lake, table: &Arc<TableDef>, field: FieldId, parts: Vec<Part>) -> Result<Vec<(FileId, usize, Piece)>> {
    let Some(ty) = table.field(field).map(|field| field.ty) else { return Ok(Vec::new()) };
    let builder = |(file, pieces): &Part| (file.id, Builder::new(Shape::of(file.record_count), pieces.clone()));
    let mut builders: HashMap<_, _> = parts.iter().map(builder).collect();
    let (files, mut seen) = (Vec::from_iter(parts.into_iter().map(|(file, _)| file)), 0);
    let expected = count_rows(&files);
    lake.key_engine()?.read_values(table, files, &[field], &mut |batch| {
        seen += batch.files.len() as i64;
        // A batch comes from one file.
        let Some(builder) = batch.files.first().and_then(|id| builders.get_mut(&FileId(*id))) else { return };
        for (row, position) in batch.positions.iter().enumerate() {
            hash_row(ty, &batch.columns[0], row).inspect(|hash| builder.add(*hash, position.unsigned_abs()));
        }
    })?;
    if seen != expected {
        bail!(Io, "the files of \"{}\" have {seen} rows where the catalog records {expected}", table.name);
    }
    let finish =
        |(file, builder): (FileId, Builder)| builder.finish().map(move |(number, piece)| (file, number, piece));
    Ok(builders.into_iter().flat_map(finish).collect())
}

/// Gives a transaction's own files filters in the cache, if they are small enough, for its lookups and for its commit.
pub(super) fn cache_pending(lake: &Lake, table: &Arc<TableDef>, field: FieldId, files: &[ScanFile]) -> Result<()> {
    let shapes: Vec<_> = files.iter().map(|file| (file.id, Shape::of(file.record_count))).collect();
    let cached = lake.cache.lock().filters(table.id, field, &shapes);
    let lacking = files.iter().zip(&cached).filter(|(_, filter)| filter.whole().is_none());
    let (files, cached): (Vec<_>, HashMap<_, _>) = lacking.map(|(file, it)| (file.whole(), (file.id, it))).unzip();
    if count_rows(&files) <= VALUES_PER_COMMIT {
        for (file, number, piece) in build(lake, table, field, files.iter().map(whole).collect())? {
            cached.get(&file).inspect(|filter| filter.remember(number, piece, &lake.meter));
        }
    }
    Ok(())
}

/// A table whose filters are to be brought up to date after a commit.
pub struct Backlog {
    table: Arc<OnceLock<TableId>>,
    /// The columns that have lost their index.
    dropped: Vec<FieldId>,
}

/// Makes the transaction's commit store the filters of its new files, if they are few. Returns what is left to do.
pub fn before_commit(txn: &Transaction) -> Vec<Backlog> {
    let is_indexed = |change: &&Arc<TableChange>| {
        !change.dropped && change.base.iter().chain([&change.def]).any(|def| !def.constraints.is_empty())
    };
    let changes: Vec<_> = txn.peek(|pending| pending.tables.values().filter(is_indexed).cloned().collect());
    // The filters of shared files are left to maintenance, so that a restore or a clone reads no file.
    let backlog = |change: &Arc<TableChange>| {
        let now = change.def.indexed_fields();
        let before = change.base.as_ref().map_or_else(|| now.clone(), |base| base.indexed_fields());
        if add_to_commit(txn, change, &now) == Ok(true) && (before == now || change.replays.is_some()) {
            return None;
        }
        let (table, id) = (Arc::new(OnceLock::new()), change.def.id);
        let committed = table.clone();
        let note_id = txn.on_commit(move |_, commit| {
            commit.table_id(id).map(|id| committed.set(id));
            Ok(Query::ready(()))
        });
        note_id.ok().map(|()| Backlog { table, dropped: before.into_iter().filter(|id| !now.contains(id)).collect() })
    };
    changes.iter().filter_map(backlog).collect()
}

/// Returns whether the files were few enough.
fn add_to_commit(txn: &Transaction, change: &TableChange, fields: &[FieldId]) -> Result<bool> {
    let (lake, table) = (&txn.lake, &change.def);
    let files: Vec<_> = change.own_files().map(|new| ScanFile::live(lake, &new.file, None)).collect();
    let is_small = count_rows(&files).saturating_mul(fields.len() as i64) <= VALUES_PER_COMMIT;
    let mut encoded = Vec::new();
    for field in fields {
        let mut lacking = Vec::new();
        for file in &files {
            let cached = lake.cache.lock().take_filter(table.id, *field, file.id).filter(|_| is_small);
            match cached.as_ref().and_then(|filter| filter.whole()) {
                Some(pieces) => encoded.extend((0..).zip(pieces).map(|(at, it)| (*field, (file.id, at), it.encode()))),
                None => lacking.extend(is_small.then(|| whole(file))),
            }
        }
        encoded
            .extend(build(lake, table, *field, lacking)?.into_iter().map(|it| (*field, (it.0, it.1), it.2.encode())));
    }
    if !encoded.is_empty() {
        txn.on_commit(move |catalog, commit| {
            let registered = |(field, (file, at), bytes): &(_, (_, usize), Vec<u8>)| {
                Some((*field, (commit.file_id(*file)?, *at), bytes.clone()))
            };
            Ok(filters::insert(catalog, encoded.iter().filter_map(registered)))
        })?;
    }
    Ok(is_small)
}

impl Backlog {
    /// `txn` must have begun after the commit.
    pub fn work_off(&self, txn: &Transaction) -> Result<()> {
        let Some(table) = self.table.get().map_or(Ok(None), |id| txn.table_by_id(*id, None))? else { return Ok(()) };
        let catalog = txn.lake.catalog();
        if !self.dropped.is_empty() {
            catalog.write(&[], filters::delete(catalog, table.id, &self.dropped))?;
        }
        fill(txn, &table, &mut { i64::MAX }).map(drop)
    }
}

/// Stores the filters that the table's committed files lack, until it has read `budget` values. Returns how many it
/// stored, and why it could not read some file. It goes on with the others.
pub fn fill(txn: &Transaction, table: &Arc<TableDef>, budget: &mut i64) -> Result<(usize, Option<Error>)> {
    let (lake, catalog, mut stored, mut failure) = (&txn.lake, txn.lake.catalog(), 0, None);
    // A filter that is larger than a share of the cache is built in several passes over its file.
    let max_pieces = (lake.cache.lock().budget / 4 / Builder::PIECE_BYTES).max(PIECES_PER_WRITE);
    if table.constraints.is_empty() || lake.read(lake.inherited_query(table.id))? {
        return Ok((0, None));
    }
    for field in table.indexed_fields() {
        let mut files = txn.scan(table, None)?.stored().files(&Predicate::True)?;
        files.retain(|file| file.snapshot.is_some() && file.row_count() > 0);
        // Pieces are written in order, so the last one shows that a filter is whole.
        let last = Vec::from_iter(files.iter().map(|file| (file.id, whole(file).1.end - 1)));
        let complete: HashSet<_> = lake.read(filters::existing(catalog, field, &last))?.into_iter().collect();
        for file in files.iter().filter(|file| !complete.contains(&file.id)) {
            if *budget <= 0 {
                break;
            }
            let (file, pieces) = whole(file);
            let mut passes = pieces.clone().step_by(max_pieces).map(|first| first..pieces.end.min(first + max_pieces));
            match passes.try_for_each(|pieces| store(lake, table, field, (file.clone(), pieces))) {
                Ok(()) => (stored, *budget) = (stored + 1, budget.saturating_sub(file.record_count.max(FILE_COST))),
                Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
    }
    Ok((stored, failure))
}

fn store(lake: &Lake, table: &Arc<TableDef>, field: FieldId, part: Part) -> Result<()> {
    for pieces in build(lake, table, field, vec![part])?.chunks(PIECES_PER_WRITE) {
        let rows = pieces.iter().map(|(file, number, piece)| (field, (*file, *number), piece.encode()));
        lake.catalog().write(&[], filters::insert(lake.catalog(), rows))?;
    }
    Ok(())
}
