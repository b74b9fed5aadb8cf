//! What each snapshot did: the format's change rows, and the operation that hoglake records beside them.
//!
//! A change row does not distinguish a dedup from a user's delete, or an update from an insert, so each commit records
//! its operation in `hoglake_table_operation`. A snapshot's author and message are informational only.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{record, sql, text_enum};
use super::{Catalog, Query};
use crate::format::{SnapshotId, TableId};

text_enum! {
    /// The `kind` of a row in `hog_snapshot_change`.
    pub enum ChangeType {
        NamespaceCreated = "namespace_created",
        NamespaceDropped = "namespace_dropped",
        TableCreated = "table_created",
        TableDropped = "table_dropped",
        TableAltered = "table_altered",
        TableInsertedInto = "table_inserted_into",
        TableDeletedFrom = "table_deleted_from",
        TableCompacted = "table_compacted",
        ViewCreated = "view_created",
        ViewDropped = "view_dropped",
        /// Written by a later version of the service. It may have changed anything.
        Unknown = "unknown",
    } else Unknown
}

record! {
    #[derive(Debug, Clone, Copy)]
    pub struct Change in s {
        pub snapshot: SnapshotId = "s.snapshot_id",
        pub kind: ChangeType,
        /// The id of the schema, table or view.
        pub object: i64 = "s.object_id",
    }
}

/// The changes, each with its kind as stored.
pub fn up_to(catalog: Catalog, last: SnapshotId) -> Query<Vec<(Change, String)>> {
    let text = format!(
        "SELECT {}, s.kind FROM hog_snapshot_change s WHERE s.catalog_id = $1 AND s.snapshot_id <= $2",
        Change::COLUMNS
    );
    Query::all(sql!(text, catalog, last))
}

/// The changes of one snapshot, each with the operation that is recorded for its table.
pub fn of_snapshot(catalog: Catalog, snapshot: SnapshotId) -> Query<Vec<(Change, Operation)>> {
    let text = format!(
        "SELECT {}, o.operation FROM hog_snapshot_change s
         LEFT JOIN hoglake_table_operation o ON o.catalog_id = $1 AND o.snapshot_id = $2 AND o.table_id = s.object_id
         WHERE s.catalog_id = $1 AND s.snapshot_id = $2",
        Change::COLUMNS
    );
    Query::all(sql!(text, catalog, snapshot)).map_each(|(change, recorded): (Change, Option<String>)| {
        (change, Operation::classify(change.kind, recorded.as_deref()))
    })
}

text_enum! {
    /// What a snapshot did to the rows of one table.
    pub enum Operation {
        /// Only adds rows, in a transaction that did not read the table: a blind append.
        Append = "append",
        /// Only removes rows.
        Delete = "delete",
        /// May add, change and remove any rows, depending on those that it read.
        Update = "update",
        /// Only removes duplicates: rows superseded by another row with the same key.
        Dedup = "dedup",
        /// Moves rows to other files, and changes none.
        Compaction = "compaction",
        /// Registers files that another snapshot, table or branch has, with the ids of their rows: a restore, a revert,
        /// a clone or a merge. A row that it both removes and adds may be unchanged.
        Restore = "restore",
        /// A restore that also brings back a dropped column or a narrower type, and so changes every row.
        Redefine = "redefine",
    }
}

/// Why a data file was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It holds new rows.
    Insert,
    /// It holds new versions of existing rows.
    Update,
    /// It holds existing rows as they were.
    Compaction,
}

impl Operation {
    /// The service and earlier releases leave no record, and a later release may write a name that this one does not
    /// know. Such a snapshot is assumed to have done everything that its change row allows.
    fn classify(kind: ChangeType, recorded: Option<&str>) -> Self {
        let unrecorded = if kind == ChangeType::TableCompacted { Self::Compaction } else { Self::Update };
        recorded.and_then(Self::parse).unwrap_or(unrecorded)
    }

