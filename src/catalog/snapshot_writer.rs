//! The rows of one snapshot, gathered so that each catalog table takes one statement.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::changes::{ChangeType, Operation};
use super::definitions::{counterpart, extra_rows, kind_rows};
use super::features::{self, Feature};
use super::files::{FileRecord, VectorRecord};
use super::names::View;
use super::record::sql;
use super::shared_files::{self, SharedFiles};
use super::{Catalog, Query, statistics};
use crate::cells;
use crate::format::binding::FileSchema;
use crate::format::{
    ColumnRow, ColumnStats, Constraint, FieldId, FileId, NamespaceId, SnapshotId, TableDef, TableId, ViewId,
    WINDOW_ZONE, columns_to_rows, names,
};
use crate::store::{Cell, Statement};

/// A catalog table, with the columns that we fill besides `catalog_id`. Referenced tables have the lower rank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    rank: u8,
    table: &'static str,
    columns: &'static str,
}

const fn target(rank: u8, table: &'static str, columns: &'static str) -> Target {
    Target { rank, table, columns }
}

const CHANGE: Target = target(0, "hog_snapshot_change", "snapshot_id kind object_id");
const OPERATION: Target = target(0, "hoglake_table_operation", "snapshot_id table_id operation");
const NAMESPACE: Target = target(0, "hog_namespace", "namespace_id name");
const VIEW: Target = target(1, "hog_view", "view_id view_uuid namespace_id name dialect sql begin_snapshot");
const TABLE: Target = target(1, "hog_table", "table_id table_uuid created_snapshot next_field_id replaced_table_id");
const TOTALS: Target = target(2, "hog_table_stats", "table_id");
const VERSION: Target = target(2, "hog_table_version", "table_id begin_snapshot namespace_id name comment properties");
const COLUMN: Target = target(
    2,
    "hog_column",
    "table_id begin_snapshot field_id parent_field_id ordinal name col_type type_params nullable comment",
);
const EXTENSION: Target = target(2, "hoglake_column", "table_id begin_snapshot field_id extension");
const EXTRA: Target = target(2, "hoglake_table_extra", "table_id begin_snapshot name value");
const PARTITION_SPEC: Target = target(2, "hog_partition_spec", "table_id spec_id begin_snapshot");
const PARTITION_FIELD: Target =
    target(3, "hog_partition_field", "table_id spec_id key_index source_field_id transform transform_param");
const SORT_SPEC: Target = target(2, "hog_sort_spec", "table_id sort_id begin_snapshot");
const SORT_FIELD: Target =
    target(3, "hog_sort_field", "table_id sort_id key_index source_field_id direction null_order");
const FILE: Target = target(
    2,
    "hog_data_file",
    "data_file_id table_id begin_snapshot path record_count file_size_bytes footer_size row_id_start stats_state \
     spec_id explicit_row_ids missing_field_ids split_offsets",
);
const STATS: Target = target(3, "hog_file_column_stats", statistics::NAMES);
const PARTITION_VALUE: Target = target(3, "hog_file_partition_value", "data_file_id key_index value");
const ADDED_FILE: Target = target(3, "hoglake_added_file", "data_file_id field_names tail_checksum recorded");
const FILE_CHECKSUM: Target = target(3, "hoglake_file_checksum", "data_file_id crc32");
const VECTOR: Target = target(
    3,
    "hog_delete_file",
    "delete_file_id table_id data_file_id begin_snapshot path delete_count file_size_bytes",
);

/// Old rows end before new ones begin, so that names and ordinals can be reused within a snapshot.
pub struct SnapshotWriter<'a> {
    catalog: Catalog<'a>,
    pub snapshot: SnapshotId,
    changes: BTreeSet<(ChangeType, i64)>,
    /// The live rows to end, by table and key column.
    ends: BTreeMap<(&'static str, &'static str), Vec<i64>>,
    before: Vec<Statement>,
    rows: BTreeMap<&'static Target, Vec<Vec<Cell>>>,
    /// These insert data files too.
    copies: Vec<Statement>,
    after: Vec<Statement>,
    features: BTreeSet<Feature>,
}

