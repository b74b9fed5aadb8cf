//! Last write wins: which rows of a keyed table are superseded duplicates ("losers"), and which files are known to have
//! none.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::sql::{FILE, POSITION, ROW_ID, quote};
use crate::engine::{Attached, Engine, Row, Session, Staged, Value};
use crate::error::Result;
use crate::format::{ColType, DeletionVector, Field, FieldId, FileId, TableDef, parse_size};
use crate::lake::{Scan, ScanFile, failpoint};
use crate::{bail, error};

/// Losers come back as bitmaps of this many positions, so that millions of them are few rows.
const BLOCK: u64 = 4096;
const STAGED: &str = "temp.main.hoglake_dedup";

pub(super) type Losers = BTreeMap<FileId, DeletionVector>;

/// The expressions that rank a table's rows, over columns that are named by position: names may differ only in case.
struct Ranking {
    aliases: Vec<String>,
    keys: Vec<String>,
    order: Option<String>,
}

impl Ranking {
    fn new(table: &TableDef, columns: &[&Field]) -> Result<Self> {
        let options = table.options();
        let aliases: Vec<_> = (0..columns.len()).map(|index| format!("c{index}")).collect();
        let expression = |id: FieldId| {
            let lineage = table.lineage(id)?;
            let mut sql = aliases.get(columns.iter().position(|column| column.id == lineage[0].id)?)?.clone();
            for pair in lineage.windows(2) {
                let member = pair[0].children.iter().position(|child| child.id == pair[1].id)?;
                sql = format!("struct_extract_at({sql}, {})", member + 1);
            }
            // Under a `default_collation` such as nocase, different keys would compare equal.
            Some(if is_text(lineage.last()?) { format!("{sql} COLLATE \"binary\"") } else { sql })
        };
        let expression =
            |id| expression(id).ok_or_else(|| error!(Binder, "\"{}\" is missing a dedup column", table.name));
        let keys = options.dedup_key.iter().copied().map(expression).collect::<Result<_>>()?;
        Ok(Self { keys, order: options.dedup_order.map(expression).transpose()?, aliases })
    }
}

/// SQL for a row's rank among the rows with its key. The winner has 1.
fn place(keys: &[String], order: Option<&str>, row_id: &str) -> String {
    let order = order.map(|order| format!("{order} DESC NULLS LAST, ")).unwrap_or_default();
    format!("row_number() OVER (PARTITION BY {} ORDER BY {order}{row_id} DESC)", keys.join(", "))
}

/// A query for the winners among the rows of `source`, a scan of the keyed `table`. DuckDB moves a filter below a
/// window only if it is on the window's partition columns, which is the only kind that is safe here.
pub fn winners_query(table: &TableDef, source: &str) -> Result<String> {
    let columns: Vec<_> = table.columns.iter().filter(|column| !column.hidden).collect();
    let Ranking { aliases, keys, order } = Ranking::new(table, &columns)?;
    let named = aliases.iter().zip(columns).map(|(alias, column)| format!("{alias} AS {}", quote(&column.name)));
    let (named, aliases) = (named.collect::<Vec<_>>().join(", "), aliases.join(", "));
    let place = place(&keys, order.as_deref(), ROW_ID);
    Ok(format!("SELECT {named} FROM (SELECT * FROM {source} AS r({aliases}) QUALIFY {place} = 1)"))
}

