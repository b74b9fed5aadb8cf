//! Answering a window, from whatever panes there are.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use super::analysis::{Analysis, framed};
use super::coverage::{Coverage, Sources};
use super::grid::{DAY, Grid, now};
use super::kept::{Kept, Pane};
use super::layout::{Layout, among, union};
use super::pane_table::PaneTable;
use super::planner::Strategy;
use super::window::Window;
use super::zone;
use crate::bail;
use crate::derived::query::Source;
use crate::engine::{Batch, Engine, Session, settings};
use crate::error::{ErrorKind, Result};

/// A series that spans more is computed window by window from the rows.
const MAX_SERIES_PANES: usize = 100_000;

/// Panes without rows are not counted.
#[derive(Debug, Clone, Copy)]
pub struct Counts {
    pub built: usize,
    pub reused: usize,
}

impl Counts {
    fn of(coverage: &Coverage, built: &BTreeMap<i64, Batch>) -> Self {
        let is_built = |pane: &i64, invalidated: bool| invalidated || built.contains_key(pane);
        Self {
            built: coverage.iter().filter(|(pane, cover)| is_built(pane, cover.invalidated)).count(),
            reused: coverage.iter().filter(|(pane, it)| !is_built(pane, it.invalidated) && !it.used.is_empty()).count(),
        }
    }

    /// Of the window's last evaluation through this attachment.
    pub fn last(window: &Window) -> Option<Self> {
        window.lake.lake().local::<LastCounts>().0.lock().get(&window.table.uuid).copied()
    }
}

#[derive(Default)]
struct LastCounts(Mutex<HashMap<Uuid, Counts>>);

/// A window over given times, or a series of them, ready to run.
pub struct Evaluation {
    window: Window,
    analysis: Arc<Analysis>,
    /// Ascending, and never empty.
    series: Vec<Range<i64>>,
    /// From the start of the first to the end of the last.
    times: Range<i64>,
}

/// SQL for pieces of state that together make the window.
type Gathered = (Vec<String>, Counts);

impl Evaluation {
    pub fn new(engine: &dyn Engine, window: Window, starting: Option<i64>, ending: Option<i64>) -> Result<Self> {
        let series = Self::series(engine, &window, starting, ending).map_err(|cause| window.blame(cause))?;
        let times = series[0].start..series[series.len() - 1].end;
        Ok(Self { analysis: Analysis::of(engine, &window)?, window, series, times })
    }

    fn series(
        engine: &dyn Engine,
        window: &Window,
        starting: Option<i64>,
        ending: Option<i64>,
    ) -> Result<Vec<Range<i64>>> {
        let (cadence, mut times) = (window.definition.cadence, [starting.unwrap_or(0), ending.unwrap_or(0), now()]);
        if let Some(zone) = &window.definition.time_zone {
            // Where the clocks skip midnight, a day starts when they do.
            let just_before = times.map(|time| time.saturating_sub(1));
            let session = &mut *window.pin(engine)?;
            let (before, at) = (zone::local(session, zone, just_before)?, zone::local(session, zone, times)?);
            let starts_day = |i: usize| before[i].div_euclid(DAY) < at[i].div_euclid(DAY);
            times = [0, 1, 2].map(|i| if starts_day(i) { at[i] - at[i].rem_euclid(DAY) } else { at[i] });
            if ending.is_some() && times[1] % DAY != 0 {
                bail!(InvalidInput, "ending must be a midnight in {zone}, as in '2025-03-01 00:00:00 {zone}'");
            }
        }
        let last = cadence.times(ending.and(Some(times[1])), times[2])?;
        cadence.series(starting.map_or(last.end, |_| times[0]), &last)
    }

    pub fn shape(&self) -> Batch {
        self.analysis.shape.clone()
    }

    pub fn run(&self, engine: &dyn Engine) -> Result<Batch> {
        let session = &mut *self.window.pin(engine)?;
        let merged = match self.merged(engine, session) {
            // Panes are only an optimization, and also hold the states of other windows, whose expressions can fail on
            // a row. If the fault is this window's or the source's, the direct query fails too.
            Err(cause) if cause.kind != ErrorKind::Interrupted => None,
            merged => merged.map_err(|cause| self.window.blame(cause))?,
        };
        let (rows, counts) = merged.map_or_else(|| self.rebuilt(session), Ok)?;
        self.window.lake.lake().local::<LastCounts>().0.lock().insert(self.window.table.uuid, counts);
        Ok(rows)
    }

