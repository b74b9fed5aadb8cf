//! One bounded pass over all that is due: what `hog_maintain`, `CHECKPOINT` and the worker run.

use std::time::{Duration, Instant};

use super::compaction::Status;
use super::ledger::Trigger;
use super::run::{Report, Run};
use super::{cleanup, compaction, expire, hydrate, inline, retire, summary};
use crate::derived::{materialized, views, windows};
use crate::engine::{Attached, Engine};
use crate::error;
use crate::error::{Error, ErrorKind, Result, catch_panic};
use crate::lake::filters;

/// What a step got done.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    pub items: u64,
    /// Whether it stopped at its limit.
    pub more: bool,
    /// It may have failed for some items and continued with the others.
    pub error: Option<Error>,
    /// Whether the step itself waits before it tries a failed item again, so that it needs no backoff.
    pub paces_retries: bool,
}

impl Progress {
    fn of(report: impl Report) -> Self {
        let error = report.trouble().map(|text| error!(Io, "{text}"));
        Self { items: report.items(), more: report.more(), error, ..Self::default() }
    }

    fn count(items: usize) -> Self {
        Self { items: items as u64, ..Self::default() }
    }
}

pub struct Step {
    pub name: &'static str,
    work: fn(Run) -> Result<Progress>,
}

/// Statistics come before compaction, which can use them. Derived data follows what compaction changed, and releases
/// its snapshots before expiry runs.
pub const STEPS: [Step; 11] = [
    Step { name: "hydrator", work: |run| hydrate::hydrate(run, false).map(Progress::of) },
    Step { name: "compaction", work: compact },
    Step { name: "filters", work: fill_filters },
    Step { name: "views", work: |run| views::maintain(run.engine, run.attached).map(Progress::count) },
    Step { name: "materialized_views", work: refresh },
    Step { name: "windows", work: |run| windows::maintain(run.engine, run.attached).map(Progress::count) },
    Step { name: "inline_files", work: |run| inline::tidy(run).map(Progress::count) },
    Step { name: "expiry", work: |run| expire::expire(run, None).map(Progress::of) },
    Step { name: "retirement", work: |run| retire::retire(run).map(Progress::of) },
    Step { name: "cleanup", work: |run| cleanup::cleanup(run, cleanup::Options::default()).map(Progress::of) },
    Step {
        name: "summary",
        work: |run| {
            summary::update(run).map(|(published, more)| Progress {
                items: published.into(),
                more,
                ..Progress::default()
            })
        },
    },
];

fn compact(run: Run) -> Result<Progress> {
    let report = compaction::pass(run.engine, run.attached)?;
    let failed = report.groups.iter().filter(|group| group.status == Status::Failed);
    let mut errors = failed.filter_map(|group| {
        Some(group.error.clone()?.context(format_args!("cannot compact table \"{}\"", group.table.name)))
    });
    let compacted = report.count(Status::Compacted);
    Ok(Progress { more: compacted >= compaction::GROUPS_PER_PASS, error: errors.next(), ..Progress::count(compacted) })
}

fn fill_filters(run: Run) -> Result<Progress> {
    const VALUES_PER_PASS: i64 = 100_000_000;
    let (txn, mut budget, mut progress) = (run.attached.begin_own().txn, VALUES_PER_PASS, Progress::default());
    for namespace in txn.namespaces(None)? {
        for table in txn.tables(&namespace.name, None)? {
            let (stored, failure) = filters::fill(&txn, &table, &mut budget)?;
            progress.items += stored as u64;
            progress.error = progress.error.or(failure);
        }
    }
    Ok(Progress { more: budget <= 0, ..progress })
}

fn refresh(run: Run) -> Result<Progress> {
    let (refreshed, error) = materialized::maintain(run.engine, run.attached)?;
    Ok(Progress { error, paces_retries: true, ..Progress::count(refreshed) })
}

impl Step {
    /// Fails only if it is cancelled. Any other error, or a panic, is part of the result.
    pub fn run(&self, engine: &dyn Engine, attached: &Attached) -> Result<Progress> {
        engine.check_interrupt()?;
        let run = Run { engine, attached, trigger: Trigger::Loop };
        match catch_panic(|| (self.work)(run)) {
            Err(cause) if cause.kind == ErrorKind::Interrupted => Err(cause),
            outcome => Ok(outcome.unwrap_or_else(|cause| Progress { error: Some(cause), ..Progress::default() })),
        }
    }
}

/// Runs every step, even if others fail. Returns each one's name, result and duration.
pub fn maintain(engine: &dyn Engine, attached: &Attached) -> Result<Vec<(&'static str, Progress, Duration)>> {
    let lake = attached.lake();
    lake.writable_head()?;
    let timed = |step: &Step| {
        let started = Instant::now();
        Ok((step.name, step.run(engine, attached)?, started.elapsed()))
    };
    STEPS.iter().map(timed).collect()
}

/// What `CHECKPOINT` does. It has no rows to report failures in, so the first one is its error.
pub fn checkpoint(engine: &dyn Engine, attached: &Attached) -> Result<()> {
    let failed = |(name, progress, _): (&str, Progress, _)| {
        Some(progress.error?.context(format_args!("maintenance ran all its tasks, but the task '{name}' failed")))
    };
    maintain(engine, attached)?.into_iter().find_map(failed).map_or(Ok(()), Err)
}
