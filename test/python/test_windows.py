"""Windows: sharing, retention, races with writers, and the explanation's formats."""

import json
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser
from pathlib import Path

import pytest

from harness import Lake, Session
from harness.session import literal

COUNT = "SELECT host, count(*) AS n FROM r GROUP BY host"


@pytest.fixture
def db(db: Session) -> Session:
    db.run("CREATE TABLE r (ts TIMESTAMP, host INTEGER, ms DOUBLE)")
    return db


def create(db: Session, name: str, strategy: str, query: str = COUNT, lookback: int = 60, every: int = 10) -> str:
    return db.value(
        f"SELECT strategy FROM hog_create_window({literal(name)}, {literal(query)}, time_column := 'ts',"
        f" lookback := to_minutes({lookback}), every := to_minutes({every}), strategy := '{strategy}')"
    )


def rows_of(first_minute: int, end_minute: int, hosts: int = 60) -> str:
    """One row a second."""
    return (
        f"SELECT TIMESTAMP '2024-01-01' + to_seconds(i) AS ts, (i % {hosts})::INTEGER AS host, i::DOUBLE AS ms"
        f" FROM range({60 * first_minute}, {60 * end_minute}) t(i)"
    )


def total(db: Session, name: str, minute: int, column: str = "n") -> int:
    ending = f"TIMESTAMP '2024-01-01' + to_minutes({minute})"
    return db.value(f"SELECT sum({column}) FROM hog_window('{name}', ending := {ending})")


def work(db: Session, name: str) -> tuple[int, int]:
    return db.rows("SELECT panes_built, panes_reused FROM hog_windows('lake') WHERE window_name = ?", name)[0]


def retained(db: Session, name: str) -> int:
    return db.value("SELECT retained_bytes FROM hog_windows('lake') WHERE window_name = ?", name)


def test_panes_are_in_the_snapshot_of_their_rows(lake: Lake, db: Session) -> None:
    create(db, "w", "ingest")
    before = db.head()
    db.run(f"INSERT INTO r {rows_of(0, 60)}")
    assert db.head() == before + 1
    reader = lake.connect(f"SNAPSHOT_VERSION {before + 1}")
    assert (total(reader, "w", 60), work(reader, "w")) == (3600, (0, 6))


@pytest.mark.parametrize("strategy", ["ingest", "keep"])
def test_windows_with_one_grouping_share_panes(db: Session, strategy: str) -> None:
    db.run(f"INSERT INTO r {rows_of(0, 60)}")
    create(db, "hour", strategy)
    create(db, "half", strategy, "SELECT count(ms) AS m, x.host FROM r AS x GROUP BY 2", lookback=30, every=5)
    create(db, "filtered", strategy, "SELECT host, count(*) AS n FROM r WHERE host < 30 GROUP BY host")
    assert total(db, "hour", 60) == 3600
    assert (total(db, "half", 60, "m"), work(db, "half")) == (1800, (0, 6))
    assert total(db, "filtered", 60) == 1800
    assert retained(db, "hour") == retained(db, "half") > retained(db, "filtered") > 0

    db.run("CALL hog_drop_window('half')")
    assert (total(db, "hour", 60), work(db, "hour")) == (3600, (0, 12))


def test_kept_panes_stay_under_the_budget(db: Session) -> None:
    create(db, "w", "keep")
    db.run(f"INSERT INTO r {rows_of(0, 60)}")
    total(db, "w", 60)
    budget = retained(db, "w") * 6 // 10
    db.run(f"SET hoglake_window_memory_budget = '{budget}B'")
    total(db, "w", 60)
    assert (total(db, "w", 60), work(db, "w")) == (3600, (3, 3))
    assert 0 < retained(db, "w") <= budget

    db.run("SET hoglake_query_time_retention = false")
    assert (total(db, "w", 60), work(db, "w"), retained(db, "w")) == (3600, (6, 0), 0)


def test_kept_panes_go_with_the_attachment(lake: Lake, db: Session) -> None:
    create(db, "w", "keep")
    db.run(f"INSERT INTO r {rows_of(0, 60)}")
    total(db, "w", 60)
    db.run(f"USE memory; DETACH lake; {lake.attach_sql()}; USE lake")
    assert retained(db, "w") == 0
    assert (total(db, "w", 60), work(db, "w")) == (3600, (6, 0))


