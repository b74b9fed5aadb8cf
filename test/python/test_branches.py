"""Branches: all SQL works on one, unseen by the lake, until a merge publishes it."""

import shutil

import pytest

from harness import literal
from harness.copies import copy_catalog
from harness.servers import wait_until
from harness.session import BAD_INPUT, CONFLICT
from harness.upkeep import CLEAN, count, files_of, violations
from harness.versions import SWEEP, Mirror, branch_off, contents, last_changes, on_branch
from harness.workload import Workload, seeds

MERGE = "CALL hog_merge_branch('lake', 'work')"
DIFF = "FROM hog_diff('lake', 'work')"
COMPACT = "CALL hog_compact('t')"
KEYED = (
    "CREATE TABLE t (id INTEGER PRIMARY KEY, v INTEGER); INSERT INTO t VALUES (1, 0), (2, 0); "
    "INSERT INTO t VALUES (3, 0)"
)


def test_write_audit_publish(lake, db):
    db.run(f"""
        {KEYED}; CREATE TABLE old AS SELECT 1 AS i; CREATE TABLE read_only AS SELECT 1 AS i;
        CREATE VIEW v AS SELECT 1 AS i;
        CREATE MATERIALIZED VIEW m AS SELECT count(*) AS n FROM t; CALL hog_create_branch('lake', 'work');
        {lake.attach_sql("BRANCH 'work'", alias="work")}
    """)
    mirror, before = Mirror(db, "t"), contents(db, "t")
    db.run("""
        USE work; INSERT INTO t VALUES (4, 1); UPDATE t SET v = 1 WHERE id = 1; DELETE FROM t WHERE id = 2;
        DROP TABLE old;
        CREATE SCHEMA s; CREATE TABLE s.fresh AS FROM read_only; CREATE OR REPLACE VIEW v AS FROM s.fresh;
        CREATE MATERIALIZED VIEW s.m AS SELECT v, count(DISTINCT id) AS n FROM t GROUP BY v
    """)
    assert db.column("SELECT strategy FROM hog_refresh('work.m', mode := 'incremental')") == ["incremental"]
    assert db.rows(
        "SELECT table_name, row_count FROM hog_tables('work') WHERE table_name IN ('t', 'read_only') ORDER BY 1"
    ) == [
        ("read_only", 1),
        ("t", 3),
    ]
    db.run("USE lake")
    assert contents(db, "t") == before
    db.run(f"INSERT INTO t VALUES (5, 2); {COMPACT}")
    audited, head = contents(db, "work.t"), db.head()
    expected = [
        ("main", "old", "dropped", 0, 1),
        ("main", "t", "changed", 2, 2),
        ("main", "v", "replaced", None, None),
        ("s", None, "created", None, None),
        ("s", "fresh", "created", 1, 0),
        ("s", "m", "created", 2, 0),
    ]
    assert lake.connect("READ_ONLY").rows(DIFF) == [(*row, None) for row in expected]
    assert (db.rows(MERGE), db.head()) == (expected, head + 1)
    assert contents(db, "t") == [*audited, (4, 5, 2)]
    assert last_changes(db, "t", "change_type, id") == [
        ("delete", 2),
        ("insert", 4),
        ("update_postimage", 1),
        ("update_preimage", 1),
    ]
    mirror.check()
    assert (db.rows(DIFF), db.rows(MERGE), db.head()) == ([], [], head + 1)

    db.run(f"CALL hog_refresh('lake'); CALL hog_drop_branch('lake', 'work'); {SWEEP}")
    db.fails("FROM work.t", "branch 'work' has been dropped")
    reader = lake.connect()
    assert reader.rows("FROM v, m, s.m ORDER BY ALL") == [(1, 4, 0, 1), (1, 4, 1, 2), (1, 4, 2, 1)]
    assert (violations(reader), count(lake, "hog_catalog")) == ({}, 1)


def test_a_branch_can_be_merged_again_and_again(lake, db):
    db.run(KEYED)
    work = branch_off(lake, db)
    work.run("CREATE TABLE fresh (i INTEGER); ALTER TABLE t ADD COLUMN extra INTEGER DEFAULT 7")
    for n in range(10, 13):
        work.run(
            f"INSERT INTO t (id, v) VALUES ({n}, 0); UPDATE t SET v = v + 1 WHERE id IN (1, 10); "
            f"INSERT INTO fresh VALUES ({n}); {SWEEP}"
        )
        db.run(f"INSERT INTO t (id, v) VALUES ({-n}, 0); {MERGE}; INSERT INTO fresh VALUES ({-n}); {SWEEP}")
    assert db.rows("FROM t WHERE id > 0 ORDER BY id") == work.rows("FROM t ORDER BY id")
    assert db.rows("SELECT count(*), count(DISTINCT rowid), sum(i) FROM fresh") == [(6, 6, 0)]
    assert (db.value("SELECT count(DISTINCT rowid) FROM t"), violations(db)) == (9, {})


