"""After `hog_purge`, a deleted value is nowhere in the lake."""

import contextlib

import pytest

from harness import Session, literal
from harness.session import BAD_INPUT, CONFLICT
from harness.upkeep import EXPIRE, count, die_at, violations
from harness.versions import SWEEP, Mirror, branch_off, contents

# It is the greatest value, so bounds have it too.
SECRET = "zz-erase-me@example.com"
USERS = f"""
    CREATE TABLE users (id INTEGER PRIMARY KEY, email VARCHAR, ts TIMESTAMPTZ DEFAULT '2025-03-01 11:10:00')
        WITH (compression = 'uncompressed');
    INSERT INTO users (id, email) SELECT i, md5(i::VARCHAR) FROM range(100) r(i);
    INSERT INTO users (id, email) VALUES (100, '{SECRET}'), (101, 'kept')
"""
ERASE = "DELETE FROM users WHERE id = 100"
PURGE = "CALL hog_purge('users')"


def traces(lake):
    """Where the secret is: in the bytes of a file or of a catalog row, or in the decoded rows of a Parquet file."""
    blobs = {str(path): path.read_bytes() for path in lake.folder.rglob("*") if path.is_file()}
    listing = (
        "SELECT name FROM sqlite_schema WHERE type = 'table'"
        if lake.catalog == "sqlite"
        else "SELECT tablename FROM pg_tables WHERE tablename LIKE 'hog%'"
    )
    for (table,) in lake.metadata(listing):
        for number, row in enumerate(lake.metadata(f"SELECT * FROM {table}")):
            blobs[f"{table} {number}"] = b"".join(it if isinstance(it, bytes) else str(it).encode() for it in row)
    found = {name for name, blob in blobs.items() if SECRET[:12].encode() in blob}
    with contextlib.closing(Session.native()) as reader:
        found |= {str(path) for path in lake.stored_files() if SECRET in str(reader.text(f"FROM {literal(path)}").rows)}
    return found


@pytest.mark.parametrize("inline_limit", [None, 0])
@pytest.mark.parametrize(
    "erasure",
    [
        ERASE,
        "UPDATE users SET email = 'redacted' WHERE id = 100",
        "ALTER TABLE users DROP COLUMN email",
        f"{ERASE}; CALL hog_compact('users'); CALL {EXPIRE}",
        "CREATE OR REPLACE TABLE users AS FROM users WHERE id <> 100",
        "TRUNCATE users",
    ],
)
def test_a_purge_leaves_no_trace_and_spares_other_tables(lake, db, erasure):
    db.run(
        f"{USERS}; CREATE INDEX by_ts ON users (ts); CALL hog_export_iceberg('users'); "
        f"INSERT INTO users (id, email) VALUES (102, '{SECRET}')"
    )
    db.run(f"DELETE FROM users WHERE id = 102; CREATE TABLE other AS SELECT 1 AS i; {erasure}")
    warm, past = lake.connect(), db.head()
    db.run("UPDATE other SET i = 2")
    expected = contents(warm, "users")
    assert traces(lake)
    db.run(PURGE)
    assert traces(lake) == set()
    for reader in (db, warm, lake.connect()):
        assert (contents(reader, "users"), reader.column(f"FROM other AT (VERSION => {past})")) == (expected, [1])
        reader.fails("FROM users AT (VERSION => 4)", BAD_INPUT, "hog_purge has destroyed | expired")
    assert (db.rows("FROM hog_exports('lake')"), violations(db)) == ([], {})
    db.run(f"{PURGE}; INSERT INTO users (id) VALUES (500); {SWEEP}")
    assert (count(lake, "hoglake_purge"), violations(db)) == (0, {})