@pytest.mark.parametrize("strategy", ["ingest", "keep"])
def test_old_panes_are_dropped_and_rebuilt_on_demand(db: Session, strategy: str) -> None:
    create(db, "w", strategy)
    sizes = []
    for hour in range(4):
        for half in (0, 30):
            db.run(f"INSERT INTO r {rows_of(60 * hour + half, 60 * hour + half + 30)}")
        db.run("CALL hog_maintain('lake')")
        assert total(db, "w", 60 * hour + 60) == 3600
        sizes.append(retained(db, "w"))
    assert sizes[3] < 1.5 * sizes[1]
    assert (total(db, "w", 60), work(db, "w")) == (3600, (6, 0))
    assert (total(db, "w", 240), work(db, "w")) == (3600, (0, 6))
    settled = db.head()
    db.run("CALL hog_maintain('lake')")
    assert db.head() == settled


def test_failing_to_build_panes_does_not_fail_the_write(db: Session) -> None:
    create(db, "w", "ingest", "SELECT sum(host::TINYINT) AS n FROM r")
    db.run(f"INSERT INTO r {rows_of(0, 60, hosts=200)}")
    db.fails("FROM hog_window('w', ending := '2024-01-01 01:00')", 'window "w"', "Conversion Error")
    db.run("DELETE FROM r WHERE host <> 1")
    assert total(db, "w", 60) == 18


@pytest.mark.no_inline
def test_a_write_outlives_the_window_that_it_built_panes_for(lake: Lake, db: Session) -> None:
    create(db, "w", "ingest")
    db.run(f"BEGIN; INSERT INTO r {rows_of(0, 60)}")
    lake.connect().run("CALL hog_drop_window('w')")
    db.run("COMMIT")
    assert db.value("SELECT count(*) FROM r") == 3600
    assert len(lake.stored_files()) == 1


def test_writers_and_maintenance_do_not_conflict(lake: Lake, db: Session) -> None:
    create(db, "w", "ingest")
    db.run(f"INSERT INTO r {rows_of(0, 5)}; INSERT INTO r {rows_of(5, 30)}")
    db.run(f"BEGIN; INSERT INTO r {rows_of(30, 45)}")
    lake.connect().run(f"INSERT INTO r {rows_of(45, 60)}; CALL hog_maintain('lake')")
    db.run("COMMIT")
    assert (total(db, "w", 60), work(db, "w")) == (3600, (0, 6))


@pytest.mark.no_inline
def test_a_lost_pane_file_costs_only_time(lake: Lake, db: Session) -> None:
    create(db, "w", "ingest")
    db.run(f"INSERT INTO r {rows_of(0, 60)}")
    (panes,) = lake.stored_files() - {Path(path) for path in db.column("SELECT DISTINCT _hog_file FROM r")}
    panes.write_bytes(b"damaged")
    assert (total(db, "w", 60), work(db, "w")) == (3600, (6, 0))
    db.run("CALL hog_maintain('lake')")
    assert (total(db, "w", 60), work(db, "w")) == (3600, (0, 6))


@pytest.mark.parametrize("strategy", ["ingest", "keep"])
def test_another_file_under_the_same_path(db: Session, tmp_path: Path, strategy: str) -> None:
    create(db, "w", strategy, "SELECT sum(host) AS n FROM r")
    path = literal(tmp_path / "rows.parquet")
    for hosts, building in ((2, True), (3, False)):
        db.run(f"SET hoglake_ingestion_time = {building}; SET enable_external_file_cache = false; TRUNCATE r")
        db.run(f"COPY ({rows_of(0, 60, hosts)}) TO {path}; CALL hog_add_files('r', {path})")
        assert total(db, "w", 60) == 1800 * (hosts - 1)


def test_a_window_on_an_empty_table_is_planned_again_once_it_has_rows(db: Session) -> None:
    assert create(db, "w", "auto", every=1) == "rebuild"
    db.run(f"INSERT INTO r SELECT t.* FROM ({rows_of(0, 60, hosts=2)}) t, range(200); CALL hog_maintain('lake')")
    assert db.value("SELECT strategy FROM hog_windows('lake')") == "keep"
    db.run("SET hoglake_query_time_retention = false")
    assert db.value("SELECT strategy FROM hog_explain_window('w') WHERE chosen") != "keep"


