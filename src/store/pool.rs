//! A bounded pool with no thread of its own.
//!
//! A forked child opens connections of its own. It leaks those that it inherited: even closing one would end the
//! parent's Postgres session, or release the parent's SQLite locks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Process;
use super::backend::{Connection, Connector, Failure, FailureKind};
use crate::error::Result;
use crate::interrupt::{TICK, Wait};
use crate::{bail, error};

pub const MAX_CONNECTIONS: usize = 8;
/// Writers that queue for a lock must not take the connections that readers need, the lock's holder among them.
const MAX_HOLDING: usize = MAX_CONNECTIONS - 2;
/// The most that Postgres accepts.
const MAX_TIMEOUT_MILLIS: u128 = i32::MAX as u128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// One batch that waits for no lock.
    Brief,
    /// Takes locks, or waits for them.
    Holding,
}

pub struct Pool {
    pub connector: Box<dyn Connector>,
    slots: Mutex<Slots>,
    returned: Condvar,
    lock_timeout_millis: AtomicU64,
    pub round_trips: AtomicU64,
}

#[derive(Default)]
struct Slots {
    /// The last one has the warmest statement cache.
    idle: Vec<Box<dyn Connection>>,
    leased: usize,
    holding: usize,
    process: Process,
}

impl Drop for Pool {
    fn drop(&mut self) {
        drop(self.slots());
    }
}

impl Pool {
    pub fn new(connector: Box<dyn Connector>, lock_timeout: Duration) -> Arc<Self> {
        let pool = Self {
            connector,
            slots: Mutex::default(),
            returned: Condvar::new(),
            lock_timeout_millis: AtomicU64::default(),
            round_trips: AtomicU64::default(),
        };
        pool.set_lock_timeout(lock_timeout);
        Arc::new(pool)
    }

    /// Zero becomes a millisecond, since to Postgres it would mean waiting forever.
    pub fn set_lock_timeout(&self, timeout: Duration) {
        self.lock_timeout_millis.store(timeout.as_millis().clamp(1, MAX_TIMEOUT_MILLIS) as u64, Relaxed);
    }

    pub fn lock_timeout(&self) -> Duration {
        Duration::from_millis(self.lock_timeout_millis.load(Relaxed))
    }

    /// This process's slots.
    fn slots(&self) -> MutexGuard<'_, Slots> {
        let mut slots = self.slots.lock();
        if !slots.process.is_current() {
            std::mem::forget(std::mem::take(&mut *slots));
        }
        slots
    }

    /// Takes an idle connection or makes one, waiting up to the lock timeout while the pool is at its bound.
    pub fn lease(self: &Arc<Self>, purpose: Purpose) -> Result<Lease> {
        let holding = usize::from(purpose == Purpose::Holding);
        let deadline = Instant::now() + self.lock_timeout();
        let (mut slots, mut wait) = (self.slots(), Wait::start());
        while slots.leased >= MAX_CONNECTIONS || slots.holding + holding > MAX_HOLDING {
            wait.check()?;
            if self.returned.wait_for(&mut slots, TICK).timed_out() && Instant::now() >= deadline {
                bail!(
                    Conflict,
                    "timed out waiting for a free catalog connection: try again, or raise hoglake_lock_timeout"
                );
            }
        }
        slots.leased += 1;
        slots.holding += holding;
        let (connection, process) = (slots.idle.pop(), slots.process);
        drop(slots);

        let mut lease = Lease { pool: self.clone(), reused: connection.is_some(), connection, holding, process };
        if !lease.reused {
            lease.reconnect()?;
        }
        Ok(lease)
    }

    /// A lease for work that cannot be repeated, on a connection that the server has not closed meanwhile.
    pub fn live_lease(self: &Arc<Self>, purpose: Purpose) -> Result<Lease> {
        let mut lease = self.lease(purpose)?;
        if !lease.connection.as_mut().is_some_and(|connection| connection.is_alive()) {
            lease.reconnect()?;
        }
        Ok(lease)
    }

    /// Leases a connection and sends it a first batch. If it died while idle, a new one gets the batch.
    pub fn start<T>(
        self: &Arc<Self>,
        purpose: Purpose,
        batch: impl Fn(&mut dyn Connection) -> Result<T, Failure>,
    ) -> Result<(Lease, T), Failure> {
        let mut lease = self.lease(purpose)?;
        let mut result = lease.send(&batch);
        if lease.reused && matches!(result, Err(Failure { kind: FailureKind::Lost, .. })) {
            lease.reconnect()?;
            result = lease.send(&batch);
        }
        if result.is_err() {
            lease.reset();
        }
        Ok((lease, result?))
    }
}

/// A slot in the pool, with its connection. Dropping it returns a reusable connection and closes any other.
pub struct Lease {
    pool: Arc<Pool>,
    connection: Option<Box<dyn Connection>>,
    reused: bool,
    holding: usize,
    process: Process,
}

impl Lease {
    /// `None` in a child that was forked while the lease was out.
    fn connection(&mut self) -> Option<&mut Box<dyn Connection>> {
        self.connection.as_mut().filter(|_| self.process.is_current())
    }

    /// Counts one round trip.
    pub fn send<T>(&mut self, batch: impl FnOnce(&mut dyn Connection) -> Result<T, Failure>) -> Result<T, Failure> {
        self.pool.round_trips.fetch_add(1, Relaxed);
        batch(&mut **self.connection().ok_or_else(|| error!(Io, "the catalog connection is closed"))?)
    }

    /// Rolls back and unlocks.
    pub fn reset(&mut self) {
        if self.connection().is_some_and(|connection| connection.reset()) {
            self.pool.round_trips.fetch_add(1, Relaxed);
        }
    }

    fn reconnect(&mut self) -> Result<()> {
        self.connection = None;
        self.connection = Some(self.pool.connector.connect(self.pool.lock_timeout())?);
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return std::mem::forget(self.connection.take());
        }
        let connection = self.connection.take().filter(|connection| connection.is_reusable());
        let mut slots = self.pool.slots.lock();
        slots.idle.extend(connection);
        slots.leased -= 1;
        slots.holding -= self.holding;
        drop(slots);
        self.pool.returned.notify_all();
    }
}
