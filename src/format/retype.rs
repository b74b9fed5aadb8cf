//! Changing the type of a column.
//!
//! A field keeps its id only if its stored values and bounds mean the same under the new type. Otherwise it gets a new
//! id, so that no snapshot ever reads a bound as another type than it was written in.

use super::initial_default::{self, Edit};
use super::{ColType, Constraint, Declared, Field, FieldId, SortId, SpecId, TableDef, names};
use crate::bail;
use crate::error::{Error, ErrorKind, Result};

impl TableDef {
    /// The definition in which the field at `path` has the type of `to`, if the files that there are can stay. As in a
    /// cast, the fields of structs pair up by name.
    pub fn widened(&self, path: &[String], to: &Field) -> Result<Option<Self>> {
        let from = self.resolve(path)?;
        if same_type(from, to) {
            return Ok(Some(self.clone()));
        }
        if !self.can_widen(from, to) {
            return Ok(None);
        }
        self.check_retypable(from.id)?;
        let mut table = self.clone();
        table.widen(from, to, path)?;
        table.follow_fields_of(self).map(|()| Some(table))
    }

    /// The definition in which a new column, with the type of `to` at `path`, has taken the place of the old one.
    pub(super) fn retyped(&self, path: &[String], to: &Field) -> Result<Self> {
        let (old, changed) = (self.resolve(&path[..1])?, self.resolve(path)?);
        self.check_retypable(old.id)?;
        let mut table = self.clone();
        let field = table.field_mut(changed.id)?;
        (field.ty, field.declared, field.children) = (to.ty, to.declared.clone(), to.children.clone());
        let mut new = table.field_mut(old.id)?.clone();
        forget_past(&mut new);
        new.rewritten_from = old.ids().chain(old.rewritten_from.iter().copied()).collect();
        table.admit(&mut new, old.ordinal, &[])?;
        new.stored_name.clone_from(&old.stored_name);
        *table.field_mut(old.id)? = new;
        table.check_field_count()?;
        table.follow_fields_of(self).map(|()| table)
    }

    fn check_retypable(&self, id: FieldId) -> Result<()> {
        const VERB: &str = "change the type of";
        if self.lineage(id).is_some_and(|lineage| lineage[0].generated.is_some()) {
            bail!(Binder, "cannot {VERB} the generated column {}; drop it instead", self.label_of(id));
        }
        // A new type may change what an expression computes.
        self.refuse_if_in_formula(id, VERB)
            .and_then(|()| self.refuse_if_constrained(id, VERB, |it| matches!(it, Constraint::Check { .. })))
            .map_err(|cause| Error::new(ErrorKind::Binder, cause.message))
    }

    fn can_widen(&self, from: &Field, to: &Field) -> bool {
        // Under another order or equality, a row that compaction may have removed could have been the winner.
        let decides_winner = self.dedup().is_some_and(|rule| rule.fields().any(|id| id == from.id));
        if decides_winner && !(from.ty.widens_to(to.ty) && from.declared == to.declared) {
            return false;
        }
        if from.is_struct() && to.is_struct() {
            let mut pairs = to.children.iter().filter_map(|new| Some((member_like(from, new)?, new))).peekable();
            return pairs.peek().is_some() && pairs.all(|(old, new)| self.can_widen(old, new));
        }
        match from.declared {
            Some(Declared::Union) => same_type(from, to),
            _ if from.widens_to(to) => from.children.iter().zip(&to.children).all(|(a, b)| self.can_widen(a, b)),
            None => matches!(to.declared, None | Some(Declared::HugeInt)) && from.ty.fits_in(to.ty),
            Some(_) => false,
        }
    }

