"""Writes the JSON files beside this one, which src/format/tests/vectors.rs checks hoglake against.

Nothing here uses hoglake. Bounds and transforms come from PyIceberg, the text of values from Python, and bitmaps from
CRoaring.

    build/venv/bin/python test/vectors/make_vectors.py
"""

import base64
import json
import struct
import uuid
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg import transforms, types
from pyiceberg.conversions import to_bytes
from pyroaring import BitMap

Vector = dict[str, object]
BUCKETS = (("bucket", 7), ("bucket", 2**31 - 1))
DAYS = (("year", None), ("month", None), ("day", None))
HOURS = (*DAYS, ("hour", None))


@dataclass
class Kind:
    """A column type of the format."""

    name: str
    iceberg: types.PrimitiveType
    texts: list[str]
    parse: Callable[[str], Any]
    # A parsed value as an identity partition value.
    spell: Callable[[Any], str] = str
    transforms: tuple[tuple[str, int | None], ...] = ()
    params: dict[str, object] = field(default_factory=dict)


def integers(name: str, iceberg: types.PrimitiveType, least: int, most: int, buckets: bool = True) -> Kind:
    values = sorted({value for value in (least, -129, -1, 0, 77, 128, most // 2 + 1, most) if least <= value <= most})
    return Kind(name, iceberg, list(map(str, values)), int, transforms=BUCKETS if buckets else ())


def decimals(precision: int, scale: int, *texts: str) -> Kind:
    params: dict[str, object] = {"type_params": {"precision": precision, "scale": scale}}
    return Kind("decimal", types.DecimalType(precision, scale), list(texts), Decimal, str, BUCKETS, params)


def as_float32(text: str) -> float:
    return float(struct.unpack("f", struct.pack("f", float(text)))[0])


def as_nanoseconds(text: str) -> int:
    return int(pa.scalar(text).cast(pa.timestamp("ns")).value)


def in_utc(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def iso(value: date | time) -> str:
    return value.isoformat()


FLOATS = ["-inf", "-2.75", "-0.0", "0.0", "0.00009", "0.0001", "0.3", "123456.0", "9e15", "1e16", "3.25e38", "inf"]
SECONDS = ["1899-12-31T23:00:00", "1969-12-31T23:59:59", "1970-01-01T00:00:00", "2100-03-01T07:08:09"]
MILLIS = [*SECONDS, "1969-12-31T23:59:59.999", "2028-02-29T12:00:00.020"]
MICROS = [*MILLIS, "1969-12-31T23:59:59.999999", "2028-02-29T12:00:00.000003"]

KINDS = [
    Kind("boolean", types.BooleanType(), ["false", "true"], json.loads, json.dumps),
    integers("int8", types.IntegerType(), -(2**7), 2**7 - 1),
    integers("int16", types.IntegerType(), -(2**15), 2**15 - 1),
    integers("int", types.IntegerType(), -(2**31), 2**31 - 1),
    integers("long", types.LongType(), -(2**63), 2**63 - 1),
    integers("uint8", types.IntegerType(), 0, 2**8 - 1),
    integers("uint16", types.IntegerType(), 0, 2**16 - 1),
    integers("uint32", types.LongType(), 0, 2**32 - 1, buckets=False),
    Kind("uint64", types.DecimalType(20, 0), [str(n) for n in (0, 127, 128, 2**63, 2**64 - 1)], Decimal),
    Kind("float", types.FloatType(), [*FLOATS, "1e-45", "nan"], as_float32),
    Kind("double", types.DoubleType(), [*FLOATS, "5e-324", "1.5e300", "nan"], float),
    decimals(5, 2, "-999.99", "-1.29", "-0.01", "0.00", "1.27", "1.28", "30.50"),
    decimals(20, 10, "0.0000000000", "0.0000000045", "-0.0000009999", "0.0000010000", "7.0000000000"),
    decimals(38, 0, "-" + "9" * 38, "32768", "9" * 38),
    Kind(
        "date",
        types.DateType(),
        ["0001-01-01", "1900-02-28", "1969-12-31", "1970-01-01", "2000-02-29", "9999-12-31"],
        date.fromisoformat,
        iso,
        DAYS + BUCKETS,
    ),
    Kind("time", types.TimeType(), ["00:00:00", "06:07:08.25", "23:59:59.999999"], time.fromisoformat, iso, BUCKETS),
    Kind("timestamp_s", types.TimestampType(), SECONDS, datetime.fromisoformat, iso, HOURS),
    Kind("timestamp_ms", types.TimestampType(), MILLIS, datetime.fromisoformat, iso, HOURS),
    Kind("timestamp", types.TimestampType(), MICROS, datetime.fromisoformat, iso, HOURS + BUCKETS),
    Kind(
        "timestamptz",
        types.TimestamptzType(),
        ["1970-01-01T05:29:59.999999+05:30", "2030-12-31T19:00:00-05:00", "2031-06-15T10:20:30.4+00:00"],
        in_utc,
        iso,
        HOURS + BUCKETS,
    ),
    Kind(
        "timestamp_ns",
        types.TimestampNanoType(),
        [*SECONDS, "1969-12-31T23:59:59.999999999", "2028-02-29T12:00:00.000000005"],
        as_nanoseconds,
        str,
        HOURS,
    ),
    Kind(
        "string",
        types.StringType(),
        ["", "h", "ho", "hog", "lake", "null", "Igel \u00e4 \U0001f994"],
        str,
        str,
        BUCKETS,
    ),
    Kind("json", types.StringType(), ["[]", '{"k":  1.50}'], str),
    Kind(
        "uuid",
        types.UUIDType(),
        ["00000000-0000-0000-0000-000000000001", "C0FFEE00-1234-4ABC-8DEF-0123456789AB"],
        uuid.UUID,
        str,
        BUCKETS,
    ),
    Kind(
        "binary",
        types.BinaryType(),
        ["", "00", "80ff", "fbefff", "0102030405"],
        bytes.fromhex,
        lambda value: base64.b64encode(value).decode(),
        BUCKETS,
    ),
]


def bounds() -> Iterator[Vector]:
    for kind in KINDS:
        for text in kind.texts:
            # NaN is never a bound, and the bounds of either zero enclose both.
            if text != "nan":
                pair = (-0.0, 0.0) if text in ("-0.0", "0.0") else (kind.parse(text),) * 2
                lower, upper = (to_bytes(kind.iceberg, value).hex() for value in pair)
                yield {"type": kind.name, **kind.params, "value": text, "lower_hex": lower, "upper_hex": upper}


def partition_values() -> Iterator[Vector]:
    for kind in KINDS:
        for name, param in (("identity", None), *kind.transforms):
            case = {"type": kind.name, **kind.params, "transform": name, "transform_param": param}
            transform = transforms.parse_transform(f"{name}[{param}]" if param else name).transform(kind.iceberg)
            yield {**case, "value": None, "expected": None}
            for text in kind.texts:
                value = kind.parse(text)
                yield {
                    **case,
                    "value": text,
                    "expected": kind.spell(value) if name == "identity" else str(transform(value)),
                }


def deletion_vector(positions: list[int]) -> Vector:
    """A Puffin file with one `deletion-vector-v1` blob, as the Iceberg specification lays it out."""
    highs = sorted({position >> 32 for position in positions})
    body = bytes.fromhex("d1d33964") + struct.pack("<Q", len(highs))
    for high in highs:
        bitmap = BitMap(position % 2**32 for position in positions if position >> 32 == high)
        bitmap.run_optimize()
        body += struct.pack("<I", high) + bitmap.serialize()
    blob = struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    properties = {"referenced-data-file": "a.parquet", "cardinality": str(len(positions))}
    footer = json.dumps({"blobs": [{**entry, "offset": 4, "length": len(blob), "properties": properties}]}).encode()
    file = b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
    return {"positions": positions, "blob_hex": blob.hex(), "hex": file.hex()}


def deletion_vectors() -> Iterator[Vector]:
    sparse = [0, 9, 65_535, 65_537, 3_000_000]
    runs = [*range(20, 60), *range(65_530, 65_545)]
    beyond_32_bits = [4, 2**32 - 1, 2**32, 5 * 2**32 + 11]
    dense = list(range(0, 8200, 2))
    yield from map(deletion_vector, ([6], sparse, runs, beyond_32_bits, dense))


if __name__ == "__main__":
    for name, vectors in (("bounds", bounds()), ("partition_values", partition_values()), ("dv", deletion_vectors())):
        lines = ",\n".join(json.dumps(vector, separators=(",", ":")) for vector in vectors)
        Path(__file__).with_name(f"{name}.json").write_text(f'{{"vectors": [\n{lines}\n]}}\n')
