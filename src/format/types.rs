//! The column types of the format.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::{bail, error};

/// A stored type. The members of a container are the children of its [`Field`](super::Field).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColType {
    Boolean,
    Int8,
    Int16,
    Int,
    Long,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    TimestampS,
    TimestampMs,
    Timestamp,
    TimestampNs,
    TimestampTz,
    String,
    Json,
    Uuid,
    Binary,
    Variant,
    List,
    Struct,
    Map,
}

impl ColType {
    /// Every type but decimal, which needs parameters.
    pub const SIMPLE: [Self; 26] = {
        use ColType::*;
        [
            Boolean,
            Int8,
            Int16,
            Int,
            Long,
            UInt8,
            UInt16,
            UInt32,
            UInt64,
            Float,
            Double,
            Date,
            Time,
            TimestampS,
            TimestampMs,
            Timestamp,
            TimestampNs,
            TimestampTz,
            String,
            Json,
            Uuid,
            Binary,
            Variant,
            List,
            Struct,
            Map,
        ]
    };

    /// The catalog's `col_type`.
    pub fn name(self) -> &'static str {
        self.spellings().0
    }

    /// The name in the catalog, then in SQL.
    fn spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::Boolean => ("boolean", "BOOLEAN"),
            Self::Int8 => ("int8", "TINYINT"),
            Self::Int16 => ("int16", "SMALLINT"),
            Self::Int => ("int", "INTEGER"),
            Self::Long => ("long", "BIGINT"),
            Self::UInt8 => ("uint8", "UTINYINT"),
            Self::UInt16 => ("uint16", "USMALLINT"),
            Self::UInt32 => ("uint32", "UINTEGER"),
            Self::UInt64 => ("uint64", "UBIGINT"),
            Self::Float => ("float", "FLOAT"),
            Self::Double => ("double", "DOUBLE"),
            Self::Decimal { .. } => ("decimal", "DECIMAL"),
            Self::Date => ("date", "DATE"),
            Self::Time => ("time", "TIME"),
            Self::TimestampS => ("timestamp_s", "TIMESTAMP_S"),
            Self::TimestampMs => ("timestamp_ms", "TIMESTAMP_MS"),
            Self::Timestamp => ("timestamp", "TIMESTAMP"),
            Self::TimestampNs => ("timestamp_ns", "TIMESTAMP_NS"),
            Self::TimestampTz => ("timestamptz", "TIMESTAMPTZ"),
            Self::String => ("string", "VARCHAR"),
            Self::Json => ("json", "JSON"),
            Self::Uuid => ("uuid", "UUID"),
            Self::Binary => ("binary", "BLOB"),
            Self::Variant => ("variant", "VARIANT"),
            Self::List => ("list", "LIST"),
            Self::Struct => ("struct", "STRUCT"),
            Self::Map => ("map", "MAP"),
        }
    }

    /// Reads the catalog's `col_type` and its `type_params`, which is JSON text.
    pub fn parse(col_type: &str, type_params: Option<&str>) -> Result<Self> {
        if col_type != "decimal" {
            let known = Self::SIMPLE.into_iter().find(|ty| ty.name() == col_type);
            return known.ok_or_else(|| error!(Io, "unknown column type '{col_type}'; a newer hoglake may read it"));
        }
        let text = type_params.unwrap_or("null");
        let params: Value = serde_json::from_str(text).unwrap_or_default();
        let number = |value: &Value| u8::try_from(value.as_u64()?).ok();
        let precision = params.get("precision").and_then(number);
        let scale = params.get("scale").filter(|scale| !scale.is_null()).map_or(Some(0), number);
        match (precision, scale) {
            (Some(precision @ 1..=38), Some(scale)) if scale <= precision => Ok(Self::Decimal { precision, scale }),
            _ => bail!(Io, "a decimal needs a precision from 1 to 38 and a scale no larger, but has {text}"),
        }
    }

    /// The catalog's `type_params`, as JSON text.
    pub fn type_params(self) -> Option<String> {
        match self {
            Self::Decimal { precision, scale } => Some(format!(r#"{{"precision":{precision},"scale":{scale}}}"#)),
            _ => None,
        }
    }

    pub fn is_container(self) -> bool {
        matches!(self, Self::List | Self::Struct | Self::Map)
    }

    /// Whether values are a [`Scalar`](super::Scalar), and so have bounds and can partition or sort a table.
    pub fn is_scalar(self) -> bool {
        !self.is_container() && self != Self::Variant
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_timestamp(self) -> bool {
        matches!(self, Self::TimestampS | Self::TimestampMs | Self::Timestamp | Self::TimestampNs | Self::TimestampTz)
    }

    /// Whether values are a [`Scalar::Bytes`](super::Scalar::Bytes).
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::String | Self::Json | Self::Uuid | Self::Binary)
    }

    /// The values of an integer type.
    pub fn integer_range(self) -> Option<RangeInclusive<i128>> {
        let signed = |bits: u32| -(1 << (bits - 1))..=(1 << (bits - 1)) - 1;
        let unsigned = |bits: u32| 0..=(1 << bits) - 1;
        Some(match self {
            Self::Int8 => signed(8),
            Self::Int16 => signed(16),
            Self::Int => signed(32),
            Self::Long => signed(64),
            Self::UInt8 => unsigned(8),
            Self::UInt16 => unsigned(16),
            Self::UInt32 => unsigned(32),
            Self::UInt64 => unsigned(64),
            _ => return None,
        })
    }

    /// The types that the format lets a column of this type become.
    pub fn promotions(self) -> &'static [Self] {
        match self {
            Self::Int8 => &[Self::Int16, Self::Int, Self::Long],
            Self::Int16 => &[Self::Int, Self::Long],
            Self::Int => &[Self::Long],
            Self::UInt8 => &[Self::UInt16, Self::UInt32],
            Self::UInt16 => &[Self::UInt32],
            Self::Float => &[Self::Double],
            _ => &[],
        }
    }

    /// Whether this type is `other`, or can become it with its field id, its bounds and its partition values.
    pub fn widens_to(self, other: Self) -> bool {
        match (self, other) {
            (Self::Decimal { precision, scale }, Self::Decimal { precision: wider, scale: same }) => {
                scale == same && precision <= wider
            }
            _ => self == other || self.promotions().contains(&other),
        }
    }

    /// The digits before and after the point that an exact number can have.
    pub(super) fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::Decimal { precision, scale } => Some((precision.checked_sub(scale)?, scale)),
            _ => Some((u8::try_from(self.integer_range()?.end().ilog10() + 1).ok()?, 0)),
        }
    }
}

/// The type as SQL spells it.
impl fmt::Display for ColType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(formatter, "DECIMAL({precision},{scale})"),
            other => formatter.write_str(other.spellings().1),
        }
    }
}
