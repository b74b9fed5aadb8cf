//! Every statement on the metadata tables, as a typed [`Query`].
//!
//! Each module covers one subject. Its functions build queries and send nothing; the caller combines them into a
//! [`Batch`], which takes one round trip. Rules about what to do with the rows belong to the layers above.

mod query;
mod record;
mod visibility;

pub mod derived;
pub mod maintenance;
pub mod receipts;

pub use query::{Batch, CommitOutcome, Query, Runner};

use crate::error::Result;
pub use crate::store::{Lock, WriteTx};
use crate::store::{Rows, Statement, Store};

/// One of a database's catalogs, as a handle that is cheap to copy.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    store: &'a Store,
    id: i64,
}

impl<'a> Catalog<'a> {
    pub fn new(store: &'a Store, id: i64) -> Self {
        Self { store, id }
    }

    /// Runs queries on one consistent view, in one round trip.
    pub fn read<B: Batch>(mut self, batch: B) -> Result<B::Output> {
        batch.run(&mut self)
    }

    /// Starts a write transaction. The locks are taken, in order, with its first batch.
    pub fn begin(self, locks: &[Lock]) -> WriteTx {
        self.store.begin(locks)
    }

    /// A whole write transaction in one round trip, for writes that are safe to repeat.
    pub fn write<B: Batch>(self, locks: &[Lock], batch: B) -> Result<B::Output> {
        batch.commit(self.begin(locks))?.into_result()
    }

    pub fn commit_lock(self) -> Lock {
        Lock::commit(self.id)
    }

    /// `query` if the `hoglake_*` table exists, and else its default result. A read-only attach creates no tables, so
    /// every read of one goes through here.
    fn if_table<T: Default + Send + 'static>(self, table: &str, query: impl FnOnce() -> Query<T>) -> Query<T> {
        if self.store.has_table(table) { query() } else { Query::ready(T::default()) }
    }
}

impl Runner for Catalog<'_> {
    fn run_statements(&mut self, statements: &[Statement]) -> Result<Vec<Rows>> {
        self.store.read(statements)
    }
}
