//! Views, and metadata about them that is never stale.
//!
//! A view's SQL is stored without the name that the lake was attached as (`text`). Its columns and dependencies are
//! stored with the snapshot that they were derived at (`derive`, `rows`), and are used only while the snapshot changes
//! show that no dependency has changed (`metadata`). Otherwise the view is bound again, so `revalidate` saves work but is
//! never needed for a right answer.

mod copy;
mod ddl;
mod derive;
mod entry;
mod metadata;
mod revalidate;
mod rows;
mod text;

pub use copy::WholeView;
pub use ddl::{Change, Draft, alter, create, stored_sql};
pub use derive::check;
pub use entry::LakeView;
pub use revalidate::{Report, maintain, reports, revalidate};
pub use rows::before_commit;
pub use text::to_runnable;
