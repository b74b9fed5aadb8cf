//! One run: table by table, in rounds of planning and compacting until nothing is due.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::claim::{ClaimResult, Claimant, stale_error};
use super::group::{Job, Span};
use super::packing::Effort;
use super::plan::{Group, RunScope, TableState};
use super::report::{GroupReport, Report, Status};
use super::request::Request;
use crate::catalog::branches;
use crate::catalog::maintenance::compaction;
use crate::engine::{Attached, Engine};
use crate::error;
use crate::error::{ErrorKind, Result};
use crate::format::{FileId, SnapshotId, TableDef, TableKind};
use crate::lake::{CommitInfo, failpoint};

/// How many times to try files that other transactions keep changing.
const ATTEMPTS: usize = 4;
/// Every round leaves fewer files due, and few runs need three. This limit ends a run even if the catalog is
/// inconsistent.
const ROUNDS: usize = 32;

struct Run<'a> {
    engine: &'a dyn Engine,
    lake: &'a Attached,
    request: &'a Request,
    claimant: Option<Arc<Claimant>>,
    report: Report,
    /// How many more groups may be compacted.
    budget: usize,
}

pub(super) fn run(engine: &dyn Engine, lake: &Attached, request: &Request) -> Result<Report> {
    let budget = request.max_groups.unwrap_or(usize::MAX);
    let mut run = Run { engine, lake, request, claimant: None, report: Report::default(), budget };
    let txn = run.transaction().txn;
    let (head, mut tables) = (txn.head()?, Vec::new());
    match &request.tables {
        Some(ids) => ids.iter().try_for_each(|id| txn.table_by_id(*id, None).map(|table| tables.extend(table)))?,
        None => {
            let namespaces = txn.namespaces(None)?;
            namespaces.iter().try_for_each(|it| txn.tables(&it.name, None).map(|more| tables.extend(more)))?;
        }
    }
    // A pane's rows must stay in one file, so windows merge their own.
    tables.retain(|table| table.kind != TableKind::Panes);
    if request.tables.is_none() {
        // Compacting a whole branch must not copy the tables that it only reads.
        let catalog = lake.lake().catalog();
        let inherited = catalog.read(branches::inherited(catalog, None).unless(!catalog.is_branch()))?;
        tables.retain(|table| !inherited.contains(&table.id));
    }
    if request.effort == Effort::Routine && !tables.is_empty() {
        // Passes are bounded, so each starts at a different table: a busy table must not starve those after it.
        let first = head.read_at.unsigned_abs() as usize % tables.len();
        tables.rotate_left(first);
    }
    let mut span = Span::WHOLE;
    for (index, table) in tables.iter().enumerate() {
        match run.compact_table(table, head.snapshot, span.take(1.0, (tables.len() - index) as f64)) {
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) => run.report.groups.push(GroupReport::failed(table, None, cause)),
            Ok(()) => {}
        }
    }
    engine.report_progress(1.0, 0.0);
    Ok(run.report)
}

