//! What the layers above the lake need from the database that hosts them. The bridge provides it for DuckDB.

pub mod added_rows;
pub mod checks;
mod database;
mod files;
pub mod keys;
mod resolve;
pub mod retype;
pub mod secrets;
mod select;
pub mod settings;
pub mod sql;
pub mod terms;
pub mod tokens;
mod value;

use std::any::Any;
use std::sync::Arc;

pub use database::{Database, Object};
pub use files::write_files;
pub use resolve::{TableRef, Target, split as split_name};
pub use select::{Binding, Mention, Outline, Select};
pub use value::{Interval, Row, Value};

use crate::error::Result;
use crate::format::{Constraint, Field, FieldId, Purpose, SnapshotId, TableDef};
use crate::lake::{AttachOptions, CommitInfo, Lake, Scan, Storage, Transaction, ValueBatch, WrittenFile};

/// A lake under the name that it is attached as, with a transaction on it.
#[derive(Clone)]
pub struct Attached {
    pub name: String,
    pub txn: Arc<Transaction>,
}

impl Attached {
    pub fn lake(&self) -> &Arc<Lake> {
        self.txn.lake()
    }

    /// The same lake with a fresh transaction, which the caller commits. Dropping it rolls back.
    #[must_use]
    pub fn begin_own(&self) -> Self {
        Self { name: self.name.clone(), txn: self.lake().begin() }
    }
}

/// The connection whose statement is running. Background work has an engine too, but one that resolves no names.
pub trait Engine: Send + Sync {
    /// The lake attached as `name`, with the caller's transaction on it. `None` for any other database.
    fn attached(&self, name: &str) -> Result<Option<Attached>>;

    /// The (database, schema) pairs in which SQL looks for an unqualified name.
    fn search_path(&self) -> Result<Vec<(String, String)>>;

    /// Makes `lake` the database that new connections start in.
    fn set_default_database(&self, lake: &Attached) -> Result<()>;

    /// NULL if there is no such setting.
    fn setting(&self, name: &str) -> Result<Value>;

    /// The functions and macros that users have made, in SQL or through a client such as Python's, including any that
    /// replace or overload a built-in one. The names are in lower case and sorted. It runs no query.
    fn user_functions(&self) -> Result<Vec<String>>;

    /// Puts the fields of the DuckDB secret that `options` names into them.
    fn fill_secret(&self, options: &mut AttachOptions) -> Result<()>;

    /// Whether the statement is a transaction of its own.
    fn autocommit(&self) -> bool;

    /// Keeps `info` for the next transaction of this connection that writes to `lake`.
    fn hold_commit_info(&self, lake: &Attached, info: CommitInfo) -> Result<()>;

    /// Commits a transaction from [`Attached::begin_own`]. The layers that do so lie below the commit pipeline, and
    /// reach it through here.
    fn commit(&self, lake: &Attached) -> Result<Option<SnapshotId>>;

    /// A private connection that reads and writes `lake` inside its transaction, with the caller's session settings.
    /// It has neither the caller's search path nor its temp tables.
    fn pin(&self, lake: &Attached) -> Result<Box<dyn Session + '_>>;

    /// A private connection that joins no transaction, for SQL on [`Staged::Rows`]. It has the global settings, and its
    /// statements end when the calling thread's work is cancelled.
    fn connect(&self) -> Result<Box<dyn Session + '_>>;

    /// See [`crate::lake::KeyEngine::read_values`].
    fn read_values(&self, rows: Scan, columns: &[FieldId], each_batch: &mut dyn FnMut(&ValueBatch)) -> Result<()>;

    /// Parses a list of constraints as CREATE TABLE takes them after its columns, which are those of `query`.
    fn parse_constraints(&self, sql: &str, query: &str) -> Result<Vec<Constraint<String>>>;

    /// The objects of any attached database, each with the SQL that would create it in the database `target`.
    fn list_database(&self, name: &str, target: &str) -> Result<Database>;

    /// Casts `text` to the type of `field` and back, whatever the settings. `None` if it is no such value.
    fn cast_text(&self, field: &Field, text: &str) -> Result<Option<String>>;

    /// Parses one SELECT.
    fn outline(&self, sql: &str) -> Result<Outline>;

    /// Without comments. There are none at all if a quote or a comment is never closed.
    fn tokenize(&self, sql: &str) -> Result<Vec<tokens::Token>>;

    /// The columns of one SELECT, bound as the caller's own statement would be.
    fn describe(&self, sql: &str) -> Result<Vec<ResultColumn>>;

