//! Which DuckDB type each of the format's types is, and which DuckDB types a lake refuses.

use super::ffi::{Column, ColumnBinding, SqlType, StoredColumn};
use crate::bail;
use crate::error::Result;
use crate::format::binding::{FieldBinding, FileColumn};
use crate::format::{ColType, Declared, Field, FieldId};

/// Each type without parameters, with the name of DuckDB's `LogicalTypeId` for it.
const TYPES: &[(ColType, &str)] = &[
    (ColType::Boolean, "BOOLEAN"),
    (ColType::Int8, "TINYINT"),
    (ColType::Int16, "SMALLINT"),
    (ColType::Int, "INTEGER"),
    (ColType::Long, "BIGINT"),
    (ColType::UInt8, "UTINYINT"),
    (ColType::UInt16, "USMALLINT"),
    (ColType::UInt32, "UINTEGER"),
    (ColType::UInt64, "UBIGINT"),
    (ColType::Float, "FLOAT"),
    (ColType::Double, "DOUBLE"),
    (ColType::Date, "DATE"),
    (ColType::Time, "TIME"),
    (ColType::TimestampS, "TIMESTAMP_S"),
    (ColType::TimestampMs, "TIMESTAMP_MS"),
    (ColType::Timestamp, "TIMESTAMP"),
    (ColType::TimestampNs, "TIMESTAMP_NS"),
    (ColType::TimestampTz, "TIMESTAMP WITH TIME ZONE"),
    (ColType::String, "VARCHAR"),
    (ColType::Json, "JSON"),
    (ColType::Uuid, "UUID"),
    (ColType::Binary, "BLOB"),
    (ColType::Variant, "VARIANT"),
    (ColType::List, "LIST"),
    (ColType::Struct, "STRUCT"),
    (ColType::Map, "MAP"),
];

fn named(id: &str) -> SqlType {
    SqlType { id: id.to_owned(), ..SqlType::default() }
}

fn sql_type(ty: ColType) -> SqlType {
    match ty {
        ColType::Decimal { precision, scale } => SqlType { width: precision.into(), scale, ..named("DECIMAL") },
        _ => named(TYPES.iter().find(|(known, _)| *known == ty).map_or("VARCHAR", |(_, id)| id)),
    }
}

impl From<&Field> for Column {
    fn from(field: &Field) -> Self {
        let shown = match &field.declared {
            Some(Declared::HugeInt) => named("HUGEINT"),
            Some(Declared::Enum(labels)) => SqlType { labels: labels.clone(), ..named("ENUM") },
            Some(Declared::Array(size)) => SqlType { width: *size, ..named("ARRAY") },
            None => sql_type(field.ty),
        };
        // Left to itself, DuckDB's writer gives these two another Parquet type than the format's.
        let stored = match field.ty {
            ColType::UInt32 => ColType::Long,
            ColType::TimestampS => ColType::TimestampMs,
            other => other,
        };
        Self {
            id: field.id.0,
            name: field.name.clone(),
            name_in_files: field.parquet_name().to_owned(),
            shown,
            stored: sql_type(stored),
            nullable: field.nullable,
            default_sql: field.default.as_deref().into(),
            initial_default: field.initial_default.as_deref().into(),
            comment: field.comment.as_deref().into(),
            children: field.children.iter().map(Self::from).collect(),
            ..Self::default()
        }
    }
}

impl Column {
    pub fn to_field(&self) -> Result<Field> {
        self.member_of(&self.name)
    }

    fn member_of(&self, column: &str) -> Result<Field> {
        let SqlType { id, width, scale, labels, collation, text } = &self.shown;
        if !collation.is_empty() {
            bail!(
                Unsupported,
                "column \"{column}\" has a collation, which a lake cannot store; use COLLATE in queries"
            );
        }
        if id == "STRUCT" && self.children.iter().any(|member| member.name.is_empty()) {
            bail!(Binder, "column \"{column}\" is a struct without field names; name them, as in {{'a': 1}}");
        }
        let field = match id.as_str() {
            "HUGEINT" => Field::declared(&self.name, Declared::HugeInt),
            "ENUM" => Field::declared(&self.name, Declared::Enum(labels.clone())),
            "ARRAY" => Field::declared(&self.name, Declared::Array(*width)),
            "DECIMAL" => Field::new(&self.name, ColType::Decimal { precision: *width as u8, scale: *scale }),
            _ => match TYPES.iter().find(|(_, known)| known == id) {
                Some(&(ty, _)) => Field::new(&self.name, ty),
                None => bail!(
                    Unsupported,
                    "column \"{column}\" has the type {text}, which a lake cannot store; cast it to {}",
                    substitute(id)
                ),
            },
        };
        Ok(Field {
            nullable: self.nullable,
            default: self.default_sql.get(),
            initial_default: self.initial_default.get(),
            comment: self.comment.get(),
            children: self
                .children
                .iter()
                .map(|member| member.member_of(&format!("{column}.{}", member.name)))
                .collect::<Result<_>>()?,
            ..field
        })
    }
}

impl StoredColumn {
    pub fn describe(&self) -> FileColumn<'_> {
        FileColumn {
            id: self.has_id.then_some(FieldId(self.id)),
            name: &self.name,
            container: TYPES.iter().find(|(_, id)| *id == self.container).map(|(ty, _)| *ty),
            children: self.children.iter().map(Self::describe).collect(),
        }
    }
}

impl From<FieldBinding> for ColumnBinding {
    fn from(FieldBinding { field, position, members }: FieldBinding) -> Self {
        let members = members.into_iter().map(Self::from).collect();
        Self { field: field.0, present: position.is_some(), position: position.unwrap_or_default(), members }
    }
}

/// A type to cast an unsupported one to.
fn substitute(id: &str) -> &'static str {
    match id {
        "UHUGEINT" => "DECIMAL(38, 0) or VARCHAR",
        "TIME_NS" => "TIME or VARCHAR",
        "GEOMETRY" => "VARCHAR, or store its WKB as a BLOB",
        "NULL" => "the type that its values will have, such as VARCHAR",
        _ => "VARCHAR",
    }
}
