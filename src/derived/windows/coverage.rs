//! Which pieces of stored state are valid for a transaction, and which rows they do not cover.
//!
//! A [`Fragment`] is the state of some files' rows in one pane. It is valid while each of those files is live and has
//! lost no more rows in that pane. Nothing ever has to invalidate one, so writers need not know that panes exist.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::grid::runs;
use super::layout::{Layout, union};
use crate::engine::{Attached, Session, Staged, Value, sql};
use crate::error::{ErrorKind, Result};
use crate::format::{FileId, Predicate, SnapshotId, TableDef};
use crate::lake::{At, Scan, ScanFile, Selection, Until};

/// How many compactions in a row a fragment stays valid across.
const MAX_GENERATIONS: usize = 8;
/// With more kinds of gap than this, one scan of whole panes is cheaper than a scan for each kind.
const MAX_SCANS: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment {
    pub pane: i64,
    /// The snapshot that its builder read.
    pub read: i64,
    /// The snapshot that added it to the lake, or a later one.
    #[serde(skip)]
    pub committed: Option<SnapshotId>,
    pub files: Vec<Tag>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    /// A hash. A file that is committed with the fragment has no id yet.
    path: u64,
    /// `None` if it was committed with the fragment.
    added: Option<i64>,
    /// How many of its rows were deleted: in all, and in the fragment's pane. A row that a dedup table hides may show
    /// again, so there a count would prove nothing, and each is a hash of the rows' positions.
    deleted: (i64, i64),
}

/// A file of the source, with the panes that its bounds allow.
pub struct Placed {
    file: ScanFile,
    path: u64,
    panes: Range<i64>,
}

impl Placed {
    fn is(&self, tag: &Tag, fragment: &Fragment) -> bool {
        let Some(added) = self.file.snapshot else { return false };
        // A restore registers a path again, and a user may add other rows under the same one.
        let with_fragment = added.0 > fragment.read && Some(added) <= fragment.committed;
        tag.added.map_or(with_fragment, |tagged| tagged == added.0)
    }
}

/// What one pane is made of.
#[derive(Default)]
pub struct Cover {
    /// Positions in the list of fragments.
    pub used: Vec<usize>,
    /// The files that none of them covers.
    pub gaps: Vec<Arc<Placed>>,
    /// The latest snapshot read by a fragment that names a file which is gone.
    orphaned: Option<i64>,
    /// Whether a fragment was found to be out of date.
    pub invalidated: bool,
    /// Whether it took a query to see that the fragments are valid. Tagging them again would avoid that query.
    pub indirect: bool,
}

pub type Coverage = BTreeMap<i64, Cover>;

/// Some panes of the source, at a snapshot or as a transaction sees them.
pub struct Sources<'a> {
    lake: &'a Attached,
    layout: &'a Layout,
    scan: Scan,
    at: Option<SnapshotId>,
    files: Vec<Arc<Placed>>,
    pub panes: Range<i64>,
    /// Deleted rows by file and pane, once they have been counted.
    deleted: Option<HashMap<(FileId, i64), i64>>,
    digests: RefCell<HashMap<FileId, i64>>,
}

impl<'a> Sources<'a> {
    pub fn new(
        lake: &'a Attached,
        layout: &'a Layout,
        table: &Arc<TableDef>,
        at: Option<SnapshotId>,
        panes: Range<i64>,
    ) -> Result<Self> {
        let scan = lake.txn.scan(table, at)?;
        let files =
            scan.files(&layout.basis.time.predicate(layout.time_field(table)?.id, &layout.grid.times(&panes)))?;
        Self::of(lake, layout, scan, at, files, panes)
    }