/// What is stored with a new data file, beside its [`FileRecord`].
pub struct FileDetails<'a> {
    pub partition_values: &'a [Option<String>],
    pub split_offsets: Option<Vec<i64>>,
    pub checksum: Option<u32>,
}

impl<'a> SnapshotWriter<'a> {
    pub fn new(catalog: Catalog<'a>, snapshot: SnapshotId) -> Self {
        let (changes, ends, before, rows, copies, after, features) = Default::default();
        Self { catalog, snapshot, changes, ends, before, rows, copies, after, features }
    }

    /// Records a change to the schema, table or view with the id `object`.
    pub fn note(&mut self, kind: ChangeType, object: i64) {
        self.changes.insert((kind, object));
    }

    pub fn changes(&self) -> &BTreeSet<(ChangeType, i64)> {
        &self.changes
    }

    pub fn finish(mut self, schema_version: i64, author: Option<&str>, message: Option<&str>) -> Query<()> {
        let (catalog, snapshot) = (self.catalog, self.snapshot);
        for (kind, object) in std::mem::take(&mut self.changes) {
            self.insert(&CHANGE, cells![snapshot, kind, object]);
        }
        let text =
            "INSERT INTO hog_snapshot (catalog_id, snapshot_id, snapshot_time, schema_version, author, commit_message)
                    VALUES ($1, $2, {now}, $3, $4, $5)";
        let own = sql!(text, catalog, snapshot, schema_version, author, message);
        let ends = self.ends.into_iter().map(move |((table, key), ids)| {
            let text = format!("UPDATE {table} SET end_snapshot = $2 WHERE catalog_id = $1 AND {key} {{in $3}} AND end_snapshot IS NULL");
            sql!(text, catalog, snapshot, ids)
        });
        let insert = |(target, rows): (&Target, _)| {
            let columns: Vec<_> = target.columns.split(' ').chain(["catalog_id"]).collect();
            Statement::insert(target.table, &columns, rows)
        };
        let (first, last): (Vec<_>, Vec<_>) = self.rows.into_iter().partition(|(target, _)| target.rank <= FILE.rank);
        let inserts = first.into_iter().map(insert).chain(self.copies).chain(last.into_iter().map(insert));
        let features = self.features.into_iter().map(|feature| features::require(catalog, feature));
        Query::execute_all([own].into_iter().chain(ends).chain(self.before).chain(inserts).chain(self.after))
            .then(features.collect())
    }

    fn insert(&mut self, target: &'static Target, mut row: Vec<Cell>) {
        row.push(self.catalog.into());
        self.rows.entry(target).or_default().push(row);
    }

    fn end(&mut self, target: &Target, key: &'static str, id: i64) {
        self.ends.entry((target.table, key)).or_default().push(id);
    }

    /// Ends the live rows of one lake table whose `key` is among `values`.
    fn end_some(&mut self, target: &Target, table: TableId, key: &str, values: Cell) {
        let text = format!(
            "UPDATE {} SET end_snapshot = $2 WHERE catalog_id = $1 AND table_id = $3 AND {key} {{in $4}} AND end_snapshot IS NULL",
            target.table
        );
        self.before.push(sql!(text, self.catalog, self.snapshot.0, table.0, values));
    }

    /// Records the real name, if the format needs a stand-in for it.
    fn stored_name(&mut self, name: &str) -> String {
        let stored = names::stored(name);
        if stored != name {
            let text = "INSERT INTO hoglake_name (stored, name) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            self.before.push(sql!(text, &stored, name));
        }
        stored
    }

    pub fn create_namespace(&mut self, id: NamespaceId, name: &str) {
        let name = self.stored_name(name);
        self.insert(&NAMESPACE, cells![id.0, name]);
    }

    pub fn drop_namespace(&mut self, id: NamespaceId) {
        self.before.push(sql!(
            "UPDATE hog_namespace SET dropped = TRUE WHERE catalog_id = $1 AND namespace_id = $2",
            self.catalog,
            id.0
        ));
    }

