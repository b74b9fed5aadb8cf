//! Narrowing a scan by the membership filters of its files. A file without a filter is read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::scan_file::ScanFile;
use super::stored::StoredRows;
use crate::catalog::filters;
use crate::error::Result;
use crate::format::filter::{Blocks, Piece, Shape, hash_scalar};
use crate::format::{FieldId, Op, Predicate, Scalar};
use crate::lake::ids::is_provisional;

/// With more values than this, reading a column costs about as much as looking each value up.
pub const MAX_LOOKUP_VALUES: usize = 20_000;
/// Up to this many values are looked up even in a small file. Otherwise it must have this many rows for each.
const FEW_VALUES: usize = 2000;
const ROWS_PER_VALUE: usize = 4;
/// About 8 MB.
const PIECES_PER_LOAD: usize = 2048;

/// Those of `files` that may hold a row matching `predicate`, each narrowed to the parts that may.
pub fn look_up(rows: &StoredRows, mut files: Vec<ScanFile>, predicate: &Predicate) -> Result<Vec<ScanFile>> {
    let lookup = Lookup { rows, indexed: rows.table.indexed_fields(), files: &files };
    if lookup.indexed.is_empty() || files.is_empty() {
        return Ok(files);
    }
    let mut found = lookup.narrow(predicate, vec![Blocks::ALL; files.len()])?.into_iter();
    files.retain_mut(|file| {
        let blocks = found.next().unwrap_or(Blocks::ALL);
        if blocks != Blocks::ALL && blocks != Blocks::NONE {
            file.candidates = Some(Arc::new(Shape::of(file.record_count).positions(blocks)));
        }
        blocks != Blocks::NONE
    });
    Ok(files)
}

struct Lookup<'a> {
    rows: &'a StoredRows,
    indexed: Vec<FieldId>,
    files: &'a [ScanFile],
}

impl Lookup<'_> {
    /// Of the blocks `open` of each file, those that may hold a match.
    fn narrow(&self, predicate: &Predicate, open: Vec<Blocks>) -> Result<Vec<Blocks>> {
        match predicate {
            Predicate::And(parts) => parts.iter().try_fold(open, |open, part| self.narrow(part, open)),
            Predicate::Or(parts) => match equalities(parts) {
                Some((field, values)) => self.find(field, &values, open),
                None => parts.iter().try_fold(vec![Blocks::NONE; open.len()], |found, part| {
                    Ok(found.into_iter().zip(self.narrow(part, open.clone())?).map(|(a, b)| a | b).collect())
                }),
            },
            Predicate::Compare(field, Op::Eq, value) => self.find(*field, std::slice::from_ref(value), open),
            Predicate::In(field, values) => self.find(*field, values, open),
            _ => Ok(open),
        }
    }

    fn find(&self, field: FieldId, values: &[Scalar], mut open: Vec<Blocks>) -> Result<Vec<Blocks>> {
        let StoredRows { lake, table, committed, .. } = self.rows;
        let ty = table.field(field).filter(|_| self.indexed.contains(&field)).map(|field| field.ty);
        let hashes = ty.and_then(|ty| values.iter().map(|it| hash_scalar(ty, it)).collect::<Option<BTreeSet<_>>>());
        let Some(hashes) = hashes.map(Vec::from_iter) else { return Ok(open) };
        // Another transaction may have committed another column under the id of a pending one.
        let is_committed_field = committed.as_ref().is_some_and(|it| it.table.field(field).is_some());
        let is_worth_it = |index: &usize| {
            let file = &self.files[*index];
            open[*index] != Blocks::NONE
                && (is_committed_field || is_provisional(file.id.0))
                && hashes.len() <= FEW_VALUES.max(file.record_count.unsigned_abs() as usize / ROWS_PER_VALUE)
        };
        let chosen: Vec<_> = (0..self.files.len()).filter(is_worth_it).collect();
        let shapes: Vec<_> =
            chosen.iter().map(|at| (self.files[*at].id, Shape::of(self.files[*at].record_count))).collect();
        let epoch = committed.as_ref().map_or_else(|| lake.epoch(), |committed| committed.epoch);
        let (cached, limit) =
            lake.cache_of(epoch).map(|mut it| (it.filters(table.id, field, &shapes), it.filter_limit()))?;

        let (mut found, mut missing) = (vec![Blocks::NONE; chosen.len()], Vec::new());
        let search =
            |piece: &_, hashes: &[u64]| hashes.iter().fold(Blocks::NONE, |all, it| all | Piece::find(piece, *it));
        for (slot, (file, shape)) in shapes.iter().enumerate() {
            // Sorted hashes come piece by piece.
            for hashes in hashes.chunk_by(|a, b| shape.piece_of(*a) == shape.piece_of(*b)) {
                let number = shape.piece_of(hashes[0]);
                match cached[slot].get(number) {
                    Some(piece) => found[slot] = found[slot] | search(piece, hashes),
                    None if is_provisional(file.0) => found[slot] = Blocks::ALL,
                    None => missing.push((slot, (*file, number), hashes)),
                }
            }
        }
        for batch in missing.chunks(PIECES_PER_LOAD) {
            let mut loaded =
                lake.read(filters::load(lake.catalog(), field, &Vec::from_iter(batch.iter().map(|it| it.1))))?;
            for (slot, id, hashes) in batch {
                let piece = loaded.remove(id);
                found[*slot] = found[*slot] | piece.as_ref().map_or(Blocks::ALL, |piece| search(piece, hashes));
                if let Some(piece) = piece.filter(|_| lake.meter.bytes() < limit) {
                    cached[*slot].remember(id.1, piece, &lake.meter);
                }
            }
        }
        drop(cached);
        lake.cache.lock().evict();
        chosen.into_iter().zip(found).for_each(|(index, found)| open[index] = open[index] & found);
        Ok(open)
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
