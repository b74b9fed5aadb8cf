//! Transactions on one Postgres connection.
//!
//! Behind a pooler each transaction may get another backend, so there every transaction carries its own settings and
//! no statement has a name. Only on a direct connection do settings and prepared statements stay on the session.

use std::time::Duration;

use super::libpq::Conn;
use super::link::SILENCE_LIMIT;
use super::values::Query;
use super::wire::{Fault, Request, SendOptions, Wire};
use crate::cells;
use crate::error::Result;
use crate::store::backend::{Batch, Connection, Failure, FailureKind, lock_timed_out};
use crate::store::statement::Body;
use crate::store::{Lock, Rows, Statement, StoreOptions};

const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// A longer insert is sent in parts, as each message must arrive within [`SILENCE_LIMIT`].
const ROWS_PER_INSERT: usize = 5000;

const IDENTIFY: &str = "SELECT pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery()";

/// Postgres has no timer for a client that stops between two messages of one statement, or that stops reading from a
/// Unix socket. This ends such a holder of the locks in $1. The role must be the holder's, or be allowed to end it.
const END_STALLED_HOLDER: &str = "
    SELECT pg_catalog.pg_terminate_backend(a.pid)
    FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid)
    WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND a.datname = pg_catalog.current_database()
      AND (CAST(l.classid AS bigint) << 32 | CAST(l.objid AS bigint)) {in $1}
      AND (a.wait_event = 'ClientWrite' OR a.wait_event = 'ClientRead' AND a.state = 'active')
      AND a.state_change < {now} - {micros $2}";

/// What a batch belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

pub struct Session {
    wire: Wire,
    is_standby: bool,
    /// Whether there is no pooler in between.
    direct: bool,
    search_path: Option<String>,
    /// The lock timeout among the settings that the session holds, if it holds them.
    configured: Option<Duration>,
    /// What `configured` becomes if the open transaction commits.
    configuring: Option<Duration>,
    /// Whether the pool must close it after its first use.
    single_use: bool,
}

impl Session {
    /// Finds out what kind of server is at the other end.
    pub fn start(conn: Conn, search_path: Option<String>) -> Result<Self> {
        let announced_pid = conn.announced_pid();
        let mut session = Self {
            wire: Wire::new(conn),
            is_standby: false,
            direct: false,
            search_path,
            configured: None,
            configuring: None,
            single_use: false,
        };
        let answer = session.query_alone(&Statement::new(IDENTIFY, []))?;
        let answer = answer.one()?;
        (session.direct, session.is_standby) = (answer.get::<i32>(0)? == announced_pid, answer.get(1)?);
        Ok(session)
    }

    pub fn is_standby(&self) -> bool {
        self.is_standby
    }

    pub fn use_only_once(&mut self) {
        self.single_use = true;
    }

    pub fn set_search_path(&mut self, path: String) {
        (self.search_path, self.configured) = (Some(path), None);
    }

    /// Reads before the pool has the connection.
    pub fn inquire(&mut self, statements: &[Statement]) -> Result<Vec<Rows>> {
        Ok(self.read(statements, StoreOptions::default().lock_timeout)?)
    }

    /// Each lock is a statement of its own, so that what follows reads what its last holder wrote.
    fn opening(&mut self, access: Access, timeout: Duration, locks: &[Lock]) -> Vec<String> {
        let mut commands = vec![if access == Access::Write { BEGIN_WRITE } else { BEGIN_READ }.to_owned()];
        self.configuring = self.direct.then_some(timeout);
        if self.configured != Some(timeout) {
            // Compiling a plan takes longer than any catalog query.
            let mut settings = vec![format!("lock_timeout = {}", timeout.as_millis()), "jit = off".to_owned()];
            settings.extend(self.search_path.iter().map(|path| format!("search_path = {path}")));
            if self.direct || access == Access::Write {
                // The first covers a client that sends nothing, and the others one that reads nothing or is gone.
                let (millis, probe) = (SILENCE_LIMIT.as_millis(), SILENCE_LIMIT.as_secs() / 2);
                settings.extend([
                    format!("idle_in_transaction_session_timeout = {millis}"),
                    format!("tcp_user_timeout = {millis}"),
                    format!("tcp_keepalives_idle = {probe}"),
                    format!("tcp_keepalives_interval = {}", probe / 2),
                    "tcp_keepalives_count = 2".to_owned(),
                ]);
            }
            let set = if self.direct { "SET" } else { "SET LOCAL" };
            commands.extend(settings.iter().map(|setting| format!("{set} {setting}")));
        }
        commands.extend(locks.iter().map(|Lock(key)| format!("SELECT pg_catalog.pg_advisory_xact_lock({key})")));
        commands
    }

    /// One round trip: `opening`, the statements, and a COMMIT if asked.
    fn transact(
        &mut self,
        access: Access,
        opening: Vec<String>,
        statements: &[Statement],
        commit: bool,
    ) -> Result<Vec<Rows>, Failure> {
        let mut requests: Vec<_> = opening.into_iter().map(Request::Command).collect();
        let (own, mut parts) = (requests.len(), Vec::with_capacity(statements.len()));
        for statement in statements {
            let before = requests.len();
            add_requests(statement, &mut requests)?;
            parts.push(requests.len() - before);
        }
        let commit_index = requests.len();
        // After an error, COMMIT rolls back or is skipped.
        requests.extend(commit.then(|| Request::Command("COMMIT".to_owned())));

        let locking = access == Access::Write;
        let send_options = SendOptions { prepare: self.direct, locking, commits: locking && commit };
        if send_options.commits || !self.wire.is_open() {
            self.wire.check_open().map_err(|error| Failure { error, kind: FailureKind::Lost })?;
        }
        let results = self
            .wire
            .exchange(&requests, send_options)
            .map_err(|fault| self.failure(fault, send_options, own > 0, commit_index))?;
        if commit {
            self.configured = self.configuring;
        }
        let mut results = results.into_iter().skip(own);
        Ok(parts.into_iter().map(|count| results.by_ref().take(count).reduce(joined).unwrap_or_default()).collect())
    }

