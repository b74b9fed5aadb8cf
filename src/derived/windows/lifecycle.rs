//! Creating, listing, maintaining and dropping windows.

use std::sync::Arc;

use uuid::Uuid;

use super::evaluation::{Counts, usable_layout};
use super::explanation::Explanation;
use super::grid::Cadence;
use super::ingestion;
use super::kept::Kept;
use super::pane_table::PaneTable;
use super::planner::Strategy;
use super::planning::{Family, analyze, sweep};
use super::window::{Definition, Placement, Window};
use super::zone;
use crate::bail;
use crate::derived::{FixedSettings, query};
use crate::engine::{Attached, Engine, settings};
use crate::error::{ErrorKind, Result};
use crate::format::{TableDef, TableId};

/// A window is planned again once its source has doubled, and has grown by at least this many rows.
const MIN_GROWTH: i64 = 100_000;
/// Planning reads the source, so one pass of maintenance does only so much of it.
const MAX_PLANS: usize = 4;

/// What `hog_create_window` was given.
pub struct Request {
    pub lake: Attached,
    pub schema: String,
    pub name: String,
    pub query: String,
    pub time_column: String,
    pub cadence: Cadence,
    pub forced: Option<Strategy>,
    pub max_latency_ms: Option<f64>,
    pub rank_error: f64,
    pub time_zone: Option<String>,
}

/// Returns the plan of the new window.
pub fn create(engine: &dyn Engine, request: &Request) -> Result<Explanation> {
    let Request { lake, schema, cadence, forced, max_latency_ms, rank_error, .. } = request;
    if !(*rank_error > 0.0 && *rank_error < 1.0) {
        bail!(InvalidInput, "rank_error must be between 0 and 1, such as 0.01, not {rank_error}");
    }
    if max_latency_ms.is_some_and(|limit| limit <= 0.0) {
        bail!(InvalidInput, "max_latency must be a positive interval, such as INTERVAL 100 MILLISECOND");
    }
    let checked_zone = |zone| zone::checked(&mut *engine.pin(lake)?, zone, *cadence);
    let definition = Definition {
        time_zone: request.time_zone.as_deref().map(checked_zone).transpose()?,
        name: request.name.clone(),
        query: query::Definition::new(engine, lake, &mut *engine.pin(lake)?, &request.query)?,
        settings: FixedSettings::capture(engine)?,
        time_column: request.time_column.clone(),
        cadence: *cadence,
        forced: *forced,
        max_latency_ms: *max_latency_ms,
        rank_error: *rank_error,
    };
    let window = Window::insert(lake, schema, definition)?;
    let family = Family::around(engine, &window)?;
    family.admit_last()?;
    family.install(engine)?;
    sweep(engine, lake)?;
    Ok(Explanation::of_one(&family, &window))
}

pub struct Status {
    pub schema: String,
    pub name: String,
    pub query: String,
    pub time_column: String,
    pub cadence: Cadence,
    pub strategy: Strategy,
    /// Of the panes that it uses now, shared or not.
    pub retained_bytes: u64,
    pub last: Option<Counts>,
}

impl Status {
    fn of(engine: &dyn Engine, window: &Window) -> Result<Self> {
        let strategy = window.placement.strategy;
        let retained_bytes = match (strategy, &window.placement.layout) {
            (Strategy::Keep, Some(_)) => {
                let layout = analyze(engine, window)?.and_then(|analysis| usable_layout(window, &analysis));
                layout.map_or(0, |layout| Kept::of(&window.lake).bytes(&layout))
            }
            (Strategy::Ingest, Some(layout)) => {
                let panes = PaneTable::all(&window.lake)?.into_iter().find(|panes| panes.layout == *layout);
                panes.map_or(Ok(0), |panes| panes.bytes())?.unsigned_abs()
            }
            _ => 0,
        };
        let Definition { name, query, time_column, cadence, .. } = window.definition.clone();
        let (schema, query) = (window.schema.clone(), query.sql(&window.lake.name));
        Ok(Self { schema, name, query, time_column, cadence, strategy, retained_bytes, last: Counts::last(window) })
    }
}

pub fn list(engine: &dyn Engine, lake: &Attached) -> Result<Vec<Status>> {
    Kept::of(lake).trim(|_| true, settings::WINDOW_MEMORY_BUDGET.size(engine)?);
    Window::all(lake)?.iter().map(|window| Status::of(engine, window)).collect()
}

