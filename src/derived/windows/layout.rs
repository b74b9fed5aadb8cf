//! What a set of panes holds, and the SQL that builds and merges it.
//!
//! A piece of state is a relation with the columns `pane`, the keys `k0`, `k1`, ... and the states `s0`, `s1`, ...

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::analysis::Merging;
use super::grid::Grid;
use super::time_column::TimeColumn;
use crate::derived::FixedSettings;
use crate::derived::query::{Grouped, first_called};
use crate::engine::sql::quote;
use crate::error;
use crate::error::Result;
use crate::format::{Field, TableDef};

/// Stands for a state's column in the SQL that merges it.
pub const STATE: &str = "\"$state\"";

/// More ranges than this are tested as a list.
const MAX_RANGES: usize = 8;

/// The source, filter and grouping: all that windows must have in common to share panes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    pub source: Uuid,
    pub time: TimeColumn,
    pub filter: Option<String>,
    /// Sorted.
    pub keys: Vec<String>,
    pub settings: FixedSettings,
}

impl Basis {
    pub fn new(grouped: &Grouped, time: &TimeColumn, settings: &FixedSettings) -> Self {
        let mut keys = grouped.keys.clone();
        keys.sort();
        keys.dedup();
        let (source, filter) = (grouped.source.table.uuid, grouped.filter.clone());
        Self { source, time: time.clone(), filter, keys, settings: settings.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub basis: Basis,
    pub grid: Grid,
    /// How each state is merged, by how it is built.
    states: BTreeMap<String, String>,
    /// The field ids and types of the columns that it reads, by their names.
    columns: BTreeMap<String, String>,
}

impl Layout {
    /// For at least one window, all with the same basis.
    pub fn new(source: &TableDef, grid: Grid, first: &Merging, others: &[&Merging]) -> Self {
        let states = others.iter().copied().chain([first]).flat_map(Merging::states);
        let states: BTreeMap<_, _> = states.map(|state| (state.partial, state.merge)).collect();
        let basis = first.basis.clone();
        let is_read = |column: &&Field| {
            let name = quote(&column.name);
            column.name == basis.time.name
                || basis.keys.iter().chain(&basis.filter).chain(states.keys()).any(|sql| sql.contains(&name))
        };
        let columns = source.columns.iter().filter(is_read).map(|it| (it.name.clone(), identity(it))).collect();
        Self { basis, grid, states, columns }
    }

    /// Whether its SQL still has the same meaning for `source`.
    pub fn fits(&self, source: &TableDef) -> bool {
        let has = |name: &str, known: &str| source.columns.iter().any(|it| it.name == name && identity(it) == known);
        source.uuid == self.basis.source
            && self.grid.width > 0
            && self.columns.iter().all(|(name, known)| has(name, known))
    }

    /// Whether building or merging its panes calls one of `functions`.
    pub fn calls_any(&self, functions: &[String]) -> bool {
        !functions.is_empty() && first_called(&self.merge(&self.build("", &[])), functions).is_some()
    }

    /// Whether it holds all that a query needs.
    pub fn serves(&self, grouped: &Grouped, merging: &Merging) -> bool {
        self.basis == merging.basis
            && self.fits(&grouped.source.table)
            && merging.states().all(|state| self.states.get(&state.partial) == Some(&state.merge))
    }

    pub fn time_field<'a>(&self, source: &'a TableDef) -> Result<&'a Field> {
        let name = &self.basis.time.name;
        let field = source.columns.iter().find(|column| column.name == *name);
        field.ok_or_else(|| error!(Binder, "table \"{}\" has no time column {}", source.name, quote(name)))
    }

