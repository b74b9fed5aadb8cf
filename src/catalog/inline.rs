//! `hoglake_inline_file`: the small files whose bytes are in the catalog or in a pack, and not at their path.

use std::collections::HashMap;

use super::handle::in_family;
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
    let catalog = catalog.root();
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
    let catalog = catalog.root();
    let text = format!("SELECT {} FROM {TABLE} i WHERE i.catalog_id = $1 AND i.path {{in $2}}", InlineFile::COLUMNS);
    catalog.if_table(TABLE, Query::all(sql!(text, catalog, paths)))
}

/// Those of `paths` that are inline, with their sizes.
pub fn among(catalog: Catalog, paths: Vec<String>) -> Query<Vec<(String, u64)>> {
    let catalog = catalog.root();
    let (text, is_needless) =
        (format!("SELECT path, size_bytes FROM {TABLE} WHERE catalog_id = $1 AND path {{in $2}}"), paths.is_empty());
    catalog.if_table(TABLE, Query::all(sql!(text, catalog, paths))).unless(is_needless)
}

/// The next files after the path `after`, with their sizes. With `tables`, only those that one of them has a row for.
pub fn page(catalog: Catalog, tables: Option<&[TableId]>, after: &str, limit: i64) -> Query<Vec<(String, u64)>> {
    let used_in = |table| {
        let family = in_family("$1");
        format!(
            "EXISTS (SELECT 1 FROM {table} f WHERE f.catalog_id {family} AND f.path = i.path AND f.table_id + 0 {{in $4}})"
        )
    };
    let is_used =
        || format!("AND (i.table_id {{in $4}} OR {} OR {})", used_in("hog_data_file"), used_in("hog_delete_file"));
    let text = format!(
        "SELECT i.path, i.size_bytes FROM {TABLE} i WHERE i.catalog_id = $1 AND i.path > $2 {} ORDER BY i.path LIMIT $3",
        tables.map(|_| is_used()).unwrap_or_default()
    );
    let values = cells![catalog.root(), after, limit].into_iter().chain(tables.map(Into::into));
    catalog.if_table(TABLE, Query::all(Statement::new(text, Vec::from_iter(values))))
}

/// Each pack, with how many of its bytes are still some file's.
pub fn packs(catalog: Catalog) -> Query<Vec<(String, u64)>> {
    let text =
        format!("SELECT pack, sum(size_bytes) FROM {TABLE} WHERE catalog_id = $1 AND pack IS NOT NULL GROUP BY pack");
    Query::all(sql!(text, catalog.root()))
}

pub fn in_pack(catalog: Catalog, pack: &str) -> Query<Vec<InlineFile>> {
    let text = format!("SELECT {} FROM {TABLE} i WHERE i.catalog_id = $1 AND i.pack = $2", InlineFile::COLUMNS);
    Query::all(sql!(text, catalog.root(), pack))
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
    let catalog = catalog.root();
    let text = format!("DELETE FROM {TABLE} WHERE catalog_id = $1 AND path {{in $2}} RETURNING {}", Released::COLUMNS);
    Query::all(sql!(text, catalog, paths))
}

/// Deletes those of `paths` that are still in `pack`, or still in none, and returns them. The caller must hold the
/// commit lock.
pub fn delete_from(catalog: Catalog, pack: Option<&str>, paths: Vec<String>) -> Query<Vec<String>> {
    let text = format!(
        "DELETE FROM {TABLE} WHERE catalog_id = $1 AND path {{in $2}} AND coalesce(pack, '') = $3 RETURNING path"
    );
    Query::all(sql!(text, catalog.root(), paths, pack.unwrap_or_default()))
}

