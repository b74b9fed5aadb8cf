"""Restores, reverts and clones: commits that register files which already exist."""

import pytest

from harness import literal
from harness.session import BAD_INPUT, CONFLICT
from harness.upkeep import CLEAN_ORPHANS, EXPIRE, files_of, violations
from harness.versions import SWEEP, Mirror, contents, definition, last_changes

RICH = """
    CREATE TABLE t (id INTEGER PRIMARY KEY, p INTEGER NOT NULL, v VARCHAR DEFAULT 'd' CHECK (v <> ''))
        PARTITIONED BY (p);
    ALTER TABLE t SET SORTED BY (id DESC); COMMENT ON TABLE t IS 'kept'; CREATE INDEX by_v ON t (v);
    INSERT INTO t SELECT i, i % 2, 'v' || i FROM range(10) r(i); DELETE FROM t WHERE id = 3;
    UPDATE t SET v = 'new' WHERE id = 4
"""


def restore(session, target="t", tag="then"):
    return session.rows("CALL hog_restore(?, tag := ?)", target, tag)


def assert_is_rich(session, table):
    session.fails(f"INSERT INTO {table} VALUES (1, 1, 'x')", "Duplicate key")
    session.fails(f"INSERT INTO {table} VALUES (50, NULL, 'x')", "NOT NULL")
    session.fails(f"INSERT INTO {table} VALUES (50, 1, '')", "CHECK")
    assert session.files_read(f"SELECT max(v) FROM {table} WHERE p = 1")[0] == 1
    session.run(f"INSERT INTO {table} (id, p) VALUES (3, 1)")
    assert session.rows(f"SELECT v, rowid >= 10 FROM {table} WHERE id = 3") == [("d", True)]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM t WHERE id < 5; UPDATE t SET v = 'bad'; INSERT INTO t VALUES (20, 0, 'z')",
        "TRUNCATE t",
        (
            "ALTER TABLE t RESET PARTITIONED BY; ALTER TABLE t RESET SORTED BY; DROP INDEX by_v; "
            "ALTER TABLE t DROP COLUMN v"
        ),
        (
            "ALTER TABLE t ALTER p DROP NOT NULL; ALTER TABLE t ADD COLUMN x INTEGER; "
            "INSERT INTO t VALUES (30, NULL, 'a', 1)"
        ),
        "ALTER TABLE t RENAME TO u",
        "DROP TABLE t",
        "CREATE OR REPLACE TABLE t AS SELECT 'other' AS s",
    ],
)
@pytest.mark.parametrize("upkeep", ["SELECT 1", SWEEP], ids=["at once", "after cleanup"])
def test_a_restore_brings_back_rows_ids_and_definition(lake, db, damage, upkeep):
    db.run(f"{RICH}; CALL hog_flush('t'); CALL hog_create_tag('lake', 'then')")
    expected = contents(db, "t"), definition(db, "t")
    db.run(f"{damage}; {upkeep}")
    files, head = lake.stored_files(""), db.head()
    restore(db)
    assert (lake.stored_files(""), db.head()) == (files, head + 1)
    for reader in (db, lake.connect()):
        assert (contents(reader, "t"), definition(reader, "t")) == expected
    assert (restore(db), db.head(), violations(db)) == ([], head + 1, {})
    assert_is_rich(db, "t")
    db.run(f"CALL hog_drop_tag('lake', 'then'); {SWEEP}")
    assert (lake.connect().value("SELECT count(*) FROM t"), violations(db)) == (10, {})


@pytest.mark.parametrize("options", ["", "WITH (dedup_key = 'id')"])
@pytest.mark.parametrize("between", ["SELECT 1", "CALL hog_compact('t')", "DROP TABLE t"])
def test_the_feed_shows_the_net_change_of_a_restore(db, options, between):
    db.run(f"""
        CREATE TABLE t (id INTEGER, v DOUBLE) {options}; INSERT INTO t SELECT i, 0 FROM range(1000) r(i);
        CREATE MATERIALIZED VIEW m AS SELECT id % 2 AS odd, count(*) AS n, sum(id) AS ids FROM t GROUP BY 1;
        CALL hog_create_tag('lake', 'then')
    """)
    mirror, totals = Mirror(db, "t"), db.rows("FROM m ORDER BY 1")
    db.run(
        "DELETE FROM t WHERE id = 1; UPDATE t SET v = 1e-300 WHERE id = 2; UPDATE t SET v = '-0.0' WHERE id = 3; "
        "INSERT INTO t VALUES (-1, 5)"
    )
    db.run("REFRESH MATERIALIZED VIEW m")
    mirror.check()
    since = db.head()
    db.run(between)
    restore(db)
    assert last_changes(db, "t", "change_type, id", since) == [
        ("delete", -1),
        ("insert", 1),
        ("update_postimage", 2),
        ("update_preimage", 2),
    ]
    mirror.check()
    assert db.column("SELECT strategy FROM hog_refresh('m', mode := 'incremental')") == ["incremental"]
    assert (db.rows("FROM m ORDER BY 1"), violations(db)) == (totals, {})


