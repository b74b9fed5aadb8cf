"""Seeded random queries over a few related tables, random changes to those, and a check of a view against its query."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb

from harness import spelling
from harness.session import Session

# The kind of a column whose last digits depend on the order of rows. Nothing groups, joins or sorts by it.
ROUGH = "rough"
# Any order of adding these gives the same sum.
NUMBERS = ("int", "decimal", "double")
# Floats among which some absorb the others, cancel, overflow or are not finite.
EXTREME = ("extreme double", "extreme float")
OUTLIERS = {
    "extreme double": ["1e9", "1e16", "1e20", "1e100", "1.5e308", "inf", "nan", "5e-324", "0"],
    "extreme float": ["16777216", "1e20", "3.4e38", "inf", "nan", "1e-45", "0"],
}

TABLES = {
    "shops": {"shop": "int", "region": "text", "rent": "decimal", "area": "extreme double"},
    "sales": {"sale": "int", "shop": "int", "item": "int", "amount": "decimal", "weight": "double", "tags": "list"},
    "items": {"item": "int", "kind": "text", "price": "double", "mass": "extreme double"},
    "readings": {"shop": "int", "tick": "int", "level": "int", "flux": "extreme float"},
}
TYPES = {"int": "INTEGER", "text": "VARCHAR", "decimal": "DECIMAL(9, 2)", "double": "DOUBLE", "list": "INTEGER[]"}
TYPES |= {"extreme double": "DOUBLE", "extreme float": "FLOAT"}


def assert_view_is_current(db: Session, view: str, query: str) -> int:
    """The view must have the query's types and, as a bag, its rows. Returns how many there are."""
    stored, computed = db.connection.sql(f"FROM {view}"), db.connection.sql(query)
    assert list(map(str, stored.types)) == list(map(str, computed.types)), query
    rows = stored.fetchall()
    assert_same_rows(rows, computed.fetchall(), query)
    return len(rows)


def assert_same_rows(actual: list[tuple[Any, ...]], expected: list[tuple[Any, ...]], query: str) -> None:
    """As bags, and apart from the rounding of floating numbers."""
    actual, expected = sorted(actual, key=_sort_key), sorted(expected, key=_sort_key)
    same = len(actual) == len(expected) and (all(map(_is_close, actual, expected)) or _pair_off(actual, expected))
    assert same, f"{query}\nview:  {actual[:40]}\nquery: {expected[:40]}"


def _pair_off(actual: list[tuple[Any, ...]], expected: list[tuple[Any, ...]]) -> bool:
    """For rows that sort differently because of their last digits."""
    left = list(expected)
    for row in actual:
        position = next((position for position, other in enumerate(left) if _is_close(row, other)), None)
        if position is None:
            return False
        del left[position]
    return True


def _sort_key(row: tuple[Any, ...]) -> tuple[str, list[float]]:
    floats = [value if math.isfinite(value) else math.inf for value in row if isinstance(value, float)]
    return repr([0.0 if isinstance(value, float) else value for value in row]), [round(value, 7) for value in floats]


