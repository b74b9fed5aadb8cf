//! The snapshot that a transaction starts from, and finding earlier ones.

use crate::catalog::features::Feature;
use crate::catalog::pins::{self, PinKind};
use crate::catalog::state::{Counters, Floor, State};
use crate::catalog::{Batch, Catalog, Runner, snapshots};
use crate::clock::show_time;
use crate::error::{Error, Result};
use crate::format::SnapshotId;
use crate::lake::attach::At;
use crate::{bail, error};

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
    /// Whether a purge has cut the history of some table.
    pub has_purges: bool,
    /// Which history the snapshots belong to: see `Lineage`.
    pub(in crate::lake) epoch: u64,
}

impl Head {
    pub(in crate::lake) fn of(state: &State, epoch: u64) -> Self {
        let (Counters { head: snapshot, schema_version, .. }, floor) = (state.counters, state.floor);
        let (read_at, has_purges) = (state.read_at, state.requires(Feature::Purges));
        Self { snapshot, schema_version, floor: floor.snapshot, floor_time: floor.time, read_at, has_purges, epoch }
    }

    pub(in crate::lake) fn floor(&self) -> Floor {
        Floor { snapshot: self.floor, time: self.floor_time }
    }

    /// The retained or pinned snapshot that `at` names, no later than this one.
    pub(in crate::lake) fn resolve(&self, catalog: Catalog, reader: &mut dyn Runner, at: At) -> Result<SnapshotId> {
        match at {
            At::Version(id) if id < 0 || id > self.snapshot.0 => {
                bail!(InvalidInput, "snapshot {id} does not exist; the latest is {}", self.snapshot)
            }
            At::Version(id) if id < self.floor.0 => {
                let pinned = snapshots::readable(catalog, SnapshotId(id)).run(reader)?;
                pinned.map(|snapshot| snapshot.id).ok_or_else(|| self.floor().expired(id))
            }
            At::Tag(name) => match pins::find(catalog, PinKind::Tag, &name).run(reader)? {
                Some(pin) if pin.snapshot > self.snapshot => bail!(
                    InvalidInput,
                    "tag '{name}' is at snapshot {}, which is later than the snapshot {} that is being read",
                    pin.snapshot,
                    self.snapshot
                ),
                pin => pin.map(|pin| pin.snapshot).ok_or_else(|| unknown_tag(&name)),
            },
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

pub fn unknown_tag(name: &str) -> Error {
    error!(Catalog, "tag '{name}' does not exist; hog_tags lists the tags")
}
