//! Sending a batch of requests to Postgres and reading its replies, in one round trip.

use std::collections::{HashMap, VecDeque};
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use parking_lot::Mutex;
use postgres_types::{FromSql, IsNull, ToSql, Type};

use super::errors::{ServerError, of_lost_connection};
use super::libpq::{Broken, Conn, Reply, Status, c_string};
use super::link::{Limit, Link, Stop};
use super::values::Query;
use crate::error;
use crate::error::{Error, Result};
use crate::interrupt::Wait;
use crate::store::{Cell, Row, Rows};

/// Far above the number of texts in use, so reaching it means that some text varies.
const MAX_PREPARED: usize = 512;
/// How long an interrupted batch waits for the server to say how it ended.
const GRACE: Duration = Duration::from_millis(250);
/// libpq moves all its unsent bytes after each write, so a request this large is sent before the next is queued.
const LARGE_REQUEST: usize = 64 << 10;

pub enum Request<'a> {
    /// Any number of statements. It takes a round trip of its own.
    Script(&'a str),
    /// One statement that is not worth keeping prepared, and whose rows are ignored.
    Command(String),
    Query(Query<'a>),
}

/// How a batch is sent.
#[derive(Clone, Copy, Default)]
pub struct SendOptions {
    /// Keep each query prepared on the connection, for the next time.
    pub prepare: bool,
    /// The batch runs in a transaction that holds locks.
    pub locking: bool,
    /// The last request is a COMMIT whose result matters.
    pub commits: bool,
}

/// The first thing to go wrong in an exchange.
pub enum Fault {
    /// A request could not be encoded, and none of the exchange was sent.
    Unsent(Error),
    /// The server refused a request. If a transaction was open, those after it did nothing.
    Refused { error: ServerError, request: usize },
    /// An interrupt ended the exchange, and nothing was committed.
    Cancelled(Error),
    /// The requests may have run. A result could not be read, or an interrupt ended the wait for it.
    Unknown(Error),
    /// The connection ended. `farewell` is the request that the server answered with its termination message, if it
    /// sent one.
    Lost { error: Error, farewell: Option<usize> },
}

/// The text of a statement, and the types of its parameters.
type Signature = (CString, Vec<u32>);

/// A request in the form that libpq takes.
struct Encoded {
    signature: Signature,
    values: Vec<Option<BytesMut>>,
}

/// A reply that is due.
enum Step {
    /// Holds the statement if it is to stay prepared.
    Parse(Option<Signature>),
    Run {
        returns_rows: bool,
    },
    Script,
    Sync,
}

pub struct Wire {
    link: Arc<Mutex<Link>>,
    prepared: Prepared,
}

#[derive(Default)]
struct Prepared {
    names: HashMap<Signature, CString>,
    names_used: u64,
}

impl Wire {
    pub fn new(conn: Conn) -> Self {
        Self { link: Arc::new(Mutex::new(Link::new(conn))), prepared: Prepared::default() }
    }

    pub fn is_open(&self) -> bool {
        self.link.lock().is_open()
    }

    pub fn in_transaction(&self) -> bool {
        self.link.lock().in_transaction()
    }

    /// Whether it holds so many prepared statements that a new connection should replace it.
    pub fn is_overgrown(&self) -> bool {
        self.prepared.names.len() > MAX_PREPARED
    }

    /// Detects a termination message that has already arrived, without waiting for one.
    pub fn check_open(&mut self) -> Result<()> {
        let mut link = self.link.lock();
        link.check_open().map_err(|Broken(cause)| of_lost_connection(cause)).inspect_err(|_| link.close())
    }

    pub fn close(&mut self) {
        self.link.lock().close();
    }

    /// Sends all the requests, then reads all the replies.
    pub fn exchange(&mut self, requests: &[Request], send_options: SendOptions) -> Result<Vec<Rows>, Fault> {
        let encoded = requests.iter().map(encode).collect::<Result<Vec<_>>>().map_err(Fault::Unsent)?;
        let mut link = self.link.lock();
        let mut exchange = Exchange {
            link: &mut link,
            prepared: &mut self.prepared,
            send_options,
            due: VecDeque::new(),
            unsent: requests.len(),
            results: Vec::new(),
            fault: None,
            farewell: None,
        };
        let result = match exchange.run(requests, encoded) {
            Ok(()) => exchange.finish(),
            Err(Stop::Interrupted(interrupt)) => exchange.abandon(interrupt, requests.len()),
            Err(Stop::Broken(cause)) => {
                exchange.link.close();
                let (error, farewell) = (of_lost_connection(cause), exchange.farewell);
                exchange.finish().and(Err(Fault::Lost { error, farewell }))
            }
        };
        link.rest(&self.link);
        result
    }
}

impl Drop for Wire {
    /// The heartbeat's thread may hold the link for a moment longer.
    fn drop(&mut self) {
        self.close();
    }
}

struct Exchange<'a> {
    link: &'a mut Link,
    prepared: &'a mut Prepared,
    send_options: SendOptions,
    /// Each with the index of its request.
    due: VecDeque<(usize, Step)>,
    /// How many requests libpq has not been given yet.
    unsent: usize,
    results: Vec<Rows>,
    fault: Option<Fault>,
    farewell: Option<usize>,
}

