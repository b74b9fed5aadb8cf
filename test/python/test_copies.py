"""EXPORT DATABASE and COPY FROM DATABASE keep all that a lake has."""

import pytest

from harness import literal
from harness.furnished import PLAIN, SPECIAL, check_plain, check_special, definitions
from harness.lake import Lake


@pytest.mark.parametrize("way", ["copy", "export"])
def test_a_copy_of_a_lake_is_whole(lake, db, tmp_path, way):
    db.run(f"""
        {PLAIN}; {SPECIAL}; CREATE VIEW a_last AS FROM above(0); CREATE TABLE defaulted (n INT DEFAULT plus(1));
        CREATE OR REPLACE MACRO one() AS 1; CREATE MACRO two() AS one() + 1; CREATE OR REPLACE MACRO one() AS 1
    """)
    second = lake.closing(Lake("sqlite", tmp_path / "second"))
    if way == "copy":
        db.run(f"{second.attach_sql(alias='second')}; COPY FROM DATABASE lake TO second")
    else:
        db.run(f"EXPORT DATABASE lake TO {literal(tmp_path / 'out')} (FORMAT parquet)")
        second.connect().run(f"IMPORT DATABASE {literal(tmp_path / 'out')}")
    copy = second.connect()
    assert definitions(copy) == definitions(db)
    for clause in ("PARTITIONED BY", "SORTED BY (v DESC", "dedup_key", "snappy", "MATERIALIZED VIEW"):
        assert clause in "".join(definitions(copy))
    check_plain(copy)
    check_special(copy)


def test_a_duckdb_database_is_copied_in_and_out(db):
    db.run(f"ATTACH ':memory:' AS old; USE old; {PLAIN}")
    db.connect().fails("COPY FROM DATABASE old TO lake", "index", "hog_import")
    db.run('DROP INDEX "sales 2026".by_n; COPY FROM DATABASE old TO lake; USE lake; DETACH old')
    db.run('CREATE UNIQUE INDEX by_n ON "sales 2026"."the plan" (n)')
    db.run("ATTACH ':memory:' AS back; COPY FROM DATABASE lake TO back")
    check_plain(db)
    db.run("USE back; DETACH lake")
    check_plain(db)
