"""A seeded random history of DDL, DML and rollbacks, applied to a lake and to a native database alike."""

import os
import random
from collections.abc import Callable, Collection, Sequence

from harness.session import Result, Session, Twins, assert_same

# Each type's value, as an expression of an integer.
VALUES = {
    "TINYINT": "({} % 100)::TINYINT",
    "INTEGER": "({} * 1000)::INTEGER",
    "BIGINT": "({} * 10000000000)::BIGINT",
    "FLOAT": "({} / 10)::FLOAT",
    "DOUBLE": "({} / 10)::DOUBLE",
    "VARCHAR": "'v' || {} % 5",
    "DATE": "DATE '2024-01-01' + ({} % 3 * 20)::INTEGER",
    "DECIMAL(9,2)": "({} / 4)::DECIMAL(9,2)",
    "INTEGER[]": "range({} % 3)::INTEGER[]",
    "STRUCT(n INTEGER)": "{{n: ({})::INTEGER}}",
}
PROMOTIONS = {"TINYINT": "INTEGER", "INTEGER": "BIGINT", "FLOAT": "DOUBLE"}
DEFAULTS = {"TINYINT": "7", "INTEGER": "7000", "VARCHAR": "'v1'", "DATE": "'2024-01-21'"}
TRANSFORMS = {"INTEGER": "bucket(2, {})", "BIGINT": "bucket(2, {})", "VARCHAR": "{}", "DATE": "month({})"}

Step = Callable[["Workload"], None]


def seeds(default: int) -> range:
    return range(int(os.environ.get("HOGLAKE_TEST_SEEDS", default)))


