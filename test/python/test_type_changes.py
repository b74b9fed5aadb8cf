"""ALTER COLUMN ... TYPE, and changes inside lists and maps, as on a native table."""

import pytest

from harness.versions import SWEEP, Mirror, branch_off, contents

WIDENINGS = [
    ("DECIMAL(4,2)", "DECIMAL(20,2)", ["-99.99", "0.01"]),
    ("DECIMAL(4,2)", "DECIMAL(9,4)", ["-99.99", "0.01"]),
    ("UINTEGER", "BIGINT", ["0", "4294967295"]),
    ("UTINYINT", "SMALLINT", ["0", "255"]),
    ("INTEGER", "DOUBLE", ["-2147483648", "16777217"]),
    ("BIGINT", "HUGEINT", ["-1", "9223372036854775807"]),
    ("DATE", "TIMESTAMP", ["'1969-12-31'", "'2024-02-29'"]),
    ("ENUM('b', 'a')", "ENUM('c', 'a', 'b')", ["'a'", "'b'"]),
    ("INTEGER[]", "DOUBLE[]", ["[1, NULL]", "[]"]),
    ("MAP(INT, DATE)", "MAP(BIGINT, TIMESTAMP)", ["MAP {1: '2024-01-01'}"]),
    ("STRUCT(a INT, b TEXT)", "STRUCT(a DOUBLE, c DATE)", ["{a: 1, b: 'x'}"]),
]
REWRITES = [
    ("DATE", "TIMESTAMP", ["'infinity'"]),
    ("BIGINT", "INTEGER", ["-5", "7"]),
    ("INTEGER", "VARCHAR", ["10", "9"]),
    ("VARCHAR", "DATE", ["'2024-01-01'"]),
    ("DOUBLE", "INTEGER USING floor(v) + id", ["1.9", "-0.5"]),
    ("TIMESTAMP", "DATE", ["'2024-01-01 23:00:00'"]),
    ("INTEGER[]", "VARCHAR[]", ["[1, 2]"]),
    ("INTEGER", "INTEGER USING v * 2", ["3"]),
]


def data_files(db):
    return set(db.column("SELECT path FROM hog_files('t')"))


@pytest.mark.parametrize(
    ("old", "new", "values"), WIDENINGS + REWRITES, ids=lambda it: it if isinstance(it, str) else ""
)
def test_a_change_of_type_keeps_rows_ids_and_history(lake, twins, old, new, values):
    db = twins.lake
    twins.both(f"CREATE TABLE t (id INT, v {old})")
    for number, value in enumerate([*values, "NULL"]):
        twins.both(f"INSERT INTO t VALUES ({number}, {value}), (-1, {value})")
    twins.both("DELETE FROM t WHERE id = -1")
    db.run("CREATE MATERIALIZED VIEW m AS SELECT v::TEXT AS v, count(*) AS n FROM t GROUP BY ALL")
    before, files, snapshot = db.text("SELECT rowid, * FROM t"), data_files(db), db.head()
    row_ids = db.rows("SELECT rowid, id FROM t ORDER BY id")
    twins.both(f"ALTER TABLE t ALTER v TYPE {new}")
    assert (data_files(db) == files) == ((old, new, values) in WIDENINGS)
    assert db.rows("SELECT rowid, id FROM t ORDER BY id") == row_ids
    assert db.text(f"SELECT rowid, * FROM t AT (VERSION => {snapshot})") == before
    twins.native.run("PRAGMA disable_optimizer")
    for step in ("INSERT INTO t SELECT id + 10, v FROM t", None):
        twins.lake = lake.connect()
        twins.both("FROM t;\nDESCRIBE t")
        for (text,) in twins.native.text("SELECT DISTINCT v FROM t WHERE v IS NOT NULL").rows:
            value = "'" + text.replace("'", "''") + "'::" + new.split(" USING")[0]
            twins.both(";\n".join(f"SELECT id FROM t WHERE v {test} {value}" for test in ("=", "<", ">=")))
        db.run("REFRESH MATERIALIZED VIEW m")
        assert set(db.rows("FROM m")) == set(twins.native.rows("SELECT v::TEXT, count(*) FROM t GROUP BY ALL"))
        if step:
            twins.both(step)
            db.run("CALL hog_compact('lake')")
    db.run(f"CALL hog_restore('t', snapshot := {snapshot}); {SWEEP}")
    assert sorted(db.text("SELECT rowid, * FROM t").rows) == sorted(before.rows)


def test_a_value_that_does_not_convert_changes_nothing(twins):
    twins.both("CREATE TABLE t AS SELECT 'x' AS v, DATE '5000000-01-01' AS d")
    twins.both_fail("ALTER TABLE t ALTER v TYPE INT;\nALTER TABLE t ALTER d TYPE TIMESTAMP")
    twins.both("FROM t")


