//! The rows that a view's table would have after a refresh, as one SELECT that writes nothing.

use super::delta::Refresh;
use super::layout::Store;
use super::plan::{Op, grouped, list};
use super::stored::{WEIGHT, net, repeated, row_ids};
use crate::engine::sql::ROW_ID;

impl Refresh<'_> {
    /// The columns of the operator that `wanted` stores. With `may_repeat`, a group of an aggregation that keeps
    /// mergeable state may come as several rows.
    pub fn pending(mut self, wanted: &Store, may_repeat: bool) -> String {
        self.only_reads = true;
        let below = self.plan.below(wanted.node);
        for store in self.layout.stores.iter().filter(|it| it.node != wanted.node && below.contains(&it.node)) {
            self.maintain(store);
        }
        let rows =
            if self.plan[wanted.node].stored { self.revised(wanted, may_repeat) } else { self.with_delta(wanted) };
        let steps = list(self.steps.iter().map(|(name, rows)| format!("{name} AS MATERIALIZED ({rows})")));
        if steps.is_empty() { rows } else { format!("WITH {steps} SELECT * FROM ({rows})") }
    }

    fn revised(&mut self, store: &Store, may_repeat: bool) -> String {
        let op = &self.plan[store.node].op;
        if let Op::Accumulate { input, keys, states } = op
            && let Some(delta) = self.remembered_delta(*input)
            && delta.only_inserts
        {
            let pieces = format!("{} UNION ALL {}", self.read(store), self.plan.over(op, &[delta.sql], None));
            let merged =
                states.iter().map(|(column, state)| format!("{} AS {column}", state.merge(&column.to_string())));
            return if may_repeat { pieces } else { grouped(keys, merged, &pieces) };
        }
        self.maintain(store);
        self.new_rows(store.node)
    }

    /// For a view whose top operator works row by row.
    fn with_delta(&mut self, store: &Store) -> String {
        let (columns, stored) = (self.plan.columns(store.node), self.read(store));
        let Some(delta) = self.delta(store.node) else { return stored };
        let with = |added: &str| format!("{stored} UNION ALL SELECT {} FROM ({added})", list(&columns));
        if delta.only_inserts {
            return with(&delta.sql);
        }
        let net = self.keep("net", &net(store, &columns, &columns, &delta.sql));
        let added = repeated(&columns, &format!("{net} WHERE {WEIGHT} > 0"));
        // A row may have been inserted and deleted with different signs of zero, so added rows can be deleted too.
        let rows = format!(
            "SELECT {}, {ROW_ID} FROM {} UNION ALL {}",
            store.select_list(),
            self.tables[store.table],
            self.keep("added", &format!("SELECT {}, -row_number() OVER () FROM ({added})", list(&columns)))
        );
        let doomed = row_ids(store, &columns, &rows, &format!("{net} WHERE {WEIGHT} < 0"));
        format!("SELECT {} FROM ({rows}) ANTI JOIN ({doomed}) USING ({ROW_ID})", list(&columns))
    }
}
