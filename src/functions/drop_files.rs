//! `hog_drop_files`.

use super::{Bound, Call, Function};
use crate::derived::materialized::storage;
use crate::error::Result;
use crate::lake::urls;
use crate::row;

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_drop_files",
    description: "Drops lost or damaged data files from a table without opening them. The table loses their rows.",
    example: "CALL hog_drop_files('lake.events', 'exports/lost.parquet')",
    signatures: &[&[("name", "VARCHAR"), ("files", "VARCHAR")], &[("name", "VARCHAR"), ("files", "VARCHAR[]")]],
    named: &[],
    bind: drop_files,
}];

fn drop_files(call: &Call) -> Result<Bound> {
    let (table, paths) = (call.table()?, call.required("files", Call::texts)?);
    storage::refuse_direct_write(&table.def)?;
    Ok(Bound::action(&table.lake.clone(), &[("path", "VARCHAR"), ("rows_lost", "BIGINT")], move |_| {
        let dropped = crate::lake::drop_files(&table.lake.txn, &table.def, &paths)?;
        Ok(dropped.iter().map(|file| row![urls::redact(&file.path), file.row_count()]).collect())
    }))
}
