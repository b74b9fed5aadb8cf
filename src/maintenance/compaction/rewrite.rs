//! Copying the live rows of some files into new ones.

use std::sync::Arc;

use parking_lot::Mutex;

use super::hook::GroupHook;
use crate::engine::sql::ROW_ID;
use crate::engine::{Attached, Engine, FileSink, Session, Staged};
use crate::error::Result;
use crate::format::{DEFAULT_TARGET_FILE_SIZE, Purpose, SortId, SortSpec, TableDef};
use crate::lake::{Partition, Scan, ScanFile, WrittenFile};

/// An output under this share of the target size counts as one that will be merged again.
const INTERIM_SHARE: u64 = 16;

struct Outputs {
    purpose: Purpose,
    may_inline: bool,
    hook: Arc<GroupHook>,
    files: Mutex<Vec<WrittenFile>>,
}

impl FileSink for Outputs {
    fn purpose(&self) -> Purpose {
        self.purpose
    }

    fn keeps_row_ids(&self) -> bool {
        true
    }

    fn may_hold(&self) -> bool {
        self.may_inline
    }

    fn before_storing(&self, path: &str) -> Result<()> {
        self.hook.open_ticket(path)
    }

    fn written(&self, files: Vec<WrittenFile>) -> Result<()> {
        self.files.lock().extend(files);
        Ok(())
    }
}

/// Writes the rows of `inputs` under the live schema, in sort order and then by row id. They all belong to
/// `partition`; without one, they are split by the table's spec.
pub(super) fn copy_rows(
    engine: &dyn Engine,
    lake: &Attached,
    table: &Arc<TableDef>,
    inputs: &[ScanFile],
    partition: Option<&Partition>,
    (hook, may_inline): (&Arc<GroupHook>, bool),
) -> Result<Vec<WrittenFile>> {
    if inputs.iter().all(|file| file.row_count() == 0) {
        return Ok(Vec::new());
    }
    let mut session = engine.pin(lake)?;
    let source = session.stage(Staged::Rows(Scan::of_files(lake.lake().clone(), table.clone(), inputs.to_vec())))?;
    let mut layout = TableDef::clone(table);
    if partition.is_some() {
        layout.partition = None;
    }
    // Sorting takes time and memory, and most rows that need only row id order already come in it.
    if layout.partition.is_none() && layout.sort.is_none() && !comes_in_id_order(&mut *session, &source, inputs)? {
        layout.sort = Some(SortSpec { id: SortId(0), fields: Vec::new() });
    }
    let size = inputs.iter().map(|file| file.size.unsigned_abs()).fold(0, u64::saturating_add);
    let target = table.options().target_file_size.unwrap_or(DEFAULT_TARGET_FILE_SIZE);
    let purpose = if size < target / INTERIM_SHARE { Purpose::Interim } else { Purpose::Final };
    let outputs = Arc::new(Outputs { purpose, may_inline, hook: hook.clone(), files: Mutex::default() });
    let sink = session.stage(Staged::Files(Arc::new(layout), outputs.clone()))?;
    session.execute(&format!("INSERT INTO {sink} SELECT *, {ROW_ID} FROM {source}"))?;

    let mut files = std::mem::take(&mut *outputs.files.lock());
    if let Some(partition) = partition {
        files.iter_mut().for_each(|file| file.partition = Some(partition.values.clone()));
    }
    Ok(files)
}

fn comes_in_id_order(session: &mut dyn Session, source: &str, inputs: &[ScanFile]) -> Result<bool> {
    let mut query = "SELECT 1 WHERE NOT current_setting('preserve_insertion_order')".to_owned();
    if inputs.iter().any(|file| file.explicit_row_ids) {
        query += &format!(" OR EXISTS (SELECT 1 FROM {source} QUALIFY {ROW_ID} < lag({ROW_ID}) OVER ())");
    }
    Ok(session.query(&query, &[])?.is_empty())
}
