//! Single values, and borrowed columns of them.

use std::cmp::Ordering;

use super::ColType;

/// A value that is not NULL, of any scalar type.
#[derive(Debug, Clone, PartialEq)]
pub enum Scalar {
    Bool(bool),
    /// An integer, an unscaled decimal, days for a date, nanoseconds for `timestamp_ns`, and microseconds for times and
    /// all other timestamps. Infinite dates are `±i32::MAX`, and infinite timestamps `±i64::MAX`.
    Int(i128),
    /// A float is widened.
    Float(f64),
    /// Text, binary, an ENUM's label, or the 16 bytes of a UUID.
    Bytes(Vec<u8>),
}

impl Scalar {
    /// Orders as DuckDB does: NaN is greatest and equals itself, and the zeros are equal. `None` for different kinds.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::Int(left), Self::Int(right)) => Some(left.cmp(right)),
            (Self::Float(left), Self::Float(right)) => Some(float_rank(*left).cmp(&float_rank(*right))),
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }

    pub(super) fn as_ref(&self) -> ScalarRef<'_> {
        match self {
            Self::Bool(value) => ScalarRef::Int((*value).into()),
            Self::Int(value) => ScalarRef::Int(*value),
            Self::Float(value) => ScalarRef::Float(*value),
            Self::Bytes(bytes) => ScalarRef::Bytes(bytes),
        }
    }
}

impl From<&str> for Scalar {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

/// An integer that orders as DuckDB orders `value`.
pub(super) fn float_rank(value: f64) -> i64 {
    if value.is_nan() {
        return i64::MAX;
    }
    let magnitude = value.abs().to_bits().cast_signed();
    if value < 0.0 { -magnitude } else { magnitude }
}

/// One column of a batch of rows.
#[derive(Debug, Clone, Copy)]
pub struct ColumnView<'a> {
    /// Per row, false for NULL. A NULL row still has an entry in `data`, which is ignored.
    pub valid: &'a [bool],
    pub data: ColumnData<'a>,
}

impl<'a> ColumnView<'a> {
    pub(super) fn get(&self, ty: ColType, row: usize) -> Option<ScalarRef<'a>> {
        self.valid.get(row).filter(|is_valid| **is_valid).and_then(|_| self.data.get(ty, row))
    }

    /// `None` for NULL.
    pub fn scalar(&self, ty: ColType, row: usize) -> Option<Scalar> {
        Some(match self.get(ty, row)? {
            ScalarRef::Int(value) if ty == ColType::Boolean => Scalar::Bool(value != 0),
            ScalarRef::Int(value) => Scalar::Int(value),
            ScalarRef::Float(value) => Scalar::Float(value),
            ScalarRef::Bytes(bytes) => Scalar::Bytes(bytes.into()),
        })
    }
}

/// The values of a [`ColumnView`], in the units of [`Scalar`].
#[derive(Debug, Clone, Copy)]
pub enum ColumnData<'a> {
    /// Booleans as 0 or 1, integers (`uint64` as its bits), dates, times and timestamps.
    Ints(&'a [i64]),
    Floats(&'a [f64]),
    /// Decimals and UUIDs, 16 big-endian bytes each.
    Wide(&'a [u8]),
    /// Text and binary. Each row runs from the end of the one before to its own entry in `ends`.
    Bytes {
        ends: &'a [u64],
        bytes: &'a [u8],
    },
}

impl<'a> ColumnData<'a> {
    /// `None` if the data is too short for `row`.
    pub(super) fn get(&self, ty: ColType, row: usize) -> Option<ScalarRef<'a>> {
        Some(match *self {
            Self::Ints(values) if ty == ColType::UInt64 => ScalarRef::Int(values.get(row)?.cast_unsigned().into()),
            Self::Ints(values) => ScalarRef::Int((*values.get(row)?).into()),
            Self::Floats(values) => ScalarRef::Float(*values.get(row)?),
            Self::Wide(bytes) => {
                let value = bytes.as_chunks::<16>().0.get(row)?;
                if ty == ColType::Uuid { ScalarRef::Bytes(value) } else { ScalarRef::Int(i128::from_be_bytes(*value)) }
            }
            Self::Bytes { ends, bytes } => {
                let start = if row == 0 { 0 } else { *ends.get(row - 1)? };
                ScalarRef::Bytes(bytes.get(start as usize..*ends.get(row)? as usize)?)
            }
        })
    }
}

/// A [`Scalar`] that borrows its bytes. A boolean is 0 or 1.
#[derive(Debug, Clone, Copy)]
pub(super) enum ScalarRef<'a> {
    Int(i128),
    Float(f64),
    Bytes(&'a [u8]),
}
