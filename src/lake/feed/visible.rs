//! Turning the changes to a dedup table's stored rows into the changes to the rows that it shows.
//!
//! For each key that changed, the stored changes are undone from the last snapshot backwards. Whenever that gives the
//! key another winner, the feed gets a delete and an insert. Going backwards needs no snapshot before the range, which
//! may have expired.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::bail;
use crate::catalog::changes::{Operation, TableHistory};
use crate::catalog::files::Span;
use crate::error::Result;
use crate::format::{DeletionVector, FileId, Predicate, SnapshotId, TableDef};
use crate::lake::read::{ChangeKind, RankedRow, Scan, ScanFile, TableChange};
use crate::lake::transaction::Transaction;

/// The changes to the rows that a table stores.
#[derive(Default)]
pub struct StoredChanges {
    pub files: Vec<ScanFile>,
    pub history: TableHistory,
    /// The snapshots that changed the dedup rule, each after the last one of the old rule.
    pub rule_changes: Vec<(SnapshotId, SnapshotId)>,
    /// The transaction's own change, if `files` include it.
    pub pending: Option<Arc<TableChange>>,
}

pub fn mark(mut file: ScanFile, kind: ChangeKind, at: SnapshotId) -> ScanFile {
    (file.change, file.snapshot) = (Some(kind), Some(at));
    file
}

/// `table` is the definition at the end of `span`, or after the pending change.
pub fn visible_changes(
    txn: &Transaction,
    table: &Arc<TableDef>,
    span: Span,
    stored: StoredChanges,
) -> Result<Vec<ScanFile>> {
    let StoredChanges { files, history, rule_changes, pending } = stored;
    if pending.as_ref().and_then(|change| change.base.as_ref()).is_some_and(|base| base.dedup() != table.dedup()) {
        bail!(
            InvalidInput,
            "this transaction changed the dedup_key or dedup_order of table \"{}\", so its changes cannot be listed; \
             commit first",
            table.name
        );
    }
    if table.dedup().is_none() && rule_changes.is_empty() {
        return Ok(files);
    }

    let scan_at = |at| match txn.table_by_id(table.id, Some(at))? {
        Some(def) => txn.scan(&def, Some(at)),
        None => Ok(Scan::of_files(txn.lake.clone(), table.clone(), Vec::new())),
    };
    let (mut rest, mut visible) = (files, Vec::new());
    for (last, at) in rule_changes {
        let (before, earlier): (_, Vec<_>) =
            (scan_at(last)?, rest.extract_if(.., |file| file.snapshot < Some(at)).collect());
        visible.extend(replay(&before, earlier, &history)?);
        let stored: Vec<_> = rest.extract_if(.., |file| file.snapshot == Some(at)).collect();
        visible.extend(difference(&before, &scan_at(at)?, at, &stored)?);
    }
    if !rest.is_empty() {
        let last = if pending.is_some() { txn.scan(table, None)? } else { scan_at(span.1)? };
        visible.extend(replay(&last, rest, &history)?);
    }
    Ok(visible)
}

/// The changes of the one snapshot `at`, which moved no rows between files.
fn difference(before: &Scan, after: &Scan, at: SnapshotId, stored: &[ScanFile]) -> Result<Vec<ScanFile>> {
    let by_id = |scan: &Scan| -> Result<BTreeMap<_, _>> {
        Ok(scan.files(&Predicate::True)?.into_iter().map(|file| (file.id, file)).collect())
    };
    let (lake, before, after) = (before.lake(), by_id(before)?, by_id(after)?);
    let (mut changes, inserts) = (Vec::new(), InsertKinds::of(stored));
    for (files, others, is_delete) in [(&before, &after, true), (&after, &before, false)] {
        for file in files.values() {
            let kept = others.get(&file.id).map(|other| other.positions(lake)).transpose()?.unwrap_or_default();
            let rows = file.only(Arc::new(file.positions(lake)?.difference(&kept)));
            let kind = if is_delete { ChangeKind::Delete } else { inserts.get(at, file.id) };
            changes.extend((rows.row_count() > 0).then(|| mark(rows, kind, at)));
        }
    }
    Ok(changes)
}

/// Which files of which snapshots hold new versions of rows.
struct InsertKinds(HashMap<(Option<SnapshotId>, FileId), Option<ChangeKind>>);

