//! One socket to Postgres, driven by whichever thread is using it.

use std::collections::HashMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, LocalBoxFuture, select};
use futures_util::{FutureExt, TryStreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, Statement as Prepared};

use super::errors::{self, DriverError};
use super::startup_key::announced_pid;
use super::tls::Tls;
use super::values::Query;
use crate::error;
use crate::error::{Error, Result};
use crate::store::{Row, Rows};

/// Far above the number of texts in use, so reaching it means that some text varies.
const MAX_PREPARED: usize = 512;
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(200);

pub enum Request<'a> {
    Script(String),
    Query(Query<'a>),
}

/// The first thing to go wrong in an exchange.
pub enum Fault {
    /// A request could not be encoded, and none of the exchange was sent.
    Unsent(Error),
    /// The server refused a request. Within a transaction, those after it did nothing.
    Refused { error: Error, stale_plan: bool },
    /// The server ran every request, but a result could not be read.
    Unreadable(Error),
    /// The connection ended. `farewell` is the request in whose place the other end said so, if it did.
    Lost { error: Error, farewell: Option<usize> },
}

type PreparedKey = (String, Vec<Type>);

enum Reply {
    Rows(Result<Rows>),
    Prepared(PreparedKey, Prepared),
}

pub struct Wire {
    // Dropped in this order: the socket must go before the runtime that it is registered with.
    prepared: HashMap<PreparedKey, Prepared>,
    client: Option<Client>,
    socket: Socket,
    runtime: Runtime,
}

/// The driver's half of the connection, which reads and writes only while it is polled.
struct Socket {
    pump: Option<BoxFuture<'static, Result<(), DriverError>>>,
    /// Why it closed. The requests that were waiting learn only that it did.
    cause: Option<String>,
}

impl Socket {
    async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Some(pump) = &mut self.pump {
            match select(pump, work.as_mut()).await {
                Either::Right((done, _)) => return done,
                Either::Left((ended, _)) => self.cause = ended.err().map(|cause| errors::describe(&cause)),
            }
            self.pump = None;
        }
        work.await
    }
}

