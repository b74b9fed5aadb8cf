//! The `partition` argument: which partitions of a table a run is limited to.

use crate::engine::{Engine, TableRef, Value};
use crate::error::{ErrorKind, Result};
use crate::format::{PartitionField, TableDef};
use crate::lake::Partition;
use crate::{bail, error};

/// Values for some or all terms of the live partition spec.
#[derive(Debug, Clone)]
pub struct PartitionFilter(Vec<(PartitionField, Option<String>)>);

impl PartitionFilter {
    /// `text` is a map as listings show one, or terms such as `day(ts)=2024-02-29/host=a`.
    pub fn parse(engine: &dyn Engine, table: &TableRef, text: &str) -> Result<Self> {
        let def = &table.def;
        let Some(spec) = &def.partition else {
            bail!(Binder, "table \"{}\" is not partitioned; leave out 'partition'", def.name);
        };
        let pairs = if text.starts_with('{') { map_entries(engine, table, text)? } else { terms(text) };
        let malformed = || {
            let example: Vec<_> = spec.fields.iter().map(|field| format!("{}=...", label(def, field))).collect();
            error!(Binder, "invalid partition '{text}' for \"{}\"; write it as '{}'", def.name, example.join("/"))
        };
        let resolve = |(term, value): (String, Option<String>)| {
            let field = spec.fields.iter().find(|field| bare(&label(def, field)) == bare(&term));
            Ok((*field.ok_or_else(malformed)?, value))
        };
        pairs.ok_or_else(malformed)?.into_iter().map(resolve).collect::<Result<_>>().map(Self)
    }

    /// Whether a file can hold rows of the chosen partitions. One of an older spec can, unless it shares a term.
    pub(super) fn admits(&self, partition: Option<&Partition>) -> bool {
        let Some(partition) = partition else { return true };
        let agrees = |(field, stored): (&PartitionField, &Option<String>)| {
            let shown = stored.as_deref().map(|stored| field.transform.show(stored));
            self.0.iter().all(|(term, wanted)| term != field || wanted == stored || *wanted == shown)
        };
        partition.spec.fields.iter().zip(&partition.values).all(agrees)
    }
}

type Pairs = Vec<(String, Option<String>)>;

fn label(table: &TableDef, field: &PartitionField) -> String {
    field.transform.to_sql(table.label_of(field.source))
}

fn bare(term: &str) -> String {
    term.replace([' ', '"'], "").to_ascii_lowercase()
}

fn terms(text: &str) -> Option<Pairs> {
    let pair = |term: &str| {
        let (name, value) = term.split_once('=')?;
        Some((name.to_owned(), (value != "NULL").then(|| value.to_owned())))
    };
    text.split('/').map(pair).collect()
}

fn map_entries(engine: &dyn Engine, table: &TableRef, text: &str) -> Result<Option<Pairs>> {
    let query = "SELECT unnest(map_entries(CAST($map AS MAP(VARCHAR, VARCHAR))), recursive := true)";
    let rows = match engine.pin(&table.lake)?.query(query, &[("map", text.into())]) {
        Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
        result => result.ok(),
    };
    let pair = |row: Vec<Value>| Some((row.first()?.as_text()?.to_owned(), row.get(1)?.as_text().map(str::to_owned)));
    Ok(rows.and_then(|rows| rows.into_iter().map(pair).collect()))
}