def _is_close(a: object, b: object) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return all(map(_is_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-10, abs_tol=1e-12) or (math.isnan(a) and math.isnan(b))
    return a == b


class Changes:
    """Values come from small domains, so that duplicates, NULLs, emptied groups and missing partners are common."""

    def __init__(self, db: Session, seed: int) -> None:
        self.db = db
        self.random = random.Random(seed)
        self.script: list[str] = []

    def run(self, sql: str) -> None:
        self.script.append(sql)
        self.db.run(sql)

    def create_tables(self) -> None:
        for table, columns in TABLES.items():
            options = " WITH (dedup_key = 'shop, tick')" if table == "readings" else ""
            self.run(
                f"CREATE TABLE {table} ({', '.join(f'{c} {TYPES[kind]}' for c, kind in columns.items())}){options}"
            )
            self.insert(table, self.random.choice([0, 5, 8, 12]))

    def value(self, kind: str) -> str:
        number = self.random.randrange(5)
        if self.random.random() < 0.15:
            return "NULL"
        if kind in EXTREME:
            return self.outlier(kind) if self.random.random() < 0.25 else self.value("double")
        return {
            "int": str(number),
            "text": f"'{'abcde'[number]}'",
            "decimal": f"{number * 3 - 4}.{self.random.choice(['00', '10'])}",
            "double": str(self.random.randrange(-4, 12) / 4),
            "list": f"[{', '.join(self.random.choices(['0', '1', '2', 'NULL'], k=number % 3))}]",
        }[kind]

    def outlier(self, kind: str) -> str:
        return f"'{self.random.choice(['', '-'])}{self.random.choice(OUTLIERS[kind])}'::{TYPES[kind]}"

    def insert(self, table: str, count: int | None = None) -> None:
        count = self.random.randint(1, 4) if count is None else count
        rows = [f"({', '.join(map(self.value, TABLES[table].values()))})" for _ in range(count)]
        if rows:
            self.run(f"INSERT INTO {table} VALUES {', '.join(rows + rows[: self.random.randrange(2)])}")

    def some_rows(self, table: str) -> str:
        column, kind = self.random.choice([item for item in TABLES[table].items() if item[1] in ("int", "text")])
        return self.random.choice([f"{column} IS NOT DISTINCT FROM {self.value(kind)}", "rowid % 3 = 1"])

    def delete(self, table: str) -> None:
        self.run(f"DELETE FROM {table} WHERE {self.some_rows(table)}")

    def update(self, table: str) -> None:
        column, kind = self.random.choice(list(TABLES[table].items()))
        self.run(f"UPDATE {table} SET {column} = {self.value(kind)} WHERE {self.some_rows(table)}")

    def disturb(self, table: str) -> None:
        """Outliers come, with or without their opposites, or go, or both."""
        for column, kind in TABLES[table].items():
            if kind not in EXTREME:
                continue
            outlier, is_outlier = self.outlier(kind), f"abs({column}) > 1000"
            copy = (
                f"INSERT INTO {table} SELECT * REPLACE ({{}} AS {column}) FROM {table} WHERE {{}} ORDER BY ALL LIMIT 2"
            )
            changes = [
                copy.format(self.random.choice([outlier, f"unnest([{outlier}, -{outlier}])"]), "true"),
                copy.format(f"-{column}", is_outlier),
                f"UPDATE {table} SET {column} = -{column} WHERE {self.some_rows(table)}",
                f"DELETE FROM {table} WHERE {column} = {self.value('double')}",
                f"UPDATE {table} SET {column} = sign({column}) WHERE {is_outlier}",
                f"DELETE FROM {table} WHERE {is_outlier}",
            ]
            for change in changes:
                if self.random.random() < 0.35:
                    self.run(change)

    def truncate(self, table: str) -> None:
        self.run(f"TRUNCATE {table}")

    def compact(self, table: str) -> None:
        self.run(f"CALL hog_compact('{table}')")

    def step(self) -> None:
        """A few changes: to one table or several, and sometimes inserts alone."""
        kinds: list[Callable[[str], None]] = [self.insert, self.delete, self.update, self.compact, self.truncate]
        kinds.append(self.disturb)
        weights = [1, 0, 0, 0, 0, 0] if self.random.random() < 0.3 else [10, 5, 6, 4, 0.4, 8]
        for change in self.random.choices(kinds, weights, k=self.random.choice([1, 3, 6])):
            change(self.random.choice(list(TABLES)))


@dataclass
class Query:
    sql: str
    columns: dict[str, str]

    def exact(self) -> dict[str, str]:
        return {name: kind for name, kind in self.columns.items() if kind != ROUGH}


Item = tuple[str, str]  # An expression and its kind


class Queries:
    """Each query has an int column, and its result does not depend on the order of rows."""

    def __init__(self, db: Session, seed: int) -> None:
        self.db = db
        self.random = random.Random(seed)
        self.views: list[str] = []
        self._names = 0

    def text(self, depth: int) -> str:
        """A whole query, as a user might type it."""
        return self.typed(self.query(depth).sql)

    def typed(self, sql: str) -> str:
        mixed = spelling.mix_case(self.random, sql) if self.chance(0.6) else sql
        try:
            self.db.run(f"DESCRIBE {mixed}")
        except duckdb.BinderException:
            # DuckDB matches a GROUP BY expression only if its fields and lambda parameters have the same case.
            return sql
        return mixed

    def query(self, depth: int) -> Query:
        if depth <= 0:
            table = self.random.choice(list(TABLES))
            return self.select(list(TABLES[table].items()), f"FROM {table}")
        shapes: dict[Callable[[int], Query], float] = {
            self.filter: 2,
            self.literals: 2,
            self.set_operation: 2,
            self.unnest: 1,
            self.cte: 1,
            self.plain_view: 0.5,
            self.aggregate: 5,
            self.distinct: 1,
            self.top: 1,
            self.join: 5,
            self.subquery: 4,
            self.window: 1.5,
            self.recursion: 0.2,
        }
        return self.random.choices(list(shapes), list(shapes.values()))[0](depth - 1)

    def name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def select(self, items: list[Item], rest: str, distinct: str = "") -> Query:
        named = {self.name("c"): item for item in items}
        listed = ", ".join(f"{sql} AS {name}" for name, (sql, _) in named.items())
        return Query(f"SELECT {distinct}{listed} {rest}", {name: kind for name, (_, kind) in named.items()})

    def pick(self, query: Query, *kinds: str) -> str:
        fitting = [name for name, kind in query.columns.items() if kind in kinds]
        return self.random.choice(fitting or [name for name, kind in query.columns.items() if kind == "int"])

    def some(self, query: Query, exact: bool = False) -> list[Item]:
        columns = list((query.exact() if exact else query.columns).items())
        return [(self.pick(query, "int"), "int"), *self.random.sample(columns, min(len(columns), 3))]

    def spelled(self, query: Query) -> Item:
        """A text that shows the type and the value of an expression with literals or names in it."""
        column, number = self.pick(query, "int", "decimal"), spelling.number(self.random)
        operator, parameter = self.random.choice(["+", "-", "*", "/", "//", "%", "<", "="]), self.name("p")
        expression = self.random.choice(
            [
                spelling.any_literal(self.random),
                spelling.any_literal(self.random),
                f"{column} {operator} {number}",
                f"{number} {operator} {column}",
                f"coalesce({column}, {number})",
                f"struct_pack(Field := {column}, other := {number})",
                f"{{Field: {column}}}.field",
                f"list_transform([{column}], lambda {parameter}: {parameter} {operator} {number})",
                self.random.choice([f"struct_pack({column})", f"[{column} FOR {column} IN [{number}]]"]),
            ]
        )
        return f"typeof({expression}) || coalesce(TRY(to_json({expression})::VARCHAR), '')", "text"

    def key(self, query: Query) -> Item:
        if self.chance(0.07):
            return self.spelled(query)
        column = self.pick(query, "int", "text", *(EXTREME if self.chance(0.3) else ()))
        if query.columns[column] == "int" and self.chance(0.3):
            return self.random.choice([f"{column} % 2", f"coalesce({column}, 1)"]), "int"
        return column, query.columns[column]

    def condition(self, query: Query) -> str:
        a, b = self.pick(query, *NUMBERS, *EXTREME), self.pick(query, "int")
        if self.chance(0.15):
            return f"TRY({b} // {spelling.number(self.random)} >= .5) IS NOT FALSE"
        return self.random.choice([f"{a} > 0", f"{a} IS NOT NULL", f"({a} <= {b} OR {b} IS NULL)", f"{b} IN (0, 1, 3)"])

    def order(self, query: Query) -> str:
        """Rows that tie in it are alike in every exact column."""
        names = self.random.sample(list(query.exact()), len(query.exact()))
        return ", ".join(name + self.random.choice(["", " DESC", " NULLS FIRST"]) for name in names)

    def filter(self, depth: int) -> Query:
        inner = self.query(depth)
        return self.select([*self.some(inner), self.key(inner)], f"FROM ({inner.sql}) WHERE {self.condition(inner)}")

    def literals(self, depth: int) -> Query:
        inner = self.query(depth)
        return self.select([*self.some(inner), *(self.spelled(inner) for _ in range(3))], f"FROM ({inner.sql})")

    def set_operation(self, depth: int) -> Query:
        left, right = self.query(depth), self.query(depth - 1)
        operator = self.random.choice(
            ["UNION ALL"] * 4 + ["UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"]
        )
        a, b = (self.select([(self.pick(q, "int"), "int")] * 2, f"FROM ({q.sql})") for q in (left, right))
        if operator == "UNION ALL":
            a = self.select(
                [(self.pick(left, "int"), "int"), (self.pick(left, "decimal"), "decimal")], f"FROM ({left.sql})"
            )
        return Query(f"({a.sql}) {operator} ({b.sql})", a.columns)

    def unnest(self, depth: int) -> Query:
        inner = self.query(depth)
        lists = [name for name, kind in inner.columns.items() if kind == "list"] or [f"[{self.pick(inner, 'int')}, 2]"]
        if self.chance(0.5):
            return self.select([*self.some(inner), (f"unnest({lists[0]})", "int")], f"FROM ({inner.sql})")
        return self.select([*self.some(inner), ("u.e", "int")], f"FROM ({inner.sql}), unnest({lists[0]}) u(e)")

    def cte(self, depth: int) -> Query:
        inner, name = self.query(depth), self.name("w")
        items = [(f"{side}.{column}", kind) for side in "ab" for column, kind in self.some(inner)[:3]]
        on = f"a.{self.pick(inner, 'int')} = b.{self.pick(inner, 'int')}"
        outer = self.select(items, f"FROM {name} a JOIN {name} b ON {on}")
        return Query(f"WITH {name} AS ({inner.sql}) {outer.sql}", outer.columns)

    def plain_view(self, depth: int) -> Query:
        inner, name = self.query(depth), self.name("plain")
        self.views.append(f"CREATE VIEW {name} AS {self.typed(inner.sql)}")
        self.db.run(self.views[-1])
        return self.select(self.some(inner), f"FROM {name}")

    def extreme_call(self, column: str, kind: str) -> Item:
        """Outliers make the query's own sum depend on the order of rows, so it shows only what they do not decide."""
        outliers, spread = f"count_if(abs({column}) > 1000)", self.random.choice(["var_pop", "stddev"])
        return self.random.choice(
            [
                (f"CASE WHEN {outliers} <= 1 THEN sum({column}) END", ROUGH),
                (f"CASE WHEN {outliers} = 0 THEN avg({column}) END", ROUGH),
                (f"sum(abs({column}))", ROUGH),
                (f"{spread}({column}) FILTER (WHERE abs({column}) < 1e150)", ROUGH),
                (f"{self.random.choice(['min', 'max'])}({column})", kind),
            ]
        )

    def call(self, query: Query, merges: bool) -> Item:
        extreme = self.pick(query, *EXTREME)
        if query.columns[extreme] in EXTREME and self.chance(0.5):
            return self.extreme_call(extreme, query.columns[extreme])
        number, anything = self.pick(query, *NUMBERS), self.pick(query, "int", "text", "decimal")
        calls = [
            ("count(*)", "int"),
            (f"count({anything})", "int"),
            (f"sum({number})", query.columns[number]),
            (f"sum({number})", query.columns[number]),
            (f"avg({number})", ROUGH),
            (f"{self.random.choice(['var_samp', 'var_pop', 'stddev', 'stddev_pop'])}({number})", ROUGH),
            (f"min({anything})", query.columns[anything]),
            (f"max({number})", query.columns[number]),
        ]
        others = [
            (f"count(DISTINCT {anything})", "int"),
            (f"median({number}::DOUBLE)", ROUGH),
            (f"string_agg({anything}::VARCHAR, '' ORDER BY {anything})", "text"),
        ]
        sql, kind = self.random.choice(calls if merges else calls + others * 2)
        return (f"{sql} FILTER (WHERE {self.condition(query)})" if self.chance(0.2) else sql), kind

    def aggregate(self, depth: int) -> Query:
        inner, merges = self.query(depth), self.chance(0.75)
        keys = list(dict.fromkeys(self.key(inner) for _ in range(self.random.choice([0, 1, 1, 2]))))
        calls = [self.call(inner, merges) for _ in range(self.random.randint(1, 3))]
        count = self.random.choice(["count(*) % 5", f"count(*) - count({self.pick(inner, 'int')})"])
        items, listed, rest = [*keys, *calls, (count, "int")], ", ".join(key for key, _ in keys), ""
        if keys and self.chance(0.2):
            rest = f" GROUP BY {self.random.choice(['ROLLUP', 'CUBE', 'GROUPING SETS'])} ({listed})"
            items.append((f"grouping({listed})", "int"))
        elif keys:
            rest = f" GROUP BY {self.random.choice([listed, 'ALL'])}"
        if self.chance(0.25):
            rest += self.random.choice([" HAVING count(*) > 1", f" HAVING sum({self.pick(inner, *NUMBERS)}) > 2"])
        return self.select(items, f"FROM ({inner.sql}){rest}")

    def distinct(self, depth: int) -> Query:
        inner = self.query(depth)
        if self.chance(0.3):
            rest = f"FROM ({inner.sql}) ORDER BY {self.order(inner)}"
            return self.select(self.some(inner, exact=True), rest, f"DISTINCT ON ({self.key(inner)[0]}) ")
        return self.select(self.some(inner, exact=True)[:3], f"FROM ({inner.sql})", "DISTINCT ")

    def top(self, depth: int) -> Query:
        inner = self.query(depth)
        limit = self.random.choice(["LIMIT 1", "LIMIT 4", "LIMIT 3 OFFSET 2"])
        return self.select(self.some(inner, exact=True), f"FROM ({inner.sql}) ORDER BY {self.order(inner)} {limit}")

    def join(self, depth: int) -> Query:
        left, right = self.query(depth), self.query(depth - 1)
        a, b = self.pick(left, "int"), self.pick(right, "int")
        if self.chance(0.15):
            a, b = self.pick(left, *EXTREME), self.pick(right, *EXTREME)
        on = self.random.choice(
            [f"{a} = {b}"] * 3
            + [f"{a} IS NOT DISTINCT FROM {b}", f"{a} = {b} AND {self.condition(right)}", f"{a} < {b} - 1"]
        )
        kind = self.random.choice(["INNER"] * 4 + ["CROSS", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI"])
        items = self.some(left) + ([] if kind in ("SEMI", "ANTI") else self.some(right)[:3])
        rest = f"FROM ({left.sql}) {kind} JOIN ({right.sql})" + ("" if kind == "CROSS" else f" ON {on}")
        if self.chance(0.25):
            third = self.query(0)
            rest += f" JOIN ({third.sql}) ON {self.pick(third, 'int')} = {self.pick(left, 'int')}"
            items += self.some(third)[:2]
        return self.select(items, rest)

    def subquery(self, depth: int) -> Query:
        outer, inner = self.query(depth), self.query(depth - 1)
        a, b, number = self.pick(outer, "int"), self.pick(inner, "int"), self.pick(inner, *NUMBERS)
        rows = f"FROM ({inner.sql})"
        related = f"{rows} WHERE {self.pick(inner, 'int')} = {self.pick(outer, 'int')}"
        either, negated = self.random.choice([rows, related]), self.random.choice(["", "NOT "])
        scalar = f"(SELECT {self.random.choice(['sum', 'max', 'count'])}({number}) {either})"
        test = self.random.choice(
            [
                f"{negated}EXISTS (SELECT 1 {related})",
                f"{a} {negated}IN (SELECT {b} {either})",
                f"{a} >= {self.random.choice(['ANY', 'ALL'])} (SELECT {b} {rows})",
                f"{a} < {scalar}",
                f"{a} <> (SELECT {b} {related} ORDER BY {b} LIMIT 1)",
            ]
        )
        items, start = self.some(outer), f"FROM ({outer.sql})"
        return self.random.choice(
            [
                self.select(items, f"{start} WHERE {test}"),
                self.select(items, f"{start} WHERE {test} {self.random.choice(['AND', 'OR'])} {self.condition(outer)}"),
                self.select([*items, (f"({test})::INTEGER", "int"), (f"{scalar}::DOUBLE", ROUGH)], start),
                self.select([*items, ("l.n", "int")], f"{start}, LATERAL (SELECT {b} AS n {related}) l"),
            ]
        )

    def window(self, depth: int) -> Query:
        inner = self.query(depth)
        partition = f"PARTITION BY {self.key(inner)[0]}" if self.chance(0.85) else ""
        ordered, number = f"OVER ({partition} ORDER BY {self.order(inner)})", self.pick(inner, *NUMBERS)
        calls = [
            (f"row_number() {ordered}", "int"),
            (f"rank() {ordered}", "int"),
            (f"lag({number}) {ordered}", inner.columns[number]),
            (f"sum({number}) {ordered}", inner.columns[number]),
            (f"count(*) OVER (PARTITION BY {self.key(inner)[0]})", "int"),
        ]
        qualify = f" QUALIFY row_number() {ordered} <= 2" if self.chance(0.3) else ""
        return self.select(self.some(inner, exact=True) + self.random.sample(calls, 2), f"FROM ({inner.sql}){qualify}")

    def recursion(self, depth: int) -> Query:
        inner, name = self.query(depth), self.name("r")
        steps = f"SELECT {self.pick(inner, 'int')} FROM ({inner.sql}) UNION SELECT n + 1 FROM {name} WHERE n < 3"
        outer = self.select([("n", "int")], f"FROM {name}")
        return Query(f"WITH RECURSIVE {name}(n) AS ({steps}) {outer.sql}", outer.columns)
