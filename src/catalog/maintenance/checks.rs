//! The format's rules, as queries that return one sentence for each violation, and what to compare the files with.

use super::expiry::VERSIONED;
use crate::catalog::files::{FileKind, join_inline};
use crate::catalog::handle::in_family;
use crate::catalog::offsets::SUPERSEDED as SUPERSEDED_OFFSETS;
use crate::catalog::record::{record, sql};
use crate::catalog::visibility::{FLOOR, kept_definition, pinned_file, retained_file, visible_at};
use crate::catalog::{Batch, Catalog, Query};
use crate::clock::{DAY, HOUR};
use crate::format::FileId;

#[derive(Debug, Default)]
pub struct Violations {
    pub count: u64,
    pub samples: Vec<String>,
}

/// Each check's name with its violations, of which up to `max_samples` are described.
pub fn all(catalog: Catalog, max_samples: usize) -> Query<Vec<(&'static str, Violations)>> {
    let check = |(name, queries): (&'static str, Vec<String>)| {
        let text = format!(
            "WITH violations (sample) AS ({}) SELECT sample, count(*) OVER () FROM violations
             ORDER BY sample LIMIT {max_samples}",
            queries.join(" UNION ALL ")
        );
        Query::all(sql!(text, catalog)).map(move |rows: Vec<(String, u64)>| {
            let count = rows.first().map_or(0, |(_, count)| *count);
            (name, Violations { count, samples: rows.into_iter().map(|(sample, _)| sample).collect() })
        })
    };
    Vec::from_iter(rules().into_iter().map(check)).into_query()
}

/// Evidence that rows are missing, as after a dump that was only partly restored.
pub fn sign_of_missing_rows(catalog: Catalog) -> Query<Option<String>> {
    Query::first(sql!(format!("{} LIMIT 1", missing_rows().join(" UNION ALL ")), catalog))
}

record! {
    pub struct RetainedFile in r {
        pub id: FileId,
        pub path: String,
        pub size: u64,
        /// For a deletion vector, that of its data file.
        pub record_count: i64,
        pub delete_count: i64,
        pub is_inline: bool,
        pub checksum: Option<u32>,
        pub tail_checksum: Option<u32>,
    }
}

/// The next files that a retained snapshot reads, by id. Those that `hog_drop_files` has dropped are left out.
pub fn retained_files(catalog: Catalog, kind: FileKind, from: FileId, limit: i64) -> Query<Vec<RetainedFile>> {
    let of_file = |column, table| {
        format!("(SELECT {column} FROM {table} x WHERE x.catalog_id = $1 AND x.data_file_id = f.data_file_id)")
    };
    let null = || "CAST(NULL AS bigint)".to_owned();
    let [rows, deleted, checksum, tail] = match kind {
        FileKind::Data => {
            let checksum = of_file("crc32", "hoglake_file_checksum");
            ["f.record_count".to_owned(), "0".to_owned(), checksum, of_file("tail_checksum", "hoglake_added_file")]
        }
        FileKind::Vector => [of_file("record_count", "hog_data_file"), "f.delete_count".to_owned(), null(), null()],
    };
    let (table, key) = kind.table();
    let text = format!(
        "SELECT {} FROM (
             SELECT f.{key} AS id, f.path, f.file_size_bytes AS size, {rows} AS record_count, {deleted} AS delete_count,
                    i.path IS NOT NULL AS is_inline, {checksum} AS checksum, {tail} AS tail_checksum
             FROM {table} f {} WHERE f.catalog_id = $1 AND f.{key} >= $2 AND NOT EXISTS {} AND {}
             ORDER BY f.{key} LIMIT $3
         ) AS r ORDER BY r.id",
        RetainedFile::COLUMNS,
        join_inline(catalog, "f"),
        of_file("1", "hoglake_lost_file"),
        retained_file("f", FLOOR)
    );
    Query::all(sql!(text, catalog, from, limit))
}

