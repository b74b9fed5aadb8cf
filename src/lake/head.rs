//! Learning where the catalog stands: its head, its floor, and whether this binary may use it.

use std::fmt;

use super::attach::check_service;
use super::change_log::Topic;
use super::query::{Reader, show_time, sql};
use super::{At, Lake};
use crate::error::{Error, Result};
use crate::format::SnapshotId;
use crate::store::{Cell, Row, Rows, Statement};
use crate::{bail, error};

/// The entries of `hoglake_feature` that this binary implements.
const KNOWN_FEATURES: &[&str] = &[COLUMN_EXTENSIONS, TABLE_EXTRAS, ADDED_FILES, "materialized_views"];
pub(super) const COLUMN_EXTENSIONS: &str = "column_extensions";
pub(super) const TABLE_EXTRAS: &str = "table_extras";
pub(super) const ADDED_FILES: &str = "added_files";

/// A cache further behind than this many snapshots checks each table when it is next used instead.
const MAX_CATCH_UP: i64 = 5000;

macro_rules! state_query {
    ($extensions:literal) => {
        concat!(
            "SELECT s.snapshot_id, s.kind, s.object_id, c.last_snapshot_id, c.schema_version,
                    c.earliest_snapshot_id, c.earliest_snapshot_time, {now},
                    c.next_namespace_id, c.next_table_id, c.next_view_id, c.next_file_id, ",
            $extensions,
            " FROM hog_catalog c
              LEFT JOIN hog_snapshot_change s ON s.catalog_id = $1 AND s.snapshot_id > $2 AND s.snapshot_id <= $3
              WHERE c.catalog_id = $1"
        )
    };
}

/// The catalog as a transaction found it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    /// The newest snapshot, or the one that the lake is pinned to.
    pub snapshot: SnapshotId,
    pub schema_version: i64,
    /// The earliest snapshot that can be read.
    pub floor: SnapshotId,
    pub floor_time: Option<i64>,
    /// The catalog's clock, in microseconds since the epoch.
    pub read_at: i64,
}

impl Head {
    pub(super) fn floor(&self) -> Floor {
        Floor { snapshot: self.floor, time: self.floor_time }
    }
}

/// Who must understand a feature.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Everyone.
    Reader,
    Writer,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Floor {
    pub snapshot: SnapshotId,
    time: Option<i64>,
}

impl Floor {
    /// Rides with every load of versioned rows, since expiry may have removed some of them.
    pub fn statement(lake: &Lake) -> Statement {
        sql!(
            "SELECT earliest_snapshot_id, earliest_snapshot_time FROM hog_catalog WHERE catalog_id = $1",
            lake.catalog_id()
        )
    }

    pub fn read(row: &Row, at: usize) -> Result<Self> {
        Ok(Self { snapshot: SnapshotId(row.get(at)?), time: row.get(at + 1)? })
    }

    /// Fails if `snapshot`, which was readable when it was chosen, has expired since.
    pub fn admit(self, snapshot: SnapshotId) -> Result<()> {
        if snapshot < self.snapshot {
            bail!(Conflict, "snapshot {snapshot} expired while it was being read; {self}. Start a new transaction");
        }
        Ok(())
    }

    pub fn expired(self, snapshot: impl fmt::Display) -> Error {
        error!(InvalidInput, "snapshot {snapshot} has expired; {self}")
    }
}

impl fmt::Display for Floor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the earliest snapshot is {}", self.snapshot)?;
        self.time.map_or(Ok(()), |time| write!(formatter, ", taken at {}", show_time(time)))
    }
}

/// The next unused ids.
#[derive(Debug, Clone, Copy)]
pub(super) struct Counters {
    pub namespace: i64,
    pub table: i64,
    pub view: i64,
    pub file: i64,
}

/// The catalog's row, and what else every statement and commit must know.
#[derive(Debug, Clone)]
pub(super) struct State {
    pub head: Head,
    pub next: Counters,
    pub orphan_cutoff: Option<i64>,
    /// `role:name` pairs, separated by commas.
    features: String,
}

