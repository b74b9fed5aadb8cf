//! Comparing files with the checksums that they had when they were written.

use std::collections::HashMap;

use super::query::{Fetch, sql};
use super::{Lake, Scan, ScanFile, is_provisional};
use crate::error::{Error, ErrorKind, Result};
use crate::format::Predicate;
use crate::format::checksum::Checksum;
use crate::{bail, error};

/// How much of a file is in memory at once, and how many files are read side by side.
const PIECE: u64 = 8 << 20;
const THREADS: usize = 8;

/// Fails once the user has cancelled the work.
pub type Interrupt<'a> = &'a (dyn Fn() -> Result<()> + Sync);

impl Lake {
    /// Reads the file at the absolute `path`, which should have `size` bytes.
    pub fn checksum_of(&self, path: &str, size: u64, interrupt: Interrupt) -> Result<u32> {
        let mut checksum = Checksum::default();
        if size <= PIECE {
            // On an object store that saves asking for the size.
            checksum.add(0, &self.storage().read(path)?);
        } else {
            for offset in (0..size).step_by(PIECE as usize) {
                interrupt()?;
                checksum.add(offset, &self.storage().read_range(path, offset, PIECE.min(size - offset))?);
            }
        }
        checksum.finish(size).ok_or_else(|| error!(Io, "it does not have the {size} bytes that the catalog records"))
    }

    /// The error does not name the file.
    pub fn compare_checksum(&self, path: &str, size: u64, expected: u32, interrupt: Interrupt) -> Result<()> {
        let found = self.checksum_of(path, size, interrupt)?;
        if found != expected {
            bail!(Io, "its checksum is {found:08x}, but was {expected:08x} when it was written, so it is damaged");
        }
        Ok(())
    }
}

impl Scan {
    /// Compares the files that the scan takes rows from, as far as they have checksums. A deletion vector carries its
    /// own, which is compared whenever it is read.
    pub fn compare_checksums(&self, interrupt: Interrupt) -> Result<()> {
        let (lake, mut files) = (self.lake(), self.files(&Predicate::True)?);
        files.retain(|file| file.row_count() > 0 && !is_provisional(file.id.0));
        let query = sql!(
            "SELECT data_file_id, crc32 FROM hoglake_file_checksum WHERE catalog_id = $1 AND data_file_id {in $2}",
            lake.catalog_id(),
            files.iter().map(|file| file.id.0).collect::<Vec<_>>()
        );
        let rows = lake.store().fetch(&[query])?.take()?;
        let stored: HashMap<i64, u32> = rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_>>()?;
        let expected: Vec<_> = files.iter().filter_map(|file| Some((file, *stored.get(&file.id.0)?))).collect();
        let compare = |(file, checksum): &(&ScanFile, u32)| {
            interrupt()?;
            let compared = lake.compare_checksum(&file.path, file.size.unsigned_abs(), *checksum, interrupt);
            compared.map_err(|cause: Error| match cause.kind {
                ErrorKind::Interrupted | ErrorKind::Permission => cause,
                _ => self.unreadable(file.id, &file.path, &cause.message),
            })
        };
        std::thread::scope(|scope| {
            let shares = expected.chunks(expected.len().div_ceil(THREADS).max(1));
            let workers: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().try_for_each(compare))).collect();
            workers.into_iter().try_for_each(|worker| worker.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
        })
    }
}
