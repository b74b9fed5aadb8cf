//! Planning the windows that can share panes, and storing what was decided.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::analysis::Analysis;
use super::calibration;
use super::grid::Grid;
use super::ingestion;
use super::kept::Kept;
use super::layout::{Basis, Layout};
use super::pane_table::PaneTable;
use super::planner::{self, Candidate, Limits, Plan, Strategy, Workload};
use super::statistics;
use super::window::{Placement, Window};
use crate::engine::{Attached, Engine, settings};
use crate::error::{ErrorKind, Result};
use crate::{bail, error};

pub struct Member {
    pub window: Window,
    pub analysis: Arc<Analysis>,
}

impl Member {
    fn basis(&self) -> Option<&Basis> {
        self.analysis.mergeable().map(|(_, merging)| &merging.basis)
    }
}

/// Windows with the same source, filter and grouping, planned under the current settings.
pub struct Family {
    /// The window that the family was built for is last.
    pub members: Vec<Member>,
    pub workload: Workload,
    pub limits: Limits,
    pub plan: Plan,
}

/// `None` if the window's query no longer binds, as when its source has been dropped.
pub fn analyze(engine: &dyn Engine, window: &Window) -> Result<Option<Arc<Analysis>>> {
    match Analysis::of(engine, window) {
        Err(cause) if matches!(cause.kind, ErrorKind::Catalog | ErrorKind::Binder) => Ok(None),
        analysis => analysis.map(Some),
    }
}

impl Family {
    pub fn around(engine: &dyn Engine, window: &Window) -> Result<Self> {
        let center = Member { analysis: Analysis::of(engine, window)?, window: window.clone() };
        let (mut members, mut held_by_others) = (Vec::new(), BTreeMap::new());
        for other in Window::all(&window.lake)?.into_iter().filter(|other| other.table.id != window.table.id) {
            // Windows that were planned together before the source changed still belong together.
            let planned = other.placement.basis.as_ref();
            if planned.is_some_and(|basis| [center.basis(), window.placement.basis.as_ref()].contains(&Some(basis)))
                && let Some(analysis) = analyze(engine, &other)?
                && analysis.mergeable().is_some_and(|(_, merging)| Some(&merging.basis) == center.basis())
            {
                members.push(Member { window: other, analysis });
            } else if let Some(layout) = &other.placement.layout {
                held_by_others
                    .insert((other.placement.strategy, PaneTable::name(layout)?), other.placement.expected_bytes);
            }
        }
        let analysis = center.analysis.clone();
        members.push(center);

        let budget = settings::WINDOW_MEMORY_BUDGET.size(engine)?;
        let limits = Limits {
            ingestion_time: ingestion::is_enabled(engine)?,
            query_time_retention: settings::QUERY_TIME_RETENTION.value(engine)?.as_bool() == Some(true),
            memory_budget: held_by_others.into_values().fold(budget, u64::saturating_sub) as f64,
            threads: engine.setting("threads")?.as_float().unwrap_or(1.0),
            rates: calibration::unit_costs(&window.lake)?,
        };
        let demands: Vec<_> = members.iter().map(|member| member.analysis.demand(&member.window)).collect();
        let grid = Grid::shared(demands.iter().map(|demand| demand.cadence));
        let grid = grid.ok_or_else(|| error!(InvalidInput, "there is no window to plan"))?;
        let workload = statistics::measure(&mut *window.pin(engine)?, &window.lake, &analysis, grid);
        let workload = workload.map_err(|cause| window.blame(cause))?;
        Ok(Self { plan: planner::plan(&demands, workload, limits), members, workload, limits })
    }

    pub fn candidates(&self) -> impl Iterator<Item = (&Member, &[Candidate; 3])> {
        self.members.iter().zip(&self.plan.candidates)
    }