    pub fn key_columns(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.basis.keys.len()).map(|index| format!("k{index}"))
    }

    pub fn key_column(&self, key: &str) -> String {
        format!("k{}", self.basis.keys.iter().take_while(|other| *other != key).count())
    }

    pub fn state_column(&self, partial: &str) -> String {
        format!("s{}", self.states.keys().take_while(|other| *other != partial).count())
    }

    /// The columns of a piece, as SQL.
    pub fn columns(&self) -> String {
        let states = (0..self.states.len()).map(|index| format!("s{index}"));
        ["pane".to_owned()].into_iter().chain(self.key_columns()).chain(states).collect::<Vec<_>>().join(", ")
    }

    /// The aggregate that merges one state, under the state's own name.
    pub fn merged(&self, partial: &str) -> String {
        let column = self.state_column(partial);
        format!("{} AS {column}", self.states.get(partial).map_or("NULL", String::as_str).replace(STATE, &column))
    }

    /// The piece for the rows of `relation` in `panes`, which are ascending.
    pub fn build(&self, relation: &str, panes: &[Range<i64>]) -> String {
        let values = self.basis.keys.iter().chain(self.states.keys());
        let values: String = values.map(|value| format!(", {value}")).collect();
        format!(
            "FROM (SELECT {}{values} FROM {relation} WHERE {} AND ({}) GROUP BY {}) piece({})",
            self.pane_of(panes),
            self.within(panes),
            self.basis.filter.as_deref().unwrap_or("true"),
            positions(1 + self.basis.keys.len()),
            self.columns()
        )
    }

    /// `pieces` with one row for each pane and group.
    pub fn merge(&self, pieces: &str) -> String {
        let states = self.states.keys().map(|partial| self.merged(partial));
        let columns: String = self.key_columns().chain(states).map(|column| format!(", {column}")).collect();
        format!("SELECT pane{columns} FROM ({pieces}) GROUP BY {}", positions(1 + self.basis.keys.len()))
    }

    /// SQL for the pane of a source row that is in one of `panes`.
    pub fn pane_of(&self, panes: &[Range<i64>]) -> String {
        let Range { start, end } = hull(panes);
        if end - start <= 1 {
            return format!("CAST({start} AS BIGINT)");
        }
        let width = self.grid.width;
        format!("CAST({} // {width} + ({start}) AS BIGINT)", self.basis.time.since(start * width))
    }

    /// SQL for whether a source row is in one of `panes`.
    pub fn within(&self, panes: &[Range<i64>]) -> String {
        let all = self.basis.time.within(&self.grid.times(&hull(panes)));
        if panes.len() <= 1 {
            return all;
        }
        // The pane of a row outside the overall range may not be computable: its time can be infinite.
        format!("{all} AND CASE WHEN {all} THEN {} END", among(&self.pane_of(panes), panes))
    }
}

fn identity(column: &Field) -> String {
    let parts = column.walk().map(|field| format!("{} {}", field.id, field.type_name()));
    parts.collect::<Vec<_>>().join(", ")
}

fn hull(ranges: &[Range<i64>]) -> Range<i64> {
    ranges.first().zip(ranges.last()).map_or(0..0, |(first, last)| first.start..last.end)
}

/// SQL for whether `value` is in one of `ranges`, of which there is at least one.
pub fn among(value: &str, ranges: &[Range<i64>]) -> String {
    if ranges.len() > MAX_RANGES {
        let numbers: Vec<_> = ranges.iter().cloned().flatten().map(|number| number.to_string()).collect();
        return format!("{value} IN ({})", numbers.join(", "));
    }
    let tests: Vec<_> = ranges.iter().map(|it| format!("{value} BETWEEN {} AND {}", it.start, it.end - 1)).collect();
    format!("({})", tests.join(" OR "))
}

/// What follows GROUP BY to group by the first `count` columns.
pub fn positions(count: usize) -> String {
    if count == 0 { "()".to_owned() } else { (1..=count).map(|it| it.to_string()).collect::<Vec<_>>().join(", ") }
}

pub fn union(pieces: &[String]) -> String {
    pieces.iter().map(|piece| format!("({piece})")).collect::<Vec<_>>().join(" UNION ALL ")
}
