//! The change feed: which rows of which files each snapshot inserted or deleted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::net::{self, Restores};
use super::visible::{StoredChanges, mark, visible_changes};
use crate::bail;
use crate::catalog::changes::{Operation, Origin, table_history};
use crate::catalog::files::Which;
use crate::catalog::{definitions, files, retention, state};
use crate::error::Result;
use crate::format::{FileId, Predicate, SnapshotId, TableDef};
use crate::lake::attach::At;
use crate::lake::ids::is_provisional;
use crate::lake::read::{
    ChangeKind, FileRow, Lake, Positions, Scan, ScanFile, StoredRows, TableChange, VectorFile, assemble_files,
};
use crate::lake::storage::urls;
use crate::lake::transaction::{ListedChanges, Transaction};
use crate::lake::write::dropped_files;

/// Where a range of changes ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Snapshot(SnapshotId),
    /// The transaction's snapshot, and then its own changes as if they were the next one.
    Pending,
}

/// The feed's result for a range of snapshots.
pub enum Changes {
    Listed(Scan),
    /// A restore has brought back a column or a type, so earlier rows may be listed with other values than they had.
    Redefined(Scan),
    /// Some changes are rows of this file, which has been dropped because it cannot be read.
    Lost(String),
}

/// Lists the changes to tables, as far as a transaction sees them.
pub struct Feed<'a> {
    pub(in crate::lake) txn: &'a Transaction,
}

