//! The pieces of membership filters that are in memory.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::memory::{Charge, Meter};
use crate::format::filter::{Piece, Shape};
use crate::format::{FieldId, FileId};

pub type Filters = HashMap<(FileId, FieldId), Arc<CachedFilter>>;

pub struct CachedFilter {
    pieces: Box<[OnceLock<(Piece, Charge)>]>,
    _charge: Charge,
}

impl CachedFilter {
    pub fn new(shape: Shape, meter: &Meter) -> Arc<Self> {
        let pieces: Box<[_]> = (0..shape.pieces).map(|_| OnceLock::new()).collect();
        Arc::new(Self { _charge: meter.charge(128 + size_of_val(&*pieces)), pieces })
    }

    pub fn get(&self, piece: usize) -> Option<&Piece> {
        Some(&self.pieces.get(piece)?.get()?.0)
    }

    /// All its pieces, unless one is missing.
    pub fn whole(&self) -> Option<Vec<&Piece>> {
        (0..self.pieces.len()).map(|piece| self.get(piece)).collect()
    }

    pub fn remember(&self, number: usize, piece: Piece, meter: &Meter) {
        let charge = meter.charge(piece.byte_size());
        self.pieces.get(number).map(|slot| slot.get_or_init(|| (piece, charge)));
    }
}
