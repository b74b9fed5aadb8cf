//! What restores, clones and merges have in common: listing a state's tables, placing one, and reporting it.

use std::sync::Arc;

use crate::bail;
use crate::catalog::additions;
use crate::derived::windows;
use crate::engine::Attached;
use crate::error::Result;
use crate::format::{Constraint, NamespaceId, Predicate, SnapshotId, TableDef, TableId, TableKind};
use crate::lake::{ScanFile, Transaction};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Created,
    Dropped,
    /// Another object has taken its name.
    Replaced,
    /// Its definition changes, and maybe its rows.
    Altered,
    /// Only its rows change.
    Changed,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Dropped => "dropped",
            Self::Replaced => "replaced",
            Self::Altered => "altered",
            Self::Changed => "changed",
        }
    }
}

/// What happens to one table, view, window or schema.
#[derive(Debug, Clone)]
pub struct ObjectChange {
    pub schema: String,
    /// `None` for the schema itself.
    pub name: Option<String>,
    pub verb: Verb,
    /// How many rows are inserted and deleted, where that is known. An updated row counts as both.
    pub rows: Option<(i64, i64)>,
    /// Why a merge cannot make this change.
    pub conflict: Option<String>,
}

impl ObjectChange {
    pub(super) fn new(schema: &str, name: Option<&str>, verb: Verb) -> Self {
        Self { schema: schema.to_owned(), name: name.map(str::to_owned), verb, rows: None, conflict: None }
    }

    /// `None` for a table that users do not know of.
    pub(super) fn of_table(lake: &Attached, table: &Placed, verb: Verb) -> Result<Option<Self>> {
        let name = match table.def.kind {
            TableKind::ViewState | TableKind::Panes => return Ok(None),
            TableKind::Window => windows::window_name(lake, &table.def)?,
            TableKind::Plain | TableKind::MaterializedView => table.def.name.clone(),
        };
        Ok(Some(Self::new(&table.schema, Some(&name), verb)))
    }

    /// Sorts `changes` by name, and makes one of a drop and a creation under the same name.
    pub(super) fn tidy(mut changes: Vec<Self>) -> Vec<Self> {
        changes.sort_by_key(|it| (it.schema.clone(), it.name.clone(), it.verb == Verb::Dropped));
        changes.dedup_by(|old, new| {
            let is_pair =
                (&old.schema, &old.name, old.verb, new.verb) == (&new.schema, &new.name, Verb::Dropped, Verb::Created);
            if is_pair {
                new.verb = Verb::Replaced;
                new.rows = new.rows.map(|(inserted, _)| (inserted, old.rows.map_or(0, |(_, deleted)| deleted)));
                new.conflict = old.conflict.take().or(new.conflict.take());
            }
            is_pair
        });
        changes
    }
}

/// A table with the name of its schema.
#[derive(Clone)]
pub(super) struct Placed {
    pub schema: String,
    pub def: Arc<TableDef>,
}

/// The tables at `snapshot` that are `wanted`. Panes are never among them: they belong to one history, in which they stay
/// valid whatever becomes of their source. Fails if a definition is damaged.
pub(super) fn tables_at(
    txn: &Transaction,
    snapshot: SnapshotId,
    wanted: impl Fn(TableId) -> bool,
) -> Result<Vec<Placed>> {
    let mut names = Vec::new();
    for schema in txn.namespaces(Some(snapshot))? {
        let ids = txn.table_names(&schema.name, Some(snapshot))?.into_iter().map(|(id, _)| id);
        names.extend(ids.filter(|id| wanted(*id)).map(|id| (schema.name.clone(), id)));
    }
    let defs = txn.definitions(&Vec::from_iter(names.iter().map(|(_, id)| *id)), Some(snapshot))?;
    let mut tables = Vec::new();
    for ((schema, _), def) in names.into_iter().zip(defs) {
        tables.extend(def?.filter(|def| def.kind != TableKind::Panes).map(|def| Placed { schema, def }));
    }
    Ok(tables)
}

/// With the duplicates that a dedup table hides.
pub(super) fn stored_files(txn: &Transaction, table: &Arc<TableDef>, at: Option<SnapshotId>) -> Result<Vec<ScanFile>> {
    txn.scan(table, at)?.stored().files(&Predicate::True)
}

/// The schema of that name, which is created if it is missing.
pub(super) fn ensure_schema(txn: &Transaction, name: &str) -> Result<NamespaceId> {
    txn.ddl().create_namespace(name, true)?;
    Ok(txn.existing_namespace(name)?.id)
}

/// Gives each index whose name another table of the schema has taken the table's name as a suffix.
pub(super) fn free_index_names(txn: &Transaction, table: &mut TableDef) -> Result<()> {
    for constraint in &mut table.constraints {
        let Constraint::Index { name, .. } = constraint else { continue };
        while txn.ddl().table_of_index(table.namespace, name)?.is_some_and(|holder| holder.id != table.id) {
            *name = format!("{name}_{}", table.name);
        }
    }
    Ok(())
}

/// Lets `hog_add_files` add again the files that it added to the table in the snapshots (`after`, `until`].
pub(super) fn forget_additions(txn: &Transaction, table: TableId, span: (SnapshotId, SnapshotId)) -> Result<()> {
    let places = txn.lake().read(additions::made_in(txn.lake().catalog(), table, span))?;
    if places.is_empty() {
        return Ok(());
    }
    txn.on_commit(move |catalog, _| Ok(additions::delete(catalog, table, places.clone())))
}

/// `what` completes "cannot ...".
pub(super) fn begin_work(lake: &Attached, what: &str) -> Result<()> {
    lake.lake().ensure_writable()?;
    lake.lake().refuse_beside_service(what)
}

/// Fails if the transaction has changed `table`, or else anything.
pub(super) fn refuse_uncommitted(txn: &Transaction, table: Option<&TableDef>, what: &str) -> Result<()> {
    match table {
        Some(table) if txn.has_touched(table.id) => {
            bail!(
                InvalidInput,
                "cannot {what}: this transaction has changed \"{}\"; commit or roll back first",
                table.name
            )
        }
        None if txn.has_changes() => {
            bail!(InvalidInput, "cannot {what}: this transaction has changes; commit or roll back first")
        }
        _ => Ok(()),
    }
}
