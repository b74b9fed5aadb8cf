//! Rates and group counts, measured on the source's latest rows.

use std::collections::BTreeSet;

use super::analysis::Analysis;
use super::distinct::Distinct;
use super::grid::{Grid, TIMES, now};
use super::layout::positions;
use super::planner::Workload;
use crate::engine::{Attached, Session, Value};
use crate::error::Result;
use crate::format::Predicate;

/// The size of a row of state without its keys, and the size of a typical key.
const PANE_BYTES: usize = 8;
const KEY_BYTES: usize = 16;

/// Looks at the newest rows, as far back as the panes of `grid` reach.
pub fn measure(session: &mut dyn Session, lake: &Attached, analysis: &Analysis, grid: Grid) -> Result<Workload> {
    let (source, time) = (analysis.source_sql(&lake.name), &analysis.time);
    let files = file_times(lake, analysis)?;
    let mut newest = None;
    // Rows from the future count only if there are no others. The files' bounds narrow the search for the newest row.
    for end in [now(), TIMES.end] {
        let start = files.iter().map(|file| file.first).filter(|first| *first < end).max().unwrap_or(i64::MIN);
        let within = time.within(&(start.max(TIMES.start)..end));
        let query = format!("SELECT max({}) FROM {source} WHERE {within}", time.since(0));
        newest = session.query(&query, &[])?.concat().first().and_then(Value::as_int);
        if newest.is_some() {
            break;
        }
    }
    let Some(newest) = newest else { return Ok(Workload::default()) };

    let length = grid.span * grid.width;
    let times = (newest + 1 - length).max(TIMES.start)..newest + 1;
    let (keys, filter) = analysis.grouped.as_ref().map(|it| (&it.keys[..], it.filter.as_deref())).unwrap_or_default();
    let sizes = (0..keys.len()).map(|key| format!("strlen(CAST(k{key} AS VARCHAR))"));
    let long: String = sizes.map(|size| format!(" + CASE WHEN {size} > 12 THEN {size} ELSE 0 END")).collect();
    let counted = analysis.grouped.iter().flat_map(|it| &it.aggregates).filter_map(Distinct::of);
    let distinct: String = counted.map(|it| format!(", approx_count_distinct({})", it.value)).collect();
    let query = format!(
        "SELECT CAST(sum(n) AS DOUBLE), count(*), avg(0{long}), min(first), avg(d)
         FROM (SELECT {}count(*), min({}), greatest(0{distinct}) FROM {source} WHERE {} AND ({}) GROUP BY {})
         g({}n, first, d)",
        keys.iter().map(|key| format!("{key}, ")).collect::<String>(),
        time.since(times.start),
        time.within(&times),
        filter.unwrap_or("true"),
        positions(keys.len()),
        (0..keys.len()).map(|key| format!("k{key}, ")).collect::<String>()
    );
    let row = session.query(&query, &[])?.concat();
    let [rows, groups, long_keys, skipped, distinct_values] =
        [0, 1, 2, 3, 4].map(|at| row.get(at).and_then(Value::as_float).unwrap_or(0.0));
    let scanned = match filter {
        Some(_) => {
            session.query(&format!("SELECT count(*) FROM {source} WHERE {}", time.within(&times)), &[])?.concat()
        }
        None => Vec::new(),
    };
    let scanned = scanned.first().and_then(Value::as_float).unwrap_or(rows);

    // A table younger than the window will fill it at the rate that it has had so far.
    let seconds = ((times.end - times.start) as f64 - skipped).max(grid.width as f64) / 1e6;
    let recent = files.iter().filter(|file| file.last >= times.start && file.first < times.end);
    Ok(Workload {
        rows_per_second: rows / seconds,
        filtered_per_second: (scanned - rows) / seconds,
        commits_per_second: recent.map(|file| file.commit).collect::<BTreeSet<_>>().len() as f64 / seconds,
        groups,
        distinct_values,
        key_bytes: (PANE_BYTES + KEY_BYTES * keys.len()) as f64 + long_keys,
    })
}

struct FileTimes {
    first: i64,
    last: i64,
    commit: Option<i64>,
}

/// Empty if the source is a view.
fn file_times(lake: &Attached, analysis: &Analysis) -> Result<Vec<FileTimes>> {
    let Some(table) = lake.txn.table(&analysis.source.0, &analysis.source.1, None)? else { return Ok(Vec::new()) };
    let Some(field) = table.columns.iter().find(|column| column.name == analysis.time.name) else {
        return Ok(Vec::new());
    };
    let scan = lake.txn.scan(&table, None)?.stored();
    let mut files = scan.files(&Predicate::True)?;
    files.retain(|file| file.row_count() > 0);
    let times = scan.integer_bounds(field, &files)?.into_iter().zip(&files).map(|(bounds, file)| {
        let [first, last] = analysis.time.micros(bounds);
        // The row that a file's bound came from may have been deleted.
        let first = if file.delete_count > 0 { i64::MIN } else { first };
        FileTimes { first, last, commit: file.snapshot.map(|snapshot| snapshot.0) }
    });
    Ok(times.collect())
}
