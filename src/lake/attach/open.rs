//! Opening a catalog, and creating it if needed.

use std::path::Path;
use std::sync::Arc;

use super::attachment::Attachment;
use super::create::{EMBEDDED_DATA, create_catalog};
use super::options::AttachOptions;
use super::ownership::{Ownership, marker, take_over};
use crate::catalog::{Batch, branches, registry};
use crate::error::{ErrorKind, Result};
use crate::lake::storage::{Storage, paths};
use crate::store::{CATALOG_FILE, Location, Store, StoreOptions};
use crate::{bail, error};

/// `location` is what follows `hoglake:`.
pub fn open(location: &str, options: &AttachOptions, storage: Arc<dyn Storage>) -> Result<Arc<Attachment>> {
    if options.take_over && (options.read_only || options.snapshot.is_some()) {
        bail!(Binder, "TAKE_OVER writes to the lake, so it cannot be combined with READ_ONLY or a past snapshot");
    }
    if options.branch.is_some() && (options.take_over || options.snapshot.is_some()) {
        bail!(Binder, "BRANCH cannot be combined with TAKE_OVER, TAG or a past snapshot; attach with one of them");
    }
    // A lake that does not exist has no branch.
    let options = &AttachOptions {
        create_if_not_exists: options.create_if_not_exists && options.branch.is_none(),
        ..options.clone()
    };
    let wanted = options.data_path.as_deref().map(paths::normalize).transpose()?;
    let store = open_store(&Location::parse(location)?, options, wanted.as_deref(), &*storage)?;
    let identity = match registry::find(&options.catalog).run(&mut &store)? {
        Some(found) => found,
        None => create_catalog(&store, options, wanted.as_deref(), &*storage)?,
    };
    let attachment = Arc::new(Attachment::new(Arc::new(store), storage.clone(), identity).with_former_folders()?);
    let catalog = attachment.catalog();
    if catalog.read(branches::is_branch(catalog).unless(!options.catalog.starts_with(branches::CATALOG_PREFIX)))? {
        bail!(Binder, "the catalog '{}' is a branch; attach its lake, and name it with BRANCH", options.catalog);
    }
    let moved_to = wanted.filter(|wanted| paths::identity(attachment.data_path()) != paths::identity(wanted));
    if options.take_over {
        take_over(&Ownership::new(attachment), moved_to.as_deref())?;
        return open(location, &AttachOptions { take_over: false, ..options.clone() }, storage);
    }
    if let Some(wanted) = moved_to {
        bail!(
            InvalidInput,
            "the catalog '{}' keeps its files in {}, not {wanted}; leave DATA_PATH out, or add TAKE_OVER if the files \
             have been moved or copied there",
            options.catalog,
            attachment.data_path()
        );
    }
    Ok(attachment)
}

fn open_store(
    location: &Location,
    options: &AttachOptions,
    data_path: Option<&str>,
    storage: &dyn Storage,
) -> Result<Store> {
    let read_only = options.read_only || options.snapshot.is_some();
    let mut can_create = data_path.is_some();
    if let Some(path) = data_path.filter(|path| paths::is_local(path)) {
        storage.check_access(path)?;
    }
    if let Location::Embedded(folder) = location {
        let folder = paths::normalize(&folder.to_string_lossy())?;
        storage.check_access(&folder)?;
        can_create = true;
        let is_new = || !Path::new(&folder).join(CATALOG_FILE).exists();
        if options.create_if_not_exists && !read_only && is_new() {
            // Refusing now leaves no empty catalog behind. A marker that appears along with the catalog belongs to that
            // catalog.
            let free = marker::check_free(storage, data_path.unwrap_or(&format!("{folder}/{EMBEDDED_DATA}")), None);
            if is_new() {
                free?;
            }
        }
    } else {
        storage.check_network()?;
    }
    let store_options = StoreOptions {
        metadata_schema: options.metadata_schema.clone(),
        read_only,
        create: options.create_if_not_exists && can_create,
        lock_timeout: options.settings.lock_timeout,
        secret: options.secret.clone(),
    };
    if let (Location::Postgres(_), Some(path), true) = (location, data_path, store_options.create && !read_only) {
        // Tables that a refused attach left in an empty database would break a later restore of a dump into it.
        let open_existing = || Store::open(location, &StoreOptions { create: false, ..store_options.clone() });
        match open_existing() {
            Err(cause) if cause.kind == ErrorKind::Catalog => {}
            opened => return opened,
        }
        if let Err(taken) = marker::check_free(storage, path, None) {
            // The marker may be that of another process, which has just created this lake.
            return open_existing().map_err(|_| taken);
        }
    }
    Store::open(location, &store_options).map_err(|cause| {
        if cause.kind == ErrorKind::Catalog && options.create_if_not_exists && !can_create && !read_only {
            return error!(Catalog, "there is no lake in {}; to create one, give a DATA_PATH", location.redacted());
        }
        cause
    })
}
