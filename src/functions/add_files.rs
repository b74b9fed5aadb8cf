//! `hog_add_files`.

use super::listings::{PARTITION, partition_value};
use super::{Bound, Call, Function, added_rows};
use crate::derived::materialized::storage;
use crate::engine::{Engine, Value};
use crate::error::Result;
use crate::lake::{Offered, urls};
use crate::{bail, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_add_files",
    description: "Adds existing Parquet files to a table atomically, without copying them. It skips files that were \
                  added before.",
    example: "CALL hog_add_files('lake.events', 'exports/*.parquet')",
    signatures: &[&[("name", "VARCHAR"), ("files", "VARCHAR")], &[("name", "VARCHAR"), ("files", "VARCHAR[]")]],
    named: &[("defer_stats", "BOOLEAN")],
    bind: add_files,
}];

fn add_files(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    storage::refuse_direct_write(&table.def)?;
    let Some(patterns) = call.texts("files") else { bail!(Binder, "hog_add_files needs paths or globs, not NULL") };
    let defer_stats = call.flag("defer_stats", false);
    let columns = &[
        ("path", "VARCHAR"),
        ("record_count", "BIGINT"),
        ("file_size_bytes", "BIGINT"),
        ("partition", PARTITION),
        ("stats_state", "VARCHAR"),
        ("status", "VARCHAR"),
    ];
    Ok(Bound::action(&table.lake.clone(), columns, move |engine| {
        let (mut rows, mut added) = (Vec::new(), Vec::new());
        for offered in table.lake.txn.importer().add_files(&table.def, &expand(engine, &patterns)?, defer_stats)? {
            match offered {
                Offered::Added(file) => {
                    let (path, partition) = (file.path.clone(), partition_value(&table.def, file.partition.as_deref()));
                    rows.push(row![path, file.record_count, file.size, partition, file.stats_state.name(), "added"]);
                    added.push(file);
                }
                Offered::Skipped(path) => {
                    rows.push(row![path, Value::Null, Value::Null, Value::Null, Value::Null, "skipped"])
                }
            }
        }
        added_rows::check(engine, &table, &added)?;
        Ok(rows)
    }))
}

/// The paths in list order, each glob's by name.
fn expand(engine: &dyn Engine, patterns: &[String]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        urls::refuse_credentials(pattern)?;
        if !pattern.contains(['*', '?', '[']) {
            paths.push(pattern.clone());
            continue;
        }
        let mut matches: Vec<_> = engine.storage().glob(pattern)?.into_iter().map(|file| file.path).collect();
        if matches.is_empty() {
            bail!(Io, "no file matches {pattern}");
        }
        matches.sort_unstable();
        paths.extend(matches);
    }
    Ok(paths)
}
