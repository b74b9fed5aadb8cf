//! Loading data files, their statistics and their deletion vectors from catalog rows.

use std::collections::HashMap;
use std::sync::Arc;

use super::Lake;
use super::definitions::{PARTITION_FIELDS, partition_specs};
use super::file::{DataFile, FieldNames, Partition, StatsState, VectorFile};
use super::query::{Fetch, Results, sql};
use crate::catalog::Runner;
use crate::error;
use crate::error::Result;
use crate::format::{ColumnStats, FieldId, FileId, PartitionValues, SnapshotId, TableDef};
use crate::store::{Row, Statement};

/// Conditions for a [`FileQuery`], on the file `f` and the window (`$3`, `$4`].
pub(super) const BEGUN: &str = "f.begin_snapshot > $3 AND f.begin_snapshot <= $4";
pub(super) const BEGUN_AND_LIVE: &str =
    "f.begin_snapshot > $3 AND f.begin_snapshot <= $4 AND (f.end_snapshot IS NULL OR f.end_snapshot > $4)";

/// What [`read_stats`] reads, from the table `s`.
pub(super) const STATS_COLUMNS: &str =
    "s.data_file_id, s.field_id, s.value_count, s.null_count, s.nan_count, s.size_bytes, s.lower_bound, s.upper_bound";

/// What [`read_vector`] reads, from the table `d`.
pub(super) const VECTOR_COLUMNS: &str = "d.data_file_id, d.delete_file_id, d.path, d.delete_count";

/// A data file without its vector, and the statistics that were asked for.
#[derive(Debug, Clone)]
pub(super) struct FileRow {
    pub file: DataFile,
    pub end: Option<SnapshotId>,
    pub stats: Vec<ColumnStats>,
}

/// The files of one table that meet a condition. Its statements can share a batch with others.
pub(super) struct FileQuery<'a> {
    pub lake: &'a Lake,
    pub table: &'a TableDef,
    pub condition: &'a str,
    pub window: (SnapshotId, SnapshotId),
    /// The fields to load statistics of.
    pub fields: &'a [FieldId],
}

