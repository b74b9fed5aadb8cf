//! Putting a plan without conflicts into the lake's transaction. Its commit checks what others do meanwhile.

use std::sync::Arc;

use super::tables::{Edit, Step};
use super::{Merge, Plan, merged_meanwhile};
use crate::bail;
use crate::catalog::maintenance::{erasure, expiry};
use crate::catalog::pins::{self, PinKind};
use crate::catalog::{Batch, Catalog, CatalogId, Query, additions, branches, snapshots, state};
use crate::derived::materialized;
use crate::error::Result;
use crate::format::{SnapshotId, TableDef, TableId};
use crate::lake::{Assumption, CommitHook, HookWrites, Shared, hook_writes};
use crate::versions::objects::{ensure_schema, free_index_names};

impl Merge<'_> {
    pub(super) fn publish(&self, plan: Plan) -> Result<()> {
        let (txn, branch) = (&self.lake.txn, self.branch.lake());
        plan.dropped_views.iter().try_for_each(|old| txn.ddl().drop_view(&old.view))?;
        for step in &plan.tables {
            let Step::Drop { table, is_replaced } = step else { continue };
            if *is_replaced {
                txn.dml().assume(Assumption::SameRows(table.def.id))?;
                txn.dml().assume(Assumption::NotAltered(table.def.id))?;
            }
            txn.ddl().drop_table(table.def.id)?;
        }
        // Only panes are left in them.
        plan.dropped_schemas.iter().try_for_each(|schema| txn.ddl().drop_namespace(schema, true))?;
        plan.new_schemas.iter().try_for_each(|schema| ensure_schema(txn, schema).map(drop))?;

        let (mut tables, mut creates_tables) = (Vec::new(), false);
        for step in plan.tables {
            let (theirs, def) = match step {
                Step::Drop { .. } => continue,
                Step::Create { id, theirs, files } => {
                    let namespace = ensure_schema(txn, &theirs.schema)?;
                    let def = self.define(TableDef { id, namespace, ..TableDef::clone(&theirs.def) })?;
                    txn.replay().replace_files(&def, Shared { lake: branch, table: &theirs.def, files })?;
                    if def.is_materialized_view() {
                        materialized::invalidate(self.lake, &theirs.schema, &def)?;
                    }
                    creates_tables = true;
                    (theirs, def)
                }
                Step::Change(edit) => {
                    let Edit { theirs, merged, removed, added, .. } = *edit;
                    let def = self.define(merged)?;
                    txn.replay().change_rows(
                        &def,
                        removed,
                        Shared { lake: branch, table: &theirs.def, files: added },
                    )?;
                    (theirs, def)
                }
            };
            tables.push((def.id, theirs.def.id));
        }
        plan.new_views.iter().try_for_each(|new| new.create_in(txn, ensure_schema(txn, &new.schema)?))?;
        let (name, span) = (self.name.to_owned(), (self.base, self.branch.snapshot()?));
        txn.add_hook(Arc::new(Publication { name, branch: branch.catalog().id(), span, creates_tables, tables }))
    }

    fn define(&self, mut def: TableDef) -> Result<Arc<TableDef>> {
        free_index_names(&self.lake.txn, &mut def)?;
        self.lake.txn.replay().define(def)
    }
}

/// Moves the branch's base to what was merged.
struct Publication {
    name: String,
    branch: CatalogId,
    /// The old base and the new one.
    span: (SnapshotId, SnapshotId),
    creates_tables: bool,
    /// The id of each merged table in the lake and on the branch.
    tables: Vec<(TableId, TableId)>,
}

impl CommitHook for Publication {
    fn prepare(self: Arc<Self>, catalog: Catalog) -> Query<HookWrites> {
        let (branch, (base, merged)) = (catalog.relative(self.branch), self.span);
        let reads = (
            branches::find(catalog, &self.name),
            pins::find(branch, PinKind::Base, ""),
            snapshots::readable(branch, merged),
            state::floor(branch),
        );
        reads.into_query().map(move |(found, pin, snapshot, floor)| {
            hook_writes(move |catalog, commit| {
                let (branch, is_as_planned) =
                    (catalog.relative(self.branch), pin.is_some_and(|pin| pin.snapshot == base));
                let head =
                    found.filter(|(_, identity)| identity.id() == self.branch && is_as_planned).map(|(it, _)| it.head);
                let head = head.ok_or_else(|| merged_meanwhile(&self.name))?;
                // The two sides share a table's row ids only from now on.
                let Some(snapshot) = snapshot.filter(|_| head == merged || !self.creates_tables) else {
                    bail!(Conflict, "branch '{}' was written during the merge; run the transaction again", self.name);
                };
                let tables = self.tables.iter().filter_map(|(ours, theirs)| Some((commit.table_id(*ours)?, *theirs)));
                let added = tables.map(|(ours, theirs)| additions::copy(catalog, ours, (self.branch, theirs), merged));
                Ok(pins::delete(branch, PinKind::Base, "")
                    .then(pins::insert(branch, PinKind::Base, "", None, &snapshot))
                    .then(expiry::release_unpinned(branch, floor.snapshot))
                    .then(erasure::merge_lineage(catalog, self.branch))
                    .then(added.collect()))
            })
        })
    }
}
