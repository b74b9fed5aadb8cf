//! Each consumer's position in each table.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::changes::{Feed, Until};
use super::swaps::{NameHistory, consumed_name, replaced};
use super::visible::mark;
use crate::bail;
use crate::catalog::offsets::Incarnation;
use crate::catalog::{distinct, offsets};
use crate::error::Result;
use crate::format::{Predicate, SnapshotId, TableDef, TableId};
use crate::lake::attach::At;
use crate::lake::read::{ChangeKind, Scan, ScanFile};
use crate::lake::transaction::{OffsetMove, Transaction, offset_moved};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerOffset {
    pub consumer: String,
    pub table_uuid: Uuid,
    /// The schema and name of the table, unless it has been dropped or replaced.
    pub table: Option<(String, String)>,
    pub snapshot: SnapshotId,
    /// How many snapshots the consumer is behind the transaction's snapshot.
    pub lag: i64,
}

/// What is stored for one consumer along a table's chain of replacements.
struct Position {
    own: Option<SnapshotId>,
    /// The replaced tables in which the consumer has an offset.
    ancestors: Vec<Uuid>,
    created: SnapshotId,
    name: NameHistory,
}

/// Reads and moves consumers' offsets in a transaction.
pub struct Consumers<'a> {
    pub(in crate::lake) txn: &'a Transaction,
}

