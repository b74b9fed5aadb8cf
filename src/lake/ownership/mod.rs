//! Only the catalog that owns a data path may write to it or remove files from it, and only while the path is there.
//!
//! A copy of a catalog names the same files, and would clean up those that only the original needs. So the marker file
//! in the data path says where the owner is, and every write compares that with where its own catalog is. The same
//! look finds a data path that is not mounted or was deleted.
//!
//! A local marker is read for each commit. One on an object store is trusted for a [`LEASE`], so that an append waits
//! for no further request, and `TAKE_OVER` waits that long after it has replaced the marker.

mod home;
pub mod marker;
mod relocation;
mod takeover;

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

pub(super) use home::Home;
use marker::{Found, Marker};

use super::query::{now, sql};
use super::{Lake, paths, sync_folders};
use crate::error::{Error, Result};
use crate::store::{Cell, Lock, Site, Statement};
use crate::{bail, error};

/// How long a marker that was read from an object store is trusted.
const LEASE: Duration = Duration::from_secs(5);

/// What the catalog says of its own right to the data path. It comes with every read of the head.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Credentials {
    /// The lake's id, as in the marker. A catalog that the service made has none until hoglake writes to it.
    pub owner: Option<Uuid>,
    /// Whether `hoglake_ownership` has a row.
    pub recorded: bool,
    pub takeover: Option<Uuid>,
    /// See [`Site::stamp`].
    pub stamp: String,
}

#[derive(Default)]
pub(super) struct Ownership {
    /// As last read.
    credentials: Mutex<Credentials>,
    confirmed: Mutex<Option<Confirmation>>,
}

/// The last look at the marker, if it found this catalog to be the owner.
#[derive(Clone)]
struct Confirmation {
    credentials: Credentials,
    site: Site,
    /// See [`Home::rival`].
    rival: Option<String>,
    /// When the look began, by this machine's calendar clock, which also runs while the machine is suspended.
    at: i64,
}

impl Ownership {
    pub fn observe(&self, credentials: Credentials) {
        *self.credentials.lock() = credentials;
    }

    /// Where the catalog was when it was last found to be the owner.
    pub fn site(&self) -> Option<Site> {
        self.confirmed.lock().as_ref().map(|confirmation| confirmation.site.clone())
    }

    fn credentials(&self) -> Credentials {
        self.credentials.lock().clone()
    }

    /// How long ago the present credentials were confirmed. `None` if they were not, or the clock was set back.
    fn age(&self) -> Option<Duration> {
        let credentials = self.credentials();
        let at = self.confirmed.lock().as_ref().filter(|it| it.credentials == credentials)?.at;
        u64::try_from(now() - at).ok().map(Duration::from_micros)
    }
}

impl Lake {
    /// Fails unless the data path is there and this catalog owns it now. Call it just before a commit.
    pub fn check_ownership(&self) -> Result<()> {
        if !paths::is_local(self.data_path()) && !self.lease_is_due() {
            return Ok(());
        }
        self.confirm_ownership(true)
    }

    /// [`Self::check_ownership`] for a removal. Returns why files must stay, if this catalog may be a copy after all.
    pub fn removal_obstacle(&self) -> Result<Option<String>> {
        self.check_ownership()?;
        Ok(self.ownership.confirmed.lock().as_ref().and_then(|it| it.rival.as_ref()).map(|rival| {
            format!(
                "this server was promoted or restored from {rival}, which may still need its files. If this server has \
                 replaced it for good, attach once with TAKE_OVER"
            )
        }))
    }

    /// Makes a folder inside the data path, but never the data path itself.
    pub fn make_folder(&self, folder: &str) -> Result<()> {
        if !paths::is_local(folder) {
            return self.storage().create_dirs(folder);
        }
        self.storage().check_access(folder)?;
        if Path::new(folder).is_dir() {
            return Ok(());
        }
        self.check_ownership()?;
        self.storage().create_dirs(folder)?;
        sync_folders(folder, self.data_path())
    }

