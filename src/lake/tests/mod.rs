//! The lake without DuckDB. A "Parquet file" here is a JSON list of rows, each a value and perhaps a row id.

mod attach;
mod caching;
mod commits;
mod conflicts;
mod feed;
mod model;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::error;
use crate::error::{ErrorKind, Result};
use crate::format::{
    Alter, ColType, ColumnStats, DeletionVector, Field, FieldId, FileId, NewTable, Op, Predicate, Scalar, SnapshotId,
    TableDef,
};
use crate::store::Statement;
use crate::store::testing::{Fresh, each_fresh};

/// The field of every test table's first column.
const VALUE: FieldId = FieldId(1);

type StoredRow = (Option<i64>, i64);

impl Transaction {
    /// The lake's own step of the commit pipeline.
    fn commit(&self) -> Result<Option<SnapshotId>> {
        commit(self, 0)
    }
}

struct Disk;

fn io<T>(result: std::io::Result<T>) -> Result<T> {
    result.map_err(|cause| error!(Io, "{cause}"))
}

/// The disk also stands in for an object store.
fn local(path: &str) -> &str {
    path.strip_prefix("s3://bucket").unwrap_or(path)
}

fn files_under(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path.to_str().unwrap().to_owned()] })
        .collect()
}

fn stored_rows(path: &str) -> Result<Vec<StoredRow>> {
    Ok(serde_json::from_slice(&Disk.read(path)?).unwrap())
}

impl Storage for Disk {
    fn read(&self, path: &str) -> Result<Vec<u8>> {
        io(std::fs::read(local(path)))
    }

    fn read_range(&self, path: &str, _: &Version, range: Range<u64>) -> Result<Vec<u8>> {
        Ok(self.read(path)?[range.start as usize..range.end as usize].to_vec())
    }

    fn version(&self, path: &str) -> Result<Option<Version>> {
        Ok(std::fs::metadata(local(path)).ok().map(|file| Version::of_size(file.len())))
    }

    fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        io(std::fs::write(local(path), bytes))
    }

    fn remove(&self, path: &str) -> Result<bool> {
        Ok(std::fs::remove_file(path).is_ok())
    }

    fn glob(&self, pattern: &str) -> Result<Vec<FileInfo>> {
        let (folder, name) = pattern.split_once("/**").unwrap();
        let found = files_under(Path::new(folder)).into_iter().filter(|path| path.ends_with(name));
        Ok(found.map(|path| FileInfo { path, size: 0, modified: 0 }).collect())
    }

    fn create_dirs(&self, path: &str) -> Result<()> {
        io(std::fs::create_dir_all(path))
    }

    fn check_access(&self, _: &str) -> Result<()> {
        Ok(())
    }
}

/// The tables here have no keys.
impl KeyEngine for Disk {
    fn row_ids(&self, _: &Arc<TableDef>, file: ScanFile) -> Result<Vec<i64>> {
        Ok(stored_rows(&file.path)?.into_iter().map(|(id, _)| id.unwrap()).collect())
    }

    fn pair_rows(
        &self,
        _: &Arc<TableDef>,
        _: Vec<ScanFile>,
        _: Vec<ScanFile>,
        _: super::Pairing,
    ) -> Result<(RowSet, RowSet)> {
        unreachable!()
    }

    fn losers(&self, _: &Arc<TableDef>, _: Vec<ScanFile>, _: Vec<ScanFile>) -> Result<RowSet> {
        unreachable!()
    }

    fn sharing_keys(&self, _: &Arc<TableDef>, _: Vec<ScanFile>, _: Vec<ScanFile>) -> Result<RowSet> {
        unreachable!()
    }

    fn rank_by_key(
        &self,
        _: &Arc<TableDef>,
        _: Vec<ScanFile>,
        _: Vec<ScanFile>,
        _: &mut dyn FnMut(&[RankedRow]),
    ) -> Result<()> {
        unreachable!()
    }

    fn find_duplicate(
        &self,
        _: &Arc<TableDef>,
        _: &[FieldId],
        _: Vec<ScanFile>,
        _: Vec<ScanFile>,
    ) -> Result<Option<Vec<String>>> {
        unreachable!()
    }

    fn read_values(
        &self,
        _: &Arc<TableDef>,
        _: Vec<ScanFile>,
        _: &[FieldId],
        _: &mut dyn FnMut(&ValueBatch),
    ) -> Result<()> {
        unreachable!()
    }
}