impl State {
    pub fn fence(&self, role: Role) -> Result<()> {
        for (required_of, name) in self.features.split(',').filter_map(|pair| pair.split_once(':')) {
            if !KNOWN_FEATURES.contains(&name) && (role == Role::Writer || required_of == "reader") {
                let action = if required_of == "reader" { "read or write" } else { "write to" };
                bail!(
                    Unsupported,
                    "cannot {action} this lake: it uses the feature '{name}', which hoglake {} lacks; upgrade hoglake",
                    env!("CARGO_PKG_VERSION")
                );
            }
        }
        Ok(())
    }
}

impl Lake {
    /// The statement that makes binaries without the feature `name` refuse this catalog in `role`.
    pub fn require_feature(&self, name: &str, role: Role) -> Statement {
        sql!(
            "INSERT INTO hoglake_feature (catalog_id, name, required_of) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
            self.catalog_id(),
            name,
            if role == Role::Reader { "reader" } else { "writer" }
        )
    }

    /// The catalog's newest state, whatever the lake is pinned to. One round trip.
    pub fn head(&self) -> Result<Head> {
        let (since, unsettled) = {
            let cache = self.cache.lock();
            (cache.log.head(), cache.has_unsettled_files())
        };
        let mut statements = vec![self.state_statement(since)];
        statements.extend(unsettled.then(|| self.unsettled_statement()));
        let mut results = self.store().fetch(&statements)?;
        let state = self.absorb_state(since, &results.take()?)?;
        if unsettled {
            self.absorb_unsettled(&results.take()?)?;
        }
        state.fence(Role::Reader)?;
        Ok(state.head)
    }

    /// The newest state as `reader` sees it, for work that writes without a commit. Fails wherever a commit would be
    /// refused for what the catalog is: read-only, or newer than this binary.
    pub(crate) fn head_for_writing(&self, reader: &mut dyn Reader) -> Result<Head> {
        self.ensure_writable()?;
        let since = self.cache.lock().log.head();
        let mut statements = vec![self.state_statement(since)];
        statements.extend(self.service_statement());
        let mut results = reader.fetch(&statements)?;
        let state = self.absorb_state(since, &results.take()?)?;
        state.fence(Role::Writer)?;
        self.check_service_rows(&results.take_if(statements.len() > 1)?)?;
        Ok(state.head)
    }

    /// Reads the service's migrations, if it is there.
    pub(super) fn service_statement(&self) -> Option<Statement> {
        self.beside_service().then(|| sql!("SELECT version FROM flyway_schema_history WHERE success"))
    }

    /// Judges the result of [`Self::service_statement`].
    pub(super) fn check_service_rows(&self, rows: &Rows) -> Result<()> {
        let versions = rows.column::<Option<String>>(0)?;
        let majors = versions.iter().flatten().filter_map(|version| version.split('.').next()?.parse().ok());
        check_service(majors.max(), self.data_path())
    }

    /// What a new transaction reads.
    pub(super) fn starting_head(&self) -> Result<Head> {
        let head = self.head()?;
        match self.pinned {
            None => Ok(head),
            Some((snapshot, _)) if snapshot < head.floor => Err(head.floor().expired(snapshot)),
            Some((snapshot, schema_version)) => Ok(Head { snapshot, schema_version, ..head }),
        }
    }

    /// Reads the catalog's row, with the change rows of the snapshots after `since`.
    pub(super) fn state_statement(&self, since: Option<SnapshotId>) -> Statement {
        let text = if self.has_extensions() {
            state_query!(
                "(SELECT string_agg(required_of || ':' || name, ',') FROM hoglake_feature WHERE catalog_id = $1),
                 (SELECT orphan_cutoff FROM hoglake_catalog WHERE catalog_id = $1)"
            )
        } else {
            state_query!("CAST(NULL AS text), CAST(NULL AS bigint)")
        };
        let (after, until) = since.map_or((0, 0), |since| (since.0, since.0.saturating_add(MAX_CATCH_UP)));
        sql!(text, self.catalog_id(), after, until)
    }