    /// Whether [`Self::check_ownership`] would send a request to an object store.
    pub(super) fn lease_is_due(&self) -> bool {
        !paths::is_local(self.data_path()) && self.ownership.age().is_none_or(|age| age >= LEASE)
    }

    /// Refuses a write early, at no cost once it has succeeded. A lake that has no owner yet gets this catalog.
    /// Must not be called inside a catalog transaction.
    pub(super) fn establish_ownership(&self) -> Result<()> {
        if self.ownership.age().is_none() {
            self.confirm_ownership(true)?;
        }
        let credentials = self.ownership.credentials();
        if !credentials.recorded {
            let owner = self.owner_id(&credentials);
            self.store().write(&[], &record_ownership(self.catalog_id(), owner))?;
            let recorded = Credentials { owner: Some(owner), recorded: true, ..credentials };
            self.ownership.confirmed.lock().iter_mut().for_each(|it| it.credentials = recorded.clone());
            self.ownership.observe(recorded);
        }
        Ok(())
    }

    /// The first writable attach of a lake that has no owner becomes it. If the storage cannot be reached yet, say for
    /// want of a secret, the first write tries again and reports what is wrong.
    pub(super) fn adopt_if_unowned(&self) {
        if !self.ownership.credentials().recorded && self.ensure_writable().is_ok() {
            let _ = self.establish_ownership();
        }
    }

    /// Reads the marker. With `update`, also writes to it what is new about this catalog's site.
    fn confirm_ownership(&self, update: bool) -> Result<()> {
        let (at, credentials) = (now(), self.ownership.credentials());
        let earlier = self.ownership.site();
        let site = match &earlier {
            Some(site) if site.stamp == credentials.stamp && self.store().folder().is_none() => site.clone(),
            _ => self.store().site()?,
        };
        if site.stamp != credentials.stamp {
            bail!(Conflict, "{} was restarted or replaced just now; try again", self.store().describe());
        }
        let (found, wanted) = self.judge_marker(&credentials, &site).inspect_err(|_| {
            self.ownership.confirmed.lock().take();
        })?;
        if !update {
            return Ok(());
        }
        // One more way to reach the same database is only worth noting, and only once: two containers that see one
        // folder at different paths must not take turns to rewrite the marker.
        let is_settled = found.as_ref().and_then(|marker| marker.home.as_ref()).is_some_and(|home| home.is_only(&site));
        if found.as_ref() != Some(&wanted) && !(is_settled && earlier.as_ref() == Some(&site)) {
            let written = wanted.write(&**self.storage(), self.data_path());
            if !is_settled {
                written?;
            }
        }
        let rival = wanted.home.as_ref().and_then(Home::rival).map(str::to_owned);
        *self.ownership.confirmed.lock() = Some(Confirmation { credentials, site, rival, at });
        Ok(())
    }

