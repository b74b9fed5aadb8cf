//! What the tasks share: who runs them, how much they may do, and how they are recorded in the ledger.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::ledger::{self, Task, Trigger};
use crate::catalog::Catalog;
use crate::engine::settings::CLEANUP_GRACE;
use crate::engine::{Attached, Engine};
use crate::error::{ErrorKind, Result};
use crate::format::SnapshotId;
use crate::lake::Lake;

/// How many examples a report gives of what went wrong.
pub const MAX_SAMPLES: usize = 20;

/// What a task did. Its fields are the ledger's `result`.
pub trait Report: Serialize {
    /// How many items it processed.
    fn items(&self) -> u64;

    /// Whether it stopped with work left that it could do.
    fn more(&self) -> bool;

    /// What it tried and could not do, and will try again.
    fn trouble(&self) -> Option<&str> {
        None
    }
}

/// One call of one task. Tasks work in catalog transactions of their own, never in the caller's.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub engine: &'a dyn Engine,
    pub attached: &'a Attached,
    pub trigger: Trigger,
}

impl<'a> Run<'a> {
    pub fn manual(engine: &'a dyn Engine, attached: &'a Attached) -> Self {
        Self { engine, attached, trigger: Trigger::Manual }
    }

    /// How long running queries are given to finish, in microseconds.
    pub(super) fn grace(&self) -> Result<i64> {
        Ok(i64::try_from(CLEANUP_GRACE.duration(self.engine)?.as_micros()).unwrap_or(i64::MAX))
    }

    pub(super) fn lake(&self) -> &'a Arc<Lake> {
        self.attached.lake()
    }

    pub(super) fn catalog(&self) -> Catalog<'a> {
        self.lake().catalog()
    }

    /// The snapshot of the caller's explicit transaction, which continues to read after the task.
    pub(super) fn snapshot_in_use(&self) -> Result<Option<SnapshotId>> {
        (!self.engine.autocommit()).then(|| self.attached.txn.snapshot()).transpose()
    }

    /// A pass has other tasks waiting, so it gives each less.
    pub(super) fn budget(&self) -> Budget<'a> {
        let (batches, seconds) = if self.trigger == Trigger::Loop { (20, 10) } else { (200, 60) };
        Budget { engine: self.engine, batches, deadline: Instant::now() + Duration::from_secs(seconds), spent: false }
    }

    pub(super) fn unlimited(&self) -> Budget<'a> {
        Budget { batches: u32::MAX, deadline: Instant::now() + Duration::from_secs(u32::MAX.into()), ..self.budget() }
    }

    /// Runs `work` and records it in the ledger.
    pub(super) fn recorded<R: Report>(&self, task: Task, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let (started, manual) = (Instant::now(), self.trigger == Trigger::Manual);
        let outcome = work();
        let row = match &outcome {
            Ok(report) if manual || report.items() > 0 || report.trouble().is_some() => {
                Some(Ok(serde_json::to_value(report).unwrap_or_default()))
            }
            Err(cause) if manual || cause.kind != ErrorKind::Interrupted => Some(Err(cause)),
            _ => None,
        };
        if let Some(row) = row {
            ledger::record(self.lake(), task, self.trigger, started, row);
        }
        outcome
    }
}

/// Bounds one call, by batches and by time.
pub(super) struct Budget<'a> {
    engine: &'a dyn Engine,
    batches: u32,
    deadline: Instant,
    /// Whether a batch has been refused.
    pub spent: bool,
}

impl Budget<'_> {
    /// Whether another batch may start. Fails if the user has cancelled.
    pub fn allows_batch(&mut self) -> Result<bool> {
        self.engine.check_interrupt()?;
        self.spent |= self.batches == 0 || Instant::now() > self.deadline;
        self.batches = self.batches.saturating_sub(1);
        Ok(!self.spent)
    }
}

/// Keeps the first few of many messages.
pub(super) fn sample(samples: &mut Vec<String>, message: String) {
    if samples.len() < MAX_SAMPLES {
        samples.push(message.replace('\0', " "));
    }
}
