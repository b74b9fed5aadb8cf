//! `hog_upload`: claims (leases) that protect files from the orphan sweep while their writer is still running.

use std::collections::HashSet;

use uuid::Uuid;

use super::files::FileKind;
use super::record::sql;
use super::{Catalog, Query};
use crate::cells;
use crate::store::Statement;

/// Claims files, by their stored paths. `prefix` is the stored data path.
pub fn claim(
    catalog: Catalog,
    owner: Uuid,
    prefix: &str,
    files: impl Iterator<Item = (String, FileKind)>,
) -> Query<()> {
    let catalog = catalog.root();
    let rows = files.map(|(path, kind)| cells![catalog, Uuid::now_v7(), owner, prefix, path, kind]);
    let columns = ["catalog_id", "upload_id", "owner", "prefix", "path", "file_kind"];
    Query::execute(Statement::insert("hog_upload", &columns, rows).suffix("ON CONFLICT DO NOTHING"))
}

pub fn renew(catalog: Catalog, owner: Uuid, lease_micros: i64) -> Query<()> {
    let catalog = catalog.root();
    let text = "UPDATE hog_upload SET expires_at = {now} + {micros $3} WHERE catalog_id = $1 AND owner = $2 AND state = 'active'";
    Query::execute(sql!(text, catalog, owner, lease_micros))
}

/// Locks the owner's active claims, and returns their paths.
pub fn lock_active(catalog: Catalog, owner: Uuid) -> Query<HashSet<String>> {
    let catalog = catalog.root();
    let text = "SELECT path FROM hog_upload WHERE catalog_id = $1 AND owner = $2 AND state = 'active' ORDER BY upload_id {for_update}";
    Query::collect(sql!(text, catalog, owner))
}

pub fn mark_registered(catalog: Catalog, owner: Uuid, paths: Vec<String>) -> Query<()> {
    let catalog = catalog.root();
    let text = "UPDATE hog_upload SET state = 'registered' WHERE catalog_id = $1 AND owner = $2 AND path {in $3}";
    Query::execute(sql!(text, catalog, owner, paths))
}

pub fn delete(catalog: Catalog, paths: Vec<String>) -> Query<()> {
    let catalog = catalog.root();
    Query::execute(sql!("DELETE FROM hog_upload WHERE catalog_id = $1 AND path {in $2}", catalog, paths))
}

const LAPSED: &str = "hog_upload WHERE catalog_id = $1
    AND (state = 'active' AND expires_at <= {now} OR state = 'abandoned' AND last_scheduled_at IS NULL)
    AND state <> 'registered'";

/// How many claims have expired or were abandoned, and whose files are not queued for removal yet.
pub fn count_lapsed(catalog: Catalog) -> Query<u64> {
    let catalog = catalog.root();
    Query::one(sql!(format!("SELECT count(*) FROM {LAPSED}"), catalog))
}

/// Marks some of those as abandoned, and returns their files. A row that its writer has locked is skipped.
pub fn abandon_lapsed(catalog: Catalog, limit: i64) -> Query<Vec<(String, FileKind)>> {
    let catalog = catalog.root();
    let text = format!(
        "UPDATE hog_upload SET state = 'abandoned', last_scheduled_at = {{now}} WHERE catalog_id = $1
         AND upload_id IN (SELECT upload_id FROM {LAPSED} LIMIT {limit} {{skip_locked}}) RETURNING path, file_kind"
    );
    Query::all(sql!(text, catalog))
}
