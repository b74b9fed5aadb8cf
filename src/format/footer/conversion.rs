//! Which types in a file a table's column can read, and what that does to their bounds.

use super::{LeafType, TimeUnit};
use crate::format::{ColType, Scalar};

/// How a file's values become a column's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Conversion {
    /// They stay as they are, perhaps in a wider type.
    Same,
    /// Integers are multiplied by this.
    Scale(i128),
    /// Counts of `unit` since 1970.
    Instant { unit: TimeUnit, normalized: bool },
    /// Times as text or INT96, whose footer bounds say nothing about their order.
    Parsed,
}

impl Conversion {
    /// `None` if a column of type `to` could not hold every value of type `from`.
    pub fn between(from: &LeafType, to: ColType) -> Option<Self> {
        match (from, to) {
            (LeafType::Null, _) => to.is_scalar().then_some(Self::Same),
            (_, _) if to.is_timestamp() => Self::to_timestamp(from, to),
            (LeafType::Time(TimeUnit::Millis), ColType::Time) => Some(Self::Scale(1000)),
            (LeafType::Time(TimeUnit::Micros), ColType::Time)
            | (LeafType::Fixed(16), ColType::Uuid)
            | (LeafType::Fixed(_), ColType::Binary)
            | (LeafType::Plain(ColType::String | ColType::Json), ColType::String | ColType::Json)
            // This is how the format stores a uint32.
            | (LeafType::Plain(ColType::Long), ColType::UInt32) => Some(Self::Same),
            (LeafType::Plain(from), ColType::Decimal { precision, scale }) => {
                let (whole_digits, from_scale) = digits(*from)?;
                let factor = 10_i128.checked_pow(scale.checked_sub(from_scale)?.into())?;
                (whole_digits + scale <= precision).then_some(Self::Scale(factor))
            }
            (LeafType::Plain(from), _) => {
                let ranges = from.integer_range().zip(to.integer_range());
                let contained = ranges.is_some_and(|(from, to)| to.contains(from.start()) && to.contains(from.end()));
                (contained || from.widens_to(to)).then_some(Self::Same)
            }
            _ => None,
        }
    }

    fn to_timestamp(from: &LeafType, to: ColType) -> Option<Self> {
        match *from {
            LeafType::Timestamp { unit, utc } => {
                let finer = unit.nanos() < precision(to).min(TimeUnit::Millis.nanos());
                Some(Self::Instant { unit, normalized: finer || utc != (to == ColType::TimestampTz) })
            }
            LeafType::Int96 | LeafType::Plain(ColType::String) => Some(Self::Parsed),
            LeafType::Plain(ty) => {
                ty.integer_range().map(|_| Self::Instant { unit: TimeUnit::Micros, normalized: true })
            }
            _ => None,
        }
    }

    /// Whether a reader that only widens types would get different values than ours does.
    pub fn normalizes(self) -> bool {
        matches!(self, Self::Parsed | Self::Instant { normalized: true, .. })
    }

    /// Whether every value is known to convert, given the `range` of the file's values.
    pub fn always_succeeds(self, from: &LeafType, to: ColType, range: Option<(Scalar, Scalar)>) -> bool {
        let Self::Instant { unit, .. } = self else { return self != Self::Parsed || *from == LeafType::Int96 };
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
            (Self::Scale(factor), Scalar::Int(value)) => value.checked_mul(factor).map(Scalar::Int),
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
    let (lower, upper) = range.filter(|_| to.is_timestamp() && matches!(from, LeafType::Plain(_)))?;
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

/// The digits before and after the point that an exact number can have.
fn digits(ty: ColType) -> Option<(u8, u8)> {
    match ty {
        ColType::Decimal { precision, scale } => Some((precision.checked_sub(scale)?, scale)),
        _ => Some((u8::try_from(ty.integer_range()?.end().ilog10() + 1).ok()?, 0)),
    }
}
