//! Views: DuckDB's parser and binder for the layers below, and the lake's views for DuckDB's catalog.

// Clippy cannot see the contracts of the functions that `cxx` generates.
#[allow(clippy::missing_safety_doc, clippy::needless_lifetimes)]
mod ffi;
mod handle;

use std::sync::Arc;

use self::ffi::{NameInText, NamesInText, ViewQuery};
use super::catalog::Txn;
use super::ffi::Host;
use super::values::from_pairs;
use crate::engine::{Attached, Binding, Engine, Mention, Outline, Select};
use crate::error::Result;

pub fn outline(sql: &str) -> Result<Outline> {
    let NamesInText { text, sources, columns } = ffi::names_in_text(sql)?;
    let mention = |NameInText { parts, starts, function, travels }| Mention { parts, starts, function, travels };
    Ok(Outline {
        text,
        sources: sources.into_iter().map(mention).collect(),
        columns: columns.into_iter().map(mention).collect(),
    })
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
