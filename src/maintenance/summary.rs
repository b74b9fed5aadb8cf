//! The maintenance summary: each partition's files, counted at one snapshot. It is advisory; commits never touch it.
//!
//! Counting a large lake takes several calls. Each saves its buckets as a new generation, with where to go on, unless
//! another process has saved since it looked. A generation that is complete is published.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::run::{Run, SECOND, time};
use super::status::Backlog;
use crate::cells;
use crate::error::Result;
use crate::format::{DEFAULT_TARGET_FILE_SIZE, PartitionValues, TableId};
use crate::lake::query::{Fetch, sql};
use crate::lake::{Head, Lake, Transaction, failpoint};
use crate::store::{Row, Statement};

const PAGE: usize = 10_000;
/// A lake of more than `FEW_FILES` is counted no more often than this.
const REST: i64 = 60 * SECOND;
const FEW_FILES: i64 = 1000;

/// The columns of a tier row after its catalog and generation. [`Bucket`] reads and writes them in this order.
const TIER_COLUMNS: [&str; 15] = [
    "bucket_key",
    "table_id",
    "spec_id",
    "partition_values",
    "quota",
    "pending",
    "file_count",
    "small_count",
    "total_bytes",
    "small_bytes",
    "dv_count",
    "record_count",
    "newest_begin_snapshot",
    "remaining",
    "selected",
];

/// The live files of a lake.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub snapshot: i64,
    pub sampled_at: i64,
    pub files: i64,
    pub bytes: i64,
    pub rows: i64,
    pub vectors: i64,
    /// Under their table's target size.
    pub small_files: i64,
    /// Those that compaction would merge with another.
    pub mergeable_files: i64,
}

impl Totals {
    /// What was last published, with the time before which it is not counted again.
    pub fn published(lake: &Lake) -> Result<Option<(Self, i64)>> {
        let rows = lake.store().query(sql!(
            "SELECT s.published_snapshot, s.sampled_at, s.live_files, s.live_bytes, s.live_rows,
                    coalesce(sum(t.dv_count), 0), coalesce(sum(t.small_count), 0), coalesce(sum(t.selected), 0), s.next_batch_at
             FROM hog_maintenance_summary s
             LEFT JOIN hog_maintenance_summary_tier t ON t.catalog_id = $1 AND t.generation = s.published_generation
             WHERE s.catalog_id = $1 AND s.live_generation = s.published_generation AND s.live_rows IS NOT NULL
               AND s.published_snapshot IS NOT NULL AND s.sampled_at IS NOT NULL
             GROUP BY s.catalog_id",
            lake.catalog_id()
        ))?;
        let Some(row) = rows.first() else { return Ok(None) };
        let totals = Self {
            snapshot: row.get(0)?,
            sampled_at: row.get(1)?,
            files: row.get(2)?,
            bytes: row.get(3)?,
            rows: row.get(4)?,
            vectors: row.get(5)?,
            small_files: row.get(6)?,
            mergeable_files: row.get(7)?,
        };
        Ok(Some((totals, row.get(8)?)))
    }

    pub fn is_cheap_to_count(&self) -> bool {
        self.files <= PAGE as i64
    }

    /// Counts at the head, and stores nothing.
    pub fn count(run: Run) -> Result<Self> {
        let txn = run.lake().begin();
        let mut census = Census::start(&txn.head()?);
        while !census.count_page(&txn)? {
            run.engine.check_interrupt()?;
        }
        Ok(census.totals())
    }
}

/// One partition of one table.
#[derive(Default)]
struct Bucket {
    table: i64,
    spec: Option<i64>,
    values: Option<PartitionValues>,
    target: i64,
    /// Files of at most half the target, any two of which fit in one.
    halves: i64,
    files: i64,
    small_files: i64,
    bytes: i64,
    small_bytes: i64,
    vectors: i64,
    rows: i64,
    newest: Option<i64>,
}

impl Bucket {
    fn read(row: &Row) -> Result<(String, Self)> {
        let bucket = Self {
            table: row.get(1)?,
            spec: row.get(2)?,
            values: row.get(3)?,
            target: row.get(4)?,
            halves: row.get(5)?,
            files: row.get(6)?,
            small_files: row.get(7)?,
            bytes: row.get(8)?,
            small_bytes: row.get(9)?,
            vectors: row.get(10)?,
            rows: row.get(11)?,
            newest: row.get(12)?,
        };
        Ok((row.get(0)?, bucket))
    }

    fn mergeable(&self) -> i64 {
        if self.halves > 1 { self.halves } else { 0 }
    }

