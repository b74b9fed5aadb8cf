//! `hog_prepare_table`, `hog_publish_table` and `hog_abort_table`.

use uuid::Uuid;

use super::{Bound, Call, Function, Typed};
use crate::engine::sql::quote;
use crate::engine::{Attached, Engine, TableRef, Value, added_rows};
use crate::error::{ErrorKind, Result};
use crate::format::{ColType, Field, NamespaceId, NewTable, TableDef, TableId};
use crate::lake::{CommitInfo, Creation, CreationState, Published};
use crate::maintenance::uploads;
use crate::{bail, error, row};

const OPERATION: &[Typed] =
    &[&[("lake", "VARCHAR"), ("operation_id", "VARCHAR")], &[("lake", "VARCHAR"), ("operation_id", "UUID")]];

pub const FUNCTIONS: &[Function] = &[
    Function {
        name: "hog_prepare_table",
        description: "Prepares a table with a query's columns, and returns a folder where any process can write files.",
        example: "CALL hog_prepare_table('lake.events', 'SELECT NULL::BIGINT AS id, NULL::VARCHAR AS kind')",
        signatures: &[&[("name", "VARCHAR"), ("query", "VARCHAR")]],
        named: &[("constraints", "VARCHAR")],
        bind: prepare,
    },
    Function {
        name: "hog_publish_table",
        description: "Creates a prepared table with all the files in its folder, in one snapshot. It is safe to repeat.",
        example: "CALL hog_publish_table('lake', '0c6a1b52-6f0e-4f57-9c3e-2d1f8a7b4e90')",
        signatures: OPERATION,
        named: &[],
        bind: publish,
    },
    Function {
        name: "hog_abort_table",
        description: "Aborts a prepared table, and queues its files for cleanup. It is safe to repeat.",
        example: "CALL hog_abort_table('lake', '0c6a1b52-6f0e-4f57-9c3e-2d1f8a7b4e90')",
        signatures: OPERATION,
        named: &[],
        bind: abort,
    },
];

/// How DuckDB's Parquet writer is told the id of a container itself.
const OWN_ID: &str = "__duckdb_field_id";

fn prepare(call: &Call) -> Result<Bound> {
    let (lake, schema, name) = call.engine.place_for(&call.required("name", Call::text)?)?;
    let query = call.required("query", Call::text)?;
    let columns = call.engine.describe(&query)?.into_iter().map(|column| column.field).collect::<Result<_>>()?;
    let constraints =
        call.text("constraints").map_or(Ok(Vec::new()), |sql| call.engine.parse_constraints(&sql, &query))?;
    let table = NewTable { name, columns, constraints, ..NewTable::default() };
    let numbered = TableDef::create(TableId::UNASSIGNED, NamespaceId::UNASSIGNED, table.clone())?;
    let (ids_type, ids) = field_ids(None, &numbered.columns);
    let txn = lake.txn.clone();
    let run = move |_: &dyn Engine| {
        let creation = txn.creations().prepare_table(&schema, table.clone())?;
        Ok(vec![row![creation.id, creation.write_path, ids.clone()]])
    };
    Ok(Bound::action(&lake, &[("operation_id", "VARCHAR"), ("write_path", "VARCHAR"), ("field_ids", &ids_type)], run))
}

/// The type and the value of what COPY takes as FIELD_IDS for `fields`, which are the members of `parent`.
fn field_ids(parent: Option<&Field>, fields: &[Field]) -> (String, Value) {
    let id = |field: &Field| ("INTEGER".to_owned(), Value::Int(field.id.0));
    let members = fields.iter().map(|field| match field.ty {
        ColType::List | ColType::Struct | ColType::Map => {
            (field.parquet_name(), field_ids(Some(field), &field.children))
        }
        _ => (field.parquet_name(), id(field)),
    });
    let all = parent.map(|parent| (OWN_ID, id(parent))).into_iter().chain(members);
    let (types, values): (Vec<_>, Vec<_>) =
        all.map(|(name, (ty, value))| (format!("{} {ty}", quote(name)), (name.to_owned(), value))).unzip();
    (format!("STRUCT({})", types.join(", ")), Value::Struct(values))
}

