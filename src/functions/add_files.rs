//! `hog_add_files`.

use super::listings::{PARTITION, partition_value};
use super::{Bound, Call, Function, file_lists};
use crate::derived::materialized::storage;
use crate::engine::{Value, added_rows};
use crate::error::Result;
use crate::format::Field;
use crate::lake::{Adding, Offered, Source};
use crate::{bail, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_add_files",
    description: "Adds existing Parquet files, or folders of them, to a table atomically, without copying them. It skips files that were \
                  added before.",
    example: "CALL hog_add_files('lake.events', 'exports/*.parquet')",
    signatures: &[&[("name", "VARCHAR"), ("files", "VARCHAR")], &[("name", "VARCHAR"), ("files", "VARCHAR[]")]],
    named: &[("defer_stats", "BOOLEAN")],
    bind: add_files,
}];

/// How much of the progress bar the reading of footers takes.
const FOOTERS_SHARE: f64 = 0.8;

fn add_files(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    storage::refuse_direct_write(&table.def)?;
    let Some(patterns) = call.texts("files") else {
        bail!(Binder, "hog_add_files needs paths, folders or globs, not NULL")
    };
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
        let cast = |field: &Field, text: &str| engine.cast_text(field, text);
        let progress = |done| engine.report_progress(done * FOOTERS_SHARE, 0.0);
        let how = Adding { source: Source::Hive(&cast), defer_stats, progress: &progress };
        let paths = file_lists::expand(&*engine.storage(), &patterns)?;
        for offered in table.lake.txn.importer().add_files(&table.def, &paths, how)? {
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
