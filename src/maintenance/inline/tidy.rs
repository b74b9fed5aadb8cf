//! What keeps the inline files within their bounds, with or without maintenance.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::flush::{flush_files, flush_tables};
use super::pack::pack;
use crate::catalog::Lock;
use crate::catalog::inline::{self as rows, Buffered, Use};
use crate::derived::windows;
use crate::engine::{Attached, Engine};
use crate::error::{ErrorKind, Result, catch_panic};
use crate::format::{TableId, TableKind};
use crate::lake::{failpoint, inline, paths};
use crate::maintenance::compaction::{self, InlineFiles, Status};
use crate::maintenance::run::Run;

/// A partition's live inline files are merged once there are this many.
const FILES_TO_MERGE: usize = 16;
/// A merge goes through the table's whole file list. So a large table waits until this share of its files is inline.
const FILES_PER_MERGED_FILE: usize = 100;

struct Bound {
    files: usize,
    bytes: u64,
}

/// For the files that the latest snapshot reads.
const LIVE: Bound = Bound { files: 2048, bytes: 8 << 20 };
/// For the others.
const HISTORY: Bound = Bound { files: 512, bytes: 2 << 20 };

impl Bound {
    fn is_reached_by(&self, files: &[Buffered]) -> bool {
        files.len() >= self.files || files.iter().map(|file| file.size).sum::<u64>() >= self.bytes
    }

    /// The oldest of `files`, without which the others take up half of it.
    fn excess(&self, mut files: Vec<Buffered>) -> Vec<String> {
        files.sort_by_cached_key(|file| std::cmp::Reverse(paths::named_at(&file.path)));
        let mut bytes = 0;
        let is_kept = |(newer, file): &(usize, Buffered)| {
            bytes += file.size;
            *newer < self.files / 2 && bytes <= self.bytes / 2
        };
        files.into_iter().enumerate().skip_while(is_kept).map(|(_, file)| file.path).collect()
    }
}

/// The files whose bytes are in the catalog.
#[derive(Default)]
struct Buffer {
    live: Vec<Buffered>,
    history: Vec<Buffered>,
    /// How many live data files each partition of each table has.
    partitions: BTreeMap<TableId, BTreeMap<String, usize>>,
}

impl Buffer {
    fn read(run: Run) -> Result<Self> {
        let (files, mut buffer) = (run.catalog().read(rows::buffered(run.catalog()))?, Self::default());
        let deltas = files.iter().filter(|(_, used)| matches!(used, Use::Other));
        let bases: HashSet<_> = deltas.filter_map(|(file, _)| file.base.clone()).collect();
        for (file, used) in files {
            let is_live = !matches!(used, Use::None) || bases.contains(&file.path);
            if let Use::Data(table, partition) = used {
                *buffer.partitions.entry(table).or_default().entry(partition).or_default() += 1;
            }
            if is_live { &mut buffer.live } else { &mut buffer.history }.push(file);
        }
        Ok(buffer)
    }
}

/// Whether this process is tidying a lake. Tidying commits too.
#[derive(Default)]
struct IsTidying(AtomicBool);

/// Tidies if the commit that has just ended made it this writer's turn. A failure leaves the work to the next turn.
pub fn after_commit(engine: &dyn Engine, lake: &Attached) {
    if lake.lake().take_turn_to_tidy() {
        let _ = tidy(Run::manual(engine, lake));
    }
}

/// Returns how many files it has merged or moved.
pub fn tidy(run: Run) -> Result<usize> {
    let is_tidying = run.lake().local::<IsTidying>();
    if is_tidying.0.swap(true, Relaxed) {
        return Ok(0);
    }
    let outcome = catch_panic(|| keep_bounds(run));
    is_tidying.0.store(false, Relaxed);
    outcome
}

fn keep_bounds(run: Run) -> Result<usize> {
    failpoint::hit("tidy.start")?;
    let mut buffer = Buffer::read(run)?;
    let is_full = LIVE.is_reached_by(&buffer.live);
    // A table that cannot be merged must not keep the catalog from being emptied.
    let merged = merge(run, &buffer, is_full);
    if merged.as_ref().is_err_and(|cause| cause.kind == ErrorKind::Interrupted) {
        return merged;
    }
    let mut moved = 0;
    if (is_full || HISTORY.is_reached_by(&buffer.history))
        && let Some(_lock) = run.catalog().try_lock(Lock::InlineFiles)?
    {
        buffer = Buffer::read(run)?;
        if HISTORY.is_reached_by(&buffer.history) {
            buffer.history.sort_by_cached_key(|file| paths::named_at(&file.path));
            let mut files = buffer.history.into_iter().map(|file| (file.path, file.size)).peekable();
            while files.peek().is_some() {
                moved += pack(run.lake(), inline::take_batch(&mut files))?;
            }
        }
        if is_full {
            moved += flush_files(run, LIVE.excess(buffer.live))?.files as usize;
        }
    }
    Ok(merged? + moved)
}

fn merge(run: Run, buffer: &Buffer, is_full: bool) -> Result<usize> {
    /// Each table takes a commit, for which the writer waits.
    const MAX_TABLES: usize = 16;
    let (least, catalog) = (if is_full { 2 } else { FILES_TO_MERGE }, run.catalog());
    let mergeable =
        |partitions: &BTreeMap<_, usize>| partitions.values().filter(|count| **count >= least).sum::<usize>();
    let mut crowded: Vec<_> =
        buffer.partitions.iter().map(|(table, partitions)| (mergeable(partitions), *table)).collect();
    crowded.retain(|(count, _)| *count > 0);
    crowded.sort_unstable_by_key(|crowd| std::cmp::Reverse(*crowd));
    let is_large = |(count, table): &(usize, TableId)| {
        rows::has_more_files(catalog, *table, (count * FILES_PER_MERGED_FILE) as i64).unless(is_full)
    };
    let are_large = catalog.read(Vec::from_iter(crowded.iter().map(is_large)))?;
    let (txn, mut tables) = (run.attached.begin_own().txn, Vec::new());
    let mut failure = None;
    for ((_, id), _) in crowded.iter().zip(are_large).filter(|(_, is_large)| !is_large).take(MAX_TABLES) {
        match txn.table_by_id(*id, None)?.map(|table| table.kind) {
            Some(TableKind::Panes) => failure = failure.or(windows::merge_panes(run.engine, run.attached, *id).err()),
            _ => tables.push(*id),
        }
    }
    let mut merged = 0;
    if !tables.is_empty() {
        let paths = buffer.live.iter().map(|file| run.lake().absolute_path(&file.path)).collect();
        for group in compaction::merge_inline(run.engine, run.attached, tables, InlineFiles { paths, least })?.groups {
            merged += if group.status == Status::Compacted { group.files_in } else { 0 };
            // Such files would fail every later merge too.
            if group.error.as_ref().is_some_and(|cause| cause.kind == ErrorKind::Unsupported) {
                merged += flush_tables(run, Some(&[group.table.id]))?.files as usize;
            } else {
                failure = failure.or(group.error);
            }
        }
    }
    // Another writer was quicker, or the next turn will do it.
    failure.filter(|cause| cause.kind != ErrorKind::Conflict).map_or(Ok(merged), Err)
}
