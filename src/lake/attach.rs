//! Opening a catalog, and creating it if need be.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;
use uuid::Uuid;

use super::cache::{Cache, Meter};
use super::head::Pin;
use super::ownership::marker::{self, Marker};
use super::ownership::{Home, Ownership, record_ownership};
use super::paths::{self, Paths};
use super::query::{Fetch, sql};
use super::{AttachOptions, PROVISIONAL_ROW_ID, Settings, Storage, Transaction, failpoint};
use crate::catalog::Catalog;
use crate::error::{ErrorKind, Result};
use crate::store::{CATALOG_FILE, CommitOutcome, KNOWN_FLYWAY_VERSION, Location, Lock, Row, Store, StoreOptions};
use crate::{bail, error};

/// Where an embedded lake keeps its files unless told otherwise.
const EMBEDDED_DATA: &str = "data";

/// An attached catalog. Its connections close when the last transaction and scan let go of it.
pub struct Lake {
    store: Store,
    storage: Arc<dyn Storage>,
    pub(super) identity: Identity,
    catalog_name: String,
    paths: Paths,
    pub(super) ownership: Ownership,
    pub(super) pinned: Option<Pin>,
    pub(super) cache: Mutex<Cache>,
    pub(super) meter: Meter,
    next_provisional: AtomicI64,
    pub(super) locals: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// What tells the attached catalog from another that takes its place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Identity {
    pub catalog_id: i64,
    pub created_at: i64,
    pub stored_data_path: String,
}

impl Identity {
    /// Reads `catalog_id, created_at, data_path`.
    pub fn read(row: &Row, at: usize) -> Result<Self> {
        Ok(Self { catalog_id: row.get(at)?, created_at: row.get(at + 1)?, stored_data_path: row.get(at + 2)? })
    }
}

impl Lake {
    /// `location` is what follows `hoglake:`. No table is loaded.
    pub fn open(location: &str, options: AttachOptions, storage: Arc<dyn Storage>) -> Result<Arc<Self>> {
        if options.take_over && (options.read_only || options.snapshot.is_some()) {
            bail!(Binder, "TAKE_OVER writes to the lake, so it cannot go with READ_ONLY or a past snapshot");
        }
        let place = Location::parse(location)?;
        let wanted = options.data_path.as_deref().map(paths::normalize).transpose()?;
        let store = open_store(&place, &options, wanted.as_deref(), &*storage)?;
        let folder = store.folder().map(|folder| folder.to_string_lossy().into_owned());
        let identity = match find_catalog(&store, &options.catalog)? {
            Some(found) => found,
            None => create_catalog(&store, &options, folder.as_deref(), wanted.as_deref(), &*storage)?,
        };
        let paths = Paths::new(folder, &identity.stored_data_path);
        let moved_to = wanted.filter(|wanted| paths::identity(&paths.data) != paths::identity(wanted));
        if let Some(wanted) = moved_to.as_ref().filter(|_| !options.take_over) {
            bail!(
                InvalidInput,
                "the catalog '{}' keeps its files in {}, not {wanted}; leave DATA_PATH out, or add TAKE_OVER if the \
                 files have been moved or copied there",
                options.catalog,
                paths.data
            );
        }
        let meter = Meter::default();
        let mut lake = Self {
            store,
            storage,
            identity,
            catalog_name: options.catalog.clone(),
            paths,
            ownership: Ownership::default(),
            pinned: None,
            cache: Mutex::new(Cache::new(meter.clone(), options.settings.cache_size)),
            meter,
            next_provisional: AtomicI64::new(PROVISIONAL_ROW_ID),
            locals: Mutex::default(),
        };
        let head = lake.head()?;
        if options.take_over {
            lake.take_over(moved_to.as_deref())?;
            return Self::open(location, AttachOptions { take_over: false, ..options }, lake.storage);
        }
        lake.pinned = options.snapshot.map(|at| lake.pin(lake.resolve(&head, at)?)).transpose()?;
        lake.adopt_if_unowned();
        Ok(Arc::new(lake))
    }

