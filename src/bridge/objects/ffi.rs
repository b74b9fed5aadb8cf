//! What crosses between Rust and C++ for macros, named types and sequences, and for copies of a whole lake.

pub use generated::*;

use super::{Object, copied_objects, create_object, find_object, follow_recipe, list_objects};

#[cxx::bridge(namespace = "hoglake::rs")]
mod generated {
    enum ObjectKind {
        Macro,
        TableMacro,
        Type,
        Sequence,
    }

    /// See `objects::Parameter`.
    struct MacroParameter {
        name: String,
        data_type: String,
        default_sql: String,
    }

    /// See `objects::Overload`.
    struct MacroOverload {
        parameters: Vec<MacroParameter>,
        query: String,
    }

    #[derive(Default)]
    struct SequenceRange {
        start: i64,
        increment: i64,
        min: i64,
        max: i64,
        cycles: bool,
    }

    /// See `objects::Definition`.
    struct ObjectDraft {
        kind: ObjectKind,
        name: String,
        comment: MaybeText,
        overloads: Vec<MacroOverload>,
        data_type: String,
        sequence: SequenceRange,
    }

    /// See `copying::Recipe`. A plain view, a type and a macro have no statements.
    struct Recipe {
        schema: String,
        name: String,
        statements: Vec<String>,
        query: String,
        settings: String,
        /// The kind of a type or a macro.
        object: Vec<ObjectKind>,
    }

    unsafe extern "C++" {
        include!("hoglake/src/bridge/ffi.rs.h");

        type Datum = crate::bridge::ffi::Datum;
        type Existing = crate::bridge::ffi::Existing;
        type Host = crate::bridge::ffi::Host;
        type MaybeText = crate::bridge::ffi::MaybeText;
        type Txn = crate::bridge::catalog::Txn;
    }

    extern "Rust" {
        /// No object, or one.
        fn find_object(txn: &Txn, schema: &str, kind: ObjectKind, name: &str, at: &Datum) -> Result<Vec<Object>>;
        /// A listed sequence starts at its next value.
        fn list_objects(txn: &Txn, schema: &str, kind: ObjectKind) -> Result<Vec<Object>>;
        /// `copied` says that COPY FROM DATABASE creates it.
        fn create_object(
            host: &Host,
            txn: &Txn,
            schema: &str,
            draft: &ObjectDraft,
            existing: &Existing,
            copied: bool,
        ) -> Result<()>;
        fn copied_objects(host: &Host, txn: &Txn, before_tables: bool) -> Result<Vec<Recipe>>;
        fn follow_recipe(host: &Host, txn: &Txn, recipe: &Recipe) -> Result<()>;
    }

    extern "Rust" {
        type Object;
        fn boxed(self: &Object) -> Box<Object>;
        /// Equal for two handles only if one catalog entry can serve both.
        fn identity(self: &Object) -> String;
        /// As it is stored.
        fn definition(self: &Object) -> Result<ObjectDraft>;
        /// With the names in a macro fully qualified.
        fn runnable(self: &Object, host: &Host) -> Result<ObjectDraft>;
        fn set_comment(self: &Object, comment: &MaybeText) -> Result<()>;
        fn remove(self: &Object, host: &Host) -> Result<()>;
        fn next_values(self: &Object, values: &mut [i64]) -> Result<()>;
        fn current_value(self: &Object) -> Result<i64>;
    }
}
