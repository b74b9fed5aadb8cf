//! Why a window cannot have a strategy.

use serde::Serialize;

use super::cost::Estimate;
use super::{Demand, Limits, Strategy};
use crate::derived::windows::grid::{MAX_PANES, show_bytes};
use crate::derived::windows::sketch::rank_error;

/// In the order in which they are checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Capability,
    Accuracy,
    MemoryBudget,
    Latency,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Capability => "capability",
            Self::Accuracy => "accuracy",
            Self::MemoryBudget => "memory budget",
            Self::Latency => "latency",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Rejection {
    pub reason: Reason,
    pub text: String,
    /// The limit to raise, or the change to make.
    pub remedy: String,
}

fn reject(reason: Reason, text: impl Into<String>, remedy: impl Into<String>) -> Option<Rejection> {
    Some(Rejection { reason, text: text.into(), remedy: remedy.into() })
}

/// What rules a strategy out regardless of the data and the other windows.
pub(super) fn alone(demand: &Demand, strategy: Strategy, limits: Limits) -> Option<Rejection> {
    use Reason::{Accuracy, Capability};
    match (strategy, &demand.unmergeable, demand.too_exact) {
        (Strategy::Rebuild, ..) => None,
        (Strategy::Keep, ..) if !limits.query_time_retention => reject(
            Capability,
            "deployment cannot keep query-time state across evaluations",
            "SET hoglake_query_time_retention = true",
        ),
        (Strategy::Ingest, ..) if !limits.ingestion_time => {
            reject(Capability, "deployment cannot build state at ingestion time", "SET hoglake_ingestion_time = true")
        }
        (_, Some(why), _) => reject(
            Capability,
            format!("its state cannot be merged: {why}"),
            "aggregate one table with count, sum, avg, min, max, variance, arg_max, distinct counts or approx_quantile, of plain values",
        ),
        (Strategy::Keep, ..) if demand.cadence.every != demand.cadence.width() => reject(
            Capability,
            "the 'every' interval is longer than a pane, so one read would have to build several panes",
            "make 'lookback' a multiple of 'every'",
        ),
        (_, _, Some(wanted)) => reject(
            Accuracy,
            format!("no sketch is accurate enough for rank_error {wanted}"),
            format!("raise rank_error to {:.5}", rank_error(u16::MAX) + 0.5e-5),
        ),
        _ => None,
    }
}

/// What rules it out once all windows are priced, and retain `retained_bytes` together.
pub(super) fn priced(demand: &Demand, estimate: &Estimate, retained_bytes: f64, limits: Limits) -> Option<Rejection> {
    if estimate.grid.is_some_and(|grid| demand.cadence.lookback / grid.width > MAX_PANES) {
        return reject(
            Reason::Capability,
            format!("sharing panes with other windows would split it into more than {MAX_PANES} panes"),
            "give the windows intervals with a larger common divisor",
        );
    }
    if estimate.retained_bytes > 0.0 && retained_bytes > limits.memory_budget {
        let (needed, left) = (show_bytes(retained_bytes), show_bytes(limits.memory_budget));
        return reject(
            Reason::MemoryBudget,
            format!("the panes need {needed}, but only {left} of the memory budget is free"),
            format!("raise hoglake_window_memory_budget by {}", show_bytes(retained_bytes - limits.memory_budget)),
        );
    }
    let limit = demand.max_latency_ms.filter(|limit| estimate.latency_ms > *limit)?;
    reject(
        Reason::Latency,
        format!("its latency of about {:.1} ms is above the limit of {limit} ms", estimate.latency_ms),
        format!("raise max_latency to {} ms", estimate.latency_ms.ceil()),
    )
}