/// Returns what the window was. The windows that shared its panes keep them.
pub fn drop_window(engine: &dyn Engine, window: &Window) -> Result<Status> {
    let status = Status::of(engine, window)?;
    window.lake.txn.ddl().drop_table(window.table.id)?;
    sweep(engine, &window.lake)?;
    Ok(status)
}

/// Does a bounded share of the work that is due, in transactions of its own. Returns how many items it processed. A
/// step that fails does not stop the others; the first failure is returned after them.
pub fn maintain(engine: &dyn Engine, lake: &Attached) -> Result<usize> {
    let (mut processed, mut failure) = (0, None);
    let mut step = |work: &dyn Fn(&Attached) -> Result<usize>| {
        let own = lake.begin_own();
        match work(&own).and_then(|count| engine.commit(&own).map(|_| count)) {
            Ok(count) => processed += count,
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            // Another maintenance process did it first, or the next pass will.
            Err(cause) if cause.kind == ErrorKind::Conflict => {}
            Err(cause) => drop(failure.get_or_insert(cause)),
        }
        Ok(processed)
    };
    for window in Window::all(&lake.begin_own())? {
        if step(&|own| replan(engine, own, &window))? >= MAX_PLANS {
            break;
        }
    }
    step(&|own| sweep(engine, own))?;
    for known in PaneTable::all(&lake.begin_own())? {
        step(&|own| tidy(engine, own, &known))?;
    }
    failure.map_or(Ok(processed), Err)
}

/// Merges the fragments of one pane table, in a transaction of its own.
pub fn merge_panes(engine: &dyn Engine, lake: &Attached, table: TableId) -> Result<()> {
    let own = lake.begin_own();
    for known in PaneTable::all(&own)?.iter().filter(|known| known.table.id == table) {
        tidy(engine, &own, known)?;
    }
    engine.commit(&own).map(drop)
}

fn tidy(engine: &dyn Engine, lake: &Attached, known: &PaneTable) -> Result<usize> {
    let Some(panes) = known.seen_by(lake)? else { return Ok(0) };
    let mut session = panes.layout.basis.settings.pin(engine, lake)?;
    ingestion::tidy(&mut *session, lake, &panes, ingestion::may_build(engine, &panes)?)
}

/// Plans a window again if its source has changed since it was planned, or has grown a lot.
fn replan(engine: &dyn Engine, lake: &Attached, known: &Window) -> Result<usize> {
    let Some(mut window) = Window::find(lake, &known.schema, known.name())? else { return Ok(0) };
    let analysis = analyze(engine, &window)?;
    let Some((grouped, merging)) = analysis.as_ref().and_then(|analysis| analysis.mergeable()) else {
        let was_planned = window.placement != Placement::UNPLANNED;
        return window.place(Placement::UNPLANNED).map(|()| usize::from(was_planned));
    };
    let Placement { basis, layout, source_rows, .. } = &window.placement;
    let fits = basis.as_ref() == Some(&merging.basis) && layout.as_ref().is_none_or(|it| it.serves(grouped, merging));
    let has_table = window.layout(Strategy::Ingest).map(|layout| PaneTable::find(lake, &grouped.source.schema, layout));
    let growth = lake.txn.scan(&grouped.source.table, None)?.stored().row_count()? - source_rows;
    let has_grown = window.definition.forced.is_none() && growth >= MIN_GROWTH.max(*source_rows);
    if fits && !has_grown && has_table.transpose()?.is_none_or(|table| table.is_some()) {
        return Ok(0);
    }
    Family::around(engine, &window)?.install(engine)?;
    Ok(1)
}

/// The tables that hold panes of one of `sources`.
pub fn pane_tables(lake: &Attached, sources: &[Uuid]) -> Result<Vec<Arc<TableDef>>> {
    let of_source = PaneTable::all(lake)?.into_iter().filter(|panes| sources.contains(&panes.layout.basis.source));
    Ok(of_source.map(|panes| panes.table).collect())
}

/// The name of the window that `table` stores.
pub fn window_name(lake: &Attached, table: &Arc<TableDef>) -> Result<String> {
    Ok(Window::read(lake, "", table.clone())?.name().to_owned())
}
