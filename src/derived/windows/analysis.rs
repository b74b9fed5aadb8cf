//! What a window's query needs, worked out once for each state of the schema.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use super::distinct::Distinct;
use super::grid::Grid;
use super::layout::{Basis, Layout, STATE, positions};
use super::planner::{Demand, StateKind};
use super::sketch::least_k;
use super::time_column::TimeColumn;
use super::time_source;
use super::window::{Definition, Window};
use super::zone;
use crate::derived::query::{Aggregate, Grouped, StateRule, first_called, is_nested};
use crate::engine::sql::{qualified, quote};
use crate::engine::{Batch, Engine, Session};
use crate::error::Result;

/// The k that the planner assumes for a sketch that the query makes itself, if its k is not a plain number.
const USUAL_K: u16 = 200;

pub struct Analysis {
    /// The schema and name of the table or view that has the time column.
    pub source: (String, String),
    pub time: TimeColumn,
    /// Present if the query is one aggregation of the source.
    pub grouped: Option<Grouped>,
    /// How panes give its answer, or why they cannot.
    pub merging: Result<Merging, String>,
    /// The result's columns, with no rows.
    pub shape: Batch,
}

pub struct Merging {
    pub basis: Basis,
    /// One for each aggregate.
    rules: Vec<Rule>,
}

/// One column of a pane.
#[derive(Clone)]
pub struct PaneState {
    /// An aggregate of rows. It also identifies the state.
    pub partial: String,
    /// An aggregate of partials, which it calls [`STATE`].
    pub merge: String,
    pub kind: StateKind,
}

enum Rule {
    Plain(StateRule),
    /// The sketch is the result.
    Sketch(PaneState),
    Quantile(Quantile),
    Distinct(Distinct),
}

/// A call of `approx_quantile` on numbers.
struct Quantile {
    value: String,
    ranks: String,
    filter: String,
    result_type: String,
    /// `None` if no sketch is exact enough.
    k: Option<u16>,
}

impl Quantile {
    fn of(call: &Aggregate, rank_error: f64) -> Option<Self> {
        let ([value, ranks], [sql_type, ..]) = (call.arguments.as_slice(), call.argument_types.as_slice()) else {
            return None;
        };
        let is_number = ["INT", "DOUBLE", "FLOAT", "DECIMAL"].iter().any(|part| sql_type.contains(part));
        if call.function != "approx_quantile" || call.distinct || !is_number || sql_type == "INTERVAL" {
            return None;
        }
        let value = format!("CAST({value} AS DOUBLE)");
        // Like DuckDB's own approx_quantile, it leaves out infinities and NaN.
        let filter = call.filter.iter().map(|filter| format!(" AND ({filter})")).collect::<String>();
        let filter = format!("FILTER (WHERE isfinite({value}){filter})");
        Some(Self {
            value,
            ranks: ranks.clone(),
            filter,
            result_type: call.result_type.clone(),
            k: least_k(rank_error),
        })
    }

    fn is_list(&self) -> bool {
        self.result_type.ends_with(']')
    }

    /// The ranks are converted through text, or the FLOAT 0.99 would be a little above 0.99.
    fn ranks(&self) -> String {
        format!("CAST(CAST({} AS VARCHAR) AS DOUBLE{})", self.ranks, if self.is_list() { "[]" } else { "" })
    }

    fn state(&self) -> PaneState {
        let k = self.k.unwrap_or(u16::MAX);
        sketch_state(format!("hog_kll({}, {k}) {}", self.value, self.filter), k)
    }

    fn finalize(&self, sketch: &str) -> String {
        let ranks = self.ranks();
        let result = if self.is_list() {
            let each = format!("list_transform({ranks}, lambda \"q$\": hog_kll_quantile({sketch}, \"q$\"))");
            format!("CASE WHEN {sketch} IS NOT NULL THEN {each} END")
        } else {
            format!("hog_kll_quantile({sketch}, {ranks})")
        };
        format!("CAST({result} AS {})", self.result_type)
    }

    /// Computes it directly from rows, with the same accuracy as panes.
    fn direct(&self) -> String {
        if self.k.is_some() {
            return self.finalize(&self.state().partial);
        }
        format!("CAST(quantile_disc({}, {}) {} AS {})", self.value, self.ranks(), self.filter, self.result_type)
    }
}

fn sketch_state(partial: String, k: u16) -> PaneState {
    PaneState { partial, merge: format!("hog_kll_merge({STATE})"), kind: StateKind::Sketch(k) }
}

