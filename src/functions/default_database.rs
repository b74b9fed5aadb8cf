//! `hog_set_default_database`.

use super::{Bound, Call, Function, LAKE};
use crate::error::Result;
use crate::row;

pub const FUNCTIONS: &[Function] = &[Function {
    name: "hog_set_default_database",
    description: "Makes every new connection to this DuckDB start in the lake. USE acts on one connection only.",
    example: "CALL hog_set_default_database('lake')",
    signatures: LAKE,
    named: &[],
    bind: set_default_database,
}];

fn set_default_database(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    Ok(Bound::listing(&[("database_name", "VARCHAR")], move |engine| {
        engine.set_default_database(&lake)?;
        Ok(vec![row![lake.name.as_str()]])
    }))
}
