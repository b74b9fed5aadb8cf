//! The views' share of maintenance.

use super::archive;
use super::assess::{Assessment, Mode, Strategy, Work};
use super::commit::commit;
use super::compiled::{Purpose, in_dependency_order};
use super::refresh::refresh_one;
use super::state::{self, State};
use super::view::{View, view_tables};
use crate::engine::{Attached, Engine};
use crate::error::{ErrorKind, Result};
use crate::format::TableId;

const MAX_REFRESHES_PER_PASS: usize = 16;

/// Refreshes the stale views whose interval has passed, each in a transaction of its own, and advances the pins of the
/// others. Returns how many it refreshed. A view that fails is left for another interval, with its error in the history.
pub fn maintain(engine: &dyn Engine, lake: &Attached) -> Result<usize> {
    archive::settle(lake)?;
    let mut refreshed = 0;
    for id in due(engine, &lake.begin_own())? {
        if refreshed == MAX_REFRESHES_PER_PASS {
            break;
        }
        let own = lake.begin_own();
        let Some(view) = View::by_id(&own, id)? else { continue };
        let result = refresh_one(engine, &view, Mode::Auto);
        match result.and_then(|result| commit(engine, &own, || ()).map(|_| result.strategy)) {
            Ok(strategy) => refreshed += usize::from(strategy != Strategy::Skipped),
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) if cause.kind == ErrorKind::Conflict => {}
            Err(_) => {
                let own = lake.begin_own();
                state::postpone(&own, &view.table)?;
                own.txn.commit()?;
            }
        }
    }
    advance_pins(engine, lake)?;
    Ok(refreshed)
}

/// The longest waiting first, but each after the views that it reads.
fn due(engine: &dyn Engine, lake: &Attached) -> Result<Vec<TableId>> {
    let now = lake.txn.head()?.read_at;
    let mut waiting = Vec::new();
    for view in sound_views(lake)? {
        let Some(every) = view.definition.every else { continue };
        let since = State::read(&view)?.map_or(0, |state| state.scheduled_from.saturating_add(every));
        if since <= now {
            waiting.push((since, view));
        }
    }
    waiting.sort_by_key(|(since, _)| *since);
    let mut due = Vec::new();
    for (_, view) in &waiting {
        // A view in a cycle cannot be refreshed, and must not hold up the others.
        for next in in_dependency_order(engine, vec![view.clone()]).unwrap_or_default() {
            if !due.contains(&next.table.id) && waiting.iter().any(|(_, view)| view.table.id == next.table.id) {
                due.push(next.table.id);
            }
        }
    }
    Ok(due)
}

fn sound_views(lake: &Attached) -> Result<Vec<View>> {
    Ok(view_tables(lake)?.into_iter().filter_map(|table| View::of(table).ok()).collect())
}

/// Moves the pins of every view whose sources are unchanged to the head, in a transaction of its own.
pub fn advance_pins(engine: &dyn Engine, lake: &Attached) -> Result<()> {
    let own = lake.begin_own();
    if !state::is_installed(&own)? {
        return Ok(());
    }
    state::orphans(&own)?.into_iter().try_for_each(|view| state::forget(&own, view))?;
    for view in sound_views(&own)? {
        engine.check_interrupt()?;
        // A view that does not compile keeps its place, since its source may come back under its name.
        if let Ok(Assessment { work: Work::Nothing, state: Some(state), .. }) =
            Assessment::of(engine, &view, Purpose::Inspect)
        {
            state::advance(&view, &state)?;
        }
    }
    own.txn.commit().map(drop)
}