    fn rebuilt(&self, session: &mut dyn Session) -> Result<(Batch, Counts)> {
        let rows = self.each(session, |session, times| self.analysis.direct(session, &self.window, times));
        let cadence = self.window.definition.cadence;
        let built = usize::try_from(cadence.lookback / cadence.width()).unwrap_or_default() * self.series.len();
        Ok((rows.map_err(|cause| self.window.blame(cause))?, Counts { built, reused: 0 }))
    }

    /// The rows of each window's `query`, one window after another.
    fn each(
        &self,
        session: &mut dyn Session,
        query: impl Fn(&mut dyn Session, &Range<i64>) -> Result<String>,
    ) -> Result<Batch> {
        let mut results = Vec::new();
        for times in &self.series {
            let sql = framed(&self.window, &query(session, times)?, times);
            results.push(session.collect(&sql)?);
        }
        if results.len() == 1 {
            return Ok(results.remove(0));
        }
        session.set("preserve_insertion_order", "true")?;
        let all = session.stage_batches(&results)?;
        session.collect(&format!("FROM {all}"))
    }

    /// `None` if no panes are available.
    fn merged(&self, engine: &dyn Engine, session: &mut dyn Session) -> Result<Option<(Batch, Counts)>> {
        let Some((grouped, merging)) = self.analysis.mergeable() else { return Ok(None) };
        let (planned, cadence) = (usable_layout(&self.window, &self.analysis), self.window.definition.cadence);
        // Windows of a series that overlap share their panes, whatever the strategy.
        let shares = self.series.len() > 1 && cadence.every < cadence.lookback;
        let grid = Grid::shared([cadence].into_iter())
            .filter(|_| shares && self.analysis.demand(&self.window).too_exact.is_none());
        let own = || Some(Layout::new(&grouped.source.table, grid?, merging, &[]));
        let Some(layout) = planned.clone().or_else(own) else { return Ok(None) };
        let (panes, source) = (layout.grid.panes(&self.times), self.analysis.source_sql(&self.window.lake.name));
        let count = usize::try_from(panes.end - panes.start).unwrap_or(usize::MAX);
        if layout.calls_any(&engine.user_functions()?) || self.series.len() > 1 && count > MAX_SERIES_PANES {
            return Ok(None);
        }
        let gathered = match self.window.placement.strategy {
            _ if planned.is_none() => Some((vec![layout.build(&source, &[panes])], Counts { built: count, reused: 0 })),
            Strategy::Keep => self.gather_kept(engine, session, &grouped.source, &layout)?,
            _ => self.gather_ingested(session, &grouped.source, &layout)?,
        };
        let Some((mut pieces, counts)) = gathered else { return Ok(None) };
        if pieces.is_empty() {
            pieces.push(layout.build(&source, &[]));
        }
        if self.series.len() > 1 {
            session.execute(&format!("CREATE TEMP TABLE \"hog$panes\" AS FROM ({}) ORDER BY pane", union(&pieces)))?;
        }
        let rows = self.each(session, |_, times| {
            let own = || format!("FROM temp.main.\"hog$panes\" WHERE {}", among("pane", &[layout.grid.panes(times)]));
            let pieces = if self.series.len() > 1 { own() } else { union(&pieces) };
            Ok(grouped.finish(&merging.groups(grouped, &layout, &pieces)))
        })?;
        Ok(Some((rows, counts)))
    }

    fn sources<'a>(&'a self, source: &Source, layout: &'a Layout) -> Result<Sources<'a>> {
        let lake = &self.window.lake;
        let table = lake.txn.table_by_id(source.table.id, None)?.unwrap_or_else(|| source.table.clone());
        Sources::new(lake, layout, &table, None, layout.grid.panes(&self.times))
    }

