//! Which request for a scan's files to make next, and which bytes to keep. It does no I/O and never waits.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::needs::{Part, Span};
use crate::lake::storage::Version;

/// A file up to this size is fetched whole.
pub const SMALL_FILE: u64 = 256 << 10;
/// Each file for which the reader needed a request widens the window of files ahead by this many.
const FILES_PER_STEP: usize = 4;
const MAX_FILES_AHEAD: usize = 64;
/// How many bytes of column chunks are fetched before the reader has shown that it uses them.
const FIRST_CREDIT: i64 = 8 << 20;

pub enum Request {
    /// Find out whether an added file is still the same.
    Version,
    Bytes(Version, Span),
}

#[derive(Clone, PartialEq)]
pub enum Lookup {
    Queued,
    Running,
    Done(Option<Version>),
}

enum Status {
    Queued,
    /// The reader waits for it.
    Urgent,
    Running,
    Done(Bytes),
}

struct Piece {
    span: Span,
    status: Status,
    unread: u64,
}

impl Piece {
    fn queued(span: Span) -> Self {
        Self { unread: length(&span.bytes), span, status: Status::Queued }
    }

    fn held(&self) -> u64 {
        if let Status::Done(bytes) = &self.status { bytes.len() as u64 } else { 0 }
    }
}

/// One file that is open, or lies in the window ahead.
struct Slot {
    lookup: Lookup,
    pieces: Vec<Piece>,
    is_open: bool,
    has_tail: bool,
    /// Whether the reader has needed a request for it.
    is_cold: bool,
    /// What the reader had to fetch itself before the footer was known.
    missed: Vec<Range<u64>>,
}

impl Slot {
    fn awaits_footer(&self) -> bool {
        self.pieces.iter().any(|piece| piece.span.part == Part::Tail && !matches!(piece.status, Status::Done(_)))
    }

    /// Returns how many bytes that frees.
    fn discard(&mut self, is_needless: impl Fn(&Piece) -> bool) -> u64 {
        self.pieces.extract_if(.., |piece| is_needless(piece)).map(|piece| piece.held()).sum()
    }
}

/// What is known of a file without any request.
pub struct Listed {
    /// `None` for an added file, which may have been replaced.
    pub version: Option<Version>,
    pub tail: Range<u64>,
}

pub struct Limits {
    pub requests: usize,
    pub bytes: u64,
    /// How many files, or row groups of one file, the reader may be at work on.
    pub readers: usize,
}

pub struct Schedule {
    limits: Limits,
    slots: BTreeMap<usize, Slot>,
    is_closed: Vec<bool>,
    window: usize,
    pub running: usize,
    /// The bytes that are being fetched, or wait for the reader.
    held: u64,
    /// For each [`Part`], how many more bytes may be fetched on a guess. Each byte that is used earns two.
    credit: [i64; 3],
    is_stopped: bool,
}

impl Schedule {
    pub fn new(file_count: usize, limits: Limits) -> Self {
        let (slots, is_closed, credit) = (BTreeMap::new(), vec![false; file_count], [FIRST_CREDIT; 3]);
        Self { limits, slots, is_closed, window: 0, running: 0, held: 0, credit, is_stopped: false }
    }

    fn slot(&mut self, index: usize, file: &Listed) -> &mut Slot {
        let is_known = file.version.is_some() || self.is_stopped;
        self.slots.entry(index).or_insert_with(|| Slot {
            lookup: if is_known { Lookup::Done(file.version.clone()) } else { Lookup::Queued },
            pieces: Vec::new(),
            is_open: false,
            has_tail: false,
            is_cold: false,
            missed: Vec::new(),
        })
    }

    pub fn open(&mut self, index: usize, file: &Listed) {
        self.slot(index, file).is_open = true;
        let behind = self.slots.range(..index.saturating_sub(self.limits.readers));
        let skipped: Vec<_> = behind.filter(|(_, slot)| !slot.is_open).map(|(index, _)| *index).collect();
        skipped.into_iter().for_each(|index| self.close(index));
    }

    pub fn close(&mut self, index: usize) {
        self.held -= self.slots.remove(&index).map_or(0, |mut slot| slot.discard(|_| true));
        self.is_closed[index] = true;
    }

