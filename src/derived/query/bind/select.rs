//! One `SELECT`, clause by clause in the order in which they take effect.

use serde_json::json;

use super::expression::{Names, has_subquery};
use super::scope::{Scope, same};
use super::{Binder, Bound, Relation, unsupported};
use crate::derived::query::aggregate::ignores_order;
use crate::derived::query::plan::{Column, Item, NodeId, Op, list};
use crate::derived::query::syntax::{self, Json, Tree, conjuncts, reference};

/// The resolved expressions that are evaluated after grouping.
#[derive(Default)]
pub struct Clauses {
    /// The select list, followed by the extra expressions that `ORDER BY` and `DISTINCT ON` need.
    pub items: Vec<Json>,
    pub having: Option<Json>,
    pub qualify: Option<Json>,
}

impl Clauses {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Json> {
        self.items.iter_mut().chain(&mut self.having).chain(&mut self.qualify)
    }

    fn position_of(&mut self, expression: Json) -> usize {
        self.items.iter().position(|item| *item == expression).unwrap_or_else(|| {
            self.items.push(expression);
            self.items.len() - 1
        })
    }
}

/// The names of a select list.
#[derive(Default)]
struct Labels {
    names: Vec<String>,
    aliases: Vec<(String, Json)>,
}

/// The position of an item, and how it is sorted.
pub type SortKey = (usize, String);

pub fn modifier<'a>(node: &'a Json, kind: &str) -> Option<&'a Json> {
    node.items("modifiers").iter().find(|modifier| modifier.text("type") == kind)
}

/// The `ORDER BY` of a query with `width` columns. `position` finds the item for an expression.
pub fn sort_keys(node: &Json, width: usize, mut position: impl FnMut(&Json) -> Bound<usize>) -> Bound<Vec<SortKey>> {
    let mut keys = Vec::new();
    for order in modifier(node, "ORDER_MODIFIER").map_or(&[][..], |modifier| modifier.items("orders")) {
        let words = ["type", "null_order"].map(|member| match order.text(member) {
            "ASCENDING" | "ASC" => " ASC",
            "DESCENDING" | "DESC" => " DESC",
            "NULLS_FIRST" | "NULLS FIRST" => " NULLS FIRST",
            "NULLS_LAST" | "NULLS LAST" => " NULLS LAST",
            _ => "",
        });
        let expression = &order["expression"];
        let is_plain = |star: &Json| !star.has("expr") && star.items("exclude_list").is_empty() && star.flag("columns");
        if expression.is("STAR") && is_plain(expression) {
            keys.extend((0..width).map(|position| (position, words.concat())));
        } else {
            keys.push((position(expression)?, words.concat()));
        }
    }
    Ok(keys)
}

pub fn order_by(keys: &[SortKey], columns: &[Column]) -> Option<String> {
    let terms = keys.iter().filter_map(|(position, words)| Some(format!("{}{words}", columns.get(*position)?)));
    Some(list(terms)).filter(|terms| !terms.is_empty()).map(|terms| format!("ORDER BY {terms}"))
}

