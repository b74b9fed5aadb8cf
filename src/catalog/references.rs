//! The one definition of which files the catalog still needs. Cleanup removes no file that is referenced here.

use std::collections::HashSet;

use super::handle::in_family;
use super::record::sql;
use super::{Catalog, Query};

/// The rows that reference a file: a table, the column with its path, and a condition.
const REFERENCES: [(&str, &str, &str); 6] = [
    ("hog_upload", "path", "state = 'active'"),
    ("hog_data_file", "path", "TRUE"),
    ("hog_delete_file", "path", "TRUE"),
    ("hoglake_kept_file", "path", "TRUE"),
    ("hoglake_inline_file", "base", "base IS NOT NULL"),
    ("hoglake_inline_file", "pack", "TRUE"),
];

/// Those of the stored `paths` that the lake or any of its branches references. A single statement reads one consistent state, so a file that is
/// moving between catalog tables is seen in one of them.
pub fn among(catalog: Catalog, paths: Vec<String>) -> Query<HashSet<String>> {
    let part = |(table, path, condition)| {
        format!(
            "SELECT DISTINCT {path} FROM {table} WHERE catalog_id {} AND {path} {{in $2}} AND {condition}",
            in_family("$1")
        )
    };
    let is_needless = paths.is_empty();
    Query::collect(sql!(REFERENCES.map(part).join(" UNION ALL "), catalog.root(), paths)).unless(is_needless)
}

/// One of the lists that together hold every path that one catalog knows: those referenced, and those queued for removal.
#[derive(Clone, Copy)]
pub struct PathList(&'static str, &'static str, &'static str);

impl PathList {
    /// In the order that files move through them, so that reading one after the other misses none.
    pub fn all() -> impl Iterator<Item = Self> {
        let lists = REFERENCES.into_iter().chain([("hog_file_removal", "path", "drained_at IS NULL")]);
        lists.map(|(table, path, condition)| Self(table, path, condition))
    }

    /// The next paths after `after`, in the database's order.
    pub fn page(self, catalog: Catalog, after: &str, limit: i64) -> Query<Vec<String>> {
        let Self(table, path, condition) = self;
        let text = format!(
            "SELECT {path} FROM {table} WHERE catalog_id = $1 AND {path} > $2 AND {condition} ORDER BY {path} LIMIT $3"
        );
        Query::all(sql!(text, catalog, after, limit))
    }
}
