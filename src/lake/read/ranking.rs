//! Which rows of some files of a dedup table lose to another row of those files.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::file_set::FileSet;
use super::memory::{Charge, Meter};
use super::scan_file::{Positions, ScanFile};
use crate::error::Result;
use crate::format::{DeletionVector, Field, FileId, TableDef};
use crate::lake::attach::Attachment;

/// The rows that are neither deleted nor hidden have distinct keys.
pub struct Ranking {
    pub criteria: Criteria,
    pub files: HashMap<FileId, RankedFile>,
    /// The list that it was made for, unless a transaction had changed that.
    pub list: Weak<FileSet>,
    _charge: Charge,
}

/// The key and the order, each field with those that lead to it. A rollback frees field ids, so ids would not do.
#[derive(PartialEq, Eq)]
pub struct Criteria(Vec<Vec<Field>>, usize);

impl Criteria {
    pub fn of(table: &TableDef) -> Option<Self> {
        let rule = table.dedup()?;
        let lineages = rule.fields().map(|id| Some(table.lineage(id)?.into_iter().cloned().collect()));
        Some(Self(lineages.collect::<Option<_>>()?, rule.key.len()))
    }
}

#[derive(Clone)]
pub struct RankedFile {
    deleted: Vec<Positions>,
    /// None of them is deleted.
    pub hidden: Arc<DeletionVector>,
    /// Whether every file that can hold one of its keys has been ranked too.
    pub is_final: bool,
}

impl RankedFile {
    pub fn new(file: &ScanFile) -> Self {
        Self { deleted: file.except.clone(), hidden: Arc::default(), is_final: false }
    }
}

/// What an earlier ranking still says of the files as they are now.
#[derive(Default)]
pub struct CarriedRanking {
    pub files: HashMap<FileId, RankedFile>,
    /// Whether a winner may be gone, so that the hidden rows must be ranked again.
    pub lost_winners: bool,
}

impl CarriedRanking {
    /// How many rows remain to be ranked.
    pub fn work(&self, all: &[ScanFile]) -> i64 {
        let doubtful = |ranked: &RankedFile| if self.lost_winners { ranked.hidden.len().cast_signed() } else { 0 };
        all.iter().map(|file| self.files.get(&file.id).map_or(file.row_count(), doubtful)).fold(0, i64::saturating_add)
    }
}

impl Ranking {
    pub fn new(criteria: Criteria, files: HashMap<FileId, RankedFile>, list: Weak<FileSet>, meter: &Meter) -> Self {
        let bytes = files.values().map(|file| 2 * size_of::<RankedFile>() + file.hidden.byte_size()).sum();
        Self { criteria, files, list, _charge: meter.charge(bytes) }
    }

    pub fn hidden(&self, file: FileId) -> Arc<DeletionVector> {
        self.files.get(&file).map(|ranked| ranked.hidden.clone()).unwrap_or_default()
    }

    /// `all` are the table's files, which may be those of an earlier snapshot or of another transaction.
    pub fn carry(&self, lake: &Attachment, all: &[ScanFile]) -> CarriedRanking {
        let mut carried = CarriedRanking::default();
        for (file, ranked) in all.iter().filter_map(|file| Some((file, self.files.get(&file.id)?))) {
            // The earlier vector may have expired. The file is then ranked again.
            if let Ok(Some((hidden, lost_winners))) = still_hidden(lake, ranked, file) {
                carried.files.insert(file.id, RankedFile { hidden, ..RankedFile::new(file) });
                carried.lost_winners |= lost_winners;
            }
        }
        carried.lost_winners |= carried.files.len() < self.files.len();
        carried
    }
}

/// With whether the file has lost a winner. `None` if it has rows that were deleted when it was ranked.
fn still_hidden(
    lake: &Attachment,
    ranked: &RankedFile,
    file: &ScanFile,
) -> Result<Option<(Arc<DeletionVector>, bool)>> {
    let (before, now) = (&ranked.deleted, &file.except);
    if before.len() == now.len() && before.iter().zip(now).all(|(before, now)| before.is(now)) {
        return Ok(Some((ranked.hidden.clone(), false)));
    }
    let (before, now) =
        (Positions::union(before, lake, file.record_count)?, Positions::union(now, lake, file.record_count)?);
    if !before.difference(&now).is_empty() {
        return Ok(None);
    }
    let lost_winners = !now.difference(&before).difference(&ranked.hidden).is_empty();
    Ok(Some((Arc::new(ranked.hidden.difference(&now)), lost_winners)))
}
