//! Small helpers for talking to the store.

use crate::catalog::Runner;
use crate::error;
use crate::error::Result;
use crate::store::{Rows, Statement};

/// A statement with its parameters.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::Statement::new($text, $crate::cells![$($value),*])
    };
}
pub(crate) use sql;

// TRANSITIONAL: for code that still holds its own SQL. Goes with `sql!` and `Results` when the last caller does.
pub(crate) trait Fetch {
    fn fetch(&mut self, statements: &[Statement]) -> Result<Results>;
}

impl<R: Runner + ?Sized> Fetch for R {
    fn fetch(&mut self, statements: &[Statement]) -> Result<Results> {
        Ok(Results(self.run_statements(statements)?.into_iter()))
    }
}

/// The results of a batch, to be taken in the order of its statements.
pub(crate) struct Results(pub std::vec::IntoIter<Rows>);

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
