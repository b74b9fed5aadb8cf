//! Sliding windows.

use super::{Bound, Call, Function, LAKE, NAME, Typed};
use crate::derived::windows::{self, Cadence, Evaluation, Explanation, Request, Status, Strategy, Window};
use crate::engine::{Engine, Interval, Row};
use crate::error::Result;
use crate::{bail, error, row};

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_create_window",
        description: "Creates a sliding-window aggregate for repeated queries, and chooses its cheapest strategy.",
        example: "CALL hog_create_window('lake.latency', 'SELECT host, count(*) FROM lake.requests GROUP BY host', \
                  time_column := 'ts', lookback := INTERVAL 1 HOUR, every := INTERVAL 10 MINUTE)",
        signatures: &[&[("name", "VARCHAR"), ("query", "VARCHAR")]],
        named: &[
            ("time_column", "VARCHAR"),
            ("lookback", "INTERVAL"),
            ("every", "INTERVAL"),
            ("strategy", "VARCHAR"),
            ("max_latency", "INTERVAL"),
            ("rank_error", "DOUBLE"),
            ("time_zone", "VARCHAR"),
        ],
        bind: create,
    },
    Function {
        name: "hog_window",
        description: "Evaluates a window up to `ending`, which defaults to the last multiple of its `every` interval. \
                      With `starting`, every window that ends in that range.",
        example: "FROM hog_window('lake.latency')",
        signatures: NAME,
        named: &[("starting", "TIMESTAMPTZ"), ("ending", "TIMESTAMPTZ")],
        bind: evaluate,
    },
    Function {
        name: "hog_explain_window",
        description: "Replans a window, or all windows of a table or lake. The format is 'table', 'json' or 'html'.",
        example: "FROM hog_explain_window('lake.latency')",
        signatures: &[&[("target", "VARCHAR")]],
        named: &[("format", "VARCHAR")],
        bind: explain,
    },
    Function {
        name: "hog_windows",
        description: "A lake's windows, with their strategies, their state and their last evaluation in this process.",
        example: "FROM hog_windows('lake')",
        signatures: LAKE,
        named: &[],
        bind: list,
    },
    Function {
        name: "hog_drop_window",
        description: "Drops a window, and the panes that no other window uses.",
        example: "CALL hog_drop_window('lake.latency')",
        signatures: NAME,
        named: &[],
        bind: drop_window,
    },
    Function {
        name: "hog_calibrate",
        description: "Measures the unit costs by which windows are planned, on this machine and store, and keeps them.",
        example: "CALL hog_calibrate('lake')",
        signatures: LAKE,
        named: &[],
        bind: calibrate,
    },
];

const DEFAULT_RANK_ERROR: f64 = 0.01;

const CANDIDATE: Typed = &[
    ("window_name", "VARCHAR"),
    ("strategy", "VARCHAR"),
    ("label", "VARCHAR"),
    ("cost", "DOUBLE"),
    ("retained_bytes", "BIGINT"),
    ("latency_ms", "DOUBLE"),
    ("chosen", "BOOLEAN"),
    ("rejected", "VARCHAR"),
    ("remedy", "VARCHAR"),
    ("search", "VARCHAR"),
    ("schema_name", "VARCHAR"),
];

const STATUS: Typed = &[
    ("window_name", "VARCHAR"),
    ("strategy", "VARCHAR"),
    ("retained_bytes", "BIGINT"),
    ("panes_built", "BIGINT"),
    ("panes_reused", "BIGINT"),
    ("schema_name", "VARCHAR"),
    ("time_column", "VARCHAR"),
    ("lookback", "INTERVAL"),
    ("every", "INTERVAL"),
    ("query", "VARCHAR"),
];

