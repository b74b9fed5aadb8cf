//! Adding files to `hog_file_removal`. A row there is only a request: [`super::drain`] checks again before it removes.

use std::collections::{BTreeMap, HashSet};

use super::places::DataPath;
use crate::catalog::features::Feature;
use crate::catalog::files::FileKind;
use crate::catalog::maintenance::removals::{self, Reason};
use crate::catalog::{Batch, WriteTx, features, inline};
use crate::error::Result;
use crate::lake::{Head, Lake, additions, failpoint};

/// What [`QueueTx::queue`] added.
#[derive(Debug, Default)]
pub struct Queued {
    pub ids: Vec<i64>,
    pub data_files: u64,
    pub vectors: u64,
}

/// A catalog transaction under the commit lock. Commits refuse queued paths under the same lock, so a path is either
/// registered or queued, never both.
pub struct QueueTx<'a> {
    lake: &'a Lake,
    pub tx: WriteTx,
    pub head: Head,
}

impl<'a> QueueTx<'a> {
    pub fn begin(lake: &'a Lake) -> Result<Self> {
        // Once their rows have expired, nothing else would record them.
        additions::record_earlier(lake)?;
        let (tx, head) = lake.lock_commits()?;
        Ok(Self { lake, tx, head })
    }

    /// Queues those of `files` that lie in the data path, that nothing references, and that are not waiting already. A
    /// file that two rows share is queued when the second row is deleted.
    pub fn queue(&mut self, files: Vec<(String, FileKind)>, reason: Reason) -> Result<Queued> {
        self.queue_as_of(files, reason, self.head.read_at)
    }

    /// Deletes the inline rows of `paths`, and returns the paths that had one. Packs and bases that nothing else needs
    /// are queued, as of now or of the earlier time `queued_at`.
    pub fn end_inline(&mut self, paths: Vec<String>, queued_at: i64) -> Result<HashSet<String>> {
        let catalog = self.lake.catalog();
        let (ended, ()) =
            (inline::delete(catalog, paths), features::lift(catalog.root(), Feature::InlineFiles)).run(&mut self.tx)?;
        let packs = ended.iter().filter_map(|file| Some((file.pack.clone()?, FileKind::Data)));
        let bases = ended.iter().filter_map(|file| Some((file.base.clone()?, FileKind::Vector)));
        self.queue_as_of(packs.chain(bases).collect(), Reason::Expiry, queued_at.min(self.head.read_at))?;
        Ok(ended.into_iter().map(|file| file.path).collect())
    }

    fn queue_as_of(&mut self, files: Vec<(String, FileKind)>, reason: Reason, time: i64) -> Result<Queued> {
        let (place, catalog) = (DataPath::of(self.lake)?, self.lake.catalog());
        let mut files: BTreeMap<_, _> = files.into_iter().filter(|(path, _)| place.removable(path).is_some()).collect();
        if files.is_empty() {
            return Ok(Queued::default());
        }
        let referenced = place.referenced(&mut self.tx, &files.keys().map(String::as_str).collect::<Vec<_>>())?;
        let waiting = removals::waiting(catalog, files.keys().cloned().collect()).run(&mut self.tx)?;
        for path in referenced.into_iter().chain(waiting) {
            files.remove(&path);
        }
        let ids = removals::queue(catalog, files.iter(), reason, time).run(&mut self.tx)?;
        let count = |kind| files.values().filter(|it| **it == kind).count() as u64;
        Ok(Queued { ids, data_files: count(FileKind::Data), vectors: count(FileKind::Vector) })
    }

    /// Commits, between the fail points `{step}.before_commit` and `{step}.after_commit`.
    pub fn commit(self, step: &str) -> Result<()> {
        failpoint::hit(&format!("{step}.before_commit"))?;
        self.tx.commit(&[])?.into_result()?;
        failpoint::hit(&format!("{step}.after_commit"))
    }
}
