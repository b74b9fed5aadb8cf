//! Compiled views, kept while their sources' definitions are unchanged, and the order in which they depend on each
//! other.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::view::{Definition, View, view_tables};
use crate::bail;
use crate::derived::query::{self, Compiled, Dependencies};
use crate::engine::{Attached, Engine};
use crate::error::Result;
use crate::format::TableId;

/// The cache is cleared beyond this many views.
const CAPACITY: usize = 1024;

#[derive(Clone)]
struct Cached {
    compiled: Arc<Compiled>,
    /// `None` if the transaction that compiled it had DDL of its own.
    schema_version: Option<i64>,
    /// A newly defined one can shadow a built-in function.
    user_functions: Vec<String>,
}

/// By attach name and definition.
#[derive(Default)]
struct Cache(Mutex<HashMap<(String, String), Cached>>);

/// What a compilation is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Sources outside the lake can change their columns unnoticed, so a query that reads them is always recompiled.
    Run,
    Inspect,
}

pub fn compile(
    engine: &dyn Engine,
    lake: &Attached,
    definition: &Definition,
    purpose: Purpose,
) -> Result<Arc<Compiled>> {
    let (cache, key) = (lake.lake().local::<Cache>(), (lake.name.clone(), definition.to_json()?));
    let schema_version = Some(lake.txn.head()?.schema_version).filter(|_| !lake.txn.has_ddl());
    let user_functions = engine.user_functions()?;
    let cached = cache.0.lock().get(&key).cloned();
    if let Some(entry) = cached
        && (purpose == Purpose::Inspect || entry.compiled.dependencies.unstable.is_none())
        && entry.user_functions == user_functions
        && still_holds(lake, &entry, schema_version)?
    {
        return Ok(entry.compiled);
    }
    definition.settings.check(engine, &definition.query.sql(&lake.name))?;
    let compiled = Arc::new(query::compile(lake, &mut *definition.settings.pin(engine, lake)?, &definition.query)?);
    let mut entries = cache.0.lock();
    if entries.len() >= CAPACITY {
        entries.clear();
    }
    entries.insert(key, Cached { compiled: compiled.clone(), schema_version, user_functions });
    Ok(compiled)
}

fn still_holds(lake: &Attached, entry: &Cached, schema_version: Option<i64>) -> Result<bool> {
    let dependencies = &entry.compiled.dependencies;
    // After any DDL, a plain view's names may resolve to other tables.
    if !dependencies.views.is_empty() && (schema_version.is_none() || schema_version != entry.schema_version) {
        return Ok(false);
    }
    for source in &dependencies.sources {
        if lake.txn.table(&source.schema, &source.table.name, None)?.as_ref() != Some(&source.table) {
            return Ok(false);
        }
    }
    Ok(true)
}

impl View {
    pub(super) fn compile(&self, engine: &dyn Engine, purpose: Purpose) -> Result<Arc<Compiled>> {
        compile(engine, &self.lake, &self.definition, purpose)
    }
}

/// The materialized views among a query's sources.
pub fn upstream(lake: &Attached, compiled: &Compiled) -> Result<Vec<View>> {
    let sources = &compiled.dependencies.sources;
    sources.iter().filter_map(|source| View::by_id(lake, source.table.id).transpose()).collect()
}

/// Each view with its query and, if that compiles, what it reads. Each comes after all that it reads.
pub fn with_dependencies(engine: &dyn Engine, lake: &Attached) -> Result<Vec<(View, String, Option<Dependencies>)>> {
    let all = view_tables(lake)?.into_iter().map(View::of).collect::<Result<_>>()?;
    let describe = |view: View| {
        let dependencies = view.compile(engine, Purpose::Inspect).ok().map(|compiled| compiled.dependencies.clone());
        let query = view.definition.query.sql(&lake.name);
        (view, query, dependencies)
    };
    Ok(in_dependency_order(engine, all)?.into_iter().map(describe).collect())
}

/// `roots` and the views that they read, each after all that it reads. A view that does not compile is treated as
/// having no sources.
pub fn in_dependency_order(engine: &dyn Engine, roots: Vec<View>) -> Result<Vec<View>> {
    let mut ordered = Vec::new();
    for root in roots {
        visit(engine, root, &mut Vec::new(), &mut ordered)?;
    }
    Ok(ordered)
}

fn visit(engine: &dyn Engine, view: View, path: &mut Vec<TableId>, ordered: &mut Vec<View>) -> Result<()> {
    if path.contains(&view.table.id) {
        bail!(Binder, "materialized view \"{}\" depends on itself; replace a view in the cycle", view.table.name);
    }
    if ordered.iter().any(|done| done.table.id == view.table.id) {
        return Ok(());
    }
    path.push(view.table.id);
    // Its own refresh reports the failure, which may also be gone by then.
    if let Ok(compiled) = view.compile(engine, Purpose::Inspect) {
        for source in upstream(&view.lake, &compiled)? {
            visit(engine, source, path, ordered)?;
        }
    }
    path.pop();
    ordered.push(view);
    Ok(())
}
