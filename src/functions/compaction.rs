//! `hog_compact`.

use super::listings::{PARTITION, partition_value};
use super::{Bound, Call, Function, Typed};
use crate::derived::materialized::storage::companions;
use crate::engine::{Attached, Engine, Row, Target};
use crate::error::Result;
use crate::maintenance::compaction::{self, GroupReport, PartitionFilter, Request};
use crate::{bail, error, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_compact",
    description: "Merges the small files of a lake or table, applies deletes, sorts, and removes duplicates. \
                  One row per group of files.",
    example: "CALL hog_compact('lake.events', partition := 'day(ts)=2026-03-01')",
    signatures: &[&[("target", "VARCHAR")]],
    named: &[("partition", "VARCHAR"), ("max_groups", "BIGINT"), ("dry_run", "BOOLEAN"), ("force", "BOOLEAN")],
    bind: compact,
}];

const COLUMNS: Typed = &[
    ("table_name", "VARCHAR"),
    ("partition", PARTITION),
    ("files_in", "BIGINT"),
    ("files_out", "BIGINT"),
    ("rows_in", "BIGINT"),
    ("rows_out", "BIGINT"),
    ("duplicates_removed", "BIGINT"),
    ("status", "VARCHAR"),
    ("error", "VARCHAR"),
    ("schema_name", "VARCHAR"),
];

fn compact(call: &Call) -> Result<Bound> {
    let target = call.engine.target(&call.required("target", Call::text)?)?;
    let limit =
        |given| usize::try_from(given).map_err(|_| error!(InvalidInput, "max_groups cannot be negative: {given}"));
    let max_groups = call.int("max_groups").map(limit).transpose()?;
    let mut request = Request {
        max_groups,
        force: call.flag("force", false),
        dry_run: call.flag("dry_run", false),
        ..Request::default()
    };
    match (&target, call.text("partition")) {
        (Target::Lake(_), None) => {}
        (Target::Lake(_), Some(_)) => {
            bail!(Binder, "'partition' requires a single table, as in hog_compact('lake.table', partition := '...')")
        }
        (Target::Table(table), partition) => {
            let state = companions(&table.lake.txn, &table.def)?;
            request.tables = Some([&table.def].into_iter().chain(&state).map(|def| def.id).collect());
            request.partition = partition.map(|text| PartitionFilter::parse(call.engine, table, &text)).transpose()?;
        }
    }
    let (lake, dry_run) = (target.lake().clone(), request.dry_run);
    let run = move |engine: &dyn Engine| {
        let report = compaction::compact(engine, &lake, &Request { joined: !engine.autocommit(), ..request.clone() })?;
        let shown = report.groups.iter().filter(|group| !group.table.kind.is_hidden() || group.error.is_some());
        shown.map(|group| to_row(&lake, group)).collect()
    };
    Ok(if dry_run { Bound::inspection(COLUMNS, run) } else { Bound::action(target.lake(), COLUMNS, run) })
}

fn to_row(lake: &Attached, group: &GroupReport) -> Result<Row> {
    Ok(row![
        &*group.table.name,
        partition_value(&group.table, group.partition.as_deref()),
        group.files_in,
        group.files_out(),
        group.rows_in,
        group.rows_out(),
        group.duplicates_removed(),
        group.status.name(),
        group.error.as_ref().map(|error| &*error.message),
        lake.txn.namespace_by_id(group.table.namespace, None)?.map(|namespace| namespace.name),
    ])
}
