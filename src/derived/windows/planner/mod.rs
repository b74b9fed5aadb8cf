//! Chooses a strategy for each window in a group that can share panes. Pure: every number is passed in.

mod cost;
mod rejection;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use cost::{COEFFICIENTS, Coefficients, CostParts};
use cost::{Model, Priced};
pub use rejection::Rejection;

use super::grid::{Cadence, Grid};

/// With more assignments than this, the search is greedy.
const MAX_EXHAUSTIVE: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Rebuild,
    Ingest,
    Keep,
}

impl Strategy {
    pub const ALL: [Self; 3] = [Self::Rebuild, Self::Ingest, Self::Keep];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rebuild => "rebuild",
            Self::Ingest => "ingest",
            Self::Keep => "keep",
        }
    }

    /// When its state is built.
    pub fn label(self) -> &'static str {
        match self {
            Self::Rebuild => "query time",
            Self::Ingest => "ingestion time",
            Self::Keep => "query time, kept",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StateKind {
    Plain,
    /// KLL, with its k.
    Sketch(u16),
    /// Distinct values, or at most this many of their hashes.
    Set(Option<u16>),
}

/// What arrives in the source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Workload {
    /// Rows that pass the windows' filter, and rows that do not.
    pub rows_per_second: f64,
    pub filtered_per_second: f64,
    pub commits_per_second: f64,
    pub groups: f64,
    /// The mean size of a group's key.
    pub key_bytes: f64,
    /// How many values a group has for its distinct counts. 0 if unknown.
    pub distinct_values: f64,
}

/// What one window asks for.
#[derive(Debug, Clone)]
pub struct Demand {
    pub name: String,
    pub cadence: Cadence,
    /// States with the same name are shared.
    pub states: BTreeMap<String, StateKind>,
    /// Why its answer cannot be merged from panes.
    pub unmergeable: Option<String>,
    /// The rank error that it asks for, if no sketch can guarantee that.
    pub too_exact: Option<f64>,
    pub max_latency_ms: Option<f64>,
    pub forced: Option<Strategy>,
}

/// What the deployment allows.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub ingestion_time: bool,
    pub query_time_retention: bool,
    /// The bytes that these windows may retain together.
    pub memory_budget: f64,
    pub threads: f64,
    pub rates: Coefficients,
}

/// One window under one strategy, with the others as they were chosen.
#[derive(Debug, Clone, Serialize)]
pub struct Candidate {
    pub strategy: Strategy,
    /// What the window adds to the cost of the others, in CPU milliseconds per second.
    pub cost: f64,
    pub parts: CostParts,
    /// The size of the panes that it uses, shared or not.
    pub retained_bytes: u64,
    pub latency_ms: f64,
    pub panes: Option<Grid>,
    pub chosen: bool,
    pub rejected: Option<Rejection>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Search {
    Exhaustive,
    Greedy,
}

impl Search {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Exhaustive => "exhaustive",
            Self::Greedy => "greedy; the result may not be optimal",
        }
    }
}

#[derive(Debug, Clone)]
pub struct Plan {
    pub search: Search,
    /// For each window, one candidate per strategy. None is chosen if all are rejected.
    pub candidates: Vec<[Candidate; 3]>,
}

/// An assignment with its price, and what is wrong with each window under it.
struct Trial {
    assignment: Vec<Strategy>,
    priced: Priced,
    rejections: Vec<Option<Rejection>>,
}

impl Trial {
    fn failures(&self) -> usize {
        self.rejections.iter().flatten().count()
    }

    fn beats(&self, other: &Self) -> bool {
        (self.failures(), self.priced.cost) < (other.failures(), other.priced.cost)
    }
}

struct Planner<'a> {
    demands: &'a [Demand],
    limits: Limits,
    model: Model,
}

pub fn plan(demands: &[Demand], workload: Workload, limits: Limits) -> Plan {
    let model = Model { rates: limits.rates, workload, threads: limits.threads.max(1.0) };
    let planner = Planner { demands, limits, model };
    let options: Vec<_> = demands.iter().map(|demand| planner.options(demand)).collect();
    let assignments = options.iter().map(Vec::len).fold(1, usize::saturating_mul);
    let (search, best) = if assignments <= MAX_EXHAUSTIVE {
        (Search::Exhaustive, planner.try_all(&options))
    } else {
        (Search::Greedy, planner.climb(&options))
    };
    Plan { search, candidates: (0..demands.len()).map(|window| planner.candidates(&best, window)).collect() }
}

