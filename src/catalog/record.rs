//! Typed rows and values.

use crate::clock::SECOND;
use crate::error::Result;
use crate::format::{FieldId, FileId, NamespaceId, SnapshotId, SortId, SpecId, TableId, ViewId};
use crate::store::{Cell, FromCell, Row};

/// The columns of one row, to be read from left to right.
pub struct Columns<'a> {
    row: &'a Row,
    next: usize,
}

impl<'a> Columns<'a> {
    pub(super) fn of(row: &'a Row) -> Self {
        Self { row, next: 0 }
    }

    pub(super) fn take<R: Record>(&mut self) -> Result<R> {
        R::decode(self)
    }
}

/// What some consecutive columns decode to: a single value, a struct made by [`record!`], or a tuple of those.
pub trait Record: Sized {
    fn decode(columns: &mut Columns) -> Result<Self>;
}

impl<T: FromCell> Record for T {
    fn decode(columns: &mut Columns) -> Result<Self> {
        columns.next += 1;
        columns.row.get(columns.next - 1)
    }
}

impl<A: Record, B: Record> Record for (A, B) {
    fn decode(columns: &mut Columns) -> Result<Self> {
        Ok((columns.take()?, columns.take()?))
    }
}

impl<A: Record, B: Record, C: Record> Record for (A, B, C) {
    fn decode(columns: &mut Columns) -> Result<Self> {
        Ok((columns.take()?, columns.take()?, columns.take()?))
    }
}

/// Declares a struct together with the select list that fills it, `COLUMNS`, so that the two cannot disagree.
///
/// A field is the column of its own name in the table with the alias after `in`, or else the expression after `=`.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident in $alias:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty $(= $column:literal)?),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type),+
        }

        impl $name {
            pub(in $crate::catalog) const COLUMNS: &'static str =
                concat!($(", ", $crate::catalog::record::record!(@column $alias $field $($column)?)),+).split_at(2).1;
        }

        impl $crate::catalog::record::Record for $name {
            fn decode(columns: &mut $crate::catalog::record::Columns) -> $crate::error::Result<Self> {
                Ok(Self { $($field: columns.take()?),+ })
            }
        }
    };
    (@column $alias:ident $field:ident) => { concat!(stringify!($alias), ".", stringify!($field)) };
    (@column $alias:ident $field:ident $column:literal) => { $column };
}
pub(super) use record;

/// Declares an enum that is stored as text. An unknown text reads as the variant after `else`, or is an error.
macro_rules! text_enum {
    (
        $(#[$meta:meta])*
        $vis:vis enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)? }
        $(else $fallback:ident)?
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $vis enum $name {
            $($(#[$variant_meta])* $variant),+
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }

            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)+
                    _ => None$(.or(Some(Self::$fallback)))?,
                }
            }
        }

        impl From<$name> for $crate::store::Cell {
            fn from(value: $name) -> Self {
                value.name().into()
            }
        }

        impl $crate::store::FromCell for $name {
            fn from_cell(cell: &$crate::store::Cell) -> Option<Self> {
                if let $crate::store::Cell::Text(text) = cell { Self::parse(text) } else { None }
            }
        }
    };
}
pub(super) use text_enum;

/// A statement with its parameters. `store/statement.rs` has the rules for SQL that works in both dialects.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Statement::new($text, $crate::cells![$($value),*])
    };
}
pub(super) use sql;

/// Clamps a time to the range that both dialects can store, as a user's interval or infinite timestamp may exceed it.
pub(super) fn time(micros: i64) -> Cell {
    const YEAR_9999: i64 = 253_402_300_799 * SECOND;
    Cell::Time(micros.clamp(0, YEAR_9999))
}

macro_rules! id_cells {
    ($($id:ident),+) => {$(
        impl From<$id> for Cell {
            fn from(id: $id) -> Self {
                Self::Int(id.0)
            }
        }

        impl From<&[$id]> for Cell {
            fn from(ids: &[$id]) -> Self {
                Self::Ints(ids.iter().map(|id| id.0).collect())
            }
        }

        impl FromCell for $id {
            fn from_cell(cell: &Cell) -> Option<Self> {
                i64::from_cell(cell).map(Self)
            }
        }
    )+};
}

id_cells!(FieldId, FileId, NamespaceId, SnapshotId, SortId, SpecId, TableId, ViewId);
