//! Moving the floor (the earliest retained snapshot), and deleting the rows that no retained snapshot sees.

use crate::catalog::creations::folder_of_shared_file;
use crate::catalog::features::{self, Feature};
use crate::catalog::files::FileKind;
use crate::catalog::record::sql;
use crate::catalog::visibility::{
    FLOOR, expired, kept_definition, of_table_dropped_by, pinned_file, retained_file, visible_at,
};
use crate::catalog::{Batch, Catalog, Query};
use crate::cells;
use crate::format::{FileId, SnapshotId};
use crate::store::{Cell, Dialect, Statement};

/// The tables whose rows matter only while some snapshot sees them. Partition specs are not among them, because a
/// file keeps its spec for as long as it lives.
pub(super) const VERSIONED: [&str; 4] = ["hog_table_version", "hog_column", "hog_sort_spec", "hog_view"];
const OWN_VERSIONED: [&str; 2] = ["hoglake_column", "hoglake_table_extra"];

/// Also deletes the snapshots below it, and the definitions that only those saw.
pub fn move_floor(catalog: Catalog, floor: SnapshotId) -> Query<()> {
    let moved = "UPDATE hog_catalog SET earliest_snapshot_id = $2, earliest_snapshot_time =
                    (SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = $2)
                 WHERE catalog_id = $1";
    let save_schemas = "INSERT INTO hoglake_schema_change (catalog_id, object_id, kind, snapshot_id)
        SELECT catalog_id, object_id, kind, snapshot_id FROM hog_snapshot_change
        WHERE catalog_id = $1 AND snapshot_id < $2 AND kind IN ('namespace_created', 'namespace_dropped')
          AND EXISTS (SELECT 1 FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.snapshot_id < $2) ON CONFLICT DO NOTHING";
    let texts = [moved, save_schemas, "DELETE FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id < $2"];
    Query::execute_all(texts.map(|text| sql!(text, catalog, floor)))
        .then(delete_definitions(catalog, floor))
        .then(features::lift(catalog, Feature::Restores))
}

/// After a pin has been deleted: deletes the definitions that only it kept. Expiry and retirement release its files.
pub fn release_unpinned(catalog: Catalog, floor: SnapshotId) -> Query<()> {
    let texts = [
        "UPDATE hog_table SET retirement_eligible_at = NULL WHERE catalog_id = $1 AND retirement_eligible_at IS NOT NULL
         AND EXISTS (SELECT 1 FROM hog_data_file f WHERE f.catalog_id = $1 AND f.table_id = hog_table.table_id)",
        "DELETE FROM hoglake_schema_change WHERE catalog_id = $1 AND NOT EXISTS (SELECT 1 FROM hoglake_pin WHERE catalog_id = $1)",
    ];
    Query::execute_all(texts.map(|text| sql!(text, catalog)))
        .then(delete_definitions(catalog, floor))
        .then(features::lift(catalog, Feature::Pins))
}

fn delete_definitions(catalog: Catalog, floor: SnapshotId) -> Query<()> {
    let ended = VERSIONED.iter().chain(&OWN_VERSIONED).map(|table| delete_expired(catalog, table, floor));
    let purges = format!(
        "DELETE FROM hoglake_purge WHERE catalog_id = $1 AND readable_from < {FLOOR} AND NOT EXISTS
            (SELECT 1 FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.snapshot_id < hoglake_purge.readable_from)"
    );
    Query::execute_all([save_field_names(catalog, floor)].into_iter().chain(ended).chain([sql!(purges, catalog)]))
        .then(features::lift(catalog, Feature::Purges))
}

/// The row of a definition has expired by the floor `$2`.
fn is_released_definition(table: &str, row: &str) -> String {
    format!("{} AND NOT {}", expired(row, "$2"), kept_definition(table, row))
}

