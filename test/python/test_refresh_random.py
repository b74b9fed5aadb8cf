"""Generated views stay equal to their queries through generated changes. HOGLAKE_TEST_SEEDS makes the run longer."""

import pytest

from harness import Session
from harness.queries import Changes, Queries, assert_view_is_current
from harness.workload import seeds

VIEWS = 8
STEPS = 5


def is_incremental(db: Session, view: str) -> bool:
    return bool(db.value("SELECT incremental FROM hog_materialized_views('lake') WHERE view_name = ?", view))


@pytest.mark.parametrize("seed", seeds(2))
def test_views_equal_their_queries_after_every_refresh(db: Session, catalog: str, seed: int) -> None:
    seed = 2 * seed + (catalog == "postgres")
    changes, queries = Changes(db, seed), Queries(db, seed)
    try:
        changes.create_tables()
        views = {f"v{number}": queries.query(1 + number % 3).sql for number in range(VIEWS)}
        for view, query in views.items():
            changes.run(f"CREATE MATERIALIZED VIEW {view} AS {query}")
            assert_view_is_current(db, view, query)
        incremental = {view for view in views if is_incremental(db, view)}
        assert incremental >= {view for view in views if "RECURSIVE" not in views[view] + "".join(queries.views)}
        for _ in range(STEPS):
            changes.step()
            for view, query in views.items():
                changes.script.append(f"SELECT strategy FROM hog_refresh('{view}', mode := 'incremental')")
                strategy = db.value(changes.script[-1])
                assert strategy in ("skipped", "incremental" if view in incremental else "full"), query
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
