//! SQL expressions over a table's columns: those of generated columns, and of sort orders.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{ColType, FieldId, TableDef, names};
use crate::bail;
use crate::error::Result;

/// Its text stays as it was written when a column is renamed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Formula {
    pub sql: String,
    /// The columns that it reads, each with the name that it has in `sql`.
    pub columns: Vec<(String, FieldId)>,
}

impl Formula {
    /// One whose `names` have yet to be looked up in a table.
    pub fn new(sql: String, names: Vec<String>) -> Self {
        Self { sql, columns: names.into_iter().map(|name| (name, FieldId::UNASSIGNED)).collect() }
    }

    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.columns.iter().map(|(_, id)| *id)
    }
}

impl TableDef {
    /// A name such as `current_date` is no column, and is left out.
    pub(super) fn resolved(&self, formula: &Formula) -> Result<Formula> {
        names::check_sql("an expression", &formula.sql)?;
        let mut columns: Vec<(String, FieldId)> = Vec::new();
        for (name, _) in &formula.columns {
            let found = self.find(std::slice::from_ref(name))?.map(|field| field.id);
            columns.extend(found.filter(|id| columns.iter().all(|it| it.1 != *id)).map(|id| (name.clone(), id)));
        }
        Ok(Formula { sql: formula.sql.clone(), columns })
    }

    pub(super) fn resolve_generated_columns(&mut self) -> Result<()> {
        for position in 0..self.columns.len() {
            let formula = self.columns[position].generated.as_ref().map(|it| self.resolved(it)).transpose()?;
            self.columns[position].generated = formula;
        }
        Ok(())
    }

    /// Whether `id` is in a generated column whose value each reader's time zone may change.
    pub(super) fn depends_on_time_zone(&self, id: FieldId) -> bool {
        let column = self.lineage(id).and_then(|lineage| lineage.first().copied());
        let mut waiting = Vec::from_iter(column.filter(|column| column.generated.is_some()));
        let mut seen = HashSet::new();
        while let Some(field) = waiting.pop() {
            if field.ty == ColType::TimestampTz {
                return true;
            }
            let sources = field.generated.iter().flat_map(Formula::fields).filter_map(|id| self.field(id));
            waiting.extend(sources.chain(&field.children).filter(|field| seen.insert(field.id)));
        }
        false
    }

    pub fn has_formulas(&self) -> bool {
        self.columns.iter().any(|column| column.generated.is_some()) || self.sort_formulas().next().is_some()
    }

    pub fn sort_formulas(&self) -> impl Iterator<Item = &Formula> {
        self.sort.iter().flat_map(|sort| &sort.fields).filter_map(|key| key.formula.as_ref())
    }

    /// Fails if a formula reads the column that is, or contains, the field `id`.
    pub(super) fn refuse_if_in_formula(&self, id: FieldId, verb: &str) -> Result<()> {
        let column = self.lineage(id).and_then(|lineage| Some(lineage.first()?.id));
        let (label, reads_it) = (self.label_of(id), |formula: &Formula| formula.fields().any(|it| Some(it) == column));
        if let Some(generated) = self.columns.iter().find(|it| it.generated.as_ref().is_some_and(reads_it)) {
            let generated = self.label_of(generated.id);
            bail!(Catalog, "cannot {verb} column {label}: the generated column {generated} reads it; drop that first");
        }
        if self.sort_formulas().any(reads_it) {
            bail!(Catalog, "cannot {verb} column {label}: the sort order reads it; first SET or RESET SORTED BY");
        }
        Ok(())
    }
}
