"""Roles that own a schema, which comes first in their search path, on a lake whose tables are in `public`."""

import secrets

import pytest
from psycopg.conninfo import make_conninfo

from harness import literal
from harness.session import ROOT

pytestmark = [pytest.mark.only("postgres"), pytest.mark.no_inline]

OURS = "FROM pg_tables WHERE tablename LIKE 'hoglake\\_%'"


@pytest.fixture
def roles(lake, db):
    """Two of them, with the rights that the manual lists."""
    names = [f"{name}_{secrets.token_hex(4)}" for name in ("alice", "bob")]
    for name in names:
        lake.metadata(f"""
            CREATE ROLE {name} LOGIN PASSWORD '{name}'; CREATE SCHEMA AUTHORIZATION {name};
            GRANT CREATE ON SCHEMA public TO {name};
            GRANT SELECT, INSERT, UPDATE, DELETE, REFERENCES ON ALL TABLES IN SCHEMA public TO {name}
        """)
    yield names
    lake.metadata(f"DROP OWNED BY {', '.join(names)} CASCADE; DROP ROLE {', '.join(names)}")


def attach_sql(lake, role, options=""):
    location = make_conninfo(lake.conninfo, user=role, password=role)
    return f"ATTACH {literal('hoglake:postgres:' + location)} AS lake {options}; USE lake"


def attach(lake, role, options=""):
    session = lake.detached()
    session.run(attach_sql(lake, role, options))
    return session


def schemas(lake):
    return {schema for (schema,) in lake.metadata(f"SELECT schemaname {OURS}")}


def drop_our_tables(lake):
    tables = lake.metadata(f"SELECT tablename {OURS} AND schemaname = 'public'")
    lake.metadata("DROP TABLE " + ", ".join(f"public.{name}" for (name,) in tables))


def add_released_tables(lake, role):
    """What the first release did when `role` attached a lake that had only the format's tables."""
    scripts = sorted((ROOT / "sql/postgres").glob("000[1-6]_*.sql"))
    lake.metadata(f"SET ROLE {role}")
    lake.metadata(
        "CREATE TABLE hoglake_migration (version int PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL)"
    )
    for version, script in enumerate(scripts, 1):
        if version > 1:
            lake.metadata(script.read_text())
        lake.metadata("INSERT INTO hoglake_migration VALUES (?, ?, clock_timestamp())", version, script.stem[5:])
    lake.metadata("RESET ROLE")


@pytest.fixture
def split(lake, db, roles):
    """Alice has the definition of `a`, and Bob, if he has tables, that of `b`."""

    def make(*owners):
        db.run('CREATE TABLE a (i INT, "my j" INT DEFAULT 7); CREATE TABLE b (i INT, k INT DEFAULT 8)')
        db.run("INSERT INTO a (i) VALUES (1); USE memory; DETACH lake")
        for position, role in enumerate(owners):
            add_released_tables(lake, role)
            lake.metadata(f"""
                INSERT INTO {role}.hoglake_catalog SELECT catalog_id, owner FROM public.hoglake_catalog;
                INSERT INTO {role}.hoglake_feature SELECT catalog_id, name, required_of FROM public.hoglake_feature;
                INSERT INTO {role}.hoglake_column SELECT * FROM public.hoglake_column
                WHERE table_id = (SELECT table_id FROM hog_table ORDER BY table_id OFFSET {position} LIMIT 1)
            """)
        drop_our_tables(lake)

    return make


def test_our_tables_are_created_beside_the_formats(lake, roles):
    drop_our_tables(lake)
    (lake.data_path / "hoglake-owner.json").unlink()
    alice, bob = (attach(lake, role) for role in roles)
    alice.run('CREATE TABLE t (i INT, "my j" INT DEFAULT 7)')
    bob.run("INSERT INTO t (i) VALUES (1)")
    assert (bob.rows('SELECT i, "my j" FROM t'), schemas(lake)) == ([(1, 7)], {"public"})


def test_tables_in_a_roles_schema_are_read_there_and_then_moved(lake, roles, split):
    alice, bob = roles
    split(alice)
    for reader in (attach(lake, alice, "(READ_ONLY)"), lake.connect("READ_ONLY")):
        assert reader.rows('SELECT i, "my j" FROM a') == [(1, 7)]
    for options in ("(READ_ONLY)", ""):
        lake.detached().fails(attach_sql(lake, bob, options), alice, "owns them")
    attach(lake, alice)
    assert schemas(lake) == {"public"}
    assert attach(lake, bob).rows('INSERT INTO a (i) VALUES (2) RETURNING "my j"') == [(7,)]


def test_tables_in_two_roles_schemas_are_merged(lake, roles, split):
    split(*roles)
    lake.detached().fails(lake.attach_sql("READ_ONLY"), *roles, "owns them")
    lake.connect()
    assert schemas(lake) == {"public"}
    for role in roles:
        db = attach(lake, role)
        assert db.rows('INSERT INTO a (i) VALUES (2) RETURNING "my j"') == [(7,)]
        assert db.rows("INSERT INTO b (i) VALUES (2) RETURNING k") == [(8,)]


@pytest.mark.parametrize("later", [0, 1])
def test_tables_that_contradict_each_other_are_left_alone(lake, roles, split, later):
    alice, bob = roles
    split(alice, bob)
    lake.metadata(f"""
        INSERT INTO {bob}.hoglake_column
        SELECT catalog_id, table_id, field_id, begin_snapshot + {later}, NULL, '{{}}' FROM {alice}.hoglake_column
    """)
    lake.detached().fails(lake.attach_sql(), "hoglake_column", "two schemas")
    assert schemas(lake) == {alice, bob}
