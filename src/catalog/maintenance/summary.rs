//! `hog_maintenance_summary` and its buckets, and the counts that go into them.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::catalog::record::{record, sql, time};
use crate::catalog::visibility::{live_file, of_table_dropped_by, visible_at};
use crate::catalog::{Batch, Catalog, Query};
use crate::cells;
use crate::format::{FileId, PartitionValues, SnapshotId, SpecId, TableId};
use crate::store::Statement;

record! {
    /// The live files of a lake.
    #[derive(Debug, Clone, Copy, Default)]
    pub struct Totals in s {
        pub snapshot: SnapshotId = "s.published_snapshot",
        pub sampled_at: i64,
        pub files: i64 = "s.live_files",
        pub bytes: i64 = "s.live_bytes",
        pub rows: i64 = "s.live_rows",
        pub vectors: i64 = "coalesce(sum(t.dv_count), 0)",
        /// Under their table's target size.
        pub small_files: i64 = "coalesce(sum(t.small_count), 0)",
        /// Those that compaction would merge with another.
        pub mergeable_files: i64 = "coalesce(sum(t.selected), 0)",
    }
}

/// The last published summary, with the earliest time at which it is recounted.
pub fn published(catalog: Catalog) -> Query<Option<(Totals, i64)>> {
    let text = format!(
        "SELECT {}, s.next_batch_at FROM hog_maintenance_summary s
         LEFT JOIN hog_maintenance_summary_tier t ON t.catalog_id = $1 AND t.generation = s.published_generation
         WHERE s.catalog_id = $1 AND s.live_generation = s.published_generation AND s.live_rows IS NOT NULL
           AND s.published_snapshot IS NOT NULL AND s.sampled_at IS NOT NULL
         GROUP BY s.catalog_id",
        Totals::COLUMNS
    );
    Query::first(sql!(text, catalog))
}

/// The latest generation, and its progress as JSON if its count is unfinished.
pub fn progress(catalog: Catalog) -> Query<(i64, Option<String>)> {
    Query::first(sql!("SELECT generation, scan_state FROM hog_maintenance_summary WHERE catalog_id = $1", catalog))
        .map(Option::unwrap_or_default)
}

record! {
    /// One partition of one table.
    #[derive(Default)]
    pub struct Bucket in t {
        pub table: TableId = "t.table_id",
        pub spec: Option<SpecId> = "t.spec_id",
        pub values: Option<PartitionValues> = "t.partition_values",
        pub target: i64 = "t.quota",
        /// Files of at most half the target, any two of which fit in one.
        pub halves: i64 = "t.pending",
        pub files: i64 = "t.file_count",
        pub small_files: i64 = "t.small_count",
        pub bytes: i64 = "t.total_bytes",
        pub small_bytes: i64,
        pub vectors: i64 = "t.dv_count",
        pub rows: i64 = "t.record_count",
        pub newest: Option<SnapshotId> = "t.newest_begin_snapshot",
    }
}

impl Bucket {
    pub fn mergeable(&self) -> i64 {
        if self.halves > 1 { self.halves } else { 0 }
    }
}

pub fn buckets(catalog: Catalog, generation: i64) -> Query<BTreeMap<String, Bucket>> {
    let text = format!(
        "SELECT t.bucket_key, {} FROM hog_maintenance_summary_tier t WHERE t.catalog_id = $1 AND t.generation = $2",
        Bucket::COLUMNS
    );
    Query::collect(sql!(text, catalog, generation))
}

/// Advances from the generation `seen` to the next. `false` if another process has done so.
pub fn start_generation(catalog: Catalog, seen: i64, position: Value) -> Query<bool> {
    let ensure = "INSERT INTO hog_maintenance_summary (catalog_id) VALUES ($1) ON CONFLICT DO NOTHING";
    let advance =
        "UPDATE hog_maintenance_summary SET generation = $3, scan_state = $4 WHERE catalog_id = $1 AND generation = $2";
    let advance = Query::affected(sql!(advance, catalog, seen, seen.saturating_add(1), position));
    (Query::execute(sql!(ensure, catalog)), advance).into_query().map(|((), advanced)| advanced > 0)
}

