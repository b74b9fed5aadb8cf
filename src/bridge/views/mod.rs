//! Views: DuckDB's parser and binder for the layers below, and the lake's views for DuckDB's catalog.

// Clippy cannot see the contracts of the functions that `cxx` generates.
#[allow(clippy::missing_safety_doc, clippy::needless_lifetimes)]
mod ffi;
mod handle;

use std::sync::Arc;

use self::ffi::{NameInText, NamesInText, ViewQuery};
use super::catalog::Txn;
use super::ffi::Host;
use super::statements::tokenize;
use super::values::from_pairs;
use crate::engine::tokens::{Kind, Token};
use crate::engine::{Attached, Binding, Engine, Mention, Outline, Select};
use crate::error::Result;

pub fn outline(sql: &str) -> Result<Outline> {
    let NamesInText { text, sources, columns, calls, functions, samples, inspects } = ffi::names_in_text(sql)?;
    let tokens = tokenize(&text)?;
    // hog_scan(location, name) reads a lake that is not attached.
    let has_location =
        |name: &NameInText| name.function == "hog_scan" && name.options.get(1).is_some_and(String::is_empty);
    let sources = sources.into_iter().filter(|name| !has_location(name));
    let sources = sources.map(|name| mention(name, &tokens)).collect();
    let columns = columns.into_iter().map(|name| mention(name, &tokens)).collect();
    let functions = functions.into_iter().map(|it| (it.name, it.argument_count > 1)).collect();
    Ok(Outline { text, tokens, sources, columns, calls: from_pairs(&calls), functions, samples, inspects })
}

fn mention(name: NameInText, tokens: &[Token]) -> Mention {
    let NameInText { parts, start, function, options, scope, has_alias, has_at_clause } = name;
    let written = match &tokens[tokens.partition_point(|token| token.span.start < start)..] {
        // In DuckDB 2.0 `alias: name` starts at the alias.
        [_, colon, name @ ..] if colon.is_symbol(":") && function.is_empty() => name,
        name => name,
    };
    // Every other token is a dot.
    let spans = written.iter().step_by(2).take(parts.len()).map(|token| token.span.clone()).collect();
    let is_string = written.first().is_some_and(|token| matches!(token.kind, Kind::Text(_)));
    let names_a_time = |option: &String| ["snapshot", "as_of", "tag"].contains(&option.to_lowercase().as_str());
    let travels = has_at_clause || options.iter().any(names_a_time);
    Mention { parts, spans, is_string, function, scope, has_alias, travels }
}

/// The database and schema that a name means inside a new view or macro of `schema`.
pub fn locate(host: &Host, lake: &Attached, schema: &str, parts: &[String]) -> Result<Option<(String, String)>> {
    let mut place = ffi::locate_source(host, &lake.name, schema, parts)?.into_iter();
    Ok(place.next().zip(place.next()))
}

fn is_fixed_function(name: &str, returns_table: bool) -> bool {
    if returns_table {
        ["range", "generate_series", "unnest", "repeat", "repeat_row"].contains(&name)
    } else {
        name != "getvariable"
    }
}

/// Uses the caller's connection if the transaction is the caller's, since only that one has its temp objects.
pub fn bind(host: &Host, lake: &Attached, select: &Select) -> Result<Binding> {
    let query = ViewQuery::from(select.clone());
    let bound = match host.attached(&lake.name) {
        Ok(Some(callers)) if Arc::ptr_eq(&callers.txn, &lake.txn) => ffi::bind_as_caller(host, &lake.name, &query)?,
        _ => ffi::bind_joined(host, &Txn::pinned(lake.clone()), &lake.name, &query)?,
    };
    Ok(Binding { columns: from_pairs(&bound.columns), outside: bound.outside })
}

impl From<Select> for ViewQuery {
    fn from(Select { sql, stored, aliases }: Select) -> Self {
        Self { sql, stored, aliases }
    }
}
