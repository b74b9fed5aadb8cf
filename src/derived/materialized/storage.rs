//! The tables that hold derived state, and who may see and write them.
//!
//! A materialized view is a lake table with its definition among its extras. State that does not fit in its hidden
//! columns goes in hidden tables, its companions. Only a pinned connection reaches either, by special
//! names: `"view$state"` is the table with all its columns, and `"view$1"` is its first companion.

use std::sync::Arc;

use uuid::Uuid;

use crate::bail;
use crate::engine::{Attached, TableRef, sql};
use crate::error::Result;
use crate::format::{SnapshotId, TableDef, TableKind};
use crate::lake::{At, Transaction};

/// The extra that holds a view's definition.
pub(super) const DEFINITION: &str = "materialized_view";
/// The extra that holds the [`Summary`](crate::derived::query::Summary) of a view that can answer other queries.
pub(super) const SUMMARY: &str = "summary";
/// The extra that names a view's companions, with commas between them.
pub(super) const COMPANIONS: &str = "companions";

const HIDDEN_PREFIX: &str = "_hog_state_";

/// A new name for a hidden table.
pub fn hidden_name() -> String {
    format!("{HIDDEN_PREFIX}{}", Uuid::new_v4().simple())
}

/// Whether [`hidden_name`] could have made `name`. This also works for tables whose definition has expired.
pub fn is_hidden_name(name: &str) -> bool {
    name.strip_prefix(HIDDEN_PREFIX).is_some_and(|id| id.len() == 32 && Uuid::try_parse(id).is_ok())
}

/// How a pinned connection names `table` to see all its columns and write to it.
pub fn state_name(lake: &str, schema: &str, table: &TableDef) -> String {
    sql::qualified(lake, schema, &format!("{}$state", table.name))
}

pub(super) fn companion_names(view: &TableDef) -> impl Iterator<Item = &str> {
    view.extras.get(COMPANIONS).into_iter().flat_map(|names| names.split(','))
}

/// The hidden tables of a view, in order. A plain table has none, and one that another writer dropped is left out.
pub fn companions(txn: &Transaction, view: &TableDef) -> Result<Vec<Arc<TableDef>>> {
    companions_at(txn, view, None)
}

pub fn companions_at(txn: &Transaction, view: &TableDef, at: Option<SnapshotId>) -> Result<Vec<Arc<TableDef>>> {
    let Some(schema) = txn.namespace_by_id(view.namespace, at)? else { return Ok(Vec::new()) };
    companion_names(view).filter_map(|name| txn.table(&schema.name, name, at).transpose()).collect()
}

/// The table that a pinned connection means by `"name$state"` or `"name$1"`. `None` for any other name.
pub fn resolve(lake: &Attached, schema: &str, name: &str, at: Option<At>) -> Result<Option<TableRef>> {
    let Some((owner, part)) = name.rsplit_once('$') else { return Ok(None) };
    let owner = TableRef::find_any(lake, schema, owner, at.clone())?.filter(|it| it.def.kind != TableKind::Plain);
    let Some(owner) = owner.filter(|_| part == "state" || part.parse::<usize>().is_ok()) else { return Ok(None) };
    if lake.txn.table_id(schema, name, None)?.is_some() || lake.txn.view(schema, name, None)?.is_some() {
        bail!(Catalog, "materialized view \"{}\" needs the name \"{name}\" for its state; rename one", owner.def.name);
    }
    if part == "state" {
        return Ok(Some(owner));
    }
    let index = part.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    match index.and_then(|index| companion_names(&owner.def).nth(index)) {
        Some(companion) => TableRef::find_any(lake, schema, companion, at),
        None => Ok(None),
    }
}

/// Fails if `table` is a materialized view, whose rows only a refresh may change.
pub fn refuse_direct_write(table: &TableDef) -> Result<()> {
    if table.is_materialized_view() {
        bail!(
            Binder,
            "\"{}\" is a materialized view and cannot be written directly; change its sources and run REFRESH \
             MATERIALIZED VIEW",
            table.name
        );
    }
    Ok(())
}
