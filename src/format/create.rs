//! Checking a new table, and the columns, partitioning and sorting that an existing one is given.

use std::collections::{BTreeMap, HashSet};

use uuid::Uuid;

use super::{
    ColType, Field, FieldId, Formula, NamespaceId, NewTable, PartitionField, PartitionSpec, PartitionTerm,
    ROW_ID_FIELD, SortField, SortId, SortSpec, SortTerm, SpecId, TableDef, TableId, Transform, names,
};
use crate::error::Result;
use crate::{bail, error};

const MAX_DEPTH: usize = 48;
const MAX_FIELDS: usize = 10_000;
const MAX_COMMENT_LENGTH: usize = 16_384;

impl TableDef {
    /// Checks `new` and gives it a uuid and field ids. Its specs have unassigned ids.
    pub fn create(id: TableId, namespace: NamespaceId, new: NewTable) -> Result<Self> {
        names::check("table", &new.name)?;
        let mut table = Self {
            id,
            uuid: new.uuid.unwrap_or_else(Uuid::new_v4),
            namespace,
            name: new.name,
            comment: checked_comment(new.comment)?,
            properties: BTreeMap::new(),
            kind: new.kind,
            extras: new.extras,
            columns: Vec::new(),
            next_field_id: FieldId(1),
            partition: None,
            sort: None,
            constraints: Vec::new(),
        };
        let mut columns = new.columns;
        if columns.iter().all(|column| column.hidden) {
            bail!(Binder, "table \"{}\" needs at least one column", table.name);
        }
        for (column, ordinal) in columns.iter_mut().zip(0..) {
            column.initial_default = None;
            table.admit(column, ordinal, &[])?;
        }
        check_distinct(&columns)?;
        assign_stored_names(&mut columns);
        table.columns = columns;
        table.check_field_count()?;
        table.resolve_generated_columns()?;
        table.set_sorting(&new.sort_by)?;
        table.set_partitioning(&new.partition_by)?;
        table.set_options(&new.options)?;
        new.constraints.iter().try_for_each(|constraint| table.add_constraint(constraint))?;
        Ok(table)
    }

    /// Checks a field that is to go under the path `parent`, and numbers it and all below it.
    pub(super) fn admit(&mut self, field: &mut Field, ordinal: i32, parent: &[String]) -> Result<()> {
        let path = [parent, std::slice::from_ref(&field.name)].concat();
        check_field(field, &path)?;
        if self.next_field_id >= ROW_ID_FIELD {
            bail!(Unsupported, "table \"{}\" has used up its field ids; copy it to a new table", self.name);
        }
        field.id = self.next_field_id;
        self.next_field_id.0 += 1;
        field.ordinal = ordinal;
        field.stored_name.clone_from(&field.name);
        field.hidden &= parent.is_empty();
        field.comment = checked_comment(field.comment.take())?;
        match (field.ty, &mut field.children[..]) {
            (ColType::List, [element]) => element.name = "element".into(),
            (ColType::Map, [key, value]) => {
                (key.name, key.nullable, value.name) = ("key".into(), false, "value".into())
            }
            _ => {}
        }
        for (child, ordinal) in field.children.iter_mut().zip(0..) {
            self.admit(child, ordinal, &path)?;
        }
        check_distinct(&field.children)?;
        assign_stored_names(&mut field.children);
        Ok(())
    }

    pub(super) fn check_field_count(&self) -> Result<()> {
        let count = self.fields().count();
        if count > MAX_FIELDS {
            bail!(Binder, "a table can have at most {MAX_FIELDS} columns and nested fields, not {count}; split it up");
        }
        Ok(())
    }

    /// The spec keeps its id if the terms are equivalent.
    pub(super) fn set_partitioning(&mut self, terms: &[PartitionTerm]) -> Result<()> {
        let mut fields = Vec::new();
        for term in terms {
            let transform = transform_of(term)?;
            let source = self.scalar_source(&term.column, "partition column")?;
            let label = self.label_of(source);
            transform.check(self.resolve(&term.column)?.ty, &label)?;
            let field = PartitionField { source, transform };
            if fields.contains(&field) {
                bail!(Binder, "PARTITIONED BY lists {} twice", transform.to_sql(label));
            }
            fields.push(field);
        }
        if self.partition.as_ref().is_none_or(|spec| spec.fields != fields) {
            self.partition = (!fields.is_empty()).then_some(PartitionSpec { id: SpecId::UNASSIGNED, fields });
        }
        self.check_partitions_follow_key()
    }

