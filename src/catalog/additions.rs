//! `hoglake_addition`: the files that users have added to each table. A row here outlives the file's row in
//! `hog_data_file`.

use std::collections::HashMap;

use super::creations::FOLDER_OF_FILE;
use super::handle::in_family;
use super::record::{record, sql};
use super::visibility::of_table_dropped_by;
use super::{Catalog, CatalogId, Query};
use crate::cells;
use crate::format::{FileId, SnapshotId, TableId};
use crate::store::Statement;

const TABLE: &str = "hoglake_addition";

record! {
    /// A file that was added to a table, whether or not the table still reads it.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Addition in a {
        pub size: i64 = "a.size_bytes",
        /// `None` if an earlier release added the file.
        pub tail_checksum: Option<u32>,
        /// All its rows have row ids below this one.
        pub row_id_end: i64,
    }
}

/// Where an added file is.
#[derive(Clone)]
pub struct Place {
    /// The stored form of its canonical path.
    pub path: String,
    pub file_name: String,
    pub in_data_path: bool,
}

pub fn insert(catalog: Catalog, rows: impl Iterator<Item = (TableId, Place, Addition)>) -> Query<()> {
    let columns =
        ["catalog_id", "table_id", "place", "file_name", "in_data_path", "size_bytes", "tail_checksum", "row_id_end"];
    let rows = rows.map(|(table, place, Addition { size, tail_checksum, row_id_end })| {
        cells![catalog, table, place.path, place.file_name, place.in_data_path, size, tail_checksum, row_id_end]
    });
    Query::execute(Statement::insert(TABLE, &columns, rows).suffix("ON CONFLICT DO NOTHING"))
}

/// Notes where an embedded lake is now.
pub fn note_folder(catalog: Catalog) -> Query<()> {
    let folder = catalog.store.folder().and_then(|folder| folder.to_str());
    let text = "INSERT INTO hoglake_folder (folder) VALUES ($1) ON CONFLICT DO NOTHING";
    Query::execute(sql!(text, folder)).unless(folder.is_none())
}

/// The folders that an embedded lake has been in when files were added.
pub fn folders(catalog: Catalog) -> Query<Vec<String>> {
    let query = Query::all(sql!("SELECT folder FROM hoglake_folder"));
    catalog.if_table("hoglake_folder", query).unless(catalog.store.folder().is_none())
}

/// By stored path.
pub fn at_places(catalog: Catalog, table: TableId, places: Vec<String>) -> Query<HashMap<String, Addition>> {
    let text = format!(
        "SELECT a.place, {} FROM hoglake_addition a WHERE a.catalog_id = $1 AND a.table_id = $2 AND a.place {{in $3}}",
        Addition::COLUMNS
    );
    Query::collect(sql!(text, catalog, table, places))
}

/// The additions that match one of `names`, and also one of `places` or of `sizes`. `+ 0` steers both planners to the
/// index on names.
pub fn like(
    catalog: Catalog,
    table: TableId,
    names: Vec<String>,
    places: Vec<String>,
    sizes: Vec<i64>,
) -> Query<HashMap<String, Addition>> {
    let text = format!(
        "SELECT a.place, {} FROM hoglake_addition a WHERE a.catalog_id = $1 AND a.table_id + 0 = $2
         AND a.file_name {{in $3}} AND (a.place {{in $4}} OR a.size_bytes {{in $5}})",
        Addition::COLUMNS
    );
    Query::collect(sql!(text, catalog, table, names, places, sizes))
}

/// The stored `paths` that the table has a file row for, each with whether `hog_drop_files` has dropped that file.
/// The row of an added file that a restore has taken out again does not count.
pub fn registered(catalog: Catalog, table: TableId, paths: Vec<String>) -> Query<HashMap<String, bool>> {
    Query::collect(sql!(
        "SELECT f.path, EXISTS (SELECT 1 FROM hoglake_lost_file l WHERE l.catalog_id = $1 AND l.data_file_id = f.data_file_id)
         FROM hog_data_file f WHERE f.catalog_id = $1 AND f.table_id + 0 = $2 AND f.path {in $3}
           AND NOT (f.end_snapshot IS NOT NULL AND NOT EXISTS (SELECT 1 FROM hog_table_creation c WHERE c.catalog_id = $1
                        AND substr(f.path, 1, length(c.write_path)) = c.write_path)
                    AND EXISTS (SELECT 1 FROM hoglake_added_file a
                                WHERE a.catalog_id = $1 AND a.data_file_id = f.data_file_id AND a.recorded)
                    AND NOT EXISTS (SELECT 1 FROM hoglake_addition a
                                    WHERE a.catalog_id = $1 AND a.table_id = $2 AND a.place = f.path))",
        catalog,
        table,
        paths
    ))
}

/// The places of the added files in the data path that have one of `names`.
pub fn in_data_path(catalog: Catalog, names: Vec<String>) -> Query<Vec<String>> {
    let catalog = catalog.root();
    let text = format!(
        "SELECT place FROM hoglake_addition WHERE catalog_id {} AND file_name {{in $2}} AND in_data_path",
        in_family("$1")
    );
    catalog.if_table(TABLE, Query::all(sql!(text, catalog, names)))
}

