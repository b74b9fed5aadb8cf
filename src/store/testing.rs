//! Fresh catalog databases for the tests of any layer.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::backend::Connector;
use super::{Location, Rows, Statement, Store, StoreOptions, postgres, quote_identifier};

/// A place with no lake in it yet. Dropping it removes whatever was made there.
pub struct Fresh {
    /// What follows `hoglake:`.
    pub text: String,
    pub location: Location,
    /// The defaults, and on Postgres a metadata schema of its own.
    pub options: StoreOptions,
    scratch: tempfile::TempDir,
}

impl Fresh {
    pub fn embedded() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self::at(scratch.path().join("lake").to_str().unwrap().to_owned(), None, scratch)
    }

    /// `None`, after a visible skip, unless `HOGLAKE_TEST_POSTGRES` names a server.
    pub fn postgres() -> Option<Self> {
        let server = variable("HOGLAKE_TEST_POSTGRES")?;
        let schema = format!("test_{}", uuid::Uuid::new_v4().simple());
        Some(Self::at(format!("postgres:{server}"), Some(schema), tempfile::tempdir().unwrap()))
    }

    /// One for each backend that is available.
    pub fn all() -> impl Iterator<Item = Self> {
        std::iter::once(Self::embedded()).chain(std::iter::once_with(Self::postgres).flatten())
    }

    fn at(text: String, metadata_schema: Option<String>, scratch: tempfile::TempDir) -> Self {
        let options = StoreOptions { metadata_schema, ..StoreOptions::default() };
        Self { location: Location::parse(&text).unwrap(), text, options, scratch }
    }

    /// A folder for data files, outside an embedded lake's own.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn open(&self) -> Store {
        Store::open(&self.location, &self.options).unwrap()
    }

    /// Makes the Postgres schema and runs `script` in it, as another writer would: no migration is applied.
    pub fn seed_postgres(&self, script: &str) {
        let schema = quote_identifier(self.options.metadata_schema.as_deref().unwrap());
        let script = format!("CREATE SCHEMA IF NOT EXISTS {schema}; SET LOCAL search_path = {schema}; {script}");
        self.on_server(Statement::script(script)).unwrap();
    }

    /// Runs a statement on the Postgres server, outside the metadata schema.
    pub fn on_server(&self, statement: Statement) -> crate::error::Result<Rows> {
        let Location::Postgres(config) = &self.location else { panic!("an embedded lake has no server") };
        let timeout = StoreOptions::default().lock_timeout;
        let mut connection = postgres::Server::new(config, &StoreOptions::default())?.connect(timeout)?;
        Ok(connection.run_alone(&statement, timeout)?)
    }
}

impl Drop for Fresh {
    fn drop(&mut self) {
        if let Some(schema) = &self.options.metadata_schema {
            let sql =
                format!("SET LOCAL lock_timeout = '5s'; DROP SCHEMA IF EXISTS {} CASCADE", quote_identifier(schema));
            let _ = self.on_server(Statement::script(sql));
        }
    }
}

/// Runs `test` on SQLite and then on Postgres, each time where there is no lake yet.
pub fn each_fresh(mut test: impl FnMut(&Fresh)) {
    for fresh in Fresh::all() {
        println!("on {}", fresh.location.redacted());
        test(&fresh);
    }
}

/// The service's schema. `None`, after a visible skip, without `HOGLAKE_REFERENCE_DIR`.
pub fn reference_schema() -> Option<String> {
    let folder = PathBuf::from(variable("HOGLAKE_REFERENCE_DIR")?);
    Some(std::fs::read_to_string(folder.join("spec").join("reference-schema.sql")).unwrap())
}

/// Says that part of the running test is left out. It bypasses the harness, which would hide `eprintln!`.
pub fn skip(reason: &str) {
    let _ = writeln!(std::io::stderr(), "SKIPPED in {}: {reason}", std::thread::current().name().unwrap_or("a test"));
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    if value.is_none() {
        skip(&format!("{name} is not set"));
    }
    value
}
