//! A table's definition at one snapshot, and requests to make or change one.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{
    ColType, Constraint, Field, FieldId, Formula, NamespaceId, PartitionSpec, SortSpec, TableId, field, names,
};
use crate::error::Result;
use crate::{bail, error};

/// What a table is for. It is recorded when the table is created, and never changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TableKind {
    #[default]
    Plain,
    MaterializedView,
    /// State of a materialized view that does not fit in the view's own table.
    ViewState,
    /// Holds a window's definition, and no rows.
    Window,
    /// The partial aggregates that windows are computed from.
    Panes,
}

impl TableKind {
    /// Whether listings and users' lookups skip such a table.
    pub fn is_hidden(self) -> bool {
        !matches!(self, Self::Plain | Self::MaterializedView)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableDef {
    pub id: TableId,
    pub uuid: Uuid,
    pub namespace: NamespaceId,
    pub name: String,
    pub kind: TableKind,
    pub comment: Option<String>,
    /// The format's properties: our table options, and whatever other writers keep there.
    pub properties: BTreeMap<String, String>,
    /// What upper layers keep with the table, such as a materialized view's query. Versioned like the rest.
    pub extras: BTreeMap<String, String>,
    pub columns: Vec<Field>,
    /// Above every id that the table has ever used, those of dropped fields too.
    pub next_field_id: FieldId,
    pub partition: Option<PartitionSpec>,
    pub sort: Option<SortSpec>,
    pub constraints: Vec<Constraint>,
}

/// One term of PARTITIONED BY, as written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PartitionTerm {
    /// Empty for a bare column.
    pub function: String,
    pub argument: Option<i64>,
    /// A column, then the struct fields that lead to the source.
    pub column: Vec<String>,
}

/// One term of SORTED BY, as written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SortTerm {
    pub column: Vec<String>,
    /// Set in place of `column`.
    pub formula: Option<Formula>,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A CREATE TABLE, not yet checked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NewTable {
    pub name: String,
    pub kind: TableKind,
    /// Only a prepared table has one already.
    pub uuid: Option<Uuid>,
    /// Ids, ordinals and stored names are ignored.
    pub columns: Vec<Field>,
    pub partition_by: Vec<PartitionTerm>,
    pub sort_by: Vec<SortTerm>,
    pub options: Vec<(String, String)>,
    pub constraints: Vec<Constraint<String>>,
    pub comment: Option<String>,
    pub extras: BTreeMap<String, String>,
}

/// One change to a table, not yet checked. A path is a column's name, then those of the fields within it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alter {
    Rename(String),
    /// An empty `parent` adds a top-level column.
    AddColumn {
        parent: Vec<String>,
        field: Field,
        if_not_exists: bool,
    },
    DropColumn {
        path: Vec<String>,
        if_exists: bool,
    },
    RenameColumn {
        path: Vec<String>,
        to: String,
    },
    /// A change that the files need not follow; see [`TableDef::widened`]. Only the types and names in `to` count.
    Widen {
        path: Vec<String>,
        to: Field,
    },
    /// Puts a new column in the place of the one that `path` begins with. The caller writes all rows again.
    Retype {
        path: Vec<String>,
        to: Field,
    },
    /// Gives a column that no file has yet the value that all rows show.
    Fill {
        column: String,
        value: Option<String>,
    },
    /// The caller checks that no row is NULL.
    SetNotNull {
        path: Vec<String>,
    },
    DropNotNull {
        path: Vec<String>,
    },
    SetDefault {
        path: Vec<String>,
        default: Option<String>,
    },
    CommentTable(Option<String>),
    CommentColumn {
        path: Vec<String>,
        comment: Option<String>,
    },
    /// An empty list removes the partitioning.
    SetPartitioning(Vec<PartitionTerm>),
    /// An empty list removes the sort order.
    SetSorting(Vec<SortTerm>),
    SetOptions(Vec<(String, String)>),
    ResetOptions(Vec<String>),
    /// The caller checks that the rows pass a CHECK, and that the columns of a primary key hold no NULL.
    AddConstraint(Constraint<String>),
    DropIndex(String),
    /// `None` removes the key.
    SetExtra {
        key: String,
        value: Option<String>,
    },
}

impl TableDef {
    pub fn is_real_time_view(&self) -> bool {
        self.extras.contains_key(REAL_TIME)
    }

    pub fn is_materialized_view(&self) -> bool {
        self.kind == TableKind::MaterializedView
    }

