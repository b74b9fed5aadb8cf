//! Creating, renaming and commenting on views.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::derive::derive;
use super::entry::{DIALECT, LakeView};
use super::metadata::{Basis, DatedMetadata, Details, Metadata, Object, Record};
use super::{rows, text};
use crate::derived::names::{is_bound, refuse_computed_names};
use crate::derived::objects;
use crate::engine::{Attached, Engine, Select};
use crate::error::{Error, Result};
use crate::format::names;
use crate::lake::{NewView, OnConflict, Transaction, View};
use crate::{bail, error};

/// A CREATE VIEW.
pub struct Draft {
    pub name: String,
    pub sql: String,
    pub aliases: Vec<String>,
    pub comment: Option<String>,
    pub column_comments: BTreeMap<String, String>,
    /// Whether it comes with a whole database, so that its sources may yet have to follow.
    pub copied: bool,
}

/// The database and schema in which the creator's connection finds a name.
pub type Locate<'a> = &'a dyn Fn(&[String]) -> Result<Option<(String, String)>>;

pub enum Change {
    Rename(String),
    Comment(Option<String>),
    CommentColumn(String, Option<String>),
}

pub fn create(
    engine: &dyn Engine,
    lake: &Attached,
    schema: &str,
    draft: Draft,
    on_conflict: OnConflict,
    locate: Locate,
) -> Result<()> {
    let Draft { name, sql, aliases, comment, column_comments, copied } = draft;
    if !copied {
        refuse_computed_names(&engine.outline(&sql)?)?;
    }
    let sql = stored_sql(engine, lake, schema, &sql, Some(locate).filter(|_| !copied))?;
    lake.txn.atomically(|| {
        let view = NewView { name, dialect: DIALECT.to_owned(), sql };
        let Some(view) = lake.txn.ddl().create_view(schema, view, on_conflict)? else { return Ok(()) };
        let failure = describe(engine, lake, schema, view, Details { aliases, comment, column_comments })?;
        failure.filter(|_| !copied).map_or(Ok(()), Err)
    })
}

/// The query of a view or macro in `schema`, as it is stored. Without `locate`, names mean nothing outside the lake.
pub fn stored_sql(
    engine: &dyn Engine,
    lake: &Attached,
    schema: &str,
    sql: &str,
    locate: Option<Locate>,
) -> Result<String> {
    let locate = |parts: &[String]| {
        let inside = |schema: &str| Some((lake.name.clone(), schema.to_owned()));
        // The lake comes first, since its creator's temp tables would be of no use to a view.
        if let [name] | [_, name] = parts {
            let home = if let [home, _] = parts { home } else { schema };
            if Object::find(&lake.txn, home, name)? != Object::Missing {
                return Ok(inside(home));
            }
        }
        // What is not found may exist at a past snapshot.
        Ok(locate.map(|locate| locate(parts)).transpose()?.flatten().or_else(|| match parts {
            [database, _] if database.eq_ignore_ascii_case(&lake.name) => inside(schema),
            [database, schema, _] if database.eq_ignore_ascii_case(&lake.name) => inside(schema),
            _ => None,
        }))
    };
    let outline = engine.outline(sql)?;
    outline.refuse_secrets()?;
    let binds = |stored: &str| {
        let sql = text::to_runnable(&engine.outline(stored)?, lake, schema, None)?;
        is_bound(engine.bind(lake, &Select { sql, stored: stored.to_owned(), aliases: Vec::new() }))
    };
    objects::relative(engine, lake, schema, &text::to_stored(&outline, &lake.name, schema, locate, binds)?)
}

/// The format never changes a view's row, so every change ends it and begins another. That makes comments
/// transactional, visible at past snapshots, and a conflict for whoever changes the view at the same time.
pub fn alter(engine: &dyn Engine, entry: &LakeView, change: Change) -> Result<()> {
    let (mut name, mut details) = (entry.view.name.clone(), entry.details()?.clone());
    match change {
        Change::Rename(to) => name = to,
        Change::Comment(comment) => details.comment = comment,
        Change::CommentColumn(column, comment) => {
            let columns = engine.bind(&entry.lake, &entry.select(engine)?)?.columns;
            let (column, _) = names::resolve("column", &column, &columns, |(name, _)| name.as_str())?
                .ok_or_else(|| error!(Binder, "view \"{name}\" does not have a column with name \"{column}\""))?;
            details.column_comments.remove(column);
            details.column_comments.extend(comment.map(|comment| (column.clone(), comment)));
        }
    }
    if name == entry.view.name && details == *entry.details()? {
        return Ok(());
    }
    entry.lake.txn.atomically(|| {
        let view = entry.lake.txn.ddl().rename_view(&entry.view, &name)?;
        describe(engine, &entry.lake, &entry.schema, view, details).map(drop)
    })
}

/// Puts the row of a view that this transaction made into its commit. Returns why the view is invalid, if it is.
fn describe(
    engine: &dyn Engine,
    lake: &Attached,
    schema: &str,
    view: Arc<View>,
    details: Details,
) -> Result<Option<Error>> {
    if details.comment.iter().chain(details.column_comments.values()).any(|text| text.contains('\0')) {
        bail!(InvalidInput, "a comment cannot hold a NUL character");
    }
    let bare = Arc::new(Record { details: Ok(details.clone()), stamp: None });
    let entry = LakeView { lake: lake.clone(), schema: schema.to_owned(), view, at: None, record: bare };
    let (stamp, failure) = match derive(engine, &entry).and_then(|(it, failure)| Ok((stamp(&lake.txn, it)?, failure))) {
        Ok((stamp, failure)) => (Some(stamp), failure),
        Err(cause) => (None, Some(cause)),
    };
    engine.check_interrupt()?;
    let record = Arc::new(Record { details: Ok(details), stamp });
    rows::insert(&lake.txn, entry.view.id, record)?;
    Ok(failure)
}

fn stamp(txn: &Transaction, derived: Metadata) -> Result<DatedMetadata> {
    let tables: Result<Vec<_>> = derived.tables().filter_map(|id| txn.table_by_id(id, None).transpose()).collect();
    Ok(DatedMetadata { basis: Basis::Pending(tables?), derived })
}
