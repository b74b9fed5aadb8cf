"""Seeded mutations of what hoglake parses. Each gives the right result or an ordinary error."""

import contextlib
import random
import struct
import zlib

import duckdb
import pytest

from harness import literal
from harness.session import check_message
from harness.workload import seeds

pytestmark = pytest.mark.no_inline

ODD = ["'", '"', "\\", "=", " ", ",", ".", "(", ")", ";", "%", "%00", "--", "/*", "$1", "é", "😀", "\n", "-1", "9" * 30]


def mutate(chance, text, pieces=ODD):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(text) + 1)
        end = min(len(text), start + chance.choice([0, 0, 1, 2, 8]))
        text = text[:start] + chance.choice(["", text[start:end] * 2, *pieces]) + text[end:]
    return text


def mutate_bytes(chance, data):
    data = bytearray(data)
    at = chance.randrange(len(data) + 1)
    new = chance.choice([b"", b"\0", b"\xff" * 4, b"\xff\xff\xff\x7f", chance.randbytes(1), chance.randbytes(8)])
    data[at : at + chance.choice([len(new), len(new), 0, 1, len(data)])] = new
    return bytes(data)


def attempt(session, sql, *parameters):
    """The rows, or the message of an ordinary error."""
    try:
        return session.rows(sql, *parameters)
    except duckdb.Error as error:
        check_message(str(error), [])
        return str(error)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("seed", seeds(1))
def test_attach_strings(lake, tmp_path, monkeypatch, seed):
    """The secret outranks whatever server the text comes to name, with a socket that is not there."""
    chance, session = random.Random(seed), lake.detached()
    monkeypatch.chdir(tmp_path)
    session.run(f"CREATE SECRET nowhere (TYPE hoglake, HOST '{tmp_path}', PORT 1)")
    forms = [
        "host=db port=5432 user='a b' password=hunter2 sslmode=require connect_timeout=1 options='-c x=y'",
        "//me:hunter2@db:5432,[::1]:1/meta?sslmode=verify-full&application_name=a%20b&keepalives_idle=1",
    ]
    for _ in range(1000):
        text = mutate(chance, chance.choice(forms), [*ODD, "@", ":", "/", "?", "&", "[", "]"])
        sql = f"ATTACH {literal('hoglake:postgres:' + text)} AS lake (SECRET nowhere, READ_ONLY)"
        message = session.fails(sql, "Invalid Input Error | IO Error | Not implemented Error")
        if " password=hunter2 " in text or "//me:hunter2@" in text:
            assert "hunter2" not in message, text
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("seed", seeds(1))
def test_names_and_options_given_as_text(db, seed):
    chance = random.Random(seed)
    db.run('CREATE TABLE t AS SELECT 1 AS i, 2 AS "a b", {x: 1} AS s')
    uses = [
        ("FROM hog_scan({})", 'lake."main".t'),
        ("FROM hog_tables({})", '"lake"'),
        ("ALTER TABLE t SET (dedup_key = {})", 'i, "a b"'),
        ("ALTER TABLE t SET (dedup_key = 'i', dedup_order = {})", "s.x"),
        ("ALTER TABLE t SET (target_file_size = {})", "1.5 GiB"),
        ("ALTER TABLE t SET (row_group_size = {})", "122880"),
        ("SET hoglake_cache_size = {}", "256MB"),
    ]
    for _ in range(400):
        sql, text = chance.choice(uses)
        db.run("BEGIN")
        attempt(db, sql.format(literal(mutate(chance, text))))
        db.run("ROLLBACK")
    assert db.column("SELECT i FROM t") == [1]


@pytest.mark.parametrize("seed", seeds(1))
def test_deletion_vectors(lake, db, seed):
    """Half of the mutants get a fitting checksum, so that they reach the parser of the bitmap."""
    chance = random.Random(seed)
    db.run("CREATE TABLE t AS FROM range(140000) r(i); DELETE FROM t WHERE i IN (1, 5) OR i BETWEEN 70000 AND 70900")
    query = "SELECT count(i), sum(i) FROM lake.t"
    right = db.rows(query)
    (path,) = lake.stored_files(".puffin")
    sound = path.read_bytes()
    (length,) = struct.unpack_from(">I", sound, 4)
    reader = lake.connect()
    reader.run("SET hoglake_cache_size = '0B'")
    errors = 0
    for _ in range(150):
        if resealed := chance.random() < 0.5:
            blob = (mutate_bytes(chance, sound[8 : 8 + length]) + bytes(length))[:length]
            path.write_bytes(sound[:8] + blob + struct.pack(">I", zlib.crc32(blob)) + sound[12 + length :])
        else:
            path.write_bytes(mutate_bytes(chance, sound))
        result = attempt(reader, query)
        if isinstance(result, str):
            check_message(result, ["IO Error | Not implemented Error", path.name])
            errors += 1
        else:
            assert result[0][0] == right[0][0] if resealed else result == right
    assert errors > 50


