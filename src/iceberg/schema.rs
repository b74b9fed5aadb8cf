//! A table's columns as an Iceberg schema. Field ids stay as they are, since the files carry them.

use serde_json::{Value, json};

use crate::bail;
use crate::error::Result;
use crate::format::{ColType, ColumnStats, Declared, Field, FieldId, Scalar, TableDef, spelling, time};
use crate::lake::ScanFile;

pub struct Schema {
    pub json: Value,
    pub needs_version_3: bool,
}

impl Schema {
    /// `in_every_file` tells whether no exported file is known to lack a scalar field.
    pub fn of(table: &TableDef, in_every_file: impl Fn(FieldId) -> Result<bool>) -> Result<Self> {
        let mut writer = Writer { table, in_every_file: &in_every_file, needs_version_3: false };
        let json = json!({"type": "struct", "schema-id": 0, "fields": writer.members(&table.columns)?});
        Ok(Self { json, needs_version_3: writer.needs_version_3 })
    }
}

/// A file that the lake wrote has no bounds of a HUGEINT if it holds that as bytes.
pub fn check_huge_integers(table: &TableDef, file: &ScanFile, stats: &[ColumnStats]) -> Result<()> {
    let is_huge = |id| table.field(id).is_some_and(|field| field.declared == Some(Declared::HugeInt));
    let lacks_bounds = |it: &&ColumnStats| it.lower.is_none() && it.null_count < it.value_count && is_huge(it.field);
    if let Some(stats) = stats.iter().find(lacks_bounds).filter(|_| !file.foreign) {
        let label = table.label_of(stats.field);
        bail!(Unsupported, "column {label} has a value of 39 digits, and Iceberg has 38; export a copy that casts it");
    }
    Ok(())
}

/// Iceberg's name for a scalar type. `None` if it has none that reads our files.
pub fn primitive(ty: ColType) -> Option<String> {
    Some(match ty {
        ColType::Int8 | ColType::Int16 | ColType::UInt8 | ColType::UInt16 => "int".into(),
        ColType::UInt32 => "long".into(),
        ColType::Decimal { precision, scale } => format!("decimal({precision}, {scale})"),
        ColType::TimestampS | ColType::TimestampMs => "timestamp".into(),
        ColType::Json => "string".into(),
        ColType::UInt64 | ColType::List | ColType::Struct | ColType::Map => return None,
        same => same.name().into(),
    })
}

struct Writer<'a> {
    table: &'a TableDef,
    in_every_file: &'a dyn Fn(FieldId) -> Result<bool>,
    needs_version_3: bool,
}

impl Writer<'_> {
    fn members(&mut self, fields: &[Field]) -> Result<Value> {
        fields.iter().filter(|field| !field.hidden).map(|field| self.member(field)).collect()
    }

    fn member(&mut self, field: &Field) -> Result<Value> {
        let mut json =
            json!({"id": field.id, "name": field.name, "required": !field.nullable, "type": self.ty(field)?});
        if let Some(comment) = &field.comment {
            json["doc"] = comment.as_str().into();
        }
        let Some(default) = &field.initial_default else { return Ok(json) };
        let leaf = field.walk().find(|field| field.ty.is_scalar());
        if !(self.in_every_file)(leaf.unwrap_or(field).id)? {
            let Some(value) = single_value(field.ty, default) else {
                let label = self.table.label_of(field.id);
                bail!(
                    Unsupported,
                    "rows written before column {label} was added read as its default {default}, which Iceberg cannot \
                     represent; write the value to them with UPDATE ... SET {label} = {label}"
                );
            };
            json["initial-default"] = value;
            self.needs_version_3 = true;
        }
        Ok(json)
    }

    fn ty(&mut self, field: &Field) -> Result<Value> {
        let label = || self.table.label_of(field.id);
        if let Some(ty @ (Declared::Interval | Declared::UHugeInt | Declared::TimeNs | Declared::Geometry(_))) =
            &field.declared
        {
            let (label, ty) = (label(), ty.sql_name());
            bail!(Unsupported, "column {label} is {ty}, which Iceberg would misread; export a copy that casts it");
        }
        if !field.widened_from.is_empty() && !(self.in_every_file)(field.id)? {
            let column = self.table.lineage(field.id).map_or_else(label, |it| self.table.label_of(it[0].id));
            bail!(
                Unsupported,
                "some files hold column {} in its earlier type, which Iceberg cannot widen; rewrite them with UPDATE \
                 ... SET {column} = {column}",
                label()
            );
        }
        self.needs_version_3 |= matches!(field.ty, ColType::TimestampNs | ColType::Variant);
        Ok(match (field.ty, field.children.as_slice()) {
            (ColType::Struct, members) => json!({"type": "struct", "fields": self.members(members)?}),
            (ColType::List, [item]) => {
                json!({"type": "list", "element-id": item.id, "element": self.ty(item)?, "element-required": !item.nullable})
            }
            (ColType::Map, [key, value]) => json!({
                "type": "map",
                "key-id": key.id,
                "key": self.ty(key)?,
                "value-id": value.id,
                "value": self.ty(value)?,
                "value-required": !value.nullable,
            }),
            (ty, _) => match primitive(ty) {
                Some(name) => name.into(),
                None => bail!(
                    Unsupported,
                    "column {} is {ty}, and Iceberg has no unsigned 64-bit type; export a copy that casts it to \
                     BIGINT or DECIMAL(20, 0)",
                    self.table.label_of(field.id)
                ),
            },
        })
    }
}

/// Iceberg's JSON for the value that DuckDB writes as `text`.
fn single_value(ty: ColType, text: &str) -> Option<Value> {
    Some(match ty {
        ColType::Boolean => text.parse::<bool>().ok()?.into(),
        ColType::Float => serde_json::Number::from_f64(text.parse::<f32>().ok()?.into())?.into(),
        ColType::Double => serde_json::Number::from_f64(text.parse().ok()?)?.into(),
        ColType::Decimal { .. } | ColType::String | ColType::Json | ColType::Uuid => text.into(),
        ColType::Time => time::parse_time_of_day(text).map(|_| text)?.into(),
        ColType::Date => time::parse_instant(text).map(|_| text)?.into(),
        ColType::TimestampNs => time::parse_instant(text).map(|_| text.replace(' ', "T"))?.into(),
        _ if ty.is_timestamp() => spelling::of(ty, &Scalar::Int(time::parse_instant(text)? / 1000))?.into(),
        ColType::Binary => hex::encode_upper(unescape(text)?).into(),
        _ => ty.integer_range().and(text.parse::<i64>().ok())?.into(),
    })
}

/// The bytes of a BLOB's text, in which all but plain characters are `\xHH`.
fn unescape(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split("\\x");
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (code, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(plain.bytes());
    }
    Some(bytes)
}
