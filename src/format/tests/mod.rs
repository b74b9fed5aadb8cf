//! Tests of the format through its public names, and what they share.

mod column_rows;
mod deletion_vectors;
mod footers;
mod partitions;
mod pruning;
mod tables;
mod values;
mod vectors;

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::error::{ErrorKind, Result};

const MONEY: ColType = ColType::Decimal { precision: 9, scale: 2 };
const TRANSFORMS: [Transform; 6] =
    [Transform::Identity, Transform::Bucket(5), Transform::Year, Transform::Month, Transform::Day, Transform::Hour];

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

fn path(dotted: &str) -> Vec<String> {
    dotted.split('.').map(String::from).collect()
}

fn term(function: &str, argument: Option<i64>, column: &str) -> PartitionTerm {
    PartitionTerm { function: function.into(), argument, column: path(column) }
}

fn try_table(columns: Vec<Field>) -> Result<TableDef> {
    TableDef::create(TableId(1), NamespaceId(1), NewTable { name: "t".into(), columns, ..NewTable::default() })
}

fn table(columns: Vec<Field>) -> TableDef {
    try_table(columns).unwrap()
}

/// `table`, partitioned by transforms of its first column.
fn partitioned(table: &TableDef, transforms: &[Transform]) -> TableDef {
    let terms = transforms.iter().map(|each| term(each.name(), each.param(), &table.columns[0].name));
    table.altered(&Alter::SetPartitioning(terms.collect())).unwrap()
}

/// The value of a date or timestamp.
fn instant(ty: ColType, text: &str) -> Scalar {
    let nanos_per_unit = match ty {
        ColType::Date => 86_400_000_000_000,
        ColType::TimestampNs => 1,
        _ => 1000,
    };
    Scalar::Int(time::parse_instant(text).unwrap() / nanos_per_unit)
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, phrase: &str) {
    let error = result.unwrap_err();
    assert!(error.kind == kind && error.message.contains(phrase), "wanted {kind:?} with {phrase:?}, got {error:?}");
}

fn scalar_types() -> impl Strategy<Value = ColType> {
    let decimals = [MONEY, ColType::Decimal { precision: 38, scale: 12 }];
    select(ColType::SIMPLE.into_iter().filter(|ty| ty.is_scalar()).chain(decimals).collect::<Vec<_>>())
}

/// Values of a type, crowded around its edges so that they often meet.
fn values_of(ty: ColType) -> BoxedStrategy<Scalar> {
    let integers = |least: i128, most: i128, step: i128| {
        let near = (-40_i128..40, -1_i128..=1).prop_map(move |(steps, off)| (steps * step + off).clamp(least, most));
        prop_oneof![4 => near, 1 => select(vec![least, least + 1, most - 1, most]), 1 => least..=most]
            .prop_map(Scalar::Int)
            .boxed()
    };
    let infinity = i128::from(i64::MAX);
    match ty {
        ColType::Boolean => any::<bool>().prop_map(Scalar::Bool).boxed(),
        ColType::Float | ColType::Double => {
            let edges = vec![0.0, -0.0, 0.1, 1.0, -1.0, f64::NAN, -f64::NAN, f64::INFINITY, -f64::INFINITY, 5e-324];
            prop_oneof![3 => select(edges), 1 => any::<u64>().prop_map(f64::from_bits)]
                .prop_map(move |value| Scalar::Float(if ty == ColType::Float { (value as f32).into() } else { value }))
                .boxed()
        }
        ColType::Decimal { precision, .. } => {
            let limit = 10_i128.pow(precision.into()) - 1;
            prop_oneof![integers(-99_999, 99_999, 1), select(vec![Scalar::Int(-limit), Scalar::Int(limit)])].boxed()
        }
        ColType::Date => integers(-i128::from(i32::MAX), i32::MAX.into(), 1),
        ColType::Time => integers(0, 86_400_000_000, 1_000_000),
        ColType::TimestampNs => integers(-infinity, infinity, 43_200_000_000_000),
        _ if ty.is_timestamp() => integers(-infinity, infinity, 43_200_000_000),
        ColType::String | ColType::Json => "[ab\u{1}é\u{10FFFF}]{0,3}".prop_map(|text| text.as_str().into()).boxed(),
        ColType::Uuid => select(vec![0, 1, 127, 128, 255]).prop_map(|byte| Scalar::Bytes(vec![byte; 16])).boxed(),
        ColType::Binary => prop::collection::vec(select(vec![0, 1, 254, 255]), 0..4).prop_map(Scalar::Bytes).boxed(),
        _ => {
            let range = ty.integer_range().unwrap();
            integers(*range.start(), *range.end(), 1)
        }
    }
}