impl Wire {
    /// `limit` covers the whole login, not only reaching the host.
    pub fn connect(mut settings: Config, tls: &Tls, limit: Duration) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|cause| error!(Io, "{cause}"))?;
        let has_password = settings.get_password().is_some();
        let login = async {
            let first = settings.ssl_mode(tls.first).connect(tls.connector.clone()).await;
            match (first, tls.fallback) {
                (Err(cause), Some(mode)) if errors::depends_on_tls(&cause) => {
                    let second = settings.ssl_mode(mode).connect(tls.connector.clone()).await;
                    // Of two failures, the one that got further says more.
                    second.map_err(|later| {
                        if later.code().is_some() && !errors::depends_on_tls(&later) { later } else { cause }
                    })
                }
                (first, _) => first,
            }
        };
        let (client, pump) = runtime
            .block_on(async { timeout(limit, login).await })
            .map_err(|_| {
                error!(Io, "no answer in {} s: check the host and port, or raise connect_timeout", limit.as_secs())
            })?
            .map_err(|cause| errors::of_connecting(&cause, has_password))?;
        let socket = Socket { pump: Some(pump.boxed()), cause: None };
        Ok(Self { prepared: HashMap::new(), client: Some(client), socket, runtime })
    }

    pub fn announced_pid(&self) -> Option<i32> {
        announced_pid(self.client.as_ref()?)
    }

    pub fn is_open(&self) -> bool {
        self.socket.pump.is_some()
    }

    /// Notices a goodbye that has already arrived, without waiting for one.
    pub fn check_open(&mut self) -> Result<()> {
        // Yielding makes the runtime look at the socket once.
        self.runtime.block_on(self.socket.drive(tokio::task::yield_now()));
        if self.is_open() { Ok(()) } else { Err(self.lost(None)) }
    }

    /// Drops the socket, with whatever is queued for it. The server rolls back and unlocks.
    pub fn close(&mut self) {
        self.socket.pump = None;
    }

    fn lost(&self, cause: Option<&DriverError>) -> Error {
        let own = cause.filter(|cause| !cause.is_closed()).map(errors::describe);
        errors::of_lost_connection(own.as_deref().or(self.socket.cause.as_deref()).unwrap_or("closed by the other end"))
    }

    /// Sends all the requests, then reads all the replies: one round trip. With `prepare`, a query that is new to this
    /// connection is also prepared, in the same trip, for the next time.
    pub fn exchange(&mut self, requests: &[Request], prepare: bool) -> Result<Vec<Rows>, Fault> {
        if self.prepared.len() > MAX_PREPARED {
            self.prepared.clear();
        }
        let replies = match self.pipeline(requests, prepare) {
            Ok(replies) => replies,
            Err(error) => {
                // The requests before it are queued and must never go out.
                self.close();
                return Err(Fault::Unsent(error));
            }
        };
        let (mut results, mut refused) = (Vec::with_capacity(requests.len()), None);
        for (index, reply) in replies {
            match reply {
                Ok(Reply::Rows(rows)) => results.push(rows),
                Ok(Reply::Prepared(key, statement)) => drop(self.prepared.insert(key, statement)),
                Err(cause) => match errors::refusal(&cause) {
                    Some(error) => {
                        let stale_plan = errors::is_stale_plan(error);
                        refused
                            .get_or_insert_with(|| Fault::Refused { error: errors::of_statement(error), stale_plan });
                    }
                    None => {
                        self.close();
                        let farewell = cause.as_db_error().map(|_| index);
                        return Err(refused.unwrap_or_else(|| Fault::Lost { error: self.lost(Some(&cause)), farewell }));
                    }
                },
            }
        }
        refused.map_or_else(|| results.into_iter().collect::<Result<_>>().map_err(Fault::Unreadable), Err)
    }

    /// The replies in order, each with the index of its request.
    fn pipeline(&mut self, requests: &[Request], prepare: bool) -> Result<Vec<(usize, Result<Reply, DriverError>)>> {
        let client = self.client.as_ref().filter(|_| self.is_open()).ok_or_else(|| self.lost(None))?;
        let mut pending: Vec<(usize, LocalBoxFuture<Result<Reply, DriverError>>)> = Vec::new();
        let mut preparing = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            match request {
                Request::Script(sql) => {
                    let run = async { client.batch_execute(sql).await.map(|()| Reply::Rows(Ok(Rows::default()))) };
                    pending.push((index, run.boxed_local()));
                }
                Request::Query(query) => {
                    let key = (query.sql.clone(), query.types.clone());
                    let known = self.prepared.get(&key);
                    pending.push((index, run_query(client, query, known).boxed_local()));
                    if prepare && known.is_none() && !preparing.contains(&key) {
                        preparing.push(key.clone());
                        let run =
                            async { Ok(Reply::Prepared(key, client.prepare_typed(&query.sql, &query.types).await?)) };
                        pending.push((index, run.boxed_local()));
                    }
                }
            }
        }
        // A request joins the driver's queue when first polled, and can finish that early only by failing.
        for (_, reply) in &mut pending {
            if let Poll::Ready(early) = reply.poll_unpin(&mut Context::from_waker(Waker::noop())) {
                let cause = early.err().map(|cause| errors::describe(&cause)).unwrap_or_default();
                return Err(error!(Io, "cannot send a statement to the Postgres catalog: {cause}"));
            }
        }
        Ok(self.runtime.block_on(self.socket.drive(async {
            let mut replies = Vec::with_capacity(pending.len());
            for (index, reply) in pending {
                replies.push((index, reply.await));
            }
            replies
        })))
    }
}

async fn run_query(client: &Client, query: &Query<'_>, prepared: Option<&Prepared>) -> Result<Reply, DriverError> {
    let mut stream = pin!(match prepared {
        Some(statement) => client.query_raw(statement, &query.params).await?,
        None => client.query_typed_raw(&query.sql, query.params.iter().zip(query.types.iter().cloned())).await?,
    });
    let (mut rows, mut unreadable) = (Vec::new(), None);
    while let Some(row) = stream.try_next().await? {
        match (0..row.len()).map(|index| row.try_get(index)).collect() {
            Ok(cells) => rows.push(Row(cells)),
            Err(cause) => {
                unreadable = Some(error!(Io, "the catalog holds a damaged value: {}", errors::describe(&cause)))
            }
        }
    }
    let affected = stream.rows_affected().unwrap_or_default();
    Ok(Reply::Rows(unreadable.map_or(Ok(Rows { rows, affected }), Err)))
}

impl Drop for Wire {
    /// Says goodbye, which keeps a warning out of the server's log.
    fn drop(&mut self) {
        self.client = None;
        if let Some(pump) = self.socket.pump.take() {
            let _ = self.runtime.block_on(async { timeout(GOODBYE_TIMEOUT, pump).await });
        }
    }
}
