//! `hoglake_pin`: the snapshots that tags, branches and exports keep through expiry.

use std::collections::HashMap;

use super::record::{record, sql, text_enum, time};
use super::snapshots::Snapshot;
use super::visibility::{kept_by_pin, live_file};
use super::{Batch, Catalog, Query};
use crate::format::{SnapshotId, TableId};

text_enum! {
    pub enum PinKind {
        Tag = "tag",
        /// Where a branch forked.
        Branch = "branch",
        /// Named by the stored path of its metadata.
        Export = "export",
        /// On a branch, the state that its next merge compares with. It has an empty name.
        Base = "base",
    }
}

record! {
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct Pin in g {
        pub kind: PinKind,
        pub name: String,
        pub snapshot: SnapshotId = "g.snapshot_id",
        /// If set, it keeps only the files of this table.
        pub table: Option<TableId> = "g.table_id",
        pub created_at: i64,
    }
}

pub fn find(catalog: Catalog, kind: PinKind, name: &str) -> Query<Option<Pin>> {
    let text =
        format!("SELECT {} FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.kind = $2 AND g.name = $3", Pin::COLUMNS);
    Query::first(sql!(text, catalog, kind, name))
}

pub fn list(catalog: Catalog, kind: PinKind) -> Query<Vec<Pin>> {
    let text = format!("SELECT {} FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.kind = $2", Pin::COLUMNS);
    Query::all(sql!(text, catalog, kind))
}

/// The snapshots that SQL can read through a pin.
pub fn snapshots(catalog: Catalog) -> Query<Vec<SnapshotId>> {
    Query::all(sql!("SELECT DISTINCT snapshot_id FROM hoglake_pin WHERE catalog_id = $1 AND table_id IS NULL", catalog))
}

/// By name, the size of the files that each pin keeps and the latest snapshot does not read.
pub fn retained_bytes(catalog: Catalog, kind: PinKind) -> Query<HashMap<String, i64>> {
    let of = |table| {
        let text = format!(
            "SELECT g.name, sum(f.file_size_bytes) FROM {table} f CROSS JOIN hoglake_pin g
             WHERE f.catalog_id = $1 AND g.catalog_id = $1 AND g.kind = $2 AND {} AND NOT ({})
               AND NOT EXISTS (SELECT 1 FROM {table} same WHERE same.catalog_id = $1 AND same.path = f.path AND {})
             GROUP BY g.name",
            kept_by_pin("f"),
            live_file("f"),
            live_file("same")
        );
        Query::<Vec<(String, i64)>>::all(sql!(text, catalog, kind))
    };
    vec![of("hog_data_file"), of("hog_delete_file")].into_query().map(|parts| {
        let mut totals = HashMap::new();
        parts.into_iter().flatten().for_each(|(name, bytes)| *totals.entry(name).or_default() += bytes);
        totals
    })
}

const INSERT: &str = "INSERT INTO hoglake_pin (catalog_id, kind, name, table_id, snapshot_id, snapshot_time, schema_version, created_at)";

/// The caller must hold the commit lock, and have found the snapshot readable under it.
pub fn insert(catalog: Catalog, kind: PinKind, name: &str, table: Option<TableId>, at: &Snapshot) -> Query<()> {
    let text = format!("{INSERT} VALUES ($1, $2, $3, $4, $5, $6, $7, {{now}})");
    Query::execute(sql!(text, catalog, kind, name, table, at.id, time(at.time), at.schema_version))
}

/// Pins the newest snapshot, which the same transaction may have written.
pub fn insert_at_head(catalog: Catalog, kind: PinKind, name: &str) -> Query<()> {
    let text = format!(
        "{INSERT} SELECT $1, $2, $3, NULL, s.snapshot_id, s.snapshot_time, s.schema_version, {{now}}
         FROM hog_catalog c JOIN hog_snapshot s ON s.catalog_id = $1 AND s.snapshot_id = c.last_snapshot_id
         WHERE c.catalog_id = $1"
    );
    Query::execute(sql!(text, catalog, kind, name))
}

/// Follow it with `expiry::release_unpinned`.
pub fn delete(catalog: Catalog, kind: PinKind, name: &str) -> Query<()> {
    Query::execute(sql!(
        "DELETE FROM hoglake_pin WHERE catalog_id = $1 AND kind = $2 AND name = $3",
        catalog,
        kind,
        name
    ))
}
