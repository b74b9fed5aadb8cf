//! The rows of a table that are near its changed rows, in one column. See `query/narrowing.rs`.

use std::ops::Range;

use crate::clock::SECOND;
use crate::derived::query::buckets::{Bucket, is_utc};
use crate::engine::sql::{literal, quote};
use crate::engine::{Engine, TableRef, Value};
use crate::error::Result;
use crate::format::ColType;

/// With more changed values or buckets than this, a filter would cost more than it saves.
const MAX_VALUES: usize = 2000;
const MAX_RANGES: usize = 32;
/// The years 1700 to 2260, which every type of time can hold.
const TIMES: Range<i64> = -8_520_336_000 * SECOND..9_151_488_000 * SECOND;

/// A query for at least the rows whose `column`, which is given as SQL, equals that of a row in `delta`, or is in the
/// same `bucket`.
pub fn rows(
    engine: &dyn Engine,
    table: &TableRef,
    column: &str,
    bucket: Option<Bucket>,
    delta: &str,
) -> Result<String> {
    let field = table.def.columns.iter().find(|field| quote(&field.name) == column && !field.is_encoded());
    let is_time = |ty: ColType| ty == ColType::Date || ty.is_timestamp();
    let tests = match (field.map(|field| field.ty), bucket) {
        (Some(ty), Some(bucket)) if is_time(ty) => in_buckets(engine, table, (column, ty), bucket, delta)?,
        (Some(ty), None)
            if is_time(ty) || ty.integer_range().is_some() || matches!(ty, ColType::String | ColType::Uuid) =>
        {
            equal(engine, table, column, delta)?
        }
        _ => None,
    };
    let condition = tests
        .map_or("true".to_owned(), |tests| tests.into_iter().reduce(|a, b| a + " OR " + &b).unwrap_or("false".into()));
    Ok(format!("FROM {} WHERE {condition}", table.sql_name()))
}

fn equal(engine: &dyn Engine, table: &TableRef, column: &str, delta: &str) -> Result<Option<Vec<String>>> {
    let sql =
        format!("SELECT CAST(v AS VARCHAR) FROM (SELECT DISTINCT {column} AS v FROM {delta} LIMIT {})", MAX_VALUES + 1);
    let values = engine.pin(&table.lake)?.query(&sql, &[])?.concat();
    let texts = Vec::from_iter(values.iter().filter_map(Value::as_text));
    if values.len() > MAX_VALUES || texts.iter().any(|text| text.contains('\0')) {
        return Ok(None);
    }
    let list = Vec::from_iter(texts.iter().map(|text| literal(text))).join(", ");
    let listed = (!texts.is_empty()).then(|| format!("{column} IN ({list})"));
    Ok(Some(listed.into_iter().chain((texts.len() < values.len()).then(|| format!("{column} IS NULL"))).collect()))
}

fn in_buckets(
    engine: &dyn Engine,
    table: &TableRef,
    (column, ty): (&str, ColType),
    bucket: Bucket,
    delta: &str,
) -> Result<Option<Vec<String>>> {
    let is_zoned = ty == ColType::TimestampTz;
    let is_steady = !is_zoned || is_utc(engine.setting("TimeZone")?.as_text().unwrap_or_default());
    let is_gregorian = engine.setting("Calendar")?.as_text().is_none_or(|calendar| calendar == "gregorian");
    let (width, time) =
        (bucket.micros(), if is_zoned { column.to_owned() } else { format!("CAST({column} AS TIMESTAMP)") });
    // Where clocks change, a local bucket can be twice its length, and a short one can recur hours later.
    let (step, margin) = match ty {
        _ if !is_steady || !is_gregorian => (1, width.saturating_mul(2).saturating_add(7200 * SECOND)),
        ColType::TimestampNs => (1, width.saturating_add(1)),
        _ if bucket.divides_a_day() => (width, 0),
        _ => (1, width),
    };
    let sql = format!(
        "SELECT min(t), max(t) FROM (SELECT epoch_us(TRY({time})) AS t FROM {delta}) GROUP BY t // {width} ORDER BY 1"
    );
    let (mut ranges, mut has_others): (Vec<Range<i64>>, _) = (Vec::new(), false);
    for row in engine.pin(&table.lake)?.query(&sql, &[])? {
        let [Value::Int(first), Value::Int(last)] = row[..] else {
            has_others = true;
            continue;
        };
        let start = (first - first.rem_euclid(step)).saturating_sub(margin);
        let end = (last - last.rem_euclid(step)).saturating_add(step).saturating_add(margin);
        if !TIMES.contains(&start) || !TIMES.contains(&end) {
            return Ok(None);
        }
        match ranges.last_mut().filter(|range| range.end >= start) {
            Some(range) => range.end = end,
            None => ranges.push(start..end),
        }
    }
    // The constants take the column's type, which may round them down.
    let is_coarse = matches!(ty, ColType::Date | ColType::TimestampS | ColType::TimestampMs);
    let text = |micros| {
        let time = chrono::DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc();
        if is_zoned { format!("{time}+00") } else { time.to_string() }
    };
    let constant = |micros| format!("CAST({} AS {ty})", literal(&text(micros)));
    let within = |ranges: &[Range<i64>]| {
        let (start, end) = (constant(ranges[0].start), constant(ranges[ranges.len() - 1].end));
        format!("{column} >= {start} AND {column} {} {end}", if is_coarse { "<=" } else { "<" })
    };
    let mut tests = Vec::from_iter(ranges.chunks(ranges.len().div_ceil(MAX_RANGES).max(1)).map(within));
    if has_others {
        tests.push(format!(
            "{column} IS NULL OR {column} < {} OR {column} >= {}",
            constant(TIMES.start),
            constant(TIMES.end)
        ));
    }
    Ok(Some(tests))
}
