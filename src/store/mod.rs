//! The catalog database: connections, dialects and migrations. It knows no lake logic.
//!
//! Everything runs in batches, and a batch is one round trip. `statement.rs` has the rules for SQL that works in
//! both dialects.

mod backend;
mod cell;
mod endpoint;
mod location;
mod migrate;
mod pool;
mod postgres;
mod process;
mod sqlite;
mod statement;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod transaction;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use backend::Connector;
pub use cell::{Cell, FromCell, Row, Rows};
pub use endpoint::{Endpoint, MACHINE};
pub use location::Location;
pub use migrate::KNOWN_FLYWAY_VERSION;
use pool::{Pool, Purpose};
pub use postgres::Secret;
pub use process::Process;
pub use sqlite::CATALOG_FILE;
pub use statement::{Dialect, Statement, quote_identifier};
pub use transaction::{CommitOutcome, Lock, LockGuard, WriteTx};

use crate::error::Result;
use crate::{bail, interrupt};

/// How to open a [`Store`].
#[derive(Debug, Clone)]
pub struct StoreOptions {
    /// The Postgres schema of the tables. Without one, the role's `search_path` decides.
    pub metadata_schema: Option<String>,
    pub read_only: bool,
    /// Whether to make the tables, and the folder or schema, where there are none. `read_only` overrides it.
    pub create: bool,
    pub lock_timeout: Duration,
    pub secret: Secret,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            metadata_schema: None,
            read_only: false,
            create: true,
            lock_timeout: Duration::from_secs(30),
            secret: Secret::default(),
        }
    }
}

/// A pool of connections to one catalog database. Dropping it, and any [`WriteTx`] or [`LockGuard`], closes them.
pub struct Store {
    pool: Arc<Pool>,
    dialect: Dialect,
    folder: Option<PathBuf>,
    description: String,
    read_only: bool,
    inventory: RwLock<migrate::Inventory>,
}

