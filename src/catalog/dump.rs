//! All the rows of a catalog, for copying it into another, in either dialect.

use std::collections::HashSet;

use super::record::sql;
use super::{Catalog, Query};
use crate::error;
use crate::error::Result;
use crate::store::{Cell, Dialect, FromCell, Statement};

/// The tables that are copied, each after those that it refers to, with the columns that hold the paths of files.
const TABLES: &[(&str, &[&str])] = &[
    ("hog_snapshot", &[]),
    ("hog_snapshot_change", &[]),
    ("hog_commit_receipt", &[]),
    ("hog_consumer_offset", &[]),
    ("hog_namespace", &[]),
    ("hog_table", &[]),
    ("hog_table_version", &[]),
    ("hog_column", &[]),
    ("hog_table_stats", &[]),
    ("hog_view", &[]),
    ("hog_partition_spec", &[]),
    ("hog_partition_field", &[]),
    ("hog_sort_spec", &[]),
    ("hog_sort_field", &[]),
    ("hog_data_file", &["path"]),
    ("hog_file_column_stats", &[]),
    ("hog_file_partition_value", &[]),
    ("hog_delete_file", &["path"]),
    ("hoglake_feature", &[]),
    ("hoglake_column", &[]),
    ("hoglake_table_extra", &[]),
    ("hoglake_added_file", &[]),
    ("hoglake_deduped_file", &[]),
    ("hoglake_retention", &[]),
    ("hoglake_kept_file", &["path"]),
    ("hoglake_view", &[]),
    ("hoglake_materialized_view", &[]),
    ("hoglake_program", &[]),
    ("hoglake_program_statement", &[]),
    ("hoglake_program_run", &[]),
    ("hoglake_file_checksum", &[]),
    ("hoglake_addition", &[]),
    ("hoglake_lost_file", &[]),
    ("hoglake_table_operation", &[]),
    ("hoglake_consumed_name", &[]),
    ("hoglake_refresh_failure", &[]),
    ("hoglake_distinct_file", &[]),
    ("hoglake_distinct_offset", &[]),
    ("hoglake_filter", &[]),
    ("hoglake_inline_file", &["path", "base", "pack"]),
    ("hoglake_pin", &[]),
    ("hoglake_schema_change", &[]),
    ("hoglake_clone", &[]),
    ("hoglake_purge", &[]),
    ("hoglake_sequence", &[]),
];

/// What is copied of `hog_catalog`.
const COUNTERS: [&str; 10] = [
    "last_snapshot_id",
    "schema_version",
    "next_table_id",
    "next_file_id",
    "next_namespace_id",
    "next_view_id",
    "snapshot_retention_seconds",
    "consumer_floor",
    "earliest_snapshot_id",
    "earliest_snapshot_time",
];

/// A catalog at one moment.
pub struct Dump {
    tables: Vec<Table>,
    counters: Table,
    names: Table,
}

struct Table {
    name: &'static str,
    /// Each with its type in the catalog that takes the rows.
    columns: Vec<(String, String)>,
    rows: Vec<Vec<Cell>>,
}

/// A stored file that a catalog refers to.
pub struct FileUse {
    pub path: String,
    pub size: Option<i64>,
    pub is_live: bool,
}

impl Table {
    fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|(name, _)| name == column)
    }

    fn get<T: FromCell>(&self, row: &[Cell], column: &str) -> Option<T> {
        T::from_cell(row.get(self.position(column)?)?)
    }

    fn edit(&mut self, column: &str, change: &dyn Fn(&str) -> String) {
        let Some(at) = self.position(column) else { return };
        for row in &mut self.rows {
            if let Cell::Text(text) = &mut row[at] {
                *text = change(text);
            }
        }
    }

    fn into_insert(self, catalog: Option<Catalog>) -> Statement {
        let columns = self.columns.iter().map(|(name, _)| name.as_str()).chain(catalog.map(|_| "catalog_id"));
        let rows = self.rows.into_iter().map(|row| row.into_iter().chain(catalog.map(Cell::from)).collect());
        Statement::insert(self.name, &Vec::from_iter(columns), rows)
    }
}