CONFLICTS = [
    ("UPDATE t SET v = 1 WHERE id = 1", "UPDATE t SET v = 2 WHERE id = 1", "deleted or updated 1 of the rows"),
    ("UPDATE t SET v = 1 WHERE id = 1", "DELETE FROM t WHERE id = 1", "deleted or updated 1 of the rows"),
    ("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 2 WHERE id = 1", "deleted or updated 1 of the rows"),
    ("INSERT INTO t VALUES (9, 1)", "INSERT INTO t VALUES (9, 2)", 'the key "id: 9"'),
    ("INSERT INTO t VALUES (9, 1)", "DROP TABLE t", "dropped or replaced"),
    ("INSERT INTO t VALUES (9, NULL)", "ALTER TABLE t ALTER v SET NOT NULL", "made NOT NULL in the lake"),
    ("ALTER TABLE t ALTER v SET NOT NULL", "INSERT INTO t VALUES (9, NULL)", "made NOT NULL on the branch"),
    ("ALTER TABLE t ADD COLUMN a INTEGER", "ALTER TABLE t ADD COLUMN b INTEGER", "both"),
    (
        "ALTER TABLE t ADD COLUMN a INTEGER",
        "ALTER TABLE t ADD b INTEGER DEFAULT 1; INSERT INTO t (id) VALUES (8); ALTER TABLE t DROP b",
        "dropped",
    ),
    (
        "ALTER TABLE t ADD a INTEGER; INSERT INTO t VALUES (9, 1, 1); ALTER TABLE t DROP a",
        "ALTER TABLE t ADD b INTEGER",
        "added a column",
    ),
    ("CREATE OR REPLACE TABLE t AS SELECT 1", "INSERT INTO t VALUES (9, 2)", "changed its rows"),
    ("DROP TABLE t", "ALTER TABLE t RENAME TO u", "renamed"),
    ("CREATE TABLE u AS SELECT 1", "CREATE VIEW u AS SELECT 2", "that name"),
    ("CREATE VIEW u AS SELECT 1", "CREATE VIEW u AS SELECT 2", "this view too"),
    ("CREATE TABLE s.u AS SELECT 1", "DROP SCHEMA s", "dropped its schema"),
    ("DROP SCHEMA s", "CREATE TABLE s.u AS SELECT 1", 'created "u" in it'),
]


@pytest.mark.parametrize(("theirs", "ours", "cause"), CONFLICTS)
def test_a_conflict_names_the_table_and_the_cause_and_changes_nothing(lake, db, theirs, ours, cause):
    db.run(f"{KEYED}; CREATE SCHEMA s")
    work = branch_off(lake, db)
    work.run(f"{theirs}; CREATE TABLE harmless AS SELECT 1")
    db.run(ours)
    for upkeep in ("SELECT 1", SWEEP):
        db.run(upkeep)
        head = db.head()
        ((name, conflict),) = db.rows(
            f"SELECT coalesce(table_name, schema_name), conflict {DIFF} WHERE conflict IS NOT NULL"
        )
        assert cause in conflict
        db.fails(MERGE, CONFLICT, f"{name}: {conflict}")
        assert db.head() == head