fn rules() -> Vec<(&'static str, Vec<String>)> {
    vec![
        ("row_id_tiling", row_id_tiling()),
        ("next_row_id", next_row_id()),
        ("delete_vectors", delete_vectors()),
        ("snapshot_density", snapshot_density()),
        ("visibility_bounds", visibility_bounds()),
        ("expiry_floor", expiry_floor()),
        ("orphans", orphans()),
        ("removal_queue", removal_queue()),
        ("offset_release", offset_release()),
        ("staging_tickets", staging_tickets()),
        ("upload_claims", upload_claims()),
        ("compaction_claims", compaction_claims()),
        ("pins", pins()),
    ]
}

fn missing_rows() -> Vec<String> {
    let without = |table: &str, condition: &str, fault: &str| {
        let condition = format!(
            "r.dropped_snapshot IS NULL AND {condition}
             AND NOT EXISTS (SELECT 1 FROM {table} v WHERE v.catalog_id = $1 AND v.table_id = r.table_id)"
        );
        rule("hog_table", &condition, &format!("table <r.table_id> {fault}, but has no row in {table}"))
    };
    let was_written = "EXISTS (SELECT 1 FROM hog_snapshot_change s WHERE s.catalog_id = $1 AND s.object_id = r.table_id
        AND s.kind = 'table_inserted_into' AND s.snapshot_id >= c.earliest_snapshot_id)
        AND NOT EXISTS (SELECT 1 FROM hoglake_purge p WHERE p.catalog_id = $1 AND p.table_id = r.table_id)";
    vec![
        rule(
            "hog_catalog",
            "r.next_table_id > 1 AND NOT EXISTS (SELECT 1 FROM hog_table t WHERE t.catalog_id = $1)
             AND NOT EXISTS (SELECT 1 FROM hoglake_branch b WHERE b.catalog_id = $1)",
            "tables were created, but hog_table is empty",
        ),
        without("hog_table_version", "TRUE", "exists"),
        without("hog_column", "TRUE", "exists"),
        without("hog_table_stats", "TRUE", "exists"),
        without("hog_data_file", was_written, "was written to"),
    ]
}

/// A query for the rows `r` of `source` that meet `condition`, with the catalog's own row as `c`.
/// In `sentence`, what stands between `<` and `>` is SQL.
fn rule(source: &str, condition: &str, sentence: &str) -> String {
    let sentence = sentence.replace('\'', "''").replace('<', "' || CAST(").replace('>', " AS text) || '");
    format!(
        "SELECT '{sentence}' FROM hog_catalog c CROSS JOIN {source} AS r
         WHERE c.catalog_id = $1 AND r.catalog_id = $1 AND ({condition})"
    )
}

/// Whether the time `column` is more than `micros` ago.
fn older(column: &str, micros: i64) -> String {
    format!("{column} < {{now}} - {{micros {micros}}}")
}

/// The lake or one of its branches has a file row for `r.path`.
fn is_registered() -> String {
    let in_table =
        |table| format!("EXISTS (SELECT 1 FROM {table} f WHERE f.catalog_id {} AND f.path = r.path)", in_family("$1"));
    format!("({} OR {})", in_table("hog_data_file"), in_table("hog_delete_file"))
}

/// The sum is taken as `numeric`, so that a damaged row cannot make it overflow. A restore registers a file again, so
/// the rows of one file count once, unless two of them are live.
fn row_id_tiling() -> Vec<String> {
    let ranges = "(SELECT catalog_id, table_id, data_file_id, row_id_start,
            max(CAST(row_id_start AS numeric) + record_count) OVER (PARTITION BY table_id ORDER BY row_id_start, data_file_id
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS taken_until
        FROM (SELECT catalog_id, table_id, min(data_file_id) AS data_file_id, row_id_start, record_count
              FROM hog_data_file WHERE catalog_id = $1 AND NOT explicit_row_ids AND record_count > 0
              GROUP BY catalog_id, table_id, path, row_id_start, record_count) AS distinct_files)";
    let repeated = "(SELECT catalog_id, table_id, max(data_file_id) AS data_file_id FROM hog_data_file
        WHERE catalog_id = $1 AND end_snapshot IS NULL AND record_count > 0
        GROUP BY catalog_id, table_id, path, row_id_start HAVING count(*) > 1)";
    vec![
        rule(
            ranges,
            "r.row_id_start < r.taken_until",
            "table <r.table_id>: file <r.data_file_id> starts at row id <r.row_id_start>, which overlaps another \
             file's row ids",
        ),
        rule(repeated, "TRUE", "table <r.table_id>: file <r.data_file_id> repeats the row ids of another live file"),
        rule("hog_data_file", "r.row_id_start < 0", "table <r.table_id>: file <r.data_file_id> has negative row ids"),
    ]
}

