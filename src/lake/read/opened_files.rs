//! Which data files the host should keep in its file cache.
//!
//! DuckDB caches what it reads of a file until memory runs short, and a lake keeps replacing its files. Another process
//! may be the one that removes them, so this process goes by whether one of its file lists still holds them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::file::DataFile;
use super::scan_file::ScanFile;

/// A sweep comes after this many new files, or after a quarter as many as the last one kept if that is more.
const MIN_FILES_PER_SWEEP: usize = 32;

/// The files that scans have opened, of any lake.
#[derive(Default)]
pub struct OpenedFiles(Mutex<TrackedFiles>);

#[derive(Default)]
struct TrackedFiles {
    files: HashMap<String, Opened>,
    kept_by_last_sweep: usize,
}

struct Opened {
    /// Alive while a cached file list or a running scan holds the file.
    listed: Weak<DataFile>,
    /// This keeps the files in use of a table whose list is not cached, as when it is read without `ATTACH`.
    since_last_sweep: bool,
}

impl OpenedFiles {
    /// Records that a scan opens `file`. Returns the paths that are no longer worth caching.
    pub fn note(&self, file: &ScanFile) -> Vec<String> {
        let TrackedFiles { files, kept_by_last_sweep: kept } = &mut *self.0.lock();
        files.insert(file.path.clone(), Opened { listed: Arc::downgrade(&file.file), since_last_sweep: true });
        if files.len() < *kept + MIN_FILES_PER_SWEEP.max(*kept / 4) {
            return Vec::new();
        }
        let unused =
            files.extract_if(|_, it| !std::mem::take(&mut it.since_last_sweep) && it.listed.strong_count() == 0);
        let paths = unused.map(|(path, _)| path).collect();
        *kept = files.len();
        paths
    }
}
