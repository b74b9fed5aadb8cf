//! Creating the catalog's tables and keeping them up to date.
//!
//! A migration is a pair of files, `sql/postgres/NNNN_name.sql` and `sql/sqlite/NNNN_name.sql`. Opening for writing
//! applies every one that `hoglake_migration` does not list, all in one transaction. Versions that this build does not
//! know are left alone. The first migration is the format itself, so a database that already has it is adopted.

use std::collections::BTreeSet;

use include_dir::{Dir, include_dir};

use super::postgres::schema;
use super::{Dialect, Lock, Rows, Statement, Store, StoreOptions, quote_identifier};
use crate::error::{Error, ErrorKind, Result};
use crate::{bail, cells, error};

/// The version of the service's schema that the first migration reproduces.
pub const KNOWN_FLYWAY_VERSION: i64 = 27;

const FORMAT_VERSION: i64 = 1;
const FORMAT_TABLE: &str = "hog_catalog";
const HISTORY_TABLE: &str = "hoglake_migration";
const FLYWAY_TABLE: &str = "flyway_schema_history";

static POSTGRES: Dir = include_dir!("$CARGO_MANIFEST_DIR/sql/postgres");
static SQLITE: Dir = include_dir!("$CARGO_MANIFEST_DIR/sql/sqlite");

pub struct Migration {
    pub version: i64,
    pub name: &'static str,
    pub sql: &'static str,
}

/// In the order of their versions.
pub fn migrations(dialect: Dialect) -> Vec<Migration> {
    let folder = if dialect == Dialect::Postgres { &POSTGRES } else { &SQLITE };
    let mut all: Vec<_> = folder
        .files()
        .filter_map(|file| {
            let (version, name) = file.path().to_str()?.strip_suffix(".sql")?.split_once('_')?;
            Some(Migration { version: version.parse().ok()?, name, sql: file.contents_utf8()? })
        })
        .collect();
    all.sort_by_key(|migration| migration.version);
    all
}

/// What the database holds.
#[derive(Default)]
pub struct Inventory {
    pub tables: BTreeSet<String>,
    pub flyway_version: Option<i64>,
    /// Whether `tables` has all that this build's migrations create beside the format.
    pub is_complete: bool,
}

impl Inventory {
    pub fn take(store: &Store) -> Result<Self> {
        Self::from_listing(&store.query(list_tables(store.dialect))?, |statement| store.query(statement))
    }

    fn from_listing(listing: &Rows, query: impl FnOnce(Statement) -> Result<Rows>) -> Result<Self> {
        let tables = table_names(listing)?;
        let mut flyway_version = None;
        if tables.contains(FLYWAY_TABLE) {
            let rows = query(Statement::new("SELECT version FROM flyway_schema_history WHERE success", []))?;
            // Versions are texts such as `27` or `27.1`; a repeatable migration has none.
            let versions = rows.column::<Option<String>>(0)?;
            let majors = versions.iter().flatten().filter_map(|version| version.split('.').next()?.parse().ok());
            flyway_version = Some(majors.max().unwrap_or(0));
        }
        let is_complete = tables.contains(FORMAT_TABLE) && our_tables().all(|table| tables.contains(table));
        Ok(Self { tables, flyway_version, is_complete })
    }
}

/// Both dialects have the same ones.
fn our_tables() -> impl Iterator<Item = &'static str> {
    let lines = migrations(Dialect::Sqlite).into_iter().flat_map(|migration| migration.sql.lines());
    let names = lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next());
    names.filter(|name| name.starts_with("hoglake_"))
}

pub fn table_names(listing: &Rows) -> Result<BTreeSet<String>> {
    Ok(listing.column(0)?.into_iter().collect())
}

pub fn list_tables(dialect: Dialect) -> Statement {
    let sql = match dialect {
        Dialect::Sqlite => "SELECT name FROM sqlite_schema WHERE type = 'table'",
        Dialect::Postgres => {
            "SELECT relname FROM pg_catalog.pg_class
             WHERE (relname >= 'hog' AND relname < 'hoh' OR relname = 'flyway_schema_history')
               AND relkind IN ('r', 'p')
               AND relnamespace = ANY (ARRAY(SELECT oid FROM pg_catalog.pg_namespace
                                             WHERE nspname = ANY (pg_catalog.current_schemas(false))))"
        }
    };
    Statement::new(sql, [])
}

fn list_versions() -> Statement {
    Statement::new("SELECT version FROM hoglake_migration", [])
}

