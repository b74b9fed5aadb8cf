"""The archive of the programs that create and refresh materialized views."""

import hashlib
import os
import subprocess

import pytest

from harness import literal
from harness.packages import cli
from harness.session import EXTENSION

CREATE = "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT k, sum(x::INT) AS s FROM t GROUP BY k"
GROW = "INSERT INTO t VALUES (1, '5')"
REFRESH = "REFRESH MATERIALIZED VIEW v"
FULL = "CALL hog_refresh('v', mode := 'full')"


@pytest.fixture
def view(db):
    db.run(f"CREATE TABLE t AS SELECT 1 AS k, '1' AS x; {CREATE}")


pytestmark = pytest.mark.usefixtures("view")


def versions(db):
    return db.rows("SELECT operation, version FROM hog_programs('lake') ORDER BY ALL")


def runs(db):
    return db.rows("SELECT operation, program_version, outcome FROM hog_refresh_history('lake')")


def statements(db, operation, version):
    return db.column(
        "SELECT sql FROM hog_program_statements('lake') WHERE operation = ? AND version = ? ORDER BY position",
        operation,
        version,
    )


def digest(program):
    return hashlib.sha256("".join(f"{sql}\0" for sql in program).encode()).hexdigest()


def with_faults(lake, faults, script):
    """Runs a script to its end in a process with those fail points. Returns its output and its errors."""
    done = subprocess.run(
        [cli(), "-unsigned", "-csv", "-noheader", "-init", os.devnull],
        input=f"LOAD {literal(EXTENSION)};\n{lake.attach_sql()};\nUSE lake;\n.bail off\n{script};\n",
        env=os.environ | {"HOGLAKE_FAILPOINTS": ",".join(f"{name}=error" for name in faults)},
        text=True,
        capture_output=True,
    )
    return done.stdout, done.stderr


def test_create_stores_its_program(db):
    program = statements(db, "create", 1)
    assert program
    assert db.rows("SELECT * EXCLUDE (created_at) FROM hog_programs('lake')") == [
        ("main", "v", "create", 1, len(program), digest(program))
    ]
    assert runs(db) == [("create", 1, "committed")]


def test_a_replace_stores_a_version_only_if_the_text_differs(db):
    db.run(CREATE)
    assert versions(db) == [("create", 1)]
    db.run(CREATE.replace("sum", "max"))
    assert runs(db) == [("create", 1, "committed"), ("create", 1, "committed"), ("create", 2, "committed")]


def test_like_refreshes_share_a_version_and_record_their_parameters(db):
    expected = []
    for _ in range(5):
        start = db.value("SELECT refreshed_snapshot FROM hog_materialized_views('lake')")
        db.run(GROW)
        end = db.head()
        refresh_id, version = db.rows("SELECT refresh_id, program_version FROM hog_refresh('v')")[0]
        expected.append((refresh_id, version, {"from": start, "to": end}))
    assert versions(db) == [("create", 1), ("refresh", 1)]
    history = "FROM hog_refresh_history('lake') WHERE operation = 'refresh'"
    assert db.rows(f"SELECT refresh_id, program_version, parameters {history}") == expected
    assert db.value(f"SELECT bool_and(0 < archive_ms AND archive_ms < elapsed_ms) {history}")


def test_each_distinct_program_is_one_version(db):
    db.run(f"{GROW}; {REFRESH}; {FULL}; {FULL}; {GROW}; {REFRESH}")
    assert [version for _, version, _ in runs(db)[1:]] == [1, 2, 2, 1]
    assert statements(db, "refresh", 1) != statements(db, "refresh", 2)


def test_the_same_statements_in_another_order_are_another_program(lake, db):
    db.run(FULL)
    program = statements(db, "refresh", 1)
    assert len(program) > 1
    for ordinal, sql in enumerate(reversed(program), 1):
        where = f"operation = 'refresh' AND ordinal = {ordinal}"
        lake.metadata(f"UPDATE hoglake_program_statement SET sql_text = {literal(sql)} WHERE {where}")
    lake.metadata(f"UPDATE hoglake_program SET sha256 = '{digest(reversed(program))}' WHERE operation = 'refresh'")
    db.run(FULL)
    assert statements(db, "refresh", 2) == program == statements(db, "refresh", 1)[::-1]


