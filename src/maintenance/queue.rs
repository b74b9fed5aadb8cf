//! The way into `hog_file_removal`. A row there is only a request: [`super::drain`] checks again before it removes.

use std::collections::BTreeMap;

use super::places::DataPath;
use crate::cells;
use crate::error::Result;
use crate::lake::query::sql;
use crate::lake::{Head, Lake, failpoint};
use crate::store::{Cell, Lock, Statement, WriteTx};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Data,
    Vector,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Expiry,
    Retirement,
    /// Written and never committed: an abandoned upload or an orphan.
    Abandoned,
}

/// What [`Locked::queue`] added.
#[derive(Debug, Default)]
pub struct Queued {
    pub ids: Vec<i64>,
    pub data_files: u64,
    pub vectors: u64,
}

/// A catalog transaction under the commit lock. Commits refuse queued paths under the same lock, so a path is either
/// registered or queued, never both.
pub struct Locked<'a> {
    lake: &'a Lake,
    pub tx: WriteTx,
    pub head: Head,
}

impl<'a> Locked<'a> {
    pub fn begin(lake: &'a Lake) -> Result<Self> {
        // Once their rows have expired, nothing else would tell of them.
        lake.record_earlier_additions()?;
        let mut tx = lake.store().begin(&[Lock::commit(lake.catalog_id())]);
        let head = lake.head_for_writing(&mut tx)?;
        Ok(Self { lake, tx, head })
    }

    /// Queues those of `files` that lie in the data path, that nothing references, and that are not waiting already.
    /// A file that two rows share is queued when the second goes.
    pub fn queue(&mut self, files: Vec<(String, FileKind)>, reason: Reason) -> Result<Queued> {
        let (place, catalog) = (DataPath::of(self.lake)?, self.lake.catalog_id());
        let mut files: BTreeMap<_, _> = files.into_iter().filter(|(path, _)| place.removable(path).is_some()).collect();
        if files.is_empty() {
            return Ok(Queued::default());
        }
        let referenced = place.referenced(&mut self.tx, &files.keys().map(String::as_str).collect::<Vec<_>>())?;
        let waiting = self.tx.query(sql!(
            "SELECT path FROM hog_file_removal WHERE catalog_id = $1 AND drained_at IS NULL AND path {in $2}",
            catalog,
            files.keys().cloned().collect::<Vec<_>>()
        ))?;
        for path in referenced.into_iter().chain(waiting.column(0)?) {
            files.remove(&path);
        }
        let reason = match reason {
            Reason::Expiry => "snapshot_expiry",
            Reason::Retirement => "table_drop_gc",
            Reason::Abandoned => "trino_upload",
        };
        let row = |(path, kind): (&String, &FileKind)| {
            let kind = if *kind == FileKind::Data { "data" } else { "delete" };
            cells![catalog, path, kind, reason, Cell::Time(self.head.read_at)]
        };
        let columns = ["catalog_id", "path", "file_kind", "reason", "scheduled_at"];
        let insert = Statement::insert("hog_file_removal", &columns, files.iter().map(row));
        let ids = self.tx.query(insert.suffix("RETURNING removal_id"))?.column(0)?;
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
