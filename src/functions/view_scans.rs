//! The scans that refresh programs, real-time reads and rewritten queries are made of.

use super::{Bound, Call, Function, NAME};
use crate::derived::materialized::{View, near, reading};
use crate::derived::query::buckets::Bucket;
use crate::engine::sql::literal;
use crate::error::Result;

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_view_state",
        description: "The stored rows of a materialized view, with its hidden columns, or of one of its hidden tables.",
        example: "FROM hog_view_state('lake.totals', 0)",
        signatures: &[&[("name", "VARCHAR"), ("part", "BIGINT")]],
        named: &[],
        bind: state,
    },
    Function {
        name: "hog_view_rows",
        description: "The rows of a materialized view, computed on a private connection with the view's own settings.",
        example: "FROM hog_view_rows('lake.totals')",
        signatures: NAME,
        named: &[("snapshot", "BIGINT")],
        bind: rows,
    },
    Function {
        name: "hog_rows_near",
        description: "At least the rows that share a value of a column, or its time bucket, with a row that has changed.",
        example: "FROM hog_rows_near('lake.events', '\"ts\"', INTERVAL 1 HOUR, 3, 4)",
        signatures: &[&[
            ("name", "VARCHAR"),
            ("column", "VARCHAR"),
            ("bucket", "INTERVAL"),
            ("from", "BIGINT"),
            ("to", "BIGINT"),
        ]],
        named: &[],
        bind: rows_near,
    },
];

fn state(call: &Call) -> Result<Bound> {
    reading::state(&View::of(call.table()?)?, call.required("part", Call::int)?).map(Bound::Scan)
}

fn rows(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let (at, view) = (table.at, View::of(table)?);
    let shape = reading::collect(call.engine, &view, at, true)?;
    Ok(Bound::Batch { shape, run: Box::new(move |engine| reading::collect(engine, &view, at, false)) })
}

fn rows_near(call: &Call) -> Result<Bound> {
    let (table, column) = (call.table()?, call.required("column", Call::text)?);
    let (from, to) = (call.required("from", Call::int)?, call.required("to", Call::int)?);
    let delta = format!("system.main.hog_delta({}, {from}, {to})", literal(&table.sql_name()));
    near::rows(call.engine, &table, &column, call.interval("bucket").and_then(Bucket::of_width), &delta)
        .map(Bound::Query)
}
