//! A Parquet schema as a plain tree, without the wrapper groups of lists and maps.

use std::collections::HashMap;
use std::fmt;

use parquet::basic::{self, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::Type;

use super::damaged;
use crate::error::Result;
use crate::format::{ColType, FieldId};

/// Several times what the deepest table needs. It keeps a malformed file from exhausting the stack.
const MAX_DEPTH: usize = 256;

/// A column of a file, or a member of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub id: Option<FieldId>,
    /// Never NULL where its parent is not.
    pub required: bool,
    pub kind: NodeKind,
    /// As for a [`Field`](crate::format::Field). A variant has none.
    pub children: Vec<Node>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NodeKind {
    /// `column` is its position among the file's column chunks.
    Leaf { ty: LeafType, column: usize },
    /// A list, struct, map or variant.
    Group(ColType),
}

/// What a leaf's physical type and annotation say together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LeafType {
    /// Any of the format's types but times and timestamps.
    Plain(ColType),
    Time(TimeUnit),
    Timestamp {
        unit: TimeUnit,
        utc: bool,
    },
    /// The timestamp of Hive, Impala and Spark.
    Int96,
    /// Bytes of this length, with no annotation.
    Fixed(i32),
    Float16,
    /// A decimal of more than 38 digits, which DuckDB reads as a DOUBLE.
    WideDecimal,
    Interval,
    Geometry,
    /// A column that holds nothing but NULL.
    Null,
    /// Something that no table can hold.
    Other(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    Millis,
    Micros,
    Nanos,
}

impl TimeUnit {
    pub fn nanos(self) -> i128 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }
}

impl From<&basic::TimeUnit> for TimeUnit {
    fn from(unit: &basic::TimeUnit) -> Self {
        match unit {
            basic::TimeUnit::MILLIS => Self::Millis,
            basic::TimeUnit::MICROS => Self::Micros,
            basic::TimeUnit::NANOS => Self::Nanos,
        }
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(ty) | Self::Leaf { ty: LeafType::Plain(ty), .. } => ty.fmt(formatter),
            Self::Leaf { ty: LeafType::Time(TimeUnit::Nanos), .. } => formatter.write_str("TIME_NS"),
            Self::Leaf { ty: LeafType::Time(_), .. } => formatter.write_str("TIME"),
            Self::Leaf { ty: LeafType::Timestamp { .. } | LeafType::Int96, .. } => formatter.write_str("TIMESTAMP"),
            Self::Leaf { ty: LeafType::Fixed(length), .. } => write!(formatter, "BLOB of {length} bytes"),
            Self::Leaf { ty: LeafType::Float16, .. } => formatter.write_str("FLOAT16"),
            Self::Leaf { ty: LeafType::WideDecimal, .. } => formatter.write_str("DECIMAL of more than 38 digits"),
            Self::Leaf { ty: LeafType::Interval, .. } => formatter.write_str("INTERVAL"),
            Self::Leaf { ty: LeafType::Geometry, .. } => formatter.write_str("GEOMETRY"),
            Self::Leaf { ty: LeafType::Null, .. } => formatter.write_str("NULL"),
            Self::Leaf { ty: LeafType::Other(name), .. } => formatter.write_str(name),
        }
    }
}

impl Node {
    /// Whether it and all below it have field ids.
    pub fn has_all_ids(&self) -> bool {
        self.id.is_some() && self.children.iter().all(Self::has_all_ids)
    }
}

pub(super) fn columns(root: &Type) -> Result<Vec<Node>> {
    if root.is_primitive() {
        return Err(damaged("its schema has no root"));
    }
    let mut next_column = 0;
    let columns = root.get_fields().iter().map(|field| node(field, false, 0, &mut next_column));
    columns.collect::<Result<_>>().map(with_distinct_names)
}

/// DuckDB's reader numbers the siblings that repeat a name, in any case.
fn with_distinct_names(mut siblings: Vec<Node>) -> Vec<Node> {
    let mut repeats = HashMap::new();
    for Node { name, .. } in &mut siblings {
        while let Some(count) = repeats.get_mut(&name.to_ascii_lowercase()) {
            *count += 1;
            *name = format!("{name}_{count}");
        }
        repeats.insert(name.to_ascii_lowercase(), 0_usize);
    }
    siblings
}