@pytest.mark.parametrize("mode", ["auto", "incremental", "full"])
def test_compiling_shows_the_text_that_then_runs_and_archives_nothing(db, mode):
    db.run(GROW)
    head = db.head()
    compiled = db.column(f"SELECT sql FROM hog_compile('v', mode := '{mode}') ORDER BY position")
    assert (db.head(), runs(db), db.column("SELECT s FROM v")) == (head, [("create", 1, "committed")], [1])
    db.run(f"CALL hog_refresh('v', mode := '{mode}')")
    assert statements(db, "refresh", 1) == compiled


def test_a_skipped_refresh_archives_nothing(db):
    assert db.rows("SELECT strategy, refresh_id, program_version FROM hog_refresh('v')") == [("skipped", None, None)]
    assert db.rows("FROM hog_compile('v')")
    assert (versions(db), len(runs(db))) == ([("create", 1)], 1)


def test_programs_are_keyed_by_schema_and_by_the_name_as_created(db):
    db.run('CREATE SCHEMA "S-1"; CREATE MATERIALIZED VIEW lake."s-1"."V" AS SELECT \'it\'\'s; $1\' AS "a""b" FROM t')
    db.run("""CALL hog_refresh('lake."s-1".v', mode := 'full')""")
    assert db.rows("SELECT schema_name, view_name, operation, version FROM hog_programs('lake') ORDER BY ALL") == [
        ("S-1", "V", "create", 1),
        ("S-1", "V", "refresh", 1),
        ("main", "v", "create", 1),
    ]
    assert db.rows('SELECT "a""b" FROM "S-1".v') == [("it's; $1",)]


def test_a_failed_run_rolls_back_and_is_recorded_as_attempted(db):
    db.run("INSERT INTO t VALUES (1, 'oops'); BEGIN")
    db.fails(FULL, 'materialized view "v"', "oops")
    db.run("ROLLBACK")
    db.fails(CREATE.replace(" v ", " w "), "oops")
    assert runs(db)[1:] == [("refresh", 1, "attempted"), ("create", 1, "attempted")]
    assert all("oops" in error for error in db.column("SELECT error FROM hog_refresh_history('lake')")[1:])
    assert db.rows("SELECT view_name, stale, s FROM hog_materialized_views('lake'), v") == [("v", True, 1)]
    db.run(f"DELETE FROM t WHERE x = 'oops'; {FULL}")
    assert runs(db)[-1] == ("refresh", 1, "committed")


def test_the_loser_of_a_race_is_recorded_as_attempted(db):
    db.run(f"{GROW}; BEGIN; {REFRESH}")
    db.connect().run(REFRESH)
    assert not db.wins("COMMIT")
    assert runs(db)[1:] == [("refresh", 1, "attempted"), ("refresh", 1, "committed")]


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
def test_in_a_transaction_the_archive_follows_the_caller(db, ending):
    other = db.connect()
    db.run(f"{GROW}; BEGIN; {REFRESH}; {FULL}; {FULL}")
    inside = runs(db), versions(db), statements(db, "refresh", 2)
    assert [version for _, version, _ in inside[0]] == [1, 1, 2, 2]
    before = runs(other), versions(other), []
    assert before[:2] == ([("create", 1, "committed")], [("create", 1)])
    db.run(ending)
    assert (runs(other), versions(other), statements(other, "refresh", 2)) == (inside if ending == "COMMIT" else before)


def test_a_failing_archive_write_fails_the_whole_refresh(lake, db):
    db.run(GROW)
    head, files = db.head(), lake.stored_files()
    _, errors = with_faults(lake, ["archive.write"], REFRESH)
    assert "archive.write" in errors
    assert "either" not in errors
    assert (db.head(), lake.stored_files(), runs(db)[1:]) == (head, files, [("refresh", 1, "attempted")])


