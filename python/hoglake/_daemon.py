"""`hoglake maintain --every`: passes of `hog_maintain` until a signal says to stop."""

import json
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from queue import SimpleQueue
from typing import TYPE_CHECKING

import duckdb

from hoglake._task import Task

if TYPE_CHECKING:
    from hoglake._metrics import Metrics

# How long a stop waits for a pass that is stuck on a lock or the network. Maintenance may be killed at any point.
STOP_TIMEOUT = 5.0
PASS = "SELECT task, items, more, elapsed_ms, error FROM hog_maintain('lake')"
# Without a retention period no pass expires anything, so a consumer that holds back expiry blocks nothing.
HOLD = """
    SELECT floor_held_by, floor_held_snapshots, round(epoch(floor_held_for)) FROM hog_status('lake')
    WHERE floor_held_by IS NOT NULL AND retention IS NOT NULL
"""


class StopSignal:
    """Catches SIGTERM and SIGINT from the moment it is made."""

    def __init__(self) -> None:
        # Of the standard library's ways to wake a thread, only this one is safe inside a signal handler.
        self.causes: SimpleQueue[signal.Signals | None] = SimpleQueue()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda caught, _: self.causes.put(signal.Signals(caught)))


@dataclass
class Log:
    as_json: bool

    def write(self, level: str, event: str, **fields: object) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        if self.as_json:
            line = json.dumps({"time": now, "level": level, "event": event, **fields})
        else:
            line = " ".join([now, level.upper(), event, *(f"{key}={json.dumps(it)}" for key, it in fields.items())])
        sys.stderr.write(line + "\n")


class Maintainer(threading.Thread):
    """Runs the passes, which leaves the main thread free to take signals."""

    def __init__(
        self, con: duckdb.DuckDBPyConnection, pause: float, log: Log, metrics: "Metrics | None", stop: StopSignal
    ) -> None:
        super().__init__(name="hoglake-maintain", daemon=True)
        self.con, self.pause, self.log, self.metrics, self.stop = con, pause, log, metrics, stop
        self.stopping = threading.Event()

    def run(self) -> None:
        try:
            while not self.stopping.is_set():
                if not self.run_pass():
                    self.stopping.wait(self.pause)
        except duckdb.Error as error:
            self.log.write("error", "fatal", error=str(error))
        finally:
            self.stop.causes.put(None)

    def run_pass(self) -> bool:
        """Returns whether the next should follow at once."""
        started = time.monotonic()
        tasks: list[Task] = []
        try:
            tasks = [Task(*row) for row in self.con.execute(PASS).fetchall()]
            ok = all(task.error is None for task in tasks)
            if self.metrics:
                self.metrics.sample(self.con)
            for consumer, snapshots, seconds in self.con.execute(HOLD).fetchall():
                self.log.write("warning", "floor_held", by=consumer, snapshots=snapshots, seconds=seconds)
        except (duckdb.FatalException, duckdb.InternalException):
            raise  # DuckDB refuses all further statements, so only a restart helps.
        except duckdb.Error as error:
            if self.stopping.is_set():
                return False
            ok = False
            self.log.write("error", "pass_failed", error=str(error))
        if self.metrics:
            self.metrics.count(tasks, ok)
        for task in tasks:
            if task.error is not None:
                self.log.write("error", "task_failed", task=task.name, error=task.error)
        # A task that fails without getting anything done would otherwise be retried in a tight loop.
        more = any(task.more and (task.items or task.error is None) for task in tasks)
        if tasks:
            done = {task.name: task.items for task in tasks if task.items}
            elapsed_ms = round((time.monotonic() - started) * 1000)
            self.log.write("info", "pass", status="ok" if ok else "failed", elapsed_ms=elapsed_ms, more=more, **done)
        return more

    def finish(self) -> bool:
        """Interrupts the pass, and returns whether the thread has ended."""
        self.stopping.set()
        deadline = time.monotonic() + STOP_TIMEOUT
        while self.is_alive() and time.monotonic() < deadline:
            # Repeated, because an interrupt that comes between two statements is lost.
            self.con.interrupt()
            self.join(0.05)
        return not self.is_alive()


def serve(con: duckdb.DuckDBPyConnection, stop: StopSignal, pause: float, port: int | None, as_json: bool) -> bool:
    """Returns true after a signal, and false if maintenance cannot go on."""
    log = Log(as_json)
    metrics = None
    if port is not None:
        from hoglake._metrics import Metrics  # Its imports would slow every other command.

        metrics = Metrics(port)
    log.write("info", "started", every_seconds=pause, **({"metrics": metrics.url} if metrics else {}))
    maintainer = Maintainer(con, pause, log, metrics, stop)
    maintainer.start()
    cause = stop.causes.get()
    if cause is None:
        return False
    ended = maintainer.finish()
    log.write("info", "stopped", signal=cause.name, abandoned_pass=not ended)
    if not ended:
        sys.stderr.flush()
        os._exit(0)  # Closing the connection would wait for the pass.
    return True
