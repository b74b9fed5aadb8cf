//! CREATE TABLE and ALTER TABLE, from C++.

use super::ffi::{AlterKind, Alteration, Column, TableDraft, Term};
use super::statements::tokenize;
use super::values::from_pairs;
use crate::bail;
use crate::engine::secrets::refuse_login;
use crate::error::Result;
use crate::format::{Alter, ColType, Field, NewTable, PartitionTerm, SortTerm};

impl TableDraft {
    pub fn to_table(&self) -> Result<NewTable> {
        if let Some(rule) = self.other_rules.first() {
            bail!(
                Unsupported,
                "a lake enforces no constraint but NOT NULL and computes no columns, so it refuses {rule}; \
                 to keep one row per key, use MERGE or WITH (dedup_key = '...')"
            );
        }
        self.columns.iter().try_for_each(Column::refuse_secrets)?;
        Ok(NewTable {
            name: self.name.clone(),
            comment: self.comment.get(),
            columns: self.columns.iter().map(Column::to_field).collect::<Result<_>>()?,
            partition_by: self.partition_by.iter().map(Term::to_partition).collect::<Result<_>>()?,
            sort_by: self.sort_by.iter().map(Term::to_sort).collect::<Result<_>>()?,
            options: from_pairs(&self.options),
            ..NewTable::default()
        })
    }
}

impl Column {
    fn to_added_field(&self) -> Result<Field> {
        let (field, name) = (self.to_field()?, &self.name);
        if self.has_volatile_default {
            bail!(
                Unsupported,
                "the default of \"{name}\" differs for each row; add the column without IF NOT EXISTS, or without the \
                 default and then UPDATE it"
            );
        }
        // An initial default is kept as text, which would make a string of any VARIANT.
        if field.ty == ColType::Variant && field.initial_default.is_some() {
            bail!(
                Unsupported,
                "the default of the VARIANT \"{name}\" has to be written to every row; add the column without it, then \
                 UPDATE it and SET DEFAULT"
            );
        }
        Ok(field)
    }

    fn refuse_secrets(&self) -> Result<()> {
        // DuckDB names a result column after the text of its expression.
        refuse_login("the name of a column", &self.name, &tokenize(&self.name)?, "name it with AS")?;
        refuse_secret_default(self.default_sql.get().as_deref())
    }
}

fn refuse_secret_default(sql: Option<&str>) -> Result<()> {
    let sql = sql.unwrap_or_default();
    refuse_login("the column's default", sql, &tokenize(sql)?, "take it out")
}

impl Alteration {
    pub fn to_alter(&self) -> Result<Alter> {
        let (path, text) = (self.path.clone(), self.text.get());
        Ok(match self.kind {
            AlterKind::Rename => Alter::Rename(text.unwrap_or_default()),
            AlterKind::AddColumn => {
                self.column.refuse_secrets()?;
                Alter::AddColumn { parent: path, field: self.column.to_added_field()?, if_not_exists: self.if_possible }
            }
            AlterKind::DropColumn => Alter::DropColumn { path, if_exists: self.if_possible },
            AlterKind::RenameColumn => Alter::RenameColumn { path, to: text.unwrap_or_default() },
            AlterKind::SetType => Alter::SetType { path, to: self.column.to_field()? },
            AlterKind::SetNotNull | AlterKind::SetDefault if path.len() > 1 => {
                bail!(
                    Unsupported,
                    "NOT NULL and DEFAULT can be set on a column, but not on the field {}",
                    path.join(".")
                )
            }
            AlterKind::SetNotNull => Alter::SetNotNull { path },
            AlterKind::DropNotNull => Alter::DropNotNull { path },
            AlterKind::SetDefault => {
                refuse_secret_default(text.as_deref())?;
                Alter::SetDefault { path, default: text }
            }
            AlterKind::CommentTable => Alter::CommentTable(text),
            AlterKind::CommentColumn => Alter::CommentColumn { path, comment: text },
            AlterKind::SetPartitioning => {
                Alter::SetPartitioning(self.terms.iter().map(Term::to_partition).collect::<Result<_>>()?)
            }
            AlterKind::SetSorting => Alter::SetSorting(self.terms.iter().map(Term::to_sort).collect::<Result<_>>()?),
            AlterKind::SetOptions => Alter::SetOptions(from_pairs(&self.options)),
            AlterKind::ResetOptions => Alter::ResetOptions(path),
            _ => bail!(
                Unsupported,
                "a lake enforces no constraint but NOT NULL and rewrites no rows in an ALTER, so it refuses {} \
                 To compute new values, add a column and UPDATE it",
                text.unwrap_or_default()
            ),
        })
    }
}

impl Term {
    fn to_partition(&self) -> Result<PartitionTerm> {
        let argument = match self.constants.as_slice() {
            [] => Some(None),
            [number] => number.parse().ok().map(Some),
            _ => None,
        };
        match argument {
            Some(argument) if !self.column.is_empty() => {
                Ok(PartitionTerm { function: self.function.clone(), argument, column: self.column.clone() })
            }
            _ => bail!(
                Binder,
                "cannot partition by {}: use a column, bucket(n, column), or year, month, day or hour of a column",
                self.sql
            ),
        }
    }

    fn to_sort(&self) -> Result<SortTerm> {
        if !self.function.is_empty() || self.column.is_empty() {
            bail!(Binder, "cannot sort by {}: SORTED BY takes columns and struct fields, not expressions", self.sql);
        }
        Ok(SortTerm { column: self.column.clone(), descending: self.descending, nulls_first: self.nulls_first })
    }
}
