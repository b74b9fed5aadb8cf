//! What a query's result depends on.

use std::sync::Arc;

use super::clock::READINGS;
use super::functions::{Functions, PURE_TABLE_FUNCTIONS, VOLATILE_KEYWORDS};
use super::{Definition, named_types};
use crate::derived::{names, views};
use crate::engine::sql::qualified;
use crate::engine::{Attached, Outline, Session};
use crate::error::Result;
use crate::format::TableDef;
use crate::lake::View;

/// A table or materialized view of the lake.
#[derive(Debug, Clone)]
pub struct Source {
    pub schema: String,
    pub table: Arc<TableDef>,
}

/// Which virtual columns a query may read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum VirtualColumns {
    #[default]
    None,
    RowId,
    Any,
}

impl VirtualColumns {
    /// It goes by the text, as a name also counts in `USING` or before a method call. A false alarm costs a refresh.
    pub(super) fn named_in(sql: &str) -> Self {
        let text = sql.to_ascii_lowercase();
        if ["_hog_file", "_hog_position", "_hog_snapshot", "_hog$"].iter().any(|name| text.contains(name)) {
            Self::Any
        } else if text.contains("rowid") {
            Self::RowId
        } else {
            Self::None
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Dependencies {
    /// Each once, those behind plain views included.
    pub sources: Vec<Source>,
    /// The plain views on the way, with their schemas.
    pub views: Vec<(String, Arc<View>)>,
    /// Why the result can change though no source does.
    pub unstable: Option<String>,
    /// Whether the clock is the only such reason.
    pub(super) only_reads_clock: bool,
    /// Whether it reads a source at a snapshot of its own choice.
    pub travels: bool,
    pub virtual_columns: VirtualColumns,
    /// The query of each of `views`.
    pub(super) view_queries: Vec<String>,
    /// The same without the lake's name, which differs from one attach to the next.
    pub(super) view_definitions: Vec<String>,
}

impl Definition {
    pub fn dependencies(&self, lake: &Attached, session: &mut dyn Session) -> Result<Dependencies> {
        let functions = Functions::load(session)?;
        Dependencies::of(lake, session, &functions, self)
    }
}

impl Dependencies {
    pub(super) fn of(
        lake: &Attached,
        session: &mut dyn Session,
        functions: &Functions,
        query: &Definition,
    ) -> Result<Self> {
        let (mut found, mut clock) = (Self::default(), None);
        let mut pending = vec![query.sql(&lake.name)];
        while let Some(sql) = pending.pop() {
            let outline = session.outline(&sql)?;
            found.virtual_columns = found.virtual_columns.max(VirtualColumns::named_in(&sql));
            found.unstable = found.unstable.or_else(|| instability(&outline, functions, false));
            clock = clock.or_else(|| instability(&outline, functions, true));
            if found.unstable.is_none() {
                found.unstable = named_types::instability(session, &sql)?;
            }
            for table in names::sources(&outline) {
                found.travels |= table.mention.travels;
                let known = found.view_queries.len();
                if !found.add(lake, session, &table.parts)? {
                    let name = table.parts.join(".");
                    found.unstable.get_or_insert_with(|| format!("it reads {name}, which is outside the lake"));
                }
                pending.extend(found.view_queries.iter().skip(known).cloned());
            }
        }
        found.only_reads_clock = found.unstable.is_none() && clock.is_some();
        Ok(Self { unstable: found.unstable.or(clock), ..found })
    }

    /// Returns whether the name is that of a table or view of the lake.
    fn add(&mut self, lake: &Attached, session: &mut dyn Session, name: &[String]) -> Result<bool> {
        let [database, schema, name] = name else { return Ok(false) };
        let Some(namespace) = lake.txn.namespace(schema, None)?.filter(|_| *database == lake.name) else {
            return Ok(false);
        };
        if let Some(table) = lake.txn.table(schema, name, None)? {
            if self.source(&namespace.name, &table.name).is_none() {
                self.sources.push(Source { schema: namespace.name, table });
            }
            return Ok(true);
        }
        let Some(entry) = views::LakeView::find(lake, schema, name, None)? else { return Ok(false) };
        if self.view_query(&entry.schema, &entry.view.name).is_none() {
            let definition = Definition::of_view(session, &entry)?;
            self.view_queries.push(definition.sql(&lake.name));
            self.view_definitions.push(definition.sql(""));
            self.views.push((entry.schema, entry.view));
        }
        Ok(true)
    }

    pub(super) fn source(&self, schema: &str, name: &str) -> Option<(usize, &Source)> {
        self.sources.iter().enumerate().find(|(_, source)| source.schema == schema && source.table.name == name)
    }

    pub(super) fn view_query(&self, schema: &str, name: &str) -> Option<&str> {
        let position = self.views.iter().position(|(within, view)| within == schema && view.name == name)?;
        self.view_queries.get(position).map(String::as_str)
    }

    /// The full name of each source as SQL.
    pub(super) fn names(&self, lake: &str) -> Vec<String> {
        self.sources.iter().map(|source| qualified(lake, &source.schema, &source.table.name)).collect()
    }
}

fn instability(outline: &Outline, functions: &Functions, counts_clock: bool) -> Option<String> {
    let counts = |name: &str| {
        let is_clock = READINGS.iter().any(|(known, ..)| known.eq_ignore_ascii_case(name));
        counts_clock || !is_clock || functions.is_user_defined(name)
    };
    if let Some((name, _)) = outline.calls.iter().find(|(name, _)| !PURE_TABLE_FUNCTIONS.contains(&name.as_str())) {
        return Some(format!("it reads {name}(), which is outside the lake"));
    }
    for column in &outline.columns {
        if let [name] = column.parts.as_slice()
            && VOLATILE_KEYWORDS.contains(&name.to_ascii_lowercase().as_str())
            && counts(name)
        {
            return Some(format!("it calls the volatile function {name}"));
        }
    }
    let called = outline
        .functions
        .iter()
        .filter(|(name, _)| counts(name))
        .find_map(|(name, several)| functions.instability(name, *several));
    called
        .or_else(|| outline.samples.then(|| "it takes a random sample".into()))
        .or_else(|| outline.inspects.then(|| "it uses DESCRIBE, SHOW or SUMMARIZE".into()))
}
