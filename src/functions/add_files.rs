//! `hog_add_files`.

use super::listings::{PARTITION, partition_value};
use super::{Bound, Call, Function};
use crate::derived::materialized::storage;
use crate::engine::sql::{FILE, quote};
use crate::engine::{Engine, Staged, TableRef, Value};
use crate::error::Result;
use crate::format::{ColType, Field, Predicate};
use crate::lake::{AddedFile, Scan};
use crate::{bail, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_add_files",
    description: "Adds existing Parquet files to a table without copying them, all or none.",
    example: "CALL hog_add_files('lake.events', 'exports/*.parquet')",
    signatures: &[&[("name", "VARCHAR"), ("files", "VARCHAR")], &[("name", "VARCHAR"), ("files", "VARCHAR[]")]],
    named: &[("defer_stats", "BOOLEAN")],
    bind: add_files,
}];

fn add_files(call: &Call) -> Result<Bound> {
    let table = call.table()?;
    storage::refuse_direct_write(&table.def)?;
    let patterns = match call.value("files") {
        Value::List(items) => items.iter().map(|item| item.as_text().map(str::to_owned)).collect(),
        one => one.as_text().map(|pattern| vec![pattern.to_owned()]),
    };
    let Some(patterns) = patterns else { bail!(Binder, "hog_add_files needs paths or globs, not NULL") };
    let defer_stats = call.flag("defer_stats", false);
    let columns = &[
        ("path", "VARCHAR"),
        ("record_count", "BIGINT"),
        ("file_size_bytes", "BIGINT"),
        ("partition", PARTITION),
        ("stats_state", "VARCHAR"),
    ];
    Ok(Bound::action(&table.lake.clone(), columns, move |engine| {
        let added = table.lake.txn.add_files(&table.def, &expand(engine, &patterns)?, defer_stats)?;
        check_values(engine, &table, &added)?;
        let to_row = |file: AddedFile| {
            let partition = partition_value(&table.def, file.partition.as_deref());
            row![file.path, file.record_count, file.size, partition, file.stats_state.name()]
        };
        Ok(added.into_iter().map(to_row).collect())
    }))
}

/// The paths in list order, each glob's by name.
fn expand(engine: &dyn Engine, patterns: &[String]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for pattern in patterns {
        if !pattern.contains(['*', '?', '[']) {
            paths.push(pattern.clone());
            continue;
        }
        let mut matches: Vec<_> = engine.storage().glob(pattern)?.into_iter().map(|file| file.path).collect();
        if matches.is_empty() {
            bail!(Io, "no file matches {pattern}");
        }
        matches.sort_unstable();
        paths.extend(matches);
    }
    Ok(paths)
}

/// Reads the columns whose rules the footers could not prove. A value of the wrong shape fails the read itself.
pub(super) fn check_values(engine: &dyn Engine, table: &TableRef, added: &[AddedFile]) -> Result<()> {
    let mut session = None;
    for column in &table.def.columns {
        let in_doubt = |file: &&AddedFile| column.walk().any(|field| file.unproven.contains(&field.id));
        let doubted: Vec<_> = added.iter().filter(in_doubt).collect();
        if doubted.is_empty() {
            continue;
        }
        let mut files = table.lake.txn.pending_appends(&table.def).files(&Predicate::True)?;
        files.retain(|file| doubted.iter().any(|doubted| doubted.id == file.id));
        let session = match &mut session {
            Some(session) => session,
            none => none.insert(engine.pin(&table.lake)?),
        };
        let rows = session.stage(Staged::Rows(Scan::of_files(table.lake.lake().clone(), table.def.clone(), files)))?;
        let name = quote(&column.name);
        let query =
            format!("SELECT min({FILE}) FILTER (WHERE {}), count({name}) FROM {rows}", breaks_rule(&name, column));
        let culprit = session.query(&query, &[])?.first().and_then(|row| row.first()?.as_int());
        if let Some(file) = doubted.iter().find(|file| Some(file.id.0) == culprit) {
            bail!(
                Constraint,
                "cannot add {} to table \"{}\": column {} holds a NULL where it is NOT NULL, or malformed JSON",
                file.path,
                table.def.name,
                column.name
            );
        }
    }
    Ok(())
}

/// SQL that is true if `value`, of the type of `field`, lacks something required or is malformed JSON.
fn breaks_rule(value: &str, field: &Field) -> String {
    let any_item = |list: String, item: &Field| {
        let variable = format!("item_{}", item.id);
        format!("len(list_filter({list}, lambda {variable}: {})) > 0", breaks_rule(&variable, item))
    };
    let inside = match (field.ty, field.children.as_slice()) {
        (ColType::Json, _) => format!("NOT json_valid({value}::VARCHAR)"),
        (ColType::List, [item]) => any_item(value.to_owned(), item),
        (ColType::Map, [key, item]) => {
            let keys = any_item(format!("map_keys({value})"), key);
            format!("{keys} OR {}", any_item(format!("map_values({value})"), item))
        }
        (ColType::Struct, members) => {
            let tests = members.iter().map(|member| breaks_rule(&format!("({value}).{}", quote(&member.name)), member));
            tests.collect::<Vec<_>>().join(" OR ")
        }
        _ => "false".to_owned(),
    };
    format!("CASE WHEN {value} IS NULL THEN {} ELSE {inside} END", !field.nullable)
}
