//! Summaries of snapshots, tables and partitions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::directory::Kind;
use super::head::Floor;
use super::query::{Fetch, sql};
use super::{Partition, Scan, ScanFile, Transaction};
use crate::error::Result;
use crate::format::{Predicate, SnapshotId, TableDef};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotInfo {
    pub id: SnapshotId,
    /// Microseconds since the epoch.
    pub time: i64,
    pub schema_version: i64,
    pub author: Option<String>,
    pub message: Option<String>,
    /// Each change's kind, such as `table_inserted_into`, and its object: `schema`, or `schema.name`.
    pub changes: Vec<(String, String)>,
}

/// Of live files. Deleted rows are not counted, but their bytes are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    pub row_count: i64,
    pub file_count: i64,
    pub size_bytes: i64,
}

impl Totals {
    fn add(&mut self, file: &ScanFile) {
        self.row_count = self.row_count.saturating_add(file.row_count());
        self.file_count += 1;
        self.size_bytes = self.size_bytes.saturating_add(file.size);
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableSummary {
    pub namespace: String,
    pub table: Arc<TableDef>,
    pub totals: Totals,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionSummary {
    /// `None` for the files without a spec.
    pub partition: Option<Arc<Partition>>,
    pub totals: Totals,
}

impl Transaction {
    /// The retained snapshots up to this transaction's, oldest first.
    pub fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        let (catalog, last) = (self.lake.catalog_id(), self.snapshot()?);
        let mut results = (&*self.lake).fetch(&[
            sql!(
                "SELECT snapshot_id, kind, object_id FROM hog_snapshot_change WHERE catalog_id = $1 AND snapshot_id <= $2",
                catalog,
                last.0
            ),
            sql!(
                "SELECT snapshot_id, snapshot_time, schema_version, author, commit_message FROM hog_snapshot
                 WHERE catalog_id = $1 AND snapshot_id <= $2 ORDER BY snapshot_id",
                catalog,
                last.0
            ),
        ])?;
        let directory = self.directory(last)?;
        let directory = directory.read();
        let mut changes: HashMap<SnapshotId, Vec<(String, String)>> = HashMap::new();
        for row in &results.take()? {
            let (at, change, id) = (SnapshotId(row.get(0)?), row.get::<String>(1)?, row.get(2)?);
            let find =
                |kind, id| directory.by_id(kind, id, at).or_else(|| directory.by_id(kind, id, SnapshotId(at.0 - 1)));
            let kind = match change.split('_').next() {
                Some("namespace") => Kind::Namespace,
                Some("view") => Kind::View,
                _ => Kind::Table,
            };
            let name = find(kind, id).map(|entry| match find(Kind::Namespace, entry.namespace.0) {
                Some(namespace) => format!("{}.{}", namespace.name, entry.name),
                None => entry.name.clone(),
            });
            changes.entry(at).or_default().push((change, name.unwrap_or_else(|| format!("#{id}"))));
        }
        let mut snapshots = Vec::new();
        for row in &results.take()? {
            let id = SnapshotId(row.get(0)?);
            let mut changes = changes.remove(&id).unwrap_or_default();
            changes.sort();
            snapshots.push(SnapshotInfo {
                id,
                time: row.get(1)?,
                schema_version: row.get(2)?,
                author: row.get(3)?,
                message: row.get(4)?,
                changes,
            });
        }
        Ok(snapshots)
    }

    /// Every table with its totals, this transaction's changes included. The store adds them up.
    pub fn table_summaries(&self) -> Result<Vec<TableSummary>> {
        let snapshot = self.snapshot()?;
        let visible = |select: &str| {
            let text = format!(
                "{select} WHERE catalog_id = $1 AND begin_snapshot <= $2 AND (end_snapshot IS NULL OR end_snapshot > $2) GROUP BY table_id"
            );
            sql!(text, self.lake.catalog_id(), snapshot.0)
        };
        let mut results = (&*self.lake).fetch(&[
            Floor::statement(&self.lake),
            visible("SELECT table_id, sum(record_count), count(*), sum(file_size_bytes) FROM hog_data_file"),
            visible("SELECT table_id, sum(delete_count) FROM hog_delete_file"),
        ])?;
        Floor::read(results.take()?.one()?, 0)?.admit(snapshot)?;
        let mut stored: HashMap<i64, Totals> = HashMap::new();
        for row in &results.take()? {
            stored.insert(
                row.get(0)?,
                Totals { row_count: row.get(1)?, file_count: row.get(2)?, size_bytes: row.get(3)? },
            );
        }
        for row in &results.take()? {
            stored.entry(row.get(0)?).or_default().row_count -= row.get::<i64>(1)?;
        }
        let mut summaries = Vec::new();
        for namespace in self.namespaces(None)? {
            for table in self.tables(&namespace.name, None)? {
                let mut totals = stored.remove(&table.id.0).unwrap_or_default();
                if self.change_of(table.id).is_some_and(|change| change.changes_rows() || !change.rewrites.is_empty()) {
                    totals = Totals::default();
                    self.scan(&table, None)?.files(&Predicate::True)?.iter().for_each(|file| totals.add(file));
                }
                summaries.push(TableSummary { namespace: namespace.name.clone(), table, totals });
            }
        }
        Ok(summaries)
    }
}

impl Scan {
    /// The scan's files by spec and partition values.
    pub fn partitions(&self) -> Result<Vec<PartitionSummary>> {
        let files = self.files(&Predicate::True)?;
        let mut partitions = BTreeMap::new();
        for file in &files {
            let key = file.partition.as_ref().map(|partition| (partition.spec.id, &partition.values));
            let empty = || PartitionSummary { partition: file.partition.clone(), totals: Totals::default() };
            partitions.entry(key).or_insert_with(empty).totals.add(file);
        }
        Ok(partitions.into_values().collect())
    }
}
