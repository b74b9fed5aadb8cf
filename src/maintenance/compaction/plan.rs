//! What is due in one table, as groups of files.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::packing::{Effort, Packer, Piece};
use super::request::{InlineFiles, Request};
use crate::catalog::{definitions, distinct};
use crate::error::Result;
use crate::format::{DEFAULT_TARGET_FILE_SIZE, FileId, PartitionValues, Predicate, SnapshotId, TableDef, Transform};
use crate::lake::{Partition, ScanFile, Transaction, is_provisional};

/// Files that are compacted in one commit.
pub(super) struct Group {
    /// In row order. For a dedup these are all the files of a partition, and only some may be read or rewritten.
    pub files: Vec<ScanFile>,
    /// `None` in an unpartitioned table, and for files whose rows have to be split into the live partitions.
    pub partition: Option<Arc<Partition>>,
    pub dedups: bool,
}

impl Group {
    pub fn bytes(&self) -> f64 {
        self.files.iter().map(|file| file.size as f64).sum()
    }

    pub fn committed_ids(&self) -> Vec<FileId> {
        self.files.iter().filter(|file| file.snapshot.is_some()).map(|file| file.id).collect()
    }
}

/// Which files a run still considers.
pub(super) struct RunScope {
    /// Files that others add after this snapshot trigger no compaction, so that a run ends however fast files are
    /// added.
    pub start: SnapshotId,
    /// The paths that the run wrote.
    pub written: HashSet<String>,
    /// The files of groups that it abandoned or left to another process.
    pub set_aside: HashSet<FileId>,
}

impl RunScope {
    fn covers(&self, file: &ScanFile) -> bool {
        !self.set_aside.contains(&file.id)
            && (file.snapshot.is_none_or(|added| added <= self.start) || self.written.contains(&file.path))
    }
}

/// One table at one snapshot, with what decides whether its files are due.
pub(super) struct TableState {
    pub table: Arc<TableDef>,
    pub snapshot: SnapshotId,
    /// The table's [`TableDef::distinctness`], and the files that have been deduplicated under it.
    pub rule: Option<String>,
    deduped: HashSet<FileId>,
    /// The snapshot that set the sort order.
    sorted_since: Option<SnapshotId>,
    packer: Packer,
    /// Set if every file that has deleted rows is rewritten, and also these.
    forced: Option<HashSet<FileId>>,
}

impl TableState {
    pub fn take(txn: &Transaction, table: Arc<TableDef>, request: &Request) -> Result<Self> {
        let catalog = txn.lake().catalog();
        let (snapshot, rule) = (txn.snapshot()?, table.distinctness());
        let deduped = catalog.read(rule.as_ref().map(|rule| distinct::files(catalog, table.id, rule, snapshot)))?;
        let sorted_since = match &table.sort {
            None => None,
            Some(sort) if is_provisional(sort.id.0) => Some(SnapshotId(i64::MAX)),
            Some(sort) => catalog.read(definitions::sorted_since(catalog, table.id, sort.id))?,
        };
        let target = table.options().target_file_size.unwrap_or(DEFAULT_TARGET_FILE_SIZE);
        // A transaction cannot compact its own outputs again, so it has just one round.
        let packer = Packer { target, effort: request.effort, bounded: !request.joined };
        let forced = request.force.then(|| request.forced_files.clone());
        Ok(Self { forced, table, snapshot, rule, deduped: deduped.unwrap_or_default(), sorted_since, packer })
    }

    /// The groups that move files into the live partition spec, and those within its partitions, longest waiting first.
    pub fn plan(&self, txn: &Transaction, request: &Request, run_scope: &RunScope) -> Result<(Vec<Group>, Vec<Group>)> {
        let mut files = txn.scan(&self.table, None)?.stored().files(&Predicate::True)?;
        if let Some(inline) = &request.inline_files {
            return Ok((Vec::new(), self.inline_groups(files, inline)));
        }
        let appended = txn.dml().pending_appends(&self.table).files(&Predicate::True)?;
        let appended: HashSet<_> = appended.iter().map(|file| file.id).collect();
        files.retain(|file| {
            (file.snapshot.is_some() || self.rule.is_some() && appended.contains(&file.id))
                && request.partition.as_ref().is_none_or(|filter| filter.admits(file.partition.as_deref()))
        });
        let has_strays = self.table.partition.is_some() && files.iter().any(|file| self.is_stray(file));
        if has_strays && request.joined {
            return Ok((self.groups(files, None, run_scope), Vec::new()));
        }
        let (mut strays, mut partitions) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for file in files {
            match has_strays && self.is_stray(&file) {
                true => strays.push(file),
                false => partitions.entry(self.partition_key(&file)).or_default().push(file),
            }
        }
        let mut groups = Vec::new();
        for files in partitions.into_values() {
            let partition = files.first().and_then(|file| file.partition.clone());
            groups.extend(self.groups(files, partition.filter(|_| self.table.partition.is_some()), run_scope));
        }
        groups.sort_by_cached_key(|group| {
            group.files.iter().filter(|file| !self.is_deduped(file)).filter_map(|file| file.snapshot).min()
        });
        Ok((self.merges(strays, None, run_scope), groups))
    }

