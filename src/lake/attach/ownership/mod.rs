//! Only the catalog that owns a data path may write to it or remove files from it, and only while the path is there.
//!
//! A copy of a catalog names the same files, and would clean up those that only the original needs. So the marker file
//! in the data path says where the owner is, and every write compares that with where its own catalog is. The same
//! check detects a data path that is not mounted or was deleted.
//!
//! A local marker is read for each commit. One on an object store is trusted for a few seconds, so that an append waits
//! for no further request, and `TAKE_OVER` waits that long after it has replaced the marker.

mod check;
mod home;
pub mod marker;
mod relocation;
mod takeover;

pub use check::Ownership;
pub use home::Home;
pub use marker::{MARKER, Marker};
pub use takeover::take_over;