    /// The panes worth keeping at the time `now`, of the committed files at `at` or else of the pending ones.
    pub fn recent(
        lake: &'a Attached,
        layout: &'a Layout,
        table: &Arc<TableDef>,
        at: Option<SnapshotId>,
        now: i64,
    ) -> Result<Self> {
        let scan = lake.txn.scan(table, at)?;
        let listed = if at.is_some() { scan.clone() } else { lake.txn.dml().pending_appends(table) };
        let mut all = Self::of(lake, layout, scan, at, listed.files(&Predicate::True)?, layout.grid.all())?;
        let with_rows =
            all.files.iter().filter(|placed| placed.file.row_count() > 0).map(|placed| placed.panes.clone());
        let data = with_rows.filter(|panes| !panes.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let panes = data.map_or(0..0, |data| layout.grid.retained_panes(&data, now));
        all.files.retain(|placed| !overlap(&placed.panes, &panes).is_empty());
        Ok(Self { panes, ..all })
    }

    fn of(
        lake: &'a Attached,
        layout: &'a Layout,
        scan: Scan,
        at: Option<SnapshotId>,
        files: Vec<ScanFile>,
        panes: Range<i64>,
    ) -> Result<Self> {
        let bounds = scan.integer_bounds(layout.time_field(scan.table())?, &files)?;
        let place = |(file, bounds): (ScanFile, [i64; 2])| {
            let [first, last] = layout.basis.time.micros(bounds).map(|time| layout.grid.pane(time));
            let path = digest(lake.lake().stored_path(&file.path));
            Arc::new(Placed { file, path, panes: overlap(&(first..last.saturating_add(1)), &panes) })
        };
        let files = files.into_iter().zip(bounds).map(place).collect();
        Ok(Self { lake, layout, scan, at, files, panes, deleted: None, digests: RefCell::default() })
    }

    /// Whether any of it is the transaction's own work, which may yet be undone.
    pub fn is_pending(&self) -> bool {
        let txn = &self.lake.txn;
        txn.has_ddl()
            || txn.dml().has_written(self.scan.table().id)
            || self.files.iter().any(|it| it.file.snapshot.is_none())
    }

    /// For each of `panes`, the fragment that would cover all of it.
    pub fn whole(&mut self, session: &mut dyn Session, panes: impl Iterator<Item = i64>) -> Result<Vec<Fragment>> {
        let read = self.lake.txn.snapshot()?.0;
        let empty = |pane| (pane, Fragment { pane, read, committed: None, files: Vec::new() });
        let mut fragments: BTreeMap<_, _> = panes.map(empty).collect();
        for placed in self.files.clone().iter().filter(|placed| placed.file.row_count() > 0) {
            for (pane, fragment) in fragments.range_mut(placed.panes.clone()) {
                let deleted = (self.deleted_in_all(&placed.file)?, self.deleted_in(session, &placed.file, *pane)?);
                fragment.files.push(Tag { path: placed.path, added: placed.file.snapshot.map(|it| it.0), deleted });
            }
        }
        Ok(fragments.into_values().collect())
    }

    /// Has an entry for each pane with a file or a fragment.
    pub fn cover(&mut self, session: &mut dyn Session, fragments: &[Fragment]) -> Result<Coverage> {
        let mut coverage = self.cover_within(session, fragments, MAX_GENERATIONS)?;
        if self.scans(coverage.iter()).len() > MAX_SCANS {
            let mut bare = self.cover_within(session, &[], 0)?;
            for (pane, cover) in coverage.iter_mut().filter(|(_, cover)| !cover.gaps.is_empty()) {
                *cover = Cover { invalidated: true, ..bare.remove(pane).unwrap_or_default() };
            }
        }
        Ok(coverage)
    }

    fn cover_within(
        &mut self,
        session: &mut dyn Session,
        fragments: &[Fragment],
        generations: usize,
    ) -> Result<Coverage> {
        let files = self.files.clone();
        let mut by_path: HashMap<u64, Vec<&Placed>> = HashMap::new();
        files.iter().for_each(|placed| by_path.entry(placed.path).or_default().push(placed));
        // Equal counts of deleted rows mean equal rows only if one state descends from the other.
        let latest = if self.is_pending() { self.lake.txn.snapshot()?.0 } else { i64::MAX };
        let mut ranked: Vec<_> = fragments.iter().enumerate().collect();
        ranked.retain(|(_, fragment)| self.panes.contains(&fragment.pane) && fragment.read <= latest);
        ranked.sort_by_key(|(_, fragment)| Reverse((fragment.files.len(), fragment.read)));

        let (mut coverage, mut covered) = (Coverage::new(), BTreeSet::new());
        'fragments: for (position, fragment) in ranked {
            let (pane, mut taken, mut indirect) = (fragment.pane, BTreeSet::new(), false);
            let cover = coverage.entry(pane).or_default();
            for tag in &fragment.files {
                let mut alike = by_path.get(&tag.path).into_iter().flatten();
                let Some(Placed { file, .. }) =
                    alike.find(|it| it.is(tag, fragment) && !taken.contains(&(pane, it.file.id)))
                else {
                    (cover.orphaned, cover.invalidated) = (cover.orphaned.max(Some(fragment.read)), true);
                    continue 'fragments;
                };
                if covered.contains(&(pane, file.id)) {
                    continue 'fragments;
                }
                if self.deleted_in_all(file)? != tag.deleted.0 {
                    indirect = true;
                    if self.deleted_in(session, file, pane)? != tag.deleted.1 {
                        cover.invalidated = true;
                        continue 'fragments;
                    }
                }
                taken.insert((pane, file.id));
            }
            covered.extend(taken);
            cover.used.push(position);
            cover.indirect |= indirect;
        }
        for placed in files.iter().filter(|placed| placed.file.row_count() > 0) {
            for pane in overlap(&placed.panes, &self.panes).filter(|pane| !covered.contains(&(*pane, placed.file.id))) {
                coverage.entry(pane).or_default().gaps.push(placed.clone());
            }
        }
        coverage.values_mut().for_each(|cover| cover.invalidated &= !cover.gaps.is_empty());
        match generations.checked_sub(1).map(|left| self.carry_over(session, fragments, &mut coverage, left)) {
            Some(Err(cause)) if cause.kind == ErrorKind::Interrupted => Err(cause),
            // Expiry may have removed what that needs. The panes are then built again.
            _ => Ok(coverage),
        }
    }

