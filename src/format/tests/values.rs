//! Bounds, instants, sizes and names.

use super::*;

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn bounds_read_back((ty, value) in scalar_types().prop_flat_map(|ty| (Just(ty), values_of(ty)))) {
        let expected = Some(value.clone()).filter(|value| !matches!(value, Scalar::Float(float) if float.is_nan()));
        for bound in [bounds::encode_lower(ty, &value), bounds::encode_upper(ty, &value)] {
            prop_assert_eq!(bound.and_then(|bytes| bounds::decode(ty, &bytes)), expected.clone());
        }
    }

    #[test]
    fn any_name_has_a_stand_in(name in "(_hog|_HO|[0-9 ])?\\PC{0,200}") {
        let first = names::stand_in(&name, |_| false);
        let second = names::stand_in(&name, |candidate| candidate == first);
        prop_assert_ne!(&first, &second);
        prop_assert!([first, second].iter().all(|name| names::conforms(name) && !names::is_reserved(name)));
    }

    #[test]
    fn shown_paths_parse_back(path in prop::collection::vec("[a.,\" é]{1,4}", 1..4)) {
        prop_assert_eq!(names::parse_paths(&names::show_path(&path)).unwrap(), [path]);
    }

    #[test]
    fn instants_agree_with_chrono(seconds in -8_000_000_000_000_i64..8_000_000_000_000, nanos in 0..1_000_000_000_u32) {
        let text = chrono::DateTime::from_timestamp(seconds, nanos).unwrap().to_rfc3339();
        prop_assert_eq!(time::parse_instant(&text), Some(i128::from(seconds) * 1_000_000_000 + i128::from(nanos)));
    }
}

#[test]
fn bounds_that_make_no_sense_are_unknown() {
    let cases: [(ColType, &[u8]); 7] = [
        (ColType::Boolean, &[2]),
        (ColType::Long, &[1, 2, 3]),
        (ColType::Timestamp, &[0; 4]),
        (ColType::UInt32, &[0xff; 4]),
        (ColType::Uuid, &[0; 15]),
        (MONEY, &[]),
        (ColType::Double, &f64::NAN.to_le_bytes()),
    ];
    for (ty, bytes) in cases {
        assert_eq!(bounds::decode(ty, bytes), None, "{ty}");
    }
    let mut stats = ColumnStats::default();
    stats.set_bounds(ColType::Int, Some(&Scalar::Int(2)), Some(&Scalar::Int(1)));
    assert_eq!((stats.lower, stats.upper), (None, None));
}

#[test]
fn promoted_bounds_keep_their_values() {
    assert_eq!(bounds::widen(ColType::Long, &(-5_i32).to_le_bytes()).unwrap(), (-5_i64).to_le_bytes());
    assert_eq!(bounds::widen(ColType::Double, &(-0_f32).to_le_bytes()).unwrap(), (-0_f64).to_le_bytes());
    assert_eq!(bounds::decode(ColType::Double, &0.1_f32.to_le_bytes()), Some(Scalar::Float(0.1_f32.into())));
    assert_eq!(bounds::decode(ColType::Int, &7_i64.to_le_bytes()), Some(Scalar::Int(7)));
}

#[test]
fn spellings_of_one_instant_agree() {
    for text in [
        "2001-09-09T01:46:40Z",
        "2001-09-09 01:46:40",
        " 2001-09-09 01:46:40.000 UTC",
        "2001-09-09T07:16:40+05:30",
        "2001-09-08 17:46:40-0800",
        "2001-09-09 03:46:40 +02",
        "1000000000000000",
    ] {
        assert_eq!(time::parse_instant(text), Some(10_i128.pow(18)), "{text}");
    }
    assert_eq!(time::parse_instant("1969-12-31"), Some(-86_400_000_000_000));
    assert_eq!(time::parse_instant("1970-01-01T00:01"), Some(60_000_000_000));
    assert_eq!(time::parse_instant("-1"), Some(-1000));
    for text in ["", "soon", "2023-02-29", "2024-01-01T", "2024-01-01 24:00:01", "2024-01-01 10:00 CET", "1.5", "２"] {
        assert_eq!(time::parse_instant(text), None, "{text}");
    }
}

#[test]
fn sizes_have_decimal_and_binary_units() {
    let sizes = ["4096", "64MB", "1.5 kib", "", "MB", "-1", "3 parsecs", "99999999TB"].map(parse_size);
    assert_eq!(sizes, [Some(4096), Some(64_000_000), Some(1536), None, None, None, None, None]);
}

#[test]
fn an_exact_name_wins_and_an_ambiguous_one_fails() {
    let resolve = |wanted| names::resolve("table", wanted, ["Orders", "ORDERS", "items"], |name| name);
    assert_eq!(resolve("ORDERS"), Ok(Some("ORDERS")));
    assert_eq!(resolve("Items"), Ok(Some("items")));
    assert_eq!(resolve("other"), Ok(None));
    assert_fails(resolve("orders"), ErrorKind::Binder, "\"Orders\" or \"ORDERS\"");
}

#[test]
fn nearly_any_text_names_an_object() {
    for name in ["_my-table_2", "2fast", "a b", "größe", &"x".repeat(129)] {
        assert_eq!(names::check("table", name), Ok(()));
    }
    assert_fails(names::check("table", ""), ErrorKind::Binder, "needs a name");
}
