//! Reducing the stored changes of restores, reverts and merges to their net effect. Those end and register whole files,
//! whose rows may be mostly the same.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::visible::mark;
use crate::catalog::changes::Operation;
use crate::error::Result;
use crate::format::{SnapshotId, TableDef};
use crate::lake::read::{ChangeKind, Difference, Lake, ScanFile};

/// The snapshots that are an [`Operation::Restore`] or an [`Operation::Redefine`].
pub type Restores = BTreeMap<SnapshotId, Operation>;

/// Leaves out the rows that stayed where they were. It reads no data file.
pub fn without_unmoved(lake: &Lake, files: Vec<ScanFile>, restores: &Restores) -> Result<Vec<ScanFile>> {
    let mut plain = restores.iter().filter(|(_, operation)| **operation == Operation::Restore);
    plain
        .try_fold(files, |files, (at, _)| reduce(files, *at, |before, after| Difference::by_place(lake, before, after)))
}

/// Leaves out all rows that are unchanged, and marks the others that both sides have as updated.
pub fn net_changes(
    lake: &Lake,
    table: &Arc<TableDef>,
    files: Vec<ScanFile>,
    restores: &Restores,
) -> Result<Vec<ScanFile>> {
    restores.iter().try_fold(files, |files, (at, operation)| {
        // Whoever saw a column go must be given its values again, even where no file differs.
        let compare = if *operation == Operation::Redefine { Difference::by_id } else { Difference::between };
        reduce(files, *at, |before, after| compare(lake, table, before, after))
    })
}

fn reduce(
    mut files: Vec<ScanFile>,
    at: SnapshotId,
    compare: impl FnOnce(Vec<ScanFile>, Vec<ScanFile>) -> Result<Difference>,
) -> Result<Vec<ScanFile>> {
    let of_snapshot = files.extract_if(.., |file| file.snapshot == Some(at));
    let (before, after) = of_snapshot.partition(|file| file.change == Some(ChangeKind::Delete));
    let found = compare(before, after)?;
    let parts = [
        (found.removed(), ChangeKind::Delete),
        (found.postimages, ChangeKind::UpdatePostimage),
        (found.inserted, ChangeKind::Insert),
    ];
    files.extend(parts.into_iter().flat_map(|(part, kind)| part.into_iter().map(move |file| mark(file, kind, at))));
    Ok(files)
}
