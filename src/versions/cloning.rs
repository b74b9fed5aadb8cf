//! A new table over the files of another.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::objects::{begin_work, free_index_names, refuse_uncommitted, stored_files};
use crate::bail;
use crate::catalog::maintenance::erasure::{self, Lineage};
use crate::catalog::{additions, definitions};
use crate::engine::{Attached, TableRef};
use crate::error::Result;
use crate::format::{TableDef, TableId, names};
use crate::lake::Shared;

/// Returns how many files it shares.
pub fn clone_table(source: &TableRef, (lake, schema, name): &(Attached, String, String)) -> Result<usize> {
    let (txn, from) = (&lake.txn, &source.def);
    begin_work(lake, "clone a table")?;
    if lake.name != source.lake.name {
        bail!(
            Unsupported,
            "cannot clone from '{}' into '{}', as a clone stays in the lake and the branch of its source; copy the rows \
             with CREATE TABLE ... AS",
            source.lake.name,
            lake.name
        );
    }
    if from.is_materialized_view() {
        bail!(
            Unsupported,
            "\"{}\" is a materialized view; create another with its query, or copy its rows with CREATE TABLE ... AS",
            from.name
        );
    }
    if source.at.is_none() {
        refuse_uncommitted(txn, Some(from), "clone it")?;
    }
    names::check("table", name)?;
    let namespace = txn.existing_namespace(schema)?.id;
    txn.ddl().check_name_is_free(namespace, name)?;
    let (id, uuid, name, extras) = (TableId::UNASSIGNED, Uuid::new_v4(), name.clone(), BTreeMap::new());
    let mut def = TableDef { id, uuid, namespace, name, extras, ..TableDef::clone(from) };
    free_index_names(txn, &mut def)?;

    let (clone, files) = (txn.replay().define(def)?, stored_files(txn, from, source.at)?);
    let (count, catalog, at) = (files.len(), lake.lake().catalog(), source.at.map_or_else(|| txn.snapshot(), Ok)?);
    let (is_inherited, counters) =
        lake.lake().read((lake.lake().inherited_query(from.id), definitions::row_counters(catalog, &[from.id])))?;
    let (home, source) = (if is_inherited { catalog.root().id() } else { catalog.id() }, from.id);
    let (provisional, shared_below) = (clone.id, counters.get(&source).map_or(0, |counters| counters.next_row_id));
    let fields_below = from.next_field_id;
    txn.on_commit(move |catalog, commit| {
        let record = |clone| {
            additions::copy(catalog, clone, (home, source), at)
                .then(erasure::record_clone(catalog, Lineage { clone, source, shared_below, fields_below }))
        };
        Ok(commit.table_id(provisional).map(record).into_iter().collect())
    })?;
    txn.replay().replace_files(&clone, Shared { lake: lake.lake(), table: from, files }).map(|()| count)
}
