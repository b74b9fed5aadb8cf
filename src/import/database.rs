//! Importing a database by running the SQL of its objects in the lake, and then inserting its rows.

use std::collections::{HashMap, HashSet};

use super::ducklake::DuckLake;
use super::request::{Import, Line, Status};
use crate::bail;
use crate::engine::sql::{literal, qualified, quote};
use crate::engine::tokens::{Kind, Token};
use crate::engine::{Object, Session, TableRef};
use crate::error::{ErrorKind, Result};

/// Most objects refer only to those of earlier kinds.
const ORDER: [&str; 8] = ["schema", "type", "sequence", "macro", "table", "index", "table macro", "view"];

pub(super) fn import(request: &Import) -> Result<Vec<Line>> {
    let Import { engine, lake, source, .. } = *request;
    // All rows are read in one transaction of the source. It starts before the sequences are listed, so that they are
    // past every value in the rows.
    let mut reader = engine.pin(lake)?;
    reader.execute("BEGIN")?;
    reader.execute(&format!("USE {}", quote(source))).map_err(|cause| {
        cause.context(format_args!("cannot import '{source}', which must be the name of an attached database"))
    })?;
    let mut database = engine.list_database(source, &lake.name)?;
    database
        .objects
        .sort_by_key(|it| (ORDER.iter().position(|kind| *kind == it.kind), it.schema.clone(), it.name.clone()));
    let ducklake = (database.kind == "ducklake").then(|| DuckLake::open(&mut *reader, source)).transpose()?;
    if !request.copy && ducklake.is_none() {
        bail!(Binder, "copy := false is for a DuckLake, and '{source}' is none; leave it out");
    }

    let mut lines = Definer::new(request, &database.objects, ducklake.as_ref())?.define_all()?;
    request.refuse_obstacles(&lines)?;
    let is_table = |(object, line): &(&Object, &mut Line)| object.kind == "table" && line.status == Status::Imported;
    let tables = Vec::from_iter(database.objects.iter().zip(&mut lines).filter(is_table));
    let step = 1.0 / tables.len() as f64;
    for (done, (object, line)) in tables.into_iter().enumerate() {
        engine.report_progress(done as f64 * step, step);
        match fill(request, &mut *reader, object, ducklake.as_ref().filter(|_| !request.copy)) {
            Ok(detail) => line.detail = detail,
            Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
            Err(cause) if !request.dry_run => {
                return Err(cause.context(format_args!("cannot import {}", line.subject())));
            }
            Err(cause) => {
                (line.status, line.detail) = (Status::Obstacle, Some(cause.message));
                ["ROLLBACK", "BEGIN"].into_iter().try_for_each(|sql| reader.execute(sql))?;
            }
        }
    }
    Ok(lines)
}

/// Gives a table its rows, and describes how. A dry run copies none.
fn fill(
    request: &Import,
    reader: &mut dyn Session,
    object: &Object,
    in_place: Option<&DuckLake>,
) -> Result<Option<String>> {
    let Some(table) = TableRef::find(request.lake, &object.schema, &object.name, None)? else {
        bail!(Catalog, "the lake has no such table")
    };
    let registered = in_place.map(|source| source.register(request.engine, reader, object, &table)).transpose()?;
    let columns = Vec::from_iter(object.stored_columns.iter().map(|name| quote(name))).join(", ");
    let from = qualified(request.source, &object.schema, &object.name);
    let rest = if request.dry_run { "WHERE false" } else { registered.as_ref().map_or("", |it| it.other_rows) };
    let inserted = reader
        .query(&format!("INSERT INTO {} ({columns}) SELECT {columns} FROM {from} {rest}", table.sql_name()), &[])?;
    let inserted = inserted.first().and_then(|row| row.first()?.as_int()).unwrap_or_default();
    let copied = (!request.dry_run).then(|| format!("{inserted} {} copied", if inserted == 1 { "row" } else { "rows" }));
    Ok(copied.into_iter().chain(registered.map(|it| it.detail)).reduce(|first, second| format!("{first}; {second}")))
}

/// Creates the objects, with no rows.
struct Definer<'a> {
    request: &'a Import<'a>,
    objects: &'a [Object],
    ducklake: Option<&'a DuckLake>,
    session: Box<dyn Session + 'a>,
    /// The SQL of the objects that the lake had before.
    existing: HashMap<[String; 3], String>,
    /// In lower case: the source's schemas, and its other objects.
    schemas: HashSet<String>,
    names: HashSet<String>,
}

fn key(object: &Object) -> [String; 3] {
    [&object.kind, &object.schema, &object.name].map(|text| text.to_ascii_lowercase())
}

