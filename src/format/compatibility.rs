//! What differs between two versions of one table, for the files that were written under the older.

use std::collections::HashMap;

use super::{ColType, Field, FieldId, TableDef, bounds};
use crate::bail;
use crate::error::Result;

impl TableDef {
    /// Whether files written for `older` can still be committed to the table as it is now. If not, the error is a
    /// conflict that says what changed.
    ///
    /// Renames, drops, promotions and added columns are compatible: files bind by field id.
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
            let old = older.get(&field.id);
            let may_be_null = old.map_or(field.initial_default.is_none(), |old| old.nullable);
            if may_be_null && !field.nullable {
                bail!(Conflict, "column {} was made NOT NULL", self.label_of(field.id));
            }
            // DuckDB adds a column with a computed default by updating every row, and that update missed these files.
            if old.is_none() && field.default.is_some() && field.initial_default.is_none() {
                bail!(
                    Conflict,
                    "column {} was added with a default that this transaction's rows do not have",
                    self.label_of(field.id)
                );
            }
            let Some(old) = old else { continue };
            if !old.ty.widens_to(field.ty) || old.declared != field.declared {
                bail!(Conflict, "the type of column {} was changed", self.label_of(field.id));
            }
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
