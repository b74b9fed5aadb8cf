//! Conflicts that only the values of keys can show. Finding them reads files.

use std::sync::Arc;

use super::conflict::ConcurrentChanges;
use crate::error::Result;
use crate::format::{ColumnBounds, ColumnStats, Extents, FieldId, SnapshotId};
use crate::lake::ids::is_provisional;
use crate::lake::read::{FileRow, Lake, NewKeys, Positions, RankedRow, ScanFile, TableChange};
use crate::lake::transaction::conflict;

/// Whether [`check`] has anything to compare.
pub fn may_clash(change: &TableChange, concurrent: &ConcurrentChanges, floor: SnapshotId) -> bool {
    let arrived = concurrent.suspects(floor);
    may_uncover(change, concurrent) && !arrived.is_empty()
        || change.def.keys().any(|(_, key)| !overlapping(change, key, &arrived).is_empty())
}

pub fn check(lake: &Lake, change: &TableChange, concurrent: &ConcurrentChanges, floor: SnapshotId) -> Result<()> {
    let arrived = concurrent.suspects(floor);
    let listed = |rows: &[&FileRow]| {
        Vec::from_iter(rows.iter().map(|row| ScanFile::live(lake, &Arc::new(row.file.clone()), Some(change))))
    };
    let ours: Vec<_> = change.appended.iter().map(|new| ScanFile::live(lake, &new.file, Some(change))).collect();
    if may_uncover(change, concurrent) && !arrived.is_empty() {
        check_uncovered(lake, change, [listed(&arrived), ours.clone()].concat())?;
    }
    for (_, key) in change.def.keys() {
        let theirs = listed(&overlapping(change, key, &arrived));
        if !theirs.is_empty()
            && let Some(value) = NewKeys::read(lake, &change.def, key, &ours)?.clash(theirs)?
        {
            return Err(conflict(&change.def, format_args!("another transaction wrote the duplicate key \"{value}\"")));
        }
    }
    Ok(())
}

/// Those of `arrived` whose bounds allow a key of the rows that `change` adds.
fn overlapping<'a>(change: &TableChange, key: &[FieldId], arrived: &[&'a FileRow]) -> Vec<&'a FileRow> {
    let mut kept = arrived.to_vec();
    for field in key.iter().filter_map(|id| change.def.field(*id)) {
        let extent = |stats: &[ColumnStats]| {
            let mut bounds = ColumnBounds::new(field);
            bounds.push(stats.iter().find(|stats| stats.field == field.id));
            bounds.extent(0)
        };
        let ours: Extents = change.appended.iter().map(|new| extent(&new.stats)).collect();
        kept.retain(|row| ours.meets(&extent(&row.stats)));
    }
    kept
}

fn may_uncover(change: &TableChange, concurrent: &ConcurrentChanges) -> bool {
    let deletes_winners = !change.deletes.is_empty() && !change.deletes_only_duplicates;
    deletes_winners && change.def.dedup().is_some() && (concurrent.removed_duplicates() || concurrent.expired)
}

/// A row that others appended behind a winner shows once this transaction has deleted that winner. If a compaction has
/// removed such a row, the result would depend on when that ran. `others` are the rows that have been
/// added, by others and by this transaction.
fn check_uncovered(lake: &Lake, change: &TableChange, others: Vec<ScanFile>) -> Result<()> {
    let deleted = change.deletes.values().filter(|removal| removal.file.snapshot.is_some());
    let deleted = deleted.map(|it| ScanFile::new(lake, &it.file, Some(Positions::Known(it.rows.clone())), Vec::new()));
    let mut uncovers = false;
    let mut judge = |rows: &[RankedRow]| {
        let is_ours = |row: &RankedRow| is_provisional(row.file.0);
        let Some(winner) = rows.iter().rfind(|row| is_ours(row) || !change.deletes.contains_key(&row.file)) else {
            return;
        };
        uncovers |= !is_ours(winner) && rows.last().is_some_and(|before| before.rank > winner.rank);
    };
    lake.key_engine()?.rank_by_key(&change.def, deleted.collect(), others, &mut judge)?;
    if uncovers {
        let what = "a compaction removed a new duplicate of a row that this transaction deletes or updates";
        return Err(conflict(&change.def, what));
    }
    Ok(())
}