@pytest.mark.parametrize(
    ("theirs", "ours", "expected"),
    [
        ("DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 2", [(3, 0)]),
        ("UPDATE t SET v = 1 WHERE id = 1", "UPDATE t SET v = 2 WHERE id > 1", [(1, 1), (2, 2), (3, 2)]),
        ("TRUNCATE t; INSERT INTO t VALUES (1, 1)", "INSERT INTO t VALUES (9, 2)", [(1, 1), (9, 2)]),
        ("DELETE FROM t WHERE id > 1; ALTER TABLE t DROP v", "INSERT INTO t VALUES (9, 2)", [(1,), (9,)]),
        (
            "DELETE FROM t WHERE id > 1; INSERT INTO t VALUES (9, 1)",
            "ALTER TABLE t ALTER v TYPE BIGINT; ALTER TABLE t ADD w INTEGER DEFAULT 5",
            [(1, 0, 5), (9, 1, 5)],
        ),
        (
            "ALTER TABLE t SET PARTITIONED BY (v); UPDATE t SET v = 1 WHERE id < 3",
            "DELETE FROM t WHERE id = 3",
            [(1, 1), (2, 1)],
        ),
        (
            "CREATE TABLE n AS SELECT 7, 7; ALTER TABLE t RENAME TO o; ALTER TABLE n RENAME TO t; DROP TABLE o",
            "SELECT 1",
            [(7, 7)],
        ),
        (
            "CALL hog_clone('t', 'c'); DELETE FROM c WHERE id < 3; DROP TABLE t; ALTER TABLE c RENAME TO t",
            "SELECT 1",
            [(3, 0)],
        ),
    ],
)
@pytest.mark.parametrize("upkeep", ["SELECT 1", SWEEP], ids=["at once", "after cleanup"])
def test_changes_that_fit_together_are_merged(lake, db, theirs, ours, expected, upkeep):
    db.run(KEYED)
    branch_off(lake, db).run(f"{theirs}; {upkeep}")
    db.run(f"{ours}; {upkeep}; {MERGE}")
    assert (db.rows("FROM t ORDER BY ALL"), violations(db)) == (expected, {})
    db.run(f"CALL hog_drop_branch('lake', 'work'); {SWEEP}")
    assert (lake.connect().rows("FROM t ORDER BY ALL"), violations(db)) == (expected, {})


@pytest.mark.parametrize("upkeep", ["SELECT 1", COMPACT])
def test_the_last_write_to_a_dedup_table_wins_on_either_side(lake, db, upkeep):
    db.run(
        "CREATE TABLE t (id INTEGER, v VARCHAR) WITH (dedup_key = 'id'); "
        "INSERT INTO t SELECT i, 'base' FROM range(4) r(i)"
    )
    work, mirror = branch_off(lake, db), Mirror(db, "t")
    db.run("INSERT INTO t VALUES (0, 'lake')")
    work.run("INSERT INTO t VALUES (0, 'branch'), (1, 'branch'); DELETE FROM t WHERE id = 2")
    db.run(f"INSERT INTO t VALUES (1, 'lake'); {upkeep}")
    work.run(upkeep)
    db.run(MERGE)
    assert db.rows("FROM t ORDER BY id") == [(0, "branch"), (1, "lake"), (3, "base")]
    mirror.check()


@pytest.mark.parametrize("upkeep", ["SELECT 1", COMPACT])
def test_hidden_rows_make_no_difference_to_a_merge(lake, db, upkeep):
    db.run("CREATE TABLE t (id INTEGER, seq INTEGER) WITH (dedup_key = 'id', dedup_order = 'seq')")
    db.run("INSERT INTO t VALUES (1, 5), (2, 5), (3, 5)")
    work = branch_off(lake, db)
    work.run(f"INSERT INTO t VALUES (1, 6); DELETE FROM t WHERE id > 1; INSERT INTO t VALUES (3, 1); {upkeep}")
    db.run(f"UPDATE t SET seq = 7 WHERE id = 1; INSERT INTO t VALUES (2, 3); {upkeep}; {MERGE}")
    assert db.rows("FROM t ORDER BY id") == [(1, 7), (3, 1)]


@pytest.mark.parametrize(
    ("meanwhile", "is_conflict"),
    [
        ("INSERT INTO t VALUES (8, 0)", False),
        (COMPACT, False),
        ("INSERT INTO t VALUES (9, 0)", True),
        ("DELETE FROM t WHERE id = 1", True),
        (MERGE, True),
        ("CALL hog_drop_branch('lake', 'work')", True),
    ],
)
def test_a_merge_meets_another_commit(lake, db, meanwhile, is_conflict):
    db.run(KEYED)
    work = branch_off(lake, db)
    work.run("INSERT INTO t VALUES (9, 1); DELETE FROM t WHERE id = 1")
    db.run(f"BEGIN; {MERGE}")
    work.run("INSERT INTO t VALUES (10, 1)")
    lake.connect().run(meanwhile)
    assert db.wins("COMMIT") != is_conflict
    if not is_conflict:
        assert (db.column("SELECT id FROM t WHERE v = 1 OR id = 1"), db.rows(DIFF)) == (
            [9],
            [("main", "t", "changed", 1, 0, None)],
        )
    assert violations(db) == {}


