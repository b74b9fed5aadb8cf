//! One attached catalog: its database, its files, and whether it may be written.

use std::sync::{Arc, OnceLock};

use uuid::Uuid;

use super::inline_cache::InlineCache;
use super::service;
use crate::bail;
use crate::catalog::features::{Feature, Role};
use crate::catalog::registry::Identity;
use crate::catalog::snapshots::Snapshot;
use crate::catalog::state::{Counters, State};
use crate::catalog::{Batch, Catalog, Runner, additions, state};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::ids::is_provisional;
use crate::lake::storage::{FileInfo, Paths, Storage, paths};
use crate::store::Store;

pub struct Attachment {
    store: Arc<Store>,
    storage: Arc<dyn Storage>,
    pub(super) identity: Identity,
    pub(in crate::lake) fork: Option<Fork>,
    paths: Paths,
    pub(in crate::lake) inline: InlineCache,
    /// The past snapshot that every transaction reads, if the lake was attached at one.
    pub(in crate::lake) fixed_snapshot: OnceLock<Snapshot>,
}

/// What makes a catalog a branch.
pub struct Fork {
    pub name: String,
    pub snapshot: SnapshotId,
    pub root: Arc<Attachment>,
}

impl Attachment {
    pub(super) fn new(store: Arc<Store>, storage: Arc<dyn Storage>, identity: Identity) -> Self {
        let (paths, (inline, fixed_snapshot)) =
            (Paths::new(store.folder(), &identity.stored_data_path), Default::default());
        Self { store, storage, identity, fork: None, paths, inline, fixed_snapshot }
    }

    /// The branch that has the catalog `identity`.
    pub(super) fn of_branch(fork: Fork, identity: Identity) -> Self {
        let (store, storage) = (fork.root.store.clone(), fork.root.storage.clone());
        Self { paths: fork.root.paths.clone(), fork: Some(fork), ..Self::new(store, storage, identity) }
    }

    /// Lets it find the added files that have moved along with it.
    pub(super) fn with_former_folders(mut self) -> Result<Self> {
        let folders = self.catalog().read(additions::folders(self.catalog()))?;
        self.paths.set_former_folders(folders);
        Ok(self)
    }

