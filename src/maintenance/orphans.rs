//! Orphans: files that a writer left in the data path without ever committing or claiming them.
//!
//! The order is what makes it safe. List the files; set aside those that the catalog knows; store the cutoff, after
//! which no commit can register the rest; queue them under the commit lock, checking once more; drain those rows.

use std::collections::HashMap;

use uuid::Uuid;

use super::cleanup_report::Cleanup;
use super::drain;
use super::places::{DataPath, file_name};
use super::queue::QueueTx;
use super::run::Run;
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::removals::{Due, Reason};
use crate::catalog::references::PathList;
use crate::catalog::{branches, creations};
use crate::clock::{SECOND, now};
use crate::error::Result;
use crate::lake::paths::{PACK_PREFIX, VECTOR_PREFIX};
use crate::lake::{FileInfo, failpoint, paths};

const BATCH: usize = 500;
const PAGE: i64 = 20_000;
/// A file system may round modification times down by this much.
const COARSENESS: i64 = 2 * SECOND;

struct Orphan {
    path: String,
    kind: FileKind,
    /// When its writer chose its name, if the name encodes that.
    named_at: Option<i64>,
}

/// Removes the orphans last written before `cutoff`. The caller has checked that the data path is this catalog's.
pub fn remove(run: Run, cutoff: i64, due: &Due, dry_run: bool, report: &mut Cleanup) -> Result<()> {
    let lake = run.lake();
    let orphans = find(run, cutoff)?;
    if dry_run {
        let count = orphans.len() as u64;
        report.removed += count;
        report.orphans_removed += count;
        report.paths.extend(orphans.into_iter().map(|orphan| orphan.path));
        return Ok(());
    }
    // Commits are checked against their writer's clock, which the names encode, and not against the file system's.
    let sweep_cutoff = orphans.iter().filter_map(|orphan| orphan.named_at).map(|at| at + SECOND).fold(cutoff, i64::max);
    failpoint::hit("orphans.before_cutoff")?;
    lake.ownership().start_orphan_sweep(sweep_cutoff)?;
    failpoint::hit("orphans.after_cutoff")?;
    let (mut budget, removed_before) = (run.budget(), report.removed);
    for batch in orphans.chunks(BATCH) {
        if !budget.allows_batch()? {
            break;
        }
        let files = batch.iter().map(|orphan| (lake.stored_path(&orphan.path), orphan.kind)).collect();
        let mut locked = QueueTx::begin(lake)?;
        let queued = locked.queue(files, Reason::Abandoned)?;
        locked.commit("orphans.queue")?;
        let at_once = Due { queued_before: i64::MAX, only: Some(queued.ids), ..due.clone() };
        drain::drain(run, &at_once, false, &mut run.budget(), report)?;
    }
    report.orphans_removed = report.removed - removed_before;
    report.truncated |= budget.spent;
    Ok(())
}

fn find(run: Run, cutoff: i64) -> Result<Vec<Orphan>> {
    let (lake, catalog, place) = (run.lake(), run.catalog(), DataPath::of(run.lake())?);
    let listing = lake.storage().glob(&format!("{}/data/**/*.p*", paths::escape_glob(lake.data_path())))?;
    // Our names are unique, so matching by name alone finds a file however a row writes its folder.
    let mut unknown: HashMap<String, Vec<Orphan>> = HashMap::new();
    for orphan in listing.into_iter().filter_map(|file| candidate(lake.data_path(), file, cutoff)) {
        unknown.entry(file_name(&orphan.path).to_owned()).or_default().push(orphan);
    }
    let prepared = catalog.read(creations::open_folders(catalog))?;
    let prepared: Vec<_> =
        prepared.iter().map(|it| paths::normalize(&lake.absolute_path(it))).collect::<Result<_>>()?;
    let family = catalog.read(branches::family(catalog))?;
    for (list, catalog) in PathList::all().flat_map(|list| family.iter().map(move |id| (list, catalog.relative(*id)))) {
        let mut after = String::new();
        while !unknown.is_empty() {
            run.engine.check_interrupt()?;
            let mut page = catalog.read(list.page(catalog, &after, PAGE))?;
            for path in &page {
                unknown.remove(file_name(path));
            }
            let Some(last) = page.pop() else { break };
            after = last;
        }
    }
    let is_free = |real: String| prepared.iter().all(|folder| paths::below(folder, &real).is_none());
    let mut orphans: Vec<_> = unknown.into_values().flatten().collect();
    orphans.retain(|orphan| place.removable(&orphan.path).is_some_and(is_free));
    orphans.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(orphans)
}

/// `file` as an orphan, if it is old enough and both its folder and its name follow hoglake's pattern.
fn candidate(data_path: &str, file: FileInfo, cutoff: i64) -> Option<Orphan> {
    let parts: Vec<_> = paths::below(data_path, &file.path)?.split('/').collect();
    let (name, is_upload) = match parts.as_slice() {
        ["data", .., "trino-upload", name] => (name, true),
        ["data", name] if name.ends_with(".pack") => (name, false),
        ["data", _schema, _table, name] => (name, false),
        ["data", table, name] if hyphenated(table).is_some() => (name, false),
        _ => return None,
    };
    let (id, kind) = match name.rsplit_once('.')? {
        (id, "parquet") => (id, FileKind::Data),
        (stem, "pack") => (stem.strip_prefix(PACK_PREFIX)?, FileKind::Data),
        (id, "puffin") if is_upload => (id, FileKind::Vector),
        (stem, "puffin") => (stem.strip_prefix(VECTOR_PREFIX)?, FileKind::Vector),
        _ => return None,
    };
    hyphenated(id)?;
    let named_at = paths::named_at(name);
    // A stored cutoff cannot lie in the future, so it would not stop a writer whose clock is ahead.
    if named_at.is_some_and(|at| at > now()) {
        return None;
    }
    let refined = named_at.filter(|at| (0..COARSENESS).contains(&at.saturating_sub(file.modified)));
    (refined.unwrap_or(file.modified) < cutoff).then_some(Orphan { path: file.path, kind, named_at })
}

fn hyphenated(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text).ok().filter(|id| id.to_string() == text)
}
