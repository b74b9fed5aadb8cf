//! `hog_set_commit_info`.

use super::{Bound, Call, Function, LAKE};
use crate::error::Result;
use crate::lake::CommitInfo;
use crate::{bail, row};

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_set_commit_info",
    description: "Sets the author, message or idempotency key of this connection's next commit.",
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
        bail!(InvalidInput, "a commit's author and message cannot hold a NUL character");
    }
    let columns = &[("author", "VARCHAR"), ("message", "VARCHAR"), ("idempotency_key", "VARCHAR")];
    Ok(Bound::listing(columns, move |engine| {
        lake.lake().ensure_writable()?;
        if engine.autocommit() {
            engine.hold_commit_info(&lake, info.clone())?;
        } else {
            lake.txn.set_commit_info(info.clone());
        }
        Ok(vec![row![info.author.as_deref(), info.message.as_deref(), info.idempotency_key.as_deref()]])
    }))
}