/// Replaces the buckets of all generations but the published one.
pub fn store_buckets(catalog: Catalog, generation: i64, buckets: &BTreeMap<String, Bucket>) -> Query<()> {
    let row = |(key, it): (&String, &Bucket)| {
        let place = cells![catalog, generation, key, it.table, it.spec, it.values.clone(), it.target];
        let counts = cells![it.halves, it.files, it.small_files, it.bytes, it.small_bytes, it.vectors, it.rows];
        [place, counts, cells![it.newest, it.target, it.mergeable()]].concat()
    };
    let own = Bucket::COLUMNS.split(", ").map(|column| column.trim_start_matches("t."));
    let columns: Vec<_> =
        ["catalog_id", "generation", "bucket_key"].into_iter().chain(own).chain(["remaining", "selected"]).collect();
    let delete = "DELETE FROM hog_maintenance_summary_tier WHERE catalog_id = $1 AND (generation = $2
                  OR generation <> (SELECT published_generation FROM hog_maintenance_summary WHERE catalog_id = $1))";
    Query::execute_all([
        sql!(delete, catalog, generation),
        Statement::insert("hog_maintenance_summary_tier", &columns, buckets.iter().map(row)),
    ])
}

/// Publishes the latest generation, which is not to be counted again for `rest` microseconds.
pub fn publish(catalog: Catalog, totals: Totals, sample: Value, rest: i64) -> Query<()> {
    let text = "UPDATE hog_maintenance_summary SET published_generation = generation, measures_generation = generation,
                   live_generation = generation, scan_state = NULL, sampled_at = {now}, next_batch_at = {now} + {micros $2},
                   sample = $3, live_files = $4, live_bytes = $5, live_rows = $6, live_as_of = $7, published_snapshot = $8
                WHERE catalog_id = $1";
    let Totals { files, bytes, rows, sampled_at, snapshot, .. } = totals;
    Query::execute(sql!(text, catalog, rest, sample, files, bytes, rows, time(sampled_at), snapshot))
}

record! {
    pub struct CountedFile in f {
        pub id: FileId = "f.data_file_id",
        pub table: TableId = "f.table_id",
        pub spec: Option<SpecId> = "f.spec_id",
        pub size: i64 = "f.file_size_bytes",
        pub rows: i64 = "f.record_count",
        pub begin: SnapshotId = "f.begin_snapshot",
    }
}

/// The next files of the snapshot `at`, by id, each with the number of rows that its vector deletes.
pub fn files(catalog: Catalog, at: SnapshotId, after: FileId, limit: usize) -> Query<Vec<(CountedFile, Option<i64>)>> {
    let text = format!(
        "SELECT {}, (SELECT max(d.delete_count) FROM hog_delete_file d
                     WHERE d.catalog_id = $1 AND d.data_file_id = f.data_file_id AND {})
         FROM hog_data_file f WHERE f.catalog_id = $1 AND f.data_file_id > $2 AND {} AND NOT {}
         ORDER BY f.data_file_id LIMIT {limit}",
        CountedFile::COLUMNS,
        visible_at("d", "$3"),
        visible_at("f", "$3"),
        of_table_dropped_by("f", "$3")
    );
    Query::all(sql!(text, catalog, after, at))
}

pub fn partition_values(catalog: Catalog, files: &[FileId]) -> Query<HashMap<FileId, PartitionValues>> {
    let text = "SELECT data_file_id, value FROM hog_file_partition_value WHERE catalog_id = $1 AND data_file_id {in $2}
                ORDER BY data_file_id, key_index";
    Query::grouped(sql!(text, catalog, files))
}

record! {
    /// The counts that change without a snapshot. Each has a partial index, so they are always queried directly.
    #[derive(Debug, Clone, Copy)]
    pub struct Backlog in b {
        pub pending_files: i64,
        pub failed_files: i64,
        pub queued_removals: i64,
        pub oldest_queued_at: Option<i64>,
    }
}

pub fn backlog(catalog: Catalog) -> Query<Backlog> {
    let files = |state| {
        let live = live_file("f");
        format!(
            "(SELECT count(*) FROM hog_data_file f WHERE f.catalog_id = $1 AND f.stats_state = '{state}' AND {live}) AS {state}_files"
        )
    };
    let text = format!(
        "SELECT {} FROM (SELECT {}, {}, count(*) AS queued_removals, min(scheduled_at) AS oldest_queued_at
                         FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL) AS b",
        Backlog::COLUMNS,
        files("pending"),
        files("failed")
    );
    Query::one(sql!(text, catalog))
}