pub fn delete(catalog: Catalog, table: TableId, places: Vec<String>) -> Query<()> {
    let text = "DELETE FROM hoglake_addition WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}";
    Query::execute(sql!(text, catalog, table, places))
}

/// Records that the table may contain rows of these files, with ids below the table's next row id.
pub fn note_rows(catalog: Catalog, table: TableId, places: Vec<String>) -> Query<()> {
    let text = "UPDATE hoglake_addition
                SET row_id_end = (SELECT next_row_id FROM hog_table_stats WHERE catalog_id = $1 AND table_id = $2)
                WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}";
    Query::execute(sql!(text, catalog, table, places))
}

/// Records that no row of these files is left, so that other files may reuse their paths.
pub fn note_no_rows(catalog: Catalog, table: TableId, places: Vec<String>) -> Query<()> {
    let text = "UPDATE hoglake_addition SET row_id_end = 0 WHERE catalog_id = $1 AND table_id = $2 AND place {in $3}";
    Query::execute(sql!(text, catalog, table, places))
}

/// A condition on the addition `row`: its file was first registered after that snapshot.
fn added_after(row: &str, snapshot: &str) -> String {
    format!(
        "coalesce((SELECT min(f.begin_snapshot) FROM hog_data_file f
                   WHERE f.catalog_id = {row}.catalog_id AND f.path = {row}.place AND f.table_id + 0 = {row}.table_id), 0) > {snapshot}"
    )
}

/// Gives `table` the additions that `source`, a table of the catalog `from`, had at the snapshot `at`.
pub fn copy(catalog: Catalog, table: TableId, (from, source): (CatalogId, TableId), at: SnapshotId) -> Query<()> {
    const COLUMNS: &str = "place, file_name, in_data_path, size_bytes, tail_checksum, row_id_end";
    let text = format!(
        "INSERT INTO {TABLE} (catalog_id, table_id, {COLUMNS}) SELECT $1, $2, {COLUMNS} FROM {TABLE} a
         WHERE a.catalog_id = $3 AND a.table_id = $4 AND NOT {} ON CONFLICT DO NOTHING",
        added_after("a", "$5")
    );
    Query::execute(sql!(text, catalog, table, catalog.relative(from), source, at))
}

/// The places of the files that were added to the table in the snapshots (`after`, `until`].
pub fn made_in(catalog: Catalog, table: TableId, (after, until): (SnapshotId, SnapshotId)) -> Query<Vec<String>> {
    let text = format!(
        "SELECT a.place FROM {TABLE} a WHERE a.catalog_id = $1 AND a.table_id = $2 AND {} AND NOT {}",
        added_after("a", "$3"),
        added_after("a", "$4")
    );
    Query::all(sql!(text, catalog, table, after, until))
}

/// The places of the table's added files that no file row names any more.
pub fn expired(catalog: Catalog, table: TableId) -> Query<Vec<String>> {
    let text = format!(
        "SELECT a.place FROM {TABLE} a WHERE a.catalog_id = $1 AND a.table_id = $2 AND NOT {}",
        added_after("a", "0")
    );
    Query::all(sql!(text, catalog, table))
}

/// Deletes the additions of the tables that were dropped by `floor`, except those that cleanup must still keep, and
/// those whose file a pin keeps.
pub fn delete_of_dropped_tables(catalog: Catalog, floor: SnapshotId) -> Query<()> {
    let dropped = of_table_dropped_by(TABLE, "$2");
    let dropped = format!("{dropped} AND NOT {}", added_after(TABLE, "0"));
    Query::execute(sql!(
        format!("DELETE FROM {TABLE} WHERE catalog_id = $1 AND NOT in_data_path AND {dropped}"),
        catalog,
        floor
    ))
}

record! {
    /// An external file that an earlier release registered, and that has no row here yet.
    pub struct Unrecorded in f {
        pub id: FileId = "f.data_file_id",
        pub table: TableId = "f.table_id",
        pub path: String,
        pub size: i64 = "f.file_size_bytes",
        pub row_id_end: i64 = "f.row_id_start + f.record_count",
    }
}

/// Returns each file with the folder that its table was prepared with. The newest come first, and so win if a path was
/// added twice.
pub fn unrecorded(catalog: Catalog, limit: i64) -> Query<Vec<(Unrecorded, Option<String>)>> {
    let text = format!(
        "SELECT {}, {FOLDER_OF_FILE} FROM hoglake_added_file a CROSS JOIN hog_data_file f
         WHERE a.catalog_id = $1 AND f.catalog_id = $1 AND f.data_file_id = a.data_file_id AND NOT a.recorded
         ORDER BY a.data_file_id DESC LIMIT $2",
        Unrecorded::COLUMNS
    );
    Query::all(sql!(text, catalog, limit))
}

pub fn mark_recorded(catalog: Catalog, files: &[FileId]) -> Query<()> {
    let text = "UPDATE hoglake_added_file SET recorded = TRUE WHERE catalog_id = $1 AND data_file_id {in $2}";
    Query::execute(sql!(text, catalog, files))
}
