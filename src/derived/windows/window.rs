//! A window as it is stored: an empty hidden table, with the definition among its extras. So it is transactional,
//! versioned and cached like any other definition.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::grid::Cadence;
use super::layout::{Basis, Layout};
use super::planner::Strategy;
use crate::derived::materialized::storage;
use crate::derived::{FixedSettings, query};
use crate::engine::{Attached, Engine, Session, sql};
use crate::error::{Error, Result};
use crate::format::{Alter, ColType, Field, NewTable, TableDef, TableKind, WINDOW_ZONE};
use crate::lake::OnConflict;
use crate::{bail, error};

const EXTRA: &str = "window";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub query: query::Definition,
    pub settings: FixedSettings,
    pub time_column: String,
    pub cadence: Cadence,
    pub forced: Option<Strategy>,
    pub max_latency_ms: Option<f64>,
    pub rank_error: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// What planning decided for a window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub strategy: Strategy,
    /// Windows with the same basis are planned together. `None` if its state cannot merge.
    pub basis: Option<Basis>,
    /// `None` for `rebuild`.
    pub layout: Option<Layout>,
    pub expected_bytes: u64,
    /// How many rows the source had.
    pub source_rows: i64,
}

impl Placement {
    /// Always correct, but slow.
    pub const UNPLANNED: Self =
        Self { strategy: Strategy::Rebuild, basis: None, layout: None, expected_bytes: 0, source_rows: 0 };
}

#[derive(Clone)]
pub struct Window {
    pub lake: Attached,
    pub schema: String,
    pub(super) table: Arc<TableDef>,
    pub(super) definition: Definition,
    pub(super) placement: Placement,
}

impl Window {
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The statement that creates it on a connection whose default database is a copy of the lake, and the settings that
    /// it needs.
    pub fn create_sql(&self) -> (String, FixedSettings) {
        let Definition { name, query, settings, time_column, cadence, forced, max_latency_ms, rank_error, time_zone } =
            &self.definition;
        let name = sql::literal(&sql::quote_path(&[self.schema.clone(), name.clone()]));
        let mut arguments = vec![
            name,
            sql::literal(&query.relative_sql()),
            format!("time_column := {}", sql::literal(time_column)),
            format!("lookback := to_microseconds({})", cadence.lookback),
            format!("every := to_microseconds({})", cadence.every),
            format!("rank_error := {rank_error:e}"),
        ];
        arguments.extend(time_zone.iter().map(|zone| format!("time_zone := {}", sql::literal(zone))));
        arguments.extend(forced.map(|strategy| format!("strategy := '{}'", strategy.name())));
        arguments.extend(max_latency_ms.map(|limit| format!("max_latency := to_milliseconds({limit:e})")));
        (format!("CALL hog_create_window({})", arguments.join(", ")), settings.clone())
    }

    /// The window that a user means by `text`.
    pub fn named(engine: &dyn Engine, text: &str) -> Result<Self> {
        Self::resolve(engine, text)?.ok_or_else(|| {
            error!(Catalog, "window '{text}' does not exist in an attached lake; hog_windows(lake) lists them")
        })
    }

    pub(super) fn resolve(engine: &dyn Engine, text: &str) -> Result<Option<Self>> {
        for (lake, schema, name) in engine.candidates(text)? {
            if let Some(window) = Self::find(&lake, &schema, &name)? {
                return Ok(Some(window));
            }
        }
        Ok(None)
    }

    pub(super) fn find(lake: &Attached, schema: &str, name: &str) -> Result<Option<Self>> {
        let Some(schema) = lake.txn.namespace(schema, None)? else { return Ok(None) };
        let table = lake.txn.table(&schema.name, &table_name(name), None)?;
        table.map(|table| Self::read(lake, &schema.name, table)).transpose()
    }

