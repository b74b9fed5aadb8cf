//! Which files, and which rows of them, a read covers.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::file::{ChangeKind, DataFile, FieldNames, Partition, VectorFile};
use super::file_set::FileSet;
use super::lake::Lake;
use super::load;
use super::probe::{Probe, probe_table};
use super::uncommitted::TableChange;
use crate::bail;
use crate::catalog::files::StatsState;
use crate::error::Result;
use crate::format::footer::Tail;
use crate::format::{ColumnBounds, DeletionVector, Field, FieldId, FileId, Predicate, Pruner, SnapshotId, TableDef};
use crate::lake::storage::Fingerprint;

/// One file to read. In a change feed the same file may come several times, with different rows.
#[derive(Debug, Clone)]
pub struct ScanFile {
    pub id: FileId,
    /// Absolute.
    pub path: String,
    pub size: i64,
    pub footer_size: Option<i64>,
    pub record_count: i64,
    /// The id of its first row; with `explicit_row_ids`, only a lower bound of its ids.
    pub row_id_start: i64,
    pub explicit_row_ids: bool,
    /// The snapshot that added it, `None` while pending. In a change feed, the snapshot of the change.
    pub snapshot: Option<SnapshotId>,
    pub partition: Option<Arc<Partition>>,
    pub stats_state: StatsState,
    /// How many of its rows [`Scan::selection`] leaves out.
    pub delete_count: i64,
    /// Whether a user added it, so that its types and layout may differ from what the lake writes.
    pub foreign: bool,
    /// The names by which fields without an id are bound, ignoring case. Present if the file lacks ids, or may lack
    /// them.
    pub names: Option<Arc<FieldNames>>,
    pub change: Option<ChangeKind>,
    pub(in crate::lake) file: Arc<DataFile>,
    only: Option<Positions>,
    except: Vec<Positions>,
}

/// Positions that may still have to be read from storage.
#[derive(Debug, Clone)]
pub enum Positions {
    Stored(Arc<VectorFile>),
    Known(Arc<DeletionVector>),
}

impl Positions {
    fn len(&self) -> i64 {
        match self {
            Self::Stored(vector) => vector.delete_count,
            Self::Known(positions) => positions.len().cast_signed(),
        }
    }

    fn load(&self, lake: &Lake, record_count: i64) -> Result<Arc<DeletionVector>> {
        match self {
            Self::Stored(vector) => vector.load(lake, record_count),
            Self::Known(positions) => Ok(positions.clone()),
        }
    }
}

impl ScanFile {
    /// The rows `only` (or all) without those of `except`, whose members must be disjoint subsets of them.
    pub(in crate::lake) fn new(
        lake: &Lake,
        file: &Arc<DataFile>,
        only: Option<Positions>,
        except: Vec<Positions>,
    ) -> Self {
        let taken = only.as_ref().map_or(file.record_count, Positions::len);
        let rows = except.iter().fold(taken, |rows, positions| rows.saturating_sub(positions.len())).max(0);
        Self {
            id: file.id,
            path: lake.absolute_path(&file.path),
            size: file.size,
            footer_size: file.footer_size,
            record_count: file.record_count,
            row_id_start: file.row_id_start,
            explicit_row_ids: file.explicit_row_ids,
            snapshot: file.snapshot,
            partition: file.partition.clone(),
            stats_state: file.stats_state,
            delete_count: file.record_count.saturating_sub(rows),
            foreign: file.foreign,
            names: file.names.clone(),
            change: None,
            file: file.clone(),
            only,
            except,
        }
    }

    /// The rows that neither its committed vector nor `change` deletes.
    pub(in crate::lake) fn live(lake: &Lake, file: &Arc<DataFile>, change: Option<&TableChange>) -> Self {
        let pending = change.and_then(|change| change.deletes.get(&file.id));
        let committed = file.vector.clone().map(Positions::Stored);
        let except = committed.into_iter().chain(pending.map(|removal| Positions::Known(removal.rows.clone())));
        Self::new(lake, file, None, except.collect())
    }

    /// Where its committed deletion vector is.
    pub fn vector_path(&self, lake: &Lake) -> Option<String> {
        self.file
            .vector
            .as_ref()
            .filter(|vector| vector.delete_count > 0)
            .map(|vector| lake.absolute_path(&vector.path))
    }

    /// Fails unless an added file, which was found to have this `size` and `tail`, is the one that was added.
    pub fn check_unchanged(&self, size: u64, tail: &Tail) -> Result<()> {
        let added = Fingerprint { size: self.size, tail_checksum: self.file.tail_checksum };
        if !added.admits(Fingerprint::of(size, tail)) {
            bail!(Io, "it has been overwritten since it was added");
        }
        Ok(())
    }

