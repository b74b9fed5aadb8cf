//! ALTER COLUMN ... TYPE: deciding whether the files can stay, and writing the rows again if not.

use super::sql::{ROW_ID, literal, quote, quote_path};
use super::{Engine, Staged, TableRef, write_files};
use crate::error::Result;
use crate::format::{Alter, ColType, DAYS_OF_TIMESTAMPS, Field, TableDef};
use crate::lake::PROVISIONAL_ROW_ID;
use crate::{bail, error};

/// Gives the field at `path` the type of `to`, or else that of `using`, which is SQL for the new values.
pub fn change_type(
    engine: &dyn Engine,
    table: &TableRef,
    path: &[String],
    to: Option<Field>,
    using: Option<&str>,
) -> Result<()> {
    let txn = &table.lake.txn;
    if let Some(to) = to.as_ref().filter(|_| using.is_none())
        && let Some(widened) = table.def.widened(path, to)?
        && files_fit(table, &widened)?
    {
        return txn.ddl().alter_table(table.def.id, &Alter::Widen { path: path.to_vec(), to: to.clone() }).map(drop);
    }
    if using.is_some() && path.len() > 1 {
        bail!(Unsupported, "USING computes a whole column, not the field {}; alter the column", quote_path(path));
    }
    let column = table.def.resolve(&path[..1])?;
    let mut session = engine.pin(&table.lake)?;
    // The expression may call the caller's macros.
    let mut entries = Vec::new();
    for (database, schema) in engine.search_path()? {
        // A lake that the service made need not have the schema `main`.
        let found = engine.attached(&database)?.map(|lake| lake.txn.namespace(&schema, None)).transpose()?;
        if found.is_none_or(|it| it.is_some()) && !["temp", "system"].contains(&database.as_str()) {
            entries.push(quote_path(&[database, schema]));
        }
    }
    session.execute(&format!("SET search_path = {}", literal(&entries.join(","))))?;

    let rows = format!("{} AS {}", session.stage(Staged::Rows(table.scan()?))?, quote(&table.def.name));
    let value = using.map_or_else(|| quote(&column.name), |sql| format!("({sql})"));
    // In a condition DuckDB refuses aggregates and window functions, as it does in the ALTER of one of its own tables.
    let described = session.describe(&format!("SELECT {value} FROM {rows} WHERE {value} IS NULL"))?.pop();
    let computed = described.ok_or_else(|| error!(Binder, "USING must compute one value"))?;
    let alter = Alter::Retype { path: path.to_vec(), to: to.map_or(computed.field, Ok)? };
    let select = |it: &Field| if it.id == column.id { value.clone() } else { quote(&it.name) };
    let select = Vec::from_iter(table.def.columns.iter().map(select)).join(", ");
    txn.atomically(|| {
        let has_own_rows = txn.dml().has_written(table.def.id);
        txn.dml().truncate(table.def.id)?;
        let new = txn.ddl().alter_table(table.def.id, &alter)?;
        let committed = format!("SELECT {select}, {ROW_ID} FROM {rows} WHERE {ROW_ID} < {PROVISIONAL_ROW_ID}");
        let mut files = write_files(&mut *session, &new, &committed, true)?;
        if has_own_rows {
            let own = format!("SELECT {select} FROM {rows} WHERE {ROW_ID} >= {PROVISIONAL_ROW_ID} ORDER BY {ROW_ID}");
            files.extend(write_files(&mut *session, &new, &own, false)?);
        }
        txn.output().await_uploads()?;
        let paths = files.iter().map(|it| txn.lake().absolute_path(&txn.lake().stored_path(&it.path))).collect();
        txn.dml().append(&new, files)?;
        txn.dml().check_keys(&new, &paths, &[new.resolve(&path[..1])?.id])
    })
}

/// Whether every reader of the catalog would get the right values from the table's files under `widened`.
fn files_fit(table: &TableRef, widened: &TableDef) -> Result<bool> {
    let old = &table.def;
    if table.lake.lake().beside_service() {
        let is_promoted = |new: &Field| {
            old.field(new.id).is_some_and(|old| old.ty == new.ty || old.ty.promotions().contains(&new.ty))
        };
        return Ok(widened.fields().all(is_promoted));
    }
    let is_replaced = |date: &&Field| widened.fields().any(|it| it.widened_from.contains(&(date.id, ColType::Date)));
    for date in old.fields().filter(|field| field.ty == ColType::Date).filter(is_replaced) {
        let has_default = old.lineage(date.id).into_iter().flatten().any(|it| it.initial_default.is_some());
        if has_default || !table.scan()?.lies_within(date, &DAYS_OF_TIMESTAMPS)? {
            return Ok(false);
        }
    }
    Ok(true)
}
