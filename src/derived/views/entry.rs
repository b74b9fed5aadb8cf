//! A view as one transaction sees it, and whether its stored columns still hold.

use std::sync::Arc;

use super::metadata::{Details, Metadata, Record};
use super::{rows, text};
use crate::derived::objects::is_object;
use crate::engine::{Attached, Engine, Outline, Select};
use crate::error::{Error, Result};
use crate::format::SnapshotId;
use crate::lake::View;

#[derive(Clone)]
pub struct LakeView {
    pub lake: Attached,
    pub schema: String,
    pub view: Arc<View>,
    pub at: Option<SnapshotId>,
    pub(super) record: Arc<Record>,
}

impl LakeView {
    /// Costs a round trip only if there is such a view.
    pub fn find(lake: &Attached, schema: &str, name: &str, at: Option<SnapshotId>) -> Result<Option<Self>> {
        let Some(view) = lake.txn.view(schema, name, at)?.filter(|view| !is_object(view)) else { return Ok(None) };
        let schema = lake.txn.namespace(schema, at)?.map_or_else(|| schema.to_owned(), |namespace| namespace.name);
        Ok(Self::load(lake, vec![(schema, view)], at)?.pop())
    }

    /// The views of these schemas, in one round trip.
    pub fn list(lake: &Attached, schemas: &[String]) -> Result<Vec<Self>> {
        let mut views = Vec::new();
        for schema in schemas {
            views.extend(
                lake.txn
                    .views(schema, None)?
                    .into_iter()
                    .filter(|view| !is_object(view))
                    .map(|view| (schema.clone(), view)),
            );
        }
        Self::load(lake, views, None)
    }

    fn load(lake: &Attached, views: Vec<(String, Arc<View>)>, at: Option<SnapshotId>) -> Result<Vec<Self>> {
        let mut records = rows::load(&lake.txn, views.iter().map(|(_, view)| view.id))?;
        let entry = |(schema, view): (String, Arc<View>)| {
            let blank = || Arc::new(Record { details: Ok(Details::default()), stamp: None });
            Self { lake: lake.clone(), schema, record: records.remove(&view.id).unwrap_or_else(blank), view, at }
        };
        Ok(views.into_iter().map(entry).collect())
    }

    /// Its name in messages.
    pub fn label(&self) -> String {
        format!("{}.{}", self.schema, self.view.name)
    }

    pub fn details(&self) -> Result<&Details> {
        self.record.details.as_ref().map_err(|cause| self.invalid(cause.clone()))
    }

    pub fn select(&self, engine: &dyn Engine) -> Result<Select> {
        self.select_from(&outline(engine, &self.view).map_err(|cause| self.invalid(cause))?)
    }

    pub(super) fn select_from(&self, outline: &Outline) -> Result<Select> {
        Ok(Select {
            sql: text::to_runnable(outline, &self.lake, &self.schema, self.at)?,
            stored: outline.text.clone(),
            aliases: self.details()?.aliases.clone(),
        })
    }

    /// The stored metadata, if no dependency in the lake has changed since. A check that fails counts as a change.
    pub(super) fn current_metadata(&self) -> Option<&Metadata> {
        let stamp = self.record.stamp.as_ref().filter(|_| self.at.is_none())?;
        stamp.holds(&self.lake.txn).unwrap_or(false).then_some(&stamp.derived)
    }

    /// The names and SQL types of its columns, if they are known without binding it.
    pub fn current_columns(&self) -> Option<&[(String, String)]> {
        self.current_metadata()
            .filter(|derived| !derived.outside && derived.error.is_none())
            .map(|it| it.columns.as_slice())
    }

    /// Whether the lake may have changed in a way that breaks it.
    pub fn may_be_broken(&self) -> bool {
        self.at.is_none() && self.current_metadata().is_none_or(|derived| derived.error.is_some())
    }

    /// Whether its text may name nothing in the lake. The text never changes, so a stale stamp can tell too.
    pub fn may_lack_sources(&self) -> bool {
        self.dependency_count() == 0
    }

    /// As of its stamp. A view has more than any view that it reads.
    pub fn dependency_count(&self) -> usize {
        self.record.stamp.as_ref().map_or(0, |stamp| stamp.derived.dependencies.len())
    }

    pub(super) fn invalid(&self, cause: Error) -> Error {
        cause.context(format_args!("view \"{}\" is invalid", self.label()))
    }
}

/// The dialect that we write.
pub const DIALECT: &str = "duckdb";

pub fn outline(engine: &dyn Engine, view: &View) -> Result<Outline> {
    engine.outline(&view.sql).map_err(|cause| match view.dialect.as_str() {
        DIALECT => cause,
        other => cause.context(format_args!("it is written for {other}, and DuckDB cannot parse it")),
    })
}
