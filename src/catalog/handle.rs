//! Running queries on one catalog.

use super::optional;
use super::query::{Batch, Query, Reply, Request, Runner};
use crate::error::Result;
use crate::store::{self, Cell, LockGuard, Store, WriteTx};

/// One of a database's catalogs, as a handle that is cheap to copy.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub(super) store: &'a Store,
    id: i64,
}

/// A catalog's advisory locks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// Writing a snapshot, moving the floor, or queueing files for removal.
    Commit,
    /// Writing column bounds, which a type promotion rewrites. Take it after `Commit`.
    Bounds,
    /// Claiming groups of files to compact.
    CompactionPlan,
    /// A whole run of retirement.
    Retirement,
    /// A whole run through the removal queue. The service does not take this lock.
    Removal,
    /// A writer's moving inline files to storage. It only avoids duplicate work.
    InlineFiles,
    /// Rebuilding an index, in any catalog of the database.
    Reindex,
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
        self.store.begin(&Vec::from_iter(locks.iter().map(|lock| self.key(*lock))))
    }

    /// A whole write transaction in one round trip, for writes that are safe to repeat.
    pub fn write<B: Batch>(self, locks: &[Lock], batch: B) -> Result<B::Output> {
        batch.commit(self.begin(locks))?.into_result()
    }

    /// Holds a lock until the guard is dropped or the process ends. `None` if another process has it.
    pub fn try_lock(self, lock: Lock) -> Result<Option<LockGuard>> {
        self.store.try_lock(self.key(lock))
    }

    /// Whether hoglake's own table of this name exists. Only a catalog that is attached read-only can lack one.
    pub(super) fn has_table(self, table: &str) -> bool {
        self.store.has_table(table)
    }

    /// `query` if the table exists, and else its default result. For a query that reads only hoglake's own tables.
    pub(super) fn if_table<T: Default + Send + 'static>(self, table: &str, query: Query<T>) -> Query<T> {
        if self.has_table(table) { query } else { Query::ready(T::default()) }
    }

    /// The keys are part of the format: the service takes the same ones.
    fn key(self, lock: Lock) -> store::Lock {
        match lock {
            Lock::Commit => store::Lock::new(4_740_871, self.id),
            Lock::Retirement => store::Lock::new(4_740_872, self.id),
            Lock::CompactionPlan => store::Lock::new(4_740_873, self.id),
            Lock::Reindex => store::Lock::new(4_740_874, 0),
            Lock::Bounds => store::Lock::new(4_740_875, self.id),
            Lock::Removal => store::Lock::new(4_740_901, self.id),
            Lock::InlineFiles => store::Lock::new(4_740_902, self.id),
        }
    }
}

impl From<Catalog<'_>> for Cell {
    fn from(catalog: Catalog) -> Self {
        Self::Int(catalog.id)
    }
}

impl Runner for Catalog<'_> {
    fn send(&mut self, Request(mut statements): Request) -> Result<Reply> {
        if !self.store.is_migrated() {
            statements.iter_mut().for_each(|statement| optional::substitute_missing_tables(self.store, statement));
        }
        self.store.read(&statements).map(Reply)
    }
}
