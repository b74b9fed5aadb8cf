//! Pointing a catalog at a data path that its files were moved or copied to.

use std::collections::HashMap;

use super::marker;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::query::sql;
use crate::lake::{Head, Lake, paths};
use crate::store::WriteTx;
use crate::{bail, error};

/// The columns that hold stored paths.
const PATH_COLUMNS: &[(&str, &str)] = &[
    ("hog_data_file", "path"),
    ("hog_delete_file", "path"),
    ("hog_file_removal", "path"),
    ("hog_upload", "path"),
    ("hog_upload", "prefix"),
    ("hog_table_creation", "write_path"),
    ("hoglake_kept_file", "path"),
];

/// A move whose files have been found at their destination.
pub(super) struct Relocation<'a> {
    lake: &'a Lake,
    to: &'a str,
    /// The newest snapshot whose files were looked for.
    checked: SnapshotId,
    /// Paths that reach a file of the old data path in another way than the lake spells it, with their new ones.
    respelled: Vec<(String, String)>,
}

impl<'a> Relocation<'a> {
    /// Fails unless `to` has each file of the data path that a retained snapshot reads, at its recorded size.
    pub fn check(lake: &'a Lake, to: &'a str) -> Result<Self> {
        let (storage, catalog) = (&**lake.storage(), lake.catalog_id());
        if let Some(marker) = marker::neighbour(storage, to)? {
            return marker::overlaps(to, &marker);
        }
        let checked = lake.head()?.snapshot;
        let listed = storage.glob(&format!("{}/**/*", paths::escape_glob(to)))?;
        let sizes: HashMap<_, _> = listed.into_iter().map(|file| (file.path, file.size)).collect();
        let (old_root, old_prefix) = (paths::identity(lake.data_path()), prefix(lake, lake.data_path()));
        let mut respelled = Vec::new();
        for table in ["hog_data_file", "hog_delete_file"] {
            let text = format!(
                "SELECT f.path, f.file_size_bytes, coalesce(f.end_snapshot, t.dropped_snapshot), c.earliest_snapshot_id
                 FROM {table} f JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = f.table_id
                 JOIN hog_catalog c ON c.catalog_id = $1 WHERE f.catalog_id = $1"
            );
            for row in &lake.query(sql!(text, catalog))? {
                let (stored, size, end, floor): (String, u64, Option<i64>, i64) =
                    (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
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
                // A file that only history reads need not arrive if it was lost before the move.
                let is_needed = |end| end > floor && matches!(storage.size(&old), Ok(Some(_)));
                let found = sizes.get(&new).copied().map_or_else(|| storage.size(&new), |size| Ok(Some(size)))?;
                if found != Some(size) && end.is_none_or(is_needed) {
                    let fault = found.map_or("is missing".to_owned(), |found| format!("has {found} bytes, not {size}"));
                    bail!(Io, "cannot take over {to}: {new} {fault}. Copy all of {} there first", lake.data_path());
                }
            }
        }
        Ok(Self { lake, to, checked, respelled })
    }

    /// Rewrites the paths, in a transaction that holds the commit lock and has found `head`.
    pub fn apply(self, tx: &mut WriteTx, head: &Head) -> Result<()> {
        let Self { lake, to, .. } = self;
        let catalog = lake.catalog_id();
        if head.snapshot != self.checked {
            return Err(error!(Conflict, "cannot take over {to} while others write to the lake; stop them, and retry"));
        }
        let others = tx.query(sql!("SELECT name, data_path FROM hog_catalog WHERE catalog_id <> $1", catalog))?;
        for row in &others {
            let (name, path): (String, String) = (row.get(0)?, row.get(1)?);
            if paths::overlap(&lake.absolute_path(&path), to) {
                bail!(
                    InvalidInput,
                    "the data path {to} overlaps {path} of the catalog '{name}'; choose a separate one"
                );
            }
        }
        let (old, new) = (prefix(lake, lake.data_path()), prefix(lake, to));
        let replace_prefix = |table: &str, column: &str, old: &str, new: &str| {
            let text = format!(
                "UPDATE {table} SET {column} = $3 || substr({column}, length($2) + 1)
                 WHERE catalog_id = $1 AND substr({column}, 1, length($2)) = $2"
            );
            sql!(text, catalog, old, new)
        };
        let mut statements: Vec<_> =
            PATH_COLUMNS.iter().map(|(table, column)| replace_prefix(table, column, &old, &new)).collect();
        let places = [lake.data_path(), to].map(|path| format!("{}/", lake.stored_path(&paths::identity(path))));
        statements.push(replace_prefix("hoglake_addition", "place", &places[0], &places[1]));
        for (from, to) in &self.respelled {
            statements.extend(["hog_data_file", "hog_delete_file"].map(|table| {
                sql!(format!("UPDATE {table} SET path = $3 WHERE catalog_id = $1 AND path = $2"), catalog, from, to)
            }));
        }
        let data_path = new.trim_end_matches('/');
        statements.push(sql!("UPDATE hog_catalog SET data_path = $2 WHERE catalog_id = $1", catalog, data_path));
        tx.run(&statements).map(drop)
    }
}

/// What the stored paths of the files in `data_path` begin with.
fn prefix(lake: &Lake, data_path: &str) -> String {
    let is_current = data_path == lake.data_path();
    let stored =
        if is_current { lake.stored_path(data_path) } else { paths::portable(lake.store().folder(), data_path) };
    format!("{stored}/")
}
