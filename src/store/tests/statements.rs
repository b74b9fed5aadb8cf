use serde_json::{Value, json};
use uuid::Uuid;

use super::*;

#[test]
fn every_kind_of_cell_comes_back_as_it_went_in() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let table = match store.dialect() {
            Dialect::Postgres => {
                "CREATE TABLE t (n int, b boolean, f float8, s text, y bytea, u uuid, t timestamptz, j jsonb, i bigint[], a text[])"
            }
            Dialect::Sqlite => "CREATE TABLE t (n, b, f, s, y, u, t, j, i, a)",
        };
        let (uuid, text, json) = (Uuid::new_v4(), "it's {now} $1 größe", json!({"k": "\\u0000"}));
        let texts = vec![Some("a\"b\\,{}".to_owned()), None, Some("NULL".into()), Some(String::new())];
        let row = |n: i64| {
            cells![
                n,
                true,
                0.5,
                text,
                vec![0_u8, 255],
                uuid,
                Cell::Time(-1),
                json.clone(),
                vec![i64::MIN, 2],
                texts.clone()
            ]
        };
        let nulls = |n: i64| [cells![n], vec![Cell::Null; 9]].concat();
        let columns = ["n", "b", "f", "s", "y", "u", "t", "j", "i", "a"];
        let single = |row| Statement::new("INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)", row);
        store.write(&[], &[Statement::script(table)]).unwrap();
        let batch = [
            single(row(1)),
            single(nulls(2)),
            Statement::insert("t", &columns, []),
            Statement::insert("t", &columns, [row(3), nulls(4)]),
            Statement::insert("t", &columns, [nulls(6)]),
        ];
        // On Postgres the second round uses prepared statements.
        for _ in 0..2 {
            let counts: Vec<_> = store.write(&[], &batch).unwrap().iter().map(Rows::affected).collect();
            assert_eq!(counts, [1, 1, 0, 2, 1]);
        }
        let rows = store.query(sql("SELECT * FROM t")).unwrap();
        assert_eq!(rows.len(), 10);
        for row in &rows {
            if row.get::<i32>(0).unwrap() % 2 == 0 {
                assert_eq!(row.cells()[1..], vec![Cell::Null; 9]);
                continue;
            }
            assert_eq!((row.get(1), row.get(2), row.get(3)), (Ok(true), Ok(0.5), Ok(text.to_owned())));
            assert_eq!((row.get(4), row.get(5), row.get(6)), (Ok(vec![0_u8, 255]), Ok(uuid), Ok(-1_i64)));
            assert_eq!(row.get::<Value>(7).unwrap(), json);
            assert_eq!((row.get(8), row.get(9)), (Ok(vec![i64::MIN, 2]), Ok(texts.clone())));
            assert_fails(row.get::<i64>(3), ErrorKind::Io, "damaged");
            assert_fails(row.get::<i64>(10), ErrorKind::Io, "no column");
        }
        let find = Statement::new("SELECT n FROM t WHERE u {in_uuids $1}", cells![vec![uuid.to_string()]]);
        assert_eq!(store.query(find).unwrap().len(), 4);
    });
}

#[test]
fn fragments_mean_the_same_in_both_dialects() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let ask =
            |text: &'static str, params| store.query(Statement::new(text, params)).unwrap().column::<i64>(0).unwrap();
        let lists = || cells![vec![1_i64, 2, 3], vec![2_i64]];
        assert_eq!(ask("SELECT e.value FROM {each $1} AS e WHERE e.value {in $2}", lists()), [2]);
        assert_eq!(ask("SELECT e.value FROM {each $1} AS e WHERE e.value {not_in $2}", lists()), [1, 3]);
        assert_eq!(ask("SELECT 1 WHERE 'b' {in $1}", cells![vec!["b".to_owned()]]), [1]);
        assert_eq!(ask("SELECT sum(e.value) FROM {each $1} AS e", cells![vec![-100_000_000_i64, -7]]), [-100_000_007]);
        assert_eq!(ask("SELECT {greatest}($2, $1) - {least}($1, $2)", cells![3, 10]), [7]);
        assert_eq!(ask("SELECT $1 + {micros $2}", cells![Cell::Time(5), 2]), [7]);
        assert_eq!(ask("SELECT {epoch $1}", cells![Cell::Time(1_700_000_000_000_001)]), [1_700_000_000_000_001]);
        assert_eq!(
            ask("SELECT 1 WHERE {now} > $1 AND {now} < $2", cells![Cell::Time(i64::MIN), Cell::Time(i64::MAX)]),
            [1]
        );
        assert_eq!(ask("SELECT length('{now} $9')", cells![]), [8]);

        store.write(&[], &[add_catalog("a")]).unwrap();
        let ages =
            sql("SELECT created_at <= {now}, created_at > {now} - {micros 600000000} FROM hog_catalog {skip_locked}");
        let rows = store.begin(&[]).query(ages).unwrap();
        assert_eq!((rows[0].get(0), rows[0].get(1)), (Ok(true), Ok(true)));
    });
}

#[test]
fn inserts_take_any_number_of_rows_and_a_suffix() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let insert = |count: i32| {
            Statement::insert(
                "hog_catalog",
                &["name", "data_path"],
                (0..count).map(|n| cells![format!("c{n}"), "data"]),
            )
            .suffix("ON CONFLICT (name) DO NOTHING RETURNING name")
        };
        let results = store.write(&[], &[insert(40_000), insert(40_001)]).unwrap();
        assert_eq!(results[0].affected(), 40_000);
        assert_eq!(results[1].column::<String>(0).unwrap(), ["c40000"]);
    });
}

#[test]
fn a_malformed_statement_keeps_its_whole_batch_from_committing() {
    each_fresh(|fresh| {
        let store = fresh.open();
        let ragged = Statement::insert("hog_catalog", &["name", "data_path"], [cells!["x"]]);
        let mixed = Statement::insert("hog_catalog", &["name", "data_path"], [cells!["x", "y"], cells!["z", 1]]);
        for bad in [ragged, mixed, sql("SELECT $1"), sql("SELECT {nope}"), sql("SELECT 'a\0'"), sql("SELEKT")] {
            assert_fails(store.write(&[], &[add_catalog("a"), bad]), ErrorKind::Io, "");
        }
        assert_fails(store.write(&[], &[add_catalog("a"), add_catalog("b\0")]), ErrorKind::InvalidInput, "NUL");
        assert_eq!(catalogs(&store), 0);
    });
}
