//! What `sketches.cpp` calls. A slot is the address of an aggregate's state.

pub use generated::*;

use super::{kll_add, kll_add_sketch, kll_combine, kll_free, kll_quantile, kll_serialize};

#[cxx::bridge(namespace = "hoglake::rs")]
mod generated {
    struct Sample {
        slot: usize,
        value: f64,
        k: i64,
    }

    extern "Rust" {
        unsafe fn kll_add(samples: &[Sample]) -> Result<()>;
        unsafe fn kll_add_sketch(slot: usize, sketch: &[u8]) -> Result<()>;
        unsafe fn kll_combine(sources: &[usize], targets: &[usize]) -> Result<()>;
        /// Empty if the state has seen nothing.
        unsafe fn kll_serialize(slot: usize) -> Result<Vec<u8>>;
        unsafe fn kll_free(slots: &[usize]);
        /// NaN if the sketch is empty.
        fn kll_quantile(sketch: &[u8], rank: f64) -> Result<f64>;
    }
}
