//! `hoglake_inline_file`: the small files whose bytes are in the catalog or in a pack, and not at their path.

use std::collections::HashMap;

use super::record::{record, sql};
use super::visibility::{live, live_file};
use super::{Catalog, Query};
use crate::cells;
use crate::format::TableId;
use crate::store::Statement;

const TABLE: &str = "hoglake_inline_file";

record! {
    /// Its paths are stored ones.
    #[derive(Clone)]
    pub struct InlineFile in i {
        pub path: String,
        pub table: TableId = "i.table_id",
        pub size: u64 = "i.size_bytes",
        pub checksum: u32 = "i.crc32",
        /// For a delta, the deletion vector that has the other positions.
        pub base: Option<String>,
        pub pack: Option<String>,
        pub pack_offset: Option<u64>,
        pub content: Option<Vec<u8>>,
    }
}

pub fn insert(catalog: Catalog, files: Vec<InlineFile>) -> Query<()> {
    let columns = ["catalog_id", "path", "table_id", "size_bytes", "crc32", "base", "pack", "pack_offset", "content"];
    let is_needless = files.is_empty();
    let rows = files.into_iter().map(|InlineFile { path, table, size, checksum, base, pack, pack_offset, content }| {
        cells![
            catalog,
            path,
            table,
            size.cast_signed(),
            checksum,
            base,
            pack,
            pack_offset.map(u64::cast_signed),
            content
        ]
    });
    Query::execute(Statement::insert(TABLE, &columns, rows)).unless(is_needless)
}

pub fn load(catalog: Catalog, paths: Vec<String>) -> Query<Vec<InlineFile>> {
    let text = format!("SELECT {} FROM {TABLE} i WHERE i.catalog_id = $1 AND i.path {{in $2}}", InlineFile::COLUMNS);
    catalog.if_table(TABLE, Query::all(sql!(text, catalog, paths)))
}

/// Those of `paths` that are inline, with their sizes.
pub fn among(catalog: Catalog, paths: Vec<String>) -> Query<Vec<(String, u64)>> {
    let (text, is_needless) =
        (format!("SELECT path, size_bytes FROM {TABLE} WHERE catalog_id = $1 AND path {{in $2}}"), paths.is_empty());
    catalog.if_table(TABLE, Query::all(sql!(text, catalog, paths))).unless(is_needless)
}

/// The next files after the path `after`, with their tables and sizes.
pub fn page(catalog: Catalog, after: &str, limit: i64) -> Query<Vec<(String, TableId, u64)>> {
    let text = format!(
        "SELECT path, table_id, size_bytes FROM {TABLE} WHERE catalog_id = $1 AND path > $2 ORDER BY path LIMIT $3"
    );
    catalog.if_table(TABLE, Query::all(sql!(text, catalog, after, limit)))
}

record! {
    /// A deleted row, with the files that it kept referenced.
    pub struct Released in hoglake_inline_file {
        pub path: String,
        pub base: Option<String>,
        pub pack: Option<String>,
    }
}

/// The caller must hold the commit lock.
pub fn delete(catalog: Catalog, paths: Vec<String>) -> Query<Vec<Released>> {
    let text = format!("DELETE FROM {TABLE} WHERE catalog_id = $1 AND path {{in $2}} RETURNING {}", Released::COLUMNS);
    Query::all(sql!(text, catalog, paths))
}

/// Deletes those of `paths` that are in no pack yet, and returns them. The caller must hold the commit lock.
pub fn delete_unpacked(catalog: Catalog, paths: Vec<String>) -> Query<Vec<String>> {
    let text =
        format!("DELETE FROM {TABLE} WHERE catalog_id = $1 AND path {{in $2}} AND content IS NOT NULL RETURNING path");
    Query::all(sql!(text, catalog, paths))
}

