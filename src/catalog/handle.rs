//! Running queries on one catalog.

use super::optional;
use super::query::{Batch, Query, Reply, Request, Runner};
use crate::error::Result;
use crate::store::{self, Cell, FromCell, LockGuard, Store, WriteTx};

/// One of a database's catalogs, as a handle that is cheap to copy.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub(super) store: &'a Store,
    id: i64,
    /// Differs from `id` on a branch.
    root: i64,
}

/// Identifies a catalog among a lake and its branches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CatalogId(pub(super) i64);

impl FromCell for CatalogId {
    fn from_cell(cell: &Cell) -> Option<Self> {
        i64::from_cell(cell).map(Self)
    }
}

/// A condition on a `catalog_id`: it is the root catalog `root`, or one of its branches.
pub(super) fn in_family(root: &str) -> String {
    format!("{{in_few SELECT catalog_id FROM hoglake_branch WHERE parent_id = {root} UNION ALL SELECT {root}}}")
}

/// Advisory locks. A lake and its branches share them, as they share files.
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
    /// Copying rows to a branch.
    Branching,
    /// Rebuilding an index, in any catalog of the database.
    Reindex,
}

impl<'a> Catalog<'a> {
    pub fn new(store: &'a Store, id: i64) -> Self {
        Self { store, id, root: id }
    }

    pub fn id(self) -> CatalogId {
        CatalogId(self.id)
    }

    /// Another catalog of the same lake: one of its branches, or the root.
    #[must_use]
    pub fn relative(self, CatalogId(id): CatalogId) -> Self {
        Self { id, ..self }
    }

    /// The catalog that a branch was made from, or else this one. It has the rows that concern the data path as a whole.
    #[must_use]
    pub fn root(self) -> Self {
        Self { id: self.root, ..self }
    }

    pub fn is_branch(self) -> bool {
        self.id != self.root
    }

    /// The root's id as SQL, in a statement whose `$1` is this catalog's.
    pub(super) fn root_sql(self) -> String {
        if self.is_branch() { self.root.to_string() } else { "$1".to_owned() }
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
            Lock::Commit => store::Lock::new(4_740_871, self.root),
            Lock::Retirement => store::Lock::new(4_740_872, self.root),
            Lock::CompactionPlan => store::Lock::new(4_740_873, self.root),
            Lock::Reindex => store::Lock::new(4_740_874, 0),
            Lock::Bounds => store::Lock::new(4_740_875, self.root),
            Lock::Removal => store::Lock::new(4_740_901, self.root),
            Lock::InlineFiles => store::Lock::new(4_740_902, self.root),
            Lock::Branching => store::Lock::new(4_740_903, self.root),
        }
    }
}

impl From<Catalog<'_>> for Cell {
    fn from(catalog: Catalog) -> Self {
        if catalog.is_branch() { Self::NewKey(catalog.id) } else { Self::Int(catalog.id) }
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
