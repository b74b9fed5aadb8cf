//! Importing another lake, with its history.

use super::request::{Import, Line, Status};
use crate::bail;
use crate::catalog::pins::PinKind;
use crate::derived::windows::Window;
use crate::engine::Attached;
use crate::error::Result;
use crate::lake::transplant;

pub(super) fn import(request: &Import, source: &Attached) -> Result<Vec<Line>> {
    let Import { engine, lake, .. } = *request;
    if !request.copy {
        bail!(Binder, "copy := false is for a DuckLake: two lakes cannot share files, as either may remove them");
    }
    if !engine.autocommit() {
        bail!(InvalidInput, "importing a lake replaces the history of '{}', so run it outside BEGIN", lake.name);
    }
    let whole = Line::new(None, &source.name, "history");
    let mut lines = vec![match transplant::obstacle(source.lake(), lake.lake())? {
        Some(cause) => whole.with(Status::Obstacle, cause),
        None => whole,
    }];
    for object in engine.list_database(&source.name, &lake.name)?.objects {
        let table = source.txn.table(&object.schema, &object.name, None)?.filter(|_| object.kind == "table");
        let kind = if table.is_some_and(|it| it.is_materialized_view()) { "materialized view" } else { &object.kind };
        lines.push(Line::new(Some(&object.schema), &object.name, kind));
    }
    lines.extend(Window::all(source)?.iter().map(|window| Line::new(Some(&window.schema), window.name(), "window")));
    let pins = |kind, noun| {
        let pins = source.txn.pins().list(kind)?;
        Result::<_>::Ok(pins.into_iter().map(move |pin| Line::new(None, &pin.name, noun)))
    };
    lines.extend(pins(PinKind::Tag, "tag")?);
    lines.extend(
        pins(PinKind::Branch, "branch")?.map(|it| it.with(Status::Obstacle, "merge it if it is needed, and drop it")),
    );
    lines.extend(
        pins(PinKind::Export, "export")?.map(|it| it.with(Status::Skipped, "it goes on reading the source's files")),
    );
    request.refuse_obstacles(&lines)?;
    if !request.dry_run {
        let copied = transplant::copy(source.lake(), lake.lake(), &|done| engine.report_progress(done, 0.0))?;
        lines[0].detail = Some(format!("all its snapshots and offsets, and {copied} files"));
    }
    Ok(lines)
}