fn options(fresh: &Fresh) -> AttachOptions {
    let metadata_schema = fresh.options.metadata_schema.clone();
    let data_path = metadata_schema.as_ref().map(|_| fresh.scratch().join("files").to_str().unwrap().to_owned());
    AttachOptions { metadata_schema, data_path, ..AttachOptions::default() }
}

fn open_with(fresh: &Fresh, options: AttachOptions) -> Result<Arc<Lake>> {
    Lake::open(&fresh.text, options, Arc::new(Disk)).inspect(|lake| lake.set_key_engine(Box::new(Disk)))
}

fn open(fresh: &Fresh) -> Arc<Lake> {
    open_with(fresh, options(fresh)).unwrap()
}

/// Runs `test` on both backends, with two attachments of one lake whose table `t` has the files [1, 2, 3] and [11, 12].
fn with_two(mut test: impl FnMut(&Arc<Lake>, &Arc<Lake>)) {
    each_fresh(|fresh| {
        let (ours, theirs) = (open(fresh), open(fresh));
        run(&ours, |txn| {
            create(txn, "t");
            insert(txn, "t", &[1, 2, 3]);
            insert(txn, "t", &[11, 12]);
        });
        test(&ours, &theirs);
    });
}

fn run<T>(lake: &Arc<Lake>, work: impl FnOnce(&Transaction) -> T) -> SnapshotId {
    let txn = started(lake, work);
    txn.commit().unwrap().unwrap_or_else(|| txn.snapshot().unwrap())
}

fn started<T>(lake: &Arc<Lake>, work: impl FnOnce(&Transaction) -> T) -> Arc<Transaction> {
    let txn = lake.begin();
    txn.snapshot().unwrap();
    work(&txn);
    txn
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error about {words}") };
    assert!(error.kind == kind && error.message.contains(words), "{error:?}");
}

fn new_table(name: &str) -> NewTable {
    NewTable { name: name.to_owned(), columns: vec![Field::new("v", ColType::Int)], ..NewTable::default() }
}

fn create(txn: &Transaction, name: &str) {
    txn.ddl().create_table("main", new_table(name), OnConflict::Error).unwrap();
}

fn table(txn: &Transaction, name: &str) -> Arc<TableDef> {
    txn.table("main", name, None).unwrap().unwrap()
}

fn alter(txn: &Transaction, name: &str, alter: Alter) {
    txn.ddl().alter_table(table(txn, name).id, &alter).unwrap();
}

fn add_column(name: &str) -> Alter {
    Alter::AddColumn { parent: Vec::new(), field: Field::new(name, ColType::String), if_not_exists: false }
}

fn write(txn: &Transaction, table: &TableDef, rows: &[StoredRow]) -> WrittenFile {
    let (path, bytes) = (txn.output().new_path(table).unwrap(), serde_json::to_vec(rows).unwrap());
    txn.output().stage(&path).unwrap();
    Disk.write(&path, &bytes).unwrap();
    let mut stats = ColumnStats { field: VALUE, value_count: rows.len() as i64, ..ColumnStats::default() };
    let values = || rows.iter().map(|(_, value)| i128::from(*value));
    stats.set_bounds(
        table.columns[0].ty,
        values().min().map(Scalar::Int).as_ref(),
        values().max().map(Scalar::Int).as_ref(),
    );
    let min_row_id = rows.iter().filter_map(|(id, _)| *id).min();
    WrittenFile {
        path,
        record_count: rows.len() as i64,
        size: bytes.len() as i64,
        stats: vec![stats],
        explicit_row_ids: min_row_id.is_some(),
        min_row_id: min_row_id.unwrap_or_default(),
        ..WrittenFile::default()
    }
}

fn insert(txn: &Transaction, name: &str, values: &[i64]) {
    let (table, rows) = (table(txn, name), values.iter().map(|value| (None, *value)).collect::<Vec<_>>());
    txn.dml().append(&table, vec![write(txn, &table, &rows)]).unwrap();
}

struct Found {
    file: ScanFile,
    position: u64,
    id: i64,
    value: i64,
}

fn read(scan: &Scan, predicate: &Predicate) -> Vec<Found> {
    let mut found = Vec::new();
    for file in scan.files(predicate).unwrap() {
        let (selection, before) = (file.selection(scan.lake()).unwrap(), found.len());
        for (position, (id, value)) in (0..).zip(stored_rows(&file.path).unwrap()) {
            let selected = match &selection {
                Selection::All => true,
                Selection::Except(rows) => !rows.contains(position),
                Selection::Only(rows) => rows.contains(position),
            };
            if selected {
                found.push(Found {
                    file: file.clone(),
                    position,
                    id: id.unwrap_or(file.row_id_start + position as i64),
                    value,
                });
            }
        }
        assert_eq!((found.len() - before) as i64, file.row_count());
    }
    found
}