    pub fn create_view(&mut self, view: &View) {
        let View { id, uuid, namespace, name, dialect, sql } = view.clone();
        let name = self.stored_name(&name);
        self.insert(&VIEW, cells![id.0, uuid, namespace.0, name, dialect, sql, self.snapshot.0]);
    }

    pub fn drop_view(&mut self, id: ViewId) {
        self.end(&VIEW, "view_id", id.0);
    }

    pub fn create_table(&mut self, table: &TableDef, replaces: Option<TableId>) {
        self.insert(
            &TABLE,
            cells![table.id.0, table.uuid, self.snapshot.0, table.next_field_id.0, replaces.map(|id| id.0)],
        );
        self.insert(&TOTALS, cells![table.id.0]);
        self.begin_definition(table);
    }

    /// Brings a dropped table back, with none of the files that it had.
    pub fn revive_table(&mut self, table: &TableDef) {
        let texts = [
            "UPDATE hog_table SET dropped_snapshot = NULL, retirement_eligible_at = NULL WHERE catalog_id = $1 AND table_id = $2",
            // An offset in its successor would otherwise release the offsets in it.
            "UPDATE hog_table SET replaced_table_id = NULL WHERE catalog_id = $1 AND replaced_table_id = $2",
        ];
        self.before.extend(texts.map(|text| sql!(text, self.catalog, table.id)));
        [FILE, VECTOR, PARTITION_SPEC, SORT_SPEC].iter().for_each(|target| self.end(target, "table_id", table.id.0));
        self.begin_definition(table);
    }

    fn begin_definition(&mut self, table: &TableDef) {
        kind_rows(table.kind).for_each(|(key, value)| self.add_extra(table.id, key, value));
        self.features.extend(table.is_materialized_view().then_some(Feature::MaterializedViews));
        write_definition(self, None, table);
    }

    /// Writes the rows in which `new` differs from `old`. Returns whether its name got a new version.
    pub fn alter_table(&mut self, old: &TableDef, new: &TableDef) -> bool {
        write_definition(self, Some(old), new)
    }

    fn add_extra(&mut self, table: TableId, key: &str, value: &str) {
        self.insert(&EXTRA, cells![table, self.snapshot, key, value]);
        self.features.insert(Feature::TableExtras);
    }

    /// Files, vectors and specs keep their open rows; retirement deletes them later.
    pub fn drop_table(&mut self, id: TableId) {
        let text = "UPDATE hog_table SET dropped_snapshot = $2 WHERE catalog_id = $1 AND table_id = $3";
        self.before.push(sql!(text, self.catalog, self.snapshot.0, id.0));
        [VERSION, COLUMN, EXTENSION, EXTRA].iter().for_each(|target| self.end(target, "table_id", id.0));
    }

    pub fn record_operation(&mut self, table: TableId, operation: Operation) {
        self.insert(&OPERATION, cells![self.snapshot.0, table.0, operation]);
        self.features
            .extend(matches!(operation, Operation::Restore | Operation::Redefine).then_some(Feature::Restores));
    }

    pub fn truncate(&mut self, id: TableId) {
        [FILE, VECTOR].iter().for_each(|target| self.end(target, "table_id", id.0));
    }

    /// Ends data files and their vectors.
    pub fn end_files(&mut self, ids: impl Iterator<Item = FileId>) {
        ids.for_each(|id| [FILE, VECTOR].iter().for_each(|target| self.end(target, "data_file_id", id.0)));
    }

