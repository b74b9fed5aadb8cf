//! A table's keys, checks and indexes. NOT NULL is a property of a field.

use serde::{Deserialize, Serialize};

use super::{Declared, FieldId, TableDef, names};
use crate::bail;
use crate::error::Result;

const MAX_CONSTRAINTS: usize = 1000;

/// `C` identifies a column: by name in a request, and by id in a table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Constraint<C = FieldId> {
    PrimaryKey(Vec<C>),
    Unique(Vec<C>),
    /// `columns` are those that `sql` reads, each with the name that it has there.
    Check {
        sql: String,
        columns: Vec<(String, C)>,
    },
    Index {
        name: String,
        is_unique: bool,
        columns: Vec<C>,
    },
}

impl<C> Constraint<C> {
    /// Whether it restricts the rows.
    pub fn is_enforced(&self) -> bool {
        !matches!(self, Self::Index { is_unique: false, .. })
    }

    /// The columns that have membership filters for its sake.
    pub fn indexed(&self) -> &[C] {
        match self {
            Self::PrimaryKey(columns) | Self::Unique(columns) | Self::Index { columns, .. } => columns,
            Self::Check { .. } => &[],
        }
    }

    /// The columns in which no two rows may be equal, unless one of them is NULL.
    pub fn key(&self) -> Option<&[C]> {
        Some(self.indexed()).filter(|columns| self.is_enforced() && !columns.is_empty())
    }

    fn index_name(&self) -> Option<&str> {
        if let Self::Index { name, .. } = self { Some(name) } else { None }
    }

    pub(super) fn is_index_named(&self, wanted: &str) -> bool {
        self.index_name().is_some_and(|name| name.eq_ignore_ascii_case(wanted))
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self::PrimaryKey(_) => "PRIMARY KEY",
            Self::Unique(_) => "UNIQUE constraint",
            Self::Check { .. } => "CHECK constraint",
            Self::Index { .. } => "index",
        }
    }
}

impl Constraint {
    pub(super) fn indexed_mut(&mut self) -> &mut [FieldId] {
        match self {
            Self::PrimaryKey(columns) | Self::Unique(columns) | Self::Index { columns, .. } => columns,
            Self::Check { .. } => &mut [],
        }
    }

    fn reads(&self, id: FieldId) -> bool {
        self.indexed().contains(&id)
            || matches!(self, Self::Check { columns, .. } if columns.iter().any(|it| it.1 == id))
    }
}

impl TableDef {
    /// The constraints that have a [`Constraint::key`], each with that.
    pub fn keys(&self) -> impl Iterator<Item = (&Constraint, &[FieldId])> {
        self.constraints.iter().filter_map(|constraint| Some((constraint, constraint.key()?)))
    }

    pub fn has_key(&self) -> bool {
        self.keys().next().is_some()
    }

    pub fn index_names(&self) -> impl Iterator<Item = &str> {
        self.constraints.iter().filter_map(Constraint::index_name)
    }

    pub fn has_index(&self, name: &str) -> bool {
        self.constraints.iter().any(|it| it.is_index_named(name))
    }

    /// Whether it enforces something that `earlier` does not.
    pub fn enforces_more_than(&self, earlier: &Self) -> bool {
        self.constraints.iter().any(|constraint| constraint.is_enforced() && !earlier.constraints.contains(constraint))
    }

    /// The columns that have membership filters, ascending and once each.
    pub fn indexed_fields(&self) -> Vec<FieldId> {
        let mut fields: Vec<_> = self.constraints.iter().flat_map(Constraint::indexed).copied().collect();
        fields.sort_unstable();
        fields.dedup();
        fields
    }

    /// Every constraint must name columns of this table. An index whose column another writer has dropped is gone.
    pub fn with_constraints(mut self, mut constraints: Vec<Constraint>) -> Result<Self> {
        let is_column = |id: &FieldId| self.columns.iter().any(|column| column.id == *id);
        constraints.retain(|it| it.is_enforced() || it.indexed().iter().all(is_column));
        for constraint in &constraints {
            let checked = if let Constraint::Check { columns, .. } = constraint { &columns[..] } else { &[] };
            if let Some(id) =
                constraint.indexed().iter().chain(checked.iter().map(|it| &it.1)).find(|id| !is_column(id))
            {
                bail!(Io, "its {} refers to field {id}, which does not exist", constraint.noun());
            }
        }
        self.constraints = constraints;
        Ok(self)
    }