    /// The reader needs a request for the file `index`, and so probably for those after it. `listed` is `None` for a
    /// file that is not read ahead. Without `with_bytes`, only versions are looked up.
    pub fn widen(&mut self, index: usize, with_bytes: bool, listed: impl Fn(usize) -> Option<Listed>) {
        let Some(own) = self.slots.get_mut(&index).filter(|_| !self.is_stopped) else { return };
        if !std::mem::replace(&mut own.is_cold, true) {
            let most = MAX_FILES_AHEAD.min((self.limits.bytes / SMALL_FILE / 2) as usize);
            self.window = most.min(self.window + FILES_PER_STEP);
        }
        for index in index..self.is_closed.len().min(index + 1 + self.window) {
            let Some(file) = listed(index).filter(|_| !self.is_closed[index]) else { continue };
            let slot = self.slot(index, &file);
            if with_bytes && !slot.has_tail && slot.lookup != Lookup::Done(None) {
                slot.has_tail = true;
                slot.pieces.push(Piece::queued(Span { bytes: file.tail, part: Part::Tail, row_group: usize::MAX }));
            }
        }
    }

    pub fn lookup(&self, index: usize) -> Lookup {
        self.slots.get(&index).map_or(Lookup::Done(None), |slot| slot.lookup.clone())
    }

    /// Puts the pieces that `bytes` overlap first. Returns whether some have yet to arrive.
    pub fn demand(&mut self, index: usize, bytes: &Range<u64>) -> bool {
        let pieces = self.slots.get_mut(&index).into_iter().flat_map(|slot| &mut slot.pieces);
        let mut is_pending = false;
        for piece in pieces.filter(|piece| !overlap(&piece.span.bytes, bytes).is_empty()) {
            if matches!(piece.status, Status::Queued) {
                piece.status = Status::Urgent;
            }
            is_pending |= !matches!(piece.status, Status::Done(_));
        }
        is_pending
    }

    /// The parts of `wanted` that have arrived, each with its offset, in order.
    pub fn take(&mut self, index: usize, wanted: &Range<u64>) -> Vec<(u64, Bytes)> {
        let Some(slot) = self.slots.get_mut(&index) else { return Vec::new() };
        let (mut parts, mut row_group) = (Vec::new(), 0);
        for Piece { span, status, unread } in &mut slot.pieces {
            let common = overlap(&span.bytes, wanted);
            if let (Status::Done(bytes), false) = (&status, common.is_empty()) {
                let start = (common.start - span.bytes.start) as usize;
                parts.push((common.start, bytes.slice(start..start + length(&common) as usize)));
                self.credit[span.part as usize] += 2 * length(&common).cast_signed();
                if span.part != Part::Tail {
                    (*unread, row_group) = (unread.saturating_sub(length(&common)), span.row_group);
                }
            }
        }
        if slot.awaits_footer() {
            slot.missed.push(wanted.clone());
        }
        let passed = row_group.saturating_sub(self.limits.readers);
        self.held -=
            slot.discard(|it| it.unread == 0 || it.span.row_group < passed && !matches!(it.status, Status::Urgent));
        parts.sort_by_key(|(offset, _)| *offset);
        parts
    }

    /// A request that may start now, and the file that it is for. It counts as running until it is reported.
    pub fn next(&mut self) -> Option<(usize, Request)> {
        if self.running >= self.limits.requests {
            return None;
        }
        let (index, request) = self.pick(true).or_else(|| self.pick(false))?;
        self.running += 1;
        if let Request::Bytes(_, span) = &request {
            self.held += length(&span.bytes);
            self.credit[span.part as usize] -= length(&span.bytes).cast_signed();
        }
        Some((index, request))
    }

    fn pick(&mut self, urgent: bool) -> Option<(usize, Request)> {
        // The chunks of later files must not take the memory that those of an earlier one will need.
        let mut may_take_chunks = true;
        for (index, slot) in &mut self.slots {
            if slot.lookup == Lookup::Queued && (slot.is_open || !urgent) {
                slot.lookup = Lookup::Running;
                return Some((*index, Request::Version));
            }
            may_take_chunks &= !slot.awaits_footer();
            let Lookup::Done(Some(version)) = &slot.lookup else { continue };
            for Piece { span, status, .. } in &mut slot.pieces {
                let may_start = match status {
                    Status::Queued if !urgent => {
                        let is_due = span.part == Part::Tail || may_take_chunks && self.credit[span.part as usize] > 0;
                        let fits = self.held + length(&span.bytes) <= self.limits.bytes;
                        may_take_chunks &= fits;
                        is_due && fits
                    }
                    _ => matches!(status, Status::Urgent),
                };
                if may_start {
                    *status = Status::Running;
                    return Some((*index, Request::Bytes(version.clone(), span.clone())));
                }
            }
        }
        None
    }

