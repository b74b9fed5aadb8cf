"""Random spellings of literals, and random letter case, for generated queries."""

import random
import re

WHOLE = ["0", "1", "4", "7", "100", "127", "128", "32768", "2147483647", "2147483648", "9223372036854775807"]
WHOLE += ["9223372036854775808", "1" + "0" * 22, str(2**127 - 1), str(2**127), str(2**128), "1234567890" * 4]
TEXTS = [
    "'4'",
    "''",
    "'it''s'",
    "$$a'b$$",
    "$q$ $$ $q$",
    r"E'a\tb\\'",
    r"e'\x41\''",
    "N'é'",
    "'a'\n'b'",
    r"'\'",
    "'--'",
]
OTHERS = [
    "true", "false", "NULL", "x'4F'", "b'101'", r"'\x00\xFFa'::BLOB", "'0101'::BIT", "'nan'::DOUBLE", "'-inf'::FLOAT",
    "DATE '2024-02-29'", "TIME '01:02:03.4'", "TIMESTAMP '2024-01-01 00:00:00.5'",
    "TIMESTAMPTZ '2024-01-01 00:00:00+05:30'", "INTERVAL '1 month 2 us'",
    "TIMESTAMP_NS '2024-01-01 00:00:00.123456789'", "INTERVAL 2 DAY", "INTERVAL '1.5' SECOND",
    "INTERVAL (1 + 1) YEARS", "DECIMAL '4.'", "DOUBLE PRECISION '0.1'", "CAST(0.1 AS FLOAT(10))", "4.5::NUMERIC(3)",
    "'b'::ENUM('b', 'A')", "UUID '00000000-0000-0000-0000-00000000000A'", "JSON '{\"A\": 1.0}'", "[]", "MAP {}",
]  # fmt: skip

# What letter case matters in: strings of each kind, and quoted names.
_QUOTED = r"""[eE]'(?:\\.|[^'\\])*'|'[^']*'|\$(\w*)\$.*?\$\1\$|"[^"]*\""""


def number(rng: random.Random) -> str:
    whole = rng.choice(["", "", "", "0", "00"]) + rng.choice(WHOLE[:5] if rng.random() < 0.7 else WHOLE)
    if len(whole) > 1 and rng.random() < 0.3:
        whole = f"{whole[0]}_{whole[1:]}"
    fraction = rng.choice(["0", "5", "50", "1", "001", "2_5", "3" * 17, "0" * 30 + "1", "7" * 40])
    digits = rng.choice([whole, f"{whole}.", f"{whole}.", f".{fraction}", f"{whole}.{fraction}"])
    exponent = rng.choice(["e0", "E+2", "e-1", "e-07", "e18", "e250", "e-320"]) if rng.random() < 0.25 else ""
    return rng.choice(["", "", "", "-", "+", "- -"]) + digits + exponent


def any_literal(rng: random.Random) -> str:
    a, b = number(rng), rng.choice(TEXTS)
    nested = [f"[{a}, NULL]", f"ARRAY[{b}]", f"{{'Key': {a}, other: {b}}}", f"({a}, {b})", f"MAP {{{b}: {a}}}"]
    return rng.choice([a, b, rng.choice(OTHERS), rng.choice(OTHERS), rng.choice(nested)])


def mix_case(rng: random.Random, sql: str) -> str:
    """Each keyword and name gets a letter case of its own, each time that it is written."""

    def respell(match: re.Match[str]) -> str:
        return rng.choice([str.lower, str.upper, str.title])(match[0]) if match["word"] else match[0]

    return re.sub(rf"{_QUOTED}|(?P<word>\w+)", respell, sql, flags=re.DOTALL)
