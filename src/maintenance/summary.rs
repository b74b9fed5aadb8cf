//! The maintenance summary: each partition's files, counted at one snapshot. It is advisory; commits never touch it.
//!
//! Counting a large lake takes several calls. Each saves its buckets as a new generation, with the position to resume
//! from, unless another process has saved since it read the summary. A generation that is complete is published.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::run::Run;
use crate::catalog::maintenance::summary::{self, Bucket, CountedFile, Totals};
use crate::catalog::{Batch, Query};
use crate::clock::SECOND;
use crate::error::Result;
use crate::format::{DEFAULT_TARGET_FILE_SIZE, FileId, SnapshotId, TableId};
use crate::lake::{Head, Lake, Transaction, failpoint};

const PAGE: usize = 10_000;
/// A lake of more than `FEW_FILES` is counted no more often than this.
const REST: i64 = 60 * SECOND;
const FEW_FILES: i64 = 1000;

pub fn is_cheap_to_count(totals: &Totals) -> bool {
    totals.files <= PAGE as i64
}

/// Counts at the head, and stores nothing.
pub fn count(run: Run) -> Result<Totals> {
    let txn = run.lake().begin();
    let mut file_count = FileCount::start(&txn.head()?);
    while !file_count.count_page(&txn)? {
        run.engine.check_interrupt()?;
    }
    Ok(file_count.totals())
}

fn add(bucket: &mut Bucket, file: &CountedFile, deleted: Option<i64>) {
    bucket.files += 1;
    bucket.halves += i64::from(file.size <= bucket.target / 2);
    bucket.bytes = bucket.bytes.saturating_add(file.size);
    if file.size < bucket.target {
        bucket.small_files += 1;
        bucket.small_bytes = bucket.small_bytes.saturating_add(file.size);
    }
    bucket.vectors += i64::from(deleted.is_some());
    bucket.rows = bucket.rows.saturating_add(file.rows.saturating_sub(deleted.unwrap_or(0)));
    bucket.newest = bucket.newest.max(Some(file.begin));
}

/// The summary row's `scan_state`.
#[derive(Serialize, Deserialize)]
struct Position {
    snapshot: SnapshotId,
    started_at: i64,
    after_file: FileId,
}

struct FileCount {
    position: Position,
    buckets: BTreeMap<String, Bucket>,
}

impl FileCount {
    fn start(head: &Head) -> Self {
        let position = Position { snapshot: head.snapshot, started_at: head.read_at, after_file: FileId(-1) };
        Self { position, buckets: BTreeMap::new() }
    }

    fn resume(lake: &Lake, generation: i64, position: Position) -> Result<Self> {
        Ok(Self { position, buckets: lake.catalog().read(summary::buckets(lake.catalog(), generation))? })
    }

    /// Returns whether that was the last page.
    fn count_page(&mut self, txn: &Transaction) -> Result<bool> {
        let catalog = txn.lake().catalog();
        let files = catalog.read(summary::files(catalog, self.position.snapshot, self.position.after_file, PAGE))?;
        let ids: Vec<_> = files.iter().map(|(file, _)| file.id).collect();
        let mut values = catalog.read(summary::partition_values(catalog, &ids))?;
        let mut targets = HashMap::new();
        for (file, deleted) in &files {
            let CountedFile { id, table, spec, .. } = *file;
            let target = *targets.entry(table).or_insert_with(|| target_of(txn, table));
            let values = values.remove(&id);
            let key = hex::encode(Sha256::digest(json!([table, spec, values, target]).to_string()));
            let bucket = self.buckets.entry(key).or_insert(Bucket { table, spec, values, target, ..Bucket::default() });
            add(bucket, file, *deleted);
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
        let catalog = lake.catalog();
        let publish = complete.then(|| self.publish(lake)).transpose()?;
        let mut tx = catalog.begin(&[]);
        if !summary::start_generation(catalog, seen, json!(self.position)).run(&mut tx)? {
            return Ok(());
        }
        failpoint::hit("summary.before_commit")?;
        (publish, summary::store_buckets(catalog, seen.saturating_add(1), &self.buckets))
            .commit(tx)?
            .into_result()
            .map(drop)
    }

    fn publish(&self, lake: &Lake) -> Result<Query<()>> {
        let (totals, backlog) = (self.totals(), lake.catalog().read(summary::backlog(lake.catalog()))?);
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
        Ok(summary::publish(lake.catalog(), totals, sample, REST))
    }
}

/// A table whose definition cannot be read is still counted.
fn target_of(txn: &Transaction, table: TableId) -> i64 {
    let table = txn.table_by_id(table, None).ok().flatten();
    let target = table.and_then(|table| table.options().target_file_size).unwrap_or(DEFAULT_TARGET_FILE_SIZE);
    i64::try_from(target).unwrap_or(i64::MAX).max(1)
}

/// Brings the summary towards the head. Returns whether it published one, and whether more work remains.
pub fn update(run: Run) -> Result<(bool, bool)> {
    let (lake, txn) = (run.lake(), run.lake().begin());
    let head = txn.head()?;
    let is_fresh = |(totals, due): (Totals, i64)| {
        totals.snapshot == head.snapshot || totals.files > FEW_FILES && head.read_at < due
    };
    // The service keeps the summary itself, and would mistake our unfinished count for its own.
    if lake.beside_service() || run.catalog().read(summary::published(run.catalog()))?.is_some_and(is_fresh) {
        return Ok((false, false));
    }
    lake.writable_head()?;
    let (generation, state) = run.catalog().read(summary::progress(run.catalog()))?;
    let position = state.and_then(|state| serde_json::from_str::<Position>(&state).ok());
    // Expiry may since have removed files that were live at the count's snapshot. Starting over would never end on a
    // lake with a short retention, and the next count corrects for them.
    let mut file_count = match position.filter(|position| position.snapshot <= head.snapshot) {
        Some(position) => FileCount::resume(lake, generation, position)?,
        None => FileCount::start(&head),
    };
    let (mut budget, mut complete) = (run.budget(), false);
    while !complete && budget.allows_batch()? {
        complete = file_count.count_page(&txn)?;
    }
    file_count.save(lake, generation, complete)?;
    Ok((complete, !complete))
}
