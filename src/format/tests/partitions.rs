use super::*;

/// Assigns `rows` through the kind of column that carries their type.
fn assign(partitioner: &Partitioner, ty: ColType, rows: &[Option<Scalar>]) -> Vec<u32> {
    let (mut ints, mut floats, mut wide, mut ends, mut bytes) = (vec![], vec![], vec![], vec![], vec![]);
    for row in rows {
        let (mut int, mut float) = (0, 0.0);
        match row {
            Some(Scalar::Bool(value)) => int = (*value).into(),
            Some(Scalar::Int(value)) => int = *value,
            Some(Scalar::Float(value)) => float = *value,
            Some(Scalar::Bytes(value)) => {
                int = value[..].try_into().map_or(0, i128::from_be_bytes);
                bytes.extend(value);
            }
            None => {}
        }
        ints.push(int as i64);
        floats.push(float);
        wide.extend(int.to_be_bytes());
        ends.push(bytes.len() as u64);
    }
    let data = match ty {
        ColType::Decimal { .. } | ColType::Uuid => ColumnData::Wide(&wide),
        _ if ty.is_float() => ColumnData::Floats(&floats),
        _ if ty.is_bytes() => ColumnData::Bytes { ends: &ends, bytes: &bytes },
        _ => ColumnData::Ints(&ints),
    };
    let valid: Vec<_> = rows.iter().map(Option::is_some).collect();
    let mut numbers = vec![0; rows.len()];
    partitioner.assign(&[ColumnView { valid: &valid, data }], &mut numbers).unwrap();
    numbers
}

fn typed_rows() -> impl Strategy<Value = (ColType, Vec<Option<Scalar>>)> {
    scalar_types().prop_flat_map(|ty| (Just(ty), prop::collection::vec(prop::option::of(values_of(ty)), 1..30)))
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_partitioner_agrees_with_the_transforms((ty, rows) in typed_rows(), skipped in 0..TRANSFORMS.len()) {
        let transforms: Vec<_> = TRANSFORMS.into_iter().skip(skipped).filter(|each| each.accepts(ty)).collect();
        let transforms = if transforms.is_empty() { vec![Transform::Identity] } else { transforms };
        let partitioner = Partitioner::new(&partitioned(&table(vec![Field::new("c", ty)]), &transforms)).unwrap();
        let mut distinct = std::collections::HashSet::new();
        for (row, number) in rows.iter().zip(assign(&partitioner, ty, &rows)) {
            let expected: Vec<_> = transforms.iter().map(|each| each.apply(ty, row.as_ref()).unwrap()).collect();
            prop_assert_eq!(&partitioner.values(number), &expected);
            distinct.insert(expected);
        }
        prop_assert_eq!(partitioner.len(), distinct.len());
    }

    #[test]
    fn identity_values_read_back((ty, rows) in typed_rows()) {
        for value in rows.iter().flatten() {
            let text = Transform::Identity.apply(ty, Some(value)).unwrap().unwrap();
            let read = spelling::read(ty, &text).and_then(|read| read.compare(value));
            prop_assert_eq!(read, Some(std::cmp::Ordering::Equal), "{}", text);
        }
    }
}

#[test]
fn threads_agree_on_partition_numbers() {
    let table = partitioned(&table(vec![Field::new("c", ColType::Int)]), &[Transform::Identity]);
    let partitioner = Partitioner::new(&table).unwrap();
    let rows: Vec<_> = (0..4000).map(|row| Some(Scalar::Int(row % 1000))).collect();
    let results = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| assign(&partitioner, ColType::Int, &rows))).map(|thread| thread.join().unwrap())
    });
    assert!(results.iter().all(|numbers| *numbers == results[0]));
    assert_eq!(partitioner.len(), 1000);
}

#[test]
fn edge_values_have_spellings() {
    for (ty, value, text) in [
        (ColType::Date, Scalar::Int(i32::MAX.into()), "infinity"),
        (ColType::TimestampTz, Scalar::Int((-i64::MAX).into()), "-infinity"),
        (ColType::Date, Scalar::Int(2_932_897), "+10000-01-01"),
        (ColType::Time, Scalar::Int(86_400_000_000), "24:00:00"),
        (ColType::Double, Scalar::Float(2_f64.powi(50) + 0.25), "1125899906842624.2"),
    ] {
        assert_eq!(Transform::Identity.apply(ty, Some(&value)).unwrap().unwrap(), text);
    }
    let with_nul = Transform::Identity.apply(ColType::String, Some(&"a\0".into()));
    assert_fails(with_nul, ErrorKind::InvalidInput, "NUL");
}

#[test]
fn partitions_are_shown_as_dates() {
    let shown = [Transform::Year.show("-1"), Transform::Month.show("649"), Transform::Hour.show("-1")];
    assert_eq!(shown, ["1969", "2024-02", "1969-12-31T23"]);
}
