//! Calendar arithmetic over DuckDB's whole range of dates, and instants written as text.

use chrono::{Datelike, NaiveDate};

use super::ColType;

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;

/// The Gregorian calendar repeats after this, which brings any date within `chrono`'s narrower range.
const YEARS_PER_CYCLE: i64 = 400;
const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH_FROM_YEAR_ONE: i64 = 719_163;

/// The year, month and day that lie `days` after 1970-01-01. The year before 1 is 0.
pub(super) fn civil_from_days(days: i64) -> (i64, u32, u32) {
    let in_cycle = (days.rem_euclid(DAYS_PER_CYCLE) + EPOCH_FROM_YEAR_ONE) as i32;
    let date = NaiveDate::from_num_days_from_ce_opt(in_cycle).unwrap_or_default();
    (i64::from(date.year()) + days.div_euclid(DAYS_PER_CYCLE) * YEARS_PER_CYCLE, date.month(), date.day())
}

/// The reverse of [`civil_from_days`]. `None` for a date that does not exist.
pub(super) fn days_from_civil(year: i64, month: u32, day: u32) -> Option<i64> {
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(YEARS_PER_CYCLE) as i32, month, day)?;
    let in_cycle = i64::from(date.num_days_from_ce()) - EPOCH_FROM_YEAR_ONE;
    year.div_euclid(YEARS_PER_CYCLE).checked_mul(DAYS_PER_CYCLE)?.checked_add(in_cycle)
}

/// How many units of a date's or timestamp's [`Scalar`](super::Scalar) make a day.
pub(super) fn units_per_day(ty: ColType) -> Option<i64> {
    match ty {
        ColType::Date => Some(1),
        ColType::TimestampNs => Some(MICROS_PER_DAY * 1000),
        _ => ty.is_timestamp().then_some(MICROS_PER_DAY),
    }
}

/// Nanoseconds since 1970 of an ISO 8601 date or time, or of epoch microseconds written as digits.
///
/// The time may follow a `T` or a space, and may lack seconds. No zone means UTC.
pub fn parse_instant(text: &str) -> Option<i128> {
    let text = text.trim();
    if let Ok(micros) = text.parse::<i64>() {
        return Some(i128::from(micros) * 1000);
    }
    let mut cursor = Cursor(text);
    let mut nanos = i128::from(cursor.date()?) * i128::from(MICROS_PER_DAY * 1000);
    if cursor.skip(&['T', 't', ' ']) {
        nanos += i128::from(cursor.time_of_day()?);
    }
    Some(nanos - i128::from(cursor.zone()? * NANOS_PER_SECOND))
}

/// Nanoseconds since midnight of `HH:MM[:SS[.fraction]]`.
pub fn parse_time_of_day(text: &str) -> Option<i64> {
    let mut cursor = Cursor(text);
    cursor.time_of_day().filter(|_| cursor.0.is_empty())
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn skip(&mut self, any_of: &[char]) -> bool {
        self.0.strip_prefix(any_of).map(|rest| self.0 = rest).is_some()
    }

    fn require(&mut self, separator: char) -> Option<()> {
        self.skip(&[separator]).then_some(())
    }

    fn sign(&mut self) -> Option<i64> {
        if self.skip(&['-']) { Some(-1) } else { self.skip(&['+']).then_some(1) }
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<&'a str> {
        let (digits, rest) = self.0.split_at(self.0.bytes().take(most).take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        (digits.len() >= least).then_some(digits)
    }

    fn two_digits(&mut self, limit: u32) -> Option<u32> {
        self.digits(2, 2)?.parse().ok().filter(|value| *value <= limit)
    }

    fn date(&mut self) -> Option<i64> {
        let year = self.sign().unwrap_or(1) * self.digits(4, 7)?.parse::<i64>().ok()?;
        self.require('-')?;
        let month = self.two_digits(12)?;
        self.require('-')?;
        days_from_civil(year, month, self.two_digits(31)?)
    }

    fn time_of_day(&mut self) -> Option<i64> {
        let hours = self.two_digits(24)?;
        self.require(':')?;
        let mut seconds = hours * 3600 + self.two_digits(59)? * 60;
        let mut fraction = "";
        if self.skip(&[':']) {
            seconds += self.two_digits(59)?;
            if self.skip(&['.', ',']) {
                fraction = self.digits(1, usize::MAX)?;
            }
        }
        let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
        let nanos = digits.fold(i64::from(seconds), |nanos, digit| nanos * 10 + i64::from(digit - b'0'));
        (nanos <= MICROS_PER_DAY * 1000).then_some(nanos)
    }

    /// Seconds east of UTC. The zone must end the text.
    fn zone(&mut self) -> Option<i64> {
        self.0 = self.0.trim_start();
        if ["", "Z", "UTC", "GMT"].iter().any(|name| self.0.eq_ignore_ascii_case(name)) {
            return Some(0);
        }
        let sign = self.sign()?;
        let mut seconds = self.two_digits(23)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.skip(&[':']);
                seconds += self.two_digits(59)? * unit;
            }
        }
        self.0.is_empty().then_some(sign * i64::from(seconds))
    }
}
