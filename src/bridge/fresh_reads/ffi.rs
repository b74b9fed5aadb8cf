//! What the bridge asks of Rust to read real-time views, and to answer queries from materialized views.

pub use generated::*;

use super::{choose_rewrite, has_summaries, is_real_time, real_time_reading, rewritable_name, stored_rows};

// SAFETY: the main bridge gives this type that C++ name. It is opaque, so only references cross here.
unsafe impl cxx::ExternType for crate::bridge::table::Table {
    type Id = cxx::type_id!("hoglake::rs::Table");
    type Kind = cxx::kind::Opaque;
}

#[cxx::bridge(namespace = "hoglake::rs")]
mod generated {
    /// See `engine::terms`.
    enum TermKind {
        Column,
        Constant,
        Cast,
        Call,
        /// Binding it has made data of its own, which may hold more than its arguments say.
        CallWithData,
        Opaque,
    }

    struct QueryTerm {
        kind: TermKind,
        name: String,
        sql_type: String,
        value: Datum,
        arguments: Vec<QueryTerm>,
        /// At most one.
        place: Vec<usize>,
    }

    struct AggregateCall {
        function: String,
        arguments: Vec<QueryTerm>,
        /// At most one.
        filter: Vec<QueryTerm>,
        distinct: bool,
        sql_type: String,
    }

    /// It has no tables if the query is of another shape.
    struct Selection {
        tables: Vec<String>,
        conditions: Vec<QueryTerm>,
        terms: Vec<QueryTerm>,
        calls: Vec<AggregateCall>,
    }

    /// See `materialized::reading::Reading`. It has no SQL if the stored rows will do.
    #[derive(Default)]
    struct Reading {
        sql: String,
        is_query: bool,
        in_private: String,
        /// The snapshot of the scan, if it has one.
        at: Vec<i64>,
    }

    struct Substitution {
        place: usize,
        key: usize,
    }

    /// See `materialized::rewrite::Rewrite`. It has no SQL if no view fits.
    #[derive(Default)]
    struct Rewrite {
        groups: String,
        regroup: String,
        conditions: Vec<usize>,
        substitutions: Vec<Substitution>,
    }

    unsafe extern "C++" {
        include!("hoglake/src/bridge/ffi.rs.h");
        include!("selection_host.hpp");

        type Datum = crate::bridge::ffi::Datum;
        type Host = crate::bridge::ffi::Host;
        type Pinned = crate::bridge::ffi::Pinned;
        type Table = crate::bridge::table::Table;
        type Txn = crate::bridge::catalog::Txn;

        fn bind_selection(connection: &Pinned, sql: &str) -> Result<Selection>;
    }

    extern "Rust" {
        /// Empty for a table that no view can stand in for.
        fn rewritable_name(table: &Table) -> String;
        fn is_real_time(txn: &Txn, table: &Table) -> bool;
        fn real_time_reading(host: &Host, table: &Table) -> Result<Reading>;
        /// Whether a view aggregates just these `tables` of the lake of `table`, and may answer queries.
        fn has_summaries(host: &Host, table: &Table, tables: &[String]) -> Result<bool>;
        fn stored_rows(table: &Table) -> Result<u64>;
        fn choose_rewrite(host: &Host, table: &Table, query: &Selection, rows: u64) -> Result<Rewrite>;
    }
}
