//! The change feed and its consumers.

use super::{Bound, Call, Function, LAKE, Typed};
use crate::derived::materialized::CONSUMER_PREFIX;
use crate::engine::sql::{CHANGE, ROW_ID, SNAPSHOT, literal};
use crate::engine::{Row, TableRef};
use crate::error::Result;
use crate::format::{Predicate, SnapshotId};
use crate::lake::{At, ChangeKind, ConsumerOffset, Scan, Until};
use crate::{bail, row};

const WINDOW: Typed = &[("name", "VARCHAR"), ("from", "BIGINT"), ("to", "BIGINT")];
const CONSUMER: Typed = &[("name", "VARCHAR"), ("consumer", "VARCHAR")];
const RESYNC: Typed = &[("resync", "BOOLEAN")];

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_changes",
        description: "The rows that changed in the snapshots after `from`, up to and including `to`.",
        example: "FROM hog_changes('lake.events', 3, 7)",
        signatures: &[WINDOW],
        named: &[],
        bind: changes,
    },
    Function {
        name: "hog_consume",
        description: "The rows that changed since a consumer's offset. It does not move the offset.",
        example: "FROM hog_consume('lake.events', 'billing')",
        signatures: &[CONSUMER],
        named: RESYNC,
        bind: consume,
    },
    Function {
        name: "hog_change_rows",
        description: "The scan behind hog_changes and hog_consume: the changed rows, with only the table's columns.",
        example: "FROM hog_change_rows('lake.events', 3, 7)",
        signatures: &[WINDOW, CONSUMER],
        named: RESYNC,
        bind: |call| Ok(Bound::Scan(if call.has("consumer") { consumed(call)?.1 } else { window(call)?.1 })),
    },
    Function {
        name: "hog_delta",
        description: "The changed rows that a refresh reads. A `to` one above the transaction's snapshot includes its \
                      pending writes.",
        example: "FROM hog_delta('lake.events', 3, 7)",
        signatures: &[WINDOW],
        named: &[],
        bind: delta,
    },
    Function {
        name: "hog_commit_offset",
        description: "Moves a consumer's offset, as part of the caller's transaction.",
        example: "CALL hog_commit_offset('lake.events', 'billing', 7)",
        signatures: &[&[("name", "VARCHAR"), ("consumer", "VARCHAR"), ("committed_snapshot", "BIGINT")]],
        named: &[],
        bind: commit_offset,
    },
    Function {
        name: "hog_offsets",
        description: "The consumers of a lake's tables, and how many snapshots each is behind.",
        example: "FROM hog_offsets('lake')",
        signatures: LAKE,
        named: &[],
        bind: offsets,
    },
    Function {
        name: "hog_drop_consumer",
        description: "Removes all of a consumer's offsets, so that they no longer hold back expiry.",
        example: "CALL hog_drop_consumer('lake', 'billing')",
        signatures: &[&[("lake", "VARCHAR"), ("consumer", "VARCHAR")]],
        named: &[],
        bind: drop_consumer,
    },
];

fn window(call: &Call) -> Result<(TableRef, Scan)> {
    let (from, to) = (call.required("from", Call::int)?, call.required("to", Call::int)?);
    if from > to {
        bail!(InvalidInput, "invalid snapshot range from {from} to {to}: give the earlier snapshot first");
    }
    let table = call.engine.table(&call.required("name", Call::text)?, Some(At::Version(to)))?;
    let rows = table.lake.txn.feed().changes(&table.def, SnapshotId(from), Until::Snapshot(SnapshotId(to)))?;
    table.lake.txn.feed().refuse_swap_since(&table.schema, &table.def, SnapshotId(from))?;
    Ok((table, rows))
}

fn delta(call: &Call) -> Result<Bound> {
    let (from, to) = (call.required("from", Call::int)?, call.required("to", Call::int)?);
    let table = call.table()?;
    let txn = &table.lake.txn;
    let until = if to == txn.snapshot()?.0 + 1 { Until::Pending } else { Until::Snapshot(SnapshotId(to)) };
    Ok(Bound::Scan(txn.feed().changes(&table.def, SnapshotId(from), until)?))
}