    /// How many of its rows the scan returns.
    pub fn row_count(&self) -> i64 {
        self.record_count - self.delete_count
    }
}

/// The positions of a file that a scan returns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    All,
    Except(Arc<DeletionVector>),
    Only(Arc<DeletionVector>),
}

/// A table's committed files at one snapshot: loaded on first use, then safe from eviction and expiry.
pub struct CommittedFiles {
    pub table: Arc<TableDef>,
    pub snapshot: SnapshotId,
    /// The history that `snapshot` is part of.
    epoch: u64,
    pub loaded: Mutex<Option<Arc<FileSet>>>,
    probe: Mutex<Option<Probe>>,
}

impl CommittedFiles {
    pub fn new(table: &Arc<TableDef>, snapshot: SnapshotId, epoch: u64) -> Arc<Self> {
        Arc::new(Self { table: table.clone(), snapshot, epoch, loaded: Mutex::default(), probe: Mutex::default() })
    }

    fn select(&self, lake: &Lake, predicate: &Predicate, pruner: &Pruner) -> Result<Vec<Arc<DataFile>>> {
        lake.check_epoch(self.epoch)?;
        if self.loaded.lock().is_none() {
            let mut probe = self.probe.lock();
            if probe.is_none() {
                *probe = probe_table(lake, &self.table, self.snapshot, predicate)?;
            }
            if let Some(files) = probe.as_ref().and_then(|probe| probe.select(predicate, pruner)) {
                return Ok(files);
            }
        }
        Ok(self.files_with_bounds(lake, &pruner.fields())?.select(pruner))
    }

    fn files_with_bounds(&self, lake: &Lake, fields: &[FieldId]) -> Result<Arc<FileSet>> {
        let files = self.files(lake)?;
        load::bounds(lake, &files, &self.table, fields)?;
        Ok(files)
    }

    pub fn files(&self, lake: &Lake) -> Result<Arc<FileSet>> {
        lake.check_epoch(self.epoch)?;
        let mut loaded = self.loaded.lock();
        match &*loaded {
            Some(files) => Ok(files.clone()),
            None => Ok(loaded.insert(load::file_set(lake, &mut { lake }, &self.table, self.snapshot)?).clone()),
        }
    }
}

#[derive(Clone)]
enum Source {
    Table { committed: Option<Arc<CommittedFiles>>, change: Option<Arc<TableChange>> },
    List(Arc<[ScanFile]>),
}

/// An unchanging view of some rows of a table. Making or cloning one reads nothing.
#[derive(Clone)]
pub struct Scan {
    lake: Arc<Lake>,
    table: Arc<TableDef>,
    source: Source,
}

impl Scan {
    pub(in crate::lake) fn of_table(
        lake: Arc<Lake>,
        table: Arc<TableDef>,
        committed: Option<Arc<CommittedFiles>>,
        change: Option<Arc<TableChange>>,
    ) -> Self {
        Self { lake, table, source: Source::Table { committed, change } }
    }

    /// A scan of `files`, in that order, each with the rows it had in the scan that listed it.
    pub fn of_files(lake: Arc<Lake>, table: Arc<TableDef>, files: Vec<ScanFile>) -> Self {
        Self { lake, table, source: Source::List(files.into()) }
    }

    /// Just these positions of this scan's files, whether or not they have been deleted.
    pub fn only(&self, positions: impl IntoIterator<Item = (FileId, DeletionVector)>) -> Result<Self> {
        let mut wanted: BTreeMap<_, _> = positions.into_iter().collect();
        let narrow = |listed: ScanFile| {
            let rows =
                wanted.remove(&listed.id)?.intersection(&DeletionVector::full(listed.record_count.cast_unsigned()));
            Some(ScanFile::new(&self.lake, &listed.file, Some(Positions::Known(Arc::new(rows))), Vec::new()))
        };
        let files = self.files(&Predicate::True)?.into_iter().filter_map(narrow).collect();
        Ok(Self::of_files(self.lake.clone(), self.table.clone(), files))
    }

    pub fn lake(&self) -> &Arc<Lake> {
        &self.lake
    }

    /// The definition that the files are read under.
    pub fn table(&self) -> &Arc<TableDef> {
        &self.table
    }

    pub fn file_count(&self) -> Result<usize> {
        Ok(self.counts()?.0)
    }

    /// The exact row count, with deletes applied.
    pub fn row_count(&self) -> Result<i64> {
        Ok(self.counts()?.1)
    }