    /// Reads the result of [`Self::state_statement`], and tells the cache what has changed.
    pub(super) fn absorb_state(&self, since: Option<SnapshotId>, rows: &Rows) -> Result<State> {
        let Some(row) = rows.first() else {
            bail!(Catalog, "the catalog '{}' has been removed from {}", self.catalog_name(), self.store().describe());
        };
        let head = Head {
            snapshot: SnapshotId(row.get(3)?),
            schema_version: row.get(4)?,
            floor: SnapshotId(row.get(5)?),
            floor_time: row.get(6)?,
            read_at: row.get(7)?,
        };
        let next = Counters { namespace: row.get(8)?, table: row.get(9)?, view: row.get(10)?, file: row.get(11)? };
        let ids =
            [head.snapshot.0, head.floor.0, head.schema_version, next.namespace, next.table, next.view, next.file];
        if ids.iter().any(|id| *id < 0 || super::is_provisional(*id)) {
            bail!(Io, "the counters in hog_catalog are damaged");
        }
        let mut changes = Vec::new();
        for row in rows {
            if let Some(snapshot) = row.get::<Option<i64>>(0)? {
                let topics = Topic::of_change(&row.get::<String>(1)?, row.get(2)?);
                changes.extend(topics.map(|topic| (SnapshotId(snapshot), topic)));
            }
        }
        let mut cache = self.cache.lock();
        match since {
            // A catalog restored from a backup will give its snapshot ids out again.
            Some(since) if head.snapshot < since => cache.forget_all(head.snapshot),
            Some(since) if head.snapshot.0 - since.0 <= MAX_CATCH_UP && head.floor.0 <= since.0 + 1 => {
                cache.advance(since, head.snapshot, changes);
            }
            _ => cache.log.skip_to(head.snapshot),
        }
        let features = row.get::<Option<String>>(12)?.unwrap_or_default();
        Ok(State { head, next, features, orphan_cutoff: row.get(13)? })
    }

    pub(super) fn resolve(&self, head: &Head, at: At) -> Result<SnapshotId> {
        match at {
            At::Version(id) if id < 0 || id > head.snapshot.0 => {
                bail!(InvalidInput, "snapshot {id} does not exist; the latest is {}", head.snapshot)
            }
            At::Version(id) if id < head.floor.0 => Err(head.floor().expired(id)),
            At::Version(id) => Ok(SnapshotId(id)),
            At::Time(time) => self.resolve_time(head, time),
        }
    }

    fn resolve_time(&self, head: &Head, time: i64) -> Result<SnapshotId> {
        // Infinite and prehistoric timestamps are outside what Postgres can hold.
        const YEAR_9999: i64 = 253_402_300_799_000_000;
        let mut results = self.store().fetch(&[
            sql!(
                "SELECT snapshot_id FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id <= $2 AND snapshot_time <= $3
                 ORDER BY snapshot_id DESC LIMIT 1",
                self.catalog_id(),
                head.snapshot.0,
                Cell::Time(time.clamp(0, YEAR_9999))
            ),
            sql!(
                "SELECT snapshot_id, snapshot_time FROM hog_snapshot WHERE catalog_id = $1 ORDER BY snapshot_id LIMIT 1",
                self.catalog_id()
            ),
        ])?;
        match results.take()?.first() {
            Some(row) => Ok(SnapshotId(row.get(0)?)),
            None => {
                let floor = Floor::read(results.take()?.one()?, 0)?;
                let cause = if floor.snapshot.0 > 0 { "any that there was has expired" } else { "the lake is younger" };
                bail!(InvalidInput, "there is no snapshot at or before {}: {cause}; {floor}", show_time(time))
            }
        }
    }
}
