//! Whether the files that a connection has open are still the catalog.
//!
//! SQLite goes on using a database or a log that has been deleted or replaced, and what it commits there is lost.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::CATALOG_FILE;

/// A device and an inode. No other file gets them while a connection has this one open.
type FileId = (u64, u64);

/// The files that have the catalog's names at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CatalogFiles {
    database: Option<FileId>,
    log: Option<FileId>,
    log_index: Option<FileId>,
    /// Only for a connection that takes no locks, and so must notice any write.
    modified: Option<SystemTime>,
}

pub fn log_path(folder: &Path) -> PathBuf {
    folder.join(format!("{CATALOG_FILE}-wal"))
}

impl CatalogFiles {
    pub fn look(folder: &Path, unlocked: bool) -> Self {
        let id = |metadata: &fs::Metadata| (metadata.dev(), metadata.ino());
        let database = fs::metadata(folder.join(CATALOG_FILE)).ok();
        Self {
            database: database.as_ref().map(id),
            log: fs::metadata(log_path(folder)).ok().as_ref().map(id),
            log_index: fs::metadata(folder.join(format!("{CATALOG_FILE}-shm"))).ok().as_ref().map(id),
            modified: database.filter(|_| unlocked).and_then(|metadata| metadata.modified().ok()),
        }
    }

    /// Whether the log was deleted since `earlier`, and nobody has begun another.
    pub fn lost_only_the_log(&self, earlier: &Self) -> bool {
        self.database == earlier.database && earlier.log.is_some() && self.log.is_none()
    }
}