impl Binder<'_> {
    pub(super) fn select(&mut self, node: &Json, outer: Option<&Scope>) -> Bound<Relation> {
        let mut from = self.table_reference(&node["from_table"], outer)?;
        let scope = self.scope(&from, outer)?;
        let (mut clauses, labels) = self.select_list(node, &scope)?;
        let names = Names::new(&scope, &labels.aliases);
        let width = clauses.items.len();

        if node.has("where_clause") {
            let condition = self.resolve(&node["where_clause"], names)?;
            self.restrict(&mut from, condition)?;
        }
        let keys = self.grouping_keys(node, &clauses.items, names)?;
        if node.has("having") {
            clauses.having = Some(self.resolve(&node["having"], names.for_having(&keys))?);
        }
        if node.has("qualify") {
            clauses.qualify = Some(self.resolve(&node["qualify"], names)?);
        }
        let mut position = |expression: &Json| self.sort_item(expression, &mut clauses, &labels, names);
        let order = sort_keys(node, width, &mut position)?;
        let distinct = modifier(node, "DISTINCT_MODIFIER").map(|distinct| distinct.items("distinct_on_targets"));
        let distinct_on = distinct.unwrap_or_default().iter().map(position).collect::<Bound<Vec<_>>>()?;

        let mut input = self.seal(&from)?;
        input = self.group(node, input, keys, &mut clauses, outer)?;
        input = self.filter_by(input, clauses.having.take())?;
        input = self.windows(input, &mut clauses)?;
        input = self.filter_by(input, clauses.qualify.take())?;

        let (items, names) = self.items(&mut input, &clauses.items, labels.names, outer)?;
        let all: Vec<_> = items.iter().flat_map(|item| item.columns.clone()).collect();
        if all.len() != items.len() && (!order.is_empty() || !distinct_on.is_empty()) {
            return unsupported("it sorts a select list in which a struct is unnested");
        }
        let columns = all.iter().copied().take(names.len()).collect();
        let mut relation = Relation { node: self.finish(input, items)?, columns, names, order: order_by(&order, &all) };
        if !distinct_on.is_empty() {
            self.keep_first(&mut relation, distinct_on.iter().filter_map(|&at| all.get(at).copied()).collect())?;
        } else if distinct.is_some() {
            if all.len() > relation.columns.len() {
                return unsupported(
                    "it has SELECT DISTINCT with an ORDER BY expression that is not in the select list",
                );
            }
            relation.node = self.distinct(relation.node)?;
        }
        self.limit(node, relation)
    }

    fn select_list(&mut self, node: &Json, scope: &Scope) -> Bound<(Clauses, Labels)> {
        let (mut clauses, mut labels) = (Clauses::default(), Labels::default());
        for item in node.items("select_list") {
            let names = Names::new(scope, &labels.aliases);
            let expanded = if item.is("STAR") {
                self.star(item, names)?
            } else {
                let own_name = item.texts("column_names").pop().unwrap_or_default();
                let name = if item.has("alias") { item.text("alias").to_owned() } else { own_name };
                vec![(name, item.has("alias"), self.resolve(item, names)?)]
            };
            for (name, is_alias, value) in expanded {
                labels.aliases.extend(is_alias.then(|| (name.clone(), value.clone())));
                labels.names.push(name);
                clauses.items.push(value);
            }
        }
        Ok((clauses, labels))
    }

    /// Each column's name, whether that is an alias, and its value.
    fn star(&mut self, star: &Json, names: Names) -> Bound<Vec<(String, bool, Json)>> {
        if star.flag("columns") || star.has("expr") || star.has("alias") {
            return unsupported("it uses COLUMNS or * inside an expression");
        }
        let table: Vec<_> = Some(star.text("relation_name").to_owned()).into_iter().filter(|t| !t.is_empty()).collect();
        let entries: Vec<_> = names.scope.entries.iter().filter(|entry| entry.belongs_to(&table)).collect();
        if entries.is_empty() {
            return unsupported("it expands a struct with *");
        }
        let is_qualified = |rule: &Json| !rule["key"].text("table").is_empty();
        if !star.items("qualified_exclude_list").is_empty() || star.items("rename_list").iter().any(is_qualified) {
            return unsupported("it has a qualified name in EXCLUDE or RENAME");
        }
        let mut changed = star.texts("exclude_list");
        changed.extend(star.items("replace_list").iter().map(|rule| rule.text("key").to_owned()));
        changed.extend(star.items("rename_list").iter().map(|rule| rule["key"].text("column").to_owned()));
        if changed.iter().any(|name| entries.iter().filter(|entry| same(&entry.name, name)).count() != 1) {
            return unsupported("it excludes, replaces or renames a name that does not match exactly one column");
        }
        let mut columns = Vec::new();
        for entry in entries {
            let is_it = |name: &str| same(name, &entry.name);
            if let Some(rule) = star.items("replace_list").iter().find(|rule| is_it(rule.text("key"))) {
                columns.push((entry.name.clone(), true, self.resolve(&rule["value"], names)?));
            } else if let Some(rule) = star.items("rename_list").iter().find(|rule| is_it(rule["key"].text("column"))) {
                columns.push((rule.text("value").to_owned(), true, entry.value.clone()));
            } else if !star.texts("exclude_list").iter().any(|name| is_it(name)) {
                columns.push((entry.name.clone(), false, entry.value.clone()));
            }
        }
        Ok(columns)
    }

    /// The item that an expression of `ORDER BY` or `DISTINCT ON` stands for. There, an unqualified name resolves to an
    /// alias first.
    fn sort_item(&mut self, expression: &Json, clauses: &mut Clauses, labels: &Labels, names: Names) -> Bound<usize> {
        if let Some(position) = syntax::position(expression) {
            return Ok(position);
        }
        if let [name] = expression.texts("column_names").as_slice() {
            if let Some(value) = names.alias(name)? {
                return Ok(clauses.position_of(value));
            }
            if let Some(position) = labels.names.iter().position(|label| same(label, name)) {
                let column = self.resolve(expression, names).ok();
                if column.is_some_and(|column| clauses.items.get(position) != Some(&column)) {
                    return unsupported(format!("more than one of its columns is named {name}"));
                }
                return Ok(position);
            }
        }
        Ok(clauses.position_of(self.resolve(expression, names)?))
    }

    fn filter_by(&mut self, mut input: NodeId, condition: Option<Json>) -> Bound<NodeId> {
        let conditions = self.lower_all(&condition.map(conjuncts).unwrap_or_default(), &mut input)?;
        self.filter(input, conditions)
    }

    /// The items to compute, and the names of the columns of the first `names.len()` of them.
    fn items(
        &mut self,
        input: &mut NodeId,
        expressions: &[Json],
        names: Vec<String>,
        outer: Option<&Scope>,
    ) -> Bound<(Vec<Item>, Vec<String>)> {
        let (mut items, mut column_names, mut names) = (Vec::new(), Vec::new(), names.into_iter());
        for expression in expressions {
            let sql = self.lower(expression, input)?;
            let mut own_names: Vec<_> = names.next().into_iter().collect();
            if matches!(expression.text("function_name"), "unnest" | "unlist") {
                let probe = self.plan.column();
                let described = self.describe(&[format!("{sql} AS {probe}")], *input, outer)?;
                if !described.iter().any(|column| column.name == probe.name()) {
                    own_names = described.into_iter().map(|column| column.name).collect();
                }
            }
            let columns: Vec<_> = (0..own_names.len().max(1)).map(|_| self.plan.column()).collect();
            self.note_origin(columns[0], expression)?;
            items.push(Item { columns, sql });
            column_names.extend(own_names);
        }
        Ok((items, column_names))
    }

    /// One operator for each way of partitioning. The last takes `QUALIFY`, so that it stores only the rows that pass.
    fn windows(&mut self, mut input: NodeId, clauses: &mut Clauses) -> Bound<NodeId> {
        let mut calls: Vec<(Json, Column)> = Vec::new();
        for expression in clauses.all() {
            self.take_windows(expression, &mut calls);
        }
        while let Some((first, _)) = calls.first() {
            let partitions = first.items("partitions").to_vec();
            let alike: Vec<_> = calls.extract_if(.., |(call, _)| call.items("partitions") == partitions).collect();
            let keys = self.key_columns(&mut input, &partitions)?;
            let mut items = Vec::new();
            for (call, column) in alike {
                let has_rows_frame = ["start", "end"].iter().any(|bound| call.text(bound).ends_with("ROWS"));
                if call.items("orders").is_empty() && (has_rows_frame || !ignores_order(call.text("function_name"))) {
                    self.follow_order(input)?;
                }
                items.push(Item::new(column, self.lower(&call, &mut input)?));
            }
            let qualify = clauses.qualify.take_if(|condition| calls.is_empty() && !has_subquery(condition));
            let qualify = qualify.map(|condition| self.print(&condition)).transpose()?;
            input = self.add(Op::Window { input, keys: without_repeats(keys), items, qualify })?;
        }
        Ok(input)
    }

    fn take_windows(&mut self, expression: &mut Json, calls: &mut Vec<(Json, Column)>) {
        if expression.is("WINDOW") {
            return self.take_call(expression, calls);
        }
        syntax::operands(expression).into_iter().for_each(|operand| self.take_windows(operand, calls));
    }

    /// Moves a call to `calls`, and leaves its column in its place.
    pub(super) fn take_call(&mut self, expression: &mut Json, calls: &mut Vec<(Json, Column)>) {
        let call = syntax::with_alias(expression.clone(), "");
        let column = calls.iter().find(|(known, _)| *known == call).map(|(_, column)| *column).unwrap_or_else(|| {
            let column = self.plan.column();
            calls.push((call, column));
            column
        });
        *expression = syntax::with_alias(reference(column), expression.text("alias"));
    }

    /// A column of `input` for each expression, which is added unless it is one already.
    pub(super) fn key_columns(&mut self, input: &mut NodeId, expressions: &[Json]) -> Bound<Vec<Column>> {
        let (own, mut keys, mut items) = (self.plan.columns(*input), Vec::new(), Vec::new());
        for expression in expressions {
            if let Some(column) = syntax::column_of(expression).filter(|column| own.contains(column)) {
                keys.push(column);
                continue;
            }
            let column = self.plan.column();
            self.note_origin(column, expression)?;
            items.push(Item::new(column, self.lower(expression, input)?));
            keys.push(column);
        }
        if !items.is_empty() {
            *input = self.add(Op::Select { inputs: vec![*input], conditions: Vec::new(), keep: true, items })?;
        }
        Ok(keys)
    }

    /// `DISTINCT ON`.
    fn keep_first(&mut self, relation: &mut Relation, keys: Vec<Column>) -> Bound<()> {
        if relation.order.is_none() {
            self.follow_order(relation.node)?;
        }
        let (rank, order) = (self.plan.column(), relation.order.as_deref().unwrap_or_default());
        let items = vec![Item::new(rank, format!("row_number() OVER (PARTITION BY {} {order})", list(&keys)))];
        let (keys, qualify) = (without_repeats(keys), Some(format!("{rank} = 1")));
        relation.node = self.add(Op::Window { input: relation.node, keys, items, qualify })?;
        Ok(())
    }

    pub(super) fn limit(&mut self, node: &Json, mut relation: Relation) -> Bound<Relation> {
        if modifier(node, "LIMIT_PERCENT_MODIFIER").is_some() {
            return unsupported("its LIMIT is a percentage");
        }
        let Some(limit) = modifier(node, "LIMIT_MODIFIER") else { return Ok(relation) };
        if syntax::contains(&json!([limit["limit"], limit["offset"]]), &|part| {
            part.is("SUBQUERY") || part.is("COLUMN_REF")
        }) {
            return unsupported("its LIMIT or OFFSET is not a constant");
        }
        if relation.order.is_none() {
            self.follow_order(relation.node)?;
        }
        let mut clauses = relation.order.clone().unwrap_or_default();
        for (member, keyword) in [("limit", "LIMIT"), ("offset", "OFFSET")] {
            if limit.has(member) {
                clauses = format!("{clauses} {keyword} {}", self.print(&limit[member])?);
            }
        }
        relation.node = self.add(Op::Limit { input: relation.node, clauses, has_offset: limit.has("offset") })?;
        Ok(relation)
    }
}

pub fn without_repeats(columns: Vec<Column>) -> Vec<Column> {
    let mut seen = std::collections::HashSet::new();
    columns.into_iter().filter(|column| seen.insert(*column)).collect()
}
