"""A password in a query is neither stored nor shown, and a DuckDB secret can take its place."""

import duckdb
import pytest
from psycopg.conninfo import conninfo_to_dict

from harness.session import literal

STORING = [
    "CREATE VIEW lake.v AS {}",
    "CREATE MATERIALIZED VIEW lake.v AS {}",
    "CALL hog_create_window('lake.v', $q${}$q$, time_column := 'ts', lookback := '1 hour', every := '1 hour')",
]


@pytest.fixture
def login(lake, db):
    """The settings with which `db` reached its catalog, which has the table `t`."""
    db.run("CREATE TABLE t WITH (dedup_key = 'n', dedup_order = 'ts') AS SELECT now() AS ts, 'seven' AS n")
    settings = conninfo_to_dict(lake.conninfo)
    if "password" not in settings:
        lake.location += " password=unused-password"
    return {"password": "unused-password", **settings}


def assert_refused(db, query, password, *expected):
    head = db.head()
    for statement in STORING:
        assert password not in db.fails(statement.format(query), "has a password or key", *expected)
    assert db.head() == head


@pytest.mark.only("postgres")
def test_a_stored_query_cannot_hold_the_password_of_a_lake(lake, db, login):
    start, password, end = lake.location.partition(login["password"])
    url = "postgresql://{user}:{password}@{host}:{port}/{dbname}".format(**login)
    for location in (
        literal(lake.location),
        literal(url),
        f"$${lake.location}$$",
        f"{literal(start)} || {literal(password + end)}",
        f"concat({literal(start)}, {literal(password)}::VARCHAR, {literal(end)})",
    ):
        assert_refused(db, f"FROM hog_scan({location}, 't')", password, "secret := ")
    scan = f"hog_scan({literal(lake.location)}, 't')"
    assert_refused(db, f"WITH c AS (FROM t WHERE EXISTS (FROM {scan})) FROM c", password, "secret := ")
    assert_refused(db, f"FROM query({literal('FROM ' + scan)})", password, "the call of query")


@pytest.mark.only("postgres")
def test_a_lake_is_not_named_after_its_password(lake, db, login):
    url = "postgresql://{user}:{password}@{host}:{port}".format(**login)
    for location in (lake.location, f"{url}/{login['dbname']}", f"{url}?dbname={login['dbname']}"):
        other = lake.detached()
        other.run(f"ATTACH {literal('hoglake:' + location)}")
        assert other.value(f"SELECT n FROM {login['dbname']}.t") == "seven"
        assert login["password"] not in repr(other.rows("FROM duckdb_databases()"))


def test_nor_that_of_anything_else(db):
    """A macro stands in for the functions of other extensions, so that nothing connects."""
    db.run("CREATE MACRO memory.remote(place, password := '') AS TABLE SELECT now() AS ts")
    for arguments in (
        "'host=db password=hunter2'",
        "'mysql://me:hunter2@db/shop'",
        "'s3://bucket/a.parquet?s3_secret_access_key=hunter2'",
        "['a.csv', 'https://files/b.csv?sig=hunter2']",
        "'db', password := 'hunter2'",
    ):
        assert_refused(db, f"FROM memory.remote({arguments})", "hunter2", "the call of remote", "CREATE SECRET")
    query = "FROM 'nowhere://me:hunter2@files/a.parquet'"
    for statement in STORING[1:]:
        assert "hunter2" not in db.fails(statement.format(query), "the URL of a file")


def test_nor_can_a_comment_a_string_or_a_default(db):
    db.run("CREATE TABLE t AS SELECT now() AS ts")
    for query in (
        "FROM t -- or hog_scan('postgres:password=hunter2', 't')\nWHERE true",
        "FROM /* 's3://bucket/a.parquet?s3_secret_access_key=hunter2' */ t",
        "SELECT ts, md5('mysql://me:hunter2@db/shop') AS digest FROM t",
    ):
        assert_refused(db, query, "hunter2", "a string or comment")
    for statement in ("CREATE TABLE u (s TEXT DEFAULT {})", "ALTER TABLE t ADD s TEXT DEFAULT {}"):
        assert "hunter2" not in db.fails(statement.format("'host=db password=hunter2'"), "default has a password")
    db.run("ALTER TABLE t ADD s TEXT DEFAULT 'password=unset'")
    db.fails("ALTER TABLE t ALTER s SET DEFAULT md5('mysql://me:hunter2@db')", "default has a password")


