//! Turning a checked transaction into catalog rows, and into what the cache must learn from them.
//!
//! A commit is one snapshot unless the format would misread that. Then it is up to four, in this order:
//!
//! 1. definitions, because an alter and a delete in one snapshot mean a truncate;
//! 2. rows;
//! 3. compaction, because the change feed skips all files of a snapshot that has one;
//! 4. a new sort order, because a file with explicit row ids is taken to follow the one live when it began.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::allocation::Allocation;
use super::change_log::Topic;
use super::directory::{Entry, Kind, View};
use super::effects::Effects;
use super::file::{DataFile, Partition, StatsState, VectorFile};
use super::file_rows::FileRow;
use super::file_set::Delta;
use super::head::{ADDED_FILES, Counters, State};
use super::hook::CommitContext;
use super::operation::Operation;
use super::pending::{CommitInfo, NewFile, Pending, TableChange};
use super::query::sql;
use super::table_rows::{Batch, write_definition};
use super::{Lake, Role, is_provisional};
use crate::error::Result;
use crate::format::{
    ColType, ColumnStats, DeletionVector, FieldId, FileId, NamespaceId, SnapshotId, TableDef, TableId, ViewId, bounds,
};
use crate::store::Statement;
use crate::{cells, error};

/// A deletion vector that is on storage, ready to be registered.
pub(super) struct NewVector {
    /// As the catalog will store it.
    pub path: String,
    pub size: i64,
    pub positions: Arc<DeletionVector>,
    /// The committed vector whose positions it includes.
    pub supersedes: Option<FileId>,
}

/// A table that outlives the commit, with lasting ids.
struct Settled<'a> {
    change: &'a TableChange,
    /// The definition that the commit's rows are written under, and the one that it leaves.
    first: Arc<TableDef>,
    last: Arc<TableDef>,
}

impl Settled<'_> {
    fn is_altered_first(&self) -> bool {
        self.change.is_altered() && self.change.base.as_ref() != Some(&self.first)
    }
}

pub(super) struct SnapshotRows<'a> {
    lake: &'a Lake,
    pending: &'a Pending,
    vectors: &'a HashMap<FileId, NewVector>,
    allocation: Allocation,
    next: Counters,
    context: CommitContext,
    effects: Effects,
    statements: Vec<Statement>,
    /// The rows and change rows of the snapshot being put together, and whether it counts as DDL.
    batch: Batch,
    changes: BTreeSet<(&'static str, i64)>,
    is_ddl: bool,
}

impl<'a> SnapshotRows<'a> {
    pub fn new(
        lake: &'a Lake,
        pending: &'a Pending,
        vectors: &'a HashMap<FileId, NewVector>,
        state: &State,
        allocation: Allocation,
    ) -> Self {
        let head = state.head;
        let context = CommitContext {
            catalog_id: lake.catalog_id(),
            head: head.snapshot,
            snapshot: head.snapshot,
            schema_version: head.schema_version,
            ..CommitContext::default()
        };
        let (effects, statements, changes) = Default::default();
        let batch = Batch::new(lake.catalog_id(), SnapshotId(head.snapshot.0 + 1));
        Self {
            lake,
            pending,
            vectors,
            allocation,
            next: state.next,
            context,
            effects,
            statements,
            batch,
            changes,
            is_ddl: false,
        }
    }

