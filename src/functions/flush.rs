//! `hog_flush`.

use super::{Bound, Call, Function};
use crate::derived::materialized::storage::companions;
use crate::engine::Target;
use crate::error::Result;
use crate::maintenance::Run;
use crate::maintenance::inline::{Flushed, flush_tables};
use crate::row;

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_flush",
    description: "Moves the inline files of a lake or table from the catalog to storage, those of past snapshots too.",
    example: "CALL hog_flush('lake')",
    signatures: &[&[("target", "VARCHAR")]],
    named: &[],
    bind: flush,
}];

fn flush(call: &Call) -> Result<Bound> {
    let target = call.engine.target(&call.required("target", Call::text)?)?;
    let tables: Option<Vec<_>> = match &target {
        Target::Lake(_) => None,
        Target::Table(table) => {
            Some([&table.def].into_iter().chain(&companions(&table.lake.txn, &table.def)?).map(|def| def.id).collect())
        }
    };
    let lake = target.lake().clone();
    Ok(Bound::action(target.lake(), &[("files_flushed", "BIGINT"), ("bytes_flushed", "BIGINT")], move |engine| {
        let Flushed { files, bytes, .. } = flush_tables(Run::manual(engine, &lake), tables.as_deref())?;
        Ok(vec![row![files, bytes]])
    }))
}
