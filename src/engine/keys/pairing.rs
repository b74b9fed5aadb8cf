//! Finding the rows that two sets of files have in common, by row id.

use super::ranking::add_positions;
use super::staging::stage;
use crate::engine::Session;
use crate::engine::sql::{FILE, POSITION, ROW_ID};
use crate::error::Result;
use crate::format::{ColType, Field};
use crate::lake::{Pairing, RowSet, Scan, Values};

const PAIRS: &str = "temp.main.hoglake_pairs";
/// What a row takes in the join's hash table, which may take a quarter of the memory limit.
const ROW_BYTES: u64 = 4 * 80;

/// See [`crate::lake::KeyEngine::pair_rows`].
pub fn pair_rows(session: &mut dyn Session, left: Scan, right: Scan, pairing: Pairing) -> Result<(RowSet, RowSet)> {
    // A hash of the values could collide, and `=` would follow a collation. The text of a list quotes its items.
    let as_text = |(index, column): (usize, &Field)| match column.ty {
        ColType::Variant => format!("c{index}::VARCHAR, variant_typeof(c{index})"),
        // DuckDB's Parquet writer takes the two zeros of a float for one, so compaction may change the sign.
        _ if column.walk().any(|it| it.ty.is_float()) && !column.walk().any(|it| it.ty.is_bytes()) => {
            format!(r"regexp_replace(c{index}::VARCHAR, '-0\.0\b', '0.0', 'g')")
        }
        _ => format!("c{index}::VARCHAR"),
    };
    let (Pairing { ids_below, values }, columns) = (pairing, left.table().columns.iter().enumerate());
    let (compared, operator) = match values {
        Values::Any => (0..0, "="),
        Values::Differ => (0..usize::MAX, "<>"),
        Values::DifferIn(column) => (column..column + 1, "<>"),
        Values::EqualIn(column) => (column..column + 1, "="),
    };
    let texts = Vec::from_iter(columns.filter(|(index, _)| compared.contains(index)).map(as_text)).join(", ");
    let digest = if texts.is_empty() { "0".to_owned() } else { format!("md5_number([{texts}]::VARCHAR)") };

    let limit = left.lake().storage().memory_limit();
    let rows = left.row_count()?.min(right.row_count()?).unsigned_abs();
    let slices = rows.saturating_mul(ROW_BYTES).div_ceil(limit.max(1)).max(1);
    let (left, right, mut found) = (stage(session, left)?, stage(session, right)?, (RowSet::new(), RowSet::new()));
    for slice in 0..slices {
        let side = |rows| {
            format!(
                "SELECT {ROW_ID} AS id, {FILE} AS file, {POSITION} AS pos, {digest} AS digest FROM {rows}
                 WHERE {ROW_ID} % {slices} = {slice} AND {ROW_ID} + 0 < {ids_below}"
            )
        };
        session.execute(&format!(
            "CREATE OR REPLACE TEMP TABLE {PAIRS} AS SELECT l.file AS left_file, l.pos AS left_pos, r.file, r.pos
             FROM ({}) AS l JOIN ({}) AS r ON l.id = r.id WHERE l.digest {operator} r.digest",
            side(&left),
            side(&right)
        ))?;
        add_positions(session, &format!("SELECT left_file AS file, left_pos AS pos FROM {PAIRS}"), &mut found.0)?;
        add_positions(session, &format!("SELECT file, pos FROM {PAIRS}"), &mut found.1)?;
    }
    Ok(found)
}
