"""A Postgres primary with a streaming standby, which a test can leave behind and promote."""

import contextlib
import signal
from collections.abc import Iterator

from psycopg.conninfo import make_conninfo

from harness.metadata import PostgresMetadata
from harness.servers import LOOPBACK, Home, Postgres, free_port, postgres, program, wait_until


def ask(server: Postgres, sql: str) -> object:
    """The first value of the result, on a connection of its own."""
    with contextlib.closing(PostgresMetadata(server.conninfo)) as connection:
        rows = connection(sql)
    return rows[0][0] if rows else None


class Standby(Postgres):
    """Follows `primary` asynchronously. It has the same databases, password and certificate, on a port of its own."""

    def __init__(self, home: Home, primary: Postgres) -> None:
        self.home, self.port, self.password, self.authority = home, free_port(), primary.password, primary.authority
        self.primary = primary
        self.conninfo = make_conninfo(primary.conninfo, port=self.port)
        options = "-D data --write-recovery-conf --checkpoint=fast --no-sync --no-manifest"
        home.run(program("pg_basebackup"), *options.split(), "-d", primary.conninfo)
        self.start()

    def catch_up(self) -> None:
        """Returns when all that the primary has committed can be read here."""
        position = ask(self.primary, "SELECT pg_current_wal_lsn()")
        wait_until(lambda: ask(self, f"SELECT pg_last_wal_replay_lsn() >= '{position}'"))

    def fall_behind(self) -> None:
        """Catches up, and then stops receiving: later commits are missing here, also after `promote`."""
        self.catch_up()
        ask(self, "ALTER SYSTEM SET primary_conninfo = ''")
        ask(self, "SELECT pg_reload_conf()")
        wait_until(lambda: ask(self, "SELECT current_setting('primary_conninfo') = ''"))
        wait_until(lambda: ask(self, "SELECT count(*) = 0 FROM pg_stat_wal_receiver"))

    def promote(self) -> None:
        """Makes it a primary, on a new timeline. The former primary keeps running unless the test stops it."""
        assert ask(self, "SELECT pg_promote()")


def on_hosts(conninfo: str, *ports: int) -> str:
    """`conninfo` with a list of hosts to try: these loopback ports, in order."""
    return make_conninfo(conninfo, host=",".join(LOOPBACK for _ in ports), port=",".join(map(str, ports)))


@contextlib.contextmanager
def standby_of(primary: Postgres) -> Iterator[Standby]:
    with contextlib.closing(Home()) as home:
        standby = Standby(home, primary)
        try:
            yield standby
        finally:
            standby.stop(signal.SIGQUIT)


@contextlib.contextmanager
def primary_and_standby() -> Iterator[tuple[Postgres, Standby]]:
    with postgres() as primary, standby_of(primary) as standby:
        yield primary, standby
