//! Fetching the bytes of inline files.
//!
//! An inline file's bytes move without a snapshot: from the catalog to a pack, and from either to the file's own path.
//! So a file list only says that a file was inline, and its row is read when its bytes are wanted.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;

use super::attachment::Attachment;
use super::inline_cache::Content;
use crate::catalog::inline::{self, InlineFile};
use crate::error::{ErrorKind, Result};
use crate::format::checksum;
use crate::lake::storage::{Version, checksums};
use crate::{error, parallel};

/// One fetch takes files until it has this many, or this many bytes.
const BATCH_FILES: usize = 2000;
const BATCH_BYTES: u64 = 4 << 20;

/// Splits off the first of some paths with their sizes, as many as one fetch should take.
pub fn take_batch<P: Into<String>>(files: &mut impl Iterator<Item = (P, u64)>) -> Vec<String> {
    let (mut batch, mut bytes) = (Vec::new(), 0_u64);
    while batch.len() < BATCH_FILES
        && bytes < BATCH_BYTES
        && let Some((path, size)) = files.next()
    {
        batch.push(path.into());
        bytes = bytes.saturating_add(size);
    }
    batch
}

/// The file at the stored `path`. Unless it is cached, some of the files `ahead` are fetched with it.
pub fn read<'a>(lake: &Attachment, path: &'a str, ahead: impl Iterator<Item = (&'a str, u64)>) -> Result<Content> {
    if let Some(content) = lake.inline.get(path) {
        return Ok(content);
    }
    let uncached = ahead.take(BATCH_FILES).filter(|(other, _)| *other != path && lake.inline.get(other).is_none());
    let mut paths = take_batch(&mut std::iter::once((path, 0)).chain(uncached));
    paths.sort_unstable();
    paths.dedup();
    let mut wanted = Err(error!(Io, "it is missing"));
    for (fetched, content) in paths.iter().zip(fetch(lake, &paths)?) {
        content.iter().for_each(|content| lake.inline.insert(fetched.clone(), content.clone()));
        if fetched == path {
            wanted = content;
        }
    }
    wanted
}

/// The deletion vector at the stored `path`, which is known to be no delta by now. The cache may hold it as the delta
/// that it was before a flush.
pub fn read_whole(lake: &Attachment, path: &str) -> Result<Bytes> {
    if lake.inline.get(path).is_some_and(|content| content.base.is_some()) {
        lake.inline.remove(path);
    }
    match read(lake, path, std::iter::empty())? {
        Content { bytes, base: None } => Ok(bytes),
        Content { base: Some(base), .. } => Err(error!(Io, "it is a delta itself, of {base}")),
    }
}

/// One result for each of the stored `paths`, from wherever the file is now. It passes the cache by.
pub fn fetch(lake: &Attachment, paths: &[String]) -> Result<Vec<Result<Content>>> {
    let mut contents = fetch_once(lake, paths)?;
    // A pack may have been flushed and removed since its files were looked up.
    let failed: Vec<_> =
        paths.iter().zip(&contents).filter(|(_, it)| it.is_err()).map(|(path, _)| path.clone()).collect();
    if !failed.is_empty() {
        let retried = fetch_once(lake, &failed)?;
        contents.iter_mut().filter(|it| it.is_err()).zip(retried).for_each(|(content, again)| *content = again);
    }
    Ok(contents)
}

/// One request to storage.
enum Read<'a> {
    /// A file that has been flushed.
    Whole(&'a str),
    Pack(String, Vec<InlineFile>),
}

fn fetch_once(lake: &Attachment, paths: &[String]) -> Result<Vec<Result<Content>>> {
    let rows = lake.catalog().read(inline::load(lake.catalog(), paths.to_vec()))?;
    let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.path.clone(), row)).collect();
    let (mut found, mut reads, mut packs) = (HashMap::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for path in BTreeSet::from_iter(paths) {
        match rows.remove(path) {
            None => reads.push(Read::Whole(path)),
            Some(mut row) => match row.pack.take() {
                Some(pack) => packs.entry(pack).or_default().push(row),
                None => drop(found.insert(path.clone(), checked(row.content.take().unwrap_or_default(), &row))),
            },
        }
    }
    reads.extend(packs.into_iter().map(|(pack, members)| Read::Pack(pack, members)));
    let from_storage = parallel::map(&reads, lake.storage().width(lake.data_path()), |read| {
        let contents = match read {
            Read::Whole(path) => {
                let bytes = lake.storage().read(&lake.absolute_path(path));
                vec![((*path).to_owned(), bytes.map(|bytes| Content { bytes: bytes.into(), base: None }))]
            }
            Read::Pack(pack, members) => read_pack(lake, &lake.absolute_path(pack), members),
        };
        let mut errors = contents.iter().filter_map(|(_, content)| content.as_ref().err());
        errors.find(|cause| cause.kind == ErrorKind::Interrupted).cloned().map_or(Ok(contents), Err)
    })?;
    found.extend(from_storage.into_iter().flatten());
    let content = |path| found.get(path).cloned().unwrap_or_else(|| Err(error!(Io, "it is missing")));
    Ok(paths.iter().map(content).collect())
}

fn read_pack(lake: &Attachment, pack: &str, members: &[InlineFile]) -> Vec<(String, Result<Content>)> {
    /// Far more than a pack has. A damaged row must not make us allocate whatever it says.
    const MAX_PACK_BYTES: u64 = 1 << 28;
    let range = |member: &InlineFile| {
        let start = member.pack_offset.unwrap_or_default().min(MAX_PACK_BYTES);
        start..start.saturating_add(member.size).min(MAX_PACK_BYTES)
    };
    let span = members.iter().map(range).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
    let read = lake.storage().read_range(pack, &Version::of_size(span.end), span.clone());
    let content = |member: &InlineFile| {
        let (bytes, own) = (read.as_ref().map_err(Clone::clone)?, range(member));
        checked(bytes[(own.start - span.start) as usize..(own.end - span.start) as usize].to_vec(), member)
    };
    // A catalog from a backup still names the pack of files that have been flushed since.
    let flushed = |member: &InlineFile| {
        let bytes = lake.storage().read(&lake.absolute_path(&member.path)).ok()?;
        if member.base.is_some() {
            Some(Content { bytes: bytes.into(), base: None })
        } else {
            checked(bytes, member).ok()
        }
    };
    let is_gone = read.is_err() && lake.storage().size(pack) == Ok(None);
    let in_pack = |member| {
        let or_flushed = |cause| is_gone.then(|| flushed(member)).flatten().ok_or(cause);
        content(member).or_else(or_flushed).map_err(|cause| cause.context(format_args!("it is in the pack {pack}")))
    };
    members.iter().map(|member| (member.path.clone(), in_pack(member))).collect()
}

fn checked(bytes: Vec<u8>, row: &InlineFile) -> Result<Content> {
    checksums::check(checksum::of(&bytes), row.checksum)?;
    Ok(Content { bytes: bytes.into(), base: row.base.clone() })
}