impl InsertKinds {
    fn of(stored: &[ScanFile]) -> Self {
        let inserts = stored.iter().filter(|file| file.change != Some(ChangeKind::Delete));
        Self(inserts.map(|file| ((file.snapshot, file.id), file.change)).collect())
    }

    fn get(&self, at: SnapshotId, file: FileId) -> ChangeKind {
        self.0.get(&(Some(at), file)).copied().flatten().unwrap_or(ChangeKind::Insert)
    }
}

/// `stored` are changes under one rule, and `last` is the table after them.
fn replay(last: &Scan, stored: Vec<ScanFile>, history: &TableHistory) -> Result<Vec<ScanFile>> {
    let Some(rule) = last.table().dedup() else { return Ok(stored) };
    let inserts = InsertKinds::of(&stored);
    let updates = stored.iter().filter(|file| file.change == Some(ChangeKind::UpdatePostimage));
    let updates: HashSet<_> = updates.map(|file| file.snapshot).collect();
    let is_dedup = |file: &ScanFile| file.snapshot.and_then(|at| history.operation(at)) == Some(Operation::Dedup);
    let (mut others, changed): (Vec<_>, Vec<_>) = stored.into_iter().partition(is_dedup);
    if changed.is_empty() {
        return Ok(changed);
    }
    others.extend(last.stored().files(&Predicate::True)?);
    let others = last.overlapping(&rule.key, others, &changed)?;
    let files: HashMap<_, _> = changed.iter().chain(&others).map(|file| (file.id, file.clone())).collect();

    let mut found: BTreeMap<(SnapshotId, ChangeKind, FileId), DeletionVector> = BTreeMap::new();
    let mut add = |at, kind, row: &RankedRow| found.entry((at, kind, row.file)).or_default().insert(row.position);
    let (mut deleted, mut updated) = (HashSet::new(), Vec::new());
    let mut emit =
        |at, is_delete, row: &RankedRow| match if is_delete { ChangeKind::Delete } else { inserts.get(at, row.file) } {
            ChangeKind::UpdatePostimage => updated.push((at, *row)),
            kind => {
                deleted.extend((is_delete && updates.contains(&Some(at))).then_some((at, row.row_id)));
                add(at, kind, row);
            }
        };
    last.lake().key_engine()?.rank_by_key(last.table(), changed, others, &mut |rows| replay_key(rows, &mut emit))?;
    for (at, row) in updated {
        // The old version was hidden if an append overtook the update.
        add(
            at,
            if deleted.contains(&(at, row.row_id)) { ChangeKind::UpdatePostimage } else { ChangeKind::Insert },
            &row,
        );
    }
    let to_file = |((at, kind, id), rows)| Some(mark(files.get(&id)?.only(Arc::new(rows)), kind, at));
    Ok(found.into_iter().filter_map(to_file).collect())
}

/// Calls `emit` with each snapshot that changed the key's winner, once for the old one and once for the new.
fn replay_key(rows: &[RankedRow], emit: &mut impl FnMut(SnapshotId, bool, &RankedRow)) {
    let mut live: BTreeMap<_, _> = rows.iter().filter(|row| row.change.is_none()).map(|row| (row.rank, row)).collect();
    let mut changes: Vec<_> = rows.iter().filter_map(|row| Some((row.change?, row))).collect();
    // An update deletes and inserts one rank, so its insert is undone first.
    changes.sort_by_key(|((at, is_delete), _)| (Reverse(*at), *is_delete));
    for of_snapshot in changes.chunk_by(|a, b| a.0.0 == b.0.0) {
        let mut after = live.last_key_value().map(|(_, row)| *row);
        for ((_, is_delete), row) in of_snapshot {
            if *is_delete {
                live.insert(row.rank, row);
            } else {
                live.remove(&row.rank);
                after = after.map(|winner| if winner.rank == row.rank { row } else { winner });
            }
        }
        let (at, before) = (of_snapshot[0].0.0, live.last_key_value().map(|(_, row)| *row));
        if before.map(std::ptr::from_ref) != after.map(std::ptr::from_ref) {
            before.inspect(|row| emit(at, true, row));
            after.inspect(|row| emit(at, false, row));
        }
    }
}
