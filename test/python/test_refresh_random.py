"""Generated views stay equal to their queries through generated changes. HOGLAKE_TEST_SEEDS makes the run longer."""

import re

import pytest

from harness import Session
from harness.queries import Changes, Queries, assert_view_is_current
from harness.workload import seeds

VIEWS = 8
STEPS = 5
# The only reasons for which a generated query may refresh in full.
NO_RULE = re.compile("it is recursive|in a different letter case|a lambda parameter")


@pytest.mark.parametrize("seed", seeds(2))
def test_views_equal_their_queries_after_every_refresh(db: Session, catalog: str, seed: int) -> None:
    seed = 2 * seed + (catalog == "postgres")
    changes, queries = Changes(db, seed), Queries(db, seed)
    try:
        changes.create_tables()
        views = {f"v{number}": queries.text(1 + number % 3) for number in range(VIEWS)}
        for view, query in views.items():
            changes.run(f"CREATE MATERIALIZED VIEW {view} AS {query}")
            assert_view_is_current(db, view, query)
        reasons = dict(db.rows("SELECT view_name, reason FROM hog_materialized_views('lake') WHERE NOT incremental"))
        assert all(map(NO_RULE.search, reasons.values())), reasons
        for _ in range(STEPS):
            changes.step()
            for view, query in views.items():
                changes.script.append(f"SELECT strategy FROM hog_refresh('{view}', mode := 'incremental')")
                strategy = db.value(changes.script[-1])
                assert strategy in ("skipped", "full" if view in reasons else "incremental"), query
                assert_view_is_current(db, view, query)
    except Exception as error:
        error.add_note("The lake was given:\n" + ";\n".join(queries.views + changes.script))
        raise


def test_nine_in_ten_generated_queries_are_incremental(db: Session) -> None:
    Changes(db, 0).create_tables()
    queries, count = Queries(db, 1000), 30
    for number in range(count):
        db.run(f"CREATE MATERIALIZED VIEW v{number} AS {queries.query(1 + number % 3).sql}")
    assert db.value("SELECT count(*) FROM hog_materialized_views('lake') WHERE incremental") >= 0.9 * count


@pytest.mark.only("sqlite")
def test_no_statement_reads_another_table_that_its_program_has_written(db: Session) -> None:
    """Programs take what they read of a view's tables for the rows before the refresh."""
    Changes(db, 0).create_tables()
    queries, several = Queries(db, 2000), 0
    for number in range(20):
        query = f"SELECT count(*) FROM ({queries.query(2).sql}), ({queries.aggregate(1).sql})"
        db.run(f"CREATE MATERIALIZED VIEW v{number} AS {query}")
        written: set[str] = set()
        for statement in db.column(f"SELECT sql FROM hog_compile('v{number}', mode := 'incremental')"):
            target = re.match(r"(?:MERGE INTO|INSERT INTO|DELETE FROM) (\S+)", statement)
            own = {target[1]} if target else set()
            assert not [table for table in written - own if table in statement], statement
            written |= own
        several += len(written) > 1
    assert several >= 5
