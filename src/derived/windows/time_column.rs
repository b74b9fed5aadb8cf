//! The column that puts a row in a pane. A value without a zone is in UTC.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::grid::{DAY, TIMES, show_time};
use super::zone::MAX_OFFSET;
use crate::bail;
use crate::engine::sql::{literal, quote};
use crate::error::Result;
use crate::format::{ColType, Field, FieldId, Op, Predicate, Scalar};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unit {
    Day,
    Second,
    Milli,
    Micro,
    Zoned,
    Nano,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeColumn {
    pub name: String,
    unit: Unit,
    /// The zone on whose clocks its times are read. See `zone.rs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
}

impl TimeColumn {
    /// A date is the same day in every `zone`.
    pub fn of(field: &Field, zone: Option<&str>) -> Result<Self> {
        let unit = match field.ty {
            ColType::Date => Unit::Day,
            ColType::TimestampS => Unit::Second,
            ColType::TimestampMs => Unit::Milli,
            ColType::Timestamp => Unit::Micro,
            ColType::TimestampTz => Unit::Zoned,
            ColType::TimestampNs => Unit::Nano,
            _ => bail!(
                Binder,
                "the time_column {} has type {}; choose a timestamp or a date",
                quote(&field.name),
                field.type_name()
            ),
        };
        Ok(Self { name: field.name.clone(), unit, zone: zone.filter(|_| unit != Unit::Day).map(str::to_owned) })
    }

    /// The first value of the column's own type that is not before `micros`. A filter prunes files only if its constant
    /// has the column's type.
    fn constant(&self, micros: i64) -> String {
        let (step, sql_type, zone) = match self.unit {
            Unit::Day => (DAY, "DATE", ""),
            Unit::Second => (1_000_000, "TIMESTAMP_S", ""),
            Unit::Milli => (1_000, "TIMESTAMP_MS", ""),
            Unit::Micro => (1, "TIMESTAMP", ""),
            Unit::Zoned => (1, "TIMESTAMPTZ", "+00"),
            Unit::Nano => (1, "TIMESTAMP_NS", ""),
        };
        let reach = if self.unit == Unit::Nano { 9_200_000_000_000_000 } else { i64::MAX };
        let micros = (micros + (-micros).rem_euclid(step)).clamp(-reach, reach);
        format!("{sql_type} '{}{zone}'", show_time(micros))
    }

    /// SQL for whether a row's time is among `times`.
    pub fn within(&self, times: &Range<i64>) -> String {
        let column = quote(&self.name);
        let between =
            |start, end| format!("({column} >= {} AND {column} < {})", self.constant(start), self.constant(end));
        let (start, end, slack) = (times.start, times.end, self.slack());
        if slack == 0 {
            return between(start, end);
        }
        // Converting a time is slow, and only needed near the ends.
        let [outer, inner] =
            [slack, -slack].map(|by| between((start - by).max(TIMES.start), (end + by).min(TIMES.end - DAY)));
        format!(
            "({outer} AND CASE WHEN {inner} THEN true WHEN {outer} THEN {} BETWEEN {start} AND {} END)",
            self.since(0),
            end - 1
        )
    }

    /// How far a stored time can be from the one that counts.
    fn slack(&self) -> i64 {
        if self.zone.is_some() { MAX_OFFSET } else { 0 }
    }

    /// SQL for the microseconds since `origin`, rounded down for a row that is not before it.
    pub fn since(&self, origin: i64) -> String {
        let column = quote(&self.name);
        if let Some(zone) = &self.zone {
            let utc = Self { zone: None, ..self.clone() }.since(TIMES.start);
            let instant = format!("make_timestamptz({utc} + ({}))", TIMES.start);
            return format!("(epoch_us(timezone({}, {instant})) - ({origin}))", literal(zone));
        }
        match self.unit {
            Unit::Nano => format!("CAST((epoch_ns({column}) - CAST({origin} AS HUGEINT) * 1000) // 1000 AS BIGINT)"),
            Unit::Zoned => format!("(epoch_us({column}) - ({origin}))"),
            _ => format!("(epoch_us(CAST({column} AS TIMESTAMP)) - ({origin}))"),
        }
    }

    /// Holds for every row among `times`, in the units of file bounds.
    pub fn predicate(&self, field: FieldId, times: &Range<i64>) -> Predicate {
        let times = times.start - self.slack()..times.end + self.slack();
        let bound = |micros: i64| match self.unit {
            Unit::Day => Scalar::Int(micros.div_euclid(DAY).into()),
            Unit::Nano => Scalar::Int((i128::from(micros) * 1000 + 999).clamp(i64::MIN.into(), i64::MAX.into())),
            _ => Scalar::Int(micros.into()),
        };
        let first = bound(if self.unit == Unit::Nano { times.start - 1 } else { times.start });
        Predicate::and([
            Predicate::Compare(field, Op::Ge, first),
            Predicate::Compare(field, Op::Le, bound(times.end - 1)),
        ])
    }

    /// A file's bounds in microseconds. An unknown bound stays near the minimum or maximum.
    pub fn micros(&self, bounds: [i64; 2]) -> [i64; 2] {
        let [first, last] = bounds.map(|bound| match self.unit {
            Unit::Day => bound.saturating_mul(DAY),
            Unit::Nano if bound != i64::MIN && bound != i64::MAX => bound.div_euclid(1000),
            _ => bound,
        });
        [first.saturating_sub(self.slack()), last.saturating_add(self.slack())]
    }
}
