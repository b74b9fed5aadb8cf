//! CREATE TABLE and ALTER TABLE, from C++.

use super::ffi::{AlterKind, Alteration, Clauses, Column, Formula, Rule, RuleKind, TableDraft, Term};
use super::statements::tokenize;
use super::values::{from_pairs, to_pairs};
use crate::bail;
use crate::engine::secrets::refuse_login;
use crate::error::Result;
use crate::format::{
    Alter, ColType, Constraint, Field, FieldId, NewTable, PartitionTerm, SortTerm, TableDef, Transform,
};

impl TableDraft {
    pub fn to_table(&self) -> Result<NewTable> {
        self.columns.iter().try_for_each(Column::refuse_secrets)?;
        Ok(NewTable {
            name: self.name.clone(),
            comment: self.comment.get(),
            columns: self.columns.iter().map(Column::to_field).collect::<Result<_>>()?,
            partition_by: self.clauses.partition_by.iter().map(Term::to_partition).collect::<Result<_>>()?,
            sort_by: self.clauses.sort_by.iter().map(Term::to_sort).collect::<Result<_>>()?,
            options: from_pairs(&self.clauses.options),
            constraints: self.rules.iter().map(Rule::to_constraint).collect::<Result<_>>()?,
            ..NewTable::default()
        })
    }
}

impl Clauses {
    pub fn of(table: &TableDef) -> Self {
        let path = |id| table.path_of(id).unwrap_or_default();
        let partition_by = table.partition.iter().flat_map(|spec| &spec.fields).map(|field| Term {
            function: if field.transform == Transform::Identity { "" } else { field.transform.name() }.to_owned(),
            constants: field.transform.param().iter().map(ToString::to_string).collect(),
            column: path(field.source),
            ..Term::default()
        });
        let sort_by = table.sort.iter().flat_map(|spec| &spec.fields).map(|field| Term {
            column: if field.formula.is_some() { Vec::new() } else { path(field.source) },
            formula: Formula::from(field.formula.as_ref()),
            descending: field.descending,
            nulls_first: field.nulls_first,
            ..Term::default()
        });
        Self {
            partition_by: partition_by.collect(),
            sort_by: sort_by.collect(),
            options: to_pairs(table.own_options()),
        }
    }
}

impl Rule {
    pub fn of(table: &TableDef, constraint: &Constraint) -> Self {
        let name = |id: &FieldId| table.field(*id).map_or("", |field| field.name.as_str());
        let mut columns: Vec<_> = constraint.indexed().iter().map(|id| (name(id), name(id))).collect();
        let (kind, text) = match constraint {
            Constraint::PrimaryKey(_) => (RuleKind::PrimaryKey, ""),
            Constraint::Unique(_) => (RuleKind::Unique, ""),
            Constraint::Index { name, is_unique: true, .. } => (RuleKind::UniqueIndex, name.as_str()),
            Constraint::Index { name, .. } => (RuleKind::Index, name.as_str()),
            Constraint::Check { sql, columns: read } => {
                columns.extend(read.iter().map(|(written, id)| (written.as_str(), name(id))));
                (RuleKind::Check, sql.as_str())
            }
        };
        Self { kind, text: text.to_owned(), columns: to_pairs(columns) }
    }

    pub fn to_constraint(&self) -> Result<Constraint<String>> {
        let (text, columns) = (self.text.clone(), self.columns.iter().map(|column| column.value.clone()).collect());
        Ok(match self.kind {
            RuleKind::PrimaryKey => Constraint::PrimaryKey(columns),
            RuleKind::Unique => Constraint::Unique(columns),
            RuleKind::Check => {
                refuse_login("the CHECK constraint", &text, &tokenize(&text)?, "take it out")?;
                Constraint::Check { sql: text, columns: from_pairs(&self.columns) }
            }
            RuleKind::Index | RuleKind::UniqueIndex => {
                Constraint::Index { name: text, is_unique: self.kind == RuleKind::UniqueIndex, columns }
            }
            RuleKind::ForeignKey => bail!(
                Unsupported,
                "a lake enforces no foreign keys, so it refuses {text}; leave it out, and find rows without a parent \
                 with an ANTI JOIN"
            ),
            _ => bail!(
                Unsupported,
                "an index in a lake is a membership filter of whole columns, so it cannot have {text}; list only columns"
            ),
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
        refuse_login("the generated column", &self.generated.sql, &tokenize(&self.generated.sql)?, "take it out")?;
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
            AlterKind::AddRule if self.rules.len() == 1 => Alter::AddConstraint(self.rules[0].to_constraint()?),
            AlterKind::DropIndex => Alter::DropIndex(text.unwrap_or_default()),
            _ => bail!(Unsupported, "a lake does not support {}", text.unwrap_or_default()),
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
                self.formula.sql
            ),
        }
    }

    fn to_sort(&self) -> Result<SortTerm> {
        let formula = self.formula.get().filter(|_| self.column.is_empty());
        refuse_login("the sort order", &self.formula.sql, &tokenize(&self.formula.sql)?, "take it out")?;
        Ok(SortTerm {
            column: self.column.clone(),
            formula,
            descending: self.descending,
            nulls_first: self.nulls_first,
        })
    }
}
