"""Stored queries from before the virtual columns got their `_hog_` names."""


def test_stored_queries_are_judged_again(lake, db):
    db.run("""CREATE TABLE t AS SELECT 1 AS i;
        CREATE VIEW paths AS SELECT _hog_file AS path FROM t; CREATE VIEW above AS FROM paths;
        CREATE MATERIALIZED VIEW total AS SELECT sum(i) AS n FROM t""")
    db.close()
    lake.metadata("UPDATE hog_view SET sql = replace(sql, '_hog_file', 'filename')")
    lake.metadata("DELETE FROM hoglake_migration WHERE name = 'virtual_columns'")

    db = lake.connect()
    assert (
        db.column("SELECT table_name FROM duckdb_columns() WHERE database_name = 'lake' AND column_name = 'path'") == []
    )
    assert dict(db.rows("SELECT view_name, state FROM hog_revalidate_views('lake')")) == {
        "paths": "invalid",
        "above": "invalid",
    }
    db.fails("FROM above", 'depends on the view "main.paths"', '"filename" not found')
    assert db.value("SELECT strategy FROM hog_refresh('total')") == "full"
    db.run("CREATE OR REPLACE VIEW paths AS SELECT _hog_file AS path FROM t")
    assert db.column("FROM above") == db.column("SELECT path FROM hog_files('t')")
