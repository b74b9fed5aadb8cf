//! Columns and the fields nested in them.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{ColType, FieldId, Formula, names};

/// A SQL type that the format lacks, and that is stored as one it has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Declared {
    /// Stored as decimal(38,0). A file with a value of 39 digits has 16 big-endian bytes instead.
    HugeInt,
    /// Stored as a string. The labels are in their sort order.
    Enum(Vec<String>),
    /// A fixed number of elements, stored as a list.
    Array(u32),
    /// Stored as 16 big-endian bytes.
    UHugeInt,
    /// Stored as a long of nanoseconds.
    TimeNs,
    /// Stored as 16 bytes: the months, days and microseconds, each little-endian.
    Interval,
    /// Stored as its text, like the two after it.
    TimeTz,
    Bit,
    BigNum,
    /// Stored as WKB. The text defines its coordinate system, or is empty.
    Geometry(String),
    /// Stored as a struct: the position of the member that has the value, and then the members.
    Union,
    /// Text with this collation.
    Collated(String),
}

/// A column, or a member of a container.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub id: FieldId,
    /// What users see.
    pub name: String,
    /// What the format's tables hold: `name`, or a stand-in if the format forbids it.
    pub stored_name: String,
    /// Orders siblings. Dropped fields leave gaps.
    pub ordinal: i32,
    pub ty: ColType,
    pub declared: Option<Declared>,
    pub nullable: bool,
    /// A struct's members, a list's `element`, or a map's `key` and `value`.
    pub children: Vec<Field>,
    /// The SQL expression for new rows that give no value.
    pub default: Option<String>,
    /// The field's value in files written before it was added, as DuckDB casts the value to VARCHAR.
    pub initial_default: Option<String>,
    pub comment: Option<String>,
    /// A top-level column of internal state, which listings omit.
    pub hidden: bool,
    /// What computes a generated column. Files hold its values too.
    pub generated: Option<Formula>,
    /// The ids under which older files hold this field, each with the narrower type that it had then.
    pub widened_from: Vec<(FieldId, ColType)>,
    /// The ids that it had before a change of its type rewrote the rows. Files that have those no longer fit the table.
    pub rewritten_from: Vec<FieldId>,
}

impl Field {
    /// A nullable field. Its id, ordinal and stored name are assigned when it joins a table.
    pub fn new(name: impl Into<String>, ty: ColType) -> Self {
        let name = name.into();
        Self {
            id: FieldId::UNASSIGNED,
            stored_name: name.clone(),
            name,
            ordinal: 0,
            ty,
            declared: None,
            nullable: true,
            children: Vec::new(),
            default: None,
            initial_default: None,
            comment: None,
            hidden: false,
            generated: None,
            widened_from: Vec::new(),
            rewritten_from: Vec::new(),
        }
    }

    /// A list, struct or map. The children of a list or map are renamed as the format requires when it joins a table.
    pub fn container(name: impl Into<String>, ty: ColType, children: Vec<Field>) -> Self {
        Self { children, ..Self::new(name, ty) }
    }

    /// A field of a declared type, with the type that stores it. An array still needs its element as a child.
    pub fn declared(name: impl Into<String>, declared: Declared) -> Self {
        let ty = declared.stored_as();
        Self { declared: Some(declared), ..Self::new(name, ty) }
    }

    #[must_use]
    pub fn not_null(self) -> Self {
        Self { nullable: false, ..self }
    }

    /// The name to write in Parquet files: the real one, unless the format reserves it.
    pub fn parquet_name(&self) -> &str {
        if names::is_reserved(&self.name) { &self.stored_name } else { &self.name }
    }

