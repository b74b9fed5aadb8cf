//! How each operator whose rows are stored is brought up to date. Rows that stay the same are never written.

use super::aggregate::{Parts, State};
use super::delta::{Delta, Refresh, SIGN, signed};
use super::layout::Store;
use super::plan::{Column, MARK, NodeId, Op, grouped, joined, list, union_all};
use crate::engine::sql::ROW_ID;

/// Names for columns that exist only inside a program.
const WEIGHT: &str = "\"hog$weight\"";
const FOUND: &str = "\"hog$found\"";
const LOST: &str = "\"hog$lost\"";

/// The rows of a stored operator that are replaced: all whose keys are among `touched`.
#[derive(Debug, Clone)]
pub struct Revision {
    keys: Vec<Column>,
    touched: String,
    fresh: String,
}

impl Revision {
    pub fn applied_to(&self, stored: &str) -> String {
        let others = by_keys(stored, "ANTI", &self.keys, &self.touched);
        format!("SELECT * FROM ({others} UNION ALL {})", self.fresh)
    }

    fn signed_rows(&self, stored: &str) -> String {
        union_all([signed(&self.fresh, 1), signed(&among(stored, &self.keys, &self.touched), -1)])
    }
}

fn all_same(pairs: impl Iterator<Item = (String, String)>) -> String {
    let terms: Vec<_> = pairs.map(|(a, b)| format!("({a} IS NOT DISTINCT FROM {b})")).collect();
    if terms.is_empty() { "true".into() } else { joined(terms, " AND ") }
}

fn same_keys(keys: &[Column], a: &str, b: &str) -> String {
    all_same(keys.iter().map(|key| (format!("{a}.{key}"), format!("{b}.{key}"))))
}

fn by_keys(rows: &str, join: &str, keys: &[Column], touched: &str) -> String {
    if keys.is_empty() {
        return format!("SELECT * FROM ({rows}) WHERE {}EXISTS ({touched})", if join == "ANTI" { "NOT " } else { "" });
    }
    format!("SELECT * FROM ({rows}) AS r {join} JOIN ({touched}) AS k ON {}", same_keys(keys, "r", "k"))
}

/// The rows whose keys are touched. DuckDB reads none of `rows` if no key is.
fn among(rows: &str, keys: &[Column], touched: &str) -> String {
    by_keys(rows, "SEMI", keys, touched)
}

/// Each distinct row once, with the sum of its signs, unless that is 0.
fn net(columns: &[Column], signed_rows: &str) -> String {
    let weight = format!("CAST(sum({SIGN}) AS BIGINT) AS {WEIGHT}");
    format!("{} HAVING {WEIGHT} <> 0", grouped(columns, [weight].into_iter(), signed_rows))
}

/// Each row of `net` as often as its weight says, with its sign.
fn repeated(columns: &[Column], net: &str) -> String {
    let copies = format!("SELECT *, unnest(range(abs({WEIGHT}))) FROM ({net})");
    format!("SELECT {}, CAST(sign({WEIGHT}) AS INTEGER) AS {SIGN} FROM ({copies})", list(columns))
}

/// What becomes of a row in a MERGE.
struct Outcome<'a> {
    /// For each of the table's columns.
    values: Vec<(&'a str, String)>,
    /// The condition under which there is to be no such row.
    is_gone: Option<String>,
}

/// The states of an aggregation, and the names of their parts in the grouped delta `d`.
struct Accumulation<'a> {
    keys: &'a [Column],
    states: &'a [(Column, State)],
    delta: Delta,
}

