"""Reaching a catalog, and failing to."""

import shutil
import socket
from urllib.parse import quote

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from harness import BAD_INPUT, literal

PASSWORD = "open-sesame-42"


def attach(location, options=""):
    return f"ATTACH {literal('hoglake:' + location)} AS lake {options}"


@pytest.mark.only("sqlite")
def test_an_embedded_lake_can_be_copied_and_moved(lake, db, tmp_path):
    db.run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0")
    db.close()
    shutil.copytree(lake.folder, tmp_path / "copy")
    lake.folder.rename(tmp_path / "moved")
    session = lake.detached()
    session.run(f"ATTACH 'hoglake:{tmp_path}/copy' AS copied; ATTACH 'hoglake:{tmp_path}/moved/' AS moved")
    session.run("INSERT INTO copied.t VALUES (3); DELETE FROM moved.t WHERE i = 1")
    assert session.column("FROM copied.t") == [1, 2, 3]
    assert session.column("FROM moved.t") == [2]
    assert not lake.folder.exists()


@pytest.mark.only("sqlite")
def test_a_relative_folder_stays_put_when_the_process_moves(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = lake.detached()
    session.run(f"{attach('lake')}; CREATE TABLE lake.t AS SELECT 1 AS i")
    monkeypatch.chdir(lake.folder)
    session.run("INSERT INTO lake.t VALUES (2)")
    assert lake.connect().column("FROM t") == [1, 2]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("folder", ["star*", "what?", "[brackets]", "key=value", "it's", "100%", "two words"])
def test_a_folder_name_is_no_pattern(lake, tmp_path, folder):
    session = lake.detached()
    session.run(f"{attach(str(tmp_path / folder))}; CREATE TABLE lake.t AS SELECT i AS key FROM range(3) r(i)")
    session.run("DELETE FROM lake.t WHERE key = 1")
    assert session.rows("FROM lake.t") == [(0,), (2,)]


@pytest.mark.only("sqlite")
def test_a_damaged_catalog_file_is_reported_and_left_alone(lake, db):
    db.close()
    garbage = b"not a database " * 1000
    lake.sqlite_file.write_bytes(garbage)
    lake.detached().fails(lake.attach_sql(), f"IO Error | {BAD_INPUT}", str(lake.folder))
    assert lake.sqlite_file.read_bytes() == garbage


@pytest.mark.only("sqlite")
def test_the_embedded_catalog_uses_a_write_ahead_log(lake, db):
    db.run("CREATE TABLE t AS FROM range(3) r(i); DELETE FROM t WHERE i = 0")
    assert lake.metadata("PRAGMA journal_mode") == [("wal",)]
    assert lake.metadata("PRAGMA foreign_key_check") == []


@pytest.mark.only("postgres")
def test_a_url_and_the_environment_reach_the_same_lake(lake, db, monkeypatch):
    db.run("CREATE TABLE t AS SELECT 1 AS i")
    with psycopg.connect(lake.conninfo) as probe:
        info = probe.info
        parts = {"HOST": info.host, "PORT": info.port, "USER": info.user, "PASSWORD": info.password}
        parts["DATABASE"] = info.dbname
    url = "postgresql://{USER}:{PASSWORD}@{HOST}:{PORT}/{DATABASE}?sslmode=prefer"
    by_url = lake.detached()
    by_url.run(attach(url.format(**{key: quote(str(value), safe="") for key, value in parts.items()})))
    assert by_url.column("FROM lake.t") == [1]

    for key, value in parts.items():
        monkeypatch.setenv(f"PG{key}", str(value))
    by_environment = lake.detached()
    by_environment.run(attach("postgres:"))
    assert by_environment.column("FROM lake.t") == [1]


@pytest.mark.only("postgres")
@pytest.mark.parametrize(
    "location",
    [
        "postgres:host=127.0.0.1 port={port} user=me password={password}",
        "postgresql://me:{password}@127.0.0.1:{port}/db",
    ],
)
def test_an_unreachable_server_is_named_without_the_password(lake, location):
    session = lake.detached()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        sql = attach(location.format(port=port, password=PASSWORD), f"({lake.options})")
        assert PASSWORD not in session.fails(sql, "IO Error", "127.0.0.1", str(port))
    assert not lake.data_path.exists()
    session.run(lake.attach_sql())


@pytest.mark.only("postgres")
def test_a_wrong_password_is_named_but_not_shown(lake):
    wrong = make_conninfo(lake.conninfo, password=PASSWORD)
    try:
        psycopg.connect(wrong).close()
        pytest.skip("the test server asks for no password")
    except psycopg.OperationalError:
        pass
    message = lake.detached().fails(attach(f"postgres:{wrong}"), "IO Error | Permission Error", "password")
    assert PASSWORD not in message


@pytest.mark.only("postgres")
def test_an_attached_lake_does_not_show_its_password(lake):
    password = conninfo_to_dict(lake.conninfo).get("password", PASSWORD)
    session = lake.detached()
    session.run(attach(f"postgres:{make_conninfo(lake.conninfo, password=password)}", f"({lake.options})"))
    session.run("CREATE TABLE lake.t AS SELECT 1")
    for query in ("FROM duckdb_databases()", "PRAGMA database_list", "EXPLAIN FROM lake.t"):
        assert password not in str(session.rows(query))


@pytest.mark.only("postgres")
def test_a_malformed_connection_string_is_refused_without_the_password(lake):
    for location in (
        f"postgres:{lake.conninfo} password='{PASSWORD}",
        f"postgres:{lake.conninfo} password={PASSWORD} x=1",
    ):
        assert PASSWORD not in lake.detached().fails(attach(location), BAD_INPUT)


@pytest.mark.only("postgres")
def test_a_missing_database_is_named(lake):
    absent = conninfo_to_dict(lake.conninfo)["dbname"] + "_absent"
    sql = attach(f"postgres:{make_conninfo(lake.conninfo, dbname=absent)}", f"({lake.options})")
    lake.detached().fails(sql, f"IO Error | {BAD_INPUT}", absent)


@pytest.mark.only("postgres")
@pytest.mark.parametrize("options", ["", "READ_ONLY", "CREATE_IF_NOT_EXISTS false", "DATA_PATH '{file}/below'"])
def test_a_refused_attach_makes_no_lake(lake, tmp_path, options):
    file = tmp_path / "file"
    file.touch()
    lake.detached().fails(lake.attach_sql(options.format(file=file)), f"IO Error | {BAD_INPUT}")
    if "DATA_PATH" not in options:
        assert lake.metadata("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    assert lake.connect().column("SHOW TABLES") == []
