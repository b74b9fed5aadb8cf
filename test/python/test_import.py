"""hog_import, from DuckDB, from DuckLake and from another lake."""

import shutil

import pytest

from harness import literal
from harness.furnished import PLAIN, SPECIAL, check_plain, check_special, definitions
from harness.lake import CATALOGS, Lake
from harness.packages import stock_extension
from harness.session import assert_same
from harness.shell import DiedError
from harness.versions import SWEEP, Mirror, contents


def statuses(db, options=""):
    rows = db.rows(f"SELECT kind, name, status FROM hog_import('lake', 'old'{options})")
    return {(kind, name): status for kind, name, status in rows}


def test_a_duckdb_database_moves_in_with_one_commit(lake, db):
    db.run(f"""
        ATTACH ':memory:' AS old; USE old; {PLAIN};
        CREATE VIEW qualified AS SELECT old.plus(n) AS n FROM old.main.z_inner;
        COMMENT ON TABLE "sales 2026"."the plan" IS 'it''s'; COMMENT ON COLUMN "sales 2026"."the plan".n IS 'n';
        COMMENT ON VIEW qualified IS 'v'; COMMENT ON COLUMN qualified.n IS 'c'; COMMENT ON MACRO plus IS 'm';
        COMMENT ON SEQUENCE ids IS 's'; COMMENT ON TYPE mood IS 't'; USE memory
    """)
    head = db.head()
    planned = statuses(db, ", dry_run := true")
    assert (set(planned.values()), db.head()) == ({"ready", "skipped"}, head)
    assert statuses(db) == {key: status.replace("ready", "imported") for key, status in planned.items()}
    assert db.head() == head + 1
    moved = lake.connect()
    assert moved.column("FROM qualified ORDER BY n") == [3, 4]
    listings = ("tables", "columns", "views", "functions", "sequences", "types")
    comments = [
        f"SELECT comment FROM duckdb_{it}() WHERE database_name = 'lake' AND comment NOTNULL" for it in listings
    ]
    assert set(moved.column(" UNION ALL ".join(comments))) == {"it's", "n", "v", "c", "m", "s", "t"}
    check_plain(moved)


def test_every_obstacle_is_listed_at_once_and_has_a_way_out(db):
    db.run("""
        ATTACH ':memory:' AS old; USE old;
        CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE child (id INT REFERENCES parent (id));
        INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1); CREATE TABLE taken AS SELECT 1 AS a;
        CREATE INDEX fast ON child ((id + 1)); CREATE MACRO f() AS 1; CREATE MACRO same() AS 1;
        USE lake; CREATE TABLE taken AS SELECT 2 AS a; CREATE MACRO f() AS 2; CREATE MACRO same() AS 1
    """)
    head, found = db.head(), statuses(db, ", dry_run := true")
    assert {name for (_, name), status in found.items() if status == "obstacle"} == {"child", "taken", "f"}
    db.fails("CALL hog_import('lake', 'old')", "nothing was imported", "child", "FOREIGN KEY", "taken", "macro main.f")
    assert db.head() == head
    db.run("CREATE TABLE child (id INT); TRUNCATE taken; DROP MACRO f")
    db.run("BEGIN; CALL hog_import('lake', 'old'); ROLLBACK")
    assert db.rows("FROM child") == []
    assert statuses(db)["index", "fast"] == "skipped"
    assert db.rows("FROM parent, child, taken") == [(1, 1, 1)]


def test_bad_requests(db):
    db.run("ATTACH ':memory:' AS old")
    db.fails("CALL hog_import('lake', 'missing')", "missing", "attached database")
    db.fails("CALL hog_import('lake', 'LAKE')", "itself")
    db.fails("CALL hog_import('lake', 'old', copy := false)", "DuckLake")
    db.fails("CALL hog_import('old', 'lake')", "old")


