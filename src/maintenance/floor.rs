//! Moving the floor, the earliest snapshot that can be read.

use uuid::Uuid;

use super::queue::Locked;
use super::retention::Policy;
use super::run::time;
use crate::catalog::Runner;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::query::{Fetch, sql};
use crate::lake::{Head, Lake};
use crate::store::{Dialect, Statement};

/// The tables whose rows matter only while some snapshot sees them. Partition specs are not among them, because a
/// file keeps its spec for as long as it lives.
pub const VERSIONED: [&str; 4] = ["hog_table_version", "hog_column", "hog_sort_spec", "hog_view"];
pub const OWN_VERSIONED: [&str; 2] = ["hoglake_column", "hoglake_table_extra"];

/// The consumer and table of each offset whose consumer has moved on to a table that replaced it. `$1` is the catalog.
pub const SUPERSEDED_OFFSETS: &str = "
    WITH RECURSIVE line (consumer_id, table_id) AS (
        SELECT o.consumer_id, t.replaced_table_id FROM hog_consumer_offset o
        JOIN hog_table t ON t.catalog_id = $1 AND t.table_uuid = o.table_uuid
        WHERE o.catalog_id = $1 AND t.replaced_table_id IS NOT NULL AND o.committed_snapshot >= t.created_snapshot
        UNION
        SELECT line.consumer_id, t.replaced_table_id FROM line
        JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = line.table_id WHERE t.replaced_table_id IS NOT NULL)
    SELECT o.consumer_id, o.table_uuid FROM line
    JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = line.table_id
    JOIN hog_consumer_offset o ON o.catalog_id = $1 AND o.consumer_id = line.consumer_id AND o.table_uuid = t.table_uuid";

/// The same for offsets in dropped tables, whose consumer has moved on to another table that took their name.
const SWAPPED_OFFSETS: &str = "
    SELECT o.consumer_id, o.table_uuid FROM hog_consumer_offset o
    JOIN hog_table t ON t.catalog_id = $1 AND t.table_uuid = o.table_uuid AND t.dropped_snapshot IS NOT NULL
    JOIN hog_table_version v ON v.catalog_id = $1 AND v.table_id = t.table_id AND v.end_snapshot > o.committed_snapshot
    JOIN hog_namespace n ON n.catalog_id = $1 AND n.namespace_id = v.namespace_id
    JOIN hoglake_consumed_name c ON c.catalog_id = $1 AND c.consumer_id = o.consumer_id
     AND c.schema_name = lower(n.name) AND c.table_name = lower(v.name)
    WHERE o.catalog_id = $1 AND c.table_id <> t.table_id AND c.committed_snapshot >= v.end_snapshot";

/// How far the floor may go.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Snapshots superseded by this time may expire. It stands in for the policy's age.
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
        let (catalog, policy) = (lake.catalog_id(), Policy::read(lake, reader)?);
        let cutoff = limits.older_than.or(policy.snapshots.map(|age| head.read_at.saturating_sub(age)));
        let furthest = match cutoff {
            Some(_) => limits.ceiling.unwrap_or(head.snapshot).min(head.snapshot),
            None => head.floor,
        };
        let furthest = furthest.0.min(head.floor.0.saturating_add(limits.max_snapshots));
        let releasable = match lake.store().has_table("hoglake_consumed_name") {
            true => format!("{SUPERSEDED_OFFSETS} UNION {SWAPPED_OFFSETS}"),
            false => SUPERSEDED_OFFSETS.to_owned(),
        };
        let mut results = reader.fetch(&[
            sql!(releasable, catalog),
            sql!(
                "SELECT snapshot_id FROM hog_snapshot
                 WHERE catalog_id = $1 AND snapshot_id BETWEEN $2 AND $3 AND snapshot_time > $4
                 ORDER BY snapshot_id LIMIT 1",
                catalog,
                head.floor.0,
                furthest,
                time(cutoff.unwrap_or_default())
            ),
            sql!(
                "SELECT committed_snapshot, consumer_id, table_uuid FROM hog_consumer_offset
                 WHERE catalog_id = $1 AND committed_snapshot < $2",
                catalog,
                furthest
            ),
        ])?;
        let released: Vec<(String, Uuid)> =
            results.take()?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_>>()?;
        // The snapshot before the first one after the cutoff was the head at that time, however long ago it was taken.
        let by_age = match results.take()?.first() {
            Some(first_after) => first_after.get::<i64>(0)? - 1,
            None => furthest,
        };
        let offsets: Vec<(i64, (String, Uuid))> =
            results.take()?.iter().map(|row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?)))).collect::<Result<_>>()?;
        let holds =
            |(at, key): &(i64, _)| policy.consumer_floor && by_age > head.floor.0.max(*at) && !released.contains(key);
        let lowest = offsets.into_iter().filter(holds).min();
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

    pub fn apply(&self, lake: &Lake, locked: &mut Locked) -> Result<()> {
        let (catalog, floor) = (lake.catalog_id(), self.to.0);
        let release = |(consumer, table): &(String, Uuid)| {
            sql!(
                "DELETE FROM hog_consumer_offset WHERE catalog_id = $1 AND consumer_id = $2 AND table_uuid = $3",
                catalog,
                consumer,
                *table
            )
        };
        let mut statements: Vec<_> = self.released.iter().map(release).collect();
        if self.to > self.from {
            statements.extend([
                sql!(
                    "UPDATE hog_catalog SET earliest_snapshot_id = $2, earliest_snapshot_time =
                        (SELECT snapshot_time FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id = $2)
                     WHERE catalog_id = $1",
                    catalog,
                    floor
                ),
                sql!("DELETE FROM hog_snapshot WHERE catalog_id = $1 AND snapshot_id < $2", catalog, floor),
                save_field_names(lake, floor),
            ]);
            statements.extend(VERSIONED.iter().chain(&OWN_VERSIONED).map(|table| delete_ended(lake, table, floor)));
        }
        locked.tx.run(&statements).map(drop)
    }
}

pub fn delete_ended(lake: &Lake, table: &str, floor: i64) -> Statement {
    sql!(format!("DELETE FROM {table} WHERE catalog_id = $1 AND end_snapshot <= $2"), lake.catalog_id(), floor)
}

/// A file without field ids binds by the names that the columns had when it came. If another writer registered it,
/// only `hog_column` knows those, so they are copied out before its rows go.
fn save_field_names(lake: &Lake, floor: i64) -> Statement {
    let object = if lake.store().dialect() == Dialect::Postgres { "json_object_agg" } else { "json_group_object" };
    let at_its_start = "FROM hog_column v WHERE v.catalog_id = $1 AND v.table_id = f.table_id
        AND v.begin_snapshot <= f.begin_snapshot
        AND (v.end_snapshot IS NULL OR v.end_snapshot > f.begin_snapshot)";
    let text = format!(
        "INSERT INTO hoglake_added_file (catalog_id, data_file_id, field_names)
         SELECT $1, f.data_file_id, (SELECT CAST({object}(CAST(v.field_id AS text), v.name) AS text) {at_its_start})
         FROM hog_data_file f
         WHERE f.catalog_id = $1 AND f.missing_field_ids AND f.end_snapshot IS NULL
           AND EXISTS (SELECT 1 {at_its_start} AND v.end_snapshot <= $2)
           AND NOT EXISTS (SELECT 1 FROM hoglake_added_file a WHERE a.catalog_id = $1 AND a.data_file_id = f.data_file_id)"
    );
    sql!(text, lake.catalog_id(), floor)
}
