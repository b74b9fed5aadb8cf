//! The snapshot that a transaction starts from, and finding earlier ones.

use crate::bail;
use crate::catalog::state::{Counters, Floor, State};
use crate::catalog::{Batch, Catalog, Runner, snapshots};
use crate::clock::show_time;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::attach::At;

/// The catalog as a transaction found it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    /// The newest snapshot, or the one that the lake is attached at.
    pub snapshot: SnapshotId,
    pub schema_version: i64,
    /// The earliest snapshot that can be read.
    pub floor: SnapshotId,
    pub floor_time: Option<i64>,
    /// The catalog's clock, in microseconds since the epoch.
    pub read_at: i64,
    /// Which history the snapshots belong to: see `Lineage`.
    pub(in crate::lake) epoch: u64,
}

impl Head {
    pub(in crate::lake) fn of(state: &State, epoch: u64) -> Self {
        let (Counters { head: snapshot, schema_version, .. }, floor) = (state.counters, state.floor);
        Self { snapshot, schema_version, floor: floor.snapshot, floor_time: floor.time, read_at: state.read_at, epoch }
    }

    pub(in crate::lake) fn floor(&self) -> Floor {
        Floor { snapshot: self.floor, time: self.floor_time }
    }

    /// The retained snapshot that `at` names, no later than this one.
    pub(in crate::lake) fn resolve(&self, catalog: Catalog, reader: &mut dyn Runner, at: At) -> Result<SnapshotId> {
        match at {
            At::Version(id) if id < 0 || id > self.snapshot.0 => {
                bail!(InvalidInput, "snapshot {id} does not exist; the latest is {}", self.snapshot)
            }
            At::Version(id) if id < self.floor.0 => Err(self.floor().expired(id)),
            At::Version(id) => Ok(SnapshotId(id)),
            At::Time(time) => {
                match (snapshots::at_time(catalog, self.snapshot, time), snapshots::earliest(catalog)).run(reader)? {
                    (Some(snapshot), _) => Ok(snapshot),
                    (None, floor) => {
                        let cause = if floor.snapshot.0 > 0 {
                            "older snapshots have expired"
                        } else {
                            "the lake was created later"
                        };
                        bail!(InvalidInput, "there is no snapshot at or before {}: {cause}; {floor}", show_time(time))
                    }
                }
            }
        }
    }
}
