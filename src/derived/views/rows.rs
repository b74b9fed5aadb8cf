//! The table `hoglake_view`.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::derive::Derived;
use super::entry::{Basis, Details, Record, Stamp};
use crate::error::Result;
use crate::format::{SnapshotId, ViewId};
use crate::lake::{Transaction, is_provisional};
use crate::store::{Cell, Row, Statement};
use crate::{cells, error};

/// The last column says whether the snapshots between the stamp and `$3` prove that no source table changed. Expiry
/// removes the change rows below the floor, so the floor is read in the same statement.
const LOAD: &str = "
    SELECT v.view_id, v.details, v.derived, v.schema_version,
           {least}(v.snapshot_id, $3) + 1 >= c.earliest_snapshot_id AND NOT EXISTS (
               SELECT 1 FROM hog_snapshot_change s
               WHERE s.catalog_id = $1 AND s.object_id {in v.table_ids}
                 AND s.kind IN ('table_created', 'table_altered', 'table_dropped')
                 AND s.snapshot_id > {least}(v.snapshot_id, $3) AND s.snapshot_id <= {greatest}(v.snapshot_id, $3))
    FROM hoglake_view v JOIN hog_catalog c ON c.catalog_id = v.catalog_id
    WHERE v.catalog_id = $1 AND v.view_id {in $2}";

/// Selecting from `hog_view` skips a view that has expired meanwhile.
const STAMP: &str = "
    INSERT INTO hoglake_view (catalog_id, view_id, details, derived, table_ids, snapshot_id, schema_version)
    SELECT catalog_id, view_id, $3, $4, $5, $6, $7 FROM hog_view WHERE catalog_id = $1 AND view_id = $2
    ON CONFLICT (catalog_id, view_id) DO UPDATE
    SET derived = excluded.derived, table_ids = excluded.table_ids, snapshot_id = excluded.snapshot_id,
        schema_version = excluded.schema_version
    WHERE hoglake_view.snapshot_id IS NULL OR hoglake_view.snapshot_id <= excluded.snapshot_id";

/// The records of those committed views that have one, judged against the snapshot of `txn`.
pub fn load(txn: &Transaction, views: impl Iterator<Item = ViewId>) -> Result<HashMap<ViewId, Arc<Record>>> {
    let ids: Vec<_> = views.map(|id| id.0).filter(|id| !is_provisional(*id)).collect();
    let lake = txn.lake();
    if ids.is_empty() || !lake.store().has_table("hoglake_view") {
        return Ok(HashMap::new());
    }
    let rows = lake.query(Statement::new(LOAD, cells![lake.catalog_id(), ids, txn.snapshot()?.0]))?;
    (&rows).into_iter().map(|row| Ok((ViewId(row.get(0)?), Arc::new(read(row)?)))).collect()
}

fn read(row: &Row) -> Result<Record> {
    let details = serde_json::from_str(&row.get::<String>(1)?)
        .map_err(|cause| error!(Io, "its row in hoglake_view is damaged ({cause}); create the view again"));
    // Metadata that cannot be read is derived again.
    let derived = row.get::<Option<String>>(2)?.and_then(|json| serde_json::from_str(&json).ok());
    let undisturbed = row.get::<Option<bool>>(4)?.unwrap_or(false);
    let basis = row.get::<Option<i64>>(3)?.map(|schema_version| Basis::Stored { schema_version, undisturbed });
    let stamp = derived.zip(basis).filter(|_| details.is_ok()).map(|(derived, basis)| Stamp { derived, basis });
    Ok(Record { details, stamp })
}

/// Gives a new view its row, without metadata.
pub fn insert(catalog: i64, view: ViewId, details: &Details) -> Result<Statement> {
    let sql = "INSERT INTO hoglake_view (catalog_id, view_id, details) VALUES ($1, $2, $3)";
    Ok(Statement::new(sql, cells![catalog, view.0, json(details)?]))
}

/// Stores metadata, unless what is there describes a later snapshot. Details that are there stay.
pub fn stamp(catalog: i64, view: ViewId, derived: &Derived, at: SnapshotId, schema_version: i64) -> Result<Statement> {
    let tables: Vec<_> = derived.tables().map(|id| id.0).collect();
    let (details, derived) = (json(&Details::default())?, json(derived)?);
    Ok(Statement::new(STAMP, cells![catalog, view.0, details, derived, tables, at.0, schema_version]))
}

fn json(value: &impl Serialize) -> Result<Cell> {
    serde_json::to_string(value).map(Cell::Json).map_err(|cause| error!(Io, "cannot encode a view's row: {cause}"))
}
