//! What a commit reads under the lock to allocate row ids and spec ids.

use std::collections::HashMap;

use super::origins::{self, VectorSizes};
use crate::catalog::definitions::RowCounters;
use crate::catalog::{Batch, Catalog, Query, definitions, statistics};
use crate::format::{ColumnStats, FileId, SortId, SpecId, TableId};
use crate::lake::ids::is_provisional;
use crate::lake::read::TableChange;
use crate::lake::transaction::Pending;

/// The per-table counters that a commit allocates from, and the bounds that it must widen.
pub struct Allocation {
    pub rows: HashMap<TableId, RowCounters>,
    /// The next partition spec id and sort id.
    pub specs: HashMap<TableId, (SpecId, SortId)>,
    pub narrow: HashMap<TableId, Vec<(FileId, ColumnStats)>>,
    pub vector_sizes: VectorSizes,
}

impl Allocation {
    pub fn query(catalog: Catalog, pending: &Pending) -> Query<Self> {
        let committed = |wanted: fn(&TableChange) -> bool| -> Vec<_> {
            pending
                .tables
                .iter()
                .filter(|(id, change)| !is_provisional(id.0) && wanted(change))
                .map(|(id, _)| *id)
                .collect()
        };
        let narrow = pending.tables.iter().filter_map(|(&id, change)| {
            let fields: Vec<_> = change.widened().iter().map(|(field, _)| *field).collect();
            (!fields.is_empty()).then(|| statistics::narrow(catalog, id, &fields).map(move |stats| (id, stats)))
        });
        let batch = (
            definitions::row_counters(
                catalog,
                &committed(|change| change.changes_rows() || !change.rewrites.is_empty()),
            ),
            definitions::next_spec_ids(catalog, &committed(|change| change.is_altered() || change.is_revived())),
            Vec::from_iter(narrow),
            origins::check(catalog, pending),
        );
        batch.into_query().map(|(rows, specs, narrow, vector_sizes)| Self {
            rows,
            specs,
            narrow: narrow.into_iter().collect(),
            vector_sizes,
        })
    }
}
