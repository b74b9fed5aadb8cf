//! What DuckDB's entries for macros, types and sequences stand for, and what a copy of a lake creates last.

// Clippy cannot see the contracts of the functions that `cxx` generates.
#[allow(clippy::missing_safety_doc, clippy::needless_lifetimes)]
mod ffi;

use ffi::{MacroOverload, MacroParameter, ObjectDraft, ObjectKind, Recipe, SequenceRange};

use super::boundary::{Throws, guard_waiting};
use super::catalog::Txn;
use super::ffi::{Datum, Existing, Host, MaybeText};
use super::views::locate;
use crate::derived::copying::{self, Copied};
use crate::derived::objects::{self, Definition, Kind, Overload, Parameter};
use crate::derived::views;
use crate::engine::Engine;
use crate::engine::secrets::refuse_login;
use crate::error::Result;
use crate::format::{Sequence, SnapshotId};
use crate::lake::sequences;

const KINDS: [(ObjectKind, Kind); 4] = [
    (ObjectKind::Macro, Kind::Macro),
    (ObjectKind::TableMacro, Kind::TableMacro),
    (ObjectKind::Type, Kind::Type),
    (ObjectKind::Sequence, Kind::Sequence),
];

impl From<ObjectKind> for Kind {
    fn from(kind: ObjectKind) -> Self {
        KINDS.iter().find(|it| it.0 == kind).map_or(Self::Macro, |it| it.1)
    }
}

#[derive(Clone)]
pub struct Object {
    object: objects::Object,
    at: Option<SnapshotId>,
    /// How many values a sequence is shown to have given out.
    drawn: i64,
}

fn find_object(txn: &Txn, schema: &str, kind: ObjectKind, name: &str, at: &Datum) -> Throws<Vec<Object>> {
    txn.guard(|| {
        let at = at.to_at().map(|at| txn.lake.txn.resolve(at)).transpose()?;
        let found = objects::Object::find(&txn.lake, schema, kind.into(), name, at)?;
        Ok(Vec::from_iter(found.map(|object| Object { object, at, drawn: 0 })))
    })
}

fn list_objects(txn: &Txn, schema: &str, kind: ObjectKind) -> Throws<Vec<Object>> {
    txn.guard(|| {
        let listed = objects::Object::list(&txn.lake, schema, kind.into())?;
        let has_sequences = kind == ObjectKind::Sequence && !listed.is_empty();
        let free = has_sequences.then(|| sequences::first_free(txn.lake.lake())).transpose()?.unwrap_or_default();
        let handle = |object: objects::Object| Object {
            drawn: free.get(&object.view.uuid).copied().unwrap_or(0),
            object,
            at: None,
        };
        Ok(listed.into_iter().map(handle).collect())
    })
}

fn create_object(
    host: &Host,
    txn: &Txn,
    schema: &str,
    draft: &ObjectDraft,
    existing: &Existing,
    copied: bool,
) -> Throws<()> {
    txn.guard(|| {
        let (lake, kind) = (&txn.lake, Kind::from(draft.kind));
        let locate = |parts: &[String]| locate(host, lake, schema, parts);
        let parameter = |MacroParameter { name, data_type, default_sql }: &_| {
            refuse_login("a parameter's default", default_sql, &host.tokenize(default_sql)?, "take it out")?;
            Ok(Parameter { name: name.clone(), data_type: data_type.clone(), default: default_sql.clone() })
        };
        let overload = |MacroOverload { parameters, query }: &_| {
            let query = views::stored_sql(host, lake, schema, query, if copied { None } else { Some(&locate) })?;
            Ok(Overload { parameters: parameters.iter().map(parameter).collect::<Result<_>>()?, query })
        };
        let SequenceRange { start, increment, min, max, cycles } = draft.sequence;
        let definition = Definition {
            comment: draft.comment.get(),
            overloads: draft.overloads.iter().map(overload).collect::<Result<_>>()?,
            data_type: draft.data_type.clone(),
            sequence: (kind == Kind::Sequence).then_some(Sequence { start, increment, min, max, cycles }),
        };
        objects::Object::create(host, lake, (schema, kind, &draft.name), &definition, (*existing).into())
    })
}

