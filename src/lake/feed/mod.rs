//! The change feed, and consumers' offsets in it.

mod changes;
mod consumers;
mod net;
mod swaps;
mod visible;

pub use changes::{Changes, Feed, Until};
pub use consumers::{ConsumerOffset, Consumers};
