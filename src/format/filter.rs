//! Membership filters: which parts of a file may hold a value of one column.
//!
//! A value's hash is XXH64 with seed 0: of its bytes, or else of 16 little-endian bytes of its integer or of its float's
//! rank. A filter has one piece for every 1,024 rows of the file, so that a lookup fetches little of it, and a piece has
//! 128 buckets. The high half of the hash chooses the bucket. A bucket lists 32-bit entries: the low 26 bits of a hash,
//! and then which 64th of the file has that value. NULL has no entry.
//!
//! About one absent value in 8 million is taken for present. A rate that low keeps a large insert from opening files.

use std::ops::Range;

use twox_hash::XxHash64;

use super::scalar::{ScalarRef, float_rank};
use super::{ColType, ColumnView, DeletionVector, Scalar};

const ROWS_PER_PIECE: u64 = 1024;
pub const MAX_PIECES: u64 = 1 << 20;
const BUCKETS: usize = 128;
const BLOCK_BITS: u32 = 6;
const BLOCKS: u64 = 1 << BLOCK_BITS;

/// Equal for equal values, also after the column has been promoted.
fn hash(value: ScalarRef) -> u64 {
    match value {
        ScalarRef::Int(number) => XxHash64::oneshot(0, &number.to_le_bytes()),
        ScalarRef::Float(number) => hash(ScalarRef::Int(float_rank(number).into())),
        ScalarRef::Bytes(bytes) => XxHash64::oneshot(0, bytes),
    }
}

/// `None` if the value is not of the type.
pub fn hash_scalar(ty: ColType, value: &Scalar) -> Option<u64> {
    let fits = match value {
        Scalar::Bool(_) => ty == ColType::Boolean,
        Scalar::Int(_) => !ty.is_float() && !ty.is_bytes(),
        Scalar::Float(_) => ty.is_float(),
        Scalar::Bytes(_) => ty.is_bytes(),
    };
    fits.then(|| hash(value.as_ref()))
}

/// `None` for NULL.
pub fn hash_row(ty: ColType, column: &ColumnView, row: usize) -> Option<u64> {
    column.get(ty, row).map(hash)
}

/// How a file's row count divides its filter into pieces, and its rows into blocks.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    rows: u64,
    pub pieces: usize,
    block_rows: u64,
}

impl Shape {
    pub fn of(record_count: i64) -> Self {
        let rows = record_count.unsigned_abs();
        let pieces = rows.div_ceil(ROWS_PER_PIECE).clamp(1, MAX_PIECES) as usize;
        Self { rows, pieces, block_rows: rows.div_ceil(BLOCKS).max(1) }
    }

    /// The piece, and the bucket in it. Both ascend with the hash.
    pub fn locate(self, hash: u64) -> (usize, usize) {
        let bucket = (((hash >> 32) * (self.pieces * BUCKETS) as u64) >> 32) as usize;
        (bucket / BUCKETS, bucket % BUCKETS)
    }

    pub fn positions(self, blocks: Blocks) -> DeletionVector {
        let listed = (0..BLOCKS).filter(|block| blocks >> block & 1 == 1);
        DeletionVector::of_ranges(listed.map(|at| at * self.block_rows..self.rows.min((at + 1) * self.block_rows)))
    }
}

/// One bit for each of the 64 blocks of a file.
pub type Blocks = u64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece {
    /// Where each bucket ends among the entries.
    ends: Box<[u16; BUCKETS]>,
    entries: Box<[u32]>,
}

impl Piece {
    /// The blocks that may hold a value with one of these hashes, which belong to this piece.
    pub fn find(&self, shape: Shape, hashes: &[u64]) -> Blocks {
        hashes.iter().fold(0, |blocks, hash| {
            let (bucket, first) = (shape.locate(*hash).1, (*hash as u32) << BLOCK_BITS);
            let start = bucket.checked_sub(1).map_or(0, |before| self.ends[before]);
            let Some(entries) = self.entries.get(start.into()..self.ends[bucket].into()) else { return Blocks::MAX };
            let found = entries.iter().map(|entry| u64::from(entry ^ first)).filter(|block| *block < BLOCKS);
            found.fold(blocks, |blocks, block| blocks | 1 << block)
        })
    }

    pub fn byte_size(&self) -> usize {
        size_of_val(&*self.ends) + size_of_val(&*self.entries)
    }

