//! Deciding from partition values and bounds which files a filter cannot match.
//!
//! The one rule: a file is skipped only when what is known of it proves that no row matches. Anything unknown,
//! unreadable or of an unexpected type means the file is read.

mod column_bounds;
mod extent;
mod partitions;
mod value_set;

use std::collections::HashMap;

pub use column_bounds::ColumnBounds;
pub use extent::{Extent, Extents};
pub use partitions::PartitionIndex;
use value_set::FieldTest;

use super::{ColumnStats, FieldId, PartitionSpec, Predicate, TableDef};

/// A predicate prepared for pruning the files of one table.
#[derive(Debug, Clone)]
pub struct Pruner(Condition);

#[derive(Debug, Clone)]
enum Condition {
    Test(FieldTest),
    /// True when empty.
    All(Vec<Condition>),
    /// False when empty.
    Any(Vec<Condition>),
}

impl Pruner {
    pub fn new(table: &TableDef, predicate: &Predicate) -> Self {
        Self(Condition::new(table, predicate))
    }

    /// The fields whose bounds can rule a file out, ascending and once each.
    pub fn fields(&self) -> Vec<FieldId> {
        let (mut fields, mut pending) = (Vec::new(), vec![&self.0]);
        while let Some(condition) = pending.pop() {
            match condition {
                Condition::Test(test) => fields.push(test.field),
                Condition::All(parts) | Condition::Any(parts) => pending.extend(parts),
            }
        }
        fields.sort_unstable();
        fields.dedup();
        fields
    }

    /// Whether no file could ever be skipped.
    pub fn keeps_all(&self) -> bool {
        self.0.is_true()
    }

    /// For each of `file_count` files, whether it must be read.
    ///
    /// The index and the bounds list the files in the same order. Nothing is assumed of files past their ends.
    pub fn select<'a>(
        &self,
        file_count: usize,
        partitions: Option<&PartitionIndex>,
        bounds: impl Fn(FieldId) -> Option<&'a ColumnBounds>,
    ) -> Vec<bool> {
        let mut keep = vec![true; file_count];
        self.0.narrow(&mut keep, &|test, keep| {
            // Bounds go first, as they are cheaper and leave fewer partition values to parse.
            if let Some(column) = bounds(test.field) {
                column.narrow(test, keep);
            }
            if let Some(partitions) = partitions {
                partitions.narrow(test, keep);
            }
        });
        keep
    }

    /// Whether one file must be read.
    pub fn may_match(&self, partition: Option<(&PartitionSpec, &[Option<String>])>, stats: &[ColumnStats]) -> bool {
        self.0.holds(&|test| {
            partition.is_none_or(|(spec, values)| partitions::admits(test, &spec.fields, values))
                && stats.iter().find(|stats| stats.field == test.field).is_none_or(|stats| test.admits_stats(stats))
        })
    }
}

impl Condition {
    const TRUE: Self = Self::All(Vec::new());

    fn new(table: &TableDef, predicate: &Predicate) -> Self {
        let fields = predicate.fields().into_iter().filter_map(|id| Some((id, table.row_scalar(id)?))).collect();
        Self::compile(&fields, predicate)
    }

    fn compile(fields: &HashMap<FieldId, &super::Field>, predicate: &Predicate) -> Self {
        let each = |parts: &[Predicate]| parts.iter().map(|part| Self::compile(fields, part)).collect::<Vec<_>>();
        match predicate {
            Predicate::False => Self::Any(Vec::new()),
            Predicate::And(parts) => Self::All(each(parts).into_iter().filter(|part| !part.is_true()).collect()),
            Predicate::Or(parts) => {
                let parts = each(parts);
                if parts.iter().any(Self::is_true) { Self::TRUE } else { Self::Any(parts) }
            }
            test => {
                let field = test.tested_field().and_then(|id| fields.get(&id));
                field.and_then(|field| FieldTest::new(field, test)).map_or(Self::TRUE, Self::Test)
            }
        }
    }

    fn is_true(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    fn holds(&self, judge: &impl Fn(&FieldTest) -> bool) -> bool {
        match self {
            Self::Test(test) => judge(test),
            Self::All(parts) => parts.iter().all(|part| part.holds(judge)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(judge)),
        }
    }

    /// Clears `keep` for the files that cannot match. `judge` does the same for a single test.
    fn narrow(&self, keep: &mut [bool], judge: &impl Fn(&FieldTest, &mut [bool])) {
        match self {
            Self::Test(test) => judge(test, keep),
            Self::All(parts) => parts.iter().for_each(|part| part.narrow(keep, judge)),
            Self::Any(parts) => {
                let mut unmatched = keep.to_vec();
                for part in parts {
                    let mut matched = unmatched.clone();
                    part.narrow(&mut matched, judge);
                    unmatched.iter_mut().zip(matched).for_each(|(unmatched, matched)| *unmatched &= !matched);
                }
                keep.iter_mut().zip(unmatched).for_each(|(keep, unmatched)| *keep &= !unmatched);
            }
        }
    }
}
