//! What a snapshot did to the rows of a table.
//!
//! The format's change rows do not tell a dedup from a user's delete, so each commit records its operation in
//! `hoglake_table_operation`. A snapshot's author and message are for people, and decide nothing.

use super::pending::TableChange;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    /// Only adds rows.
    Append,
    /// Only removes rows.
    Delete,
    /// May add and remove any rows.
    Update,
    /// Only removes rows that lost to another row of their key.
    Dedup,
    /// Moves rows to other files, and changes none.
    Compaction,
}

impl Operation {
    const ALL: [Self; 5] = [Self::Append, Self::Delete, Self::Update, Self::Dedup, Self::Compaction];

    pub fn name(self) -> &'static str {
        match self {
            Self::Append => "append",
            Self::Delete => "delete",
            Self::Update => "update",
            Self::Dedup => "dedup",
            Self::Compaction => "compaction",
        }
    }

    /// Of the snapshot that holds the row changes of `change`. Its rewrites get a snapshot of their own.
    pub fn of_rows(change: &TableChange) -> Self {
        match (!change.appended.is_empty(), change.truncated || !change.deletes.is_empty()) {
            (true, true) => Self::Update,
            (_, false) => Self::Append,
            (false, true) if change.deletes_only_duplicates && !change.truncated => Self::Dedup,
            (false, true) => Self::Delete,
        }
    }

    /// Of a committed snapshot, from the `kind` of its row in `hog_snapshot_change` and from its record.
    ///
    /// The service and earlier releases leave no record, expiry removes it, and a later release may write a name that
    /// this one does not know. Such a snapshot is taken to have done all that its change row allows.
    pub fn classify(kind: &str, recorded: Option<&str>) -> Self {
        match Self::ALL.into_iter().find(|operation| Some(operation.name()) == recorded) {
            Some(operation) => operation,
            None if kind == "table_compacted" => Self::Compaction,
            None => Self::Update,
        }
    }
}
