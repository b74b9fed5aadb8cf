//! Whether a snapshot can still be read. Send one of these with every read of versioned rows, since expiry or a purge
//! may have deleted some of them.

use super::record::{record, sql};
use super::state::Floor;
use super::{Catalog, Query};
use crate::error;
use crate::error::Error;
use crate::format::{SnapshotId, TableDef, TableId};

const IS_PINNED: &str =
    "EXISTS (SELECT 1 FROM hoglake_pin g WHERE g.catalog_id = $1 AND g.snapshot_id = $2 AND g.table_id IS NULL";

/// Fails unless the definitions of `snapshot` are retained.
pub fn of_definitions(catalog: Catalog, snapshot: SnapshotId) -> Query<()> {
    let text = format!("SELECT {}, {IS_PINNED}) FROM hog_catalog c WHERE c.catalog_id = $1", Floor::COLUMNS);
    Query::one(sql!(text, catalog, snapshot)).try_map(
        move |(floor, is_pinned): (Floor, bool)| if is_pinned { Ok(()) } else { floor.check_retained(snapshot) },
    )
}

/// Fails unless the files that `table` had at `snapshot` are retained. Returns the earliest snapshot after which no row
/// of an ended file is missing.
pub fn of_files(catalog: Catalog, table: &TableDef, snapshot: SnapshotId) -> Query<SnapshotId> {
    let purges = "SELECT max(p.readable_from) FROM hoglake_purge p WHERE p.catalog_id = $1 AND p.table_id = $3";
    let text = format!(
        "SELECT {}, {IS_PINNED}), ({purges}),
                ({purges} AND p.readable_from > $2 AND NOT {IS_PINNED} AND g.created_at < p.purged_at))
         FROM hog_catalog c WHERE c.catalog_id = $1",
        Floor::COLUMNS
    );
    let name = table.name.clone();
    Query::one(sql!(text, catalog, snapshot, table.id)).try_map(
        move |((floor, is_pinned), purged, denied): ((Floor, bool), Option<SnapshotId>, Option<SnapshotId>)| {
            if !is_pinned {
                floor.check_retained(snapshot)?;
            }
            denied.map_or(Ok(floor.snapshot.max(purged.unwrap_or_default())), |from| {
                Err(was_purged(&name, snapshot, from))
            })
        },
    )
}

pub fn was_purged(table: &str, snapshot: SnapshotId, earliest: SnapshotId) -> Error {
    error!(
        InvalidInput,
        "hog_purge has destroyed the history of table \"{table}\" at snapshot {snapshot}; use snapshot {earliest} or a later one"
    )
}

record! {
    /// How far purges have cut a table's history. Both are 0 without one.
    #[derive(Debug, Clone, Copy, Default)]
    pub struct Purged in p {
        pub readable_from: SnapshotId = "coalesce(max(p.readable_from), 0)",
        pub changes_from: SnapshotId = "coalesce(max(p.changes_from), 0)",
    }
}

pub fn purged(catalog: Catalog, table: TableId) -> Query<Purged> {
    let text = format!("SELECT {} FROM hoglake_purge p WHERE p.catalog_id = $1 AND p.table_id = $2", Purged::COLUMNS);
    Query::one(sql!(text, catalog, table))
}

/// The tables that cannot be read at `snapshot`.
pub fn purged_tables(catalog: Catalog, snapshot: SnapshotId) -> Query<Vec<TableId>> {
    let text = format!(
        "SELECT p.table_id FROM hoglake_purge p
         WHERE p.catalog_id = $1 AND p.readable_from > $2 AND NOT {IS_PINNED} AND g.created_at < p.purged_at)"
    );
    Query::all(sql!(text, catalog, snapshot))
}
