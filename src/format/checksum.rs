//! The checksum of a whole file: the CRC-32 of gzip and zlib.

/// For a file whose pieces come one after the other.
pub use crc32fast::Hasher as Checksum;

pub fn of(bytes: &[u8]) -> u32 {
    crc32fast::hash(bytes)
}
