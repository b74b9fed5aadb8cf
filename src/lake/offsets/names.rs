//! Noticing that a name has come to mean another table.
//!
//! An offset belongs to a table, and a job asks for the table by name. After a swap, the job would find no offset and
//! take every row as new, or find the offset of a table that it used to read under another name. So committing an offset
//! also records what the name stood for. Offsets that other programs commit have no such record, and are judged by the
//! names that their tables have had since.

use std::sync::Arc;

use uuid::Uuid;

use crate::error::{Error, Result};
use crate::format::{SnapshotId, TableDef, TableId};
use crate::lake::query::{Results, sql};
use crate::lake::{CommitContext, CommitHook, Transaction};
use crate::store::{Rows, Statement};
use crate::{bail, error};

const RECORDS: &str = "hoglake_consumed_name";

/// A consumer, and a name that it reads. The schema and the table's name are in lower case.
#[derive(Clone)]
pub(super) struct ConsumedName {
    consumer: String,
    schema: String,
    name: String,
}

/// A span of snapshots in which a table had the name.
struct Span {
    table: TableId,
    begin: SnapshotId,
    end: Option<SnapshotId>,
}

/// Another table that the consumer was reading under the name.
pub(super) struct Predecessor {
    pub uuid: Uuid,
    pub offset: SnapshotId,
    pub dropped: bool,
}

/// What the name has stood for, as far as it concerns the consumer and the table that has the name now.
#[derive(Default)]
pub(super) struct NameHistory {
    spans: Vec<Span>,
    pub predecessors: Vec<Predecessor>,
}

impl ConsumedName {
    pub fn new(txn: &Transaction, table: &TableDef, consumer: &str) -> Result<Self> {
        let schema = txn.namespace_by_id(table.namespace, None)?.map(|schema| schema.name).unwrap_or_default();
        let (schema, name) = (schema.to_ascii_lowercase(), table.name.to_ascii_lowercase());
        Ok(Self { consumer: consumer.to_owned(), schema, name })
    }

    /// The statements whose results [`Self::read`] takes.
    pub fn statements(&self, txn: &Transaction) -> Result<Vec<Statement>> {
        let (catalog, Self { consumer, schema, name }) = (txn.lake.catalog_id(), self);
        let spans = sql!(
            "SELECT t.table_id, t.table_uuid, o.committed_snapshot, v.begin_snapshot, v.end_snapshot FROM hog_namespace n
             JOIN hog_table_version v ON v.catalog_id = $1 AND v.namespace_id = n.namespace_id
             JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = v.table_id
             LEFT JOIN hog_consumer_offset o ON o.catalog_id = $1 AND o.consumer_id = $2 AND o.table_uuid = t.table_uuid
             WHERE n.catalog_id = $1 AND lower(n.name) = $3 AND lower(v.name) = $4 AND v.begin_snapshot <= $5",
            catalog,
            consumer,
            schema,
            name,
            txn.snapshot()?.0
        );
        // A program that knows nothing of the records may have dropped the consumer.
        let record = match txn.lake.store().has_table(RECORDS) {
            true => sql!(
                "SELECT t.table_id, t.table_uuid, c.committed_snapshot FROM hoglake_consumed_name c
                 JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = c.table_id
                 WHERE c.catalog_id = $1 AND c.consumer_id = $2 AND c.schema_name = $3 AND c.table_name = $4
                   AND EXISTS (SELECT 1 FROM hog_consumer_offset o WHERE o.catalog_id = $1 AND o.consumer_id = $2)",
                catalog,
                consumer,
                schema,
                name
            ),
            false => sql!("SELECT 1 WHERE FALSE"),
        };
        Ok(vec![spans, record])
    }