impl Planner<'_> {
    /// The strategies worth pricing, `rebuild` first. Never empty.
    fn options(&self, demand: &Demand) -> Vec<Strategy> {
        let allowed = |strategy: &Strategy| {
            demand.forced.is_none_or(|forced| forced == *strategy)
                && rejection::alone(demand, *strategy, self.limits).is_none()
        };
        let options: Vec<_> = Strategy::ALL.into_iter().filter(allowed).collect();
        if options.is_empty() { vec![Strategy::Rebuild] } else { options }
    }

    fn trial(&self, assignment: Vec<Strategy>) -> Trial {
        let priced = self.model.price(self.demands, &assignment);
        let windows = self.demands.iter().zip(&assignment).zip(&priced.windows);
        let reject = |((demand, &strategy), estimate)| {
            rejection::alone(demand, strategy, self.limits)
                .or_else(|| rejection::priced(demand, estimate, priced.retained_bytes, self.limits))
        };
        let rejections = windows.map(reject).collect();
        Trial { assignment, priced, rejections }
    }

    fn moved(&self, from: &Trial, window: usize, to: Strategy) -> Trial {
        let mut assignment = from.assignment.clone();
        assignment[window] = to;
        self.trial(assignment)
    }

    fn start(&self, options: &[Vec<Strategy>]) -> Trial {
        self.trial(options.iter().map(|strategies| strategies[0]).collect())
    }

    fn try_all(&self, options: &[Vec<Strategy>]) -> Trial {
        let extend = |heads: Vec<Vec<Strategy>>, strategies: &Vec<Strategy>| {
            heads.iter().flat_map(|head| strategies.iter().map(move |last| [&head[..], &[*last]].concat())).collect()
        };
        let trials = options.iter().fold(vec![Vec::new()], extend).into_iter().map(|it| self.trial(it));
        trials.fold(self.start(options), better)
    }

    /// Hill climbing: applies the best single change of strategy until none lowers the cost.
    fn climb(&self, options: &[Vec<Strategy>]) -> Trial {
        let mut best = self.start(options);
        loop {
            let moves = options.iter().enumerate().flat_map(|(window, to)| to.iter().map(move |to| (window, *to)));
            match moves.map(|(window, to)| self.moved(&best, window, to)).reduce(better) {
                Some(next) if next.beats(&best) => best = next,
                _ => return best,
            }
        }
    }

    fn candidates(&self, best: &Trial, window: usize) -> [Candidate; 3] {
        let (mut demands, mut assignment) = (self.demands.to_vec(), best.assignment.clone());
        let (demand, assigned) = (demands.remove(window), assignment.remove(window));
        let others = self.model.price(&demands, &assignment).cost;
        Strategy::ALL.map(|strategy| {
            let trial = self.moved(best, window, strategy);
            let rejected = trial.rejections[window].clone().or_else(|| self.harm(best, &trial));
            let estimate = trial.priced.windows[window];
            Candidate {
                strategy,
                cost: (trial.priced.cost - others).max(0.0),
                parts: estimate.parts,
                retained_bytes: estimate.retained_bytes.ceil() as u64,
                latency_ms: estimate.latency_ms,
                panes: estimate.grid,
                chosen: rejected.is_none() && strategy == assigned && demand.forced.is_none_or(|it| it == strategy),
                rejected,
            }
        })
    }

    /// Why `trial` is rejected for a window that was accepted under `best`.
    fn harm(&self, best: &Trial, trial: &Trial) -> Option<Rejection> {
        self.demands.iter().zip(&best.rejections).zip(&trial.rejections).find_map(|((demand, before), after)| {
            let rejection = after.clone().filter(|_| before.is_none())?;
            Some(Rejection { text: format!("for window {}, {}", demand.name, rejection.text), ..rejection })
        })
    }
}

/// The first wins a tie.
fn better(first: Trial, second: Trial) -> Trial {
    if second.beats(&first) { second } else { first }
}
