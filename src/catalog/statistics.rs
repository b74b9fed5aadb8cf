//! `hog_file_column_stats`: the counts and bounds of each column in each file.

use std::collections::{BTreeMap, HashMap};

use super::record::{Columns, Record, record, sql};
use super::visibility::{live, visible_at};
use super::{Batch, Catalog, Query};
use crate::cells;
use crate::error::Result;
use crate::format::{ColumnStats, FieldId, FileId, SnapshotId, TableId};
use crate::store::{Cell, Statement};

pub type Statistics = HashMap<FileId, Vec<ColumnStats>>;

/// The columns of a `(FileId, ColumnStats)`, as they are named in the table and as a select list over `s`.
pub(super) const NAMES: &str =
    "data_file_id field_id value_count null_count nan_count size_bytes lower_bound upper_bound";
const COLUMNS: &str =
    "s.data_file_id, s.field_id, s.value_count, s.null_count, s.nan_count, s.size_bytes, s.lower_bound, s.upper_bound";

impl Record for ColumnStats {
    fn decode(columns: &mut Columns) -> Result<Self> {
        Ok(Self {
            field: columns.take()?,
            value_count: columns.take()?,
            null_count: columns.take()?,
            nan_count: columns.take()?,
            size_bytes: columns.take()?,
            lower: columns.take()?,
            upper: columns.take()?,
        })
    }
}

/// The values for [`NAMES`].
pub(super) fn row(file: FileId, stats: ColumnStats) -> Vec<Cell> {
    let ColumnStats { field, value_count, null_count, nan_count, size_bytes, lower, upper } = stats;
    cells![file, field, value_count, null_count, nan_count, size_bytes, lower, upper]
}

const OF_FILE: &str =
    "hog_data_file f CROSS JOIN hog_file_column_stats s WHERE s.catalog_id = $1 AND s.data_file_id = f.data_file_id";

/// The statistics of `fields` in the files `f` that meet `condition`, whose parameters are `values`.
pub(super) fn of_files_where(condition: &str, mut values: Vec<Cell>, fields: &[FieldId]) -> Query<Statistics> {
    values.push(fields.into());
    let text = format!(
        "SELECT {COLUMNS} FROM {OF_FILE} AND s.field_id {{in ${}}} AND f.stats_state = 'provided' AND {condition}",
        values.len()
    );
    Query::grouped(Statement::new(text, values)).unless(fields.is_empty())
}

/// Of all fields, in the order of their ids.
pub fn of_files(catalog: Catalog, files: &[FileId]) -> Query<Statistics> {
    let text = format!(
        "SELECT {COLUMNS} FROM {OF_FILE} AND f.catalog_id = $1 AND f.data_file_id {{in $2}} AND f.stats_state = 'provided'
         ORDER BY s.field_id"
    );
    Query::grouped(sql!(text, catalog, files))
}

/// The statistics of these files must be in the state `Provided`.
pub fn of_fields(catalog: Catalog, files: &[FileId], fields: &[FieldId]) -> Query<Vec<(FileId, ColumnStats)>> {
    let text = format!(
        "SELECT {COLUMNS} FROM hog_file_column_stats s
         WHERE s.catalog_id = $1 AND s.data_file_id {{in $2}} AND s.field_id {{in $3}}"
    );
    Query::all(sql!(text, catalog, files, fields))
}

/// Every file of the table at the snapshot `at`, with what statistics it has of `fields`.
pub fn of_table(
    catalog: Catalog,
    table: TableId,
    at: SnapshotId,
    fields: &[FieldId],
) -> Query<BTreeMap<FileId, Vec<ColumnStats>>> {
    let visible = visible_at("f", "$3");
    let of_field = |field: &FieldId| {
        let text = format!(
            "SELECT f.data_file_id, s.field_id IS NOT NULL, s.field_id, s.value_count, s.null_count, s.nan_count,
                    CAST(NULL AS bigint), s.lower_bound, s.upper_bound
             FROM hog_data_file f LEFT JOIN hog_file_column_stats s ON s.catalog_id = $1
                 AND s.data_file_id = f.data_file_id AND s.field_id = $4 AND f.stats_state = 'provided'
             WHERE f.catalog_id = $1 AND f.table_id = $2 AND {visible}"
        );
        Query::new(sql!(text, catalog, table, at, *field), |rows| {
            let decode = |mut columns: Columns| {
                let (file, is_known): (FileId, bool) = columns.take()?;
                Ok((file, is_known.then(|| columns.take::<ColumnStats>()).transpose()?))
            };
            rows.into_iter().map(|row| decode(Columns::of(&row))).collect::<Result<Vec<_>>>()
        })
    };
    Vec::from_iter(fields.iter().map(of_field)).into_query().map(|by_field| {
        let mut files: BTreeMap<_, Vec<_>> = BTreeMap::new();
        by_field.into_iter().flatten().for_each(|(file, stats)| files.entry(file).or_default().extend(stats));
        files
    })
}

/// The statistics with a bound of four bytes, which a promotion of `fields` must widen.
pub fn narrow(catalog: Catalog, table: TableId, fields: &[FieldId]) -> Query<Vec<(FileId, ColumnStats)>> {
    let text = format!(
        "SELECT {COLUMNS} FROM {OF_FILE} AND f.catalog_id = $1 AND f.table_id = $2
         AND s.field_id {{in $3}} AND (length(s.lower_bound) = 4 OR length(s.upper_bound) = 4)"
    );
    Query::all(sql!(text, catalog, table, fields))
}

/// How many of `files` have statistics of `field`.
pub fn count(catalog: Catalog, files: &[FileId], field: FieldId) -> Query<usize> {
    let text =
        "SELECT count(*) FROM hog_file_column_stats WHERE catalog_id = $1 AND data_file_id {in $2} AND field_id = $3";
    Query::one(sql!(text, catalog, files, field))
}

record! {
    /// How many live files lack statistics.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct MissingStats in m {
        pub pending: i64 = "sum(m.pending)",
        pub failed: i64 = "sum(m.failed)",
    }
}

/// Both parts read a partial index; `+ 0` keeps the first from preferring one that is ordered by table.
pub fn missing(catalog: Catalog) -> Query<HashMap<TableId, MissingStats>> {
    let text = format!(
        "SELECT m.table_id, {} FROM (
             SELECT f.table_id + 0 AS table_id, count(*) AS pending, 0 AS failed FROM hog_data_file f
             WHERE f.catalog_id = $1 AND f.stats_state = 'pending' AND {live} GROUP BY 1
             UNION ALL
             SELECT f.table_id, 0, count(*) FROM hog_data_file f
             WHERE f.catalog_id = $1 AND f.stats_state = 'failed' AND {live} GROUP BY 1
         ) AS m GROUP BY m.table_id",
        MissingStats::COLUMNS,
        live = live("f")
    );
    Query::collect(sql!(text, catalog))
}