    /// Fails if the last window has no strategy, or leaves another without the one that it had.
    pub fn admit_last(&self) -> Result<()> {
        let Some((_, others)) = self.members.split_last() else { return Ok(()) };
        let demands: Vec<_> = others.iter().map(|member| member.analysis.demand(&member.window)).collect();
        let before = planner::plan(&demands, self.workload, self.limits).candidates;
        let was_served = before.iter().map(|candidates| chosen(candidates).is_some()).chain([true]);
        let mut failed = self.candidates().zip(was_served).filter(|((_, now), was)| *was && chosen(now).is_none());
        let Some(((member, candidates), _)) = failed.by_ref().last() else { return Ok(()) };
        let forced = member.window.definition.forced;
        let wanted = candidates.iter().filter(|candidate| forced.is_none_or(|forced| forced == candidate.strategy));
        let reasons = wanted.filter_map(|candidate| {
            let rejection = candidate.rejected.as_ref()?;
            Some(format!("\n  {}: {}; {}", candidate.strategy.name(), rejection.text, rejection.remedy))
        });
        let what = if forced.is_some() { "its strategy was rejected" } else { "every strategy was rejected" };
        bail!(
            InvalidInput,
            "cannot plan window \"{}\" because {what}:{}",
            member.window.name(),
            reasons.collect::<String>()
        )
    }

    /// The strategy of a member. A forced strategy is kept even if the current settings would reject it.
    fn strategy(member: &Member, candidates: &[Candidate; 3]) -> Strategy {
        let Member { window, analysis } = member;
        let demand = analysis.demand(window);
        let forced = demand.forced.filter(|_| demand.unmergeable.is_none() && demand.too_exact.is_none());
        forced.or(chosen(candidates).map(|candidate| candidate.strategy)).unwrap_or(Strategy::Rebuild)
    }

    /// Stores the plan in the lake's transaction, and builds the ingestion-time panes of the rows so far.
    pub fn install(&self, engine: &dyn Engine) -> Result<()> {
        for strategy in Strategy::ALL {
            let sharing: Vec<_> =
                self.candidates().filter(|(member, it)| Self::strategy(member, it) == strategy).collect();
            let grid = Grid::shared(sharing.iter().map(|(member, _)| member.window.definition.cadence));
            let Some(((first, _), grid)) = sharing.first().zip(grid) else { continue };
            let lake = &first.window.lake;
            let (mut layout, mut source_rows) = (None, 0);
            if let Some((grouped, merging)) = first.analysis.mergeable() {
                let all: Vec<_> =
                    sharing.iter().filter_map(|(member, _)| Some(member.analysis.mergeable()?.1)).collect();
                source_rows = lake.txn.scan(&grouped.source.table, None)?.stored().row_count()?;
                layout =
                    (strategy != Strategy::Rebuild).then(|| Layout::new(&grouped.source.table, grid, merging, &all));
                if let Some(layout) = layout.as_ref().filter(|_| strategy == Strategy::Ingest) {
                    let session = &mut *first.window.pin(engine)?;
                    let panes = PaneTable::ensure(lake, session, &grouped.source, layout)?;
                    ingestion::tidy(session, lake, &panes, self.limits.ingestion_time)?;
                }
            }
            for (member, candidates) in &sharing {
                let (basis, expected_bytes) = (member.basis().cloned(), candidates[strategy as usize].retained_bytes);
                member.window.clone().place(Placement {
                    strategy,
                    basis,
                    layout: layout.clone(),
                    expected_bytes,
                    source_rows,
                })?;
            }
        }
        Ok(())
    }
}

pub fn chosen(candidates: &[Candidate; 3]) -> Option<&Candidate> {
    candidates.iter().find(|candidate| candidate.chosen)
}

/// Removes the panes that no window uses, in the lake and in memory. Returns how many tables it dropped.
pub fn sweep(engine: &dyn Engine, lake: &Attached) -> Result<usize> {
    let windows = Window::all(lake)?;
    let is_used = |strategy, layout: &Layout| windows.iter().any(|window| window.layout(strategy) == Some(layout));
    Kept::of(lake).trim(|layout| is_used(Strategy::Keep, layout), settings::WINDOW_MEMORY_BUDGET.size(engine)?);
    let mut unused = PaneTable::all(lake)?;
    unused.retain(|panes| !is_used(Strategy::Ingest, &panes.layout));
    unused.iter().try_for_each(PaneTable::remove)?;
    Ok(unused.len())
}
