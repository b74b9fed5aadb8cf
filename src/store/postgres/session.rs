//! Transactions on one Postgres connection.
//!
//! Behind a pooler each transaction may get another backend, so by default every transaction carries its own settings
//! and no statement has a name. The first batch also finds out whether the connection is direct. Only then do settings
//! and prepared statements stay on the session.

use std::fmt::Write;
use std::time::Duration;

use super::values::Query;
use super::wire::{Fault, Request, Wire};
use crate::error::Result;
use crate::store::backend::{Batch, Connection, Failure, Fate};
use crate::store::statement::Body;
use crate::store::{Lock, Rows, Statement, quote_identifier};

const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Unknown,
    Pooled,
    Direct,
}

pub struct Session {
    wire: Wire,
    /// Quoted.
    schema: Option<String>,
    route: Route,
    /// The lock timeout among the settings that the session holds, if it holds them.
    configured: Option<Duration>,
    /// What `configured` becomes if the open transaction commits.
    configuring: Option<Duration>,
    in_transaction: bool,
    /// A lock at the level of the session.
    held: Option<Lock>,
}

impl Session {
    pub fn new(wire: Wire, schema: Option<&str>) -> Self {
        Self {
            wire,
            schema: schema.map(quote_identifier),
            route: Route::Unknown,
            configured: None,
            configuring: None,
            in_transaction: false,
            held: None,
        }
    }

    /// Each lock is a statement of its own, so that what follows reads what its last holder wrote.
    fn opening(&mut self, begin: &str, timeout: Duration, locks: &[Lock]) -> String {
        let mut sql = begin.to_owned();
        self.configuring = (self.route == Route::Direct).then_some(timeout);
        if self.configured != Some(timeout) {
            let set = if self.route == Route::Direct { "SET" } else { "SET LOCAL" };
            // Compiling a plan takes longer than any catalog query.
            let _ = write!(sql, "; {set} lock_timeout = {}; {set} jit = off", timeout.as_millis());
            if let Some(schema) = &self.schema {
                let _ = write!(sql, "; {set} search_path = {schema}");
            }
        }
        for Lock(key) in locks {
            let _ = write!(sql, "; SELECT pg_catalog.pg_advisory_xact_lock({key})");
        }
        sql
    }

    /// One round trip: `opening`, the statements, and a COMMIT if asked. `at_stake` says that the COMMIT matters.
    fn transact(
        &mut self,
        opening: Option<String>,
        statements: &[Statement],
        commit: bool,
        at_stake: bool,
    ) -> Result<Vec<Rows>, Failure> {
        let probe = opening.is_some() && self.route == Route::Unknown;
        let mut requests: Vec<_> = opening.into_iter().map(Request::Script).collect();
        if probe {
            requests.push(Request::Query(Query::new("SELECT pg_catalog.pg_backend_pid()", &[])?));
        }
        let own = requests.len();
        for statement in statements {
            requests.extend(request(statement)?);
        }
        let commit_index = requests.len();
        requests.extend(commit.then(|| Request::Script("COMMIT".to_owned())));

        if at_stake || !self.wire.is_open() {
            self.wire.check_open().map_err(|error| Failure { error, fate: Fate::Lost })?;
        }
        // After an error, COMMIT rolls back. Either way it ends the transaction.
        self.in_transaction = (self.in_transaction || own > 0) && !commit;
        let direct = self.route == Route::Direct;
        let mut results = self.wire.exchange(&requests, direct).map_err(|fault| match fault {
            Fault::Refused { error, stale_plan: true } if direct => {
                self.wire.close();
                Failure { error, fate: Fate::Lost }
            }
            Fault::Unsent(error) | Fault::Refused { error, .. } => error.into(),
            // The backend itself said that it was going, before it came to the COMMIT.
            Fault::Lost { error, farewell: Some(index) } if direct && index < commit_index => {
                Failure { error, fate: Fate::Lost }
            }
            Fault::Lost { error, .. } | Fault::Unreadable(error) if at_stake => Failure { error, fate: Fate::InDoubt },
            Fault::Lost { error, .. } => Failure { error, fate: Fate::Lost },
            Fault::Unreadable(error) => error.into(),
        })?;

        if commit {
            self.configured = self.configuring;
        }
        if probe {
            let backend = results.get(1).and_then(|rows| rows.first()?.get::<i32>(0).ok());
            let direct = backend.is_some() && backend == self.wire.announced_pid();
            self.route = if direct { Route::Direct } else { Route::Pooled };
        }
        let mut results = results.drain(own..);
        let result_of = |statement| if is_empty(statement) { None } else { results.next() };
        Ok(statements.iter().map(result_of).map(Option::unwrap_or_default).collect())
    }