impl Store {
    /// Connects, and unless read-only brings the tables up to date.
    pub fn open(location: &Location, options: &StoreOptions) -> Result<Self> {
        let (dialect, folder, connector): (_, _, Box<dyn Connector>) = match location {
            Location::Embedded(folder) => {
                let connector = sqlite::Folder::open(folder, options)?;
                (Dialect::Sqlite, Some(connector.path().to_owned()), Box::new(connector))
            }
            Location::Postgres(config) => (Dialect::Postgres, None, Box::new(postgres::Server::new(config, options)?)),
        };
        let store = Self {
            description: connector.describe(),
            pool: Pool::new(connector, options.lock_timeout),
            dialect,
            folder,
            read_only: options.read_only,
            inventory: RwLock::default(),
        };
        // Connecting first distinguishes a failure to connect from a failure to find the tables.
        drop(store.pool.lease(Purpose::Brief)?);
        migrate::prepare(&store, options)?;
        Ok(store)
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// An embedded lake's folder, as an absolute path with links resolved.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// Where the catalog is, in words for a message, with the environment and the secret applied.
    pub fn describe(&self) -> &str {
        &self.description
    }

    /// Where a Postgres server was last reached.
    pub fn endpoint(&self) -> Option<Endpoint> {
        self.pool.connector.endpoint()
    }

    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// How long later transactions wait for a lock or a free connection.
    pub fn set_lock_timeout(&self, timeout: Duration) {
        self.pool.set_lock_timeout(timeout);
    }

    /// How many batches have been sent. SQLite counts those that Postgres would.
    #[cfg(test)]
    pub fn round_trips(&self) -> u64 {
        self.pool.round_trips.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Whether a `hog_` or `hoglake_` table existed at opening or at the last [`refresh`](Self::refresh).
    pub fn has_table(&self, name: &str) -> bool {
        self.inventory.read().tables.contains(name)
    }

    /// The version of the service's schema, if its Flyway history is there. Above [`KNOWN_FLYWAY_VERSION`], opening
    /// adds none of our tables.
    pub fn flyway_version(&self) -> Option<i64> {
        self.inventory.read().flyway_version
    }

    /// Whether every table of this build's migrations exists.
    pub fn is_migrated(&self) -> bool {
        self.inventory.read().is_complete
    }

    /// While tables are missing: a query to send with another, and a function that tells from its result whether tables
    /// were created or dropped since the last [`refresh`](Self::refresh).
    pub fn watch_tables(&self) -> Option<(Statement, impl FnOnce(Rows) -> Result<bool> + use<>)> {
        let known = (!self.is_migrated()).then(|| self.inventory.read().tables.clone())?;
        Some((migrate::list_tables(self.dialect), move |listing| Ok(migrate::table_names(&listing)? != known)))
    }

    /// Reloads the answers of [`has_table`](Self::has_table) and [`flyway_version`](Self::flyway_version). Returns
    /// whether the tables are different now.
    pub fn refresh(&self) -> Result<bool> {
        let inventory = migrate::Inventory::take(self)?;
        let mut held = self.inventory.write();
        let changed = held.tables != inventory.tables;
        *held = inventory;
        Ok(changed)
    }

    /// Runs queries on one consistent view, in one round trip.
    pub fn read(&self, statements: &[Statement]) -> Result<Vec<Rows>> {
        statements.iter().try_for_each(Statement::check)?;
        let timeout = self.pool.lock_timeout();
        Ok(self.pool.start(Purpose::Brief, |connection| connection.read(statements, timeout))?.1)
    }

    /// [`read`](Self::read) for one query.
    pub fn query(&self, statement: Statement) -> Result<Rows> {
        Ok(self.read(&[statement])?.pop().unwrap_or_default())
    }

    /// Starts a write transaction. It makes no round trip: the locks are taken, in the order given, with the first
    /// batch. On SQLite every write transaction excludes every other, whatever its locks.
    pub fn begin(&self, locks: &[Lock]) -> WriteTx {
        WriteTx::new(self.pool.clone(), locks, self.check_writable())
    }

    /// A whole write transaction in one round trip, for writes that are safe to repeat: an unknown outcome is an error.
    pub fn write(&self, locks: &[Lock], statements: &[Statement]) -> Result<Vec<Rows>> {
        self.begin(locks).commit(statements)?.into_result()
    }

    /// Ends `tx`, which has found that a commit in doubt is not visible, and makes sure that it never will be.
    ///
    /// When SQLite fails to sync a commit, the commit stays at the end of the log, where recovery after a crash would
    /// find it. The next commit that is synced overwrites it.
    pub fn erase_failed_commit(&self, tx: WriteTx) -> Result<()> {
        if self.dialect == Dialect::Sqlite {
            // Unlike an UPDATE, this writes a page even if the value is the same.
            tx.commit(&[Statement::script("PRAGMA user_version = 0")])?.into_result()?;
        }
        Ok(())
    }

    /// Runs a statement that cannot run inside a transaction, such as `REINDEX CONCURRENTLY` or `VACUUM`. On Postgres
    /// the metadata schema does not apply to it: qualify its names.
    pub fn run_outside_transaction(&self, statement: &Statement) -> Result<Rows> {
        self.check_writable()?;
        statement.check()?;
        let mut lease = self.pool.live_lease(Purpose::Holding)?;
        let timeout = self.pool.lock_timeout();
        Ok(lease.send(|connection| connection.run_alone(statement, timeout))?)
    }

    /// Leaves no trace of deleted rows in the files of a SQLite catalog. A Postgres server's are beyond a client's reach.
    pub fn scrub(&self) -> Result<()> {
        if self.dialect == Dialect::Postgres {
            return Ok(());
        }
        self.run_outside_transaction(&Statement::new("VACUUM", []))?;
        let deadline = Instant::now() + self.pool.lock_timeout();
        while self.run_outside_transaction(&Statement::new("PRAGMA wal_checkpoint(TRUNCATE)", []))?.one()?.get(0)? {
            if Instant::now() > deadline {
                bail!(Conflict, "another program keeps reading {}, so its log cannot be emptied", self.describe());
            }
            interrupt::sleep(interrupt::TICK)?;
        }
        Ok(())
    }

    /// Takes a lock until the guard is dropped or the process ends; `None` if another holds it. It does not block
    /// transactions. Use a lock either here or in [`begin`](Self::begin), never both.
    pub fn try_lock(&self, lock: Lock) -> Result<Option<LockGuard>> {
        self.check_writable()?;
        let (lease, taken) = self.pool.start(Purpose::Holding, |connection| connection.try_lock(lock))?;
        Ok(taken.then(|| LockGuard::new(lease)))
    }

    fn check_writable(&self) -> Result<()> {
        if self.read_only {
            bail!(Permission, "the lake is attached read-only: attach it without READ_ONLY to write");
        }
        Ok(())
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Store({})", self.description)
    }
}