    /// Every field at every depth, parents first.
    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        field::walk(&self.columns)
    }

    pub fn field(&self, id: FieldId) -> Option<&Field> {
        self.lineage(id)?.pop()
    }

    /// The fields from a top-level column down to `id`, both included.
    pub fn lineage(&self, id: FieldId) -> Option<Vec<&Field>> {
        fn upwards(fields: &[Field], id: FieldId) -> Option<Vec<&Field>> {
            fields.iter().find_map(|field| {
                let mut found = if field.id == id { Vec::new() } else { upwards(&field.children, id)? };
                found.push(field);
                Some(found)
            })
        }
        let mut lineage = upwards(&self.columns, id)?;
        lineage.reverse();
        Some(lineage)
    }

    /// The names from a top-level column down to `id`.
    pub fn path_of(&self, id: FieldId) -> Option<Vec<String>> {
        Some(self.lineage(id)?.into_iter().map(|field| field.name.clone()).collect())
    }

    /// The path of `id` for people to read, with quotes where a name needs them.
    pub fn label_of(&self, id: FieldId) -> String {
        let successor = || self.fields().find(|it| it.ids().any(|old| old == id) || it.rewritten_from.contains(&id));
        let path = self.path_of(id).or_else(|| self.path_of(successor()?.id));
        path.map_or_else(|| format!("(dropped field {id})"), |path| names::show_path(&path))
    }

    /// The field that `path` names. A list has the member `element`, and a map has `key` and `value`.
    pub fn resolve(&self, path: &[String]) -> Result<&Field> {
        self.find(path)?.ok_or_else(|| {
            error!(Binder, "table \"{}\" does not have a column named {}", self.name, names::quote_path(path))
        })
    }

    /// As [`Self::resolve`], but a missing field is not an error.
    pub fn find(&self, path: &[String]) -> Result<Option<&Field>> {
        let mut found: Option<&Field> = None;
        for name in path {
            let siblings = match found {
                None => &self.columns,
                Some(parent) if parent.is_struct() || matches!(parent.ty, ColType::List | ColType::Map) => {
                    &parent.children
                }
                Some(parent) => return Err(self.not_a_struct(parent)),
            };
            found = names::resolve("column", name, siblings, |field| &field.name)?;
            if found.is_none() {
                break;
            }
        }
        Ok(found)
    }

    /// A scalar that has one value per row, as it is inside no list or map.
    pub fn row_scalar(&self, id: FieldId) -> Option<&Field> {
        let mut lineage = self.lineage(id)?;
        let field = lineage.pop()?;
        (field.ty.is_scalar() && lineage.iter().all(|parent| parent.is_struct())).then_some(field)
    }

    pub(super) fn not_a_struct(&self, field: &Field) -> error::Error {
        let (label, ty) = (self.label_of(field.id), field.type_name());
        let hint = match field.ty {
            ColType::List => format!("; its items are {label}.element"),
            ColType::Map => format!("; its parts are {label}.key and {label}.value"),
            _ => String::new(),
        };
        error!(Binder, "column {label} is {ty}, not a struct, so it has no fields{hint}")
    }

    /// The id of the scalar that `path` names, for use as a `role` such as "partition column".
    pub fn scalar_source(&self, path: &[String], role: &str) -> Result<FieldId> {
        let field = self.resolve(path)?;
        let (label, ty) = (self.label_of(field.id), field.type_name());
        if !field.ty.is_scalar() {
            bail!(
                Binder,
                "{label} is of type {ty} and cannot be a {role}; use a scalar column or a scalar field of a struct"
            );
        }
        if self.row_scalar(field.id).is_none() {
            bail!(
                Binder,
                "{label} is inside a list or map, and cannot be a {role}; use a column or a field of a struct"
            );
        }
        if field.is_opaque() {
            bail!(
                Binder,
                "{label} is of type {ty}, which files do not compare as SQL does, and cannot be a {role}; use a \
                 generated column that casts it"
            );
        }
        if self.depends_on_time_zone(field.id) {
            bail!(
                Binder,
                "{label} is generated from or as a TIMESTAMPTZ, so it may differ by time zone, and cannot be a {role}; \
                 use the TIMESTAMPTZ column itself, or a column that is not generated"
            );
        }
        Ok(field.id)
    }
}

/// The extra of a materialized view whose readers get the rows of its query, however old the stored ones are.
pub const REAL_TIME: &str = "real_time";
/// The extra of a window whose days follow a time zone.
pub const WINDOW_ZONE: &str = "time_zone";
