//! Reading a catalog that lacks some `hoglake_*` tables.
//!
//! A read-only attach runs no migration, so it may find only the service's tables, or those of an earlier release. A
//! missing table reads as an empty one: the statement gets a `WITH` clause of that name. So no query needs a second
//! version for such catalogs.

use crate::store::{Dialect, Statement, Store};

/// The tables that queries read together with others, and their columns. A column is a `bigint` unless it has a type.
const TABLES: [(&str, &str); 19] = [
    ("hoglake_name", "stored:text name:text"),
    (
        "hoglake_pin",
        "kind:text name:text snapshot_id table_id snapshot_time:timestamptz schema_version created_at:timestamptz",
    ),
    ("hoglake_schema_change", "object_id kind:text snapshot_id"),
    ("hoglake_branch", "parent_id name:text fork_snapshot"),
    ("hoglake_clone", "table_id source_id"),
    ("hoglake_purge", "table_id purged_at:timestamptz readable_from changes_from"),
    ("hoglake_catalog", "owner:uuid orphan_cutoff:timestamptz"),
    ("hoglake_feature", "name:text required_of:text"),
    ("hoglake_ownership", "takeover:uuid"),
    ("hoglake_column", "table_id field_id begin_snapshot end_snapshot extension:text"),
    ("hoglake_table_extra", "table_id name:text begin_snapshot end_snapshot value:text"),
    ("hoglake_table_operation", "snapshot_id table_id operation:text"),
    ("hoglake_added_file", "data_file_id field_names:text tail_checksum recorded:boolean"),
    ("hoglake_kept_file", "path:text"),
    ("hoglake_lost_file", "data_file_id"),
    ("hoglake_file_checksum", "data_file_id crc32"),
    ("hoglake_inline_file", "path:text pack:text base:text"),
    ("hoglake_retention", "receipt_seconds"),
    ("hoglake_consumed_name", "consumer_id:text schema_name:text table_name:text table_id committed_snapshot"),
];

pub(super) fn substitute_missing_tables(store: &Store, statement: &mut Statement) {
    let Some(sql) = statement.sql_mut() else { return };
    let mentioned = TABLES.iter().filter(|(table, _)| sql.contains(table));
    let substitutes =
        mentioned.filter_map(|(table, columns)| Some(format!("{table} AS ({})", substitute(store, table, columns)?)));
    let substitutes = substitutes.collect::<Vec<_>>().join(", ");
    if !substitutes.is_empty() {
        let has_own_clause = sql.trim_start().starts_with("WITH");
        let query = if has_own_clause { format!("SELECT * FROM ({sql}) AS query") } else { sql.to_string() };
        *sql = format!("WITH {substitutes} {query}").into();
    }
}

/// A query to read in place of `table`, if the table is missing or lacks columns that this release expects.
fn substitute(store: &Store, table: &str, columns: &str) -> Option<String> {
    if !store.has_table(table) {
        let null = |column: &str| {
            let (name, ty) = column.split_once(':').unwrap_or((column, "bigint"));
            format!("CAST(NULL AS {ty}) AS {name}")
        };
        let nulls: Vec<_> = columns.split(' ').chain(["catalog_id"]).map(null).collect();
        return Some(format!("SELECT {} WHERE FALSE", nulls.join(", ")));
    }
    // The migration that made `hoglake_addition` also gave this table two columns.
    (table == "hoglake_added_file" && !store.has_table("hoglake_addition")).then(|| {
        let schema = if store.dialect() == Dialect::Sqlite { "main." } else { "" };
        format!("SELECT *, CAST(NULL AS bigint) AS tail_checksum, FALSE AS recorded FROM {schema}{table}")
    })
}