    /// The small inline files of all partitions that have enough. An unpartitioned table keeps its row order, so
    /// there a group does not reach across another file.
    fn inline_groups(&self, mut files: Vec<ScanFile>, inline: &InlineFiles) -> Vec<Group> {
        let is_mergeable =
            |file: &ScanFile| inline.paths.contains(&file.path) && self.packer.is_small(file.size.unsigned_abs());
        let group = |files| Group { files, partition: None, dedups: false };
        if self.table.partition.is_none() {
            let is_due = files.iter().filter(|file| is_mergeable(file)).count() >= inline.least;
            let runs = files.split(|file| !is_mergeable(file)).filter(|run| is_due && run.len() > 1);
            return runs.map(|run| group(run.to_vec())).collect();
        }
        files.retain(is_mergeable);
        let key = |file: &ScanFile| (!self.is_stray(file)).then(|| self.partition_key(file));
        let mut counts = BTreeMap::<_, usize>::new();
        files.iter().for_each(|file| *counts.entry(key(file)).or_default() += 1);
        files.retain(|file| counts[&key(file)] >= inline.least);
        Vec::from_iter((!files.is_empty()).then(|| group(files)))
    }

    /// The sets of `files` that are worth rewriting together.
    pub fn bins(&self, mut files: Vec<ScanFile>) -> Vec<Vec<ScanFile>> {
        files.retain(|file| file.snapshot.is_some());
        let pieces: Vec<_> = files.iter().map(|file| self.piece(file)).collect();
        let to_files = |bin: Vec<usize>| bin.into_iter().map(|index| files[index].clone()).collect();
        self.packer.pack(&pieces).into_iter().map(to_files).collect()
    }

    pub fn is_deduped(&self, file: &ScanFile) -> bool {
        self.deduped.contains(&file.id)
    }

    fn groups(&self, files: Vec<ScanFile>, partition: Option<Arc<Partition>>, run_scope: &RunScope) -> Vec<Group> {
        if self.rule.is_none() || files.iter().all(|file| self.is_deduped(file) || !run_scope.covers(file)) {
            return self.merges(files, partition, run_scope);
        }
        if files.iter().any(|file| run_scope.set_aside.contains(&file.id)) {
            return Vec::new();
        }
        vec![Group { files, partition, dedups: true }]
    }

    fn merges(&self, mut files: Vec<ScanFile>, partition: Option<Arc<Partition>>, run_scope: &RunScope) -> Vec<Group> {
        files.retain(|file| run_scope.covers(file));
        self.bins(files).into_iter().map(|files| Group { files, partition: partition.clone(), dedups: false }).collect()
    }

    /// The same for all files of one live partition. The two float zeros are one key, so they count as one partition.
    fn partition_key(&self, file: &ScanFile) -> PartitionValues {
        let (Some(spec), Some(partition)) = (&self.table.partition, &file.partition) else { return Vec::new() };
        let mut values = partition.values.clone();
        for (field, value) in spec.fields.iter().zip(&mut values) {
            if value.as_deref() == Some("-0.0")
                && self.rule.is_some()
                && field.transform == Transform::Identity
                && self.table.field(field.source).is_some_and(|source| source.ty.is_float())
            {
                *value = Some("0.0".to_owned());
            }
        }
        values
    }

    fn is_stray(&self, file: &ScanFile) -> bool {
        file.partition.as_ref().map(|partition| partition.spec.id) != self.table.partition.as_ref().map(|spec| spec.id)
    }

    fn piece(&self, file: &ScanFile) -> Piece {
        let live_share = file.row_count() as f64 / file.record_count.max(1) as f64;
        let bytes = (file.size as f64 * live_share) as u64;
        let is_small = self.packer.is_small(bytes);
        let mostly_deleted = file.row_count() == 0 || file.delete_count > file.row_count();
        let cheap_to_purge = is_small && file.delete_count > 0 && self.packer.effort == Effort::Thorough;
        // Appends to a keyed table keep their input order. A large added file is not copied just to sort it.
        let may_be_unsorted = |since| match file.foreign {
            true => is_small,
            false => file.snapshot < Some(since) || self.rule.is_some() && !file.explicit_row_ids,
        };
        let unsorted = self.sorted_since.is_some_and(may_be_unsorted);
        let is_asked_for = self.forced.as_ref().is_some_and(|also| file.delete_count > 0 || also.contains(&file.id));
        Piece { bytes, forced: is_asked_for || mostly_deleted || cheap_to_purge || unsorted || self.is_stray(file) }
    }
}