/// The same for a data file or deletion vector.
fn is_released_file(file: &str) -> String {
    format!("{} AND NOT {}", expired(file, "$2"), pinned_file(file))
}

fn delete_expired(catalog: Catalog, table: &str, floor: SnapshotId) -> Statement {
    sql!(
        format!("DELETE FROM {table} WHERE catalog_id = $1 AND {}", is_released_definition(table, table)),
        catalog,
        floor
    )
}

fn any_row(catalog: Catalog, table: &str, condition: impl Fn(&str) -> String, floor: SnapshotId) -> Query<bool> {
    let text = format!("SELECT 1 FROM {table} r WHERE r.catalog_id = $1 AND {} LIMIT 1", condition("r"));
    Query::exists(sql!(text, catalog, floor)).unless(floor.0 <= 0)
}

/// A file without field ids binds by the names that the columns had when it was added. If another writer registered it,
/// only `hog_column` knows those, so they are copied out before its rows are deleted.
fn save_field_names(catalog: Catalog, floor: SnapshotId) -> Statement {
    let object = if catalog.store.dialect() == Dialect::Postgres { "json_object_agg" } else { "json_group_object" };
    let at_its_start = format!(
        "FROM hog_column v WHERE v.catalog_id = $1 AND v.table_id = f.table_id AND {}",
        visible_at("v", "f.begin_snapshot")
    );
    let text = format!(
        "INSERT INTO hoglake_added_file (catalog_id, data_file_id, field_names)
         SELECT $1, f.data_file_id, (SELECT CAST({object}(CAST(v.field_id AS text), v.name) AS text) {at_its_start})
         FROM hog_data_file f
         WHERE f.catalog_id = $1 AND f.missing_field_ids AND {} AND EXISTS (SELECT 1 {at_its_start} AND {})
           AND NOT {IS_EXTERNAL}",
        retained_file("f", "$2"),
        expired("v", "$2")
    );
    sql!(text, catalog, floor)
}

const IS_EXTERNAL: &str =
    "EXISTS (SELECT 1 FROM hoglake_added_file a WHERE a.catalog_id = $1 AND a.data_file_id = f.data_file_id)";

/// Whether hoglake's own definitions have expired rows, as they do after the service has moved the floor.
pub fn any_own_definitions(catalog: Catalog, floor: SnapshotId) -> Query<bool> {
    Vec::from(OWN_VERSIONED.map(|table| any_row(catalog, table, |row| is_released_definition(table, row), floor)))
        .into_query()
        .map(|found| found.contains(&true))
}

pub fn delete_own_definitions(catalog: Catalog, floor: SnapshotId) -> Query<()> {
    Query::execute_all(OWN_VERSIONED.map(|table| delete_expired(catalog, table, floor)))
}

/// Whether any file of this kind ended at or below the floor, and is kept by no pin.
pub fn any_files(catalog: Catalog, kind: FileKind, floor: SnapshotId) -> Query<bool> {
    any_row(catalog, kind.table().0, is_released_file, floor)
}

/// How many data files, and how many deletion vectors, expiry to this floor would release. External files are not
/// counted.
pub fn count_files(catalog: Catalog, floor: SnapshotId) -> Query<(u64, u64)> {
    let text = format!(
        "SELECT (SELECT count(*) FROM hog_data_file f WHERE f.catalog_id = $1 AND NOT {retained} AND NOT {IS_EXTERNAL}),
                (SELECT count(*) FROM hog_delete_file f WHERE f.catalog_id = $1 AND NOT {retained})",
        retained = retained_file("f", "$2")
    );
    Query::one(sql!(text, catalog, floor))
}

/// Why no retained snapshot reads a data file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    Ended,
    TableDropped,
    /// The catalog is that of a dropped branch.
    BranchDropped,
}

pub struct ExpiredFile {
    pub id: FileId,
    pub path: String,
    pub is_external: bool,
    /// The stored folder that its table was prepared with.
    pub prepared_folder: Option<String>,
}

