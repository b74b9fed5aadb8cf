//! Identifies where a catalog database is, in a way that distinguishes it from its copies.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::record::sql;
use super::{Batch, Query};
use crate::error;
use crate::error::{ErrorKind, Result};
use crate::store::{Dialect, Endpoint, MACHINE, Store, WriteTx};

/// The properties of a catalog database that a dump, a restore or a `cp` does not preserve.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// The Postgres cluster, database and schema. Standbys and physical backups share it. Empty for a folder.
    pub database: String,
    /// One run of a Postgres server, from start to shutdown; or one folder, also after it is renamed.
    pub instance: String,
    /// Increases when a Postgres standby is promoted. Zero for a folder, or where the server does not report it.
    pub timeline: u32,
    /// How this process reaches the database, for use in messages. It contains no password.
    pub address: String,
    /// `None` for a folder.
    pub endpoint: Option<Endpoint>,
    /// The value of [`stamp`] when the other fields were read.
    pub stamp: String,
}

/// A cheap SQL expression over `hog_catalog c`. It changes whenever a connection reaches a different [`Site`]. It is
/// NULL while a dump is being restored, which creates the indexes after it has loaded the rows.
pub(super) fn stamp(store: &Store) -> &'static str {
    match store.dialect() {
        Dialect::Sqlite => "''",
        Dialect::Postgres => {
            "(SELECT pg_catalog.concat_ws(' ', {epoch pg_catalog.pg_postmaster_start_time()},
                                          pg_catalog.current_database(), k.oid, k.relnamespace)
              FROM pg_catalog.pg_class k WHERE k.oid = c.tableoid AND k.relhasindex)"
        }
    }
}

impl Site {
    /// Takes three round trips on Postgres.
    pub fn of(store: &Store) -> Result<Self> {
        match store.folder() {
            Some(folder) => Self::of_folder(store, folder),
            None => Self::of_postgres(store),
        }
    }

    /// Whether `tx` sees every commit that was made at this site: it is on that server, which may have been restarted.
    /// A standby that has been promoted may lack the last ones.
    pub fn continues_in(&self, store: &Store, tx: &mut WriteTx) -> Result<bool> {
        let text = format!("SELECT {} FROM hog_catalog c LIMIT 1", stamp(store));
        let stamp = Query::<Option<String>>::one(sql!(text)).run(tx)?.unwrap_or_default();
        if stamp == self.stamp {
            return Ok(true);
        }
        let now = Self::of(store)?;
        let is_restart = now.timeline > 0 && (now.timeline, &now.endpoint) == (self.timeline, &self.endpoint);
        Ok(now.stamp == stamp && now.database == self.database && is_restart)
    }

    fn of_folder(store: &Store, folder: &Path) -> Result<Self> {
        let found = fs::metadata(folder)
            .map_err(|cause| error!(Io, "cannot read the file metadata of {}: {cause}", store.describe()))?;
        // Another disk can have the same inode number, but not with the same creation time.
        let birth = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let birth = birth.map_or_else(|| MACHINE.clone(), |since| since.as_nanos().to_string());
        Ok(Self {
            database: String::new(),
            instance: format!("{} {birth}", found.ino()),
            timeline: 0,
            address: format!("{} on {}", store.describe(), *MACHINE),
            endpoint: None,
            stamp: String::new(),
        })
    }

    fn of_postgres(mut store: &Store) -> Result<Self> {
        let text = format!(
            "SELECT pg_catalog.current_database() || '.' || n.nspname,
                    {{epoch pg_catalog.pg_postmaster_start_time()}}, {}
             FROM (SELECT CAST(CAST('hog_catalog' AS regclass) AS oid) AS tableoid) c
             JOIN pg_catalog.pg_class t ON t.oid = c.tableoid JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace",
            stamp(store)
        );
        let (schema, started, stamp) = Query::<(String, i64, Option<String>)>::one(sql!(text)).run(&mut store)?;
        // Some hosted servers deny access to these functions, so each has a query of its own.
        let ask = |text| Query::<String>::one(sql!(text)).run(&mut { store });
        let cluster = match ask("SELECT CAST(system_identifier AS text) FROM pg_catalog.pg_control_system()") {
            Err(cause) if cause.kind == ErrorKind::Permission => String::new(),
            answer => answer?,
        };
        // The name of a log file begins with its timeline, which the control file learns only at a checkpoint.
        let timeline = ask("SELECT left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8)");
        Ok(Self {
            database: format!("{cluster} {schema}"),
            instance: started.to_string(),
            timeline: timeline.ok().and_then(|digits| u32::from_str_radix(&digits, 16).ok()).unwrap_or(0),
            address: store.describe().to_owned(),
            endpoint: store.endpoint(),
            stamp: stamp.unwrap_or_default(),
        })
    }
}