    /// The spec keeps its id if the terms are equivalent.
    pub(super) fn set_sorting(&mut self, terms: &[SortTerm]) -> Result<()> {
        let mut fields: Vec<SortField> = Vec::new();
        for term in terms {
            let (source, formula) = self.sort_source(term)?;
            if formula.is_none() && fields.iter().any(|field| field.source == source && field.formula.is_none()) {
                bail!(Binder, "SORTED BY lists {} twice", self.label_of(source));
            }
            fields.push(SortField { source, formula, descending: term.descending, nulls_first: term.nulls_first });
        }
        if self.sort.as_ref().is_none_or(|spec| spec.fields != fields) {
            self.sort = (!fields.is_empty()).then_some(SortSpec { id: SortId::UNASSIGNED, fields });
        }
        Ok(())
    }

    /// The format can sort only by the stored values of a field. Anything else takes a formula.
    fn sort_source(&self, term: &SortTerm) -> Result<(FieldId, Option<Formula>)> {
        let formula = match &term.formula {
            Some(formula) => formula.clone(),
            None if self.resolve(&term.column)?.is_opaque() => {
                Formula::new(names::quote_path(&term.column), term.column[..1].to_vec())
            }
            None => return Ok((self.scalar_source(&term.column, "sort column")?, None)),
        };
        let formula = self.resolved(&formula)?;
        match formula.fields().next() {
            Some(source) => Ok((source, Some(formula.clone()))),
            None => bail!(Binder, "cannot sort by {}, which reads no column of the table", formula.sql),
        }
    }
}

fn transform_of(term: &PartitionTerm) -> Result<Transform> {
    let function = term.function.to_ascii_lowercase();
    let name = if function.is_empty() { "identity" } else { &function };
    Transform::parse(name, term.argument).map_err(|_| match name {
        "bucket" => {
            error!(Binder, "bucket requires a bucket count from 1 to {} and a column, as in bucket(8, id)", i32::MAX)
        }
        _ if Transform::parse(name, None).is_ok() => error!(Binder, "{name} takes only a column, as in {name}(ts)"),
        _ => error!(
            Binder,
            "cannot partition by {name}(); use a column, or bucket(n, column), year(), month(), day() or hour() of one"
        ),
    })
}

fn check_field(field: &Field, path: &[String]) -> Result<()> {
    names::check("column", &field.name)?;
    names::check_sql("a default", field.default.as_deref().unwrap_or_default())?;
    let label = || names::show_path(path);
    if path.len() > MAX_DEPTH {
        bail!(Binder, "column {} nests more than {MAX_DEPTH} levels deep; flatten it, or store it as JSON", label());
    }
    if field.ty == ColType::Variant && path.len() > 1 {
        bail!(
            Unsupported,
            "column {} is a VARIANT inside a list, struct or map, which cannot be written; cast it to JSON, or make \
             the whole column a VARIANT",
            label()
        );
    }
    field.shape_fault().map_or(Ok(()), |fault| Err(error!(Binder, "column {}: {fault}", label())))
}

/// The format would allow names that differ only in case, but DuckDB could not tell them apart.
fn check_distinct(siblings: &[Field]) -> Result<()> {
    let mut seen = HashSet::new();
    match siblings.iter().find(|field| !seen.insert(field.name.to_ascii_lowercase())) {
        Some(field) => Err(name_taken(&field.name)),
        None => Ok(()),
    }
}

pub(super) fn name_taken(name: &str) -> error::Error {
    error!(Catalog, "Column with name {name} already exists!")
}

/// Stores each name that the format accepts as it is, and finds a stand-in for the rest.
///
/// A stand-in stays the same until a sibling uses it as its real name.
pub(super) fn assign_stored_names(siblings: &mut [Field]) {
    let mut taken: HashSet<String> = siblings.iter().map(|field| field.name.to_ascii_lowercase()).collect();
    let mut needy = Vec::new();
    for field in siblings {
        if names::is_storable(&field.name) {
            field.stored_name.clone_from(&field.name);
        } else if !names::is_storable(&field.stored_name) || !taken.insert(field.stored_name.to_ascii_lowercase()) {
            needy.push(field);
        }
    }
    for field in needy {
        field.stored_name = names::stand_in(&field.name, |name| taken.contains(&name.to_ascii_lowercase()));
        taken.insert(field.stored_name.to_ascii_lowercase());
    }
}

pub(super) fn checked_comment(comment: Option<String>) -> Result<Option<String>> {
    let text = comment.as_deref().unwrap_or_default();
    let length = text.chars().count();
    if length > MAX_COMMENT_LENGTH {
        bail!(InvalidInput, "a comment can have at most {MAX_COMMENT_LENGTH} characters, but this one has {length}");
    }
    if text.contains('\0') {
        bail!(InvalidInput, "a comment cannot contain a NUL character");
    }
    Ok(comment)
}
