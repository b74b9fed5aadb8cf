//! Which bytes of a Parquet file a scan will ask for.
//!
//! This only predicts what DuckDB's reader does. A wrong guess costs a request, and never changes a result.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::format::binding::bind_siblings;
use crate::format::footer::{self, Footer};
use crate::format::{FieldId, Pruner, ROW_ID_FIELD, TableDef};
use crate::lake::read::scan_file::ScanFile;

/// Longer ranges are fetched in pieces, side by side.
const PIECE: u64 = 4 << 20;
/// The reader takes a gap of this size along, rather than make two requests.
const MAX_GAP: u64 = 32 << 10;
/// Its cache extends a read by as much as this, if it then meets a range that it has.
const MAX_EXTENSION: u64 = 1 << 20;

/// What one scan reads of each file.
pub struct Needs {
    pub table: Arc<TableDef>,
    /// Top-level fields, or [`ROW_ID_FIELD`], each with whether the reader filters by it.
    pub columns: Vec<(FieldId, bool)>,
    pub pruner: Pruner,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The end of a file with its footer, or all of a small file.
    Tail,
    Filtered,
    /// The reader passes over these columns where no row of a group meets the filter.
    Unfiltered,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub bytes: Range<u64>,
    pub part: Part,
    pub row_group: usize,
}

impl Needs {
    /// What the scan reads of `file` before the offset `tail_start`.
    pub(super) fn spans(&self, file: &ScanFile, footer: &Footer, tail_start: u64) -> Vec<Span> {
        let (parts, mut spans) = (self.parts(file, footer), Vec::new());
        let is_filtered = self.columns.iter().any(|(_, is_filtered)| *is_filtered);
        for (row_group, mut group) in footer.row_groups().enumerate() {
            if self.skips(file, footer, row_group, &group.rows) {
                continue;
            }
            group.chunks.sort_by_key(|(_, bytes)| bytes.start);
            let chunks = group.chunks.iter().map(|(column, bytes)| (parts.get(column).copied(), bytes.clone()));
            let ranges = merge(&chunks.collect::<Vec<_>>(), is_filtered);
            spans.extend(ranges.into_iter().map(|(part, bytes)| Span { bytes, part, row_group }));
        }
        if let Some(Span { bytes, .. }) = spans.last_mut()
            && tail_start.saturating_sub(bytes.end) <= MAX_EXTENSION.min(bytes.end - bytes.start)
        {
            bytes.end = tail_start;
        }
        let pieces = |span: Span| {
            let end = span.bytes.end.min(tail_start);
            let starts = (span.bytes.start..end).step_by(PIECE as usize);
            starts.map(move |start| Span { bytes: start..end.min(start + PIECE), ..span })
        };
        spans.into_iter().flat_map(pieces).collect()
    }

    /// By the position of each top-level column that the scan reads.
    fn parts(&self, file: &ScanFile, footer: &Footer) -> HashMap<usize, Part> {
        let stored: Vec<_> = footer.columns.iter().map(|node| (node.id, node.name.as_str())).collect();
        let positions = bind_siblings(&stored, &self.table.columns, file.schema.as_deref());
        let row_ids = (ROW_ID_FIELD, stored.iter().position(|(id, _)| *id == Some(ROW_ID_FIELD)));
        let places: HashMap<_, _> = self.table.columns.iter().map(|it| it.id).zip(positions).chain([row_ids]).collect();
        let place = |(field, is_filtered): &(FieldId, bool)| {
            Some(((*places.get(field)?)?, if *is_filtered { Part::Filtered } else { Part::Unfiltered }))
        };
        self.columns.iter().filter_map(place).collect()
    }

    fn skips(&self, file: &ScanFile, footer: &Footer, row_group: usize, rows: &Range<u64>) -> bool {
        let first_candidate = file.candidates.as_ref().map(|it| it.iter_from(rows.start).next().unwrap_or(u64::MAX));
        let stats = || footer::file_stats(&self.table, &footer.of_row_group(row_group), file.schema.as_deref()).stats;
        first_candidate.is_some_and(|position| position >= rows.end)
            || !self.pruner.keeps_all() && !self.pruner.may_match(None, &stats())
    }
}

/// The ranges to fetch of one row group, whose `chunks` ascend. Those that the scan reads have a part.
fn merge(chunks: &[(Option<Part>, Range<u64>)], is_filtered: bool) -> Vec<(Part, Range<u64>)> {
    let wanted = chunks.iter().filter_map(|(part, bytes)| Some(((*part)?, bytes.clone())));
    let size = wanted.clone().map(|(_, bytes)| bytes.end - bytes.start).fold(0, u64::saturating_add);
    let whole = chunks.first().zip(chunks.last()).map_or(0..0, |((_, first), (_, last))| first.start..last.end);
    // The reader takes the whole group if it needs nearly all of it.
    if !is_filtered && size > (whole.end - whole.start) / 10 * 9 {
        return vec![(Part::Unfiltered, whole)];
    }
    let mut merged: Vec<(Part, Range<u64>)> = Vec::new();
    for (part, bytes) in wanted {
        match merged.last_mut().filter(|(_, last)| bytes.start.saturating_sub(last.end) <= MAX_GAP) {
            Some((same, last)) if *same == part => last.end = last.end.max(bytes.end),
            Some((_, last)) => {
                let rest = last.end..bytes.end.max(last.end);
                merged.push((part, rest));
            }
            None => merged.push((part, bytes)),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::Part::{Filtered, Unfiltered};
    use super::*;

    #[test]
    fn near_chunks_are_one_range_and_far_ones_are_two() {
        let chunks = [(Some(Unfiltered), 0..10), (None, 10..20), (Some(Unfiltered), 20..30), (None, 30..99_000)];
        let chunks = [&chunks[..], &[(Some(Unfiltered), 99_000..99_010), (Some(Filtered), 99_020..99_030)]].concat();
        let expected = [(Unfiltered, 0..30), (Unfiltered, 99_000..99_010), (Filtered, 99_010..99_030)];
        assert_eq!(merge(&chunks, true), expected);
    }
}
