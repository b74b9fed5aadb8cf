//! Which types hold all the values of which others, and what that does to bounds.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use super::time::MICROS_PER_DAY;
use super::{ColType, ColumnStats, Declared, Field, Scalar};

/// The dates that a TIMESTAMP can hold.
pub const DAYS_OF_TIMESTAMPS: RangeInclusive<i64> = -106_751_990..=106_751_990;

impl ColType {
    /// Whether a cast to `other` keeps each value. For dates that is so only within [`DAYS_OF_TIMESTAMPS`].
    pub fn fits_in(self, other: Self) -> bool {
        let within = |limit: i128| self.integer_range().is_some_and(|range| *range.end() <= limit);
        match other {
            _ if self.widens_to(other) => true,
            Self::Decimal { precision, scale } => {
                self.digits().is_some_and(|(whole, fraction)| fraction <= scale && whole + scale <= precision)
            }
            Self::Float => within(1 << f32::MANTISSA_DIGITS),
            Self::Double => within(1 << f64::MANTISSA_DIGITS),
            Self::Timestamp => self == Self::Date,
            _ => (self.integer_range().zip(other.integer_range()))
                .is_some_and(|(from, to)| to.contains(from.start()) && to.contains(from.end())),
        }
    }

    /// A value of this type as one of a type that it [fits in](Self::fits_in).
    pub(super) fn cast(self, value: Scalar, to: Self) -> Option<Scalar> {
        let Scalar::Int(number) = value else { return Some(value) };
        Some(match to {
            Self::Decimal { scale, .. } => {
                Scalar::Int(number.checked_mul(10_i128.checked_pow(scale.checked_sub(self.digits()?.1)?.into())?)?)
            }
            Self::Float | Self::Double => Scalar::Float(number as f64),
            Self::Timestamp if self == Self::Date => Scalar::Int(number * i128::from(MICROS_PER_DAY)),
            _ => value,
        })
    }
}

impl Field {
    /// Whether this field, apart from its members, can take the type of `other` and keep its id: files store both types
    /// alike, or the format promotes one to the other.
    pub fn widens_to(&self, other: &Self) -> bool {
        match (&self.declared, &other.declared) {
            (None, None | Some(Declared::HugeInt)) => self.ty.widens_to(other.ty),
            (Some(Declared::Enum(labels)), Some(Declared::Enum(more))) => {
                let more: HashSet<_> = more.iter().collect();
                labels.iter().all(|label| more.contains(label))
            }
            (None | Some(Declared::Enum(_) | Declared::Collated(_)), None | Some(Declared::Collated(_)))
            | (Some(Declared::Array(_)), None) => self.ty == other.ty,
            (ours, theirs) => ours == theirs,
        }
    }

    /// Statistics of this field from `stats`, if those are of a field that it was widened from.
    pub fn adopt_stats(&self, stats: &ColumnStats) -> Option<ColumnStats> {
        let &(_, from) = self.widened_from.iter().find(|(id, _)| *id == stats.field)?;
        let [lower, upper] = <[_; 2]>::from(stats.decoded(from)).map(|bound| from.cast(bound?, self.ty));
        let mut adopted = ColumnStats { field: self.id, nan_count: self.ty.is_float().then_some(0), ..stats.clone() };
        adopted.set_bounds(self.ty, lower.as_ref(), upper.as_ref());
        Some(adopted)
    }
}
