//! Which DuckDB type each of the format's types is, and which DuckDB types a lake refuses.

use super::ffi::{Column, ColumnBinding, Formula, SqlType, StoredColumn};
use crate::bail;
use crate::error::Result;
use crate::format::binding::{FieldBinding, FileColumn};
use crate::format::{self, ColType, Declared, Field, FieldId};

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

/// The declared types that have no parameters.
const DECLARED: [Declared; 8] = {
    use Declared::*;
    [HugeInt, UHugeInt, TimeNs, Interval, TimeTz, Bit, BigNum, Union]
};

/// The name of a union's first member in files. DuckDB's own is empty.
const UNION_TAG: &str = "_hog_tag";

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
            Some(Declared::Enum(labels)) => SqlType { labels: labels.clone(), ..named("ENUM") },
            Some(Declared::Array(size)) => SqlType { width: *size, ..named("ARRAY") },
            Some(Declared::Geometry(system)) => SqlType { coordinate_system: system.clone(), ..named("GEOMETRY") },
            Some(Declared::Collated(collation)) => SqlType { collation: collation.clone(), ..named("VARCHAR") },
            Some(other) => named(other.sql_name()),
            None => sql_type(field.ty),
        };
        let stored = match (field.ty, &field.declared) {
            // Left to itself, DuckDB's writer gives these two another Parquet type than the format's.
            (ColType::UInt32, _) => sql_type(ColType::Long),
            (ColType::TimestampS, _) => sql_type(ColType::TimestampMs),
            // A DuckDB that does not know a file's coordinate system could read none of its columns.
            (_, Some(Declared::Geometry(system))) if system.is_empty() => named("GEOMETRY"),
            (other, _) => sql_type(other),
        };
        Self {
            id: field.id.0,
            name: field.name.clone(),
            name_in_files: field.parquet_name().to_owned(),
            shown,
            stored,
            is_opaque: field.is_opaque(),
            generated: field.generated.as_ref().into(),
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
    /// For a stand-in table, which passes the values of a generated column on like any others.
    pub fn as_stored(field: &Field) -> Self {
        Self { generated: Formula::default(), ..Self::from(field) }
    }

    pub fn to_field(&self) -> Result<Field> {
        self.member_of(&self.name)
    }

    fn member_of(&self, column: &str) -> Result<Field> {
        let SqlType { id, width, scale, labels, collation, coordinate_system, text } = &self.shown;
        if id == "STRUCT" && self.children.iter().any(|member| member.name.is_empty()) {
            bail!(Binder, "column \"{column}\" is a struct without field names; name them, as in {{'a': 1}}");
        }
        let field = match id.as_str() {
            "VARCHAR" if !collation.is_empty() => Field::declared(&self.name, Declared::Collated(collation.clone())),
            "GEOMETRY" => Field::declared(&self.name, Declared::Geometry(coordinate_system.clone())),
            _ if let Some(declared) = DECLARED.into_iter().find(|it| it.sql_name() == id) => {
                Field::declared(&self.name, declared)
            }
            "ENUM" => Field::declared(&self.name, Declared::Enum(labels.clone())),
            "ARRAY" => Field::declared(&self.name, Declared::Array(*width)),
            "DECIMAL" => Field::new(&self.name, ColType::Decimal { precision: *width as u8, scale: *scale }),
            _ => match TYPES.iter().find(|(_, known)| known == id) {
                Some(&(ty, _)) => Field::new(&self.name, ty),
                None => bail!(
                    Unsupported,
                    "column \"{column}\" has the type {text}, which a lake cannot store; cast it to the type that its values will have, such as VARCHAR"
                ),
            },
        };
        let members = self.children.iter().map(|member| member.member_of(&format!("{column}.{}", member.name)));
        let mut children = members.collect::<Result<Vec<_>>>()?;
        if let Some(tag) = children.first_mut().filter(|_| field.declared == Some(Declared::Union)) {
            tag.name = UNION_TAG.to_owned();
        }
        Ok(Field {
            nullable: self.nullable,
            generated: self.generated.get(),
            default: self.default_sql.get(),
            initial_default: self.initial_default.get(),
            comment: self.comment.get(),
            children,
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
    fn from(FieldBinding { field, position, fallback, members }: FieldBinding) -> Self {
        let members = members.into_iter().map(Self::from).collect();
        Self {
            field: field.0,
            present: position.is_some(),
            position: position.unwrap_or_default(),
            fallback: fallback.into(),
            members,
        }
    }
}

impl From<Option<&format::Formula>> for Formula {
    fn from(formula: Option<&format::Formula>) -> Self {
        let Some(format::Formula { sql, columns }) = formula else { return Self::default() };
        let (names, fields) = columns.iter().map(|(name, id)| (name.clone(), id.0)).unzip();
        Self { sql: sql.clone(), names, fields }
    }
}

impl Formula {
    pub fn get(&self) -> Option<format::Formula> {
        (!self.sql.is_empty()).then(|| format::Formula::new(self.sql.clone(), self.names.clone()))
    }
}
