//! What is kept about a view beside its SQL, and whether that is still valid.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::format::{TableDef, TableId, ViewId};
use crate::lake::Transaction;

/// A view's metadata.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// Names with their SQL types.
    pub columns: Vec<(String, String)>,
    /// Direct and transitive.
    pub dependencies: Vec<Dependency>,
    /// Whether the columns can change without a snapshot of the lake.
    pub outside: bool,
    pub error: Option<String>,
}

impl Metadata {
    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.dependencies.iter().filter_map(|it| if let Object::Table(id) = it.object { Some(id) } else { None })
    }
}

/// A name that a view reads, and the object that it resolved to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dependency {
    pub schema: String,
    pub name: String,
    pub object: Object,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    Table(TableId),
    View(ViewId),
    Missing,
}

impl Object {
    /// Another writer may give a table and a view one name. Then the table wins.
    pub fn find(txn: &Transaction, schema: &str, name: &str) -> Result<Self> {
        Ok(match txn.table_id(schema, name, None)? {
            Some(id) => Self::Table(id),
            None => txn.view(schema, name, None)?.map_or(Self::Missing, |view| Self::View(view.id)),
        })
    }
}

/// What the user said about a view besides its query.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub aliases: Vec<String>,
    pub comment: Option<String>,
    pub column_comments: BTreeMap<String, String>,
}

/// What we keep about a view.
#[derive(Debug)]
pub struct Record {
    /// An error if the row is damaged.
    pub details: Result<Details>,
    pub stamp: Option<DatedMetadata>,
}

/// A view's metadata, with what it was derived from.
#[derive(Debug)]
pub struct DatedMetadata {
    pub derived: Metadata,
    pub basis: Basis,
}

#[derive(Debug)]
pub enum Basis {
    /// A committed state, which may be before or after the reader's.
    Stored {
        schema_version: i64,
        /// Whether the snapshots in between are all retained, and none changed a table that the view depends on.
        undisturbed: bool,
    },
    /// These definitions, inside the reader's own transaction.
    Pending(Vec<Arc<TableDef>>),
}

impl DatedMetadata {
    /// Whether every dependency is, for `txn`, what it was when the metadata was derived.
    pub fn holds(&self, txn: &Transaction) -> Result<bool> {
        match &self.basis {
            Basis::Pending(tables) => {
                for table in tables {
                    if txn.table_by_id(table.id, None)?.as_ref() != Some(table) {
                        return Ok(false);
                    }
                }
            }
            Basis::Stored { schema_version, undisturbed } => {
                let head = txn.head()?;
                if head.schema_version != *schema_version && !undisturbed {
                    return Ok(false);
                }
                if txn.has_ddl() {
                    for id in self.derived.tables() {
                        if txn.table_by_id(id, None)? != txn.table_by_id(id, Some(head.snapshot))? {
                            return Ok(false);
                        }
                    }
                }
            }
        }
        // A view's row never changes, so its id identifies its definition.
        for dependency in &self.derived.dependencies {
            if Object::find(txn, &dependency.schema, &dependency.name)? != dependency.object {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
