//! Creating a catalog.

use uuid::Uuid;

use super::options::AttachOptions;
use super::ownership::{Home, Marker, marker};
use super::service;
use crate::bail;
use crate::catalog::registry::Identity;
use crate::catalog::site::Site;
use crate::catalog::{Batch, Catalog, CommitOutcome, ownership, registry};
use crate::error::Result;
use crate::lake::failpoint;
use crate::lake::storage::{Paths, Storage, paths};
use crate::store::Store;

/// Where an embedded lake keeps its files by default.
pub const EMBEDDED_DATA: &str = "data";

/// Creates the catalog with its schema `main`, or finds that another process has just created it.
pub fn create_catalog(
    store: &Store,
    options: &AttachOptions,
    wanted: Option<&str>,
    storage: &dyn Storage,
) -> Result<Identity> {
    let (name, place) = (options.catalog.as_str(), store.describe());
    if store.is_read_only() || !options.create_if_not_exists {
        bail!(
            Catalog,
            "there is no catalog '{name}' in {place}; choose another with CATALOG, or create it by attaching without \
             READ_ONLY and with CREATE_IF_NOT_EXISTS"
        );
    }
    if wanted.is_none() && store.folder().is_none() {
        bail!(Catalog, "there is no catalog '{name}' in {place}; to create it, give a DATA_PATH");
    }
    let mut tx = registry::begin_creation(store);
    let mut others = Vec::new();
    for catalog in registry::all().run(&mut tx)? {
        if catalog.name == name {
            return Ok(catalog);
        }
        others.push((catalog.name, catalog.stored_data_path));
    }
    let stored = match wanted {
        Some(path) => paths::portable(store.folder(), path),
        None if others.iter().any(|(_, path)| path == EMBEDDED_DATA) => format!("{EMBEDDED_DATA}-{name}"),
        None => EMBEDDED_DATA.to_owned(),
    };
    let absolute = |stored: &str| Paths::new(store.folder(), stored).data;
    let data_path = absolute(&stored);
    service::check_lake(store.flyway_version(), &data_path)?;
    if let Some((other, path)) = others.iter().find(|(_, path)| paths::overlap(&absolute(path), &data_path)) {
        bail!(
            InvalidInput,
            "the data path {data_path} overlaps {path} of the catalog '{other}'; choose a separate one"
        );
    }
    // Two machines may describe different databases identically, but will not have made them in the same microsecond.
    let made = registry::first_migration_time().run(&mut tx)?;
    let creator = Some(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{place} {made} {name}").as_bytes()));
    marker::check_free(storage, &data_path, creator)?;

    let identity = registry::insert(name, &stored).run(&mut tx)?;
    let (catalog, owner, home) =
        (Catalog::new(store, identity.catalog_id), Uuid::new_v4(), Some(Home::at(&Site::of(store)?)));
    // The marker comes first: a data path that cannot be written must leave no catalog behind.
    Marker { catalog: name.to_owned(), owner, creator, takeover: None, home }.create(storage, &data_path)?;
    let rows = ownership::record(catalog, owner).then(registry::insert_first_snapshots(catalog));
    let outcome = failpoint::hit("attach.before_catalog").and_then(|()| rows.commit(tx));
    match outcome {
        Ok(CommitOutcome::Committed(())) => failpoint::hit("attach.after_catalog").map(|()| identity),
        Ok(CommitOutcome::InDoubt(cause)) => Err(cause),
        Err(cause) => {
            marker::remove(storage, &data_path);
            Err(cause)
        }
    }
}