fn copied_objects(host: &Host, txn: &Txn, before_tables: bool) -> Throws<Vec<Recipe>> {
    let plain = |schema, name, object| {
        let (statements, query, settings) = Default::default();
        Recipe { schema, name, statements, query, settings, object }
    };
    let recipe = |copied| match copied {
        Copied::View(view) => plain(view.schema, view.view.name.clone(), Vec::new()),
        Copied::Object(object) => {
            plain(object.schema, object.name, KINDS.iter().filter(|it| it.1 == object.kind).map(|it| it.0).collect())
        }
        Copied::Other(copying::Recipe { schema, name, statements, query, settings }) => {
            let (query, settings) = (query.unwrap_or_default(), serde_json::json!(settings).to_string());
            Recipe { schema, name, statements, query, settings, object: Vec::new() }
        }
    };
    txn.guard(|| Ok(copying::in_order(host, &txn.lake, before_tables)?.into_iter().map(recipe).collect()))
}

fn follow_recipe(host: &Host, txn: &Txn, recipe: &Recipe) -> Throws<()> {
    txn.guard(|| copying::follow(host, &txn.lake, &recipe.statements, &recipe.settings))
}

impl Object {
    fn guard<T>(&self, body: impl FnOnce() -> Result<T>) -> Throws<T> {
        guard_waiting(self.object.lake.txn.interrupt(), body)
    }

    fn boxed(&self) -> Box<Self> {
        Box::new(self.clone())
    }

    fn identity(&self) -> String {
        format!("{} {:?} {}", self.object.view.id, self.at, self.drawn)
    }

    fn definition(&self) -> Throws<ObjectDraft> {
        self.guard(|| self.draft(Ok))
    }

    fn runnable(&self, host: &Host) -> Throws<ObjectDraft> {
        let objects::Object { lake, schema, .. } = &self.object;
        self.guard(|| self.draft(|query| views::to_runnable(&host.outline(&query)?, lake, schema, self.at)))
    }

    fn draft(&self, edit: impl Fn(String) -> Result<String>) -> Result<ObjectDraft> {
        let Definition { comment, overloads, data_type, sequence } = self.object.definition()?;
        let parameter =
            |Parameter { name, data_type, default }| MacroParameter { name, data_type, default_sql: default };
        let overload = |Overload { parameters, query }| {
            Ok(MacroOverload { parameters: parameters.into_iter().map(parameter).collect(), query: edit(query)? })
        };
        let range = |sequence @ Sequence { increment, min, max, cycles, .. }| {
            let beyond = if increment > 0 { max } else { min }.saturating_add(increment);
            SequenceRange { start: sequence.value(self.drawn).unwrap_or(beyond), increment, min, max, cycles }
        };
        Ok(ObjectDraft {
            kind: KINDS.iter().find(|it| it.1 == self.object.kind).map_or(ObjectKind::Macro, |it| it.0),
            name: self.object.name.clone(),
            comment: comment.into(),
            overloads: overloads.into_iter().map(overload).collect::<Result<_>>()?,
            data_type,
            sequence: sequence.map(range).unwrap_or_default(),
        })
    }

    fn set_comment(&self, comment: &MaybeText) -> Throws<()> {
        self.guard(|| self.object.set_comment(comment.get()))
    }

    fn remove(&self, host: &Host) -> Throws<()> {
        self.guard(|| self.object.remove(host))
    }

    fn next_values(&self, values: &mut [i64]) -> Throws<()> {
        self.guard(|| self.object.next_values(values))
    }

    fn current_value(&self) -> Throws<i64> {
        self.guard(|| self.object.current_value())
    }
}
