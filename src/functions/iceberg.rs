//! Iceberg exports.

use super::{Bound, Call, Function, LAKE, NAME, WHEN};
use crate::catalog::pins::PinKind;
use crate::engine::Value;
use crate::error::Result;
use crate::{iceberg, row};
use crate::{iceberg::exports, versions};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_export_iceberg",
        description: "Writes Iceberg metadata over a table's own files, so that other engines can read it. It copies no data.",
        example: "CALL hog_export_iceberg('lake.events')",
        signatures: NAME,
        named: WHEN,
        bind: export,
    },
    Function {
        name: "hog_exports",
        description: "The Iceberg exports of a lake. Each keeps its files until it is dropped.",
        example: "FROM hog_exports('lake')",
        signatures: LAKE,
        named: &[],
        bind: exports,
    },
    Function {
        name: "hog_drop_export",
        description: "Removes an Iceberg export's metadata, and lets expiry and cleanup remove the files that only it kept.",
        example: "CALL hog_drop_export('lake', 'my_lake/data/iceberg/main/events/7-id/metadata/v1.metadata.json')",
        signatures: &[&[("lake", "VARCHAR"), ("metadata_location", "VARCHAR")]],
        named: &[],
        bind: drop_export,
    },
];

fn export(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let columns = &[
        ("metadata_location", "VARCHAR"),
        ("format_version", "INTEGER"),
        ("snapshot_id", "BIGINT"),
        ("data_files", "BIGINT"),
        ("deletion_vectors", "BIGINT"),
    ];
    // It commits by itself, so it does not count as the transaction's one database to write to.
    Ok(Bound::inspection(columns, move |engine| {
        let made = iceberg::export(engine, &table)?;
        let version = i32::from(made.format_version);
        Ok(vec![row![made.metadata_location, version, made.snapshot, made.data_files, made.deletion_vectors]])
    }))
}

fn exports(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("metadata_location", "VARCHAR"),
        ("schema_name", "VARCHAR"),
        ("table_name", "VARCHAR"),
        ("snapshot_id", "BIGINT"),
        ("created_at", "TIMESTAMPTZ"),
        ("retained_bytes", "BIGINT"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let rows = versions::list(&lake, PinKind::Export)?.into_iter().map(|(pin, bytes)| {
            let location = lake.lake().absolute_path(&pin.name);
            let (schema, table) = exports::names_of(lake.lake(), &location).unzip();
            row![&*location, schema, table, pin.snapshot, Value::Time(pin.created_at), bytes]
        });
        Ok(rows.collect())
    }))
}

fn drop_export(call: &Call) -> Result<Bound> {
    let (lake, location) = (call.lake()?, call.required("metadata_location", Call::text)?);
    Ok(Bound::inspection(&[("metadata_location", "VARCHAR"), ("files_removed", "BIGINT")], move |engine| {
        Ok(vec![row![&*location, exports::drop_export(engine, &lake, &location)?]])
    }))
}