/// Follows DuckDB's reader, which will read the rows, wherever the older layouts of lists are ambiguous: a repeated
/// group of one field is always a wrapper, whatever its name.
fn node(element: &Type, in_map: bool, depth: usize, next_column: &mut usize) -> Result<Node> {
    if depth > MAX_DEPTH {
        return Err(damaged(format!("its schema nests more than {MAX_DEPTH} deep")));
    }
    let info = element.get_basic_info();
    let repetition = if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED };
    let repeated = repetition == Repetition::REPEATED;
    let (id, required) = (info.has_id().then(|| FieldId(info.id().into())), repetition != Repetition::OPTIONAL);
    let make = |kind, children| Node { name: info.name().into(), id, required, kind, children };
    let list_if_repeated = |item| if repeated { make(NodeKind::Group(ColType::List), vec![item]) } else { item };
    if element.is_primitive() {
        *next_column += 1;
        let leaf = NodeKind::Leaf { ty: leaf_type(element), column: *next_column - 1 };
        return Ok(list_if_repeated(make(leaf, Vec::new())));
    }

    let annotation = info.converted_type();
    let fields = element.get_fields();
    let holds_entries = fields.len() == 1 && matches!(annotation, ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE);
    let children = fields.iter().map(|field| node(field, holds_entries, depth + 1, next_column));
    let children = with_distinct_names(children.collect::<Result<_>>()?);
    if in_map || annotation == ConvertedType::MAP_KEY_VALUE {
        if !repeated || children.len() != 2 {
            return Err(damaged(format!("the map \"{}\" does not consist of repeated key-value pairs", info.name())));
        }
        return Ok(make(NodeKind::Group(ColType::Map), children));
    }
    let is_wrapper = repeated || matches!(annotation, ConvertedType::LIST | ConvertedType::MAP);
    let item = match &children[..] {
        [] => return Err(damaged(format!("the group \"{}\" has no fields", info.name()))),
        _ if matches!(info.logical_type_ref(), Some(LogicalType::Variant(_))) => {
            make(NodeKind::Group(ColType::Variant), Vec::new())
        }
        [only] if repeated => only.clone(),
        [only] if is_wrapper => make(only.kind.clone(), only.children.clone()),
        _ => make(NodeKind::Group(ColType::Struct), children),
    };
    Ok(list_if_repeated(item))
}

fn leaf_type(leaf: &Type) -> LeafType {
    use ConvertedType as Converted;
    use LeafType::Plain;

    let info = leaf.get_basic_info();
    // The decoder derives the older annotation from the newer, so only what the older cannot express is read here.
    match info.logical_type_ref() {
        Some(LogicalType::Time(time)) => return LeafType::Time((&time.unit).into()),
        Some(LogicalType::Timestamp(stamp)) => {
            return LeafType::Timestamp { unit: (&stamp.unit).into(), utc: stamp.is_adjusted_to_u_t_c };
        }
        Some(LogicalType::Uuid) => return Plain(ColType::Uuid),
        Some(LogicalType::Float16) => return LeafType::Float16,
        Some(LogicalType::Geometry { .. } | LogicalType::Geography { .. }) => return LeafType::Geometry,
        Some(LogicalType::Unknown) => return LeafType::Null,
        Some(other) if info.converted_type() == Converted::NONE => {
            let name: String = format!("{other:?}").chars().take_while(char::is_ascii_alphanumeric).collect();
            return LeafType::Other(if name.is_empty() { "of an unknown type".into() } else { name.to_uppercase() });
        }
        _ => {}
    }
    match (info.converted_type(), leaf.get_physical_type()) {
        (Converted::NONE, Physical::BOOLEAN) => Plain(ColType::Boolean),
        (Converted::NONE | Converted::INT_32, Physical::INT32) => Plain(ColType::Int),
        (Converted::NONE | Converted::INT_64, Physical::INT64) => Plain(ColType::Long),
        (Converted::NONE, Physical::INT96) => LeafType::Int96,
        (Converted::NONE, Physical::FLOAT) => Plain(ColType::Float),
        (Converted::NONE, Physical::DOUBLE) => Plain(ColType::Double),
        (Converted::NONE, Physical::BYTE_ARRAY) => Plain(ColType::Binary),
        (Converted::NONE, Physical::FIXED_LEN_BYTE_ARRAY) => match leaf {
            Type::PrimitiveType { type_length, .. } => LeafType::Fixed(*type_length),
            Type::GroupType { .. } => Plain(ColType::Binary),
        },
        (Converted::INT_8, _) => Plain(ColType::Int8),
        (Converted::INT_16, _) => Plain(ColType::Int16),
        (Converted::UINT_8, _) => Plain(ColType::UInt8),
        (Converted::UINT_16, _) => Plain(ColType::UInt16),
        (Converted::UINT_32, _) => Plain(ColType::UInt32),
        (Converted::UINT_64, _) => Plain(ColType::UInt64),
        (Converted::UTF8 | Converted::ENUM, _) => Plain(ColType::String),
        (Converted::JSON, _) => Plain(ColType::Json),
        (Converted::DATE, _) => Plain(ColType::Date),
        (Converted::TIME_MILLIS, _) => LeafType::Time(TimeUnit::Millis),
        (Converted::TIME_MICROS, _) => LeafType::Time(TimeUnit::Micros),
        (Converted::TIMESTAMP_MILLIS, _) => LeafType::Timestamp { unit: TimeUnit::Millis, utc: true },
        (Converted::TIMESTAMP_MICROS, _) => LeafType::Timestamp { unit: TimeUnit::Micros, utc: true },
        (Converted::INTERVAL, _) => LeafType::Interval,
        (Converted::DECIMAL, _) if leaf.get_precision() > 38 => LeafType::WideDecimal,
        (Converted::DECIMAL, _) => match (u8::try_from(leaf.get_precision()), u8::try_from(leaf.get_scale())) {
            (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => Plain(ColType::Decimal { precision, scale }),
            _ => LeafType::Other(format!("DECIMAL({},{})", leaf.get_precision(), leaf.get_scale())),
        },
        (other, _) => LeafType::Other(other.to_string()),
    }
}
