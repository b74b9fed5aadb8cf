//! Learning where the catalog stands: its head, its floor, and whether this binary may use it.

use std::fmt;

use super::attach::{Identity, check_service};
use super::change_log::Topic;
use super::lineage::{Lineage, lineage_columns};
use super::ownership::Credentials;
use super::query::{Fetch, show_time, sql};
use super::{At, Lake};
use crate::catalog::Runner;
use crate::error::{Error, ErrorKind, Result};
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
    /// Which history the snapshots belong to: see [`Lineage`].
    pub(super) epoch: u64,
}

/// The snapshot that every transaction of a lake reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Pin {
    pub snapshot: SnapshotId,
    schema_version: i64,
    time: i64,
}

/// What the cache knew when the state was asked for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Known {
    /// The change log reaches this far.
    since: Option<SnapshotId>,
    lineage: Lineage,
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
        let state = match self.try_state() {
            Ok(Some(state)) => state,
            // An upgrade has added tables, or a restore has taken some away.
            outcome => {
                let may_have_changed = outcome.as_ref().err().is_none_or(|cause| cause.kind == ErrorKind::Io);
                let has_changed = may_have_changed && self.store().refresh() == Ok(true);
                match outcome {
                    Err(cause) if !has_changed => return Err(cause),
                    _ => self.read_state(&mut self.store())?,
                }
            }
        };
        state.fence(Role::Reader)?;
        Ok(state.head)
    }

    /// `None` if the catalog has other tables than the store knows of.
    fn try_state(&self) -> Result<Option<State>> {
        let (known, unsettled) = (self.known(), self.cache.lock().has_unsettled_files());
        let tables = self.store().watch_tables();
        let watching = tables.is_some();
        let mut statements = Vec::from_iter(tables);
        statements.push(self.state_statement(known));
        statements.extend(unsettled.then(|| self.unsettled_statement()));
        let mut results = self.store().fetch(&statements)?;
        if watching && self.store().has_other_tables(&results.take()?)? {
            return Ok(None);
        }
        let state = self.absorb_state(known, &results.take()?)?;
        if unsettled {
            self.absorb_unsettled(&results.take()?)?;
        }
        Ok(Some(state))
    }

    pub(super) fn read_state(&self, reader: &mut dyn Runner) -> Result<State> {
        let known = self.known();
        self.absorb_state(known, &reader.fetch(&[self.state_statement(known)])?.take()?)
    }

    /// The newest state as `reader` sees it, for work that writes without a commit. Fails wherever a commit would be
    /// refused for what the catalog is: read-only, newer than this binary, or not the owner of its data path.
    pub(crate) fn head_for_writing(&self, reader: &mut dyn Runner) -> Result<Head> {
        self.ensure_writable()?;
        let known = self.known();
        let mut statements = vec![self.state_statement(known)];
        statements.extend(self.service_statement());
        let mut results = reader.fetch(&statements)?;
        let state = self.absorb_state(known, &results.take()?)?;
        state.fence(Role::Writer)?;
        self.check_service_rows(&results.take_if(statements.len() > 1)?)?;
        self.check_ownership()?;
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
        let Some(pin) = self.pinned else { return Ok(head) };
        if pin.snapshot < head.floor {
            return Err(head.floor().expired(pin.snapshot));
        }
        if head.epoch > 0 && (pin.snapshot > head.snapshot || self.pin(pin.snapshot)? != pin) {
            bail!(
                Catalog,
                "the catalog was restored or failed over, and no longer has the snapshot {} that the lake is attached \
                 at; detach the lake and attach another snapshot",
                pin.snapshot
            );
        }
        Ok(Head { snapshot: pin.snapshot, schema_version: pin.schema_version, ..head })
    }

    pub(super) fn pin(&self, snapshot: SnapshotId) -> Result<Pin> {
        let rows = self.query(sql!(
            "SELECT schema_version, snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = $2",
            self.catalog_id(),
            snapshot.0
        ))?;
        Ok(Pin { snapshot, schema_version: rows.one()?.get(0)?, time: rows.one()?.get(1)? })
    }

    pub(super) fn known(&self) -> Known {
        let cache = self.cache.lock();
        Known { since: cache.log.head(), lineage: cache.lineage }
    }

    /// Reads the catalog's row, with the change rows of the snapshots that the cache has yet to learn of.
    pub(super) fn state_statement(&self, known: Known) -> Statement {
        let store = self.store();
        let extensions = match self.has_extensions() {
            true => {
                "(SELECT string_agg(required_of || ':' || name, ',') FROM hoglake_feature WHERE catalog_id = $1),
                 (SELECT orphan_cutoff FROM hoglake_catalog WHERE catalog_id = $1),
                 (SELECT owner FROM hoglake_catalog WHERE catalog_id = $1)"
            }
            false => "NULL, NULL, NULL",
        };
        let ownership = match store.has_table("hoglake_ownership") {
            true => {
                "EXISTS (SELECT 1 FROM hoglake_ownership WHERE catalog_id = $1),
                 (SELECT takeover FROM hoglake_ownership WHERE catalog_id = $1)"
            }
            false => "FALSE, NULL",
        };
        let text = format!(
            "SELECT s.snapshot_id, s.kind, s.object_id, c.last_snapshot_id, c.schema_version,
                    c.earliest_snapshot_id, c.earliest_snapshot_time, {{now}},
                    c.next_namespace_id, c.next_table_id, c.next_view_id, c.next_file_id,
                    {extensions}, {ownership}, {stamp}, c.catalog_id, c.created_at, c.data_path, {lineage}
             FROM hog_catalog c
             LEFT JOIN hog_snapshot_change s ON s.catalog_id = $1 AND s.snapshot_id > $2 AND s.snapshot_id <= $3
             WHERE c.catalog_id = $1",
            stamp = store.dialect().site_stamp(),
            lineage = lineage_columns!("$4"),
        );
        let (after, until) = known.since.map_or((0, 0), |since| (since.0, since.0.saturating_add(MAX_CATCH_UP)));
        sql!(text, self.catalog_id(), after, until, known.lineage.snapshot().0)
    }

    /// Reads the result of [`Self::state_statement`], and tells the cache what has changed.
    pub(super) fn absorb_state(&self, known: Known, rows: &Rows) -> Result<State> {
        let (name, place) = (self.catalog_name(), self.store().describe());
        let Some(row) = rows.first() else { bail!(Catalog, "the catalog '{name}' has been removed from {place}") };
        let Some(stamp) = row.get(17)? else {
            bail!(Io, "{place} lacks its indexes, so a restore of it has not finished; try again when it has");
        };
        self.check_identity(&Identity::read(row, 18)?)?;
        let mut head = Head {
            snapshot: SnapshotId(row.get(3)?),
            schema_version: row.get(4)?,
            floor: SnapshotId(row.get(5)?),
            floor_time: row.get(6)?,
            read_at: row.get(7)?,
            epoch: 0,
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
        head.epoch = self.absorb_lineage(known.lineage, row, 21)?;
        let credentials = Credentials { owner: row.get(14)?, recorded: row.get(15)?, takeover: row.get(16)?, stamp };
        self.ownership.observe(credentials);
        let mut cache = self.cache_of(head.epoch)?;
        match known.since.filter(|_| head.epoch == known.lineage.epoch) {
            Some(since) if head.snapshot.0 - since.0 <= MAX_CATCH_UP && head.floor.0 <= since.0 + 1 => {
                cache.advance(since, head.snapshot, changes);
            }
            _ => cache.log.skip_to(head.snapshot),
        }
        let features = row.get::<Option<String>>(12)?.unwrap_or_default();
        Ok(State { head, next, features, orphan_cutoff: row.get(13)? })
    }

    fn check_identity(&self, found: &Identity) -> Result<()> {
        let (name, place) = (self.catalog_name(), self.store().describe());
        if found.created_at != self.identity.created_at {
            bail!(Catalog, "the catalog '{name}' in {place} was replaced by another lake; detach it and attach again");
        }
        if *found != self.identity {
            let moved = &found.stored_data_path;
            bail!(
                Catalog,
                "the files of the catalog '{name}' in {place} have moved to {moved}; detach it and attach again"
            );
        }
        Ok(())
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
        let mut results = { self }.fetch(&[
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
