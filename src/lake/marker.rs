//! The file that says which catalog owns a data path, so that no lake takes another's files for orphans.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::query::sql;
use super::storage::{sync_files, sync_folders};
use super::{Lake, Storage, paths};
use crate::error::Result;
use crate::store::{Cell, Lock};
use crate::{bail, error};

/// Its name, at the top of the data path.
pub const MARKER: &str = "hoglake-owner.json";

#[derive(Serialize, Deserialize)]
struct Marker {
    catalog: String,
    owner: Uuid,
    /// Stands for the database that was creating the catalog. The marker is written first, and may outlive the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    creator: Option<Uuid>,
}

fn path_in(folder: &str) -> String {
    format!("{folder}/{MARKER}")
}

/// The markers of other lakes that `data_path` holds or lies in.
fn neighbours(storage: &dyn Storage, data_path: &str) -> Result<Vec<String>> {
    let mut found: Vec<_> = storage.glob(&format!("{}/**/{MARKER}", paths::escape_glob(data_path)))?;
    found.retain(|file| file.path != path_in(data_path));
    // Having no right to look above the data path is common, and no sign of a neighbour.
    let above = paths::ancestors(data_path).map(path_in).filter(|path| matches!(storage.size(path), Ok(Some(_))));
    Ok(found.into_iter().map(|file| file.path).chain(above).collect())
}

/// Whether the marker is all that an attempt by `creator` left, when it died before committing its catalog.
fn is_left_over(storage: &dyn Storage, data_path: &str, creator: Uuid) -> Result<bool> {
    let text = storage.read(&path_in(data_path))?;
    let ours = text.is_empty() || serde_json::from_slice(&text).is_ok_and(|it: Marker| it.creator == Some(creator));
    Ok(ours && storage.glob(&format!("{}/data/**", paths::escape_glob(data_path)))?.is_empty())
}

/// Refuses a data path that overlaps another lake's. A `creator` has found that its database lacks the catalog.
pub(super) fn check_free(storage: &dyn Storage, data_path: &str, creator: Option<Uuid>) -> Result<()> {
    let own = match (storage.size(&path_in(data_path))?, creator) {
        (None, _) => None,
        (Some(_), Some(creator)) if is_left_over(storage, data_path, creator)? => None,
        (Some(_), _) => Some(path_in(data_path)),
    };
    if let Some(marker) = own.or(neighbours(storage, data_path)?.pop()) {
        bail!(
            InvalidInput,
            "the data path {data_path} overlaps that of another lake, as {marker} shows; choose a separate DATA_PATH, \
             or remove that file if its lake is gone"
        );
    }
    Ok(())
}

pub(super) fn write(
    storage: &dyn Storage,
    data_path: &str,
    catalog: &str,
    owner: Uuid,
    creator: Option<Uuid>,
) -> Result<()> {
    let (path, marker) = (path_in(data_path), Marker { catalog: catalog.to_owned(), owner, creator });
    let json = serde_json::to_vec(&marker).map_err(|cause| error!(Io, "cannot describe the catalog: {cause}"))?;
    storage.create_dirs(data_path)?;
    storage.write(&path, &json)?;
    // Folders far above may be closed to us, and were then not made by us either.
    let _ = sync_folders(data_path, "/");
    sync_files([path.as_str()])
}

pub(super) fn remove(storage: &dyn Storage, data_path: &str) {
    let _ = storage.remove(&path_in(data_path));
}

impl Lake {
    /// Fails unless the data path belongs to this catalog and overlaps no other lake's. A path without a marker,
    /// such as the service leaves, gets ours.
    pub fn verify_ownership(&self) -> Result<()> {
        self.ensure_writable()?;
        let owner = self.owner()?;
        if self.is_marked(Some(owner))? {
            return Ok(());
        }
        write(&**self.storage(), self.data_path(), self.catalog_name(), owner, None)
    }

    /// [`Self::verify_ownership`] without writing anything.
    pub fn check_ownership(&self) -> Result<()> {
        let mut owner = None;
        if self.has_extensions() {
            let stored = sql!("SELECT owner FROM hoglake_catalog WHERE catalog_id = $1", self.catalog_id());
            owner = self.store().query(stored)?.column(0)?.pop();
        }
        self.is_marked(owner).map(drop)
    }

    /// Whether the data path has a marker. Fails if that, or one around it, is not `owner`'s.
    fn is_marked(&self, owner: Option<Uuid>) -> Result<bool> {
        let (storage, data_path) = (&**self.storage(), self.data_path());
        let path = path_in(data_path);
        if let Some(marker) = neighbours(storage, data_path)?.pop() {
            bail!(InvalidInput, "the data path {data_path} overlaps that of another lake, as {marker} shows");
        }
        if storage.size(&path)?.is_none() {
            return Ok(false);
        }
        match serde_json::from_slice::<Marker>(&storage.read(&path)?) {
            Ok(marker) if Some(marker.owner) == owner => Ok(true),
            _ => bail!(
                InvalidInput,
                "{path} names another catalog as the owner of {data_path}, so its files may not be ours"
            ),
        }
    }

    /// Call between listing the files and the last look at which are registered. From then on no commit can register
    /// an unclaimed file begun before `cutoff`, in microseconds since the epoch.
    pub fn start_orphan_sweep(&self, cutoff: i64) -> Result<()> {
        self.verify_ownership()?;
        // A file begun after now is not in the sweep's listing, so a later cutoff need not hold up its commit.
        let raise = sql!(
            "UPDATE hoglake_catalog SET orphan_cutoff = $2
             WHERE catalog_id = $1 AND (orphan_cutoff IS NULL OR orphan_cutoff < $2)",
            self.catalog_id(),
            Cell::Time(cutoff.clamp(0, super::query::now()))
        );
        self.store().write(&[Lock::commit(self.catalog_id())], &[raise]).map(drop)
    }

    fn owner(&self) -> Result<Uuid> {
        let claim = sql!(
            "INSERT INTO hoglake_catalog (catalog_id, owner) VALUES ($1, $2)
             ON CONFLICT (catalog_id) DO UPDATE SET owner = hoglake_catalog.owner RETURNING owner",
            self.catalog_id(),
            Uuid::new_v4()
        );
        self.store().write(&[], &[claim])?.pop().unwrap_or_default().one()?.get(0)
    }
}
