//! Materialized views: their statements, refreshes and program archive. [`super::query`] compiles their SQL.
//!
//! A refresh runs its program in the caller's transaction. The view's new position, its offsets and its archive rows go
//! into the same commit, which is refused if another refresh of the view committed first.

mod archive;
mod assess;
mod commit;
mod compiled;
mod cost;
mod ddl;
pub mod history;
pub mod near;
mod placement;
pub mod reading;
mod refresh;
pub mod rewrite;
mod schedule;
mod state;
pub mod statement;
mod status;
pub mod storage;
mod tables;
mod view;

pub use archive::Run;
pub use assess::{Mode, next_program};
pub use commit::{PendingRuns, fragmented_tables, refresh_outdated};
pub use compiled::with_dependencies;
pub use ddl::{NewView, alter, before_drop_schema, create, drop_view, set_real_time, set_schedule};
pub use refresh::{Refreshed, despite_races, refresh_lake, refresh_view};
pub use schedule::{advance_offsets, maintain};
pub use state::{CONSUMER_PREFIX, invalidate};
pub use status::{Status, statuses};
pub use view::View;
