//! The values of a sequence, as a function of how many came before.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycles: bool,
}

impl Sequence {
    /// The value that follows `drawn` others. `None` past the end of a sequence that does not cycle.
    pub fn value(self, drawn: i64) -> Option<i64> {
        let Self { start, increment, min, max, cycles } = self;
        let (first, last) = if increment > 0 { (min, max) } else { (max, min) };
        let (step, drawn) = (i128::from(increment), i128::from(drawn));
        let count_from = |origin: i64| Some((i128::from(last) - i128::from(origin)).checked_div(step)? + 1);
        // A copy of a sequence that has ended starts beyond its end.
        let first_run = if (min..=max).contains(&start) { count_from(start)? } else { 0 };
        let value = match drawn - first_run {
            ..0 => i128::from(start) + drawn * step,
            later if cycles => i128::from(first) + later.checked_rem(count_from(first)?)? * step,
            _ => return None,
        };
        value.try_into().ok()
    }
}