    fn failure(&mut self, fault: Fault, send_options: SendOptions, begins: bool, commit_index: usize) -> Failure {
        let (error, kind) = match fault {
            // If BEGIN itself failed, there was no aborted transaction to stop the requests after it.
            Fault::Refused { error, request: 0 } if begins && send_options.commits => {
                (error.of_statement(), FailureKind::InDoubt)
            }
            // A new connection has no old plans, and looks for the primary again.
            Fault::Refused { error, .. }
                if self.direct && error.is_stale_plan() || send_options.locking && error.is_read_only_server() =>
            {
                self.wire.close();
                (error.of_statement(), FailureKind::Lost)
            }
            Fault::Refused { error, .. } => (error.of_statement(), FailureKind::Refused),
            Fault::Unsent(error) | Fault::Cancelled(error) => (error, FailureKind::Refused),
            // The backend reported that it was terminating before it reached the COMMIT.
            Fault::Lost { error, farewell: Some(index) } if self.direct && index < commit_index => {
                (error, FailureKind::Lost)
            }
            Fault::Lost { error, .. } | Fault::Unknown(error) if send_options.commits => (error, FailureKind::InDoubt),
            Fault::Lost { error, .. } => (error, FailureKind::Lost),
            Fault::Unknown(error) => (error, FailureKind::Refused),
        };
        Failure { error, kind }
    }

    /// Runs one statement as its own transaction, or in the open one.
    fn query_alone(&mut self, statement: &Statement) -> Result<Rows, Failure> {
        Ok(self.transact(Access::Read, Vec::new(), std::slice::from_ref(statement), false)?.pop().unwrap_or_default())
    }

    /// Returns whether there was such a holder, and it has been told to end.
    fn end_stalled_holder(&mut self, locks: &[Lock]) -> bool {
        self.reset();
        let keys: Vec<_> = locks.iter().map(|lock| lock.0).collect();
        let statement = Statement::new(END_STALLED_HOLDER, cells![keys, SILENCE_LIMIT.as_micros() as i64]);
        self.query_alone(&statement).is_ok_and(|ended| !ended.is_empty())
    }
}

impl Connection for Session {
    fn read(&mut self, statements: &[Statement], timeout: Duration) -> Result<Vec<Rows>, Failure> {
        if statements.len() == 1 && self.configured == Some(timeout) {
            return self.transact(Access::Read, Vec::new(), statements, false);
        }
        let opening = self.opening(Access::Read, timeout, &[]);
        self.transact(Access::Read, opening, statements, true)
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<Rows>, Failure> {
        let send = |session: &mut Self| {
            let opening = batch.begin.as_ref().map(|begin| session.opening(Access::Write, begin.timeout, begin.locks));
            session.transact(Access::Write, opening.unwrap_or_default(), batch.statements, batch.commit)
        };
        let result = send(self);
        let timed_out =
            matches!(&result, Err(Failure { error, kind: FailureKind::Refused }) if *error == lock_timed_out());
        match &batch.begin {
            Some(begin) if timed_out && self.end_stalled_holder(begin.locks) => send(self),
            _ => result,
        }
    }

    fn run_alone(&mut self, statement: &Statement, _timeout: Duration) -> Result<Rows, Failure> {
        self.query_alone(statement)
    }

    /// The lock belongs to an open transaction. So a pooler cannot lend the backend to somebody else, and the server
    /// frees the lock if its holder stops responding.
    fn try_lock(&mut self, lock: Lock) -> Result<bool, Failure> {
        let opening = self.opening(Access::Write, StoreOptions::default().lock_timeout, &[]);
        let statements = [
            Statement::new("SELECT pg_catalog.pg_try_advisory_xact_lock($1)", cells![lock.0]),
            // This drops the snapshot of the query before it, which would block VACUUM and REINDEX.
            Statement::new("SET LOCAL jit = off", []),
        ];
        let results = self.transact(Access::Write, opening, &statements, false)?;
        let taken = results.first().map_or(Ok(false), |rows| rows.one()?.get(0))?;
        if !taken {
            self.reset();
        }
        Ok(taken)
    }

    fn reset(&mut self) -> bool {
        let open = self.wire.in_transaction();
        if open && self.wire.exchange(&[Request::Command("ROLLBACK".to_owned())], SendOptions::default()).is_err() {
            self.wire.close();
        }
        open
    }

    fn is_reusable(&self) -> bool {
        self.wire.is_open() && !self.wire.in_transaction() && !self.wire.is_overgrown() && !self.single_use
    }

    fn is_alive(&mut self) -> bool {
        self.wire.check_open().is_ok()
    }
}

fn add_requests<'a>(statement: &'a Statement, requests: &mut Vec<Request<'a>>) -> Result<()> {
    match &statement.0 {
        Body::Query { sql, params } => requests.push(Request::Query(Query::new(sql, params)?)),
        Body::Script(sql) => requests.push(Request::Script(sql)),
        Body::Insert(insert) => {
            for rows in insert.rows.chunks(ROWS_PER_INSERT) {
                requests.push(Request::Query(Query::insert(insert, rows)?));
            }
        }
    }
    Ok(())
}

/// The results of two parts of an insert, as one.
fn joined(mut first: Rows, second: Rows) -> Rows {
    first.rows.extend(second.rows);
    first.affected += second.affected;
    first
}
