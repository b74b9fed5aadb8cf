"""How the text of a materialized view statement is split into tokens, and how the names in its query are found."""

import contextlib
import random

import duckdb
import pytest

from harness.packages import MAJOR_VERSION
from harness.session import check_message


@pytest.fixture(autouse=True)
def table(db):
    db.run("CREATE TABLE t AS SELECT 1 AS i")


def test_quotes_and_comments_hide_semicolons(db):
    db.run(
        """/* a /* nested */ comment */ create materialized view lake."a-b" refresh every '1 day' as
           SELECT ';' AS a, e'\\';' AS b, $x$;'$x$ AS c, i AS "é;" FROM t -- ;
           ; INSERT INTO t VALUES (2); REFRESH MATERIALIZED VIEW "a-b"; -- done"""
    )
    assert db.rows('FROM "a-b" ORDER BY "é;"') == [(";", "';", ";'", 1), (";", "';", ";'", 2)]


def test_a_trailing_comment_does_not_reach_the_refresh(db):
    db.run("CREATE MATERIALIZED VIEW v AS SELECT sum(i) AS s FROM t -- the total")
    db.run("INSERT INTO t VALUES (2)")
    assert db.value("SELECT strategy FROM hog_refresh('v')") == "incremental"
    assert db.value("FROM v") == 3


def test_only_whole_drop_statements_are_rewritten(db):
    db.run("SET allow_parser_override_extension = 'fallback'")
    db.run("CREATE MATERIALIZED VIEW v AS FROM t; CREATE MATERIALIZED VIEW w AS FROM t")
    assert db.value("SELECT '; DROP MATERIALIZED VIEW v'") == "; DROP MATERIALIZED VIEW v"
    assert db.value("SELECT 1; DROP MATERIALIZED VIEW /* it's */ w; /* ; DROP MATERIALIZED VIEW v; */ SELECT 2") == 2
    db.fails("""DROP MATERIALIZED VIEW "o'""b" """, "does not exist")
    assert db.column("SELECT view_name FROM hog_materialized_views('lake')") == ["v"]


@pytest.mark.parametrize("tail", ["v AS SELECT 'open", '"open AS SELECT 1', "v AS SELECT $x$open", "v AS /* SELECT 1"])
def test_an_unclosed_quote_or_comment_is_a_syntax_error(db, tail):
    db.fails(f"CREATE MATERIALIZED VIEW {tail}", "syntax error | unterminated")
    assert db.column("SHOW TABLES") == ["t"]


def test_no_text_crashes_the_parser(db):
    db.run("SET allow_parser_override_extension = 'fallback'")
    pieces = [*" ;.,()'\"$*/\\eé-", " AS ", " REFRESH ", " EVERY ", "v"]
    generator = random.Random(1)
    for _ in range(150):
        tail = "".join(generator.choices(pieces, k=generator.randrange(13)))
        for verb in ("CREATE", "ALTER", "DROP", "REFRESH"):
            try:
                db.run(f"{verb} MATERIALIZED VIEW {tail}")
            except duckdb.Error as error:
                check_message(str(error), [])
    assert db.column("SHOW TABLES") == ["t"]


@pytest.mark.parametrize("source", ["t", "lake.t", "hog_scan('t')", "hog_scan('lake.t')", "hog_scan('lake.main.t')"])
def test_both_kinds_of_view_find_their_table_under_another_attach_name(lake, db, source):
    query = f"SELECT sum(i) AS s FROM {source}"
    db.run(f"CREATE VIEW plain AS {query}; CREATE MATERIALIZED VIEW stored AS {query}")
    with contextlib.closing(lake.detached()) as other:
        other.run(lake.attach_sql(alias="renamed"))
        other.run("ATTACH ':memory:' AS lake; CREATE TABLE lake.t AS SELECT 100 AS i; CREATE TABLE t AS FROM lake.t")
        other.run("INSERT INTO renamed.t VALUES (2)")
        assert other.value("SELECT stale FROM hog_materialized_views('renamed')")
        other.run("REFRESH MATERIALIZED VIEW renamed.stored")
        assert other.rows("FROM renamed.plain UNION ALL FROM renamed.stored") == [(3,), (3,)]


