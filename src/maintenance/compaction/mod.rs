//! Compaction: merging small files, applying deletes, and removing duplicates. `docs/compaction.md` gives the rules.
//!
//! A [`run`] plans a table as groups of files. Each group is claimed, rewritten and committed by itself. Claims only
//! avoid duplicate work: correctness comes from the fact that the commit checks the group's files again, under the
//! commit lock.

mod claim;
mod filter;
mod group;
mod hook;
mod packing;
mod plan;
mod report;
mod request;
mod rewrite;
mod run;

use std::time::Instant;

pub use filter::PartitionFilter;
pub use packing::Effort;
pub use report::{GroupReport, Report, Status};
pub use request::{InlineFiles, Request};

use super::ledger::{self, Task, Trigger};
use crate::engine::{Attached, Engine};
use crate::error::Result;
use crate::format::TableId;

/// How many groups one pass of maintenance compacts at most.
pub(super) const GROUPS_PER_PASS: usize = 32;

fn routine() -> Request {
    Request { max_groups: Some(GROUPS_PER_PASS), effort: Effort::Routine, ..Request::default() }
}

/// Compacts on a user's request. A group that fails is in the report; an error means that the run itself stopped.
pub fn compact(engine: &dyn Engine, lake: &Attached, request: &Request) -> Result<Report> {
    recorded(engine, lake, request, Trigger::Manual)
}

/// Does a bounded part of the work that is due, in transactions of its own. It writes its own row in the run ledger,
/// unless it found nothing to do.
pub fn pass(engine: &dyn Engine, lake: &Attached) -> Result<Report> {
    recorded(engine, lake, &routine(), Trigger::Loop)
}

/// Routine compaction of a few tables, run by a writer after its own commit. It leaves no row in the ledger.
pub fn tidy(engine: &dyn Engine, lake: &Attached, tables: Vec<TableId>) -> Result<Report> {
    run::run(engine, lake, &Request { tables: Some(tables), may_inline: true, ..routine() })
}

/// The same for inline files. It reads no other file.
pub fn merge_inline(engine: &dyn Engine, lake: &Attached, tables: Vec<TableId>, files: InlineFiles) -> Result<Report> {
    let request = Request { tables: Some(tables), may_inline: true, inline_files: Some(files), ..Request::default() };
    run::run(engine, lake, &request)
}

fn recorded(engine: &dyn Engine, lake: &Attached, request: &Request, trigger: Trigger) -> Result<Report> {
    let started = Instant::now();
    if request.dry_run {
        return run::run(engine, lake, request);
    }
    lake.lake().writable_head()?;
    let report = run::run(engine, lake, request);
    if trigger == Trigger::Manual || !report.as_ref().is_ok_and(|report| report.groups.is_empty()) {
        ledger::record(lake.lake(), Task::Compaction, trigger, started, report.as_ref().map(Report::counters));
    }
    report
}