    fn counts(&self) -> Result<(usize, i64)> {
        let count =
            |files: &[ScanFile]| (files.len(), files.iter().map(ScanFile::row_count).fold(0, i64::saturating_add));
        match &self.source {
            Source::List(files) => Ok(count(files)),
            Source::Table { change: Some(change), .. } if !change.rewrites.is_empty() => {
                Ok(count(&self.files(&Predicate::True)?))
            }
            Source::Table { committed, change } => {
                let set = committed.as_ref().map(|committed| committed.files(&self.lake)).transpose()?;
                let (mut files, mut rows) = set.map_or((0, 0), |set| (set.file_count, set.row_count));
                if let Some(change) = change {
                    files += change.appended.len();
                    rows = rows.saturating_add(change.appended.iter().map(|new| new.file.record_count).sum());
                    rows -= change.deletes.values().map(|removal| removal.rows.len().cast_signed()).sum::<i64>();
                }
                Ok((files, rows))
            }
        }
    }

    /// The files that may hold a row matching `predicate`, by first row id. Files whose rows are all deleted are
    /// among them until they are compacted; their `row_count()` is 0.
    pub fn files(&self, predicate: &Predicate) -> Result<Vec<ScanFile>> {
        let pruner = Pruner::new(&self.table, predicate);
        let (committed, change) = match &self.source {
            Source::Table { committed, change } => (committed, change.as_deref()),
            Source::List(files) => {
                let matches = |file: &&ScanFile| pruner.may_match(file.partition.as_deref().map(Partition::parts), &[]);
                return Ok(files.iter().filter(matches).cloned().collect());
            }
        };
        let mut files = match committed {
            // Pending changes may have given the predicate's fields other ids or types.
            Some(committed) if change.is_none() => committed.select(&self.lake, predicate, &pruner)?,
            Some(committed) => committed.files_with_bounds(&self.lake, &pruner.fields())?.select(&pruner),
            None => Vec::new(),
        };
        if let Some(change) = change {
            let rewritten = change.rewritten();
            files.retain(|file| !rewritten.contains(&file.id));
            files.extend(change.new_files().filter(|new| new.may_match(&pruner)).map(|new| new.file.clone()));
        }
        files.sort_by_key(|file| (file.row_id_start, file.id));
        Ok(files.iter().map(|file| ScanFile::live(&self.lake, file, change)).collect())
    }

    /// Whether a listed file may hold a row matching `predicate`, which may be narrower than the one it was listed by.
    pub fn may_match(&self, file: &ScanFile, predicate: &Predicate) -> Result<bool> {
        let pruner = Pruner::new(&self.table, predicate);
        if let Source::Table { committed, change } = &self.source {
            if file.snapshot.is_none() {
                let mut pending = change.iter().flat_map(|change| change.new_files());
                return Ok(pending.find(|new| new.file.id == file.id).is_none_or(|new| new.may_match(&pruner)));
            }
            if let Some(committed) = committed {
                return Ok(committed.files_with_bounds(&self.lake, &pruner.fields())?.may_match(&pruner, file.id));
            }
        }
        Ok(pruner.may_match(file.partition.as_deref().map(Partition::parts), &[]))
    }

    /// The least and greatest value of an integer or time `field` in each listed file. An unknown one is the minimum or
    /// maximum integer.
    pub fn integer_bounds(&self, field: &Field, files: &[ScanFile]) -> Result<Vec<[i64; 2]>> {
        let (committed, change) = match &self.source {
            Source::Table { committed, change } => (committed.as_deref(), change.as_deref()),
            Source::List(_) => (None, None),
        };
        let mut set = None;
        if let Some(committed) = committed.filter(|_| files.iter().any(|file| file.snapshot.is_some())) {
            set = Some(committed.files_with_bounds(&self.lake, &[field.id])?);
        }
        let pending: BTreeMap<_, _> =
            change.iter().flat_map(|it| it.new_files()).map(|new| (new.file.id, new)).collect();
        let bounds = |file: &ScanFile| {
            let Some(new) = pending.get(&file.id) else { return set.as_ref()?.integer_bounds(file.id, field.id) };
            let mut column = ColumnBounds::new(field);
            column.push(new.stats.iter().find(|stats| stats.field == field.id));
            column.integers(0)
        };
        Ok(files.iter().map(|file| bounds(file).unwrap_or([i64::MIN, i64::MAX])).collect())
    }

    /// Reads the file's deletion vector, unless it is cached.
    pub fn selection(&self, file: &ScanFile) -> Result<Selection> {
        let mut except: Option<Arc<DeletionVector>> = None;
        for positions in &file.except {
            let positions = positions.load(&self.lake, file.record_count)?;
            except = Some(except.map_or(positions.clone(), |earlier| Arc::new(earlier.union(&positions))));
        }
        let only = file.only.as_ref().map(|only| only.load(&self.lake, file.record_count)).transpose()?;
        Ok(match (only, except) {
            (None, None) => Selection::All,
            (None, Some(except)) => Selection::Except(except),
            (Some(only), None) => Selection::Only(only),
            (Some(only), Some(except)) => Selection::Only(Arc::new(only.difference(&except))),
        })
    }
}
