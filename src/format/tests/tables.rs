use ErrorKind::{Binder, Catalog, Conflict, Constraint, InvalidInput, Unsupported};

use super::*;

fn int(name: &str) -> Field {
    Field::new(name, ColType::Int)
}

fn structure(name: &str, members: Vec<Field>) -> Field {
    Field::container(name, ColType::Struct, members)
}

fn sample() -> TableDef {
    table(vec![
        Field::new("id", ColType::UInt16),
        structure("place", vec![int("floor"), Field::new("area", ColType::Float)]),
        Field::container("tags", ColType::Map, vec![int("k"), int("v")]),
        Field::new("Order Date", ColType::Date),
    ])
}

fn after(table: &TableDef, changes: impl IntoIterator<Item = Alter>) -> Result<TableDef> {
    changes.into_iter().try_fold(table.clone(), |table, change| table.altered(&change))
}

fn add(parent: &[&str], field: Field) -> Alter {
    Alter::AddColumn { parent: parent.iter().map(ToString::to_string).collect(), field, if_not_exists: false }
}

fn drop_column(name: &str) -> Alter {
    Alter::DropColumn { path: path(name), if_exists: false }
}

fn rename(name: &str, to: &str) -> Alter {
    Alter::RenameColumn { path: path(name), to: to.into() }
}

fn retype(name: &str, ty: ColType) -> Alter {
    Alter::Widen { path: path(name), to: Field::new("", ty) }
}

fn set(name: &str, value: &str) -> Alter {
    Alter::SetOptions(vec![(name.into(), value.into())])
}

fn partition_by(function: &str, argument: Option<i64>, column: &str) -> Alter {
    Alter::SetPartitioning(vec![term(function, argument, column)])
}

fn sort_by(column: &str) -> Alter {
    Alter::SetSorting(vec![SortTerm { formula: None, column: path(column), descending: true, nulls_first: false }])
}

#[test]
fn ids_go_depth_first_and_are_never_reused() {
    let table = after(&sample(), [drop_column("order date"), drop_column("id"), add(&[], int("id"))]).unwrap();
    let fields: Vec<_> = table.fields().map(|field| format!("{}:{}@{}", field.id, field.name, field.ordinal)).collect();
    assert_eq!(fields.join(" "), "2:place@1 3:floor@0 4:area@1 5:tags@2 6:key@0 7:value@1 9:id@3");
    assert!(!table.field(FieldId(6)).unwrap().nullable);
}

#[test]
fn stand_ins_give_way_to_real_names() {
    let stored = |table: &TableDef| table.columns.iter().map(|field| field.stored_name.clone()).collect::<Vec<_>>();
    let table = table(vec![int("a b"), int("a.b"), int("A_B"), int("_hog_row_id")]);
    assert_eq!(stored(&table), ["a_b_2", "a_b_3", "A_B", "c_hog_row_id"]);
    let table = after(&table, [add(&[], int("c_hog_row_id")), rename("a b", "plain")]).unwrap();
    assert_eq!(stored(&table), ["plain", "a_b_3", "A_B", "c_hog_row_id_2", "c_hog_row_id"]);
    assert_eq!([1, 3].map(|at| table.columns[at].parquet_name()), ["a.b", "c_hog_row_id_2"]);
}

#[test]
fn malformed_tables_are_refused() {
    let nested = |depth| (1..depth).fold(int("leaf"), |inner, _| structure("s", vec![inner]));
    assert!(try_table(vec![nested(48)]).is_ok());
    for (columns, kind, phrase) in [
        (vec![], Binder, "at least one column"),
        (vec![nested(49)], Binder, "48 levels"),
        ((0..10_001).map(|number| int(&format!("c{number}"))).collect(), Binder, "at most 10000"),
        (vec![int("a"), int("A")], Catalog, "already exists"),
        (vec![structure("s", vec![int("")])], Binder, "needs a name"),
        (vec![structure("s", vec![])], Binder, "0 fields"),
        (vec![structure("s", vec![Field::new("v", ColType::Variant)])], Unsupported, "s.v is a VARIANT"),
    ] {
        assert_fails(try_table(columns), kind, phrase);
    }
}

