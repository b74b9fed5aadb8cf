//! Registering files that already have rows, in another table, snapshot or branch. The catalog copies those rows.

use super::record::sql;
use super::{Catalog, CatalogId};
use crate::format::{FileId, SnapshotId, SpecId, TableId};
use crate::store::Statement;

/// The columns of `hog_data_file` that describe the file itself.
pub(super) const FILE_COLUMNS: &str = "path, file_format, record_count, file_size_bytes, footer_size, row_id_start, \
                                       stats_state, explicit_row_ids, missing_field_ids, split_offsets";

/// The tables that say more about a data file, their columns, and a condition on the file's new row `n`. Hydration may
/// have added statistics since that row was copied. Membership filters are left to maintenance, as they are large.
pub(super) const DETAILS: [(&str, &str, Option<&str>); 4] = [
    (
        "hog_file_column_stats",
        "field_id, value_count, null_count, nan_count, size_bytes, lower_bound, upper_bound",
        Some("n.stats_state = 'provided'"),
    ),
    ("hog_file_partition_value", "key_index, value", Some("n.spec_id IS NOT NULL")),
    ("hoglake_added_file", "field_names, tail_checksum, recorded", None),
    ("hoglake_file_checksum", "crc32", None),
];

pub(super) fn qualified(alias: &str, columns: &str) -> String {
    Vec::from_iter(columns.split(", ").map(|column| format!("{alias}.{column}"))).join(", ")
}

/// Files of one catalog, to be registered under one partition spec.
pub struct SharedFiles {
    pub from: CatalogId,
    pub sources: Vec<FileId>,
    /// The new rows get consecutive ids from this one on.
    pub first_id: FileId,
    pub spec: Option<SpecId>,
    pub has_external: bool,
}

pub(super) fn copy(catalog: Catalog, table: TableId, begin: SnapshotId, files: &SharedFiles) -> Vec<Statement> {
    let (from, sources, first) = (catalog.relative(files.from), &files.sources[..], files.first_id);
    let text = format!(
        "INSERT INTO hog_data_file (catalog_id, data_file_id, table_id, begin_snapshot, spec_id, {FILE_COLUMNS})
         SELECT $1, $4 + e.number, $5, $6, CAST($7 AS bigint), {}
         FROM {{numbered $3}} AS e CROSS JOIN hog_data_file f WHERE f.catalog_id = $2 AND f.data_file_id = e.value",
        qualified("f", FILE_COLUMNS)
    );
    let details = DETAILS.map(|(table, columns, condition)| {
        let of_new_row = |condition| {
            format!("AND (SELECT {condition} FROM hog_data_file n WHERE n.catalog_id = $1 AND n.data_file_id = $4 + e.number)")
        };
        let text = format!(
            "INSERT INTO {table} (catalog_id, data_file_id, {columns}) SELECT $1, $4 + e.number, {}
             FROM {{numbered $3}} AS e CROSS JOIN {table} d
             WHERE d.catalog_id = $2 AND d.data_file_id = e.value {}",
            qualified("d", columns),
            condition.map(of_new_row).unwrap_or_default()
        );
        sql!(text, catalog, from, sources, first)
    });
    [sql!(text, catalog, from, sources, first, table, begin, files.spec)].into_iter().chain(details).collect()
}
