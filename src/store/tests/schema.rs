use std::collections::BTreeSet;

use super::*;

fn lines(store: &Store, query: &str) -> BTreeSet<String> {
    store.query(sql(query)).unwrap().column(0).unwrap().into_iter().collect()
}

#[track_caller]
fn assert_same(left: &BTreeSet<String>, right: &BTreeSet<String>) {
    assert!(left.len() > 26);
    assert_eq!(left.symmetric_difference(right).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
#[ignore = "needs HOGLAKE_REFERENCE_DIR"]
fn the_format_tables_equal_the_reference() {
    let (Some(ours), Some(theirs), Some(reference)) =
        (Fresh::postgres(), Fresh::postgres(), testing::reference_schema())
    else {
        return;
    };
    theirs.seed_postgres(&reference);
    let adopted = Store::open(&theirs.location, &StoreOptions { read_only: true, ..theirs.options.clone() }).unwrap();
    let definition = "
        WITH t AS (SELECT oid, relname FROM pg_class
                   WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r' AND starts_with(relname, 'hog_'))
        SELECT 'table ' || relname FROM t
        UNION ALL SELECT concat_ws(' ', relname, attnum, attname, format_type(atttypid, atttypmod), attnotnull,
                                   attidentity, attcollation, pg_get_expr(adbin, adrelid))
            FROM t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0
            LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        UNION ALL SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(c.oid))
            FROM t JOIN pg_constraint c ON conrelid = t.oid
        UNION ALL SELECT replace(pg_get_indexdef(indexrelid), current_schema(), '') FROM t JOIN pg_index ON indrelid = t.oid";
    let actual = lines(&ours.open(), definition);
    assert_same(&actual, &lines(&adopted, definition));
    assert_eq!(actual.iter().filter(|line| line.starts_with("table ")).count(), 26);
}

#[test]
fn sqlite_has_the_model_that_postgres_has() {
    let names = |dialect| migrate::migrations(dialect).iter().map(|step| (step.version, step.name)).collect::<Vec<_>>();
    assert_eq!(names(Dialect::Sqlite), names(Dialect::Postgres));
    assert!(names(Dialect::Sqlite).windows(2).all(|pair| pair[0].0 < pair[1].0));

    let (embedded, Some(server)) = (Fresh::embedded(), Fresh::postgres()) else { return };
    let sqlite = r#"
        WITH t AS (SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'hog*')
        SELECT concat_ws(' ', t.name, c.cid + 1, c.name, c."notnull" OR c.pk, c.dflt_value IS NOT NULL)
            FROM t, pragma_table_info(t.name) c
        UNION ALL SELECT concat_ws(' ', i.name, i."unique", i.partial) FROM t, pragma_index_list(t.name) i WHERE origin = 'c'
        UNION ALL SELECT concat_ws(' ', t.name, k."table", k.on_delete = 'CASCADE') FROM t, pragma_foreign_key_list(t.name) k"#;
    let postgres = "
        WITH t AS (SELECT oid, relname FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r')
        SELECT concat_ws(' ', relname, attnum, attname, attnotnull::int, atthasdef::int)
            FROM t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0
        UNION ALL SELECT concat_ws(' ', indexrelid::regclass, indisunique::int, (indpred IS NOT NULL)::int)
            FROM t JOIN pg_index ON indrelid = t.oid WHERE indexrelid NOT IN (SELECT conindid FROM pg_constraint)
        UNION ALL SELECT concat_ws(' ', relname, confrelid::regclass, (confdeltype = 'c')::int)
            FROM t JOIN pg_constraint ON conrelid = t.oid AND contype = 'f'";
    assert_same(&lines(&embedded.open(), sqlite), &lines(&server.open(), postgres));
}

#[test]
fn both_dialects_enforce_the_same_rules() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let table =
            sql("INSERT INTO hog_table (catalog_id, table_id, created_snapshot) VALUES (1, 1, 1) RETURNING table_uuid");
        let created = store.write(&[], &[add_catalog("a"), table]).unwrap();
        let uuid: uuid::Uuid = created[1][0].get(0).unwrap();
        assert_eq!((uuid.get_version_num(), created[1][0].get(0)), (4, Ok(uuid.to_string())));
        let column = |table: i64, field: i64, name: &str, ordinal: i64| {
            let columns = ["catalog_id", "table_id", "field_id", "begin_snapshot", "name", "col_type", "ordinal"];
            store.write(
                &[],
                &[Statement::insert("hog_column", &columns, [cells![1, table, field, 1, name, "int", ordinal]])],
            )
        };
        column(1, 1, &"_A-9".repeat(32), 0).unwrap();
        for name in ["", "9a", "a b", "größe", "a\n", &"a".repeat(129)] {
            assert_fails(column(1, 2, name, 1), ErrorKind::Constraint, "");
        }
        assert_fails(column(1, 2, "same_ordinal", 0), ErrorKind::Constraint, "");
        assert_fails(column(2, 2, "no_table", 1), ErrorKind::Constraint, "");
        store.write(&[], &[sql("DELETE FROM hog_catalog")]).unwrap();
        assert_eq!(number(&store, "SELECT count(*) FROM hog_column"), 0);
    });
}

#[test]
fn sqlite_plans_for_a_large_catalog_from_the_start() {
    let fresh = Fresh::embedded();
    let store = fresh.open();
    for (table, condition) in [
        ("hog_data_file", "table_id = 1 AND end_snapshot IS NULL ORDER BY data_file_id"),
        ("hog_data_file", "table_id = 1 AND begin_snapshot > 5"),
        ("hog_data_file", "path = 'p'"),
        ("hog_delete_file", "data_file_id = 1"),
        ("hog_table_version", "namespace_id = 1 AND name = 't'"),
    ] {
        let explain = format!("EXPLAIN QUERY PLAN SELECT * FROM {table} WHERE catalog_id = 1 AND {condition}");
        let plan: String = store.query(sql(&explain)).unwrap()[0].get(3).unwrap();
        assert!(plan.contains("(catalog_id=? AND "), "{condition}: {plan}");
    }
}
