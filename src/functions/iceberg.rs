//! `hog_export_iceberg`.

use super::{Bound, Call, Function, NAME};
use crate::error::Result;
use crate::{iceberg, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_export_iceberg",
    description: "Writes Iceberg metadata over a table's own files, so that other engines can read it. It copies no data.",
    example: "CALL hog_export_iceberg('lake.events')",
    signatures: NAME,
    named: &[("snapshot", "BIGINT")],
    bind: export,
}];

fn export(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let columns = &[
        ("metadata_location", "VARCHAR"),
        ("format_version", "INTEGER"),
        ("snapshot_id", "BIGINT"),
        ("data_files", "BIGINT"),
        ("deletion_vectors", "BIGINT"),
    ];
    // It changes nothing in the catalog, so it does not count as the transaction's one database to write to.
    Ok(Bound::inspection(columns, move |engine| {
        let made = iceberg::export(engine, &table)?;
        let version = i32::from(made.format_version);
        Ok(vec![row![made.metadata_location, version, made.snapshot, made.data_files, made.deletion_vectors]])
    }))
}
