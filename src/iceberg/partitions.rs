//! Partition specs, the files under each, and the sort order. The format's transforms are Iceberg's own.

use serde_json::{Value, json};

use super::avro::Encoder;
use crate::format::{ColType, PartitionField, PartitionSpec, Scalar, TableDef, Transform, spelling};
use crate::lake::{Partition, ScanFile};

const FIRST_FIELD_ID: usize = 1000;

/// The table's current spec first, then the others that files were written under.
pub struct Specs<'a> {
    pub all: Vec<Spec<'a>>,
    pub last_field_id: usize,
}

pub struct Spec<'a> {
    pub id: usize,
    terms: Vec<Term>,
    /// Each with its partition as an Avro record.
    pub files: Vec<(&'a ScanFile, Encoder)>,
}

#[derive(Clone, PartialEq)]
struct Term {
    id: usize,
    name: String,
    field: PartitionField,
    /// The type of its values.
    ty: ColType,
}

impl<'a> Specs<'a> {
    pub fn of(table: &TableDef, files: &'a [ScanFile]) -> Self {
        let mut known = Vec::new();
        let current = table.partition.as_ref().and_then(|spec| terms(table, spec, &mut known)).unwrap_or_default();
        let mut all = vec![Spec { id: 0, terms: current, files: Vec::new() }];
        for file in files {
            // With a dropped source or a value out of range, a file is in no partition, and its bounds still prune.
            let placed = file.partition.as_deref().and_then(|Partition { spec, values }| {
                let terms = terms(table, spec, &mut known)?;
                let record = encode(&terms, values)?;
                Some((terms, record))
            });
            let (terms, record) = placed.unwrap_or_default();
            let id = all.iter().position(|spec| spec.terms == terms).unwrap_or(all.len());
            if id == all.len() {
                all.push(Spec { id, terms, files: Vec::new() });
            }
            all[id].files.push((file, record));
        }
        Self { all, last_field_id: FIRST_FIELD_ID + known.len() - 1 }
    }
}

impl Spec<'_> {
    pub fn json(&self) -> Value {
        let term = |Term { id, name, field, .. }: &Term| {
            let transform = match field.transform {
                Transform::Bucket(count) => format!("bucket[{count}]"),
                other => other.name().to_owned(),
            };
            json!({"field-id": id, "name": name, "source-id": field.source, "transform": transform})
        };
        self.terms.iter().map(term).collect()
    }

    /// The fields of the Avro record of its partitions.
    pub fn avro_fields(&self) -> Value {
        self.terms.iter().map(|term| super::manifest::optional(term.id, &term.name, avro_type(term))).collect()
    }
}

/// `None` if a source has been dropped. A term has the same id and name in every spec, which `known` ensures.
fn terms(table: &TableDef, spec: &PartitionSpec, known: &mut Vec<Term>) -> Option<Vec<Term>> {
    let term = |field: &PartitionField| {
        if let Some(term) = known.iter().find(|term| term.field == *field) {
            return Some(term.clone());
        }
        let lineage = table.lineage(field.source)?;
        let (id, source) = (FIRST_FIELD_ID + known.len(), *lineage.last()?);
        // It names an Avro field too, so it is made of the stored names.
        let stem = lineage.iter().map(|it| it.stored_name.replace('-', "_")).collect::<Vec<_>>().join("_");
        let (mut name, ty) = match field.transform {
            Transform::Identity => (stem, source.ty),
            Transform::Day => (format!("{stem}_day"), ColType::Date),
            other => (format!("{stem}_{}", other.name()), ColType::Int),
        };
        let may_have = |id| field.transform == Transform::Identity && id == source.id;
        while known.iter().any(|term| term.name == name)
            || table.columns.iter().any(|it| it.name == name && !may_have(it.id))
        {
            name = format!("{name}_{id}");
        }
        known.push(Term { id, name, field: *field, ty });
        known.last().cloned()
    };
    spec.fields.iter().map(term).collect()
}

fn encode(terms: &[Term], values: &[Option<String>]) -> Option<Encoder> {
    let mut record = Encoder::default();
    for (term, text) in terms.iter().zip(values) {
        let Some(text) = text else {
            record.null();
            continue;
        };
        record.some();
        if term.field.transform != Transform::Identity {
            record.long(text.parse::<i32>().ok()?);
            continue;
        }
        match (term.ty, spelling::read(term.ty, text)?) {
            (_, Scalar::Bool(value)) => record.fixed(&[value.into()]),
            (ColType::Float, Scalar::Float(value)) => record.fixed(&(value as f32).to_le_bytes()),
            (_, Scalar::Float(value)) => record.fixed(&value.to_le_bytes()),
            (ColType::Decimal { precision, .. }, Scalar::Int(value)) => {
                record.fixed(&value.to_be_bytes()[size_of::<i128>() - decimal_size(precision)..])
            }
            (_, Scalar::Int(value)) => record.long(i64::try_from(value).ok()?),
            (ColType::Uuid, Scalar::Bytes(value)) => record.fixed(&value),
            (_, Scalar::Bytes(value)) => record.bytes(value),
        };
    }
    Some(record)
}

fn avro_type(term: &Term) -> Value {
    let name = format!("fixed_{}", term.id);
    match term.ty {
        ColType::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_size(precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        ColType::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        ColType::Date => json!({"type": "int", "logicalType": "date"}),
        ColType::Time => json!({"type": "long", "logicalType": "time-micros"}),
        ColType::TimestampNs => json!({"type": "long", "logicalType": "timestamp-nanos", "adjust-to-utc": false}),
        ty if ty.is_timestamp() => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": ty == ColType::TimestampTz})
        }
        ColType::Binary => "bytes".into(),
        ty => super::schema::primitive(ty).into(),
    }
}

/// The fewest bytes that hold any number of `precision` digits, with its sign.
fn decimal_size(precision: u8) -> usize {
    let largest = 10_u128.saturating_pow(precision.into()) - 1;
    ((u128::BITS - largest.leading_zeros() + 1).div_ceil(8) as usize).min(size_of::<i128>())
}

pub fn sort_order(table: &TableDef) -> Value {
    let fields = table.sort.iter().flat_map(|sort| sort.plain_fields()).map(|field| {
        json!({
            "transform": "identity",
            "source-id": field.source,
            "direction": if field.descending { "desc" } else { "asc" },
            "null-order": if field.nulls_first { "nulls-first" } else { "nulls-last" },
        })
    });
    // Iceberg reserves the id 0 for unsorted tables.
    let fields: Vec<_> = fields.collect();
    json!({"order-id": u8::from(!fields.is_empty()), "fields": fields})
}
