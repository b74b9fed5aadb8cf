//! Moving the floor, the earliest snapshot that can be read.

use uuid::Uuid;

use super::queue::QueueTx;
use super::retention::Policy;
use crate::catalog::maintenance::expiry;
use crate::catalog::{Batch, Query, Runner, offsets, snapshots};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::{Head, Lake};

/// How far the floor may go.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Snapshots superseded by this time may expire. It overrides the policy's age.
    pub older_than: Option<i64>,
    pub ceiling: Option<SnapshotId>,
    pub max_snapshots: i64,
}

/// The offset that keeps the floor from going further.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    pub consumer: String,
    pub table_uuid: Uuid,
    /// How many more snapshots would expire if no offset held the floor.
    pub snapshots: i64,
}

/// One move of the floor.
#[derive(Debug)]
pub struct Step {
    pub from: SnapshotId,
    pub to: SnapshotId,
    pub holder: Option<Holder>,
    pub released: Vec<(String, Uuid)>,
}

impl Step {
    /// Only a plan made under the commit lock may be applied: any other could pass an offset committed since.
    pub fn plan(lake: &Lake, reader: &mut dyn Runner, head: &Head, limits: Limits) -> Result<Self> {
        let (catalog, policy) = (lake.catalog(), Policy::read(lake, reader)?);
        let cutoff = limits.older_than.or(policy.snapshots.map(|age| head.read_at.saturating_sub(age)));
        let furthest = match cutoff {
            Some(_) => limits.ceiling.unwrap_or(head.snapshot).min(head.snapshot),
            None => head.floor,
        };
        let furthest = furthest.min(SnapshotId(head.floor.0.saturating_add(limits.max_snapshots)));
        let first_after = snapshots::first_after(catalog, head.floor, furthest, cutoff.unwrap_or_default());
        let (released, first_after, offsets) =
            (offsets::obsolete(catalog), first_after, offsets::below(catalog, furthest)).run(reader)?;
        // The snapshot before the first one after the cutoff was the head at that time, however long ago it was taken.
        let by_age = first_after.map_or(furthest.0, |first| first.0 - 1);
        let offsets = offsets.into_iter().map(|it| (it.snapshot.0, (it.consumer, it.table_uuid)));
        let holds =
            |(at, key): &(i64, _)| policy.consumer_floor && by_age > head.floor.0.max(*at) && !released.contains(key);
        let lowest = offsets.filter(holds).min();
        let to = SnapshotId(lowest.as_ref().map_or(by_age, |(at, _)| *at)).max(head.floor);
        let holder =
            lowest.map(|(_, (consumer, table_uuid))| Holder { consumer, table_uuid, snapshots: by_age - to.0 });
        Ok(Self { from: head.floor, to, holder, released })
    }

    pub fn snapshots(&self) -> u64 {
        self.to.0.abs_diff(self.from.0)
    }

    pub fn changes_nothing(&self) -> bool {
        self.to == self.from && self.released.is_empty()
    }

    pub fn apply(&self, lake: &Lake, locked: &mut QueueTx) -> Result<()> {
        let catalog = lake.catalog();
        let released: Query<()> =
            self.released.iter().map(|(consumer, table)| offsets::delete(catalog, consumer, &[*table])).collect();
        released.then(expiry::move_floor(catalog, self.to).unless(self.to <= self.from)).run(&mut locked.tx)
    }
}