impl<'a> Definer<'a> {
    fn new(request: &'a Import, objects: &'a [Object], ducklake: Option<&'a DuckLake>) -> Result<Self> {
        let Import { engine, lake, .. } = *request;
        let mut session = engine.pin(lake)?;
        session.execute(&format!("USE {}.main", quote(&lake.name)))?;
        let existing = engine.list_database(&lake.name, &lake.name)?.objects;
        let existing = existing.into_iter().map(|object| (key(&object), object.sql)).collect();
        let named = |is_schema| {
            let of_kind = objects.iter().filter(|object| (object.kind == "schema") == is_schema);
            of_kind.map(|object| object.name.to_ascii_lowercase()).collect()
        };
        Ok(Self { request, objects, ducklake, session, existing, schemas: named(true), names: named(false) })
    }

    /// One line for each object. One that fails may need another, so it is tried again as long as others succeed.
    fn define_all(mut self) -> Result<Vec<Line>> {
        let line = |object: &Object| Line::new(Some(&object.schema), &object.name, &object.kind);
        let mut lines = Vec::from_iter(self.objects.iter().map(line));
        let mut waiting = Vec::from_iter(self.objects.iter().enumerate());
        loop {
            let mut failed = Vec::new();
            for &(at, object) in &waiting {
                lines[at] = match self.request.lake.txn.atomically(|| self.define(object)) {
                    Ok(true) => line(object),
                    Ok(false) => line(object).with(Status::Skipped, "the lake already has it"),
                    Err(cause) if cause.kind == ErrorKind::Interrupted => return Err(cause),
                    Err(cause) => {
                        failed.push((at, object));
                        let (status, outcome) = match object.kind.as_str() {
                            "index" if !object.sql.starts_with("CREATE UNIQUE") => (Status::Skipped, ""),
                            "table" => {
                                (Status::Obstacle, ". A table that is already in the lake, and empty, is filled")
                            }
                            _ => (Status::Obstacle, ""),
                        };
                        line(object).with(status, cause.message + outcome)
                    }
                };
            }
            if failed.is_empty() || failed.len() == waiting.len() {
                return Ok(lines);
            }
            // What failed for lack of a later object comes first no more.
            failed.reverse();
            waiting = failed;
        }
    }

    /// False if there is nothing to do.
    fn define(&mut self, object: &Object) -> Result<bool> {
        let lake = self.request.lake;
        let (name, sql) = (qualified(&lake.name, &object.schema, &object.name), self.in_the_lake(&object.sql)?);
        let mut statements = match (object.kind.as_str(), self.existing.get(&key(object))) {
            ("table", Some(_)) => {
                if !self.session.query(&format!("SELECT 1 FROM {name} LIMIT 1"), &[])?.is_empty() {
                    bail!(Catalog, "the lake has a table of that name, with rows; rename or drop it");
                }
                return Ok(true);
            }
            (_, Some(own)) if *own == sql => return Ok(false),
            (kind, Some(_)) => bail!(Catalog, "the lake has another {kind} of that name; rename or drop one of them"),
            ("schema", None) => vec![format!("CREATE SCHEMA {}.{}", quote(&lake.name), quote(&object.name))],
            _ => vec![sql],
        };
        let layout = self.ducklake.filter(|_| object.kind == "table").map(|source| source.layout(object));
        statements.extend(layout.into_iter().flatten().map(|clause| format!("ALTER TABLE {name} SET {clause}")));
        for (column, comment) in &object.comments {
            let subject = match (object.kind.as_str(), column.as_str()) {
                ("table macro", _) => format!("MACRO TABLE {name}"),
                (kind, "") => format!("{kind} {name}"),
                _ => format!("COLUMN {name}.{}", quote(column)),
            };
            statements.push(format!("COMMENT ON {subject} IS {}", literal(comment)));
        }
        statements.iter().try_for_each(|sql| self.session.execute(sql)).map(|()| true)
    }

    /// Names that begin with the source's would go on reading it, so they get the lake's.
    fn in_the_lake(&self, sql: &str) -> Result<String> {
        let name = |token: &Token| match &token.kind {
            Kind::Word(name) | Kind::QuotedName(name) => name.to_ascii_lowercase(),
            _ => String::new(),
        };
        let (source, tokens) = (self.request.source.to_ascii_lowercase(), self.request.engine.tokenize(sql)?);
        let is_dot = |at: usize| tokens.get(at).is_some_and(|token| token.is_symbol("."));
        let is_only_a_database = !self.schemas.contains(&source) && !self.names.contains(&source);
        let (mut result, mut end) = (String::new(), 0);
        for (at, (token, next)) in tokens.iter().zip(tokens.iter().skip(2)).enumerate() {
            let starts_name = name(token) == source && is_dot(at + 1) && !at.checked_sub(1).is_some_and(is_dot);
            let has_schema = || self.schemas.contains(&name(next)) && is_dot(at + 3);
            if starts_name && (has_schema() || is_only_a_database && self.names.contains(&name(next))) {
                result += &sql[std::mem::replace(&mut end, token.span.end)..token.span.start];
                result += &quote(&self.request.lake.name);
            }
        }
        Ok(result + &sql[end..])
    }
}
