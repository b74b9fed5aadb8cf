//! Comparing rows by their keys, in SQL on a private connection.

mod pairing;
mod ranking;
mod staging;
mod uniqueness;

use std::sync::{Arc, Weak};

pub use ranking::losers;

use super::sql::{POSITION, ROW_ID};
use super::{Engine, Staged};
use crate::error::Result;
use crate::format::{FieldId, TableDef};
use crate::interrupt;
use crate::lake::{KeyEngine, Lake, Pairing, RankedRow, RowSet, Scan, ScanFile, ValueBatch};

/// Gives `lake` its [`KeyEngine`]. `engine` must belong to no connection.
pub fn serve(lake: &Arc<Lake>, engine: Arc<dyn Engine>) {
    lake.set_key_engine(Box::new(SqlKeys { engine, lake: Arc::downgrade(lake) }));
}

struct SqlKeys {
    engine: Arc<dyn Engine>,
    lake: Weak<Lake>,
}

impl SqlKeys {
    fn scan(&self, table: &Arc<TableDef>, files: Vec<ScanFile>) -> Result<Scan> {
        Ok(Scan::of_files(self.lake.upgrade().ok_or_else(interrupt::error)?, table.clone(), files))
    }
}

impl KeyEngine for SqlKeys {
    fn losers(&self, table: &Arc<TableDef>, fresh: Vec<ScanFile>, distinct: Vec<ScanFile>) -> Result<RowSet> {
        losers(&mut *self.engine.connect()?, self.scan(table, fresh)?, self.scan(table, distinct)?, &|_, _| ())
    }

    fn sharing_keys(&self, table: &Arc<TableDef>, rows: Vec<ScanFile>, others: Vec<ScanFile>) -> Result<RowSet> {
        ranking::sharing_keys(&mut *self.engine.connect()?, self.scan(table, rows)?, self.scan(table, others)?)
    }

    fn rank_by_key(
        &self,
        table: &Arc<TableDef>,
        changed: Vec<ScanFile>,
        others: Vec<ScanFile>,
        each_key: &mut dyn FnMut(&[RankedRow]),
    ) -> Result<()> {
        let (changed, others) = (self.scan(table, changed)?, self.scan(table, others)?);
        ranking::rank_by_key(&mut *self.engine.connect()?, changed, others, each_key)
    }

    fn find_duplicate(
        &self,
        table: &Arc<TableDef>,
        key: &[FieldId],
        rows: Vec<ScanFile>,
        others: Vec<ScanFile>,
    ) -> Result<Option<Vec<String>>> {
        uniqueness::find_duplicate(
            &mut *self.engine.connect()?,
            key,
            self.scan(table, rows)?,
            self.scan(table, others)?,
        )
    }

    fn pair_rows(
        &self,
        table: &Arc<TableDef>,
        left: Vec<ScanFile>,
        right: Vec<ScanFile>,
        pairing: Pairing,
    ) -> Result<(RowSet, RowSet)> {
        // A scan leaves out the columns in which a materialized view keeps its state.
        let mut table = table.clone();
        Arc::make_mut(&mut table).columns.iter_mut().for_each(|column| column.hidden = false);
        let table = &table;
        pairing::pair_rows(&mut *self.engine.connect()?, self.scan(table, left)?, self.scan(table, right)?, pairing)
    }

    fn row_ids(&self, table: &Arc<TableDef>, file: ScanFile) -> Result<Vec<i64>> {
        let mut session = self.engine.connect()?;
        let rows = session.stage(Staged::Rows(self.scan(table, vec![file])?))?;
        session.query_integers(&format!("SELECT {ROW_ID} FROM {rows} ORDER BY {POSITION}"))
    }

    fn read_values(
        &self,
        table: &Arc<TableDef>,
        files: Vec<ScanFile>,
        columns: &[FieldId],
        each_batch: &mut dyn FnMut(&ValueBatch),
    ) -> Result<()> {
        if files.is_empty() { Ok(()) } else { self.engine.read_values(self.scan(table, files)?, columns, each_batch) }
    }
}
