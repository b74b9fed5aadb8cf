//! Tags, branches, clones, restores, reverts and purges.

use super::{Bound, Call, Function, LAKE, Typed, WHEN};
use crate::catalog::pins::{Pin, PinKind};
use crate::engine::{Attached, Row, Value};
use crate::error::Result;
use crate::format::SnapshotId;
use crate::lake::At;
use crate::versions::{self, ObjectChange};
use crate::{error, row};

const LAKE_AND_NAME: &[Typed] = &[&[("lake", "VARCHAR"), ("name", "VARCHAR")]];
const LAKE_AND_BRANCH: &[Typed] = &[&[("lake", "VARCHAR"), ("branch", "VARCHAR")]];

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_create_tag",
        description: "Names a snapshot, by default the current one, and keeps it readable through expiry.",
        example: "CALL hog_create_tag('lake', 'audit-2026')",
        signatures: LAKE_AND_NAME,
        named: WHEN,
        bind: |call| create(call, versions::create_tag),
    },
    Function {
        name: "hog_drop_tag",
        description: "Drops a tag, so that expiry and cleanup can remove what only it kept.",
        example: "CALL hog_drop_tag('lake', 'audit-2026')",
        signatures: LAKE_AND_NAME,
        named: &[],
        bind: |call| drop_pin(call, versions::drop_tag),
    },
    Function {
        name: "hog_tags",
        description: "The tags of a lake, and how many bytes each keeps that the latest snapshot does not read.",
        example: "FROM hog_tags('lake')",
        signatures: LAKE,
        named: &[],
        bind: tags,
    },
    Function {
        name: "hog_restore",
        description: "Puts a table, a dropped table or a lake back as it was, definitions too, as a new snapshot. It copies no data.",
        example: "CALL hog_restore('lake.events', snapshot := 3)",
        signatures: &[&[("target", "VARCHAR")]],
        named: WHEN,
        bind: restore,
    },
    Function {
        name: "hog_revert",
        description: "Undoes the row changes of one snapshot, and keeps those of later ones.",
        example: "CALL hog_revert('lake', 7)",
        signatures: &[&[("lake", "VARCHAR"), ("snapshot", "BIGINT")]],
        named: &[],
        bind: revert,
    },
    Function {
        name: "hog_clone",
        description: "Creates a table with the definition and the rows of another, over the same files.",
        example: "CALL hog_clone('lake.events', 'lake.events_copy')",
        signatures: &[&[("source", "VARCHAR"), ("target", "VARCHAR")]],
        named: WHEN,
        bind: clone_table,
    },
    Function {
        name: "hog_create_branch",
        description: "Forks a lake at a snapshot, by default the current one. ATTACH opens the branch with BRANCH 'name'.",
        example: "CALL hog_create_branch('lake', 'nightly')",
        signatures: LAKE_AND_NAME,
        named: WHEN,
        bind: |call| create(call, versions::create_branch),
    },
    Function {
        name: "hog_drop_branch",
        description: "Drops a branch with all that it has not published, so that cleanup can remove its files.",
        example: "CALL hog_drop_branch('lake', 'nightly')",
        signatures: LAKE_AND_NAME,
        named: &[],
        bind: |call| drop_pin(call, versions::drop_branch),
    },
    Function {
        name: "hog_branches",
        description: "The branches of a lake, with where each forked and how far it has got.",
        example: "FROM hog_branches('lake')",
        signatures: LAKE,
        named: &[],
        bind: branches,
    },
    Function {
        name: "hog_diff",
        description: "What merging a branch would publish, and what conflicts with that.",
        example: "FROM hog_diff('lake', 'nightly')",
        signatures: LAKE_AND_BRANCH,
        named: &[],
        bind: diff,
    },
    Function {
        name: "hog_merge_branch",
        description: "Publishes all of a branch's changes in one commit, or none.",
        example: "CALL hog_merge_branch('lake', 'nightly')",
        signatures: LAKE_AND_BRANCH,
        named: &[],
        bind: merge,
    },
    Function {
        name: "hog_purge",
        description: "Destroys what was deleted from a table, and the history that holds it. This cannot be undone.",
        example: "CALL hog_purge('lake.users')",
        signatures: &[&[("name", "VARCHAR")], &[("name", "VARCHAR[]")]],
        named: &[],
        bind: purge,
    },
];

const PIN: Typed = &[("name", "VARCHAR"), ("snapshot_id", "BIGINT")];
/// Each function returns the first few.
const CHANGE: Typed = &[
    ("schema_name", "VARCHAR"),
    ("table_name", "VARCHAR"),
    ("change", "VARCHAR"),
    ("rows_inserted", "BIGINT"),
    ("rows_deleted", "BIGINT"),
    ("conflict", "VARCHAR"),
];
const WITHOUT_COUNTS: usize = 3;
const WITH_COUNTS: usize = 5;

fn change_rows(changes: Vec<ObjectChange>, columns: usize) -> Vec<Row> {
    let to_row = |ObjectChange { schema, name, verb, rows, conflict }| {
        let (inserted, deleted) = rows.unzip();
        row![schema, name, verb.name(), inserted, deleted, conflict].into_iter().take(columns).collect()
    };
    changes.into_iter().map(to_row).collect()
}

