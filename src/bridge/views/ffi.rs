//! What crosses between Rust and C++ for views.

pub use generated::*;

use super::handle::{View, create_view, find_view, list_views};
use super::is_fixed_function;

// SAFETY: the main bridge gives this type that C++ name. It is opaque, so only references cross here.
unsafe impl cxx::ExternType for crate::bridge::catalog::Txn {
    type Id = cxx::type_id!("hoglake::rs::Txn");
    type Kind = cxx::kind::Opaque;
}

#[cxx::bridge(namespace = "hoglake::rs")]
mod generated {
    /// See `engine::Mention`.
    struct NameInText {
        parts: Vec<String>,
        /// The byte at which it starts.
        start: usize,
        function: String,
        /// The names of the call's arguments, empty for positional ones.
        options: Vec<String>,
        scope: u64,
        has_alias: bool,
        has_at_clause: bool,
    }

    /// See `engine::Outline`.
    struct NamesInText {
        text: String,
        sources: Vec<NameInText>,
        columns: Vec<NameInText>,
        calls: Vec<Pair>,
        functions: Vec<CalledFunction>,
        samples: bool,
        inspects: bool,
    }

    struct CalledFunction {
        name: String,
        argument_count: usize,
    }

    /// See `engine::Select`.
    struct ViewQuery {
        sql: String,
        stored: String,
        aliases: Vec<String>,
    }

    /// See `engine::Binding`.
    struct ViewColumns {
        columns: Vec<Pair>,
        outside: bool,
    }

    /// A view as it is created or listed.
    struct ViewDraft {
        name: String,
        sql: String,
        aliases: Vec<String>,
        comment: MaybeText,
        column_comments: Vec<Pair>,
        /// Whether COPY FROM DATABASE creates it.
        copied: bool,
    }

    unsafe extern "C++" {
        include!("hoglake/src/bridge/ffi.rs.h");
        include!("view_host.hpp");

        type Datum = crate::bridge::ffi::Datum;
        type Existing = crate::bridge::ffi::Existing;
        type Host = crate::bridge::ffi::Host;
        type MaybeText = crate::bridge::ffi::MaybeText;
        type Pair = crate::bridge::ffi::Pair;
        type Txn = crate::bridge::catalog::Txn;

        fn names_in_text(sql: &str) -> Result<NamesInText>;
        /// The database and schema that a name means inside a new view of `lake.schema`, or nothing.
        fn locate_source(host: &Host, lake: &str, schema: &str, parts: &[String]) -> Result<Vec<String>>;
        fn bind_as_caller(host: &Host, lake: &str, query: &ViewQuery) -> Result<ViewColumns>;
        /// Binds on a private connection that joins `txn`.
        fn bind_joined(host: &Host, txn: &Txn, lake: &str, query: &ViewQuery) -> Result<ViewColumns>;
    }

    extern "Rust" {
        /// No view, or one.
        fn find_view(txn: &Txn, schema: &str, name: &str, at: &Datum) -> Result<Vec<View>>;
        fn list_views(txn: &Txn, schema: &str) -> Result<Vec<View>>;
        fn create_view(host: &Host, txn: &Txn, schema: &str, draft: &ViewDraft, existing: &Existing) -> Result<()>;
        /// Whether one of DuckDB's own functions gives the same types wherever and whenever it is bound.
        fn is_fixed_function(name: &str, returns_table: bool) -> bool;
    }

    extern "Rust" {
        type View;
        fn boxed(self: &View) -> Box<View>;
        /// Equal for two handles only if one catalog entry can serve both.
        fn identity(self: &View) -> String;
        fn definition(self: &View) -> ViewDraft;
        fn query(self: &View, host: &Host) -> Result<ViewQuery>;
        /// None if the view must be bound to learn them.
        fn current_columns(self: &View) -> Result<Vec<Pair>>;
        fn is_suspect(self: &View) -> Result<bool>;
        fn may_lack_sources(self: &View) -> bool;
        /// Fails, naming the broken dependency, if the view cannot be bound.
        fn check(self: &View, host: &Host) -> Result<()>;
        fn rename(self: &View, host: &Host, name: &str) -> Result<()>;
        fn set_comment(self: &View, host: &Host, column: &MaybeText, comment: &MaybeText) -> Result<()>;
        fn remove(self: &View) -> Result<()>;
    }
}
