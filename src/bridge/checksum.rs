//! The checksum of a file that DuckDB is writing.

use parking_lot::Mutex;

use crate::format::checksum::Checksum;

#[derive(Default)]
pub struct RunningChecksum(Mutex<Checksum>);

pub fn running_checksum() -> Box<RunningChecksum> {
    Box::default()
}

impl RunningChecksum {
    pub fn add(&self, offset: u64, bytes: &[u8]) {
        self.0.lock().add(offset, bytes);
    }

    pub fn finish(&self, size: u64) -> i64 {
        self.0.lock().finish(size).map_or(-1, i64::from)
    }
}
