//! A catalog in Postgres, reached through a libpq that is compiled in.

mod config;
mod errors;
mod libpq;
mod link;
mod login;
pub(super) mod schema;
mod session;
mod values;
mod wire;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use config::{PostgresConfig, Secret, holds_credentials};
use login::Login;
use parking_lot::Mutex;
use session::Session;

use super::backend::{Connection, Connector};
use super::{Endpoint, StoreOptions, quote_identifier};
use crate::bail;
use crate::error::{ErrorKind, Result};

/// Postgres would silently truncate a longer name.
const MAX_NAME_BYTES: usize = 63;

/// Everything needed to connect, with the environment and the secret applied.
pub struct Server {
    login: Login,
    read_only: bool,
    schema: Option<String>,
    /// Known once a connection has found the lake.
    search_path: OnceLock<String>,
    has_seen_primary: AtomicBool,
    /// The endpoint of the newest connection.
    endpoint: Mutex<Option<Endpoint>>,
}

impl Server {
    pub fn new(config: &PostgresConfig, options: &StoreOptions) -> Result<Self> {
        let schema = options.metadata_schema.clone();
        // `$user` means something else in a search path, even in quotes.
        let unusable =
            |name: &String| !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0') || name == "$user";
        if schema.as_ref().is_some_and(unusable) {
            bail!(
                InvalidInput,
                "METADATA_SCHEMA must be a schema name of 1 to {MAX_NAME_BYTES} bytes, with no NUL character"
            );
        }
        Ok(Self {
            login: Login::new(&config.with(&options.secret))?,
            read_only: options.read_only,
            schema,
            search_path: OnceLock::new(),
            has_seen_primary: AtomicBool::new(false),
            endpoint: Mutex::default(),
        })
    }

    fn start_session(&self, target: Option<&str>) -> Result<Session> {
        let conn = self.login.connect(target)?;
        let (host, port) = conn.peer();
        *self.endpoint.lock() = Some(Endpoint::new(host, &port));
        let path = self.search_path.get().cloned().or_else(|| self.schema.as_deref().map(quote_identifier));
        Session::start(conn, path)
    }

    /// A writable lake skips standbys, unless `target_session_attrs` asks for one.
    fn choose(&self) -> Result<Session> {
        let mut first = self.start_session(None)?;
        if self.read_only || self.login.get("target_session_attrs") != Some("any") {
            return Ok(first);
        }
        if first.is_standby() {
            match self.start_session(Some("primary")) {
                Ok(primary) => first = primary,
                Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                // A standby may lack what this lake has already committed or read.
                Err(_) if self.has_seen_primary.load(Relaxed) => bail!(
                    Io,
                    "only a standby is available at {}, and writing needs the primary: wait for a primary, or attach \
                     with READ_ONLY",
                    self.login.servers()
                ),
                Err(_) => {
                    // The next statement looks for a primary again.
                    first.use_only_once();
                    return Ok(first);
                }
            }
        }
        self.has_seen_primary.store(true, Relaxed);
        Ok(first)
    }
}

impl Connector for Server {
    fn connect(&self, _lock_timeout: Duration) -> Result<Box<dyn Connection>> {
        let mut session = self.choose()?;
        if self.search_path.get().is_none()
            && let Some(path) = schema::find_search_path(&mut session, self.read_only)?
        {
            session.set_search_path(self.search_path.get_or_init(|| path).clone());
        }
        Ok(Box::new(session))
    }

    fn describe(&self) -> String {
        let schema = self.schema.as_ref().map(|schema| format!("the schema '{schema}' of ")).unwrap_or_default();
        let database = self.login.get("dbname").unwrap_or_default();
        format!("{schema}the Postgres database '{database}' at {}", self.login.servers())
    }

    fn endpoint(&self) -> Option<Endpoint> {
        self.endpoint.lock().clone()
    }
}
