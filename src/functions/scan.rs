//! `hog_scan`.

use super::{Bound, Call, Function};
use crate::engine::sql::literal;
use crate::engine::{Attached, TableRef, settings, split_name};
use crate::error::Result;
use crate::lake::{AttachOptions, Lake};
use crate::maintenance::compaction::dedup;
use crate::{bail, error};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_scan",
    description: "The rows of a lake table, now or in the past; with dedup, only the winner of each key. \
                  Given a location, the lake need not be attached.",
    example: "FROM hog_scan('lake.events', snapshot := 3)",
    signatures: &[&[("name", "VARCHAR")], &[("location", "VARCHAR"), ("name", "VARCHAR")]],
    named: &[
        ("snapshot", "BIGINT"),
        ("as_of", "TIMESTAMPTZ"),
        ("dedup", "BOOLEAN"),
        ("catalog", "VARCHAR"),
        ("metadata_schema", "VARCHAR"),
        ("secret", "VARCHAR"),
    ],
    bind: scan,
}];

/// The options of ATTACH that say which lake at a location is meant, and how to log in.
const LOCATION_OPTIONS: [&str; 3] = ["catalog", "metadata_schema", "secret"];

fn scan(call: &Call) -> Result<Bound> {
    let table = if call.has("location") { unattached_table(call)? } else { attached_table(call)? };
    if !call.flag("dedup", false) || table.def.options().dedup_key.is_empty() {
        return Ok(Bound::Scan(table.scan()?));
    }
    dedup::winners_query(&table.def, &plain_call(call, &table)?).map(Bound::Query)
}

/// A call that scans the same rows, duplicates included.
fn plain_call(call: &Call, table: &TableRef) -> Result<String> {
    let (mut arguments, snapshot) = match call.text("location") {
        // That call opens the lake again, and must not find a later definition.
        Some(location) => (
            vec![literal(&location), literal(&call.required("name", Call::text)?)],
            Some(table.at.map_or_else(|| table.lake.txn.snapshot(), Ok)?),
        ),
        None => (vec![literal(&table.sql_name())], table.at),
    };
    let options = LOCATION_OPTIONS.iter().filter_map(|name| Some(format!("{name} := {}", literal(&call.text(name)?))));
    arguments.extend(options.chain(snapshot.map(|snapshot| format!("snapshot := {snapshot}"))));
    Ok(format!("system.main.hog_scan({})", arguments.join(", ")))
}

fn attached_table(call: &Call) -> Result<TableRef> {
    if let Some(option) = LOCATION_OPTIONS.iter().find(|option| call.has(option)) {
        bail!(
            Binder,
            "'{option}' can only be used with a location, as in hog_scan('postgres:...', 'table', {option} := '...')"
        );
    }
    call.table()
}

fn unattached_table(call: &Call) -> Result<TableRef> {
    let given = LOCATION_OPTIONS.iter().filter_map(|option| Some((option, call.text(option)?)));
    let mut options = AttachOptions {
        read_only: true,
        create_if_not_exists: false,
        settings: settings::for_lake(call.engine)?,
        ..AttachOptions::parse(given)?
    };
    call.engine.fill_secret(&mut options)?;
    let location = call.required("location", Call::text)?;
    let lake = Lake::open(location.strip_prefix("hoglake:").unwrap_or(&location), options, call.engine.storage())?;
    let lake = Attached { name: String::new(), txn: lake.begin() };

    let text = call.required("name", Call::text)?;
    let table = match split_name(&text)?.as_slice() {
        [name] => TableRef::find(&lake, "main", name, call.at()?)?,
        [schema, name] => TableRef::find(&lake, schema, name, call.at()?)?,
        _ => bail!(Binder, "with a location, name the table as 'table' or 'schema.table', not '{text}'"),
    };
    table.ok_or_else(|| error!(Catalog, "table '{text}' does not exist in that lake"))
}