impl Accumulation<'_> {
    fn column_of(&self, state: &State) -> Column {
        self.states.iter().find(|(_, known)| known == state).map_or(Column(0), |(column, _)| *column)
    }

    fn rows(&self) -> Column {
        self.column_of(&State::row_count())
    }

    fn removed(column: Column) -> String {
        format!("\"{MARK}removed{}\"", column.0)
    }

    /// For each touched group, the states of the rows that came and of those that went.
    fn grouped_delta(&self) -> String {
        let (came, went) = (format!("{SIGN} > 0"), format!("{SIGN} < 0"));
        let values = self.states.iter().map(|(column, state)| {
            if self.delta.only_inserts {
                return format!("{} AS {column}", state.partial());
            }
            let (added, removed) = (state.of_rows(Some(&came)), state.of_rows(Some(&went)));
            format!("{added} AS {column}, {removed} AS {}", Self::removed(*column))
        });
        grouped(self.keys, values, &self.delta.sql)
    }

    /// The new value of a key or state, given the stored value of each.
    fn combined(&self, column: Column, stored: &dyn Fn(Column) -> String) -> String {
        let parts = |state: &State| {
            let column = self.column_of(state);
            let removed = (!self.delta.only_inserts).then(|| format!("d.{}", Self::removed(column)));
            Parts { stored: stored(column), added: format!("d.{column}"), removed }
        };
        let state = self.states.iter().find(|(known, _)| *known == column);
        state.map_or(format!("d.{column}"), |(_, state)| state.combined(&parts))
    }

    /// The condition, over combined states, under which a group must be computed from its rows.
    fn is_lost(&self) -> Option<String> {
        let after = |state: &State| self.column_of(state).to_string();
        let conditions =
            self.states.iter().filter_map(|(column, state)| state.is_lost(&Self::removed(*column), &after));
        Some(joined(conditions, " OR ")).filter(|conditions| !conditions.is_empty() && !self.delta.only_inserts)
    }
}

