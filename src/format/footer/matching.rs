//! Binding a file's columns to a table's.

use std::collections::HashMap;

use super::conversion::{Conversion, doubtful_epoch};
use super::{Footer, LeafType, Node, NodeKind};
use crate::error::Result;
use crate::format::binding::{FileSchema, bind_siblings};
use crate::format::{
    ColType, ColumnStats, Declared, Field, FieldId, PartitionField, PartitionValues, ROW_ID_COLUMN, ROW_ID_FIELD,
    Scalar, TableDef, Transform, constants, names,
};
use crate::{bail, error};

/// What a file's footer says about it as a file of one table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FileMatch {
    /// Some field has no id of this table, so the file binds by name.
    pub missing_field_ids: bool,
    pub ignores_ids: bool,
    /// Fields that the file lacks, and that have no constant. Those inside a struct that it lacks are not listed.
    pub absent: Vec<FieldId>,
    /// Fields held in a form that takes more than widening, such as times as text or with the other kind of zone.
    pub needs_normalizing: Vec<FieldId>,
    /// Fields with a rule that the footer can neither prove nor refute: NOT NULL, an ENUM's labels, an array's size,
    /// well-formed JSON or times, or the range of a UINTEGER or a timestamp. Only their values can tell.
    pub unproven: Vec<FieldId>,
    pub stats: Vec<ColumnStats>,
    /// The values of the table's current spec, if the statistics prove that all rows share them.
    pub partition: Option<PartitionValues>,
}

/// Checks that a file from elsewhere fits `table`, by name if its ids disagree with the table's. `schema` has the table's
/// names, and the file's constants. An error names the column, but not the file.
pub fn match_file(table: &TableDef, footer: &Footer, schema: &FileSchema) -> Result<FileMatch> {
    if footer.columns.iter().any(is_row_id) {
        bail!(
            InvalidInput,
            "it has the column {ROW_ID_COLUMN}, whose row ids belong to another table; load it with INSERT instead"
        );
    }
    footer.check_codecs()?;
    let attempt = |schema| Matcher::run(table, footer, Some(schema), MustFit::All);
    let by_ids = attempt(schema);
    if by_ids.is_ok() { by_ids } else { attempt(&FileSchema { ignores_ids: true, ..schema.clone() }) }
}

/// The same where `schema` is known to be right, so that the file's other columns have been dropped.
pub fn match_known_file(table: &TableDef, footer: &Footer, schema: &FileSchema) -> Result<FileMatch> {
    footer.check_codecs()?;
    Matcher::run(table, footer, Some(schema), MustFit::Bound)
}

/// Describes a file that already belongs to `table`, passing over columns that were dropped or do not fit.
pub fn file_stats(table: &TableDef, footer: &Footer, schema: Option<&FileSchema>) -> FileMatch {
    Matcher::run(table, footer, schema, MustFit::None).unwrap_or_default()
}

fn is_row_id(node: &Node) -> bool {
    node.id == Some(ROW_ID_FIELD) || node.name.eq_ignore_ascii_case(ROW_ID_COLUMN)
}

/// Which of a file's columns must fit the table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MustFit {
    All,
    Bound,
    None,
}

struct Matcher<'a> {
    table: &'a TableDef,
    footer: &'a Footer,
    schema: Option<&'a FileSchema>,
    must_fit: MustFit,
    found: FileMatch,
}