    /// Free: the head is fetched when the transaction first needs it.
    pub fn begin(self: &Arc<Self>) -> Arc<Transaction> {
        Arc::new(Transaction::new(self.clone()))
    }

    /// Cheap enough to call for every statement.
    pub fn configure(&self, settings: Settings) {
        self.store.set_lock_timeout(settings.lock_timeout);
        let mut cache = self.cache.lock();
        cache.budget = settings.cache_size;
        cache.evict();
    }

    /// This attachment's one `T`, in which an upper layer keeps things between transactions. It goes with the lake,
    /// so it must hold no transaction and no scan.
    pub fn local<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut locals = self.locals.lock();
        locals.iter().find_map(|local| local.clone().downcast().ok()).unwrap_or_else(|| {
            let local = Arc::<T>::default();
            locals.push(local.clone());
            local
        })
    }

    pub fn catalog(&self) -> Catalog<'_> {
        Catalog::new(&self.store, self.identity.catalog_id)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    pub fn catalog_id(&self) -> i64 {
        self.identity.catalog_id
    }

    pub fn catalog_name(&self) -> &str {
        &self.catalog_name
    }

    /// Absolute, without a trailing slash.
    pub fn data_path(&self) -> &str {
        &self.paths.data
    }

    /// Where the file is that a catalog row calls `stored`.
    pub fn absolute_path(&self, stored: &str) -> String {
        self.paths.absolute(stored)
    }

    /// What a catalog row calls the file at `absolute`.
    pub fn stored_path(&self, absolute: &str) -> String {
        self.paths.stored(absolute)
    }

    pub fn is_read_only(&self) -> bool {
        self.store.is_read_only()
    }

    /// Whether the hoglake service manages this database too.
    pub fn beside_service(&self) -> bool {
        self.store.flyway_version().is_some()
    }

    /// Whether our own tables are there. They may be missing only where nothing can be written.
    pub fn has_extensions(&self) -> bool {
        self.store.has_table("hoglake_feature")
    }

    /// Fails, saying why, unless this lake takes writes. It costs no round trip.
    pub fn ensure_writable(&self) -> Result<()> {
        if let Some(Pin { snapshot, .. }) = self.pinned {
            bail!(
                Permission,
                "the lake is attached read-only at snapshot {snapshot}; attach its latest state to write"
            );
        }
        if self.is_read_only() {
            bail!(Permission, "the lake is attached read-only; attach it without READ_ONLY to write");
        }
        check_service(self.store.flyway_version(), self.data_path())?;
        if !self.store.is_migrated() {
            bail!(
                Catalog,
                "cannot write: tables are missing from {}. If an older backup was restored there, detach the lake \
                 and attach it again, which adds them",
                self.store.describe()
            );
        }
        Ok(())
    }

    /// Unique among all objects of all this lake's transactions.
    pub(super) fn provisional_id(&self) -> i64 {
        self.next_provisional.fetch_add(1, Relaxed)
    }
}

