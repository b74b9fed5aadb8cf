//! Putting a table or a whole lake back as it was at a snapshot.

use std::collections::{BTreeMap, HashSet};

use super::objects::{
    ObjectChange, Placed, Verb, begin_work, ensure_schema, forget_additions, free_index_names, refuse_uncommitted,
    stored_files, tables_at,
};
use crate::derived::materialized::{self, storage};
use crate::derived::views::WholeView;
use crate::engine::{Attached, Engine, TableRef};
use crate::error::Result;
use crate::format::{SnapshotId, TableDef, TableKind};
use crate::lake::{At, Shared};
use crate::{bail, error};

/// The table that a restore of `name` means: the one that had the name then, or else the one that has it now.
pub fn table_to_restore(engine: &dyn Engine, name: &str, at: &At) -> Result<TableRef> {
    if let Some(then) = engine.find_table(name, Some(at.clone()))? {
        return Ok(then);
    }
    let missing = || error!(Catalog, "'{name}' is neither an attached lake nor a table that existed at that snapshot");
    let now = engine.find_table(name, None)?.ok_or_else(missing)?;
    let snapshot = now.lake.txn.resolve(at.clone())?;
    let then = now.lake.txn.table_by_id(now.def.id, Some(snapshot))?.ok_or_else(missing)?;
    let def = TableDef { name: now.def.name.clone(), ..TableDef::clone(&then) };
    Ok(TableRef { def: def.into(), at: Some(snapshot), ..now })
}

/// Another table that has taken its name is dropped.
pub fn restore_table(table: &TableRef) -> Result<Vec<ObjectChange>> {
    let (lake, txn, name) = (&table.lake, &table.lake.txn, &table.def.name);
    let snapshot = table.at.map_or_else(|| txn.snapshot(), Ok)?;
    begin_work(lake, "restore a table")?;
    refuse_uncommitted(txn, Some(&table.def), "restore it")?;
    if txn.view(&table.schema, name, None)?.is_some() {
        bail!(Catalog, "cannot restore table \"{name}\", as a view has its name now; drop or rename the view first");
    }
    let mut changes = Vec::new();
    if let Some(holder) =
        TableRef::find(lake, &table.schema, name, None)?.filter(|holder| holder.def.id != table.def.id)
    {
        refuse_uncommitted(txn, Some(&holder.def), "restore the table that had its name")?;
        match holder.def.is_materialized_view() {
            true => materialized::drop_view(&holder)?,
            false => txn.ddl().drop_table(holder.def.id)?,
        }
        changes.push(ObjectChange::new(&table.schema, Some(name), Verb::Dropped));
    }
    let mut def = TableDef { namespace: ensure_schema(txn, &table.schema)?, ..TableDef::clone(&table.def) };
    free_index_names(txn, &mut def)?;
    let companions = storage::companions_at(txn, &table.def, Some(snapshot))?;
    let tables = companions.into_iter().chain([def.into()]).map(|def| Placed { schema: table.schema.clone(), def });
    changes.extend(put_back(lake, &Vec::from_iter(tables), snapshot)?);
    Ok(ObjectChange::tidy(changes))
}

pub fn restore_lake(lake: &Attached, at: &At) -> Result<Vec<ObjectChange>> {
    begin_work(lake, "restore a lake")?;
    let (txn, mut changes) = (&lake.txn, Vec::new());
    refuse_uncommitted(txn, None, "restore the lake")?;
    let (then, now) = (txn.resolve(at.clone())?, txn.snapshot()?);
    let tables = tables_at(txn, then, |_| true)?;
    let staying: HashSet<_> = tables.iter().map(|table| table.def.id).collect();
    for table in tables_at(txn, now, |id| !staying.contains(&id))? {
        txn.ddl().drop_table(table.def.id)?;
        changes.extend(ObjectChange::of_table(lake, &table, Verb::Dropped)?);
    }
    let (views, present_views) = (WholeView::all(txn, then)?, WholeView::all(txn, now)?);
    let differing = |these: BTreeMap<_, WholeView>, those: &BTreeMap<_, _>| {
        Vec::from_iter(these.into_iter().filter(|(name, view)| those.get(name) != Some(view)).map(|(_, view)| view))
    };
    for old in differing(present_views.clone(), &views) {
        txn.ddl().drop_view(&old.view)?;
        changes.push(ObjectChange::new(&old.schema, Some(&old.view.name), Verb::Dropped));
    }

    let schemas = txn.namespaces(Some(then))?;
    let stays = |name: &str| name == "main" || schemas.iter().any(|kept| kept.name.eq_ignore_ascii_case(name));
    for schema in txn.namespaces(None)?.iter().filter(|it| !stays(&it.name)) {
        // Only panes are left in it.
        txn.ddl().drop_namespace(&schema.name, true)?;
        changes.push(ObjectChange::new(&schema.name, None, Verb::Dropped));
    }
    for schema in &schemas {
        changes.extend(
            txn.ddl()
                .create_namespace(&schema.name, true)?
                .map(|_| ObjectChange::new(&schema.name, None, Verb::Created)),
        );
    }
    changes.extend(put_back(lake, &tables, then)?);
    for new in differing(views, &present_views) {
        new.create_in(txn, ensure_schema(txn, &new.schema)?)?;
        changes.push(ObjectChange::new(&new.schema, Some(&new.view.name), Verb::Created));
    }
    Ok(ObjectChange::tidy(changes))
}

/// Gives `tables` these definitions, and the files that they had at `snapshot`. Their names are free.
fn put_back(lake: &Attached, tables: &[Placed], snapshot: SnapshotId) -> Result<Vec<ObjectChange>> {
    let (txn, mut changes, mut views) = (&lake.txn, Vec::new(), Vec::new());
    for table in tables {
        let (then, present) = (&table.def, txn.table_by_id(table.def.id, None)?);
        let mut def = TableDef { namespace: ensure_schema(txn, &table.schema)?, ..TableDef::clone(then) };
        if let Some(present) = present.as_ref().filter(|it| matches!(it.kind, TableKind::Plain | TableKind::Window)) {
            // They tie it to the panes that there are now.
            def.extras.clone_from(&present.extras);
        }
        let def = txn.replay().define(def)?;
        let files = stored_files(txn, then, Some(snapshot))?;
        forget_additions(txn, def.id, (snapshot, txn.snapshot()?))?;
        txn.replay().replace_files(&def, Shared { lake: lake.lake(), table: then, files })?;
        views.extend(def.is_materialized_view().then(|| (&table.schema, def.clone())));
        let verb = match present {
            None => Verb::Created,
            Some(present) if present != def => Verb::Altered,
            Some(_) if txn.has_changed(def.id) => Verb::Changed,
            Some(_) => continue,
        };
        changes.extend(ObjectChange::of_table(lake, table, verb)?);
    }
    for (schema, view) in views {
        if storage::companions(txn, &view)?.iter().chain([&view]).any(|table| txn.has_changed(table.id)) {
            materialized::invalidate(lake, schema, &view)?;
        }
    }
    Ok(changes)
}
