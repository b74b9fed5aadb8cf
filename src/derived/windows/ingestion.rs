//! Writing ingestion-time panes: with each commit, and in maintenance for what commits left undone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::coverage::{Cover, Sources};
use super::grid::now;
use super::layout::union;
use super::pane_table::PaneTable;
use crate::engine::{Attached, Engine, Session, settings};
use crate::error::Result;
use crate::format::TableDef;

/// Runs just before a user's transaction commits, and adds the panes of its new rows to it.
pub fn before_commit(engine: &dyn Engine, lake: &Attached) {
    // A restore or a merge reads no data file, and leaves its panes to maintenance.
    for source in lake.txn.dml().written_tables().into_iter().filter(|it| !lake.txn.dml().has_replayed(it.id)) {
        for panes in PaneTable::fed_by(lake, &source).unwrap_or_default() {
            // Readers build whatever no pane covers, so a failure here only makes reads slower.
            let _ = lake.txn.atomically(|| cover_appends(engine, lake, &source, &panes));
        }
    }
}

pub fn is_enabled(engine: &dyn Engine) -> Result<bool> {
    Ok(settings::INGESTION_TIME.value(engine)?.as_bool() == Some(true))
}

/// Other processes read the panes, so none are built here if a user has redefined a function that they need.
pub fn may_build(engine: &dyn Engine, panes: &PaneTable) -> Result<bool> {
    Ok(is_enabled(engine)? && !panes.layout.calls_any(&engine.user_functions()?))
}

fn cover_appends(engine: &dyn Engine, lake: &Attached, source: &Arc<TableDef>, panes: &PaneTable) -> Result<()> {
    if !may_build(engine, panes)? || !panes.layout.fits(source) {
        return Ok(());
    }
    let mut sources = Sources::recent(lake, &panes.layout, source, None, now())?;
    if sources.panes.is_empty() {
        return Ok(());
    }
    let session = &mut *panes.layout.basis.settings.pin(engine, lake)?;
    let coverage = sources.cover(session, &[])?;
    if let Some(piece) = sources.build(session, coverage.iter())? {
        let fragments = sources.whole(session, coverage.into_keys())?;
        panes.append(session, &fragments, &piece)?;
        lake.txn.dml().mark_expendable(panes.table.id)?;
    }
    Ok(())
}

/// Drops old panes, and with `build` leaves each recent one as one fragment that covers all its committed rows. Returns
/// how many panes and files it processed.
pub fn tidy(session: &mut dyn Session, lake: &Attached, panes: &PaneTable, build: bool) -> Result<usize> {
    let snapshot = lake.txn.snapshot()?;
    let committed = panes.source()?.map(|source| lake.txn.table_by_id(source.id, Some(snapshot))).transpose()?;
    let Some(source) = committed.flatten().filter(|source| panes.layout.fits(source)) else { return Ok(0) };
    let mut sources = Sources::recent(lake, &panes.layout, &source, Some(snapshot), now())?;
    let contents = panes.contents(session, None)?;
    let mut coverage = sources.cover(session, &contents.fragments)?;
    coverage.retain(|_, cover| !(cover.used.is_empty() && cover.gaps.is_empty()));

    let is_untidy = |cover: &Cover| build && (cover.used.len() != 1 || !cover.gaps.is_empty() || cover.indirect);
    let mut in_use: BTreeMap<_, usize> = BTreeMap::new();
    for fragment in coverage.values().filter(|cover| !is_untidy(cover)).flat_map(|cover| &cover.used) {
        *in_use.entry(contents.file_of(*fragment)).or_default() += 1;
    }
    // A file with a few dead fragments is not worth copying yet.
    let is_spent = |used: usize, all: usize| used == 0 || build && 4 * used < 3 * all;
    let mut spent: Vec<_> = contents.files.values().collect();
    spent.retain(|(file, all)| file.snapshot.is_some() && is_spent(in_use.get(&file.id).copied().unwrap_or(0), *all));
    let leaving: BTreeSet<_> = spent.iter().map(|(file, _)| file.id).collect();
    coverage
        .retain(|_, it| is_untidy(it) || it.used.iter().any(|fragment| leaving.contains(&contents.file_of(*fragment))));

    let mut pieces =
        panes.pieces(session, &contents, coverage.values().flat_map(|cover| cover.used.iter().copied()))?;
    let only_new = pieces.is_empty();
    pieces.extend(sources.build(session, coverage.iter())?);
    if !pieces.is_empty() {
        let fragments = sources.whole(session, coverage.keys().copied())?;
        panes.append(
            session,
            &fragments,
            &if only_new { union(&pieces) } else { panes.layout.merge(&union(&pieces)) },
        )?;
    }
    if !spent.is_empty() {
        panes.retire(&spent.iter().map(|(file, _)| file.clone()).collect::<Vec<_>>())?;
    }
    Ok(coverage.len() + spent.len())
}
