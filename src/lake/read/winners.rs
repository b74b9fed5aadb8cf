//! Finding the rows that a dedup table hides, for as little work as earlier findings allow.
//!
//! The work starts from files that are known to hold distinct keys: those that compaction has marked, or those of a
//! cached [`Ranking`]. Any other file is ranked when a scan needs it, against the files that it can overlap.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::file_set::FileSet;
use super::ranking::{CarriedRanking, Criteria, RankedFile, Ranking};
use super::scan_file::{ScanFile, count_rows};
use super::stored::StoredRows;
use crate::catalog::distinct;
use crate::error::Result;
use crate::format::{FieldId, FileId, Predicate};

/// The ranking of one unchanging view of a dedup table. It grows as scans ask for more files.
#[derive(Default)]
pub struct Winners(Mutex<Option<Arc<Ranking>>>);

impl Winners {
    /// A ranking that is final for `wanted`, or else for all files. `None` if the table has no dedup key.
    pub fn rank(&self, rows: &StoredRows, wanted: Option<&[ScanFile]>) -> Result<Option<Arc<Ranking>>> {
        let (Some(rule), Some(criteria)) = (rows.table.dedup(), Criteria::of(&rows.table)) else { return Ok(None) };
        let (mut held, list) = (self.0.lock(), unchanged_list(rows)?);
        let mut cached = rows.lake.cache.lock().rankings(rows.table.id);
        cached.retain(|ranking| ranking.criteria == criteria);
        let is_current = |ranking: &&Arc<Ranking>| list.strong_count() > 0 && ranking.list.ptr_eq(&list);
        let current = held.clone().or_else(|| cached.iter().rfind(is_current).cloned());
        let is_final = |file: &ScanFile| {
            file.row_count() == 0
                || current.as_ref().and_then(|it| it.files.get(&file.id)).is_some_and(|it| it.is_final)
        };
        if current.is_some() && wanted.is_some_and(|wanted| wanted.iter().all(is_final)) {
            return Ok(current);
        }
        let mut all = rows.files(&Predicate::True)?;
        all.retain(|file| file.row_count() > 0);
        let wanted = wanted.unwrap_or(&all);
        if current.is_some() && wanted.iter().all(is_final) {
            return Ok(current);
        }
        let start = match &current {
            Some(current) => CarriedRanking { files: current.files.clone(), lost_winners: false },
            None => best_start(rows, &all, &cached)?,
        };
        let files = extend(rows, &rule.key, start, &all, wanted)?;
        let ranking = Arc::new(Ranking::new(criteria, files, list, &rows.lake.meter));
        let epoch = rows.committed.as_ref().map_or_else(|| rows.lake.epoch(), |committed| committed.epoch);
        rows.lake.cache_of(epoch)?.add_ranking(rows.table.id, ranking.clone());
        Ok(Some(held.insert(ranking).clone()))
    }
}

/// The list of committed files, if the transaction has changed none of the rows.
fn unchanged_list(rows: &StoredRows) -> Result<Weak<FileSet>> {
    let is_changed = rows.change.as_ref().is_some_and(|change| change.changes_rows() || !change.rewrites.is_empty());
    let committed = rows.committed.as_ref().filter(|_| !is_changed);
    committed.map_or(Ok(Weak::new()), |committed| Ok(Arc::downgrade(&committed.files(&rows.lake)?)))
}

fn best_start(rows: &StoredRows, all: &[ScanFile], cached: &[Arc<Ranking>]) -> Result<CarriedRanking> {
    let mut best = (count_rows(all), CarriedRanking::default());
    let mut consider = |start: CarriedRanking| {
        let work = start.work(all);
        if work < best.0 {
            best = (work, start);
        }
        best.0 == 0
    };
    let is_done = all.is_empty() || cached.iter().rev().any(|ranking| consider(ranking.carry(&rows.lake, all)));
    if let (false, Some(committed), Some(rule)) = (is_done, &rows.committed, rows.table.distinctness()) {
        let (catalog, snapshot) = rows.lake.home_of(rows.table.id, committed.snapshot);
        let marked = rows.lake.read(distinct::files(catalog, rows.table.id, &rule, snapshot))?;
        let files = all.iter().filter(|file| marked.contains(&file.id)).map(|file| (file.id, RankedFile::new(file)));
        consider(CarriedRanking { files: files.collect(), lost_winners: false });
    }
    Ok(best.1)
}

/// Ranks the files that can hold a key of `wanted`, as far as `start` has not.
fn extend(
    rows: &StoredRows,
    key: &[FieldId],
    start: CarriedRanking,
    all: &[ScanFile],
    wanted: &[ScanFile],
) -> Result<HashMap<FileId, RankedFile>> {
    let CarriedRanking { mut files, lost_winners } = start;
    let wanted_ids: HashSet<_> = wanted.iter().map(|file| file.id).collect();
    let (ranked, unranked): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|file| files.contains_key(&file.id));
    let (mut fresh, others): (Vec<_>, Vec<_>) = unranked.into_iter().partition(|file| wanted_ids.contains(&file.id));
    fresh.extend(rows.overlapping(key, others, wanted)?);
    files.extend(fresh.iter().map(|file| (file.id, RankedFile::new(file))));

    let mut winners = Vec::new();
    for file in ranked {
        let Some(RankedFile { hidden, .. }) = files.get_mut(&file.id) else { continue };
        winners.push(file.clone().without(hidden.clone()));
        if lost_winners && !hidden.is_empty() {
            fresh.push(file.only(std::mem::take(hidden)));
        }
    }
    let rivals = rows.overlapping(key, winners, &fresh)?;
    if count_rows(&fresh) > 1 || !rivals.is_empty() {
        for (id, losers) in rows.lake.key_engine()?.losers(&rows.table, fresh, rivals)? {
            files.entry(id).and_modify(|file| Arc::make_mut(&mut file.hidden).union_with(&losers));
        }
    }
    let is_complete = files.len() == all.len();
    files.iter_mut().for_each(|(id, file)| file.is_final |= is_complete || wanted_ids.contains(id));
    Ok(files)
}
