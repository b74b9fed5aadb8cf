//! What a merge does to each table, and whether the lake's own changes conflict with that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use uuid::Uuid;

use super::{Merge, Plan};
use crate::catalog::changes::table_history;
use crate::catalog::{additions, branches, definitions, maintenance::erasure};
use crate::error::Result;
use crate::format::{FieldId, Predicate, TableDef, TableId, TableKind};
use crate::lake::{Difference, RankedRow, RowSet, ScanFile, count_rows, row_set, union, without_rows};
use crate::versions::objects::{ObjectChange, Placed, Verb, stored_files, tables_at};

pub(super) enum Step {
    Drop {
        table: Placed,
        is_replaced: bool,
    },
    /// Creates a table, or with the id of a dropped one brings that back.
    Create {
        id: TableId,
        theirs: Placed,
        files: Vec<ScanFile>,
    },
    Change(Box<Edit>),
}

pub(super) struct Edit {
    pub ours: Arc<TableDef>,
    pub theirs: Placed,
    /// With the id that the table has in the lake.
    pub merged: TableDef,
    pub removed: RowSet,
    pub added: Vec<ScanFile>,
}

type Conflict = Option<String>;

impl Merge<'_> {
    pub(super) fn plan_tables(&self, plan: &mut Plan) -> Result<()> {
        let (branch, txn, head) = (&self.branch, &self.lake.txn, self.branch.snapshot()?);
        let mut unwritten = branch.lake().read(branches::inherited(branch.lake().catalog(), None))?;
        let mut present = HashSet::new();
        for schema in branch.namespaces(None)? {
            present.extend(branch.table_names(&schema.name, None)?.into_iter().map(|(id, _)| id));
        }
        unwritten.retain(|id| present.contains(id));
        let by_uuid = |at| -> Result<BTreeMap<Uuid, Placed>> {
            Ok(tables_at(branch, at, |id| !unwritten.contains(&id))?.into_iter().map(|it| (it.def.uuid, it)).collect())
        };
        let (before, after) = (by_uuid(self.base)?, by_uuid(head)?);
        let uuids =
            Vec::from_iter(before.keys().chain(after.keys().filter(|uuid| !before.contains_key(uuid))).copied());
        let ids = txn.lake().read(definitions::ids_of(txn.lake().catalog(), &uuids))?;
        txn.definitions(&Vec::from_iter(ids.values().copied()), None)?;
        for uuid in &uuids {
            let id = ids.get(uuid).copied();
            let ours = id.map_or(Ok(None), |id| txn.table_by_id(id, None))?;
            match (before.get(uuid), after.get(uuid)) {
                (Some(base), Some(theirs)) => self.plan_edit(plan, &base.def, theirs, ours)?,
                (Some(base), None) => ours.map_or(Ok(()), |ours| self.plan_drop(plan, base, ours))?,
                (None, Some(theirs)) => self.plan_creation(plan, theirs, id, ours.is_some())?,
                (None, None) => {}
            }
        }
        Ok(())
    }

    fn report(&self, plan: &mut Plan, table: &Placed, verb: Verb, rows: (i64, i64), conflict: Conflict) -> Result<()> {
        let rows = (table.def.kind != TableKind::Window).then_some(rows);
        plan.changes.extend(ObjectChange::of_table(self.lake, table, verb)?.map(|change| ObjectChange {
            rows,
            conflict,
            ..change
        }));
        Ok(())
    }

    fn plan_creation(&self, plan: &mut Plan, theirs: &Placed, id: Option<TableId>, exists: bool) -> Result<()> {
        let (files, rows) =
            (stored_files(&self.branch, &theirs.def, None)?, self.branch.scan(&theirs.def, None)?.row_count()?);
        plan.tables.push(Step::Create { id: id.unwrap_or(TableId::UNASSIGNED), theirs: theirs.clone(), files });
        self.report(plan, theirs, Verb::Created, (rows, 0), exists.then(|| "the lake has restored it too".to_owned()))
    }

    fn plan_drop(&self, plan: &mut Plan, base: &Placed, ours: Arc<TableDef>) -> Result<()> {
        let (name, is_plain) = (&base.def.name, ours.kind == TableKind::Plain);
        let is_replaced = is_plain && self.branch.table_id(&base.schema, name, None)?.is_some();
        let has_other_rows =
            || self.lake_changes(&base.def, &ours).map(|it| !it.removed().is_empty() || !it.added().is_empty());
        let conflict = if ours.name != *name {
            Some(format!("the lake has renamed it to \"{}\"", ours.name))
        } else if is_replaced && !ours.is_defined_like(&base.def) {
            Some("the branch replaced it, and the lake has altered it".to_owned())
        } else {
            (is_replaced && has_other_rows()?)
                .then(|| "the branch replaced it, and the lake has changed its rows".to_owned())
        };
        self.report(plan, base, Verb::Dropped, (0, self.lake.txn.scan(&ours, None)?.row_count()?), conflict)?;
        plan.tables.push(Step::Drop { table: Placed { schema: base.schema.clone(), def: ours }, is_replaced });
        Ok(())
    }

    /// How the rows that the lake shows differ from those of the base.
    fn lake_changes(&self, base: &Arc<TableDef>, ours: &Arc<TableDef>) -> Result<Difference> {
        let before = self.branch.scan(base, Some(self.base))?.files(&Predicate::True)?;
        let after = self.lake.txn.scan(ours, None)?.files(&Predicate::True)?;
        Difference::between(self.lake.lake(), &wide(ours, base), before, after)
    }

    fn plan_edit(
        &self,
        plan: &mut Plan,
        base: &Arc<TableDef>,
        theirs: &Placed,
        ours: Option<Arc<TableDef>>,
    ) -> Result<()> {
        let (lake, def, is_plain) = (self.lake.lake(), &theirs.def, base.kind == TableKind::Plain);
        // A derived table gets its rows from its own sources, and only a view's extras hold anything that users chose.
        let differs =
            |this: &TableDef| !this.is_defined_like(base) || base.is_materialized_view() && this.extras != base.extras;
        let between = |rows: fn(crate::lake::Scan) -> crate::lake::Scan| {
            let files = |def, at| rows(self.branch.scan(def, at)?).files(&Predicate::True);
            Difference::between(lake, &wide(def, base), files(base, Some(self.base))?, files(def, None)?)
        };
        let stored = if is_plain { between(|scan| scan.stored())? } else { Difference::default() };
        let visible = if base.dedup().or(def.dedup()).is_some() { Some(between(|scan| scan)?) } else { None };
        let shown = visible.as_ref().unwrap_or(&stored);
        let (counts, is_altered) = ((count_rows(&shown.added()), count_rows(&shown.removed())), differs(def));
        if counts == (0, 0) && !is_altered {
            return Ok(());
        }
        let verb = if is_altered { Verb::Altered } else { Verb::Changed };
        let Some(ours) = ours else {
            return self.report(plan, theirs, verb, counts, Some("the lake has dropped or replaced it".to_owned()));
        };
        let mut merged = TableDef::clone(if is_altered { def } else { &ours });
        (merged.id, merged.namespace, merged.next_field_id) = (ours.id, ours.namespace, def.next_field_id);
        if !base.is_materialized_view() {
            merged.extras.clone_from(&ours.extras);
        }
        let mut edit = Edit { ours, theirs: theirs.clone(), merged, removed: RowSet::new(), added: stored.added() };
        let mut conflict = match (is_altered, differs(&edit.ours)) {
            (true, true) => Some("both the branch and the lake have altered it".to_owned()),
            (true, false) => self.check_their_alter(base, &edit)?,
            (false, true) => self.check_our_alter(base, &edit)?,
            (false, false) => None,
        };
        if conflict.is_none() && is_plain {
            let deleted = self.without_superseded(base, &edit, stored.deleted)?;
            conflict = self.place_rows(&Difference { deleted, ..stored }, &mut edit)?;
        }
        plan.tables.push(Step::Change(edit.into()));
        self.report(plan, theirs, verb, counts, conflict)
    }

    fn check_their_alter(&self, base: &Arc<TableDef>, Edit { ours, theirs, .. }: &Edit) -> Result<Conflict> {
        if theirs.def.undoes_alter_of(ours) {
            return Ok(Some("the branch has a column or a type that the lake has dropped or promoted".to_owned()));
        }
        let Err(cause) = theirs.def.admits_rows_of(base) else { return Ok(None) };
        let has_unseen_rows = !self.lake_changes(base, ours)?.added().is_empty()
            || base.dedup().is_some() && !self.has_same_stored_rows(base, ours)?;
        Ok(has_unseen_rows
            .then(|| format!("{cause} on the branch, which has not seen rows that the lake has added or updated")))
    }

    /// Whether the lake has no row, shown or hidden, that the base lacks.
    fn has_same_stored_rows(&self, base: &Arc<TableDef>, ours: &Arc<TableDef>) -> Result<bool> {
        let (before, after) =
            (stored_files(&self.branch, base, Some(self.base))?, stored_files(&self.lake.txn, ours, None)?);
        Ok(Difference::between(self.lake.lake(), ours, before, after)?.added().is_empty())
    }

    fn check_our_alter(&self, base: &TableDef, Edit { ours, theirs, added, .. }: &Edit) -> Result<Conflict> {
        if let Some(cause) =
            ours.admits_rows_of(base).err().filter(|_| !added.is_empty() || ours.dedup() != base.dedup())
        {
            return Ok(Some(format!("{cause} in the lake, and the branch's rows were written without that")));
        }
        // A column that the branch has added and dropped again may have had the id of one that the lake has added.
        let (branch, known) = (self.branch.lake(), Vec::<FieldId>::from_iter(base.fields().map(|field| field.id)));
        let may_collide = ours.fields().any(|field| !known.contains(&field.id) && field.id < theirs.def.next_field_id);
        let suspects =
            branch.read(erasure::with_dropped_columns(branch.catalog(), base.id, &known).unless(!may_collide))?;
        let collides = added.iter().any(|file| suspects.contains(&file.id));
        Ok(collides.then(|| "both the branch and the lake have added a column".to_owned()))
    }

    /// Leaves out the rows that lose to one which the branch still has. Whether compaction has removed them there must
    /// make no difference.
    fn without_superseded(&self, base: &TableDef, edit: &Edit, deleted: Vec<ScanFile>) -> Result<Vec<ScanFile>> {
        let (lake, table) = (self.lake.lake(), &edit.theirs.def);
        if deleted.is_empty() || table.dedup().is_none() || table.dedup() != base.dedup() {
            return Ok(deleted);
        }
        let winners = self.branch.scan(table, None)?.files(&Predicate::True)?;
        let (shown, mut superseded) = (row_set(lake, &winners)?, RowSet::new());
        let is_shown = |row: &RankedRow| shown.get(&row.file).is_some_and(|rows| rows.contains(row.position));
        lake.key_engine()?.rank_by_key(&wide(table, base), deleted.clone(), winners, &mut |ranked| {
            for row in &ranked[..ranked.iter().rposition(is_shown).unwrap_or(0)] {
                superseded.entry(row.file).or_default().insert(row.position);
            }
        })?;
        without_rows(lake, deleted, &superseded)
    }

    /// Finds the rows that the branch has removed among the lake's, and checks that those which it has added fit in.
    fn place_rows(&self, changes: &Difference, edit: &mut Edit) -> Result<Conflict> {
        let (lake, table) = (self.lake.lake(), &Arc::new(edit.merged.clone()));
        let present = stored_files(&self.lake.txn, &edit.ours, None)?;
        let (mut lost, mut found) = (0, Vec::new());
        for (rows, are_updated) in [(&changes.deleted, false), (&changes.preimages, true)] {
            let located = Difference::between(lake, table, rows.clone(), present.clone())?;
            lost += count_rows(&located.preimages);
            lost += match table.dedup() {
                None => count_rows(&located.deleted),
                // Compaction removes the rows that newer ones hide. But an update must not bring a deleted key back.
                Some(_) if are_updated && !located.deleted.is_empty() => {
                    let superseded =
                        lake.key_engine()?.sharing_keys(table, located.deleted.clone(), present.clone())?;
                    count_rows(&without_rows(lake, located.deleted, &superseded)?)
                }
                Some(_) => 0,
            };
            found.extend(located.kept);
        }
        if lost > 0 {
            return Ok(Some(format!(
                "the lake has deleted or updated {lost} of the rows that the branch deletes or updates"
            )));
        }
        let scan = self.lake.txn.scan(&edit.ours, None)?;
        let removed = row_set(lake, &found)?;
        // As a DELETE does. Otherwise a late row would show, unless compaction had removed it.
        edit.removed = union([scan.losers_to(removed.clone())?, removed]);
        if let Some(key) = scan.find_clash(table, &edit.added, &edit.removed)? {
            return Ok(Some(format!("both the branch and the lake have written the key \"{key}\"")));
        }
        self.check_repeats(edit, present)
    }

    /// Both sides may have got the same rows by adding a file, or by a restore.
    fn check_repeats(&self, edit: &Edit, present: Vec<ScanFile>) -> Result<Conflict> {
        let (lake, branch, table, head) =
            (self.lake.lake(), self.branch.lake(), edit.theirs.def.id, self.branch.head()?);
        let (places, history) = branch.read((
            additions::made_in(branch.catalog(), table, (self.base, head.snapshot)),
            table_history(branch.catalog(), table, self.base, head.snapshot),
        ))?;
        if let Some(place) = lake.read(additions::at_places(lake.catalog(), edit.ours.id, places))?.into_keys().min() {
            return Ok(Some(format!(
                "both the branch and the lake have added the file {}",
                crate::lake::urls::redact(&place)
            )));
        }
        if history.restores().next().is_none() && head.floor <= self.base {
            return Ok(None);
        }
        let others = without_rows(lake, present, &edit.removed)?;
        let again = Difference::between(lake, &Arc::new(edit.merged.clone()), edit.added.clone(), others)?;
        let repeats = !again.kept.is_empty() || !again.postimages.is_empty();
        Ok(repeats.then(|| "both the branch and the lake have brought back the same rows".to_owned()))
    }
}

/// `table` with types that hold the rows of `other` too.
fn wide(table: &TableDef, other: &TableDef) -> Arc<TableDef> {
    let mut table = table.clone();
    table.widen_to(other);
    Arc::new(table)
}
