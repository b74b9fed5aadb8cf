//! What a merge does to views and schemas, and whether the names that it gives are free.

use std::collections::{BTreeSet, HashSet};

use super::tables::Step;
use super::{Merge, Plan};
use crate::derived::materialized::storage::is_hidden_name;
use crate::derived::views::WholeView;
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::Transaction;
use crate::versions::objects::{ObjectChange, Verb};

fn key(schema: &str, name: &str) -> (String, String) {
    (schema.to_ascii_lowercase(), name.to_ascii_lowercase())
}

impl Merge<'_> {
    pub(super) fn plan_views(&self, plan: &mut Plan) -> Result<()> {
        let (before, after) =
            (WholeView::all(&self.branch, self.base)?, WholeView::all(&self.branch, self.branch.snapshot()?)?);
        let ours = WholeView::all(&self.lake.txn, self.lake.txn.snapshot()?)?;
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let (base, theirs, ours) = (before.get(name), after.get(name), ours.get(name));
            let Some(shown) = theirs.or(base).filter(|_| theirs != base && theirs != ours) else { continue };
            let verb = match (base, theirs) {
                (None, _) => Verb::Created,
                (_, None) => Verb::Dropped,
                _ => Verb::Replaced,
            };
            let conflict = (ours != base).then(|| "the lake has created, replaced or dropped this view too".to_owned());
            plan.changes
                .push(ObjectChange { conflict, ..ObjectChange::new(&shown.schema, Some(&shown.view.name), verb) });
            plan.dropped_views.extend(ours.cloned());
            plan.new_views.extend(theirs.cloned());
        }
        Ok(())
    }

    /// Comes after the tables and views.
    pub(super) fn plan_names(&self, plan: &mut Plan) -> Result<()> {
        let txn = &self.lake.txn;
        let mut freed: HashSet<_> = plan.dropped_views.iter().map(|old| key(&old.schema, &old.view.name)).collect();
        let mut given: Vec<_> =
            plan.new_views.iter().map(|new| (new.schema.clone(), new.view.name.clone(), None)).collect();
        for step in &plan.tables {
            match step {
                Step::Drop { table, .. } => drop(freed.insert(key(&table.schema, &table.def.name))),
                Step::Create { theirs, .. } => {
                    given.push((theirs.schema.clone(), theirs.def.name.clone(), Some(theirs)))
                }
                Step::Change(edit) if edit.merged.name != edit.ours.name => {
                    freed.insert(key(&edit.theirs.schema, &edit.ours.name));
                    given.push((edit.theirs.schema.clone(), edit.merged.name.clone(), Some(&edit.theirs)));
                }
                Step::Change(_) => {}
            }
        }
        let (before, after, ours) =
            (schemas(&self.branch, Some(self.base))?, schemas(&self.branch, None)?, schemas(txn, None)?);
        let has = |schemas: &[String], name: &str| schemas.iter().any(|it| it.eq_ignore_ascii_case(name));
        for (schema, name, table) in given {
            let is_taken = txn.table_id(&schema, &name, None)?.is_some() || txn.view(&schema, &name, None)?.is_some();
            let conflict = match has(&before, &schema) && !has(&ours, &schema) {
                true => "the lake has dropped its schema",
                false if is_taken && !freed.contains(&key(&schema, &name)) => {
                    "the lake has given that name to something else"
                }
                false => continue,
            };
            let shown =
                table.map(|table| ObjectChange::of_table(self.lake, table, Verb::Created)).transpose()?.flatten();
            let name = shown.and_then(|change| change.name).unwrap_or(name);
            let is_it = |it: &&mut ObjectChange| {
                it.schema == schema && it.name.as_ref() == Some(&name) && it.verb != Verb::Dropped
            };
            plan.changes
                .iter_mut()
                .filter(is_it)
                .filter(|it| it.conflict.is_none())
                .for_each(|it| it.conflict = Some(conflict.to_owned()));
        }
        for schema in after.iter().filter(|name| !has(&before, name) && !has(&ours, name)) {
            plan.changes.push(ObjectChange::new(schema, None, Verb::Created));
            plan.new_schemas.push(schema.clone());
        }
        for schema in before.iter().filter(|name| !has(&after, name) && has(&ours, name)) {
            let tables =
                txn.tables(schema, None)?.into_iter().filter(|table| table.kind != crate::format::TableKind::Panes);
            let views = txn.views(schema, None)?;
            let mut names = tables.map(|table| table.name.clone()).chain(views.iter().map(|view| view.name.clone()));
            let conflict =
                names.find(|name| !freed.contains(&key(schema, name))).map(|name| match is_hidden_name(&name) {
                    true => "the lake has created a window or a materialized view in it".to_owned(),
                    false => format!("the lake has created \"{name}\" in it"),
                });
            plan.changes.push(ObjectChange { conflict, ..ObjectChange::new(schema, None, Verb::Dropped) });
            plan.dropped_schemas.push(schema.clone());
        }
        Ok(())
    }
}

fn schemas(txn: &Transaction, at: Option<SnapshotId>) -> Result<Vec<String>> {
    Ok(txn.namespaces(at)?.into_iter().map(|schema| schema.name).collect())
}