impl Feed<'_> {
    /// The changes to `table` in the snapshots after `from`, oldest first. `table` is the definition at `to`.
    pub fn changes(&self, table: &Arc<TableDef>, from: SnapshotId, to: Until) -> Result<Scan> {
        match self.list_changes(table, from, to)? {
            Changes::Listed(rows) | Changes::Redefined(rows) => Ok(rows),
            Changes::Lost(path) => bail!(
                InvalidInput,
                "cannot list the changes of table \"{}\" since snapshot {from}: they include rows of {}, which \
                 hog_drop_files has dropped; start from a later snapshot, or call hog_consume with resync := true",
                table.name,
                urls::redact(&path)
            ),
        }
    }

    /// The same, for a caller that can handle lost changes.
    pub fn list_changes(&self, table: &Arc<TableDef>, from: SnapshotId, to: Until) -> Result<Changes> {
        let own = self.txn.snapshot()?;
        let last = match to {
            Until::Snapshot(to) => self.txn.resolve(At::Version(to.0))?,
            Until::Pending => own,
        };
        if from > last || from.0 < -1 {
            bail!(
                InvalidInput,
                "cannot list the changes from snapshot {from} to snapshot {last}: the first must be between 0 and the \
                 last"
            );
        }
        if let Some(fork) = self.txn.lake.fork.as_ref().filter(|fork| from < fork.snapshot) {
            bail!(
                InvalidInput,
                "branch '{}' begins at snapshot {}; list the changes before that in the lake itself",
                fork.name,
                fork.snapshot
            );
        }
        self.txn.note_read(table.id);
        if to == Until::Pending && self.txn.change_of(table.id).is_some_and(|change| change.is_revived()) {
            return Ok(Changes::Redefined(Scan::of_files(self.txn.lake.clone(), table.clone(), Vec::new())));
        }
        let (mut stored, mut lost) = (StoredChanges::default(), dropped_files(self.txn));
        if from < last && !is_provisional(table.id.0) {
            stored = committed_changes(&self.txn.lake, table, (from, last), self.txn.head()?.floor, &mut lost)?;
        }
        stored.pending = self.txn.change_of(table.id).filter(|_| to == Until::Pending);
        if let Some(change) = &stored.pending {
            stored.files.extend(self.pending_changes(change, SnapshotId(own.0 + 1))?);
        }
        stored.files.retain(|file| file.row_count() > 0);
        if let Some(file) = stored.files.iter().find(|file| lost.contains(&file.id)) {
            return Ok(Changes::Lost(file.path.clone()));
        }
        let mut restores: Restores = stored.history.restores().collect();
        restores.extend(stored.pending.as_ref().and_then(|change| Some((SnapshotId(own.0 + 1), change.replays?))));
        let table = self.table_across(table, from, &restores)?;
        let mut files = self.net_visible_changes(&table, (from, last), stored, &restores)?;
        files.sort_by_key(|file| (file.snapshot, file.change, file.row_id_start, file.id));
        let rows = Scan::of_files(self.txn.lake.clone(), table, files);
        Ok(if restores.values().any(|it| *it == Operation::Redefine) {
            Changes::Redefined(rows)
        } else {
            Changes::Listed(rows)
        })
    }

    /// `table` with types that hold the rows from before the `restores` too.
    fn table_across(&self, table: &Arc<TableDef>, from: SnapshotId, restores: &Restores) -> Result<Arc<TableDef>> {
        let (mut across, from) = (table.clone(), from.max(self.txn.head()?.floor));
        if restores.is_empty() || is_provisional(table.id.0) {
            return Ok(across);
        }
        let created = self.txn.lake.read(definitions::creation(self.txn.lake.catalog(), table.id))?.snapshot;
        if created <= from && self.txn.table_by_id(table.id, Some(from))?.is_none() {
            bail!(
                InvalidInput,
                "table \"{}\" was dropped at snapshot {from}, and has been restored since; start from a snapshot before \
                 the drop or after the restore",
                table.name
            );
        }
        let redefined = restores.iter().filter(|(_, operation)| **operation == Operation::Redefine);
        for at in redefined.flat_map(|(at, _)| [from, from.max(SnapshotId(at.0 - 1))]) {
            if let Some(earlier) = self.txn.table_by_id(table.id, Some(at))? {
                Arc::make_mut(&mut across).widen_to(&earlier);
            }
        }
        Ok(across)
    }

    fn net_visible_changes(
        &self,
        table: &Arc<TableDef>,
        span: (SnapshotId, SnapshotId),
        mut stored: StoredChanges,
        restores: &Restores,
    ) -> Result<Vec<ScanFile>> {
        let (txn, pending) = (self.txn, stored.pending.clone());
        if restores.is_empty() && table.dedup().is_none() && stored.rule_changes.is_empty() {
            return visible_changes(txn, table, span, stored);
        }
        let identity = |change: &Option<Arc<TableChange>>| change.as_ref().map(Arc::as_ptr);
        let is_same = |listed: &&ListedChanges| listed.span == span && identity(&listed.pending) == identity(&pending);
        if let Some(listed) = txn.seen.lock().changes.get(&table.id).filter(is_same) {
            return Ok(listed.files.clone());
        }
        stored.files = net::without_unmoved(&txn.lake, stored.files, restores)?;
        let files = net::net_changes(&txn.lake, table, visible_changes(txn, table, span, stored)?, restores)?;
        txn.seen.lock().changes.insert(table.id, ListedChanges { span, pending, files: files.clone() });
        Ok(files)
    }

    /// Fails if the name of `table`, in `schema`, referred to another table at the retained snapshot `from`.
    pub fn refuse_swap_since(&self, schema: &str, table: &TableDef, from: SnapshotId) -> Result<()> {
        if from >= self.txn.head()?.floor
            && self.txn.table_id(schema, &table.name, Some(from))?.is_some_and(|id| id != table.id)
        {
            bail!(
                InvalidInput,
                "table \"{}\" was replaced after snapshot {from}, and changes cannot be listed across a replacement; \
                 start from a snapshot after the replacement, or call hog_consume with resync := true",
                table.name
            );
        }
        Ok(())
    }

    /// Every row at the transaction's snapshot, as an insert by the snapshot of its file.
    pub(in crate::lake) fn all_as_inserts(&self, table: &Arc<TableDef>) -> Result<Scan> {
        self.txn.note_read(table.id);
        let mut files = match self.txn.change_of(table.id).map_or(Some(table.clone()), |change| change.base.clone()) {
            Some(base) => self.committed_scan(&base)?.files(&Predicate::True)?,
            None => Vec::new(),
        };
        files.iter_mut().for_each(|file| file.change = Some(ChangeKind::Insert));
        Ok(Scan::of_files(self.txn.lake.clone(), table.clone(), files))
    }

    fn committed_scan(&self, base: &Arc<TableDef>) -> Result<Scan> {
        let committed = Some(self.txn.committed(base)?);
        Ok(Scan::of_table(StoredRows { lake: self.txn.lake.clone(), table: base.clone(), committed, change: None }))
    }

    fn pending_changes(&self, change: &TableChange, at: SnapshotId) -> Result<Vec<ScanFile>> {
        if change.replaces.is_some() {
            bail!(
                InvalidInput,
                "table \"{}\" was replaced in this transaction, so its changes cannot be listed",
                change.def.name
            );
        }
        let mut files = Vec::new();
        if let Some(base) = change.base.as_ref().filter(|_| change.truncated) {
            let ended = self.committed_scan(base)?.stored().files(&Predicate::True)?;
            files.extend(ended.into_iter().map(|file| mark(file, ChangeKind::Delete, at)));
        }
        files.extend(
            change.ended.values().map(|file| mark(ScanFile::live(&self.txn.lake, file, None), ChangeKind::Delete, at)),
        );
        for removal in change.deletes.values().filter(|removal| !is_provisional(removal.file.id.0)) {
            let rows = Some(Positions::Known(removal.rows.clone()));
            files.push(mark(ScanFile::new(&self.txn.lake, &removal.file, rows, Vec::new()), ChangeKind::Delete, at));
        }
        for new in &change.appended {
            let kind = change_kind(change.operation().origin_of_file(new.file.explicit_row_ids));
            files.push(mark(ScanFile::live(&self.txn.lake, &new.file, Some(change)), kind, at));
        }
        Ok(files)
    }
}

