//! Membership filters: which parts of a file may hold a value of one column.
//!
//! A filter has one piece for every 1,024 rows of the file, so that a lookup fetches little of it. A value's hash is
//! XXH64 with seed 0: of its bytes, or else of 16 little-endian bytes of its integer or of its float's rank. The high
//! half of the hash chooses the piece. A piece is a sorted list of 32-bit entries: the low 24 bits of a hash, and then
//! which 256th of the file has that value. NULL has no entry. About one absent value in 16,000 is taken for present.

use std::ops::{BitAnd, BitOr, Range};

use twox_hash::XxHash64;

use super::scalar::{ScalarRef, float_rank};
use super::{ColType, ColumnView, DeletionVector, Scalar};

const ROWS_PER_PIECE: u64 = 1024;
pub const MAX_PIECES: u64 = 1 << 20;
const BLOCKS: u64 = 256;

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

    pub fn piece_of(self, hash: u64) -> usize {
        (((hash >> 32) * self.pieces as u64) >> 32) as usize
    }

    pub fn positions(self, blocks: Blocks) -> DeletionVector {
        let listed = (0..BLOCKS).filter(|block| blocks.0[*block as usize / 64] >> (block % 64) & 1 == 1);
        DeletionVector::of_ranges(listed.map(|at| at * self.block_rows..self.rows.min((at + 1) * self.block_rows)))
    }
}

/// Some of the 256 blocks of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Blocks([u64; 4]);

impl Blocks {
    pub const NONE: Self = Self([0; 4]);
    pub const ALL: Self = Self([u64::MAX; 4]);
}

impl BitOr for Blocks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl BitAnd for Blocks {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece(Box<[u32]>);

impl Piece {
    /// The blocks that may hold the value with this hash.
    pub fn find(&self, hash: u64) -> Blocks {
        let (first, mut blocks) = ((hash as u32) << 8, Blocks::NONE);
        let from = &self.0[self.0.partition_point(|entry| *entry < first)..];
        for block in from.iter().map(|entry| entry - first).take_while(|block| u64::from(*block) < BLOCKS) {
            blocks.0[block as usize / 64] |= 1 << (block % 64);
        }
        blocks
    }

    pub fn byte_size(&self) -> usize {
        size_of_val(&*self.0)
    }

    /// The entries, and then their CRC-32, all little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes: Vec<_> = self.0.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if it is damaged.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (entries, checksum) = bytes.split_last_chunk()?;
        let is_whole = crc32fast::hash(entries) == u32::from_le_bytes(*checksum);
        is_whole.then(|| Self(entries.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()))
    }
}

/// Builds some pieces of one filter from all the rows of its file.
pub struct Builder {
    shape: Shape,
    first: usize,
    pieces: Vec<Vec<u32>>,
}

impl Builder {
    pub fn new(shape: Shape, pieces: Range<usize>) -> Self {
        Self { shape, first: pieces.start, pieces: vec![Vec::new(); pieces.len()] }
    }

    pub fn add(&mut self, hash: u64, position: u64) {
        let entry = (hash as u32) << 8 | (position / self.shape.block_rows).min(BLOCKS - 1) as u32;
        let piece = self.shape.piece_of(hash).checked_sub(self.first).and_then(|index| self.pieces.get_mut(index));
        // A frequent value would otherwise fill its piece with copies.
        if let Some(piece) = piece.filter(|piece| piece.last() != Some(&entry)) {
            piece.push(entry);
        }
    }

    /// Each piece with its number.
    pub fn finish(self) -> impl Iterator<Item = (usize, Piece)> {
        (self.first..).zip(self.pieces.into_iter().map(|mut entries| {
            entries.sort_unstable();
            entries.dedup();
            Piece(entries.into())
        }))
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
        pieces[shape.piece_of(hash)].find(hash)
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
        assert!((50_000..210_000).filter(|value| find(&filter, *value) != Blocks::NONE).count() < 25);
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
