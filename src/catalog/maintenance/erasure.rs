//! What a purge must know about one table, and the record that it leaves.

use std::collections::HashSet;

use uuid::Uuid;

use super::expiry::{self, ExpiredFile};
use crate::catalog::features::{self, Feature};
use crate::catalog::handle::in_family;
use crate::catalog::pins::Pin;
use crate::catalog::record::{record, sql};
use crate::catalog::visibility::{FLOOR, kept_by_pin, live, pinned_file};
use crate::catalog::{Catalog, CatalogId, Query};
use crate::cells;
use crate::format::{FieldId, FileId, SnapshotId, TableId};

record! {
    /// A dropped table that retained snapshots or pins can still read.
    #[derive(Debug, Clone)]
    pub struct DroppedTable in t {
        pub id: TableId = "t.table_id",
        pub uuid: Uuid = "t.table_uuid",
        pub dropped: SnapshotId = "t.dropped_snapshot",
        /// One of the names that it has had.
        pub schema: String = "coalesce((SELECT s.name FROM hoglake_name s WHERE s.stored = n.name), n.name)",
        pub name: String = "coalesce((SELECT s.name FROM hoglake_name s WHERE s.stored = v.name), v.name)",
    }
}

/// Once for each name, the newest last.
pub fn dropped_tables(catalog: Catalog) -> Query<Vec<DroppedTable>> {
    let text = format!(
        "SELECT {} FROM hog_table t JOIN hog_table_version v ON v.catalog_id = $1 AND v.table_id = t.table_id
         JOIN hog_namespace n ON n.catalog_id = $1 AND n.namespace_id = v.namespace_id
         WHERE t.catalog_id = $1 AND t.dropped_snapshot IS NOT NULL ORDER BY v.begin_snapshot",
        DroppedTable::COLUMNS
    );
    Query::all(sql!(text, catalog))
}

/// Those of the table's data files that may hold a column which is not among `fields`.
pub fn with_dropped_columns(catalog: Catalog, table: TableId, fields: &[FieldId]) -> Query<HashSet<FileId>> {
    let text = "SELECT f.data_file_id FROM hog_data_file f WHERE f.catalog_id = $1 AND f.table_id = $2 AND (
        EXISTS (SELECT 1 FROM hog_file_column_stats s
                WHERE s.catalog_id = $1 AND s.data_file_id = f.data_file_id AND s.field_id {not_in $3})
        OR EXISTS (SELECT 1 FROM hog_column v WHERE v.catalog_id = $1 AND v.table_id = $2 AND v.field_id {not_in $3}
                   AND v.end_snapshot > f.begin_snapshot AND v.begin_snapshot <= f.begin_snapshot))";
    Query::collect(sql!(text, catalog, table, fields))
}

/// The last snapshot that may have taken a value out of the table `$2`. No later file holds such a value.
fn last_removal() -> String {
    format!(
        "coalesce((SELECT max(s.snapshot_id) FROM hog_snapshot_change s
            LEFT JOIN hoglake_table_operation o ON o.catalog_id = $1 AND o.snapshot_id = s.snapshot_id AND o.table_id = $2
            WHERE s.catalog_id = $1 AND s.object_id = $2 AND (s.kind IN ('table_deleted_from', 'table_altered', 'table_dropped')
              OR s.kind = 'table_inserted_into' AND o.operation IN ('restore', 'redefine'))), {FLOOR})"
    )
}

/// The file `f` of the table `$2` is history that a purge destroys.
fn is_doomed() -> String {
    format!(
        "f.table_id = $2 AND (NOT {} AND f.begin_snapshot <= {}
            OR EXISTS (SELECT 1 FROM hog_table t WHERE t.catalog_id = $1 AND t.table_id = $2 AND t.dropped_snapshot IS NOT NULL))",
        live("f"),
        last_removal()
    )
}

pub fn doomed(catalog: Catalog, table: TableId) -> Query<Vec<ExpiredFile>> {
    expiry::files_where(catalog, &is_doomed(), cells![catalog, table])
}

/// The same without those that a pin keeps.
pub fn unpinned(catalog: Catalog, table: TableId) -> Query<Vec<ExpiredFile>> {
    let condition = format!("{} AND NOT {}", is_doomed(), pinned_file("f"));
    expiry::files_where(catalog, &condition, cells![catalog, table])
}

