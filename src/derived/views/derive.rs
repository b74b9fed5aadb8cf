//! Working out a view's columns and dependencies, or which dependency broke it.

use std::collections::HashSet;

use super::entry::{self, LakeView};
use super::metadata::{Dependency, Metadata, Object};
use crate::bail;
use crate::derived::names::{Source, sources};
use crate::engine::{Binding, Engine, Outline};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{ViewId, names};

/// DuckDB's binder gives up before this, at its default `max_expression_depth`.
const MAX_DEPTH: usize = 400;

/// Binds the view. Fails only for a cause that says nothing about it, such as an interrupt or a lost connection;
/// any other error comes back beside the metadata.
pub fn derive(engine: &dyn Engine, entry: &LakeView) -> Result<(Metadata, Option<Error>)> {
    let (derived, seen, path, views) = Default::default();
    let mut walk = Walk { engine, entry, derived, seen, path, views };
    let outline = entry::outline(engine, &entry.view).and_then(|outline| {
        walk.visit(&entry.schema, &entry.view.name, entry.view.id, &outline)?;
        Ok(outline)
    });
    let bound = outline.and_then(|outline| bind(engine, entry, &outline).map_err(|cause| walk.blame(cause)));
    let mut derived = walk.derived;
    match bound {
        Ok(binding) => {
            derived.columns = binding.columns;
            derived.outside |= binding.outside;
            Ok((derived, None))
        }
        Err(cause) if is_transient(&cause) => Err(cause),
        Err(cause) => {
            let cause = entry.invalid(cause);
            derived.outside |= entry.record.stamp.as_ref().is_some_and(|stamp| stamp.derived.outside);
            derived.error = Some(cause.message.replace('\0', ""));
            Ok((derived, Some(cause)))
        }
    }
}

/// Fails, naming the broken dependency, if the view cannot be bound.
pub fn check(engine: &dyn Engine, entry: &LakeView) -> Result<()> {
    derive(engine, entry)?.1.map_or(Ok(()), Err)
}

fn is_transient(cause: &Error) -> bool {
    matches!(cause.kind, ErrorKind::Interrupted | ErrorKind::Io | ErrorKind::Conflict | ErrorKind::Permission)
}

/// The names that a view in `schema` reads directly, each once.
pub fn source_names(outline: &Outline, schema: &str) -> Vec<String> {
    let name = |source: &Source| match source.in_lake(schema) {
        Some((schema, name)) => format!("{schema}.{name}"),
        None if source.parts.len() == 1 => source.parts.concat(),
        None => names::show_path(&source.parts),
    };
    let mut seen = HashSet::new();
    sources(outline).iter().map(name).filter(|name| seen.insert(name.to_lowercase())).collect()
}

/// Binds one view, and says on failure what it reads.
fn bind(engine: &dyn Engine, entry: &LakeView, outline: &Outline) -> Result<Binding> {
    let cause = match engine.bind(&entry.lake, &entry.select_from(outline)?) {
        Err(cause) if !is_transient(&cause) => cause,
        result => return result,
    };
    for source in sources(outline).iter().filter(|source| !source.travels()) {
        let Some((schema, name)) = source.in_lake(&entry.schema) else { continue };
        if Object::find(&entry.lake.txn, schema, name)? == Object::Missing {
            bail!(Catalog, "it reads \"{schema}.{name}\", which does not exist; create that, or replace the view");
        }
    }
    Err(match source_names(outline, &entry.schema).as_slice() {
        [] => cause,
        names => cause.context(format_args!("its query does not fit {}", names.join(", "))),
    })
}

/// A depth-first search through the texts of views.
struct Walk<'a> {
    engine: &'a dyn Engine,
    entry: &'a LakeView,
    derived: Metadata,
    seen: HashSet<(String, String)>,
    /// The views that lead to the one being visited.
    path: Vec<(ViewId, String)>,
    /// The schema and name of each view that was reached, after those of the views that it reads.
    views: Vec<(String, String)>,
}

impl Walk<'_> {
    fn visit(&mut self, schema: &str, name: &str, id: ViewId, outline: &Outline) -> Result<()> {
        if self.path.len() >= MAX_DEPTH {
            bail!(Binder, "views are nested more than {MAX_DEPTH} deep; store an inner one as a table");
        }
        self.path.push((id, format!("{schema}.{name}")));
        for source in sources(outline) {
            match source.in_lake(schema) {
                // A snapshot expires without any new one to say so.
                Some(_) if source.travels() => self.derived.outside = true,
                Some((schema, name)) => self.follow(schema, name)?,
                None => self.derived.outside = true,
            }
        }
        self.path.pop();
        Ok(())
    }

    fn follow(&mut self, schema: &str, name: &str) -> Result<()> {
        let txn = &self.entry.lake.txn;
        let object = Object::find(txn, schema, name)?;
        let is_new = self.seen.insert((schema.to_owned(), name.to_owned()));
        if is_new {
            self.derived.dependencies.push(Dependency { schema: schema.to_owned(), name: name.to_owned(), object });
        }
        let Object::View(id) = object else { return Ok(()) };
        if let Some(start) = self.path.iter().position(|(visiting, _)| *visiting == id) {
            let circle = self.path.iter().skip(start).chain(self.path.get(start));
            let circle: Vec<_> = circle.map(|(_, label)| label.as_str()).collect();
            let circle = circle.join(" -> ");
            bail!(
                Binder,
                "the views form a cycle, which would cause infinite recursion: {circle}; replace one of them"
            );
        }
        let Some(view) = txn.view(schema, name, None)?.filter(|_| is_new) else { return Ok(()) };
        // Binding reports a view that does not parse.
        if let Ok(outline) = entry::outline(self.engine, &view) {
            self.visit(schema, &view.name, id, &outline)?;
        }
        self.views.push((schema.to_owned(), view.name.clone()));
        Ok(())
    }

    /// The error of the lowest view that does not bind, or `cause` if all the views below do.
    fn blame(&self, cause: Error) -> Error {
        let check = |(schema, name): &(String, String)| {
            let Some(inner) = LakeView::find(&self.entry.lake, schema, name, None)? else { return Ok(()) };
            let bound =
                entry::outline(self.engine, &inner.view).and_then(|outline| bind(self.engine, &inner, &outline));
            bound.map(drop).map_err(|cause| cause.context(format_args!("it depends on the view \"{}\"", inner.label())))
        };
        if is_transient(&cause) { cause } else { self.views.iter().try_for_each(check).err().unwrap_or(cause) }
    }
}
