//! Where each consumer has got to in each table.

mod names;

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use self::names::{ConsumedName, Forget, NameHistory};
use super::conflict::conflict;
use super::directory::Kind;
use super::pending::{OffsetMove, Pending};
use super::query::{Fetch, sql};
use super::{At, Head, Scan, Transaction, Until};
use crate::bail;
use crate::error::Result;
use crate::format::{SnapshotId, TableDef, TableId};
use crate::store::{Rows, Statement};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerOffset {
    pub consumer: String,
    pub table_uuid: Uuid,
    /// The schema and name of the table, unless it has been dropped or replaced.
    pub table: Option<(String, String)>,
    pub snapshot: SnapshotId,
    /// How many snapshots the transaction's is ahead.
    pub lag: i64,
}

/// What is stored for one consumer along a table's line of replacements.
struct Position {
    own: Option<SnapshotId>,
    /// The replaced tables in which the consumer has an offset.
    ancestors: Vec<Uuid>,
    created: SnapshotId,
    name: NameHistory,
}

impl Transaction {
    /// The committed changes since `consumer`'s offset, up to the transaction's snapshot. With no offset, or with
    /// `resync`, every row comes as an insert. It moves nothing.
    pub fn consume(&self, table: &Arc<TableDef>, consumer: &str, resync: bool) -> Result<Scan> {
        let (position, snapshot) = (self.position(table, consumer)?, self.snapshot()?);
        let (offset, name) = (self.effective_offset(table, consumer, &position), &position.name);
        let is_swapped = !name.predecessors.is_empty() && !offset.is_some_and(|at| name.has_moved_on(table.id, at));
        match offset {
            _ if resync => self.all_as_inserts(table),
            _ if offset > Some(snapshot) || name.predecessors.iter().any(|it| it.offset > snapshot) => {
                Err(moved(table, consumer))
            }
            _ if is_swapped => {
                Err(names::replaced(table, consumer, name.taken_by(table.id).unwrap_or(SnapshotId(snapshot.0 + 1))))
            }
            Some(offset) => self.changes(table, offset, Until::Snapshot(snapshot)),
            None if position.ancestors.is_empty() => self.all_as_inserts(table),
            None => Err(names::replaced(table, consumer, position.created)),
        }
    }

    /// Moves `consumer`'s offset when the transaction commits.
    pub fn commit_offset(&self, table: &Arc<TableDef>, consumer: &str, snapshot: i64) -> Result<()> {
        self.lake.ensure_writable()?;
        let (position, to) = (self.position(table, consumer)?, self.resolve(At::Version(snapshot))?);
        match self.effective_offset(table, consumer, &position) {
            Some(offset) if offset > self.snapshot()? => return Err(moved(table, consumer)),
            Some(offset) if offset > to => bail!(
                InvalidInput,
                "consumer '{consumer}' is at snapshot {offset} of table \"{}\" and cannot go back to {to}; \
                 drop the consumer to start over",
                table.name
            ),
            _ => {}
        }
        let mut releases = if to >= position.created { position.ancestors } else { Vec::new() };
        if position.name.has_moved_on(table.id, to) {
            // One that was only renamed may still be read under its new name.
            releases.extend(position.name.predecessors.iter().filter(|it| it.dropped).map(|it| it.uuid));
        }
        ConsumedName::new(self, table, consumer)?.record(self, &position.name, table.id, to)?;
        self.edit(|pending| {
            let offset = OffsetMove { table: table.clone(), to, seen: position.own, releases };
            pending.offsets.insert((consumer.to_owned(), table.uuid), offset);
            Ok(())
        })
    }

    /// Removes all of `consumer`'s offsets when the transaction commits. Returns them.
    pub fn drop_consumer(&self, consumer: &str) -> Result<Vec<ConsumerOffset>> {
        self.lake.ensure_writable()?;
        let mut offsets = self.offsets()?;
        offsets.retain(|offset| offset.consumer == consumer);
        if !offsets.is_empty() {
            self.add_hook(Arc::new(Forget(consumer.to_owned())))?;
            self.edit(|pending| {
                pending.offsets.retain(|(name, _), _| name != consumer);
                pending.dropped_consumers.insert(consumer.to_owned());
                Ok(())
            })?;
        }
        Ok(offsets)
    }

