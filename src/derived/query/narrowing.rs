//! Reading only the files that can hold rows of the touched groups.
//!
//! If one table has changed, and a key of the groups is one of its columns or a bucket of one, then all the rows of a
//! touched group are near a changed row in that column. `hog_rows_near` turns the changed values into a filter.

use super::buckets::{self, Bucket};
use super::clock;
use super::delta::{Change, Refresh};
use super::plan::{Column, NodeId, Op};
use crate::engine::sql::literal;

impl Refresh<'_> {
    /// The new rows of `input`. It may leave out those whose `keys` occur in no row of its delta.
    pub fn new_rows_near(&self, input: NodeId, keys: &[Column]) -> String {
        let mut changed = Vec::new();
        self.find_changes(input, true, &mut changed);
        let [Some(scan)] = changed[..] else { return self.new_rows(input) };
        let Op::Scan { source: narrowed, columns } = &self.plan[scan].op else { return self.new_rows(input) };
        let origins = keys.iter().filter_map(|&key| {
            let (origin, bucket) = self.origin(key)?;
            Some((&columns.iter().find(|(column, _)| *column == origin)?.1, bucket))
        });
        let Some((column, bucket)) = origins.min_by_key(|(_, bucket)| bucket.is_none()) else {
            return self.new_rows(input);
        };
        let width = match bucket {
            None => "NULL".to_owned(),
            Some(Bucket::Fixed(micros)) => format!("to_microseconds({micros})"),
            Some(Bucket::Months(months)) => format!("to_months({months})"),
        };
        let (table, column) = (literal(&self.sources[*narrowed]), literal(column));
        let near = format!("hog_rows_near({table}, {column}, CAST({width} AS INTERVAL), $from, $to)");
        self.new_rows_from(input, &|source| {
            if source == *narrowed { near.clone() } else { self.sources[source].clone() }
        })
    }

    /// Lists what may have changed below `id`: a scan that only joins, filters and projections lead to, or else `None`.
    fn find_changes(&self, id: NodeId, is_plain: bool, found: &mut Vec<Option<NodeId>>) {
        let op = &self.plan[id].op;
        match op {
            _ if self.plan[id].stored => found.extend(self.revisions.contains_key(&id).then_some(None)),
            Op::Scan { source, .. } => {
                found.extend((self.change(*source) != Change::None).then_some(is_plain.then_some(id)))
            }
            _ if self.changes.clock_moved && clock::is_read_by(&op.expressions()) => found.push(None),
            _ => {
                let is_plain = is_plain && matches!(op, Op::Select { .. });
                op.inputs().into_iter().for_each(|input| self.find_changes(input, is_plain, found));
            }
        }
    }

    fn origin(&self, mut column: Column) -> Option<(Column, Option<Bucket>)> {
        let mut bucket = None;
        while let Some(&(origin, own)) = self.plan.origins.get(&column) {
            (column, bucket) = (origin, buckets::then(own, bucket)?);
        }
        Some((column, bucket))
    }
}
