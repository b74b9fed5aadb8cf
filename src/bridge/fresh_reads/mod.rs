//! Real-time views and query rewrite, for the code that edits DuckDB's plans.

// Clippy cannot see the contracts of the functions that `cxx` generates.
#[allow(clippy::missing_safety_doc, clippy::needless_lifetimes)]
mod ffi;

use super::boundary::Throws;
use super::catalog::Txn;
use super::ffi::{Host, Pinned};
use super::table::Table;
use crate::derived::materialized::{reading, rewrite};
use crate::engine::terms::{AggregateCall, Selection, Term, TermKind};
use crate::error::Result;

/// Binding these keeps all their arguments, and adds only what follows from those and from the settings.
const TRANSPARENT: &str = "+ - * / // % || ~~ !~~ concat date_part date_trunc datepart datetrunc day dayname dayofmonth \
    dayofweek dayofyear epoch greatest hour isodow last_day least minute month monthname quarter regexp_extract \
    regexp_matches round strftime struct_extract time_bucket timezone week weekday year yearweek";

pub fn selection(connection: &Pinned, sql: &str) -> Result<Option<Selection>> {
    Ok(Some(Selection::from(&ffi::bind_selection(connection, sql)?)).filter(|it| !it.tables.is_empty()))
}

fn rewritable_name(table: &Table) -> String {
    let table = table.shown().filter(|it| it.at.is_none() && !it.def.is_real_time_view());
    table.map(|it| it.def.uuid.to_string()).unwrap_or_default()
}

fn is_real_time(txn: &Txn, table: &Table) -> bool {
    table.shown().is_some_and(|it| it.def.is_real_time_view()) && txn.reads_in_real_time()
}

fn real_time_reading(host: &Host, table: &Table) -> Throws<ffi::Reading> {
    table.guard(|| {
        let at = Vec::from_iter(table.table.at.map(|at| at.0));
        let found = reading::in_real_time(host, &table.table)?;
        Ok(found
            .map(|it| ffi::Reading {
                sql: it.sql,
                is_query: it.is_query,
                in_private: reading::in_private(&table.table),
                at,
            })
            .unwrap_or_default())
    })
}

fn has_summaries(host: &Host, table: &Table, tables: &[String]) -> Throws<bool> {
    table.guard(|| rewrite::has_summaries(host, &table.table.lake, tables))
}

fn stored_rows(table: &Table) -> Throws<u64> {
    table.guard(|| Ok(table.table.scan()?.stored().row_count()?.unsigned_abs()))
}

fn choose_rewrite(host: &Host, table: &Table, query: &ffi::Selection, rows: u64) -> Throws<ffi::Rewrite> {
    table.guard(|| {
        let chosen = rewrite::choose(host, &table.table.lake, &query.into(), rows)?;
        let Some(rewrite::Rewrite { groups, found, regroup }) = chosen else { return Ok(ffi::Rewrite::default()) };
        let substitutions = found.substitutions.into_iter().map(|(place, key)| ffi::Substitution { place, key });
        Ok(ffi::Rewrite { groups, regroup, conditions: found.conditions, substitutions: substitutions.collect() })
    })
}

fn terms(given: &[ffi::QueryTerm]) -> Vec<Term> {
    let term = |term: &ffi::QueryTerm| {
        let kind = match term.kind {
            ffi::TermKind::Column => TermKind::Column,
            ffi::TermKind::Constant => TermKind::Constant,
            ffi::TermKind::Cast => TermKind::Cast,
            ffi::TermKind::Call => TermKind::Call,
            ffi::TermKind::CallWithData if TRANSPARENT.split(' ').any(|name| name == term.name) => TermKind::Call,
            _ => TermKind::Opaque,
        };
        let (name, sql_type, value) = (term.name.clone(), term.sql_type.clone(), term.value.to_value());
        let (arguments, place) = (terms(&term.arguments), term.place.first().copied());
        Term { kind, name, sql_type, value, arguments, place, text: String::new() }.sealed()
    };
    given.iter().map(term).collect()
}

impl From<&ffi::Selection> for Selection {
    fn from(given: &ffi::Selection) -> Self {
        let call = |call: &ffi::AggregateCall| AggregateCall {
            function: call.function.clone(),
            arguments: terms(&call.arguments),
            filter: terms(&call.filter).pop(),
            distinct: call.distinct,
            sql_type: call.sql_type.clone(),
        };
        let calls = given.calls.iter().map(call).collect();
        Self { tables: given.tables.clone(), conditions: terms(&given.conditions), terms: terms(&given.terms), calls }
    }
}
