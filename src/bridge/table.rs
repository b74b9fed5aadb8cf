//! What one of DuckDB's table entries stands for.

use std::sync::Arc;

use super::boundary::{Throws, guard_waiting};
use super::ffi::{Alteration, Column, Host, MaybeText, Pair};
use super::modification::Modification;
use super::scan::Source;
use super::values::to_pairs;
use crate::bail;
use crate::derived::materialized::{self, storage};
use crate::engine::{Attached, Engine, Staged, TableRef, sql};
use crate::error::Result;
use crate::format::{Alter, ColType, Field, ROW_ID_COLUMN, ROW_ID_FIELD};

#[derive(Clone)]
pub struct Table {
    table: TableRef,
    name: String,
    staged: Option<Staged>,
    /// Whether hidden columns show and a materialized view may be written, as only on a pinned connection.
    internal: bool,
}

/// The last column of a file with explicit row ids.
pub fn row_id_column() -> Column {
    let field = Field { id: ROW_ID_FIELD, ..Field::new(ROW_ID_COLUMN, ColType::Long).not_null() };
    // A user's column may have the real name.
    Column { name: "_hog$id".to_owned(), ..Column::from(&field) }
}

impl Table {
    pub fn stored(table: TableRef) -> Self {
        Self { name: table.def.name.clone(), table, staged: None, internal: false }
    }

    pub fn state(table: TableRef, name: &str) -> Self {
        Self { name: name.to_owned(), table, staged: None, internal: true }
    }

    pub fn staged(lake: &Attached, name: &str, staged: Staged) -> Self {
        let def = match &staged {
            Staged::Rows(scan) => scan.table().clone(),
            Staged::Files(def, _) => def.clone(),
        };
        let table = TableRef { lake: lake.clone(), schema: String::new(), def, at: None };
        Self { table, name: name.to_owned(), staged: Some(staged), internal: true }
    }

    fn guard<T>(&self, body: impl FnOnce() -> Result<T>) -> Throws<T> {
        guard_waiting(self.table.lake.txn.interrupt(), body)
    }

    pub fn boxed(&self) -> Box<Self> {
        Box::new(self.clone())
    }

    pub fn identity(&self) -> String {
        format!("{:p} {:?} {} {}", Arc::as_ptr(&self.table.def), self.table.at, self.table.schema, self.name)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_view(&self) -> bool {
        self.table.def.is_materialized_view()
    }

    pub fn comment(&self) -> MaybeText {
        self.table.def.comment.as_deref().into()
    }

    pub fn columns(&self) -> Vec<Column> {
        let shown = self.table.def.columns.iter().filter(|field| !field.hidden || self.internal);
        let row_id = matches!(self.staged, Some(Staged::Files(..))).then(row_id_column);
        shown.map(Column::from).chain(row_id).collect()
    }

    pub fn options(&self) -> Vec<Pair> {
        to_pairs(self.table.def.shown_options())
    }

    pub fn source(&self) -> Throws<Box<Source>> {
        self.guard(|| {
            let scan = match &self.staged {
                Some(Staged::Rows(scan)) => scan.clone(),
                _ => self.table.scan()?,
            };
            Ok(Box::new(Source::new(scan)))
        })
    }

    pub fn alter(&self, host: &Host, alteration: &Alteration) -> Throws<()> {
        self.guard(|| {
            let alter = alteration.to_alter()?;
            if self.is_view() {
                return materialized::alter(&self.table, &alter);
            }
            if let Alter::SetNotNull { path } = &alter {
                self.check_no_nulls(host, path)?;
            }
            self.writable()?.lake.txn.ddl().alter_table(self.table.def.id, &alter).map(drop)
        })
    }

    fn check_no_nulls(&self, engine: &dyn Engine, path: &[String]) -> Result<()> {
        let field = self.table.def.resolve(path)?;
        let query =
            format!("SELECT 1 FROM {} WHERE {} IS NULL LIMIT 1", self.table.sql_name(), sql::quote(&field.name));
        if field.nullable && !engine.pin(&self.table.lake)?.query(&query, &[])?.is_empty() {
            bail!(
                Constraint,
                "NOT NULL constraint failed: {}.{} holds NULLs; update or delete those rows first",
                self.name,
                field.name
            );
        }
        Ok(())
    }

    pub fn remove(&self, as_view: bool) -> Throws<()> {
        self.guard(|| match (self.is_view(), as_view) {
            (true, true) => materialized::drop_view(&self.table),
            (true, false) => bail!(Catalog, "{} is a materialized view, not a table; use DROP VIEW", self.name),
            (false, true) => bail!(Catalog, "{} is a table, not a view; use DROP TABLE", self.name),
            (false, false) => self.writable()?.lake.txn.ddl().drop_table(self.table.def.id),
        })
    }

    pub fn truncate(&self) -> Throws<u64> {
        self.guard(|| self.writable()?.lake.txn.dml().truncate(self.table.def.id))
    }

    pub fn modify(&self, updates: bool) -> Throws<Box<Modification>> {
        self.guard(|| {
            let sink = if let Some(Staged::Files(_, sink)) = &self.staged { Some(sink.clone()) } else { None };
            Modification::new(self.writable()?.clone(), sink, updates).map(Box::new)
        })
    }

    fn writable(&self) -> Result<&TableRef> {
        if self.table.at.is_some() {
            bail!(Binder, "a past version of {} cannot be changed; leave out the AT clause", self.name);
        }
        self.table.lake.lake().ensure_writable()?;
        if !self.internal {
            storage::refuse_direct_write(&self.table.def)?;
        }
        Ok(&self.table)
    }
}
