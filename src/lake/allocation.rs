//! What a commit reads under the lock to give out row ids and spec ids.

use std::collections::HashMap;

use super::file_rows::{STATS_COLUMNS, read_stats};
use super::is_provisional;
use super::pending::{Pending, TableChange};
use super::query::{Results, sql};
use crate::error::Result;
use crate::format::{ColumnStats, FileId, TableId};
use crate::store::Statement;

/// The per-table counters that a commit draws on, and the bounds that it must widen.
#[derive(Default)]
pub(super) struct Allocation {
    /// `next_row_id` and the total of appended rows.
    pub rows: HashMap<TableId, (i64, i64)>,
    /// The next partition spec id and sort id.
    pub specs: HashMap<TableId, (i64, i64)>,
    pub narrow: HashMap<TableId, Vec<(FileId, ColumnStats)>>,
}

impl Allocation {
    fn committed(pending: &Pending, wanted: impl Fn(&TableChange) -> bool) -> Vec<i64> {
        pending
            .tables
            .iter()
            .filter(|(id, change)| !is_provisional(id.0) && wanted(change))
            .map(|(id, _)| id.0)
            .collect()
    }

    fn subjects(pending: &Pending) -> [Vec<i64>; 2] {
        [
            Self::committed(pending, |change| change.changes_rows() || !change.rewrites.is_empty()),
            Self::committed(pending, TableChange::is_altered),
        ]
    }

    pub fn statements(catalog: i64, pending: &Pending) -> Vec<Statement> {
        let queries = [
            "SELECT table_id, next_row_id, record_count FROM hog_table_stats WHERE catalog_id = $1 AND table_id {in $2}",
            "SELECT t.value,
                (SELECT coalesce(max(spec_id), 0) + 1 FROM hog_partition_spec WHERE catalog_id = $1 AND table_id = t.value),
                (SELECT coalesce(max(sort_id), 0) + 1 FROM hog_sort_spec WHERE catalog_id = $1 AND table_id = t.value)
             FROM {each $2} AS t",
        ];
        let asked = queries.into_iter().zip(Self::subjects(pending)).filter(|(_, ids)| !ids.is_empty());
        let mut statements: Vec<_> = asked.map(|(text, ids)| sql!(text, catalog, ids)).collect();
        for (id, change) in &pending.tables {
            let fields: Vec<_> = change.widened().iter().map(|(field, _)| field.0).collect();
            if !fields.is_empty() {
                let text = format!(
                    "SELECT {STATS_COLUMNS} FROM hog_data_file f CROSS JOIN hog_file_column_stats s
                     WHERE f.catalog_id = $1 AND f.table_id = $2 AND s.catalog_id = $1 AND s.data_file_id = f.data_file_id
                     AND s.field_id {{in $3}} AND (length(s.lower_bound) = 4 OR length(s.upper_bound) = 4)"
                );
                statements.push(sql!(text, catalog, id.0, fields));
            }
        }
        statements
    }

    pub fn read(results: &mut Results, pending: &Pending) -> Result<Self> {
        let mut allocation = Self::default();
        for (ids, pairs) in Self::subjects(pending).iter().zip([&mut allocation.rows, &mut allocation.specs]) {
            for row in &results.take_if(!ids.is_empty())? {
                pairs.insert(TableId(row.get(0)?), (row.get(1)?, row.get(2)?));
            }
        }
        for (id, _) in pending.tables.iter().filter(|(_, change)| !change.widened().is_empty()) {
            allocation.narrow.insert(*id, results.take()?.iter().map(read_stats).collect::<Result<_>>()?);
        }
        Ok(allocation)
    }
}