def test_a_purge_reaches_views_panes_partitions_and_hidden_duplicates(lake, db):
    db.run(f"""
        CREATE TABLE users (id INTEGER, email VARCHAR, ts TIMESTAMPTZ DEFAULT '2025-03-01 11:10:00')
            PARTITIONED BY (email)
            WITH (dedup_key = 'id, email');
        CALL hog_create_window('w', 'SELECT email, count(*) AS n FROM users GROUP BY email', time_column := 'ts',
            lookback := INTERVAL 1 HOUR, every := INTERVAL 10 MINUTE, strategy := 'ingest');
        INSERT INTO users (id, email) VALUES (1, 'kept'), (100, '{SECRET}');
        INSERT INTO users (id, email) VALUES (100, '{SECRET}');
        CREATE VIEW v AS FROM users;
        CREATE MATERIALIZED VIEW m AS SELECT max(email) AS top, count(DISTINCT email) AS n FROM v;
        CREATE MATERIALIZED VIEW mm AS SELECT top FROM m; CREATE MATERIALIZED VIEW dropped AS FROM users;
        DROP VIEW dropped;
        CALL hog_maintain('lake'); CALL hog_flush('lake'); {ERASE}
    """)
    assert sorted(db.column("SELECT table_name FROM hog_purge('users')")) == ["m", "mm", "users"]
    assert traces(lake) == set()
    db.run("INSERT INTO users (id, email) VALUES (2, 'more'); CALL hog_refresh('lake', mode := 'incremental')")
    assert db.rows("FROM m, mm") == [("more", 2, "more")]
    assert db.rows("SELECT email, n FROM hog_window('w', ending := '2025-03-01 12:00:00') ORDER BY 1") == [
        ("kept", 1),
        ("more", 1),
    ]
    assert violations(db) == {}


def test_a_pack_is_rewritten_without_the_purged_files(lake, db):
    db.run(f"{USERS}; {ERASE}; CALL hog_compact('users'); CREATE TABLE other AS SELECT 0 AS i")
    first = db.head()
    for n in range(1, 330):
        db.run(f"UPDATE other SET i = {n}")
    (pack,) = lake.stored_files(".pack")
    assert str(pack) in traces(lake)
    db.run(PURGE)
    assert (traces(lake), lake.connect().column(f"FROM other AT (VERSION => {first})"), violations(db)) == (
        set(),
        [0],
        {},
    )


def test_a_dropped_table_can_be_purged(lake, db):
    db.run(f"{USERS}; DROP TABLE users; {PURGE}")
    db.fails("CALL hog_restore('users', snapshot := 4)", "hog_purge has destroyed")
    assert (traces(lake), violations(db)) == (set(), {})


def test_a_purge_lists_all_that_holds_the_rows_and_then_succeeds(lake, db, tmp_path):
    added = tmp_path / "added.parquet"
    db.run(
        f"{USERS}; COPY (SELECT 200 AS id, '{SECRET}' AS email) TO '{added}'; CALL hog_add_files('users', '{added}')"
    )
    db.run(
        "CALL hog_create_tag('lake', 'audit'); CALL hog_clone('users', 'copy'); CALL hog_create_branch('lake', 'idle')"
    )
    branch_off(lake, db).run("CALL hog_compact('users')")
    mirror, head = Mirror(db, "users"), db.head()
    db.run(f"DELETE FROM users WHERE email = '{SECRET}'")
    ways_out = {
        "hog_drop_tag('lake', 'audit')": "CALL hog_drop_tag('lake', 'audit')",
        "hog_drop_branch('lake', 'idle')": "CALL hog_drop_branch('lake', 'idle')",
        "hog_drop_branch('lake', 'work')": "CALL hog_drop_branch('lake', 'work')",
        "hog_purge(['lake.main.users', 'lake.main.copy'])": f"DELETE FROM copy WHERE email = '{SECRET}'",
    }
    db.fails(PURGE, BAD_INPUT, *ways_out, "consumer 'mirror'", added.name)
    assert db.value(f"SELECT count(*) FROM users AT (VERSION => {head})") == 103
    mirror.check()
    db.run("; ".join(ways_out.values()))
    db.fails("CALL hog_purge(['users', 'copy'])", added.name)
    added.unlink()
    db.run("CALL hog_purge(['users', 'copy']); INSERT INTO users (id) VALUES (300)")
    mirror.check()
    db.fails(f"FROM hog_changes('users', {head}, {db.head()})", "hog_purge has destroyed")
    assert (traces(lake), db.value("SELECT count(*) FROM copy"), violations(db)) == (set(), 101, {})


