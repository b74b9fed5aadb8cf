//! Materialized views and their programs.

use std::collections::BTreeMap;

use super::{Bound, Call, Function, LAKE, NAME, Typed};
use crate::derived::materialized::history::{self, Summary, Version};
use crate::derived::materialized::statement::{self, Action, Statement};
use crate::derived::materialized::{self, Mode, NewView, Refreshed, Run, Status, View};
use crate::engine::{Attached, Engine, Interval, Row, TableRef, Value};
use crate::error::Result;
use crate::format::Alter;
use crate::{bail, error, row};

const MODE: Typed = &[("mode", "VARCHAR")];

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_materialized_views",
        description: "The materialized views of a lake: whether each refreshes incrementally, and whether it is stale.",
        example: "FROM hog_materialized_views('lake')",
        signatures: LAKE,
        named: &[],
        bind: views,
    },
    Function {
        name: "hog_refresh",
        description: "Refreshes a materialized view, or all the stale ones of a lake, in dependency order.",
        example: "CALL hog_refresh('lake.totals', mode := 'full')",
        signatures: &[&[("target", "VARCHAR")]],
        named: MODE,
        bind: refresh,
    },
    Function {
        name: "hog_compile",
        description: "The statements of a materialized view's next refresh. It runs and archives nothing.",
        example: "FROM hog_compile('lake.totals')",
        signatures: NAME,
        named: MODE,
        bind: compile,
    },
    Function {
        name: "hog_programs",
        description: "Every version of the programs that created and refreshed a lake's materialized views.",
        example: "FROM hog_programs('lake')",
        signatures: LAKE,
        named: &[],
        bind: programs,
    },
    Function {
        name: "hog_program_statements",
        description: "The statements of the archived programs, in the order that they ran.",
        example: "FROM hog_program_statements('lake')",
        signatures: LAKE,
        named: &[],
        bind: statements,
    },
    Function {
        name: "hog_refresh_history",
        description: "Every run of an archived program, with its parameters and outcome.",
        example: "FROM hog_refresh_history('lake')",
        signatures: LAKE,
        named: &[],
        bind: runs,
    },
    Function {
        name: "hog_prune_programs",
        description: "Removes the superseded programs that last ran before a time. With history, it also removes all \
                      earlier runs.",
        example: "CALL hog_prune_programs('lake', now() - INTERVAL 30 DAY)",
        signatures: &[
            &[("lake", "VARCHAR"), ("older_than", "TIMESTAMPTZ")],
            &[("lake", "VARCHAR"), ("older_than", "VARCHAR")],
            &[("lake", "VARCHAR")],
        ],
        named: &[("older_than", "TIMESTAMPTZ"), ("history", "BOOLEAN")],
        bind: prune,
    },
    Function {
        name: statement::FUNCTION,
        description: "Runs a CREATE, ALTER, REFRESH or DROP MATERIALIZED VIEW statement that is given as text.",
        example: "CALL hog_view_statement('DROP MATERIALIZED VIEW lake.totals')",
        signatures: &[&[("statement", "VARCHAR")]],
        named: &[],
        bind: run_statement,
    },
];

fn millis(micros: i64) -> f64 {
    micros as f64 / 1000.0
}

fn views(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("schema_name", "VARCHAR"),
        ("view_name", "VARCHAR"),
        ("incremental", "BOOLEAN"),
        ("reason", "VARCHAR"),
        ("refreshed_snapshot", "BIGINT"),
        ("stale", "BOOLEAN"),
        ("refresh_every", "INTERVAL"),
        ("sql", "VARCHAR"),
        ("realtime", "BOOLEAN"),
        ("refreshed_at", "TIMESTAMPTZ"),
        ("lag", "INTERVAL"),
        ("error", "VARCHAR"),
    ];
    Ok(Bound::inspection(columns, move |engine| {
        let to_row = |Status {
                          schema,
                          name,
                          reason,
                          refreshed,
                          stale,
                          every_micros,
                          query,
                          is_real_time,
                          refreshed_at,
                          lag,
                          error,
                      }| {
            row![
                schema,
                name,
                reason.is_none(),
                reason,
                refreshed,
                stale,
                every_micros.map(Interval::from_micros),
                query,
                is_real_time,
                refreshed_at.map_or(Value::Null, Value::Time),
                lag.map(Interval::from_micros),
                error
            ]
        };
        Ok(materialized::statuses(engine, &lake)?.into_iter().map(to_row).collect())
    }))
}

