//! Comparing the catalog with the marker in its data path.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

use super::home::Home;
use super::marker;
use super::marker::{Found, Marker};
use crate::catalog::site::Site;
use crate::catalog::state::{OwnerRecord, State};
use crate::catalog::{Lock, ownership};
use crate::clock::now;
use crate::error::{Error, Result};
use crate::lake::attach::attachment::Attachment;
use crate::lake::storage::{paths, sync_folders};
use crate::{bail, error};

/// How long a marker that was read from an object store is trusted.
pub const LEASE: Duration = Duration::from_secs(5);

/// The catalog's own record of whether it owns the data path. It is fetched with every read of the head.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnershipProof {
    pub record: OwnerRecord,
    /// See [`Site::stamp`].
    pub stamp: String,
}

pub struct Ownership {
    pub(super) lake: Arc<Attachment>,
    /// As last read.
    proof: Mutex<OwnershipProof>,
    confirmed: Mutex<Option<Confirmation>>,
}

/// The last read of the marker, if it found this catalog to be the owner.
#[derive(Clone)]
struct Confirmation {
    proof: OwnershipProof,
    site: Site,
    /// See [`Home::rival`].
    rival: Option<String>,
    /// When the read began, by this machine's wall clock, which also runs while the machine is suspended.
    at: i64,
}

impl Ownership {
    pub fn new(lake: Arc<Attachment>) -> Self {
        Self { lake, proof: Mutex::default(), confirmed: Mutex::default() }
    }

    pub fn observe(&self, state: &State) {
        *self.proof.lock() =
            OwnershipProof { record: state.owner, stamp: state.site_stamp.clone().unwrap_or_default() };
    }

    /// Where the catalog was when it was last found to be the owner.
    pub fn site(&self) -> Option<Site> {
        self.confirmed.lock().as_ref().map(|confirmation| confirmation.site.clone())
    }

    pub(super) fn proof(&self) -> OwnershipProof {
        self.proof.lock().clone()
    }

    /// How long ago the present credentials were confirmed. `None` if they were not, or the clock was set back.
    fn age(&self) -> Option<Duration> {
        let proof = self.proof();
        let at = self.confirmed.lock().as_ref().filter(|it| it.proof == proof)?.at;
        u64::try_from(now() - at).ok().map(Duration::from_micros)
    }

    /// Fails unless the data path is there and this catalog owns it now. Call it just before a commit.
    pub fn check(&self) -> Result<()> {
        if !paths::is_local(self.lake.data_path()) && !self.lease_is_due() {
            return Ok(());
        }
        self.confirm(true)
    }

    /// [`Self::check`] for a removal. Returns why files must stay, if this catalog may be a copy after all.
    pub fn removal_obstacle(&self) -> Result<Option<String>> {
        self.check()?;
        Ok(self.confirmed.lock().as_ref().and_then(|it| it.rival.as_ref()).map(|rival| {
            format!(
                "this server was promoted or restored from {rival}, which may still need its files. If this server \
                 has replaced it permanently, attach once with TAKE_OVER"
            )
        }))
    }

    /// Makes a folder inside the data path, but never the data path itself.
    pub fn make_folder(&self, folder: &str) -> Result<()> {
        if !paths::is_local(folder) {
            return self.lake.storage().create_dirs(folder);
        }
        self.lake.storage().check_access(folder)?;
        if Path::new(folder).is_dir() {
            return Ok(());
        }
        self.check()?;
        self.lake.storage().create_dirs(folder)?;
        sync_folders(folder, self.lake.data_path())
    }

    /// Whether [`Self::check`] would send a request to an object store.
    pub fn lease_is_due(&self) -> bool {
        !paths::is_local(self.lake.data_path()) && self.age().is_none_or(|age| age >= LEASE)
    }

    /// Refuses a write early, at no cost once it has succeeded. A lake that has no owner yet gets this catalog.
    /// Must not be called inside a catalog transaction.
    pub fn establish(&self) -> Result<()> {
        if self.age().is_none() {
            self.confirm(true)?;
        }
        let proof = self.proof();
        if !proof.record.has_marker {
            let owner = self.owner_id(&proof);
            self.lake.catalog().write(&[], ownership::record(self.lake.catalog(), owner))?;
            let record = OwnerRecord { lake_id: Some(owner), has_marker: true, ..proof.record };
            let recorded = OwnershipProof { record, ..proof };
            self.confirmed.lock().iter_mut().for_each(|it| it.proof = recorded.clone());
            *self.proof.lock() = recorded;
        }
        Ok(())
    }

    /// The first writable attach of a lake that has no owner becomes its owner. If the storage cannot be reached yet,
    /// for example because a secret is missing, the first write tries again and reports what is wrong.
    pub fn adopt_if_unowned(&self) {
        if !self.proof().record.has_marker && self.lake.ensure_writable().is_ok() {
            let _ = self.establish();
        }
    }

    /// Reads the marker. With `update`, also writes to it what is new about this catalog's site.
    fn confirm(&self, update: bool) -> Result<()> {
        let (at, proof) = (now(), self.proof());
        let earlier = self.site();
        let site = match &earlier {
            Some(site) if site.stamp == proof.stamp && self.lake.store().folder().is_none() => site.clone(),
            _ => Site::of(self.lake.store())?,
        };
        if site.stamp != proof.stamp {
            bail!(Conflict, "{} was restarted or replaced just now; try again", self.lake.store().describe());
        }
        let (found, wanted) = self.check_marker(&proof, &site).inspect_err(|_| {
            self.confirmed.lock().take();
        })?;
        if !update {
            return Ok(());
        }
        // A new address for the same database is only recorded, and only once: two containers that see one folder at
        // different paths must not keep rewriting the marker.
        let is_known = found.as_ref().and_then(|marker| marker.home.as_ref()).is_some_and(|home| home.is_only(&site));
        if found.as_ref() != Some(&wanted) && !(is_known && earlier.as_ref() == Some(&site)) {
            let written = wanted.write(&**self.lake.storage(), self.lake.data_path());
            if !is_known {
                written?;
            }
        }
        let rival = wanted.home.as_ref().and_then(Home::rival).map(str::to_owned);
        *self.confirmed.lock() = Some(Confirmation { proof, site, rival, at });
        Ok(())
    }