/// Gives the data files among `paths` the checksums of ordinary files.
pub fn keep_checksums(catalog: Catalog, paths: Vec<String>) -> Query<()> {
    let text = format!(
        "INSERT INTO hoglake_file_checksum (catalog_id, data_file_id, crc32)
         SELECT $1, f.data_file_id, i.crc32 FROM {TABLE} i CROSS JOIN hog_data_file f
         WHERE i.catalog_id = $1 AND i.path {{in $2}} AND f.catalog_id = $1 AND f.path = i.path ON CONFLICT DO NOTHING"
    );
    Query::execute(sql!(text, catalog, paths))
}

/// How many positions the deletion vectors at `paths` have.
pub fn delete_counts(catalog: Catalog, paths: Vec<String>) -> Query<HashMap<String, i64>> {
    let (text, is_needless) =
        ("SELECT path, delete_count FROM hog_delete_file WHERE catalog_id = $1 AND path {in $2}", paths.is_empty());
    Query::all(sql!(text, catalog, paths)).unless(is_needless).map(Vec::into_iter).map(Iterator::collect)
}

/// For a delta that has been written out whole.
pub fn set_vector_size(catalog: Catalog, path: &str, size: u64) -> Query<()> {
    let text = "UPDATE hog_delete_file SET file_size_bytes = $3 WHERE catalog_id = $1 AND path = $2";
    Query::execute(sql!(text, catalog, path, size.cast_signed()))
}

record! {
    /// A file whose bytes are in the catalog.
    pub struct Buffered in i {
        pub path: String,
        pub table: TableId = "i.table_id",
        pub size: u64 = "i.size_bytes",
        pub base: Option<String>,
    }
}

/// What the latest snapshot makes of a file.
pub enum Use {
    /// A data file, with a text that is equal for those of one partition.
    Data(String),
    Vector,
    None,
}

/// The subqueries make both planners look each file up by its path.
pub fn buffered(catalog: Catalog) -> Query<Vec<(Buffered, Use)>> {
    let of_live = |value: &str, table| {
        format!(
            "(SELECT {value} FROM {table} f WHERE f.catalog_id = $1 AND f.path = i.path AND {} LIMIT 1)",
            live_file("f")
        )
    };
    let partition = "coalesce((SELECT string_agg(coalesce(p.value, ''), '/') FROM hog_file_partition_value p
                               WHERE p.catalog_id = $1 AND p.data_file_id = f.data_file_id), '')";
    let text = format!(
        "SELECT {}, {}, {} FROM {TABLE} i WHERE i.catalog_id = $1 AND i.pack IS NULL",
        Buffered::COLUMNS,
        of_live(partition, "hog_data_file"),
        of_live("1", "hog_delete_file")
    );
    catalog.if_table(TABLE, Query::all(sql!(text, catalog))).map_each(
        |(file, partition, vector): (_, Option<String>, Option<i64>)| {
            (file, partition.map(Use::Data).or(vector.map(|_| Use::Vector)).unwrap_or(Use::None))
        },
    )
}

/// How many files have their bytes in the catalog, and how many bytes those are.
pub fn buffered_totals(catalog: Catalog) -> Query<(i64, i64)> {
    let text =
        format!("SELECT count(*), coalesce(sum(size_bytes), 0) FROM {TABLE} WHERE catalog_id = $1 AND pack IS NULL");
    catalog.if_table(TABLE, Query::one(sql!(text, catalog)))
}

/// How many files there are, and how many of them are in packs.
pub fn counts(catalog: Catalog) -> Query<(i64, i64)> {
    Query::one(sql!(format!("SELECT count(*), count(pack) FROM {TABLE} WHERE catalog_id = $1"), catalog))
}

/// Whether the table has more than `count` live data files of any kind. It reads no more than that many.
pub fn has_more_files(catalog: Catalog, table: TableId, count: i64) -> Query<bool> {
    let text = format!(
        "SELECT 1 FROM hog_data_file f WHERE f.catalog_id = $1 AND f.table_id = $2 AND {} LIMIT 1 OFFSET $3",
        live("f")
    );
    Query::exists(sql!(text, catalog, table, count))
}