    /// The ends, the entries, and then the CRC-32 of both, all little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes: Vec<_> = self.ends.iter().flat_map(|end| end.to_le_bytes()).collect();
        bytes.extend(self.entries.iter().flat_map(|entry| entry.to_le_bytes()));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if it is damaged.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let (ends, entries) = body.split_first_chunk::<{ 2 * BUCKETS }>()?;
        (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then(|| Self {
            ends: Box::new(std::array::from_fn(|bucket| u16::from_le_bytes([ends[2 * bucket], ends[2 * bucket + 1]]))),
            entries: entries.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(),
        })
    }
}

/// Builds some pieces of one filter from all the rows of its file.
pub struct Builder {
    shape: Shape,
    first: usize,
    /// Each entry with its bucket in the high half.
    pieces: Vec<Vec<u64>>,
}

impl Builder {
    /// About the most memory that a piece takes while it is built.
    pub const PIECE_BYTES: usize = 16 * ROWS_PER_PIECE as usize;

    pub fn new(shape: Shape, pieces: Range<usize>) -> Self {
        Self { shape, first: pieces.start, pieces: vec![Vec::new(); pieces.len()] }
    }

    pub fn add(&mut self, hash: u64, position: u64) {
        let ((piece, bucket), block) = (self.shape.locate(hash), (position / self.shape.block_rows).min(BLOCKS - 1));
        let entry = (bucket as u64) << 32 | u64::from((hash as u32) << BLOCK_BITS) | block;
        let Some(piece) = piece.checked_sub(self.first).and_then(|index| self.pieces.get_mut(index)) else { return };
        // A frequent value would otherwise fill its piece with copies.
        if piece.len() == piece.capacity() && piece.len() >= 2 * ROWS_PER_PIECE as usize {
            piece.sort_unstable();
            piece.dedup();
            piece.reserve(ROWS_PER_PIECE as usize);
        }
        piece.push(entry);
    }

    /// Each piece with its number. One with more entries than its ends can count is left out.
    pub fn finish(self) -> impl Iterator<Item = (usize, Piece)> {
        (self.first..).zip(self.pieces).filter_map(|(number, mut entries)| {
            entries.sort_unstable();
            entries.dedup();
            u16::try_from(entries.len()).ok()?;
            let end = |bucket| entries.partition_point(|entry| (entry >> 32) as usize <= bucket) as u16;
            let ends = Box::new(std::array::from_fn(end));
            Some((number, Piece { ends, entries: entries.into_iter().map(|entry| entry as u32).collect() }))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build(values: &[i64]) -> (Shape, Vec<Piece>) {
        let shape = Shape::of(values.len() as i64);
        let mut builder = Builder::new(shape, 0..shape.pieces);
        (0..).zip(values).for_each(|(position, value)| builder.add(hash(ScalarRef::Int((*value).into())), position));
        (shape, builder.finish().map(|(_, piece)| Piece::decode(&piece.encode()).unwrap()).collect())
    }

    fn find((shape, pieces): &(Shape, Vec<Piece>), value: i64) -> Blocks {
        let hash = hash(ScalarRef::Int(value.into()));
        pieces[shape.locate(hash).0].find(*shape, &[hash])
    }

    /// Stored filters depend on it. The first is XXH64's published value for no input.
    #[test]
    fn the_hash_never_changes() {
        assert_eq!(hash(ScalarRef::Bytes(b"")), 0xEF46_DB37_51D8_E999);
        assert_eq!(hash(ScalarRef::Int(-1)), hash(ScalarRef::Bytes(&[0xFF; 16])));
        assert_eq!(hash(ScalarRef::Float(-0.0)), hash(ScalarRef::Bytes(&[0; 16])));
        assert_eq!(hash(ScalarRef::Float(-f64::NAN)), hash(ScalarRef::Int(i64::MAX.into())));
    }

    #[test]
    fn few_absent_values_are_taken_for_present() {
        let filter = build(&Vec::from_iter(0..50_000));
        assert!((50_000..210_000).filter(|value| find(&filter, *value) != 0).count() < 2);
    }

    #[test]
    fn a_damaged_piece_is_not_used() {
        let mut bytes = build(&[1, 2, 3]).1[0].encode();
        bytes[5] ^= 1;
        assert_eq!((Piece::decode(&bytes), Piece::decode(&[1])), (None, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]
        #[test]
        fn every_row_is_found(values in prop::collection::vec(prop_oneof![0..9_i64, any::<i64>()], 1..2500)) {
            let filter = build(&values);
            for (position, value) in (0..).zip(&values) {
                prop_assert!(filter.0.positions(find(&filter, *value)).contains(position));
            }
        }
    }
}
