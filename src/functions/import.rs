//! `hog_import`.

use super::{Bound, Call, Function};
use crate::engine::Engine;
use crate::error::Result;
use crate::import::{Import, Line};
use crate::row;

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_import",
    description: "Moves all of an attached DuckDB database, DuckLake or lake into a lake, in one transaction.",
    example: "CALL hog_import('lake', 'old', dry_run := true)",
    signatures: &[&[("lake", "VARCHAR"), ("source", "VARCHAR")]],
    named: &[("copy", "BOOLEAN"), ("dry_run", "BOOLEAN")],
    bind: import,
}];

fn import(call: &Call) -> Result<Bound> {
    let (lake, source) = (call.lake()?, call.required("source", Call::text)?);
    let (copy, dry_run) = (call.flag("copy", true), call.flag("dry_run", false));
    let columns = &[
        ("schema_name", "VARCHAR"),
        ("name", "VARCHAR"),
        ("kind", "VARCHAR"),
        ("status", "VARCHAR"),
        ("detail", "VARCHAR"),
    ];
    let target = lake.clone();
    let run = move |engine: &dyn Engine| {
        let lines = Import { engine, lake: &target, source: &source, copy, dry_run }.run()?;
        let row = |Line { schema, name, kind, status, detail }| row![schema, name, kind, status.name(dry_run), detail];
        Ok(lines.into_iter().map(row).collect())
    };
    Ok(if dry_run { Bound::inspection(columns, run) } else { Bound::action(&lake, columns, run) })
}
