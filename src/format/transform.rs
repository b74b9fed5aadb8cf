//! From a column's value to its partition value, and back to the values that a partition can hold.

use std::ops::RangeInclusive;

use super::scalar::ScalarRef;
use super::{ColType, Scalar, Transform, bounds, spelling, time};
use crate::error::{Error, Result};
use crate::{bail, error};

/// The format indexes partition values, and a Postgres index entry holds 2,704 bytes with the file's ids.
/// SQLite catalogs have the same limit, so that a table behaves alike on both.
const MAX_PARTITION_VALUE_BYTES: usize = 2600;

const EPOCH_YEAR: i64 = 1970;

impl Transform {
    /// Whether the format lets a column of this type be partitioned this way.
    pub fn accepts(self, ty: ColType) -> bool {
        use ColType::*;
        match self {
            Self::Identity => ty.is_scalar(),
            Self::Bucket(_) => {
                matches!(ty, Int8 | Int16 | Int | Long | UInt8 | UInt16 | Decimal { .. })
                    || matches!(ty, Date | Time | Timestamp | TimestampTz | String | Binary | Uuid)
            }
            Self::Year | Self::Month | Self::Day => ty == Date || ty.is_timestamp(),
            Self::Hour => ty.is_timestamp(),
        }
    }

    /// Refuses a type that the transform does not accept. `column` names the source in the message.
    pub(super) fn check(self, ty: ColType, column: &str) -> Result<()> {
        let takes = match self {
            _ if self.accepts(ty) => return Ok(()),
            Self::Identity => "a scalar",
            Self::Bucket(_) => {
                "a signed integer, UTINYINT, USMALLINT, DECIMAL, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, VARCHAR, BLOB or \
                 UUID"
            }
            Self::Hour => "a timestamp",
            Self::Year | Self::Month | Self::Day => "a date or timestamp",
        };
        bail!(Binder, "cannot partition by {}: {} requires {takes}, not {ty}", self.to_sql(column), self.name())
    }

    /// The partition value of a row whose source column, of type `ty`, holds `value`. NULL gives NULL.
    pub fn apply(self, ty: ColType, value: Option<&Scalar>) -> Result<Option<String>> {
        self.check(ty, "the column")?;
        let Some(value) = value else { return Ok(None) };
        let reduced = self.reduce(ty, value.as_ref()).ok_or_else(|| not_of_type(ty))?;
        self.spell(ty, reduced).map(Some)
    }

    /// The partition value before it becomes text. `None` if `value` is not of the type.
    pub(super) fn reduce(self, ty: ColType, value: ScalarRef<'_>) -> Option<ScalarRef<'_>> {
        let number = match (self, value) {
            (Self::Identity, _) => return Some(value),
            (Self::Bucket(count), _) => bucket_hash(ty, value)?.checked_rem(count)?.into(),
            (_, ScalarRef::Int(instant)) => self.period(time::units_per_day(ty)?, instant.try_into().ok()?)?,
            _ => return None,
        };
        Some(ScalarRef::Int(number.into()))
    }

    /// The text of what [`Self::reduce`] gave.
    pub(super) fn spell(self, ty: ColType, reduced: ScalarRef<'_>) -> Result<String> {
        let ty = if self == Self::Identity { ty } else { ColType::Long };
        let text = spelling::spell(ty, reduced).ok_or_else(|| not_of_type(ty))?;
        if text.contains('\0') {
            bail!(
                InvalidInput,
                "a partition value cannot contain a NUL character; remove it, or partition by bucket()"
            );
        }
        if text.len() > MAX_PARTITION_VALUE_BYTES {
            bail!(
                InvalidInput,
                "a partition value can have at most {MAX_PARTITION_VALUE_BYTES} bytes as text, and one has {}; \
                 partition by bucket(n, column) instead of the column itself",
                text.len()
            );
        }
        Ok(text)
    }

    /// Whole years, months, days or hours from 1970 to `instant`. An infinity counts as the extreme value that
    /// represents it.
    fn period(self, units_per_day: i64, instant: i64) -> Option<i64> {
        if self == Self::Hour {
            return instant.checked_div_euclid(units_per_day / 24);
        }
        let days = instant.div_euclid(units_per_day);
        if self == Self::Day {
            return Some(days);
        }
        let (year, month, _) = time::civil_from_days(days);
        Some(if self == Self::Year { year - EPOCH_YEAR } else { (year - EPOCH_YEAR) * 12 + i64::from(month) - 1 })
    }

    /// The instants whose year, month, day or hour is `period`. `None` for other transforms.
    pub(super) fn instants(self, ty: ColType, period: i64) -> Option<RangeInclusive<i128>> {
        let per_day = i128::from(time::units_per_day(ty).filter(|_| self.accepts(ty))?);
        let start = |period: i64| match self {
            Self::Hour => Some(i128::from(period) * (per_day / 24)),
            _ => Some(i128::from(self.first_day(period)?) * per_day),
        };
        Some(start(period)?..=start(period.checked_add(1)?)? - 1)
    }

    fn first_day(self, period: i64) -> Option<i64> {
        match self {
            Self::Year => time::days_from_civil(period.checked_add(EPOCH_YEAR)?, 1, 1),
            Self::Month => {
                time::days_from_civil(period.div_euclid(12) + EPOCH_YEAR, period.rem_euclid(12) as u32 + 1, 1)
            }
            Self::Day => Some(period),
            Self::Hour => Some(period.div_euclid(24)),
            Self::Identity | Self::Bucket(_) => None,
        }
    }

    /// A stored partition value for people to read: `2024-02` for the month `649`.
    pub fn show(self, stored: &str) -> String {
        let readable = stored.parse().ok().and_then(|period: i64| {
            let date = spelling::date(self.first_day(period)?);
            Some(match self {
                Self::Year => date.strip_suffix("-01-01")?.to_owned(),
                Self::Month => date.strip_suffix("-01")?.to_owned(),
                Self::Hour => format!("{date}T{:02}", period.rem_euclid(24)),
                _ => date,
            })
        });
        readable.unwrap_or_else(|| stored.to_owned())
    }
}

/// The hash whose remainder is a value's bucket.
pub(super) fn bucket_hash(ty: ColType, value: ScalarRef<'_>) -> Option<u32> {
    let hash = |bytes: &[u8]| murmur3::murmur3_32_of_slice(bytes, 0) & 0x7FFF_FFFF;
    match (ty, value) {
        (ColType::Decimal { .. }, ScalarRef::Int(unscaled)) => Some(hash(bounds::shortest(&unscaled.to_be_bytes()))),
        (_, ScalarRef::Int(value)) if !ty.is_bytes() => Some(hash(&i64::try_from(value).ok()?.to_le_bytes())),
        (_, ScalarRef::Bytes(bytes)) if ty.is_bytes() => Some(hash(bytes)),
        _ => None,
    }
}

pub(super) fn not_of_type(ty: ColType) -> Error {
    error!(InvalidInput, "a partition column contains a value that is not a valid {ty}")
}
