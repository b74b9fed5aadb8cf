//! DuckDB as the [`Engine`] of the upper layers.

use std::sync::Arc;

use cxx::{SharedPtr, UniquePtr};

use super::arrow::ResultRows;
use super::catalog::Txn;
use super::column_values::ColumnValues;
use super::ffi::{self, Host, KeyedBatch, NamedDatum, Pinned};
use super::scan::Source;
use super::storage::DuckStorage;
use super::values::from_pairs;
use super::{statements, views};
use crate::engine::terms::Selection;
use crate::engine::tokens::Token;
use crate::engine::{
    Attached, Batch, Binding, Database, Engine, Object, Outline, ResultColumn, Row, Select, Session, Staged, Value,
};
use crate::error::Result;
use crate::format::ColumnData::Ints;
use crate::format::{ColumnView, Constraint, Field, FieldId, SnapshotId};
use crate::interrupt::{Interrupt, Wait};
use crate::lake::{AttachOptions, CommitInfo, Scan, Storage, ValueBatch};
use crate::{bail, error, service};

// SAFETY: a host's own state is atomic, and it uses its connection only as DuckDB's worker threads do during a query.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

// SAFETY: a watch holds a weak pointer that never changes, and uses one atomic flag through it.
unsafe impl Send for ffi::Watch {}
// SAFETY: as above.
unsafe impl Sync for ffi::Watch {}

impl Host {
    pub fn interrupt(&self) -> Interrupt {
        let watch = self.watch();
        let same = watch.clone();
        Interrupt::of_statement(move || watch.interrupted(), move || same.interrupt())
    }
}

pub fn start_wait() -> Box<Wait> {
    Box::new(Wait::start())
}

// SAFETY: a batch never changes once it is made, and owns all its memory.
unsafe impl Send for ffi::Batch {}
// SAFETY: as above.
unsafe impl Sync for ffi::Batch {}

/// DuckDB's rows behind `batch`.
pub fn host_batch(batch: &Batch) -> SharedPtr<ffi::Batch> {
    batch.contents.downcast_ref().cloned().unwrap_or_else(SharedPtr::null)
}

fn from_host(KeyedBatch { key, batch }: KeyedBatch) -> (i64, Batch) {
    (key, Batch { bytes: batch.bytes(), contents: Arc::new(batch) })
}

fn result_columns(columns: Vec<ffi::Column>) -> Vec<ResultColumn> {
    columns
        .into_iter()
        .map(|it| ResultColumn { field: it.to_field(), name: it.name, sql_type: it.shown.text })
        .collect()
}

/// A host that is borrowed for one call, or shared with background work.
trait AsHost: Send + Sync {
    fn host(&self) -> &Host;
}

impl AsHost for Host {
    fn host(&self) -> &Host {
        self
    }
}

impl AsHost for SharedPtr<Host> {
    fn host(&self) -> &Host {
        self
    }
}

impl<H: AsHost> Engine for H {
    fn attached(&self, name: &str) -> Result<Option<Attached>> {
        Ok(if self.host().is_lake(name)? { Some(self.host().transaction(name)?.lake) } else { None })
    }

    fn search_path(&self) -> Result<Vec<(String, String)>> {
        Ok(from_pairs(&self.host().search_path()?))
    }

    fn set_default_database(&self, lake: &Attached) -> Result<()> {
        Ok(self.host().set_default_database(&lake.name)?)
    }

    fn setting(&self, name: &str) -> Result<Value> {
        Ok(self.host().setting(name)?.to_value())
    }

    fn user_functions(&self) -> Result<Vec<String>> {
        Ok(self.host().user_functions()?)
    }

    fn fill_secret(&self, options: &mut AttachOptions) -> Result<()> {
        let Some(name) = &options.secret_name else { return Ok(()) };
        if !self.host().has_secret(name)? {
            bail!(
                Binder,
                "there is no secret \"{name}\" of type hoglake; create it with CREATE SECRET (TYPE hoglake, HOST '...', \
                 USER '...', PASSWORD '...')"
            );
        }
        self.host().secret(name)?.iter().try_for_each(|field| options.secret.set(&field.name, &field.value))
    }

    fn commit(&self, lake: &Attached) -> Result<Option<SnapshotId>> {
        service::commit(self, lake)
    }

    fn autocommit(&self) -> bool {
        self.host().autocommit()
    }

    fn hold_commit_info(&self, lake: &Attached, info: CommitInfo) -> Result<()> {
        self.host().held()?.hold(lake, info);
        Ok(())
    }

