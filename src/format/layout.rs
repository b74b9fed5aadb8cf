//! How a table's rows are split into partitions and ordered within files.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{FieldId, Formula, SortId, SpecId};
use crate::bail;
use crate::error::Result;

/// Turns a column's value into a partition value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Transform {
    Identity,
    /// A hash, modulo this many buckets.
    Bucket(u32),
    Year,
    Month,
    Day,
    Hour,
}

impl Transform {
    /// The catalog's `transform`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Bucket(_) => "bucket",
            Self::Year => "year",
            Self::Month => "month",
            Self::Day => "day",
            Self::Hour => "hour",
        }
    }

    /// The catalog's `transform_param`.
    pub fn param(self) -> Option<i64> {
        match self {
            Self::Bucket(count) => Some(count.into()),
            _ => None,
        }
    }

    /// Reads the catalog's `transform` and `transform_param`.
    pub fn parse(name: &str, param: Option<i64>) -> Result<Self> {
        Ok(match (name, param.map(i32::try_from)) {
            ("identity", None) => Self::Identity,
            ("bucket", Some(Ok(count @ 1..))) => Self::Bucket(count.unsigned_abs()),
            ("year", None) => Self::Year,
            ("month", None) => Self::Month,
            ("day", None) => Self::Day,
            ("hour", None) => Self::Hour,
            (_, None) => bail!(Io, "the partition transform '{name}' is unknown or lacks its parameter"),
            (_, Some(_)) => bail!(Io, "the partition transform '{name}' does not accept {}", param.unwrap_or_default()),
        })
    }

    /// The transform as PARTITIONED BY spells it.
    pub fn to_sql(self, column: impl fmt::Display) -> String {
        match self {
            Self::Identity => column.to_string(),
            Self::Bucket(count) => format!("bucket({count}, {column})"),
            other => format!("{}({column})", other.name()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PartitionField {
    pub source: FieldId,
    pub transform: Transform,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionSpec {
    pub id: SpecId,
    pub fields: Vec<PartitionField>,
}

/// A file's value for each field of its spec. `None` is NULL.
pub type PartitionValues = Vec<Option<String>>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortField {
    pub source: FieldId,
    /// What to sort by in place of `source`, which is then the first column that it reads.
    pub formula: Option<Formula>,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SortSpec {
    pub id: SortId,
    pub fields: Vec<SortField>,
}

impl SortSpec {
    /// The leading fields that have no formula, which are all that other programs are told of.
    pub fn plain_fields(&self) -> impl Iterator<Item = &SortField> {
        self.fields.iter().take_while(|field| field.formula.is_none())
    }
}
