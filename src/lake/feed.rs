//! The change feed: which rows of which files each snapshot inserted or deleted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::file::{ChangeKind, DataFile, VectorFile};
use super::file_rows::{FileQuery, FileRow, VECTOR_COLUMNS, read_vector};
use super::head::Floor;
use super::pending::TableChange;
use super::query::{Fetch, sql};
use super::scan::{Positions, Scan, ScanFile};
use super::{At, Lake, Transaction, is_provisional, urls};
use crate::bail;
use crate::error::Result;
use crate::format::{FileId, Predicate, SnapshotId, TableDef};

/// Where a window of changes ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Snapshot(SnapshotId),
    /// The transaction's snapshot, and then its own changes as if they were the next one.
    Pending,
}

/// What the feed has for a window.
pub enum Changes {
    Listed(Scan),
    /// Some are rows of this file, which has been dropped because it cannot be read.
    Lost(String),
}

/// The files that began, ended or got a vector in the window (`$3`, `$4`]. Each arm reads an index by snapshot.
const TOUCHED: &str = "SELECT data_file_id FROM hog_data_file
     WHERE catalog_id = $1 AND table_id = $2 AND begin_snapshot > $3 AND begin_snapshot <= $4
     UNION SELECT data_file_id FROM hog_data_file
     WHERE catalog_id = $1 AND end_snapshot > $3 AND end_snapshot <= $4 AND table_id + 0 = $2
     UNION SELECT data_file_id FROM hog_delete_file
     WHERE catalog_id = $1 AND table_id = $2 AND begin_snapshot > $3 AND begin_snapshot <= $4";

impl Transaction {
    /// The changes to `table` in the snapshots after `from`, oldest first. `table` is the definition at `to`.
    pub fn changes(&self, table: &Arc<TableDef>, from: SnapshotId, to: Until) -> Result<Scan> {
        match self.list_changes(table, from, to)? {
            Changes::Listed(rows) => Ok(rows),
            Changes::Lost(path) => bail!(
                InvalidInput,
                "cannot list the changes of table \"{}\" since snapshot {from}: they include rows of {}, which \
                 hog_drop_files has dropped; start after that, or call hog_consume with resync := true",
                table.name,
                urls::redact(&path)
            ),
        }
    }

    /// The same, for a caller that can do without changes that are lost.
    pub fn list_changes(&self, table: &Arc<TableDef>, from: SnapshotId, to: Until) -> Result<Changes> {
        let own = self.snapshot()?;
        let last = match to {
            Until::Snapshot(to) => self.resolve(At::Version(to.0))?,
            Until::Pending => own,
        };
        if from > last || from.0 < -1 {
            bail!(
                InvalidInput,
                "cannot list the changes from snapshot {from} to snapshot {last}: the first must not be later, or below 0"
            );
        }
        let (mut files, mut lost) = (Vec::new(), self.dropped_files());
        if from < last && !is_provisional(table.id.0) {
            files = committed_changes(&self.lake, table, (from, last), self.head()?.floor, &mut lost)?;
        }
        if let Some(change) = self.change_of(table.id).filter(|_| to == Until::Pending) {
            files.extend(self.pending_changes(&change, SnapshotId(own.0 + 1))?);
        }
        files.retain(|file| file.row_count() > 0);
        if let Some(file) = files.iter().find(|file| lost.contains(&file.id)) {
            return Ok(Changes::Lost(file.path.clone()));
        }
        files.sort_by_key(|file| (file.snapshot, file.change, file.row_id_start, file.id));
        Ok(Changes::Listed(Scan::of_files(self.lake.clone(), table.clone(), files)))
    }

    /// Every row at the transaction's snapshot, as an insert by the snapshot of its file.
    pub(super) fn all_as_inserts(&self, table: &Arc<TableDef>) -> Result<Scan> {
        let mut files = match self.change_of(table.id).map_or(Some(table.clone()), |change| change.base.clone()) {
            Some(base) => self.committed_scan(&base)?.files(&Predicate::True)?,
            None => Vec::new(),
        };
        files.iter_mut().for_each(|file| file.change = Some(ChangeKind::Insert));
        Ok(Scan::of_files(self.lake.clone(), table.clone(), files))
    }

    fn committed_scan(&self, base: &Arc<TableDef>) -> Result<Scan> {
        Ok(Scan::of_table(self.lake.clone(), base.clone(), Some(self.committed(base)?), None))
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
            let ended = self.committed_scan(base)?.files(&Predicate::True)?;
            files.extend(ended.into_iter().map(|file| mark(file, ChangeKind::Delete, at)));
        }
        for removal in change.deletes.values().filter(|removal| !is_provisional(removal.file.id.0)) {
            let rows = Some(Positions::Known(removal.rows.clone()));
            files.push(mark(ScanFile::new(&self.lake, &removal.file, rows, Vec::new()), ChangeKind::Delete, at));
        }
        for new in &change.appended {
            files.push(mark(ScanFile::live(&self.lake, &new.file, Some(change)), arrival(&new.file), at));
        }
        Ok(files)
    }
}

fn mark(mut file: ScanFile, kind: ChangeKind, at: SnapshotId) -> ScanFile {
    (file.change, file.snapshot) = (Some(kind), Some(at));
    file
}