    /// The marker as it is, and as it should be. Fails unless the catalog at `site` is the owner.
    fn check_marker(&self, proof: &OwnershipProof, site: &Site) -> Result<(Option<Marker>, Marker)> {
        let (data_path, path) = (self.lake.data_path(), marker::path_in(self.lake.data_path()));
        let marker = match marker::read(&**self.lake.storage(), data_path)? {
            Found::Marker(marker) => *marker,
            Found::Nothing if !proof.record.has_marker && self.is_unmarked_data_path(proof)? => {
                return Ok((None, self.new_marker(proof, site)));
            }
            Found::Nothing => bail!(
                Io,
                "cannot write: the data path {data_path} is missing, or lacks the file {}. Mount or restore it. If \
                 the files have moved, attach with TAKE_OVER and their new DATA_PATH; if they are lost, with TAKE_OVER \
                 alone",
                marker::MARKER
            ),
            Found::Damaged => bail!(Io, "cannot write: {path} is damaged; attach with TAKE_OVER to replace it"),
        };
        if marker.owner != self.owner_id(proof) {
            return Err(self.belongs_to_another_lake(data_path));
        }
        let home = match &marker.home {
            _ if marker.takeover != proof.record.takeover => None,
            Some(home) => home.recognize(site).or_else(|| self.contains_its_data().then(|| Home::at(site))),
            None => Some(Home::at(site)),
        };
        if home.is_none() {
            bail!(
                Permission,
                "cannot write: this catalog does not own the data path {data_path}; the catalog in {} does. A copy of \
                 a catalog is read-only. To make the copy writable, copy the files too, and attach with TAKE_OVER and \
                 their new DATA_PATH. Use TAKE_OVER alone only if the other catalog is permanently gone, because this \
                 catalog can then remove files that the other needs",
                marker.home.as_ref().map_or("another database", Home::address)
            );
        }
        Ok((Some(marker.clone()), Marker { home, ..marker }))
    }

    pub(super) fn belongs_to_another_lake(&self, data_path: &str) -> Error {
        error!(
            InvalidInput,
            "{} names another catalog as the owner of {data_path}, so the files there belong to another lake; restore \
             this lake's files, or attach with TAKE_OVER and the DATA_PATH where they are",
            marker::path_in(data_path)
        )
    }

    pub(super) fn new_marker(&self, proof: &OwnershipProof, site: &Site) -> Marker {
        Marker {
            catalog: self.lake.catalog_name().to_owned(),
            owner: self.owner_id(proof),
            creator: None,
            takeover: proof.record.takeover,
            home: Some(Home::at(site)),
        }
    }

    /// Processes that race to adopt a catalog without an id must agree on one.
    pub(super) fn owner_id(&self, proof: &OwnershipProof) -> Uuid {
        let name = || format!("{} {}", self.lake.catalog_name(), self.lake.identity.created_at);
        proof.record.lake_id.unwrap_or_else(|| Uuid::new_v5(&Uuid::NAMESPACE_OID, name().as_bytes()))
    }

    /// Whether the files are really inside the catalog's folder, so that a copy of the folder has its own.
    fn contains_its_data(&self) -> bool {
        let data =
            Path::new(self.lake.data_path()).canonicalize().ok().filter(|_| paths::is_local(self.lake.data_path()));
        self.lake.store().folder().zip(data).is_some_and(|(folder, data)| data.starts_with(folder))
    }

    /// Whether a data path without a marker, such as the service leaves, is the real one and not an empty mount point.
    fn is_unmarked_data_path(&self, proof: &OwnershipProof) -> Result<bool> {
        let (catalog, prefix) = (self.lake.catalog(), format!("{}/", self.lake.stored_path(self.lake.data_path())));
        Ok(match catalog.read(ownership::newest_file_under(catalog, prefix))? {
            Some(file) => self.lake.storage().size(&self.lake.absolute_path(&file))?.is_some(),
            None => proof.record.lake_id.is_none() && data_path_exists(self.lake.data_path()),
        })
    }

    /// Fails unless this catalog owns the data path, and no other lake's data path is inside or above it. Writes
    /// nothing.
    pub fn check_sole(&self) -> Result<()> {
        if let Some(marker) = marker::neighbour(&**self.lake.storage(), self.lake.data_path())? {
            return marker::overlaps(self.lake.data_path(), &marker);
        }
        self.confirm(false)
    }

    /// Call between listing the files and the final check of which are registered. From then on no commit can register
    /// an unclaimed file begun before `cutoff`, in microseconds since the epoch.
    pub fn start_orphan_sweep(&self, cutoff: i64) -> Result<()> {
        self.lake.ensure_writable()?;
        self.establish()?;
        self.check_sole()?;
        // A file begun after now is not in the sweep's listing, so a later cutoff need not block its commit.
        let catalog = self.lake.catalog();
        catalog.write(&[Lock::Commit], ownership::raise_orphan_cutoff(catalog, cutoff.min(now())))
    }
}

/// An object store has no folders that could be missing.
pub fn data_path_exists(data_path: &str) -> bool {
    !paths::is_local(data_path) || Path::new(data_path).is_dir()
}