impl FileQuery<'_> {
    /// A statement with the parameters that conditions use: the catalog, the table and the window.
    pub fn statement(&self, text: String) -> Statement {
        sql!(text, self.lake.catalog_id(), self.table.id.0, self.window.0.0, self.window.1.0)
    }

    pub fn statements(&self) -> Vec<Statement> {
        self.statements_where(&format!("f.table_id = $2 AND {}", self.condition), |text| self.statement(text))
    }

    /// As [`Self::statements`], for a condition on `f` whose parameters `bind` supplies. `$1` is the catalog.
    pub fn statements_where(&self, condition: &str, bind: impl Fn(String) -> Statement) -> Vec<Statement> {
        let (catalog, table) = (self.lake.catalog_id(), self.table.id.0);
        let filter = format!("f.catalog_id = $1 AND {condition}");
        let (added, join) = match self.lake.has_extensions() {
            true => (
                "a.data_file_id IS NOT NULL, a.field_names",
                "LEFT JOIN hoglake_added_file a ON a.catalog_id = $1 AND a.data_file_id = f.data_file_id",
            ),
            false => ("FALSE, CAST(NULL AS text)", ""),
        };
        let tail =
            if self.lake.store().has_table("hoglake_addition") { "a.tail_checksum" } else { "CAST(NULL AS bigint)" };
        let mut statements = vec![
            sql!(
                format!(
                    "{PARTITION_FIELDS} WHERE v.catalog_id = $1 AND v.table_id = $2 ORDER BY v.spec_id, f.key_index"
                ),
                catalog,
                table
            ),
            bind(format!(
                "SELECT p.data_file_id, p.key_index, p.value FROM hog_data_file f
                 CROSS JOIN hog_file_partition_value p
                 WHERE p.catalog_id = $1 AND p.data_file_id = f.data_file_id AND f.spec_id IS NOT NULL AND {filter}"
            )),
            bind(format!(
                "SELECT f.data_file_id, f.path, f.file_size_bytes, f.footer_size, f.record_count, f.row_id_start,
                        f.explicit_row_ids, f.begin_snapshot, f.end_snapshot, f.spec_id, f.stats_state,
                        f.missing_field_ids, {added}, {tail}
                 FROM hog_data_file f {join} WHERE {filter}"
            )),
        ];
        if !self.fields.is_empty() {
            let text = format!(
                "SELECT {STATS_COLUMNS} FROM hog_data_file f CROSS JOIN hog_file_column_stats s
                 WHERE s.catalog_id = $1 AND s.data_file_id = f.data_file_id AND s.field_id {{in $5}}
                 AND f.stats_state = 'provided' AND {filter}"
            );
            let fields: Vec<_> = self.fields.iter().map(|field| field.0).collect();
            statements.push(sql!(text, catalog, table, self.window.0.0, self.window.1.0, fields));
        }
        statements
    }

    /// Takes the results of [`Self::statements`]. The files come by id. `reader` is used only for files that
    /// another writer registered without field ids.
    pub fn read(&self, results: &mut Results, reader: &mut dyn Runner) -> Result<Vec<FileRow>> {
        let specs = partition_specs(&results.take()?)?;
        let specs: HashMap<_, _> = specs.into_iter().map(|spec| (spec.id.0, Arc::new(spec))).collect();
        let mut values: HashMap<i64, Vec<(i64, Option<String>)>> = HashMap::new();
        for row in &results.take()? {
            values.entry(row.get(0)?).or_default().push((row.get(1)?, row.get(2)?));
        }
        let rows = results.take()?;
        let mut stats: HashMap<FileId, Vec<ColumnStats>> = HashMap::new();
        for row in &results.take_if(!self.fields.is_empty())? {
            let (file, column) = read_stats(row)?;
            stats.entry(file).or_default().push(column);
        }
        let mut partitions: HashMap<(i64, PartitionValues), Arc<Partition>> = HashMap::new();
        let mut names = NameSource { query: self, stored: HashMap::new(), history: None };
        let mut files = Vec::with_capacity(rows.len());
        for row in &rows {
            let mut file = read_file(row)?;
            let spec = row.get::<Option<i64>>(9)?.and_then(|id| specs.get(&id));
            if let (Some(spec), Some(mut keyed)) = (spec, values.remove(&file.id.0)) {
                keyed.sort();
                if keyed.iter().map(|(key, _)| *key).eq((0..).take(spec.fields.len())) {
                    let key = (spec.id.0, keyed.into_iter().map(|(_, value)| value).collect());
                    let new =
                        |key: &(_, PartitionValues)| Arc::new(Partition { spec: spec.clone(), values: key.1.clone() });
                    file.partition = Some(partitions.entry(key).or_insert_with_key(new).clone());
                }
            }
            let may_lack_ids = row.get(11)? || !file.foreign && file.stats_state != StatsState::Provided;
            file.names = match row.get::<Option<String>>(13)? {
                Some(json) => Some(names.stored(json)?),
                None if may_lack_ids => Some(names.at(reader, row.get(7)?)?),
                None => None,
            };
            let end = row.get::<Option<i64>>(8)?.map(SnapshotId);
            files.push(FileRow { stats: stats.remove(&file.id).unwrap_or_default(), file, end });
        }
        files.sort_by_key(|row| row.file.id);
        Ok(files)
    }
}

fn read_file(row: &Row) -> Result<DataFile> {
    Ok(DataFile {
        id: FileId(row.get(0)?),
        path: row.get(1)?,
        size: row.get(2)?,
        footer_size: row.get(3)?,
        record_count: row.get(4)?,
        row_id_start: row.get(5)?,
        explicit_row_ids: row.get(6)?,
        snapshot: Some(SnapshotId(row.get(7)?)),
        partition: None,
        stats_state: StatsState::parse(&row.get::<String>(10)?),
        foreign: row.get(12)?,
        tail_checksum: row.get(14)?,
        names: None,
        vector: None,
    })
}

