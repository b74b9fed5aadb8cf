"""A database with one of everything, and a way to compare it with its copies."""

from typing import Any

from harness.session import Session

# What DuckDB and a lake both take.
PLAIN = """
    CREATE SCHEMA "sales 2026";
    CREATE TYPE mood AS ENUM ('sad', 'happy');
    CREATE SEQUENCE ids START 10;
    CREATE MACRO plus(a, b := 1) AS a + b;
    CREATE TABLE "sales 2026"."the plan" (
        id BIGINT PRIMARY KEY DEFAULT nextval('ids'), span INTERVAL NOT NULL, m mood, n INT CHECK (n >= 0),
        twice AS (n * 2), who TEXT COLLATE NOCASE);
    INSERT INTO "sales 2026"."the plan" (span, m, n, who) VALUES ('1 month', 'sad', 1, 'Ann'), ('2 days', NULL, 2, 'b');
    CREATE UNIQUE INDEX by_n ON "sales 2026"."the plan" (n);
    CREATE VIEW z_inner AS SELECT plus(n) AS n FROM "sales 2026"."the plan";
    CREATE VIEW a_outer AS FROM z_inner;
    CREATE MACRO above(least) AS TABLE FROM a_outer WHERE n > least
"""

# What only a lake takes.
SPECIAL = """
    CREATE TABLE events (k INT, ts TIMESTAMP, v INT) PARTITIONED BY (day(ts), bucket(4, k))
        WITH (dedup_key = 'k, ts', compression = 'snappy');
    ALTER TABLE events SET SORTED BY (v DESC, abs(k));
    INSERT INTO events VALUES (1, '2024-01-01', 1), (2, '2024-01-02', 2);
    INSERT INTO events VALUES (1, '2024-01-01', 3);
    CREATE MATERIALIZED VIEW totals AS SELECT k, sum(v) AS v FROM events GROUP BY k;
    CALL hog_create_window('recent', 'SELECT sum(v) AS v FROM events', time_column := 'ts',
        lookback := INTERVAL 7 DAY, every := INTERVAL 1 DAY)
"""


def check_plain(db: Session) -> None:
    """It changes the table."""
    plan = '"sales 2026"."the plan"'
    assert db.rows(f"SELECT id, span::TEXT, m, twice FROM {plan} WHERE who = 'ann'") == [(10, "1 month", "sad", 2)]
    assert db.rows("FROM above(2)") == [(3,)]
    db.fails(f"INSERT INTO {plan} (span, n) VALUES ('1 day', 1)", "Constraint Error")
    db.fails(f"INSERT INTO {plan} (span, n) VALUES ('1 day', -1)", "CHECK")
    db.run(f"INSERT INTO {plan} (span, n) VALUES ('1 day', 7)")
    assert db.value(f"SELECT count(*) FROM {plan} WHERE id > 11") == 1


def check_special(db: Session) -> None:
    """It changes the table."""
    db.run("INSERT INTO events VALUES (2, '2024-01-02', 10); REFRESH MATERIALIZED VIEW totals")
    assert db.rows("FROM totals ORDER BY k") == [(1, 3), (2, 10)]
    assert db.column("SELECT v FROM hog_window('recent', ending := '2024-01-05 00:00:00+00')") == [13]


def definitions(db: Session) -> list[Any]:
    return db.column("SELECT sql FROM duckdb_tables() WHERE database_name = current_database() ORDER BY table_name")