@pytest.mark.parametrize("erasure", [ERASE, "UPDATE users SET email = '' WHERE id = 100"])
def test_a_clone_that_has_the_rows_in_its_own_files_is_found(db, erasure):
    db.run(f"{USERS}; CALL hog_clone('users', 'a'); CALL hog_clone('a', 'b'); DROP TABLE a; {SWEEP}; {erasure}")
    db.fails(PURGE, "the table main.b")
    db.run(f"{erasure.replace('users', 'b')}; CALL hog_purge(['users', 'b'])")


OWN_FILES = f"UPDATE copy SET ts = NULL; CALL hog_compact('copy', force := true); {SWEEP}"


@pytest.mark.parametrize("afterwards", ["SELECT 1", SWEEP], ids=["in the history", "expired"])
@pytest.mark.parametrize(
    "erasure",
    [
        ERASE,
        "UPDATE users SET email = '' WHERE id = 100",
        "ALTER TABLE users DROP COLUMN email",
        "CREATE OR REPLACE TABLE users AS FROM users WHERE id <> 100",
    ],
)
def test_a_clone_is_found_after_it_has_changed_another_column(lake, db, erasure, afterwards):
    db.run(f"{USERS}; CALL hog_clone('users', 'copy'); {OWN_FILES}; {erasure}; {afterwards}")
    db.fails(PURGE, "the table main.copy")
    db.run(f"{erasure.replace('users', 'copy')}; CALL hog_purge(['users', 'copy'])")
    assert (traces(lake), violations(db)) == (set(), {})


def test_a_clone_that_a_merge_has_published_is_found(lake, db):
    db.run(USERS)
    branch_off(lake, db).run("CALL hog_clone('users', 'step'); CALL hog_clone('step', 'copy'); DROP TABLE step")
    db.run(f"CALL hog_merge_branch('lake', 'work'); CALL hog_drop_branch('lake', 'work'); {OWN_FILES}; {ERASE}")
    db.fails("CALL hog_purge(['users', 'copy'])", "the table main.copy")


def test_the_source_of_a_purged_clone_is_found_and_keeps_the_rows_that_only_the_clone_lacks(lake, db):
    db.run(f"{USERS}; CALL hog_clone('users', 'copy'); {OWN_FILES}; DELETE FROM copy WHERE id IN (1, 100)")
    db.fails("CALL hog_purge('copy')", "the table main.users")
    db.run(f"{ERASE}; CALL hog_purge(['users', 'copy'])")
    assert (traces(lake), db.value("SELECT count(*) FROM users")) == (set(), 101)


def test_a_dropped_clone_is_purged_with_its_source(lake, db):
    db.run(f"SET hoglake_inline_limit = 0; {USERS}; CALL hog_clone('users', 'copy'); DROP TABLE copy; {ERASE}")
    db.fails(PURGE, "it has been dropped")
    db.run("CALL hog_purge(['users', 'copy'])")
    assert (traces(lake), db.value("SELECT count(id) FROM users"), violations(db)) == (set(), 101, {})


@pytest.mark.parametrize("ending", ["DROP TABLE users", "CREATE OR REPLACE TABLE users AS SELECT 1 AS id"])
def test_the_export_of_a_table_that_has_expired_is_dropped(lake, db, ending):
    db.run(f"{USERS}; CALL hog_export_iceberg('users'); {ending}; {SWEEP}")
    assert violations(db) == {}
    assert db.column("SELECT table_name FROM hog_purge('users')") == ["users"]
    assert (traces(lake), db.rows("FROM hog_exports('lake')"), violations(db)) == (set(), [], {})