    fn pin(&self, lake: &Attached) -> Result<Box<dyn Session + '_>> {
        let txn = Txn::pinned(lake.clone());
        Ok(Box::new(PinnedSession { connection: self.host().pin(txn.share())?, txn: Some(txn) }))
    }

    fn connect(&self) -> Result<Box<dyn Session + '_>> {
        Ok(Box::new(PinnedSession { connection: self.host().connect()?, txn: None }))
    }

    fn read_values(&self, rows: Scan, columns: &[FieldId], each_batch: &mut dyn FnMut(&ValueBatch)) -> Result<()> {
        let place = |id: &FieldId| rows.table().columns.iter().filter(|it| !it.hidden).position(|it| it.id == *id);
        let places = columns.iter().map(place).collect::<Option<Vec<_>>>();
        let places =
            places.ok_or_else(|| error!(Binder, "\"{}\" is missing a column of its key", rows.table().name))?;
        let (mut cursor, mut wait) = (self.host().read_values(&Source::new(rows), &places)?, Wait::start());
        loop {
            wait.check()?;
            let mut values = ColumnValues::default();
            cursor.pin_mut().next(&mut values)?;
            match values.views().as_slice() {
                [columns @ .., ColumnView { data: Ints(files), .. }, ColumnView { data: Ints(positions), .. }] => {
                    each_batch(&ValueBatch { files, positions, columns });
                }
                _ => return Ok(()),
            }
        }
    }

    fn parse_constraints(&self, sql: &str, query: &str) -> Result<Vec<Constraint<String>>> {
        self.host().parse_constraints(sql, query)?.iter().map(ffi::Rule::to_constraint).collect()
    }

    fn list_database(&self, name: &str, target: &str) -> Result<Database> {
        let ffi::ListedDatabase { kind, objects } = self.host().list_database(name, target)?;
        let object = |ffi::ListedObject { schema, name, kind, sql, stored_columns, comments }| Object {
            schema,
            name,
            kind,
            sql,
            stored_columns,
            comments: from_pairs(&comments),
        };
        Ok(Database { kind, objects: objects.into_iter().map(object).collect() })
    }

    fn cast_text(&self, field: &Field, text: &str) -> Result<Option<String>> {
        let cast = self.host().cast_text(&field.into(), text)?;
        Ok(cast.present.then_some(cast.text))
    }

    fn background(&self) -> Arc<dyn Engine> {
        Arc::new(self.host().detach())
    }

    fn outline(&self, sql: &str) -> Result<Outline> {
        views::outline(sql)
    }

    fn tokenize(&self, sql: &str) -> Result<Vec<Token>> {
        statements::tokenize(sql)
    }

    fn describe(&self, sql: &str) -> Result<Vec<ResultColumn>> {
        Ok(result_columns(self.host().describe(sql)?))
    }

    fn bind(&self, lake: &Attached, select: &Select) -> Result<Binding> {
        views::bind(self.host(), lake, select)
    }

    fn storage(&self) -> Arc<dyn Storage> {
        Arc::new(DuckStorage(self.host().files()))
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.host().interrupted() {
            bail!(Interrupted, "Interrupted!");
        }
        Ok(())
    }

    fn report_progress(&self, done: f64, step: f64) {
        self.host().report_progress(done, step);
    }
}

struct PinnedSession {
    connection: UniquePtr<Pinned>,
    /// `None` on a connection that joins no transaction.
    txn: Option<Txn>,
}

impl Session for PinnedSession {
    fn query(&mut self, sql: &str, parameters: &[(&str, Value)]) -> Result<Vec<Row>> {
        let named =
            |(name, value): &(&str, Value)| NamedDatum { name: (*name).to_owned(), value: value.clone().into() };
        let parameters: Vec<_> = parameters.iter().map(named).collect();
        let mut rows = ResultRows::default();
        let mut run = || Ok(self.connection.query(sql, &parameters, &mut rows)?);
        match &self.txn {
            Some(txn) => txn.lake.txn.atomically(run)?,
            None => run()?,
        }
        Ok(rows.0)
    }

    fn query_integers(&mut self, sql: &str) -> Result<Vec<i64>> {
        Ok(self.connection.query_integers(sql)?)
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<ResultColumn>> {
        Ok(result_columns(self.connection.describe(sql)?))
    }

    fn outline(&self, sql: &str) -> Result<Outline> {
        views::outline(sql)
    }

    fn selection(&mut self, sql: &str) -> Result<Option<Selection>> {
        super::fresh_reads::selection(&self.connection, sql)
    }

    fn read_in_real_time(&mut self) {
        self.txn.iter().for_each(Txn::read_in_real_time);
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        Ok(self.connection.set(name, value)?)
    }

    fn user_functions(&mut self) -> Result<Vec<String>> {
        Ok(self.connection.user_functions()?)
    }

    fn collect(&mut self, sql: &str) -> Result<Batch> {
        let only = self.connection.collect(sql, false)?.pop();
        only.map(|batch| from_host(batch).1).ok_or_else(|| error!(Io, "an internal query returned no result"))
    }

    fn collect_runs(&mut self, sql: &str) -> Result<Vec<(i64, Batch)>> {
        Ok(self.connection.collect(sql, true)?.into_iter().map(from_host).collect())
    }

    fn stage_batches(&mut self, batches: &[Batch]) -> Result<String> {
        let batches: Vec<_> = batches.iter().map(|batch| KeyedBatch { key: 0, batch: host_batch(batch) }).collect();
        Ok(self.connection.stage_batches(&batches)?)
    }

    fn stage(&mut self, staged: Staged) -> Result<String> {
        match (&self.txn, staged) {
            (Some(txn), staged) => Ok(txn.stage(staged)),
            (None, Staged::Rows(scan)) => Ok(self.connection.stage_rows(&Source::new(scan))?),
            (None, Staged::Files(..)) => bail!(Unsupported, "writing files takes a transaction"),
        }
    }
}