def test_a_column_or_a_narrower_type_that_comes_back_changes_every_row(db):
    db.run("""
        CREATE TABLE t AS SELECT i::INTEGER AS id, 10::INTEGER AS v FROM range(3) r(i);
        CALL hog_create_tag('lake', 'then');
        CREATE MATERIALIZED VIEW m AS SELECT sum(v) FROM t;
        ALTER TABLE t DROP COLUMN v; ALTER TABLE t ALTER id TYPE BIGINT; INSERT INTO t VALUES (1e15);
        CALL hog_compact('t')
    """)
    restore(db)
    changes = last_changes(db, "t")
    assert changes[0] == ("delete", 10**15, None)
    assert [row[1:] for row in changes if row[0] == "update_postimage"] == [(0, 10), (1, 10), (2, 10)]
    db.run("CALL hog_refresh('m', mode := 'incremental'); ALTER TABLE t ADD COLUMN w INTEGER")
    assert (db.column("FROM m"), db.rows("FROM t WHERE id = 2"), violations(db)) == ([30], [(2, 10, None)], {})


def test_a_restore_of_the_lake_puts_everything_back(lake, db):
    db.run("""
        CREATE SCHEMA s; CREATE TABLE s.gone AS SELECT 1 AS i; CREATE TABLE a AS SELECT 'a' AS name;
        CREATE TABLE b AS SELECT 'b' AS name; CREATE VIEW v (n) AS SELECT count(*) FROM a;
        COMMENT ON VIEW v IS 'counts';
        CREATE MATERIALIZED VIEW m AS SELECT name, count(DISTINCT name) AS n FROM a GROUP BY name;
        CREATE TABLE same AS SELECT 1; CALL hog_create_tag('lake', 'then');
        DROP SCHEMA s CASCADE; CREATE SCHEMA later; CREATE TABLE later.t AS SELECT 1; INSERT INTO a VALUES ('more');
        REFRESH MATERIALIZED VIEW m; CREATE OR REPLACE VIEW v AS SELECT 5;
        ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b
    """)
    damaged = db.head()
    assert restore(db, "lake") == [
        ("later", None, "dropped"),
        ("later", "t", "dropped"),
        ("main", "a", "altered"),
        ("main", "b", "altered"),
        ("main", "m", "changed"),
        ("main", "v", "replaced"),
        ("s", None, "created"),
        ("s", "gone", "created"),
    ]
    for reader in (db, lake.connect()):
        assert reader.rows("FROM a, b, s.gone, v, m") == [("a", "b", 1, 1, "a", 1)]
        assert reader.rows("SELECT comment FROM duckdb_views() WHERE view_name = 'v'") == [("counts",)]
    db.run("INSERT INTO a VALUES ('z'); CALL hog_refresh('m', mode := 'incremental')")
    assert db.rows("FROM m ORDER BY 1") == [("a", 1), ("z", 1)]
    db.run("CALL hog_restore('lake', snapshot := ?)", damaged)
    assert (db.rows("FROM later.t, v, a"), violations(db)) == ([(1, 5, "b")], {})


