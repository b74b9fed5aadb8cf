//! Whether an incremental refresh or a full one is cheaper.

use serde::{Deserialize, Serialize};

/// Below this many changed rows, the fixed cost of a statement outweighs the rows.
const FEW_ROWS: i64 = 2048;

/// Timings closer than this are noise.
const NOISE_MICROS: f64 = 100_000.0;

/// One refresh: how long it took, and the rows of its input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub micros: i64,
    pub rows: i64,
}

/// The latest refresh of each kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timings {
    full: Timing,
    incremental: Timing,
    /// The time as of which the last refresh computed its rows.
    #[serde(default)]
    pub clock: Option<i64>,
}

impl Timings {
    /// Why a full refresh of sources with `source_rows` is expected to be faster than applying `changed_rows`; `None`
    /// if it is not.
    pub fn favour_full(&self, changed_rows: i64, source_rows: i64) -> Option<&'static str> {
        if changed_rows > FEW_ROWS && changed_rows > source_rows / 2 {
            return Some("most of the source rows changed");
        }
        // A slow refresh of many changes says nothing about one of few.
        let comparable = changed_rows >= self.incremental.rows / 2;
        let growth = source_rows.max(FEW_ROWS) as f64 / self.full.rows.max(FEW_ROWS) as f64;
        let full = self.full.micros as f64 * growth.max(1.0);
        (comparable && self.incremental.micros as f64 > 1.5 * full + NOISE_MICROS)
            .then_some("a full refresh has been faster than an incremental one of this size")
    }

    /// The incremental timing decays, so that one slow run does not rule that strategy out permanently.
    pub fn after_full(self, full: Timing) -> Self {
        Self { full, incremental: Timing { micros: self.incremental.micros / 4 * 3, ..self.incremental }, ..self }
    }

    pub fn after_incremental(self, incremental: Timing) -> Self {
        Self { incremental, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Timing = Timing { micros: 200_000, rows: 1_000_000 };

    #[test]
    fn size_decides_without_an_incremental_timing() {
        let timings = Timings::default().after_full(FULL);
        assert!(timings.favour_full(10, 10).is_none() && timings.favour_full(100_000, 1_000_000).is_none());
        assert!(timings.favour_full(900_000, 1_000_000).is_some());
    }

    #[test]
    fn a_slow_incremental_refresh_counts_for_its_size_and_for_a_while() {
        let mut timings = Timings::default().after_full(FULL).after_incremental(Timing { micros: 900_000, rows: 5000 });
        assert!(timings.favour_full(5000, 1_000_000).is_some());
        assert!(timings.favour_full(100, 1_000_000).is_none() && timings.favour_full(5000, 10_000_000).is_none());
        for _ in 0..3 {
            timings = timings.after_full(FULL);
        }
        assert!(timings.favour_full(5000, 1_000_000).is_none());
    }
}
