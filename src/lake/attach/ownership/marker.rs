//! The file that says which catalog owns a data path.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::home::Home;
use crate::error::Result;
use crate::lake::storage::{Storage, paths, sync_folders, write_whole};
use crate::{bail, error};

/// Its name, at the top of the data path.
pub const MARKER: &str = "hoglake-owner.json";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub catalog: String,
    /// Identifies the lake. Every copy of its catalog has the same one, in `hoglake_catalog`.
    pub owner: Uuid,
    /// Identifies the database that was creating the catalog. The marker is written first, and may outlive the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creator: Option<Uuid>,
    /// Repeats `hoglake_ownership.takeover`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takeover: Option<Uuid>,
    /// Which copy of the catalog is the owner. Format version 1 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<Home>,
}

/// What was found at the marker's path.
pub enum Found {
    Nothing,
    Damaged,
    Marker(Box<Marker>),
}

pub fn path_in(folder: &str) -> String {
    format!("{folder}/{MARKER}")
}

/// One request, if the marker is there.
pub fn read(storage: &dyn Storage, data_path: &str) -> Result<Found> {
    let path = path_in(data_path);
    match storage.read(&path) {
        Ok(text) => Ok(serde_json::from_slice(&text).map_or(Found::Damaged, Found::Marker)),
        Err(_) if storage.size(&path)?.is_none() => Ok(Found::Nothing),
        // It may have been written just now.
        Err(_) => Ok(serde_json::from_slice(&storage.read(&path)?).map_or(Found::Damaged, Found::Marker)),
    }
}

impl Marker {
    /// A reader sees the old marker or the new one, never a partial one. A local `data_path` must exist.
    pub fn write(&self, storage: &dyn Storage, data_path: &str) -> Result<()> {
        let path = path_in(data_path);
        let json =
            serde_json::to_vec(self).map_err(|cause| error!(Io, "cannot encode the ownership marker: {cause}"))?;
        write_whole(storage, &path, &json, (&format!("{MARKER}."), ""))?;
        sync_folders(&path, data_path)
    }

    /// Makes the data path of a new lake.
    pub fn create(&self, storage: &dyn Storage, data_path: &str) -> Result<()> {
        storage.create_dirs(data_path)?;
        // Distant parent folders may be inaccessible, in which case we did not create them either.
        let _ = sync_folders(data_path, "/");
        self.write(storage, data_path)
    }
}

pub fn remove(storage: &dyn Storage, data_path: &str) {
    let _ = storage.remove(&path_in(data_path));
}

/// The marker of another lake that is inside or above `data_path`.
pub fn neighbour(storage: &dyn Storage, data_path: &str) -> Result<Option<String>> {
    let found = storage.glob(&format!("{}/**/{MARKER}", paths::escape_glob(data_path)))?;
    let below = found.into_iter().map(|file| file.path).filter(|path| *path != path_in(data_path));
    // Lacking permission to list folders above the data path is common, and does not indicate another lake.
    let above = paths::ancestors(data_path).map(path_in).filter(|path| matches!(storage.size(path), Ok(Some(_))));
    Ok(below.chain(above).last())
}

/// Whether the marker is all that an attempt by `creator` left, when it died before committing its catalog.
fn is_left_over(storage: &dyn Storage, data_path: &str, creator: Uuid) -> Result<bool> {
    let text = storage.read(&path_in(data_path))?;
    let ours = text.is_empty() || serde_json::from_slice(&text).is_ok_and(|it: Marker| it.creator == Some(creator));
    Ok(ours && storage.glob(&format!("{}/data/**", paths::escape_glob(data_path)))?.is_empty())
}

/// Refuses a data path that overlaps another lake's. A `creator` has found that its database lacks the catalog.
pub fn check_free(storage: &dyn Storage, data_path: &str, creator: Option<Uuid>) -> Result<()> {
    let own = match (storage.size(&path_in(data_path))?, creator) {
        (None, _) => None,
        (Some(_), Some(creator)) if is_left_over(storage, data_path, creator)? => None,
        (Some(_), _) => Some(path_in(data_path)),
    };
    own.or(neighbour(storage, data_path)?).map_or(Ok(()), |marker| overlaps(data_path, &marker))
}

/// The error for a data path that contains, or is below, another lake's `marker`.
pub fn overlaps<T>(data_path: &str, marker: &str) -> Result<T> {
    bail!(
        InvalidInput,
        "the data path {data_path} overlaps the data path of another lake, which is marked by {marker}; choose a \
         separate DATA_PATH, or remove that file if its lake is gone"
    );
}
