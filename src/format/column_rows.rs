//! Converting between a tree of fields and the flat rows that the catalog holds.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{ColType, Declared, Field, FieldId, Formula};
use crate::error::Result;
use crate::{bail, error};

/// More than any writer allows. It keeps a damaged catalog from exhausting the stack.
const MAX_READ_DEPTH: usize = 64;

/// One version of one field: a row of `hog_column`, and what we keep beside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnRow {
    pub field_id: FieldId,
    pub parent_field_id: Option<FieldId>,
    pub ordinal: i32,
    /// The stored name.
    pub name: String,
    pub col_type: String,
    /// JSON text.
    pub type_params: Option<String>,
    pub nullable: bool,
    pub comment: Option<String>,
    /// JSON text for what `hog_column` cannot hold. Most fields have none.
    pub extension: Option<String>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Extension {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// The stand-in (stored) name that `name` applies to. If another writer renames the field, that writer's name is
    /// used instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    stored_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    declared: Option<Declared>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    initial_default: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    hidden: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    generated: Option<Formula>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    widened_from: Vec<(FieldId, ColType)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rewritten_from: Vec<FieldId>,
}

/// One row per field at every depth, parents first.
pub fn columns_to_rows(columns: &[Field]) -> Vec<ColumnRow> {
    fn flatten(fields: &[Field], parent: Option<FieldId>, rows: &mut Vec<ColumnRow>) {
        for field in fields {
            rows.push(to_row(field, parent));
            flatten(&field.children, Some(field.id), rows);
        }
    }
    let mut rows = Vec::new();
    flatten(columns, None, &mut rows);
    rows
}

fn to_row(field: &Field, parent: Option<FieldId>) -> ColumnRow {
    let has_stand_in = field.name != field.stored_name;
    let extension = Extension {
        name: has_stand_in.then(|| field.name.clone()),
        stored_name: has_stand_in.then(|| field.stored_name.clone()),
        declared: field.declared.clone(),
        default: field.default.clone(),
        initial_default: field.initial_default.clone(),
        hidden: field.hidden,
        generated: field.generated.clone(),
        widened_from: field.widened_from.clone(),
        rewritten_from: field.rewritten_from.clone(),
    };
    ColumnRow {
        field_id: field.id,
        parent_field_id: parent,
        ordinal: field.ordinal,
        name: field.stored_name.clone(),
        col_type: field.ty.name().into(),
        type_params: field.ty.type_params(),
        nullable: field.nullable,
        comment: field.comment.clone(),
        extension: (extension != Extension::default()).then(|| serde_json::json!(extension).to_string()),
    }
}

/// The columns that the rows visible at one snapshot describe. The rows may come in any order.
pub fn columns_from_rows(rows: impl IntoIterator<Item = ColumnRow>) -> Result<Vec<Field>> {
    let mut ids = HashSet::new();
    let mut families: HashMap<Option<FieldId>, Vec<Field>> = HashMap::new();
    for row in rows {
        let (id, parent) = (row.field_id, row.parent_field_id);
        if !ids.insert(id) {
            bail!(Io, "the catalog has two versions of field {id} at one snapshot");
        }
        let field = from_row(row).map_err(|cause| cause.context(format!("field {id} in the catalog")))?;
        families.entry(parent).or_default().push(field);
    }
    let columns = adopt(None, &mut families, 0)?;
    if let Some((Some(parent), orphans)) = families.iter().min_by_key(|(parent, _)| **parent) {
        let fault = if ids.contains(parent) { "is not inside any top-level column" } else { "does not exist" };
        let name = orphans.first().map_or("", |field| &field.name);
        bail!(Io, "the catalog puts field \"{name}\" inside field {parent}, which {fault}");
    }
    if columns.is_empty() {
        bail!(Io, "the catalog has no columns for the table");
    }
    Ok(columns)
}

fn from_row(row: ColumnRow) -> Result<Field> {
    let ty = ColType::parse(&row.col_type, row.type_params.as_deref())?;
    let extension: Extension = match &row.extension {
        Some(json) => {
            serde_json::from_str(json).map_err(|cause| error!(Io, "its details cannot be parsed: {cause}"))?
        }
        None => Extension::default(),
    };
    let real_name = extension.name.filter(|_| extension.stored_name.as_ref() == Some(&row.name));
    Ok(Field {
        id: row.field_id,
        name: real_name.unwrap_or_else(|| row.name.clone()),
        stored_name: row.name,
        ordinal: row.ordinal,
        ty,
        declared: extension.declared,
        nullable: row.nullable,
        children: Vec::new(),
        default: extension.default,
        initial_default: extension.initial_default,
        comment: row.comment,
        hidden: extension.hidden,
        generated: extension.generated,
        widened_from: extension.widened_from,
        rewritten_from: extension.rewritten_from,
    })
}

/// Takes the children of `parent` out of `families`, with all their descendants.
fn adopt(
    parent: Option<FieldId>,
    families: &mut HashMap<Option<FieldId>, Vec<Field>>,
    depth: usize,
) -> Result<Vec<Field>> {
    if depth > MAX_READ_DEPTH {
        bail!(Io, "the catalog nests fields more than {MAX_READ_DEPTH} deep");
    }
    let mut fields = families.remove(&parent).unwrap_or_default();
    fields.sort_by_key(|field| (field.ordinal, field.id));
    let mut names = HashSet::new();
    for field in &mut fields {
        field.children = adopt(Some(field.id), families, depth + 1)?;
        if let Some(fault) = field.shape_fault() {
            bail!(Io, "field {} (\"{}\") in the catalog is malformed: {fault}", field.id, field.name);
        }
        if !names.insert(field.name.clone()) {
            bail!(Io, "the catalog has two sibling fields named \"{}\"", field.name);
        }
    }
    Ok(fields)
}