    pub(super) fn add_constraint(&mut self, new: &Constraint<String>) -> Result<()> {
        let columns = self.key_columns(new)?;
        let constraint = match new {
            Constraint::PrimaryKey(_) => {
                if self.constraints.iter().any(|it| matches!(it, Constraint::PrimaryKey(_))) {
                    bail!(Catalog, "table \"{}\" can have only one primary key; add a UNIQUE INDEX instead", self.name);
                }
                self.columns.iter_mut().for_each(|column| column.nullable &= !columns.contains(&column.id));
                Constraint::PrimaryKey(columns)
            }
            Constraint::Unique(_) => Constraint::Unique(columns),
            Constraint::Check { sql, columns: mentioned } => {
                names::check_sql("a CHECK constraint", sql)?;
                let mut columns: Vec<(String, FieldId)> = Vec::new();
                // A name such as `current_date` is no column.
                for (name, column) in mentioned {
                    let found = self.find(std::slice::from_ref(column))?.map(|field| field.id);
                    let unlisted = found.filter(|id| columns.iter().all(|(_, listed)| listed != id));
                    columns.extend(unlisted.map(|id| (name.clone(), id)));
                }
                Constraint::Check { sql: sql.clone(), columns }
            }
            Constraint::Index { name, is_unique, .. } => {
                names::check_sql("the name of an index", name)?;
                Constraint::Index { name: name.clone(), is_unique: *is_unique, columns }
            }
        };
        if self.constraints.len() >= MAX_CONSTRAINTS {
            bail!(Binder, "a table can have at most {MAX_CONSTRAINTS} keys, checks and indexes; combine or drop some");
        }
        self.constraints.push(constraint);
        self.check_one_kind_of_key()
    }

    fn key_columns(&self, new: &Constraint<String>) -> Result<Vec<FieldId>> {
        let mut ids = Vec::new();
        for name in new.indexed() {
            let id = self.key_column(std::slice::from_ref(name), new.noun())?;
            ids.extend(Some(id).filter(|id| !ids.contains(id)));
        }
        Ok(ids)
    }

    pub(super) fn key_column(&self, path: &[String], noun: &str) -> Result<FieldId> {
        let field = self.resolve(path)?;
        if !field.ty.is_scalar() || matches!(field.declared, Some(Declared::Interval | Declared::Geometry(_))) {
            let (label, ty) = (self.label_of(field.id), field.type_name());
            bail!(InvalidType, "column {label} is of type {ty}, which no {noun} can have; use a scalar column");
        }
        if field.generated.is_some() {
            bail!(Binder, "{} is a generated column, which no {noun} can have", self.label_of(field.id));
        }
        Ok(field.id)
    }

    pub(super) fn check_one_kind_of_key(&self) -> Result<()> {
        if let Some((constraint, _)) = self.keys().next().filter(|_| self.dedup().is_some()) {
            bail!(
                Binder,
                "table \"{}\" cannot have both a dedup_key, which accepts duplicates and hides them, and a {}, which \
                 refuses them; choose one",
                self.name,
                if let Constraint::Index { .. } = constraint { "UNIQUE index" } else { constraint.noun() }
            );
        }
        Ok(())
    }

    /// As in DuckDB, a check that reads only this column goes with it.
    pub(super) fn drop_checks_of(&mut self, id: FieldId) {
        self.constraints
            .retain(|it| !matches!(it, Constraint::Check { columns, .. } if columns.len() == 1 && it.reads(id)));
    }

    /// The constraints that read the column which is, or contains, the field `id`.
    pub(super) fn constraints_on(&self, id: FieldId) -> impl Iterator<Item = &Constraint> {
        let column = self.lineage(id).and_then(|lineage| Some(lineage.first()?.id));
        self.constraints.iter().filter(move |constraint| column.is_some_and(|id| constraint.reads(id)))
    }
}