    fn gather_ingested(&self, session: &mut dyn Session, source: &Source, layout: &Layout) -> Result<Option<Gathered>> {
        let Some(table) = PaneTable::find(&self.window.lake, &source.schema, layout)? else { return Ok(None) };
        let mut sources = self.sources(source, layout)?;
        let contents = table.contents(session, Some(&sources.panes))?;
        let coverage = sources.cover(session, &contents.fragments)?;
        let built = build(session, &sources, &coverage)?;
        let mut pieces = table.pieces(session, &contents, coverage.values().flat_map(|it| it.used.iter().copied()))?;
        pieces.extend(stage(session, built.values())?);
        Ok(Some((pieces, Counts::of(&coverage, &built))))
    }

    fn gather_kept(
        &self,
        engine: &dyn Engine,
        session: &mut dyn Session,
        source: &Source,
        layout: &Layout,
    ) -> Result<Option<Gathered>> {
        let (kept, budget) = (Kept::of(&self.window.lake), settings::WINDOW_MEMORY_BUDGET.size(engine)?);
        if settings::QUERY_TIME_RETENTION.value(engine)?.as_bool() != Some(true) {
            kept.trim(|held| held != layout, budget);
            return Ok(None);
        }
        let mut sources = self.sources(source, layout)?;
        let (fragments, states): (Vec<_>, Vec<_>) =
            kept.get(layout, sources.panes.clone()).into_iter().map(|pane| (pane.fragment, pane.state)).unzip();
        let coverage = sources.cover(session, &fragments)?;
        let built = build(session, &sources, &coverage)?;

        // A pane that only gained rows is its old state merged with theirs.
        let (mut whole, mut halves) = (BTreeMap::new(), Vec::new());
        for (pane, cover) in &coverage {
            match (cover.used.first().and_then(|used| states[*used].as_ref()), built.get(pane)) {
                (Some(old), Some(new)) => halves.extend([old, new]),
                (old, new) => whole.extend(old.or(new).map(|state| (*pane, state.clone()))),
            }
        }
        if let Some(halves) = stage(session, halves)? {
            whole.extend(session.collect_runs(&format!("{} ORDER BY 1", layout.merge(&halves)))?);
        }

        if !sources.is_pending() {
            let changed = coverage.iter().filter(|(_, cover)| !cover.gaps.is_empty() || cover.indirect);
            let changed = sources.whole(session, changed.map(|(pane, _)| *pane))?.into_iter();
            let changed =
                changed.map(|fragment| Pane { state: whole.get(&fragment.pane).cloned(), fragment }).collect();
            let gone = coverage.iter().filter(|(_, cover)| cover.used.is_empty() && cover.gaps.is_empty());
            kept.update(layout, &sources.panes, changed, &gone.map(|(pane, _)| *pane).collect::<Vec<_>>(), budget);
        }
        Ok(Some((Vec::from_iter(stage(session, whole.values())?), Counts::of(&coverage, &built))))
    }
}

/// The layout that a window's panes have now. If the source has changed since it was planned, `keep` falls back to
/// panes of its own, and `ingest` has none until maintenance.
pub fn usable_layout(window: &Window, analysis: &Analysis) -> Option<Layout> {
    let ((grouped, merging), planned) = (analysis.mergeable()?, window.placement.layout.as_ref()?);
    let cadence = window.definition.cadence;
    if planned.serves(grouped, merging) && cadence.width() % planned.grid.width == 0 {
        return Some(planned.clone());
    }
    let grid = Grid::shared([cadence].into_iter()).filter(|_| window.placement.strategy == Strategy::Keep)?;
    Some(Layout::new(&grouped.source.table, grid, merging, &[]))
}

/// The state of the rows that no fragment covers, by pane.
fn build(session: &mut dyn Session, sources: &Sources, coverage: &Coverage) -> Result<BTreeMap<i64, Batch>> {
    let Some(piece) = sources.build(session, coverage.iter())? else { return Ok(BTreeMap::new()) };
    let several = coverage.values().filter(|cover| !cover.gaps.is_empty()).count() > 1;
    Ok(session.collect_runs(&if several { format!("{piece} ORDER BY 1") } else { piece })?.into_iter().collect())
}

fn stage<'a>(session: &mut dyn Session, states: impl IntoIterator<Item = &'a Batch>) -> Result<Option<String>> {
    let states: Vec<_> = states.into_iter().cloned().collect();
    Ok(if states.is_empty() { None } else { Some(format!("FROM {}", session.stage_batches(&states)?)) })
}