@pytest.mark.parametrize("new", ["DOUBLE", "VARCHAR"])
def test_a_transaction_changes_the_type_of_its_own_rows(lake, twins, new):
    twins.both(f"""
        CREATE TABLE t AS SELECT range::INT AS id, range::INT AS v FROM range(4);
        BEGIN;
        INSERT INTO t VALUES (8, 8);
        DELETE FROM t WHERE id = 0;
        ALTER TABLE t ALTER v TYPE {new};
        INSERT INTO t VALUES (9, 9.5);
        FROM t WHERE v = 8::{new}
    """)
    twins.lake.run("COMMIT")
    twins.native.run("SELECT 1")
    twins.lake = lake.connect()
    twins.both("FROM t;\nFROM t WHERE v >= 3::" + new)


@pytest.mark.parametrize("new", ["DOUBLE", "VARCHAR"])
@pytest.mark.parametrize("write", ["INSERT INTO t VALUES (3, 3)", "DELETE FROM t WHERE id = 1"])
@pytest.mark.parametrize("alter_first", [True, False])
def test_a_racing_write_is_kept_or_refused(lake, db, new, write, alter_first):
    db.run("CREATE TABLE t (id INT, v INT); INSERT INTO t VALUES (1, 1), (2, 2)")
    other = lake.connect()
    db.run(f"BEGIN; ALTER TABLE t ALTER v TYPE {new}")
    other.run(f"BEGIN; {write}")
    won = {session: session.wins("COMMIT") for session in ([db, other] if alter_first else [other, db])}
    expected = [1, 2] if not won[other] else [1, 2, 3] if "INSERT" in write else [2]
    assert lake.connect().rows("SELECT id, v::INT FROM t ORDER BY id") == [(n, n) for n in expected]


def test_keys_partitions_and_duplicates_survive_a_change_of_type(lake, db):
    db.run("""
        CREATE TABLE t (k INT, day DATE, v INT) PARTITIONED BY (month(day)) SORTED BY (v) WITH (dedup_key = 'k, day');
        INSERT INTO t VALUES (1, '2024-01-05', 1), (2, '2024-02-05', 2); INSERT INTO t VALUES (1, '2024-01-05', 3);
        ALTER TABLE t ALTER day TYPE TIMESTAMP; ALTER TABLE t ALTER v TYPE VARCHAR; ALTER TABLE t ALTER k TYPE DOUBLE;
        INSERT INTO t VALUES (2, '2024-02-05', 'new')
    """)
    mirror = Mirror(db, "t")
    for _ in range(2):
        assert lake.connect().rows("SELECT k, v FROM t WHERE day >= '2024-01-05' ORDER BY k") == [(1, "3"), (2, "new")]
        db.run(SWEEP)
        mirror.check()


@pytest.mark.parametrize("new", ["DOUBLE", "VARCHAR"])
def test_a_branch_publishes_a_change_of_type(lake, db, new):
    db.run("CREATE TABLE t (id INT, v INT); INSERT INTO t VALUES (1, 1), (2, 2)")
    work = branch_off(lake, db)
    work.run(f"ALTER TABLE t ALTER v TYPE {new}; INSERT INTO t VALUES (3, 3.5)")
    expected = work.rows("FROM t ORDER BY id")
    db.run(f"CALL hog_merge_branch('lake', 'work'); {SWEEP}")
    assert lake.connect().rows("FROM t ORDER BY id") == expected


def test_a_revert_from_before_a_rewrite_invents_no_nulls(db):
    db.run("CREATE TABLE t (id INT, v INT); INSERT INTO t VALUES (1, 1), (2, 2); DELETE FROM t WHERE id = 1")
    deletion = db.head()
    db.run("ALTER TABLE t ALTER v TYPE VARCHAR")
    db.fails(f"CALL hog_revert('lake', {deletion})", "t")
    assert contents(db, "t") == [(1, 2, "2")]


def test_fields_change_inside_lists_and_maps(lake, twins):
    twins.both("""
        CREATE TABLE t (l STRUCT(a INT, b INT)[], m MAP(TEXT, STRUCT(a INT, b INT)));
        INSERT INTO t VALUES ([{a: 1, b: 2}, NULL], MAP {'k': {a: 3, b: 4}}), (NULL, NULL)
    """)
    files = data_files(twins.lake)
    for path in ("l.element", "m.value"):
        twins.both(f"""
            ALTER TABLE t ADD COLUMN {path}.c TEXT;
            ALTER TABLE t DROP COLUMN {path}.a;
            ALTER TABLE t RENAME COLUMN {path}.b TO a
        """)
    assert data_files(twins.lake) == files
    twins.lake = lake.connect()
    twins.both("FROM t")


def test_a_constant_default_rewrites_nothing(twins):
    twins.both("CREATE TABLE t AS FROM range(3)")
    db = twins.lake
    files, snapshot = data_files(db), db.head()
    twins.both("""
        ALTER TABLE t ADD COLUMN flag BOOLEAN DEFAULT false;
        ALTER TABLE t ADD COLUMN day DATE DEFAULT DATE '2024-01-01' + 1;
        FROM t WHERE NOT flag
    """)
    assert (data_files(db), db.rows(f"FROM hog_changes('t', {snapshot}, {db.head()})")) == (files, [])
    db.run("ALTER TABLE t ADD COLUMN id UUID DEFAULT uuid()")
    assert db.value("SELECT count(DISTINCT id) FROM t") == 3
