//! `UNION`, `INTERSECT` and `EXCEPT`, all as `UNION ALL` and counting.

use super::scope::{Scope, same};
use super::select::{order_by, sort_keys};
use super::{Binder, Bound, Relation, unsupported};
use crate::derived::query::aggregate::Aggregate;
use crate::derived::query::plan::{Column, NodeId, Op};
use crate::derived::query::syntax::{self, Json, Tree};

/// The queries that `node` combines. DuckDB resolves the types of consecutive unions of one kind together, though its
/// tree may nest them.
fn branches<'a>(node: &'a Json, found: &mut Vec<&'a Json>) {
    for side in node.items("children").iter().chain([&node["left"], &node["right"]]).filter(|side| !side.is_null()) {
        let is_alike = node.text("setop_type").starts_with("UNION")
            && ["setop_type", "setop_all"].iter().all(|member| side[member] == node[member]);
        if is_alike && side.items("modifiers").is_empty() && side["cte_map"].items("map").is_empty() {
            branches(side, found);
        } else {
            found.push(side);
        }
    }
}

/// The names of the result, and each branch's expressions for them.
fn line_up(relations: &[Relation], by_name: bool) -> Bound<(Vec<String>, Vec<Vec<String>>)> {
    if !by_name {
        let names = relations.first().map(|first| first.names.clone()).unwrap_or_default();
        return Ok((names, relations.iter().map(|r| r.columns.iter().map(Column::to_string).collect()).collect()));
    }
    let mut names: Vec<String> = Vec::new();
    for name in relations.iter().flat_map(|relation| &relation.names) {
        if name.is_empty() {
            return unsupported("it has UNION BY NAME of an expression without an alias");
        }
        if !names.iter().any(|known| same(known, name)) {
            names.push(name.clone());
        }
    }
    let value = |relation: &Relation, name: &String| {
        let found = relation.names.iter().zip(&relation.columns).find(|(own, _)| same(own, name));
        found.map_or("NULL".into(), |(_, column)| column.to_string())
    };
    let rows = relations.iter().map(|relation| names.iter().map(|name| value(relation, name)).collect()).collect();
    Ok((names, rows))
}

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, node: &Json, outer: Option<&Scope>) -> Bound<Relation> {
        let (kind, keeps_duplicates) = (node.text("setop_type"), node.flag("setop_all"));
        let (mut queries, mut relations) = (Vec::new(), Vec::new());
        branches(node, &mut queries);
        for query in queries {
            let relation = self.query(query, outer)?;
            relations.push(self.nested(relation)?);
        }
        let (names, mut rows) = line_up(&relations, kind.ends_with("NAME"))?;
        let (untyped, columns) = self.union_all(&relations, rows.clone())?;
        let types = self.types(&columns.iter().map(Column::to_string).collect::<Vec<_>>(), untyped, outer)?;
        let counts_sides = !kind.starts_with("UNION");
        for (side, row) in rows.iter_mut().enumerate() {
            row.iter_mut().zip(&types).for_each(|(value, sql_type)| *value = format!("CAST({value} AS {sql_type})"));
            row.extend(counts_sides.then(|| (side == 0).to_string()));
        }
        let (mut result, mut columns) = self.union_all(&relations, rows)?;
        if let Some(is_left) = columns.pop_if(|_| counts_sides) {
            result = self.compare_sides(result, &columns, is_left, kind == "EXCEPT", keeps_duplicates)?;
        } else if !keeps_duplicates {
            result = self.distinct(result)?;
        }

        let order = sort_keys(node, names.len(), |expression| {
            let named = || match expression.texts("column_names").as_slice() {
                [name] => names.iter().position(|own| same(own, name)),
                _ => None,
            };
            syntax::position(expression)
                .or_else(named)
                .map_or_else(|| unsupported("it sorts a union by an expression"), Ok)
        })?;
        self.limit(node, Relation { node: result, order: order_by(&order, &columns), columns, names })
    }

    fn union_all(&mut self, relations: &[Relation], rows: Vec<Vec<String>>) -> Bound<(NodeId, Vec<Column>)> {
        let columns: Vec<_> = rows.first().into_iter().flatten().map(|_| self.plan.column()).collect();
        let inputs = relations.iter().zip(rows).map(|(relation, row)| Ok(self.project(relation.node, row)?.0));
        let inputs = inputs.collect::<Bound<_>>()?;
        Ok((self.add(Op::UnionAll { inputs, columns: columns.clone() })?, columns))
    }

    fn compare_sides(
        &mut self,
        input: NodeId,
        keys: &[Column],
        is_left: Column,
        except: bool,
        all: bool,
    ) -> Bound<NodeId> {
        let (left, right) = (self.plan.column(), self.plan.column());
        let count = |filter: String| Aggregate {
            sql: format!("count(*) FILTER (WHERE {filter})"),
            filter: Some(filter),
            ..Aggregate::count_star()
        };
        let aggregates = vec![(left, count(is_left.to_string())), (right, count(format!("NOT {is_left}")))];
        let counted = self.add(Op::Aggregate { input, keys: keys.to_vec(), aggregates })?;
        if all {
            let copies = if except { format!("{left} - {right}") } else { format!("least({left}, {right})") };
            return Ok(self.compute(counted, true, vec![format!("unnest(range({copies}))")])?.0);
        }
        self.filter(counted, vec![format!("{left} > 0"), format!("{right} {} 0", if except { "=" } else { ">" })])
    }
}
