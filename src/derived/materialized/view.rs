//! A materialized view and its stored definition.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::storage::{self, DEFINITION};
use crate::catalog::definitions;
use crate::derived::{FixedSettings, query};
use crate::engine::{Attached, Engine, TableRef, sql};
use crate::error::{Error, Result};
use crate::format::{TableDef, TableId};
use crate::{bail, error};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Definition {
    pub query: query::Definition,
    pub settings: FixedSettings,
    /// The microseconds between scheduled refreshes.
    pub every: Option<i64>,
    /// Its `PARTITIONED BY` and `SORTED BY` clauses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layout: Vec<String>,
}

impl Definition {
    pub fn new(engine: &dyn Engine, query: query::Definition, every: Option<i64>, layout: Vec<String>) -> Result<Self> {
        Ok(Self { query, settings: FixedSettings::capture(engine)?, every, layout })
    }

    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|cause| error!(InvalidInput, "cannot store the view's query: {cause}"))
    }
}

/// A materialized view, as one transaction sees it.
#[derive(Clone)]
pub struct View {
    pub lake: Attached,
    pub schema: String,
    pub table: Arc<TableDef>,
    pub(super) definition: Definition,
}

impl View {
    /// Fails if `table` is a plain table.
    pub fn of(table: TableRef) -> Result<Self> {
        let TableRef { lake, schema, def, .. } = table;
        let Some(json) = def.extras.get(DEFINITION).filter(|_| def.is_materialized_view()) else {
            bail!(Catalog, "\"{}\" is a table, not a materialized view", def.name);
        };
        let definition = serde_json::from_str(json).map_err(|cause| {
            error!(Io, "the definition of materialized view \"{}\" is damaged ({cause}); create it again", def.name)
        })?;
        Ok(Self { lake, schema, table: def, definition })
    }

    /// The view that a user means by `name`.
    pub fn named(engine: &dyn Engine, name: &str) -> Result<Self> {
        let missing = || error!(Catalog, "materialized view {name} does not exist in an attached lake");
        Self::of(engine.find_table(name, None)?.ok_or_else(missing)?)
    }

    /// `None` if the table has been dropped, or holds no view.
    pub fn by_id(lake: &Attached, id: TableId) -> Result<Option<Self>> {
        table_of_view(lake, id)?.map(Self::of).transpose()
    }

    /// Its query, for a connection whose default database is a copy of the lake, and the settings that it needs.
    pub fn relative_query(&self) -> (String, FixedSettings) {
        (self.definition.query.relative_sql(), self.definition.settings.clone())
    }

    /// The statement that creates it on such a connection.
    pub fn create_sql(&self) -> String {
        let every = self.definition.every.map(|micros| format!("REFRESH EVERY '{micros} microseconds'"));
        let real_time = self.table.is_real_time_view().then(|| "REALTIME".to_owned());
        let clauses = real_time.iter().chain(&every).chain(&self.definition.layout).map(|clause| format!(" {clause}"));
        let (name, query) = (sql::quote_path(&[self.schema.clone(), self.table.name.clone()]), self.relative_query().0);
        format!("CREATE MATERIALIZED VIEW {name}{} AS {query}", clauses.collect::<String>())
    }

    pub(super) fn sql_name(&self) -> String {
        sql::qualified(&self.lake.name, &self.schema, &self.table.name)
    }

    pub(super) fn explain(&self, action: &str, cause: Error) -> Error {
        cause.context(format_args!("cannot {action} materialized view \"{}\"", self.table.name))
    }

    /// How programs name the view's table, and then `companions` others.
    pub(super) fn storage_names(&self, companions: usize) -> Vec<String> {
        let (lake, name) = (&self.lake.name, &self.table.name);
        let others = (1..=companions).map(|number| sql::qualified(lake, &self.schema, &format!("{name}${number}")));
        [storage::state_name(lake, &self.schema, &self.table)].into_iter().chain(others).collect()
    }
}

/// The tables of a lake's views, by schema and name. No other table is loaded, unless the transaction ran DDL.
pub(super) fn view_tables(lake: &Attached) -> Result<Vec<TableRef>> {
    let mut ids = Vec::new();
    if lake.txn.has_ddl() {
        for schema in lake.txn.namespaces(None)? {
            ids.extend(lake.txn.tables(&schema.name, None)?.iter().map(|table| table.id));
        }
    } else {
        let (catalog, snapshot) = (lake.lake().catalog(), lake.txn.snapshot()?);
        ids = catalog.read(definitions::materialized_views(catalog, snapshot))?;
    }
    let mut tables: Vec<_> =
        ids.into_iter().filter_map(|id| table_of_view(lake, id).transpose()).collect::<Result<_>>()?;
    tables.sort_by(|a, b| (&a.schema, &a.def.name).cmp(&(&b.schema, &b.def.name)));
    Ok(tables)
}

fn table_of_view(lake: &Attached, id: TableId) -> Result<Option<TableRef>> {
    let Some(def) = lake.txn.table_by_id(id, None)?.filter(|def| def.is_materialized_view()) else { return Ok(None) };
    let schema = lake.txn.namespace_by_id(def.namespace, None)?;
    Ok(schema.map(|schema| TableRef { lake: lake.clone(), schema: schema.name, def, at: None }))
}
