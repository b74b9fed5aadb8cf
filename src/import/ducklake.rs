//! What a DuckLake knows beyond its SQL: how its tables are laid out, and which files hold their rows.

use std::collections::{HashMap, HashSet};

use crate::bail;
use crate::engine::sql::{literal, qualified, quote};
use crate::engine::{Engine, Object, Row, Session, TableRef, Value, added_rows};
use crate::error::{ErrorKind, Result};
use crate::format::{DeletionVector, Field, FieldId, FileId};
use crate::lake::{AddedFile, Adding, Counterpart, Offered, Source, paths};

/// The virtual columns that say where DuckLake holds a row. A table's own columns can hide them.
const PLACE: [&str; 2] = ["filename", "file_row_number"];

pub(super) struct DuckLake {
    name: String,
    tables: HashMap<(String, String), Table>,
}

#[derive(Default)]
struct Table {
    /// By parent, and name in lower case.
    columns: HashMap<(Option<i64>, String), (i64, Option<String>)>,
    partition_by: Vec<String>,
    sort_by: Vec<String>,
    /// The names of the files that DuckLake reads by a name mapping of its own, or decrypts.
    special_files: HashSet<String>,
}

pub(super) struct Registered {
    pub detail: String,
    /// The WHERE clause of the rows that remain to be copied.
    pub other_rows: &'static str,
}

fn text(value: &Value) -> String {
    value.as_text().unwrap_or_default().to_owned()
}

impl DuckLake {
    /// Reads the metadata as of the snapshot that `session` sees.
    pub fn open(session: &mut dyn Session, name: &str) -> Result<Self> {
        let settings = format!(
            "SELECT coalesce(options['metadata_catalog'], '__ducklake_metadata_' || database_name),
                    options['metadata_schema'], (SELECT id::BIGINT FROM ducklake_current_snapshot({0}))
             FROM duckdb_databases() WHERE lower(database_name) = lower({0})",
            literal(name)
        );
        let settings = session.query(&settings, &[])?;
        let Some([catalog, schema, Value::Int(snapshot)]) = settings.first().map(Vec::as_slice) else {
            bail!(Catalog, "cannot find the metadata of the DuckLake '{name}'")
        };
        let place = String::from_iter([catalog, schema].into_iter().flat_map(Value::as_text).map(|it| quote(it) + "."));
        let visible = |table: &str| {
            format!(
                "(FROM {place}ducklake_{table}
                  WHERE begin_snapshot <= {snapshot} AND coalesce(end_snapshot > {snapshot}, true))"
            )
        };
        let mut tables: HashMap<_, Table> = HashMap::new();
        let mut read = |columns: &str, joins: &str, take: fn(&mut Table, &[Value])| -> Result<()> {
            let (schemas, named) = (visible("schema"), visible("table"));
            let sql = format!(
                "SELECT schema_name, table_name, {columns} FROM {schemas} JOIN {named} USING (schema_id) {joins}"
            );
            let rows =
                session.query(&sql, &[]).map_err(|cause| cause.context("cannot read the DuckLake's metadata"))?;
            for (owner, rest) in rows.iter().filter_map(|row| row.split_first_chunk::<2>()) {
                take(tables.entry((text(&owner[0]), text(&owner[1]))).or_default(), rest);
            }
            Ok(())
        };
        let columns = format!("JOIN {} USING (table_id)", visible("column"));
        read("parent_column, column_name, column_id, initial_default", &columns, |table, row| {
            let column = (row[2].as_int().unwrap_or_default(), row[3].as_text().map(str::to_owned));
            table.columns.insert((row[0].as_int(), text(&row[1]).to_ascii_lowercase()), column);
        })?;
        let partitions = format!(
            "{columns} JOIN {} USING (table_id)
             JOIN {place}ducklake_partition_column USING (table_id, partition_id, column_id) ORDER BY partition_key_index",
            visible("partition_info")
        );
        read("transform, column_name", &partitions, |table, row| {
            let (transform, column) = (text(&row[0]), quote(&text(&row[1])));
            let buckets = transform.strip_prefix("bucket(").and_then(|it| it.strip_suffix(')')?.parse::<u32>().ok());
            table.partition_by.push(match buckets {
                Some(count) => format!("bucket({count}, {column})"),
                None if transform == "identity" => column,
                None => format!("{}({column})", quote(&transform)),
            });
        })?;
        let sorts = format!(
            "JOIN {} USING (table_id) JOIN {place}ducklake_sort_expression USING (table_id, sort_id)
             ORDER BY sort_key_index",
            visible("sort_info")
        );
        read("concat_ws(' ', expression, sort_direction, replace(null_order, '_', ' '))", &sorts, |table, row| {
            table.sort_by.push(text(&row[0]));
        })?;
        let files = format!(
            "JOIN {} f USING (table_id) WHERE mapping_id IS NOT NULL OR encryption_key IS NOT NULL",
            visible("data_file")
        );
        read("f.path", &files, |table, row| {
            table.special_files.insert(paths::file_name(&text(&row[0])).to_owned());
        })?;
        Ok(Self { name: name.to_owned(), tables })
    }

    fn table(&self, object: &Object) -> Option<&Table> {
        self.tables.get(&(object.schema.clone(), object.name.clone()))
    }

    /// The clauses of `ALTER TABLE ... SET`.
    pub fn layout(&self, object: &Object) -> Vec<String> {
        let Some(table) = self.table(object) else { return Vec::new() };
        let clauses = [("PARTITIONED", &table.partition_by), ("SORTED", &table.sort_by)].into_iter();
        clauses
            .filter(|(_, terms)| !terms.is_empty())
            .map(|(it, terms)| format!("{it} BY ({})", terms.join(", ")))
            .collect()
    }

    /// Adds the table's data files where they are, and deletes the rows that DuckLake does not show.
    pub fn register(
        &self,
        engine: &dyn Engine,
        session: &mut dyn Session,
        object: &Object,
        table: &TableRef,
    ) -> Result<Registered> {
        let names = [&self.name, &object.name, &object.schema].map(|name| literal(name));
        let listed =
            format!("SELECT data_file FROM ducklake_list_files({}, {}, schema := {})", names[0], names[1], names[2]);
        let mut files = Vec::from_iter(session.query(&listed, &[])?.iter().map(|row: &Row| text(&row[0])));
        let Some(described) = self.table(object) else { bail!(Catalog, "the DuckLake's metadata lacks this table") };
        files.retain(|path| !described.special_files.contains(paths::file_name(path)));
        let added = match table.lake.txn.atomically(|| add(engine, object, described, table, &files)) {
            Ok(added) => added,
            Err(cause) if matches!(cause.kind, ErrorKind::Interrupted | ErrorKind::Io) => return Err(cause),
            Err(cause) => return Ok(Registered { detail: format!("no file stays in place: {cause}"), other_rows: "" }),
        };
        let from = qualified(&self.name, &object.schema, &object.name);
        table.lake.txn.dml().delete(table.def.id, deleted(session, &from, &files, &added)?)?;
        let detail = match added.len() {
            0 => "it has no file to register".to_owned(),
            count => format!(
                "files left in place: {count}. DuckLake's cleanup and CHECKPOINT would remove them, so keep both off \
                 in '{}'",
                self.name
            ),
        };
        Ok(Registered { detail, other_rows: "WHERE filename NOT IN (SELECT path FROM temp.registered)" })
    }
}

