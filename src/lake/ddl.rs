//! Creating, altering and dropping schemas, tables and views.

use std::sync::Arc;

use uuid::Uuid;

use super::directory::{Entry, Kind, NO_NAMESPACE, Namespace, NewView, View};
use super::pending::TableChange;
use super::query::sql;
use super::{Transaction, is_provisional};
use crate::error::Result;
use crate::format::{Alter, NamespaceId, NewTable, Predicate, SortId, SpecId, TableDef, TableId, ViewId, names};
use crate::{bail, error};

/// What CREATE does when the name is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    Error,
    Ignore,
    Replace,
}

impl Transaction {
    /// `None` if the schema exists and `if_not_exists` is set.
    pub fn create_namespace(&self, name: &str, if_not_exists: bool) -> Result<Option<Namespace>> {
        names::check("schema", name)?;
        match self.entry(Kind::Namespace, NO_NAMESPACE, name, None)? {
            Some(_) if if_not_exists => Ok(None),
            Some(taken) => Err(already_exists(&taken)),
            None => self.edit(|pending| {
                let id = NamespaceId(self.lake.provisional_id());
                pending.created_namespaces.insert(id, name.to_owned());
                Ok(Some(Namespace { id, name: name.to_owned() }))
            }),
        }
    }

    /// With `cascade`, drops the schema's tables and views too.
    pub fn drop_namespace(&self, name: &str, cascade: bool) -> Result<()> {
        let namespace = self.existing_namespace(name)?;
        if namespace.name == "main" {
            bail!(Catalog, "cannot drop schema \"main\", as it is the lake's default schema; drop its tables instead");
        }
        let (tables, views) = (self.members(Kind::Table, name, None)?, self.members(Kind::View, name, None)?);
        if let Some(member) = tables.iter().chain(&views).next().filter(|_| !cascade) {
            bail!(
                Catalog,
                "cannot drop schema \"{name}\" because it holds {} \"{}\"; use DROP SCHEMA ... CASCADE to drop that too",
                member.kind.noun(),
                member.name
            );
        }
        // One round trip for all the definitions, instead of one for each drop.
        self.tables(name, None)?;
        self.atomically(|| {
            tables.iter().try_for_each(|table| self.drop_table(TableId(table.id)))?;
            views.iter().filter_map(|entry| entry.view.as_ref()).try_for_each(|view| self.drop_view(view))?;
            self.edit(|pending| {
                if pending.created_namespaces.remove(&namespace.id).is_none() {
                    pending.dropped_namespaces.insert(namespace.id, namespace.name);
                }
                Ok(())
            })
        })
    }

    /// `None` if the name is taken and `on_conflict` is `Ignore`.
    pub fn create_table(
        &self,
        namespace: &str,
        table: NewTable,
        on_conflict: OnConflict,
    ) -> Result<Option<Arc<TableDef>>> {
        let namespace = self.existing_namespace(namespace)?.id;
        let taken = self.relation(namespace, &table.name)?;
        if taken.is_some() && on_conflict == OnConflict::Ignore {
            return Ok(None);
        }
        let replaced = to_replace(taken, Kind::Table, on_conflict)?.map(|entry| TableId(entry.id));
        let def =
            Arc::new(self.with_spec_ids(TableDef::create(TableId(self.lake.provisional_id()), namespace, table)?));
        let mut change = TableChange::new(None, def.clone());
        match replaced {
            Some(old) if is_provisional(old.0) => change.replaces = self.change_of(old).and_then(|old| old.replaces),
            old => change.replaces = old,
        }
        if let Some(old) = replaced {
            self.drop_table(old)?;
        }
        self.edit(|pending| {
            if let Some(old) = replaced.and_then(|old| pending.tables.get_mut(&old)).map(Arc::make_mut) {
                (old.assumes_definition, old.assumes_rows) = (true, true);
            }
            pending.tables.insert(def.id, Arc::new(change));
            Ok(Some(def))
        })
    }