fn arrival(file: &DataFile) -> ChangeKind {
    if file.explicit_row_ids { ChangeKind::UpdatePostimage } else { ChangeKind::Insert }
}

/// Adds to `lost` those of the files that have been dropped. `first_floor` is the floor when the transaction began.
fn committed_changes(
    lake: &Lake,
    table: &TableDef,
    (from, to): (SnapshotId, SnapshotId),
    first_floor: SnapshotId,
    lost: &mut HashSet<FileId>,
) -> Result<Vec<ScanFile>> {
    let condition = format!("f.data_file_id IN ({TOUCHED})");
    let query = FileQuery { lake, table, condition: &condition, window: (from, to), fields: &[] };
    let mut statements = vec![
        sql!(
            "SELECT c.earliest_snapshot_id, c.earliest_snapshot_time, t.created_snapshot, t.replaced_table_id
             FROM hog_catalog c JOIN hog_table t ON t.catalog_id = c.catalog_id WHERE c.catalog_id = $1 AND t.table_id = $2",
            lake.catalog_id(),
            table.id.0
        ),
        query.statement(
            "SELECT snapshot_id, kind FROM hog_snapshot_change WHERE catalog_id = $1 AND object_id = $2
             AND kind IN ('table_compacted', 'table_deleted_from') AND snapshot_id > $3 AND snapshot_id <= $4"
                .to_owned(),
        ),
        query.statement(format!(
            "SELECT {VECTOR_COLUMNS}, d.begin_snapshot FROM hog_delete_file d
             WHERE d.catalog_id = $1 AND d.data_file_id IN ({TOUCHED})
             AND d.begin_snapshot <= $4 AND (d.end_snapshot IS NULL OR d.end_snapshot > $3) ORDER BY d.begin_snapshot"
        )),
    ];
    let may_have_lost = lake.store().has_table("hoglake_lost_file");
    statements.extend(may_have_lost.then(|| {
        query.statement(format!(
            "SELECT data_file_id FROM hoglake_lost_file WHERE catalog_id = $1 AND data_file_id IN ({TOUCHED})"
        ))
    }));
    statements.extend(query.statements());
    let mut results = { lake }.fetch(&statements)?;

    let identity = results.take()?;
    let (floor, created) = (Floor::read(identity.one()?, 0)?, SnapshotId(identity.one()?.get(2)?));
    if created > from && identity.one()?.get::<Option<i64>>(3)?.is_some() {
        bail!(
            InvalidInput,
            "table \"{}\" was replaced in snapshot {created}, and changes cannot be listed across that; start from \
             snapshot {created}, or call hog_consume with resync := true",
            table.name
        );
    }
    let (mut compactions, mut deleted_at_floor) = (HashSet::new(), false);
    for row in &results.take()? {
        match (SnapshotId(row.get(0)?), row.get::<String>(1)?.as_str()) {
            (snapshot, "table_compacted") => drop(compactions.insert(snapshot)),
            (snapshot, _) => deleted_at_floor |= snapshot == floor.snapshot,
        }
    }
    // The floor's own changes can be listed, unless they ended rows: expiry is free to remove those.
    if from.0 < floor.snapshot.0 - 1 || deleted_at_floor {
        let overtaken = floor.admit(from).err().filter(|_| from >= first_floor);
        let cause = overtaken.unwrap_or_else(|| floor.expired(from));
        return Err(cause.context(format_args!("cannot list the changes of table \"{}\"", table.name)));
    }
    let mut vectors: HashMap<FileId, Vec<(SnapshotId, Arc<VectorFile>)>> = HashMap::new();
    for row in &results.take()? {
        let (file, vector) = read_vector(row)?;
        vectors.entry(file).or_default().push((SnapshotId(row.get(4)?), vector));
    }

    lost.extend(results.take_if(may_have_lost)?.column(0)?.into_iter().map(FileId));

    let is_change = |at: &SnapshotId| from < *at && *at <= to && !compactions.contains(at);
    let mut changes = Vec::new();
    for FileRow { file, end, .. } in query.read(&mut results, &mut { lake })? {
        let file = Arc::new(file);
        let mut history = vectors.remove(&file.id).unwrap_or_default().into_iter().peekable();
        let mut emit = |kind, at, only: Option<&Arc<VectorFile>>, except: Option<&Arc<VectorFile>>| {
            let stored = |vector: &Arc<VectorFile>| Positions::Stored(vector.clone());
            changes.push(mark(
                ScanFile::new(lake, &file, only.map(stored), except.into_iter().map(stored).collect()),
                kind,
                at,
            ));
        };
        // Rows that were deleted in the snapshot that added them were never there.
        let mut deleted = history.next_if(|(at, _)| Some(*at) == file.snapshot).map(|(_, vector)| vector);
        if let Some(at) = file.snapshot.filter(is_change) {
            emit(arrival(&file), at, None, deleted.as_ref());
        }
        for (at, vector) in history {
            if is_change(&at) {
                emit(ChangeKind::Delete, at, Some(&vector), deleted.as_ref());
            }
            deleted = Some(vector);
        }
        if let Some(at) = end.filter(is_change) {
            emit(ChangeKind::Delete, at, None, deleted.as_ref());
        }
    }
    Ok(changes)
}