impl Refresh<'_> {
    /// Writes the statements for one table. Those for the tables below it are written already.
    pub fn maintain(&mut self, store: &Store) {
        let node = &self.plan[store.node];
        if !node.stored {
            return self.apply_delta(store);
        }
        let revision = match &node.op {
            Op::Accumulate { input, keys, states } => {
                let Some(delta) = self.delta(*input) else { return };
                let accumulation = Accumulation { keys, states, delta };
                if store.table == 0 && accumulation.is_lost().is_none() {
                    return self.merge_in_place(store, &accumulation);
                }
                Some(self.merge_states(store, *input, &accumulation))
            }
            Op::Aggregate { input, keys, .. } | Op::Window { input, keys, .. } => {
                self.delta(*input).map(|delta| self.recompute(store.node, keys.clone(), vec![delta.sql]))
            }
            Op::Limit { input, has_offset, .. } => self.limit(store, *input, *has_offset),
            Op::Link { left, right, link } => {
                let mut read = node.op.reads();
                read.extend(&self.plan[*right].outer);
                let keys = self.plan.columns(*left).into_iter().filter(|column| read.contains(column)).collect();
                let mut changed: Vec<_> = self.delta(*left).map(|delta| delta.sql).into_iter().collect();
                if let Some(touched) = self.is_touched(*right, link) {
                    changed.push(format!("SELECT * FROM ({}) WHERE {touched}", self.new_rows(*left)));
                }
                (!changed.is_empty()).then(|| self.recompute(store.node, keys, changed))
            }
            Op::Scan { .. } | Op::Constant { .. } | Op::Select { .. } | Op::UnionAll { .. } => None,
        };
        let Some(revision) = revision else { return };
        self.revisions.insert(store.node, revision.clone());
        if matches!(node.op, Op::Accumulate { .. } | Op::Aggregate { .. }) {
            self.replace_groups(store, &revision);
        } else {
            self.apply_net(store, &revision.signed_rows(&self.read(store)));
        }
    }

    fn read(&self, store: &Store) -> String {
        store.read(&self.tables[store.table])
    }

    /// The delta of a stored operator, for the operators above it.
    pub fn stored_delta(&mut self, id: NodeId) -> Option<Delta> {
        let (columns, stored) = (self.plan.columns(id), self.read(self.layout.store(id)?));
        let rows = repeated(&columns, &net(&columns, &self.revisions.get(&id)?.signed_rows(&stored)));
        let delta = Delta::mixed(self.keep("delta", &rows));
        self.kept.insert(id, delta.clone());
        Some(delta)
    }

    /// Runs the operator again for the keys that occur in `changed`.
    fn recompute(&mut self, id: NodeId, keys: Vec<Column>, changed: Vec<String>) -> Revision {
        let selected = if keys.is_empty() { "true".into() } else { list(&keys) };
        let occurring = union_all(changed.iter().map(|rows| format!("SELECT {selected} FROM ({rows})")));
        let touched = self.keep("touched", &format!("SELECT DISTINCT * FROM ({occurring})"));
        let fresh = self.keep("fresh", &self.rows_of_keys(id, &keys, &touched));
        Revision { keys, touched, fresh }
    }

    fn rows_of_keys(&self, id: NodeId, keys: &[Column], touched: &str) -> String {
        let op = &self.plan[id].op;
        let mut inputs: Vec<_> = op.inputs().into_iter().map(|input| self.new_rows(input)).collect();
        inputs.iter_mut().take(1).for_each(|rows| *rows = among(rows, keys, touched));
        let rows = self.plan.over(op, &inputs, None);
        // An aggregation without keys gives a row even for no input.
        if keys.is_empty() { among(&rows, keys, touched) } else { rows }
    }

    /// After inserts alone, the first rows are among those that were first and the new ones.
    fn limit(&mut self, store: &Store, input: NodeId, has_offset: bool) -> Option<Revision> {
        let delta = self.delta(input)?;
        if has_offset || !delta.only_inserts {
            return Some(self.recompute(store.node, Vec::new(), vec![delta.sql]));
        }
        let candidates = format!("{} UNION ALL SELECT * EXCLUDE ({SIGN}) FROM ({})", self.read(store), delta.sql);
        let fresh = self.keep("fresh", &self.plan.over(&self.plan[store.node].op, &[candidates], None));
        Some(Revision { keys: Vec::new(), touched: "SELECT true".into(), fresh })
    }

    /// Combines stored states with the delta's, and reads the input only for groups whose state was lost.
    fn merge_states(&mut self, store: &Store, input: NodeId, accumulation: &Accumulation) -> Revision {
        let (keys, rows, columns) = (accumulation.keys, accumulation.rows(), self.plan.columns(store.node));
        let values = columns.iter().map(|&c| format!("{} AS {c}", accumulation.combined(c, &|c| format!("t.{c}"))));
        let is_lost = accumulation.is_lost();
        let removed = accumulation.states.iter().filter(|_| is_lost.is_some());
        let combined = format!(
            "SELECT {} FROM ({}) AS d LEFT JOIN ({}) AS t ON {}",
            list(values.chain(removed.map(|(column, _)| Accumulation::removed(*column)))),
            accumulation.grouped_delta(),
            self.read(store),
            same_keys(keys, "d", "t")
        );
        let remains = if keys.is_empty() { "true".into() } else { format!("{rows} > 0") };
        let survivors = |from: &str| format!("SELECT {} FROM ({from}) WHERE {remains}", list(&columns));
        let Some(is_lost) = is_lost else {
            let touched = self.keep("merged", &combined);
            return Revision { keys: keys.to_vec(), fresh: survivors(&touched), touched };
        };
        let marked =
            format!("SELECT {}, {remains} AND ({is_lost}) IS TRUE AS {LOST} FROM ({combined})", list(&columns));
        let touched = self.keep("merged", &marked);
        let lost = among(&self.new_rows(input), keys, &format!("{touched} WHERE {LOST}"));
        let mut recomputed = self.plan.over(&self.plan[store.node].op, &[lost], None);
        if keys.is_empty() {
            recomputed = among(&recomputed, keys, &format!("{touched} WHERE {LOST}"));
        }
        let fresh = self.keep("fresh", &format!("{} AND NOT {LOST} UNION ALL {recomputed}", survivors(&touched)));
        Revision { keys: keys.to_vec(), touched, fresh }
    }

    /// The whole refresh of a view that is one aggregation, when no state can be lost.
    fn merge_in_place(&mut self, store: &Store, accumulation: &Accumulation) {
        let (keys, rows, only_inserts) = (accumulation.keys, accumulation.rows(), accumulation.delta.only_inserts);
        let outcome = |value: &dyn Fn(Column) -> String| Outcome {
            values: store.values(value),
            is_gone: (!keys.is_empty() && !only_inserts).then(|| format!("{} = 0", value(rows))),
        };
        let known = outcome(&|column| accumulation.combined(column, &|column| format!("t.{}", store.name_of(column))));
        let new = outcome(&|column| {
            if only_inserts { format!("d.{column}") } else { accumulation.combined(column, &|_| "NULL".into()) }
        });
        // Asking the delta alone is quicker to plan, and DuckDB cannot bind the lambda of a variance in this clause.
        let is_same = if only_inserts {
            format!("d.{rows} = 0")
        } else {
            let parts = |(column, _): &(Column, State)| {
                (format!("d.{column}"), format!("d.{}", Accumulation::removed(*column)))
            };
            all_same(accumulation.states.iter().map(parts))
        };
        self.merge(store, keys, &accumulation.grouped_delta(), &is_same, &known, &new);
    }

    /// Writes a revision of an operator that has one row for each key.
    fn replace_groups(&mut self, store: &Store, revision: &Revision) {
        let keys = &revision.keys;
        let values = store.columns.iter().map(|(c, _)| format!("{}.{c}", if keys.contains(c) { "k" } else { "f" }));
        let rows = format!(
            "SELECT {}, {FOUND} FROM ({}) AS k LEFT JOIN (SELECT *, true AS {FOUND} FROM ({})) AS f ON {}",
            list(values),
            revision.touched,
            revision.fresh,
            same_keys(keys, "k", "f")
        );
        let outcome = Outcome {
            values: store.values(&|column| format!("d.{column}")),
            is_gone: Some(format!("d.{FOUND} IS NULL")),
        };
        let others = store.columns.iter().filter(|(column, _)| !keys.contains(column));
        let is_same = all_same(others.map(|(column, name)| (format!("t.{name}"), format!("d.{column}"))));
        self.merge(store, keys, &rows, &is_same, &outcome, &outcome);
    }

    /// A MERGE of `rows`, as `d`, into the table, as `t`, with one outcome for keys that it has and one for the others.
    fn merge(&mut self, store: &Store, keys: &[Column], rows: &str, is_same: &str, known: &Outcome, new: &Outcome) {
        let on = all_same(keys.iter().map(|&key| (format!("t.{}", store.name_of(key)), format!("d.{key}"))));
        let is_key = |name: &str| keys.iter().any(|&key| store.name_of(key) == name);
        let assigned = known.values.iter().filter(|(name, _)| !is_key(name));

        self.writes.push(format!(
            "MERGE INTO {} AS t USING ({rows}) AS d ON {on}{} WHEN MATCHED AND NOT ({is_same}) THEN UPDATE SET {} \
             WHEN NOT MATCHED{} THEN INSERT ({}) VALUES ({})",
            self.tables[store.table],
            list(known.is_gone.iter().map(|is_gone| format!(" WHEN MATCHED AND {is_gone} THEN DELETE"))),
            list(assigned.map(|(name, value)| format!("{name} = {value}"))),
            list(new.is_gone.iter().map(|is_gone| format!(" AND NOT ({is_gone})"))),
            store.names(),
            list(new.values.iter().map(|(_, value)| value))
        ));
    }

    /// Maintains a view whose top operator works row by row.
    fn apply_delta(&mut self, store: &Store) {
        match self.delta(store.node) {
            Some(delta) if delta.only_inserts => self.writes.push(store.insert(&self.tables[store.table], &delta.sql)),
            Some(delta) => self.apply_net(store, &delta.sql),
            None => {}
        }
    }

    /// Deletes and inserts as many copies of each row as its signs add up to.
    fn apply_net(&mut self, store: &Store, signed_rows: &str) {
        let (columns, table) = (self.plan.columns(store.node), &self.tables[store.table]);
        let net = self.keep("net", &net(&columns, signed_rows));
        self.writes.push(format!(
            "DELETE FROM {table} WHERE {ROW_ID} IN (SELECT t.{ROW_ID} FROM (SELECT {}, {ROW_ID} FROM {table}) AS t \
             JOIN ({net} WHERE {WEIGHT} < 0) AS d ON {} QUALIFY row_number() OVER (PARTITION BY {}) <= -{WEIGHT})",
            store.select_list(),
            same_keys(&columns, "t", "d"),
            list(columns.iter().map(|column| format!("d.{column}")))
        ));
        self.writes.push(store.insert(table, &repeated(&columns, &format!("{net} WHERE {WEIGHT} > 0"))));
        self.kept.insert(store.node, Delta::mixed(repeated(&columns, &net)));
    }
}
