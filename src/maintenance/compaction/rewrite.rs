//! Copying the live rows of some files into new ones.

use std::sync::Arc;

use parking_lot::Mutex;

use super::settlement::Settlement;
use crate::engine::sql::ROW_ID;
use crate::engine::{Attached, Engine, FileSink, Staged};
use crate::error::Result;
use crate::format::TableDef;
use crate::lake::{Partition, Scan, ScanFile, Transaction, WrittenFile};

struct Outputs {
    txn: Arc<Transaction>,
    table: Arc<TableDef>,
    settlement: Arc<Settlement>,
    files: Mutex<Vec<WrittenFile>>,
}

impl FileSink for Outputs {
    fn new_path(&self) -> Result<String> {
        let path = self.txn.new_file_path(&self.table)?;
        self.settlement.open_ticket(&path)?;
        Ok(path)
    }

    fn written(&self, files: Vec<WrittenFile>) -> Result<()> {
        self.files.lock().extend(files);
        Ok(())
    }
}

/// Writes the rows of `inputs` under the live schema. They all belong to `partition`; without one, they are split by
/// the table's spec. A table with no sort order keeps its scan order, which takes no sort and so little memory.
pub(super) fn copy_rows(
    engine: &dyn Engine,
    lake: &Attached,
    table: &Arc<TableDef>,
    inputs: &[ScanFile],
    partition: Option<&Partition>,
    settlement: &Arc<Settlement>,
) -> Result<Vec<WrittenFile>> {
    if inputs.iter().all(|file| file.row_count() == 0) {
        return Ok(Vec::new());
    }
    // Rows of a known partition need not be sorted by partition.
    let layout = match partition {
        Some(_) => Arc::new(TableDef { partition: None, ..TableDef::clone(table) }),
        None => table.clone(),
    };
    let (txn, settlement) = (lake.txn.clone(), settlement.clone());
    let outputs = Arc::new(Outputs { txn, table: table.clone(), settlement, files: Mutex::default() });
    let mut session = engine.pin(lake)?;
    let source = session.stage(Staged::Rows(Scan::of_files(lake.lake().clone(), table.clone(), inputs.to_vec())))?;
    let sink = session.stage(Staged::Files(layout, outputs.clone()))?;
    session.execute(&format!("INSERT INTO {sink} SELECT *, {ROW_ID} FROM {source}"))?;

    let mut files = std::mem::take(&mut *outputs.files.lock());
    if let Some(partition) = partition {
        files.iter_mut().for_each(|file| file.partition = Some(partition.values.clone()));
    }
    Ok(files)
}