fn scan(txn: &Transaction, name: &str) -> Scan {
    txn.scan(&table(txn, name), None).unwrap()
}

fn sorted_values(scan: &Scan) -> Vec<i64> {
    let mut values: Vec<_> = read(scan, &Predicate::True).iter().map(|row| row.value).collect();
    assert_eq!(scan.row_count().unwrap(), values.len() as i64);
    values.sort_unstable();
    values
}

fn values(lake: &Arc<Lake>, name: &str) -> Vec<i64> {
    sorted_values(&scan(&lake.begin(), name))
}

fn equals(value: i64) -> Predicate {
    Predicate::Compare(VALUE, Op::Eq, Scalar::Int(value.into()))
}

/// Returns the ids of the deleted rows.
fn delete(txn: &Transaction, name: &str, value: i64) -> Vec<i64> {
    let mut rows = read(&scan(txn, name), &equals(value));
    rows.retain(|row| row.value == value);
    let mut positions: BTreeMap<FileId, DeletionVector> = BTreeMap::new();
    for row in &rows {
        positions.entry(row.file.id).or_default().insert(row.position);
    }
    txn.dml().record_read(table(txn, name).id, equals(value)).unwrap();
    assert_eq!(txn.dml().delete(table(txn, name).id, positions).unwrap(), rows.len() as u64);
    rows.iter().map(|row| row.id).collect()
}

fn update(txn: &Transaction, name: &str, from: i64, to: i64) {
    let table = table(txn, name);
    for id in delete(txn, name, from) {
        txn.dml().append(&table, vec![write(txn, &table, &[((!is_provisional(id)).then_some(id), to)])]).unwrap();
    }
}

/// Merges all files, and reverses the rows so that no position stays what it was.
fn compact(txn: &Transaction, name: &str) {
    let (table, scan) = (table(txn, name), scan(txn, name));
    let rows: Vec<_> = read(&scan, &Predicate::True).iter().rev().map(|row| (Some(row.id), row.value)).collect();
    txn.dml().rewrite(&table, &scan.files(&Predicate::True).unwrap(), vec![write(txn, &table, &rows)]).unwrap();
}

fn execute(lake: &Lake, text: &str) {
    lake.store().write(&[], &[Statement::new(text.to_owned(), [])]).unwrap();
}

fn number(lake: &Lake, text: &'static str) -> i64 {
    lake.store().query(Statement::new(text, [])).unwrap().one().unwrap().get(0).unwrap()
}

/// Moves the floor to the head, and removes every catalog row that the format then allows to go.
fn expire(lake: &Lake) {
    let floor = "(SELECT earliest_snapshot_id FROM hog_catalog)";
    execute(lake, "UPDATE hog_catalog SET earliest_snapshot_id = last_snapshot_id, earliest_snapshot_time = {now}");
    execute(lake, &format!("DELETE FROM hog_snapshot WHERE snapshot_id < {floor}"));
    for table in ["hog_delete_file", "hog_data_file", "hog_table_version", "hog_column", "hog_sort_spec", "hog_view"] {
        execute(lake, &format!("DELETE FROM {table} WHERE end_snapshot <= {floor}"));
    }
}

fn data_files(lake: &Lake) -> usize {
    files_under(&Path::new(lake.data_path()).join("data")).len()
}

fn round_trips<T>(lake: &Lake, work: impl FnOnce() -> T) -> u64 {
    let before = lake.store().round_trips();
    work();
    lake.store().round_trips() - before
}

/// The kinds of change in each snapshot after `since`.
fn kinds_after(lake: &Arc<Lake>, since: SnapshotId) -> Vec<String> {
    let snapshots = lake.begin().listings().snapshots().unwrap().into_iter().filter(|snapshot| snapshot.id > since);
    snapshots.map(|snapshot| snapshot.changes.into_iter().map(|(kind, _)| kind).collect::<Vec<_>>().join(" ")).collect()
}

fn sort_by_value() -> Alter {
    Alter::SetSorting(vec![crate::format::SortTerm { column: vec!["v".to_owned()], ..Default::default() }])
}
