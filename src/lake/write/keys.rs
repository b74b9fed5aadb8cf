//! Enforcing unique keys among the rows that a transaction sees. The commit compares them with what others added.

use std::collections::HashSet;
use std::sync::Arc;

use super::filters::cache_pending;
use crate::bail;
use crate::error::Result;
use crate::format::{Constraint, FieldId, Predicate, TableDef};
use crate::lake::read::{NewKeys, ScanFile};
use crate::lake::transaction::Transaction;

/// Fails if a row of `files`, which are among the table's, has the key of any other row.
pub(super) fn check_unique(
    txn: &Transaction,
    table: &Arc<TableDef>,
    (constraint, key): (&Constraint, &[FieldId]),
    files: &[ScanFile],
) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let (scan, new) = (txn.scan(table, None)?, NewKeys::read(&txn.lake, table, key, files)?);
    let checked: HashSet<_> = files.iter().map(|file| file.id).collect();
    let mut others = scan.files(&new.filter)?;
    others.retain(|file| file.row_count() > 0 && !checked.contains(&file.id));
    if new.filter == Predicate::True {
        others = scan.overlapping(key, others, files)?;
    }
    // Otherwise each statement of a long transaction would read the files of all those before it.
    let pending: Vec<_> = others.iter().filter(|file| file.snapshot.is_none()).cloned().collect();
    key.iter().try_for_each(|field| cache_pending(&txn.lake, table, *field, &pending))?;
    let others = scan.look_up_hashes(others, &new.wanted)?;
    if let Some(value) = new.clash(others)? {
        let kind = if let Constraint::PrimaryKey(_) = constraint { "primary key" } else { "unique" };
        bail!(Constraint, "Duplicate key \"{value}\" violates {kind} constraint of table \"{}\"", table.name);
    }
    Ok(())
}
