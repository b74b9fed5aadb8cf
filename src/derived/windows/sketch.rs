//! KLL quantile sketches of doubles, in the Apache DataSketches format.

use std::ops::RangeInclusive;

use datasketches::common::SearchCriteria;
use datasketches::kll::{KllFloat, KllSketch};

use crate::error::Result;
use crate::{bail, error};

const K_RANGE: RangeInclusive<u16> = 8..=u16::MAX;

#[derive(Clone)]
pub struct Sketch(KllSketch<KllFloat<f64>>);

impl Sketch {
    pub fn new(k: i64) -> Result<Self> {
        let sketch = u16::try_from(k).ok().and_then(|k| KllSketch::new(k).ok());
        let (least, most) = K_RANGE.into_inner();
        sketch.map(Self).ok_or_else(|| error!(InvalidInput, "a KLL sketch's k must be from {least} to {most}, not {k}"))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        KllSketch::deserialize(bytes).map(Self).map_err(|cause| {
            error!(InvalidInput, "the sketch is damaged, or is no KLL sketch of doubles such as hog_kll makes: {cause}")
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.serialize()
    }

    /// NaN has no rank, and is left out.
    pub fn add(&mut self, value: f64) {
        if let Ok(value) = KllFloat::<f64>::new(value) {
            self.0.update(value);
        }
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if self.0.total_weight().checked_add(other.0.total_weight()).is_none() {
            bail!(InvalidInput, "the sketches claim more values than one sketch can count");
        }
        self.0.merge(&other.0);
        Ok(())
    }

    /// The least value that at least the share `rank` of all values does not exceed. `None` if there are none.
    pub fn quantile(&self, rank: f64) -> Result<Option<f64>> {
        let value = self.0.quantile(rank, SearchCriteria::Inclusive);
        Ok(value.map_err(|_| error!(InvalidInput, "a quantile must be from 0 to 1, not {rank}"))?.map(|value| *value))
    }
}

/// How far a quantile's rank may be off, in 99 cases of 100.
pub fn rank_error(k: u16) -> f64 {
    2.296 / f64::from(k).powf(0.9723)
}

/// The least k that is exact enough, if any is.
pub fn least_k(wanted_error: f64) -> Option<u16> {
    K_RANGE.into_iter().find(|&k| rank_error(k) <= wanted_error)
}

/// About how many values a sketch holds once it has seen `values`.
pub fn retained_values(k: u16, values: f64) -> f64 {
    let k = f64::from(k);
    // Each doubling adds a level, which holds two thirds of what the one above it does.
    let levels = 1.0 + (values / k).log2().max(0.0);
    values.min(k.max(2.4 * k * (1.0 - (2.0_f64 / 3.0).powf(levels))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn k_is_the_least_that_meets_the_error() {
        assert_eq!(least_k(0.01), Some(269));
        assert!(rank_error(268) > 0.01);
        assert_eq!(least_k(0.9), Some(8));
        assert_eq!(least_k(0.000_01), None);
        assert_eq!(least_k(0.0), None);
    }

    #[test]
    fn the_size_estimate_is_within_half_of_the_truth() {
        for count in [10, 300, 2_000, 50_000] {
            let mut sketch = Sketch::new(269).unwrap();
            (0..count).for_each(|value| sketch.add(f64::from(value)));
            let ratio = retained_values(269, f64::from(count)) / sketch.0.num_retained() as f64;
            assert!((0.5..2.0).contains(&ratio), "{count} values: {ratio}");
        }
    }
}
