//! What `hog_explain_window` shows: a fresh plan, with each candidate's work as a graph.

use serde::Serialize;

use super::grid::{show_bytes, show_length};
use super::planner::{COEFFICIENTS, Candidate, Coefficients, Search, Strategy, Workload};
use super::planning::{Family, Member, analyze};
use super::window::Window;
use crate::engine::{Engine, Target};
use crate::error;
use crate::error::{ErrorKind, Result};

#[derive(Serialize)]
pub struct Explanation {
    pub windows: Vec<Explained>,
    coefficients: Coefficients,
}

#[derive(Serialize)]
pub struct Explained {
    pub schema_name: String,
    pub window_name: String,
    pub query: String,
    pub lookback: String,
    pub every: String,
    /// The strategy that it runs under now.
    pub current: Strategy,
    pub forced: Option<Strategy>,
    pub planned_with: Vec<String>,
    pub search: Search,
    pub workload: Workload,
    pub candidates: Vec<Drawn>,
}

#[derive(Serialize)]
pub struct Drawn {
    #[serde(flatten)]
    pub candidate: Candidate,
    pub label: &'static str,
    pub nodes: Vec<Node>,
}

/// One step of a plan.
#[derive(Serialize)]
pub struct Node {
    pub name: &'static str,
    pub detail: String,
    /// The label of the strategy whose time it runs at.
    pub when: &'static str,
    /// The positions of the nodes that feed it, which come before it.
    pub inputs: Vec<usize>,
    pub cost: Option<f64>,
}

impl Explanation {
    pub fn of(engine: &dyn Engine, windows: &[Window]) -> Result<Self> {
        let (mut families, mut explained) = (Vec::<Family>::new(), Vec::new());
        for window in windows {
            if !families.iter().any(|family| Explained::new(family, window).is_some()) {
                families.push(Family::around(engine, window)?);
            }
            explained.extend(families.iter().find_map(|family| Explained::new(family, window)));
        }
        Ok(Self { windows: explained, coefficients: families.first().map_or(COEFFICIENTS, |it| it.limits.rates) })
    }

    pub(super) fn of_one(family: &Family, window: &Window) -> Self {
        Self { windows: Vec::from_iter(Explained::new(family, window)), coefficients: family.limits.rates }
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string_pretty(self).map_err(|cause| error!(InvalidInput, "cannot write the plan: {cause}"))
    }

    /// The windows that `text` means: a lake's, one by name, or those that read a table. If there are several, any
    /// whose query no longer binds is left out.
    pub fn targets(engine: &dyn Engine, text: &str) -> Result<Vec<Window>> {
        let target = match (engine.target(text), Window::resolve(engine, text)) {
            (Ok(lake @ Target::Lake(_)), _) => lake,
            (_, Ok(Some(window))) => return Ok(vec![window]),
            (_, Err(cause)) => return Err(cause),
            (Err(cause), _) if cause.kind == ErrorKind::Catalog => return Ok(vec![Window::named(engine, text)?]),
            (table, _) => table?,
        };
        let mut windows = Vec::new();
        for window in Window::all(target.lake())? {
            let Some(analysis) = analyze(engine, &window)? else { continue };
            let (schema, name) = &analysis.source;
            if !matches!(&target, Target::Table(table) if (&table.schema, &table.def.name) != (schema, name)) {
                windows.push(window);
            }
        }
        Ok(windows)
    }
}

impl Explained {
    fn new(family: &Family, window: &Window) -> Option<Self> {
        let is_it = |member: &Member| member.window.table.id == window.table.id;
        let (member, candidates) = family.candidates().find(|(member, _)| is_it(member))?;
        let draw =
            |it: &Candidate| Drawn { candidate: it.clone(), label: it.strategy.label(), nodes: nodes(member, it) };
        let others = family.members.iter().filter(|other| !is_it(other));
        Some(Self {
            schema_name: window.schema.clone(),
            window_name: window.name().to_owned(),
            query: window.definition.query.sql(&window.lake.name),
            lookback: show_length(window.definition.cadence.lookback),
            every: show_length(window.definition.cadence.every),
            current: window.placement.strategy,
            forced: window.definition.forced,
            planned_with: others.map(|other| other.window.name().to_owned()).collect(),
            search: family.plan.search,
            workload: family.workload,
            candidates: candidates.iter().map(draw).collect(),
        })
    }
}

fn nodes(Member { window, analysis }: &Member, candidate: &Candidate) -> Vec<Node> {
    let [query_time, ingestion_time, kept] = Strategy::ALL.map(Strategy::label);
    let node = |name, detail: &str, when, inputs: &[usize], cost| Node {
        name,
        detail: detail.to_owned(),
        when,
        inputs: inputs.to_vec(),
        cost,
    };
    let (table, parts, cadence) = (&analysis.source.1, candidate.parts, window.definition.cadence);
    let keys = analysis.grouped.as_ref().map(|grouped| grouped.keys.join(", "));
    let groups = keys.filter(|keys| !keys.is_empty()).map_or("all rows".to_owned(), |keys| format!("by {keys}"));
    let answer = |input| node("Answer", &format!("every {}", show_length(cadence.every)), query_time, &[input], None);
    let Some(grid) = candidate.panes else {
        return vec![
            node("Scan the window", &format!("{} of {table}", show_length(cadence.lookback)), query_time, &[], None),
            node("Aggregate", &groups, query_time, &[0], Some(parts.build)),
            answer(1),
        ];
    };
    let held = show_bytes(candidate.retained_bytes as f64);
    let merge = format!("{} of {}", cadence.lookback / grid.width, show_length(grid.width));
    let merge = |inputs| node("Merge panes", &merge, query_time, inputs, Some(parts.merge));
    if candidate.strategy == Strategy::Ingest {
        return vec![
            node("Read each commit", table, ingestion_time, &[], None),
            node("Build panes", &groups, ingestion_time, &[0], Some(parts.build)),
            node("Panes in the lake", &held, ingestion_time, &[1], Some(parts.retain)),
            node("Uncovered rows", table, query_time, &[], None),
            merge(&[2, 3]),
            answer(4),
        ];
    }
    vec![
        node("Scan the newest pane", &format!("{} of {table}", show_length(cadence.every)), query_time, &[], None),
        node("Build the pane", &groups, kept, &[0], Some(parts.build)),
        node("Earlier panes", &held, kept, &[], Some(parts.retain)),
        merge(&[1, 2]),
        answer(3),
    ]
}