/// Takes the store's inventory, after creating or upgrading its tables if the options allow that.
pub fn prepare(store: &Store, options: &StoreOptions) -> Result<()> {
    // The usual case in one round trip. A failure most likely means no history table; if not, the error recurs below.
    let mut queries = vec![list_tables(store.dialect), list_versions()];
    queries.extend((store.dialect == Dialect::Postgres).then(schema::list_strays));
    let usual = match (!options.read_only).then(|| store.read(&queries)) {
        Some(Err(cause)) if cause.kind == ErrorKind::Interrupted => return Err(cause),
        usual => usual.and_then(Result::ok),
    };
    let (inventory, applied) = match usual.as_deref() {
        Some([tables, versions, strays @ ..]) if strays.iter().all(|rows| rows.is_empty()) => {
            (Inventory::from_listing(tables, |query| store.query(query))?, versions.column(0)?)
        }
        _ => (Inventory::take(store)?, Vec::<i64>::new()),
    };
    let place = store.describe();
    let exists = inventory.tables.contains(FORMAT_TABLE);
    if !exists {
        if options.read_only || !options.create {
            return Err(no_lake(place, options));
        }
        if inventory.flyway_version.is_some() {
            bail!(
                Catalog,
                "{place} contains no lake, and Flyway manages it for another program: set another METADATA_SCHEMA"
            );
        }
        if applied.contains(&FORMAT_VERSION) {
            bail!(Io, "the lake in {place} is damaged: its table {FORMAT_TABLE} is missing. Restore it from a backup");
        }
    }
    let current = migrations(store.dialect).iter().all(|migration| applied.contains(&migration.version));
    if current || options.read_only || inventory.flyway_version > Some(KNOWN_FLYWAY_VERSION) {
        *store.inventory.write() = inventory;
        return Ok(());
    }
    // A short timeout is meant for commits, and must not fail the loser of a race to create the lake.
    store.set_lock_timeout(options.lock_timeout.max(StoreOptions::default().lock_timeout));
    let migrated = migrate(store, options);
    store.set_lock_timeout(options.lock_timeout);
    *store.inventory.write() = migrated.map_err(|cause| match (exists, cause.kind) {
        (true, ErrorKind::Permission) => cause.context(format_args!(
            "the lake in {place} needs new tables, and there is no permission to create them (attach it once as its \
             owner, or with READ_ONLY)"
        )),
        (true, _) => cause.context(format_args!("cannot upgrade the lake in {place}")),
        (false, _) => cause.context(format_args!("cannot create a lake in {place}")),
    })?;
    Ok(())
}

/// Looks again under the lock, since another process may have done the work meanwhile.
fn migrate(store: &Store, options: &StoreOptions) -> Result<Inventory> {
    let mut transaction = store.begin(&[Lock::MIGRATION]);
    let mut steps = Vec::new();
    if let Some(name) = &options.metadata_schema {
        // IF NOT EXISTS would require the privilege to create schemas even if this one exists.
        let find = Statement::new("SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1", cells![name]);
        if transaction.query(find)?.is_empty() {
            steps.push(Statement::script(format!("CREATE SCHEMA {}", quote_identifier(name))));
        }
    }
    if store.dialect == Dialect::Postgres {
        schema::gather_strays(&mut transaction)?;
    }
    let tables = transaction.query(list_tables(store.dialect))?.column::<String>(0)?;
    let has = |name| tables.iter().any(|table| table == name);
    let applied: Vec<i64> = if has(HISTORY_TABLE) {
        transaction.query(list_versions())?.column(0)?
    } else {
        let time = if store.dialect == Dialect::Postgres { "timestamptz" } else { "INTEGER" };
        steps.push(Statement::script(format!(
            "CREATE TABLE {HISTORY_TABLE} (version integer PRIMARY KEY, name text NOT NULL, applied_at {time} NOT NULL)"
        )));
        Vec::new()
    };
    for Migration { version, name, sql } in migrations(store.dialect) {
        if applied.contains(&version) {
            continue;
        }
        if version != FORMAT_VERSION || !has(FORMAT_TABLE) {
            steps.push(Statement::script(sql));
        }
        let record = "INSERT INTO hoglake_migration (version, name, applied_at) VALUES ($1, $2, {now})";
        steps.push(Statement::new(record, cells![version, name]));
    }
    steps.push(match store.dialect {
        Dialect::Sqlite => Statement::script(include_str!("planner_statistics.sql")),
        Dialect::Postgres => schema::share_new_tables(),
    });
    steps.push(list_tables(store.dialect));
    let listing = transaction.commit(&steps)?.into_result()?.pop().unwrap_or_default();
    Inventory::from_listing(&listing, |query| store.query(query))
}

pub fn no_lake(place: &str, options: &StoreOptions) -> Error {
    let obstacle =
        if options.read_only { "a read-only attach cannot create one" } else { "CREATE_IF_NOT_EXISTS is false" };
    error!(Catalog, "there is no lake in {place}, and {obstacle}: check the location and your permissions")
}
