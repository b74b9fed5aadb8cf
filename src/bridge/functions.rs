//! The `hog_*` functions, for the one adapter that registers them.

use cxx::SharedPtr;

use super::boundary::{Throws, guard};
use super::engine::host_batch;
use super::ffi::{Batch, CallKind, Datum, FunctionInfo, Host, MaybeText, NamedDatum, Pair, QueryRows, Signature};
use super::scan::Source;
use super::values::to_pairs;
use crate::engine::Value;
use crate::error;
use crate::functions::{self, Bound, Call, Function, Rows, Typed};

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
    guard(|| {
        let unknown = || error!(Catalog, "no function {name} takes {} arguments", positional.len());
        let function = functions::all().find(|function| function.name == name).ok_or_else(unknown)?;
        // Overloads with as many arguments differ only in types, so they have the same names.
        let signature = function.signatures.iter().find(|list| list.len() == positional.len()).ok_or_else(unknown)?;
        let positional = signature.iter().map(|(name, _)| *name).zip(positional);
        let given = positional.chain(named.iter().map(|argument| (argument.name.as_str(), &argument.value)));
        let arguments = given.map(|(name, value)| (name.to_owned(), value.to_value())).collect();
        Ok(Box::new(BoundCall((function.bind)(&Call { engine: host, function: function.name, arguments })?)))
    })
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

    pub fn source(&self) -> Throws<Box<Source>> {
        guard(|| match &self.0 {
            Bound::Scan(scan) => Ok(Box::new(Source::new(scan.clone()))),
            _ => Err(error!(Binder, "this function scans no table")),
        })
    }

    pub fn run(&self, host: &Host) -> Throws<QueryRows> {
        guard(|| {
            if let Bound::Batch { run, .. } = &self.0 {
                return Ok(QueryRows { rows: Vec::new(), batch: host_batch(&run(host)?) });
            }
            let rows = self.rows().map(|rows| (rows.run)(host)).transpose()?.unwrap_or_default();
            Ok(QueryRows {
                rows: rows.into_iter().map(|row| Value::List(row).into()).collect(),
                batch: SharedPtr::null(),
            })
        })
    }
}
