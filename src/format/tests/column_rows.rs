use super::*;

fn columns() -> Vec<Field> {
    let mood = Field::declared("mood", Declared::Enum(vec!["sad".into(), "ok".into()]));
    table(vec![
        Field { default: Some("1 + 1".into()), comment: Some("net".into()), ..Field::new("größe", MONEY) },
        Field { children: vec![mood], ..Field::declared("moods", Declared::Array(3)) },
        Field { hidden: true, ..Field::declared("total", Declared::HugeInt) },
        Field::new("plain", ColType::Long).not_null(),
    ])
    .columns
}

#[test]
fn rows_in_any_order_give_the_columns_back() {
    let rows = columns_to_rows(&columns());
    assert_eq!((rows[0].name.as_str(), &rows[4].extension), ("gr__e", &None));
    assert_eq!(columns_from_rows(rows.into_iter().rev()), Ok(columns()));
}

#[test]
fn another_writers_rename_replaces_the_real_name() {
    let mut rows = columns_to_rows(&columns());
    rows[0].name = "size".into();
    assert_eq!(columns_from_rows(rows).unwrap()[0].name, "size");
}

#[test]
fn damaged_rows_are_named() {
    let check = |phrase, damage: fn(&mut Vec<ColumnRow>)| {
        let mut rows = columns_to_rows(&columns());
        damage(&mut rows);
        assert_fails(columns_from_rows(rows), ErrorKind::Io, phrase);
    };
    check("does not exist", |rows| rows[0].parent_field_id = Some(FieldId(99)));
    check("is not inside any top-level column", |rows| rows[1].parent_field_id = Some(FieldId(3)));
    check("unknown column type 'geometry'", |rows| rows[0].col_type = "geometry".into());
    check("precision", |rows| rows[0].type_params = None);
    check("cannot be parsed", |rows| rows[0].extension = Some("{".into()));
    check("cannot have 0 fields", |rows| drop(rows.remove(2)));
    check("two versions", |rows| rows.push(rows[0].clone()));
    check("two sibling fields named", |rows| rows[3].name = "plain".into());
    check("no columns", Vec::clear);
}
