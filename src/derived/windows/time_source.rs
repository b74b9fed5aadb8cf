//! Which table or view a window's `time_column` belongs to.
//!
//! It is a column of a table or view that the query names. A view may compute it, so that a column of the same name in
//! the table below holds other times.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::time_column::TimeColumn;
use super::window::Window;
use crate::derived::query::{Dependencies, Source};
use crate::engine::sql::qualified;
use crate::engine::{ResultColumn, Session};
use crate::error::Result;
use crate::format::names;
use crate::{bail, error};

/// A schema, and the name of a table or view in it.
pub type Relation = (String, String);

/// The one table or view of the lake that the query names and that has the time column.
pub fn find(session: &mut dyn Session, window: &Window) -> Result<(Relation, TimeColumn)> {
    let (relation, column) = among_named(session, window)?.ok_or_else(|| {
        error!(
            Binder,
            "the time_column '{}' is not in any table or view of lake \"{}\" that the query reads; choose a column of \
             one of them",
            window.definition.time_column,
            window.lake.name
        )
    })?;
    Ok((relation, TimeColumn::of(&column.field?, window.definition.time_zone.as_deref())?))
}

/// For a query that aggregates `source`, the column of that table that holds the time column's values.
/// `None` if there is none, as when a view in between computes them.
pub fn in_table(session: &mut dyn Session, window: &Window, source: &Source) -> Result<Option<TimeColumn>> {
    let dependencies = window.definition.query.dependencies(&window.lake, session)?;
    let is_view = |(schema, name): &Relation| dependencies.views.iter().any(|it| it.0 == *schema && it.1.name == *name);
    let name = match among_named(session, window)? {
        Some((view, column)) if is_view(&view) => origin(session, window, &dependencies, source, &view, &column.name)?,
        Some((table, column)) => (table.0 == source.schema && table.1 == source.table.name).then_some(column.name),
        None => below_views(session, window, &dependencies, source)?,
    };
    let field = source.table.columns.iter().find(|field| Some(&field.name) == name.as_ref());
    field.map(|field| TimeColumn::of(field, window.definition.time_zone.as_deref())).transpose()
}

/// A view that the query names may leave the time column out, as one that aggregates does. The table's column is then
/// meant, unless a view further down gives that name to other values.
fn below_views(
    session: &mut dyn Session,
    window: &Window,
    dependencies: &Dependencies,
    source: &Source,
) -> Result<Option<String>> {
    let table = (source.schema.clone(), source.table.name.clone());
    let Some(own) = time_column_of(session, window, &table)? else { return Ok(None) };
    for (schema, view) in &dependencies.views {
        let view = (schema.clone(), view.name.clone());
        if let Some(column) = time_column_of(session, window, &view)?
            && origin(session, window, dependencies, source, &view, &column.name)?.as_ref() != Some(&own.name)
        {
            return Ok(None);
        }
    }
    Ok(Some(own.name))
}

/// The column of `source` that a view's column passes through unchanged.
fn origin(
    session: &mut dyn Session,
    window: &Window,
    dependencies: &Dependencies,
    source: &Source,
    (schema, view): &Relation,
    column: &str,
) -> Result<Option<String>> {
    let origin = dependencies.origin(&window.lake, session, (schema, view), column)?;
    Ok(origin.filter(|(found, _)| found.table.id == source.table.id).map(|(_, name)| name.to_owned()))
}

fn among_named(session: &mut dyn Session, window: &Window) -> Result<Option<(Relation, ResultColumn)>> {
    let named = RefCell::new(BTreeSet::new());
    window.definition.query.sql_with(&window.lake.name, |schema, name| {
        named.borrow_mut().insert((schema.to_owned(), name.to_owned()));
        None
    });
    let mut found = Vec::new();
    for relation in named.into_inner() {
        found.extend(time_column_of(session, window, &relation)?.map(|column| (relation, column)));
    }
    if let [((_, first), _), ((_, second), _), ..] = found.as_slice() {
        let wanted = &window.definition.time_column;
        bail!(
            Binder,
            "both \"{first}\" and \"{second}\" have the time_column '{wanted}'; write it as '{first}.{wanted}'"
        );
    }
    Ok(found.pop())
}

/// The window's `time_column` is written alone, or after the name of its table or view.
fn time_column_of(
    session: &mut dyn Session,
    window: &Window,
    (schema, name): &Relation,
) -> Result<Option<ResultColumn>> {
    let wanted = match window.definition.time_column.split_once('.') {
        Some((qualifier, column)) if qualifier.eq_ignore_ascii_case(name) => column,
        _ => &window.definition.time_column,
    };
    let columns = session.describe(&format!("FROM {}", qualified(&window.lake.name, schema, name)))?;
    Ok(names::resolve("column", wanted, &columns, |column| column.name.as_str())?.cloned())
}