fn next_row_id() -> Vec<String> {
    let files = "(SELECT f.*, s.next_row_id FROM hog_data_file f
        JOIN hog_table_stats s ON s.catalog_id = f.catalog_id AND s.table_id = f.table_id WHERE f.record_count > 0)";
    vec![
        rule(
            files,
            "r.row_id_start > r.next_row_id - CASE WHEN r.explicit_row_ids THEN 1 ELSE r.record_count END",
            "table <r.table_id>: file <r.data_file_id> has row ids at or above the table's next row id, \
             <r.next_row_id>",
        ),
        rule(
            "hog_table",
            "r.dropped_snapshot IS NULL
             AND NOT EXISTS (SELECT 1 FROM hog_table_stats s WHERE s.catalog_id = $1 AND s.table_id = r.table_id)",
            "table <r.table_id> has no row in hog_table_stats",
        ),
    ]
}

fn delete_vectors() -> Vec<String> {
    let with_file = "(SELECT d.*, f.record_count, f.table_id AS file_table, f.begin_snapshot AS file_begin,
            f.end_snapshot AS file_end
        FROM hog_delete_file d LEFT JOIN hog_data_file f ON f.catalog_id = d.catalog_id AND f.data_file_id = d.data_file_id)";
    let with_previous =
        "(SELECT d.*, lag(delete_count) OVER line AS count_before, lag(end_snapshot) OVER line AS end_before
        FROM hog_delete_file d WHERE catalog_id = $1
        WINDOW line AS (PARTITION BY data_file_id ORDER BY begin_snapshot, delete_file_id))";
    let vector = |source, condition, fault: &str| {
        rule(source, condition, &format!("deletion vector <r.delete_file_id> of file <r.data_file_id> {fault}"))
    };
    vec![
        vector(with_file, "r.delete_count > r.record_count", "deletes <r.delete_count> of its <r.record_count> rows"),
        vector(
            with_file,
            "r.file_table IS NULL OR r.file_table <> r.table_id",
            "refers to a data file that is not in table <r.table_id>",
        ),
        vector(
            with_file,
            "r.begin_snapshot < r.file_begin OR r.end_snapshot > r.file_end OR r.end_snapshot IS NULL AND r.file_end IS NOT NULL",
            "is visible in snapshots where its data file is not",
        ),
        vector(
            with_previous,
            "r.delete_count < r.count_before",
            "shrinks from <r.count_before> rows to <r.delete_count>",
        ),
        vector(
            with_previous,
            "r.count_before IS NOT NULL AND (r.end_before IS NULL OR r.end_before > r.begin_snapshot)",
            "begins before the previous one ends",
        ),
    ]
}

fn snapshot_density() -> Vec<String> {
    let with_next = "(SELECT catalog_id, snapshot_id, lead(snapshot_id) OVER (ORDER BY snapshot_id) AS next_id
        FROM hog_snapshot WHERE catalog_id = $1)";
    let lacks =
        |id| format!("NOT EXISTS (SELECT 1 FROM hog_snapshot s WHERE s.catalog_id = $1 AND s.snapshot_id = {id})");
    vec![
        rule(
            with_next,
            "r.next_id - 1 > r.snapshot_id",
            "the snapshots between <r.snapshot_id> and <r.next_id> are missing",
        ),
        rule(
            "hog_snapshot",
            "r.snapshot_id > c.last_snapshot_id",
            "snapshot <r.snapshot_id> is newer than the latest snapshot that hog_catalog records",
        ),
        rule("hog_catalog", &lacks("r.last_snapshot_id"), "the latest snapshot, <r.last_snapshot_id>, is missing"),
        rule(
            "hog_catalog",
            &lacks("r.earliest_snapshot_id"),
            "the earliest retained snapshot, <r.earliest_snapshot_id>, is missing",
        ),
    ]
}

