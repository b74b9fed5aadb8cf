//! Loading and storing what is kept about views.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Serialize;

use super::metadata::{Basis, DatedMetadata, Details, Metadata, Object, Record};
use crate::catalog::derived::views::{self, NewMetadata, StoredView};
use crate::catalog::{Catalog, Query};
use crate::error;
use crate::error::Result;
use crate::format::{SnapshotId, ViewId};
use crate::lake::{CommitContext, CommitHook, Head, HookWrites, Transaction, hook_writes, is_provisional};

/// The records of those views that have one, as `txn` sees them.
pub fn load(txn: &Transaction, ids: impl Iterator<Item = ViewId>) -> Result<HashMap<ViewId, Arc<Record>>> {
    let (lake, committed) = (txn.lake(), Vec::from_iter(ids.filter(|id| !is_provisional(id.0))));
    let stored = lake.read(views::load(lake.catalog(), &committed, txn.snapshot()?))?;
    let pending = txn.hooks::<NewRow>().into_iter().map(|row| (row.view, row.record.clone()));
    Ok(stored.into_iter().map(|(id, stored)| (id, Arc::new(parse(stored)))).chain(pending).collect())
}

fn parse(stored: StoredView) -> Record {
    let details = serde_json::from_str(&stored.details)
        .map_err(|cause| error!(Io, "its row in hoglake_view is damaged ({cause}); create the view again"));
    // Metadata that cannot be read is derived again.
    let derived = stored.metadata.and_then(|json| serde_json::from_str(&json).ok());
    let undisturbed = stored.sources_unchanged.unwrap_or(false);
    let basis = stored.schema_version.map(|schema_version| Basis::Stored { schema_version, undisturbed });
    let stamp = derived.zip(basis).filter(|_| details.is_ok()).map(|(derived, basis)| DatedMetadata { derived, basis });
    Record { details, stamp }
}

/// Stores metadata that was derived at `snapshot`.
pub fn store(
    catalog: Catalog,
    view: ViewId,
    derived: &Metadata,
    snapshot: SnapshotId,
    schema_version: i64,
) -> Result<Query<()>> {
    let (json, default_details) = (to_json(derived)?, to_json(&Details::default())?);
    let new = NewMetadata { json, sources: derived.tables().collect(), snapshot, schema_version, default_details };
    Ok(views::store_metadata(catalog, view, new))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(Io, "cannot encode a view's row: {cause}"))
}

/// Puts the record of a view that `txn` has made into its commit.
pub fn insert(txn: &Transaction, view: ViewId, record: Arc<Record>) -> Result<()> {
    txn.add_hook(Arc::new(NewRow { view, record, read: txn.head()?, holds: false.into() }))
}

/// Finds out which new views' metadata is still right at the end of the transaction. The others commit without any.
pub fn before_commit(txn: &Transaction) {
    for row in txn.hooks::<NewRow>() {
        row.holds.store(row.record.stamp.as_ref().is_some_and(|stamp| stamp.holds(txn).unwrap_or(false)), Relaxed);
    }
}

struct NewRow {
    view: ViewId,
    record: Arc<Record>,
    /// What the transaction read.
    read: Head,
    holds: AtomicBool,
}

impl NewRow {
    fn writes(&self, catalog: Catalog, commit: &CommitContext) -> Result<Query<()>> {
        let (Some(view), Ok(details)) = (commit.view_id(self.view), &self.record.details) else {
            return Ok(Query::ready(()));
        };
        let row = views::insert(catalog, view, to_json(details)?);
        let stamp = self.record.stamp.as_ref().filter(|_| self.holds.load(Relaxed));
        let Some(derived) = stamp.and_then(|stamp| with_final_ids(&stamp.derived, commit)) else { return Ok(row) };
        // A concurrent commit may have changed a source. That is detected as long as the metadata records the snapshot
        // that was read.
        let (snapshot, version) = match commit.head == self.read.snapshot {
            true => (commit.snapshot, commit.schema_version),
            false => (self.read.snapshot, self.read.schema_version),
        };
        Ok(row.then(store(catalog, view, &derived, snapshot, version)?))
    }
}

impl CommitHook for NewRow {
    fn prepare(self: Arc<Self>, _: Catalog) -> Query<HookWrites> {
        Query::ready(hook_writes(move |catalog, commit| self.writes(catalog, commit)))
    }
}

fn with_final_ids(derived: &Metadata, commit: &CommitContext) -> Option<Metadata> {
    let mut derived = derived.clone();
    for dependency in &mut derived.dependencies {
        dependency.object = match dependency.object {
            Object::Table(id) => Object::Table(commit.table_id(id)?),
            Object::View(id) => Object::View(commit.view_id(id)?),
            Object::Missing => Object::Missing,
        };
    }
    Some(derived)
}
