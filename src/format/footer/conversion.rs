//! Which types in a file a table's column can read, and what that does to their bounds.

use super::{LeafType, TimeUnit};
use crate::format::widening::DAYS_OF_TIMESTAMPS;
use crate::format::{ColType, Declared, Field, Scalar};

/// How a file's values become a column's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Conversion {
    /// They stay as they are.
    Same,
    /// They are cast from this type, which [fits in](ColType::fits_in) the column's.
    Cast(ColType),
    /// Times of day in the first unit become ones in the second.
    Time(TimeUnit, TimeUnit),
    /// Counts of `unit` since 1970.
    Instant { unit: TimeUnit, normalized: bool },
    /// Text or bytes that may not parse. Their bounds say nothing about the order of the values.
    Parsed,
    /// The same where every value converts.
    Decoded,
}

impl Conversion {
    /// `None` if `field` could not hold every value of type `from`.
    pub fn between(from: &LeafType, field: &Field) -> Option<Self> {
        let least = if let LeafType::Plain(ty) = from { ty.integer_range().map(|it| *it.start()) } else { None };
        match (from, &field.declared) {
            (LeafType::Null, _) => field.ty.is_scalar().then_some(Self::Same),
            (_, None | Some(Declared::HugeInt | Declared::Enum(_) | Declared::Collated(_))) => {
                Self::to_plain(from, field.ty)
            }
            (LeafType::Time(unit), Some(Declared::TimeNs)) => Some(Self::Time(*unit, TimeUnit::Nanos)),
            (LeafType::Time(_), Some(Declared::TimeTz))
            | (LeafType::Interval, Some(Declared::Interval))
            | (LeafType::Geometry, Some(Declared::Geometry(_))) => Some(Self::Decoded),
            (LeafType::Plain(ColType::String), Some(Declared::Bit | Declared::BigNum))
            | (LeafType::Plain(ColType::Binary), Some(Declared::Geometry(_))) => Some(Self::Parsed),
            (_, Some(Declared::BigNum)) if least.is_some() => Some(Self::Decoded),
            (_, Some(Declared::UHugeInt)) if least == Some(0) => Some(Self::Decoded),
            _ => None,
        }
    }

    fn to_plain(from: &LeafType, to: ColType) -> Option<Self> {
        match (from, to) {
            (LeafType::Plain(ColType::Date), ColType::Timestamp) => Some(Self::Cast(ColType::Date)),
            (_, _) if to.is_timestamp() => Self::to_timestamp(from, to),
            (LeafType::Time(unit), ColType::Time) => Some(Self::Time(*unit, TimeUnit::Micros)),
            (LeafType::Float16, ColType::Float | ColType::Double)
            | (LeafType::WideDecimal, ColType::Double)
            | (LeafType::Geometry, ColType::Binary) => Some(Self::Decoded),
            (LeafType::Fixed(16), ColType::Uuid)
            | (LeafType::Fixed(_), ColType::Binary)
            | (LeafType::Plain(ColType::String | ColType::Json), ColType::String | ColType::Json)
            // This is how the format stores a uint32.
            | (LeafType::Plain(ColType::Long), ColType::UInt32) => Some(Self::Same),
            (LeafType::Plain(from), _) if *from == to => Some(Self::Same),
            (LeafType::Plain(from), _) => from.fits_in(to).then_some(Self::Cast(*from)),
            _ => None,
        }
    }

    fn to_timestamp(from: &LeafType, to: ColType) -> Option<Self> {
        match *from {
            LeafType::Timestamp { unit, utc } => {
                let finer = unit.nanos() < precision(to).min(TimeUnit::Millis.nanos());
                Some(Self::Instant { unit, normalized: finer || utc != (to == ColType::TimestampTz) })
            }
            LeafType::Int96 => Some(Self::Decoded),
            LeafType::Plain(ColType::String) => Some(Self::Parsed),
            LeafType::Plain(ty) => {
                ty.integer_range().map(|_| Self::Instant { unit: TimeUnit::Micros, normalized: true })
            }
            _ => None,
        }
    }

