//! Last write wins: ranking the rows of a dedup table that have the same key.

use super::staging::{STAGED, StagedKeys, unexpected_result, value_of};
use crate::engine::sql::{CHANGE, FILE, POSITION, ROW_ID, SNAPSHOT};
use crate::engine::{Session, Value};
use crate::error;
use crate::error::Result;
use crate::format::{DedupRule, FileId, SnapshotId, TableDef};
use crate::lake::{RankedRow, RowSet, Scan, failpoint};

/// Positions come back as bitmaps of this many, so that millions of them are few rows.
const BLOCK: u64 = 4096;
/// From this many rows on, it pays to find the keys that repeat before sorting, if there is memory for both at once.
/// A single number sorts too quickly for that.
const MANY_ROWS: u64 = 1 << 20;
const ROOMY_BYTES_PER_ROW: u64 = 128;
/// How much memory one row of [`rank_by_key`] takes on its way out of the engine, with room to spare.
const RANKED_ROW_BYTES: u64 = 512;

/// Is told the share of the work that is done, and the share of the next statement.
type Progress<'a> = &'a dyn Fn(f64, f64);

fn rule_of(table: &TableDef) -> Result<DedupRule> {
    table.dedup().ok_or_else(|| error!(Binder, "\"{}\" has no dedup_key", table.name))
}

/// Stages the keys of `rows` with their places and `more`. Returns the columns that rank them too.
fn stage<'a>(session: &'a mut dyn Session, rows: Scan, mut more: Vec<String>) -> Result<(StagedKeys<'a>, Vec<String>)> {
    let (rule, mut ranks) = (rule_of(rows.table())?, Vec::new());
    for value in rule.order.iter().map(|id| value_of(rows.table(), *id)).chain([Ok(ROW_ID.to_owned())]) {
        ranks.push(format!("r{}", ranks.len()));
        more.push(format!("{} AS r{}", value?, ranks.len() - 1));
    }
    more.extend(places());
    Ok((StagedKeys::create(session, rows, &rule.key, &more)?, ranks))
}

fn places() -> [String; 2] {
    [format!("{FILE} AS file"), format!("{POSITION} AS pos")]
}

fn sorted(columns: &[String], direction: &str) -> String {
    Vec::from_iter(columns.iter().map(|column| format!("{column} {direction}"))).join(", ")
}

/// The rows that lose to another row of `fresh` or `distinct`. No two rows of `distinct` may share a key.
pub fn losers(session: &mut dyn Session, fresh: Scan, distinct: Scan, progress: Progress) -> Result<RowSet> {
    progress(0.0, 0.3);
    let (mut staged, ranks) = stage(session, fresh, Vec::new())?;
    progress(0.3, 0.2);
    staged.add_matching(distinct)?;
    failpoint::hit("compaction.after_staging")?;

    let (key, slices, mut losers) = (staged.key.clone(), staged.slices(u64::MAX), RowSet::new());
    let place = format!("row_number() OVER (PARTITION BY {key} ORDER BY {})", sorted(&ranks, "DESC NULLS LAST"));
    for (done, slice) in slices.iter().enumerate() {
        progress(0.5 + 0.5 * done as f64 / slices.len() as f64, 0.5 / slices.len() as f64);
        let mut filter = slice.clone();
        if !staged.is_number && (MANY_ROWS..staged.memory_limit() / ROOMY_BYTES_PER_ROW).contains(&staged.rows) {
            let repeated = format!("SELECT hash({key}) FROM {STAGED} WHERE {slice} GROUP BY 1 HAVING count(*) > 1");
            filter += &format!(" AND hash({key}) IN ({repeated})");
        }
        let rows = format!("SELECT file, pos FROM {STAGED} WHERE {filter} QUALIFY {place} > 1");
        add_positions(staged.session, &rows, &mut losers)?;
    }
    Ok(losers)
}

pub fn sharing_keys(session: &mut dyn Session, rows: Scan, others: Scan) -> Result<RowSet> {
    let (key, mut found) = (rule_of(rows.table())?.key, RowSet::new());
    for matching in StagedKeys::create(session, others, &key, &places())?.matching(rows)? {
        add_positions(session, &matching, &mut found)?;
    }
    Ok(found)
}

pub fn rank_by_key(
    session: &mut dyn Session,
    changed: Scan,
    others: Scan,
    each_key: &mut dyn FnMut(&[RankedRow]),
) -> Result<()> {
    let change = format!("CASE WHEN {CHANGE} IS NULL THEN -1 ELSE 2 * {SNAPSHOT} + ({CHANGE} = 'delete')::INTEGER END");
    let (mut staged, ranks) = stage(session, changed, vec![format!("{change} AS change")])?;
    staged.add_matching(others)?;
    let row_id = ranks.last().cloned().unwrap_or_default();
    let (key, ranks) = (staged.key.clone(), sorted(&ranks, "ASC NULLS FIRST"));
    for slice in staged.slices(staged.memory_limit() / RANKED_ROW_BYTES) {
        let query = format!(
            "SELECT dense_rank() OVER (ORDER BY {key}), dense_rank() OVER (ORDER BY {key}, {ranks}), {row_id}, \
             file, pos, change FROM {STAGED} WHERE {slice}"
        );
        let mut numbers = staged.session.query_integers(&query)?;
        let rows = numbers.as_chunks_mut::<6>().0;
        rows.sort_unstable();
        let to_row = |&[_, rank, row_id, file, position, change]: &[i64; 6]| RankedRow {
            rank,
            row_id,
            file: FileId(file),
            position: position.unsigned_abs(),
            change: (change >= 0).then_some((SnapshotId(change / 2), change % 2 == 1)),
        };
        rows.chunk_by(|a, b| a[0] == b[0]).for_each(|rows| each_key(&Vec::from_iter(rows.iter().map(to_row))));
    }
    Ok(())
}

/// `rows` is a query with the columns `file` and `pos`.
pub fn add_positions(session: &mut dyn Session, rows: &str, found: &mut RowSet) -> Result<()> {
    let blocks = format!(
        "SELECT file, pos // {BLOCK} AS block, CAST(bitstring_agg(pos % {BLOCK}, 0, {}) AS BLOB) \
         FROM ({rows}) GROUP BY file, block",
        BLOCK - 1
    );
    for row in session.query(&blocks, &[])? {
        let [Value::Int(file), Value::Int(block), Value::Bytes(bits)] = row.as_slice() else {
            return Err(unexpected_result());
        };
        let bytes = (block.unsigned_abs() * BLOCK..).step_by(8).zip(bits).filter(|(_, byte)| **byte != 0);
        let positions = bytes
            .flat_map(|(first, byte)| (0..8).filter(move |bit| byte & (0x80 >> bit) != 0).map(move |bit| first + bit));
        found.entry(FileId(*file)).or_default().extend(positions);
    }
    Ok(())
}