    /// `None` leaves the file to the reader, which will say what is wrong with it.
    pub fn report_version(&mut self, index: usize, version: Option<Version>) {
        self.running -= 1;
        if let Some(slot) = self.slots.get_mut(&index) {
            slot.pieces.retain(|_| version.is_some());
            slot.lookup = Lookup::Done(version);
        }
    }

    /// `found` is `None` if the request failed. With a tail come the spans that its footer leads to.
    pub fn report_bytes(&mut self, index: usize, span: &Span, found: Option<(Bytes, Vec<Span>)>) {
        self.running -= 1;
        self.held -= length(&span.bytes);
        let Some((bytes, more)) = found else {
            self.held -= self.slots.get_mut(&index).map_or(0, |slot| slot.discard(|piece| piece.span == *span));
            // The store may be overloaded. The reader goes on by itself, and gets its own error if there is one.
            return self.stop();
        };
        let Some(Slot { pieces, missed, .. }) = self.slots.get_mut(&index) else { return };
        let is_reported = |piece: &&mut Piece| piece.span == *span && matches!(piece.status, Status::Running);
        if let Some(piece) = pieces.iter_mut().find(is_reported) {
            self.held += bytes.len() as u64;
            piece.status = Status::Done(bytes);
        }
        let is_due = |it: &Span| !self.is_stopped && missed.iter().all(|bytes| overlap(&it.bytes, bytes).is_empty());
        pieces.extend(more.into_iter().filter(is_due).map(Piece::queued));
    }

    /// No further request starts.
    pub fn stop(&mut self) {
        self.is_stopped = true;
        for slot in self.slots.values_mut() {
            slot.discard(|piece| matches!(piece.status, Status::Queued | Status::Urgent));
            if slot.lookup == Lookup::Queued {
                slot.lookup = Lookup::Done(None);
            }
        }
    }
}

fn length(bytes: &Range<u64>) -> u64 {
    bytes.end.saturating_sub(bytes.start)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const TAIL: Range<u64> = 100 * MIB..100 * MIB + 1000;

    fn listed(_: usize) -> Option<Listed> {
        Some(Listed { version: Some(Version::of_size(TAIL.end)), tail: TAIL })
    }

    /// Answers requests until there is none, for files of 100 row groups of 1 MiB. Returns the bytes of chunks.
    fn serve(schedule: &mut Schedule) -> u64 {
        let group = |at: u64| Span { bytes: at * MIB..(at + 1) * MIB, part: Part::Unfiltered, row_group: at as usize };
        let mut fetched = 0;
        while let Some((index, Request::Bytes(_, span))) = schedule.next() {
            let more = if span.part == Part::Tail { (0..100).map(group).collect() } else { Vec::new() };
            fetched += if more.is_empty() { MIB } else { 0 };
            schedule.report_bytes(index, &span, Some((vec![0; length(&span.bytes) as usize].into(), more)));
            assert!(schedule.held <= schedule.limits.bytes + MIB);
        }
        fetched
    }

    fn started() -> Schedule {
        let mut schedule = Schedule::new(50, Limits { requests: 8, bytes: 32 * MIB, readers: 2 });
        schedule.open(0, &listed(0).unwrap());
        schedule.widen(0, true, listed);
        schedule
    }

    #[test]
    fn little_is_fetched_for_a_reader_that_uses_nothing() {
        assert_eq!(serve(&mut started()), FIRST_CREDIT as u64);
    }

    #[test]
    fn a_reader_that_uses_everything_never_waits_and_memory_stays_bounded() {
        let mut schedule = started();
        for at in 0..100 {
            serve(&mut schedule);
            assert!(!schedule.demand(0, &(at * MIB..(at + 1) * MIB)));
            assert_eq!(schedule.take(0, &(at * MIB..(at + 1) * MIB)).len(), 1);
        }
        (0..50).for_each(|index| schedule.close(index));
        assert_eq!(schedule.held, 0);
    }
}
