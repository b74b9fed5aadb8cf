//! A catalog's current state: its row of `hog_catalog`, and what else every statement and commit must know.

use std::fmt;

use uuid::Uuid;

use super::changes::{Change, ChangeType};
use super::features::{self, Feature, Role};
use super::record::{Columns, record, sql};
use super::registry::Identity;
use super::{Catalog, Query, site};
use crate::clock::show_time;
use crate::error::{Error, Result};
use crate::format::SnapshotId;
use crate::{bail, error};

record! {
    /// The earliest snapshot that can be read.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Floor in c {
        pub snapshot: SnapshotId = "c.earliest_snapshot_id",
        pub time: Option<i64> = "c.earliest_snapshot_time",
    }
}

impl Floor {
    /// Fails if `snapshot`, which was readable when it was chosen, has expired since.
    pub fn check_retained(self, snapshot: SnapshotId) -> Result<()> {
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

pub fn floor(catalog: Catalog) -> Query<Floor> {
    Query::one(sql!(format!("SELECT {} FROM hog_catalog c WHERE c.catalog_id = $1", Floor::COLUMNS), catalog))
}

pub fn floor_and_head(catalog: Catalog) -> Query<(Floor, SnapshotId)> {
    let text = format!("SELECT {}, c.last_snapshot_id FROM hog_catalog c WHERE c.catalog_id = $1", Floor::COLUMNS);
    Query::one(sql!(text, catalog))
}

record! {
    /// The head, and the next unused ids.
    #[derive(Debug, Clone, Copy)]
    pub struct Counters in c {
        pub head: SnapshotId = "c.last_snapshot_id",
        pub schema_version: i64,
        pub namespace: i64 = "c.next_namespace_id",
        pub table: i64 = "c.next_table_id",
        pub view: i64 = "c.next_view_id",
        pub file: i64 = "c.next_file_id",
    }
}

pub fn set_counters(catalog: Catalog, counters: Counters) -> Query<()> {
    let Counters { head, schema_version, namespace, table, view, file } = counters;
    let text = "UPDATE hog_catalog SET last_snapshot_id = $2, schema_version = $3, next_namespace_id = $4,
                next_table_id = $5, next_view_id = $6, next_file_id = $7 WHERE catalog_id = $1";
    Query::execute(sql!(text, catalog, head, schema_version, namespace, table, view, file))
}

record! {
    /// The catalog's own record of whether it owns the data path.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct OwnerRecord in c {
        /// The lake's id, as in the marker. A catalog that the service made has none until hoglake writes to it.
        pub lake_id: Option<Uuid> = "(SELECT owner FROM hoglake_catalog WHERE catalog_id = $1)",
        pub has_marker: bool = "EXISTS (SELECT 1 FROM hoglake_ownership WHERE catalog_id = $1)",
        pub takeover: Option<Uuid> = "(SELECT takeover FROM hoglake_ownership WHERE catalog_id = $1)",
    }
}

record! {
    /// Shows whether a snapshot that was read before, `$2`, is still the same one.
    #[derive(Debug, Clone, Copy)]
    pub struct HistoryCheck in c {
        pub known_time: Option<i64> = "(SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = $2)",
        pub floor: SnapshotId = "c.earliest_snapshot_id",
        pub head: SnapshotId = "c.last_snapshot_id",
        pub head_time: Option<i64> =
            "(SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = c.last_snapshot_id)",
    }
}

pub fn check_history(catalog: Catalog, known: SnapshotId) -> Query<Option<HistoryCheck>> {
    let text = format!("SELECT {} FROM hog_catalog c WHERE c.catalog_id = $1", HistoryCheck::COLUMNS);
    Query::first(sql!(text, catalog, known))
}

#[derive(Debug, Clone)]
pub struct State {
    pub identity: Identity,
    pub floor: Floor,
    pub counters: Counters,
    pub owner: OwnerRecord,
    pub history: HistoryCheck,
    /// The catalog's clock.
    pub read_at: i64,
    pub orphan_cutoff: Option<i64>,
    /// See [`site::stamp`].
    pub site_stamp: Option<String>,
    pub features: Vec<(Role, String)>,
    pub changes: Vec<Change>,
}

impl State {
    pub fn requires(&self, feature: Feature) -> bool {
        self.features.iter().any(|(_, name)| name == feature.name())
    }
}

/// The state in one statement, with a check of the snapshot `known` and the changes of the snapshots (`after`, `until`].
/// `None` if the catalog has been removed.
pub fn read(catalog: Catalog, known: SnapshotId, (after, until): (SnapshotId, SnapshotId)) -> Query<Option<State>> {
    let root = catalog.root_sql();
    let owner = OwnerRecord::COLUMNS.replace("$1", &root);
    let records = [Identity::COLUMNS, Floor::COLUMNS, Counters::COLUMNS, &owner, HistoryCheck::COLUMNS];
    let text = format!(
        "SELECT s.snapshot_id, s.kind, s.object_id, {}, {{now}},
                (SELECT orphan_cutoff FROM hoglake_catalog WHERE catalog_id = {root}), {}, {}
         FROM hog_catalog c
         LEFT JOIN hog_snapshot_change s ON s.catalog_id = $1 AND s.snapshot_id > $3 AND s.snapshot_id <= $4
         WHERE c.catalog_id = $1",
        records.join(", "),
        site::stamp(catalog.store),
        features::LIST,
    );
    Query::new(sql!(text, catalog, known, after, until), |rows| {
        let (mut state, mut changes) = (None, Vec::new());
        for row in &rows {
            let columns = &mut Columns::of(row);
            if let (Some(snapshot), Some::<ChangeType>(kind), Some(object)) = columns.take()? {
                changes.push(Change { snapshot, kind, object });
            }
            if state.is_none() {
                state = Some(State {
                    identity: columns.take()?,
                    floor: columns.take()?,
                    counters: columns.take()?,
                    owner: columns.take()?,
                    history: columns.take()?,
                    read_at: columns.take()?,
                    orphan_cutoff: columns.take()?,
                    site_stamp: columns.take()?,
                    features: features::parse(&columns.take::<Option<String>>()?.unwrap_or_default()),
                    changes: Vec::new(),
                });
            }
        }
        Ok(state.map(|state| State { changes, ..state }))
    })
}

/// Whether tables were created or dropped since the store last checked. It queries only while some are missing.
pub fn tables_have_changed(catalog: Catalog) -> Query<bool> {
    match catalog.store.watch_tables() {
        Some((listing, differs)) => Query::new(listing, differs),
        None => Query::ready(false),
    }
}

/// The version of the hoglake service's schema, if the service manages this database.
pub fn service_version(catalog: Catalog) -> Query<Option<i64>> {
    if catalog.store.flyway_version().is_none() {
        return Query::ready(None);
    }
    let major = |version: Option<String>| version?.split('.').next()?.parse().ok();
    Query::all(sql!("SELECT version FROM flyway_schema_history WHERE success"))
        .map(move |versions| versions.into_iter().filter_map(major).max())
}
