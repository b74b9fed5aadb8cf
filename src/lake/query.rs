//! Small helpers for talking to the store.

use crate::error;
use crate::error::Result;
use crate::store::{Rows, Statement, Store, WriteTx};

/// A statement with its parameters.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Statement::new($text, $crate::cells![$($value),*])
    };
}
pub(crate) use sql;

/// Gives a consistent view for one batch: the store, or a transaction that holds the commit lock.
pub(crate) trait Reader {
    fn fetch(&mut self, statements: &[Statement]) -> Result<Results>;
}

impl Reader for &Store {
    fn fetch(&mut self, statements: &[Statement]) -> Result<Results> {
        Ok(Results(self.read(statements)?.into_iter()))
    }
}

impl Reader for WriteTx {
    fn fetch(&mut self, statements: &[Statement]) -> Result<Results> {
        Ok(Results(self.run(statements)?.into_iter()))
    }
}

/// The results of a batch, to be taken in the order of its statements.
pub(crate) struct Results(std::vec::IntoIter<Rows>);

impl Results {
    pub fn take(&mut self) -> Result<Rows> {
        self.0.next().ok_or_else(|| error!(Io, "the catalog answered fewer statements than it was sent"))
    }

    /// For a statement that was sent only if `sent`.
    pub fn take_if(&mut self, sent: bool) -> Result<Rows> {
        if sent { self.take() } else { Ok(Rows::default()) }
    }

    pub fn take_many(&mut self, count: usize) -> Result<Vec<Rows>> {
        (0..count).map(|_| self.take()).collect()
    }
}

/// This machine's clock, in microseconds since the epoch.
pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

pub(crate) fn show_time(micros: i64) -> String {
    chrono::DateTime::from_timestamp_micros(micros)
        .map_or_else(|| format!("{micros} microseconds"), |time| time.to_string())
}
