//! Opens every file that a retained snapshot reads.

use super::Check;
use crate::bail;
use crate::error::{ErrorKind, Result};
use crate::format::DeletionVector;
use crate::format::footer::Tail;
use crate::lake::query::sql;
use crate::lake::{Lake, urls};
use crate::maintenance::run::{Run, sample};
use crate::store::Row;

const PAGE: i64 = 1000;
const NO_CHECKSUMS: &str = "CAST(NULL AS bigint), CAST(NULL AS bigint)";

/// A kind of file: its table, its key, the SQL for its two checksums, and what else `inspect` compares it with.
struct Kind {
    table: &'static str,
    key: &'static str,
    checksums: &'static str,
    counts: &'static str,
    inspect: fn(Run, &str, &Row) -> Result<()>,
}

const KINDS: [Kind; 2] = [
    Kind {
        table: "hog_data_file",
        key: "data_file_id",
        checksums: "(SELECT crc32 FROM hoglake_file_checksum c WHERE c.catalog_id = $1 AND c.data_file_id = f.data_file_id),
            (SELECT tail_checksum FROM hoglake_added_file a WHERE a.catalog_id = $1 AND a.data_file_id = f.data_file_id)",
        counts: "f.record_count",
        inspect: inspect_data,
    },
    Kind {
        table: "hog_delete_file",
        key: "delete_file_id",
        // It holds a checksum of its own, which decoding compares.
        checksums: NO_CHECKSUMS,
        counts: "f.delete_count,
            (SELECT record_count FROM hog_data_file d WHERE d.catalog_id = $1 AND d.data_file_id = f.data_file_id)",
        inspect: inspect_vector,
    },
];

pub fn check(run: Run) -> Result<Check> {
    let (lake, mut violations, mut samples) = (run.lake(), 0, Vec::new());
    for Kind { table, key, checksums, counts, inspect } in KINDS {
        // A lake that no writer has upgraded lacks these tables.
        let (checksums, not_dropped) = match lake.store().has_table("hoglake_file_checksum") {
            true => (
                checksums,
                "NOT EXISTS (SELECT 1 FROM hoglake_lost_file l WHERE l.catalog_id = $1 AND l.data_file_id = f.data_file_id)",
            ),
            false => (NO_CHECKSUMS, "TRUE"),
        };
        let text = format!(
            "SELECT f.{key}, f.path, f.file_size_bytes, {checksums}, {counts} FROM {table} f
             WHERE f.catalog_id = $1 AND f.{key} >= $2 AND {not_dropped} AND EXISTS (
                SELECT 1 FROM hog_catalog c JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = f.table_id
                WHERE c.catalog_id = $1 AND (f.end_snapshot IS NULL OR f.end_snapshot > c.earliest_snapshot_id)
                  AND (t.dropped_snapshot IS NULL OR t.dropped_snapshot > c.earliest_snapshot_id))
             ORDER BY f.{key} LIMIT $3"
        );
        let retained = |from: i64, limit: i64| lake.store().query(sql!(text.clone(), run.catalog(), from, limit));
        let mut next = Some(i64::MIN);
        while let Some(from) = next.take() {
            for row in &retained(from, PAGE)? {
                run.engine.check_interrupt()?;
                let (id, path) = (row.get::<i64>(0)?, lake.absolute_path(&row.get::<String>(1)?));
                next = id.checked_add(1);
                match inspect_size(lake, &path, row).and_then(|()| inspect(run, &path, row)) {
                    Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                    // It may have expired and been cleaned up since the page was read.
                    Err(cause) if retained(id, 1)?.column::<i64>(0)? == [id] => {
                        violations += 1;
                        sample(&mut samples, format!("{path}: {cause}").replace(&path, &urls::redact(&path)));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(Check::new("files", violations, samples))
}

fn inspect_size(lake: &Lake, path: &str, row: &Row) -> Result<()> {
    let expected: u64 = row.get(2)?;
    match lake.storage().size(path)? {
        None => bail!(Io, "it is missing"),
        Some(size) if size != expected => bail!(Io, "it has {size} bytes, and the catalog says {expected}"),
        Some(_) => Ok(()),
    }
}

fn inspect_checksum(run: Run, path: &str, row: &Row) -> Result<()> {
    let Some(expected) = row.get(3)? else { return Ok(()) };
    let engine = run.engine;
    run.lake().compare_checksum(path, row.get(2)?, expected, &|| engine.check_interrupt())
}

fn inspect_data(run: Run, path: &str, row: &Row) -> Result<()> {
    inspect_checksum(run, path, row)?;
    let Some((_, tail)) = run.lake().read_tail(path)? else { bail!(Io, "it is missing") };
    let (rows, expected) = (Tail(&tail).footer()?.row_count, row.get::<i64>(5)?);
    if rows != expected {
        bail!(Io, "it has {rows} rows, and the catalog says {expected}");
    }
    if row.get::<Option<u32>>(4)?.is_some_and(|expected| expected != Tail(&tail).checksum()) {
        bail!(Io, "it has been overwritten since it was added");
    }
    Ok(())
}

fn inspect_vector(run: Run, path: &str, row: &Row) -> Result<()> {
    DeletionVector::decode(&run.lake().storage().read(path)?)?.check(row.get(5)?, row.get(6)?)
}