/// Each doomed file with each pin that keeps it.
pub fn pins(catalog: Catalog, table: TableId) -> Query<Vec<(FileId, Pin)>> {
    let text = format!(
        "SELECT f.data_file_id, {} FROM hog_data_file f CROSS JOIN hoglake_pin g
         WHERE f.catalog_id = $1 AND g.catalog_id = $1 AND {} AND {}",
        Pin::COLUMNS,
        is_doomed(),
        kept_by_pin("f")
    );
    Query::all(sql!(text, catalog, table))
}

/// All the table's data files that have a row, live or not.
pub fn all_files(catalog: Catalog, table: TableId) -> Query<Vec<FileId>> {
    Query::all(sql!("SELECT data_file_id FROM hog_data_file WHERE catalog_id = $1 AND table_id = $2", catalog, table))
}

record! {
    /// Another table that has a row for the same file.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Sharer in other {
        pub catalog: CatalogId = "other.catalog_id",
        pub table: TableId = "other.table_id",
    }
}

pub fn sharers(catalog: Catalog, table: TableId) -> Query<Vec<(FileId, Sharer)>> {
    let text = format!(
        "SELECT DISTINCT f.data_file_id, {} FROM hog_data_file f CROSS JOIN hog_data_file other
         WHERE f.catalog_id = $1 AND {} AND other.catalog_id {} AND other.path = f.path
           AND (other.catalog_id <> $1 OR other.table_id <> $2)",
        Sharer::COLUMNS,
        is_doomed(),
        in_family("$1")
    );
    Query::all(sql!(text, catalog, table))
}

/// The last snapshot whose changes cannot be listed once the doomed files are gone.
fn last_lost_change() -> String {
    format!(
        "coalesce((SELECT max(c.snapshot_id) FROM hog_snapshot_change c
            LEFT JOIN hoglake_table_operation p ON p.catalog_id = $1 AND p.snapshot_id = c.snapshot_id AND p.table_id = $2
            WHERE c.catalog_id = $1 AND c.object_id = $2 AND c.kind IN ('table_inserted_into', 'table_deleted_from')
              AND coalesce(p.operation, '') <> 'dedup' AND c.snapshot_id <= {}), 0)",
        last_removal()
    )
}

/// The consumers that have yet to read changes which the purge would destroy.
pub fn consumers_behind(catalog: Catalog, table: TableId) -> Query<Vec<String>> {
    let text = format!(
        "SELECT k.consumer_id FROM hog_consumer_offset k JOIN hog_table t ON t.catalog_id = $1 AND t.table_uuid = k.table_uuid
         WHERE k.catalog_id = $1 AND t.table_id = $2 AND k.committed_snapshot < {}",
        last_lost_change()
    );
    Query::all(sql!(text, catalog, table))
}

/// Call it under the commit lock, before the doomed files' rows are deleted.
pub fn record_purge(catalog: Catalog, table: TableId) -> Query<()> {
    let text = format!(
        "INSERT INTO hoglake_purge (catalog_id, table_id, purged_at, readable_from, changes_from)
         SELECT $1, $2, {{now}}, max(coalesce(f.end_snapshot, (SELECT dropped_snapshot FROM hog_table WHERE catalog_id = $1 AND table_id = $2))), {}
         FROM hog_data_file f WHERE f.catalog_id = $1 AND {} HAVING count(*) > 0",
        last_lost_change(),
        is_doomed()
    );
    Query::execute(sql!(text, catalog, table))
        .then(features::require(catalog, Feature::Purges))
        .then(features::lift(catalog, Feature::Purges))
}

/// Deletes the bookkeeping that can quote a table's values: partition values, and the errors of past runs.
pub fn delete_quotes(catalog: Catalog, table: TableId) -> Query<()> {
    const ERASED: &str = "'(erased by hog_purge)'";
    let runs = format!(
        "UPDATE hog_maintenance_run SET result = NULL, error = CASE WHEN error IS NOT NULL THEN {ERASED} END
         WHERE catalog_id = $1 AND (error IS NOT NULL OR task IN ('verify', 'hydrator', 'compaction'))"
    );
    let errors = ["hoglake_program_run", "hoglake_refresh_failure"]
        .map(|table| format!("UPDATE {table} SET error = {ERASED} WHERE catalog_id = $1 AND error IS NOT NULL"));
    let summary =
        sql!("DELETE FROM hog_maintenance_summary_tier WHERE catalog_id = $1 AND table_id = $2", catalog, table);
    Query::execute_all(errors.into_iter().chain([runs]).map(|text| sql!(text, catalog)).chain([summary]))
}

