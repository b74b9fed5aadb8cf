//! Windows whose days follow a time zone. All their times are what that zone's clocks show, so every day has 24 hours.

use super::grid::{Cadence, DAY, TIMES, show_time};
use crate::bail;
use crate::engine::sql::literal;
use crate::engine::{Session, Value};
use crate::error::Result;

/// No zone is this far from UTC.
pub const MAX_OFFSET: i64 = DAY * 2 / 3;

/// SQL for the instant at which the clocks of `zone`, or of UTC, show `time`.
pub fn instant(zone: Option<&str>, time: i64) -> String {
    match zone {
        Some(zone) => format!("timezone({}, TIMESTAMP '{}')", literal(zone), show_time(time)),
        None => format!("TIMESTAMPTZ '{}+00'", show_time(time)),
    }
}

/// What the clocks of `zone` show at each of `instants`.
pub fn local<const N: usize>(session: &mut dyn Session, zone: &str, instants: [i64; N]) -> Result<[i64; N]> {
    let shown = instants
        .map(|it| format!("epoch_us(timezone($zone, {}))", instant(None, it.clamp(TIMES.start, TIMES.end - 1))));
    let row = session.query(&format!("SELECT {}", shown.join(", ")), &[("zone", zone.into())])?.concat();
    let time = |at: usize| row.get(at).and_then(Value::as_int).filter(|_| TIMES.contains(&instants[at]));
    Ok(std::array::from_fn(|at| time(at).unwrap_or(instants[at])))
}

/// The name of `zone` as DuckDB writes it.
pub fn checked(session: &mut dyn Session, zone: &str, cadence: Cadence) -> Result<String> {
    if cadence.width() % DAY != 0 {
        bail!(InvalidInput, "with a time_zone, lookback and every must be whole days; leave it out for shorter ones");
    }
    let known = "SELECT name FROM pg_timezone_names() WHERE lower(name) = lower($zone)";
    match session.query(known, &[("zone", zone.into())])?.concat().first().and_then(Value::as_text) {
        Some(name) => Ok(name.to_owned()),
        None => {
            bail!(InvalidInput, "unknown time_zone '{zone}'; pg_timezone_names() lists them, such as 'Europe/Paris'")
        }
    }
}