impl Matcher<'_> {
    fn run(table: &TableDef, footer: &Footer, schema: Option<&FileSchema>, must_fit: MustFit) -> Result<FileMatch> {
        let found = FileMatch { ignores_ids: schema.is_some_and(|it| it.ignores_ids), ..FileMatch::default() };
        let mut matcher = Matcher { table, footer, schema, must_fit, found };
        matcher.siblings(&footer.columns, &table.columns, &[]).map(|()| matcher.finish())
    }

    fn is_strict(&self) -> bool {
        self.must_fit != MustFit::None
    }

    /// Binds the columns of the file, or the members of the struct at `parent`.
    fn siblings(&mut self, nodes: &[Node], fields: &[Field], parent: &[String]) -> Result<()> {
        let columns: Vec<_> = nodes.iter().map(|node| (node.id, node.name.as_str())).collect();
        let positions = bind_siblings(&columns, fields, self.schema);
        let bound: HashMap<_, _> =
            positions.iter().zip(fields).filter_map(|(at, field)| Some(((*at)?, field))).collect();
        for (position, node) in nodes.iter().enumerate() {
            let path = [parent, std::slice::from_ref(&node.name)].concat();
            let is_named =
                |field: &Field| [&field.name, &field.stored_name].iter().any(|it| it.eq_ignore_ascii_case(&node.name));
            let outcome = match bound.get(&position).copied() {
                // Ids that disagree with the names are those of another table.
                Some(field) if self.must_fit != MustFit::All || is_named(field) => self.bind(node, field, &path),
                _ if self.must_fit != MustFit::All => Ok(()),
                _ => self.refuse_column(node, fields, &path),
            };
            if self.is_strict() {
                outcome?;
            }
        }
        let mut lacking = fields.iter().zip(positions).filter(|(_, position)| position.is_none());
        lacking.try_for_each(|(field, _)| self.note_lacking(field, parent.is_empty()))
    }

    fn note_lacking(&mut self, field: &Field, is_column: bool) -> Result<()> {
        let constant = self.schema.and_then(|schema| schema.constant(field));
        if self.is_strict() && !field.nullable && constant.is_none_or(Option::is_none) {
            bail!(Constraint, "it lacks column {}, which is NOT NULL", self.table.label_of(field.id));
        }
        match constant {
            None => self.found.absent.push(field.id),
            // A member is NULL wherever its struct is.
            Some(_) if !is_column => {}
            Some(value) => self.found.stats.push(constants::stats(field, value.as_deref(), self.footer.row_count)),
        }
        if constant.is_some() && field.ty == ColType::Json {
            self.note_unproven(field);
        }
        Ok(())
    }

    /// Says why a column of the file is none of `fields`.
    fn refuse_column(&self, node: &Node, fields: &[Field], path: &[String]) -> Result<()> {
        match names::resolve("column", &node.name, fields, |field| &field.name)? {
            Some(field) => bail!(InvalidInput, "it has two columns for {}", self.table.label_of(field.id)),
            None => bail!(
                InvalidInput,
                "it has a column {} that the table lacks; add it with ALTER TABLE, or load the others with INSERT",
                names::show_path(path)
            ),
        }
    }

    fn bind(&mut self, node: &Node, field: &Field, path: &[String]) -> Result<()> {
        let misfit = || {
            error!(
                InvalidInput,
                "column {} is {} in the file, which does not fit the table's {}; load it with INSERT and a cast",
                names::show_path(path),
                node.kind,
                field.type_name()
            )
        };
        match &node.kind {
            NodeKind::Leaf { ty, column } => {
                let conversion = Conversion::between(ty, field).ok_or_else(misfit)?;
                if self.is_strict() && *ty == LeafType::Int96 && field.ty == ColType::TimestampNs {
                    bail!(
                        Unsupported,
                        "column {} holds INT96 times, of which DuckDB reads only microseconds, and the table's is \
                         TIMESTAMP_NS; make it a TIMESTAMP, or write the file again with INT64 times",
                        names::show_path(path)
                    );
                }
                let range = self.footer.range(*column, ty);
                if let Some(number) = doubtful_epoch(ty, field.ty, range.as_ref()).filter(|_| self.is_strict()) {
                    bail!(
                        InvalidInput,
                        "column {} holds the number {number}, which is unlikely to be microseconds since 1970, the \
                         only unit that a number can have here; write the file again with a timestamp type, or load \
                         it with INSERT and to_timestamp, epoch_ms, make_timestamp_ns or strptime",
                        names::show_path(path)
                    );
                }
                if !conversion.always_succeeds(ty, field.ty, range) {
                    self.note_unproven(field);
                }
                if conversion.normalizes(field.ty) {
                    self.found.needs_normalizing.push(field.id);
                }
                self.check_values(*column, ty, field).ok_or_else(misfit)?;
                self.found.stats.extend(self.footer.column_stats(*column, ty, field, conversion));
            }
            NodeKind::Group(ty) if *ty != field.ty || field.declared == Some(Declared::Union) => return Err(misfit()),
            NodeKind::Group(ColType::Struct) => self.siblings(&node.children, &field.children, path)?,
            NodeKind::Group(_) => {
                if matches!(field.declared, Some(Declared::Array(_))) {
                    self.note_unproven(field);
                }
                for (node, field) in node.children.iter().zip(&field.children) {
                    let path = [path, std::slice::from_ref(&field.name)].concat();
                    let is_foreign = node.id.is_some_and(|id| field.ids().all(|own| own != id));
                    if is_foreign && self.must_fit == MustFit::All && !self.found.ignores_ids {
                        bail!(InvalidInput, "column {} has the field id of another", names::show_path(&path));
                    }
                    self.bind(node, field, &path)?;
                }
            }
        }
        self.check_not_null(node, field, path)
    }

    /// For the types that hold less than what stores them. `None` if some value is known not to fit.
    fn check_values(&mut self, column: usize, ty: &LeafType, field: &Field) -> Option<()> {
        let proven = match (ty, field.ty) {
            (LeafType::Plain(ColType::Long), ColType::UInt32) => match self.footer.range(column, ty) {
                Some((Scalar::Int(lower), Scalar::Int(upper))) => {
                    (lower >= 0 && upper <= u32::MAX.into()).then_some(true)?
                }
                _ => false,
            },
            (LeafType::Plain(ColType::String), ColType::Json) => false,
            _ => field.labels().is_none(),
        };
        if !proven {
            self.note_unproven(field);
        }
        Some(())
    }

    fn check_not_null(&mut self, node: &Node, field: &Field, path: &[String]) -> Result<()> {
        if field.nullable || node.required || self.has_leaf_without_nulls(node) {
            return Ok(());
        }
        // Below the top, a leaf's count includes the NULLs of its parents.
        if let (NodeKind::Leaf { ty, column }, [name]) = (&node.kind, path)
            && let Some(count) = self.footer.null_count(*column, ty)
        {
            bail!(
                Constraint,
                "NOT NULL constraint failed: column {} is NULL in {count} of its rows",
                names::quote(name)
            );
        }
        self.note_unproven(field);
        Ok(())
    }

    fn has_leaf_without_nulls(&self, node: &Node) -> bool {
        match &node.kind {
            NodeKind::Leaf { ty, column } => self.footer.null_count(*column, ty) == Some(0),
            NodeKind::Group(ColType::Struct) => node.children.iter().any(|child| self.has_leaf_without_nulls(child)),
            NodeKind::Group(_) => false,
        }
    }

    fn note_unproven(&mut self, field: &Field) {
        if self.footer.row_count > 0 && !self.found.unproven.contains(&field.id) {
            self.found.unproven.push(field.id);
        }
    }

    fn finish(self) -> FileMatch {
        let spec = self.table.partition.as_ref().filter(|_| self.footer.row_count > 0);
        let partition = spec.and_then(|spec| spec.fields.iter().map(|field| self.partition_value(field)).collect());
        let missing_field_ids = self.found.ignores_ids || !self.footer.columns.iter().all(Node::has_all_ids);
        FileMatch { missing_field_ids, partition, ..self.found }
    }

    /// The partition value that every row provably has, which may be NULL.
    fn partition_value(&self, field: &PartitionField) -> Option<Option<String>> {
        let lineage = self.table.lineage(field.source)?;
        if let Some(absent) = lineage.iter().find(|field| self.found.absent.contains(&field.id)) {
            return absent.initial_default.is_none().then_some(None);
        }
        let ty = lineage.last()?.ty;
        let stats = self.found.stats.iter().find(|stats| stats.field == field.source)?;
        if stats.null_count > 0 {
            return (stats.null_count == self.footer.row_count).then_some(None);
        }
        let (Some(lower), Some(upper)) = stats.decoded(ty) else { return None };
        let apply = |value| field.transform.apply(ty, Some(value)).ok();
        // Zeros are covered too: their bounds are -0.0 and 0.0, which are spelled differently.
        let value = apply(&lower).filter(|value| Some(value) == apply(&upper).as_ref())?;
        let covers_the_rest = match field.transform {
            Transform::Identity => !ty.is_float() || stats.nan_count == Some(0),
            Transform::Bucket(count) => count == 1 || lower == upper,
            Transform::Year | Transform::Month | Transform::Day | Transform::Hour => true,
        };
        covers_the_rest.then_some(value)
    }
}
