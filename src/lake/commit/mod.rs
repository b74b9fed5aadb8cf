//! Turning a transaction's changes into snapshots. `docs/transactions.md` has the conflict rules.

mod allocation;
mod cache_update;
mod conflict;
mod idempotency;
mod keys;
mod new_files;
mod offsets;
mod origins;
mod protocol;
mod rebase;
mod snapshot_rows;

pub use idempotency::is_replay;
pub use protocol::commit;