fn operation_id(call: &Call) -> Result<Uuid> {
    let given = call.required("operation_id", Call::text)?;
    Uuid::try_parse(&given).map_err(|_| {
        error!(InvalidInput, "invalid operation id '{given}'; pass the one that hog_prepare_table returned")
    })
}

fn publish(call: &Call) -> Result<Bound> {
    let (lake, id) = (call.lake()?, operation_id(call)?);
    let columns = &[
        ("schema_name", "VARCHAR"),
        ("table_name", "VARCHAR"),
        ("state", "VARCHAR"),
        ("snapshot_id", "BIGINT"),
        ("file_count", "BIGINT"),
        ("row_count", "BIGINT"),
    ];
    Ok(Bound::action(&lake.clone(), columns, move |engine| {
        let Creation { draft, .. } = lake.txn.creations().get(id)?;
        let done = publish_once(engine, &lake, id)?;
        let state = if done.snapshot.is_some() { "committed" } else { "pending" };
        Ok(vec![row![draft.namespace, draft.name, state, done.snapshot, done.file_count, done.row_count]])
    }))
}

/// Outside an explicit transaction it commits by itself, so that whoever loses a race gets the winner's result.
fn publish_once(engine: &dyn Engine, caller: &Attached, id: Uuid) -> Result<Published> {
    let mut lost_a_race = false;
    loop {
        let creation = caller.txn.creations().get(id)?;
        match (&creation.state, caller.txn.creations().published(id)) {
            (&CreationState::Published(done), _) | (CreationState::Prepared, Some(done)) => return Ok(done),
            (CreationState::Aborted(reason) | CreationState::Rejected(reason), _) => {
                return Err(creation.refusal(reason));
            }
            (CreationState::Prepared, None) => {}
        }
        if !engine.autocommit() {
            caller.txn.creations().obstacle(&creation)?.map_or(Ok(()), |reason| Err(creation.refusal(reason)))?;
            create(engine, caller, &creation)?;
            continue;
        }
        let own = caller.begin_own();
        if let Some(reason) = own.txn.creations().obstacle(&creation)? {
            own.txn.creations().reject(id, reason)?;
            continue;
        }
        own.txn.set_commit_info(CommitInfo { idempotency_key: None, ..caller.txn.commit_info() });
        match create(engine, &own, &creation).and_then(|()| engine.commit(&own)) {
            Err(cause) if cause.kind == ErrorKind::Conflict && !lost_a_race => lost_a_race = true,
            outcome => drop(outcome?),
        }
    }
}

fn create(engine: &dyn Engine, lake: &Attached, creation: &Creation) -> Result<()> {
    let (def, added) = lake.txn.creations().publish_table(creation)?;
    let table = TableRef { lake: lake.clone(), schema: creation.draft.namespace.clone(), def, at: None };
    added_rows::check(engine, &table, &added)
}

fn abort(call: &Call) -> Result<Bound> {
    let (lake, id) = (call.lake()?, operation_id(call)?);
    let columns = &[
        ("schema_name", "VARCHAR"),
        ("table_name", "VARCHAR"),
        ("state", "VARCHAR"),
        ("reason", "VARCHAR"),
        ("files_queued", "BIGINT"),
    ];
    Ok(Bound::action(&lake.clone(), columns, move |_| {
        let creation = lake.txn.creations().abort(id)?;
        let (state, reason) = match creation.state.clone() {
            CreationState::Aborted(reason) => ("aborted", reason),
            CreationState::Rejected(reason) => ("rejected", reason),
            _ => bail!(
                Catalog,
                "table \"{}\" has already been published; remove it with DROP TABLE",
                creation.draft.name
            ),
        };
        let queued = uploads::discard(lake.lake(), &creation.write_path)?;
        Ok(vec![row![creation.draft.namespace, creation.draft.name, state, reason, queued]])
    }))
}
