//! Functions that add to the caller's commit.

use super::listings::{PARTITION, partition_value};
use super::{Bound, Call, Function, LAKE};
use crate::engine::Value;
use crate::error::Result;
use crate::lake::{AddedFile, CommitInfo};
use crate::{bail, row};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_set_commit_info",
        description: "Sets the author, message or idempotency key of this connection's next commit.",
        example: "CALL hog_set_commit_info('lake', author := 'loader', message := 'March invoices')",
        signatures: LAKE,
        named: &[("author", "VARCHAR"), ("message", "VARCHAR"), ("idempotency_key", "VARCHAR"), ("payload", "VARCHAR")],
        bind: set_commit_info,
    },
    Function {
        name: "hog_add_files",
        description: "Adds existing Parquet files to a table without copying them, all or none.",
        example: "CALL hog_add_files('lake.events', 'exports/*.parquet')",
        signatures: &[&[("name", "VARCHAR"), ("files", "VARCHAR")], &[("name", "VARCHAR"), ("files", "VARCHAR[]")]],
        named: &[("defer_stats", "BOOLEAN")],
        bind: add_files,
    },
];

fn set_commit_info(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let info = CommitInfo {
        author: call.text("author"),
        message: call.text("message"),
        idempotency_key: call.text("idempotency_key"),
        payload: call.text("payload").map(String::into_bytes),
    };
    if [&info.author, &info.message].into_iter().flatten().any(|text| text.contains('\0')) {
        bail!(InvalidInput, "a commit's author and message cannot hold a NUL character");
    }
    let columns = &[("author", "VARCHAR"), ("message", "VARCHAR"), ("idempotency_key", "VARCHAR")];
    Ok(Bound::listing(columns, move |engine| {
        lake.lake().ensure_writable()?;
        if engine.autocommit() {
            engine.hold_commit_info(&lake, info.clone())?;
        } else {
            lake.txn.set_commit_info(info.clone());
        }
        Ok(vec![row![info.author.as_deref(), info.message.as_deref(), info.idempotency_key.as_deref()]])
    }))
}

fn add_files(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    let patterns = match call.value("files") {
        Value::List(items) => items.iter().map(|item| item.as_text().map(str::to_owned)).collect(),
        one => one.as_text().map(|pattern| vec![pattern.to_owned()]),
    };
    let Some(patterns) = patterns else { bail!(Binder, "hog_add_files needs paths or globs, not NULL") };
    let defer_stats = call.flag("defer_stats", false);
    let columns = &[
        ("path", "VARCHAR"),
        ("record_count", "BIGINT"),
        ("file_size_bytes", "BIGINT"),
        ("partition", PARTITION),
        ("stats_state", "VARCHAR"),
    ];
    Ok(Bound::action(&table.lake.clone(), columns, move |_| {
        let to_row = |file: AddedFile| {
            let partition = partition_value(&table.def, file.partition.as_deref());
            row![file.path, file.record_count, file.size, partition, file.stats_state.name()]
        };
        Ok(table.lake.txn.add_files(&table.def, &patterns, defer_stats)?.into_iter().map(to_row).collect())
    }))
}