    pub fn catalog(&self) -> Catalog<'_> {
        let root = self.fork.as_ref().map_or(self, |fork| &fork.root);
        Catalog::new(&self.store, root.identity.catalog_id).relative(self.identity.id())
    }

    pub fn branch_name(&self) -> Option<&str> {
        self.fork.as_ref().map(|fork| fork.name.as_str())
    }

    pub(in crate::lake) fn store(&self) -> &Store {
        &self.store
    }

    pub fn storage(&self) -> &Arc<dyn Storage> {
        &self.storage
    }

    pub fn catalog_name(&self) -> &str {
        self.fork.as_ref().map_or(&self.identity.name, |fork| fork.root.catalog_name())
    }

    /// Absolute, without a trailing slash.
    pub fn data_path(&self) -> &str {
        &self.paths.data
    }

    /// The absolute path of a file that the catalog stores as `stored`.
    pub fn absolute_path(&self, stored: &str) -> String {
        self.paths.absolute(stored)
    }

    /// The same for a folder, with a trailing slash.
    pub fn absolute_folder(&self, stored: &str) -> String {
        format!("{}/", self.absolute_path(stored).trim_end_matches('/'))
    }

    /// The path that the catalog stores for the file at `absolute`.
    pub fn stored_path(&self, absolute: &str) -> String {
        self.paths.stored(absolute)
    }

    /// The stored paths that the lake itself would give the file with this [`paths::identity`], if it may be in the data path.
    ///
    /// A mount point or an HTTP endpoint reaches the data path in a way that path normalization cannot detect. But the
    /// lake's own paths have a UUID, so a path that ends like one of them is assumed to be that file.
    pub fn own_spellings(&self, place: &str) -> Vec<String> {
        let is_unique = |part: &str| Uuid::try_parse(part.strip_suffix(".parquet").unwrap_or(part)).is_ok();
        let endings = place.match_indices("/data/").filter_map(|(at, _)| place.get(at + 1..));
        let endings = endings.filter(|ending| ending.split('/').any(is_unique));
        let inside = paths::below(&paths::identity(self.data_path()), place).into_iter().chain(endings);
        inside.map(|rest| self.stored_path(&format!("{}/{rest}", self.data_path()))).collect()
    }

    /// Whether a file was written into the `folder` that its table was prepared with, and so is the lake's own. Both
    /// paths are stored ones.
    pub fn is_in_prepared_folder(&self, path: &str, folder: Option<&str>) -> bool {
        folder.is_some_and(|folder| paths::below(&self.absolute_path(folder), &self.absolute_path(path)).is_some())
    }

    /// Everything in a folder from [`Self::absolute_folder`], by name.
    pub fn list_folder(&self, folder: &str) -> Result<Vec<FileInfo>> {
        let mut files = self.storage.glob(&format!("{}**", paths::escape_glob(folder)))?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// See [`Store::scrub`].
    pub fn scrub(&self) -> Result<()> {
        self.store.scrub()
    }

    pub fn is_read_only(&self) -> bool {
        self.store.is_read_only()
    }

    /// Whether the hoglake service manages this database too.
    pub fn beside_service(&self) -> bool {
        self.store.flyway_version().is_some()
    }

    /// Fails, saying why, unless this lake is writable. It costs no round trip.
    pub fn ensure_writable(&self) -> Result<()> {
        if let Some(Snapshot { id, .. }) = self.fixed_snapshot.get() {
            bail!(Permission, "the lake is attached read-only at snapshot {id}; attach its latest state to write");
        }
        if self.is_read_only() {
            bail!(Permission, "the lake is attached read-only; attach it without READ_ONLY to write");
        }
        service::check_lake(self.store.flyway_version(), self.data_path())?;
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

    /// Fails beside the service. `what` completes "cannot ...".
    pub fn refuse_beside_service(&self, what: &str) -> Result<()> {
        if self.beside_service() {
            bail!(
                Unsupported,
                "cannot {what}: the hoglake service shares this catalog, and its expiry and cleanup would remove files \
                 that are still needed. Copy the rows that you want to keep with CREATE TABLE ... AS"
            );
        }
        Ok(())
    }

    /// The catalog's state, for work that uses no cache.
    pub(super) fn read_state(&self, runner: &mut dyn Runner) -> Result<State> {
        self.check_state(state::read(self.catalog(), SnapshotId(0), Default::default()).run(runner)?)
    }

    /// Fails unless the catalog is complete, and is still the one that was attached.
    pub(in crate::lake) fn check_state(&self, state: Option<State>) -> Result<State> {
        let (name, place) = (self.catalog_name(), self.store.describe());
        if let Some(branch) = self.branch_name()
            && state.as_ref().is_none_or(|state| state.identity.name != self.identity.name)
        {
            bail!(Catalog, "the branch '{branch}' has been dropped; detach it");
        }
        let Some(state) = state else { bail!(Catalog, "the catalog '{name}' has been removed from {place}") };
        if state.site_stamp.is_none() {
            bail!(
                Io,
                "{place} is missing its indexes, which means that a restore has not finished; try again after the \
                 restore"
            );
        }
        let Identity { created_at, stored_data_path: moved, .. } = &state.identity;
        if *created_at != self.identity.created_at {
            bail!(Catalog, "the catalog '{name}' in {place} was replaced by another lake; detach it and attach again");
        }
        if *moved != self.identity.stored_data_path {
            bail!(
                Catalog,
                "the files of the catalog '{name}' in {place} have moved to {moved}; detach it and attach again"
            );
        }
        let Counters { head, schema_version, namespace, table, view, file } = state.counters;
        let ids = [head.0, state.floor.snapshot.0, schema_version, namespace, table, view, file];
        if ids.iter().any(|id| *id < 0 || is_provisional(*id)) {
            bail!(Io, "the counters in hog_catalog are damaged; restore the catalog from a backup");
        }
        Ok(state)
    }
}

/// Fails if the lake uses a feature that this release lacks, and that one in `role` must understand.
pub fn check_features(state: &State, role: Role) -> Result<()> {
    let is_needed = |(required_of, _): &&(Role, String)| role == Role::Writer || *required_of == Role::Reader;
    if let Some((required_of, name)) =
        state.features.iter().filter(|(_, name)| Feature::parse(name).is_none()).find(is_needed)
    {
        let action = if *required_of == Role::Reader { "read or write" } else { "write to" };
        bail!(
            Unsupported,
            "cannot {action} this lake: it uses the feature '{name}', which hoglake {} does not support; upgrade \
             hoglake",
            env!("CARGO_PKG_VERSION")
        );
    }
    Ok(())
}
