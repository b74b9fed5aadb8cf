//! Telling a file that cleanup removed under a running read from one that is lost.
//!
//! Expiry deletes a file's row before cleanup removes the file. So if the row is gone, the read was overtaken, and can
//! be run again on a newer snapshot. The catalog is asked only after a read has failed.

use super::head::Floor;
use super::query::{Fetch, sql};
use super::{Lake, Scan, ScanFile, is_provisional, urls};
use crate::error;
use crate::error::{Error, Result};
use crate::format::FileId;

/// The catalog table of a kind of file, and its key.
pub(super) struct FileKind(&'static str, &'static str);

const DATA_FILES: FileKind = FileKind("hog_data_file", "data_file_id");
pub(super) const VECTORS: FileKind = FileKind("hog_delete_file", "delete_file_id");

impl Lake {
    /// The conflict to raise if any of `files` has expired. `None` also if the catalog cannot tell.
    pub(super) fn expiry_conflict(&self, kind: &FileKind, files: &[(FileId, &str)]) -> Option<Error> {
        let FileKind(table, key) = kind;
        let committed = || files.iter().filter(|(id, _)| !is_provisional(id.0));
        let ask = || -> Result<_> {
            let text = format!("SELECT {key} FROM {table} WHERE catalog_id = $1 AND {key} {{in $2}} ORDER BY {key}");
            let ids: Vec<_> = committed().map(|(id, _)| id.0).collect();
            let mut results = self.store().fetch(&[sql!(text, self.catalog_id(), ids), Floor::statement(self)])?;
            Ok((results.take()?.column::<i64>(0)?, Floor::read(results.take()?.one()?, 0)?))
        };
        let (retained, floor) = ask().ok()?;
        let (_, path) = committed().find(|(id, _)| retained.binary_search(&id.0).is_err())?;
        Some(error!(
            Conflict,
            "the snapshot that this query reads has expired, and {} was cleaned up; {floor}. Run the transaction again",
            urls::redact(path)
        ))
    }
}

impl Scan {
    /// Why reading the listed `files` failed, if expiry explains it.
    pub fn expiry_conflict(&self, files: &[ScanFile]) -> Option<Error> {
        self.expiry_conflict_of(&files.iter().map(|file| (file.id, file.path.as_str())).collect::<Vec<_>>())
    }

    /// The error for a listed file that cannot be opened.
    pub fn unreadable(&self, id: FileId, path: &str, cause: &str) -> Error {
        self.expiry_conflict_of(&[(id, path)]).unwrap_or_else(|| self.damaged(path, cause))
    }

    fn expiry_conflict_of(&self, files: &[(FileId, &str)]) -> Option<Error> {
        let conflict = self.lake().expiry_conflict(&DATA_FILES, files)?;
        Some(conflict.context(format_args!("cannot read table \"{}\"", self.table().name)))
    }
}
