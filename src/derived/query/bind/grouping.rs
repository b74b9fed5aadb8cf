//! `GROUP BY`, grouping sets and `DISTINCT`.

use super::expression::{Names, has_subquery};
use super::scope::Scope;
use super::select::{Clauses, without_repeats};
use super::{Binder, Bound, unsupported};
use crate::derived::query::aggregate::{Aggregate, ignores_order};
use crate::derived::query::plan::{Column, Item, NodeId, Op, columns_in, joined, list};
use crate::derived::query::syntax::{self, Json, Tree, column_of, reference, with_alias};

const GROUPING: &str = "GROUPING_FUNCTION";

/// What the clauses after `GROUP BY` read from the grouping.
struct Uses<'a> {
    keys: &'a [Json],
    key_columns: &'a [Column],
    calls: Vec<(Json, Column)>,
    /// Calls of `GROUPING`.
    masks: Vec<(Json, Column)>,
}

impl Binder<'_> {
    pub(super) fn grouping_keys(&mut self, node: &Json, items: &[Json], names: Names) -> Bound<Vec<Json>> {
        if node.text("aggregate_handling") == "FORCE_AGGREGATES" {
            let own = self.plan.columns(names.scope.node);
            let reads_column =
                |item: &Json| syntax::contains(item, &|part| column_of(part).is_some_and(|c| own.contains(&c)));
            let plain = || items.iter().filter(|item| !self.has_aggregate(item));
            if plain().any(|item| has_subquery(item) || syntax::contains(item, &|part| part.is("WINDOW"))) {
                return unsupported("it has GROUP BY ALL with a subquery or a window function");
            }
            return Ok(plain().filter(|item| reads_column(item)).cloned().collect());
        }
        let mut keys = Vec::new();
        for key in node.items("group_expressions") {
            keys.push(match syntax::position(key).filter(|_| key.is("CONSTANT")).and_then(|at| items.get(at)) {
                Some(item) => item.clone(),
                None => self.resolve(key, names)?,
            });
        }
        Ok(keys)
    }

    /// Aggregates `input` if the query does, and rewrites `clauses` over the result.
    pub(super) fn group(
        &mut self,
        node: &Json,
        mut input: NodeId,
        keys: Vec<Json>,
        clauses: &mut Clauses,
        outer: Option<&Scope>,
    ) -> Bound<NodeId> {
        let sets: Vec<Vec<usize>> = serde_json::from_value(node["group_sets"].clone()).unwrap_or_default();
        let aggregates = clauses.all().any(|expression| self.has_aggregate(expression));
        if keys.is_empty() && sets.is_empty() && !aggregates && clauses.having.is_none() {
            let is_all = node.text("aggregate_handling") == "FORCE_AGGREGATES";
            return if is_all { unsupported("it has GROUP BY ALL with nothing to group") } else { Ok(input) };
        }
        let has_masks =
            clauses.all().any(|expression| syntax::contains(expression, &|part| part.text("type") == GROUPING));
        let has_sets = sets.len() > 1 || has_masks;
        if has_sets && (sets.is_empty() || keys.iter().enumerate().any(|(at, key)| keys[..at].contains(key))) {
            return unsupported("its grouping sets write the same key in two different ways");
        }
        let inner_keys = self.key_columns(&mut input, &keys)?;
        let key_columns = if has_sets { keys.iter().map(|_| self.plan.column()).collect() } else { inner_keys.clone() };
        let mut uses = Uses { keys: &keys, key_columns: &key_columns, calls: Vec::new(), masks: Vec::new() };
        clauses.all().for_each(|expression| self.take_aggregates(expression, &mut uses));
        let mut aggregates = self.aggregates(&mut input, std::mem::take(&mut uses.calls), outer)?;
        if aggregates.is_empty() {
            aggregates.push((self.plan.column(), Aggregate::count_star()));
        }
        if has_sets {
            return self.grouping_sets(input, &sets, &inner_keys, aggregates, &uses, outer);
        }
        self.add(Op::Aggregate { input, keys: without_repeats(inner_keys), aggregates })
    }

    fn take_aggregates(&mut self, expression: &mut Json, uses: &mut Uses) {
        let bare = with_alias(expression.clone(), "");
        if let Some((_, &column)) = uses.keys.iter().zip(uses.key_columns).find(|(key, _)| **key == bare) {
            *expression = with_alias(reference(column), expression.text("alias"));
        } else if self.is_aggregate(expression) {
            self.take_call(expression, &mut uses.calls);
        } else if expression.text("type") == GROUPING {
            self.take_call(expression, &mut uses.masks);
        } else {
            syntax::operands(expression).into_iter().for_each(|operand| self.take_aggregates(operand, uses));
        }
    }

    fn aggregates(
        &mut self,
        input: &mut NodeId,
        calls: Vec<(Json, Column)>,
        outer: Option<&Scope>,
    ) -> Bound<Vec<(Column, Aggregate)>> {
        let mut aggregates = Vec::new();
        for (mut call, column) in calls {
            self.link_subqueries(&mut call, input)?;
            let aggregate = Aggregate {
                function: call.text("function_name").to_owned(),
                arguments: self.lower_all(call.items("children"), input)?,
                filter: call.has("filter").then(|| self.print(&call["filter"])).transpose()?,
                distinct: call.flag("distinct"),
                ordered: !call["order_bys"].items("orders").is_empty(),
                sql: self.print(&call)?,
                ..Aggregate::count_star()
            };
            let (read, own) = (columns_in(&aggregate.sql), self.plan.columns(*input));
            if !read.is_empty() && !read.iter().any(|column| own.contains(column)) {
                return unsupported("a subquery aggregates the rows of its outer query");
            }
            aggregates.push((column, aggregate));
        }
        let arguments: Vec<_> = aggregates.iter().flat_map(|(_, call)| call.arguments.clone()).collect();
        let results: Vec<_> = aggregates.iter().map(|(_, call)| call.sql.clone()).collect();
        let mut argument_types = self.types(&arguments, *input, outer)?.into_iter();
        for ((_, call), result_type) in aggregates.iter_mut().zip(self.types(&results, *input, outer)?) {
            call.argument_types = argument_types.by_ref().take(call.arguments.len()).collect();
            call.result_type = result_type;
            if !call.ordered && !ignores_order(&call.function) {
                self.follow_order(*input)?;
            }
        }
        Ok(aggregates)
    }

    /// Each row is repeated for every set, with the set's number and NULL for the keys outside it, and then grouped as
    /// usual. An empty set is an aggregation of its own, because it gives a row even when there is no input.
    fn grouping_sets(
        &mut self,
        input: NodeId,
        sets: &[Vec<usize>],
        keys: &[Column],
        aggregates: Vec<(Column, Aggregate)>,
        uses: &Uses,
        outer: Option<&Scope>,
    ) -> Bound<NodeId> {
        let numbers =
            |test: &dyn Fn(&Vec<usize>) -> bool| (0..sets.len()).filter(|&at| test(&sets[at])).collect::<Vec<_>>();
        let fresh = |plan: &mut super::Plan| {
            aggregates.iter().map(|(_, call)| (plan.column(), call.clone())).collect::<Vec<_>>()
        };
        let mut inputs = Vec::new();

        let keyed = numbers(&|set| !set.is_empty());
        if !keyed.is_empty() {
            let number = self.plan.column();
            let sql = format!("SELECT unnest([{}]) AS {number}", list(keyed));
            let repeats = self.add(Op::Constant { sql, columns: vec![number] })?;
            let (mut grouped, mut items) = (vec![number], Vec::new());
            for (at, key) in keys.iter().enumerate() {
                let (column, within) = (self.plan.column(), list(numbers(&|set| set.contains(&at))));
                items.push(Item::new(column, format!("CASE WHEN {number} IN ({within}) THEN {key} END")));
                grouped.push(column);
            }
            let input =
                self.add(Op::Select { inputs: vec![input, repeats], conditions: Vec::new(), keep: true, items })?;
            let aggregates = fresh(&mut self.plan);
            inputs.push(self.add(Op::Aggregate { input, keys: grouped, aggregates })?);
        }
        for number in numbers(&Vec::is_empty) {
            let key_types = self.types(&keys.iter().map(Column::to_string).collect::<Vec<_>>(), input, outer)?;
            let aggregates = fresh(&mut self.plan);
            let values = std::iter::once(number.to_string())
                .chain(key_types.iter().map(|sql_type| format!("CAST(NULL AS {sql_type})")))
                .chain(aggregates.iter().map(|(column, _)| column.to_string()))
                .collect();
            let total = self.add(Op::Aggregate { input, keys: Vec::new(), aggregates })?;
            inputs.push(self.project(total, values)?.0);
        }

        let number = self.plan.column();
        let columns = [&number].into_iter().chain(uses.key_columns).chain(aggregates.iter().map(|(column, _)| column));
        let all = self.add(Op::UnionAll { inputs, columns: columns.copied().collect() })?;
        let mut items = Vec::new();
        for (call, column) in &uses.masks {
            let asked = call.items("children").iter().map(|asked| uses.keys.iter().position(|key| key == asked));
            let Some(asked) = asked.collect::<Option<Vec<_>>>() else {
                return unsupported("an argument of GROUPING is not a grouping key");
            };
            let mask =
                |set: &Vec<usize>| asked.iter().fold(0_u64, |mask, key| mask << 1 | u64::from(!set.contains(key)));
            let cases = sets.iter().enumerate().map(|(at, set)| format!("WHEN {at} THEN {}", mask(set)));
            items.push(Item::new(*column, format!("CAST(CASE {number} {} END AS BIGINT)", joined(cases, " "))));
        }
        self.add(Op::Select { inputs: vec![all], conditions: Vec::new(), keep: true, items })
    }

    pub(super) fn distinct(&mut self, input: NodeId) -> Bound<NodeId> {
        let aggregates = vec![(self.plan.column(), Aggregate::count_star())];
        self.add(Op::Aggregate { input, keys: self.plan.columns(input), aggregates })
    }
}
