//! What each strategy costs, in CPU milliseconds per second.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Demand, StateKind, Strategy, Workload};
use crate::derived::windows::grid::Grid;
use crate::derived::windows::sketch::retained_values;

/// Milliseconds for which one unit of work keeps a thread busy or waiting.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Coefficients {
    /// Planning and starting one statement.
    pub statement: f64,
    pub open_file: f64,
    /// Reading a source row and finding its group.
    pub scan_row: f64,
    /// Adding a row to one plain state, or to one sketch.
    pub state_row: f64,
    pub sketch_row: f64,
    /// Merging one plain state, or one value that a sketch holds.
    pub merge_state: f64,
    pub merge_value: f64,
    /// The fixed cost to a commit of writing a pane file.
    pub commit: f64,
    /// Writing or reading a byte of pane state as Parquet.
    pub lake_byte: f64,
    /// Prices of holding a byte for a second.
    pub memory_byte_second: f64,
    pub lake_byte_second: f64,
}

/// For a lake that `hog_calibrate` has not measured.
pub const COEFFICIENTS: Coefficients = Coefficients {
    statement: 8.0,
    open_file: 0.4,
    scan_row: 2.3e-5,
    state_row: 9.0e-6,
    sketch_row: 3.5e-5,
    merge_state: 4.0e-5,
    merge_value: 1.2e-5,
    commit: 12.0,
    lake_byte: 1.0e-6,
    // These two are prices, not timings: 8 GB of memory rents for about as much as a core, and storage for a
    // hundredth of that.
    memory_byte_second: 1.25e-7,
    lake_byte_second: 1.25e-9,
};

const PLAIN_STATE_BYTES: f64 = 10.0;
const SKETCH_HEADER_BYTES: f64 = 64.0;

/// The parts of a window's cost. A part that windows share is reported in full for each.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct CostParts {
    /// Turning rows into state.
    pub build: f64,
    pub retain: f64,
    /// Turning panes into an answer.
    pub merge: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Estimate {
    pub parts: CostParts,
    pub retained_bytes: f64,
    pub latency_ms: f64,
    /// `None` for a window without panes.
    pub grid: Option<Grid>,
}

/// The price of one assignment of strategies to windows.
#[derive(Debug, Clone, Default)]
pub struct Priced {
    pub cost: f64,
    pub retained_bytes: f64,
    pub windows: Vec<Estimate>,
}

/// How much state some aggregates have.
#[derive(Clone, Copy, Default)]
struct Size {
    plain: f64,
    sketches: f64,
    /// The number of values in all the sketches together.
    values: f64,
    /// The same for sets of distinct values.
    sets: f64,
    members: f64,
}

impl Size {
    fn of<'a>(states: impl IntoIterator<Item = &'a StateKind>, rows: f64, workload: &Workload) -> Self {
        states.into_iter().fold(Self::default(), |size, state| match *state {
            StateKind::Plain => Self { plain: size.plain + 1.0, ..size },
            StateKind::Sketch(k) => {
                Self { sketches: size.sketches + 1.0, values: size.values + retained_values(k, rows), ..size }
            }
            StateKind::Set(limit) => {
                let most = if workload.distinct_values > 0.0 { rows.min(workload.distinct_values) } else { rows };
                let members = size.members + limit.map_or(most, |limit| most.min(limit.into()));
                Self { sets: size.sets + 1.0, members, ..size }
            }
        })
    }

    fn bytes(self) -> f64 {
        self.plain * PLAIN_STATE_BYTES + self.sketches * SKETCH_HEADER_BYTES + self.values * 8.0 + self.members * 16.0
    }
}

pub struct Model {
    pub rates: Coefficients,
    pub workload: Workload,
    pub threads: f64,
}

impl Model {
    /// Windows with the same strategy share one set of panes.
    pub fn price(&self, demands: &[Demand], assignment: &[Strategy]) -> Priced {
        let mut priced = Priced { windows: vec![Estimate::default(); demands.len()], ..Priced::default() };
        for strategy in Strategy::ALL {
            let members = || demands.iter().zip(assignment).filter(|(_, s)| **s == strategy).map(|(demand, _)| demand);
            let Some(grid) = Grid::shared(members().map(|demand| demand.cadence)) else { continue };
            let states: BTreeMap<_, _> = members().flat_map(|demand| &demand.states).collect();
            let shared = self.panes(strategy, grid, &states.into_values().copied().collect::<Vec<_>>());
            priced.cost += shared.parts.build + shared.parts.retain;
            priced.retained_bytes += shared.retained_bytes;
            for ((demand, _), slot) in
                demands.iter().zip(assignment).zip(&mut priced.windows).filter(|((_, s), _)| **s == strategy)
            {
                *slot = self.evaluation(demand, strategy, grid, shared);
                priced.cost += slot.parts.merge + slot.parts.build - shared.parts.build;
            }
        }
        priced
    }

