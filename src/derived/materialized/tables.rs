//! Creating, replacing and dropping the tables that hold a view.

use std::sync::Arc;

use super::state;
use super::storage::{self, COMPANIONS, DEFINITION};
use super::view::{Definition, View};
use crate::derived::query::Compiled;
use crate::engine::Attached;
use crate::error;
use crate::error::Result;
use crate::format::{ColType, Field, NewTable, TableDef, TableKind};
use crate::lake::OnConflict;

/// Makes the tables of a view, in place of any table of its name. `table` supplies the name and the comments.
pub(super) fn create_storage(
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
    let created = lake.txn.ddl().create_table(schema, table, OnConflict::Replace)?;
    created.ok_or_else(|| error!(Catalog, "the name of the materialized view is already in use"))
}

/// Replaces the view's tables by empty ones if `compiled` needs other columns, and then returns the new view.
pub(super) fn fit_storage(view: &View, compiled: &Compiled) -> Result<Option<View>> {
    let (old, companions) = (&view.table, storage::companions(&view.lake.txn, &view.table)?);
    if have_same_shape(&old.columns, &compiled.columns, true)
        && old.columns.iter().map(|it| it.hidden).eq(compiled.columns.iter().map(|it| it.hidden))
        && companions.len() == compiled.state_tables.len()
        && companions.iter().zip(&compiled.state_tables).all(|(has, needs)| have_same_shape(&has.columns, needs, true))
    {
        return Ok(None);
    }
    release(&view.lake, old)?;
    let (name, comment, columns) = (old.name.clone(), old.comment.clone(), old.columns.clone());
    let table = NewTable { name, comment, columns, ..NewTable::default() };
    let table = create_storage(&view.lake, &view.schema, table, &view.definition, compiled)?;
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