impl Exchange<'_> {
    fn run(&mut self, requests: &[Request], encoded: Vec<Encoded>) -> Result<(), Stop> {
        let limit = &mut Limit::Interrupt(Wait::start());
        for (index, (request, encoded)) in requests.iter().zip(encoded).enumerate() {
            if let Request::Script(_) = request {
                self.read_all(limit)?;
                if self.fault.is_none() {
                    self.link.await_heartbeats(limit)?;
                    self.link.conn()?.set_pipelined(false)?;
                    self.unsent -= 1;
                    self.link.conn()?.send_script(&encoded.signature.0)?;
                    self.due.push_back((index, Step::Script));
                    self.read_all(limit)?;
                }
                if self.fault.is_some() {
                    return Ok(());
                }
            } else {
                self.queue(index, encoded, matches!(request, Request::Query(_)), limit)?;
            }
        }
        self.read_all(limit)
    }

    fn queue(&mut self, index: usize, request: Encoded, is_query: bool, limit: &mut Limit) -> Result<(), Stop> {
        let Encoded { signature, values } = request;
        self.link.conn()?.set_pipelined(true)?;
        let mut name = self.prepared.names.get(&signature).cloned().unwrap_or_default();
        if name.is_empty() {
            let keeps = self.send_options.prepare && is_query;
            if keeps {
                self.prepared.names_used += 1;
                name = c_string(&format!("s{}", self.prepared.names_used)).unwrap_or_default();
                self.prepared.names.insert(signature.clone(), name.clone());
            }
            self.link.conn()?.send_prepare(&name, &signature.0, &signature.1)?;
            self.due.push_back((index, Step::Parse(keeps.then_some(signature))));
            // The server times a silent client only from a Sync to the end of the next message. This Sync makes that
            // the message with the values, which is the bulk of a batch.
            if self.send_options.locking && !values.is_empty() {
                self.sync(index)?;
            }
        }
        self.unsent -= 1;
        self.link.conn()?.send_run(&name, &values.iter().map(Option::as_deref).collect::<Vec<_>>())?;
        self.due.push_back((index, Step::Run { returns_rows: is_query }));
        if self.send_options.locking {
            self.sync(index)?;
        }
        if self.unsent > 0 && values.iter().flatten().map(BytesMut::len).sum::<usize>() >= LARGE_REQUEST {
            self.link.flush(limit)?;
        }
        Ok(())
    }

    fn sync(&mut self, index: usize) -> Result<(), Broken> {
        self.link.conn()?.send_sync()?;
        self.due.push_back((index, Step::Sync));
        Ok(())
    }

    /// After an interrupt it can be called again to continue.
    fn read_all(&mut self, limit: &mut Limit) -> Result<(), Stop> {
        if let Some(&(index, Step::Run { .. })) = self.due.back() {
            self.sync(index)?;
        }
        while let Some((index, step)) = self.due.front() {
            let reply = self.link.receive(limit)?;
            if let Some(error) = reply.as_ref().filter(|it| it.status() == Status::Failed).map(Reply::error) {
                if error.ends_connection() {
                    self.farewell = error.is_from_server().then_some(*index);
                    return Err(Stop::Broken(error.message));
                }
                self.fault.get_or_insert(Fault::Refused { error, request: *index });
            }
            match (step, reply) {
                (Step::Script, None) => self.results.push(Rows::default()),
                // A script has a reply for each statement, and an end of replies follows all but a Sync's.
                (Step::Script, Some(_)) | (_, None) => continue,
                (Step::Sync, Some(reply)) if reply.status() != Status::Sync => continue,
                (Step::Parse(Some(signature)), Some(reply)) if reply.status() != Status::Done => {
                    self.prepared.names.remove(signature);
                }
                (Step::Run { returns_rows: true }, Some(reply)) => match decode(&reply) {
                    Ok(rows) => self.results.push(rows),
                    Err(cause) => {
                        let error = error!(Io, "the catalog contains a damaged value: {cause}");
                        self.fault.get_or_insert(Fault::Unknown(error));
                    }
                },
                (Step::Run { returns_rows: false }, Some(_)) => self.results.push(Rows::default()),
                (Step::Parse(_) | Step::Sync, Some(_)) => {}
            }
            self.due.pop_front();
        }
        Ok(())
    }

    fn abandon(mut self, interrupt: Error, count: usize) -> Result<Vec<Rows>, Fault> {
        let may_commit = self.send_options.commits && self.unsent == 0;
        // Cancelling a COMMIT would only make it stop waiting for its synchronous standby.
        if !may_commit || self.due.front().is_some_and(|(index, _)| index + 1 < count) {
            self.link.conn().iter().for_each(|conn| conn.cancel());
        }
        let complete = may_commit && self.read_all(&mut Limit::Deadline(Instant::now() + GRACE)).is_ok();
        // The request to cancel may still be on its way, and must not hit a later statement.
        self.link.close();
        match self.finish() {
            Ok(results) if complete => Ok(results),
            Err(Fault::Refused { request: 1.., .. }) => Err(Fault::Cancelled(interrupt)),
            _ if may_commit => Err(Fault::Unknown(interrupt)),
            _ => Err(Fault::Cancelled(interrupt)),
        }
    }

    fn finish(self) -> Result<Vec<Rows>, Fault> {
        self.fault.map_or(Ok(self.results), Err)
    }
}