    /// Also drops a table whose definition is too damaged to load.
    pub fn drop_table(&self, id: TableId) -> Result<()> {
        let def = match self.existing_table(id) {
            Ok(def) => def,
            Err(cause) => self.bare_definition(id)?.ok_or(cause)?,
        };
        self.edit(|pending| {
            let mut change = match pending.tables.remove(&id) {
                Some(change) => Arc::unwrap_or_clone(change),
                None => TableChange::new(Some(def.clone()), def),
            };
            pending.offsets.retain(|_, offset| offset.table.id != id || change.base.is_some());
            if change.base.is_some() {
                change.discard_rows();
                (change.dropped, change.truncated) = (true, false);
                pending.tables.insert(id, Arc::new(change));
            }
            Ok(())
        })
    }

    /// Returns the new definition. For `SetNotNull` the caller checks the rows that it can see; the commit checks
    /// those that others add meanwhile.
    pub fn alter_table(&self, id: TableId, alter: &Alter) -> Result<Arc<TableDef>> {
        self.lake.ensure_writable()?;
        let old = self.existing_table(id)?;
        let new = old.altered(alter)?;
        if new == *old {
            return Ok(old);
        }
        if let Alter::Rename(name) = alter
            && let Some(taken) = self.relation(old.namespace, name)?
            && (taken.kind, taken.id) != (Kind::Table, id.0)
        {
            return Err(already_exists(&taken));
        }
        if self.lake.beside_service() {
            self.check_alter_beside_service(&new, alter)?;
        }
        let new = Arc::new(self.with_spec_ids(new));
        let tightened = new.fields().filter(|field| !field.nullable).filter_map(|field| match old.field(field.id) {
            Some(before) => before.nullable.then_some(Predicate::IsNull(field.id)),
            None => new.columns.iter().any(|column| column.id == field.id).then_some(Predicate::True),
        });
        self.edit_table(id, |change| {
            change.reads.extend(tightened);
            change.def = new.clone();
            Ok(new.clone())
        })
    }

    /// `None` if the name is taken and `on_conflict` is `Ignore`.
    pub fn create_view(&self, namespace: &str, view: NewView, on_conflict: OnConflict) -> Result<Option<Arc<View>>> {
        names::check("view", &view.name)?;
        names::check_sql("a view", &view.sql)?;
        let namespace = self.existing_namespace(namespace)?.id;
        let taken = self.relation(namespace, &view.name)?;
        if taken.is_some() && on_conflict == OnConflict::Ignore {
            return Ok(None);
        }
        if let Some(old) = to_replace(taken, Kind::View, on_conflict)?.and_then(|entry| entry.view) {
            self.drop_view(&old)?;
        }
        let NewView { name, dialect, sql } = view;
        let id = ViewId(self.lake.provisional_id());
        self.add_view(View { id, uuid: Uuid::new_v4(), namespace, name, dialect, sql }).map(Some)
    }

    pub fn drop_view(&self, view: &Arc<View>) -> Result<()> {
        self.edit(|pending| {
            if pending.created_views.remove(&view.id).is_none() && !is_provisional(view.id.0) {
                pending.dropped_views.insert(view.id, view.clone());
            }
            Ok(())
        })
    }

    /// The format never changes a view's row, so the renamed view has a new id. It keeps its uuid.
    pub fn rename_view(&self, view: &Arc<View>, name: &str) -> Result<Arc<View>> {
        names::check("view", name)?;
        if let Some(taken) = self.relation(view.namespace, name)?
            && (taken.kind, taken.id) != (Kind::View, view.id.0)
        {
            return Err(already_exists(&taken));
        }
        self.drop_view(view)?;
        self.add_view(View { id: ViewId(self.lake.provisional_id()), name: name.to_owned(), ..View::clone(view) })
    }

