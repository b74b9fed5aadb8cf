//! The `hog_*` table functions: their names, arguments and result columns. The work is done in the layers below.
//!
//! DuckDB binds a function for EXPLAIN and PREPARE too. So `bind` only looks things up, and returns what to do.

mod add_files;
mod call;
mod commit_info;
mod compaction;
mod creation;
mod default_database;
mod drop_files;
mod feed;
mod file_lists;
mod flush;
mod iceberg;
mod import;
mod listings;
mod maintenance;
mod materialized;
mod scan;
mod versions;
mod view_scans;
mod views;
mod windows;

pub use call::Call;

use crate::engine::{Attached, Batch, Engine, Row};
use crate::error::Result;
use crate::lake::Scan;

/// Names with their SQL types.
pub type Typed = &'static [(&'static str, &'static str)];

pub struct Function {
    pub name: &'static str,
    pub description: &'static str,
    pub example: &'static str,
    /// The positional arguments of each overload.
    pub signatures: &'static [Typed],
    pub named: Typed,
    pub bind: fn(&Call) -> Result<Bound>,
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    let groups = [
        scan::FUNCTIONS,
        listings::FUNCTIONS,
        feed::FUNCTIONS,
        commit_info::FUNCTIONS,
        default_database::FUNCTIONS,
        add_files::FUNCTIONS,
        import::FUNCTIONS,
        drop_files::FUNCTIONS,
        creation::FUNCTIONS,
        iceberg::FUNCTIONS,
        compaction::FUNCTIONS,
        flush::FUNCTIONS,
        maintenance::FUNCTIONS,
        versions::FUNCTIONS,
        views::FUNCTIONS,
        materialized::FUNCTIONS,
        view_scans::FUNCTIONS,
        windows::FUNCTIONS,
    ];
    groups.into_iter().flatten()
}

/// The signature of the many functions that take just a lake's name.
pub const LAKE: &[Typed] = &[&[("lake", "VARCHAR")]];
/// The signature of those that take just a table's or view's name.
pub const NAME: &[Typed] = &[&[("name", "VARCHAR")]];
/// The named arguments that choose a past state.
pub const WHEN: Typed = &[("snapshot", "BIGINT"), ("as_of", "TIMESTAMPTZ"), ("tag", "VARCHAR")];

type Run<T = Vec<Row>> = Box<dyn Fn(&dyn Engine) -> Result<T> + Send + Sync>;

/// What a call does when its statement runs.
pub enum Bound {
    Rows(Rows),
    /// A SELECT that takes the call's place.
    Query(String),
    /// A scan of Parquet files, with all the pushdowns of a table's.
    Scan(Scan),
    /// The result of a pinned query that changes nothing. Its columns are those of `shape`.
    Batch {
        shape: Batch,
        run: Run<Batch>,
    },
}

pub struct Rows {
    /// Names with their SQL types.
    pub columns: Vec<(String, String)>,
    /// Whether it may take long, and so needs a thread of its own.
    pub slow: bool,
    /// The lake that it writes to.
    pub writes: Option<Attached>,
    pub run: Run,
}

impl Bound {
    /// Rows that are quick to get, and change nothing.
    pub fn listing(columns: Typed, run: impl Fn(&dyn Engine) -> Result<Vec<Row>> + Send + Sync + 'static) -> Self {
        Self::Rows(Rows { columns: owned(columns), slow: false, writes: None, run: Box::new(run) })
    }

    /// Rows that may take long to get, and change nothing.
    pub fn inspection(columns: Typed, run: impl Fn(&dyn Engine) -> Result<Vec<Row>> + Send + Sync + 'static) -> Self {
        Self::Rows(Rows { columns: owned(columns), slow: true, writes: None, run: Box::new(run) })
    }

    /// Work that writes to `lake`. If it fails, what it did in the caller's transaction is undone.
    pub fn action(
        lake: &Attached,
        columns: &[(&str, &str)],
        run: impl Fn(&dyn Engine) -> Result<Vec<Row>> + Send + Sync + 'static,
    ) -> Self {
        let txn = lake.txn.clone();
        let run = Box::new(move |engine: &dyn Engine| txn.atomically(|| run(engine)));
        Self::Rows(Rows { columns: owned(columns), slow: true, writes: Some(lake.clone()), run })
    }
}

fn owned(columns: &[(&str, &str)]) -> Vec<(String, String)> {
    columns.iter().map(|&(name, ty)| (name.to_owned(), ty.to_owned())).collect()
}