    /// This field and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Field> {
        walk(std::slice::from_ref(self))
    }

    /// Every id under which a file may hold it.
    pub fn ids(&self) -> impl Iterator<Item = FieldId> {
        std::iter::once(self.id).chain(self.widened_from.iter().map(|(id, _)| *id))
    }

    /// Whether its stored values compare in another way than SQL compares them, so that bounds say nothing of a filter.
    pub fn is_opaque(&self) -> bool {
        use Declared::*;
        matches!(self.declared, Some(Interval | TimeTz | Bit | BigNum | Geometry(_) | Collated(_)))
    }

    /// Whether a program that knows only the stored type would take its values for something else.
    pub fn is_encoded(&self) -> bool {
        !matches!(self.declared, None | Some(Declared::HugeInt | Declared::Enum(_) | Declared::Array(_)))
    }

    pub fn is_struct(&self) -> bool {
        self.ty == ColType::Struct && self.declared.is_none()
    }

    /// The labels of an ENUM.
    pub fn labels(&self) -> Option<&[String]> {
        match &self.declared {
            Some(Declared::Enum(labels)) => Some(labels),
            _ => None,
        }
    }

    /// The type as a message names it, without the members of a container.
    pub fn type_name(&self) -> String {
        match &self.declared {
            Some(Declared::Array(size)) => format!("ARRAY of {size}"),
            Some(Declared::Collated(collation)) => format!("VARCHAR COLLATE {collation}"),
            Some(declared) => declared.sql_name().into(),
            None => self.ty.to_string(),
        }
    }

    /// What is wrong if the type, the declared type and the number of children are inconsistent.
    pub(super) fn shape_fault(&self) -> Option<String> {
        const MAX_ARRAY_SIZE: u32 = 100_000;
        let children = self.children.len();
        let children_fit = match self.ty {
            ColType::List => children == 1,
            ColType::Map => children == 2,
            ColType::Struct => children > 0,
            _ => children == 0,
        };
        if !children_fit {
            return Some(format!("a {} cannot have {children} fields", self.ty));
        }
        match (self.ty, &self.declared) {
            (ty, Some(declared)) if declared.stored_as() != ty => {
                Some(format!("{} is not stored as {ty}", self.type_name()))
            }
            (ColType::Decimal { precision, scale }, _) if !(1..=38).contains(&precision) || scale > precision => {
                Some(format!("{} is not a valid decimal", self.ty))
            }
            (_, Some(Declared::Array(size))) if !(1..=MAX_ARRAY_SIZE).contains(size) => {
                Some(format!("an array must have 1 to {MAX_ARRAY_SIZE} elements, not {size}"))
            }
            (_, Some(Declared::Union)) if children < 2 || self.children[0].ty != ColType::UInt8 => {
                Some("a UNION needs a tag and a member".into())
            }
            (_, Some(Declared::Enum(labels))) if labels.iter().collect::<HashSet<_>>().len() < labels.len() => {
                Some("an ENUM has a duplicate label".into())
            }
            _ => None,
        }
    }
}

impl Declared {
    pub fn stored_as(&self) -> ColType {
        match self {
            Self::HugeInt => ColType::Decimal { precision: 38, scale: 0 },
            Self::Enum(_) | Self::TimeTz | Self::Bit | Self::BigNum | Self::Collated(_) => ColType::String,
            Self::UHugeInt | Self::Interval | Self::Geometry(_) => ColType::Binary,
            Self::TimeNs => ColType::Long,
            Self::Array(_) => ColType::List,
            Self::Union => ColType::Struct,
        }
    }

    /// Without its parameters.
    pub fn sql_name(&self) -> &'static str {
        match self {
            Self::HugeInt => "HUGEINT",
            Self::Enum(_) => "ENUM",
            Self::Array(_) => "ARRAY",
            Self::UHugeInt => "UHUGEINT",
            Self::TimeNs => "TIME_NS",
            Self::Interval => "INTERVAL",
            Self::TimeTz => "TIME WITH TIME ZONE",
            Self::Bit => "BIT",
            Self::BigNum => "BIGNUM",
            Self::Geometry(_) => "GEOMETRY",
            Self::Union => "UNION",
            Self::Collated(_) => "VARCHAR",
        }
    }
}

/// `fields` and all below them, depth first.
pub(super) fn walk(fields: &[Field]) -> impl Iterator<Item = &Field> {
    let mut pending: Vec<&Field> = fields.iter().rev().collect();
    std::iter::from_fn(move || {
        let field = pending.pop()?;
        pending.extend(field.children.iter().rev());
        Some(field)
    })
}
