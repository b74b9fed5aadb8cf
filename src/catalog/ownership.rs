//! Which catalog owns a data path, and pointing a catalog at another one.

use uuid::Uuid;

use super::files::join_inline;
use super::record::{record, sql, time};
use super::visibility::{FLOOR, live, retained_file};
use super::{Batch, Catalog, Query};

/// Records that the marker has been written.
pub fn record(catalog: Catalog, lake_id: Uuid) -> Query<()> {
    Query::execute_all([
        sql!(
            "INSERT INTO hoglake_catalog (catalog_id, owner) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            catalog,
            lake_id
        ),
        sql!("INSERT INTO hoglake_ownership (catalog_id) VALUES ($1) ON CONFLICT DO NOTHING", catalog),
    ])
}

pub fn set_takeover(catalog: Catalog, takeover: Uuid) -> Query<()> {
    Query::execute(sql!("UPDATE hoglake_ownership SET takeover = $2 WHERE catalog_id = $1", catalog, takeover))
}

/// The newest live data file on storage whose stored path begins with `prefix`.
pub fn newest_file_under(catalog: Catalog, prefix: String) -> Query<Option<String>> {
    let text = format!(
        "SELECT f.path FROM hog_data_file f {} WHERE f.catalog_id = $1 AND {} AND i.path IS NULL
         AND substr(f.path, 1, length($2)) = $2 ORDER BY f.data_file_id DESC LIMIT 1",
        join_inline(catalog, "f"),
        live("f")
    );
    Query::first(sql!(text, catalog, prefix))
}

/// No commit may register an unclaimed file whose writing began before this time.
pub fn orphan_cutoff(catalog: Catalog) -> Query<Option<i64>> {
    let catalog = catalog.root();
    Query::first(sql!("SELECT orphan_cutoff FROM hoglake_catalog WHERE catalog_id = $1", catalog)).map(Option::flatten)
}

pub fn raise_orphan_cutoff(catalog: Catalog, cutoff: i64) -> Query<()> {
    Query::execute(sql!(
        "UPDATE hoglake_catalog SET orphan_cutoff = $2
         WHERE catalog_id = $1 AND (orphan_cutoff IS NULL OR orphan_cutoff < $2)",
        catalog,
        time(cutoff)
    ))
}

record! {
    pub struct StoredFile in f {
        pub path: String,
        /// Not recorded for a pack, or for the base of a delta.
        pub size: Option<u64> = "f.file_size_bytes",
        pub is_live: bool = "f.end_snapshot IS NULL AND t.dropped_snapshot IS NULL",
    }
}

const FILE_TABLES: [&str; 2] = ["hog_data_file", "hog_delete_file"];

/// Every file on storage that the catalog's rows need, and whether a retained snapshot reads it.
pub fn all_files(catalog: Catalog) -> Query<Vec<(StoredFile, bool)>> {
    let of = |table| {
        format!(
            "SELECT {}, {} FROM {table} f JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = f.table_id {}
             WHERE f.catalog_id = $1 AND i.path IS NULL",
            StoredFile::COLUMNS,
            retained_file("f", FLOOR),
            join_inline(catalog, "f")
        )
    };
    let behind_inline = ["pack", "base"].map(|column| {
        format!(
            "SELECT f.path, CAST(NULL AS bigint), FALSE, TRUE
             FROM (SELECT DISTINCT {column} AS path FROM hoglake_inline_file WHERE catalog_id = $1) AS f {}
             WHERE f.path IS NOT NULL AND i.path IS NULL",
            join_inline(catalog, "f")
        )
    });
    let texts = FILE_TABLES.map(of).into_iter().chain(behind_inline);
    let parts = Vec::from_iter(texts.map(|text| Query::all(sql!(text, catalog))));
    parts.into_query().map(|parts| parts.into_iter().flatten().collect())
}

/// A change of data path. Each pair is an old stored path, or prefix, and the new one.
pub struct Move {
    /// The prefix of the lake's own paths, which ends in a slash.
    pub prefix: (String, String),
    /// The same in the canonical form, which `hoglake_addition` uses.
    pub canonical_prefix: (String, String),
    /// Files of the old data path that are stored under a different form of that path.
    pub files: Vec<(String, String)>,
}

pub fn move_data_path(catalog: Catalog, Move { prefix, canonical_prefix, files }: &Move) -> Query<()> {
    let columns = [
        ("hog_data_file", "path", prefix),
        ("hog_delete_file", "path", prefix),
        ("hog_file_removal", "path", prefix),
        ("hog_upload", "path", prefix),
        ("hog_upload", "prefix", prefix),
        ("hog_table_creation", "write_path", prefix),
        ("hoglake_kept_file", "path", prefix),
        ("hoglake_inline_file", "path", prefix),
        ("hoglake_inline_file", "base", prefix),
        ("hoglake_inline_file", "pack", prefix),
        ("hoglake_addition", "place", canonical_prefix),
        ("hoglake_pin", "name", prefix),
    ];
    let prefixes = columns.map(|(table, column, (old, new))| {
        let text = format!(
            "UPDATE {table} SET {column} = $3 || substr({column}, length($2) + 1)
             WHERE catalog_id = $1 AND substr({column}, 1, length($2)) = $2 {}",
            if table == "hoglake_pin" { "AND kind = 'export'" } else { "" }
        );
        sql!(text, catalog, old, new)
    });
    let files = files.iter().flat_map(|(old, new)| {
        FILE_TABLES.map(|table| {
            sql!(format!("UPDATE {table} SET path = $3 WHERE catalog_id = $1 AND path = $2"), catalog, old, new)
        })
    });
    let own =
        sql!("UPDATE hog_catalog SET data_path = $2 WHERE catalog_id = $1", catalog, prefix.1.trim_end_matches('/'));
    Query::execute_all(prefixes.into_iter().chain(files).chain([own]))
}
