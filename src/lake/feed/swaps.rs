//! Detecting that a name now refers to a different table.
//!
//! An offset belongs to a table, and a job asks for the table by name. After a swap, the job would find no offset and
//! treat every row as new, or find the offset of a table that it used to read under another name. So committing an
//! offset also records what the name referred to. Offsets that other programs commit have no such record, and are
//! checked against the names that their tables have had since.

use uuid::Uuid;

use crate::catalog::offsets;
use crate::catalog::offsets::{Consumed, ConsumedName, NameHolder};
use crate::error;
use crate::error::{Error, Result};
use crate::format::{SnapshotId, TableDef, TableId, names};
use crate::lake::transaction::Transaction;

/// Another table that the consumer was reading under the name.
pub struct Predecessor {
    pub uuid: Uuid,
    pub offset: SnapshotId,
    pub dropped: bool,
}

/// What the name has referred to, as far as it concerns the consumer and the table that has the name now.
#[derive(Default)]
pub struct NameHistory {
    spans: Vec<NameHolder>,
    pub predecessors: Vec<Predecessor>,
}

pub fn consumed_name(txn: &Transaction, table: &TableDef, consumer: &str) -> Result<ConsumedName> {
    let schema = txn.namespace_by_id(table.namespace, None)?.map(|schema| schema.name).unwrap_or_default();
    let (schema, name) = (names::stored(&schema).to_ascii_lowercase(), names::stored(&table.name).to_ascii_lowercase());
    Ok(ConsumedName { consumer: consumer.to_owned(), schema, name })
}

impl NameHistory {
    /// `table` has the name now. `last` is the record of what the consumer last read under it.
    pub fn new(
        txn: &Transaction,
        name: &ConsumedName,
        table: TableId,
        spans: Vec<NameHolder>,
        last: Option<Consumed>,
    ) -> Result<Self> {
        let while_it_had_the_name = |holder: &NameHolder| {
            let offset = holder.offset.filter(|offset| holder.end.is_none_or(|end| end > *offset))?;
            Some(Consumed { table: holder.table, uuid: holder.uuid, offset })
        };
        let consumed = last.map_or_else(|| spans.iter().filter_map(while_it_had_the_name).collect(), |last| vec![last]);
        // Another writer can give two tables names that differ only in case.
        let is_namesake = |(schema, other): &(String, String)| {
            schema.eq_ignore_ascii_case(&name.schema) && other.eq_ignore_ascii_case(&name.name)
        };
        let mut predecessors = Vec::new();
        for Consumed { table: id, uuid, offset } in consumed.into_iter().filter(|it| it.table != table) {
            let now = txn.qualified_name(id, txn.snapshot()?)?;
            if !now.as_ref().is_some_and(is_namesake) {
                predecessors.push(Predecessor { uuid, offset, dropped: now.is_none() });
            }
        }
        Ok(Self { spans, predecessors })
    }

    /// Makes the commit record what the name referred to at `offset`. That need not be `table`: a swap can come between
    /// a job's read and the commit of its offset.
    pub fn record(&self, txn: &Transaction, name: ConsumedName, table: TableId, offset: SnapshotId) -> Result<()> {
        let meant = match self.holders(offset).next() {
            Some(other) if self.holders(offset).all(|holder| holder != table) => other,
            None if !self.predecessors.is_empty() => return Ok(()),
            _ => table,
        };
        txn.on_commit(move |catalog, commit| {
            Ok(commit
                .table_id(meant)
                .map(|table| offsets::record_consumed(catalog, &name, table, offset))
                .into_iter()
                .collect())
        })
    }

    fn holders(&self, at: SnapshotId) -> impl Iterator<Item = TableId> {
        let covers = move |span: &&NameHolder| span.begin <= at && span.end.is_none_or(|end| at < end);
        self.spans.iter().filter(covers).map(|span| span.table)
    }

    /// Whether a consumer with this offset in `table` has started over since it last read a predecessor.
    pub fn has_moved_on(&self, table: TableId, offset: SnapshotId) -> bool {
        self.holders(offset).any(|holder| holder == table) && self.predecessors.iter().all(|it| it.offset <= offset)
    }

    /// The snapshot in which `table` took the name after the predecessors. `None` if that is not committed yet.
    pub fn taken_by(&self, table: TableId) -> Option<SnapshotId> {
        let last_read = self.predecessors.iter().map(|it| it.offset).max();
        self.spans.iter().filter(|span| span.table == table && Some(span.begin) > last_read).map(|it| it.begin).min()
    }
}

pub fn replaced(table: &TableDef, consumer: &str, at: SnapshotId) -> Error {
    error!(
        InvalidInput,
        "table \"{}\" was replaced in snapshot {at}, after the offset of consumer '{consumer}'; call hog_consume with \
         resync := true to start over",
        table.name
    )
}
