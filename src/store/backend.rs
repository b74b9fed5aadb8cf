//! What a dialect has to provide.

use std::time::Duration;

use super::{Endpoint, Lock, Rows, Statement};
use crate::error;
use crate::error::{Error, Result};

/// Makes connections to one database.
pub trait Connector: Send + Sync {
    fn connect(&self, lock_timeout: Duration) -> Result<Box<dyn Connection>>;

    /// Names the database in a message, with no password.
    fn describe(&self) -> String;

    /// The server that the newest connection reached.
    fn endpoint(&self) -> Option<Endpoint> {
        None
    }
}

/// One connection. The statements it gets have passed [`Statement::check`].
pub trait Connection: Send {
    fn read(&mut self, statements: &[Statement], timeout: Duration) -> Result<Vec<Rows>, Failure>;

    /// A failure may leave the transaction open, for [`reset`](Self::reset) to end.
    fn write(&mut self, batch: &Batch) -> Result<Vec<Rows>, Failure>;

    fn run_alone(&mut self, statement: &Statement, timeout: Duration) -> Result<Rows, Failure>;

    /// The lock is held until [`reset`](Self::reset).
    fn try_lock(&mut self, lock: Lock) -> Result<bool, Failure>;

    /// Rolls back and unlocks. Returns whether that took a round trip. If it fails, the connection is not reusable.
    fn reset(&mut self) -> bool;

    /// Whether the pool may keep it: nothing is open, held or known to be broken.
    fn is_reusable(&self) -> bool;

    /// Whether the other end is still there, as far as can be checked without a round trip.
    fn is_alive(&mut self) -> bool {
        true
    }
}

/// One round trip of a write transaction.
pub struct Batch<'a> {
    pub begin: Option<Begin<'a>>,
    pub statements: &'a [Statement],
    pub commit: bool,
}

pub struct Begin<'a> {
    pub locks: &'a [Lock],
    pub timeout: Duration,
}

/// An error, with what it means for the batch that failed.
pub struct Failure {
    pub error: Error,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FailureKind {
    /// Nothing was committed, and another connection would fail too.
    Refused,
    /// Nothing was committed, and only this connection is at fault.
    Lost,
    /// A COMMIT was sent and its result is unknown.
    InDoubt,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, kind: FailureKind::Refused }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// The same message for both dialects.
pub fn lock_timed_out() -> Error {
    error!(
        Conflict,
        "timed out waiting for the catalog's lock, which another writer holds: try again, or raise hoglake_lock_timeout"
    )
}