@pytest.mark.parametrize(
    ("source", "then", "purged"),
    [
        ("query_table('lake.users')", ERASE, "users"),
        ("v", f"CREATE OR REPLACE VIEW v AS SELECT '' AS email; CALL hog_refresh('m'); {ERASE}", "users"),
        (
            "users",
            """CREATE TABLE new AS FROM users WHERE id <> 100; ALTER TABLE users RENAME TO old;
               ALTER TABLE new RENAME TO users; CALL hog_refresh('m'); DROP TABLE old""",
            "old",
        ),
    ],
    ids=["through a function", "through a replaced view", "before a swap"],
)
def test_a_view_that_has_read_the_table_is_purged(lake, db, source, then, purged):
    db.run(f"{USERS}; CREATE VIEW v AS FROM users; CREATE MATERIALIZED VIEW m AS SELECT email FROM {source}")
    db.run(f"CREATE TABLE other (users INTEGER); CREATE MATERIALIZED VIEW spared AS SELECT users FROM other; {then}")
    assert sorted(db.column("SELECT table_name FROM hog_purge(?)", purged)) == ["m", purged]
    assert (traces(lake), violations(db)) == (set(), {})


def test_a_view_of_a_destroyed_snapshot_must_be_dropped(lake, db):
    db.run(f"{USERS}; CREATE MATERIALIZED VIEW m AS SELECT email FROM users AT (VERSION => 4); {ERASE}")
    for _ in range(2):
        db.fails(PURGE, 'view "m" may hold deleted values')
    db.run(f"DROP VIEW m; {PURGE}")
    assert traces(lake) == set()


def test_a_tag_of_a_view_with_hidden_state_is_compared(db):
    db.run(f"{USERS}; CREATE MATERIALIZED VIEW m AS SELECT avg(id), max(email) FROM users")
    db.run(f"CALL hog_create_tag('lake', 'audit'); {ERASE}")
    db.fails(PURGE, BAD_INPUT, "hog_drop_tag('lake', 'audit')")


def test_a_tag_without_the_deleted_values_stays_readable(lake, db):
    db.run(
        f"{USERS}; CALL hog_create_tag('lake', 'early', snapshot := 3); {ERASE}; CALL hog_create_tag('lake', 'late')"
    )
    assert "'early'" not in db.fails(PURGE, "'late'")
    db.run(f"CALL hog_drop_tag('lake', 'late'); {PURGE}; {SWEEP}")
    assert (
        lake.connect().value("SELECT count(*) FROM users AT (VERSION => 'early')"),
        traces(lake),
        violations(db),
    ) == (100, set(), {})


def test_a_transaction_that_a_purge_overtakes_keeps_keys_unique(lake, db):
    db.run(f"{USERS}; BEGIN; INSERT INTO users (id) VALUES (500)")
    lake.connect().run(f"INSERT INTO users (id) VALUES (500); {ERASE}; {PURGE}")
    db.fails("COMMIT", CONFLICT, "duplicate key")
    db.run("BEGIN")
    db.fails(PURGE, "inside a transaction")
    db.run("ROLLBACK")
    db.fails("CALL hog_purge('nothing')", "no attached lake has a table 'nothing'")


@pytest.mark.parametrize(
    "point", ["purge.after_checks", "purge.history.before_commit", "purge.history.after_commit", "cleanup.halfway"]
)
def test_a_purge_that_dies_is_finished_by_the_next(lake, db, point):
    db.run(f"{USERS}; CALL hog_flush('lake'); {ERASE}")
    die_at(lake, point, PURGE)
    db.run(PURGE)
    assert (traces(lake), db.value("SELECT count(*) FROM users"), violations(db)) == (set(), 101, {})


def test_a_forced_compaction_rewrites_every_file_with_a_deleted_row(db):
    db.run(
        "CREATE TABLE t WITH (target_file_size = '1MB') AS SELECT i, hash(i) AS h FROM range(400000) r(i); "
        "CALL hog_compact('t')"
    )
    db.run("DELETE FROM t WHERE i = 5; CALL hog_compact('t')")
    deleted = "SELECT sum(record_count) - 399999 FROM hog_files('t')"
    assert db.value(deleted) == 1
    assert db.column("SELECT status FROM hog_compact('t', force := true)") == ["compacted"]
    assert db.value(deleted) == 0