    fn widen(&mut self, from: &Field, to: &Field, path: &[String]) -> Result<()> {
        let inside = |member: &Field| [path, std::slice::from_ref(&member.name)].concat();
        if from.is_struct() {
            for new in &to.children {
                match member_like(from, new) {
                    Some(old) => self.widen(old, new, &inside(old))?,
                    None => self.add_column(path, new, false)?,
                }
            }
            for old in &from.children {
                let present = self.resolve(&inside(old))?.clone();
                match member_like(to, old) {
                    Some(new) => self.rename_column(&present, &new.name)?,
                    None => self.drop_column(present.id)?,
                }
            }
            let members = &mut self.field_mut(from.id)?.children;
            members.sort_by_key(|member| to.children.iter().position(|new| new.name == member.name));
            if !members.is_sorted_by_key(|member| member.ordinal) {
                members.iter_mut().zip(0..).for_each(|(member, ordinal)| member.ordinal = ordinal);
            }
            return Ok(());
        }
        from.children.iter().zip(&to.children).try_for_each(|(old, new)| self.widen(old, new, &inside(old)))?;
        let mut field = self.field_mut(from.id)?.clone();
        if (from.ty, to.ty) == (ColType::Float, ColType::Double) {
            self.edit_initial_defaults(from.id, &Edit::WidenFloat)?;
            field.initial_default = from.initial_default.as_deref().map(initial_default::widen_float);
        }
        (field.ty, field.declared) = (to.ty, to.declared.clone());
        if !from.widens_to(to) {
            field.widened_from.push((from.id, from.ty));
            self.admit(&mut field, from.ordinal, &path[..path.len() - 1])?;
            field.stored_name.clone_from(&from.stored_name);
        }
        *self.field_mut(from.id)? = field;
        Ok(())
    }

    /// Points the partitioning, sort order, dedup rule and keys at the fields that have taken the places of those in
    /// `old`, and checks that their types still allow that.
    fn follow_fields_of(&mut self, old: &Self) -> Result<()> {
        let path = |id: FieldId| old.path_of(id).unwrap_or_default();
        let advice = |id: FieldId, clause: &str| {
            let advice =
                format!("to change the type of {}, first change the table's {clause}", names::show_path(&path(id)));
            move |cause: Error| cause.context(advice)
        };
        let (mut partition, mut sort, mut constraints) =
            (old.partition.clone(), old.sort.clone(), old.constraints.clone());
        for field in partition.iter_mut().flat_map(|spec| &mut spec.fields) {
            let (id, transform) = (field.source, field.transform);
            field.source = self
                .scalar_source(&path(id), "partition column")
                .and_then(|new| transform.check(self.resolve(&path(id))?.ty, &old.label_of(id)).map(|()| new))
                .map_err(advice(id, "PARTITIONED BY"))?;
        }
        for field in sort.iter_mut().flat_map(|spec| &mut spec.fields).filter(|field| field.formula.is_none()) {
            let id = field.source;
            field.source = self.scalar_source(&path(id), "sort column").map_err(advice(id, "SORTED BY"))?;
        }
        for constraint in &mut constraints {
            let noun = constraint.noun();
            for id in constraint.indexed_mut() {
                *id = self.key_column(&path(*id), noun)?;
            }
        }
        if let Some(spec) = partition.as_mut().filter(|spec| Some(&**spec) != old.partition.as_ref()) {
            spec.id = SpecId::UNASSIGNED;
        }
        if let Some(spec) = sort.as_mut().filter(|spec| Some(&**spec) != old.sort.as_ref()) {
            spec.id = SortId::UNASSIGNED;
        }
        (self.partition, self.sort, self.constraints) = (partition, sort, constraints);
        self.set_options(&old.dedup_options())
    }
}

fn member_like<'a>(parent: &'a Field, other: &Field) -> Option<&'a Field> {
    parent.children.iter().find(|member| member.name.eq_ignore_ascii_case(&other.name))
}

fn same_type(left: &Field, right: &Field) -> bool {
    let same_member = |(a, b): (&Field, &Field)| (left.ty != ColType::Struct || a.name == b.name) && same_type(a, b);
    (left.ty, &left.declared, left.children.len()) == (right.ty, &right.declared, right.children.len())
        && left.children.iter().zip(&right.children).all(same_member)
}

/// Every row of a rewritten column is in a file that has it.
fn forget_past(field: &mut Field) {
    (field.initial_default, field.widened_from) = (None, Vec::new());
    field.children.iter_mut().for_each(forget_past);
}