    fn add(&mut self, size: i64, rows: i64, deleted: Option<i64>, begun: i64) {
        self.files += 1;
        self.halves += i64::from(size <= self.target / 2);
        self.bytes = self.bytes.saturating_add(size);
        if size < self.target {
            self.small_files += 1;
            self.small_bytes = self.small_bytes.saturating_add(size);
        }
        self.vectors += i64::from(deleted.is_some());
        self.rows = self.rows.saturating_add(rows.saturating_sub(deleted.unwrap_or(0)));
        self.newest = self.newest.max(Some(begun));
    }
}

/// The summary row's `scan_state`.
#[derive(Serialize, Deserialize)]
struct Position {
    snapshot: i64,
    started_at: i64,
    after_file: i64,
}

struct Census {
    position: Position,
    buckets: BTreeMap<String, Bucket>,
}

impl Census {
    fn start(head: &Head) -> Self {
        let position = Position { snapshot: head.snapshot.0, started_at: head.read_at, after_file: -1 };
        Self { position, buckets: BTreeMap::new() }
    }

    fn resume(lake: &Lake, generation: i64, position: Position) -> Result<Self> {
        let columns = TIER_COLUMNS.join(", ");
        let text =
            format!("SELECT {columns} FROM hog_maintenance_summary_tier WHERE catalog_id = $1 AND generation = $2");
        let rows = lake.store().query(sql!(text, lake.catalog_id(), generation))?;
        Ok(Self { position, buckets: rows.iter().map(Bucket::read).collect::<Result<_>>()? })
    }

    /// Returns whether that was the last page.
    fn count_page(&mut self, txn: &Transaction) -> Result<bool> {
        let (lake, snapshot) = (txn.lake(), self.position.snapshot);
        let visible =
            |row| format!("{row}.begin_snapshot <= $3 AND ({row}.end_snapshot IS NULL OR {row}.end_snapshot > $3)");
        let text = format!(
            "SELECT f.data_file_id, f.table_id, f.spec_id, f.file_size_bytes, f.record_count, f.begin_snapshot,
                (SELECT max(d.delete_count) FROM hog_delete_file d
                 WHERE d.catalog_id = $1 AND d.data_file_id = f.data_file_id AND {})
             FROM hog_data_file f WHERE f.catalog_id = $1 AND f.data_file_id > $2 AND {}
               AND f.table_id NOT IN (SELECT table_id FROM hog_table WHERE catalog_id = $1 AND dropped_snapshot <= $3)
             ORDER BY f.data_file_id LIMIT {PAGE}",
            visible("d"),
            visible("f")
        );
        let files = lake.store().query(sql!(text, lake.catalog_id(), self.position.after_file, snapshot))?;
        let mut values: HashMap<i64, PartitionValues> = HashMap::new();
        for row in &lake.store().query(sql!(
            "SELECT data_file_id, value FROM hog_file_partition_value WHERE catalog_id = $1 AND data_file_id {in $2}
             ORDER BY data_file_id, key_index",
            lake.catalog_id(),
            files.column::<i64>(0)?
        ))? {
            values.entry(row.get(0)?).or_default().push(row.get(1)?);
        }
        let mut targets = HashMap::new();
        for row in &files {
            let (id, table, spec): (i64, i64, Option<i64>) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let target = *targets.entry(table).or_insert_with(|| target_of(txn, table));
            let values = values.remove(&id);
            let key = hex::encode(Sha256::digest(json!([table, spec, values, target]).to_string()));
            let bucket = self.buckets.entry(key).or_insert(Bucket { table, spec, values, target, ..Bucket::default() });
            bucket.add(row.get(3)?, row.get(4)?, row.get(6)?, row.get(5)?);
            self.position.after_file = id;
        }
        Ok(files.len() < PAGE)
    }

    fn totals(&self) -> Totals {
        let sum = |of: fn(&Bucket) -> i64| self.buckets.values().map(of).fold(0, i64::saturating_add);
        Totals {
            snapshot: self.position.snapshot,
            sampled_at: self.position.started_at,
            files: sum(|bucket| bucket.files),
            bytes: sum(|bucket| bucket.bytes),
            rows: sum(|bucket| bucket.rows),
            vectors: sum(|bucket| bucket.vectors),
            small_files: sum(|bucket| bucket.small_files),
            mergeable_files: sum(Bucket::mergeable),
        }
    }