fn refresh(call: &Call) -> Result<Bound> {
    let (target, mode) = (call.required("target", Call::text)?, Mode::parse(call.text("mode").as_deref())?);
    match call.engine.lake(&target) {
        Ok(lake) => Ok(refreshes(&lake, move |engine, lake| materialized::refresh_lake(engine, lake, mode))),
        Err(_) => Ok(refresh_of(View::named(call.engine, &target)?, mode)),
    }
}

fn refresh_of(view: View, mode: Mode) -> Bound {
    let (name, schema) = (view.table.name.clone(), view.schema);
    refreshes(&view.lake, move |engine, lake| {
        let dropped = || error!(Catalog, "materialized view \"{name}\" has just been dropped");
        materialized::refresh_view(
            engine,
            &View::of(TableRef::find(lake, &schema, &name, None)?.ok_or_else(dropped)?)?,
            mode,
        )
    })
}

fn refreshes(
    lake: &Attached,
    run: impl Fn(&dyn Engine, &Attached) -> Result<Vec<Refreshed>> + Send + Sync + 'static,
) -> Bound {
    let columns = &[
        ("view_name", "VARCHAR"),
        ("refresh_id", "UUID"),
        ("strategy", "VARCHAR"),
        ("program_version", "BIGINT"),
        ("elapsed_ms", "DOUBLE"),
    ];
    let to_row = |it: Refreshed| row![it.view, it.id, it.strategy.name(), it.program_version, millis(it.micros)];
    let target = lake.clone();
    Bound::action(lake, columns, move |engine| {
        Ok(materialized::despite_races(engine, &target, |lake| run(engine, lake))?.into_iter().map(to_row).collect())
    })
}

fn compile(call: &Call) -> Result<Bound> {
    let view = View::named(call.engine, &call.required("name", Call::text)?)?;
    let mode = Mode::parse(call.text("mode").as_deref())?;
    Ok(Bound::inspection(&[("position", "BIGINT"), ("sql", "VARCHAR")], move |engine| {
        let statements = materialized::next_program(engine, &view, mode)?;
        Ok(statements.into_iter().zip(1_i64..).map(|(sql, position)| row![position, sql]).collect())
    }))
}

const PROGRAM_COLUMNS: Typed = &[
    ("schema_name", "VARCHAR"),
    ("view_name", "VARCHAR"),
    ("operation", "VARCHAR"),
    ("version", "BIGINT"),
    ("statement_count", "BIGINT"),
    ("sha256", "VARCHAR"),
    ("created_at", "TIMESTAMPTZ"),
];

fn version_row(version: &Version, rest: Row) -> Row {
    [row![&*version.schema, &*version.view, version.operation.name(), version.number], rest].concat()
}

fn program_rows(programs: BTreeMap<Version, Summary>) -> Vec<Row> {
    let to_row = |(version, it): (Version, Summary)| {
        version_row(&version, row![it.statement_count, it.sha256, Value::Time(it.created_at)])
    };
    programs.into_iter().map(to_row).collect()
}

fn programs(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::listing(PROGRAM_COLUMNS, move |_| history::programs(&lake).map(program_rows)))
}

fn prune(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    // DuckDB does not implicitly cast a positional string argument to a timestamp.
    let cast =
        |text: String| call.engine.pin(&lake)?.query("SELECT CAST($text AS TIMESTAMPTZ)", &[("text", text.into())]);
    let parsed = call.text("older_than").map(cast).transpose()?.iter().flatten().flatten().find_map(Value::as_time);
    let older_than = call.required("older_than", |call, name| parsed.or(call.time(name)))?;
    let all_runs = call.flag("history", false);
    Ok(Bound::action(&lake.clone(), PROGRAM_COLUMNS, move |_| {
        history::prune(&lake, older_than, all_runs).map(program_rows)
    }))
}

fn statements(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("schema_name", "VARCHAR"),
        ("view_name", "VARCHAR"),
        ("operation", "VARCHAR"),
        ("version", "BIGINT"),
        ("position", "BIGINT"),
        ("sql", "VARCHAR"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let mut rows = Vec::new();
        for (version, statements) in history::statements(&lake)? {
            rows.extend(statements.into_iter().zip(1_i64..).map(|(sql, at)| version_row(&version, row![at, sql])));
        }
        Ok(rows)
    }))
}

