//! Filters that read the clock, such as `ts >= current_date - 7`. The clock is one more input, which changes between two
//! refreshes: rows come and go as it passes them.

use super::plan::{NodeId, Op, Plan};
use super::text::{has_code, replace_code};

/// What a plan calls the present time.
pub const NOW: &str = "transaction_timestamp()";

/// The functions and keywords that read the clock, each with its value as SQL.
pub const READINGS: &[(&str, Clock, &str)] = &[
    ("current_date", Clock::Date, "CAST(transaction_timestamp() AS DATE)"),
    ("today", Clock::Date, "CAST(transaction_timestamp() AS DATE)"),
    ("now", Clock::Instant, NOW),
    ("current_timestamp", Clock::Instant, NOW),
    ("get_current_timestamp", Clock::Instant, NOW),
    ("transaction_timestamp", Clock::Instant, NOW),
    ("localtimestamp", Clock::Instant, "CAST(transaction_timestamp() AS TIMESTAMP)"),
    ("current_localtimestamp", Clock::Instant, "CAST(transaction_timestamp() AS TIMESTAMP)"),
];

/// How finely a query reads the clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    Date,
    Instant,
}

pub fn is_read_by(sql: &str) -> bool {
    has_code(sql, NOW)
}

/// `sql` as of the time in the parameter `name`.
pub fn at(sql: &str, name: &str) -> String {
    replace_code(sql, NOW, &format!("CAST(${name} AS TIMESTAMPTZ)"))
}

/// Whether only uncorrelated filters read it. Anywhere else its every tick would change all rows.
pub fn is_only_in_filters(plan: &Plan, root: NodeId) -> bool {
    plan.below(root).into_iter().all(|id| match &plan[id].op {
        Op::Select { items, .. } if plan[id].outer.is_empty() => !items.iter().any(|item| is_read_by(&item.sql)),
        op => !is_read_by(&op.expressions()),
    })
}

/// Sets of conditions, each with the sign of the rows that meet it. Together they give the rows that have come to pass
/// `conditions` since the time `$before`, and those that no longer do.
pub fn crossings(plan: &Plan, conditions: &[String]) -> Vec<(Vec<String>, i8)> {
    let mut terms = Vec::new();
    for (sign, passing, failing) in [(1, "now", "before"), (-1, "before", "now")] {
        let mut term = Vec::from_iter(conditions.iter().map(|sql| at(sql, passing)));
        for sql in conditions.iter().filter(|sql| is_read_by(sql)) {
            // In the first form DuckDB sees a range of times, by which it skips files.
            let fails = match plan.clock_bounds.get(sql) {
                Some(bound) => format!("NOT ({sql}) OR ({bound}) IS NULL"),
                None => format!("({sql}) IS NOT TRUE"),
            };
            terms.push(([&term[..], &[at(&fails, failing)]].concat(), sign));
            term.push(at(sql, failing));
        }
    }
    terms
}