    /// All offsets as they are stored now, with this transaction's own changes. By consumer.
    pub fn offsets(&self) -> Result<Vec<ConsumerOffset>> {
        let snapshot = self.snapshot()?;
        let rows = self.lake.query(sql!(
            "SELECT o.consumer_id, o.table_uuid, o.committed_snapshot, t.table_id FROM hog_consumer_offset o
             LEFT JOIN hog_table t ON t.catalog_id = o.catalog_id AND t.table_uuid = o.table_uuid WHERE o.catalog_id = $1",
            self.lake.catalog_id()
        ))?;
        let mut offsets: BTreeMap<(String, Uuid), (SnapshotId, Option<i64>)> = BTreeMap::new();
        for row in &rows {
            offsets.insert((row.get(0)?, row.get(1)?), (SnapshotId(row.get(2)?), row.get(3)?));
        }
        self.peek(|pending| {
            offsets.retain(|(consumer, _), _| !pending.dropped_consumers.contains(consumer));
            for (key, offset) in &pending.offsets {
                offsets.retain(|(consumer, uuid), _| *consumer != key.0 || !offset.releases.contains(uuid));
                offsets.insert(key.clone(), (offset.to, Some(offset.table.id.0)));
            }
        });
        let describe = |((consumer, table_uuid), (at, id)): ((String, Uuid), (SnapshotId, Option<i64>))| {
            let table = id.map(|id| self.qualified_name(id, snapshot)).transpose()?.flatten();
            Ok(ConsumerOffset {
                consumer,
                table_uuid,
                table,
                snapshot: at,
                lag: snapshot.0.saturating_sub(at.0).max(0),
            })
        };
        offsets.into_iter().map(describe).collect()
    }

    fn qualified_name(&self, table: i64, snapshot: SnapshotId) -> Result<Option<(String, String)>> {
        let named = match self.change_of(TableId(table)) {
            Some(change) => (!change.dropped).then(|| (change.def.namespace, change.def.name.clone())),
            None => self
                .directory(snapshot)?
                .read()
                .by_id(Kind::Table, table, snapshot)
                .map(|e| (e.namespace, e.name.clone())),
        };
        let Some((namespace, name)) = named else { return Ok(None) };
        Ok(self.namespace_by_id(namespace, None)?.map(|namespace| (namespace.name, name)))
    }

    fn effective_offset(&self, table: &TableDef, consumer: &str, stored: &Position) -> Option<SnapshotId> {
        self.peek(|pending| match pending.offsets.get(&(consumer.to_owned(), table.uuid)) {
            Some(offset) => Some(offset.to),
            None => stored.own.filter(|_| !pending.dropped_consumers.contains(consumer)),
        })
    }

    /// The consumer's own offset is the one that this transaction saw first.
    fn position(&self, table: &TableDef, consumer: &str) -> Result<Position> {
        if !(1..=128).contains(&consumer.chars().count()) {
            bail!(InvalidInput, "a consumer's name must have 1 to 128 characters");
        }
        let created = SnapshotId(self.snapshot()?.0 + 1);
        let mut position = Position { own: None, ancestors: Vec::new(), created, name: NameHistory::default() };
        let newest = self.change_of(table.id).and_then(|change| change.replaces).unwrap_or(table.id);
        let name = ConsumedName::new(self, table, consumer)?;
        let mut statements = vec![sql!(
            "WITH RECURSIVE line AS (
                SELECT table_id, table_uuid, created_snapshot, replaced_table_id FROM hog_table WHERE catalog_id = $1 AND table_id = $2
                UNION
                SELECT t.table_id, t.table_uuid, t.created_snapshot, t.replaced_table_id
                FROM line JOIN hog_table t ON t.catalog_id = $1 AND t.table_id = line.replaced_table_id)
             SELECT line.table_uuid, line.created_snapshot, o.committed_snapshot FROM line
             LEFT JOIN hog_consumer_offset o ON o.catalog_id = $1 AND o.consumer_id = $3 AND o.table_uuid = line.table_uuid",
            self.lake.catalog_id(),
            newest.0,
            consumer
        )];
        statements.extend(name.statements(self)?);
        let mut results = (&*self.lake).fetch(&statements)?;
        let dropped = self.peek(|pending| pending.dropped_consumers.contains(consumer));
        for row in &results.take()? {
            let (uuid, offset) = (row.get::<Uuid>(0)?, row.get::<Option<i64>>(2)?.map(SnapshotId));
            if uuid == table.uuid {
                (position.own, position.created) = (offset, SnapshotId(row.get(1)?));
            } else if offset.is_some() && !dropped {
                position.ancestors.push(uuid);
            }
        }
        position.name = name.read(self, table, &mut results)?;
        position.name.predecessors.retain(|_| !dropped);
        position.own = *self.seen.lock().offsets.entry((consumer.to_owned(), table.uuid)).or_insert(position.own);
        Ok(position)
    }
}

