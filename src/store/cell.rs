//! Values on their way into and out of the catalog database.

use uuid::Uuid;

use crate::error::Result;
use crate::{bail, error};

/// One value. SQLite returns only the first of these that can hold it, so read with [`Row::get`].
#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Null,
    Bool(bool),
    Int(i64),
    /// A parameter whose value Postgres's statistics may not have seen yet, though many rows have it. Planning for that
    /// value would expect one row, and choose joins that take quadratic time. So where a statement has `= $n`, the value
    /// is hidden from the planner, which then expects an average one.
    NewKey(i64),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Uuid(Uuid),
    /// Microseconds since 1970 UTC.
    Time(i64),
    Json(String),
    Ints(Vec<i64>),
    Texts(Vec<Option<String>>),
}

/// Makes a `Vec<Cell>` of mixed values: `cells![id, "name", None::<i64>]`.
#[macro_export]
macro_rules! cells {
    () => { Vec::<$crate::store::Cell>::new() };
    ($($value:expr),+ $(,)?) => { vec![$($crate::store::Cell::from($value)),+] };
}

impl Cell {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::Bool(_) => "a boolean",
            Self::Int(_) | Self::NewKey(_) => "an integer",
            Self::Float(_) => "a float",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::Uuid(_) => "a uuid",
            Self::Time(_) => "a time",
            Self::Json(_) => "JSON",
            Self::Ints(_) => "a list of integers",
            Self::Texts(_) => "a list of strings",
        }
    }

    /// Postgres cannot store NUL in text or JSON, and both dialects must accept the same lakes.
    pub(super) fn check(&self) -> Result<()> {
        let has_nul = match self {
            Self::Text(text) => text.contains('\0'),
            Self::Json(json) => json.contains("\\u0000") && json.replace("\\\\", "").contains("\\u0000"),
            Self::Texts(texts) => texts.iter().flatten().any(|text| text.contains('\0')),
            _ => false,
        };
        if has_nul {
            bail!(InvalidInput, "the catalog cannot store text with a NUL character: remove it");
        }
        Ok(())
    }
}

macro_rules! into_cell {
    ($($from:ty => |$value:ident| $cell:expr,)+) => {$(
        impl From<$from> for Cell {
            fn from($value: $from) -> Self {
                $cell
            }
        }
    )+};
}

into_cell! {
    bool => |value| Cell::Bool(value),
    i64 => |value| Cell::Int(value),
    i32 => |value| Cell::Int(value.into()),
    u32 => |value| Cell::Int(value.into()),
    f64 => |value| Cell::Float(value),
    String => |value| Cell::Text(value),
    &String => |value| Cell::Text(value.clone()),
    &str => |value| Cell::Text(value.to_owned()),
    Vec<u8> => |value| Cell::Bytes(value),
    &[u8] => |value| Cell::Bytes(value.to_vec()),
    Uuid => |value| Cell::Uuid(value),
    serde_json::Value => |value| Cell::Json(value.to_string()),
    Vec<i64> => |value| Cell::Ints(value),
    &[i64] => |value| Cell::Ints(value.to_vec()),
    Vec<Option<String>> => |value| Cell::Texts(value),
    Vec<String> => |value| Cell::Texts(value.into_iter().map(Some).collect()),
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// A type that [`Row::get`] can read, from whichever cell either dialect returns for it.
pub trait FromCell: Sized {
    fn from_cell(cell: &Cell) -> Option<Self>;
}

macro_rules! from_cell {
    ($($to:ty { $($pattern:pat => $value:expr),+ })+) => {$(
        impl FromCell for $to {
            fn from_cell(cell: &Cell) -> Option<Self> {
                match cell {
                    $($pattern => $value,)+
                    _ => None,
                }
            }
        }
    )+};
}

from_cell! {
    bool { Cell::Bool(value) => Some(*value), Cell::Int(value @ (0 | 1)) => Some(*value == 1) }
    i64 { Cell::Int(value) | Cell::Time(value) => Some(*value) }
    i32 { Cell::Int(value) => (*value).try_into().ok() }
    u32 { Cell::Int(value) => (*value).try_into().ok() }
    u64 { Cell::Int(value) => (*value).try_into().ok() }
    usize { Cell::Int(value) => (*value).try_into().ok() }
    f64 { Cell::Float(value) => Some(*value), Cell::Int(value) => Some(*value as f64) }
    String { Cell::Text(text) | Cell::Json(text) => Some(text.clone()), Cell::Uuid(uuid) => Some(uuid.to_string()) }
    Vec<u8> { Cell::Bytes(bytes) => Some(bytes.clone()) }
    Uuid { Cell::Uuid(uuid) => Some(*uuid), Cell::Text(text) => text.parse().ok() }
    serde_json::Value { Cell::Text(json) | Cell::Json(json) => serde_json::from_str(json).ok() }
    Vec<i64> { Cell::Ints(list) => Some(list.clone()), Cell::Text(json) => serde_json::from_str(json).ok() }
    Vec<Option<String>> { Cell::Texts(list) => Some(list.clone()), Cell::Text(json) => serde_json::from_str(json).ok() }
    Vec<String> { Cell::Texts(list) => list.iter().cloned().collect(), Cell::Text(json) => serde_json::from_str(json).ok() }
}

impl FromCell for Cell {
    fn from_cell(cell: &Cell) -> Option<Self> {
        Some(cell.clone())
    }
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: &Cell) -> Option<Self> {
        if *cell == Cell::Null { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

/// One row of a result.
#[derive(Debug, Clone, PartialEq)]
pub struct Row(pub(super) Vec<Cell>);

impl Row {
    /// Reads a column, counted from 0. A value that does not fit `T` is reported as damage to the catalog.
    pub fn get<T: FromCell>(&self, index: usize) -> Result<T> {
        let cell = self.0.get(index).ok_or_else(|| error!(Io, "a catalog query returned no column {index}"))?;
        T::from_cell(cell).ok_or_else(|| {
            let (found, wanted) = (cell.kind(), std::any::type_name::<T>());
            error!(
                Io,
                "the catalog is damaged: column {index} of a query contains {found}, which is not a valid {wanted}"
            )
        })
    }

    /// The row as the database returned it, for reading large values without a copy.
    pub fn cells(&self) -> &[Cell] {
        &self.0
    }
}

/// The result of one statement. It derefs to a slice of rows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rows {
    pub(super) rows: Vec<Row>,
    pub(super) affected: u64,
}

impl Rows {
    /// How many rows the statement inserted, updated, deleted or selected.
    pub fn affected(&self) -> u64 {
        self.affected
    }

    /// The first row, of a query that must have one.
    pub fn one(&self) -> Result<&Row> {
        self.rows.first().ok_or_else(|| error!(Io, "the catalog is damaged: a required row is missing"))
    }

    /// One column of every row.
    pub fn column<T: FromCell>(&self, index: usize) -> Result<Vec<T>> {
        self.rows.iter().map(|row| row.get(index)).collect()
    }
}

impl std::ops::Deref for Rows {
    type Target = [Row];

    fn deref(&self) -> &[Row] {
        &self.rows
    }
}

impl IntoIterator for Rows {
    type Item = Row;
    type IntoIter = std::vec::IntoIter<Row>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.into_iter()
    }
}

impl<'a> IntoIterator for &'a Rows {
    type Item = &'a Row;
    type IntoIter = std::slice::Iter<'a, Row>;

    fn into_iter(self) -> Self::IntoIter {
        self.rows.iter()
    }
}
