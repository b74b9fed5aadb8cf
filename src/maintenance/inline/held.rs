//! Merging the small files that one transaction has written, just before it commits.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::sql::ROW_ID;
use crate::engine::{Attached, Engine, FileSink, Staged};
use crate::error::Result;
use crate::format::{Purpose, TableDef};
use crate::lake::{Scan, ScanFile, WrittenFile};

struct Merged {
    keeps_row_ids: bool,
    files: Mutex<Vec<WrittenFile>>,
}

impl FileSink for Merged {
    fn purpose(&self) -> Purpose {
        Purpose::Statement
    }

    fn keeps_row_ids(&self) -> bool {
        self.keeps_row_ids
    }

    fn may_hold(&self) -> bool {
        true
    }

    fn before_storing(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn written(&self, files: Vec<WrittenFile>) -> Result<()> {
        self.files.lock().extend(files);
        Ok(())
    }
}

/// Files that cannot be merged are committed as they are.
pub fn merge_held(engine: &dyn Engine, lake: &Attached) {
    for (table, inputs) in lake.txn.output().sets_to_merge() {
        let _ = lake.txn.atomically(|| merge(engine, lake, &table, &inputs));
    }
}

fn merge(engine: &dyn Engine, lake: &Attached, table: &Arc<TableDef>, inputs: &[ScanFile]) -> Result<()> {
    let keeps_row_ids = inputs.iter().any(|file| file.explicit_row_ids);
    let (merged, mut session) = (Arc::new(Merged { keeps_row_ids, files: Mutex::default() }), engine.pin(lake)?);
    let source = session.stage(Staged::Rows(Scan::of_files(lake.lake().clone(), table.clone(), inputs.to_vec())))?;
    let sink = session.stage(Staged::Files(table.clone(), merged.clone()))?;
    let row_id = if keeps_row_ids { format!(", {ROW_ID}") } else { String::new() };
    session.execute(&format!("INSERT INTO {sink} SELECT *{row_id} FROM {source} ORDER BY {ROW_ID}"))?;
    let outputs = std::mem::take(&mut *merged.files.lock());
    lake.txn.output().replace(table, inputs, outputs)
}
