//! Typed rows.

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

    pub(super) fn take<T: FromCell>(&mut self) -> Result<T> {
        self.next += 1;
        self.row.get(self.next - 1)
    }
}

/// What some consecutive columns decode to: a single value, a struct made by [`record!`], or a tuple of those.
pub trait Record: Sized {
    fn decode(columns: &mut Columns) -> Result<Self>;
}

impl<T: FromCell> Record for T {
    fn decode(columns: &mut Columns) -> Result<Self> {
        columns.take()
    }
}

impl<A: Record, B: Record> Record for (A, B) {
    fn decode(columns: &mut Columns) -> Result<Self> {
        Ok((A::decode(columns)?, B::decode(columns)?))
    }
}

impl<A: Record, B: Record, C: Record> Record for (A, B, C) {
    fn decode(columns: &mut Columns) -> Result<Self> {
        Ok((A::decode(columns)?, B::decode(columns)?, C::decode(columns)?))
    }
}

/// Declares a struct together with the select list that fills it, `COLUMNS`, so that the two cannot disagree.
///
/// A field is selected by its own name, or by the expression after `=`.
macro_rules! record {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty $(= $column:literal)?),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type),+
        }

        impl $name {
            pub(in $crate::catalog) const COLUMNS: &'static str =
                concat!($(", ", $crate::catalog::record::record!(@column $field $($column)?)),+).split_at(2).1;
        }

        impl $crate::catalog::record::Record for $name {
            fn decode(columns: &mut $crate::catalog::record::Columns) -> $crate::error::Result<Self> {
                Ok(Self { $($field: columns.take()?),+ })
            }
        }
    };
    (@column $field:ident) => { stringify!($field) };
    (@column $field:ident $column:literal) => { $column };
}
pub(super) use record;

/// A statement with its parameters. `store/statement.rs` has the rules for SQL that works in both dialects.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Statement::new($text, $crate::cells![$($value),*])
    };
}
pub(super) use sql;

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