    pub fn build(mut self, info: &CommitInfo) -> Result<(Vec<Statement>, CommitContext, Effects)> {
        self.write_namespaces_and_views();
        let tables = self.settle_tables();
        self.write_definitions(&tables);
        if tables
            .iter()
            .any(|table| table.is_altered_first() && !table.change.truncated && !table.change.deletes.is_empty())
        {
            self.close_snapshot(info);
        }
        for table in tables.iter().filter(|table| table.change.changes_rows()) {
            self.write_rows(table)?;
        }
        self.close_snapshot(info);
        for table in tables.iter().filter(|table| !table.change.rewrites.is_empty()) {
            self.write_rewrites(table);
        }
        self.close_snapshot(&CommitInfo { author: Some("compaction".to_owned()), ..CommitInfo::default() });
        for table in tables.iter().filter(|table| !Arc::ptr_eq(&table.first, &table.last)) {
            self.write_alter(&table.first, &table.last);
        }
        self.close_snapshot(info);

        let (context, next) = (self.context, self.next);
        if context.snapshot > context.head {
            self.statements.push(sql!(
                "UPDATE hog_catalog SET last_snapshot_id = $2, schema_version = $3, next_namespace_id = $4,
                 next_table_id = $5, next_view_id = $6, next_file_id = $7 WHERE catalog_id = $1",
                context.catalog_id,
                context.snapshot.0,
                context.schema_version,
                next.namespace,
                next.table,
                next.view,
                next.file
            ));
        }
        let changed = tables.iter().filter(|table| table.change.changes_definition() || table.change.truncated);
        self.effects.definitions = changed.map(|table| TableDef::clone(&table.last)).collect();
        Ok((self.statements, context, self.effects))
    }

    /// Ends the snapshot being put together, unless it is empty.
    fn close_snapshot(&mut self, info: &CommitInfo) {
        if self.changes.is_empty() {
            return;
        }
        let (catalog, snapshot) = (self.context.catalog_id, self.batch.snapshot);
        self.context.snapshot = snapshot;
        self.context.schema_version += i64::from(std::mem::take(&mut self.is_ddl));
        self.statements.push(sql!(
            "INSERT INTO hog_snapshot (catalog_id, snapshot_id, snapshot_time, schema_version, author, commit_message)
             VALUES ($1, $2, {now}, $3, $4, $5)",
            catalog,
            snapshot.0,
            self.context.schema_version,
            info.author.clone(),
            info.message.clone()
        ));
        for (kind, object) in std::mem::take(&mut self.changes) {
            self.batch.insert(&super::table_rows::CHANGE, cells![snapshot.0, kind, object]);
            self.effects.changes.extend(Topic::of_change(kind, object).map(|topic| (snapshot, topic)));
        }
        let batch = std::mem::replace(&mut self.batch, Batch::new(catalog, SnapshotId(snapshot.0 + 1)));
        self.statements.extend(batch.into_statements(self.lake));
    }

    fn note_ddl(&mut self, kind: &'static str, object: i64) {
        self.changes.insert((kind, object));
        self.is_ddl = true;
    }

    fn begin_name(&mut self, mut entry: Entry) {
        entry.begin = self.batch.snapshot;
        self.effects.names.push(entry);
    }

    fn end_name(&mut self, kind: Kind, id: i64) {
        self.effects.ended_names.push((kind, id, self.batch.snapshot));
    }

    /// Takes the next id of a counter for the provisional id `id`.
    fn allocate(&mut self, id: i64, counter: fn(&mut Counters) -> &mut i64) -> i64 {
        let lasting = take(counter(&mut self.next));
        self.context.ids.insert(id, lasting);
        lasting
    }

    fn namespace(&self, id: NamespaceId) -> NamespaceId {
        self.context.namespace_id(id).unwrap_or(id)
    }

    fn write_namespaces_and_views(&mut self) {
        let pending = self.pending;
        for id in pending.dropped_namespaces.keys() {
            self.batch.drop_namespace(*id);
            self.note_ddl("namespace_dropped", id.0);
            self.end_name(Kind::Namespace, id.0);
        }
        for (id, name) in &pending.created_namespaces {
            let id = NamespaceId(self.allocate(id.0, |next| &mut next.namespace));
            self.batch.create_namespace(id, name);
            self.note_ddl("namespace_created", id.0);
            self.begin_name(Entry::of_namespace(id, name));
        }
        for id in pending.dropped_views.keys() {
            self.batch.drop_view(*id);
            self.note_ddl("view_dropped", id.0);
            self.end_name(Kind::View, id.0);
        }
        for view in pending.created_views.values() {
            let id = ViewId(self.allocate(view.id.0, |next| &mut next.view));
            let view = Arc::new(View { id, namespace: self.namespace(view.namespace), ..View::clone(view) });
            self.batch.create_view(&view);
            self.note_ddl("view_created", id.0);
            self.begin_name(Entry::of_view(view));
        }
    }

