//! What differs between two versions of one table, for the files that were written under the older.

use std::collections::HashMap;

use super::{ColType, Field, FieldId, TableDef, bounds};
use crate::bail;
use crate::error::Result;

impl TableDef {
    /// Whether files written for `older` can still be committed to the table as it is now. If not, the error is a
    /// conflict that says what changed.
    ///
    /// Renames, drops, widenings and added columns are compatible: files bind by field id.
    pub fn accepts_files_of(&self, older: &Self) -> Result<()> {
        if self.uuid != older.uuid {
            bail!(Conflict, "the table was replaced");
        }
        if self.partition != older.partition {
            bail!(Conflict, "its partitioning was changed");
        }
        if self.sort.as_ref().is_some_and(|now| older.sort.as_ref().is_none_or(|then| then.fields != now.fields)) {
            bail!(Conflict, "its sort order was changed");
        }
        self.accepts_fields(&self.columns, &older.columns)
    }

    fn accepts_fields(&self, fields: &[Field], older: &[Field]) -> Result<()> {
        let older: HashMap<_, _> = older.iter().map(|field| (field.id, field)).collect();
        for field in fields {
            let old = field.ids().find_map(|id| older.get(&id));
            // A date may be beyond the last timestamp.
            let keeps_values =
                |old: &&Field| if old.id == field.id { old.widens_to(field) } else { old.ty != ColType::Date };
            if !old.is_none_or(keeps_values) || field.rewritten_from.iter().any(|id| older.contains_key(id)) {
                bail!(Conflict, "the type of column {} was changed", self.label_of(field.id));
            }
            let may_be_null = old.map_or(field.initial_default.is_none(), |old| old.nullable);
            if may_be_null && !field.nullable {
                bail!(Conflict, "column {} was made NOT NULL", self.label_of(field.id));
            }
            // DuckDB adds a column with a computed default by updating every row, and that update missed these files.
            if old.is_none() && field.default.is_some() && field.initial_default.is_none() {
                bail!(
                    Conflict,
                    "column {} was added with a default that the other rows do not have",
                    self.label_of(field.id)
                );
            }
            let Some(old) = old else { continue };
            self.accepts_fields(&field.children, &old.children)?;
        }
        Ok(())
    }

    /// The fields whose bounds went from 4 bytes to 8 since `older`, with their new types. See [`bounds::widen`].
    pub fn widened_since(&self, older: &Self) -> Vec<(FieldId, ColType)> {
        let before: HashMap<_, _> = older.fields().map(|field| (field.id, field.ty)).collect();
        let widened =
            |field: &&Field| before.get(&field.id).is_some_and(|old| bounds::promotion_widens(*old, field.ty));
        self.fields().filter(widened).map(|field| (field.id, field.ty)).collect()
    }
}

/// For definitions that a restore or a merge puts in the place of another.
impl TableDef {
    /// Whether any rows that were valid under `other` are valid under this definition, and show in the same way. If not,
    /// the error is a conflict that says what differs.
    pub fn admits_rows_of(&self, other: &Self) -> Result<()> {
        if self.enforces_more_than(other) {
            bail!(Conflict, "a constraint was added");
        }
        if self.dedup() != other.dedup() {
            bail!(Conflict, "the dedup_key or dedup_order was changed");
        }
        self.accepts_fields(&self.columns, &other.columns)
    }

    /// Whether it brings back a field that has been dropped from `present`, or a type that has been promoted there.
    pub fn undoes_alter_of(&self, present: &Self) -> bool {
        let fields: HashMap<_, _> = present.fields().map(|field| (field.id, field)).collect();
        let is_back = |field: &Field| match fields.get(&field.id) {
            Some(now) => !now.widens_to(field),
            None => field.id < present.next_field_id,
        };
        self.fields().any(is_back)
    }

    /// Promotes the fields that have a wider type in `other`.
    pub fn widen_to(&mut self, other: &Self) {
        fn widen(fields: &mut [Field], other: &TableDef) {
            for field in fields {
                if let Some(wider) = other.field(field.id).filter(|it| field.widens_to(it)) {
                    (field.ty, field.declared) = (wider.ty, wider.declared.clone());
                }
                widen(&mut field.children, other);
            }
        }
        widen(&mut self.columns, other);
    }

    /// Whether users would see no difference. Ids and what upper layers keep with the table do not count.
    pub fn is_defined_like(&self, other: &Self) -> bool {
        let layout = |table: &Self| {
            (table.partition.as_ref().map(|it| it.fields.clone()), table.sort.as_ref().map(|it| it.fields.clone()))
        };
        (&self.name, &self.comment, &self.properties, &self.columns, &self.constraints)
            == (&other.name, &other.comment, &other.properties, &other.columns, &other.constraints)
            && layout(self) == layout(other)
    }
}
