//! Undoing the row changes of one snapshot, and keeping those of later ones.
//!
//! It goes by the rows that a table shows. So in a dedup table the result does not depend on whether compaction has
//! removed the hidden ones yet.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::objects::{ObjectChange, Verb, begin_work, forget_additions, refuse_uncommitted};
use crate::catalog::changes::{self, ChangeType, Operation};
use crate::engine::Attached;
use crate::error::Result;
use crate::format::{Predicate, SnapshotId, TableDef, TableId, TableKind};
use crate::lake::{At, Difference, ScanFile, Shared, Transaction, count_rows, row_set, union, without_rows};
use crate::{bail, error};

pub fn revert(lake: &Attached, snapshot: i64) -> Result<Vec<ObjectChange>> {
    begin_work(lake, "revert a commit")?;
    let txn = &lake.txn;
    let after = txn.resolve(At::Version(snapshot))?;
    let explain = |cause: crate::error::Error| cause.context(format_args!("cannot revert snapshot {snapshot}"));
    let (floor, before) = (txn.head()?.floor, txn.resolve(At::Version((snapshot - 1).max(0))).map_err(explain)?);
    if after < floor {
        bail!(
            InvalidInput,
            "cannot revert snapshot {snapshot}: the record of its changes has expired; use hog_restore"
        );
    }
    let (mut written, mut undone) = (BTreeSet::new(), Vec::new());
    for (change, operation) in lake.lake().read(changes::of_snapshot(lake.lake().catalog(), after))? {
        let id = TableId(change.object);
        match change.kind {
            ChangeType::TableInsertedInto | ChangeType::TableDeletedFrom if operation != Operation::Dedup => {
                written.insert(id);
            }
            ChangeType::TableDropped => {
                if let Some(table) = txn.table_by_id(id, Some(before))?.filter(|table| table.kind == TableKind::Plain) {
                    bail!(
                        InvalidInput,
                        "cannot revert snapshot {snapshot}: it dropped or replaced table \"{}\"; bring that back with \
                         hog_restore and snapshot := {before}",
                        table.name
                    );
                }
            }
            _ => {}
        }
    }
    for id in written {
        // Derived tables follow their sources.
        let Some(then) = txn.table_by_id(id, Some(after))?.filter(|table| table.kind == TableKind::Plain) else {
            continue;
        };
        let of_table = |cause: crate::error::Error| explain(cause.context(format_args!("table \"{}\"", then.name)));
        undone.extend(revert_table(txn, &then, (before, after)).map_err(of_table)?);
    }
    if undone.is_empty() {
        bail!(
            InvalidInput,
            "snapshot {snapshot} changed no rows, so there is nothing to revert; hog_restore puts definitions back"
        );
    }
    Ok(ObjectChange::tidy(undone))
}

fn revert_table(
    txn: &Transaction,
    then: &Arc<TableDef>,
    (before, after): (SnapshotId, SnapshotId),
) -> Result<Option<ObjectChange>> {
    let (lake, earlier) = (txn.lake(), txn.table_by_id(then.id, Some(before))?);
    let refuse = |cause: String| error!(InvalidInput, "{cause}. Revert the later commits first, or use hog_restore");
    refuse_uncommitted(txn, Some(then), "revert its rows")?;
    let table = txn.table_by_id(then.id, None)?.ok_or_else(|| refuse("it has been dropped since".to_owned()))?;
    let rows = |def, at| txn.scan(def, Some(at))?.files(&Predicate::True);
    let had = earlier.as_ref().map_or(Ok(Vec::new()), |earlier| rows(earlier, before))?;
    let mut widest = then.clone();
    earlier.iter().for_each(|earlier| Arc::make_mut(&mut widest).widen_to(earlier));
    let made = Difference::between(lake, &widest, had, rows(then, after)?)?;
    let (to_remove, to_add) = (made.added(), made.removed());
    if to_remove.is_empty() && to_add.is_empty() {
        return Ok(None);
    }
    if let Some(earlier) = earlier.as_ref().filter(|_| !to_add.is_empty()) {
        let misfit = |cause| error!(InvalidInput, "its earlier rows may not fit, as {cause}. Use hog_restore");
        table.admits_rows_of(earlier).map_err(misfit)?;
    }

    let scan = txn.scan(&table, None)?;
    let present = scan.files(&Predicate::True)?;
    Arc::make_mut(&mut widest).widen_to(&table);
    let located = Difference::between(lake, &widest, to_remove.clone(), present.clone())?;
    if let Some(count) = Some(count_rows(&located.removed())).filter(|count| *count > 0) {
        return Err(refuse(format!("a later commit deleted or updated {count} of the rows that it wrote")));
    }
    let removed = row_set(lake, &located.kept)?;
    let others = without_rows(lake, present, &removed)?;
    let again = Difference::between(lake, &widest, to_add.clone(), others.clone())?;
    if !again.kept.is_empty() || !again.postimages.is_empty() {
        return Err(refuse("a later commit has brought back rows that it deleted".to_owned()));
    }
    if let Some(key) = scan.find_clash(&table, &to_add, &removed)? {
        return Err(refuse(format!("a later commit wrote the key \"{key}\" of a row that it deleted or updated")));
    }
    if has_dedup_key_of(txn, &table, &to_add, others)? {
        return Err(refuse("a later commit wrote the dedup key of a row that it deleted or updated".to_owned()));
    }
    let removed = union([scan.losers_to(removed.clone())?, removed]);

    let counts = (count_rows(&to_add), count_rows(&to_remove));
    forget_additions(txn, table.id, (before, after))?;
    txn.replay().change_rows(&table, removed, Shared { lake, table: &table, files: to_add })?;
    let schema = txn.namespace_by_id(table.namespace, None)?.map(|schema| schema.name).unwrap_or_default();
    Ok(Some(ObjectChange { rows: Some(counts), ..ObjectChange::new(&schema, Some(&table.name), Verb::Changed) }))
}

fn has_dedup_key_of(
    txn: &Transaction,
    table: &Arc<TableDef>,
    rows: &[ScanFile],
    others: Vec<ScanFile>,
) -> Result<bool> {
    let Some(rule) = table.dedup() else { return Ok(false) };
    let others = txn.scan(table, None)?.overlapping(&rule.key, others, rows)?;
    Ok(!others.is_empty() && !txn.lake().key_engine()?.sharing_keys(table, others, rows.to_vec())?.is_empty())
}
