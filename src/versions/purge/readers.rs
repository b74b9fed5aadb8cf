//! Finding the materialized views that may have values of the purged tables, now or in their history.
//!
//! What a view reads now is known from its query. What it read before a table was renamed or a plain view was replaced,
//! and what it reads through a function, can only be told by the names in the text.

use std::collections::HashSet;

use super::Target;
use crate::catalog::maintenance::erasure::{self, ViewText};
use crate::derived::materialized::{self, View};
use crate::engine::{Attached, Engine};
use crate::error::Result;

pub(super) struct Reader {
    pub view: View,
    /// Its rows do not follow from the present rows of its sources alone.
    pub may_read_history: bool,
}

/// Names, in lower case.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn add(&mut self, name: &str) -> bool {
        self.0.insert(name.to_lowercase())
    }

    fn has(&self, name: &str) -> bool {
        self.0.contains(&name.to_lowercase())
    }

    fn occur_in(&self, sql: &str) -> bool {
        let (sql, is_in_word) = (sql.to_lowercase(), |c: char| c.is_alphanumeric() || c == '_');
        self.0.iter().any(|name| {
            let mut found = sql.match_indices(name.as_str());
            found.any(|(at, _)| !sql[..at].ends_with(is_in_word) && !sql[at + name.len()..].starts_with(is_in_word))
        })
    }

    /// Adds the plain views that mention one of the names, at any remove.
    fn add_views(&mut self, views: &[ViewText]) {
        while views.iter().any(|view| self.occur_in(&view.sql) && self.add(&view.name)) {}
    }
}

/// Each comes after all that it reads.
pub(super) fn of(engine: &dyn Engine, lake: &Attached, targets: &[Target]) -> Result<Vec<Reader>> {
    let (catalog, mut tables) = (lake.lake().catalog(), Vec::from_iter(targets.iter().map(|target| target.id)));
    let (had, views) = catalog.read((erasure::names(catalog, &tables), erasure::view_texts(catalog)))?;
    // Another table may have one of the `former` names now.
    let (mut names, mut former, mut readers) = (Names::default(), Names::default(), Vec::new());
    for name in &had {
        names.add(name);
        if !targets.iter().any(|target| target.def.is_some() && target.name.eq_ignore_ascii_case(name)) {
            former.add(name);
        }
    }
    names.add_views(&views);
    for (view, query, dependencies) in materialized::with_dependencies(engine, lake)? {
        let is_mentioned = names.occur_in(&query);
        let (reads, may_read_history) = dependencies.map_or((is_mentioned, true), |it| {
            let once_read = |name: &str| {
                views.iter().any(|old| old.is_past && old.name.eq_ignore_ascii_case(name) && names.occur_in(&old.sql))
            };
            let reads =
                it.sources.iter().any(|source| tables.contains(&source.table.id) || former.has(&source.table.name))
                    || it.views.iter().any(|(_, plain)| once_read(&plain.name) || former.has(&plain.name))
                    || it.unstable.is_some() && is_mentioned;
            (reads, it.travels || it.unstable.is_some())
        });
        if reads {
            tables.push(view.table.id);
            names.add(&view.table.name);
            names.add_views(&views);
            readers.push(Reader { view, may_read_history });
        }
    }
    Ok(readers)
}