fn consumer(call: &Call) -> Result<String> {
    let name = call.required("consumer", Call::text)?;
    if name.starts_with(CONSUMER_PREFIX) {
        bail!(InvalidInput, "consumer names that start with '{CONSUMER_PREFIX}' are reserved for materialized views");
    }
    Ok(name)
}

fn consumed(call: &Call) -> Result<(TableRef, Scan)> {
    let table = call.table()?;
    let consumer = consumer(call)?;
    let rows = table.lake.txn.consumers().consume(&table.def, &consumer, call.flag("resync", false))?;
    Ok((table, rows))
}

fn changes(call: &Call) -> Result<Bound> {
    let (table, rows) = window(call)?;
    let (from, to) = (call.required("from", Call::int)?, call.required("to", Call::int)?);
    label_changes(&table, &rows, &format!("{from}, {to}"))
}

fn consume(call: &Call) -> Result<Bound> {
    let (table, rows) = consumed(call)?;
    let consumer = literal(&call.required("consumer", Call::text)?);
    label_changes(&table, &rows, &format!("{consumer}, resync := {}", call.flag("resync", false)))
}

/// The feed's query. A deleted row is an update's preimage if its snapshot wrote the same row id again.
fn label_changes(table: &TableRef, rows: &Scan, arguments: &str) -> Result<Bound> {
    let source = format!("system.main.hog_change_rows({}, {arguments})", literal(&table.sql_name()));
    let has_updates = rows.files(&Predicate::True)?.iter().any(|file| file.change == Some(ChangeKind::UpdatePostimage));
    let (change_type, join) = if has_updates {
        let updated =
            format!("SELECT {SNAPSHOT} AS snapshot, {ROW_ID} AS id FROM {source} WHERE {CHANGE} = 'update_postimage'");
        (
            format!("CASE WHEN r.{CHANGE} = 'delete' AND u.id IS NOT NULL THEN 'update_preimage' ELSE r.{CHANGE} END"),
            format!(" LEFT JOIN ({updated}) u ON u.snapshot = r.{SNAPSHOT} AND u.id = r.{ROW_ID}"),
        )
    } else {
        (format!("r.{CHANGE}"), String::new())
    };
    Ok(Bound::Query(format!(
        "SELECT r.{SNAPSHOT} AS snapshot_id, r.{ROW_ID} AS rowid, {change_type} AS change_type, r.* FROM {source} r{join}"
    )))
}

fn commit_offset(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let consumer = consumer(call)?;
    let snapshot = call.required("committed_snapshot", Call::int)?;
    let columns = &[("consumer", "VARCHAR"), ("table_name", "VARCHAR"), ("committed_snapshot", "BIGINT")];
    Ok(Bound::action(&table.lake.clone(), columns, move |_| {
        table.lake.txn.consumers().commit_offset(&table.def, &consumer, snapshot)?;
        Ok(vec![row![&*consumer, &*table.def.name, snapshot]])
    }))
}

const OFFSET_COLUMNS: Typed = &[
    ("consumer", "VARCHAR"),
    ("table_name", "VARCHAR"),
    ("table_uuid", "UUID"),
    ("committed_snapshot", "BIGINT"),
    ("lag", "BIGINT"),
    ("schema_name", "VARCHAR"),
];

fn offset_rows(offsets: Vec<ConsumerOffset>) -> Vec<Row> {
    let to_row = |offset: ConsumerOffset| {
        let (schema, table) = offset.table.unzip();
        row![offset.consumer, table, offset.table_uuid, offset.snapshot, offset.lag, schema]
    };
    offsets.into_iter().filter(|offset| !offset.consumer.starts_with(CONSUMER_PREFIX)).map(to_row).collect()
}

fn offsets(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::listing(OFFSET_COLUMNS, move |_| lake.txn.consumers().offsets().map(offset_rows)))
}

fn drop_consumer(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let consumer = consumer(call)?;
    Ok(Bound::action(&lake.clone(), OFFSET_COLUMNS, move |_| {
        lake.txn.consumers().drop_consumer(&consumer).map(offset_rows)
    }))
}