impl Dump {
    /// Reads `source` in the form that `target` takes. Both must be migrated.
    pub fn read(source: Catalog, target: Catalog) -> Result<Self> {
        let names = TABLES.iter().map(|(name, _)| *name).chain(["hog_catalog", "hoglake_name"]);
        let shapes = target.read(Vec::from_iter(names.clone().map(|name| columns_of(target, name))))?;
        let select = |(name, mut columns): (&'static str, Vec<(String, String)>)| {
            columns.retain(|(it, _)| it != "catalog_id" && (name != "hog_catalog" || COUNTERS.contains(&it.as_str())));
            let listed = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join(", ");
            let condition = match name {
                "hoglake_name" => {
                    "stored IN (SELECT name FROM hog_namespace WHERE catalog_id = $1
                     UNION ALL SELECT name FROM hog_table_version WHERE catalog_id = $1
                     UNION ALL SELECT name FROM hog_view WHERE catalog_id = $1)"
                }
                "hoglake_pin" => "catalog_id = $1 AND kind <> 'export'",
                _ => "catalog_id = $1",
            };
            Query::new(sql!(format!("SELECT {listed} FROM {name} WHERE {condition}"), source), move |rows| {
                let convert = |(cell, (column, ty)): (&Cell, &(String, String))| {
                    as_type(cell, ty).ok_or_else(|| error!(Io, "the catalog is damaged: {name}.{column} is no {ty}"))
                };
                let rows = rows.iter().map(|row| row.cells().iter().zip(&columns).map(convert).collect());
                Ok(Table { name, rows: rows.collect::<Result<_>>()?, columns })
            })
        };
        let mut tables = source.read(Vec::from_iter(names.zip(shapes).map(select)))?;
        let (names, counters) =
            tables.pop().zip(tables.pop()).ok_or_else(|| error!(Io, "the catalog has no tables"))?;
        Ok(Self { tables, counters, names })
    }

    fn rows(&self, name: &str) -> impl Iterator<Item = (&Table, &[Cell])> {
        let table = self.tables.iter().filter(move |table| table.name == name);
        table.flat_map(|table| table.rows.iter().map(move |row| (table, row.as_slice())))
    }

    pub fn has_branches(&self) -> bool {
        self.rows("hoglake_pin").any(|(table, row)| table.get::<String>(row, "kind").as_deref() == Some("branch"))
    }

    /// The files that are at their paths, some of them several times.
    pub fn stored_files(&self) -> Vec<FileUse> {
        let text = |column| move |(table, row): (&Table, &[Cell])| table.get::<String>(row, column);
        let inline: HashSet<_> = self.rows("hoglake_inline_file").filter_map(text("path")).collect();
        let registered = self.rows("hog_data_file").chain(self.rows("hog_delete_file")).filter_map(|(table, row)| {
            let is_live = table.get::<i64>(row, "end_snapshot").is_none();
            Some(FileUse { path: table.get(row, "path")?, size: table.get(row, "file_size_bytes"), is_live })
        });
        let held = ["base", "pack"].map(|column| self.rows("hoglake_inline_file").filter_map(text(column)));
        let held = held.into_iter().flatten().map(|path| FileUse { path, size: None, is_live: true });
        registered.chain(held).filter(|file| !inline.contains(&file.path)).collect()
    }

    /// `place` is for the record of where added files came from.
    pub fn move_files(&mut self, path: &dyn Fn(&str) -> String, place: &dyn Fn(&str) -> String) {
        for (table, (_, columns)) in self.tables.iter_mut().zip(TABLES) {
            columns.iter().for_each(|column| table.edit(column, path));
            table.edit("place", place);
        }
    }

    /// Replaces the rows of `target`. The caller must hold its commit lock.
    pub fn write(self, target: Catalog) -> Query<()> {
        /// Without new statistics, Postgres would plan for the tables that it had before.
        const MANY_ROWS: usize = 1000;
        let deletes =
            TABLES.iter().rev().map(|(name, _)| sql!(format!("DELETE FROM {name} WHERE catalog_id = $1"), target));
        let mut statements = Vec::from_iter(deletes);
        let Table { columns, rows, .. } = self.counters;
        let assignments = Vec::from_iter((2..).zip(columns).map(|(number, (name, _))| format!("{name} = ${number}")));
        let values = Vec::from_iter([target.into()].into_iter().chain(rows.into_iter().flatten()));
        let update = format!("UPDATE hog_catalog SET {} WHERE catalog_id = $1", assignments.join(", "));
        statements
            .extend([Statement::new(update, values), self.names.into_insert(None).suffix("ON CONFLICT DO NOTHING")]);
        for table in self.tables {
            let is_large = table.rows.len() > MANY_ROWS && target.store.dialect() == Dialect::Postgres;
            let analyze = is_large.then(|| sql!(format!("ANALYZE {}", table.name)));
            statements.extend([table.into_insert(Some(target))].into_iter().chain(analyze));
        }
        Query::execute_all(statements)
    }
}