/// The rows that lose to another row of `fresh` or `deduped`. No two rows of `deduped` may share a key.
///
/// The deciding columns are first copied to a temp table, as the scan normalized them, so that no rewrite of the plan
/// can rank on what a file stores. The table spills like any other, and is dropped with the session.
pub(super) fn losers(
    engine: &dyn Engine,
    lake: &Attached,
    table: &Arc<TableDef>,
    (fresh, deduped): (Vec<ScanFile>, Vec<ScanFile>),
    progress: impl Fn(f64, f64),
) -> Result<Losers> {
    let Ranking { aliases, keys, order } = Ranking::new(table, &Vec::from_iter(&table.columns))?;
    let key_names: Vec<_> = (0..keys.len()).map(|index| format!("k{index}")).collect();
    let mut deciding: Vec<_> = keys.iter().zip(&key_names).map(|(key, name)| format!("{key} AS {name}")).collect();
    deciding.extend(order.as_ref().map(|order| format!("{order} AS ordering")));
    let select = format!("SELECT {}, {ROW_ID} AS id, {FILE} AS file, {POSITION} AS pos", deciding.join(", "));

    let mut session = engine.pin(lake)?;
    let rows = |files: &[ScanFile]| files.iter().map(ScanFile::row_count).fold(0, i64::saturating_add);
    let (fresh_rows, deduped_rows) = (rows(&fresh), rows(&deduped));
    let mut rows_of = |files| -> Result<String> {
        let source = session.stage(Staged::Rows(Scan::of_files(lake.lake().clone(), table.clone(), files)))?;
        Ok(format!("{select} FROM {source} AS r({})", aliases.join(", ")))
    };
    let (fresh, mut deduped) = (rows_of(fresh)?, rows_of(deduped)?);
    progress(0.0, 0.3);
    session.execute(&format!("CREATE TEMP TABLE {STAGED} AS {fresh}"))?;
    if deduped_rows > fresh_rows.saturating_mul(4) {
        // In a large partition that has no duplicates, only the rows whose key also occurs in a new file are compared.
        let same: Vec<_> =
            key_names.iter().map(|key| format!("earlier.{key} IS NOT DISTINCT FROM fresh.{key}")).collect();
        deduped = format!("FROM ({deduped}) AS earlier SEMI JOIN {STAGED} AS fresh ON {}", same.join(" AND "));
    }
    if deduped_rows > 0 {
        progress(0.3, 0.2);
        session.execute(&format!("INSERT INTO {STAGED} {deduped}"))?;
    }
    failpoint::hit("compaction.after_staging")?;

    let place = place(&key_names, order.map(|_| "ordering"), "id");
    let (slices, mut losers) = (count_slices(&mut *session, table)?, Losers::new());
    for slice in 0..slices {
        progress(0.5 + 0.5 * slice as f64 / slices as f64, 0.5 / slices as f64);
        let filter =
            if slices > 1 { format!("hash({}) % {slices} = {slice}", key_names.join(", ")) } else { "true".into() };
        let blocks = format!(
            "SELECT file, pos // {BLOCK} AS block, CAST(bitstring_agg(pos % {BLOCK}, 0, {}) AS BLOB) \
             FROM (SELECT file, pos FROM {STAGED} WHERE {filter} QUALIFY {place} > 1) GROUP BY file, block",
            BLOCK - 1
        );
        add_blocks(&mut losers, session.query(&blocks, &[])?)?;
    }
    Ok(losers)
}

/// Into how many parts to split the staged keys. A window spills, but keeps a block of each sorted run in memory, so
/// it still fails on input that is many times the memory limit.
fn count_slices(session: &mut dyn Session, table: &TableDef) -> Result<u64> {
    let key = table.options().dedup_key;
    let widths = key.iter().enumerate().map(|(index, id)| match table.field(*id) {
        Some(field) if is_text(field) => format!("16 + coalesce(strlen(k{index}), 0)"),
        Some(field) if field.ty == ColType::Binary => format!("16 + coalesce(octet_length(k{index}), 0)"),
        _ => "16".to_owned(),
    });
    let width = widths.collect::<Vec<_>>().join(" + ");
    let sizes =
        session.query(&format!("SELECT sum(32 + {width}), current_setting('memory_limit') FROM {STAGED}"), &[])?;
    Ok(match sizes.first().map(Vec::as_slice) {
        Some([Value::Int(bytes), Value::Text(limit)]) => {
            parse_size(limit).map_or(1, |limit| bytes.unsigned_abs().div_ceil(limit.saturating_mul(2).max(1)).max(1))
        }
        _ => 1,
    })
}

fn is_text(field: &Field) -> bool {
    matches!(field.ty, ColType::String | ColType::Json) && field.declared.is_none()
}

fn add_blocks(losers: &mut Losers, rows: Vec<Row>) -> Result<()> {
    for row in rows {
        let [Value::Int(file), Value::Int(block), Value::Bytes(bits)] = row.as_slice() else {
            bail!(
                Io,
                "internal error in hoglake; please report it: the deduplication query returned an unexpected result"
            );
        };
        let bytes = (block.unsigned_abs() * BLOCK..).step_by(8).zip(bits).filter(|(_, byte)| **byte != 0);
        let positions = bytes
            .flat_map(|(first, byte)| (0..8).filter(move |bit| byte & (0x80 >> bit) != 0).map(move |bit| first + bit));
        losers.entry(FileId(*file)).or_default().extend(positions);
    }
    Ok(())
}

/// What a dedup of `table` guarantees: under which key, and within which partitions, rows are distinct. `None` if it
/// has no key.
pub(super) fn rule(table: &TableDef) -> Option<String> {
    let mut key = table.options().dedup_key;
    key.sort_unstable();
    let key: Vec<_> = key.iter().map(ToString::to_string).collect();
    let spec = table.partition.as_ref().map_or_else(|| "none".to_owned(), |spec| spec.id.to_string());
    (!key.is_empty()).then(|| format!("key={} spec={spec}", key.join(",")))
}
