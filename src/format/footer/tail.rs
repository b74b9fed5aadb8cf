//! The end of a Parquet file, which holds its footer.

use super::{Footer, TAIL_SIZE, footer_size};
use crate::bail;
use crate::error::Result;
use crate::format::checksum;

/// This much of a file's end nearly always holds the whole footer. The stored checksums of added files cover it, so it
/// must never change.
const USUAL_LENGTH: u64 = 64 << 10;

/// The last [`Tail::length`] bytes of a file.
pub struct Tail<'a>(pub &'a [u8]);

impl Tail<'_> {
    /// How much to read of a file's end. A `footer_size` of 0 stands for one that is not yet known.
    pub fn length(file_size: u64, footer_size: u64) -> u64 {
        footer_size.saturating_add(TAIL_SIZE as u64).max(USUAL_LENGTH).min(file_size)
    }

    pub fn footer_size(&self) -> Result<u32> {
        match self.0.last_chunk::<TAIL_SIZE>() {
            Some(ending) => footer_size(ending),
            None => bail!(InvalidInput, "it is too short to be a Parquet file"),
        }
    }

    pub fn footer(&self) -> Result<Footer> {
        let size = self.footer_size()? as usize;
        let end = self.0.len() - TAIL_SIZE;
        match end.checked_sub(size) {
            Some(start) => Footer::parse(&self.0[start..end]),
            None => {
                bail!(InvalidInput, "its footer length exceeds the file size, so the file is damaged or not Parquet")
            }
        }
    }

    /// With the file's size, it shows whether an added file has been overwritten. The footer has the size and the
    /// bounds of every column chunk.
    pub fn checksum(&self) -> u32 {
        checksum::of(self.0)
    }
}
