//! The catalogs in a database: one row of `hog_catalog` for each. These queries run on the [`Store`] itself.

use super::record::{record, sql};
use super::{Catalog, CatalogId, Lock, Query};
use crate::store::{Store, WriteTx};

record! {
    /// Distinguishes a catalog from another that later replaces it.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub struct Identity in c {
        pub catalog_id: i64,
        pub name: String,
        pub created_at: i64,
        pub stored_data_path: String = "c.data_path",
    }
}

impl Identity {
    pub fn id(&self) -> CatalogId {
        CatalogId(self.catalog_id)
    }
}

pub fn find(name: &str) -> Query<Option<Identity>> {
    Query::first(sql!(format!("SELECT {} FROM hog_catalog c WHERE c.name = $1", Identity::COLUMNS), name))
}

/// Without the branches.
pub fn all() -> Query<Vec<Identity>> {
    let is_branch = "EXISTS (SELECT 1 FROM hoglake_branch b WHERE b.catalog_id = c.catalog_id)";
    Query::all(sql!(format!("SELECT {} FROM hog_catalog c WHERE NOT {is_branch}", Identity::COLUMNS)))
}

/// A transaction in which to create a catalog. No catalog has id 0, so its commit lock can serialize all creations.
pub fn begin_creation(store: &Store) -> WriteTx {
    Catalog::new(store, 0).begin(&[Lock::Commit])
}

/// When hoglake first migrated the database.
pub fn first_migration_time() -> Query<i64> {
    Query::one(sql!("SELECT applied_at FROM hoglake_migration ORDER BY version LIMIT 1"))
}

/// Follow it with [`insert_first_snapshots`].
pub fn insert(name: &str, stored_data_path: &str) -> Query<Identity> {
    let text = format!(
        "INSERT INTO hog_catalog (name, data_path, last_snapshot_id, schema_version, next_namespace_id)
         VALUES ($1, $2, 1, 1, 2) RETURNING {}",
        Identity::COLUMNS.replace("c.", "")
    );
    Query::one(sql!(text, name, stored_data_path))
}

/// The empty snapshot 0, and snapshot 1 with the schema `main`.
pub fn insert_first_snapshots(catalog: Catalog) -> Query<()> {
    let statements = [
        "INSERT INTO hog_snapshot (catalog_id, snapshot_id, snapshot_time, schema_version)
         VALUES ($1, 0, {now}, 0), ($1, 1, {now}, 1)",
        "INSERT INTO hog_namespace (catalog_id, namespace_id, name) VALUES ($1, 1, 'main')",
        "INSERT INTO hog_snapshot_change (catalog_id, snapshot_id, kind, object_id) VALUES ($1, 1, 'namespace_created', 1)",
    ];
    Query::execute_all(statements.map(|text| sql!(text, catalog)))
}