@pytest.mark.only("postgres")
def test_no_column_is_named_after_a_call_with_a_password(lake, db, login):
    create = f"CREATE TABLE copied AS SELECT (SELECT n FROM hog_scan({literal(lake.location)}, 't'))"
    assert login["password"] not in db.fails(create, "the name of a column", "AS")
    db.run(f"{create} AS n")
    assert db.column("SELECT n FROM copied") == ["seven"]


def test_the_stored_error_of_a_refresh_has_no_key(lake, db, tmp_path):
    """A local file stands in for an object that is read through a view outside the lake."""
    source = tmp_path / "a.csv?s3_secret_access_key=hunter2"
    source.write_text("i\n1\n")
    db.run(f"""CREATE VIEW memory.outside AS FROM read_csv({literal(source)});
        CREATE MATERIALIZED VIEW m REFRESH EVERY '1 microsecond' AS FROM memory.outside""")
    source.unlink()
    db.run("CALL hog_maintain('lake')")
    ((stored,),) = lake.metadata("SELECT error FROM hoglake_refresh_failure")
    assert "No files found" in stored
    assert "hunter2" not in stored + str(db.rows("FROM hog_refresh_history('lake')"))


def test_a_query_about_passwords_is_stored(db):
    query = """FROM unnest(['password=1', 'other']) lines(line) -- such as password=1
        WHERE line LIKE '%password=%' OR line LIKE 'postgres://%:%@%' OR line ~ 'host=.* password=.*'
            OR line = 'https://tracker/browse?key=A-1'"""
    db.run(f"CREATE VIEW v AS {query}; CREATE MATERIALIZED VIEW m AS {query}")
    assert db.column("FROM v UNION ALL FROM m") == ["password=1"] * 2


@pytest.mark.only("postgres")
def test_a_view_logs_in_with_each_readers_secret(lake, db, login):
    secret = """CREATE SECRET meta (TYPE hoglake, HOST '{host}', PORT {port}, DATABASE '{dbname}', USER '{user}',
        PASSWORD '{password}')""".format(**login)
    db.run(f"""{secret}; CREATE VIEW v AS SELECT n FROM hog_scan('postgres:', 't', secret := 'meta', dedup := true);
        CREATE MATERIALIZED VIEW m AS FROM v""")
    reader = lake.connect()
    reader.fails("FROM v", 'no secret "meta"')
    reader.run(secret)
    assert reader.column("FROM v UNION ALL FROM m") == ["seven"] * 2
    for (table,) in lake.metadata("SELECT tablename FROM pg_tables WHERE tablename LIKE 'hog%%'"):
        assert login["password"] not in str(lake.metadata(f"SELECT * FROM {table}")), table


@pytest.mark.only("postgres")
def test_no_plan_or_error_shows_the_password(lake, db, login):
    # An excerpt of the statement may have only a part of it.
    password = login["password"][:6]
    location = literal(f"postgres:password={login['password']} {lake.conninfo}")
    for session in (db, db.connect()):
        for options in ("", "(FORMAT json)", "ANALYZE", "(ANALYZE, FORMAT json)"):
            plan = str(session.rows(f"EXPLAIN {options} FROM hog_scan({location}, 't')"))
            assert "_SCAN" in plan.replace(" Scan", "_SCAN").upper()  # DuckDB 2.0 draws the name in words.
            assert password not in plan
        for statement, cause in {
            f"FROM hog_scan({location}, 'absent')": "does not exist",
            f"FROM hog_scan({location} || ' dbname=absent', 't')": "absent",
            f"FROM hog_scan({location}, 't', colour := 1)": "colour",
            f"SELECT absent FROM hog_scan({location}, 't')": "not found",
            f"SELECT n::INT FROM hog_scan({location}, 't')": "seven",
            f"FROM hog_scan({location})": "must be a name",
            f"FROM hog_tables({location})": "must be a name",
            f"CALL hog_compact({location})": "must be a name",
        }.items():
            assert password not in session.fails(statement, cause)
    with pytest.raises(duckdb.CatalogException) as raised:
        db.connection.executemany(f"FROM hog_scan({location}, 'absent') WHERE n = ?", [["a"], ["b"]])
    assert password not in str(raised.value)
    assert "LINE 1" in db.fails("FROM hog_scan('absent')")