def test_a_file_that_both_sides_add_is_a_conflict(lake, db, tmp_path):
    add = f"SELECT status FROM hog_add_files('t', '{tmp_path}/*.parquet') ORDER BY path"
    db.run(f"CREATE TABLE t (i INTEGER); COPY (SELECT 1 AS i) TO '{tmp_path}/1.parquet'; {add}")
    work = branch_off(lake, db)
    db.run(f"COPY (SELECT 2 AS i) TO '{tmp_path}/2.parquet'")
    assert work.column(add) == ["skipped", "added"]
    db.run(f"{MERGE}; COPY (SELECT 3 AS i) TO '{tmp_path}/3.parquet'")
    assert db.column(add) == work.column(add) == ["skipped", "skipped", "added"]
    db.fails(MERGE, CONFLICT, "3.parquet")


@pytest.mark.no_inline
def test_cleanup_on_either_side_spares_the_other_and_a_drop_frees_the_files(lake, db):
    db.run(f"{KEYED}; CREATE TABLE unwritten AS SELECT 1 AS i")
    work = branch_off(lake, db)
    work.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4, 1); CALL hog_create_tag('lake', 'mine')")
    expected = contents(work, "t")
    db.run(f"DROP TABLE unwritten; UPDATE t SET v = 5; {SWEEP}")
    work.run(f"INSERT INTO t VALUES (5, 1); {SWEEP}")
    reader = on_branch(lake, "work", ", READ_ONLY")
    assert (contents(reader, "t AT (VERSION => 'mine')"), reader.column("FROM unwritten")) == (expected, [1])
    assert (lake.connect().column("SELECT v FROM t"), violations(db)) == ([5, 5, 5], {})
    ((fork, head),) = db.rows("SELECT fork_snapshot_id, snapshot_id FROM hog_branches('lake')")
    assert (fork, head) == (5, work.head())

    (only_its_own,) = files_of(work, "t")
    only_its_own.rename(moved := only_its_own.with_suffix(".moved"))
    assert violations(db)["files"][0].startswith("branch work: ")
    moved.rename(only_its_own)
    db.run(f"CALL hog_drop_branch('lake', 'work'); CALL {CLEAN}")
    assert not only_its_own.exists()
    work.fails("INSERT INTO t VALUES (6, 1)", "has been dropped")
    db.run(SWEEP)
    assert (lake.stored_files() | lake.stored_files(".puffin"), violations(db)) == (files_of(db, "t"), {})


def test_creating_a_branch_copies_nothing_and_attaching_it_copies_no_file_row(lake, db):
    db.run(
        f"{KEYED}; CREATE TABLE u AS SELECT 1 AS i; CALL hog_create_branch('lake', 'work', snapshot := 3); TRUNCATE t"
    )
    reader = on_branch(lake, "work", ", READ_ONLY")
    assert (count(lake, "hog_table"), reader.column("SELECT id FROM t"), db.rows(DIFF)) == (2, [1, 2], [])
    work = on_branch(lake, "work")
    work.run("CALL hog_maintain('lake')")
    assert (work.column("SHOW TABLES"), count(lake, "hog_data_file"), reader.column("SELECT id FROM t")) == (
        ["t"],
        3,
        [1, 2],
    )
    assert work.files_read("SELECT max(v) FROM t WHERE id = 7") in (None, (0, 1))
    work.fails("INSERT INTO t VALUES (1, 1)", "Duplicate key")
    work.run("INSERT INTO t VALUES (3, 1)")
    reader.fails("FROM t", "attach it again")
    assert work.rows("SELECT change_type, id FROM hog_changes('t', 3, 4)") == [("insert", 3)]
    work.fails("FROM hog_changes('t', 2, 4)", "begins at snapshot 3")


def test_a_table_is_restored_on_a_branch_from_the_fork(lake, db):
    db.run(KEYED)
    work, expected = branch_off(lake, db), contents(db, "t")
    db.run(f"DROP TABLE t; {SWEEP}")
    work.run("DROP TABLE t; CALL hog_restore('t', snapshot := 4)")
    assert (contents(on_branch(lake, "work"), "t"), db.rows(DIFF), violations(db)) == (expected, [], {})