impl Rule {
    fn of(call: &Aggregate, rank_error: f64) -> Result<Self, String> {
        if matches!(call.function.as_str(), "hog_kll" | "hog_kll_merge") && !call.distinct {
            let k = call.arguments.get(1).and_then(|k| k.parse().ok()).unwrap_or(USUAL_K);
            return Ok(Self::Sketch(sketch_state(call.sql.clone(), k)));
        }
        let rule = Quantile::of(call, rank_error).map(Self::Quantile).or_else(|| call.rule().map(Self::Plain));
        let rule = rule.or_else(|| Distinct::of(call).map(Self::Distinct));
        rule.ok_or_else(|| match call.argument_types.iter().find(|it| is_nested(it) || *it == "INTERVAL") {
            Some(sql_type) => format!("{} of a {sql_type} needs all its rows at once", call.sql),
            None => format!("{} needs all its rows at once", call.sql),
        })
    }

    fn states(&self) -> Vec<PaneState> {
        match self {
            Self::Plain(rule) => {
                let states = rule.states.iter();
                states
                    .map(|it| PaneState { partial: it.partial(), merge: it.merge(STATE), kind: StateKind::Plain })
                    .collect()
            }
            Self::Sketch(state) => vec![state.clone()],
            Self::Quantile(quantile) => vec![quantile.state()],
            Self::Distinct(distinct) => vec![distinct.state()],
        }
    }

    /// From one merged column for each of its states.
    fn finalize(&self, columns: &[String]) -> String {
        match self {
            Self::Plain(rule) => rule.finalize(columns),
            Self::Sketch(_) => columns.concat(),
            Self::Quantile(quantile) => quantile.finalize(&columns.concat()),
            Self::Distinct(distinct) => distinct.finalize(&columns.concat()),
        }
    }
}

impl Merging {
    fn new(
        session: &mut dyn Session,
        window: &Window,
        grouped: &Grouped,
        time: &TimeColumn,
    ) -> Result<Result<Self, String>> {
        let Definition { rank_error, settings, .. } = &window.definition;
        let rules = match grouped.aggregates.iter().map(|call| Rule::of(call, *rank_error)).collect() {
            Ok(rules) => rules,
            Err(reason) => return Ok(Err(reason)),
        };
        let merging = Self { basis: Basis::new(grouped, time, settings), rules };
        let layout = Layout::new(&grouped.source.table, Grid { width: 1, span: 1 }, &merging, &[]);
        let source = qualified(&window.lake.name, &grouped.source.schema, &grouped.source.table.name);
        let sql = layout.build(&source, &[]);
        if sql.contains(" COLLATE ") {
            return Ok(Err("a pane cannot store values with a collation".to_owned()));
        }
        if let Some(name) = first_called(&merging.groups(grouped, &layout, &sql), &session.user_functions()?) {
            return Ok(Err(format!("panes need the built-in {name}(), which a user has redefined")));
        }
        let unstorable = session.describe(&sql)?.into_iter().find(|column| column.field.is_err());
        Ok(unstorable.map_or(Ok(merging), |column| Err(format!("a pane cannot store the type {}", column.sql_type))))
    }

    pub fn states(&self) -> impl Iterator<Item = PaneState> {
        self.rules.iter().flat_map(Rule::states)
    }

    /// The keys of `grouped` and its aggregates' results, from `pieces` of state in `layout`, which must serve it.
    pub fn groups(&self, grouped: &Grouped, layout: &Layout, pieces: &str) -> String {
        let column = |state: &PaneState| layout.state_column(&state.partial);
        let merged: BTreeSet<_> = self.states().map(|state| layout.merged(&state.partial)).collect();
        let inner: Vec<_> = layout.key_columns().chain(merged).collect();
        let results = self.rules.iter().zip(&grouped.aggregates).map(|(rule, call)| {
            let columns: Vec<_> = rule.states().iter().map(column).collect();
            format!("CAST({} AS {})", rule.finalize(&columns), call.result_type)
        });
        let outer: Vec<_> = grouped.keys.iter().map(|key| layout.key_column(key)).chain(results).collect();
        let grouping = positions(layout.key_columns().count());
        format!("SELECT {} FROM (SELECT {} FROM ({pieces}) GROUP BY {grouping})", outer.join(", "), inner.join(", "))
    }
}

/// An attach name, a schema version, and the functions that users have made.
type Version = (String, i64, Vec<String>);

/// Analyses by their window's uuid, and the version that they are valid for.
#[derive(Default)]
struct Analyses(Mutex<(Version, HashMap<Uuid, Arc<Analysis>>)>);

impl Analysis {
    pub fn of(engine: &dyn Engine, window: &Window) -> Result<Arc<Self>> {
        let lake = &window.lake;
        let cache = lake.lake().local::<Analyses>();
        let version = (lake.name.clone(), lake.txn.head()?.schema_version, engine.user_functions()?);
        let shared = !lake.txn.has_ddl();
        if let (held, known) = &*cache.0.lock()
            && let Some(analysis) = known.get(&window.table.uuid).filter(|_| shared && *held == version)
        {
            return Ok(analysis.clone());
        }
        let (analysis, stable) = Self::new(&mut *window.pin(engine)?, window).map_err(|cause| window.blame(cause))?;
        let analysis = Arc::new(analysis);
        if shared && stable {
            let (held, known) = &mut *cache.0.lock();
            if *held != version {
                (*held, *known) = (version, HashMap::new());
            }
            known.insert(window.table.uuid, analysis.clone());
        }
        Ok(analysis)
    }