/// Whether nothing has been committed, tagged or branched since the catalog was created.
pub fn is_new(catalog: Catalog) -> Query<bool> {
    Query::exists(sql!(
        "SELECT 1 FROM hog_catalog WHERE catalog_id = $1 AND last_snapshot_id <= 1
         AND NOT EXISTS (SELECT 1 FROM hoglake_pin WHERE catalog_id = $1)",
        catalog
    ))
}

fn columns_of(catalog: Catalog, table: &str) -> Query<Vec<(String, String)>> {
    let text = match catalog.store.dialect() {
        Dialect::Sqlite => "SELECT name, type FROM pragma_table_info($1)",
        Dialect::Postgres => {
            "SELECT CAST(attname AS text), format_type(atttypid, NULL) FROM pg_attribute
             WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"
        }
    };
    Query::all(sql!(text, table))
}

/// Postgres needs the types that SQLite does not tell apart.
fn as_type(cell: &Cell, ty: &str) -> Option<Cell> {
    match ty {
        _ if *cell == Cell::Null => Some(Cell::Null),
        "boolean" => FromCell::from_cell(cell).map(Cell::Bool),
        "uuid" => FromCell::from_cell(cell).map(Cell::Uuid),
        "timestamp with time zone" => FromCell::from_cell(cell).map(Cell::Time),
        "jsonb" => FromCell::from_cell(cell).map(Cell::Json),
        "bigint[]" => FromCell::from_cell(cell).map(Cell::Ints),
        "text[]" => FromCell::from_cell(cell).map(Cell::Texts),
        _ => Some(cell.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Location, Store, StoreOptions};

    #[test]
    fn each_table_is_copied_or_is_known_to_concern_only_its_own_catalog() {
        let left = "hog_catalog hog_compaction_claim hog_file_removal hog_maintenance_run hog_maintenance_summary \
                    hog_maintenance_summary_tier hog_table_creation hog_upload hoglake_branch hoglake_calibration \
                    hoglake_catalog \
                    hoglake_folder hoglake_inherited_table hoglake_migration hoglake_name hoglake_ownership";
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&Location::Embedded(folder.path().into()), &StoreOptions::default()).unwrap();
        let listing = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name LIKE 'hog%' ORDER BY name";
        let mut tables: Vec<String> = store.query(sql!(listing)).unwrap().column(0).unwrap();
        tables.retain(|table| TABLES.iter().all(|(copied, _)| copied != table));
        assert_eq!(tables.join(" "), left);
    }
}
