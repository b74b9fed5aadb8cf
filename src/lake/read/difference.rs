//! How two sets of a table's rows differ. A row is known by its id, whichever file holds it.
//!
//! Rows at the same place in the same file are equal, which the catalog and the deletion vectors show. Only rows that
//! compaction or an update has moved are read: first their ids, and then the values of those that both sides have.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::key_engine::{Pairing, Values};
use super::lake::Lake;
use super::scan_file::{RowSet, ScanFile};
use crate::error::Result;
use crate::format::TableDef;

/// `deleted` and `preimages` are rows of the first set, and the others are rows of the second. No file is listed without
/// a row.
#[derive(Debug, Default)]
pub struct Difference {
    pub deleted: Vec<ScanFile>,
    pub preimages: Vec<ScanFile>,
    pub postimages: Vec<ScanFile>,
    pub inserted: Vec<ScanFile>,
    pub kept: Vec<ScanFile>,
}

impl Difference {
    /// Both sets are read under `table`. Either may come from another branch of `lake`.
    pub fn between(lake: &Lake, table: &Arc<TableDef>, before: Vec<ScanFile>, after: Vec<ScanFile>) -> Result<Self> {
        let mut found = Self::by_place(lake, before, after)?;
        let candidates = (may_meet(&found.deleted, &found.inserted), may_meet(&found.inserted, &found.deleted));
        let (moved_from, moved_to) = pair(lake, table, candidates, Values::Any)?;
        let (moved_from, moved_to) = (take(&mut found.deleted, &moved_from), &mut take(&mut found.inserted, &moved_to));
        let (old, new) = pair(lake, table, (moved_from.clone(), moved_to.clone()), Values::Differ)?;
        (found.preimages, found.postimages) = (take(&mut { moved_from }, &old), take(moved_to, &new));
        found.kept.append(moved_to);
        Ok(found)
    }

    /// The same without reading a data file, so a row that has moved is both deleted and inserted.
    pub fn by_place(lake: &Lake, before: Vec<ScanFile>, mut after: Vec<ScanFile>) -> Result<Self> {
        let (mut deleted, mut unchanged, mut common) = (Vec::new(), HashSet::new(), RowSet::new());
        let places: HashMap<_, _> = after.iter().map(|file| (file.place(), file)).collect();
        for old in before {
            match places.get(&old.place()) {
                None => deleted.push(old),
                Some(new) if old.has_rows_of(new) => drop(unchanged.insert(new.id)),
                Some(new) => {
                    let (had, has) = (old.positions(lake)?, new.positions(lake)?);
                    common.entry(new.id).or_default().union_with(&had.intersection(&has));
                    deleted.push(old.only(Arc::new(had.difference(&has))));
                }
            }
        }
        let mut kept: Vec<_> = after.extract_if(.., |file| unchanged.contains(&file.id)).collect();
        kept.extend(take(&mut after, &common));
        [&mut deleted, &mut kept].into_iter().for_each(|files| files.retain(|file| file.row_count() > 0));
        Ok(Self { deleted, inserted: after, kept, ..Self::default() })
    }

    /// Takes every row that both sets have for an updated one.
    pub fn by_id(
        lake: &Lake,
        table: &Arc<TableDef>,
        mut before: Vec<ScanFile>,
        mut after: Vec<ScanFile>,
    ) -> Result<Self> {
        let (old, new) = pair(lake, table, (before.clone(), after.clone()), Values::Any)?;
        let (preimages, postimages) = (take(&mut before, &old), take(&mut after, &new));
        Ok(Self { deleted: before, preimages, postimages, inserted: after, kept: Vec::new() })
    }

    /// The rows of `left` that have a partner in `right`.
    pub fn partners(
        lake: &Lake,
        table: &Arc<TableDef>,
        (left, right): (&[ScanFile], &[ScanFile]),
        pairing: Pairing,
    ) -> Result<Vec<ScanFile>> {
        let below =
            |files: &[ScanFile]| Vec::from_iter(files.iter().filter(|it| it.row_id_start < pairing.ids_below).cloned());
        let (mut left, right) = (below(left), below(right));
        if left.is_empty() || right.is_empty() {
            return Ok(Vec::new());
        }
        let (found, _) = lake.key_engine()?.pair_rows(table, left.clone(), right, pairing)?;
        Ok(take(&mut left, &found))
    }

    /// The rows that only the first set has, with these values.
    pub fn removed(&self) -> Vec<ScanFile> {
        [&self.deleted[..], &self.preimages].concat()
    }

    /// The same for the second set.
    pub fn added(&self) -> Vec<ScanFile> {
        [&self.inserted[..], &self.postimages].concat()
    }
}

/// The positions of `files`, which may list a file several times.
pub fn row_set(lake: &Lake, files: &[ScanFile]) -> Result<RowSet> {
    let mut rows = RowSet::new();
    for file in files {
        rows.entry(file.id).or_default().union_with(&file.positions(lake)?);
    }
    Ok(rows)
}

/// It lists no file without a row.
pub fn union(sets: impl IntoIterator<Item = RowSet>) -> RowSet {
    let mut all = RowSet::new();
    for (file, positions) in sets.into_iter().flatten().filter(|(_, positions)| !positions.is_empty()) {
        all.entry(file).or_default().union_with(&positions);
    }
    all
}

/// `files` without `rows`, which need not be among theirs.
pub fn without_rows(lake: &Lake, files: Vec<ScanFile>, rows: &RowSet) -> Result<Vec<ScanFile>> {
    let narrow = |file: ScanFile| match rows.get(&file.id) {
        Some(gone) => Ok(file.only(Arc::new(file.positions(lake)?.difference(gone)))),
        None => Ok(file),
    };
    files.into_iter().map(narrow).filter(|file| file.as_ref().map_or(true, |file| file.row_count() > 0)).collect()
}

/// Moves `rows`, which `files` return, out of them.
fn take(files: &mut Vec<ScanFile>, rows: &RowSet) -> Vec<ScanFile> {
    let mut taken = Vec::new();
    for file in files.iter_mut() {
        if let Some(rows) = rows.get(&file.id).cloned().map(Arc::new) {
            taken.push(file.only(rows.clone()));
            *file = file.clone().without(rows);
        }
    }
    files.retain(|file| file.row_count() > 0);
    taken
}

/// Those of `files` that may share a row id with one of `others` at another place. Files without explicit ids never do so
/// with each other.
fn may_meet(files: &[ScanFile], others: &[ScanFile]) -> Vec<ScanFile> {
    let end = |file: &ScanFile| {
        if file.explicit_row_ids { i64::MAX } else { file.row_id_start.saturating_add(file.record_count) }
    };
    let lowest_explicit = others.iter().filter(|it| it.explicit_row_ids).map(|it| it.row_id_start).min();
    let highest = others.iter().map(end).max();
    let may = |file: &&ScanFile| match file.explicit_row_ids {
        true => Some(file.row_id_start) < highest,
        false => lowest_explicit.is_some_and(|lowest| lowest < end(file)),
    };
    files.iter().filter(may).cloned().collect()
}

fn pair(
    lake: &Lake,
    table: &Arc<TableDef>,
    (left, right): (Vec<ScanFile>, Vec<ScanFile>),
    values: Values,
) -> Result<(RowSet, RowSet)> {
    if left.is_empty() || right.is_empty() {
        return Ok(Default::default());
    }
    lake.key_engine()?.pair_rows(table, left, right, Pairing { ids_below: i64::MAX, values })
}
