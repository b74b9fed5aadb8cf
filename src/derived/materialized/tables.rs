//! Creating, replacing and dropping the tables that hold a view.

use std::sync::Arc;

use super::state;
use super::storage::{self, COMPANIONS, DEFINITION, SUMMARY};
use super::view::{Definition, View};
use crate::derived::query::Compiled;
use crate::engine::{Attached, Engine};
use crate::error;
use crate::error::Result;
use crate::format::{Alter, ColType, Field, NewTable, REAL_TIME, TableDef, TableKind};
use crate::lake::OnConflict;

/// Makes the tables of a view, in place of any table of its name. `table` supplies the name, the comments and any other
/// extras.
pub(super) fn create_storage(
    engine: &dyn Engine,
    lake: &Attached,
    schema: &str,
    mut table: NewTable,
    definition: &Definition,
    compiled: &Compiled,
) -> Result<Arc<TableDef>> {
    let mut companions = Vec::new();
    for columns in &compiled.state_tables {
        let name = storage::hidden_name();
        companions.push(name.clone());
        let columns = columns.iter().map(|column| Field { hidden: false, ..column.clone() }).collect();
        let companion = NewTable { name, columns, kind: TableKind::ViewState, ..NewTable::default() };
        lake.txn.ddl().create_table(schema, companion, OnConflict::Error)?;
    }
    let commented = |column: &Field| {
        let comment = table.columns.iter().find(|old| old.name == column.name).and_then(|old| old.comment.clone());
        Field { comment, ..column.clone() }
    };
    table.columns = compiled.columns.iter().map(commented).collect();
    table.kind = TableKind::MaterializedView;
    table.extras.insert(DEFINITION.to_owned(), definition.to_json()?);
    table.extras.extend((!companions.is_empty()).then(|| (COMPANIONS.to_owned(), companions.join(","))));
    table.extras.extend(summary(compiled).map(|json| (SUMMARY.to_owned(), json)));
    let created = lake.txn.ddl().create_table(schema, table, OnConflict::Replace)?;
    let created = created.ok_or_else(|| error!(Catalog, "the name of the materialized view is already in use"))?;
    for clause in &definition.layout {
        let name = storage::state_name(&lake.name, schema, &created);
        definition.settings.pin(engine, lake)?.execute(&format!("ALTER TABLE {name} SET {clause}"))?;
    }
    Ok(lake.txn.table_by_id(created.id, None)?.unwrap_or(created))
}

fn summary(compiled: &Compiled) -> Option<String> {
    compiled.rollup.as_ref().and_then(|rollup| serde_json::to_string(&rollup.summary).ok())
}

/// Replaces the view's tables by empty ones if `compiled` needs other columns, and then returns the new view.
pub(super) fn fit_storage(engine: &dyn Engine, view: &View, compiled: &Compiled) -> Result<Option<View>> {
    let (old, companions) = (&view.table, storage::companions(&view.lake.txn, &view.table)?);
    if have_same_shape(&old.columns, &compiled.columns, true)
        && old.columns.iter().map(|it| it.hidden).eq(compiled.columns.iter().map(|it| it.hidden))
        && companions.len() == compiled.state_tables.len()
        && companions.iter().zip(&compiled.state_tables).all(|(has, needs)| have_same_shape(&has.columns, needs, true))
    {
        let value = summary(compiled);
        if old.extras.get(SUMMARY) != value.as_ref() {
            view.lake.txn.ddl().alter_table(old.id, &Alter::SetExtra { key: SUMMARY.to_owned(), value })?;
        }
        return Ok(None);
    }
    release(&view.lake, old)?;
    let (name, comment, columns) = (old.name.clone(), old.comment.clone(), old.columns.clone());
    let extras = old.extras.clone().into_iter().filter(|(key, _)| key == REAL_TIME).collect();
    let table = NewTable { name, comment, columns, extras, ..NewTable::default() };
    let table = create_storage(engine, &view.lake, &view.schema, table, &view.definition, compiled)?;
    Ok(Some(View { table, ..view.clone() }))
}

fn have_same_shape(these: &[Field], those: &[Field], named: bool) -> bool {
    these.len() == those.len()
        && these.iter().zip(those).all(|(this, that)| {
            (this.ty, &this.declared) == (that.ty, &that.declared)
                && (!named || this.name == that.name)
                && have_same_shape(&this.children, &that.children, this.ty == ColType::Struct)
        })
}

/// Drops everything that belongs to a view except its own table and its archive.
pub(super) fn release(lake: &Attached, view: &TableDef) -> Result<()> {
    storage::companions(&lake.txn, view)?.iter().try_for_each(|companion| lake.txn.ddl().drop_table(companion.id))?;
    state::forget(lake, view.uuid)
}
