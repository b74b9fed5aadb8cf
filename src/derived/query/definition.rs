//! A query in the form that is stored: the user's own text, with every table's name resolved.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::plan::list;
use super::syntax;
use crate::bail;
use crate::derived::objects::{Kind, Object, Reference, references};
use crate::derived::{names, views};
use crate::engine::sql::{literal, qualified, quote};
use crate::engine::{Attached, Engine, Session};
use crate::error::Result;

const DEFAULT_SCHEMA: &str = "main";

/// A database and a schema.
type Place = (String, String);

/// A query that means the same whatever the search path is, and whatever its lake is attached as.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Text(String),
    /// A table or view of the lake.
    Table {
        schema: String,
        name: String,
    },
    /// The same as the string argument of a function such as `hog_scan`, or a sequence.
    Argument {
        schema: String,
        name: String,
    },
    /// A macro or type of the lake.
    Object {
        schema: String,
        name: String,
    },
    /// The lake's name, where it qualifies a column.
    Lake,
}

impl Definition {
    /// Resolves the names in `sql` as the caller's connection would.
    pub fn new(engine: &dyn Engine, lake: &Attached, session: &mut dyn Session, sql: &str) -> Result<Self> {
        let mut path = engine.search_path()?;
        path.push((lake.name.clone(), DEFAULT_SCHEMA.into()));
        if let Ok(outline) = engine.outline(sql) {
            outline.refuse_secrets()?;
            names::refuse_computed_names(&outline)?;
        }
        Self::resolved(lake, &lake.name, session, sql, |qualifier| places_on_path(&path, qualifier))
    }

    /// The query of a plain view.
    pub(super) fn of_view(session: &mut dyn Session, view: &views::LakeView) -> Result<Self> {
        let (lake, aliases) = (&view.lake, &view.details()?.aliases);
        let mut query = Self::resolved(lake, names::THIS_LAKE, session, &view.view.sql, |qualifier| match qualifier {
            [] => vec![(lake.name.clone(), view.schema.clone())],
            [schema] => vec![(lake.name.clone(), schema.clone())],
            _ => places_on_path(&[], qualifier),
        })?;
        if !aliases.is_empty() {
            query.parts.insert(0, Part::Text("FROM (".into()));
            query.parts.push(Part::Text(format!("\n) AS renamed({})", list(aliases.iter().map(|name| quote(name))))));
        }
        Ok(query)
    }

    /// `places` gives the databases and schemas in which to look for a table, from what precedes its name. `lake_name`
    /// is what the columns in `sql` call the lake.
    fn resolved(
        lake: &Attached,
        lake_name: &str,
        session: &mut dyn Session,
        sql: &str,
        places: impl Fn(&[String]) -> Vec<Place>,
    ) -> Result<Self> {
        let sql = one_query(session, sql)?;
        let outline = session.outline(sql)?;
        if outline.functions.iter().any(|(name, _)| name == "getvariable") {
            bail!(
                Binder,
                "a stored query cannot call getvariable(), as variables end with the connection; write the value"
            );
        }
        let (mut edits, mut tables) = (Vec::new(), Vec::new());
        for source in names::sources(&outline) {
            let Some((name, qualifier)) = source.parts.split_last() else { continue };
            let part = match resolve(lake, session, name, &places(qualifier))? {
                Some(Part::Table { schema, name }) if source.is_argument() => Some(Part::Argument { schema, name }),
                Some(Part::Text(name)) if source.is_argument() => Some(Part::Text(literal(&name))),
                part => part,
            };
            let schema = if let Some(Part::Table { schema, .. }) = &part { Some(schema.clone()) } else { None };
            edits.extend(part.map(|part| (source.span.clone(), part)));
            tables.push((source, schema));
        }
        let path = places(&[]);
        let schemas = Vec::from_iter(path.iter().filter(|it| it.0 == lake.name).map(|(_, schema)| schema.as_str()));
        for Reference { span, object: Object { schema, name, kind, .. }, .. } in
            references(lake, &schemas, &outline.tokens, None)?
        {
            let is_text = kind == Kind::Sequence;
            edits.push((span, if is_text { Part::Argument { schema, name } } else { Part::Object { schema, name } }));
        }
        for column in names::lake_columns(&outline, lake_name, &tables) {
            column.refuse_if_ambiguous(|span, text| {
                let trial = Self::edited(&outline.text, [&edits, &[(span, Part::Text(text))][..]].concat());
                names::is_bound(session.describe(&trial.sql(&lake.name)))
            })?;
            edits.extend(column.mention.spans.first().map(|span| (span.clone(), Part::Lake)));
        }
        Ok(Self::edited(&outline.text, edits))
    }