    /// Binds a view's query as the transaction of `lake` sees it.
    fn bind(&self, lake: &Attached, select: &Select) -> Result<Binding>;

    fn storage(&self) -> Arc<dyn Storage>;

    /// An engine that belongs to no connection, and does not keep the database open.
    fn background(&self) -> Arc<dyn Engine>;

    /// Fails once the user has cancelled the statement. Pinned statements check by themselves.
    fn check_interrupt(&self) -> Result<()>;

    /// `done` of the work is finished, and the next pinned statement is another `step` of it. The whole is 1.
    fn report_progress(&self, done: f64, step: f64);
}

impl dyn Engine + '_ {
    pub fn open_lake(&self, location: &str, options: AttachOptions) -> Result<Arc<Lake>> {
        Lake::open(location, options, self.storage()).inspect(|lake| keys::serve(lake, self.background()))
    }
}

/// A pinned connection. Dropping it drops its temp tables.
pub trait Session {
    /// Runs one statement. `$name` takes the parameter of that name, and unused parameters are ignored.
    /// If the statement fails, it has changed nothing in the lake.
    fn query(&mut self, sql: &str, parameters: &[(&str, Value)]) -> Result<Vec<Row>>;

    /// The values of a query whose columns are all BIGINT and not NULL, row after row.
    fn query_integers(&mut self, sql: &str) -> Result<Vec<i64>>;

    /// Binds one statement without running it.
    fn describe(&mut self, sql: &str) -> Result<Vec<ResultColumn>>;

    /// Binds a SELECT that only joins, filters and computes. `None` for any other.
    fn selection(&mut self, sql: &str) -> Result<Option<terms::Selection>>;

    /// Makes real-time views give their queries' rows. Otherwise a session reads their stored ones.
    fn read_in_real_time(&mut self);

    /// As [`Engine::outline`].
    fn outline(&self, sql: &str) -> Result<Outline>;

    /// Changes a setting for this session alone. A locked configuration does not prevent it, so `name` must not come
    /// from a user or from the catalog.
    fn set(&mut self, name: &str, value: &str) -> Result<()>;

    /// As [`Engine::user_functions`].
    fn user_functions(&mut self) -> Result<Vec<String>>;

    /// Makes `staged` a table that only this session sees, and returns its name as SQL.
    fn stage(&mut self, staged: Staged) -> Result<String>;

    /// Runs a query, and leaves its result in the host's own form.
    fn collect(&mut self, sql: &str) -> Result<Batch>;

    /// The same for a query ordered by its first column, a BIGINT: one batch for each value of it.
    fn collect_runs(&mut self, sql: &str) -> Result<Vec<(i64, Batch)>>;

    /// Makes batches with the same columns, at least one, a table that only this session sees. Returns its name as SQL.
    fn stage_batches(&mut self, batches: &[Batch]) -> Result<String>;

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql, &[]).map(drop)
    }
}

/// Rows in memory, with their columns' names and types. They depend on no connection and no database.
#[derive(Clone)]
pub struct Batch {
    pub bytes: u64,
    /// Only the engine that made it knows its type.
    pub contents: Arc<dyn Any + Send + Sync>,
}

/// A column of a query's result.
#[derive(Debug, Clone)]
pub struct ResultColumn {
    pub name: String,
    /// Its type as SQL.
    pub sql_type: String,
    /// The same as a column of a lake table, or why it cannot be one.
    pub field: Result<Field>,
}

/// A stand-in for a table, through which SQL reads chosen files or writes files that are not appended.
#[derive(Clone)]
pub enum Staged {
    /// Has the columns of the scan's table, hidden ones included, and the virtual columns of [`sql`].
    Rows(Scan),
    /// Takes INSERTs of the table's columns, hidden ones included, followed by the row id. The files have explicit row
    /// ids, and are partitioned and sorted as the table says; rows that tie go by row id. If the table says
    /// neither, rows keep their input order.
    Files(Arc<TableDef>, Arc<dyn FileSink>),
}

/// Where an INSERT into [`Staged::Files`] goes.
pub trait FileSink: Send + Sync {
    fn purpose(&self) -> Purpose;

    /// Without them, the INSERT has no column of row ids, and the files are as those of any other INSERT.
    fn keeps_row_ids(&self) -> bool;

    /// Whether a small file may stay in memory, for the commit to keep inline.
    fn may_hold(&self) -> bool;

    /// Called before the first byte is written to `path`.
    fn before_storing(&self, path: &str) -> Result<()>;

    /// Called once by each INSERT that succeeds.
    fn written(&self, files: Vec<WrittenFile>) -> Result<()>;
}
