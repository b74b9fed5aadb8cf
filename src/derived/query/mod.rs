//! From a query to the SQL that keeps its result up to date.
//!
//! A [`Definition`] is the query in a form that can be stored. [`compile`] binds it to a small plan and gives a
//! [`Compiled`] view: the layout of its tables and its programs. [`Grouped`] is the same analysis for callers that
//! keep aggregate state themselves, with the same [`StateRule`]s.

mod aggregate;
mod bind;
mod definition;
mod delta;
mod functions;
mod grouped;
mod layout;
mod lineage;
mod named_types;
mod plan;
mod program;
mod sources;
mod stored;
mod syntax;

pub use aggregate::{Aggregate, StateRule};
pub use definition::Definition;
pub use functions::first_called;
pub use grouped::Grouped;
pub use program::{Change, Compiled, compile};
pub use sources::{Dependencies, Source, VirtualColumns};
