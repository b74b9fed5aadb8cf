//! Checking and writing the consumers' offsets that a transaction has moved.

use std::collections::BTreeMap;

use crate::catalog::offsets::Offset;
use crate::catalog::{Catalog, Query, distinct, offsets};
use crate::error::Result;
use crate::lake::read::Head;
use crate::lake::transaction::{Pending, offset_moved};

pub fn lock_offsets(catalog: Catalog, pending: &Pending) -> Query<Vec<Offset>> {
    offsets::lock(catalog, pending.offsets.keys().map(|(consumer, _)| consumer.clone()).collect())
}

/// Offsets have no snapshots. One has moved if it differs from what the transaction saw, or was written after the
/// transaction `began`: either test alone would miss some.
pub fn check_offsets(pending: &Pending, stored: Vec<Offset>, head: &Head, began: i64) -> Result<()> {
    let stored: BTreeMap<_, _> =
        stored.into_iter().map(|it| ((it.consumer, it.table_uuid), (it.snapshot, it.updated_at))).collect();
    for (key, offset) in &pending.offsets {
        let now = stored.get(key);
        if now.map(|(at, _)| *at) != offset.seen
            || now.is_some_and(|(_, written)| began < *written && *written <= head.read_at)
        {
            return Err(offset_moved(&offset.table, &key.0));
        }
        if offset.to < head.floor {
            return Err(head.floor().expired(offset.to).context(format_args!("cannot move consumer '{}'", key.0)));
        }
    }
    Ok(())
}

pub fn write_offsets(catalog: Catalog, pending: &Pending) -> Query<()> {
    let dropped = pending.dropped_consumers.iter().map(|consumer| offsets::delete_consumer(catalog, consumer));
    let moved = pending.offsets.iter().map(|((consumer, table), offset)| {
        offsets::advance(catalog, consumer, *table, offset.to)
            .then(distinct::mark_offset(catalog, consumer, *table, offset.to))
            .then(offsets::delete(catalog, consumer, &offset.releases))
    });
    dropped.chain(moved).collect()
}