    pub fn add_file(&mut self, table: TableId, file: FileRecord, details: FileDetails) {
        let row = cells![
            file.id,
            table,
            self.snapshot,
            file.path,
            file.record_count,
            file.size,
            file.footer_size,
            file.row_id_start,
            file.stats_state,
            file.spec,
            file.explicit_row_ids,
            file.missing_field_ids,
            details.split_offsets
        ];
        self.insert(&FILE, row);
        for (key, value) in (0_i64..).zip(details.partition_values) {
            self.insert(&PARTITION_VALUE, cells![file.id, key, value.clone()]);
        }
        if file.is_external {
            let schema = file.field_names.as_deref().and_then(|json| FileSchema::from_json(json).ok());
            self.features.extend(schema.filter(|schema| !schema.has_only_names()).map(|_| Feature::AnySchema));
            self.insert(&ADDED_FILE, cells![file.id, file.field_names, file.tail_checksum, true]);
            self.features.insert(Feature::AddedFiles);
        }
        if let Some(checksum) = details.checksum {
            self.insert(&FILE_CHECKSUM, cells![file.id, checksum]);
        }
    }

    pub fn share_files(&mut self, table: TableId, files: &SharedFiles) {
        self.copies.extend(shared_files::copy(self.catalog, table, self.snapshot, files));
        self.features.extend(files.has_external.then_some(Feature::AddedFiles));
    }

    /// Records the names by which a shared file binds, if another writer registered it without field ids.
    pub fn name_fields(&mut self, file: FileId, names: String) {
        self.insert(&ADDED_FILE, cells![file, names, None::<i64>, true]);
        self.features.insert(Feature::AddedFiles);
    }

    pub fn add_stats(&mut self, file: FileId, stats: ColumnStats) {
        self.insert(&STATS, statistics::row(file, stats));
    }

    pub fn remove_stats(&mut self, field: FieldId, files: &[FileId]) {
        let text = "DELETE FROM hog_file_column_stats WHERE catalog_id = $1 AND field_id = $2 AND data_file_id {in $3}";
        self.before.push(sql!(text, self.catalog, field, files));
    }

    /// Ends the live deletion vector of a data file.
    pub fn end_vector(&mut self, data_file: FileId) {
        self.end(&VECTOR, "data_file_id", data_file.0);
    }

    pub fn add_vector(&mut self, table: TableId, vector: VectorRecord) {
        let VectorRecord { data_file, id, path, delete_count, size, begin, .. } = vector;
        self.insert(&VECTOR, cells![id, table, data_file, begin, path, delete_count, size]);
    }

    pub fn count_appends(&mut self, table: TableId, rows: i64, bytes: i64, next_row_id: i64) {
        self.after.push(sql!(
            "UPDATE hog_table_stats SET record_count = record_count + $3, file_size_bytes = file_size_bytes + $4, next_row_id = $5
             WHERE catalog_id = $1 AND table_id = $2",
            self.catalog,
            table.0,
            rows,
            bytes,
            next_row_id
        ));
        if self.catalog.is_branch() {
            let text = format!(
                "UPDATE hog_table_stats SET next_row_id = $3 WHERE catalog_id = {} AND table_id = {} AND next_row_id < $3",
                self.catalog.root_sql(),
                counterpart(self.catalog, "$2")
            );
            self.after.push(sql!(text, self.catalog, table, next_row_id));
        }
    }
}

