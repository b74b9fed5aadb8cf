//! `ATTACH ... (TAKE_OVER)`: making this catalog the owner of a data path.

use std::time::Duration;

use uuid::Uuid;

use super::check::{LEASE, Ownership, data_path_exists};
use super::marker;
use super::marker::{Found, Marker};
use super::relocation::Relocation;
use crate::catalog::features::Role;
use crate::catalog::site::Site;
use crate::catalog::{Batch, Lock, ownership};
use crate::error::Result;
use crate::lake::attach::attachment::check_features;
use crate::lake::attach::service;
use crate::lake::failpoint;
use crate::lake::storage::paths;
use crate::{bail, interrupt};

/// Allows for a write that passed its check just before the lease ended.
const MARGIN: Duration = Duration::from_secs(1);

/// With `moved_to`, the files are now in that data path, and the attachment must be opened again.
///
/// The marker is replaced first. If the catalog then fails to commit, no catalog owns the path until the next
/// `TAKE_OVER`.
pub fn take_over(owner: &Ownership, moved_to: Option<&str>) -> Result<()> {
    let lake = &*owner.lake;
    let (storage, catalog) = (&**lake.storage(), lake.catalog());
    let before = lake.read_state(&mut { catalog })?;
    owner.observe(&before);
    let data_path = moved_to.unwrap_or(lake.data_path());
    service::check_lake(lake.store().flyway_version(), data_path)?;
    if !data_path_exists(data_path) {
        bail!(Io, "cannot take over {data_path}: there is no such folder. Mount it, or give the files' DATA_PATH");
    }
    let former = match marker::read(storage, data_path)? {
        Found::Marker(marker) if marker.owner != owner.owner_id(&owner.proof()) => {
            return Err(owner.belongs_to_another_lake(data_path));
        }
        Found::Marker(marker) => marker.home,
        Found::Nothing | Found::Damaged => None,
    };
    let relocation = moved_to.map(|path| Relocation::check(lake, path, before.counters.head)).transpose()?;
    let site = Site::of(lake.store())?;

    let mut tx = catalog.begin(&[Lock::Commit, Lock::Branching]);
    let state = lake.read_state(&mut tx)?;
    check_features(&state, Role::Writer)?;
    owner.observe(&state);
    if let Some(relocation) = relocation {
        relocation.apply(&mut tx, state.counters.head)?;
    }
    let takeover = Uuid::new_v4();
    let marker = Marker { takeover: Some(takeover), ..owner.new_marker(&owner.proof(), &site) };
    marker.write(storage, data_path)?;
    failpoint::hit("takeover.after_marker")?;
    ownership::record(catalog, marker.owner)
        .then(ownership::set_takeover(catalog, takeover))
        .commit(tx)?
        .into_result()?;

    if !paths::is_local(data_path) && former.is_some_and(|home| !home.is_only(&site)) {
        interrupt::sleep(LEASE + MARGIN)?;
        // The former owner may have been writing a new address to the marker at the same moment.
        let is_ours = matches!(marker::read(storage, data_path)?, Found::Marker(now) if now.takeover == Some(takeover));
        if !is_ours {
            bail!(
                Conflict,
                "another catalog wrote the ownership marker of {data_path} at the same time; attach with TAKE_OVER \
                 again"
            );
        }
    }
    Ok(())
}