@pytest.mark.parametrize("copy", [True, False])
def test_a_ducklake_moves_in(lake, db, tmp_path, copy):
    db.run(f"""
        LOAD {literal(stock_extension("ducklake"))};
        ATTACH 'ducklake:{tmp_path}/old.ducklake' AS old (DATA_PATH '{tmp_path}/old'); USE old;
        CREATE TABLE t (id INT NOT NULL, gone TEXT, ts TIMESTAMP, a TEXT, b TEXT, s STRUCT(x INT, y INT[]));
        ALTER TABLE t SET PARTITIONED BY (year(ts)); ALTER TABLE t SET SORTED BY (id DESC);
        INSERT INTO t SELECT n, 'x', TIMESTAMP '2023-06-01' + n * INTERVAL 1 DAY, 'a', 'b', (n, [n])
            FROM range(400) r(n);
        DELETE FROM t WHERE id % 3 = 0; DELETE FROM t WHERE id = 1;
        UPDATE t SET a = 'updated' WHERE id BETWEEN 50 AND 99;
        ALTER TABLE t DROP COLUMN gone; ALTER TABLE t ADD COLUMN gone INT DEFAULT 7; ALTER TABLE t ALTER id TYPE BIGINT;
        ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME s.x TO z;
        INSERT INTO t (id, ts) VALUES (1000, '2030-01-01');
        COMMENT ON TABLE t IS 'kept'; CREATE VIEW v AS SELECT count(*) AS n FROM old.t; CREATE MACRO f(a) AS a + 1;
        CREATE TABLE huge AS SELECT range::HUGEINT AS n FROM range(50); CREATE TABLE empty (n INT);
        CREATE TABLE named AS SELECT 'f' || range AS filename FROM range(50); DELETE FROM named WHERE filename > 'f3';
        COPY (SELECT 1 AS b, 2 AS a) TO '{tmp_path}/added.parquet' (FIELD_IDS 'auto');
        CREATE TABLE mapped (a INT, b INT);
        CALL ducklake_add_data_files('old', 'mapped', '{tmp_path}/added.parquet'); USE lake
    """)
    call = f"SELECT name, detail FROM hog_import('lake', 'old', copy := {copy}"
    db.run(f"{call}, dry_run := true)")
    details = dict(db.rows(f"{call})"))
    assert ("cleanup" in details["t"]) == (not copy)
    assert any(f"{tmp_path}/old/" in path for path in db.column("SELECT path FROM hog_files('t')")) == (not copy)
    theirs, moved = set((tmp_path / "old").rglob("*.parquet")), lake.connect()
    assert 'PARTITIONED BY ("year"(ts))'.replace('"', "") in "".join(definitions(moved))
    assert "SORTED BY (id DESC)" in "".join(definitions(moved))
    assert moved.files_read("FROM t WHERE ts < '2024-01-01'")[0] < moved.files_read("FROM t")[0]
    for _ in range(2):
        for name in ("t", "t WHERE gone = 7 AND a = 'b' AND s.z > 300", "v", "huge", "empty", "named", "mapped"):
            assert_same(moved.text(f"FROM {name}"), db.text(f"FROM old.{name}"), name)
        moved.run(SWEEP)
    assert moved.rows("SELECT f(1), comment FROM duckdb_tables() WHERE table_name = 't'") == [(2, "kept")]
    assert set((tmp_path / "old").rglob("*.parquet")) == theirs


