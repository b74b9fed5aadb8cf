//! Applying one change to a table's definition.

use super::create::{assign_stored_names, check_column_name, checked_comment, name_taken};
use super::initial_default::{self, Edit};
use super::{Alter, ColType, Constraint, Field, FieldId, TableDef, names};
use crate::error::{Error, ErrorKind, Result};
use crate::{bail, error};

const REWRITE_ADVICE: &str = "add a column of the new type, fill it with UPDATE and drop the old one, or use CREATE OR \
                              REPLACE TABLE ... AS SELECT with a cast";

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
            Alter::SetType { path, to } => table.set_type(self.resolve(path)?, to)?,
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

    fn add_column(&mut self, parent_path: &[String], field: &Field, if_not_exists: bool) -> Result<()> {
        let parent = if parent_path.is_empty() { None } else { Some(self.resolve(parent_path)?) };
        let siblings = match parent {
            Some(parent) if parent.ty != ColType::Struct => return Err(self.not_a_struct(parent)),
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
        let mut field = field.clone();
        self.admit(&mut field, ordinal, parent_path)?;
        let siblings = self.children_mut(parent)?;
        siblings.push(field.clone());
        assign_stored_names(siblings);
        self.edit_initial_defaults(field.id, &Edit::Add(&field))?;
        self.check_field_count()
    }

    fn drop_column(&mut self, id: FieldId) -> Result<()> {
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
        if siblings.iter().all(|field| field.hidden) {
            let owner = if parent.is_some() { "struct" } else { "table" };
            bail!(Catalog, "cannot drop column {label}: it is the last one in its {owner}; drop the {owner}");
        }
        Ok(())
    }

    fn refuse_if_constrained(&self, id: FieldId, verb: &str, objects: impl Fn(&Constraint) -> bool) -> Result<()> {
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

    fn rename_column(&mut self, field: &Field, to: &str) -> Result<()> {
        check_column_name(to)?;
        if field.name == to {
            return Ok(());
        }
        if self.parent_of(field.id).is_some() {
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

    fn set_type(&mut self, from: &Field, to: &Field) -> Result<()> {
        if same_type(from, to) {
            return Ok(());
        }
        if (from.ty, to.ty) == (ColType::Struct, ColType::Struct) && same_members(from, to) {
            return from.children.iter().zip(&to.children).try_for_each(|(from, to)| self.set_type(from, to));
        }
        let label = self.label_of(from.id);
        if !from.ty.promotions().contains(&to.ty) || to.declared.is_some() {
            return Err(not_a_promotion(&label, from, to));
        }
        // A promotion keeps equal values equal, and unequal ones unequal. It may change what a check computes.
        self.refuse_if_constrained(from.id, "change the type of", |it| matches!(it, Constraint::Check { .. }))
            .map_err(|cause| Error::new(ErrorKind::Binder, cause.message))?;
        for field in self.partition.iter().flat_map(|spec| &spec.fields).filter(|field| field.source == from.id) {
            let advice = format!("to make column {label} {}, first change the table's PARTITIONED BY", to.ty);
            field.transform.check(to.ty, &label).map_err(|cause| cause.context(advice))?;
        }
        if from.ty == ColType::Float {
            self.edit_initial_defaults(from.id, &Edit::WidenFloat)?;
            self.field_mut(from.id)?.initial_default =
                from.initial_default.as_deref().map(initial_default::widen_float);
        }
        self.field_mut(from.id)?.ty = to.ty;
        Ok(())
    }

    /// Keeps the initial defaults of the structs that contain `id` consistent with a change to it.
    fn edit_initial_defaults(&mut self, id: FieldId, edit: &Edit<'_>) -> Result<()> {
        let lineage = self.lineage(id).unwrap_or_default();
        let (ids, path): (Vec<_>, Vec<_>) = lineage.into_iter().map(|field| (field.id, field.name.clone())).unzip();
        for (depth, outer) in ids.into_iter().enumerate().filter(|(_, outer)| *outer != id) {
            let outer = self.field_mut(outer)?;
            if let Some(text) = &outer.initial_default {
                let edited = initial_default::edit(text, &path[depth + 1..], edit);
                let unreadable =
                    || error!(Io, "the stored default of column \"{}\" is not a struct: {text}", outer.name);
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

    fn field_mut(&mut self, id: FieldId) -> Result<&mut Field> {
        fn search(fields: &mut [Field], id: FieldId) -> Option<&mut Field> {
            fields
                .iter_mut()
                .find_map(|field| if field.id == id { Some(field) } else { search(&mut field.children, id) })
        }
        search(&mut self.columns, id).ok_or_else(|| error!(Binder, "table \"{}\" has no field {id}", self.name))
    }
}

fn same_type(left: &Field, right: &Field) -> bool {
    (left.ty, &left.declared) == (right.ty, &right.declared)
        && same_members(left, right)
        && left.children.iter().zip(&right.children).all(|(left, right)| same_type(left, right))
}

fn same_members(left: &Field, right: &Field) -> bool {
    let mut pairs = left.children.iter().zip(&right.children);
    left.children.len() == right.children.len()
        && (left.ty != ColType::Struct || pairs.all(|(left, right)| left.name.eq_ignore_ascii_case(&right.name)))
}

fn not_a_promotion(label: &str, from: &Field, to: &Field) -> Error {
    let allowed: Vec<_> = from.ty.promotions().iter().map(ColType::to_string).collect();
    let (old, new) = (from.type_name(), to.type_name());
    let reason = match from.ty {
        ColType::Struct if to.ty == from.ty => "use ADD, DROP or RENAME COLUMN to change a struct's fields".into(),
        ColType::List | ColType::Map if to.ty == from.ty => "nothing inside a list or map can be altered".into(),
        _ if allowed.is_empty() => {
            "the only supported type promotions are TINYINT > SMALLINT > INTEGER > BIGINT, UTINYINT > USMALLINT > \
             UINTEGER and FLOAT > DOUBLE"
                .into()
        }
        _ => format!("{old} can only be promoted to {}", allowed.join(" or ")),
    };
    let new = if old == new { format!("another {new}") } else { new };
    error!(Unsupported, "cannot change column {label} from {old} to {new}: {reason}; otherwise {REWRITE_ADVICE}")
}
