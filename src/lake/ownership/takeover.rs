//! `ATTACH ... (TAKE_OVER)`: making this catalog the owner of a data path.

use std::time::Duration;

use uuid::Uuid;

use super::marker::{self, Found};
use super::relocation::Relocation;
use super::{Credentials, LEASE, exists, record_ownership};
use crate::error::Result;
use crate::lake::attach::check_service;
use crate::lake::query::sql;
use crate::lake::{Lake, Role, failpoint, paths};
use crate::store::Lock;
use crate::{bail, interrupt};

/// Allows for a write that passed its check just before the lease ended.
const MARGIN: Duration = Duration::from_secs(1);

impl Lake {
    /// With `moved_to`, the files are now in that data path, and this attachment must be opened again.
    ///
    /// The marker is replaced first. If the catalog then fails to commit, no catalog owns the path until the next
    /// `TAKE_OVER`.
    pub(in crate::lake) fn take_over(&self, moved_to: Option<&str>) -> Result<()> {
        let (storage, catalog) = (&**self.storage(), self.catalog_id());
        let data_path = moved_to.unwrap_or(self.data_path());
        check_service(self.store().flyway_version(), data_path)?;
        if !exists(data_path) {
            bail!(Io, "cannot take over {data_path}: there is no such folder. Mount it, or give the files' DATA_PATH");
        }
        let former = match marker::read(storage, data_path)? {
            Found::Marker(marker) if marker.owner != self.owner_id(&self.ownership.credentials()) => {
                return Err(self.belongs_to_another_lake(data_path));
            }
            Found::Marker(marker) => marker.home,
            Found::Nothing | Found::Damaged => None,
        };
        let relocation = moved_to.map(|path| Relocation::check(self, path)).transpose()?;
        let site = self.store().site()?;

        let mut tx = self.store().begin(&[Lock::commit(catalog)]);
        let state = self.read_state(&mut tx)?;
        state.fence(Role::Writer)?;
        if let Some(relocation) = relocation {
            relocation.apply(&mut tx, &state.head)?;
        }
        let takeover = Uuid::new_v4();
        let marker = self.new_marker(&Credentials { takeover: Some(takeover), ..self.ownership.credentials() }, &site);
        marker.write(storage, data_path)?;
        failpoint::hit("takeover.after_marker")?;
        let mut statements = record_ownership(catalog, marker.owner).to_vec();
        statements.push(sql!("UPDATE hoglake_ownership SET takeover = $2 WHERE catalog_id = $1", catalog, takeover));
        tx.commit(&statements)?.into_result()?;

        if !paths::is_local(data_path) && former.is_some_and(|home| !home.is_only(&site)) {
            interrupt::sleep(LEASE + MARGIN)?;
            // The former owner may have been noting a new address in the marker at the very moment.
            let is_ours =
                matches!(marker::read(storage, data_path)?, Found::Marker(now) if now.takeover == Some(takeover));
            if !is_ours {
                bail!(
                    Conflict,
                    "another catalog wrote the marker of {data_path} meanwhile; attach with TAKE_OVER again"
                );
            }
        }
        Ok(())
    }
}