@pytest.mark.parametrize("source_catalog", CATALOGS)
def test_a_lake_moves_in_with_its_history(lake, db, tmp_path, source_catalog):
    source = Lake(source_catalog, tmp_path / "old/lake")
    old = source.connect()
    old.run(f"""
        {PLAIN}; {SPECIAL};
        CREATE TABLE t AS SELECT range AS n, md5(range::TEXT) AS s FROM range(20000); DELETE FROM t WHERE n % 2 = 0;
        CALL hog_create_tag('lake', 'early'); CALL hog_flush('lake'); DELETE FROM t WHERE n = 1;
        COPY (SELECT 'added' AS s, -1 AS n) TO '{tmp_path}/old/in' (FORMAT parquet, PARTITION_BY n);
        CALL hog_add_files('t', '{tmp_path}/old/in'); CALL hog_clone('t', 'c'); CALL hog_export_iceberg('events')
    """)
    mirror = Mirror(old, "t")
    old.run("UPDATE t SET s = 'updated' WHERE n = 3")
    questions = ["FROM hog_snapshots('lake')", "FROM hog_offsets('lake')", "SELECT rowid, * FROM c WHERE n < 50"]
    questions += ["SELECT rowid, * FROM t AT (VERSION => 'early') WHERE n < 50", "SELECT name FROM hog_tags('lake')"]
    answers, rows, sql = [old.text(it) for it in questions], contents(old, "t"), definitions(old)

    db.run(source.attach_sql("READ_ONLY", alias="old"))
    found = statuses(db)
    assert {found["tag", "early"], found["window", "recent"], found["materialized view", "totals"]} == {"imported"}
    db.run("DETACH old")
    source.close()
    shutil.rmtree(tmp_path / "old")
    for question, answer in zip(questions, answers, strict=True):
        assert_same(db.text(question), answer, question)
    assert (contents(db, "t"), definitions(db)) == (rows, sql)
    assert db.rows("FROM hog_verify('lake', files := true) WHERE violations > 0") == []
    mirror.session = db
    mirror.check()
    check_plain(db)
    check_special(db)
    db.run(SWEEP)
    assert contents(lake.connect(), "t") == rows


@pytest.mark.no_inline
def test_a_lake_that_cannot_move_in_leaves_nothing(lake, db, tmp_path):
    source = lake.closing(Lake("sqlite", tmp_path / "old"))
    source.connect().run(
        "CREATE TABLE t AS FROM range(3); INSERT INTO t VALUES (3); CALL hog_create_branch('lake', 'b')"
    )
    attach, call = source.attach_sql(alias="old"), "CALL hog_import('lake', 'old')"
    db.run(attach)
    db.fails(call, "branch b", "drop it")
    db.run("CALL hog_drop_branch('old', 'b')")
    db.fails(f"BEGIN; {call}", "outside BEGIN")
    db.run("ROLLBACK")
    file = max(source.stored_files())
    file.rename(tmp_path / "aside")
    db.fails(call, file.name)
    assert (lake.stored_files(), db.head()) == (set(), 1)
    (tmp_path / "aside").rename(file)
    shell = lake.shell({"HOGLAKE_FAILPOINTS": "import.before_commit=abort"})
    with pytest.raises(DiedError):
        shell.run(f"{attach}; {call}")
    assert db.head() == 1
    db.run(call)
    assert db.column("FROM t") == [0, 1, 2, 3]
    db.fails(call, "only a new lake", "COPY FROM DATABASE")


def test_nothing_goes_on_reading_the_source(lake, db):
    db.run("""
        ATTACH ':memory:' AS old; USE old;
        CREATE TYPE mood AS ENUM ('it''s'); CREATE SEQUENCE s; CREATE MACRO f(a) AS a + 1;
        CREATE TABLE t (id INT DEFAULT nextval('old.s'), n INT); INSERT INTO t (n) VALUES (1);
        CREATE TABLE old AS SELECT 5 AS t;
        CREATE VIEW v AS SELECT "old".t, "old".f(x.n), 'it''s'::mood, 'old.t' AS text, y.id, z.id AS z
        FROM old JOIN old.t x ON true, query_table(['old.t']) y, query('FROM old.main.t') z; USE lake;
        CALL hog_import('lake', 'old')
    """)
    moved = lake.connect()
    assert moved.rows("FROM v") == [(5, 2, "it's", "old.t", 1, 1)]
    assert moved.value("INSERT INTO t (n) VALUES (2) RETURNING id") > 1


def test_a_table_that_was_created_first_rounds_nothing(db):
    db.run("ATTACH ':memory:' AS old; CREATE TABLE old.t AS SELECT 1.5 AS a, 2 AS b; CREATE TABLE t (a INT, b BIGINT)")
    db.fails("CALL hog_import('lake', 'old')", '"a"', "would change", "DECIMAL(2,1)")
    db.run("ALTER TABLE t ALTER a TYPE DOUBLE; CALL hog_import('lake', 'old')")
    assert db.rows("FROM t") == [(1.5, 2)]
