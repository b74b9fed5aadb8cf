//! Creating, altering and dropping materialized views.

use super::archive::{Operation, Run};
use super::assess::{Assessment, Work};
use super::compiled::{Purpose, compile, in_dependency_order, upstream};
use super::refresh::execute;
use super::state;
use super::storage::DEFINITION;
use super::tables::{create_storage, release};
use super::view::{Definition, View};
use crate::derived::query;
use crate::engine::{Attached, Engine, TableRef};
use crate::error::Result;
use crate::format::{Alter, NewTable, REAL_TIME, names};
use crate::lake::OnConflict;
use crate::{bail, error};

/// A CREATE MATERIALIZED VIEW statement, without the name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewView {
    pub query: String,
    /// The text of an interval.
    pub every: Option<String>,
    pub is_real_time: bool,
    /// Its `PARTITIONED BY` and `SORTED BY` clauses.
    pub layout: Vec<String>,
    pub on_conflict: OnConflict,
}

/// Creates and fills the view. The caller undoes it on failure.
pub fn create(engine: &dyn Engine, lake: &Attached, schema: &str, name: &str, new: &NewView) -> Result<()> {
    names::check("view", name)?;
    names::check_sql("a materialized view", &new.query)?;
    let old = TableRef::find_any(lake, schema, name, None)?;
    let holder = match &old {
        Some(old) if old.def.is_materialized_view() => Some("materialized view"),
        Some(_) => Some("table"),
        None => lake.txn.view(schema, name, None)?.map(|_| "view"),
    };
    match (holder, new.on_conflict) {
        (Some(_), OnConflict::Ignore) => return Ok(()),
        (Some(kind), OnConflict::Error) => bail!(Catalog, "{kind} with name \"{name}\" already exists"),
        (Some(kind @ ("table" | "view")), _) => {
            bail!(Catalog, "\"{name}\" is a {kind}, so a materialized view cannot replace it; drop it first")
        }
        _ => {}
    }
    let every = new.every.as_deref().map(|text| interval(engine, lake, text)).transpose()?;
    let query = query::Definition::new(engine, lake, &mut *engine.pin(lake)?, &new.query)?;
    let definition = Definition::new(engine, query, every, new.layout.clone())?;
    let compiled = compile(engine, lake, &definition, Purpose::Run)?;
    if let Some(old) = &old {
        if in_dependency_order(engine, upstream(lake, &compiled)?)?.iter().any(|view| view.table.id == old.def.id) {
            bail!(Binder, "materialized view \"{name}\" would depend on itself; create it under another name");
        }
        release(lake, &old.def)?;
    }
    let extras = new.is_real_time.then(|| (REAL_TIME.to_owned(), true.to_string())).into_iter().collect();
    let table = NewTable { name: name.to_owned(), extras, ..NewTable::default() };
    let table = create_storage(engine, lake, schema, table, &definition, &compiled)?;

    let view = View { lake: lake.clone(), schema: schema.to_owned(), table, definition };
    let run = Run::start(&view, Operation::Create);
    let assessment = Assessment::with(engine, &view, compiled)?;
    let filled = execute(engine, &view, &assessment, &Work::Recompute("the view is new".to_owned()), run);
    filled.map(drop).map_err(|cause| view.explain("create", cause))
}

fn interval(engine: &dyn Engine, lake: &Attached, text: &str) -> Result<i64> {
    let rows = engine.pin(lake)?.query("SELECT TRY_CAST($text AS INTERVAL)", &[("text", text.into())])?;
    let micros = rows.iter().flatten().find_map(|value| value.as_interval()).map(|interval| interval.total_micros());
    micros.filter(|micros| *micros > 0).ok_or_else(|| {
        error!(InvalidInput, "REFRESH EVERY requires a positive interval such as '5 minutes', not '{text}'")
    })
}

/// Works even if the definition is damaged.
pub fn drop_view(view: &TableRef) -> Result<()> {
    view.lake.txn.atomically(|| {
        release(&view.lake, &view.def)?;
        view.lake.txn.ddl().drop_table(view.def.id)
    })
}

/// Drops the views of a schema that is about to be dropped, or without `cascade` fails if it has any.
pub fn before_drop_schema(lake: &Attached, schema: &str, cascade: bool) -> Result<()> {
    for def in lake.txn.tables(schema, None)?.into_iter().filter(|def| def.is_materialized_view()) {
        if !cascade {
            bail!(
                Catalog,
                "cannot drop schema \"{schema}\" because it holds materialized view \"{}\"; use DROP SCHEMA ... CASCADE \
                 to drop that too",
                def.name
            );
        }
        drop_view(&TableRef { lake: lake.clone(), schema: schema.to_owned(), def, at: None })?;
    }
    Ok(())
}

/// Renames a view or sets comments. Everything else about its table is determined by its query.
pub fn alter(view: &TableRef, alter: &Alter) -> Result<()> {
    let (txn, name) = (&view.lake.txn, &view.def.name);
    match alter {
        Alter::CommentTable(_) | Alter::CommentColumn { .. } => txn.ddl().alter_table(view.def.id, alter).map(drop),
        Alter::Rename(_) => txn.atomically(|| {
            state::rename_consumer(&view.lake, &view.schema, &*txn.ddl().alter_table(view.def.id, alter)?)
        }),
        _ => bail!(
            Binder,
            "\"{name}\" is a materialized view and cannot be altered like a table; change its query with CREATE OR \
             REPLACE MATERIALIZED VIEW"
        ),
    }
}

/// `every` is the text of an interval, or `None` for manual refreshes.
pub fn set_schedule(engine: &dyn Engine, view: &View, every: Option<&str>) -> Result<()> {
    let every = every.map(|text| interval(engine, &view.lake, text)).transpose()?;
    let value = Some(Definition { every, ..view.definition.clone() }.to_json()?);
    view.lake.txn.ddl().alter_table(view.table.id, &Alter::SetExtra { key: DEFINITION.to_owned(), value }).map(drop)
}

pub fn set_real_time(view: &TableRef, is_real_time: bool) -> Result<()> {
    let value = is_real_time.then(|| true.to_string());
    view.lake.txn.ddl().alter_table(view.def.id, &Alter::SetExtra { key: REAL_TIME.to_owned(), value }).map(drop)
}