/// One for each of `files`.
fn add(
    engine: &dyn Engine,
    object: &Object,
    source: &Table,
    table: &TableRef,
    files: &[String],
) -> Result<Vec<AddedFile>> {
    if let Some(name) = object.stored_columns.iter().find(|name| PLACE.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        bail!(Unsupported, "its column {name} hides where DuckLake holds its rows");
    }
    let mut counterparts = HashMap::new();
    pair(&table.def.columns, None, source, &mut counterparts);
    if counterparts.len() < source.columns.len() {
        bail!(Unsupported, "the lake's table has other fields");
    }
    let cast = |field: &Field, text: &str| engine.cast_text(field, text);
    let how = Adding { source: Source::Table(&counterparts, &cast), ..Adding::PLAIN };
    let mut added = Vec::new();
    for offered in table.lake.txn.importer().add_files(&table.def, files, how)? {
        match offered {
            Offered::Added(file) => added.push(file),
            Offered::Skipped(path) => bail!(InvalidInput, "the table has had {path} before"),
        }
    }
    added_rows::check(engine, table, &added).map(|()| added)
}

fn pair(fields: &[Field], parent: Option<i64>, source: &Table, pairs: &mut HashMap<FieldId, Counterpart>) {
    for field in fields {
        if let Some((id, initial_default)) = source.columns.get(&(parent, field.name.to_ascii_lowercase())) {
            pairs.insert(field.id, Counterpart { id: FieldId(*id), initial_default: initial_default.clone() });
            pair(&field.children, Some(*id), source, pairs);
        }
    }
}

/// The positions in `added` that a scan of `table` does not give, however DuckLake records their deletion. It leaves the
/// files in `temp.registered`.
fn deleted(
    session: &mut dyn Session,
    table: &str,
    files: &[String],
    added: &[AddedFile],
) -> Result<HashMap<FileId, DeletionVector>> {
    let parameters = [
        ("paths", Value::List(files.iter().cloned().map(Value::Text).collect())),
        ("ids", Value::List(added.iter().map(|file| Value::Int(file.id.0)).collect())),
        ("counts", Value::List(added.iter().map(|file| Value::Int(file.record_count)).collect())),
    ];
    session.execute("CREATE OR REPLACE TEMP TABLE registered (path VARCHAR, id BIGINT, size BIGINT)")?;
    let insert = "INSERT INTO temp.registered
                  SELECT unnest($paths::VARCHAR[]), unnest($ids::BIGINT[]), unnest($counts::BIGINT[])";
    session.query(insert, &parameters)?;
    let positions = format!(
        "WITH thinned AS MATERIALIZED (
             SELECT path, id, size FROM temp.registered
             LEFT JOIN (SELECT filename AS path, count(*) AS live FROM {table} GROUP BY ALL) USING (path)
             WHERE live IS DISTINCT FROM size)
         SELECT id, unnest(range(size)) FROM thinned
         EXCEPT SELECT f.id, t.file_row_number FROM {table} t JOIN thinned f ON t.filename = f.path"
    );
    let mut vectors: HashMap<_, DeletionVector> = HashMap::new();
    for pair in session.query_integers(&positions)?.chunks_exact(2) {
        vectors.entry(FileId(pair[0])).or_default().insert(pair[1].cast_unsigned());
    }
    Ok(vectors)
}
