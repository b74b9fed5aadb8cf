//! Publishing a branch: a comparison of three states, which are the branch's base, the branch now, and the lake now.
//!
//! The base is the fork at first, and afterwards what was merged last. Tables are matched by uuid, and views and schemas
//! by name. Planning changes nothing, so a diff is a merge that stops after it.

mod names;
mod publish;
mod tables;

use std::sync::Arc;

use self::tables::Step;
use super::marks::refuse_on_branch;
use super::objects::{ObjectChange, begin_work, refuse_uncommitted};
use crate::catalog::pins::PinKind;
use crate::derived::views::WholeView;
use crate::engine::{Attached, Engine, keys};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::{Transaction, unknown_branch};
use crate::{bail, error};

/// The states to compare.
struct Merge<'a> {
    lake: &'a Attached,
    name: &'a str,
    branch: Arc<Transaction>,
    base: SnapshotId,
}

#[derive(Default)]
struct Plan {
    changes: Vec<ObjectChange>,
    tables: Vec<Step>,
    dropped_views: Vec<WholeView>,
    new_views: Vec<WholeView>,
    dropped_schemas: Vec<String>,
    new_schemas: Vec<String>,
}

impl<'a> Merge<'a> {
    /// `None` if the branch has never been attached for writing.
    fn open(engine: &dyn Engine, lake: &'a Attached, name: &'a str) -> Result<Option<Self>> {
        refuse_on_branch(lake, "compare or merge a branch")?;
        lake.txn.pins().find(PinKind::Branch, name)?.ok_or_else(|| unknown_branch(name))?;
        let Some(branch) = lake.lake().branch(name)? else { return Ok(None) };
        keys::serve(&branch, engine.background());
        let branch = branch.begin();
        let base = branch.pins().find(PinKind::Base, "")?.ok_or_else(|| unknown_branch(name))?.snapshot;
        if base > branch.snapshot()? {
            return Err(merged_meanwhile(name));
        }
        Ok(Some(Self { lake, name, branch, base }))
    }

    fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::default();
        self.plan_tables(&mut plan)?;
        self.plan_views(&mut plan)?;
        self.plan_names(&mut plan)?;
        plan.changes = ObjectChange::tidy(plan.changes);
        Ok(plan)
    }
}

fn merged_meanwhile(branch: &str) -> crate::error::Error {
    error!(Conflict, "another transaction merged or dropped branch '{branch}'; run the transaction again")
}

/// What a merge would do, and what stands in its way.
pub fn diff(engine: &dyn Engine, lake: &Attached, branch: &str) -> Result<Vec<ObjectChange>> {
    refuse_uncommitted(&lake.txn, None, "compare a branch")?;
    Merge::open(engine, lake, branch)?.map_or(Ok(Vec::new()), |merge| Ok(merge.plan()?.changes))
}

pub fn merge(engine: &dyn Engine, lake: &Attached, branch: &str) -> Result<Vec<ObjectChange>> {
    begin_work(lake, "merge a branch")?;
    refuse_uncommitted(&lake.txn, None, "merge a branch")?;
    let Some(merge) = Merge::open(engine, lake, branch)? else { return Ok(Vec::new()) };
    let mut plan = merge.plan()?;
    let describe = |change: &ObjectChange| {
        let name = change
            .name
            .as_ref()
            .map_or_else(|| format!("schema {}", change.schema), |name| format!("{}.{name}", change.schema));
        Some(format!("\n- {name}: {}", change.conflict.as_ref()?))
    };
    let conflicts: String = plan.changes.iter().filter_map(describe).collect();
    if !conflicts.is_empty() {
        bail!(
            Conflict,
            "cannot merge branch '{branch}', and nothing was changed. Undo one side of each conflict, or redo the work on a \
             new branch:{conflicts}"
        );
    }
    let changes = std::mem::take(&mut plan.changes);
    merge.publish(plan).map(|()| changes)
}
