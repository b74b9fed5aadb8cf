//! What kind of function a name is, by DuckDB's own catalog.

use std::collections::{HashMap, HashSet};

use super::syntax::text_at;
use crate::engine::Session;
use crate::error::Result;

/// Keywords that read the clock or the connection. The parser gives them as column names.
pub const VOLATILE_KEYWORDS: &[&str] = &[
    "current_catalog",
    "current_date",
    "current_schema",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
];

/// Functions that the catalog calls consistent, though their arguments do not determine their result.
const UNMARKED: &[&str] = &["current_localtime", "current_localtimestamp", "current_setting", "getvariable", "version"];

/// Table functions whose arguments determine their rows.
pub const PURE_TABLE_FUNCTIONS: &[&str] = &["generate_series", "json_each", "json_tree", "range", "repeat", "unnest"];

/// DuckDB 2.0.1 gives functions that read the time zone, such as `+` on a `TIMESTAMPTZ`, the same stability as those
/// that read the clock. The time zone is a fixed setting, so those are consistent here.
const CATALOG: &str = "SELECT DISTINCT lower(function_name), CASE WHEN NOT internal THEN 'user' \
    WHEN stability = 'CONSISTENT_WITHIN_QUERY' AND len(parameter_types) > 0 \
        AND regexp_matches(parameter_types::VARCHAR || return_type, 'TIME ZONE|TIMESTAMPTZ') THEN function_type \
    WHEN stability <> 'CONSISTENT' THEN 'volatile' ELSE function_type END AS kind, \
    macro_definition FROM system.main.duckdb_functions() WHERE kind IN ('user', 'volatile', 'aggregate', 'macro') \
    AND database_name <> 'temp'";

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The words in `sql` that come right before a parenthesis.
fn called(sql: &str) -> impl Iterator<Item = &str> {
    let before = sql.split_inclusive('(').filter_map(|text| text.strip_suffix('('));
    before.filter_map(|text| text.trim_end_matches('"').rsplit(|c| !is_word(c)).next())
}

/// The first of `functions` that `sql` calls, which DuckDB or hoglake has printed.
pub fn first_called<'a>(sql: &str, functions: &'a [String]) -> Option<&'a String> {
    called(sql).find_map(|word| functions.iter().find(|name| name.eq_ignore_ascii_case(word)))
}

#[derive(Default)]
pub struct Functions {
    aggregates: HashSet<String>,
    volatile: HashSet<String>,
    user_defined: HashSet<String>,
}

impl Functions {
    pub fn load(session: &mut dyn Session) -> Result<Self> {
        let mut functions = Self { user_defined: session.user_functions()?.into_iter().collect(), ..Self::default() };
        let mut macros: HashMap<String, String> = HashMap::new();
        for row in session.query(CATALOG, &[])? {
            let name = text_at(&row, 0).to_owned();
            match text_at(&row, 1) {
                "user" => drop(functions.user_defined.insert(name)),
                "volatile" => drop(functions.volatile.insert(name)),
                "aggregate" => drop(functions.aggregates.insert(name)),
                _ => macros.entry(name).or_default().push_str(&format!(" {}", text_at(&row, 2).to_lowercase())),
            }
        }
        // It is marked volatile only so that it is not folded.
        functions.volatile.remove("error");
        functions.volatile.extend(UNMARKED.iter().chain(VOLATILE_KEYWORDS).map(|&name| name.to_owned()));
        while functions.learn_from(&macros) {}
        Ok(functions)
    }

    /// Classifies a built-in macro by the functions in its body. Returns whether that changed anything.
    fn learn_from(&mut self, macros: &HashMap<String, String>) -> bool {
        let mut learned = false;
        for (name, body) in macros {
            let reads_catalog = body.contains("duckdb_");
            if reads_catalog || body.split(|c| !is_word(c)).any(|word| self.volatile.contains(word)) {
                learned |= self.volatile.insert(name.clone());
            }
            if called(body).any(|word| self.user_defined.contains(word)) {
                learned |= self.user_defined.insert(name.clone());
            }
            if !body.contains("select ") && called(body).any(|word| self.aggregates.contains(word)) {
                learned |= self.aggregates.insert(name.clone());
            }
        }
        learned
    }

    pub fn is_aggregate(&self, name: &str) -> bool {
        self.aggregates.contains(name)
    }

    pub fn is_user_defined(&self, name: &str) -> bool {
        self.user_defined.contains(name)
    }

    /// Why a call may give another result for the same rows.
    pub fn instability(&self, name: &str, has_several_arguments: bool) -> Option<String> {
        if self.user_defined.contains(name) {
            Some(format!("it calls {name}(), which a user has defined"))
        } else if self.volatile.contains(name) || (name == "age" && !has_several_arguments) {
            Some(format!("it calls the volatile function {name}()"))
        } else {
            None
        }
    }
}
