//! `hog_commit_receipt`: one row for each commit, under its idempotency key or a random one.

use uuid::Uuid;

use super::record::{record, sql};
use super::{Catalog, Query};
use crate::format::SnapshotId;

record! {
    pub struct Receipt in r {
        pub snapshot: SnapshotId = "r.snapshot_id",
        /// A digest of the commit's payload.
        pub fingerprint: Option<Vec<u8>>,
    }
}

pub fn find(catalog: Catalog, key: Uuid) -> Query<Option<Receipt>> {
    let text =
        format!("SELECT {} FROM hog_commit_receipt r WHERE catalog_id = $1 AND idempotency_key = $2", Receipt::COLUMNS);
    Query::first(sql!(text, catalog, key))
}

pub fn insert(catalog: Catalog, key: Uuid, receipt: Receipt, schema_version: i64) -> Query<()> {
    Query::execute(sql!(
        "INSERT INTO hog_commit_receipt (catalog_id, idempotency_key, fingerprint, snapshot_id, schema_version, created_at)
         VALUES ($1, $2, $3, $4, $5, {now})",
        catalog,
        key,
        receipt.fingerprint,
        receipt.snapshot,
        schema_version
    ))
}
