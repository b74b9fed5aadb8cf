//! Writing whole files in the background, several at once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;

use super::file_system::Storage;
use super::paths::is_local;
use crate::error::{Error, Result, catch_panic};

/// How many bytes may be on their way.
const MAX_BYTES: usize = 64 << 20;

struct Upload {
    path: String,
    size: usize,
    thread: JoinHandle<Result<()>>,
}

#[derive(Default)]
pub struct Uploads {
    running: VecDeque<Upload>,
    failed: HashMap<String, Error>,
}

impl Uploads {
    /// Waits while too many are running. A local file is written at once.
    pub fn start(&mut self, storage: &Arc<dyn Storage>, path: &str, bytes: Bytes) -> Result<()> {
        if is_local(path) {
            return storage.write(path, &bytes);
        }
        let (width, size) = (storage.width(path), bytes.len());
        while self.running.len() >= width || self.running.iter().map(|it| it.size).sum::<usize>() > MAX_BYTES {
            self.join_oldest();
        }
        self.check()?;
        let write = {
            let (storage, path) = (storage.clone(), path.to_owned());
            move || catch_panic(|| storage.write(&path, &bytes))
        };
        match thread::Builder::new().name("hoglake-upload".to_owned()).spawn(write.clone()) {
            Ok(thread) => self.running.push_back(Upload { path: path.to_owned(), size, thread }),
            Err(_) => write()?,
        }
        Ok(())
    }

    /// Waits for all. A file that could not be written is an error each time, until it is forgotten.
    pub fn finish(&mut self) -> Result<()> {
        while !self.running.is_empty() {
            self.join_oldest();
        }
        self.check()
    }

    pub fn forget(&mut self, path: &str) {
        self.failed.remove(path);
    }

    fn check(&self) -> Result<()> {
        self.failed.values().next().cloned().map_or(Ok(()), Err)
    }

    fn join_oldest(&mut self) {
        let Some(Upload { path, thread, .. }) = self.running.pop_front() else { return };
        if let Err(cause) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            self.failed.insert(path, cause);
        }
    }
}