def test_the_json_has_the_plan_and_the_measured_workload(db: Session) -> None:
    for minute in range(0, 60, 20):
        db.run(f"INSERT INTO r {rows_of(minute, minute + 20)}")
    for name in "abc":
        create(db, name, "auto")
    (window,) = json.loads(db.value("FROM hog_explain_window('a', format := 'json')"))["windows"]
    assert (window["planned_with"], window["search"]) == (["b", "c"], "greedy")
    measured = [window["workload"][name] for name in ("rows_per_second", "commits_per_second", "groups")]
    assert measured == pytest.approx([1, 1 / 1200, 60], rel=0.01)
    names = ("strategy", "label", "cost", "retained_bytes", "latency_ms", "chosen")
    table = db.rows(f"SELECT {', '.join(names)} FROM hog_explain_window('a')")
    assert [tuple(candidate[name] for name in names) for candidate in window["candidates"]] == table
    assert "may not be optimal" in db.value("SELECT DISTINCT search FROM hog_explain_window('lake')")


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.attributes: set[str] = set()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data: str) -> None:
        self.text += data


def test_the_page_stands_alone_and_escapes_names(db: Session) -> None:
    odd = "<i id='x'>&amp;"
    db.run(f'ALTER TABLE r RENAME host TO "{odd}"')
    create(db, f'"{odd}"', "auto", f'SELECT "{odd}", median("{odd}") FROM r GROUP BY 1')
    html = db.value("FROM hog_explain_window('lake', format := 'html')")
    page = Page(html)
    assert page.tags.count("svg") == 3
    assert not {"i", "script", "link", "img"} & set(page.tags)
    assert not {"id", "src", "href"} & page.attributes
    assert "url(" not in html
    for text in (f"main.{odd}", f'by "{odd}"', "ingestion time", "query time, kept", "cannot be merged"):
        assert text in page.text


def test_a_table_its_window_and_its_rows_in_one_transaction(db: Session) -> None:
    db.run(f"BEGIN; CREATE OR REPLACE TABLE r AS {rows_of(0, 30)}")
    create(db, "w", "ingest")
    db.run(f"INSERT INTO r {rows_of(30, 60)}; DELETE FROM r WHERE host = 0")
    assert total(db, "w", 60) == 3540
    db.run("COMMIT")
    assert (total(db, "w", 60), work(db, "w")) == (3540, (0, 6))


@pytest.mark.parametrize("strategy", ["ingest", "keep"])
def test_the_most_panes_with_many_of_them_invalid(db: Session, strategy: str) -> None:
    create(db, "w", strategy, "SELECT count(*) AS n FROM r", lookback=10_000, every=1)
    db.run("INSERT INTO r SELECT TIMESTAMP '2024-01-01' + to_minutes(i // 2), i, 0 FROM range(20_000) t(i)")
    assert total(db, "w", 10_000) == 20_000
    db.run("DELETE FROM r WHERE host % 100 = 0")
    assert (total(db, "w", 10_000), work(db, "w")) == (19_800, (200, 9_800))


def test_connections_evaluate_while_another_writes(db: Session) -> None:
    """Each commit adds as many rows to the first pane as to the last, so a mix of two snapshots would show."""
    query = "SELECT count(*) AS n, sum(ms) AS balance FROM r"
    for strategy in ("ingest", "keep"):
        create(db, strategy, strategy, query)

    def read(session: Session, name: str) -> None:
        seen = 0
        for _ in range(15):
            ((count, balance),) = session.rows(
                f"SELECT n, balance FROM hog_window('{name}', ending := '2024-01-01 01:00')"
            )
            assert (count >= seen, balance or 0) == (True, 0)
            seen = count

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read, db.connect(), name) for name in ("keep", "keep", "ingest")]
        for step in range(12):
            db.run("INSERT INTO r VALUES ('2024-01-01 00:01', 0, 1), ('2024-01-01 00:59', 0, -1)")
            if step % 4 == 3:
                db.run("CALL hog_maintain('lake')")
        for reader in readers:
            reader.result()
    assert [total(db, name, 60) for name in ("ingest", "keep")] == [24, 24]