@pytest.mark.parametrize("seed", seeds(1))
def test_bounds(lake, db, seed):
    """A bound of a width that no type has is ignored. Any other may mislead, but breaks nothing."""
    chance = random.Random(seed)
    values = ["true", "1", "1::BIGINT", "1::FLOAT", "1::DOUBLE", "DATE '2024-01-01'", "TIME '01:00'"]
    values += [
        "TIMESTAMP '2024-01-01'",
        "'2024-01-01'::TIMESTAMP_S",
        "'2024-01-01'::TIMESTAMP_NS",
        "UUID '%s'" % ("1" * 32),
    ]
    fixed = len(values)
    values += ["1.5", "1::HUGEINT", "1::UBIGINT", "'text'", "'bytes'::BLOB"]
    db.run("CREATE TABLE t AS SELECT " + ", ".join(f"{value} AS c{n}" for n, value in enumerate(values)))
    reader = lake.connect()
    reader.run("SET hoglake_cache_size = '0B'")
    for _ in range(150):
        n, width = chance.randrange(len(values)), chance.choice([0, 1, 3, 4, 5, 8, 9, 16, 17, 40])
        bounds = [chance.choice([chance.randbytes(width), b"\xff" * width, b"\x7f" * width]) for _ in range(2)]
        change = "UPDATE hog_file_column_stats SET lower_bound = ?, upper_bound = ? WHERE field_id = ?"
        lake.metadata(change, *bounds, n + 1)
        found = reader.value(f"SELECT count(*) FROM t WHERE c{n} {chance.choice(['=', '>=', '<='])} {values[n]}")
        assert found == 1 or n >= fixed or width in (1, 4, 8, 16), (values[n], bounds)


@pytest.mark.parametrize("seed", seeds(1))
def test_footers_of_added_files(db, tmp_path, seed):
    chance = random.Random(seed)
    rows = "SELECT i, i::VARCHAR AS s, [i] AS l, {d: i / 2} AS n FROM range(5) r(i)"
    db.run(f"CREATE TABLE t AS {rows} LIMIT 0; COPY ({rows}) TO '{tmp_path}/sound.parquet'")
    sound = (tmp_path / "sound.parquet").read_bytes()
    start = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    for n in range(200):
        footer, path = mutate_bytes(chance, sound[start:-8]), tmp_path / f"{n}.parquet"
        path.write_bytes(sound[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")
        db.run("BEGIN")
        if isinstance(result := attempt(db, f"CALL hog_add_files('t', '{path}')"), str):
            assert path.name in result
        with contextlib.suppress(duckdb.TransactionException):
            db.run("ROLLBACK")
    assert db.rows("FROM t") == []


@pytest.mark.parametrize("seed", seeds(1))
def test_our_statements(db, seed):
    chance = random.Random(seed)
    db.run("CREATE TABLE t AS SELECT 1 AS i; CREATE MATERIALIZED VIEW v AS SELECT sum(i) AS s FROM t")
    statements = [
        "CREATE OR REPLACE MATERIALIZED VIEW lake.main.w REFRESH EVERY '5 minutes' AS SELECT i FROM t",
        'CREATE MATERIALIZED VIEW IF NOT EXISTS "v" /* c */ AS (SELECT $$x$$ AS a)',
        "REFRESH MATERIALIZED VIEW lake.v -- c",
        "ALTER MATERIALIZED VIEW v SET REFRESH EVERY '1 hour'",
        'ALTER MATERIALIZED VIEW main."v" SET REFRESH MANUAL',
        "DROP MATERIALIZED VIEW IF EXISTS v",
    ]
    words = [f" {word} " for statement in statements for word in statement.split()]
    accepted = 0
    for _ in range(400):
        db.run("BEGIN")
        accepted += isinstance(attempt(db, mutate(chance, chance.choice(statements), [*ODD, *words, "$$", "E'"])), list)
        db.run("ROLLBACK")
    assert 0 < accepted < 400
    assert db.column("FROM v") == [1]
