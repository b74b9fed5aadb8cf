//! Applying one change to a table's definition.

use super::create::{assign_stored_names, checked_comment, name_taken};
use super::initial_default::{self, Edit};
use super::{Alter, Constraint, Field, FieldId, TableDef, names};
use crate::error::Result;
use crate::{bail, error};

impl TableDef {
    /// The definition after `change`, equal to this one if there is nothing to do. A new spec has an unassigned id.
    pub fn altered(&self, change: &Alter) -> Result<Self> {
        let mut table = self.clone();
        match change {
            Alter::Rename(name) => {
                names::check("table", name)?;
                table.name.clone_from(name);
            }
            Alter::AddColumn { parent, field, if_not_exists } => table.add_column(parent, field, *if_not_exists)?,
            Alter::DropColumn { path, if_exists: true } if self.find(path)?.is_none() => {}
            Alter::DropColumn { path, .. } => table.drop_column(self.resolve(path)?.id)?,
            Alter::RenameColumn { path, to } => table.rename_column(self.resolve(path)?, to)?,
            Alter::Widen { path, to } => {
                let label = names::show_path(path);
                let widened = self.widened(path, to)?;
                table =
                    widened.ok_or_else(|| error!(Unsupported, "the new type of {label} needs its rows rewritten"))?;
            }
            Alter::Retype { path, to } => table = self.retyped(path, to)?,
            Alter::Fill { column, value } => {
                table.named_mut(std::slice::from_ref(column))?.initial_default.clone_from(value);
            }
            Alter::SetNotNull { path } => table.named_mut(path)?.nullable = false,
            Alter::DropNotNull { path } => {
                self.refuse_if_constrained(self.resolve(path)?.id, "allow NULL in", |it| {
                    matches!(it, Constraint::PrimaryKey(_))
                })?;
                table.named_mut(path)?.nullable = true;
            }
            Alter::AddConstraint(constraint) => table.add_constraint(constraint)?,
            Alter::DropIndex(name) => table.constraints.retain(|it| !it.is_index_named(name)),
            Alter::SetDefault { path, default } => {
                names::check_sql("a default", default.as_deref().unwrap_or_default())?;
                if self.resolve(path)?.generated.is_some() {
                    bail!(Binder, "{} is a generated column, and cannot have a default", names::show_path(path));
                }
                table.named_mut(path)?.default.clone_from(default);
            }
            Alter::CommentTable(comment) => table.comment = checked_comment(comment.clone())?,
            Alter::CommentColumn { path, comment } => {
                table.named_mut(path)?.comment = checked_comment(comment.clone())?
            }
            Alter::SetPartitioning(terms) => table.set_partitioning(terms)?,
            Alter::SetSorting(terms) => table.set_sorting(terms)?,
            Alter::SetOptions(options) => table.set_options(options)?,
            Alter::ResetOptions(options) => table.reset_options(options)?,
            Alter::SetExtra { key, value: Some(value) } => drop(table.extras.insert(key.clone(), value.clone())),
            Alter::SetExtra { key, value: None } => drop(table.extras.remove(key)),
        }
        Ok(table)
    }

    pub(super) fn add_column(&mut self, parent_path: &[String], field: &Field, if_not_exists: bool) -> Result<()> {
        let parent = if parent_path.is_empty() { None } else { Some(self.resolve(parent_path)?) };
        let siblings = match parent {
            Some(parent) if !parent.is_struct() => return Err(self.not_a_struct(parent)),
            Some(parent) => &parent.children,
            None => &self.columns,
        };
        if siblings.iter().any(|sibling| sibling.name.eq_ignore_ascii_case(&field.name)) {
            return if if_not_exists { Ok(()) } else { Err(name_taken(&field.name)) };
        }
        if !field.nullable && field.initial_default.is_none() {
            bail!(
                Constraint,
                "cannot add column {} as NOT NULL without a default, because existing rows would be NULL; give it a \
                 DEFAULT, or fill it and then SET NOT NULL",
                names::quote(&field.name)
            );
        }
        let ordinal = siblings.iter().map(|sibling| sibling.ordinal.saturating_add(1)).max().unwrap_or(0);
        let parent = parent.map(|parent| parent.id);
        parent.map_or(Ok(()), |parent| self.refuse_if_in_formula(parent, "add a field to"))?;
        let mut field = field.clone();
        self.admit(&mut field, ordinal, parent_path)?;
        let siblings = self.children_mut(parent)?;
        siblings.push(field.clone());
        assign_stored_names(siblings);
        self.edit_initial_defaults(field.id, &Edit::Add(&field))?;
        self.check_field_count()
    }

    pub(super) fn drop_column(&mut self, id: FieldId) -> Result<()> {
        self.refuse_if_part(id, "drop")?;
        self.refuse_if_in_formula(id, "drop")?;
        let label = self.label_of(id);
        for inner in self.field(id).into_iter().flat_map(Field::walk) {
            if let Some((role, way_out)) = self.role_of(inner.id) {
                let inner = self.label_of(inner.id);
                bail!(Catalog, "cannot drop column {label}: {inner} is {role}; first change that with {way_out}");
            }
        }
        self.drop_checks_of(id);
        self.refuse_if_constrained(id, "drop", |_| true)?;
        self.edit_initial_defaults(id, &Edit::Drop)?;
        let parent = self.parent_of(id);
        let siblings = self.children_mut(parent)?;
        siblings.retain(|field| field.id != id);
        if siblings.iter().all(|field| field.hidden || field.generated.is_some()) {
            let owner = if parent.is_some() { "struct" } else { "table" };
            bail!(Catalog, "cannot drop column {label}: it is the last one in its {owner}; drop the {owner}");
        }
        Ok(())
    }

