//! Statements paired with the code that decodes their results.

use std::collections::HashMap;
use std::hash::Hash;

use super::record::{Columns, Record};
use crate::error;
use crate::error::Result;
use crate::store::{CommitOutcome, Rows, Statement, Store, WriteTx};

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
        let missing = || {
            error!(
                Io,
                "internal error in hoglake; please report it: the catalog returned fewer results than statements were \
                 sent"
            )
        };
        Self {
            statements: vec![statement],
            decode: Box::new(move |results| decode(results.next().ok_or_else(missing)?)),
        }
    }

    /// A result that is known without a query, as when an optional table does not exist.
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

    /// Nothing is sent if `is_needless`, and the result is the default one.
    pub fn unless(self, is_needless: bool) -> Self
    where
        T: Default,
    {
        if is_needless { Self { statements: Vec::new(), decode: Box::new(|_| Ok(T::default())) } } else { self }
    }

    /// Sends this query ahead of `request`, in the same round trip.
    pub fn send_before(mut self, request: Request, runner: &mut dyn Runner) -> Result<(T, Reply)> {
        self.statements.extend(request.0);
        let mut results = runner.send(Request(self.statements))?.0.into_iter();
        Ok(((self.decode)(&mut results)?, Reply(results.collect())))
    }

    /// All rows, in any collection.
    pub(super) fn collect<R: Record>(statement: Statement) -> Self
    where
        T: IntoIterator<Item = R> + FromIterator<R>,
    {
        // The rows are freed only at the end. Otherwise the text that a cache keeps would be scattered through the gaps
        // that they leave, and the allocator could return none of their memory.
        Self::new(statement, |rows| rows.iter().map(|row| Columns::of(row).take()).collect())
    }
}

impl<R: Record + 'static> Query<Vec<R>> {
    pub(super) fn all(statement: Statement) -> Self {
        Self::collect(statement)
    }

    pub(super) fn map_each<U: 'static>(self, convert: impl FnMut(R) -> U + Send + 'static) -> Query<Vec<U>> {
        self.map(|records| records.into_iter().map(convert).collect())
    }
}

impl<K: Record + Eq + Hash + 'static, R: Record + 'static> Query<HashMap<K, Vec<R>>> {
    /// All rows, by their first column.
    pub(super) fn grouped(statement: Statement) -> Self {
        Self::new(statement, |rows| {
            let mut groups: HashMap<K, Vec<R>> = HashMap::new();
            for row in rows.iter() {
                let (key, record) = Columns::of(row).take()?;
                groups.entry(key).or_default().push(record);
            }
            Ok(groups)
        })
    }
}

impl Query<bool> {
    /// Whether the statement returns a row.
    pub(super) fn exists(statement: Statement) -> Self {
        Self::new(statement, |rows| Ok(!rows.is_empty()))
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

    pub(super) fn execute_all(statements: impl IntoIterator<Item = Statement>) -> Self {
        statements.into_iter().map(Self::execute).collect()
    }

    /// These writes, and then `next`.
    pub fn then(self, next: Self) -> Self {
        Self::from_iter([self, next])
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

    /// Makes no round trip if there is no statement to send.
    fn run(self, runner: &mut dyn Runner) -> Result<Self::Output> {
        let Query { statements, decode } = self.into_query();
        let results = if statements.is_empty() { Vec::new() } else { runner.send(Request(statements))?.0 };
        decode(&mut results.into_iter())
    }

    /// Runs the batch as the last step of `transaction`, and commits in the same round trip.
    fn commit(self, transaction: WriteTx) -> Result<CommitOutcome<Self::Output>> {
        let Query { statements, decode } = self.into_query();
        Ok(match transaction.commit(&statements)? {
            CommitOutcome::Committed(results) => match decode(&mut results.into_iter()) {
                Ok(output) => CommitOutcome::Committed(output),
                // Returning an error here would wrongly tell the caller that nothing was committed.
                Err(cause) => CommitOutcome::InDoubt(cause),
            },
            CommitOutcome::InDoubt(cause) => CommitOutcome::InDoubt(cause),
        })
    }
}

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

/// The statements of a batch, and their results. Only this layer looks into them.
pub struct Request(pub(super) Vec<Statement>);
pub struct Reply(pub(super) Vec<Rows>);

/// Where a batch runs: on a consistent view of its own, or in an open write transaction.
pub trait Runner {
    fn send(&mut self, request: Request) -> Result<Reply>;
}

impl Runner for &Store {
    fn send(&mut self, request: Request) -> Result<Reply> {
        self.read(&request.0).map(Reply)
    }
}

impl Runner for WriteTx {
    fn send(&mut self, request: Request) -> Result<Reply> {
        self.run(&request.0).map(Reply)
    }
}
