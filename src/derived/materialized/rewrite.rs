//! Choosing a materialized view from which to answer a query's aggregation.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::assess::{Assessment, Work};
use super::compiled::Purpose;
use super::reading;
use super::storage::SUMMARY;
use super::view::View;
use crate::catalog::definitions;
use crate::derived::query::buckets::is_utc;
use crate::derived::query::{Compiled, Match, Summary};
use crate::engine::terms::Selection;
use crate::engine::{Attached, Engine, settings};
use crate::error::{ErrorKind, Result};
use crate::format::TableId;

/// How many of the views that may fit are compiled and looked at closely.
const MAX_CANDIDATES: usize = 4;
/// A view's rows and its pending changes must be fewer than those of the query's tables by this factor.
const MIN_SAVING: i64 = 8;

pub struct Rewrite {
    /// The view's groups, up to date. Their first columns are its keys.
    pub groups: String,
    pub found: Match,
    /// See `Rollup::regroup`.
    pub regroup: String,
}

/// By the tables that they aggregate, and with the fewest keys first.
type Summaries = HashMap<Vec<String>, Vec<(TableId, Summary)>>;

/// Those of one schema version. They only suggest views, so it does no harm if they are out of date.
#[derive(Default)]
struct Index(Mutex<Option<(i64, Arc<Summaries>)>>);

/// Whether a query that aggregates `tables` is worth comparing with the views.
pub fn has_summaries(engine: &dyn Engine, lake: &Attached, tables: &[String]) -> Result<bool> {
    Ok(settings::VIEW_REWRITE.value(engine)?.as_bool() == Some(true) && summaries(lake)?.contains_key(tables))
}

fn summaries(lake: &Attached) -> Result<Arc<Summaries>> {
    let (index, head) = (lake.lake().local::<Index>(), lake.txn.head()?);
    if let Some((_, known)) = index.0.lock().as_ref().filter(|(version, _)| *version == head.schema_version) {
        return Ok(known.clone());
    }
    let mut summaries = Summaries::new();
    for (id, json) in lake.lake().read(definitions::extras_named(lake.lake().catalog(), SUMMARY, head.snapshot))? {
        if let Ok(summary) = serde_json::from_str::<Summary>(&json) {
            summaries.entry(summary.tables.clone()).or_default().push((id, summary));
        }
    }
    summaries.values_mut().for_each(|views| views.sort_by_key(|(id, summary)| (summary.key_count(), *id)));
    Ok(index.0.lock().insert((head.schema_version, Arc::new(summaries))).1.clone())
}

/// The query's tables have `rows` in all.
pub fn choose(engine: &dyn Engine, lake: &Attached, query: &Selection, rows: u64) -> Result<Option<Rewrite>> {
    if rows < settings::VIEW_REWRITE_ROWS.count(engine)? {
        return Ok(None);
    }
    let is_utc = is_utc(engine.setting("TimeZone")?.as_text().unwrap_or_default());
    let is_gregorian = engine.setting("Calendar")?.as_text().is_none_or(|calendar| calendar == "gregorian");
    let summaries = summaries(lake)?;
    let views = summaries.get(&query.tables).into_iter().flatten().filter(|_| is_gregorian);
    for (id, _) in views.filter(|(_, summary)| summary.covers(query, is_utc).is_some()).take(MAX_CANDIDATES) {
        match View::by_id(lake, *id).and_then(|view| view.map_or(Ok(None), |it| attempt(engine, &it, query, is_utc))) {
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Ok(Some(rewrite)) => return Ok(Some(rewrite)),
            // A broken view is no reason for the query to fail.
            Ok(None) | Err(_) => {}
        }
    }
    Ok(None)
}

fn attempt(engine: &dyn Engine, view: &View, query: &Selection, is_utc: bool) -> Result<Option<Rewrite>> {
    if !view.definition.settings.are_those_of(engine)? {
        return Ok(None);
    }
    let compiled = view.compile(engine, Purpose::Inspect)?;
    let Some((rollup, part)) = compiled.rollup.as_ref().zip(compiled.table_of_groups()) else { return Ok(None) };
    let Some(found) = rollup.summary.covers(query, is_utc) else { return Ok(None) };
    let Some(regroup) = rollup.regroup(query, &found) else { return Ok(None) };
    let assessment = Assessment::with(engine, view, compiled.clone())?;
    let changed = match &assessment.work {
        Work::Nothing => 0,
        Work::Apply { rows, .. } => *rows,
        _ => return Ok(None),
    };
    let read = reading::state(view, part as i64)?.row_count()?.saturating_add(changed).saturating_mul(MIN_SAVING);
    if read > assessment.source_rows(&view.lake.txn)? && settings::VIEW_REWRITE_ROWS.count(engine)? > 0 {
        return Ok(None);
    }
    Ok(reading::with_delta(engine, view, &assessment, Compiled::pending_groups)?.map(|groups| Rewrite {
        groups,
        found,
        regroup,
    }))
}