    /// Why this operation wrote a file. An update writes the new versions of rows, which keep their ids, to other files
    /// than the rows that it inserts.
    pub fn origin_of_file(self, keeps_row_ids: bool) -> Origin {
        match self {
            Self::Compaction => Origin::Compaction,
            Self::Update if keeps_row_ids => Origin::Update,
            Self::Append | Self::Delete | Self::Dedup | Self::Update | Self::Restore | Self::Redefine => Origin::Insert,
        }
    }
}

/// What some retained snapshots did to the rows of one table.
#[derive(Debug, Clone, Default)]
pub struct TableHistory {
    operations: BTreeMap<SnapshotId, Operation>,
    /// The snapshots that removed rows.
    removals: BTreeMap<SnapshotId, Operation>,
    /// The snapshots that have no record of their operation.
    unrecorded: BTreeSet<SnapshotId>,
}

impl TableHistory {
    pub fn operation(&self, snapshot: SnapshotId) -> Option<Operation> {
        self.operations.get(&snapshot).copied()
    }

    pub fn removals(&self) -> &BTreeMap<SnapshotId, Operation> {
        &self.removals
    }

    /// The snapshots that are a [`Operation::Restore`] or a [`Operation::Redefine`].
    pub fn restores(&self) -> impl Iterator<Item = (SnapshotId, Operation)> {
        let all = self.operations.iter().map(|(at, operation)| (*at, *operation));
        all.filter(|(_, operation)| matches!(operation, Operation::Restore | Operation::Redefine))
    }

    /// The service leaves no record, and reads no rows before it appends.
    pub fn is_blind_append(&self, snapshot: SnapshotId, beside_service: bool) -> bool {
        self.operation(snapshot) == Some(Operation::Append)
            || beside_service && self.unrecorded.contains(&snapshot) && !self.removals.contains_key(&snapshot)
    }

    /// Why a file of `snapshot` was written. `None` if that is unknown because the snapshot is below the `floor`.
    pub fn origin_of_file(&self, snapshot: SnapshotId, keeps_row_ids: bool, floor: SnapshotId) -> Option<Origin> {
        match self.operation(snapshot).filter(|_| snapshot >= floor) {
            Some(operation) => Some(operation.origin_of_file(keeps_row_ids)),
            None if snapshot < floor && keeps_row_ids => None,
            None => Some(Operation::Update.origin_of_file(keeps_row_ids)),
        }
    }
}

/// The table's history in the snapshots (`after`, `until`]. A deletion vector shows a delete even if its snapshot has
/// expired.
pub fn table_history(catalog: Catalog, table: TableId, after: SnapshotId, until: SnapshotId) -> Query<TableHistory> {
    let text = "SELECT c.snapshot_id, c.kind, o.operation FROM (
             SELECT snapshot_id, kind FROM hog_snapshot_change
             WHERE catalog_id = $1 AND object_id = $2 AND snapshot_id > $3 AND snapshot_id <= $4
               AND kind IN ('table_compacted', 'table_deleted_from', 'table_inserted_into')
             UNION
             SELECT begin_snapshot, 'table_deleted_from' FROM hog_delete_file
             WHERE catalog_id = $1 AND table_id = $2 AND begin_snapshot > $3 AND begin_snapshot <= $4
         ) AS c
         LEFT JOIN hoglake_table_operation o ON o.catalog_id = $1 AND o.snapshot_id = c.snapshot_id AND o.table_id = $2";
    Query::all(sql!(text, catalog, table, after, until)).map(|rows: Vec<(SnapshotId, ChangeType, Option<String>)>| {
        let mut history = TableHistory::default();
        for (snapshot, kind, recorded) in rows {
            let operation = Operation::classify(kind, recorded.as_deref());
            history.unrecorded.extend(recorded.is_none().then_some(snapshot));
            // Where the service has put a compaction and other changes into one snapshot, the format treats it as a
            // compaction.
            let known = history.operations.entry(snapshot).or_insert(operation);
            if operation == Operation::Compaction {
                *known = operation;
            } else if kind == ChangeType::TableDeletedFrom {
                history.removals.insert(snapshot, operation);
            }
        }
        history
    })
}
