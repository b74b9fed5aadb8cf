//! Write transactions and locks.

use std::sync::Arc;

use super::backend::{Batch, Begin, Failure, FailureKind};
use super::pool::{Lease, Pool, Purpose};
use super::{Rows, Statement};
use crate::error;
use crate::error::{Error, Result};

/// The key of an advisory lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lock(pub(super) i64);

impl Lock {
    pub(super) const MIGRATION: Self = Self(0x486F_674C_616B_6531);

    /// Only the low 32 bits of `id` count.
    pub const fn new(class: i32, id: i64) -> Self {
        Self(((class as i64) << 32) | (id & 0xFFFF_FFFF))
    }
}

/// Holds the lock of a [`Store::try_lock`](super::Store::try_lock).
pub struct LockGuard(Lease);

impl LockGuard {
    pub(super) fn new(lease: Lease) -> Self {
        Self(lease)
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.0.reset();
    }
}

/// How a commit ended, if not in an error. After an error nothing was committed.
#[derive(Debug)]
#[must_use]
pub enum CommitOutcome<T = Vec<Rows>> {
    Committed(T),
    /// The reply was lost. The transaction may have committed, or may still commit: take its lock again before
    /// checking.
    InDoubt(Error),
}

impl<T> CommitOutcome<T> {
    /// For callers that have nothing to undo either way.
    pub fn into_result(self) -> Result<T> {
        match self {
            Self::Committed(rows) => Ok(rows),
            Self::InDoubt(error) => Err(error.context("the write may or may not have been committed")),
        }
    }
}

/// A write transaction, at READ COMMITTED on Postgres. An error or a drop rolls it back.
pub struct WriteTx {
    pool: Arc<Pool>,
    state: TxState,
}

enum TxState {
    Unstarted(Vec<Lock>),
    Open(Lease),
    Failed(Error),
    Ended,
}

impl WriteTx {
    pub(super) fn new(pool: Arc<Pool>, locks: &[Lock], allowed: Result<()>) -> Self {
        Self { pool, state: allowed.map_or_else(TxState::Failed, |()| TxState::Unstarted(locks.to_vec())) }
    }

    /// Runs statements in order, in one round trip.
    pub fn run(&mut self, statements: &[Statement]) -> Result<Vec<Rows>> {
        Ok(self.send(statements, false)?)
    }

    /// [`run`](Self::run) for one statement.
    pub fn query(&mut self, statement: Statement) -> Result<Rows> {
        Ok(self.run(&[statement])?.pop().unwrap_or_default())
    }

    /// Runs the last statements and commits, in one round trip.
    pub fn commit(mut self, statements: &[Statement]) -> Result<CommitOutcome> {
        match self.send(statements, true) {
            Ok(rows) => Ok(CommitOutcome::Committed(rows)),
            Err(Failure { error, kind: FailureKind::InDoubt }) => Ok(CommitOutcome::InDoubt(error)),
            Err(failure) => Err(failure.error),
        }
    }

    fn send(&mut self, statements: &[Statement], commit: bool) -> Result<Vec<Rows>, Failure> {
        let result = self.try_send(statements, commit);
        if let Err(failure) = &result {
            self.roll_back();
            self.state = TxState::Failed(failure.error.clone());
        } else if commit {
            self.state = TxState::Ended;
        }
        result
    }

    fn try_send(&mut self, statements: &[Statement], commit: bool) -> Result<Vec<Rows>, Failure> {
        statements.iter().try_for_each(Statement::check)?;
        match &mut self.state {
            TxState::Unstarted(locks) => {
                let begin = Some(Begin { locks, timeout: self.pool.lock_timeout() });
                let batch = Batch { begin, statements, commit };
                let (lease, rows) = self.pool.start(Purpose::Holding, |connection| connection.write(&batch))?;
                self.state = TxState::Open(lease);
                Ok(rows)
            }
            TxState::Open(lease) => {
                lease.send(|connection| connection.write(&Batch { begin: None, statements, commit }))
            }
            TxState::Failed(error) => Err(error.clone().into()),
            TxState::Ended => Err(error!(Io, "the catalog transaction has ended").into()),
        }
    }

    fn roll_back(&mut self) {
        if let TxState::Open(lease) = &mut self.state {
            lease.reset();
        }
    }
}

impl Drop for WriteTx {
    fn drop(&mut self) {
        self.roll_back();
    }
}