pub fn data_files(catalog: Catalog, why: Unread, floor: SnapshotId, limit: i64) -> Query<Vec<ExpiredFile>> {
    let condition = match why {
        Unread::Ended => is_released_file("f"),
        Unread::TableDropped => format!("{} AND NOT {}", of_table_dropped_by("f", "$2"), pinned_file("f")),
        Unread::BranchDropped => "$2 >= 0".to_owned(),
    };
    files_where(catalog, &format!("{condition} LIMIT {limit}"), cells![catalog, floor])
}

pub(super) fn files_where(catalog: Catalog, condition: &str, values: Vec<Cell>) -> Query<Vec<ExpiredFile>> {
    let text = format!(
        "SELECT f.data_file_id, f.path, {IS_EXTERNAL}, CASE WHEN {IS_EXTERNAL} THEN {} END
         FROM hog_data_file f WHERE f.catalog_id = $1 AND {condition}",
        folder_of_shared_file(catalog)
    );
    Query::all(Statement::new(text, values)).map_each(|((id, path), (is_external, prepared_folder))| ExpiredFile {
        id,
        path,
        is_external,
        prepared_folder,
    })
}

/// Deletes data files with their statistics and their vectors. Returns the stored paths of the vectors.
pub fn delete_data_files(catalog: Catalog, ids: &[FileId]) -> Query<Vec<String>> {
    // Vectors first: the cascade would delete their rows without returning their paths.
    let vectors = "DELETE FROM hog_delete_file WHERE catalog_id = $1 AND data_file_id {in $2} RETURNING path";
    let files = "DELETE FROM hog_data_file WHERE catalog_id = $1 AND data_file_id {in $2}";
    (Query::all(sql!(vectors, catalog, ids)), Query::execute(sql!(files, catalog, ids)))
        .into_query()
        .map(|(paths, ())| paths)
}

/// Makes cleanup keep these files, which no other row references any more.
pub fn keep_files(catalog: Catalog, paths: Vec<String>) -> Query<()> {
    let catalog = catalog.root();
    let rows = paths.into_iter().map(|path| cells![catalog, path]);
    Query::execute(
        Statement::insert("hoglake_kept_file", &["catalog_id", "path"], rows).suffix("ON CONFLICT DO NOTHING"),
    )
}

/// Deletes some of the vectors that were superseded at or below the floor. Returns their stored paths.
pub fn delete_vectors(catalog: Catalog, floor: SnapshotId, limit: i64) -> Query<Vec<String>> {
    let text = format!(
        "DELETE FROM hog_delete_file WHERE catalog_id = $1 AND delete_file_id IN
            (SELECT d.delete_file_id FROM hog_delete_file d WHERE d.catalog_id = $1 AND {} LIMIT $3)
         RETURNING path",
        is_released_file("d")
    );
    Query::all(sql!(text, catalog, floor, limit))
}

/// How many tables that were dropped by `floor` have files left, or have not been looked at yet.
pub fn count_tables_to_retire(catalog: Catalog, floor: SnapshotId) -> Query<u64> {
    let text = format!(
        "SELECT count(*) FROM hog_table t WHERE t.catalog_id = $1 AND t.dropped_snapshot <= $2
         AND (t.retirement_eligible_at IS NULL
              OR EXISTS (SELECT 1 FROM hog_data_file f WHERE f.catalog_id = $1 AND f.table_id = t.table_id AND NOT {}))",
        pinned_file("f")
    );
    Query::one(sql!(text, catalog, floor))
}

pub fn start_retirement(catalog: Catalog, floor: SnapshotId) -> Query<()> {
    let text = "UPDATE hog_table SET retirement_eligible_at = {now}
                WHERE catalog_id = $1 AND dropped_snapshot <= $2 AND retirement_eligible_at IS NULL";
    Query::execute(sql!(text, catalog, floor))
}
