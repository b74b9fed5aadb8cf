//! Statements paired with the code that decodes their results.

use super::record::{Columns, Record};
use crate::error;
use crate::error::Result;
use crate::store::{self, Rows, Statement, Store, WriteTx};

/// Some statements, and how to turn their results into a `T`. Building one sends nothing.
#[must_use = "a query does nothing until it is run"]
pub struct Query<T> {
    statements: Vec<Statement>,
    decode: Decoder<T>,
}

type Decoder<T> = Box<dyn FnOnce(&mut std::vec::IntoIter<Rows>) -> Result<T> + Send>;

impl<T: 'static> Query<T> {
    /// The general form, for a result that is not a plain list of records.
    pub(super) fn new(statement: Statement, decode: impl FnOnce(Rows) -> Result<T> + Send + 'static) -> Self {
        let missing = || error!(Io, "the catalog returned fewer results than it was sent statements");
        Self {
            statements: vec![statement],
            decode: Box::new(move |results| decode(results.next().ok_or_else(missing)?)),
        }
    }

    /// A result that is known without asking, as when an optional table does not exist.
    pub fn ready(value: T) -> Self
    where
        T: Send,
    {
        Self { statements: Vec::new(), decode: Box::new(|_| Ok(value)) }
    }

    pub fn map<U: 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Query<U> {
        self.try_map(|value| Ok(convert(value)))
    }

    pub fn try_map<U: 'static>(self, convert: impl FnOnce(T) -> Result<U> + Send + 'static) -> Query<U> {
        let Self { statements, decode } = self;
        Query { statements, decode: Box::new(|results| convert(decode(results)?)) }
    }

    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    /// Makes no round trip for an empty query.
    fn send(self, run: impl FnOnce(&[Statement]) -> Result<Vec<Rows>>) -> Result<T> {
        let results = if self.is_empty() { Vec::new() } else { run(&self.statements)? };
        (self.decode)(&mut results.into_iter())
    }
}

impl<R: Record + 'static> Query<Vec<R>> {
    pub(super) fn all(statement: Statement) -> Self {
        Self::new(statement, |rows| rows.iter().map(|row| R::decode(&mut Columns::of(row))).collect())
    }
}

impl<R: Record + 'static> Query<Option<R>> {
    pub(super) fn first(statement: Statement) -> Self {
        Self::new(statement, |rows| rows.first().map(|row| R::decode(&mut Columns::of(row))).transpose())
    }
}

impl<R: Record + 'static> Query<R> {
    /// For a statement that returns a row unless the catalog is damaged.
    pub(super) fn one(statement: Statement) -> Self {
        Self::new(statement, |rows| R::decode(&mut Columns::of(rows.one()?)))
    }
}

impl Query<u64> {
    /// How many rows the statement inserts, updates or deletes.
    pub(super) fn affected(statement: Statement) -> Self {
        Self::new(statement, |rows| Ok(rows.affected()))
    }
}

impl Query<()> {
    pub(super) fn execute(statement: Statement) -> Self {
        Self::new(statement, |_| Ok(()))
    }
}

/// Writes that run in order, and whose results nobody needs.
impl FromIterator<Self> for Query<()> {
    fn from_iter<I: IntoIterator<Item = Self>>(writes: I) -> Self {
        Vec::from_iter(writes).into_query().map(drop)
    }
}

/// Queries that run in order, in one round trip: a [`Query`], or a tuple, `Vec` or `Option` of batches. The result has
/// the same shape.
pub trait Batch: Sized {
    type Output: 'static;

    fn into_query(self) -> Query<Self::Output>;

    fn run(self, runner: &mut dyn Runner) -> Result<Self::Output> {
        self.into_query().send(|statements| runner.run_statements(statements))
    }

    /// Runs the batch as the last step of `transaction`, and commits in the same round trip.
    fn commit(self, transaction: WriteTx) -> Result<CommitOutcome<Self::Output>> {
        let Query { statements, decode } = self.into_query();
        Ok(match transaction.commit(&statements)? {
            store::CommitOutcome::Committed(results) => match decode(&mut results.into_iter()) {
                Ok(output) => CommitOutcome::Committed(output),
                // An error would tell the caller that nothing was committed.
                Err(cause) => CommitOutcome::InDoubt(cause),
            },
            store::CommitOutcome::InDoubt(cause) => CommitOutcome::InDoubt(cause),
        })
    }
}

pub use store::CommitOutcome;

impl<T: 'static> Batch for Query<T> {
    type Output = T;

    fn into_query(self) -> Self {
        self
    }
}

impl<B: Batch> Batch for Option<B> {
    type Output = Option<B::Output>;

    fn into_query(self) -> Query<Self::Output> {
        Vec::from_iter(self).into_query().map(|mut only| only.pop())
    }
}

impl<B: Batch> Batch for Vec<B> {
    type Output = Vec<B::Output>;

    fn into_query(self) -> Query<Self::Output> {
        let mut statements = Vec::new();
        let decoders: Vec<_> = self.into_iter().map(|batch| append(batch, &mut statements)).collect();
        Query { statements, decode: Box::new(|results| decoders.into_iter().map(|decode| decode(results)).collect()) }
    }
}

fn append<B: Batch>(batch: B, statements: &mut Vec<Statement>) -> Decoder<B::Output> {
    let query = batch.into_query();
    statements.extend(query.statements);
    query.decode
}

macro_rules! tuple_batches {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: Batch),+> Batch for ($($part,)+) {
            type Output = ($($part::Output,)+);

            fn into_query(self) -> Query<Self::Output> {
                let mut statements = Vec::new();
                let decoders = ($(append(self.$index, &mut statements),)+);
                Query { statements, decode: Box::new(|results| Ok(($((decoders.$index)(results)?,)+))) }
            }
        }
    )+};
}

tuple_batches! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

/// Where a batch runs: on a consistent view of its own, or in an open write transaction.
pub trait Runner {
    fn run_statements(&mut self, statements: &[Statement]) -> Result<Vec<Rows>>;
}

impl Runner for &Store {
    fn run_statements(&mut self, statements: &[Statement]) -> Result<Vec<Rows>> {
        self.read(statements)
    }
}

impl Runner for WriteTx {
    fn run_statements(&mut self, statements: &[Statement]) -> Result<Vec<Rows>> {
        self.run(statements)
    }
}

// TRANSITIONAL: lets code that still holds its own SQL join a batch. Goes when the last caller does.
impl Query<Rows> {
    pub fn untyped(statement: Statement) -> Self {
        Self::new(statement, Ok)
    }
}
