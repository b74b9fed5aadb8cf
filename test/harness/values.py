"""Every scalar type that a lake stores, with the values at which encodings, bounds and transforms go wrong."""

from dataclasses import dataclass

from harness.session import literal

TIME_UNITS = ("year(v)", "month(v)", "day(v)", "hour(v)")
BUCKET = ("bucket(3, v)",)


@dataclass(frozen=True)
class Scalar:
    sql: str
    texts: tuple[str, ...]
    # What a column `v` of this type can be partitioned by, besides itself.
    transforms: tuple[str, ...] = ()

    @property
    def values(self) -> list[str]:
        return [f"{literal(text)}::{self.sql}" for text in self.texts]

    def __str__(self) -> str:
        return self.sql


def _signed(sql: str, bits: int) -> Scalar:
    top = 2 ** (bits - 1)
    return Scalar(sql, tuple(map(str, (-top, -top + 1, -1, 0, 1, 100, top - 1))), BUCKET)


def _unsigned(sql: str, bits: int) -> Scalar:
    half = 2 ** (bits - 1)
    return Scalar(sql, tuple(map(str, (0, 1, 127, half - 1, half, 2 * half - 1))), BUCKET if bits <= 16 else ())


def _instants(*fractions: str) -> tuple[str, ...]:
    seconds = ("1900-01-01 00:00:00", "1969-12-31 23:59:59", "1970-01-01 00:00:00", "2024-02-29 23:59:59")
    finer = (f"{second}.{fraction}" for second in seconds[1::2] for fraction in fractions)
    return (*seconds, "2024-03-01 00:00:00", *finer)


_FLOATS = ("-inf", "-1.5", "-0.0", "0.0", "0.1", "16777216", "inf", "nan")
_INFINITIES = ("-infinity", "infinity")
_LONG = "x" * 300

SCALARS = (
    Scalar("BOOLEAN", ("false", "true")),
    _signed("TINYINT", 8),
    _signed("SMALLINT", 16),
    _signed("INTEGER", 32),
    _signed("BIGINT", 64),
    _unsigned("UTINYINT", 8),
    _unsigned("USMALLINT", 16),
    _unsigned("UINTEGER", 32),
    _unsigned("UBIGINT", 64),
    Scalar("HUGEINT", ("-" + "9" * 38, "-1", "0", str(2**53 + 1), str(2**64), "9" * 38), BUCKET),
    Scalar("FLOAT", (*_FLOATS, "1e-45", "3.4028234e38")),
    Scalar("DOUBLE", (*_FLOATS, "5e-324", "1e16", "1.7976931348623157e308")),
    Scalar("DECIMAL(4,2)", ("-99.99", "-1.29", "-1.28", "0", "1.27", "1.28", "99.99"), BUCKET),
    Scalar("DECIMAL(18,0)", ("-" + "9" * 18, "-1", "0", "128", "9" * 18), BUCKET),
    Scalar("DECIMAL(38,9)", ("-" + "9" * 29, "-0.000000001", "0", "0.000000123", "9" * 29 + ".999999999"), BUCKET),
    Scalar(
        "DATE",
        ("0044-03-15 (BC)", "0001-01-01", "1969-12-31", "1970-01-01", "2024-02-29", "12000-01-01", *_INFINITIES),
        TIME_UNITS[:3] + BUCKET,
    ),
    Scalar("TIME", ("00:00:00", "00:00:00.000001", "12:00:00.5", "23:59:59.999999", "24:00:00"), BUCKET),
    Scalar("TIMESTAMP_S", _instants() + _INFINITIES, TIME_UNITS),
    Scalar("TIMESTAMP_MS", _instants("001", "999") + _INFINITIES, TIME_UNITS),
    Scalar("TIMESTAMP", _instants("0007", "999999") + _INFINITIES, TIME_UNITS + BUCKET),
    Scalar("TIMESTAMP_NS", _instants("000000001", "999999999") + _INFINITIES, TIME_UNITS),
    Scalar("TIMESTAMPTZ", (*_instants("999999"), "2023-12-31 20:30:00-08", *_INFINITIES), TIME_UNITS + BUCKET),
    Scalar(
        "VARCHAR",
        ("", "NULL", "a", "a/b=c 'd'", "ab", _LONG, _LONG + "a", _LONG + "z", "é" * 200, "\U0010ffff" * 80),
        BUCKET,
    ),
    Scalar("JSON", ('"text"', "1", "[1, 2]", "null", '{"b": 1,"a":[ ]}')),
    Scalar("UUID", tuple(digit * 32 for digit in "078f"), BUCKET),
    Scalar("BLOB", ("", r"\x00", r"\x00\x00", "a", r"\x5Cx41", r"\x7F", r"\x80", r"\xFF", r"\xFF" * 300), BUCKET),
    Scalar("ENUM('small', 'medium', 'large')", ("small", "medium", "large")),
)

# Integers that make a file too large for a transaction to hold in memory, so that it is on storage before the commit.
MANY_INTEGERS = "SELECT (hash(n) % 1e9)::INTEGER + 100 FROM range(30000) r(n)"
