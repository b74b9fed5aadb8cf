//! The state of views, and their revalidation.

use super::{Bound, Call, Function, LAKE, Typed};
use crate::derived::views::{self, Report};
use crate::engine::Row;
use crate::error::Result;
use crate::{error, row};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_views",
        description: "Lists a lake's views, what each reads, and whether its columns are current, pending or invalid.",
        example: "FROM hog_views('lake') WHERE state = 'invalid'",
        signatures: LAKE,
        named: &[],
        bind: list,
    },
    Function {
        name: "hog_revalidate_views",
        description: "Binds the views whose sources have changed, and stores their columns. Returns the updated views.",
        example: "CALL hog_revalidate_views('lake', max_views := 100)",
        signatures: LAKE,
        named: &[("max_views", "BIGINT")],
        bind: revalidate,
    },
];

const DEFAULT_MAX_VIEWS: i64 = 1000;

const COLUMNS: Typed = &[
    ("schema_name", "VARCHAR"),
    ("view_name", "VARCHAR"),
    ("state", "VARCHAR"),
    ("error", "VARCHAR"),
    ("depends_on", "VARCHAR[]"),
];

fn list(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::listing(COLUMNS, move |engine| views::reports(engine, &lake).map(to_rows)))
}

fn revalidate(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let given = call.int("max_views").unwrap_or(DEFAULT_MAX_VIEWS);
    let limit = usize::try_from(given).map_err(|_| error!(InvalidInput, "max_views must be 0 or more, not {given}"))?;
    Ok(Bound::action(&lake.clone(), COLUMNS, move |engine| views::revalidate(engine, &lake, limit).map(to_rows)))
}

fn to_rows(reports: Vec<Report>) -> Vec<Row> {
    reports.into_iter().map(|it| row![it.schema, it.name, it.state, it.error, it.depends_on]).collect()
}
