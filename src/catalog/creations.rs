//! `hog_table_creation`: tables that are prepared in one step and published in another.

use uuid::Uuid;

use super::handle::in_family;
use super::record::{record, sql, text_enum};
use super::{Catalog, Query};
use crate::format::{NamespaceId, SnapshotId};

text_enum! {
    pub enum Phase {
        Prepared = "prepared",
        Committed = "committed",
        Rejected = "rejected",
        Aborted = "aborted",
    } else Aborted
}

record! {
    pub struct CreationRecord in c {
        /// JSON.
        pub definition: String,
        pub write_path: String,
        pub namespace: NamespaceId = "c.namespace_id",
        pub table_uuid: Uuid,
        pub phase: Phase = "c.state",
        pub reason: Option<String>,
        pub snapshot: Option<SnapshotId> = "c.snapshot_id",
        pub files: Option<serde_json::Value>,
        pub has_lapsed: bool = "c.expires_at <= {now}",
    }
}

pub fn get(catalog: Catalog, id: Uuid) -> Query<Option<CreationRecord>> {
    let text = format!(
        "SELECT {} FROM hog_table_creation c WHERE c.catalog_id = $1 AND c.operation_id = $2",
        CreationRecord::COLUMNS
    );
    Query::first(sql!(text, catalog, id))
}

pub fn insert(
    catalog: Catalog,
    id: Uuid,
    namespace: NamespaceId,
    definition: serde_json::Value,
    table_uuid: Uuid,
    write_path: String,
) -> Query<()> {
    let text =
        "INSERT INTO hog_table_creation (catalog_id, operation_id, namespace_id, definition, table_uuid, write_path)
                VALUES ($1, $2, $3, $4, $5, $6)";
    Query::execute(sql!(text, catalog, id, namespace, definition, table_uuid, write_path))
}

/// Aborts or rejects a creation, if it is still prepared.
pub fn close(catalog: Catalog, id: Uuid, phase: Phase, reason: &str) -> Query<()> {
    let text = "UPDATE hog_table_creation SET state = $3, reason = $4
                WHERE catalog_id = $1 AND operation_id = $2 AND state = 'prepared'";
    Query::execute(sql!(text, catalog, id, phase, reason))
}

pub fn lock(catalog: Catalog, id: Uuid) -> Query<Option<Phase>> {
    let text = "SELECT state FROM hog_table_creation WHERE catalog_id = $1 AND operation_id = $2 {for_update}";
    Query::first(sql!(text, catalog, id))
}

pub fn publish(
    catalog: Catalog,
    id: Uuid,
    snapshot: SnapshotId,
    schema_version: i64,
    files: serde_json::Value,
) -> Query<()> {
    let text = "UPDATE hog_table_creation SET state = 'committed', snapshot_id = $3, schema_version = $4, files = $5
                WHERE catalog_id = $1 AND operation_id = $2";
    Query::execute(sql!(text, catalog, id, snapshot, schema_version, files))
}

/// The stored folders of the tables that are prepared.
pub fn open_folders(catalog: Catalog) -> Query<Vec<String>> {
    let catalog = catalog.root();
    let text = format!(
        "SELECT write_path FROM hog_table_creation WHERE catalog_id {} AND state = 'prepared'",
        in_family("$1")
    );
    Query::all(sql!(text, catalog))
}

/// An expression for the stored folder that the table of the file `f` was prepared with, or NULL.
pub(super) const FOLDER_OF_FILE: &str = "(SELECT c.write_path FROM hog_table t
    JOIN hog_table_creation c ON c.catalog_id = $1 AND c.table_uuid = t.table_uuid
    WHERE t.catalog_id = $1 AND t.table_id = f.table_id)";

/// The same for a file that the table may have got from another one, by a clone or a merge.
pub(super) fn folder_of_shared_file(catalog: Catalog) -> String {
    format!(
        "coalesce({FOLDER_OF_FILE}, (SELECT max(c.write_path) FROM hog_table_creation c WHERE c.catalog_id {}
            AND c.state = 'committed' AND substr(f.path, 1, length(c.write_path)) = c.write_path))",
        in_family(&catalog.root_sql())
    )
}

const LAPSED: &str = "hog_table_creation WHERE catalog_id = $1 AND state = 'prepared' AND expires_at <= {now}";

pub fn count_lapsed(catalog: Catalog) -> Query<u64> {
    Query::one(sql!(format!("SELECT count(*) FROM {LAPSED}"), catalog))
}

/// Aborts some expired creations, and returns the stored folder and the table of each. A locked row is skipped.
pub fn abort_lapsed(catalog: Catalog, limit: i64) -> Query<Vec<(String, Uuid)>> {
    let text = format!(
        "UPDATE hog_table_creation SET state = 'aborted', reason = 'expired' WHERE catalog_id = $1
         AND operation_id IN (SELECT operation_id FROM {LAPSED} LIMIT {limit} {{skip_locked}})
         RETURNING write_path, table_uuid"
    );
    Query::all(sql!(text, catalog))
}
