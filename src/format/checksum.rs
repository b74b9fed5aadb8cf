//! The checksum of a whole file: the CRC-32 of gzip and zlib.

use std::collections::BTreeMap;

use crc32fast::Hasher;

pub fn of(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}

/// The checksum of a file whose pieces come one at a time, in any order.
#[derive(Default)]
pub struct Checksum {
    /// Runs of adjacent pieces, keyed by their end offset, each with its start offset.
    runs: BTreeMap<u64, (u64, Hasher)>,
}

impl Checksum {
    pub fn add(&mut self, offset: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            let (start, mut run) = self.runs.remove(&offset).unwrap_or_else(|| (offset, Hasher::new()));
            run.update(bytes);
            self.runs.insert(offset + bytes.len() as u64, (start, run));
        }
    }

    /// `None` unless the pieces make up exactly the `size` bytes of the file.
    pub fn finish(&self, size: u64) -> Option<u32> {
        let (mut whole, mut reached) = (Hasher::new(), 0);
        for (end, (start, run)) in &self.runs {
            if *start != reached {
                return None;
            }
            whole.combine(run);
            reached = *end;
        }
        (reached == size).then(|| whole.finalize())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_in_any_order_give_the_checksum_of_the_whole() {
        let bytes = b"123456789";
        for order in [[0, 3, 6], [6, 0, 3], [3, 6, 0], [6, 3, 0]] {
            let mut checksum = Checksum::default();
            for offset in order {
                assert_eq!(checksum.finish(9), None);
                checksum.add(offset, &bytes[offset as usize..][..3]);
            }
            assert_eq!(checksum.finish(9), Some(0xcbf4_3926));
        }
    }
}