    fn refuse_if_part(&self, id: FieldId, verb: &str) -> Result<()> {
        if let Some(parent) = self.parent_of(id).and_then(|parent| self.field(parent)).filter(|it| !it.is_struct()) {
            bail!(
                Catalog,
                "cannot {verb} {}: it is part of a {}, not a field of a struct",
                self.label_of(id),
                parent.ty
            );
        }
        Ok(())
    }

    pub(super) fn refuse_if_constrained(
        &self,
        id: FieldId,
        verb: &str,
        objects: impl Fn(&Constraint) -> bool,
    ) -> Result<()> {
        let Some(constraint) = self.constraints_on(id).find(|constraint| objects(constraint)) else { return Ok(()) };
        let (label, noun) = (self.label_of(id), constraint.noun());
        let way_out = match constraint {
            Constraint::Index { name, .. } => format!("first DROP INDEX {}", names::quote(name)),
            _ => "copy the rows to a new table instead".to_owned(),
        };
        bail!(Catalog, "cannot {verb} column {label}: the table's {noun} depends on it; {way_out}")
    }

    /// What the table uses a field for, and the ALTER that removes that use.
    fn role_of(&self, id: FieldId) -> Option<(&'static str, &'static str)> {
        let dedup = self.dedup();
        if self.partition.iter().flat_map(|spec| &spec.fields).any(|field| field.source == id) {
            Some(("a partition column", "SET or RESET PARTITIONED BY"))
        } else if self.sort.iter().flat_map(|spec| &spec.fields).any(|field| field.source == id) {
            Some(("a sort column", "SET or RESET SORTED BY"))
        } else if dedup.as_ref().is_some_and(|rule| rule.key.contains(&id)) {
            Some(("part of the dedup_key", "SET or RESET (dedup_key)"))
        } else {
            dedup?.order.contains(&id).then_some(("part of the dedup_order", "SET or RESET (dedup_order)"))
        }
    }

    pub(super) fn rename_column(&mut self, field: &Field, to: &str) -> Result<()> {
        names::check("column", to)?;
        if field.name == to {
            return Ok(());
        }
        if self.parent_of(field.id).is_some() {
            self.refuse_if_part(field.id, "rename")?;
            self.refuse_if_in_formula(field.id, "rename")?;
            self.refuse_if_constrained(field.id, "rename", |_| true)?;
        }
        self.edit_initial_defaults(field.id, &Edit::Rename(to))?;
        let siblings = self.children_mut(self.parent_of(field.id))?;
        for sibling in siblings.iter_mut() {
            if sibling.id == field.id {
                (sibling.name, sibling.stored_name) = (to.into(), to.into());
            } else if sibling.name.eq_ignore_ascii_case(to) {
                return Err(name_taken(to));
            }
        }
        assign_stored_names(siblings);
        Ok(())
    }

    /// Keeps the initial defaults of the fields that contain `id` consistent with a change to it.
    pub(super) fn edit_initial_defaults(&mut self, id: FieldId, edit: &Edit<'_>) -> Result<()> {
        let lineage = self.lineage(id).unwrap_or_default();
        let (ids, path): (Vec<_>, Vec<_>) = lineage.into_iter().map(|it| (it.id, (it.ty, it.name.clone()))).unzip();
        for (depth, outer) in ids.into_iter().enumerate().filter(|(_, outer)| *outer != id) {
            let outer = self.field_mut(outer)?;
            if let Some(text) = &outer.initial_default {
                let edited = initial_default::edit(text, &path[depth..], edit);
                let unreadable = || error!(Io, "the stored default of column \"{}\" is damaged: {text}", outer.name);
                outer.initial_default = Some(edited.ok_or_else(unreadable)?);
            }
        }
        Ok(())
    }

    fn parent_of(&self, id: FieldId) -> Option<FieldId> {
        Some(self.lineage(id)?.iter().rev().nth(1)?.id)
    }

    fn children_mut(&mut self, parent: Option<FieldId>) -> Result<&mut Vec<Field>> {
        match parent {
            Some(id) => Ok(&mut self.field_mut(id)?.children),
            None => Ok(&mut self.columns),
        }
    }

    fn named_mut(&mut self, path: &[String]) -> Result<&mut Field> {
        self.field_mut(self.resolve(path)?.id)
    }

    pub(super) fn field_mut(&mut self, id: FieldId) -> Result<&mut Field> {
        fn search(fields: &mut [Field], id: FieldId) -> Option<&mut Field> {
            fields
                .iter_mut()
                .find_map(|field| if field.id == id { Some(field) } else { search(&mut field.children, id) })
        }
        search(&mut self.columns, id).ok_or_else(|| error!(Binder, "table \"{}\" has no field {id}", self.name))
    }
}