fn moved(table: &TableDef, consumer: &str) -> crate::error::Error {
    conflict(table, format_args!("another transaction moved the offset of consumer '{consumer}'"))
}

/// Locks and reads the offsets that a commit moves.
pub(super) fn read_statement(catalog: i64, pending: &Pending) -> Option<Statement> {
    let consumers: Vec<_> = pending.offsets.keys().map(|(consumer, _)| consumer.clone()).collect();
    (!consumers.is_empty()).then(|| {
        sql!(
            "SELECT consumer_id, table_uuid, committed_snapshot, updated_at FROM hog_consumer_offset
             WHERE catalog_id = $1 AND consumer_id {in $2} {for_update}",
            catalog,
            consumers
        )
    })
}

/// Offsets have no snapshots. One has moved if it differs from what the transaction saw, or was written after the
/// transaction `began`: either test alone would miss some.
pub(super) fn check(pending: &Pending, rows: &Rows, head: &Head, began: i64) -> Result<()> {
    let mut stored: BTreeMap<(String, Uuid), (SnapshotId, i64)> = BTreeMap::new();
    for row in rows {
        stored.insert((row.get(0)?, row.get(1)?), (SnapshotId(row.get(2)?), row.get(3)?));
    }
    for (key, offset) in &pending.offsets {
        let now = stored.get(key);
        if now.map(|(at, _)| *at) != offset.seen
            || now.is_some_and(|(_, written)| began < *written && *written <= head.read_at)
        {
            return Err(moved(&offset.table, &key.0));
        }
        if offset.to < head.floor {
            return Err(head.floor().expired(offset.to).context(format_args!("cannot move consumer '{}'", key.0)));
        }
    }
    Ok(())
}

pub(super) fn write_statements(catalog: i64, pending: &Pending) -> Vec<Statement> {
    let remove = |consumer: &String| {
        sql!("DELETE FROM hog_consumer_offset WHERE catalog_id = $1 AND consumer_id = $2", catalog, consumer.as_str())
    };
    let mut statements: Vec<_> = pending.dropped_consumers.iter().map(remove).collect();
    for ((consumer, uuid), offset) in &pending.offsets {
        statements.push(sql!(
            "INSERT INTO hog_consumer_offset (catalog_id, consumer_id, table_uuid, committed_snapshot, updated_at)
             VALUES ($1, $2, $3, $4, {now}) ON CONFLICT (catalog_id, consumer_id, table_uuid)
             DO UPDATE SET committed_snapshot = excluded.committed_snapshot, updated_at = excluded.updated_at
             WHERE hog_consumer_offset.committed_snapshot < excluded.committed_snapshot",
            catalog,
            consumer.as_str(),
            *uuid,
            offset.to.0
        ));
        if !offset.releases.is_empty() {
            statements.push(sql!(
                "DELETE FROM hog_consumer_offset WHERE catalog_id = $1 AND consumer_id = $2 AND table_uuid {in_uuids $3}",
                catalog,
                consumer.as_str(),
                offset.releases.iter().map(Uuid::to_string).collect::<Vec<_>>()
            ));
        }
    }
    statements
}
