//! Merging the small files that one transaction has written, just before it commits.

use std::sync::Arc;

use crate::engine::sql::ROW_ID;
use crate::engine::{Attached, Engine, Staged, write_files};
use crate::error::Result;
use crate::format::TableDef;
use crate::lake::{Scan, ScanFile};

/// Files that cannot be merged are committed as they are.
pub fn merge_held(engine: &dyn Engine, lake: &Attached) {
    for (table, inputs) in lake.txn.output().sets_to_merge() {
        let _ = lake.txn.atomically(|| merge(engine, lake, &table, &inputs));
    }
}

fn merge(engine: &dyn Engine, lake: &Attached, table: &Arc<TableDef>, inputs: &[ScanFile]) -> Result<()> {
    let keeps_row_ids = inputs.iter().any(|file| file.explicit_row_ids);
    let mut session = engine.pin(lake)?;
    let source = session.stage(Staged::Rows(Scan::of_files(lake.lake().clone(), table.clone(), inputs.to_vec())))?;
    let row_id = if keeps_row_ids { format!(", {ROW_ID}") } else { String::new() };
    let query = format!("SELECT *{row_id} FROM {source} ORDER BY {ROW_ID}");
    let outputs = write_files(&mut *session, table, &query, keeps_row_ids)?;
    lake.txn.output().replace(table, inputs, outputs)
}
