//! `hoglake_view`: what hoglake keeps about a view beside the format's row.

use std::collections::HashMap;

use crate::catalog::record::{record, sql};
use crate::catalog::{Catalog, Query};
use crate::format::{SnapshotId, TableId, ViewId};
use crate::store::Cell;

record! {
    pub struct StoredView in v {
        /// JSON, as is `metadata`.
        pub details: String,
        pub metadata: Option<String> = "v.derived",
        /// The schema version at which the metadata was derived.
        pub schema_version: Option<i64>,
        /// Whether the snapshots between the derivation and the reader's snapshot prove that no source table changed.
        /// Expiry deletes the change rows below the floor, so the floor is read in the same statement.
        pub sources_unchanged: Option<bool> = "{least}(v.snapshot_id, $3) + 1 >= c.earliest_snapshot_id AND NOT EXISTS (
            SELECT 1 FROM hog_snapshot_change s
            WHERE s.catalog_id = $1 AND s.object_id {in v.table_ids}
              AND s.kind IN ('table_created', 'table_altered', 'table_dropped')
              AND s.snapshot_id > {least}(v.snapshot_id, $3) AND s.snapshot_id <= {greatest}(v.snapshot_id, $3))",
    }
}

/// For a reader of the snapshot `at`.
pub fn load(catalog: Catalog, views: &[ViewId], at: SnapshotId) -> Query<HashMap<ViewId, StoredView>> {
    let text = format!(
        "SELECT v.view_id, {} FROM hoglake_view v JOIN hog_catalog c ON c.catalog_id = v.catalog_id
         WHERE v.catalog_id = $1 AND v.view_id {{in $2}}",
        StoredView::COLUMNS
    );
    catalog.if_table("hoglake_view", Query::collect(sql!(text, catalog, views, at))).unless(views.is_empty())
}

/// Gives a new view its row, without metadata.
pub fn insert(catalog: Catalog, view: ViewId, details: String) -> Query<()> {
    let text = "INSERT INTO hoglake_view (catalog_id, view_id, details) VALUES ($1, $2, $3)";
    Query::execute(sql!(text, catalog, view, Cell::Json(details)))
}

pub struct NewMetadata {
    pub json: String,
    pub sources: Vec<TableId>,
    pub snapshot: SnapshotId,
    pub schema_version: i64,
    /// The details to store if the view has no row yet.
    pub default_details: String,
}

/// Does nothing if the stored metadata describes a later snapshot, or if the view has expired meanwhile.
pub fn store_metadata(catalog: Catalog, view: ViewId, new: NewMetadata) -> Query<()> {
    let text =
        "INSERT INTO hoglake_view (catalog_id, view_id, details, derived, table_ids, snapshot_id, schema_version)
                SELECT catalog_id, view_id, $3, $4, $5, $6, $7 FROM hog_view WHERE catalog_id = $1 AND view_id = $2
                ON CONFLICT (catalog_id, view_id) DO UPDATE
                SET derived = excluded.derived, table_ids = excluded.table_ids, snapshot_id = excluded.snapshot_id,
                    schema_version = excluded.schema_version
                WHERE hoglake_view.snapshot_id IS NULL OR hoglake_view.snapshot_id <= excluded.snapshot_id";
    let (details, metadata) = (Cell::Json(new.default_details), Cell::Json(new.json));
    Query::execute(sql!(text, catalog, view, details, metadata, &new.sources[..], new.snapshot, new.schema_version))
}
