//! Turning inline files into ordinary ones. No snapshot is made, as each file goes to the path that it always had.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;

use crate::catalog::files::FileKind;
use crate::catalog::maintenance::removals::Reason;
use crate::catalog::{Batch, inline as rows};
use crate::error::{Error, Result};
use crate::format::{PuffinBlob, TableId};
use crate::lake::{Content, Deletions, Lake, failpoint, inline, paths, sync_files, write_whole};
use crate::maintenance::queue::QueueTx;
use crate::maintenance::run::Run;
use crate::{error, parallel};

const PAGE: i64 = 10_000;

#[derive(Debug, Default)]
pub struct Flushed {
    pub files: u64,
    pub bytes: u64,
    /// The files that could not be read, and so stay inline.
    unreadable: Vec<(String, Error)>,
}

impl Flushed {
    fn into_result(self) -> Result<Self> {
        let Some((path, cause)) = self.unreadable.first() else { return Ok(self) };
        Err(error!(
            Io,
            "cannot flush {path}: {cause}. Of the inline files, {} could not be read and the other {} were flushed; \
             hog_verify with files := true lists the damage",
            self.unreadable.len(),
            self.files
        ))
    }
}

/// Flushes all inline files of `tables`, or else of the lake, whichever snapshots read them.
pub fn flush_tables(run: Run, tables: Option<&[TableId]>) -> Result<Flushed> {
    let (catalog, mut flushed, mut after) = (run.catalog(), Flushed::default(), String::new());
    run.lake().writable_head()?;
    loop {
        let page = catalog.read(rows::page(catalog, tables, &after, PAGE))?;
        let Some((last, ..)) = page.last() else { return flushed.into_result() };
        after.clone_from(last);
        flush_all(run, page.into_iter(), &mut flushed)?;
    }
}

/// Flushes those files at the stored `paths` that are inline.
pub fn flush_files(run: Run, paths: Vec<String>) -> Result<Flushed> {
    let (files, mut flushed) = (run.catalog().read(rows::among(run.catalog(), paths))?, Flushed::default());
    flush_all(run, files.into_iter(), &mut flushed)?;
    flushed.into_result()
}

fn flush_all(run: Run, mut files: impl Iterator<Item = (String, u64)>, flushed: &mut Flushed) -> Result<()> {
    while let Some(batch) = Some(inline::take_batch(&mut files)).filter(|batch| !batch.is_empty()) {
        run.engine.check_interrupt()?;
        let written = write(run.lake(), batch, flushed)?;
        failpoint::hit("flush.after_files")?;
        register(run.lake(), &written, flushed)?;
    }
    Ok(())
}

struct Written {
    path: String,
    size: u64,
    was_delta: bool,
}

/// Returns once the files are durable.
fn write(lake: &Lake, batch: Vec<String>, flushed: &mut Flushed) -> Result<Vec<Written>> {
    let mut files = Vec::new();
    for (content, path) in inline::fetch(lake, &batch)?.into_iter().zip(batch) {
        match content {
            Ok(content) => files.push((lake.absolute_path(&path), path, content)),
            Err(cause) => flushed.unreadable.push((lake.absolute_path(&path), cause)),
        }
    }
    let deltas = files.iter().filter(|(.., content)| content.base.is_some()).map(|(_, path, _)| path.clone());
    let counts = lake.catalog().read(rows::delete_counts(lake.catalog(), deltas.collect()))?;
    lake.ownership().check()?;
    let folders: BTreeSet<_> = files.iter().map(|(place, ..)| paths::folder(place)).collect();
    folders.into_iter().try_for_each(|folder| lake.ownership().make_folder(folder))?;
    let outcomes = parallel::map(&files, lake.storage().width(lake.data_path()), |(place, path, content)| {
        let bytes = match standalone(lake, content, counts.get(path).copied()) {
            Ok(bytes) => bytes,
            Err(cause) => return Ok(Err((place.clone(), cause))),
        };
        // Another process may have flushed the file already, and be reading it.
        write_whole(&**lake.storage(), place, &bytes, ("", ".parquet"))?;
        Ok(Ok(Written { path: path.clone(), size: bytes.len() as u64, was_delta: content.base.is_some() }))
    })?;
    let written: Vec<_> =
        outcomes.into_iter().filter_map(|it| it.map_err(|it| flushed.unreadable.push(it)).ok()).collect();
    let places: Vec<_> = written.iter().map(|file| lake.absolute_path(&file.path)).collect();
    sync_files(places.iter().map(String::as_str)).map(|()| written)
}

/// The bytes of an ordinary file with the same meaning. Only a delta's differ, and they are checked against the
/// catalog's `count` of its positions, as they are about to become the only copy.
fn standalone(lake: &Lake, content: &Content, count: Option<i64>) -> Result<Bytes> {
    if content.base.is_none() {
        return Ok(content.bytes.clone());
    }
    let deletions = Deletions::decode(content, |base| inline::read_whole(lake, base))?;
    count.map_or(Ok(()), |count| deletions.positions.check(count, i64::MAX))?;
    let data_file = PuffinBlob::locate(&content.bytes)?.referenced_data_file.unwrap_or_default();
    Ok(deletions.positions.encode(&data_file).into())
}

fn register(lake: &Lake, written: &[Written], flushed: &mut Flushed) -> Result<()> {
    let (catalog, mut locked) = (lake.catalog(), QueueTx::begin(lake)?);
    let paths: Vec<_> = written.iter().map(|file| file.path.clone()).collect();
    let sizes =
        written.iter().filter(|file| file.was_delta).map(|file| rows::set_vector_size(catalog, &file.path, file.size));
    rows::keep_checksums(catalog, paths.clone()).then(sizes.collect()).run(&mut locked.tx)?;
    let ended: HashSet<_> = locked.end_inline(paths, i64::MAX)?;
    let (moved, others): (Vec<_>, Vec<_>) = written.iter().partition(|file| ended.contains(&file.path));
    // If it was cleanup that took their rows meanwhile, nothing else would remove these.
    locked.queue(others.iter().map(|file| (file.path.clone(), FileKind::Data)).collect(), Reason::Abandoned)?;
    locked.commit("flush")?;
    flushed.files += moved.len() as u64;
    flushed.bytes += moved.iter().map(|file| file.size).sum::<u64>();
    Ok(())
}
