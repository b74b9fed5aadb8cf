//! Pointing a catalog at a data path that its files were moved or copied to.

use std::collections::HashMap;

use super::marker;
use crate::catalog::ownership::{Move, StoredFile};
use crate::catalog::registry::Identity;
use crate::catalog::{Batch, Catalog, CatalogId, Query, WriteTx, branches, inline, ownership, registry};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::attach::attachment::Attachment;
use crate::lake::storage::paths;
use crate::{bail, error};

/// A move whose files have been found at their destination.
pub struct Relocation<'a> {
    lake: &'a Attachment,
    to: &'a str,
    /// The newest snapshot whose files were looked for, and the same for each branch.
    checked: SnapshotId,
    branches: Vec<(CatalogId, SnapshotId)>,
    /// [`inline::counts`] at that time. They change if bytes move to storage, which makes no snapshot.
    inline_counts: (i64, i64),
    /// Paths that refer to a file of the old data path in a non-canonical form, each with its new path.
    respelled: Vec<(String, String)>,
}

impl<'a> Relocation<'a> {
    /// Fails unless `to` has each file of the data path that a retained snapshot reads, at its recorded size.
    pub fn check(lake: &'a Attachment, to: &'a str, checked: SnapshotId) -> Result<Self> {
        let (storage, catalog) = (&**lake.storage(), lake.catalog());
        if let Some(marker) = marker::neighbour(storage, to)? {
            return marker::overlaps(to, &marker);
        }
        let (inline_counts, branches) = catalog.read((inline::counts(catalog), branch_heads(catalog)))?;
        let family = branches.iter().map(|(id, _)| catalog.relative(*id)).chain([catalog]);
        let files = catalog.read(Vec::from_iter(family.map(ownership::all_files)))?;
        let listed = storage.glob(&format!("{}/**/*", paths::escape_glob(to)))?;
        let sizes: HashMap<_, _> = listed.into_iter().map(|file| (file.path, file.size)).collect();
        let (old_root, old_prefix) = (paths::identity(lake.data_path()), prefix(lake, lake.data_path()));
        let mut respelled = Vec::new();
        for (StoredFile { path: stored, size, is_live }, is_retained) in files.into_iter().flatten() {
            let old = lake.absolute_path(&stored);
            let new = match stored.strip_prefix(&old_prefix) {
                Some(rest) => format!("{to}/{rest}"),
                None => {
                    let place = paths::identity(&old);
                    let Some(rest) = paths::below(&old_root, &place) else { continue };
                    respelled.push((stored, format!("{}{rest}", prefix(lake, to))));
                    format!("{to}/{rest}")
                }
            };
            // A file that only past snapshots read need not be at the destination if it was lost before the move.
            let is_needed = || is_live || is_retained && matches!(storage.size(&old), Ok(Some(_)));
            let found = sizes.get(&new).copied().map_or_else(|| storage.size(&new), |size| Ok(Some(size)))?;
            let fault = match (found, size) {
                (None, _) => Some("is missing".to_owned()),
                (Some(found), Some(size)) if found != size => Some(format!("has {found} bytes, not {size}")),
                _ => None,
            };
            if let Some(fault) = fault.filter(|_| is_needed()) {
                bail!(Io, "cannot take over {to}: {new} {fault}. Copy all of {} there first", lake.data_path());
            }
        }
        Ok(Self { lake, to, checked, branches, inline_counts, respelled })
    }

    /// Rewrites the paths, in a transaction that holds the commit lock and has found `head`.
    pub fn apply(self, tx: &mut WriteTx, head: SnapshotId) -> Result<()> {
        let Self { lake, to, .. } = self;
        let catalog = lake.catalog();
        let (inline_counts, branches) = (inline::counts(catalog), branch_heads(catalog)).run(tx)?;
        if head != self.checked || inline_counts != self.inline_counts || branches != self.branches {
            return Err(error!(Conflict, "cannot take over {to} while others write to the lake; stop them, and retry"));
        }
        let others = registry::all().run(tx)?.into_iter().filter(|other| other.catalog_id != lake.identity.catalog_id);
        for Identity { name, stored_data_path: path, .. } in others {
            if paths::overlap(&lake.absolute_path(&path), to) {
                bail!(
                    InvalidInput,
                    "the data path {to} overlaps {path} of the catalog '{name}'; choose a separate one"
                );
            }
        }
        let canonical = |path| format!("{}/", lake.stored_path(&paths::identity(path)));
        let change = Move {
            prefix: (prefix(lake, lake.data_path()), prefix(lake, to)),
            canonical_prefix: (canonical(lake.data_path()), canonical(to)),
            files: self.respelled,
        };
        let family = branches.iter().map(|(id, _)| catalog.relative(*id)).chain([catalog]);
        family.map(|member| ownership::move_data_path(member, &change)).collect::<Query<()>>().run(tx)
    }
}

fn branch_heads(catalog: Catalog) -> Query<Vec<(CatalogId, SnapshotId)>> {
    branches::all(catalog).map(|all| all.into_iter().map(|(branch, identity)| (identity.id(), branch.head)).collect())
}

/// What the stored paths of the files in `data_path` begin with.
fn prefix(lake: &Attachment, data_path: &str) -> String {
    let is_current = data_path == lake.data_path();
    let stored =
        if is_current { lake.stored_path(data_path) } else { paths::portable(lake.store().folder(), data_path) };
    format!("{stored}/")
}