class Workload:
    """`between` lists steps that may run between transactions and must change no rows, such as maintenance.

    A native database cannot commit every mix of DDL and DML, so it runs each statement by itself, and is rebuilt from
    the committed statements after a rollback.
    """

    def __init__(self, lake: Session, seed: int, between: Sequence[Step] = ()) -> None:
        self.random = random.Random(seed)
        self.twins = Twins(lake, Session.native())
        self.between = between
        # Each table's columns and their types, besides the unique `id` that all have.
        self.tables: dict[str, dict[str, str]] = {}
        self.history: dict[int, dict[str, Result]] = {}
        # Every statement that the lake was given, to replay a failure.
        self.script: list[str] = []
        self._native_script: list[str] = []
        self._counter = 0

    def run(self, transactions: int) -> None:
        try:
            for _ in range(transactions):
                self._transaction()
                if self.between and self.random.random() < 0.4:
                    self.random.choice(self.between)(self)
                    self._record()
        except Exception as error:
            error.add_note("The lake was given:\n" + ";\n".join(self.script))
            raise

    def close(self) -> None:
        self.twins.native.close()

    def on_lake(self, sql: str) -> None:
        self.script.append(sql)
        self.twins.lake.run(sql)

    def check_history(self, reader: Session) -> None:
        """Every recorded snapshot that the lake still keeps must read as the native database did then."""
        kept = set(reader.column("SELECT snapshot_id FROM hog_snapshots('lake')"))
        assert kept & self.history.keys()
        for snapshot in sorted(kept & self.history.keys()):
            for name, expected in self.history[snapshot].items():
                query = f"FROM {name} AT (VERSION => {snapshot})"
                assert_same(reader.text(query), expected, ";\n".join([*self.script, query]))

    def _transaction(self) -> None:
        if self.random.random() < 0.4:
            self._statement()
        else:
            tables, committed = dict(self.tables), len(self._native_script)
            self.on_lake("BEGIN")
            for _ in range(self.random.randint(2, 6)):
                self._statement()
            if self.random.random() < 0.25:
                self.on_lake("ROLLBACK")
                self.tables = tables
                del self._native_script[committed:]
                self.twins.native.close()
                self.twins.native = Session.native()
                for sql in self._native_script:
                    self.twins.native.run(sql)
            else:
                self.on_lake("COMMIT")
        self._record()

    def _record(self) -> None:
        self.twins.both("SHOW TABLES")
        state = {name: self.twins.native.text(f"FROM {name}") for name in self.tables}
        for name, expected in state.items():
            assert_same(self.twins.lake.text(f"FROM {name}"), expected, f"FROM {name}")
            assert self.twins.lake.value(f"SELECT count(*) = count(DISTINCT rowid) FROM {name}")
        self.history[self.twins.lake.head()] = state

    def _statement(self) -> None:
        if not self.tables or (len(self.tables) < 3 and self.random.random() < 0.1):
            self._create(self._unused("t", self.tables))
            return
        weights: dict[Callable[[str], None], int] = {
            self._insert: 12,
            self._delete: 6,
            self._update: 6,
            self._merge: 5,
            self._add_column: 3,
            self._alter_column: 5,
            self._lay_out: 2,
            self._rename: 1,
            self._end: 1,
        }
        name = self.random.choice(sorted(self.tables))
        self.random.choices(list(weights), list(weights.values()))[0](name)
        if name in self.tables:
            self.twins.both(f"FROM {name} WHERE {self._predicate(name)};\nSELECT count(*) FROM {name}")

    def _both(self, sql: str) -> None:
        self.script.append(sql)
        self._native_script.append(sql)
        self.twins.both(sql)

    def _unused(self, prefix: str, taken: Collection[str]) -> str:
        """Few names, so that those of dropped and renamed things come back."""
        return self.random.choice([name for n in range(len(taken) + 2) if (name := f"{prefix}{n}") not in taken])

    def _value(self, sql_type: str, number: str) -> str:
        value = VALUES[sql_type].format(f"({number} + {self.random.randrange(20)})")
        return f"if({number} % 7 = {self.random.randrange(9)}, NULL, {value})"

    def _row(self, name: str, number: str) -> str:
        return ", ".join([number, *(self._value(sql_type, number) for sql_type in self.tables[name].values())])

    def _new_ids(self, overlap: int = 0) -> str:
        start, self._counter = self._counter, self._counter + self.random.randint(1, 15)
        return f"range({max(0, start - overlap)}, {self._counter}) r(n)"

    def _predicate(self, name: str) -> str:
        pivot = self.random.randint(0, self._counter)
        choices = [f"id % 3 = {pivot % 3}", f"id BETWEEN {pivot} AND {pivot + 10}", f"id >= {self._counter - 8}"]
        for column, sql_type in self.tables[name].items():
            operator = self.random.choice(["=", "<", ">=", "<>"])
            choices += [f"{column} IS NULL", f"{column} {operator} {VALUES[sql_type].format(pivot)}"]
        return self.random.choice([" AND ", " OR "]).join(self.random.sample(choices, self.random.randint(1, 2)))

    def _assignment(self, name: str, number: str) -> str:
        column, sql_type = self.random.choice(sorted(self.tables[name].items()))
        return f"{column} = {self._value(sql_type, number)}"

    def _create(self, name: str) -> None:
        columns = {f"c{n}": self.random.choice(list(VALUES)) for n in range(self.random.randint(1, 3))}
        self.tables[name] = columns
        self._both(
            f"CREATE OR REPLACE TABLE {name} (id, {', '.join(columns)}) "
            f"AS SELECT {self._row(name, 'n')} FROM {self._new_ids()}"
        )

    def _insert(self, name: str) -> None:
        if self.random.random() < 0.2:
            self._both(f"INSERT INTO {name} (id) FROM {self._new_ids()}")
        else:
            self._both(f"INSERT INTO {name} SELECT {self._row(name, 'n')} FROM {self._new_ids()}")

    def _delete(self, name: str) -> None:
        self._both(f"DELETE FROM {name} WHERE {self._predicate(name)}{self.random.choice(['', ' RETURNING *'])}")

    def _update(self, name: str) -> None:
        self._both(f"UPDATE {name} SET {self._assignment(name, 'id')} WHERE {self._predicate(name)}")

    def _merge(self, name: str) -> None:
        self._both(
            f"MERGE INTO {name} USING {self._new_ids(overlap=30)} ON id = n "
            f"WHEN MATCHED AND n % 4 = {self.random.randrange(4)} THEN DELETE "
            f"WHEN MATCHED THEN UPDATE SET {self._assignment(name, 'n')} "
            f"WHEN NOT MATCHED THEN INSERT VALUES ({self._row(name, 'n')})"
        )

    def _add_column(self, name: str) -> None:
        columns = self.tables[name]
        column, sql_type = self._unused("c", columns), self.random.choice(list(VALUES))
        default = f" DEFAULT {DEFAULTS[sql_type]}" if sql_type in DEFAULTS and self.random.random() < 0.6 else ""
        self._both(f"ALTER TABLE {name} ADD COLUMN {column} {sql_type}{default}")
        self.tables[name] = columns | {column: sql_type}

    def _alter_column(self, name: str) -> None:
        columns = dict(self.tables[name])
        column = self.random.choice(sorted(columns))
        if columns[column] in PROMOTIONS and self.random.random() < 0.6:
            columns[column] = PROMOTIONS[columns[column]]
            self._both(f"ALTER TABLE {name} ALTER {column} TYPE {columns[column]}")
        elif len(columns) > 1 and self.random.random() < 0.6:
            del columns[column]
            self.on_lake(f"ALTER TABLE {name} RESET PARTITIONED BY")
            self.on_lake(f"ALTER TABLE {name} RESET SORTED BY")
            self._both(f"ALTER TABLE {name} DROP COLUMN {column}")
        else:
            new = self._unused("c", columns)
            columns = {new if old == column else old: sql_type for old, sql_type in columns.items()}
            self._both(f"ALTER TABLE {name} RENAME COLUMN {column} TO {new}")
        self.tables[name] = columns

    def _lay_out(self, name: str) -> None:
        columns = {"id": "BIGINT"} | self.tables[name]
        column = self.random.choice([column for column in columns if columns[column] in TRANSFORMS])
        if self.random.random() < 0.6:
            self.on_lake(f"ALTER TABLE {name} SET PARTITIONED BY ({TRANSFORMS[columns[column]].format(column)})")
        else:
            self.on_lake(f"ALTER TABLE {name} SET SORTED BY ({column} DESC)")

    def _rename(self, name: str) -> None:
        new = self._unused("t", self.tables)
        self._both(f"ALTER TABLE {name} RENAME TO {new}")
        self.tables[new] = self.tables.pop(name)

    def _end(self, name: str) -> None:
        match self.random.randrange(3):
            case 0:
                self._both(f"TRUNCATE {name}")
            case 1:
                self._create(name)
            case _:
                self._both(f"DROP TABLE {name}")
                del self.tables[name]