    /// Compaction moves rows and changes none. So a pane that no change has touched since has the same rows as just
    /// before the compaction.
    fn carry_over(
        &self,
        session: &mut dyn Session,
        fragments: &[Fragment],
        coverage: &mut Coverage,
        generations: usize,
    ) -> Result<()> {
        let rewritten_at = |cover: &Cover| {
            let read = cover.orphaned?;
            let outputs = cover.gaps.iter().filter(|gap| gap.file.explicit_row_ids);
            outputs.filter_map(|gap| gap.file.snapshot).filter(|added| added.0 > read).min()
        };
        let moved: BTreeMap<_, _> = coverage.iter().filter_map(|(pane, it)| Some((*pane, rewritten_at(it)?))).collect();
        let Some(first) = moved.values().min() else { return Ok(()) };
        let (txn, table) = (&self.lake.txn, self.scan.table());
        let before = txn.resolve(At::Version(first.0 - 1))?;
        let Some(earlier) = txn.table_by_id(table.id, Some(before))?.filter(|it| self.layout.fits(it)) else {
            return Ok(());
        };
        let mut then = Sources::new(self.lake, self.layout, &earlier, Some(before), self.panes.clone())?;
        let mut then = then.cover_within(session, fragments, generations)?;

        let changes = txn.feed().changes(table, before, self.at.map_or(Until::Pending, Until::Snapshot))?;
        let touched = self.count_rows(session, changes, &runs(moved.into_keys()))?;
        let touched: BTreeSet<_> = touched.into_keys().map(|(_, pane)| pane).collect();
        for (pane, cover) in
            coverage.iter_mut().filter(|(pane, it)| rewritten_at(it).is_some() && !touched.contains(pane))
        {
            if let Some(earlier) = then.remove(pane).filter(|earlier| !earlier.used.is_empty()) {
                *cover = Cover { indirect: true, ..earlier };
            }
        }
        Ok(())
    }