    fn edited(text: &str, edits: Vec<(Range<usize>, Part)>) -> Self {
        let (pieces, rest) = names::cut(text, edits);
        let parts = pieces.into_iter().flat_map(|(before, part)| [Part::Text(before), part]);
        Self { parts: parts.chain([Part::Text(rest.to_owned())]).collect() }
    }

    /// The query, for a connection on which its lake is attached as `lake`. It can be put in parentheses.
    pub fn sql(&self, lake: &str) -> String {
        self.sql_with(lake, |_, _| None)
    }

    /// The same, with another name for each table for which `rename` gives one from its schema and name.
    pub fn sql_with(&self, lake: &str, rename: impl Fn(&str, &str) -> Option<String>) -> String {
        let mut sql = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => sql.push_str(text),
                Part::Table { schema, name } => {
                    sql += &rename(schema, name).unwrap_or_else(|| qualified(lake, schema, name))
                }
                Part::Argument { schema, name } => sql += &literal(&qualified(lake, schema, name)),
                Part::Object { schema, name } => sql += &qualified(lake, schema, name),
                Part::Lake => sql += &quote(lake),
            }
        }
        names::closed(sql)
    }

    /// The query for a connection whose default database is the lake, or a copy of it.
    pub fn relative_sql(&self) -> String {
        let (mut sql, mut follows_lake) = (String::new(), false);
        let path = |schema: &str, name: &str| format!("{}.{}", quote(schema), quote(name));
        for part in &self.parts {
            match part {
                Part::Text(text) if follows_lake => sql += text.trim_start().trim_start_matches('.'),
                Part::Text(text) => sql += text,
                Part::Table { schema, name } | Part::Object { schema, name } => sql += &path(schema, name),
                Part::Argument { schema, name } => sql += &literal(&path(schema, name)),
                Part::Lake => {}
            }
            follows_lake = *part == Part::Lake;
        }
        names::closed(sql)
    }
}

/// `sql` without the semicolons that end it.
fn one_query<'a>(session: &mut dyn Session, sql: &'a str) -> Result<&'a str> {
    if let Some(fault) = syntax::fault(session, sql)? {
        bail!(
            Binder,
            "expected one SELECT query without parameters, in which any PIVOT lists its values with IN: {fault}"
        );
    }
    let mut sql = sql.trim();
    while let Some((before, _)) = sql.rsplit_once(';')
        && syntax::fault(session, &format!("FROM ({sql}\n)"))?.is_some()
    {
        sql = before.trim_end();
    }
    Ok(sql)
}

fn places_on_path(path: &[Place], qualifier: &[String]) -> Vec<Place> {
    match qualifier {
        [] => path.to_vec(),
        [first] => {
            let as_database = path.iter().filter(|(database, _)| database.eq_ignore_ascii_case(first)).cloned();
            let as_schema = path.iter().map(|(database, _)| (database.clone(), first.clone()));
            as_database.chain([(first.clone(), DEFAULT_SCHEMA.into())]).chain(as_schema).collect()
        }
        [database, schema, ..] => vec![(database.clone(), schema.clone())],
    }
}

/// What a table's name stands for. `None` if it is in no catalog, as the name of a file is not.
fn resolve(lake: &Attached, session: &mut dyn Session, name: &str, places: &[Place]) -> Result<Option<Part>> {
    for (database, schema) in places {
        if !database.eq_ignore_ascii_case(&lake.name) {
            let full_name = qualified(database, schema, name);
            if names::is_bound(session.describe(&format!("FROM {full_name}")))? {
                return Ok(Some(Part::Text(full_name)));
            }
            continue;
        }
        let Some(namespace) = lake.txn.namespace(schema, None)? else { continue };
        let found = match lake.txn.table(&namespace.name, name, None)? {
            Some(table) => Some(table.name.clone()),
            None => lake.txn.view(&namespace.name, name, None)?.map(|view| view.name.clone()),
        };
        if let Some(name) = found {
            return Ok(Some(Part::Table { schema: namespace.name, name }));
        }
    }
    Ok(None)
}