    /// Runs `action`, and undoes its changes if it fails.
    pub fn atomically<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let savepoint = self.savepoint();
        action().inspect_err(|_| self.rollback_to(&savepoint))
    }

    fn add_view(&self, view: View) -> Result<Arc<View>> {
        let view = Arc::new(view);
        self.edit(|pending| {
            pending.created_views.insert(view.id, view.clone());
            Ok(view)
        })
    }

    /// The table or view that holds a name.
    pub(super) fn relation(&self, namespace: NamespaceId, name: &str) -> Result<Option<Entry>> {
        match self.entry(Kind::Table, namespace, name, None)? {
            None => self.entry(Kind::View, namespace, name, None),
            table => Ok(table),
        }
    }

    fn with_spec_ids(&self, mut def: TableDef) -> TableDef {
        if let Some(spec) = def.partition.as_mut().filter(|spec| spec.id == SpecId::UNASSIGNED) {
            spec.id = SpecId(self.lake.provisional_id());
        }
        if let Some(spec) = def.sort.as_mut().filter(|spec| spec.id == SortId::UNASSIGNED) {
            spec.id = SortId(self.lake.provisional_id());
        }
        def
    }

    /// If the table's definition is too damaged to load, one without columns.
    pub fn damaged_table(&self, namespace: &str, name: &str) -> Result<Option<Arc<TableDef>>> {
        match self.table_id(namespace, name, None)? {
            Some(id) if self.definitions(&[id], None)?.iter().any(Result::is_err) => self.bare_definition(id),
            _ => Ok(None),
        }
    }

    /// A definition with a name and nothing else, which is enough to drop a table by.
    fn bare_definition(&self, id: TableId) -> Result<Option<Arc<TableDef>>> {
        let snapshot = self.snapshot()?;
        let entry = self.directory(snapshot)?.read().by_id(Kind::Table, id.0, snapshot).cloned();
        Ok(entry.filter(|_| self.change_of(id).is_none()).map(|entry| Arc::new(entry.to_bare_table())))
    }

    fn check_alter_beside_service(&self, table: &TableDef, alter: &Alter) -> Result<()> {
        let name = &table.name;
        match alter {
            Alter::AddColumn { field, .. } if field.default.is_some() || field.initial_default.is_some() => bail!(
                Unsupported,
                "cannot add a column with a default to \"{name}\": the hoglake service shares this catalog and would \
                 read NULL in existing rows; add the column, then SET DEFAULT and UPDATE"
            ),
            Alter::AddColumn { .. } | Alter::RenameColumn { .. } => {}
            _ => return Ok(()),
        }
        let stored = self.lake.store().query(sql!(
            "SELECT 1 FROM hog_data_file
             WHERE catalog_id = $1 AND table_id = $2 AND missing_field_ids AND end_snapshot IS NULL LIMIT 1",
            self.lake.catalog_id(),
            table.id.0
        ))?;
        let change = self.change_of(table.id);
        let stored = !stored.is_empty() && !change.as_ref().is_some_and(|change| change.truncated);
        if stored || change.is_some_and(|change| change.appended.iter().any(|new| new.missing_field_ids)) {
            bail!(
                Unsupported,
                "cannot add or rename a column of \"{name}\" while it has files without field ids: the hoglake service \
                 shares this catalog and would misread them; rewrite them with hog_compact first"
            );
        }
        Ok(())
    }
}

/// What a CREATE of `kind` must drop first, given the holder of its name.
fn to_replace(taken: Option<Entry>, kind: Kind, on_conflict: OnConflict) -> Result<Option<Entry>> {
    match taken {
        Some(taken) if on_conflict != OnConflict::Replace => Err(already_exists(&taken)),
        Some(taken) if taken.kind != kind => {
            bail!(
                Catalog,
                "\"{}\" is a {}, so a {} cannot replace it; drop it first",
                taken.name,
                taken.kind.noun(),
                kind.noun()
            )
        }
        taken => Ok(taken),
    }
}

pub(super) fn already_exists(taken: &Entry) -> crate::error::Error {
    error!(Catalog, "{} with name \"{}\" already exists", taken.kind.noun(), taken.name)
}