def test_the_error_says_so_if_the_attempt_cannot_be_archived(lake, db):
    db.run(GROW)
    lake.metadata("ALTER TABLE hoglake_program_run RENAME TO away")
    db.fails(REFRESH, "could not be archived")
    lake.metadata("ALTER TABLE away RENAME TO hoglake_program_run")
    assert (db.column("SELECT s FROM v"), versions(db)) == ([1], [("create", 1)])
    db.run(REFRESH)
    assert db.column("SELECT s FROM v") == [6]


OUTCOME = "SELECT outcome FROM hog_refresh_history('lake') WHERE operation = 'refresh'"


@pytest.mark.parametrize(
    ("faults", "at_first", "settled"),
    [
        (["commit.reply"], "committed", "committed"),
        (["commit.reply", "commit.settle"], "committed", "committed"),
        (["commit.request"], "attempted", "attempted"),
        (["commit.request", "commit.settle"], "unknown", "attempted"),
    ],
)
def test_a_commit_without_a_reply_is_settled(lake, db, faults, at_first, settled):
    db.run(GROW)
    output, _ = with_faults(lake, faults, f".once {os.devnull}\n{REFRESH};\n{OUTCOME};\nCHECKPOINT lake")
    assert (output.split()[-1], db.column(OUTCOME)) == (at_first, [settled])
    assert db.column("SELECT s FROM v") == [6 if settled == "committed" else 1]
    db.run(REFRESH)
    assert db.column("SELECT s FROM v") == [6]


def test_versions_outlive_reopening_and_a_drop(lake, db):
    db.run(f"{GROW}; {REFRESH}")
    reopened = lake.connect()
    reopened.run(f"{GROW}; {REFRESH}; DROP VIEW v")
    assert versions(reopened) == [("create", 1), ("refresh", 1)]
    again = lake.connect()
    again.run(f"{CREATE}; {GROW}; {REFRESH}")
    assert versions(again) == [("create", 1), ("refresh", 1)]
    again.run(f"DROP VIEW v; {CREATE.replace('sum', 'max')}; {GROW}; {REFRESH}")
    assert runs(lake.connect("READ_ONLY"))[-2:] == [("create", 2, "committed"), ("refresh", 2, "committed")]


def test_pruning_keeps_the_version_that_ran_last(db):
    db.run(f"{GROW}; {REFRESH}; {FULL}; {GROW}; {REFRESH}")
    prune = "SELECT operation, version FROM hog_prune_programs('lake', {})".format
    assert db.rows(prune("now() - INTERVAL 1 DAY")) == []
    db.run(f"BEGIN; {prune(literal('infinity'))}; ROLLBACK")
    assert db.rows(prune("'infinity'")) == [("refresh", 2)]
    assert versions(db) == [("create", 1), ("refresh", 1)]
    assert (statements(db, "refresh", 2), len(runs(db))) == ([], 3)
    assert db.rows(prune("'infinity', history := true")) == runs(db) == []
    db.run(FULL)
    assert runs(db) == [("refresh", 2, "committed")]


def test_programs_are_exported_as_files(db, tmp_path):
    folder = tmp_path / "new" / "programs"
    db.run(f"SET hoglake_program_export_path = {literal(folder)}")
    db.run(f"BEGIN; {FULL}; ROLLBACK; {CREATE}; {GROW}; {REFRESH}; {GROW}; {REFRESH}")
    programs = {operation: statements(db, operation, 1) for operation in ("create", "refresh")}
    assert {file.name: file.read_text() for file in folder.iterdir()} == {
        f"main.v.{operation}.v1.{digest(program)[:8]}.sql": "".join(f"{sql};\n" for sql in program)
        for operation, program in programs.items()
    }


def test_an_export_that_fails_fails_the_refresh(db, tmp_path):
    (tmp_path / "file").touch()
    db.run(f"{GROW}; SET hoglake_program_export_path = {literal(tmp_path / 'file' / 'below')}")
    db.fails(REFRESH, "hoglake_program_export_path")
    assert db.column("SELECT s FROM v") == [1]
