//! Sliding windows: an aggregate over the last `lookback`, merged from tumbling panes. See `docs/windows.md`.
//!
//! A [`Window`] is stored with its place in a plan. Its query's [`analysis`] says what state it needs, a [`layout`]
//! says what some windows' shared panes hold, and [`coverage`] says which pieces of that state are valid for a
//! transaction. Panes are only an optimization: any pane can be rebuilt from the source's rows.

mod analysis;
mod calibration;
mod coverage;
mod distinct;
mod evaluation;
mod explanation;
mod grid;
mod ingestion;
mod kept;
mod layout;
mod lifecycle;
mod page;
mod pane_table;
mod planner;
mod planning;
mod sketch;
mod statistics;
mod time_column;
mod time_source;
mod window;
mod zone;

pub use calibration::calibrate;
pub use evaluation::Evaluation;
pub use explanation::Explanation;
pub use grid::Cadence;
pub use ingestion::before_commit;
pub use lifecycle::{Request, Status, create, drop_window, list, maintain, merge_panes, pane_tables, window_name};
pub use planner::Strategy;
pub use sketch::Sketch;
pub use window::Window;
