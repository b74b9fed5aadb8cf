//! The definition of a table that has been prepared and not yet created, as `hog_table_creation` holds it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ColType, Constraint, Declared, Field, NewTable, TableDef};
use crate::error::Result;
use crate::{bail, error};

/// Later versions include partitioning and other settings, which would be lost.
const NEWEST_VERSION: u32 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Draft {
    version: u32,
    pub namespace: String,
    pub name: String,
    #[serde(default)]
    columns: Vec<Column>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    hoglake_constraints: Vec<Constraint<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Column {
    name: String,
    #[serde(rename = "type")]
    ty: String,
    type_params: Option<Value>,
    nullable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    children: Option<Vec<Column>>,
    /// The real name, if `name` is a stand-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    hoglake_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hoglake_declared: Option<Declared>,
}

impl Draft {
    pub fn of(namespace: &str, table: &TableDef, constraints: Vec<Constraint<String>>) -> Self {
        let nests = table.columns.iter().any(|column| column.ty.is_container());
        Self {
            version: if nests { 2 } else { 1 },
            namespace: namespace.to_owned(),
            name: table.name.clone(),
            columns: table.columns.iter().map(Column::of).collect(),
            hoglake_constraints: constraints,
        }
    }

    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|cause| error!(Io, "a definition in hog_table_creation is damaged: {cause}"))
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self)
    }

    /// Creating it gives the field ids that the table had in [`Self::of`].
    pub fn to_table(&self) -> Result<NewTable> {
        if self.version > NEWEST_VERSION {
            bail!(
                Unsupported,
                "its definition has the unsupported version {}; publish it with the program that prepared it",
                self.version
            );
        }
        let (name, constraints) = (self.name.clone(), self.hoglake_constraints.clone());
        Ok(NewTable { name, columns: fields(&self.columns)?, constraints, ..NewTable::default() })
    }
}

impl Column {
    fn of(field: &Field) -> Self {
        Self {
            name: field.stored_name.clone(),
            ty: field.ty.name().to_owned(),
            type_params: field.ty.type_params().and_then(|json| serde_json::from_str(&json).ok()),
            nullable: field.nullable,
            children: field.ty.is_container().then(|| field.children.iter().map(Self::of).collect()),
            hoglake_name: (field.name != field.stored_name).then(|| field.name.clone()),
            hoglake_declared: field.declared.clone(),
        }
    }
}

fn fields(columns: &[Column]) -> Result<Vec<Field>> {
    let field = |column: &Column| {
        let ty = ColType::parse(&column.ty, column.type_params.as_ref().map(Value::to_string).as_deref())?;
        let children = fields(column.children.as_deref().unwrap_or_default())?;
        let field = Field::container(column.hoglake_name.as_ref().unwrap_or(&column.name), ty, children);
        Ok(Field { nullable: column.nullable, declared: column.hoglake_declared.clone(), ..field })
    };
    columns.iter().map(field).collect()
}
