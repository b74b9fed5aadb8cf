//! Pruning files by their partition values.

use std::collections::HashMap;
use std::sync::Arc;

use super::value_set::FieldTest;
use crate::format::{PartitionField, PartitionSpec, PartitionValues, Transform, spelling};

/// The partition of each of a table's files, in an order that the caller chooses. Each distinct partition is kept, and
/// tested, once.
#[derive(Debug, Clone, Default)]
pub struct PartitionIndex {
    /// Per file, a position in `partitions`.
    files: Vec<Option<u32>>,
    specs: Vec<Vec<PartitionField>>,
    partitions: Vec<Arc<Partition>>,
    positions: HashMap<Arc<Partition>, u32>,
    partition_bytes: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Partition {
    /// A position in `specs`.
    spec: usize,
    values: PartitionValues,
}

impl PartitionIndex {
    /// Adds a file. One without a spec is always read.
    pub fn push(&mut self, partition: Option<(&PartitionSpec, &[Option<String>])>) {
        let position = partition.and_then(|(spec, values)| self.intern(&spec.fields, values));
        self.files.push(position);
    }

    fn intern(&mut self, fields: &[PartitionField], values: &[Option<String>]) -> Option<u32> {
        let spec = self.specs.iter().position(|known| known == fields).unwrap_or_else(|| {
            self.specs.push(fields.into());
            self.specs.len() - 1
        });
        let partition = Partition { spec, values: values.into() };
        if let Some(position) = self.positions.get(&partition) {
            return Some(*position);
        }
        const POINTERS_AND_COUNTS: usize = 5 * size_of::<usize>();
        let text: usize = values.iter().flatten().map(String::len).sum();
        self.partition_bytes += size_of::<Partition>() + POINTERS_AND_COUNTS + size_of_val(values) + text;
        let (partition, position) = (Arc::new(partition), self.partitions.len().try_into().ok()?);
        self.partitions.push(Arc::clone(&partition));
        self.positions.insert(partition, position);
        Some(position)
    }

    /// About how much memory it takes.
    pub fn byte_size(&self) -> usize {
        size_of::<Self>() + self.files.capacity() * size_of::<Option<u32>>() + self.partition_bytes
    }

    /// Clears `keep` for the files in which no row passes `test`.
    pub(super) fn narrow(&self, test: &FieldTest, keep: &mut [bool]) {
        if !self.specs.iter().flatten().any(|field| field.source == test.field) {
            return;
        }
        let mut verdicts = vec![None; self.partitions.len()];
        for (keep, position) in keep.iter_mut().zip(&self.files) {
            if let (true, Some(position)) = (*keep, position) {
                *keep = *verdicts[*position as usize].get_or_insert_with(|| {
                    let partition = &self.partitions[*position as usize];
                    admits(test, &self.specs[partition.spec], &partition.values)
                });
            }
        }
    }
}

/// Whether a row of the partition may pass `test`.
pub(super) fn admits(test: &FieldTest, fields: &[PartitionField], values: &[Option<String>]) -> bool {
    if fields.len() != values.len() {
        return true;
    }
    fields.iter().zip(values).filter(|(field, _)| field.source == test.field).all(|(field, value)| match value {
        None => test.passes_null,
        Some(_) if test.values.is_empty() => false,
        Some(text) => admits_value(test, field.transform, text).unwrap_or(true),
    })
}

/// `None` if the partition value says nothing about the test.
fn admits_value(test: &FieldTest, transform: Transform, text: &str) -> Option<bool> {
    match transform {
        Transform::Identity => {
            let value = spelling::read(test.ty, text)?;
            Some(test.meets(Some(&value), Some(&value)))
        }
        Transform::Bucket(count) => {
            let bucket: u32 = text.parse().ok().filter(|bucket| *bucket < count && transform.accepts(test.ty))?;
            Some(test.hashes.as_ref()?.iter().any(|hash| hash % count == bucket))
        }
        Transform::Year | Transform::Month | Transform::Day | Transform::Hour => {
            let instants = transform.instants(test.ty, text.parse().ok()?)?;
            Some(test.values.meets_numbers(*instants.start(), *instants.end()))
        }
    }
}
