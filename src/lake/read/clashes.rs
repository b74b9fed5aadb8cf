//! Finding rows that break a unique key. Hashes settle most cases without a query.

use std::sync::Arc;

use super::difference::without_rows;
use super::key_engine::ValueBatch;
use super::lake::Lake;
use super::lookup::{MAX_LOOKUP_VALUES, Wanted};
use super::scan::Scan;
use super::scan_file::{RowSet, ScanFile, count_rows};
use crate::error::Result;
use crate::format::filter::hash_row;
use crate::format::{ColType, FieldId, Predicate, TableDef};

/// Up to this many files are read on the calling thread, which is quicker than a query.
const FEW_FILES: usize = 4;

/// Some new rows, and one unique key of their table.
pub struct NewKeys<'a> {
    lake: &'a Lake,
    table: &'a Arc<TableDef>,
    key: &'a [FieldId],
    types: Vec<ColType>,
    files: &'a [ScanFile],
    /// The hashes of the keys without NULL, ascending, if they fit in memory and are all different.
    hashes: Option<Vec<u64>>,
    /// Any row that has one of the keys passes both.
    pub filter: Predicate,
    pub wanted: Wanted,
}

impl Scan {
    /// A value of a unique key that `rows`, which may be of another branch, would repeat if they took the place of this
    /// scan's rows `replaced`.
    pub fn find_clash(&self, table: &Arc<TableDef>, rows: &[ScanFile], replaced: &RowSet) -> Result<Option<String>> {
        for (_, key) in table.keys().filter(|_| !rows.is_empty()) {
            let new = NewKeys::read(self.lake(), table, key, rows)?;
            let others = without_rows(self.lake(), self.files(&new.filter)?, replaced)?;
            if let Some(value) = new.clash(self.look_up_hashes(others, &new.wanted)?)? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }
}

impl<'a> NewKeys<'a> {
    pub fn read(lake: &'a Lake, table: &'a Arc<TableDef>, key: &'a [FieldId], files: &'a [ScanFile]) -> Result<Self> {
        let types = key.iter().filter_map(|id| Some(table.field(*id)?.ty)).collect();
        let (filter, wanted) = (Predicate::True, Wanted::All(Vec::new()));
        let mut keys = Self { lake, table, key, types, files, hashes: None, filter, wanted };
        // The hashes of each column and of the whole key may take half of the cache's size.
        let rows = count_rows(files).unsigned_abs() as usize;
        if rows > MAX_LOOKUP_VALUES.max(lake.cache.lock().budget / 2 / size_of::<u64>() / (key.len() + 1)) {
            return Ok(keys);
        }
        let mut hashes = Vec::with_capacity(rows);
        let mut columns: Vec<_> = key.iter().map(|_| (Vec::with_capacity(rows), Vec::new())).collect();
        lake.key_engine()?.read_values(table, files.to_vec(), key, &mut |batch| {
            for (row, hash) in keys.hash_rows(batch) {
                hashes.push(hash);
                for (((hashes, values), column), ty) in columns.iter_mut().zip(batch.columns).zip(&keys.types) {
                    hashes.extend(if key.len() == 1 { Some(hash) } else { hash_row(*ty, column, row) });
                    values.extend((rows <= MAX_LOOKUP_VALUES).then(|| column.scalar(*ty, row)).flatten());
                }
            }
        })?;
        hashes.sort_unstable();
        let (mut filters, mut wanted) = (Vec::new(), Vec::new());
        for (id, (mut of_column, values)) in key.iter().zip(columns) {
            if key.len() == 1 {
                // These are sorted already.
                of_column.clone_from(&hashes);
            }
            filters.extend((rows <= MAX_LOOKUP_VALUES).then_some(Predicate::In(*id, values)));
            wanted.push(Wanted::values(*id, of_column));
        }
        (keys.filter, keys.wanted) = (Predicate::and(filters), Wanted::All(wanted));
        keys.hashes = hashes.is_sorted_by(|a, b| a < b).then_some(hashes);
        Ok(keys)
    }

    fn hash_rows(&self, batch: &ValueBatch) -> Vec<(usize, u64)> {
        let of_row = |row| {
            let mut columns = batch.columns.iter().zip(&self.types);
            columns.try_fold(0_u64, |all, (column, ty)| Some(all.rotate_left(23) ^ hash_row(*ty, column, row)?))
        };
        (0..batch.files.len()).filter_map(|row| Some((row, of_row(row)?))).collect()
    }

    /// A key, as `id: 7`, that one of the rows shares with another of them or with a row of `others`.
    pub fn clash(&self, others: Vec<ScanFile>) -> Result<Option<String>> {
        let engine = self.lake.key_engine()?;
        let is_little = others.len() <= FEW_FILES || count_rows(&others) <= MAX_LOOKUP_VALUES as i64;
        if let Some(hashes) = self.hashes.as_ref().filter(|_| is_little) {
            let mut may_clash = false;
            engine.read_values(self.table, others.clone(), self.key, &mut |batch| {
                may_clash |= self.hash_rows(batch).iter().any(|(_, hash)| hashes.binary_search(hash).is_ok());
            })?;
            if !may_clash {
                return Ok(None);
            }
        }
        let found = engine.find_duplicate(self.table, self.key, self.files.to_vec(), others)?;
        let name = |id: &FieldId| self.table.field(*id).map_or("", |field| &field.name);
        let pairs =
            |values: Vec<String>| self.key.iter().zip(values).map(|(id, value)| format!("{}: {value}", name(id)));
        Ok(found.map(|values| Vec::from_iter(pairs(values)).join(", ")))
    }
}
