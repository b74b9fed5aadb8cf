//! Distinct counts as pane state: a list of the values, or of the smallest of their hashes.

use super::analysis::PaneState;
use super::layout::STATE;
use super::planner::StateKind;
use crate::derived::query::{Aggregate, is_nested};

/// The standard error of an estimate from this many hashes is 1 / sqrt(K - 2), or 2.2%.
const K: u16 = 2048;

pub struct Distinct {
    pub value: String,
    filter: String,
    pub is_approximate: bool,
}

impl Distinct {
    pub fn of(call: &Aggregate) -> Option<Self> {
        let ([value], [sql_type]) = (call.arguments.as_slice(), call.argument_types.as_slice()) else { return None };
        let is_approximate = call.function == "approx_count_distinct";
        // Equal values of these types can differ in their bytes and their text.
        let has_variants = is_nested(sql_type) || ["INTERVAL", "TIME WITH TIME ZONE"].contains(&sql_type.as_str());
        if has_variants || !(is_approximate || call.function == "count" && call.distinct) {
            return None;
        }
        let value = match sql_type.as_str() {
            // In a list, DuckDB takes each NaN for a value of its own.
            "FLOAT" | "DOUBLE" => {
                format!(
                    "CASE WHEN isnan({value}) THEN 'nan' WHEN ({value}) = 0 THEN '0' ELSE CAST({value} AS VARCHAR) END"
                )
            }
            _ => value.clone(),
        };
        let filter = call.filter.iter().map(|filter| format!(" AND ({filter})")).collect::<String>();
        Some(Self { filter: format!("FILTER (WHERE ({value}) IS NOT NULL{filter})"), value, is_approximate })
    }

    pub fn state(&self) -> PaneState {
        let partial = format!("list(DISTINCT {}) {}", self.value, self.filter);
        let merge = format!("list_distinct(flatten(list({STATE})))");
        if !self.is_approximate {
            return PaneState { partial, merge, kind: StateKind::Set(None) };
        }
        // Panes outlive a version of DuckDB, and its own hash() does not.
        let hash = "lambda \"v$\": CAST(md5_number(CAST(\"v$\" AS VARCHAR)) >> 65 AS BIGINT)";
        let smallest = |hashes: &str| format!("list_slice(list_sort({hashes}, 'ASC'), 1, {K})");
        let partial = smallest(&format!("list_transform({partial}, {hash})"));
        PaneState { partial, merge: smallest(&merge), kind: StateKind::Set(Some(K)) }
    }

    pub fn finalize(&self, list: &str) -> String {
        let count = format!("coalesce(len({list}), 0)");
        if !self.is_approximate {
            return count;
        }
        let estimate = format!("round({} * pow(2, 63) / list_extract({list}, {K}))", K - 1);
        format!("CAST(CASE WHEN {count} < {K} THEN {count} ELSE {estimate} END AS BIGINT)")
    }
}
