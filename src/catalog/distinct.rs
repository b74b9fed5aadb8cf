//! `hoglake_distinct_file` and `hoglake_distinct_offset`: where a dedup table is known to have no duplicates.

use std::collections::HashSet;

use uuid::Uuid;

use super::record::sql;
use super::visibility::{live, visible_at};
use super::{Catalog, Query};
use crate::format::{FileId, SnapshotId, TableId};

/// The files whose live rows at the snapshot `at` are known to have distinct keys under `rule`.
pub fn files(catalog: Catalog, table: TableId, rule: &str, at: SnapshotId) -> Query<HashSet<FileId>> {
    let text = format!(
        "SELECT d.data_file_id FROM hoglake_distinct_file d CROSS JOIN hog_data_file f
         WHERE d.catalog_id = $1 AND d.table_id = $2 AND d.rule = $3 AND d.since <= $4
           AND f.catalog_id = $1 AND f.data_file_id = d.data_file_id AND {}",
        visible_at("f", "$4")
    );
    catalog.if_table("hoglake_distinct_file", Query::collect(sql!(text, catalog, table, rule, at)))
}

/// Marks those of `files` that are live. One that is marked under this rule already keeps its earlier snapshot.
pub fn mark_files(catalog: Catalog, files: &[FileId], rule: &str, since: SnapshotId) -> Query<()> {
    let text = format!(
        "INSERT INTO hoglake_distinct_file (catalog_id, data_file_id, table_id, rule, since)
         SELECT f.catalog_id, f.data_file_id, f.table_id, $3, $4 FROM hog_data_file f
         WHERE f.catalog_id = $1 AND f.data_file_id {{in $2}} AND {}
         ON CONFLICT (catalog_id, data_file_id) DO UPDATE SET rule = excluded.rule, since = excluded.since
         WHERE hoglake_distinct_file.rule <> excluded.rule",
        live("f")
    );
    Query::execute(sql!(text, catalog, files, rule, since))
}

/// Whether the consumer, at this offset, has been given one row for each key.
pub fn has_offset(catalog: Catalog, consumer: &str, table: Uuid, offset: SnapshotId) -> Query<bool> {
    let text = "SELECT 1 FROM hoglake_distinct_offset
                WHERE catalog_id = $1 AND consumer_id = $2 AND table_uuid = $3 AND committed_snapshot = $4";
    catalog.if_table("hoglake_distinct_offset", Query::exists(sql!(text, catalog, consumer, table, offset)))
}

pub fn mark_offset(catalog: Catalog, consumer: &str, table: Uuid, offset: SnapshotId) -> Query<()> {
    let text = "INSERT INTO hoglake_distinct_offset (catalog_id, consumer_id, table_uuid, committed_snapshot)
                VALUES ($1, $2, $3, $4) ON CONFLICT (catalog_id, consumer_id, table_uuid)
                DO UPDATE SET committed_snapshot = excluded.committed_snapshot";
    Query::execute(sql!(text, catalog, consumer, table, offset))
}
