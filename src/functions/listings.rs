//! What a lake holds: its snapshots, tables, partitions and files.

use std::collections::{BTreeMap, HashMap};

use super::{Bound, Call, Function, LAKE, NAME, WHEN};
use crate::catalog::inline;
use crate::derived::materialized::storage;
use crate::engine::Value;
use crate::error::{ErrorKind, Result};
use crate::format::{Predicate, TableDef};
use crate::lake::{Partition, ScanFile, SnapshotInfo, TableSummary, urls};
use crate::row;

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_snapshots",
        description: "The retained snapshots of a lake, and what each one changed.",
        example: "FROM hog_snapshots('lake')",
        signatures: LAKE,
        named: &[],
        bind: snapshots,
    },
    Function {
        name: "hog_current_snapshot",
        description: "The snapshot that this transaction reads.",
        example: "FROM hog_current_snapshot('lake')",
        signatures: LAKE,
        named: &[],
        bind: current_snapshot,
    },
    Function {
        name: "hog_tables",
        description: "The tables of a lake, with their live rows, files and bytes.",
        example: "FROM hog_tables('lake')",
        signatures: LAKE,
        named: &[],
        bind: tables,
    },
    Function {
        name: "hog_partitions",
        description: "The partitions of a table, with their live rows, files and bytes.",
        example: "FROM hog_partitions('lake.events')",
        signatures: NAME,
        named: &[],
        bind: partitions,
    },
    Function {
        name: "hog_files",
        description: "The data files of a table, now or at a snapshot.",
        example: "FROM hog_files('lake.events', snapshot := 3)",
        signatures: NAME,
        named: WHEN,
        bind: files,
    },
];

/// The SQL type of [`partition_value`].
pub const PARTITION: &str = "MAP(VARCHAR, VARCHAR)";

/// A partition as results show it: from each transform, as PARTITIONED BY spells it, to its value.
pub fn partition_value(table: &TableDef, partition: Option<&Partition>) -> Value {
    let Some(partition) = partition else { return Value::Null };
    let keys = partition.spec.fields.iter().map(|field| field.transform.to_sql(table.label_of(field.source)));
    let mut entries: Vec<(String, Value)> = Vec::new();
    for (key, value) in keys.zip(&partition.values) {
        if entries.iter().all(|(known, _)| *known != key) {
            entries.push((key, value.as_deref().into()));
        }
    }
    Value::Map(entries)
}

fn snapshots(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("snapshot_id", "BIGINT"),
        ("snapshot_time", "TIMESTAMPTZ"),
        ("schema_version", "BIGINT"),
        ("author", "VARCHAR"),
        ("message", "VARCHAR"),
        ("changes", "MAP(VARCHAR, VARCHAR[])"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let to_row = |snapshot: SnapshotInfo| {
            let mut changes: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for (kind, object) in snapshot.changes.into_iter().filter(|(_, object)| is_shown(object)) {
                changes.entry(kind).or_default().push(object);
            }
            let changes = Value::Map(changes.into_iter().map(|(kind, objects)| (kind, objects.into())).collect());
            let SnapshotInfo { id, time, schema_version, author, message, .. } = snapshot;
            row![id, Value::Time(time), schema_version, author, message, changes]
        };
        Ok(lake.txn.listings().snapshots()?.into_iter().map(to_row).collect())
    }))
}

fn is_shown(object: &str) -> bool {
    object.split_once('.').is_none_or(|(_, name)| !storage::is_hidden_name(name))
}

fn current_snapshot(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::listing(&[("snapshot_id", "BIGINT")], move |_| Ok(vec![row![lake.txn.snapshot()?]])))
}

fn tables(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("schema_name", "VARCHAR"),
        ("table_name", "VARCHAR"),
        ("row_count", "BIGINT"),
        ("file_count", "BIGINT"),
        ("size_bytes", "BIGINT"),
        ("table_uuid", "UUID"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let to_row = |TableSummary { namespace, table, totals }| {
            let rows = match table.dedup().map(|_| lake.txn.scan(&table, None)?.row_count()) {
                // One table with a lost file must not keep the others from being listed.
                Some(Err(cause)) if matches!(cause.kind, ErrorKind::Io | ErrorKind::InvalidInput) => None,
                counted => Some(counted.unwrap_or(Ok(totals.row_count))?),
            };
            Ok(row![namespace, &*table.name, rows, totals.file_count, totals.size_bytes, table.uuid])
        };
        let summaries = lake.txn.listings().table_summaries()?.into_iter();
        summaries.filter(|summary| !summary.table.kind.is_hidden()).map(to_row).collect()
    }))
}

fn partitions(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let columns =
        &[("partition", PARTITION), ("row_count", "BIGINT"), ("file_count", "BIGINT"), ("size_bytes", "BIGINT")];
    Ok(Bound::listing(columns, move |_| {
        let rows = table.scan()?.partitions()?.into_iter().map(|summary| {
            let partition = partition_value(&table.def, summary.partition.as_deref());
            row![partition, summary.totals.row_count, summary.totals.file_count, summary.totals.size_bytes]
        });
        Ok(rows.collect())
    }))
}

fn files(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let columns = &[
        ("path", "VARCHAR"),
        ("record_count", "BIGINT"),
        ("file_size_bytes", "BIGINT"),
        ("delete_count", "BIGINT"),
        ("partition", PARTITION),
        ("stats_state", "VARCHAR"),
        ("inline", "BOOLEAN"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let (files, catalog) = (table.scan()?.stored().files(&Predicate::True)?, table.lake.lake().catalog());
        // A flush makes no snapshot, so a cached file list does not learn of it.
        let listed = files.iter().filter(|file| !file.is_stored()).map(|file| file.stored_path().to_owned());
        let inline: HashMap<_, _> = catalog.read(inline::among(catalog, listed.collect()))?.into_iter().collect();
        let to_row = |file: ScanFile| {
            let partition = partition_value(&table.def, file.partition.as_deref());
            row![
                urls::redact(&file.path),
                file.record_count,
                file.size,
                file.delete_count,
                partition,
                file.stats_state.name(),
                file.is_held() || inline.contains_key(file.stored_path())
            ]
        };
        Ok(files.into_iter().map(to_row).collect())
    }))
}
