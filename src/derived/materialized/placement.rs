//! Where the rows of a view's sources are stored, for a query that can observe that through virtual columns.
//!
//! Their values change though the change feed shows nothing: when a source is compacted, when the lake moves, and when
//! the transaction that wrote the rows commits.

use sha2::{Digest, Sha256};

use crate::derived::query::{Compiled, VirtualColumns};
use crate::error::Result;
use crate::format::Predicate;
use crate::lake::{Transaction, is_provisional};

/// What to append to the compilation's fingerprint. Empty if the result cannot depend on any file.
pub(super) fn fingerprint(txn: &Transaction, compiled: &Compiled) -> Result<String> {
    // A query with an incremental program has had all its names resolved to ordinary columns.
    let read = if compiled.reason.is_some() { compiled.dependencies.virtual_columns } else { VirtualColumns::None };
    let mut facts = String::new();
    for source in &compiled.dependencies.sources {
        let mut files = match read {
            VirtualColumns::None => break,
            // A row keeps the id that its commit gives it.
            VirtualColumns::RowId => txn.dml().pending_appends(&source.table).files(&Predicate::True)?,
            VirtualColumns::Any => txn.scan(&source.table, None)?.files(&Predicate::True)?,
        };
        files.retain(|file| file.row_count() > 0);
        facts.extend(files.iter().map(|file| format!("{} {}\n", is_provisional(file.id.0), file.path)));
    }
    Ok(if facts.is_empty() { facts } else { format!(" {}", hex::encode(Sha256::digest(facts))) })
}