#[test]
fn unsound_changes_are_refused() {
    for (changes, kind, phrase) in [
        (vec![Alter::Rename("a\0".into())], Binder, "NUL"),
        (vec![add(&[], int("ID"))], Catalog, "already exists"),
        (vec![add(&[], int("n").not_null())], Constraint, "without a default"),
        (vec![add(&["tags"], int("n"))], Binder, "not a struct"),
        (vec![add(&["id"], int("n"))], Binder, "not a struct"),
        (vec![rename("id", "Place")], Catalog, "already exists"),
        (vec![rename("tags.value", "v")], Catalog, "not a field of a struct"),
        (vec![drop_column("nope")], Binder, "\"nope\""),
        (vec![drop_column("place.floor"), drop_column("place.area")], Catalog, "the last one"),
        (vec![partition_by("", None, "place.floor"), drop_column("place")], Catalog, "place.floor is a partition"),
        (vec![sort_by("id"), drop_column("id")], Catalog, "SORTED BY"),
        (vec![set("dedup_key", "id"), drop_column("id")], Catalog, "dedup_key"),
        (vec![retype("id", ColType::String)], Unsupported, "rows rewritten"),
        (vec![partition_by("bucket", Some(4), "id"), retype("id", ColType::UInt32)], Binder, "PARTITIONED BY"),
        (vec![partition_by("hour", None, "Order Date")], Binder, "requires a timestamp"),
        (vec![partition_by("bucket", Some(0), "id")], Binder, "count from 1"),
        (vec![partition_by("week", None, "id")], Binder, "month()"),
        (vec![sort_by("place")], Binder, "cannot be a sort column"),
        (vec![set("dedup_key", "id"), partition_by("day", None, "Order Date")], Binder, "not in the dedup_key"),
        (vec![partition_by("day", None, "Order Date"), set("dedup_key", "id")], Binder, "not in the dedup_key"),
        (vec![set("dedup_order", "id")], Binder, "set dedup_key too"),
        (vec![set("dedup_key", "id,")], InvalidInput, "list of names"),
        (vec![set("colour", "red")], Binder, "target_file_size, compression"),
        (vec![set("target_file_size", "0MB")], InvalidInput, "64MB"),
        (vec![set("compression", "zip")], InvalidInput, "zstd"),
        (vec![Alter::CommentTable(Some("é".repeat(16_385)))], InvalidInput, "16384"),
    ] {
        assert_fails(after(&sample(), changes), kind, phrase);
    }
}

#[test]
fn changes_with_nothing_to_do_change_nothing() {
    let mut table = after(&sample(), [partition_by("", None, "id"), sort_by("id")]).unwrap();
    (table.partition.as_mut().unwrap().id, table.sort.as_mut().unwrap().id) = (SpecId(3), SortId(4));
    let changes = [
        partition_by("IDENTITY", None, "ID"),
        sort_by("id"),
        Alter::Widen { path: path("tags"), to: Field::container("", ColType::Map, vec![int("a"), int("b")]) },
        Alter::DropColumn { path: path("place.nope"), if_exists: true },
        Alter::AddColumn { parent: Vec::new(), field: int("Id"), if_not_exists: true },
        Alter::ResetOptions(vec!["compression".into()]),
    ];
    assert_eq!(after(&table, changes), Ok(table));
}

#[test]
fn options_follow_renames() {
    let changes = [
        set("DEDUP_KEY", "\"order date\", place . floor"),
        set("dedup_order", "id"),
        set("target_file_size", "64MB"),
        rename("id", "row version"),
    ];
    let mut table = after(&sample(), changes).unwrap();
    let options = table.options();
    assert_eq!(table.dedup(), Some(DedupRule { key: vec![FieldId(8), FieldId(3)], order: vec![FieldId(1)] }));
    assert_eq!(options.target_file_size, Some(64_000_000));
    let shown: Vec<_> = table.shown_options().into_iter().map(|(_, value)| value).collect();
    assert_eq!(shown, ["\"Order Date\", place.floor", "\"row version\"", "64MB"]);

    // Another writer may drop a column of the key.
    table.columns.pop();
    assert_eq!(table.dedup(), None);
}

#[test]
fn initial_defaults_keep_their_values() {
    let showing = |text: &str, field| Field { initial_default: Some(text.into()), ..field };
    let members = vec![Field::new("f", ColType::Float), Field::new("t", ColType::String), int("gone")];
    let changes = [
        add(&[], showing("0.1", Field::new("f", ColType::Float))),
        add(&[], showing(r"{'f': 0.1, 't': 'a, \'b}', 'gone': 1}", structure("s", members))),
        retype("f", ColType::Double),
        retype("s.f", ColType::Double),
        rename("s.t", "it's"),
        drop_column("s.gone"),
        add(&["s"], showing("NULL", Field::new("gone", ColType::String))),
    ];
    let table = after(&sample(), changes).unwrap();
    let shown = |name| table.resolve(&path(name)).unwrap().initial_default.clone().unwrap();
    assert_eq!(shown("f"), "0.10000000149011612");
    assert_eq!(shown("s"), r"{'f': 0.10000000149011612, 'it\'s': 'a, \'b}', 'gone': 'NULL'}");
}

#[test]
fn files_outlive_all_but_stricter_rules() {
    let older = sample();
    let promoted = structure("", vec![Field::new("FLOOR", ColType::Long), Field::new("area", ColType::Float)]);
    let harmless = [
        Alter::Widen { path: path("place"), to: promoted },
        rename("id", "n"),
        drop_column("tags"),
        add(&[], int("x")),
    ];
    let newer = after(&older, harmless).unwrap();
    assert_eq!(newer.accepts_files_of(&older), Ok(()));
    assert_eq!(newer.widened_since(&older), [(FieldId(3), ColType::Long)]);
    for (change, phrase) in [
        (Alter::SetNotNull { path: path("n") }, "n was made NOT NULL"),
        (Alter::SetNotNull { path: path("x") }, "x was made NOT NULL"),
        (partition_by("", None, "n"), "partitioning"),
        (sort_by("n"), "sort order"),
    ] {
        assert_fails(newer.altered(&change).unwrap().accepts_files_of(&older), Conflict, phrase);
    }
}
