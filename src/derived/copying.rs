//! What `EXPORT DATABASE` and `COPY FROM DATABASE` must create after the tables have been: views, materialized views,
//! windows and indexes. DuckDB takes each of them for a view.

use std::collections::HashSet;

use super::views::LakeView;
use super::{FixedSettings, materialized, windows};
use crate::engine::sql::{literal, quote, quote_path};
use crate::engine::{Attached, Engine};
use crate::error;
use crate::error::Result;
use crate::format::{Constraint, TableDef};

pub enum Copied {
    View(LakeView),
    Other(Recipe),
}

/// How to make an object in the connection's default database.
pub struct Recipe {
    pub schema: String,
    pub name: String,
    pub statements: Vec<String>,
    /// The query of a materialized view, for a database that can hold only a plain one.
    pub query: Option<String>,
    pub settings: Option<FixedSettings>,
}

/// Each after all that it reads.
pub fn in_order(engine: &dyn Engine, lake: &Attached) -> Result<Vec<Copied>> {
    let schemas = Vec::from_iter(lake.txn.namespaces(None)?.into_iter().map(|schema| schema.name));
    let (mut views, mut copied) = (LakeView::list(lake, &schemas)?, Vec::new());
    views.sort_by_key(LakeView::dependency_count);
    for (view, _, dependencies) in materialized::with_dependencies(engine, lake)? {
        let read: HashSet<_> = dependencies.iter().flat_map(|it| &it.views).map(|(_, view)| view.id).collect();
        copied.extend(views.extract_if(.., |it| read.contains(&it.view.id)).map(Copied::View));
        let (query, settings) = view.relative_query();
        let statements = [view.create_sql()].into_iter().chain(comments(&view.schema, &view.table)).collect();
        let (schema, name) = (view.schema, view.table.name.clone());
        copied.push(Copied::Other(Recipe { schema, name, statements, query: Some(query), settings: Some(settings) }));
    }
    copied.extend(views.into_iter().map(Copied::View));
    for window in windows::Window::all(lake)? {
        let ((sql, settings), name) = (window.create_sql(), window.name().to_owned());
        let (schema, statements) = (window.schema, vec![sql]);
        copied.push(Copied::Other(Recipe { schema, name, statements, query: None, settings: Some(settings) }));
    }
    for schema in schemas {
        for table in lake.txn.tables(&schema, None)? {
            copied.extend(table.constraints.iter().filter_map(|it| index(&schema, &table, it)).map(Copied::Other));
        }
    }
    Ok(copied)
}

/// The statements that give a table, or a materialized view, the comments of `table`.
fn comments(schema: &str, table: &TableDef) -> Vec<String> {
    let name = format!("{}.{}", quote(schema), quote(&table.name));
    let columns = table.columns.iter().map(|it| (format!("COLUMN {name}.{}", quote(&it.name)), &it.comment));
    let all = [(format!("TABLE {name}"), &table.comment)].into_iter().chain(columns);
    all.filter_map(|(what, comment)| Some(format!("COMMENT ON {what} IS {}", literal(comment.as_ref()?)))).collect()
}

fn index(schema: &str, table: &TableDef, constraint: &Constraint) -> Option<Recipe> {
    let Constraint::Index { name, is_unique, columns } = constraint else { return None };
    let columns = Vec::from_iter(columns.iter().filter_map(|id| Some(quote_path(&table.path_of(*id)?)))).join(", ");
    let (kind, on) = (if *is_unique { "UNIQUE INDEX" } else { "INDEX" }, quote(&table.name));
    let statements = vec![format!("CREATE {kind} {} ON {}.{on} ({columns})", quote(name), quote(schema))];
    Some(Recipe { schema: schema.to_owned(), name: name.clone(), statements, query: None, settings: None })
}

/// Runs the statements of a [`Recipe`] in `lake`. `settings` are JSON.
pub fn follow(engine: &dyn Engine, lake: &Attached, statements: &[String], settings: &str) -> Result<()> {
    let settings: Option<FixedSettings> =
        serde_json::from_str(settings).map_err(|cause| error!(Io, "a view's settings cannot be read: {cause}"))?;
    let mut session = settings.map_or_else(|| engine.pin(lake), |settings| settings.pin(engine, lake))?;
    session.execute(&format!("USE {}.main", quote(&lake.name)))?;
    statements.iter().try_for_each(|sql| session.execute(sql))
}
