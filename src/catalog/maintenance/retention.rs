//! The stored retention policy.

use crate::catalog::record::{record, sql};
use crate::catalog::{Catalog, Query};

record! {
    pub struct StoredPolicy in c {
        pub snapshot_seconds: Option<i64> = "c.snapshot_retention_seconds",
        pub consumer_floor: bool,
        pub receipt_seconds: Option<i64> = "(SELECT receipt_seconds FROM hoglake_retention WHERE catalog_id = $1)",
    }
}

pub fn get(catalog: Catalog) -> Query<StoredPolicy> {
    Query::one(sql!(format!("SELECT {} FROM hog_catalog c WHERE c.catalog_id = $1", StoredPolicy::COLUMNS), catalog))
}

pub fn set_for_snapshots(catalog: Catalog, seconds: Option<i64>, consumer_floor: bool) -> Query<()> {
    let text = "UPDATE hog_catalog SET snapshot_retention_seconds = $2, consumer_floor = $3 WHERE catalog_id = $1";
    Query::execute(sql!(text, catalog, seconds, consumer_floor))
}

/// `None` restores the default.
pub fn set_for_receipts(catalog: Catalog, seconds: Option<i64>) -> Query<()> {
    Query::execute(match seconds {
        None => sql!("DELETE FROM hoglake_retention WHERE catalog_id = $1", catalog),
        Some(seconds) => sql!(
            "INSERT INTO hoglake_retention (catalog_id, receipt_seconds) VALUES ($1, $2)
             ON CONFLICT (catalog_id) DO UPDATE SET receipt_seconds = excluded.receipt_seconds",
            catalog,
            seconds
        ),
    })
}
