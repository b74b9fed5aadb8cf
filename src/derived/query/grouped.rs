//! A query that aggregates one table, split into its parts for callers that keep the aggregates' state themselves.

use super::bind::{Bound, Relation, Stop, bind, unsupported};
use super::functions::Functions;
use super::plan::{NodeId, Op, Plan, joined, list, substitute};
use super::{Aggregate, Definition, Dependencies, Source};
use crate::engine::sql::quote;
use crate::engine::{Attached, Session};
use crate::error::Result;

/// Expressions are SQL over the source's own columns, unqualified. Queries that filter or group alike get equal text.
#[derive(Debug, Clone)]
pub struct Grouped {
    pub source: Source,
    pub filter: Option<String>,
    pub keys: Vec<String>,
    pub aggregates: Vec<Aggregate>,
    plan: Plan,
    aggregation: NodeId,
    result: Relation,
    names: Vec<String>,
}

impl Grouped {
    /// The inner error says why the query has another shape.
    pub fn analyze(
        lake: &Attached,
        session: &mut dyn Session,
        definition: &Definition,
    ) -> Result<Result<Self, String>> {
        let query = definition.sql(&lake.name);
        let names = session.describe(&query)?.into_iter().map(|column| column.name).collect();
        let functions = Functions::load(session)?;
        let dependencies = Dependencies::of(lake, session, &functions, definition)?;
        let bound = bind(session, &lake.name, &functions, &dependencies, &query);
        match bound.and_then(|(plan, result)| Self::of(plan, result, names, &dependencies)) {
            Ok(grouped) => Ok(Ok(grouped)),
            Err(Stop::Unsupported(reason)) => Ok(Err(reason)),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn of(plan: Plan, result: Relation, names: Vec<String>, dependencies: &Dependencies) -> Bound<Self> {
        let other_shape = || unsupported("it is not a single aggregation over a single table");
        let nodes = plan.below(result.node);
        let first = nodes.iter().find_map(|&id| match &plan[id].op {
            Op::Aggregate { input, keys, aggregates } if plan[id].stored => Some((id, *input, keys, aggregates)),
            _ => None,
        });
        let Some((aggregation, input, keys, aggregates)) = first else { return other_shape() };
        let mut conditions = Vec::new();
        let Op::Scan { source, columns } = &plan[plan.inline(input, &mut [], Some(&mut conditions))].op else {
            return other_shape();
        };
        if names.len() != result.columns.len() || reads_table_beside(&plan, result.node, aggregation) {
            return other_shape();
        }
        let named =
            |sql: &str| substitute(sql, |c| columns.iter().find(|(own, _)| *own == c).map(|(_, name)| name.clone()));
        let over_source = |sql: &String| {
            let mut expressions = [sql.clone()];
            plan.inline(input, &mut expressions, Some(&mut Vec::new()));
            named(&expressions[0])
        };
        let mut conditions: Vec<_> = conditions.iter().map(|sql| format!("({})", named(sql))).collect();
        conditions.sort();
        let call_over_source = |call: &Aggregate| Aggregate {
            arguments: call.arguments.iter().map(over_source).collect(),
            filter: call.filter.as_ref().map(over_source),
            sql: over_source(&call.sql),
            ..call.clone()
        };
        Ok(Self {
            source: dependencies.sources[*source].clone(),
            filter: (!conditions.is_empty()).then(|| joined(conditions, " AND ")),
            keys: keys.iter().map(|key| over_source(&key.to_string())).collect(),
            aggregates: aggregates.iter().map(|(_, call)| call_over_source(call)).collect(),
            plan: plan.clone(),
            aggregation,
            result,
            names,
        })
    }

    /// The whole query, given a query that has the keys and then the aggregates' values as its columns.
    pub fn finish(&self, groups: &str) -> String {
        let given = |id| {
            (id == self.aggregation)
                .then(|| format!("SELECT * FROM ({groups}) AS groups({})", list(self.plan.columns(id))))
        };
        let columns =
            self.result.columns.iter().zip(&self.names).map(|(column, name)| format!("{column} AS {}", quote(name)));
        let rows = self.plan.sql(self.result.node, &|_| String::new(), &given);
        format!("SELECT {} FROM ({rows}) {}", list(columns), self.result.order.as_deref().unwrap_or_default())
    }
}

fn reads_table_beside(plan: &Plan, id: NodeId, aggregation: NodeId) -> bool {
    let op = &plan[id].op;
    id != aggregation
        && (matches!(op, Op::Scan { .. })
            || op.inputs().into_iter().any(|input| reads_table_beside(plan, input, aggregation)))
}