    fn ask(&mut self, opening: Option<String>, sql: String) -> Result<bool, Failure> {
        let results = self.transact(opening, &[Statement::new(sql, [])], false, false)?;
        Ok(results.first().map_or(Ok(false), |rows| rows.one()?.get(0))?)
    }
}

impl Connection for Session {
    fn read(&mut self, statements: &[Statement], timeout: Duration) -> Result<Vec<Rows>, Failure> {
        if statements.len() == 1 && self.configured == Some(timeout) {
            return self.transact(None, statements, false, false);
        }
        let opening = self.opening(BEGIN_READ, timeout, &[]);
        self.transact(Some(opening), statements, true, false)
    }

    fn write(&mut self, batch: &Batch) -> Result<Vec<Rows>, Failure> {
        let opening = batch.begin.as_ref().map(|begin| self.opening(BEGIN_WRITE, begin.timeout, begin.locks));
        self.transact(opening, batch.statements, batch.commit, batch.commit)
    }

    fn run_alone(&mut self, statement: &Statement, _timeout: Duration) -> Result<Rows, Failure> {
        Ok(self.transact(None, std::slice::from_ref(statement), false, false)?.pop().unwrap_or_default())
    }

    fn try_lock(&mut self, lock: Lock) -> Result<bool, Failure> {
        if self.route == Route::Direct {
            let taken = self.ask(None, format!("SELECT pg_catalog.pg_try_advisory_lock({})", lock.0))?;
            self.held = taken.then_some(lock);
            return Ok(taken);
        }
        // Only an open transaction keeps a pooler from lending the backend, with the lock, to somebody else.
        let opening = format!("{BEGIN_WRITE}; SET LOCAL idle_in_transaction_session_timeout = 0");
        let taken = self.ask(Some(opening), format!("SELECT pg_catalog.pg_try_advisory_xact_lock({})", lock.0))?;
        if !taken {
            self.reset();
        }
        Ok(taken)
    }

    fn reset(&mut self) -> bool {
        let sql = match (self.held.take(), std::mem::take(&mut self.in_transaction)) {
            _ if !self.wire.is_open() => return false,
            (Some(Lock(key)), _) => format!("SELECT pg_catalog.pg_advisory_unlock({key})"),
            (None, true) => "ROLLBACK".to_owned(),
            (None, false) => return false,
        };
        if self.wire.exchange(&[Request::Script(sql)], false).is_err() {
            self.wire.close();
        }
        true
    }

    fn is_reusable(&self) -> bool {
        self.wire.is_open() && !self.in_transaction && self.held.is_none()
    }

    fn is_alive(&mut self) -> bool {
        self.wire.check_open().is_ok()
    }
}

fn is_empty(statement: &Statement) -> bool {
    matches!(&statement.0, Body::Insert(insert) if insert.rows.is_empty())
}

fn request(statement: &Statement) -> Result<Option<Request<'_>>> {
    Ok(Some(match &statement.0 {
        _ if is_empty(statement) => return Ok(None),
        Body::Query { sql, params } => Request::Query(Query::new(sql, params)?),
        Body::Insert(insert) => Request::Query(Query::insert(insert)?),
        Body::Script(sql) => Request::Script(sql.to_string()),
    }))
}