fn change_kind(origin: Origin) -> ChangeKind {
    if origin == Origin::Update { ChangeKind::UpdatePostimage } else { ChangeKind::Insert }
}

/// Adds to `lost` those of the files that have been dropped. `first_floor` is the floor when the transaction began.
fn committed_changes(
    lake: &Lake,
    table: &TableDef,
    (from, to): (SnapshotId, SnapshotId),
    first_floor: SnapshotId,
    lost: &mut HashSet<FileId>,
) -> Result<StoredChanges> {
    let (catalog, id, span) = (lake.catalog(), table.id, (from, to));
    let (floor, purged, creation, rule_changes, history, all_vectors, dropped, loaded) = lake.read((
        state::floor(catalog),
        retention::purged(catalog, id),
        definitions::creation(catalog, id),
        definitions::dedup_changes(catalog, id, from, to),
        table_history(catalog, id, from, to),
        files::vectors_of_changed(catalog, id, span),
        files::lost_among_changed(catalog, id, span),
        files::load(catalog, id, Which::Changed(span), &[]),
    ))?;
    let created = creation.snapshot;
    if created > from && creation.is_replacement {
        bail!(
            InvalidInput,
            "table \"{}\" was replaced in snapshot {created}, and changes cannot be listed across a replacement; \
             start from snapshot {created}, or call hog_consume with resync := true",
            table.name
        );
    }
    // The floor's own changes can be listed, unless they ended rows: expiry is free to remove those.
    if from.0 < floor.snapshot.0 - 1 || history.removals().contains_key(&floor.snapshot) {
        let expired_during_read = floor.check_retained(from).err().filter(|_| from >= first_floor);
        let cause = expired_during_read.unwrap_or_else(|| floor.expired(from));
        return Err(cause.context(format_args!("cannot list the changes of table \"{}\"", table.name)));
    }
    if from < purged.changes_from {
        return Err(retention::was_purged(&table.name, from, purged.changes_from));
    }
    let mut vectors: HashMap<FileId, Vec<(SnapshotId, Arc<VectorFile>)>> = HashMap::new();
    for record in all_vectors {
        let (begin, (file, vector)) = (record.begin, VectorFile::of_record(record, &lake.meter));
        vectors.entry(file).or_default().push((begin, vector));
    }
    lost.extend(dropped);

    let is_change = |at: &SnapshotId| from < *at && *at <= to && history.operation(*at) != Some(Operation::Compaction);
    let mut changes = Vec::new();
    for FileRow { file, end, .. } in assemble_files(catalog, &mut { lake }, table, loaded)? {
        let file = Arc::new(file);
        let mut versions = vectors.remove(&file.id).unwrap_or_default().into_iter().peekable();
        let mut emit = |kind, at, only: Option<&Arc<VectorFile>>, except: Option<&Arc<VectorFile>>| {
            let stored = |vector: &Arc<VectorFile>| Positions::Stored(vector.clone());
            changes.push(mark(
                ScanFile::new(lake, &file, only.map(stored), except.into_iter().map(stored).collect()),
                kind,
                at,
            ));
        };
        // Rows that were deleted in the snapshot that added them are not reported.
        let mut deleted = versions.next_if(|(at, _)| Some(*at) == file.snapshot).map(|(_, vector)| vector);
        if let Some(at) = file.snapshot.filter(is_change) {
            let origin = history.origin_of_file(at, file.explicit_row_ids, floor.snapshot);
            emit(change_kind(origin.unwrap_or(Origin::Update)), at, None, deleted.as_ref());
        }
        for (at, vector) in versions {
            if is_change(&at) {
                emit(ChangeKind::Delete, at, Some(&vector), deleted.as_ref());
            }
            deleted = Some(vector);
        }
        if let Some(at) = end.filter(is_change) {
            emit(ChangeKind::Delete, at, None, deleted.as_ref());
        }
    }
    Ok(StoredChanges { files: changes, history, rule_changes, pending: None })
}
