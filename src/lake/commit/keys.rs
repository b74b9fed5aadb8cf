//! Conflicts that only the values of keys can show. Finding them reads files.

use super::conflict::ConcurrentChanges;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::read::{Lake, Positions, RankedRow, ScanFile, TableChange};
use crate::lake::transaction::conflict;

/// Whether [`check`] has anything to compare.
pub fn may_clash(change: &TableChange, concurrent: &ConcurrentChanges, floor: SnapshotId) -> bool {
    may_uncover(change, concurrent) && !concurrent.suspects(floor).is_empty()
}

fn may_uncover(change: &TableChange, concurrent: &ConcurrentChanges) -> bool {
    let deletes_winners = !change.deletes.is_empty() && !change.deletes_only_duplicates;
    deletes_winners && change.def.dedup().is_some() && (concurrent.removed_duplicates() || concurrent.expired)
}

/// A row that others appended behind a winner shows once this transaction has deleted that winner. If a compaction has
/// removed such a row, the result would depend on when that ran.
pub fn check(lake: &Lake, change: &TableChange, concurrent: &ConcurrentChanges, floor: SnapshotId) -> Result<()> {
    if !may_clash(change, concurrent, floor) {
        return Ok(());
    }
    let whole = |file| ScanFile::new(lake, &std::sync::Arc::new(file), None, Vec::new());
    let arrived = concurrent.suspects(floor).into_iter().map(|row| whole(row.file.clone())).collect();
    let deleted = change.deletes.values().filter(|removal| removal.file.snapshot.is_some());
    let deleted = deleted.map(|it| ScanFile::new(lake, &it.file, Some(Positions::Known(it.rows.clone())), Vec::new()));
    let mut uncovers = false;
    let mut judge = |rows: &[RankedRow]| {
        let is_deleted = |row: &RankedRow| change.deletes.contains_key(&row.file);
        uncovers |= rows.last().is_some_and(is_deleted) && !rows.iter().all(is_deleted);
    };
    lake.key_engine()?.rank_by_key(&change.def, deleted.collect(), arrived, &mut judge)?;
    if uncovers {
        let what = "a compaction removed a new duplicate of a row that this transaction deletes or updates";
        return Err(conflict(&change.def, what));
    }
    Ok(())
}
