//! The `hog_*` functions, for the one adapter that registers them.

use cxx::SharedPtr;

use super::arrow::ResultRows;
use super::boundary::{Throws, guard_waiting};
use super::engine::host_batch;
use super::ffi::{Batch, CallKind, CallResult, Datum, FunctionInfo, Host, MaybeText, NamedDatum, Pair, Signature};
use super::scan::Source;
use super::values::to_pairs;
use crate::engine::{Value, secrets};
use crate::error::Result;
use crate::functions::{self, Bound, Call, Function, Rows, Typed};
use crate::{bail, error};

pub fn functions() -> Vec<FunctionInfo> {
    let typed = |list: &Typed| to_pairs(list.iter().copied());
    let describe = |function: &Function| FunctionInfo {
        name: function.name.to_owned(),
        description: function.description.to_owned(),
        example: function.example.to_owned(),
        signatures: function.signatures.iter().map(|list| Signature { arguments: typed(list) }).collect(),
        named: typed(&function.named),
    };
    functions::all().map(describe).collect()
}

pub struct BoundCall(Bound);

pub fn bind_function(host: &Host, name: &str, positional: &[Datum], named: &[NamedDatum]) -> Throws<Box<BoundCall>> {
    guard_waiting(&host.interrupt(), || {
        let unknown = || error!(Catalog, "no function {name} takes {} arguments", positional.len());
        let function = functions::all().find(|function| function.name == name).ok_or_else(unknown)?;
        // Overloads with as many arguments differ only in types, so they have the same names.
        let signature = function.signatures.iter().find(|list| list.len() == positional.len()).ok_or_else(unknown)?;
        let positional = signature.iter().map(|(name, _)| *name).zip(positional);
        let given = positional.chain(named.iter().map(|argument| (argument.name.as_str(), &argument.value)));
        let arguments: Vec<_> = given.map(|(name, value)| (name.to_owned(), value.to_value())).collect();
        arguments.iter().try_for_each(|(argument, value)| refuse_secret_as_name(name, argument, value))?;
        Ok(Box::new(BoundCall((function.bind)(&Call { engine: host, function: function.name, arguments })?)))
    })
}

/// An error about a name repeats it, so a location with a password must not get that far.
fn refuse_secret_as_name(function: &str, argument: &str, value: &Value) -> Result<()> {
    if ["name", "lake", "target"].contains(&argument) && value.as_text().is_some_and(secrets::holds_secret) {
        bail!(
            Binder,
            "the argument '{argument}' of {function} must be a name, and not a location; attach the lake, or read it \
             with hog_scan(location, name)"
        );
    }
    Ok(())
}

impl BoundCall {
    fn rows(&self) -> Option<&Rows> {
        if let Bound::Rows(rows) = &self.0 { Some(rows) } else { None }
    }

    pub fn kind(&self) -> CallKind {
        match &self.0 {
            Bound::Rows(rows) if rows.slow => CallKind::Action,
            Bound::Rows(_) => CallKind::Listing,
            Bound::Batch { .. } => CallKind::Action,
            Bound::Query(_) => CallKind::Query,
            Bound::Scan(_) => CallKind::Scan,
        }
    }

    pub fn columns(&self) -> Vec<Pair> {
        to_pairs(self.rows().into_iter().flat_map(|rows| rows.columns.clone()))
    }

    pub fn written_lake(&self) -> MaybeText {
        self.rows().and_then(|rows| rows.writes.as_ref()).map(|lake| &lake.name).into()
    }

    pub fn sql(&self) -> &str {
        if let Bound::Query(sql) = &self.0 { sql } else { "" }
    }

    pub fn shape(&self) -> SharedPtr<Batch> {
        if let Bound::Batch { shape, .. } = &self.0 { host_batch(shape) } else { SharedPtr::null() }
    }

    pub fn source(&self, host: &Host) -> Throws<Box<Source>> {
        guard_waiting(&host.interrupt(), || match &self.0 {
            Bound::Scan(scan) => Ok(Box::new(Source::new(scan.clone()))),
            _ => Err(error!(Binder, "this function scans no table")),
        })
    }

    pub fn run(&self, host: &Host) -> Throws<CallResult> {
        guard_waiting(&host.interrupt(), || {
            if let Bound::Batch { run, .. } = &self.0 {
                return Ok(CallResult { rows: Box::default(), batch: host_batch(&run(host)?) });
            }
            let rows = self.rows().map(|rows| (rows.run)(host)).transpose()?.unwrap_or_default();
            Ok(CallResult { rows: Box::new(ResultRows(rows)), batch: SharedPtr::null() })
        })
    }
}