@pytest.mark.only("sqlite")
def test_mistakes_with_branches_are_explained(lake, db):
    db.run(KEYED)
    work = branch_off(lake, db)
    db.fails("CALL hog_create_branch('lake', 'work')", BAD_INPUT, "already exists")
    for function in ("hog_drop_branch", "hog_diff", "hog_merge_branch"):
        db.fails(f"CALL {function}('lake', 'nothing')", "branch 'nothing' does not exist")
        work.fails(f"CALL {function}('lake', 'work')", "attach the lake without BRANCH")
    work.fails("CALL hog_create_branch('lake', 'other')", "attach the lake without BRANCH")
    work.fails("CALL hog_purge('t')", "attach the lake without BRANCH")
    ((own_catalog,),) = lake.metadata("SELECT name FROM hog_catalog WHERE name <> 'default'")
    for options, message in [
        ("BRANCH 'nothing'", "does not exist"),
        ("BRANCH 'work', TAKE_OVER", "cannot be combined"),
        ("BRANCH 'work', SNAPSHOT_VERSION 1", "cannot be combined"),
        (f"CATALOG '{own_catalog}'", "is a branch"),
    ]:
        lake.detached().fails(lake.attach_sql(options), BAD_INPUT, message)
    location = work.value("SELECT metadata_location FROM hog_export_iceberg('t')")
    db.fails("CALL hog_drop_branch('lake', 'work')", location, "hog_drop_export")
    db.run("BEGIN; DELETE FROM t")
    db.fails(MERGE, "commit or roll back first")


def test_tags_and_branches_move_with_the_files(lake, db, tmp_path):
    db.run(f"{KEYED}; CALL hog_create_tag('lake', 'then')")
    work, files = branch_off(lake, db), tmp_path / "moved"
    work.run("INSERT INTO t VALUES (4, 1); CALL hog_flush('lake'); INSERT INTO t VALUES (5, 1)")
    db.run(f"DROP TABLE t; {SWEEP}")
    copy = copy_catalog(lake, tmp_path / "copy")
    shutil.copytree(lake.data_path, files)
    newest = max(files.rglob("*.parquet"))
    newest.rename(aside := tmp_path / "aside")
    copy.detached().fails(copy.attach_sql(f"TAKE_OVER, DATA_PATH {literal(files)}"), newest.name, "is missing")
    aside.rename(newest)
    moved = copy.connect(f"TAKE_OVER, DATA_PATH {literal(files)}")
    shutil.rmtree(lake.data_path)
    on_branch(copy, "work").run(f"INSERT INTO t VALUES (6, 1); {SWEEP}")
    assert on_branch(copy, "work").column("SELECT id FROM t ORDER BY id") == [1, 2, 3, 4, 5, 6]
    assert (moved.column("SELECT id FROM t AT (VERSION => 'then')"), violations(moved)) == ([1, 2, 3], {})


@pytest.mark.parametrize("seed", seeds(3))
def test_a_random_history_runs_on_a_branch_and_merges_to_the_same_tables(lake, db, seed):
    workload = Workload(db, seed, between=[lambda it: it.on_lake("CALL hog_compact('lake')")])
    workload.run(10)
    workload.twins.lake = work = branch_off(lake, db)
    workload.history.clear()
    for _ in range(3):
        workload.run(8)
        workload.check_history(on_branch(lake, "work"))
        db.run(f"{SWEEP}; {MERGE}")
        assert db.column("SHOW TABLES") == sorted(workload.tables)
        for table in workload.tables:
            query = f"SELECT rowid, * FROM {table} ORDER BY id"
            assert db.text(query) == work.text(query)
    assert violations(db) == {}
    workload.close()


@pytest.mark.only("postgres")
@pytest.mark.no_inline
def test_a_branch_that_postgres_has_no_statistics_of_is_read_in_linear_time(lake, db):
    db.run("CREATE TABLE t PARTITIONED BY (p) AS SELECT i AS p FROM range(400) r(i)")
    for n in range(8):
        db.run(f"CALL hog_clone('t', 'copy{n}')")
    lake.metadata("ALTER TABLE hog_file_partition_value SET (autovacuum_enabled = false)")
    lake.metadata("ANALYZE")
    work = branch_off(lake, db)
    work.run("INSERT INTO t VALUES (-1)")
    assert db.rows("SELECT rows_inserted FROM hog_diff('lake', 'work')") == [(1,)]
    work.close()
    db.close()
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: lake.metadata(others) == [(0,)])  # A session reports what it has read when it ends.
    read = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'hog_file_partition_value'"
    assert 0 < lake.metadata(read)[0][0] < 400 * 400 / 2