    pub fn read(&self, txn: &Transaction, table: &TableDef, results: &mut Results) -> Result<NameHistory> {
        let (mut history, mut consumed) = (NameHistory::default(), Vec::new());
        for row in &results.take()? {
            let (id, end) = (TableId(row.get(0)?), row.get::<Option<i64>>(4)?.map(SnapshotId));
            history.spans.push(Span { table: id, begin: SnapshotId(row.get(3)?), end });
            if let Some(offset) = row.get::<Option<i64>>(2)?.map(SnapshotId)
                && end.is_none_or(|end| end > offset)
            {
                consumed.push((id, row.get(1)?, offset));
            }
        }
        if let Some(record) = results.take()?.first() {
            consumed = vec![(TableId(record.get(0)?), record.get(1)?, SnapshotId(record.get(2)?))];
        }
        for (id, uuid, offset) in consumed.into_iter().filter(|(id, ..)| *id != table.id) {
            let now = txn.qualified_name(id.0, txn.snapshot()?)?;
            // Another writer can give two tables names that differ only in case.
            let is_namesake = |(schema, name): &(String, String)| {
                schema.eq_ignore_ascii_case(&self.schema) && name.eq_ignore_ascii_case(&self.name)
            };
            if !now.as_ref().is_some_and(is_namesake) {
                history.predecessors.push(Predecessor { uuid, offset, dropped: now.is_none() });
            }
        }
        Ok(history)
    }

    /// Makes the commit record what the name stood for at `offset`. That need not be `table`: a swap can come between
    /// a job's read and the commit of its offset.
    pub fn record(self, txn: &Transaction, history: &NameHistory, table: TableId, offset: SnapshotId) -> Result<()> {
        let meant = match history.holders(offset).next() {
            Some(other) if history.holders(offset).all(|holder| holder != table) => other,
            None if !history.predecessors.is_empty() => return Ok(()),
            _ => table,
        };
        txn.add_hook(Arc::new(Record { name: self, table: meant, offset }))
    }
}

impl NameHistory {
    fn holders(&self, at: SnapshotId) -> impl Iterator<Item = TableId> {
        let covers = move |span: &&Span| span.begin <= at && span.end.is_none_or(|end| at < end);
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

struct Record {
    name: ConsumedName,
    table: TableId,
    offset: SnapshotId,
}

impl CommitHook for Record {
    fn writes(&self, _: &[Rows], commit: &CommitContext) -> Result<Vec<Statement>> {
        let ConsumedName { consumer, schema, name } = &self.name;
        let upsert = |table: TableId| {
            sql!(
                "INSERT INTO hoglake_consumed_name
                     (catalog_id, consumer_id, schema_name, table_name, table_id, committed_snapshot)
                 VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (catalog_id, consumer_id, schema_name, table_name)
                 DO UPDATE SET table_id = excluded.table_id, committed_snapshot = excluded.committed_snapshot
                 WHERE hoglake_consumed_name.committed_snapshot <= excluded.committed_snapshot",
                commit.catalog_id,
                consumer,
                schema,
                name,
                table.0,
                self.offset.0
            )
        };
        Ok(Vec::from_iter(commit.table_id(self.table).map(upsert)))
    }
}

/// Removes the records of a consumer that is dropped.
pub(super) struct Forget(pub String);

impl CommitHook for Forget {
    fn writes(&self, _: &[Rows], commit: &CommitContext) -> Result<Vec<Statement>> {
        let text = "DELETE FROM hoglake_consumed_name WHERE catalog_id = $1 AND consumer_id = $2";
        Ok(vec![sql!(text, commit.catalog_id, &self.0)])
    }
}

pub(super) fn replaced(table: &TableDef, consumer: &str, at: SnapshotId) -> Error {
    error!(
        InvalidInput,
        "table \"{}\" was replaced in snapshot {at}, after the offset of consumer '{consumer}'; call hog_consume with \
         resync := true to start over",
        table.name
    )
}

impl Transaction {
    /// Fails if the name of `table`, in `schema`, stood for another table at the retained snapshot `from`.
    pub fn refuse_swap_since(&self, schema: &str, table: &TableDef, from: SnapshotId) -> Result<()> {
        if from >= self.head()?.floor
            && self.table_id(schema, &table.name, Some(from))?.is_some_and(|id| id != table.id)
        {
            bail!(
                InvalidInput,
                "table \"{}\" was replaced after snapshot {from}, and changes cannot be listed across that; start \
                 from a snapshot after the replacement, or call hog_consume with resync := true",
                table.name
            );
        }
        Ok(())
    }
}