    /// By schema and name.
    pub fn all(lake: &Attached) -> Result<Vec<Self>> {
        let tables = hidden_tables(lake, TableKind::Window)?.into_iter();
        let mut all: Vec<_> = tables.map(|(schema, table)| Self::read(lake, &schema, table)).collect::<Result<_>>()?;
        all.sort_by(|a, b| (&a.schema, a.name()).cmp(&(&b.schema, b.name())));
        Ok(all)
    }

    pub(super) fn read(lake: &Attached, schema: &str, table: Arc<TableDef>) -> Result<Self> {
        let (definition, placement): (Definition, Placement) = from_extra(&table, EXTRA)?;
        definition.cadence.checked()?;
        Ok(Self { lake: lake.clone(), schema: schema.to_owned(), table, definition, placement })
    }

    pub(super) fn insert(lake: &Attached, schema: &str, definition: Definition) -> Result<Self> {
        let zone = definition.time_zone.clone().map(|zone| (WINDOW_ZONE.to_owned(), zone));
        let extras =
            zone.into_iter().chain([(EXTRA.to_owned(), to_json(&(&definition, Placement::UNPLANNED))?)]).collect();
        let columns = vec![Field::new("unused", ColType::Boolean)];
        let table = NewTable {
            name: table_name(&definition.name),
            kind: TableKind::Window,
            columns,
            extras,
            ..NewTable::default()
        };
        match lake.txn.ddl().create_table(schema, table, OnConflict::Ignore)? {
            Some(table) => Self::read(lake, schema, table),
            None => bail!(Catalog, "window \"{}\" already exists; drop it with hog_drop_window first", definition.name),
        }
    }

    pub(super) fn place(&mut self, placement: Placement) -> Result<()> {
        let value = Some(to_json(&(&self.definition, &placement))?);
        self.table =
            self.lake.txn.ddl().alter_table(self.table.id, &Alter::SetExtra { key: EXTRA.to_owned(), value })?;
        self.placement = placement;
        Ok(())
    }

    /// The layout of its panes, if its strategy is `strategy`.
    pub(super) fn layout(&self, strategy: Strategy) -> Option<&Layout> {
        self.placement.layout.as_ref().filter(|_| self.placement.strategy == strategy)
    }

    pub(super) fn pin<'e>(&self, engine: &'e dyn Engine) -> Result<Box<dyn Session + 'e>> {
        self.definition.settings.check(engine, &self.definition.query.sql(&self.lake.name))?;
        self.definition.settings.pin(engine, &self.lake).map(|mut session| {
            session.read_in_real_time();
            session
        })
    }

    pub(super) fn blame(&self, cause: Error) -> Error {
        cause.context(format_args!("window \"{}\"", self.name()))
    }
}

fn table_name(window: &str) -> String {
    hidden_name(&format!("{EXTRA} {}", window.to_ascii_lowercase()))
}

/// A hidden table's name that depends only on `identity`.
pub fn hidden_name(identity: &str) -> String {
    format!("_hog_state_{}", Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes()).simple())
}

/// The hidden tables of one kind, with their schemas.
pub fn hidden_tables(lake: &Attached, kind: TableKind) -> Result<Vec<(String, Arc<TableDef>)>> {
    let mut found = Vec::new();
    for schema in lake.txn.namespaces(None)? {
        for (id, _) in lake.txn.table_names(&schema.name, None)?.iter().filter(|(_, it)| storage::is_hidden_name(it)) {
            let table = lake.txn.table_by_id(*id, None)?.filter(|table| table.kind == kind);
            found.extend(table.map(|table| (schema.name.clone(), table)));
        }
    }
    Ok(found)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(InvalidInput, "cannot store a window's state: {cause}"))
}

pub fn from_extra<T: DeserializeOwned>(table: &TableDef, extra: &str) -> Result<T> {
    serde_json::from_str(table.extras.get(extra).map_or("", String::as_str))
        .map_err(|cause| error!(Io, "the window definition in the catalog's table {} is damaged: {cause}", table.name))
}
