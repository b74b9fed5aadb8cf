//! Detecting that the catalog's history has been replaced.
//!
//! A restore from a backup, or a failover that loses commits, makes the catalog reuse snapshot ids. The ids of files
//! and tables are reused too, so nothing that was read before may be used. Each read therefore also asks when the
//! newest snapshot that this process knows was taken: in another history it has another time, or none.

use crate::error;
use crate::error::Error;
use crate::format::SnapshotId;

/// A snapshot with its time, which together identify the whole history up to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Anchor {
    pub snapshot: SnapshotId,
    /// `None` if the snapshot's row is missing.
    pub time: Option<i64>,
}

/// The history that the cache describes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lineage {
    /// Counts the times that the history was found replaced.
    pub epoch: u64,
    pub newest: Option<Anchor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Continuity {
    Same,
    /// The anchor has expired. Open transactions continue under the rules for expiry, but the cache is not trusted.
    Unknown,
    Replaced,
}

impl Lineage {
    /// The snapshot whose time to ask for.
    pub fn snapshot(&self) -> SnapshotId {
        self.newest.map(|anchor| anchor.snapshot).unwrap_or_default()
    }

    /// `time` is what the catalog, whose earliest snapshot is `floor`, now reports for [`Self::snapshot`].
    pub fn compare(&self, time: Option<i64>, floor: SnapshotId) -> Continuity {
        match self.newest {
            Some(anchor) if time.is_none() && anchor.snapshot < floor => Continuity::Unknown,
            Some(anchor) if time != anchor.time => Continuity::Replaced,
            _ => Continuity::Same,
        }
    }

    pub fn advance(&mut self, anchor: Anchor) {
        if self.newest.is_none_or(|known| known.snapshot < anchor.snapshot) {
            self.newest = Some(anchor);
        }
    }
}

pub fn history_replaced() -> Error {
    error!(
        Conflict,
        "the catalog was restored or failed over during this transaction, and has lost commits; start a new transaction"
    )
}