    fn deleted_in_all(&self, file: &ScanFile) -> Result<i64> {
        if file.delete_count == 0 || self.scan.table().dedup().is_none() {
            return Ok(file.delete_count);
        }
        let mut digests = self.digests.borrow_mut();
        Ok(match digests.entry(file.id) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(slot) => *slot.insert(digest(file.positions(self.scan.lake())?.encode("")).cast_signed()),
        })
    }

    fn deleted_in(&mut self, session: &mut dyn Session, file: &ScanFile, pane: i64) -> Result<i64> {
        if file.delete_count > 0 && self.deleted.is_none() {
            let (mut files, mut positions) = (Vec::new(), Vec::new());
            for Placed { file, .. } in self.files.iter().map(Arc::as_ref).filter(|it| it.file.delete_count > 0) {
                if let Selection::Except(rows) = file.selection(self.scan.lake())? {
                    positions.push((file.id, Arc::unwrap_or_clone(rows)));
                    files.push(file.clone());
                }
            }
            let rows = self.listing(files).only(positions)?;
            self.deleted = Some(self.count_rows(session, rows, std::slice::from_ref(&self.panes))?);
        }
        Ok(self.deleted.as_ref().and_then(|counts| counts.get(&(file.id, pane))).copied().unwrap_or(0))
    }

    /// By file and pane, as in a [`Tag`].
    fn count_rows(
        &self,
        session: &mut dyn Session,
        rows: Scan,
        panes: &[Range<i64>],
    ) -> Result<HashMap<(FileId, i64), i64>> {
        if rows.file_count()? == 0 {
            return Ok(HashMap::new());
        }
        let (pane, within) = (self.layout.pane_of(panes), self.layout.within(panes));
        let relation = session.stage(Staged::Rows(rows))?;
        let count = match self.scan.table().dedup() {
            Some(_) => format!("(bit_xor(hash({}, 'position')) >> 1)::BIGINT", sql::POSITION),
            None => "count(*)".to_owned(),
        };
        let query = format!("SELECT {}, {pane}, {count} FROM {relation} WHERE {within} GROUP BY 1, 2", sql::FILE);
        let entry = |row: Vec<Value>| match row[..] {
            [Value::Int(file), Value::Int(pane), Value::Int(count)] => Some(((FileId(file), pane), count)),
            _ => None,
        };
        Ok(session.query(&query, &[])?.into_iter().filter_map(entry).collect())
    }

    fn listing(&self, files: Vec<ScanFile>) -> Scan {
        Scan::of_files(self.scan.lake().clone(), self.scan.table().clone(), files)
    }

    /// The files to read for the gaps of `covers`, by the first and last panes of the ranges to read them for.
    fn scans<'c>(
        &self,
        covers: impl Iterator<Item = (&'c i64, &'c Cover)>,
    ) -> BTreeMap<Vec<(i64, i64)>, Vec<ScanFile>> {
        let (mut open, mut wanted) = (BTreeSet::new(), HashMap::new());
        for (pane, gap) in covers.flat_map(|(pane, cover)| cover.gaps.iter().map(move |gap| (*pane, gap))) {
            open.insert(pane);
            wanted.entry(Arc::as_ptr(gap)).or_insert_with(|| (gap, BTreeSet::new())).1.insert(pane);
        }
        let (every, mut scans) = (runs(open.iter().copied()), BTreeMap::<_, Vec<_>>::new());
        for (placed, panes) in wanted.into_values() {
            // Most files are wanted in every open pane that they can have rows in, and so can share one scan.
            let is_plain = open.range(placed.panes.clone()).count() == panes.len();
            let ranges = if is_plain { every.clone() } else { runs(panes) };
            scans.entry(ranges.iter().map(|it| (it.start, it.end)).collect()).or_default().push(placed.file.clone());
        }
        scans
    }

    /// SQL for the state of the gaps of `covers`, if they have any. It has one row for each pane and group.
    pub fn build<'c>(
        &self,
        session: &mut dyn Session,
        covers: impl Iterator<Item = (&'c i64, &'c Cover)>,
    ) -> Result<Option<String>> {
        let mut pieces = Vec::new();
        for (ranges, mut files) in self.scans(covers) {
            files.sort_by_key(|file| (file.row_id_start, file.id));
            let ranges: Vec<_> = ranges.into_iter().map(|(start, end)| start..end).collect();
            pieces.push(self.layout.build(&session.stage(Staged::Rows(self.listing(files)))?, &ranges));
        }
        Ok(if pieces.len() > 1 { Some(self.layout.merge(&union(&pieces))) } else { pieces.pop() })
    }
}

fn digest(bytes: impl AsRef<[u8]>) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// The range's start is never after its end.
fn overlap(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    let start = a.start.max(b.start);
    start..a.end.min(b.end).max(start)
}