    /// Also says whether it depends on nothing but the lake's schema.
    fn new(session: &mut dyn Session, window: &Window) -> Result<(Self, bool)> {
        let (lake, query) = (&window.lake, &window.definition.query);
        let shape = session.collect(&format!("{} LIMIT 0", framed(window, &query.sql(&lake.name), &(0..0))))?;
        let grouped = match Grouped::analyze(lake, session, query)? {
            Ok(grouped) if grouped.source.table.is_real_time_view() => Err("it reads a real-time view".to_owned()),
            Ok(grouped) => match time_source::in_table(session, window, &grouped.source)? {
                Some(time) => Ok((grouped, time)),
                None => Err("its time column is not a column of the table itself".to_owned()),
            },
            Err(reason) => Err(reason),
        };
        Ok(match grouped {
            Ok((grouped, time)) => {
                let source = (grouped.source.schema.clone(), grouped.source.table.name.clone());
                let merging = Merging::new(session, window, &grouped, &time)?;
                (Self { source, time, grouped: Some(grouped), merging, shape }, true)
            }
            Err(reason) => {
                let (source, time) = time_source::find(session, window)?;
                let stable = query.dependencies(lake, session)?.unstable.is_none();
                (Self { source, time, grouped: None, merging: Err(reason), shape }, stable)
            }
        })
    }

    /// The query's parts, if panes can answer it.
    pub fn mergeable(&self) -> Option<(&Grouped, &Merging)> {
        self.grouped.as_ref().zip(self.merging.as_ref().ok())
    }

    pub fn source_sql(&self, lake: &str) -> String {
        qualified(lake, &self.source.0, &self.source.1)
    }

    /// The query over the rows among `times`, with no panes.
    pub fn direct(&self, session: &mut dyn Session, window: &Window, times: &Range<i64>) -> Result<String> {
        let lake = &window.lake.name;
        let rows = format!("FROM {} WHERE {}", self.source_sql(lake), self.time.within(times));
        let Some(grouped) = self.grouped.as_ref().filter(|it| it.keys.len() + it.aggregates.len() > 0) else {
            // The view has the table's own name, so that columns qualified by it still bind.
            let view = qualified("temp", "main", &self.source.1);
            session.execute(&format!("CREATE OR REPLACE TEMP VIEW {} AS {rows}", quote(&self.source.1)))?;
            let is_source = |schema: &str, name: &str| (schema, name) == (&self.source.0, &self.source.1);
            return Ok(window
                .definition
                .query
                .sql_with(lake, |schema, name| is_source(schema, name).then(|| view.clone())));
        };
        let call = |call: &Aggregate| {
            let sketched = Distinct::of(call).filter(|it| it.is_approximate).map(|it| it.finalize(&it.state().partial));
            let quantile = Quantile::of(call, window.definition.rank_error).map(|it| it.direct());
            sketched.or(quantile).unwrap_or_else(|| call.sql.clone())
        };
        let columns: Vec<_> = grouped.keys.iter().cloned().chain(grouped.aggregates.iter().map(call)).collect();
        let (filter, grouping) = (grouped.filter.as_deref().unwrap_or("true"), positions(grouped.keys.len()));
        Ok(grouped.finish(&format!("SELECT {} {rows} AND ({filter}) GROUP BY {grouping}", columns.join(", "))))
    }

    pub fn demand(&self, window: &Window) -> Demand {
        let Definition { name, cadence, max_latency_ms, forced, rank_error, .. } = window.definition.clone();
        let calls = self.grouped.iter().flat_map(|grouped| &grouped.aggregates);
        let rules: Vec<_> = calls.filter_map(|call| Rule::of(call, rank_error).ok()).collect();
        let states: BTreeMap<_, _> = rules.iter().flat_map(Rule::states).map(|it| (it.partial, it.kind)).collect();
        let too_exact = rules.iter().any(|rule| matches!(rule, Rule::Quantile(Quantile { k: None, .. })));
        let unmergeable = self.merging.as_ref().err().cloned();
        Demand {
            name,
            cadence,
            states,
            unmergeable,
            too_exact: too_exact.then_some(rank_error),
            max_latency_ms,
            forced,
        }
    }
}

/// `query` with the window's start and end before its columns.
pub fn framed(window: &Window, query: &str, times: &Range<i64>) -> String {
    let [start, end] = [times.start, times.end].map(|time| zone::instant(window.definition.time_zone.as_deref(), time));
    format!("SELECT {start} AS window_start, {end} AS window_end, * FROM ({query})")
}