    /// Whether a reader that only widens types would get different values than ours does.
    pub fn normalizes(self, to: ColType) -> bool {
        match self {
            Self::Same => false,
            Self::Cast(from) => from.is_float() != to.is_float() || from == ColType::Date,
            Self::Time(from, _) => from == TimeUnit::Nanos,
            Self::Instant { normalized, .. } => normalized,
            Self::Parsed | Self::Decoded => true,
        }
    }

    /// Whether every value is known to convert, given the `range` of the file's values.
    pub fn always_succeeds(self, from: &LeafType, to: ColType, range: Option<(Scalar, Scalar)>) -> bool {
        if self == Self::Cast(ColType::Date) {
            let fits = |day| matches!(day, Scalar::Int(day) if day.abs() <= (*DAYS_OF_TIMESTAMPS.end()).into());
            return range.is_some_and(|(lower, upper)| fits(lower) && fits(upper));
        }
        let Self::Instant { unit, .. } = self else { return self != Self::Parsed };
        let target = if to == ColType::TimestampNs { TimeUnit::Nanos } else { TimeUnit::Micros };
        // A second's margin leaves room for rounding, and for the values that stand for infinity.
        let limit = i128::from(i64::MAX) * target.nanos() - 1_000_000_000;
        let fits = |bound: &Scalar| matches!(bound, Scalar::Int(count) if (count * unit.nanos()).abs() < limit);
        unit.nanos() <= target.nanos() && *from != LeafType::Plain(ColType::UInt64)
            || range.is_some_and(|(lower, upper)| fits(&lower) && fits(&upper))
    }

    /// Converts a bound of the file's values to the column's type, rounding outwards.
    pub fn bound(self, to: ColType, value: Scalar, upper: bool) -> Option<Scalar> {
        match (self, value) {
            (Self::Same, value) => Some(value),
            (Self::Cast(from), value) => from.cast(value, to),
            (Self::Time(from, to), Scalar::Int(count)) => {
                let nanos = count.checked_mul(from.nanos())? + if upper { to.nanos() - 1 } else { 0 };
                Some(Scalar::Int(nanos.div_euclid(to.nanos())))
            }
            (Self::Instant { .. }, Scalar::Int(infinity)) if infinity.abs() == i64::MAX.into() => {
                Some(Scalar::Int(infinity))
            }
            (Self::Instant { unit, .. }, Scalar::Int(count)) => {
                let step = precision(to);
                let nanos = count.checked_mul(unit.nanos())? + if upper { step - 1 } else { 0 };
                let nanos_per_bound_unit = if to == ColType::TimestampNs { 1 } else { 1000 };
                Some(Scalar::Int(nanos.div_euclid(step) * step / nanos_per_bound_unit))
            }
            _ => None,
        }
    }
}

/// A bound of a column of numbers or digits that is to be read as epoch microseconds, if it suggests another unit.
///
/// Seconds, milliseconds, a spreadsheet's days and dates such as 20240301 would all fall within a year of 1970, and
/// nanoseconds after the year 9999. Numbers are judged by the one furthest from 0, so true times may span 1970.
pub(super) fn doubtful_epoch(from: &LeafType, to: ColType, range: Option<&(Scalar, Scalar)>) -> Option<i128> {
    const ONE_YEAR: i128 = 31_536_000_000_000;
    const YEAR_10000: i128 = 253_402_300_800_000_000;
    let (lower, upper) =
        range.filter(|_| to.is_timestamp() && matches!(from, LeafType::Plain(ty) if *ty != ColType::Date))?;
    let number = |bound: &Scalar| match bound {
        Scalar::Int(number) => Some(*number),
        Scalar::Bytes(text) => str::from_utf8(text).ok()?.trim().parse::<i64>().ok().map(i128::from),
        _ => None,
    };
    let finite = [lower, upper].into_iter().filter_map(number).filter(|number| number.abs() != i64::MAX.into());
    let furthest = finite.max_by_key(|number| number.abs())?;
    (furthest != 0 && !(ONE_YEAR..YEAR_10000).contains(&furthest.abs())).then_some(furthest)
}

/// The nanoseconds between one value of a timestamp type and the next.
fn precision(ty: ColType) -> i128 {
    match ty {
        ColType::TimestampS => 1_000_000_000,
        ColType::TimestampMs => 1_000_000,
        ColType::TimestampNs => 1,
        _ => 1000,
    }
}
