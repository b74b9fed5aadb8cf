//! What a lake does differently on a branch. A table that the branch has not written is inherited: the rows of its files
//! are those that the root catalog had at the fork. They keep their ids when they are copied, so a cached list stays valid.

use std::sync::Arc;

use super::lake::Lake;
use crate::bail;
use crate::catalog::pins::{self, PinKind};
use crate::catalog::{Batch, Catalog, Lock, Query, branches, retention};
use crate::error::Result;
use crate::format::{SnapshotId, TableDef, TableId};
use crate::lake::attach::{Opened, Settings, open_branch};
use crate::lake::ids::is_provisional;

impl Lake {
    /// One of this lake's branches, with a cache of its own. `None` if it has never been attached for writing.
    pub fn branch(&self, name: &str) -> Result<Option<Arc<Self>>> {
        let Opened::Catalog(branch) = open_branch(&self.attachment, name, false)? else { return Ok(None) };
        let cache_size = self.cache.lock().budget;
        Ok(Some(Arc::new(Self::new(branch, Settings { cache_size, ..Settings::default() }))))
    }

    /// Fails unless the branch `name` is still equal to its `fork`.
    pub(super) fn check_unwritten(&self, name: &str, fork: SnapshotId) -> Result<()> {
        let catalog = self.catalog();
        let (pin, found) = self.read((pins::find(catalog, PinKind::Branch, name), branches::find(catalog, name)))?;
        if pin.is_none_or(|pin| pin.snapshot != fork) || found.is_some_and(|(branch, _)| branch.head != fork) {
            bail!(
                Catalog,
                "the branch '{name}' has been dropped, or written for the first time, since it was attached read-only; \
                 detach it and attach it again"
            );
        }
        Ok(())
    }

    /// Whether the table is inherited now. It sends nothing if it is known not to be.
    pub fn inherited_query(&self, table: TableId) -> Query<bool> {
        let is_own =
            self.fork.is_none() || is_provisional(table.0) || self.cache.lock().inherited.get(&table) == Some(&false);
        branches::inherited(self.catalog(), Some(&[table])).map(|found| !found.is_empty()).unless(is_own)
    }

    pub(super) fn note_inherited(&self, table: TableId, is_inherited: bool) {
        if self.fork.is_some() {
            *self.cache.lock().inherited.entry(table).or_insert(true) &= is_inherited;
        }
    }

    /// The catalog that has the rows of the files which were listed for `table` at `snapshot`, and its own number for
    /// that snapshot.
    pub(in crate::lake) fn home_of(&self, table: TableId, snapshot: SnapshotId) -> (Catalog<'_>, SnapshotId) {
        match self.fork.as_ref().filter(|_| self.cache.lock().inherited.get(&table) == Some(&true)) {
            Some(fork) => (self.catalog().root(), fork.snapshot),
            None => (self.catalog(), snapshot),
        }
    }

    pub(in crate::lake) fn catalog_of(&self, table: TableId) -> Catalog<'_> {
        self.home_of(table, SnapshotId(0)).0
    }

    /// Gives a branch its own rows for the table's files. Call it before anything writes about them.
    pub fn adopt(&self, table: &TableDef) -> Result<()> {
        let (Some(fork), catalog) = (&self.fork, self.catalog()) else { return Ok(()) };
        if self.read(self.inherited_query(table.id))? {
            let mut tx = catalog.begin(&[Lock::Branching]);
            if branches::end_inheritance(catalog, table.id).run(&mut tx)? {
                retention::of_files(catalog.root(), table, fork.snapshot).run(&mut tx)?;
                branches::copy_files(catalog, table.id, fork.snapshot).commit(tx)?.into_result()?;
            }
        }
        self.note_inherited(table.id, false);
        Ok(())
    }
}
