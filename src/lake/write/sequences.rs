//! Drawing from sequences. A process reserves values in blocks, outside any transaction, so no two get the same one.

use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use uuid::Uuid;

use crate::catalog::{Query, sequences};
use crate::error::Result;
use crate::lake::read::Lake;
use crate::lake::transaction::Transaction;
use crate::store::Process;

/// Each block is twice as large as the one before, so a process that is killed skips about as many values as it used.
const BLOCK_SIZES: Range<i64> = 32..1 << 20;

#[derive(Default)]
struct Blocks(Mutex<HashMap<Uuid, Block>>);

struct Block {
    /// Positions in the sequence.
    left: Range<i64>,
    size: i64,
    reservation: Uuid,
    /// A block is worthless to a forked child, and after the catalog has been restored from a backup.
    holder: (Process, u64),
}

/// Calls `each` with the next `count` positions in a sequence.
pub fn draw(txn: &Transaction, sequence: Uuid, count: usize, mut each: impl FnMut(i64) -> Result<()>) -> Result<()> {
    let (lake, holder) = (txn.lake(), (Process::current(), txn.head()?.epoch));
    lake.ensure_writable()?;
    let blocks = lake.local::<Blocks>();
    let (mut blocks, mut wanted) = (blocks.0.lock(), count as i64);
    loop {
        let mut size = BLOCK_SIZES.start;
        if let Some(block) = blocks.get_mut(&sequence).filter(|block| block.holder == holder) {
            let taken = wanted.min(block.left.end - block.left.start);
            block.left.by_ref().take(taken as usize).try_for_each(&mut each)?;
            (wanted, size) = (wanted - taken, (2 * block.size).min(BLOCK_SIZES.end));
        }
        if wanted == 0 {
            return Ok(());
        }
        let (size, reservation, catalog) = (size.max(wanted), Uuid::new_v4(), lake.catalog());
        let end = catalog.write(&[], sequences::reserve(catalog, sequence, size, reservation))?;
        blocks.insert(sequence, Block { left: end - size..end, size, reservation, holder });
    }
}

/// The position that this process drew last.
pub fn last_drawn(lake: &Lake, sequence: Uuid) -> Option<i64> {
    let blocks = lake.local::<Blocks>();
    blocks.0.lock().get(&sequence).filter(|block| block.holder.0.is_current()).map(|block| block.left.start - 1)
}

/// For each sequence that has been used, the first position from which on no process has drawn.
pub fn first_free(lake: &Lake) -> Result<HashMap<Uuid, i64>> {
    let blocks = lake.local::<Blocks>();
    let (blocks, stored) = (blocks.0.lock(), lake.catalog().read(sequences::drawn(lake.catalog()))?);
    let free = |(sequence, (drawn, reservation))| {
        let own = blocks.get(&sequence).filter(|it| it.reservation == reservation && it.holder.0.is_current());
        (sequence, own.map_or(drawn, |block| block.left.start))
    };
    Ok(stored.into_iter().map(free).collect())
}

/// Gives back the unused values, so that a lake with one user at a time has no gaps. A failure only leaves a gap.
pub fn release(lake: &Lake) {
    let (catalog, blocks) = (lake.catalog(), std::mem::take(&mut *lake.local::<Blocks>().0.lock()));
    let own = blocks.into_iter().filter(|(_, block)| block.holder.0.is_current() && !block.left.is_empty());
    let releases =
        Vec::from_iter(own.map(|(id, block)| sequences::release(catalog, id, block.left.start, block.reservation)));
    if !releases.is_empty() {
        let _ = catalog.write(&[], Query::from_iter(releases));
    }
}