fn visibility_bounds() -> Vec<String> {
    let versioned =
        VERSIONED.into_iter().chain(["hog_partition_spec", "hog_data_file", "hog_delete_file"]).map(|table| {
            rule(
                table,
                "r.begin_snapshot < 0 OR r.begin_snapshot > c.last_snapshot_id OR r.end_snapshot > c.last_snapshot_id",
                &format!("{} begins or ends outside snapshots 0 to <c.last_snapshot_id>", describe(table)),
            )
        });
    let tables = rule(
        "hog_table",
        "r.created_snapshot > c.last_snapshot_id OR r.dropped_snapshot > c.last_snapshot_id
         OR r.dropped_snapshot < r.created_snapshot",
        "table <r.table_id> is created or dropped in an invalid snapshot",
    );
    let counters = [
        ("hog_data_file", "data_file_id", "next_file_id"),
        ("hog_delete_file", "delete_file_id", "next_file_id"),
        ("hog_table", "table_id", "next_table_id"),
        ("hog_view", "view_id", "next_view_id"),
        ("hog_namespace", "namespace_id", "next_namespace_id"),
    ];
    let counters = counters.map(|(table, id, next)| {
        rule(table, &format!("r.{id} >= c.{next}"), &format!("{id} <r.{id}> is in use, but {next} is <c.{next}>"))
    });
    versioned.chain([tables]).chain(counters).collect()
}

/// A row of a versioned table, as the subject of a sentence.
fn describe(table: &str) -> String {
    let owner = match table {
        "hog_view" => "view <r.view_id>",
        "hog_data_file" | "hog_delete_file" => "file <r.data_file_id>",
        _ => "table <r.table_id>",
    };
    format!("the {table} row of {owner} from snapshot <r.begin_snapshot>")
}

/// File rows are not checked: they are deleted in batches after the floor has moved. Nor are the consumer offsets of
/// materialized views, which recover by themselves.
fn expiry_floor() -> Vec<String> {
    let ended = VERSIONED.map(|table| {
        rule(
            table,
            &format!("r.end_snapshot <= c.earliest_snapshot_id AND NOT {}", kept_definition(table, "r")),
            &format!("{} should have been removed by snapshot expiry", describe(table)),
        )
    });
    let others = [
        rule(
            "hog_catalog",
            "r.earliest_snapshot_id NOT BETWEEN 0 AND r.last_snapshot_id",
            "the earliest retained snapshot, <r.earliest_snapshot_id>, is not between 0 and the latest snapshot",
        ),
        rule(
            "hog_snapshot",
            "r.snapshot_id < c.earliest_snapshot_id",
            "snapshot <r.snapshot_id> is older than the earliest retained snapshot",
        ),
        rule(
            "hog_consumer_offset",
            "c.consumer_floor AND r.committed_snapshot < c.earliest_snapshot_id AND r.consumer_id NOT LIKE 'hoglake:%'",
            "consumer <r.consumer_id> is at snapshot <r.committed_snapshot>, which has expired",
        ),
    ];
    ended.into_iter().chain(others).collect()
}

fn orphans() -> Vec<String> {
    let has = |table: &str, condition: &str| {
        format!("EXISTS (SELECT 1 FROM {table} v WHERE v.catalog_id = $1 AND v.table_id = r.table_id AND {condition})")
    };
    let definition = ["hog_table_version", "hog_column"].into_iter().flat_map(|table| {
        let open = has(table, "v.end_snapshot IS NULL");
        [
            rule(
                "hog_table",
                &format!("r.dropped_snapshot IS NOT NULL AND {open}"),
                &format!("dropped table <r.table_id> has an open row in {table}"),
            ),
            rule(
                "hog_table",
                &format!("r.dropped_snapshot IS NULL AND NOT {open}"),
                &format!("live table <r.table_id> has no open row in {table}"),
            ),
        ]
    });
    let files = rule(
        "hog_table",
        &format!(
            "{} AND {}",
            older("r.retirement_eligible_at", DAY),
            has("hog_data_file", &format!("NOT {}", pinned_file("v")))
        ),
        "dropped table <r.table_id> still has files, a day after its retirement began",
    );
    definition.chain([files]).collect()
}

