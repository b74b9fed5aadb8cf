"""Servers that a test starts for itself, on loopback. A missing program skips the test."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psycopg
import pytest

from harness.session import CACHE

LOOPBACK = "127.0.0.1"


def program(name: str) -> str:
    """Looks on PATH, where .ci/run installs MinIO, and where distributions keep servers."""
    postgres = sorted([*Path("/usr").glob("lib/postgresql/*/bin"), *Path("/usr").glob("pgsql-*/bin")], reverse=True)
    folders = [os.environ.get("PATH", ""), CACHE / "servers/bin", *postgres, "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders))) or pytest.skip(f"{name} is not installed")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], object]) -> None:
    """Gives up before the test's own timeout, which would end the process without saying what it was waiting for."""
    deadline = time.monotonic() + 100
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition did not come true")
        time.sleep(0.02)


class Home:
    """A folder for a server's files, and the account that runs it.

    Postgres and PgBouncer refuse root, so `nobody` runs them. That account cannot reach a program in root's home
    folder, where the cache may be, so a server that accepts root runs as the caller.
    """

    def __init__(self, *, refuses_root: bool = True) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="hoglake-server-"))
        self.account = pwd.getpwnam("nobody") if refuses_root and os.geteuid() == 0 else None
        if self.account:
            os.chown(self.path, self.account.pw_uid, self.account.pw_gid)

    def close(self) -> None:
        shutil.rmtree(self.path)

    def start(self, command: Sequence[str], variables: Mapping[str, str] = {}) -> subprocess.Popen[bytes]:
        """The process inherits no environment, so no proxy and no one's keys."""
        with (self.path / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.path,
                env={"HOME": str(self.path), "PATH": os.defpath, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self.account.pw_uid if self.account else None,
                group=self.account.pw_gid if self.account else None,
                extra_groups=[] if self.account else None,
            )

    def run(self, *command: str) -> None:
        assert self.start(command).wait() == 0, self.log()

    def log(self) -> str:
        return (self.path / "log").read_text()

    def wait_for(self, process: subprocess.Popen[bytes], is_ready: Callable[[], bool]) -> None:
        wait_until(lambda: process.poll() is not None or is_ready())
        assert process.poll() is None, self.log()


def accepts_logins(conninfo: str) -> bool:
    try:
        psycopg.connect(conninfo).close()
    except psycopg.OperationalError:
        return False
    return True


class Postgres:
    """A server that asks for passwords and offers TLS, for tests that stop it or add roles to it."""

    def __init__(self, home: Home) -> None:
        self.home, self.port, self.password = home, free_port(), secrets.token_hex(12)
        self.conninfo = f"host={LOOPBACK} port={self.port} user=postgres password={self.password} dbname=postgres"
        self.authority = home.path / "ca.crt"
        (home.path / "password").write_text(self.password)
        options = "-D data -U postgres --auth=scram-sha-256 --pwfile=password --no-sync --no-locale -E UTF8"
        home.run(program("initdb"), *options.split())
        request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        for certificate in (
            "-subj /CN=ca -keyout ca.key -out ca.crt",
            "-subj /CN=db -keyout data/server.key -out data/server.crt -CA ca.crt -CAkey ca.key "
            f"-addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=CA:FALSE",
        ):
            home.run(program("openssl"), *f"{request} {certificate}".split())
        self.start()

    def start(self, *settings: str) -> None:
        # Without fsync the log still reaches the kernel before a commit returns, so it outlives the server.
        options = f"-D data -F -l -h {LOOPBACK} -p {self.port} -c unix_socket_directories="
        self._process = self.home.start([program("postgres"), *options.split(), *(f"--{it}" for it in settings)])
        self.home.wait_for(self._process, lambda: accepts_logins(self.conninfo))

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a fast shutdown. SIGQUIT is a crash, which the next start recovers from."""
        self._process.send_signal(how)
        self._process.wait()


@contextlib.contextmanager
def postgres() -> Iterator[Postgres]:
    with contextlib.closing(Home()) as home:
        server = Postgres(home)
        try:
            yield server
        finally:
            server.stop(signal.SIGQUIT)


@contextlib.contextmanager
def pgbouncer(server: Postgres) -> Iterator[int]:
    """Yields the port of a pooler in transaction mode, which takes turns among its server connections."""
    port = free_port()
    with contextlib.closing(Home()) as home:
        (home.path / "users").write_text(f'"postgres" "{server.password}"\n')
        (home.path / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={LOOPBACK} port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 4\n"
            "server_round_robin = 1\nserver_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )
        process = home.start([program("pgbouncer"), "pgbouncer.ini"])
        try:
            home.wait_for(process, lambda: accepts_logins(f"{server.conninfo} port={port}"))
            yield port
        finally:
            process.kill()
            process.wait()
