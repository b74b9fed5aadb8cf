//! The aggregation of a view, and the SQL that gets the aggregates of other queries from what it stores.

use super::aggregate::{Aggregate, State};
use super::bind::Stop;
use super::layout::Layout;
use super::matching::{Match, Summary};
use super::plan::{Column, NodeId, Op, list};
use crate::engine::Session;
use crate::engine::terms::{AggregateCall, Selection, Term, TermKind};
use crate::error::Result;

/// Aggregates without mergeable state that give one exact value for a set of rows, and that DuckDB binds with all their
/// arguments.
const EXACT: [&str; 6] = ["avg", "count", "max", "median", "min", "sum"];

pub struct Rollup {
    pub summary: Summary,
    /// The stored operator.
    pub(super) node: NodeId,
    /// The SQL and the type of each of [`Summary::values`].
    values: Vec<(String, String)>,
    stored: Stored,
    /// Of each column of the operator.
    types: Vec<(Column, String)>,
}

enum Stored {
    States(Vec<(Column, State)>),
    Results(Vec<(Column, Aggregate)>),
}

impl Rollup {
    /// `None` unless the view aggregates an inner join of tables.
    pub(super) fn of(session: &mut dyn Session, layout: &Layout, sources: &[String]) -> Result<Option<Self>> {
        let plan = &layout.plan;
        let Some((node, Op::Aggregate { input, keys, aggregates })) = layout.aggregations.first() else {
            return Ok(None);
        };
        let is_plain = |id: NodeId| matches!(plan[id].op, Op::Scan { .. } | Op::Select { .. });
        if plan.clock.is_some() || !plan.below(*input).into_iter().all(is_plain) {
            return Ok(None);
        }
        let mut values = Vec::new();
        for (_, call) in aggregates {
            values.extend(call.arguments.iter().cloned().zip(call.argument_types.iter().cloned()));
            values.extend(call.filter.iter().map(|filter| (filter.clone(), "BOOLEAN".to_owned())));
        }
        let sql = |id| plan.sql(id, &|source| sources[source].clone(), &|_| None);
        let terms = keys.iter().map(Column::to_string).chain(values.iter().map(|(sql, _)| sql.clone()));
        let probe = format!("SELECT {} FROM ({})", list(terms.chain(["true".to_owned()])), sql(*input));
        let bound = session.selection(&probe).and_then(|selection| Ok((selection, session.describe(&sql(*node))?)));
        let (mut selection, described) = match bound.map_err(Stop::from) {
            Ok((Some(selection), described)) => (selection, described),
            Ok((None, _)) | Err(Stop::Unsupported(_)) => return Ok(None),
            Err(Stop::Failed(cause)) => return Err(cause),
        };
        selection.terms.pop();
        let stored = match &plan[*node].op {
            Op::Accumulate { states, .. } => Stored::States(states.clone()),
            _ => Stored::Results(aggregates.clone()),
        };
        let types = plan.columns(*node).into_iter().zip(described.into_iter().map(|column| column.sql_type)).collect();
        let summary = Summary::new(&selection, keys.len());
        Ok(summary.map(|summary| Self { summary, node: *node, values, stored, types }))
    }

    /// The query's aggregation, over one row of NULLs that stands for its input: first the query's keys, and then the
    /// operator's columns.
    pub fn regroup(&self, query: &Selection, found: &Match) -> Option<String> {
        let keys = Vec::from_iter((0..query.terms.len()).map(|at| format!("k{at}")));
        let key_types = keys.iter().cloned().zip(query.terms.iter().map(|term| &term.sql_type));
        let input = key_types.chain(self.types.iter().map(|(column, sql_type)| (column.to_string(), sql_type)));
        let input = list(input.map(|(name, sql_type)| format!("CAST(NULL AS {sql_type}) AS {name}")));
        let mut merges = vec!["count(*)".to_owned()];
        let mut results = keys.clone();
        for (at, call) in query.calls.iter().enumerate() {
            let mut merged = |merge: String| {
                merges.push(format!("{merge} AS m{}", merges.len()));
                format!("m{}", merges.len() - 1)
            };
            results.push(format!("CAST({} AS {}) AS v{at}", self.result(call, found, &mut merged)?, call.sql_type));
        }
        let grouped = |values: Vec<String>, rows: &str| {
            let grouping = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", list(&keys)) };
            format!("SELECT {} FROM ({rows}){grouping}", list(keys.iter().chain(&values)))
        };
        let finished = format!("SELECT {} FROM ({})", list(results), grouped(merges, &format!("SELECT {input}")));
        // One more aggregation gives the keys and the values in the two lists that the query's plan expects.
        Some(grouped((0..query.calls.len()).map(|at| format!("first(v{at})")).collect(), &finished))
    }

    /// `merged` names the result of an aggregate of the operator's columns.
    fn result(&self, call: &AggregateCall, found: &Match, merged: &mut dyn FnMut(String) -> String) -> Option<String> {
        // Among ties they may pick another row than the query would.
        if call.function.starts_with("arg") || call.function.ends_with("_by") {
            return None;
        }
        // A cast can round, which only the rounding of a floating sum excuses.
        let is_cast_away = |term: &Term| term.kind == TermKind::Cast && !self.summary.values.contains(&term.text);
        let sums = ["sum", "avg", "mean", "stddev", "var"].iter().any(|start| call.function.starts_with(start));
        if !sums && call.arguments.iter().any(|term| is_cast_away(term) && term.sql_type == "DOUBLE") {
            return None;
        }
        let own = |term: &Term| self.values.get(self.summary.position_of(term)?).cloned();
        let (arguments, argument_types) = call.arguments.iter().map(own).collect::<Option<(Vec<_>, Vec<_>)>>()?;
        let filter = call.filter.as_ref().map_or(Some(None), |term| own(term).map(|(sql, _)| Some(sql)))?;
        let wanted = Aggregate {
            function: call.function.clone(),
            arguments,
            argument_types,
            filter,
            distinct: call.distinct,
            result_type: call.sql_type.clone(),
            ..Aggregate::count_star()
        };
        match &self.stored {
            Stored::States(states) => {
                let rule = wanted.rule()?;
                let merge = |state: &State| {
                    let (column, _) = states.iter().find(|(_, known)| known == state)?;
                    Some(merged(state.merge(&column.to_string())))
                };
                Some(rule.finalize(&rule.states.iter().map(merge).collect::<Option<Vec<_>>>()?))
            }
            Stored::Results(results) => {
                let is_wanted = |known: &Aggregate| Aggregate { sql: wanted.sql.clone(), ..known.clone() } == wanted;
                let column = results.iter().find(|(_, known)| is_wanted(known))?.0.to_string();
                match wanted.rule().as_ref().and_then(|rule| rule.as_own_state()) {
                    Some(state) => Some(merged(state.merge(&column))),
                    None if found.is_one_to_one && EXACT.contains(&call.function.as_str()) => {
                        Some(merged(format!("first({column})")))
                    }
                    None => None,
                }
            }
        }
    }
}
