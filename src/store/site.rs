//! Where a catalog database is, in terms that tell it from its copies.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use sha2::{Digest, Sha256};

use super::{Dialect, Endpoint, Statement, Store, WriteTx};
use crate::error;
use crate::error::{ErrorKind, Result};

/// What a dump, a restore or a `cp` does not carry along.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    /// The Postgres cluster, database and schema. Standbys and physical backups share it. Empty for a folder.
    pub database: String,
    /// One run of a Postgres server, from start to shutdown; or one folder, also after it is renamed.
    pub instance: String,
    /// Rises when a Postgres standby is promoted. Zero for a folder, or where the server does not tell.
    pub timeline: u32,
    /// How this process reaches the database, in words for a message. It holds no password.
    pub address: String,
    /// `None` for a folder.
    pub endpoint: Option<Endpoint>,
    /// The value of [`Dialect::site_stamp`] that goes with the rest.
    pub stamp: String,
}

impl Dialect {
    /// A cheap SQL expression over `hog_catalog c`. It changes whenever a connection comes to reach another [`Site`].
    /// It is NULL while a dump is being restored, which creates the indexes after it has loaded the rows.
    pub fn site_stamp(self) -> &'static str {
        match self {
            Self::Sqlite => "''",
            Self::Postgres => {
                "(SELECT pg_catalog.concat_ws(' ', {epoch pg_catalog.pg_postmaster_start_time()},
                                              pg_catalog.current_database(), k.oid, k.relnamespace)
                  FROM pg_catalog.pg_class k WHERE k.oid = c.tableoid AND k.relhasindex)"
            }
        }
    }
}

impl Store {
    /// Takes three round trips on Postgres.
    pub fn site(&self) -> Result<Site> {
        match self.folder() {
            Some(folder) => self.folder_site(folder),
            None => self.postgres_site(),
        }
    }

    /// Whether `tx` sees every commit that was made at `earlier`: it is on that server, which may have been restarted.
    /// A standby that has been promoted may lack the last ones.
    pub fn continues(&self, tx: &mut WriteTx, earlier: &Site) -> Result<bool> {
        let stamp = format!("SELECT {} FROM hog_catalog c LIMIT 1", self.dialect.site_stamp());
        let stamp = tx.query(Statement::new(stamp, []))?.one()?.get::<Option<String>>(0)?.unwrap_or_default();
        if stamp == earlier.stamp {
            return Ok(true);
        }
        let now = self.site()?;
        let is_restart = now.timeline > 0 && (now.timeline, &now.endpoint) == (earlier.timeline, &earlier.endpoint);
        Ok(now.stamp == stamp && now.database == earlier.database && is_restart)
    }

    fn folder_site(&self, folder: &Path) -> Result<Site> {
        let found = fs::metadata(folder).map_err(|cause| error!(Io, "cannot look at {}: {cause}", self.describe()))?;
        // Another disk can have the same inode number, but not with the same time of birth.
        let birth = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let birth = birth.map_or_else(|| MACHINE.clone(), |since| since.as_nanos().to_string());
        Ok(Site {
            database: String::new(),
            instance: format!("{} {birth}", found.ino()),
            timeline: 0,
            address: format!("{} on {}", self.describe(), *MACHINE),
            endpoint: None,
            stamp: String::new(),
        })
    }

    fn postgres_site(&self) -> Result<Site> {
        let text = format!(
            "SELECT pg_catalog.current_database() || '.' || n.nspname,
                    {{epoch pg_catalog.pg_postmaster_start_time()}}, {}
             FROM (SELECT CAST(CAST('hog_catalog' AS regclass) AS oid) AS tableoid) c
             JOIN pg_catalog.pg_class t ON t.oid = c.tableoid JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace",
            self.dialect.site_stamp()
        );
        let rows = self.query(Statement::new(text, []))?;
        let row = rows.one()?;
        // Some hosted servers withhold these functions, so each has a query of its own.
        let ask = |sql| self.query(Statement::new(sql, []))?.one()?.get::<String>(0);
        let cluster = match ask("SELECT CAST(system_identifier AS text) FROM pg_catalog.pg_control_system()") {
            Err(cause) if cause.kind == ErrorKind::Permission => String::new(),
            answer => answer?,
        };
        // The name of a log file begins with its timeline, which the control file learns only at a checkpoint.
        let timeline = ask("SELECT left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8)");
        Ok(Site {
            database: format!("{cluster} {}", row.get::<String>(0)?),
            instance: row.get::<i64>(1)?.to_string(),
            timeline: timeline.ok().and_then(|digits| u32::from_str_radix(&digits, 16).ok()).unwrap_or(0),
            address: self.describe().to_owned(),
            endpoint: self.pool.connector.endpoint(),
            stamp: row.get::<Option<String>>(2)?.unwrap_or_default(),
        })
    }
}

/// The host's name. Two hosts may share one, so a digest of the machine id follows; the id itself is confidential.
pub(super) static MACHINE: LazyLock<String> = LazyLock::new(|| {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let digest = Sha256::digest(format!("hoglake {}", read("/etc/machine-id")));
    format!("{} ({:.8})", read("/proc/sys/kernel/hostname").trim(), hex::encode(digest))
});