def test_windows_stay_right_through_restores_and_reverts(db):
    db.run("""
        CREATE TABLE t (ts TIMESTAMPTZ, v INTEGER); INSERT INTO t VALUES ('2025-03-01 11:10:00', 1);
        CALL hog_create_window('w', 'SELECT sum(v) AS total FROM t', time_column := 'ts', lookback := INTERVAL 1 HOUR,
            every := INTERVAL 10 MINUTE, strategy := 'ingest');
        INSERT INTO t VALUES ('2025-03-01 11:20:00', 10), ('2025-03-01 11:20:00', 100);
        CALL hog_create_tag('lake', 'then')
    """)
    first = db.head() + 1
    for step in [
        "DELETE FROM t WHERE v = 10",
        "DELETE FROM t WHERE v = 100",
        f"CALL hog_revert('lake', {first})",
        "CALL hog_maintain('lake')",
        "CALL hog_restore('t', tag := 'then')",
        "CALL hog_drop_window('w'); DROP TABLE t; CALL hog_restore('lake', tag := 'then')",
        "INSERT INTO t VALUES ('2025-03-01 11:30:00', 1000); CALL hog_maintain('lake')",
    ]:
        db.run(step)
        assert db.column("SELECT total FROM hog_window('w', ending := '2025-03-01 12:00:00')") == db.column(
            "SELECT sum(v) FROM t"
        )


def test_a_restore_is_part_of_the_transaction(lake, db):
    db.run(f"{RICH}; CALL hog_create_tag('lake', 'then'); CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t")
    expected = contents(db, "t")
    db.run("DELETE FROM t WHERE id < 8; REFRESH MATERIALIZED VIEW m; BEGIN")
    restore(db)
    assert (contents(db, "t"), db.value("SELECT count(*) FROM t")) == (expected, 9)
    db.run("ROLLBACK; BEGIN")
    restore(db)
    db.run("UPDATE t SET v = 'u' WHERE id = 0; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (40, 0, 'i')")
    db.run("INSERT INTO t VALUES (41, 0, 'i'); REFRESH MATERIALIZED VIEW m; COMMIT")
    assert lake.connect().rows("SELECT rowid, v FROM t WHERE id < 2") == [
        (row[0], "u") for row in expected if row[1] == 0
    ]
    assert (db.column("FROM m"), violations(db)) == ([10], {})
    db.run("BEGIN; DELETE FROM t")
    db.fails("CALL hog_restore('t', tag := 'then')", "commit or roll back first")


@pytest.mark.parametrize(
    ("theirs", "is_conflict"),
    [
        ("INSERT INTO t VALUES (9)", False),
        ("DELETE FROM t WHERE i = 2", True),
        ("CALL hog_compact('t')", True),
        ("ALTER TABLE t ADD COLUMN x INTEGER", True),
        ("CALL hog_restore('t', snapshot := 2)", True),
    ],
)
def test_a_restore_meets_another_commit(lake, db, theirs, is_conflict):
    db.run(
        "CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0; BEGIN; CALL hog_restore('t', snapshot := 2)"
    )
    lake.connect().run(theirs)
    assert db.wins("COMMIT") != is_conflict
    assert is_conflict or db.column("FROM t ORDER BY i") == [0, 1, 2, 9]
    assert violations(db) == {}


