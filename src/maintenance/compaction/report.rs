//! What a run did, for its caller and for the run ledger.

use std::sync::Arc;

use serde_json::json;

use super::plan::Group;
use crate::catalog::maintenance::compaction::Staleness;
use crate::error::{Error, ErrorKind};
use crate::format::TableDef;
use crate::lake::{Partition, ScanFile};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Compacted,
    /// A dry run would have compacted it.
    Planned,
    /// Another process holds a claim on some of its files.
    Claimed,
    /// Other transactions kept changing its files.
    Conflict,
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compacted => "compacted",
            Self::Planned => "planned",
            Self::Claimed => "claimed",
            Self::Conflict => "conflict",
            Self::Failed => "failed",
        }
    }
}

/// The work that one group took.
#[derive(Debug, Clone, Default)]
pub(super) struct Tally {
    pub duplicates: u64,
    pub files_retired: usize,
    pub bytes_retired: i64,
    /// The paths of the new files.
    pub written: Vec<String>,
    pub bytes_written: i64,
}

#[derive(Debug, Clone)]
pub struct GroupReport {
    pub table: Arc<TableDef>,
    pub partition: Option<Arc<Partition>>,
    pub files_in: usize,
    /// Live rows.
    pub rows_in: i64,
    pub status: Status,
    pub error: Option<Error>,
    pub(super) tally: Tally,
    pub(super) staleness: Option<Staleness>,
}

impl GroupReport {
    pub(super) fn new(table: &Arc<TableDef>, group: Option<&Group>, status: Status) -> Self {
        let files = group.map(|group| group.files.as_slice()).unwrap_or_default();
        Self {
            table: table.clone(),
            partition: group.and_then(|group| group.partition.clone()),
            files_in: files.len(),
            rows_in: files.iter().map(ScanFile::row_count).fold(0, i64::saturating_add),
            status,
            error: None,
            tally: Tally::default(),
            staleness: None,
        }
    }

    pub(super) fn failed(table: &Arc<TableDef>, group: Option<&Group>, error: Error) -> Self {
        let status = if error.kind == ErrorKind::Conflict { Status::Conflict } else { Status::Failed };
        Self { error: Some(error), ..Self::new(table, group, status) }
    }

    /// How many files hold the group's rows now: the new ones, and those that a dedup left in place.
    pub fn files_out(&self) -> Option<usize> {
        (self.status == Status::Compacted).then(|| self.files_in - self.tally.files_retired + self.tally.written.len())
    }

    pub fn duplicates_removed(&self) -> Option<u64> {
        matches!(self.status, Status::Compacted | Status::Planned).then_some(self.tally.duplicates)
    }

    pub fn rows_out(&self) -> Option<i64> {
        self.duplicates_removed().map(|duplicates| self.rows_in.saturating_sub_unsigned(duplicates))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub groups: Vec<GroupReport>,
}

impl Report {
    pub fn count(&self, status: Status) -> usize {
        self.groups.iter().filter(|group| group.status == status).count()
    }

    /// The `result` of the run's row in the ledger.
    pub fn counters(&self) -> serde_json::Value {
        let count = |test: &dyn Fn(&GroupReport) -> bool| self.groups.iter().filter(|group| test(group)).count();
        let failed_with =
            |kinds: [ErrorKind; 2]| count(&|it| it.error.as_ref().is_some_and(|it| kinds.contains(&it.kind)));
        let tallies = || self.groups.iter().map(|group| &group.tally);
        let retired = count(&|group| group.files_out() == Some(0));
        let superseded = count(&|group| group.staleness == Some(Staleness::DeletedFrom));
        json!({
            "groups_compacted": self.count(Status::Compacted) - retired,
            "groups_retired": retired,
            "files_in": tallies().map(|tally| tally.files_retired).sum::<usize>(),
            "files_out": tallies().map(|tally| tally.written.len()).sum::<usize>(),
            "bytes_in": tallies().map(|tally| tally.bytes_retired).fold(0, i64::saturating_add),
            "bytes_out": tallies().map(|tally| tally.bytes_written).sum::<i64>(),
            "duplicates_removed": tallies().map(|tally| tally.duplicates).sum::<u64>(),
            "skipped_conflicts": self.count(Status::Conflict) - superseded,
            "dv_superseded": superseded,
            "unconvertible_schema": failed_with([ErrorKind::Binder, ErrorKind::Unsupported]),
            "invalid_data": failed_with([ErrorKind::InvalidInput, ErrorKind::Constraint]),
            "failed_groups": self.count(Status::Failed),
            "claimed_elsewhere": self.count(Status::Claimed),
        })
    }
}
