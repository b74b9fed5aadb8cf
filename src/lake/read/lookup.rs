//! Narrowing a scan by the membership filters of its files. A file without a filter is read.

use std::sync::Arc;

use super::scan_file::ScanFile;
use super::stored::StoredRows;
use crate::catalog::filters;
use crate::error::Result;
use crate::format::filter::{Blocks, Shape, hash_scalar};
use crate::format::{FieldId, Op, Predicate, Scalar};
use crate::lake::ids::is_provisional;

/// The most values that a join or a key check puts in a predicate.
pub const MAX_LOOKUP_VALUES: usize = 20_000;
/// Opening a file takes about as long as this many lookups, and reading one of its rows as long as this many.
const LOOKUPS_PER_FILE: usize = 20_000;
const LOOKUPS_PER_ROW: usize = 3;
/// About 8 MB.
const PIECES_PER_LOAD: usize = 2048;

/// What membership filters are asked.
pub enum Wanted {
    /// A field, and the hashes of its values, ascending.
    Values(FieldId, Vec<u64>),
    /// Anything if it is empty.
    All(Vec<Wanted>),
    Any(Vec<Wanted>),
}

impl Wanted {
    pub fn values(field: FieldId, mut hashes: Vec<u64>) -> Self {
        hashes.sort_unstable();
        hashes.dedup();
        Self::Values(field, hashes)
    }

    pub fn of(rows: &StoredRows, predicate: &Predicate) -> Self {
        let listed = |field: &FieldId, values: &[Scalar]| {
            let ty = rows.table.field(*field).filter(|_| rows.table.indexed_fields().contains(field))?.ty;
            Some(Self::values(*field, values.iter().map(|value| hash_scalar(ty, value)).collect::<Option<_>>()?))
        };
        let each = |parts: &[Predicate]| parts.iter().map(|part| Self::of(rows, part)).collect();
        let wanted = match predicate {
            Predicate::And(parts) => Some(Self::All(each(parts))),
            Predicate::Or(parts) => match equalities(parts) {
                Some((field, values)) => listed(&field, &values),
                None => Some(Self::Any(each(parts))),
            },
            Predicate::Compare(field, Op::Eq, value) => listed(field, std::slice::from_ref(value)),
            Predicate::In(field, values) => listed(field, values),
            _ => None,
        };
        wanted.unwrap_or(Self::All(Vec::new()))
    }
}

/// The field and the values, if each of `parts` says that this field equals a value.
fn equalities(parts: &[Predicate]) -> Option<(FieldId, Vec<Scalar>)> {
    let Predicate::Compare(field, ..) = parts.first()? else { return None };
    let value = |part: &Predicate| match part {
        Predicate::Compare(tested, Op::Eq, value) if tested == field => Some(value.clone()),
        _ => None,
    };
    Some((*field, parts.iter().map(value).collect::<Option<_>>()?))
}

/// Those of `files` that may hold a wanted row, each narrowed to the parts that may.
pub fn look_up(rows: &StoredRows, mut files: Vec<ScanFile>, wanted: &Wanted) -> Result<Vec<ScanFile>> {
    let mut found = narrow(rows, &files, wanted, vec![Blocks::MAX; files.len()])?.into_iter();
    files.retain_mut(|file| {
        let blocks = found.next().unwrap_or(Blocks::MAX);
        if blocks != Blocks::MAX && blocks != 0 {
            file.candidates = Some(Arc::new(Shape::of(file.record_count).positions(blocks)));
        }
        blocks != 0
    });
    Ok(files)
}

/// Of the blocks `open` of each file, those that may hold a wanted row.
fn narrow(rows: &StoredRows, files: &[ScanFile], wanted: &Wanted, open: Vec<Blocks>) -> Result<Vec<Blocks>> {
    match wanted {
        Wanted::Values(field, hashes) => find(rows, files, *field, hashes, open),
        Wanted::All(parts) => parts.iter().try_fold(open, |open, part| narrow(rows, files, part, open)),
        Wanted::Any(parts) => parts.iter().try_fold(vec![0; open.len()], |found, part| {
            Ok(found.into_iter().zip(narrow(rows, files, part, open.clone())?).map(|(a, b)| a | b).collect())
        }),
    }
}

fn find(
    rows: &StoredRows,
    files: &[ScanFile],
    field: FieldId,
    hashes: &[u64],
    mut open: Vec<Blocks>,
) -> Result<Vec<Blocks>> {
    let StoredRows { lake, table, committed, .. } = rows;
    // Another transaction may have committed another column under the id of a pending one.
    let is_committed_field = committed.as_ref().is_some_and(|it| it.table.field(field).is_some());
    let is_worth_it = |(index, file): &(usize, &ScanFile)| {
        open[*index] != 0
            && (is_committed_field || is_provisional(file.id.0))
            && hashes.len() <= LOOKUPS_PER_FILE + file.record_count.unsigned_abs() as usize * LOOKUPS_PER_ROW
    };
    let chosen = files.iter().enumerate().filter(is_worth_it);
    let (chosen, shapes): (Vec<_>, Vec<_>) =
        chosen.map(|(at, file)| (at, (file.id, Shape::of(file.record_count)))).unzip();
    let epoch = committed.as_ref().map_or_else(|| lake.epoch(), |committed| committed.epoch);
    let (cached, limit) =
        lake.cache_of(epoch).map(|mut it| (it.filters(table.id, field, &shapes), it.filter_limit()))?;

    let (mut found, mut missing) = (vec![0; chosen.len()], Vec::new());
    for (slot, (file, shape)) in shapes.iter().enumerate() {
        let mut rest = hashes;
        while let Some(number) = rest.first().map(|hash| shape.locate(*hash).0) {
            let of_piece;
            (of_piece, rest) = rest.split_at(rest.partition_point(|hash| shape.locate(*hash).0 == number));
            match cached[slot].get(number) {
                Some(piece) => found[slot] |= piece.find(*shape, of_piece),
                None if is_provisional(file.0) => found[slot] = Blocks::MAX,
                None => missing.push((slot, (*file, number), of_piece)),
            }
        }
    }
    for batch in missing.chunks(PIECES_PER_LOAD) {
        let mut loaded =
            lake.read(filters::load(lake.catalog_of(table.id), field, &Vec::from_iter(batch.iter().map(|it| it.1))))?;
        for (slot, id, hashes) in batch {
            let piece = loaded.remove(id);
            found[*slot] |= piece.as_ref().map_or(Blocks::MAX, |piece| piece.find(shapes[*slot].1, hashes));
            if let Some(piece) = piece.filter(|_| lake.meter.bytes() < limit) {
                cached[*slot].remember(id.1, piece, &lake.meter);
            }
        }
    }
    drop(cached);
    lake.cache.lock().evict();
    chosen.into_iter().zip(found).for_each(|(index, found)| open[index] &= found);
    Ok(open)
}