fn create(call: &Call) -> Result<Bound> {
    let needed =
        |name: &str, example: &str| error!(Binder, "hog_create_window needs {name}, as in {name} := {example}");
    let length = |name| call.interval(name).ok_or_else(|| needed(name, "INTERVAL 10 MINUTE"));
    let (lake, schema, name) = call.engine.place_for(&call.required("name", Call::text)?)?;
    let request = Request {
        lake: lake.clone(),
        schema,
        name,
        query: call.required("query", Call::text)?,
        time_column: call.text("time_column").ok_or_else(|| needed("time_column", "'ts'"))?,
        cadence: Cadence::new(length("lookback")?, length("every")?)?,
        forced: call.text("strategy").map_or(Ok(None), |name| forced_strategy(&name))?,
        max_latency_ms: call.interval("max_latency").map(|limit| limit.total_micros() as f64 / 1000.0),
        rank_error: call.value("rank_error").as_float().unwrap_or(DEFAULT_RANK_ERROR),
        time_zone: call.text("time_zone"),
    };
    Ok(Bound::action(&lake, CANDIDATE, move |engine| Ok(candidates(&windows::create(engine, &request)?, true))))
}

fn forced_strategy(name: &str) -> Result<Option<Strategy>> {
    let strategy = Strategy::ALL.into_iter().find(|strategy| strategy.name().eq_ignore_ascii_case(name));
    if strategy.is_none() && !name.eq_ignore_ascii_case("auto") {
        bail!(InvalidInput, "unknown strategy '{name}'; choose 'auto', 'rebuild', 'ingest' or 'keep'");
    }
    Ok(strategy)
}

fn candidates(explanation: &Explanation, only_chosen: bool) -> Vec<Row> {
    let mut rows = Vec::new();
    for window in &explanation.windows {
        for it in window.candidates.iter().map(|drawn| &drawn.candidate).filter(|it| it.chosen || !only_chosen) {
            rows.push(row![
                window.window_name.as_str(),
                it.strategy.name(),
                it.strategy.label(),
                it.cost,
                it.retained_bytes,
                it.latency_ms,
                it.chosen,
                it.rejected.as_ref().map(|rejection| rejection.text.as_str()),
                it.rejected.as_ref().map(|rejection| rejection.remedy.as_str()),
                window.search.describe(),
                window.schema_name.as_str()
            ]);
        }
    }
    rows
}

fn evaluate(call: &Call) -> Result<Bound> {
    let window = Window::named(call.engine, &call.required("name", Call::text)?)?;
    let evaluation = Evaluation::new(call.engine, window, call.time("starting"), call.time("ending"))?;
    Ok(Bound::Batch { shape: evaluation.shape(), run: Box::new(move |engine| evaluation.run(engine)) })
}

fn explain(call: &Call) -> Result<Bound> {
    let windows = Explanation::targets(call.engine, &call.required("target", Call::text)?)?;
    let plan = move |engine: &dyn Engine| Explanation::of(engine, &windows);
    Ok(match call.text("format").map_or("table".to_owned(), |format| format.to_ascii_lowercase()).as_str() {
        "table" => Bound::inspection(CANDIDATE, move |engine| Ok(candidates(&plan(engine)?, false))),
        "json" => Bound::inspection(&[("json", "VARCHAR")], move |engine| Ok(vec![row![plan(engine)?.to_json()?]])),
        "html" => Bound::inspection(&[("html", "VARCHAR")], move |engine| Ok(vec![row![plan(engine)?.to_html()]])),
        other => bail!(InvalidInput, "unknown format '{other}'; choose 'table', 'json' or 'html'"),
    })
}

fn list(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::inspection(STATUS, move |engine| Ok(windows::list(engine, &lake)?.into_iter().map(status).collect())))
}

fn drop_window(call: &Call) -> Result<Bound> {
    let window = Window::named(call.engine, &call.required("name", Call::text)?)?;
    Ok(Bound::action(&window.lake.clone(), STATUS, move |engine| {
        Ok(vec![status(windows::drop_window(engine, &window)?)])
    }))
}

fn calibrate(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::action(&lake.clone(), &[("unit", "VARCHAR"), ("milliseconds", "DOUBLE")], move |engine| {
        let costs = serde_json::json!(windows::calibrate(engine, &lake)?);
        Ok(costs.as_object().into_iter().flatten().map(|(unit, cost)| row![unit.as_str(), cost.as_f64()]).collect())
    }))
}

fn status(window: Status) -> Row {
    row![
        window.name,
        window.strategy.name(),
        window.retained_bytes,
        window.last.map(|counts| counts.built),
        window.last.map(|counts| counts.reused),
        window.schema,
        window.time_column,
        Interval::from_micros(window.cadence.lookback),
        Interval::from_micros(window.cadence.every),
        window.query
    ]
}
