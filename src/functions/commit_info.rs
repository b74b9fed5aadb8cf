//! `hog_set_commit_info`.

use super::{Bound, Call, Function, LAKE};
use crate::engine::{Attached, Engine};
use crate::error::Result;
use crate::lake::CommitInfo;
use crate::{bail, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_set_commit_info",
    description: "Sets the author or message of this connection's next commit, or the open transaction's idempotency key.",
    example: "CALL hog_set_commit_info('lake', author := 'loader', message := 'March invoices')",
    signatures: LAKE,
    named: &[("author", "VARCHAR"), ("message", "VARCHAR"), ("idempotency_key", "VARCHAR"), ("payload", "VARCHAR")],
    bind: set_commit_info,
}];

fn set_commit_info(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let info = CommitInfo {
        author: call.text("author"),
        message: call.text("message"),
        idempotency_key: call.text("idempotency_key"),
        payload: call.text("payload").map(String::into_bytes),
    };
    if [&info.author, &info.message].into_iter().flatten().any(|text| text.contains('\0')) {
        bail!(InvalidInput, "a commit's author and message cannot contain a NUL character");
    }
    if info.idempotency_key.as_deref() == Some("") {
        bail!(InvalidInput, "an idempotency key cannot be empty; pass a string that identifies this load");
    }
    let columns =
        &[("author", "VARCHAR"), ("message", "VARCHAR"), ("idempotency_key", "VARCHAR"), ("replayed", "BOOLEAN")];
    Ok(Bound::listing(columns, move |engine| {
        lake.lake().ensure_writable()?;
        let replayed = if engine.autocommit() { hold(engine, &lake, &info)? } else { set(&lake, &info)? };
        Ok(vec![row![info.author.as_deref(), info.message.as_deref(), info.idempotency_key.as_deref(), replayed]])
    }))
}

/// Outside a transaction, a key would not apply to any particular statements, so there is never a replay.
fn hold(engine: &dyn Engine, lake: &Attached, info: &CommitInfo) -> Result<bool> {
    if info.idempotency_key.is_some() || info.payload.is_some() {
        bail!(
            InvalidInput,
            "an idempotency key and its payload can only be set inside a transaction; run BEGIN, then \
             hog_set_commit_info and the statements that the key is for, then COMMIT"
        );
    }
    engine.hold_commit_info(lake, info.clone()).map(|()| false)
}

/// Returns whether the transaction is a replay.
fn set(lake: &Attached, info: &CommitInfo) -> Result<bool> {
    if let (Some(old), Some(new)) = (&lake.txn.commit_info().idempotency_key, &info.idempotency_key)
        && old != new
    {
        bail!(
            InvalidInput,
            "this transaction already has the idempotency key '{old}' and can have only one; COMMIT it, then start \
             another for '{new}'"
        );
    }
    lake.txn.set_commit_info(info.clone());
    crate::lake::is_replay(&lake.txn)
}