fn create(call: &Call, work: fn(&Attached, &str, Option<At>) -> Result<Option<SnapshotId>>) -> Result<Bound> {
    let (lake, name, at) = (call.lake()?, call.required("name", Call::text)?, call.at()?);
    Ok(Bound::action(&lake.clone(), PIN, move |_| Ok(vec![row![&*name, work(&lake, &name, at.clone())?]])))
}

fn drop_pin(call: &Call, work: fn(&Attached, &str) -> Result<Pin>) -> Result<Bound> {
    let (lake, name) = (call.lake()?, call.required("name", Call::text)?);
    Ok(Bound::action(&lake.clone(), PIN, move |_| Ok(vec![row![&*name, work(&lake, &name)?.snapshot]])))
}

fn tags(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns =
        &[("name", "VARCHAR"), ("snapshot_id", "BIGINT"), ("created_at", "TIMESTAMPTZ"), ("retained_bytes", "BIGINT")];
    Ok(Bound::listing(columns, move |_| {
        let to_row = |(pin, bytes): (Pin, i64)| row![pin.name, pin.snapshot, Value::Time(pin.created_at), bytes];
        Ok(versions::list(&lake, PinKind::Tag)?.into_iter().map(to_row).collect())
    }))
}

fn branches(call: &Call) -> Result<Bound> {
    let lake = call.lake()?;
    let columns = &[
        ("name", "VARCHAR"),
        ("fork_snapshot_id", "BIGINT"),
        ("snapshot_id", "BIGINT"),
        ("created_at", "TIMESTAMPTZ"),
        ("retained_bytes", "BIGINT"),
    ];
    Ok(Bound::listing(columns, move |_| {
        let heads = versions::branch_heads(&lake)?;
        let to_row = |(pin, bytes): (Pin, i64)| {
            let head = heads.get(&pin.name).copied().unwrap_or(pin.snapshot);
            row![pin.name, pin.snapshot, head, Value::Time(pin.created_at), bytes]
        };
        Ok(versions::list(&lake, PinKind::Branch)?.into_iter().map(to_row).collect())
    }))
}

fn restore(call: &Call) -> Result<Bound> {
    let (target, columns) = (call.required("target", Call::text)?, &CHANGE[..WITHOUT_COUNTS]);
    let at = call
        .at()?
        .ok_or_else(|| error!(Binder, "hog_restore needs the state to restore: give snapshot, as_of or tag"))?;
    Ok(match call.engine.find_lake(&target)? {
        Some(lake) => Bound::action(&lake.clone(), columns, move |_| {
            Ok(change_rows(versions::restore_lake(&lake, &at)?, WITHOUT_COUNTS))
        }),
        None => {
            let table = versions::table_to_restore(call.engine, &target, &at)?;
            Bound::action(&table.lake.clone(), columns, move |_| {
                Ok(change_rows(versions::restore_table(&table)?, WITHOUT_COUNTS))
            })
        }
    })
}

fn revert(call: &Call) -> Result<Bound> {
    let (lake, snapshot) = (call.lake()?, call.required("snapshot", Call::int)?);
    Ok(Bound::action(&lake.clone(), &CHANGE[..WITH_COUNTS], move |_| {
        Ok(change_rows(versions::revert(&lake, snapshot)?, WITH_COUNTS))
    }))
}

fn clone_table(call: &Call) -> Result<Bound> {
    let source = call.engine.table(&call.required("source", Call::text)?, call.at()?)?;
    let place = call.engine.place_for(&call.required("target", Call::text)?)?;
    let columns = &[("schema_name", "VARCHAR"), ("table_name", "VARCHAR"), ("files_shared", "BIGINT")];
    Ok(Bound::action(&place.0.clone(), columns, move |_| {
        Ok(vec![row![&*place.1, &*place.2, versions::clone_table(&source, &place)?]])
    }))
}

fn diff(call: &Call) -> Result<Bound> {
    let (lake, branch) = (call.lake()?, call.required("branch", Call::text)?);
    Ok(Bound::inspection(CHANGE, move |engine| Ok(change_rows(versions::diff(engine, &lake, &branch)?, CHANGE.len()))))
}

fn merge(call: &Call) -> Result<Bound> {
    let (lake, branch) = (call.lake()?, call.required("branch", Call::text)?);
    Ok(Bound::action(&lake.clone(), &CHANGE[..WITH_COUNTS], move |engine| {
        Ok(change_rows(versions::merge(engine, &lake, &branch)?, WITH_COUNTS))
    }))
}

fn purge(call: &Call) -> Result<Bound> {
    let purge = versions::Purge::of(call.engine, &call.required("name", Call::texts)?)?;
    let columns = &[("schema_name", "VARCHAR"), ("table_name", "VARCHAR"), ("files_destroyed", "BIGINT")];
    Ok(Bound::action(&purge.lake.clone(), columns, move |engine| {
        Ok(purge.run(engine)?.into_iter().map(|it| row![it.schema, it.name, it.files_destroyed]).collect())
    }))
}
