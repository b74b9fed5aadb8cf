//! Whether the groups of a view determine those of a query. When in doubt, they do not.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::aggregate::is_nested;
use super::buckets::Bucket;
use crate::engine::Value;
use crate::engine::terms::{Selection, Term, TermKind};

/// The functions whose value is the same for all times in a bucket of this unit.
const PARTS: &[(&str, &[&str])] = &[
    ("year", &["year"]),
    ("quarter", &["quarter"]),
    ("month", &["month", "monthname", "last_day"]),
    ("day", &["day", "dayofmonth", "dayofweek", "dayofyear", "dayname", "isodow", "week", "weekday", "yearweek"]),
    ("hour", &["hour"]),
    ("minute", &["minute"]),
];

/// An aggregation, by the texts of its [terms](Term). It is stored with its view, so that a query can be compared with a
/// thousand views without compiling any.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub tables: Vec<String>,
    conditions: BTreeSet<String>,
    keys: Vec<Key>,
    /// The arguments and the filters of its aggregates.
    pub(super) values: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Key {
    text: String,
    /// Whether values that fall in one group are identical, so that any expression gives the same for all.
    is_exact: bool,
    /// The time that it cuts into buckets.
    cuts: Option<(String, Cut)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Cut {
    bucket: Bucket,
    /// Whether it goes by the local calendar, whatever the clocks do.
    is_local: bool,
}

/// How to get a query's groups and filters from a view's keys.
#[derive(Debug, Clone, Default)]
pub struct Match {
    /// The places of the query's conditions that remain to be tested.
    pub conditions: Vec<usize>,
    /// The places of terms that the key with this position stands in for.
    pub substitutions: Vec<(usize, usize)>,
    /// Whether each group of the query is one group of the view.
    pub(super) is_one_to_one: bool,
}

/// The time that `term` cuts into buckets. With `or_part` it may also give only a part of the bucket, such as its hour.
fn cut_of(term: &Term, or_part: bool) -> Option<(&Term, Cut)> {
    let local = |bucket| Some(Cut { bucket, is_local: true });
    let part = |name: &str| local(Bucket::named(PARTS.iter().find(|(_, names)| or_part && names.contains(&name))?.0)?);
    let (time, cut) = match (term.name.as_str(), term.arguments.as_slice()) {
        (_, [time]) if term.kind == TermKind::Cast && term.sql_type == "DATE" => (time, local(Bucket::DAY)),
        ("date_trunc" | "datetrunc", [unit, time]) => (time, local(Bucket::named(unit.value.as_text()?)?)),
        ("time_bucket", [width, time]) => {
            (time, Some(Cut { bucket: Bucket::of_width(width.value.as_interval()?)?, is_local: false }))
        }
        ("date_part" | "datepart", [unit, time]) => (time, part(&unit.value.as_text()?.to_ascii_lowercase())),
        (name, [time]) => (time, part(name)),
        _ => return None,
    };
    cut.filter(|_| matches!(time.sql_type.as_str(), "DATE" | "TIMESTAMP" | ZONED)).map(|cut| (time, cut))
}

const ZONED: &str = "TIMESTAMP WITH TIME ZONE";

/// The parts of conditions that must all hold.
fn conjuncts(conditions: &[Term]) -> Vec<&Term> {
    let parts =
        conditions.iter().map(|it| if it.name == "CONJUNCTION_AND" { conjuncts(&it.arguments) } else { vec![it] });
    parts.flatten().collect()
}

impl Summary {
    /// The first `key_count` terms of `view` are its keys.
    pub(super) fn new(view: &Selection, key_count: usize) -> Option<Self> {
        if view.terms.iter().chain(&view.conditions).any(|term| term.kind == TermKind::Opaque) {
            return None;
        }
        let key = |term: &Term| Key {
            text: term.text.clone(),
            is_exact: !is_nested(&term.sql_type)
                && !["FLOAT", "DOUBLE", "INTERVAL", "TIME WITH TIME ZONE"].contains(&term.sql_type.as_str()),
            cuts: cut_of(term, false).map(|(time, cut)| (time.text.clone(), cut)),
        };
        let (keys, values) = view.terms.split_at_checked(key_count)?;
        Some(Self {
            tables: view.tables.clone(),
            conditions: conjuncts(&view.conditions).into_iter().map(|term| term.text.clone()).collect(),
            keys: keys.iter().map(key).collect(),
            values: values.iter().map(|term| term.text.clone()).collect(),
        })
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Looks at everything but the functions that aggregate. `is_utc` is about the time zone of both.
    pub fn covers(&self, query: &Selection, is_utc: bool) -> Option<Match> {
        let mut values = query.calls.iter().flat_map(|call| call.arguments.iter().chain(&call.filter));
        if !values.all(|value| self.position_of(value).is_some()) {
            return None;
        }
        let conditions = conjuncts(&query.conditions);
        let is_known = |term: &Term| term.kind != TermKind::Opaque && self.conditions.contains(&term.text);
        let is_required = |text: &String| conditions.iter().any(|term| term.text == *text && is_known(term));
        if self.tables != query.tables || !self.conditions.iter().all(is_required) {
            return None;
        }
        let mut matcher = Matcher { keys: &self.keys, is_utc, found: Match::default() };
        let mut grouped = BTreeSet::new();
        for term in &query.terms {
            match self.keys.iter().position(|key| key.text == term.text && term.kind != TermKind::Opaque) {
                Some(key) => matcher.substitute(term, key).map(|()| _ = grouped.insert(key))?,
                None => matcher.express(term)?,
            }
        }
        for condition in conditions.iter().filter(|term| !is_known(term)) {
            matcher.express(condition)?;
            matcher.found.conditions.push(condition.place?);
        }
        // Without keys, a filter could leave no row to take the values from.
        let has_its_row = !query.terms.is_empty() || matcher.found.conditions.is_empty();
        Some(Match { is_one_to_one: grouped.len() == self.keys.len() && has_its_row, ..matcher.found })
    }

    /// Among [`Self::values`]. An aggregate casts a number to the type that it works on.
    pub(super) fn position_of(&self, value: &Term) -> Option<usize> {
        const WIDENING: [&str; 11] = [
            "BOOLEAN",
            "TINYINT",
            "UTINYINT",
            "SMALLINT",
            "USMALLINT",
            "INTEGER",
            "UINTEGER",
            "BIGINT",
            "UBIGINT",
            "HUGEINT",
            "DOUBLE",
        ];
        let rank = |term: &Term| WIDENING.iter().position(|name| *name == term.sql_type);
        let is_widened = |from: &Term| match (rank(from), rank(value)) {
            _ if value.sql_type == "DOUBLE" && (from.sql_type == "FLOAT" || from.sql_type.starts_with("DECIMAL(")) => {
                true
            }
            (Some(from), Some(to)) => from < to && !value.sql_type.starts_with('U'),
            _ => false,
        };
        let position = |term: &Term| self.values.iter().position(|text| *text == term.text);
        match (value.kind, value.arguments.as_slice()) {
            (TermKind::Opaque, _) => None,
            (TermKind::Cast, [from]) if is_widened(from) => position(value).or_else(|| position(from)),
            _ => position(value),
        }
    }
}

struct Matcher<'a> {
    keys: &'a [Key],
    is_utc: bool,
    found: Match,
}

impl Matcher<'_> {
    fn substitute(&mut self, term: &Term, key: usize) -> Option<()> {
        self.found.substitutions.push((term.place?, key));
        Some(())
    }

    /// Makes `term` an expression of the keys.
    fn express(&mut self, term: &Term) -> Option<()> {
        if term.kind == TermKind::Opaque {
            return None;
        }
        if let Some(key) = self.keys.iter().position(|key| key.is_exact && key.text == term.text) {
            return self.substitute(term, key);
        }
        if let Some((time, key)) = self.constant_within_buckets(term) {
            return self.substitute(time, key);
        }
        (term.kind != TermKind::Column).then_some(())?;
        term.arguments.iter().try_for_each(|argument| self.express(argument))
    }

    /// A time in `term`, and a key such that `term` is the same for that time as for the start of its bucket.
    fn constant_within_buckets<'t>(&self, term: &'t Term) -> Option<(&'t Term, usize)> {
        let key_on = |time: &'t Term, test: &dyn Fn(Cut, bool) -> bool| {
            let is_steady = self.is_utc || time.sql_type != ZONED;
            let fits =
                |key: &Key| key.cuts.as_ref().is_some_and(|(text, cut)| *text == time.text && test(*cut, is_steady));
            self.keys.iter().position(fits).map(|key| (time, key))
        };
        if let Some((time, coarse)) = cut_of(term, true) {
            return key_on(time, &|fine, is_steady| {
                fine.bucket.nests_in(coarse.bucket)
                    && (is_steady || fine.is_local && coarse.is_local && coarse.bucket.is_whole_days())
            });
        }
        let (time, limit) = match (term.name.as_str(), term.arguments.as_slice()) {
            ("COMPARE_GREATERTHANOREQUALTO" | "COMPARE_LESSTHAN", [time, limit])
            | ("COMPARE_LESSTHANOREQUALTO" | "COMPARE_GREATERTHAN", [limit, time]) => (time, limit),
            _ => return None,
        };
        let Value::Time(micros) = limit.value else { return None };
        key_on(time, &|cut, is_steady| is_steady && cut.bucket.divides_a_day() && micros % cut.bucket.micros() == 0)
    }
}