/// Gives the data files among `paths` the checksums of ordinary files.
pub fn keep_checksums(catalog: Catalog, paths: Vec<String>) -> Query<()> {
    let catalog = catalog.root();
    let text = format!(
        "INSERT INTO hoglake_file_checksum (catalog_id, data_file_id, crc32)
         SELECT f.catalog_id, f.data_file_id, i.crc32 FROM {TABLE} i CROSS JOIN hog_data_file f
         WHERE i.catalog_id = $1 AND i.path {{in $2}} AND f.catalog_id {} AND f.path = i.path ON CONFLICT DO NOTHING",
        in_family("$1")
    );
    Query::execute(sql!(text, catalog, paths))
}

/// How many positions the deletion vectors at `paths` have.
pub fn delete_counts(catalog: Catalog, paths: Vec<String>) -> Query<HashMap<String, i64>> {
    let (family, is_needless) = (in_family("$1"), paths.is_empty());
    let text = format!("SELECT path, delete_count FROM hog_delete_file WHERE catalog_id {family} AND path {{in $2}}");
    Query::collect(sql!(text, catalog.root(), paths)).unless(is_needless)
}

/// For a delta that has been written out whole.
pub fn set_vector_size(catalog: Catalog, path: &str, size: u64) -> Query<()> {
    let catalog = catalog.root();
    let text =
        format!("UPDATE hog_delete_file SET file_size_bytes = $3 WHERE catalog_id {} AND path = $2", in_family("$1"));
    Query::execute(sql!(text, catalog, path, size.cast_signed()))
}

record! {
    /// A file whose bytes are in the catalog.
    pub struct Buffered in i {
        pub path: String,
        pub size: u64 = "i.size_bytes",
        pub base: Option<String>,
    }
}

/// What the latest snapshot makes of a file.
pub enum Use {
    /// A data file of this table, with a text that is equal for those of one partition.
    Data(TableId, String),
    /// A deletion vector, or a data file of another branch.
    Other,
    None,
}

/// The subqueries make both planners look each file up by its path.
pub fn buffered(catalog: Catalog) -> Query<Vec<(Buffered, Use)>> {
    let (root, live) = (catalog.root_sql(), live_file("f"));
    let of_live = |value: &str, table: &str, catalogs: &str| {
        format!("(SELECT {value} FROM {table} f WHERE f.catalog_id {catalogs} AND f.path = i.path AND {live} LIMIT 1)")
    };
    let partition = "CAST(f.table_id AS text) || '/' ||
        coalesce((SELECT string_agg(coalesce(p.value, ''), '/') FROM hog_file_partition_value p
                  WHERE p.catalog_id = $1 AND p.data_file_id = f.data_file_id), '')";
    let text = format!(
        "SELECT {}, coalesce({}, {}, {}) FROM {TABLE} i WHERE i.catalog_id = {root} AND i.pack IS NULL",
        Buffered::COLUMNS,
        of_live(partition, "hog_data_file", "= $1"),
        of_live("''", "hog_delete_file", &in_family(&root)),
        of_live("''", "hog_data_file", &in_family(&root))
    );
    let parse = |text: String| {
        let data = text.split_once('/').and_then(|(table, rest)| Some((TableId(table.parse().ok()?), rest.to_owned())));
        data.map_or(Use::Other, |(table, partition)| Use::Data(table, partition))
    };
    let query = catalog.if_table(TABLE, Query::all(sql!(text, catalog)));
    query.map_each(move |(file, used): (_, Option<String>)| (file, used.map_or(Use::None, parse)))
}

/// How many files have their bytes in the catalog, and how many bytes those are.
pub fn buffered_totals(catalog: Catalog) -> Query<(i64, i64)> {
    let catalog = catalog.root();
    let text =
        format!("SELECT count(*), coalesce(sum(size_bytes), 0) FROM {TABLE} WHERE catalog_id = $1 AND pack IS NULL");
    catalog.if_table(TABLE, Query::one(sql!(text, catalog)))
}

/// How many files there are, and how many of them are in packs.
pub fn counts(catalog: Catalog) -> Query<(i64, i64)> {
    let catalog = catalog.root();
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