/// Refuses to write where the service, whose schema has `version`, could not follow.
pub(super) fn check_service(version: Option<i64>, data_path: &str) -> Result<()> {
    match version {
        Some(version) if version > KNOWN_FLYWAY_VERSION => bail!(
            Unsupported,
            "cannot write: the hoglake service has migrated this database to version {version}, and this extension \
             knows up to {KNOWN_FLYWAY_VERSION}; upgrade it, or attach with READ_ONLY"
        ),
        Some(_) if !data_path.starts_with("s3://") => bail!(
            Unsupported,
            "cannot write: the hoglake service shares this database and handles only s3:// data paths, not {data_path}"
        ),
        _ => Ok(()),
    }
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
            // Refusing now leaves no empty catalog behind. A marker that appears along with the catalog is its own.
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
        // Tables that a refused attach left in an empty database would spoil a dump that is about to be loaded there.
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

fn find_catalog(store: &Store, name: &str) -> Result<Option<Identity>> {
    let rows = store.query(sql!("SELECT catalog_id, created_at, data_path FROM hog_catalog WHERE name = $1", name))?;
    rows.first().map(|row| Identity::read(row, 0)).transpose()
}

/// Makes the catalog with its schema `main`, or finds that another process just has.
fn create_catalog(
    store: &Store,
    options: &AttachOptions,
    folder: Option<&str>,
    wanted: Option<&str>,
    storage: &dyn Storage,
) -> Result<Identity> {
    let (name, place) = (options.catalog.as_str(), store.describe());
    if store.is_read_only() || !options.create_if_not_exists {
        bail!(
            Catalog,
            "there is no catalog '{name}' in {place}; name another with CATALOG, or attach so that it may be created"
        );
    }
    if wanted.is_none() && folder.is_none() {
        bail!(Catalog, "there is no catalog '{name}' in {place}; to create it, give a DATA_PATH");
    }
    // No catalog has id 0, so its commit lock is free to put all creations in a row.
    let mut tx = store.begin(&[Lock::commit(0)]);
    let mut others = Vec::new();
    for row in &tx.fetch(&[sql!("SELECT catalog_id, created_at, data_path, name FROM hog_catalog")])?.take()? {
        if row.get::<String>(3)? == name {
            return Identity::read(row, 0);
        }
        others.push((row.get::<String>(3)?, row.get::<String>(2)?));
    }
    let stored = match wanted {
        Some(path) => paths::portable(store.folder(), path),
        None if others.iter().any(|(_, path)| path == EMBEDDED_DATA) => format!("{EMBEDDED_DATA}-{name}"),
        None => EMBEDDED_DATA.to_owned(),
    };
    let absolute = |stored: &str| Paths::new(folder.map(str::to_owned), stored).data;
    let data_path = absolute(&stored);
    check_service(store.flyway_version(), &data_path)?;
    if let Some((other, path)) = others.iter().find(|(_, path)| paths::overlap(&absolute(path), &data_path)) {
        bail!(
            InvalidInput,
            "the data path {data_path} overlaps {path} of the catalog '{other}'; choose a separate one"
        );
    }
    // Two machines may describe different databases alike, but will not have made them in the same microsecond.
    let made: i64 =
        tx.query(sql!("SELECT applied_at FROM hoglake_migration ORDER BY version LIMIT 1"))?.one()?.get(0)?;
    let creator = Some(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{place} {made} {name}").as_bytes()));
    marker::check_free(storage, &data_path, creator)?;

    let row = sql!(
        "INSERT INTO hog_catalog (name, data_path, last_snapshot_id, schema_version, next_namespace_id)
         VALUES ($1, $2, 1, 1, 2) RETURNING catalog_id, created_at, data_path",
        name,
        stored.as_str()
    );
    let identity = Identity::read(tx.query(row)?.one()?, 0)?;
    let (id, owner, home) = (identity.catalog_id, Uuid::new_v4(), Some(Home::at(&store.site()?)));
    // The marker comes first: a data path that cannot be written must leave no catalog behind.
    Marker { catalog: name.to_owned(), owner, creator, takeover: None, home }.create(storage, &data_path)?;
    let [named, owned] = record_ownership(id, owner);
    let outcome = failpoint::hit("attach.before_catalog").and_then(|()| {
        tx.commit(&[
            named,
            owned,
            sql!(
                "INSERT INTO hog_snapshot (catalog_id, snapshot_id, snapshot_time, schema_version)
                 VALUES ($1, 0, {now}, 0), ($1, 1, {now}, 1)",
                id
            ),
            sql!("INSERT INTO hog_namespace (catalog_id, namespace_id, name) VALUES ($1, 1, 'main')", id),
            sql!("INSERT INTO hog_snapshot_change (catalog_id, snapshot_id, kind, object_id) VALUES ($1, 1, 'namespace_created', 1)", id),
        ])
    });
    match outcome {
        Ok(CommitOutcome::Committed(_)) => failpoint::hit("attach.after_catalog").map(|()| identity),
        Ok(CommitOutcome::InDoubt(cause)) => Err(cause),
        Err(cause) => {
            marker::remove(storage, &data_path);
            Err(cause)
        }
    }
}