impl Consumers<'_> {
    /// The committed changes since `consumer`'s offset, up to the transaction's snapshot. With no offset, or with
    /// `resync`, every row comes as an insert. It moves nothing.
    pub fn consume(&self, table: &Arc<TableDef>, consumer: &str, resync: bool) -> Result<Scan> {
        let (position, snapshot) = (self.position(table, consumer)?, self.txn.snapshot()?);
        let (offset, name) = (self.effective_offset(table, consumer, &position), &position.name);
        let is_swapped = !name.predecessors.is_empty() && !offset.is_some_and(|at| name.has_moved_on(table.id, at));
        match offset {
            _ if resync => Feed { txn: self.txn }.all_as_inserts(table),
            _ if offset > Some(snapshot) || name.predecessors.iter().any(|it| it.offset > snapshot) => {
                Err(offset_moved(table, consumer))
            }
            _ if is_swapped => {
                Err(replaced(table, consumer, name.taken_by(table.id).unwrap_or(SnapshotId(snapshot.0 + 1))))
            }
            Some(offset) => {
                let changes = Feed { txn: self.txn }.changes(table, offset, Until::Snapshot(snapshot))?;
                let at = snapshot.min(SnapshotId(offset.0 + 1));
                let duplicates = self.duplicates_held(table, consumer, offset)?.into_iter();
                let deletes = duplicates.map(|file| mark(file, ChangeKind::Delete, at));
                let files = deletes.chain(changes.files(&Predicate::True)?).collect();
                Ok(Scan::of_files(self.txn.lake.clone(), changes.table().clone(), files))
            }
            None if position.ancestors.is_empty() => Feed { txn: self.txn }.all_as_inserts(table),
            None => Err(replaced(table, consumer, position.created)),
        }
    }

    /// The duplicates that `consumer` has been given, if its offset was committed by a program that passes them on.
    fn duplicates_held(&self, table: &TableDef, consumer: &str, offset: SnapshotId) -> Result<Vec<ScanFile>> {
        let is_moved = self.txn.peek(|pending| pending.offsets.contains_key(&(consumer.to_owned(), table.uuid)));
        let at = offset.max(self.txn.head()?.floor);
        let Some(def) = self.txn.table_by_id(table.id, Some(at))?.filter(|def| !is_moved && def.dedup().is_some())
        else {
            return Ok(Vec::new());
        };
        if self.txn.lake.read(distinct::has_offset(self.txn.lake.catalog(), consumer, table.uuid, offset))? {
            return Ok(Vec::new());
        }
        self.txn.scan(&def, Some(self.txn.resolve(At::Version(offset.0))?))?.losers()
    }

    /// Moves `consumer`'s offset when the transaction commits.
    pub fn commit_offset(&self, table: &Arc<TableDef>, consumer: &str, snapshot: i64) -> Result<()> {
        self.txn.lake.ensure_writable()?;
        let (position, to) = (self.position(table, consumer)?, self.txn.resolve(At::Version(snapshot))?);
        match self.effective_offset(table, consumer, &position) {
            Some(offset) if offset > self.txn.snapshot()? => return Err(offset_moved(table, consumer)),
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
        position.name.record(self.txn, consumed_name(self.txn, table, consumer)?, table.id, to)?;
        self.txn.edit(|pending| {
            let offset = OffsetMove { table: table.clone(), to, seen: position.own, releases };
            pending.offsets.insert((consumer.to_owned(), table.uuid), offset);
            Ok(())
        })
    }

    /// Removes all of `consumer`'s offsets when the transaction commits. Returns them.
    pub fn drop_consumer(&self, consumer: &str) -> Result<Vec<ConsumerOffset>> {
        self.txn.lake.ensure_writable()?;
        let mut offsets = self.offsets()?;
        offsets.retain(|offset| offset.consumer == consumer);
        if !offsets.is_empty() {
            let name = consumer.to_owned();
            self.txn.on_commit(move |catalog, _| Ok(offsets::delete_consumed_names(catalog, &name)))?;
            self.txn.edit(|pending| {
                pending.offsets.retain(|(name, _), _| name != consumer);
                pending.dropped_consumers.insert(consumer.to_owned());
                Ok(())
            })?;
        }
        Ok(offsets)
    }

    /// All offsets as they are stored now, with this transaction's own changes. By consumer.
    pub fn offsets(&self) -> Result<Vec<ConsumerOffset>> {
        let snapshot = self.txn.snapshot()?;
        let stored = self.txn.lake.read(offsets::all(self.txn.lake.catalog()))?.into_iter();
        let mut offsets: BTreeMap<_, _> =
            stored.map(|(it, table)| ((it.consumer, it.table_uuid), (it.snapshot, table))).collect();
        self.txn.peek(|pending| {
            offsets.retain(|(consumer, _), _| !pending.dropped_consumers.contains(consumer));
            for (key, offset) in &pending.offsets {
                offsets.retain(|(consumer, uuid), _| *consumer != key.0 || !offset.releases.contains(uuid));
                offsets.insert(key.clone(), (offset.to, Some(offset.table.id)));
            }
        });
        let describe = |((consumer, table_uuid), (at, id)): ((String, Uuid), (SnapshotId, Option<TableId>))| {
            let table = id.map(|id| self.txn.qualified_name(id, snapshot)).transpose()?.flatten();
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

    fn effective_offset(&self, table: &TableDef, consumer: &str, stored: &Position) -> Option<SnapshotId> {
        self.txn.peek(|pending| match pending.offsets.get(&(consumer.to_owned(), table.uuid)) {
            Some(offset) => Some(offset.to),
            None => stored.own.filter(|_| !pending.dropped_consumers.contains(consumer)),
        })
    }

    /// The consumer's own offset is the one that this transaction saw first.
    fn position(&self, table: &TableDef, consumer: &str) -> Result<Position> {
        if !(1..=128).contains(&consumer.chars().count()) {
            bail!(InvalidInput, "a consumer's name must have 1 to 128 characters");
        }
        let created = SnapshotId(self.txn.snapshot()?.0 + 1);
        let mut position = Position { own: None, ancestors: Vec::new(), created, name: NameHistory::default() };
        let newest = self.txn.change_of(table.id).and_then(|change| change.replaces).unwrap_or(table.id);
        let (catalog, name) = (self.txn.lake.catalog(), consumed_name(self.txn, table, consumer)?);
        let (incarnations, holders, last) = self.txn.lake.read((
            offsets::along_replacements(catalog, consumer, newest),
            offsets::name_holders(catalog, &name, self.txn.snapshot()?),
            offsets::last_consumed(catalog, &name),
        ))?;
        let dropped = self.txn.peek(|pending| pending.dropped_consumers.contains(consumer));
        for Incarnation { uuid, created, offset } in incarnations {
            if uuid == table.uuid {
                (position.own, position.created) = (offset, created);
            } else if offset.is_some() && !dropped {
                position.ancestors.push(uuid);
            }
        }
        position.name = NameHistory::new(self.txn, &name, table.id, holders, last)?;
        position.name.predecessors.retain(|_| !dropped);
        position.own = *self.txn.seen.lock().offsets.entry((consumer.to_owned(), table.uuid)).or_insert(position.own);
        Ok(position)
    }
}