    /// Stores it as the generation after `seen`, unless another process has.
    fn save(&self, lake: &Lake, seen: i64, complete: bool) -> Result<()> {
        let (catalog, generation) = (lake.catalog_id(), seen.saturating_add(1));
        let publish = complete.then(|| self.publish(lake)).transpose()?;
        let mut tx = lake.store().begin(&[]);
        let mut results = tx.fetch(&[
            sql!("INSERT INTO hog_maintenance_summary (catalog_id) VALUES ($1) ON CONFLICT DO NOTHING", catalog),
            sql!(
                "UPDATE hog_maintenance_summary SET generation = $3, scan_state = $4 WHERE catalog_id = $1 AND generation = $2",
                catalog,
                seen,
                generation,
                json!(self.position)
            ),
        ])?;
        results.take()?;
        if results.take()?.affected() == 0 {
            return Ok(());
        }
        let row = |(key, it): (&String, &Bucket)| {
            let place = cells![catalog, generation, key, it.table, it.spec, it.values.clone(), it.target];
            let counts = cells![it.halves, it.files, it.small_files, it.bytes, it.small_bytes, it.vectors, it.rows];
            [place, counts, cells![it.newest, it.target, it.mergeable()]].concat()
        };
        let columns = [&["catalog_id", "generation"], &TIER_COLUMNS[..]].concat();
        let mut statements = Vec::from_iter(publish);
        statements.extend([
            sql!(
                "DELETE FROM hog_maintenance_summary_tier WHERE catalog_id = $1 AND (generation = $2
                 OR generation <> (SELECT published_generation FROM hog_maintenance_summary WHERE catalog_id = $1))",
                catalog,
                generation
            ),
            Statement::insert("hog_maintenance_summary_tier", &columns, self.buckets.iter().map(row)),
        ]);
        failpoint::hit("summary.before_commit")?;
        tx.commit(&statements)?.into_result().map(drop)
    }

    fn publish(&self, lake: &Lake) -> Result<Statement> {
        let (totals, backlog) = (self.totals(), Backlog::read(lake)?);
        let instant = |micros| {
            chrono::DateTime::from_timestamp_micros(micros)
                .map(|at| at.to_rfc3339_opts(chrono::SecondsFormat::Micros, true))
        };
        let sample = json!({
            "pendingFiles": backlog.pending_files,
            "failedFiles": backlog.failed_files,
            "smallFiles": totals.small_files,
            "queuedRemovals": backlog.queued_removals,
            "oldestQueuedAt": backlog.oldest_queued_at.and_then(instant),
            "snapshotId": totals.snapshot,
            "startedAt": instant(totals.sampled_at),
            "targetBytes": DEFAULT_TARGET_FILE_SIZE,
            "minInputFiles": 2,
            "maxInputFiles": 1000,
        });
        Ok(sql!(
            "UPDATE hog_maintenance_summary SET published_generation = generation, measures_generation = generation,
                live_generation = generation, scan_state = NULL, sampled_at = {now}, next_batch_at = {now} + {micros $2},
                sample = $3, live_files = $4, live_bytes = $5, live_rows = $6, live_as_of = $7, published_snapshot = $8
             WHERE catalog_id = $1",
            lake.catalog_id(),
            REST,
            sample,
            totals.files,
            totals.bytes,
            totals.rows,
            time(totals.sampled_at),
            totals.snapshot
        ))
    }
}

/// A table whose definition cannot be read is counted all the same.
fn target_of(txn: &Transaction, table: i64) -> i64 {
    let table = txn.table_by_id(TableId(table), None).ok().flatten();
    let target = table.and_then(|table| table.options().target_file_size).unwrap_or(DEFAULT_TARGET_FILE_SIZE);
    i64::try_from(target).unwrap_or(i64::MAX).max(1)
}

/// Brings the summary towards the head. Returns whether it published one, and whether it has to go on.
pub fn update(run: Run) -> Result<(bool, bool)> {
    let (lake, txn) = (run.lake(), run.lake().begin());
    let head = txn.head()?;
    let is_fresh = |(totals, due): (Totals, i64)| {
        totals.snapshot == head.snapshot.0 || totals.files > FEW_FILES && head.read_at < due
    };
    // The service keeps the summary itself, and would take our unfinished count for its own.
    if lake.beside_service() || Totals::published(lake)?.is_some_and(is_fresh) {
        return Ok((false, false));
    }
    lake.head_for_writing(&mut lake.store())?;
    let stored =
        sql!("SELECT generation, scan_state FROM hog_maintenance_summary WHERE catalog_id = $1", run.catalog());
    let (generation, state): (i64, Option<String>) = match lake.store().query(stored)?.first() {
        Some(row) => (row.get(0)?, row.get(1)?),
        None => (0, None),
    };
    let position = state.and_then(|state| serde_json::from_str::<Position>(&state).ok());
    // Expiry may since have taken files that were live at the count's snapshot. Starting over would never end on a
    // lake with a short retention, and the next count makes up for them.
    let mut census = match position.filter(|position| position.snapshot <= head.snapshot.0) {
        Some(position) => Census::resume(lake, generation, position)?,
        None => Census::start(&head),
    };
    let (mut budget, mut complete) = (run.budget(), false);
    while !complete && budget.allows_batch()? {
        complete = census.count_page(&txn)?;
    }
    census.save(lake, generation, complete)?;
    Ok((complete, !complete))
}
