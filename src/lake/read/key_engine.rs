//! Questions about the values in a table's files, which only the host can answer.

use std::sync::Arc;

use super::scan_file::{RowSet, ScanFile};
use crate::error::Result;
use crate::format::{ColumnView, FieldId, FileId, SnapshotId, TableDef};

/// Compares rows by their keys. It may be called from within a scan or a commit, and uses no transaction.
pub trait KeyEngine: Send + Sync {
    /// The rows that lose to another row of `fresh` or `distinct`. No two rows of `distinct` may share a key.
    fn losers(&self, table: &Arc<TableDef>, fresh: Vec<ScanFile>, distinct: Vec<ScanFile>) -> Result<RowSet>;

    /// Those of `rows` that have the dedup key of one of `others`.
    fn sharing_keys(&self, table: &Arc<TableDef>, rows: Vec<ScanFile>, others: Vec<ScanFile>) -> Result<RowSet>;

    /// Calls `each_key` for each dedup key in `changed`, with its rows there and in `others`, lowest rank first.
    fn rank_by_key(
        &self,
        table: &Arc<TableDef>,
        changed: Vec<ScanFile>,
        others: Vec<ScanFile>,
        each_key: &mut dyn FnMut(&[RankedRow]),
    ) -> Result<()>;

    /// A value of `key` without NULL, as text, that a row of `rows` shares with another of them or with one of `others`.
    fn find_duplicate(
        &self,
        table: &Arc<TableDef>,
        key: &[FieldId],
        rows: Vec<ScanFile>,
        others: Vec<ScanFile>,
    ) -> Result<Option<Vec<String>>>;

    /// The rows of `left` and of `right` that have a partner on the other side. Each side lists a file once at most.
    fn pair_rows(
        &self,
        table: &Arc<TableDef>,
        left: Vec<ScanFile>,
        right: Vec<ScanFile>,
        pairing: Pairing,
    ) -> Result<(RowSet, RowSet)>;

    /// The ids of the rows of `file`, by position.
    fn row_ids(&self, table: &Arc<TableDef>, file: ScanFile) -> Result<Vec<i64>>;

    /// Reads some top-level scalar columns on this thread.
    fn read_values(
        &self,
        table: &Arc<TableDef>,
        files: Vec<ScanFile>,
        columns: &[FieldId],
        each_batch: &mut dyn FnMut(&ValueBatch),
    ) -> Result<()>;
}

/// When two rows are partners. They must always have the same id.
#[derive(Debug, Clone, Copy)]
pub struct Pairing {
    pub ids_below: i64,
    pub values: Values,
}

/// A column is given by its position.
#[derive(Debug, Clone, Copy)]
pub enum Values {
    Any,
    Differ,
    DifferIn(usize),
    EqualIn(usize),
}

/// Some rows, and where they are.
pub struct ValueBatch<'a> {
    pub files: &'a [i64],
    pub positions: &'a [i64],
    pub columns: &'a [ColumnView<'a>],
}

#[derive(Debug, Clone, Copy)]
pub struct RankedRow {
    /// Equal for versions of one row with the same `dedup_order`.
    pub rank: i64,
    pub row_id: i64,
    pub file: FileId,
    pub position: u64,
    /// For a row of a change feed: its snapshot, and whether that deleted it.
    pub change: Option<(SnapshotId, bool)>,
}
