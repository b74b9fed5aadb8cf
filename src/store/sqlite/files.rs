//! Whether the files that a connection has open are still the catalog.
//!
//! SQLite keeps using a database or a log that has been deleted or replaced, and what it commits there is lost.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::CATALOG_FILE;
use crate::bail;
use crate::error::Result;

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

    /// Whether the database was replaced since `earlier`, and its log was not.
    pub fn kept_only_the_log(&self, earlier: &Self) -> bool {
        self.database != earlier.database && self.database.is_some() && self.log.is_some() && self.log == earlier.log
    }
}

/// The status time of the database, which a copy cannot set as it can the modification time.
pub fn last_write(folder: &Path) -> Option<(i64, i64)> {
    fs::metadata(folder.join(CATALOG_FILE)).ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()))
}

/// A "copy" made of links, as by `cp -al` or `cp -rs`, would write to the original's catalog.
pub fn refuse_links(catalog: &Path) -> Result<()> {
    if fs::symlink_metadata(catalog).is_ok_and(|metadata| metadata.is_symlink() || metadata.nlink() > 1) {
        bail!(
            Permission,
            "'{}' is a symbolic link or has several hard links, so writing to it would change another lake too. \
             Replace it with a real copy, or attach with READ_ONLY",
            catalog.display()
        );
    }
    Ok(())
}
