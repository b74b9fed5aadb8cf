//! Creating and dropping pins with a commit: the tags, branches and exports that keep a snapshot through expiry.

use std::sync::Arc;

use crate::catalog::features::{self, Feature};
use crate::catalog::maintenance::expiry;
use crate::catalog::pins::{self, Pin, PinKind};
use crate::catalog::{Batch, Catalog, Query, branches, retention, snapshots, state};
use crate::error::{Error, Result};
use crate::format::{SnapshotId, TableDef};
use crate::lake::transaction::{CommitHook, HookWrites, Transaction, hook_writes};
use crate::{bail, error};

/// What a new pin keeps.
#[derive(Clone)]
pub enum Kept {
    /// The last snapshot that the commit makes.
    Commit,
    Snapshot(SnapshotId),
    /// Only the files of one table.
    Files(Arc<TableDef>, SnapshotId),
}

impl Kept {
    pub fn snapshot(&self) -> Option<SnapshotId> {
        match self {
            Self::Commit => None,
            Self::Snapshot(snapshot) | Self::Files(_, snapshot) => Some(*snapshot),
        }
    }
}

struct PinChange {
    kind: PinKind,
    name: String,
    /// `None` drops the pin.
    kept: Option<Kept>,
    /// Whether the transaction has dropped a pin of this name before.
    follows_drop: bool,
}

pub struct Pins<'a> {
    pub(in crate::lake) txn: &'a Transaction,
}

impl Pins<'_> {
    /// By name, as they are stored now, with this transaction's own changes.
    pub fn list(&self, kind: PinKind) -> Result<Vec<Pin>> {
        let head = self.txn.head()?;
        let mut pins = self.txn.lake.read(pins::list(self.txn.lake.catalog(), kind))?;
        for change in self.txn.hooks::<PinChange>().iter().filter(|change| change.kind == kind) {
            pins.retain(|pin| pin.name != change.name);
            pins.extend(change.kept.as_ref().map(|kept| {
                let snapshot = kept.snapshot().unwrap_or(SnapshotId(head.snapshot.0 + 1));
                Pin { kind, name: change.name.clone(), snapshot, table: None, created_at: head.read_at }
            }));
        }
        pins.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(pins)
    }

    pub fn find(&self, kind: PinKind, name: &str) -> Result<Option<Pin>> {
        Ok(self.list(kind)?.into_iter().find(|pin| pin.name == name))
    }

    pub fn create(&self, kind: PinKind, name: &str, kept: Kept) -> Result<()> {
        if self.find(kind, name)?.is_some() {
            return Err(taken(kind, name));
        }
        self.add(kind, name, Some(kept))
    }

    /// Returns the pin, unless there is none.
    pub fn drop(&self, kind: PinKind, name: &str) -> Result<Option<Pin>> {
        self.txn.lake.ensure_writable()?;
        self.find(kind, name)?.map(|pin| self.add(kind, name, None).map(|()| pin)).transpose()
    }

    fn add(&self, kind: PinKind, name: &str, kept: Option<Kept>) -> Result<()> {
        let follows_drop = self.txn.hooks::<PinChange>().iter().any(|it| it.kind == kind && it.name == name);
        self.txn.add_hook(Arc::new(PinChange { kind, name: name.to_owned(), kept, follows_drop }))
    }
}

fn taken(kind: PinKind, name: &str) -> Error {
    error!(Catalog, "{} '{name}' already exists; drop it first, or choose another name", kind.name())
}

impl CommitHook for PinChange {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        let snapshot = self.kept.as_ref().and_then(Kept::snapshot);
        let table = if let Some(Kept::Files(table, _)) = &self.kept { Some(table.clone()) } else { None };
        let reads = (
            state::floor(catalog),
            pins::find(catalog, self.kind, &self.name).unless(self.follows_drop),
            snapshot.map(|snapshot| snapshots::readable(catalog, snapshot)),
            table.as_ref().zip(snapshot).map(|(table, snapshot)| retention::of_files(catalog, table, snapshot)),
        );
        reads.into_query().map(move |(floor, holder, row, _)| {
            hook_writes(move |catalog, _| {
                let (kind, name) = (self.kind, self.name.as_str());
                let write = match (&self.kept, row) {
                    (None, _) => {
                        let of_branch = branches::mark_dropped(catalog, name).unless(kind != PinKind::Branch);
                        return Ok(pins::delete(catalog, kind, name).then(of_branch));
                    }
                    _ if holder.is_some() => return Err(taken(kind, name)),
                    (_, None) => pins::insert_at_head(catalog, kind, name),
                    (_, Some(Some(row))) => pins::insert(catalog, kind, name, table.map(|table| table.id), &row),
                    (_, Some(None)) => {
                        bail!(Conflict, "the snapshot for {} '{name}' has expired meanwhile; {floor}", kind.name())
                    }
                };
                Ok(write.then(features::require(catalog, Feature::Pins)))
            })
        })
    }
}

/// Makes the commit delete the definitions that only its dropped pins kept. That comes after all other changes of pins,
/// as a new one may be at the same snapshot.
pub fn before_commit(txn: &Transaction) -> Result<()> {
    struct Release;
    impl CommitHook for Release {
        fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
            state::floor(catalog)
                .map(|floor| hook_writes(move |catalog, _| Ok(expiry::release_unpinned(catalog, floor.snapshot))))
        }
    }
    match txn.hooks::<PinChange>().iter().any(|change| change.kept.is_none()) {
        true => txn.add_hook(Arc::new(Release)),
        false => Ok(()),
    }
}
