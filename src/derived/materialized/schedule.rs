//! Maintenance of materialized views.

use std::collections::{HashMap, HashSet};

use super::archive;
use super::assess::{Assessment, Mode, Strategy, Work};
use super::compiled::{Purpose, in_dependency_order};
use super::refresh::refresh_one;
use super::state::{self, RefreshState};
use super::view::{View, view_tables};
use crate::catalog::derived::refreshes;
use crate::engine::{Attached, Engine};
use crate::error;
use crate::error::{Error, ErrorKind, Result, catch_panic};
use crate::format::TableId;

const MAX_REFRESHES_PER_PASS: usize = 16;

/// Refreshes the stale views whose interval has passed, after the stale views under them, each in a transaction of its
/// own. It advances the offsets of the others. A view that fails is left for another interval, and does not stop the others.
///
/// Returns how many it refreshed, and an error for all the views that are failing, whether or not it tried them now.
pub fn maintain(engine: &dyn Engine, lake: &Attached) -> Result<(usize, Option<Error>)> {
    archive::resolve_in_doubt(lake)?;
    let start = lake.begin_own();
    let (mut scheduled, mut errors) = (Vec::new(), Vec::new());
    for table in view_tables(&start)? {
        match View::of(table) {
            Ok(view) => scheduled.extend(view.definition.every.is_some().then_some(view)),
            Err(damaged) => errors.push(damaged),
        }
    }
    let catalog = lake.lake().catalog();
    let failed_before = catalog.read(refreshes::failures(catalog).unless(scheduled.is_empty()))?;
    let (mut refreshed, mut failed_now) = (0, HashMap::new());
    for view in due(engine, &scheduled)? {
        if refreshed == MAX_REFRESHES_PER_PASS {
            break;
        }
        let (id, uuid) = (view.table.id, view.table.uuid);
        match catch_panic(|| refresh(engine, &lake.begin_own(), id, failed_before.contains_key(&uuid))) {
            Ok(strategy) => refreshed += usize::from(strategy != Strategy::Skipped),
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) if cause.kind == ErrorKind::Conflict => {}
            Err(cause) => {
                let (own, message) = (lake.begin_own(), cause.message.clone());
                // A view is tried once in each interval, and every pass in any process must report its failure. If that
                // cannot be stored, the next pass tries the view again and gets the same failure.
                let stored = own.txn.on_commit(move |catalog, _| Ok(refreshes::store_failure(catalog, uuid, &message)));
                let _ = stored.and_then(|()| engine.commit(&own));
                failed_now.insert(uuid, cause);
            }
        }
    }
    advance_offsets(engine, lake)?;
    let mut still_failed = catalog.read(refreshes::failures(catalog).unless(failed_before.is_empty()))?;
    let watched =
        with_sources(engine, scheduled.iter().filter(|_| !(still_failed.is_empty() && failed_now.is_empty())));
    errors.extend(watched.iter().filter_map(|view| {
        let stored = still_failed.remove(&view.table.uuid).map(|message| error!(InvalidInput, "{message}"));
        failed_now.remove(&view.table.uuid).or(stored)
    }));
    Ok((refreshed, errors.into_iter().reduce(|all, next| Error::new(all.kind, format!("{all}\n{next}")))))
}

/// Refreshes one view in the transaction `own`, and commits it.
fn refresh(engine: &dyn Engine, own: &Attached, id: TableId, has_failed: bool) -> Result<Strategy> {
    let Some(view) = View::by_id(own, id)? else { return Ok(Strategy::Skipped) };
    // This fails for a view in a cycle.
    in_dependency_order(engine, vec![view.clone()]).map_err(|cause| view.explain("refresh", cause))?;
    let strategy = refresh_one(engine, &view, Mode::Auto)?.strategy;
    if has_failed {
        let uuid = view.table.uuid;
        own.txn.on_commit(move |catalog, _| Ok(refreshes::delete_failure(catalog, uuid)))?;
    }
    engine.commit(own).map_err(|cause| view.explain("refresh", cause))?;
    Ok(strategy)
}

/// The views whose interval has passed: the longest waiting first, but each after the views that it reads.
fn due(engine: &dyn Engine, scheduled: &[View]) -> Result<Vec<View>> {
    let mut waiting = Vec::new();
    for view in scheduled {
        let Some(every) = view.definition.every else { continue };
        let since = RefreshState::read(view)?.map_or(0, |state| state.scheduled_from.saturating_add(every));
        if since <= view.lake.txn.head()?.read_at {
            waiting.push((since, view));
        }
    }
    waiting.sort_by_key(|(since, _)| *since);
    Ok(with_sources(engine, waiting.into_iter().map(|(_, view)| view)))
}

/// `views` and all that they read, each once and after what it reads.
fn with_sources<'a>(engine: &dyn Engine, views: impl Iterator<Item = &'a View>) -> Vec<View> {
    // A view in a cycle has no order. Its own refresh reports that, and must not hold up the others.
    let ordered = |view: &View| in_dependency_order(engine, vec![view.clone()]).unwrap_or_else(|_| vec![view.clone()]);
    let mut seen = HashSet::new();
    views.flat_map(ordered).filter(|view| seen.insert(view.table.id)).collect()
}

fn sound_views(lake: &Attached) -> Result<Vec<View>> {
    Ok(view_tables(lake)?.into_iter().filter_map(|table| View::of(table).ok()).collect())
}

/// Moves the offsets of every view whose sources are unchanged to the head, in a transaction of its own.
pub fn advance_offsets(engine: &dyn Engine, lake: &Attached) -> Result<()> {
    let own = lake.begin_own();
    own.txn.head()?;
    let dropped = own.lake().read(refreshes::of_dropped_views(own.lake().catalog()))?;
    dropped.into_iter().try_for_each(|view| state::forget(&own, view))?;
    for view in sound_views(&own)? {
        engine.check_interrupt()?;
        // A view that does not compile keeps its offsets, since its source may be created again under the same name.
        if let Ok(Assessment { work: Work::Nothing, state: Some(state), .. }) =
            Assessment::of(engine, &view, Purpose::Inspect)
        {
            state::advance(&view, &state)?;
        }
    }
    engine.commit(&own).map(drop)
}
