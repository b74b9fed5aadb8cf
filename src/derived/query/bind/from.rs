//! `FROM` clauses.

use super::expression::{Names, has_subquery};
use super::scope::{Scope, ScopeColumn, same};
use super::{Binder, Bound, Relation, unsupported};
use crate::derived::query::plan::{Item, Link, NodeId, Op, joined, list};
use crate::derived::query::syntax::{Json, Tree, conjuncts, operator, reference};
use crate::engine::sql::quote;

/// Tables under inner joins. They stay one flat list, so that DuckDB is free to order each term of their delta.
#[derive(Clone)]
pub struct Joined {
    pub inputs: Vec<NodeId>,
    pub conditions: Vec<String>,
    pub entries: Vec<ScopeColumn>,
}

impl Joined {
    pub fn of(node: NodeId, entries: Vec<ScopeColumn>) -> Self {
        Self { inputs: vec![node], conditions: Vec::new(), entries }
    }
}

impl Binder<'_> {
    pub(super) fn seal(&mut self, from: &Joined) -> Bound<NodeId> {
        if let ([only], []) = (from.inputs.as_slice(), from.conditions.as_slice()) {
            return Ok(*only);
        }
        let (inputs, conditions) = (from.inputs.clone(), from.conditions.clone());
        self.add(Op::Select { inputs, conditions, keep: true, items: Vec::new() })
    }

    pub(super) fn scope<'a>(&mut self, from: &Joined, outer: Option<&'a Scope<'a>>) -> Bound<Scope<'a>> {
        Ok(Scope { entries: from.entries.clone(), node: self.seal(from)?, outer })
    }

    /// Keeps the rows that meet a resolved condition.
    pub(super) fn restrict(&mut self, from: &mut Joined, condition: Json) -> Bound<()> {
        let (nested, plain): (Vec<_>, Vec<_>) = conjuncts(condition).into_iter().partition(has_subquery);
        for condition in plain {
            let sql = self.print(&condition)?;
            self.note_clock_bound(&condition, &sql)?;
            from.conditions.push(sql);
        }
        for condition in nested {
            let mut node = self.seal(from)?;
            from.conditions = vec![self.lower(&condition, &mut node)?];
            from.inputs = vec![node];
        }
        Ok(())
    }

    /// The single row of a query without `FROM`.
    pub(super) fn no_table(&mut self) -> Bound<Joined> {
        let column = self.plan.column();
        let node = self.add(Op::Constant { sql: format!("SELECT true AS {column}"), columns: vec![column] })?;
        Ok(Joined::of(node, Vec::new()))
    }

    pub(super) fn table_reference(&mut self, table: &Json, outer: Option<&Scope>) -> Bound<Joined> {
        let (mut relation, own_name) = match table.text("type") {
            "EMPTY" => return self.no_table(),
            "JOIN" => return self.join(table, outer),
            "BASE_TABLE" => self.named_table(table)?,
            "SUBQUERY" => (self.subquery(&table["subquery"], outer)?, Vec::new()),
            "EXPRESSION_LIST" | "TABLE_FUNCTION" => {
                (self.constant(table, outer)?, vec![table["function"].text("function_name").to_owned()])
            }
            other => return unsupported(format!("it uses {other}")),
        };
        relation.rename(table.texts("column_name_alias"));
        self.spellings.extend(relation.names.iter().cloned());
        let is_named_by_alias = table.has("function")
            && table.items("column_name_alias").is_empty()
            && relation.names == [table.text("alias")];
        let former_name = own_name.first().filter(|_| is_named_by_alias).cloned();
        let table = if table.has("alias") { vec![table.text("alias").to_owned()] } else { own_name };
        let entry = |(name, column)| ScopeColumn {
            table: table.clone(),
            name,
            former_name: former_name.clone(),
            value: reference(column),
            merged: false,
        };
        Ok(Joined::of(relation.node, relation.names.into_iter().zip(relation.columns).map(entry).collect()))
    }

    fn named_table(&mut self, table: &Json) -> Bound<(Relation, Vec<String>)> {
        let (schema, name) = (table.text("schema_name"), table.text("table_name"));
        if table.has("at_clause") {
            return unsupported(format!("it reads {name} with an AT clause (time travel)"));
        }
        if schema.is_empty()
            && let Some((_, cte)) = self.ctes.iter().rfind(|(cte, _)| same(cte, name))
        {
            return Ok((self.copy(cte.clone())?, vec![name.to_owned()]));
        }
        let full_name = vec![self.lake.to_owned(), schema.to_owned(), name.to_owned()];
        if let Some(sql) = self.dependencies.view_query(schema, name) {
            let (tree, ctes) = (self.parse(sql)?, std::mem::take(&mut self.ctes));
            let relation = self.query(&tree, None)?;
            self.ctes = ctes;
            return Ok((self.nested(relation)?, full_name));
        }
        let Some((source, found)) = self.dependencies.source(schema, name) else {
            return unsupported(format!("it reads {name}, which is outside the lake"));
        };
        let names: Vec<_> =
            found.table.columns.iter().filter(|field| !field.hidden).map(|field| field.name.clone()).collect();
        let columns: Vec<_> = names.iter().map(|_| self.plan.column()).collect();
        let scanned = columns.iter().zip(&names).map(|(&column, name)| (column, quote(name))).collect();
        let node = self.add(Op::Scan { source, columns: scanned })?;
        Ok((Relation { node, columns, names, order: None }, full_name))
    }

    /// `VALUES`, or a table function whose arguments determine its rows.
    fn constant(&mut self, table: &Json, outer: Option<&Scope>) -> Bound<Relation> {
        let nothing = self.no_table()?;
        let scope = self.scope(&nothing, outer)?;
        let mut print = |expression: &Json| {
            if has_subquery(expression) {
                return unsupported("it has a subquery in VALUES or in the arguments of a table function");
            }
            let resolved = self.resolve(expression, Names::new(&scope, &[]))?;
            self.print(&resolved)
        };
        let rows = if table.has("function") {
            let numbered = if table.text("with_ordinality") == "WITH_ORDINALITY" { " WITH ORDINALITY" } else { "" };
            print(&table["function"])? + numbered
        } else {
            let mut rows = Vec::new();
            for row in table.items("values").iter().filter_map(Json::as_array) {
                rows.push(format!("({})", list(row.iter().map(&mut print).collect::<Bound<Vec<_>>>()?)));
            }
            format!("(VALUES {})", list(rows))
        };
        let is_aliased = table.has("function") && table.has("alias");
        let alias = if is_aliased { format!(" AS {}", quote(table.text("alias"))) } else { String::new() };
        let unnamed = self.add(Op::Constant { sql: format!("SELECT * FROM {rows}{alias}"), columns: Vec::new() })?;
        let enclosing =
            std::iter::successors(outer, |scope| scope.outer).filter(|_| !self.plan[unnamed].outer.is_empty());
        let skipped: usize = enclosing.map(|scope| self.plan.columns(scope.node).len()).sum();
        let described = self.describe(&["*".into()], unnamed, outer)?;
        let names: Vec<_> = described.into_iter().skip(skipped).map(|column| column.name).collect();
        let columns: Vec<_> = names.iter().map(|_| self.plan.column()).collect();
        let sql = format!("SELECT * FROM {rows} AS made({})", list(&columns));
        Ok(Relation { node: self.add(Op::Constant { sql, columns: columns.clone() })?, columns, names, order: None })
    }

    fn join(&mut self, join: &Json, outer: Option<&Scope>) -> Bound<Joined> {
        if !matches!(join.text("ref_type"), "REGULAR" | "NATURAL" | "CROSS") {
            return unsupported(format!("it uses a join of type {}", join.text("ref_type")));
        }
        let left = self.table_reference(&join["left"], outer)?;
        let left_scope = self.scope(&left, outer)?;
        let right = self.table_reference(&join["right"], Some(&left_scope))?;
        let (left_node, right_node) = (left_scope.node, self.seal(&right)?);
        let left_columns = self.plan.columns(left_node);
        let reads_left =
            |plan: &super::Plan, node: NodeId| left_columns.iter().any(|column| plan[node].outer.contains(column));
        let is_lateral = reads_left(&self.plan, right_node);

        let kind = join.text("join_type");
        let (entries, mut conditions) = self.merge_using(join, left.entries.clone(), right.entries.clone())?;
        let is_constant = |&node: &NodeId| matches!(self.plan[node].op, Op::Constant { .. });
        let mut both = if right.inputs.iter().all(|node| is_constant(node) || !reads_left(&self.plan, *node)) {
            let (inputs, conditions) =
                ([left.inputs, right.inputs].concat(), [left.conditions, right.conditions].concat());
            Joined { inputs, conditions, entries }
        } else {
            Joined::of(self.add(Op::Link { left: left_node, right: right_node, link: Link::Lateral })?, entries)
        };
        let mut condition = None;
        if join.has("condition") {
            let scope = self.scope(&both, outer)?;
            condition = Some(self.resolve(&join["condition"], Names::new(&scope, &[]))?);
        }
        if kind == "INNER" {
            both.conditions.append(&mut conditions);
            condition.into_iter().try_for_each(|condition| self.restrict(&mut both, condition))?;
            return Ok(both);
        }

        if let Some(condition) = condition {
            if has_subquery(&condition) {
                return unsupported("it has a subquery in the condition of an outer, semi or anti join");
            }
            conditions.push(self.print(&condition)?);
        }
        let on = if conditions.is_empty() { "true".into() } else { joined(conditions, " AND ") };
        let (left, right, link) = match kind {
            "LEFT" => (left_node, right_node, Link::Left(on)),
            "RIGHT" if !is_lateral => (right_node, left_node, Link::Left(on)),
            "SEMI" => (left_node, right_node, Link::Semi(on)),
            "ANTI" => (left_node, right_node, Link::Anti(on)),
            "FULL" | "OUTER" => (left_node, right_node, Link::Full(on)),
            _ => return unsupported(format!("it uses a lateral join of type {kind}")),
        };
        let node = self.add(Op::Link { left, right, link })?;
        if matches!(kind, "FULL" | "OUTER") && (is_lateral || !self.plan[node].outer.is_empty()) {
            return unsupported("it has a correlated full join");
        }
        Ok(Joined::of(node, if matches!(kind, "SEMI" | "ANTI") { left_scope.entries } else { both.entries }))
    }

    /// The columns of both sides, and the conditions that `USING` or `NATURAL` stand for.
    fn merge_using(
        &mut self,
        join: &Json,
        mut left: Vec<ScopeColumn>,
        mut right: Vec<ScopeColumn>,
    ) -> Bound<(Vec<ScopeColumn>, Vec<String>)> {
        let find = |entries: &[ScopeColumn], name: &str| -> Vec<usize> {
            (0..entries.len()).filter(|&at| !entries[at].merged && same(&entries[at].name, name)).collect()
        };
        let mut shared = join.texts("using_columns");
        if join.text("ref_type") == "NATURAL" {
            let names = left.iter().filter(|entry| !entry.merged).map(|entry| entry.name.clone());
            shared = names.filter(|name| !find(&right, name).is_empty()).collect();
        }
        let mut conditions = Vec::new();
        for name in shared {
            let (&[in_left], &[in_right], false) = (&find(&left, &name)[..], &find(&right, &name)[..], name.is_empty())
            else {
                return unsupported("it joins on a name that does not match exactly one column on each side");
            };
            let (a, b) = (left[in_left].value.clone(), right[in_right].value.clone());
            conditions.push(format!("({} = {})", self.print(&a)?, self.print(&b)?));
            let value = match join.text("join_type") {
                "RIGHT" => b,
                "FULL" | "OUTER" => operator("OPERATOR_COALESCE", vec![a, b]),
                _ => a,
            };
            (left[in_left].merged, right[in_right].merged) = (true, true);
            left.insert(in_left, ScopeColumn { table: Vec::new(), name, former_name: None, value, merged: false });
        }
        Ok(([left, right].concat(), conditions))
    }

    /// Computes `items` over `input`, in the same operator if that is a join or filter.
    pub(super) fn finish(&mut self, input: NodeId, items: Vec<Item>) -> Bound<NodeId> {
        let (inputs, conditions) = match &self.plan[input].op {
            Op::Select { inputs, conditions, keep: true, items } if items.is_empty() => {
                (inputs.clone(), conditions.clone())
            }
            _ => (vec![input], Vec::new()),
        };
        self.add(Op::Select { inputs, conditions, keep: false, items })
    }
}