    /// The marker as it is, and as it should be. Fails unless the catalog at `site` is the owner.
    fn judge_marker(&self, credentials: &Credentials, site: &Site) -> Result<(Option<Marker>, Marker)> {
        let (data_path, path) = (self.data_path(), marker::path_in(self.data_path()));
        let marker = match marker::read(&**self.storage(), data_path)? {
            Found::Marker(marker) => *marker,
            Found::Nothing if !credentials.recorded && self.is_unmarked_data_path(credentials)? => {
                return Ok((None, self.new_marker(credentials, site)));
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
        if marker.owner != self.owner_id(credentials) {
            return Err(self.belongs_to_another_lake(data_path));
        }
        let home = match &marker.home {
            _ if marker.takeover != credentials.takeover => None,
            Some(home) => home.recognize(site).or_else(|| self.holds_its_data().then(|| Home::at(site))),
            None => Some(Home::at(site)),
        };
        if home.is_none() {
            bail!(
                Permission,
                "cannot write: this catalog does not own the data path {data_path}; the catalog in {} does. A copy \
                 of a catalog can only read. For a copy that writes, copy the files too, and attach with TAKE_OVER and \
                 their new DATA_PATH. Only if that catalog is gone for good, attach with TAKE_OVER alone: this one \
                 can then remove files that the other needs",
                marker.home.as_ref().map_or("another database", Home::address)
            );
        }
        Ok((Some(marker.clone()), Marker { home, ..marker }))
    }

    fn belongs_to_another_lake(&self, data_path: &str) -> Error {
        error!(
            InvalidInput,
            "{} names another catalog as the owner of {data_path}, so the files there are another lake's; put this \
             lake's files back, or attach with TAKE_OVER and the DATA_PATH where they are",
            marker::path_in(data_path)
        )
    }

    fn new_marker(&self, credentials: &Credentials, site: &Site) -> Marker {
        Marker {
            catalog: self.catalog_name().to_owned(),
            owner: self.owner_id(credentials),
            creator: None,
            takeover: credentials.takeover,
            home: Some(Home::at(site)),
        }
    }

    /// Processes that race to adopt a catalog without an id must agree on one.
    fn owner_id(&self, credentials: &Credentials) -> Uuid {
        let name = || format!("{} {}", self.catalog_name(), self.identity.created_at);
        credentials.owner.unwrap_or_else(|| Uuid::new_v5(&Uuid::NAMESPACE_OID, name().as_bytes()))
    }

    /// Whether the files are really inside the catalog's folder, so that a copy of the folder has its own.
    fn holds_its_data(&self) -> bool {
        let data = Path::new(self.data_path()).canonicalize().ok().filter(|_| paths::is_local(self.data_path()));
        self.store().folder().zip(data).is_some_and(|(folder, data)| data.starts_with(folder))
    }

    /// Whether a data path without a marker, such as the service leaves, is the real one and not an empty mount point.
    fn is_unmarked_data_path(&self, credentials: &Credentials) -> Result<bool> {
        let newest = self.store().query(sql!(
            "SELECT path FROM hog_data_file WHERE catalog_id = $1 AND end_snapshot IS NULL
             AND substr(path, 1, length($2)) = $2 ORDER BY data_file_id DESC LIMIT 1",
            self.catalog_id(),
            format!("{}/", self.stored_path(self.data_path()))
        ))?;
        Ok(match newest.column::<String>(0)?.pop() {
            Some(file) => self.storage().size(&self.absolute_path(&file))?.is_some(),
            None => credentials.owner.is_none() && exists(self.data_path()),
        })
    }

    /// Fails unless this catalog owns the data path, and no other lake's lies in or around it. Writes nothing.
    pub fn check_sole_ownership(&self) -> Result<()> {
        if let Some(marker) = marker::neighbour(&**self.storage(), self.data_path())? {
            return marker::overlaps(self.data_path(), &marker);
        }
        self.confirm_ownership(false)
    }

    /// Call between listing the files and the last look at which are registered. From then on no commit can register
    /// an unclaimed file begun before `cutoff`, in microseconds since the epoch.
    pub fn start_orphan_sweep(&self, cutoff: i64) -> Result<()> {
        self.ensure_writable()?;
        self.establish_ownership()?;
        self.check_sole_ownership()?;
        // A file begun after now is not in the sweep's listing, so a later cutoff need not hold up its commit.
        let raise = sql!(
            "UPDATE hoglake_catalog SET orphan_cutoff = $2
             WHERE catalog_id = $1 AND (orphan_cutoff IS NULL OR orphan_cutoff < $2)",
            self.catalog_id(),
            Cell::Time(cutoff.clamp(0, now()))
        );
        self.store().write(&[Lock::commit(self.catalog_id())], &[raise]).map(drop)
    }
}

/// An object store has no folders that could be missing.
fn exists(data_path: &str) -> bool {
    !paths::is_local(data_path) || Path::new(data_path).is_dir()
}

/// Records that the marker has been written.
pub(super) fn record_ownership(catalog: i64, owner: Uuid) -> [Statement; 2] {
    [
        sql!("INSERT INTO hoglake_catalog (catalog_id, owner) VALUES ($1, $2) ON CONFLICT DO NOTHING", catalog, owner),
        sql!("INSERT INTO hoglake_ownership (catalog_id) VALUES ($1) ON CONFLICT DO NOTHING", catalog),
    ]
}
