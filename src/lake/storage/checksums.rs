//! Comparing files with the checksums that they had when they were written.

use super::file_system::Storage;
use crate::error::Result;
use crate::format::checksum::Checksum;
use crate::{bail, error};

/// How much of a file is in memory at once.
const PIECE: u64 = 8 << 20;

/// Fails once the user has cancelled the work.
pub type InterruptCheck<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// Reads the file at the absolute `path`, which should have `size` bytes.
pub fn compute(storage: &dyn Storage, path: &str, size: u64, interrupt: InterruptCheck) -> Result<u32> {
    let mut checksum = Checksum::default();
    if size <= PIECE {
        // On an object store that saves asking for the size.
        checksum.add(0, &storage.read(path)?);
    } else {
        for offset in (0..size).step_by(PIECE as usize) {
            interrupt()?;
            checksum.add(offset, &storage.read_range(path, offset, PIECE.min(size - offset))?);
        }
    }
    checksum.finish(size).ok_or_else(|| error!(Io, "its size differs from the {size} bytes that the catalog records"))
}

/// The error does not name the file.
pub fn compare(storage: &dyn Storage, path: &str, size: u64, expected: u32, interrupt: InterruptCheck) -> Result<()> {
    let found = compute(storage, path, size, interrupt)?;
    if found != expected {
        bail!(Io, "its checksum is {found:08x}, but was {expected:08x} when it was written, so it is damaged");
    }
    Ok(())
}
