//! Noticing that the catalog's history has been replaced.
//!
//! A restore from a backup, or a failover that loses commits, makes the catalog give out snapshot ids a second time.
//! The ids of files and tables come again too, so nothing that was read before may be used. Each read therefore also
//! asks when the newest snapshot that this process knows was taken: in another history it has another time, or none.

use parking_lot::MutexGuard;

use super::Lake;
use super::cache::Cache;
use super::query::{Fetch, sql};
use crate::catalog::Runner;
use crate::error;
use crate::error::{Error, Result};
use crate::format::SnapshotId;
use crate::store::{Row, Rows, Statement};

/// What [`Lake::absorb_lineage`] reads, given `hog_catalog c`, its id in `$1`, and [`Lineage::snapshot`] in `$known`.
macro_rules! lineage_columns {
    ($known:literal) => {
        concat!(
            "(SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = ",
            $known,
            "), c.earliest_snapshot_id, c.last_snapshot_id,
             (SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = c.last_snapshot_id)"
        )
    };
}
pub(super) use lineage_columns;

/// A snapshot with its time, which together stand for the whole history up to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Anchor {
    pub snapshot: SnapshotId,
    /// `None` if the snapshot's row is missing.
    pub time: Option<i64>,
}

/// The history that the cache describes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Lineage {
    /// Counts the times that the history was found replaced.
    pub epoch: u64,
    pub newest: Option<Anchor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Continuity {
    Same,
    /// The anchor has expired. Open transactions go on by the rules for expiry, but the cache is not trusted.
    Unknown,
    Replaced,
}

impl Lineage {
    /// The snapshot whose time to ask for.
    pub fn snapshot(&self) -> SnapshotId {
        self.newest.map(|anchor| anchor.snapshot).unwrap_or_default()
    }

    /// `time` is what the catalog, whose earliest snapshot is `floor`, now says of [`Self::snapshot`].
    fn compare(&self, time: Option<i64>, floor: SnapshotId) -> Continuity {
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

fn history_replaced() -> Error {
    error!(
        Conflict,
        "the catalog was restored or failed over during this transaction, and lacks commits that it had before; \
         start a new transaction"
    )
}

impl Lake {
    pub(super) fn lineage(&self) -> Lineage {
        self.cache.lock().lineage
    }

    /// Fails if the history has been replaced since `epoch`.
    pub(super) fn check_epoch(&self, epoch: u64) -> Result<()> {
        self.cache_of(epoch).map(drop)
    }

    /// Reads the [`lineage_columns`] that begin at `at`, and drops all that is cached, here and in the layers above,
    /// unless they show the history that was `known` when they were asked for. Returns the row's epoch.
    pub(super) fn absorb_lineage(&self, known: Lineage, row: &Row, at: usize) -> Result<u64> {
        let continuity = known.compare(row.get(at)?, SnapshotId(row.get(at + 1)?));
        let head = Anchor { snapshot: SnapshotId(row.get(at + 2)?), time: row.get(at + 3)? };
        let epoch = known.epoch + u64::from(continuity == Continuity::Replaced);
        let mut cache = self.cache.lock();
        let mut outdated = Vec::new();
        // Another thread may have noticed first.
        if cache.lineage.epoch == known.epoch && continuity != Continuity::Same {
            cache.clear(epoch);
            outdated = std::mem::take(&mut *self.locals.lock());
        }
        if cache.lineage.epoch == epoch {
            cache.lineage.advance(head);
        }
        drop(cache);
        drop(outdated);
        Ok(epoch)
    }

    /// The cache, unless the history has been replaced since `epoch`.
    pub(super) fn cache_of(&self, epoch: u64) -> Result<MutexGuard<'_, Cache>> {
        Some(self.cache.lock()).filter(|cache| cache.lineage.epoch == epoch).ok_or_else(history_replaced)
    }

    /// One query on the history that this process knows.
    pub(crate) fn query(&self, statement: Statement) -> Result<Rows> {
        { self }.fetch(&[statement])?.take()
    }
}

/// Reads like the store, and in the same round trip makes sure that the history is still the one that is cached.
impl Runner for &Lake {
    fn run_statements(&mut self, statements: &[Statement]) -> Result<Vec<Rows>> {
        let known = self.lineage();
        let check = sql!(
            concat!("SELECT ", lineage_columns!("$2"), " FROM hog_catalog c WHERE c.catalog_id = $1"),
            self.catalog_id(),
            known.snapshot().0
        );
        let mut results = self.store().fetch(&[&[check], statements].concat())?;
        self.absorb_lineage(known, results.take()?.first().ok_or_else(history_replaced)?, 0)?;
        self.check_epoch(known.epoch)?;
        Ok(results.0.collect())
    }
}