pub(super) fn read_stats(row: &Row) -> Result<(FileId, ColumnStats)> {
    let stats = ColumnStats {
        field: FieldId(row.get(1)?),
        value_count: row.get(2)?,
        null_count: row.get(3)?,
        nan_count: row.get(4)?,
        size_bytes: row.get(5)?,
        lower: row.get(6)?,
        upper: row.get(7)?,
    };
    Ok((FileId(row.get(0)?), stats))
}

/// The data file that a vector applies to, and the vector.
pub(super) fn read_vector(row: &Row) -> Result<(FileId, Arc<VectorFile>)> {
    Ok((FileId(row.get(0)?), Arc::new(VectorFile::new(FileId(row.get(1)?), row.get(2)?, row.get(3)?))))
}

/// Finds the names that files without field ids bind by, and shares equal sets between files.
struct NameSource<'a> {
    query: &'a FileQuery<'a>,
    stored: HashMap<String, Arc<FieldNames>>,
    history: Option<History>,
}

/// Every retained version of a table's columns, as (field, name, begin, end), oldest first.
struct History {
    versions: Vec<(FieldId, String, i64, Option<i64>)>,
    floor: i64,
    by_snapshot: HashMap<i64, Arc<FieldNames>>,
}

impl NameSource<'_> {
    fn stored(&mut self, json: String) -> Result<Arc<FieldNames>> {
        if let Some(names) = self.stored.get(&json) {
            return Ok(names.clone());
        }
        let names =
            serde_json::from_str(&json).map_err(|cause| error!(Io, "hoglake_added_file is damaged: {cause}"))?;
        Ok(self.stored.entry(json).or_insert(Arc::new(names)).clone())
    }

    /// The names at `snapshot`; below the floor, the oldest that are left.
    fn at(&mut self, reader: &mut dyn Runner, snapshot: i64) -> Result<Arc<FieldNames>> {
        let history = match &mut self.history {
            Some(history) => history,
            unloaded => unloaded.insert(History::load(self.query, reader)?),
        };
        let at = snapshot.max(history.floor);
        let visible =
            history.versions.iter().filter(|(_, _, begin, end)| *begin <= at && end.is_none_or(|end| at < end));
        let names = || Arc::new(visible.map(|(field, name, ..)| (*field, name.clone())).collect());
        let latest = history.versions.iter().flat_map(|(_, _, begin, end)| [Some(*begin), *end]).flatten();
        let key = latest.filter(|change| *change <= at).max().unwrap_or_default();
        Ok(history.by_snapshot.entry(key).or_insert_with(names).clone())
    }
}

impl History {
    fn load(query: &FileQuery, reader: &mut dyn Runner) -> Result<Self> {
        let rows = reader
            .fetch(&[sql!(
                "SELECT v.field_id, v.name, v.begin_snapshot, v.end_snapshot, c.earliest_snapshot_id
             FROM hog_column v JOIN hog_catalog c ON c.catalog_id = v.catalog_id
             WHERE v.catalog_id = $1 AND v.table_id = $2 ORDER BY v.begin_snapshot",
                query.lake.catalog_id(),
                query.table.id.0
            )])?
            .take()?;
        let version = |row: &Row| {
            let (id, stored) = (FieldId(row.get(0)?), row.get::<String>(1)?);
            let shown = query.table.field(id).filter(|field| field.stored_name == stored);
            Ok((id, shown.map_or(stored, |field| field.name.clone()), row.get(2)?, row.get(3)?))
        };
        let floor = rows.first().map_or(Ok(0), |row| row.get(4))?;
        Ok(Self { versions: rows.iter().map(version).collect::<Result<_>>()?, floor, by_snapshot: HashMap::new() })
    }
}
