//! A logged-in connection, and the heartbeat that keeps its open transaction alive.
//!
//! The server ends a transaction whose client has been silent for [`SILENCE_LIMIT`], so that a writer that vanished or
//! was suspended cannot keep the commit lock. A writer that is only busy, for example with a slow upload, must not look
//! like that. While a transaction is open, a thread sends an empty message periodically, and waits for no reply.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::libpq::{Broken, Conn, Reply, Status};
use crate::error::Error;
use crate::interrupt::{TICK, Wait};

/// Below the default lock timeout, so that the writers who wait for a silent one get their turn.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);
const HEARTBEAT: Duration = Duration::from_secs(3);

/// Why a wait on the connection ended without what it waited for.
pub enum Stop {
    Broken(String),
    Interrupted(Error),
}

impl From<Broken> for Stop {
    fn from(Broken(cause): Broken) -> Self {
        Self::Broken(cause)
    }
}

/// What ends a wait early.
pub enum Limit {
    Interrupt(Wait),
    /// For what follows an interrupt.
    Deadline(Instant),
}

impl Limit {
    fn check(&mut self) -> Result<(), Stop> {
        match self {
            Self::Interrupt(wait) => wait.check().map_err(Stop::Interrupted),
            Self::Deadline(end) if Instant::now() >= *end => {
                Err(Stop::Broken("timed out waiting for the server".to_owned()))
            }
            Self::Deadline(_) => Ok(()),
        }
    }
}

pub struct Link {
    conn: Option<Conn>,
    /// As of the end of the last exchange.
    in_transaction: bool,
    unanswered_heartbeats: usize,
    /// Present while the heartbeat's thread runs. Dropping it ends the thread.
    heartbeat: Option<Sender<()>>,
}

impl Link {
    pub fn new(conn: Conn) -> Self {
        Self { conn: Some(conn), in_transaction: false, unanswered_heartbeats: 0, heartbeat: None }
    }

    pub fn is_open(&self) -> bool {
        self.conn.is_some()
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// The server rolls back and unlocks.
    pub fn close(&mut self) {
        (self.conn, self.heartbeat, self.in_transaction) = (None, None, false);
    }

    pub fn conn(&mut self) -> Result<&mut Conn, Broken> {
        self.conn.as_mut().ok_or_else(|| Broken("it was closed after an earlier error".to_owned()))
    }

    /// Waits until the socket has taken all that is queued.
    pub fn flush(&mut self, limit: &mut Limit) -> Result<(), Stop> {
        while !self.conn()?.flush()? {
            limit.check()?;
            self.conn()?.transfer(TICK)?;
        }
        Ok(())
    }

    /// The next reply, or `None` at the end of a request's replies.
    pub fn receive(&mut self, limit: &mut Limit) -> Result<Option<Reply>, Stop> {
        self.await_heartbeats(limit)?;
        self.wait_for_reply(limit)
    }

    fn wait_for_reply(&mut self, limit: &mut Limit) -> Result<Option<Reply>, Stop> {
        let conn = self.conn()?;
        while !conn.has_reply() {
            limit.check()?;
            conn.transfer(TICK)?;
        }
        Ok(conn.next_reply()?)
    }

    pub fn await_heartbeats(&mut self, limit: &mut Limit) -> Result<(), Stop> {
        while self.unanswered_heartbeats > 0 {
            match self.wait_for_reply(limit)? {
                Some(reply) if reply.status() == Status::Sync => self.unanswered_heartbeats -= 1,
                Some(reply) => return Err(Stop::Broken(reply.error().message)),
                None => {}
            }
        }
        Ok(())
    }

    /// Between requests: fails if the server has ended the session or closed the connection. It does not wait.
    pub fn check_open(&mut self) -> Result<(), Broken> {
        while self.conn()?.transfer(Duration::ZERO)? || self.unanswered_heartbeats > 0 && self.conn()?.has_reply() {
            while self.unanswered_heartbeats > 0 && self.conn()?.has_reply() {
                match self.conn()?.next_reply()? {
                    Some(reply) if reply.status() == Status::Sync => self.unanswered_heartbeats -= 1,
                    Some(reply) => return Err(Broken(reply.error().message)),
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// Call when all replies have been read. It starts the heartbeat if a transaction is open.
    pub fn rest(&mut self, shared: &Arc<Mutex<Self>>) {
        self.in_transaction = self.conn.as_ref().is_some_and(Conn::in_transaction);
        if !self.in_transaction || self.heartbeat.is_some() {
            return;
        }
        let ((running, stopped), weak) = (channel(), Arc::downgrade(shared));
        let thread = std::thread::Builder::new().name("hoglake-pulse".to_owned());
        let spawned = thread.spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                Self::beat(&weak);
            }
        });
        // Without the thread, only a transaction that pauses for the whole limit fails.
        self.heartbeat = spawned.is_ok().then_some(running);
    }

    fn beat(weak: &Weak<Mutex<Self>>) {
        let Some(shared) = weak.upgrade() else { return };
        // A link that is in use is not silent.
        let Some(mut link) = shared.try_lock() else { return };
        if !link.in_transaction {
            link.heartbeat = None;
        } else if link.conn().and_then(|conn| conn.set_pipelined(true).and_then(|()| conn.send_sync())).is_ok() {
            link.unanswered_heartbeats += 1;
            // The next request finds out whether the connection is broken.
            let _ = link.conn().and_then(Conn::flush);
        }
    }
}
