//! SQL values, as functions take and return them.

use uuid::Uuid;

use crate::format::SnapshotId;

pub type Row = Vec<Value>;

/// A value of any other SQL type comes as its text, and text is cast to whatever type is wanted.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// Microseconds since the epoch.
    Time(i64),
    Interval(Interval),
    List(Vec<Value>),
    /// For results only.
    Map(Vec<(String, Value)>),
    /// For results only.
    Struct(Vec<(String, Value)>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub fn from_micros(micros: i64) -> Self {
        const DAY: i64 = 86_400_000_000;
        Self { months: 0, days: i32::try_from(micros / DAY).unwrap_or_default(), micros: micros % DAY }
    }

    /// Its length, counting a month as 30 days as DuckDB does.
    pub fn total_micros(self) -> i64 {
        let days = i64::from(self.months) * 30 + i64::from(self.days);
        days.saturating_mul(86_400_000_000).saturating_add(self.micros)
    }
}

impl Value {
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(*value) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(*value),
            Self::Int(value) => Some(*value as f64),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(value) = self { Some(value) } else { None }
    }

    pub fn as_time(&self) -> Option<i64> {
        if let Self::Time(micros) = self { Some(*micros) } else { None }
    }

    pub fn as_interval(&self) -> Option<Interval> {
        if let Self::Interval(value) = self { Some(*value) } else { None }
    }
}

macro_rules! convert {
    ($($from:ty: $value:ident => $result:expr;)*) => {$(
        impl From<$from> for Value {
            fn from($value: $from) -> Self {
                $result
            }
        }
    )*};
}

convert! {
    bool: value => Self::Bool(value);
    i32: value => Self::Int(value.into());
    i64: value => Self::Int(value);
    u64: value => Self::Int(i64::try_from(value).unwrap_or(i64::MAX));
    usize: value => Self::Int(i64::try_from(value).unwrap_or(i64::MAX));
    i128: value => i64::try_from(value).map_or_else(|_| Self::Text(value.to_string()), Self::Int);
    f64: value => Self::Float(value);
    &str: value => Self::Text(value.to_owned());
    String: value => Self::Text(value);
    Uuid: value => Self::Text(value.to_string());
    SnapshotId: value => Self::Int(value.0);
    Interval: value => Self::Interval(value);
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// A [`Row`] of anything that converts to a [`Value`].
#[macro_export]
macro_rules! row {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::engine::Value::from($value)),*]
    };
}
