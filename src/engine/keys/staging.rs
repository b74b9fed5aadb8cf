//! A temp table with the keys of some rows.
//!
//! Keys are copied as the scan normalized them, so that no rewrite of a plan can compare what a file stores. The table
//! spills like any other, and is dropped with the session.

use crate::engine::{Session, Staged, Value};
use crate::error;
use crate::error::{Error, Result};
use crate::format::{ColType, Declared, Field, FieldId, TableDef, parse_size};
use crate::lake::Scan;

pub const STAGED: &str = "temp.main.hoglake_keys";

/// The table has the columns `k0`, `k1` and so on, and then those that it was asked for.
pub struct StagedKeys<'a> {
    pub session: &'a mut dyn Session,
    pub rows: u64,
    /// The key's columns as a list.
    pub key: String,
    /// Whether the key is one number, time or the like.
    pub is_number: bool,
    select: String,
    same_key: String,
    /// About how many bytes one row takes in a sort, and how many all may take.
    row_bytes: u64,
    memory_limit: u64,
}

impl<'a> StagedKeys<'a> {
    /// `more` are further entries of the select list.
    pub fn create(session: &'a mut dyn Session, rows: Scan, key: &[FieldId], more: &[String]) -> Result<Self> {
        let table = rows.table().clone();
        let names: Vec<_> = (0..key.len()).map(|index| format!("k{index}")).collect();
        let keys = key.iter().zip(&names).map(|(id, name)| Ok(format!("{} AS {name}", value_of(&table, *id)?)));
        let select = [keys.collect::<Result<Vec<_>>>()?, more.to_vec()].concat().join(", ");
        let source = stage(session, rows)?;
        session.execute(&format!("CREATE TEMP TABLE {STAGED} AS SELECT {select} FROM {source}"))?;

        let fields: Vec<_> = key.iter().filter_map(|id| table.field(*id)).zip(&names).collect();
        let width = |(field, name): &(&Field, &String)| match field.ty {
            _ if is_text(field) => format!("16 + coalesce(strlen({name}), 0)"),
            ColType::Binary if field.declared.is_none() => format!("16 + coalesce(octet_length({name}), 0)"),
            _ => "16".to_owned(),
        };
        let facts = format!(
            "SELECT current_setting('memory_limit'), count(*), coalesce(avg(48 + {}), 0)::BIGINT, {} FROM {STAGED}",
            Vec::from_iter(fields.iter().map(width)).join(" + "),
            Vec::from_iter(names.iter().map(|name| format!("count({name})"))).join(", ")
        );
        let facts = session.query(&facts, &[])?.concat();
        let [Value::Text(limit), Value::Int(count), Value::Int(width), present @ ..] = facts.as_slice() else {
            return Err(unexpected_result());
        };
        // Only `=` passes filters to the scan. Parquet's Bloom filters tell the two zeros of a float apart.
        let test = |((field, name), present): (&(&Field, &String), &Value)| {
            let is_plain = present.as_int() == Some(*count) && !field.ty.is_float();
            format!("other.{name} {} staged.{name}", if is_plain { "=" } else { "IS NOT DISTINCT FROM" })
        };
        Ok(Self {
            same_key: Vec::from_iter(fields.iter().zip(present).map(test)).join(" AND "),
            memory_limit: parse_size(limit).unwrap_or(u64::MAX),
            row_bytes: width.unsigned_abs(),
            rows: count.unsigned_abs(),
            is_number: matches!(fields[..], [(field, _)] if !field.ty.is_bytes()),
            key: names.join(", "),
            session,
            select,
        })
    }

    /// Queries with the staged table's columns, which together have those of `rows` that have a staged key. There are
    /// several if a hash table of all the keys would take much of the memory limit, as a join then may fail to spill.
    pub fn matching(&mut self, rows: Scan) -> Result<Vec<String>> {
        if rows.file_count()? == 0 {
            return Ok(Vec::new());
        }
        let (source, Self { select, same_key, .. }) = (stage(self.session, rows)?, &self);
        // DuckDB gives the scan a Bloom filter of the staged keys only if it takes them for filtered.
        let join = |slice| {
            format!(
                "FROM (FROM (SELECT {select} FROM {source}) WHERE {slice}) AS other \
                 SEMI JOIN (FROM {STAGED} WHERE {slice} AND hash(k0) % 1 = 0) AS staged ON {same_key}"
            )
        };
        Ok(self.slices(self.memory_limit / 4 / self.row_bytes.max(1)).into_iter().map(join).collect())
    }

    pub fn add_matching(&mut self, rows: Scan) -> Result<()> {
        for matching in self.matching(rows)? {
            let added = self.session.query(&format!("INSERT INTO {STAGED} {matching}"), &[])?;
            self.rows += added.concat().iter().filter_map(Value::as_int).sum::<i64>().unsigned_abs();
        }
        Ok(())
    }

    /// Conditions that split the staged keys into parts of at most about `max_rows`. A window spills, but keeps a block
    /// of each sorted run in memory, so it still fails on input that is many times the memory limit.
    pub fn slices(&self, max_rows: u64) -> Vec<String> {
        let by_size = self.rows.saturating_mul(self.row_bytes).div_ceil(self.memory_limit.saturating_mul(2).max(1));
        match by_size.max(self.rows.div_ceil(max_rows.max(1))) {
            0 | 1 => vec!["true".to_owned()],
            count => (0..count).map(|slice| format!("hash({}) % {count} = {slice}", self.key)).collect(),
        }
    }

    pub fn memory_limit(&self) -> u64 {
        self.memory_limit
    }
}

/// The columns are named by position, as their names may differ only in case.
pub fn stage(session: &mut dyn Session, rows: Scan) -> Result<String> {
    let aliases = Vec::from_iter((0..rows.table().columns.len()).map(|index| format!("c{index}"))).join(", ");
    Ok(format!("{} AS r({aliases})", session.stage(Staged::Rows(rows))?))
}

/// SQL for a field of a staged row.
pub fn value_of(table: &TableDef, id: FieldId) -> Result<String> {
    let expression = || {
        let lineage = table.lineage(id)?;
        let mut sql = format!("c{}", table.columns.iter().position(|column| column.id == lineage[0].id)?);
        for pair in lineage.windows(2) {
            let member = pair[0].children.iter().position(|child| child.id == pair[1].id)?;
            sql = format!("struct_extract_at({sql}, {})", member + 1);
        }
        // Under a collation such as nocase, different keys would compare equal.
        Some(if is_text(lineage.last()?) { format!("{sql}::VARCHAR COLLATE \"binary\"") } else { sql })
    };
    expression().ok_or_else(|| error!(Binder, "\"{}\" is missing a column of its key", table.name))
}

fn is_text(field: &Field) -> bool {
    matches!(field.ty, ColType::String | ColType::Json) && matches!(field.declared, None | Some(Declared::Collated(_)))
}

pub fn unexpected_result() -> Error {
    error!(Io, "internal error in hoglake; please report it: a query on keys returned an unexpected result")
}