record! {
    #[derive(Debug, Clone, Copy)]
    pub struct Lineage in l {
        pub clone: TableId = "l.table_id",
        pub source: TableId = "l.source_id",
        pub shared_below: i64,
        pub fields_below: FieldId,
    }
}

pub fn lineage(catalog: Catalog) -> Query<Vec<Lineage>> {
    Query::all(sql!(format!("SELECT {} FROM hoglake_clone l WHERE l.catalog_id = $1", Lineage::COLUMNS), catalog))
}

const INSERT_LINEAGE: &str = "INSERT INTO hoglake_clone (catalog_id, table_id, source_id, shared_below, fields_below)";

/// The source's own ancestors become the clone's too.
pub fn record_clone(catalog: Catalog, Lineage { clone, source, shared_below, fields_below }: Lineage) -> Query<()> {
    let texts = [
        format!("{INSERT_LINEAGE} VALUES ($1, $2, $3, $4, $5)"),
        format!(
            "{INSERT_LINEAGE} SELECT $1, $2, l.source_id, {{least}}(l.shared_below, $4), {{least}}(l.fields_below, $5)
             FROM hoglake_clone l WHERE l.catalog_id = $1 AND l.table_id = $3"
        ),
    ];
    Query::execute_all(texts.map(|text| sql!(text, catalog, clone, source, shared_below, fields_below)))
}

/// Records the clones that were made on `branch`, as far as the lake has their tables.
pub fn merge_lineage(catalog: Catalog, branch: CatalogId) -> Query<()> {
    let ours = |alias: &str, column: &str| {
        format!(
            "JOIN hog_table {alias} ON {alias}.catalog_id = $1 AND {alias}.table_uuid =
                (SELECT t.table_uuid FROM hog_table t WHERE t.catalog_id = $2 AND t.table_id = l.{column})"
        )
    };
    let text = format!(
        "{INSERT_LINEAGE} SELECT $1, c.table_id, s.table_id, l.shared_below, l.fields_below FROM hoglake_clone l {} {}
         WHERE l.catalog_id = $2 ON CONFLICT DO NOTHING",
        ours("c", "table_id"),
        ours("s", "source_id")
    );
    // A source that the branch got from the lake may be a clone itself.
    let ancestors = format!(
        "{INSERT_LINEAGE} SELECT $1, l.table_id, a.source_id, {{least}}(l.shared_below, a.shared_below),
             {{least}}(l.fields_below, a.fields_below)
         FROM hoglake_clone l JOIN hoglake_clone a ON a.catalog_id = $1 AND a.table_id = l.source_id
         WHERE l.catalog_id = $1 ON CONFLICT DO NOTHING"
    );
    Query::execute_all([sql!(text, catalog, catalog.relative(branch)), sql!(ancestors, catalog)])
}

/// The names that `tables` have had, as far as the history goes.
pub fn names(catalog: Catalog, tables: &[TableId]) -> Query<Vec<String>> {
    let text = format!(
        "SELECT DISTINCT {} FROM hog_table_version v WHERE v.catalog_id = $1 AND v.table_id {{in $2}}",
        crate::catalog::names::real_name("v")
    );
    Query::all(sql!(text, catalog, tables))
}

record! {
    /// A plain view, now or earlier.
    #[derive(Debug, Clone)]
    pub struct ViewText in v {
        pub name: String = "coalesce((SELECT s.name FROM hoglake_name s WHERE s.stored = v.name), v.name)",
        pub sql: String,
        pub is_past: bool = "v.end_snapshot IS NOT NULL",
    }
}

pub fn view_texts(catalog: Catalog) -> Query<Vec<ViewText>> {
    Query::all(sql!(format!("SELECT {} FROM hog_view v WHERE v.catalog_id = $1", ViewText::COLUMNS), catalog))
}

/// Whether some other process is removing queued files just now.
pub fn has_claimed_removals(catalog: Catalog) -> Query<bool> {
    let text = "SELECT 1 FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL AND claimed_by IS NOT NULL LIMIT 1";
    Query::exists(sql!(text, catalog))
}