def test_the_catalog_records_which_tables_are_materialized_views(lake, db):
    db.run("CREATE MATERIALIZED VIEW v AS FROM t")
    kinds = """SELECT v.name, e.value FROM hoglake_table_extra e JOIN hog_table_version v USING (catalog_id, table_id)
               WHERE e.name = 'kind'"""
    assert lake.metadata(kinds) == [("v", "materialized_view")]


NAMESAKES = [
    "SELECT i FROM lake.t WHERE NOT EXISTS (FROM staging.t WHERE staging.t.i = lake.t.i)",
    "SELECT (SELECT lake.main.t.i + staging.main.t.i FROM staging.t) AS n FROM lake.t",
    pytest.param(
        "SELECT lake.t.i AS a, staging.t.i AS b FROM lake.t JOIN staging.t ON lake.t.i < staging.t.i",
        marks=pytest.mark.skipif(MAJOR_VERSION >= 2, reason="DuckDB 2.0 refuses this view in any database"),
    ),
    "SELECT (SELECT max(lake.t.i) FROM lake.s.t) AS n, lake.t.i FROM lake.main.t",
    "SELECT (SELECT max(i) + lake.t.i FROM lake.s.t AS other) AS n FROM lake.t",
    "SELECT lake.lake.i a, lake.main.lake.i b, (SELECT lake.lake.i) c, lake.t.i d FROM lake.lake, lake.main.t",
    "SELECT lake.t.i FROM lake.nested AS lake, lake.t AS other",
    "SELECT lake.t.i AS lake, (SELECT lake.t.i + 1) AS n FROM lake.t",
    "FROM hog_scan('lake.' -- continued\n 't')",
]


@pytest.fixture
def namesakes(db):
    db.run("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 30 AS i; CREATE TABLE main.lake AS SELECT 40 AS i")
    db.run("CREATE TABLE nested AS SELECT {'i': 50} AS t, {'t': {'i': 60}} AS lake")


def attach_staging(session):
    session.run("ATTACH ':memory:' AS staging; CREATE TABLE staging.t AS SELECT 20 AS i")


@pytest.mark.usefixtures("namesakes")
@pytest.mark.parametrize("query", NAMESAKES)
def test_a_column_that_names_the_lake_keeps_its_table(lake, db, query):
    attach_staging(db)
    expected = db.rows(query)
    assert len(expected) == 1
    db.run(f"CREATE VIEW plain AS {query}")
    db.run(f"CREATE MATERIALIZED VIEW direct AS {query}")
    db.run("CREATE MATERIALIZED VIEW indirect AS FROM plain")
    with contextlib.closing(lake.detached()) as other:
        attach_staging(other)
        other.run(lake.attach_sql(alias="renamed"))
        other.run("CALL hog_refresh('renamed', mode := 'full')")
        for view in ("plain", "direct", "indirect"):
            assert db.rows(f"FROM {view}") == other.rows(f"FROM renamed.{view}") == expected, view


@pytest.mark.usefixtures("namesakes")
@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_names_that_could_change_their_meaning_are_refused(db, kind):
    for inner in ("nested", "nested AS lake", "(SELECT {'t': {'i': 9}} AS lake)"):
        db.fails(f"CREATE {kind} v AS SELECT (SELECT lake.t.i FROM {inner}) AS n FROM t", "lake.t.i", "aliases")
    for name in ("t", '"lake.t"', "lake.t", "'lake.t'::VARCHAR", "'lake.' || 't'"):
        db.fails(f"CREATE {kind} v AS FROM hog_scan({name})", "plain string")