fn runs(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("refresh_id", "UUID"),
        ("schema_name", "VARCHAR"),
        ("view_name", "VARCHAR"),
        ("operation", "VARCHAR"),
        ("program_version", "BIGINT"),
        ("parameters", "MAP(VARCHAR, BIGINT)"),
        ("outcome", "VARCHAR"),
        ("error", "VARCHAR"),
        ("started_at", "TIMESTAMPTZ"),
        ("elapsed_ms", "DOUBLE"),
        ("archive_ms", "DOUBLE"),
        ("strategy", "VARCHAR"),
        ("reason", "VARCHAR"),
    ];
    let to_row = |run: Run| {
        let bound = [("from", run.from), ("to", run.to)].into_iter();
        row![
            run.id,
            run.schema,
            run.view,
            run.operation.name(),
            run.program_version,
            Value::Map(bound.filter_map(|(name, snapshot)| Some((name.to_owned(), snapshot?.into()))).collect()),
            run.outcome.name(),
            run.error,
            Value::Time(run.started_at),
            millis(run.elapsed_micros),
            millis(run.archive_micros),
            run.strategy,
            run.reason
        ]
    };
    Ok(Bound::listing(columns, move |_| Ok(history::runs(&lake)?.into_iter().map(to_row).collect())))
}

/// What DuckDB's own DDL returns.
const NO_ROWS: Typed = &[("Success", "BOOLEAN")];

fn run_statement(call: &Call) -> Result<Bound> {
    let sql = call.required("statement", Call::text)?;
    let Some(Statement { name, action }) = statement::parse(&sql, &call.engine.tokenize(&sql)?)? else {
        bail!(Binder, "{} requires a CREATE, ALTER, REFRESH or DROP MATERIALIZED VIEW statement", call.function);
    };
    let engine = call.engine;
    match action {
        Action::Create(new) => create(engine, &name, new),
        Action::Refresh => Ok(refresh_of(View::named(engine, &name)?, Mode::Auto)),
        Action::Drop { if_exists } => change(engine, &name, if_exists, |_, view| materialized::drop_view(view)),
        Action::Rename { to, if_exists } => {
            change(engine, &name, if_exists, move |_, view| materialized::alter(view, &Alter::Rename(to.clone())))
        }
        Action::RealTime { is_real_time, if_exists } => {
            change(engine, &name, if_exists, move |_, view| materialized::set_real_time(view, is_real_time))
        }
        Action::Schedule { every, if_exists } => change(engine, &name, if_exists, move |engine, view| {
            materialized::set_schedule(engine, &View::of(view.clone())?, every.as_deref())
        }),
    }
}

fn create(engine: &dyn Engine, text: &str, new: NewView) -> Result<Bound> {
    let mut failure = error!(
        Binder,
        "a materialized view must be in a lake, and {text} does not refer to one; write lake.name, or USE the lake"
    );
    for (lake, schema, name) in engine.candidates(text)? {
        let Some(schema) = lake.txn.namespace(&schema, None)? else {
            failure = error!(Catalog, "schema \"{schema}\" does not exist; create it with CREATE SCHEMA");
            continue;
        };
        return Ok(Bound::action(&lake.clone(), NO_ROWS, move |engine| {
            materialized::create(engine, &lake, &schema.name, &name, &new).map(|()| Vec::new())
        }));
    }
    Err(failure)
}

fn change(
    engine: &dyn Engine,
    name: &str,
    if_exists: bool,
    run: impl Fn(&dyn Engine, &TableRef) -> Result<()> + Send + Sync + 'static,
) -> Result<Bound> {
    match engine.find_table(name, None)? {
        Some(view) if view.def.is_materialized_view() => {
            Ok(Bound::action(&view.lake.clone(), NO_ROWS, move |engine| run(engine, &view).map(|()| Vec::new())))
        }
        Some(table) => bail!(Catalog, "\"{}\" is a table, not a materialized view", table.def.name),
        None if if_exists => Ok(Bound::listing(NO_ROWS, |_| Ok(Vec::new()))),
        None => bail!(Catalog, "materialized view {name} does not exist in an attached lake"),
    }
}