impl Run<'_> {
    fn transaction(&self) -> Attached {
        if self.request.joined { self.lake.clone() } else { self.lake.begin_own() }
    }

    fn compact_table(&mut self, table: &TableDef, start: SnapshotId, mut span: Span) -> Result<()> {
        let mut run_scope = RunScope { start, written: HashSet::new(), set_aside: HashSet::new() };
        let mut conflicts = HashMap::<FileId, usize>::new();
        // The first two cannot see their own results.
        let single_round = self.request.joined || self.request.dry_run || self.request.inline_files.is_some();
        for _ in 0..if single_round { 1 } else { ROUNDS } {
            self.engine.check_interrupt()?;
            let txn = self.transaction().txn;
            let Some(table) = txn.table_by_id(table.id, None)?.filter(|_| self.budget > 0) else { break };
            if !self.request.dry_run {
                txn.lake().adopt(&table)?;
            }
            let table_state = TableState::take(&txn, table, self.request)?;
            let (mut groups, within_partitions) = table_state.plan(&txn, self.request, &run_scope)?;
            // Moved rows would make their partitions due again, so those wait for the next round.
            let mut round = span.take(if groups.is_empty() || single_round { 0.95 } else { 0.5 }, 1.0);
            if groups.is_empty() || single_round {
                groups.extend(within_partitions);
            }
            if groups.is_empty() {
                break;
            }
            let mut bytes_left: f64 = groups.iter().take(self.budget).map(Group::bytes).sum();
            for group in &groups {
                if self.budget == 0 {
                    break;
                }
                let report = self.attempt(&table_state, group, round.take(group.bytes(), bytes_left))?;
                bytes_left -= group.bytes();
                let ids = group.files.iter().map(|file| file.id);
                if report.status == Status::Conflict && !single_round {
                    ids.clone().for_each(|id| *conflicts.entry(id).or_default() += 1);
                    if ids.clone().all(|id| conflicts.get(&id) < Some(&ATTEMPTS)) {
                        continue;
                    }
                }
                if matches!(report.status, Status::Compacted | Status::Planned) {
                    self.budget -= 1;
                    run_scope.written.extend(report.tally.written.iter().cloned());
                } else {
                    run_scope.set_aside.extend(ids);
                }
                self.report.groups.push(report);
            }
        }
        Ok(())
    }

    /// Fails only if the run is interrupted.
    fn attempt(&mut self, table_state: &TableState, group: &Group, span: Span) -> Result<GroupReport> {
        self.engine.check_interrupt()?;
        self.engine.report_progress(span.start, 0.0);
        self.compact_group(table_state, group, span).or_else(|cause| {
            self.engine.check_interrupt()?;
            if cause.kind == ErrorKind::Interrupted {
                return Err(cause);
            }
            let mut report = GroupReport::failed(&table_state.table, Some(group), cause);
            if report.status == Status::Conflict {
                let catalog = self.lake.lake().catalog();
                let staleness = compaction::staleness(catalog, &group.committed_ids(), table_state.snapshot);
                report.staleness = catalog.read(staleness).unwrap_or_default();
            }
            Ok(report)
        })
    }

    fn compact_group(&mut self, table_state: &TableState, group: &Group, span: Span) -> Result<GroupReport> {
        let (table, lake) = (&table_state.table, self.transaction());
        let job =
            Job { engine: self.engine, lake: &lake, table_state, group, span, may_inline: self.request.may_inline };
        if self.request.dry_run {
            return Ok(GroupReport { tally: job.dry_run()?, ..GroupReport::new(table, Some(group), Status::Planned) });
        }
        if lake.txn.table_by_id(table.id, None)?.as_ref() != Some(table) {
            let name = &table.name;
            return Err(error!(
                Conflict,
                "conflict on table \"{name}\": another transaction altered it; compact again"
            ));
        }
        let claimant = match &self.claimant {
            Some(claimant) => claimant,
            None => self.claimant.insert(Claimant::start(lake.lake())?),
        };
        let claim = match claimant.claim(table.id, group, table_state.snapshot)? {
            ClaimResult::Won(claim) => claim,
            ClaimResult::Taken => return Ok(GroupReport::new(table, Some(group), Status::Claimed)),
            ClaimResult::Stale(staleness) => return Err(stale_error(staleness, &table.name)),
        };
        let tally = lake.txn.atomically(|| {
            let tally = job.perform(claim)?;
            self.engine.check_interrupt().map(|()| tally)
        })?;
        if !self.request.joined {
            let (author, message) = (Some("compaction".to_owned()), Some("Remove duplicates".to_owned()));
            lake.txn.set_commit_info(CommitInfo { author, message, ..CommitInfo::default() });
            self.engine.commit(&lake)?;
            failpoint::hit("compaction.after_commit")?;
        }
        Ok(GroupReport { tally, ..GroupReport::new(table, Some(group), Status::Compacted) })
    }
}