    fn settle_tables(&mut self) -> Vec<Settled<'a>> {
        let pending = self.pending;
        pending.tables.values().filter(|change| !change.dropped).map(|change| self.settle(change)).collect()
    }

    fn settle(&mut self, change: &'a TableChange) -> Settled<'a> {
        if !change.changes_definition() {
            return Settled { change, first: change.def.clone(), last: change.def.clone() };
        }
        let mut def = TableDef::clone(&change.def);
        let (next_spec, next_sort) = self.allocation.specs.get(&def.id).copied().unwrap_or((1, 1));
        if change.base.is_none() {
            (def.id, def.namespace) =
                (TableId(self.allocate(def.id.0, |next| &mut next.table)), self.namespace(def.namespace));
            self.allocation.rows.insert(def.id, (0, 0));
        }
        if let Some(spec) = def.partition.as_mut().filter(|spec| is_provisional(spec.id.0)) {
            self.context.ids.insert(std::mem::replace(&mut spec.id.0, next_spec), next_spec);
        }
        if let Some(sort) = def.sort.as_mut().filter(|sort| is_provisional(sort.id.0)) {
            sort.id.0 = next_sort;
        }
        let order = |table: &TableDef| table.sort.as_ref().map(|sort| sort.fields.clone());
        let mut sorted_files = change.new_files().filter(|new| new.file.explicit_row_ids);
        let unsorted = def.sort.is_some() && sorted_files.any(|new| order(&new.table) != order(&def));
        let last = Arc::new(def);
        let first = if unsorted { Arc::new(TableDef { sort: None, ..TableDef::clone(&last) }) } else { last.clone() };
        Settled { change, first, last }
    }

    fn write_definitions(&mut self, tables: &[Settled]) {
        let pending = self.pending;
        for (id, _) in pending.tables.iter().filter(|(_, change)| change.dropped) {
            self.batch.drop_table(*id);
            self.note_ddl("table_dropped", id.0);
            self.end_name(Kind::Table, id.0);
        }
        for table in tables {
            let (def, change) = (&table.first, table.change);
            match &change.base {
                Some(base) if table.is_altered_first() => {
                    self.write_alter(base, def);
                    self.widen_stored_bounds(change);
                }
                Some(_) => {}
                None => {
                    self.batch.create_table(def, change.replaces);
                    write_definition(&mut self.batch, None, def);
                    self.begin_name(Entry::of_table(def));
                    self.note_ddl("table_created", def.id.0);
                    if change.replaces.is_some() {
                        self.changes.extend([("table_altered", def.id.0), ("table_deleted_from", def.id.0)]);
                    }
                }
            }
        }
    }

    fn write_alter(&mut self, old: &TableDef, new: &TableDef) {
        self.note_ddl("table_altered", new.id.0);
        if write_definition(&mut self.batch, Some(old), new) {
            self.end_name(Kind::Table, new.id.0);
            self.begin_name(Entry::of_table(new));
        }
    }

    fn widen_stored_bounds(&mut self, change: &TableChange) {
        let (narrow, widened) = (self.allocation.narrow.remove(&change.def.id).unwrap_or_default(), change.widened());
        for (field, _) in &widened {
            let files = narrow.iter().filter(|(_, stats)| stats.field == *field).map(|(file, _)| file.0);
            self.batch.remove_stats(*field, files.collect());
        }
        for (file, stats) in narrow {
            self.batch.add_stats(file, &widen(stats, &widened));
        }
    }

    fn delta(&mut self, table: &Settled) -> &mut Delta {
        let appended_rows = self.allocation.rows.get(&table.last.id).map(|(_, total)| *total);
        let fresh = || (table.last.clone(), table.change.truncated, Delta { appended_rows, ..Delta::default() });
        &mut self.effects.files.entry(table.last.id).or_insert_with(fresh).2
    }

    fn write_rows(&mut self, table: &Settled) -> Result<()> {
        let (change, id, name) = (table.change, table.last.id, &table.last.name);
        self.delta(table);
        self.batch.record_operation(id, Operation::of_rows(change));
        if change.truncated {
            self.batch.truncate(id);
            self.note_ddl("table_altered", id.0);
            self.changes.insert(("table_deleted_from", id.0));
        }
        if !change.appended.is_empty() {
            let counters = self.allocation.rows.get(&id).copied();
            let (mut next_row_id, before) =
                counters.ok_or_else(|| error!(Io, "table \"{name}\" has no row in hog_table_stats"))?;
            let (mut rows, mut bytes) = (0_i64, 0_i64);
            for new in &change.appended {
                let start = if new.file.explicit_row_ids { new.file.row_id_start } else { next_row_id };
                if !new.file.explicit_row_ids {
                    let after = next_row_id.checked_add(new.file.record_count).filter(|after| !is_provisional(*after));
                    next_row_id = after.ok_or_else(|| error!(Constraint, "table \"{name}\" has run out of row ids"))?;
                }
                (rows, bytes) = (rows.saturating_add(new.file.record_count), bytes.saturating_add(new.file.size));
                self.write_file(table, new, start);
            }
            self.batch.count_appends(id, rows, bytes, next_row_id);
            self.delta(table).appended_rows = Some(before.saturating_add(rows));
            self.changes.insert(("table_inserted_into", id.0));
        }
        let vectors = self.vectors;
        for (target, vector) in change.deletes.keys().filter_map(|target| Some((*target, vectors.get(target)?))) {
            let target = self.context.file_id(target).unwrap_or(target);
            let file = VectorFile::new(
                FileId(take(&mut self.next.file)),
                vector.path.clone(),
                vector.positions.len().cast_signed(),
            );
            file.remember(self.lake, vector.positions.clone());
            self.batch.add_vector(id, target, &file, vector);
            self.delta(table).vectors.push((target, Arc::new(file)));
            self.changes.insert(("table_deleted_from", id.0));
        }
        Ok(())
    }

    fn write_rewrites(&mut self, table: &Settled) {
        for new in table.change.rewrites.iter().flat_map(|rewrite| &rewrite.outputs) {
            self.write_file(table, new, new.file.row_id_start);
        }
        let inputs = table.change.rewritten();
        self.batch.end_files(inputs.iter().copied());
        self.batch.record_operation(table.last.id, Operation::Compaction);
        self.delta(table).ended.extend(inputs);
        self.changes.insert(("table_compacted", table.last.id.0));
    }

    fn write_file(&mut self, table: &Settled, new: &NewFile, row_id_start: i64) {
        // A spec that the transaction set and replaced again never reaches the catalog.
        let partition = new.file.partition.as_ref().and_then(|partition| match is_provisional(partition.spec.id.0) {
            true => self
                .context
                .lasting(partition.spec.id.0)
                .and(table.last.partition.clone())
                .map(|spec| Arc::new(Partition { spec: Arc::new(spec), values: partition.values.clone() })),
            false => Some(partition.clone()),
        });
        let id = FileId(self.allocate(new.file.id.0, |next| &mut next.file));
        let file =
            DataFile { id, row_id_start, partition, snapshot: Some(self.batch.snapshot), ..DataFile::clone(&new.file) };
        let same = Arc::ptr_eq(&new.table, &table.change.def);
        let widened = if same { Vec::new() } else { table.last.widened_since(&new.table) };
        let known = new.stats.iter().filter(|_| file.stats_state == StatsState::Provided);
        let stats: Vec<_> = known.map(|stats| widen(stats.clone(), &widened)).collect();
        self.batch.add_file(table.last.id, &file, new);
        stats.iter().for_each(|stats| self.batch.add_stats(id, stats));
        if file.foreign {
            self.batch.require(ADDED_FILES, Role::Reader);
        }
        self.delta(table).added.push(FileRow { file, end: None, stats });
    }
}

fn take(counter: &mut i64) -> i64 {
    std::mem::replace(counter, *counter + 1)
}

fn widen(mut stats: ColumnStats, widened: &[(FieldId, ColType)]) -> ColumnStats {
    if let Some((_, ty)) = widened.iter().find(|(field, _)| *field == stats.field) {
        for bound in [&mut stats.lower, &mut stats.upper] {
            *bound = bound.take().and_then(|bytes| bounds::widen(*ty, &bytes));
        }
    }
    stats
}
