//! Sorting the rows of an insert into partitions.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use parking_lot::{RwLock, RwLockReadGuard};

use super::scalar::ScalarRef;
use super::transform::not_of_type;
use super::{ColType, ColumnView, FieldId, PartitionValues, TableDef, Transform};
use crate::error::Result;
use crate::{bail, error};

/// Numbers the partitions that rows fall in, from 0 in order of first appearance. Threads may share one.
#[derive(Debug)]
pub struct Partitioner {
    sources: Vec<FieldId>,
    terms: Vec<Term>,
    seen: RwLock<Seen>,
}

#[derive(Debug)]
struct Term {
    /// The position of its source in `sources`.
    column: usize,
    ty: ColType,
    transform: Transform,
}

#[derive(Debug, Default)]
struct Seen {
    numbers: HashMap<Box<[u8]>, u32, BuildHasherDefault<KeyHasher>>,
    values: Vec<PartitionValues>,
}

impl Partitioner {
    /// An unpartitioned table has no sources, and puts every row in partition 0.
    pub fn new(table: &TableDef) -> Result<Self> {
        let (mut sources, mut terms) = (Vec::new(), Vec::new());
        for field in table.partition.iter().flat_map(|spec| &spec.fields) {
            let source = table.field(field.source).ok_or_else(|| {
                error!(Io, "table \"{}\" is partitioned by field {}, which does not exist", table.name, field.source)
            })?;
            field.transform.check(source.ty, &table.label_of(source.id))?;
            let column = sources.iter().position(|id| *id == source.id).unwrap_or(sources.len());
            if column == sources.len() {
                sources.push(source.id);
            }
            terms.push(Term { column, ty: source.ty, transform: field.transform });
        }
        Ok(Self { sources, terms, seen: RwLock::default() })
    }

    /// The columns that [`Self::assign`] wants, in order. A source of several transforms is listed once.
    pub fn sources(&self) -> Vec<FieldId> {
        self.sources.clone()
    }

    /// Sets `out[row]` to the number of each row's partition.
    pub fn assign(&self, columns: &[ColumnView<'_>], out: &mut [u32]) -> Result<()> {
        if columns.len() != self.sources.len() || columns.iter().any(|column| column.valid.len() < out.len()) {
            bail!(InvalidInput, "partitioning needs {} columns of {} rows", self.sources.len(), out.len());
        }
        let mut reduced = vec![None; self.terms.len()];
        let (mut key, mut last_key, mut last_number) = (Vec::new(), Vec::new(), None);
        let mut seen = self.seen.read();
        for (row, slot) in out.iter_mut().enumerate() {
            key.clear();
            for (term, value) in self.terms.iter().zip(&mut reduced) {
                *value = term.reduce(&columns[term.column], row)?;
                append_to_key(&mut key, *value);
            }
            let known = last_number.filter(|_| key == last_key).or_else(|| seen.numbers.get(&key[..]).copied());
            *slot = match known {
                Some(number) => number,
                None => RwLockReadGuard::unlocked(&mut seen, || self.add(&key, &reduced))?,
            };
            last_number = Some(*slot);
            std::mem::swap(&mut key, &mut last_key);
        }
        Ok(())
    }

    /// Numbers a new partition, unless another thread just did.
    fn add(&self, key: &[u8], reduced: &[Option<ScalarRef<'_>>]) -> Result<u32> {
        let spell = |(term, value): (&Term, &Option<_>)| value.map(|v| term.transform.spell(term.ty, v)).transpose();
        let spelled = self.terms.iter().zip(reduced).map(spell).collect::<Result<_>>()?;
        let Seen { numbers, values } = &mut *self.seen.write();
        let next = u32::try_from(values.len()).map_err(|_| error!(InvalidInput, "too many partitions in one write"))?;
        Ok(*numbers.entry(key.into()).or_insert_with(|| {
            values.push(spelled);
            next
        }))
    }

    /// The values of a partition that [`Self::assign`] has numbered. Empty for any other number.
    pub fn values(&self, number: u32) -> PartitionValues {
        self.seen.read().values.get(number as usize).cloned().unwrap_or_default()
    }

    /// How many partitions have been seen.
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.seen.read().values.len()
    }
}

impl Term {
    fn reduce<'a>(&self, column: &ColumnView<'a>, row: usize) -> Result<Option<ScalarRef<'a>>> {
        if !column.valid[row] {
            return Ok(None);
        }
        let reduced = column.data.get(self.ty, row).and_then(|value| self.transform.reduce(self.ty, value));
        reduced.map(Some).ok_or_else(|| not_of_type(self.ty))
    }
}

/// Two rows get equal keys exactly when their partition values are spelled the same.
fn append_to_key(key: &mut Vec<u8>, value: Option<ScalarRef<'_>>) {
    key.push(value.is_some().into());
    match value {
        None => {}
        Some(ScalarRef::Int(value)) => key.extend_from_slice(&value.to_le_bytes()),
        Some(ScalarRef::Float(value)) => {
            key.extend_from_slice(&if value.is_nan() { f64::NAN } else { value }.to_le_bytes());
        }
        Some(ScalarRef::Bytes(bytes)) => {
            key.extend_from_slice(&bytes.len().to_le_bytes());
            key.extend_from_slice(bytes);
        }
    }
}

/// Murmur3, because the standard hasher would cost more than all the other work on a row.
#[derive(Debug, Default)]
struct KeyHasher(u32);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = murmur3::murmur3_32_of_slice(bytes, self.0);
    }

    /// A key's length comes through here, and is hashed with its bytes anyway.
    fn write_usize(&mut self, _: usize) {}

    fn finish(&self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}