fn removal_queue() -> Vec<String> {
    let condition = format!("r.drained_at IS NULL AND {}", is_registered());
    vec![rule("hog_file_removal", &condition, "<r.path> is queued for removal, but the catalog still references it")]
}

fn offset_release() -> Vec<String> {
    let offset = |condition: &str, fault: &str| {
        let subject = "the offset of consumer <r.consumer_id> in table <r.table_uuid>";
        rule("hog_consumer_offset", condition, &format!("{subject} {fault}"))
    };
    vec![
        offset(
            &format!("(r.consumer_id, r.table_uuid) IN ({SUPERSEDED_OFFSETS})"),
            "still exists, although the consumer has moved to the table that replaced it",
        ),
        offset("r.committed_snapshot > c.last_snapshot_id", "is newer than the latest snapshot"),
        offset(
            "NOT EXISTS (SELECT 1 FROM hog_table t WHERE t.catalog_id = $1 AND t.table_uuid = r.table_uuid)",
            "refers to an unknown table",
        ),
    ]
}

fn staging_tickets() -> Vec<String> {
    let condition =
        format!("r.reason = 'compaction_staging' AND r.drained_at IS NULL AND {}", older("r.scheduled_at", 6 * HOUR));
    vec![rule("hog_file_removal", &condition, "the staging ticket for <r.path> has been open for over 6 hours")]
}

fn upload_claims() -> Vec<String> {
    let queued = "EXISTS (SELECT 1 FROM hog_file_removal q WHERE q.catalog_id = $1 AND q.path = r.path AND q.drained_at IS NULL)";
    let claim = |condition: String, fault: &str| {
        rule("hog_upload", &condition, &format!("the upload claim on <r.path> {fault}"))
    };
    vec![
        claim(
            format!("r.state <> 'registered' AND {}", is_registered()),
            "is <r.state>, although the catalog references the file",
        ),
        claim(format!("r.state = 'active' AND {queued}"), "is active, although the file is queued for removal"),
        claim(format!("r.state = 'active' AND {}", older("r.expires_at", HOUR)), "expired over an hour ago"),
    ]
}

fn compaction_claims() -> Vec<String> {
    let sentence = "the compaction claim <r.group_key> on table <r.table_id> expired over an hour ago";
    vec![rule("hog_compaction_claim", &older("r.expires_at", HOUR), sentence)]
}

fn pins() -> Vec<String> {
    let version =
        |table| format!("SELECT 1 FROM {table} v WHERE v.catalog_id = $1 AND {}", visible_at("v", "r.snapshot_id"));
    let lacks_columns = format!(
        "r.table_id IS NULL AND EXISTS ({} AND NOT EXISTS (SELECT 1 FROM hog_column k
            WHERE k.catalog_id = $1 AND k.table_id = v.table_id AND {}))",
        version("hog_table_version"),
        visible_at("k", "r.snapshot_id")
    );
    let has_pin = |catalog: &str, condition: &str| {
        format!("EXISTS (SELECT 1 FROM hoglake_pin g WHERE g.catalog_id = {catalog} AND {condition})")
    };
    let of_fork = has_pin("r.parent_id", "g.kind = 'branch' AND g.name = r.name AND g.snapshot_id = r.fork_snapshot");
    vec![
        rule(
            "hoglake_pin",
            "r.snapshot_id NOT BETWEEN 0 AND c.last_snapshot_id",
            "the <r.kind> <r.name> is at snapshot <r.snapshot_id>, which does not exist",
        ),
        rule("hoglake_pin", &lacks_columns, "the <r.kind> <r.name> has lost the columns of a table"),
        rule(
            "hoglake_branch",
            &format!("r.name IS NOT NULL AND NOT {of_fork}"),
            "nothing keeps the snapshot where it forked",
        ),
        rule(
            "hoglake_branch",
            &format!("r.name IS NOT NULL AND NOT {}", has_pin("$1", "g.kind = 'base'")),
            "nothing keeps the snapshot that its next merge starts from",
        ),
    ]
}