    /// The cost of turning one second's rows into state.
    fn scanning(&self, size: Size) -> f64 {
        let Self { rates, workload, .. } = self;
        let per_row = rates.scan_row + size.plain * rates.state_row + (size.sketches + size.sets) * rates.sketch_row;
        // A row that the filter drops is read, but needs no group.
        workload.rows_per_second * per_row
            + workload.filtered_per_second * rates.scan_row / 2.0
            + workload.commits_per_second * rates.open_file
    }

    /// The groups among `seconds` of rows, and the rows in each.
    fn groups_in(&self, seconds: f64) -> (f64, f64) {
        let rows = self.workload.rows_per_second * seconds;
        let groups = self.workload.groups.min(rows);
        (groups, rows / groups.max(f64::MIN_POSITIVE))
    }

    /// Each commit writes the panes that it has rows for, so there are as many pieces as commits or as panes.
    fn piece_seconds(&self, strategy: Strategy, grid: Grid) -> f64 {
        match strategy {
            Strategy::Ingest => seconds(grid.width).min(1.0 / self.workload.commits_per_second),
            _ => seconds(grid.width),
        }
    }

    fn state_bytes(&self, states: &[StateKind], seconds: f64) -> f64 {
        let (groups, rows) = self.groups_in(seconds);
        groups * (self.workload.key_bytes + Size::of(states, rows, &self.workload).bytes())
    }

    /// The cost of building and holding one set of panes.
    fn panes(&self, strategy: Strategy, grid: Grid, states: &[StateKind]) -> Estimate {
        let Self { rates, workload, .. } = self;
        let (width, piece) = (seconds(grid.width), self.piece_seconds(strategy, grid));
        let scanning = self.scanning(Size::of(states, 0.0, workload));
        let (panes, price, overhead) = match strategy {
            Strategy::Rebuild => return Estimate::default(),
            Strategy::Keep => (grid.span - 1, rates.memory_byte_second, rates.statement / width),
            Strategy::Ingest => {
                let commits = workload.commits_per_second.max(1.0 / width);
                let writing = commits * rates.commit + self.state_bytes(states, piece) / piece * rates.lake_byte;
                (grid.span + 1, rates.lake_byte_second, writing)
            }
        };
        let retained_bytes = panes as f64 * self.state_bytes(states, width);
        let parts = CostParts { build: scanning + overhead, retain: retained_bytes * price, merge: 0.0 };
        Estimate { parts, retained_bytes, latency_ms: 0.0, grid: Some(grid) }
    }

    /// Adds one window's reads to the panes that it uses.
    fn evaluation(&self, demand: &Demand, strategy: Strategy, grid: Grid, mut estimate: Estimate) -> Estimate {
        let Self { rates, workload, .. } = self;
        let (lookback, every) = (seconds(demand.cadence.lookback), seconds(demand.cadence.every));
        let piece = self.piece_seconds(strategy, grid);
        let (groups, rows) = self.groups_in(piece);
        let (size, pieces) = (Size::of(demand.states.values(), rows, workload), lookback / piece);
        let merging =
            pieces * groups * ((1.0 + size.plain + size.members) * rates.merge_state + size.values * rates.merge_value);
        let work = match strategy {
            Strategy::Rebuild => lookback * self.scanning(size),
            Strategy::Keep => merging,
            Strategy::Ingest => {
                let bytes = groups * (workload.key_bytes + size.bytes());
                let [cold, local] = [rates, &COEFFICIENTS].map(|it| it.open_file + bytes * it.lake_byte);
                // Only the pieces that are new since the last evaluation come from the store. The others are cached.
                let new = pieces.min(every / piece);
                // One more statement learns what the newest files cover.
                merging + new * cold + (pieces - new) * cold.min(local) + rates.statement
            }
        };
        let newest_pane = if strategy == Strategy::Keep { estimate.parts.build * every } else { 0.0 };
        estimate.latency_ms = rates.statement + (work + newest_pane) / self.threads;
        let part = if strategy == Strategy::Rebuild { &mut estimate.parts.build } else { &mut estimate.parts.merge };
        *part = (rates.statement + work) / every;
        estimate
    }
}

fn seconds(micros: i64) -> f64 {
    micros as f64 / 1e6
}
