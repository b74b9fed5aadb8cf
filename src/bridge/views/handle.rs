//! What one of DuckDB's view entries stands for.

use super::ffi::{ViewDraft, ViewQuery};
use crate::bridge::boundary::{Throws, guard_waiting};
use crate::bridge::catalog::Txn;
use crate::bridge::ffi::{Datum, Existing, Host, MaybeText, Pair};
use crate::bridge::values::{from_pairs, to_pairs};
use crate::derived::views::{self, Change, Draft, LakeView};
use crate::error::Result;

#[derive(Clone)]
pub struct View(LakeView);

pub fn find_view(txn: &Txn, schema: &str, name: &str, at: &Datum) -> Throws<Vec<View>> {
    txn.guard(|| {
        let at = at.to_at().map(|at| txn.lake.txn.resolve(at)).transpose()?;
        Ok(Vec::from_iter(LakeView::find(&txn.lake, schema, name, at)?.map(View)))
    })
}

pub fn list_views(txn: &Txn, schema: &str) -> Throws<Vec<View>> {
    txn.guard(|| Ok(LakeView::list(&txn.lake, &[schema.to_owned()])?.into_iter().map(View).collect()))
}

pub fn create_view(host: &Host, txn: &Txn, schema: &str, draft: &ViewDraft, existing: &Existing) -> Throws<()> {
    txn.guard(|| {
        let draft = Draft {
            name: draft.name.clone(),
            sql: draft.sql.clone(),
            aliases: draft.aliases.clone(),
            comment: draft.comment.get(),
            column_comments: from_pairs(&draft.column_comments).into_iter().collect(),
            copied: draft.copied,
        };
        let locate = |parts: &[String]| super::locate(host, &txn.lake, schema, parts);
        views::create(host, &txn.lake, schema, draft, (*existing).into(), &locate)
    })
}

impl View {
    fn guard<T>(&self, body: impl FnOnce() -> Result<T>) -> Throws<T> {
        guard_waiting(self.0.lake.txn.interrupt(), body)
    }

    pub fn boxed(&self) -> Box<Self> {
        Box::new(self.clone())
    }

    pub fn identity(&self) -> String {
        format!("{} {:?}", self.0.view.id, self.0.at)
    }

    /// A view with a damaged row is still listed, and can be dropped.
    pub fn definition(&self) -> ViewDraft {
        let details = self.0.details().cloned().unwrap_or_default();
        ViewDraft {
            name: self.0.view.name.clone(),
            sql: self.0.view.sql.clone(),
            aliases: details.aliases,
            comment: details.comment.into(),
            column_comments: to_pairs(details.column_comments),
            copied: false,
        }
    }

    pub fn query(&self, host: &Host) -> Throws<ViewQuery> {
        self.guard(|| self.0.select(host).map(ViewQuery::from))
    }

    pub fn current_columns(&self) -> Throws<Vec<Pair>> {
        self.guard(|| Ok(to_pairs(self.0.current_columns().unwrap_or_default().iter().cloned())))
    }

    pub fn is_suspect(&self) -> Throws<bool> {
        self.guard(|| Ok(self.0.may_be_broken()))
    }

    pub fn may_lack_sources(&self) -> bool {
        self.0.may_lack_sources()
    }

    pub fn check(&self, host: &Host) -> Throws<()> {
        self.guard(|| views::check(host, &self.0))
    }

    pub fn rename(&self, host: &Host, name: &str) -> Throws<()> {
        self.guard(|| views::alter(host, &self.0, Change::Rename(name.to_owned())))
    }

    pub fn set_comment(&self, host: &Host, column: &MaybeText, comment: &MaybeText) -> Throws<()> {
        let change = match column.get() {
            Some(column) => Change::CommentColumn(column, comment.get()),
            None => Change::Comment(comment.get()),
        };
        self.guard(|| views::alter(host, &self.0, change))
    }

    pub fn remove(&self) -> Throws<()> {
        self.guard(|| self.0.lake.txn.ddl().drop_view(&self.0.view))
    }
}