fn encode(request: &Request) -> Result<Encoded> {
    let unsendable =
        |cause: &dyn std::fmt::Display| error!(Io, "cannot send a statement to the Postgres catalog: {cause}");
    let (sql, params, types) = match request {
        Request::Script(sql) => (*sql, &[][..], &[][..]),
        Request::Command(sql) => (sql.as_str(), &[][..], &[][..]),
        Request::Query(query) => (query.sql.as_str(), query.params.as_slice(), query.types.as_slice()),
    };
    let values = params.iter().zip(types).map(|(param, ty)| {
        // Room for one byte, as libpq needs a real address even for an empty value.
        let mut bytes = BytesMut::with_capacity(1);
        let is_null = param.to_sql(ty, &mut bytes).map_err(|cause| unsendable(&cause))?;
        Ok(matches!(is_null, IsNull::No).then_some(bytes))
    });
    let sql = c_string(sql).ok_or_else(|| unsendable(&"it contains a NUL character"))?;
    Ok(Encoded { signature: (sql, types.iter().map(Type::oid).collect()), values: values.collect::<Result<_>>()? })
}

fn decode(reply: &Reply) -> Result<Rows, Box<dyn std::error::Error + Send + Sync>> {
    let types: Vec<_> = reply.types().map(|oid| Type::from_oid(oid).unwrap_or(Type::UNKNOWN)).collect();
    let row = |values| types.iter().zip(values).map(|(ty, value)| Cell::from_sql_nullable(ty, value)).collect();
    let rows = reply.rows().map(|values| Result::map(row(values), Row)).collect::<Result<_, _>>()?;
    Ok(Rows { rows, affected: reply.affected() })
}
