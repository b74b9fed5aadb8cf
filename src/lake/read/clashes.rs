//! Finding rows that break a unique key. Hashes settle most cases without a query.

use std::collections::HashSet;
use std::sync::Arc;

use super::key_engine::ValueBatch;
use super::lake::Lake;
use super::lookup::MAX_LOOKUP_VALUES;
use super::scan_file::{ScanFile, count_rows};
use crate::error::Result;
use crate::format::filter::hash_row;
use crate::format::{ColType, FieldId, Predicate, TableDef};

/// Some new rows, and one unique key of their table.
pub struct NewKeys<'a> {
    lake: &'a Lake,
    table: &'a Arc<TableDef>,
    key: &'a [FieldId],
    types: Vec<ColType>,
    files: &'a [ScanFile],
    /// The hashes of the keys without NULL, if those are few and all different.
    hashes: Option<HashSet<u64>>,
    /// Any row that has one of the keys passes it.
    pub filter: Predicate,
}

impl<'a> NewKeys<'a> {
    pub fn read(lake: &'a Lake, table: &'a Arc<TableDef>, key: &'a [FieldId], files: &'a [ScanFile]) -> Result<Self> {
        let types = key.iter().filter_map(|id| Some(table.field(*id)?.ty)).collect();
        let mut keys = Self { lake, table, key, types, files, hashes: None, filter: Predicate::True };
        if count_rows(files) > MAX_LOOKUP_VALUES as i64 {
            return Ok(keys);
        }
        let (mut hashes, mut values, mut repeats) = (HashSet::new(), vec![Vec::new(); key.len()], false);
        lake.key_engine()?.read_values(table, files.to_vec(), key, &mut |batch| {
            for (row, hash) in keys.hash_rows(batch) {
                repeats |= !hashes.insert(hash);
                for ((values, column), ty) in values.iter_mut().zip(batch.columns).zip(&keys.types) {
                    values.extend(column.scalar(*ty, row));
                }
            }
        })?;
        keys.hashes = (!repeats).then_some(hashes);
        keys.filter = Predicate::and(key.iter().zip(values).map(|(id, values)| Predicate::In(*id, values)));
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
        // Reading on one thread suits few rows, and a lookup leaves few in each file.
        let is_little = others.len() <= 2 || count_rows(&others) <= MAX_LOOKUP_VALUES as i64;
        if let Some(hashes) = self.hashes.as_ref().filter(|_| is_little) {
            let mut may_clash = false;
            engine.read_values(self.table, others.clone(), self.key, &mut |batch| {
                may_clash |= self.hash_rows(batch).iter().any(|(_, hash)| hashes.contains(hash));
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