/// Writes the rows in which `new` differs from `old`. Returns whether `hog_table_version` gets one.
fn write_definition(writer: &mut SnapshotWriter, old: Option<&TableDef>, new: &TableDef) -> bool {
    let (id, snapshot) = (new.id, writer.snapshot.0);
    let versioned =
        old.is_none_or(|old| (&old.name, &old.comment, &old.properties) != (&new.name, &new.comment, &new.properties));
    if versioned {
        if old.is_some() {
            writer.end(&VERSION, "table_id", id.0);
        }
        let properties: serde_json::Value = new.properties.clone().into_iter().collect();
        let name = writer.stored_name(&new.name);
        writer.insert(&VERSION, cells![id.0, snapshot, new.namespace.0, name, new.comment.clone(), properties]);
    }
    if old.is_some_and(|old| old.next_field_id != new.next_field_id) {
        let text = "UPDATE hog_table SET next_field_id = $3 WHERE catalog_id = $1 AND table_id = $2";
        writer.before.push(sql!(text, writer.catalog, id.0, new.next_field_id.0));
    }
    write_columns(writer, old, new);
    write_specs(writer, old, new);

    let (before, after) = (old.map(extra_rows).unwrap_or_default(), extra_rows(new));
    let outdated = before.iter().filter(|(key, value)| after.get(*key) != Some(value));
    let outdated: Vec<_> = outdated.map(|(key, _)| key.clone()).collect();
    if !outdated.is_empty() {
        writer.end_some(&EXTRA, id, "name", outdated.into());
    }
    for (key, value) in after.iter().filter(|(key, value)| before.get(*key) != Some(value)) {
        writer.add_extra(id, key, value);
    }
    writer.features.extend(new.constraints.iter().any(Constraint::is_enforced).then_some(Feature::Constraints));
    let is_special = new.has_formulas() || new.fields().any(|it| it.is_encoded() || !it.widened_from.is_empty());
    writer.features.extend(new.is_real_time_view().then_some(Feature::RealTimeViews));
    writer.features.extend(new.extras.contains_key(WINDOW_ZONE).then_some(Feature::WindowZones));
    writer.features.extend(is_special.then_some(Feature::AnySchema));
    versioned
}

/// A changed field gets both its rows rewritten, since another writer's rename may have left hoglake's own row
/// outdated.
fn write_columns(writer: &mut SnapshotWriter, old: Option<&TableDef>, new: &TableDef) {
    let (id, snapshot) = (new.id, writer.snapshot.0);
    let before = old.iter().flat_map(|old| columns_to_rows(&old.columns));
    let mut outdated: HashMap<FieldId, ColumnRow> = before.map(|row| (row.field_id, row)).collect();
    for row in columns_to_rows(&new.columns) {
        if outdated.get(&row.field_id) == Some(&row) {
            outdated.remove(&row.field_id);
            continue;
        }
        let ColumnRow { field_id, parent_field_id, ordinal, name, col_type, type_params, nullable, comment, extension } =
            row;
        let (parent, params) = (parent_field_id.map(|parent| parent.0), type_params.map(Cell::Json));
        writer.insert(
            &COLUMN,
            cells![id.0, snapshot, field_id.0, parent, ordinal, name, col_type, params, nullable, comment],
        );
        if let Some(extension) = extension {
            writer.insert(&EXTENSION, cells![id.0, snapshot, field_id.0, Cell::Json(extension)]);
            writer.features.insert(Feature::ColumnExtensions);
        }
    }
    if !outdated.is_empty() {
        let fields: Vec<_> = outdated.keys().map(|field| field.0).collect();
        [COLUMN, EXTENSION].iter().for_each(|target| writer.end_some(target, id, "field_id", fields.clone().into()));
    }
}

fn write_specs(writer: &mut SnapshotWriter, old: Option<&TableDef>, new: &TableDef) {
    let (id, snapshot) = (new.id.0, writer.snapshot.0);
    if old.and_then(|old| old.partition.as_ref()) != new.partition.as_ref() {
        writer.end(&PARTITION_SPEC, "table_id", id);
        if let Some(spec) = &new.partition {
            writer.insert(&PARTITION_SPEC, cells![id, spec.id.0, snapshot]);
            for (key, field) in (0_i64..).zip(&spec.fields) {
                writer.insert(
                    &PARTITION_FIELD,
                    cells![id, spec.id.0, key, field.source.0, field.transform.name(), field.transform.param()],
                );
            }
        }
    }
    if old.and_then(|old| old.sort.as_ref()) != new.sort.as_ref() {
        writer.end(&SORT_SPEC, "table_id", id);
        if let Some(spec) = &new.sort {
            writer.insert(&SORT_SPEC, cells![id, spec.id.0, snapshot]);
            for (key, field) in (0_i64..).zip(spec.plain_fields()) {
                let direction = if field.descending { "desc" } else { "asc" };
                let nulls = if field.nulls_first { "nulls_first" } else { "nulls_last" };
                writer.insert(&SORT_FIELD, cells![id, spec.id.0, key, field.source.0, direction, nulls]);
            }
        }
    }
}