def test_a_restore_whose_files_expire_before_its_commit_fails(lake, db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; DROP TABLE t; BEGIN; CALL hog_restore('t', snapshot := 2)")
    lake.connect().run(SWEEP)
    db.fails("COMMIT", CONFLICT, "expired")
    db.fails("CALL hog_restore('t', snapshot := 2)", BAD_INPUT, "expired")
    db.fails("CALL hog_restore('t')", "give snapshot, as_of or tag")
    assert violations(db) == {}


def test_an_update_does_not_follow_its_row_through_a_restore(lake, db):
    db.run(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (2, 1)"
    )
    db.run(
        "CALL hog_compact('t'); CALL hog_create_tag('lake', 'then'); UPDATE t SET v = 2; BEGIN; UPDATE t SET v = v + 1"
    )
    restore(lake.connect())
    db.fails("COMMIT", CONFLICT, "restored")


def test_added_files_come_and_go_with_a_restore(lake, db, tmp_path):
    file = literal(tmp_path / "added.parquet")
    add = f"SELECT status FROM hog_add_files('t', {file})"
    db.run(f"COPY (SELECT 5 AS i) TO {file}; CREATE TABLE t (i INTEGER); CALL hog_create_tag('lake', 'then')")
    assert db.column(add) == ["added"]
    db.run("CALL hog_create_tag('lake', 'loaded'); CALL hog_clone('t', 'c')")
    restore(db)
    assert (db.column(add), db.column(add), db.column("FROM t")) == (["added"], ["skipped"], [5])
    restore(db)
    restore(db, tag="loaded")
    db.run(f"INSERT INTO t VALUES (6); CALL hog_drop_tag('lake', 'loaded'); {SWEEP}")
    assert (db.column(add), db.column(add.replace("'t'", "'c'")), db.column("FROM c")) == (
        ["skipped"],
        ["skipped"],
        [5],
    )
    db.run(f"DROP TABLE t; DROP TABLE c; {SWEEP}")
    assert (tmp_path / "added.parquet").exists()


@pytest.mark.no_inline
def test_a_lost_file_comes_back_only_once_it_is_found(db):
    db.run("CREATE TABLE t AS SELECT 1 AS i; CALL hog_create_tag('lake', 'then')")
    (file,) = files_of(db, "t")
    saved = file.read_bytes()
    file.unlink()
    db.run("CALL hog_drop_files('t', ?)", str(file))
    db.fails("CALL hog_restore('t', tag := 'then')", "IO Error", file.name, "put the file back")
    file.write_bytes(saved)
    restore(db)
    assert db.column("FROM t") == [1]


@pytest.mark.parametrize(
    "table",
    [
        "(id INTEGER, v INTEGER)",
        "(id INTEGER PRIMARY KEY, v INTEGER)",
        "(id INTEGER, v INTEGER) WITH (dedup_key = 'id')",
    ],
)
@pytest.mark.parametrize("upkeep", ["SELECT 1", "CALL hog_compact('t')"])
def test_a_revert_undoes_one_commit_and_keeps_later_ones(db, table, upkeep):
    db.run(f"CREATE TABLE t {table}; INSERT INTO t SELECT i, 0 FROM range(6) r(i); CREATE TABLE u AS SELECT 1 AS i")
    mirror, before = Mirror(db, "t"), contents(db, "t")
    db.run(
        "BEGIN; DELETE FROM t WHERE id = 0; UPDATE t SET v = 1 WHERE id = 1; INSERT INTO t VALUES (10, 1); "
        "TRUNCATE u; COMMIT"
    )
    bad = db.head()
    db.run(f"DELETE FROM t WHERE id = 5; UPDATE t SET v = 2 WHERE id = 4; INSERT INTO t VALUES (11, 2); {upkeep}")
    assert db.rows(f"CALL hog_revert('lake', {bad})") == [
        ("main", "t", "changed", 2, 2),
        ("main", "u", "changed", 1, 0),
    ]
    assert (contents(db, "t"), db.column("FROM u")) == ([*before[:4], (4, 4, 2), (7, 11, 2)], [1])
    assert len(last_changes(db, "t")) == 4
    mirror.check()
    db.fails(f"CALL hog_revert('lake', {bad})", BAD_INPUT, "later commit")
    db.run(f"CALL hog_revert('lake', {db.head()})")
    assert (db.rows("FROM t WHERE v = 1 ORDER BY id"), violations(db)) == ([(1, 1), (10, 1)], {})


@pytest.mark.parametrize("upkeep", ["SELECT 1", "CALL hog_compact('t')"])
def test_reverting_an_append_to_a_dedup_table_uncovers_what_it_hid(db, upkeep):
    db.run("CREATE TABLE t (id INTEGER, v INTEGER) WITH (dedup_key = 'id'); INSERT INTO t VALUES (1, 0), (2, 0)")
    mirror = Mirror(db, "t")
    db.run(f"INSERT INTO t VALUES (1, 1), (3, 1); {upkeep}; CALL hog_revert('lake', 4)")
    assert contents(db, "t") == [(0, 1, 0), (1, 2, 0)]
    mirror.check()
    assert violations(db) == {}


@pytest.mark.parametrize(
    ("commit", "later", "message"),
    [
        ("INSERT INTO t VALUES (2, 2)", "UPDATE t SET v = 3 WHERE id = 2", "deleted or updated 1 of the rows"),
        ("UPDATE t SET v = 2", "DELETE FROM t; CALL hog_compact('t')", "deleted or updated 1 of the rows"),
        ("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 5)", 'the key "id: 1"'),
        ("DELETE FROM t WHERE id = 1", "ALTER TABLE t ALTER v SET NOT NULL", "made NOT NULL"),
        ("DELETE FROM t WHERE id = 1", "CALL hog_restore('t', snapshot := 3)", "brought back"),
        ("DELETE FROM t WHERE id = 1", "DROP TABLE t", "dropped since"),
        ("DELETE FROM t WHERE id = 1", "CALL hog_expire('lake', older_than := now())", "expired"),
        ("ALTER TABLE t DROP COLUMN v", "SELECT 1", "changed no rows"),
        ("DROP TABLE t", "SELECT 1", "hog_restore and snapshot := 3"),
    ],
)
def test_a_revert_that_cannot_be_right_is_refused(db, commit, later, message):
    db.run(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, NULL); {commit}; {later}")
    head = db.head()
    db.fails("CALL hog_revert('lake', 4)", BAD_INPUT, message)
    assert db.head() == head


@pytest.mark.parametrize("inline_limit", [None, 0])
@pytest.mark.parametrize("survivor", ["t", "c"])
def test_a_clone_shares_files_and_then_goes_its_own_way(lake, db, survivor):
    db.run(RICH)
    files, expected, other = lake.stored_files(""), contents(db, "t"), "ct".replace(survivor, "")
    assert db.rows("CALL hog_clone('t', 'c')") == [("main", "c", 3)]
    assert (lake.stored_files(""), definition(db, "c"), contents(db, "c")) == (files, definition(db, "t"), expected)
    assert db.column("SELECT index_name FROM duckdb_indexes() ORDER BY 1") == ["by_v", "by_v_c"]
    assert_is_rich(db, other)
    db.run(f"DELETE FROM {other} WHERE id < 6; CALL hog_compact('{other}'); CALL {EXPIRE}; CALL {CLEAN_ORPHANS}")
    db.run(f"DROP TABLE {other}; CALL hog_flush('lake'); CALL {EXPIRE}; CALL {CLEAN_ORPHANS}")
    assert (contents(lake.connect(), survivor), violations(db)) == (expected, {})
    db.run(f"DROP TABLE {survivor}; {SWEEP}")
    assert lake.stored_files() | lake.stored_files(".puffin") == set()


def test_a_clone_of_the_past_can_be_changed_before_its_commit(lake, db):
    db.run(f"{RICH}; CALL hog_create_tag('lake', 'then')")
    expected = {row[1]: row[0] for row in contents(db, "t")}
    db.run(f"DROP TABLE t; {SWEEP}; BEGIN; CREATE SCHEMA s; CALL hog_clone('t', 's.c', tag := 'then')")
    db.run(
        "UPDATE s.c SET v = 'u' WHERE id = 0; DELETE FROM s.c WHERE id = 1; INSERT INTO s.c VALUES (1, 1, 'i'); COMMIT"
    )
    assert dict(lake.connect().rows("SELECT id, rowid FROM s.c")) == expected | {1: 10}
    assert violations(db) == {}


@pytest.mark.only("sqlite")
def test_mistakes_with_clones_are_explained(lake, db, tmp_path):
    db.run(f"CREATE TABLE t AS SELECT 1 AS i; CREATE MATERIALIZED VIEW m AS FROM t; ATTACH 'hoglake:{tmp_path}/b' AS b")
    for source, target, message in [
        ("t", "m", "already exists"),
        ("m", "c", "materialized view"),
        ("nothing", "c", "does not exist"),
        ("t", "nowhere.c", "not in a schema"),
        ("t", "b.c", "stays in the lake"),
    ]:
        db.fails(f"CALL hog_clone('{source}', '{target}')", BAD_INPUT, message)


def test_a_file_that_a_revert_took_out_can_be_added_again(db, tmp_path):
    add = f"SELECT status FROM hog_add_files('t', '{tmp_path}/one.parquet')"
    db.run(f"CREATE TABLE t (id INTEGER); COPY (SELECT 1 AS id) TO '{tmp_path}/one.parquet'; {add}")
    mirror = Mirror(db, "t")
    db.run("CALL hog_revert('lake', 3)")
    mirror.check()
    assert (db.column(add), db.column("FROM t"), violations(db)) == (["added"], [1], {})


def test_a_lake_can_be_restored_to_before_its_first_schema(db):
    db.run("CREATE TABLE t (id INTEGER); CALL hog_restore('lake', snapshot := 0)")
    assert db.column("SHOW TABLES") == []
