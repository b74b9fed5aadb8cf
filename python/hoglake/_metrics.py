"""The daemon's Prometheus metrics."""

from collections.abc import Sequence

import duckdb
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, start_http_server

from hoglake._task import Task

ADDRESS = "127.0.0.1"
# Each gauge's name after `hoglake_`, its expression over `hog_status`, and its help.
GAUGES = [
    ("snapshot_id", "snapshot_id", "The newest snapshot"),
    ("earliest_snapshot_id", "earliest_snapshot_id", "The earliest snapshot that can be read"),
    ("live_files", "live_files", "Data files of all tables"),
    ("live_bytes", "live_bytes", "The size of those files"),
    ("live_rows", "live_rows", "Rows of all tables"),
    ("delete_files", "delete_files", "Deletion vectors"),
    ("small_files", "small_files", "Files under their target size"),
    ("mergeable_files", "mergeable_files", "Small files that compaction could merge"),
    ("pending_files", "pending_files", "Files that wait for their statistics"),
    ("failed_files", "failed_files", "Files whose statistics could not be read"),
    ("queued_removals", "queued_removals", "Files that wait for cleanup"),
    (
        "oldest_removal_age_seconds",
        "coalesce(epoch(now()) - epoch(oldest_queued_at), 0)",
        "How long the oldest queued file has waited",
    ),
]
# The same for the gauges whose label `consumer` says who holds the floor. It is empty if nobody does.
HOLD_GAUGES = [
    ("floor_held_snapshots", "floor_held_snapshots", "Snapshots that a consumer or a view keeps from expiring"),
    ("floor_held_seconds", "epoch(floor_held_for)", "How long the earliest of those has been due to expire"),
]


class Metrics:
    def __init__(self, port: int) -> None:
        """Starts serving. A scrape reads only memory: the values are those of the last pass."""
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, label: str) -> Counter:
            return Counter(f"hoglake_maintenance_{name}", about, [label], registry=registry)

        self.passes = counter("passes", "Passes, by whether every task succeeded", "status")
        self.items = counter("task_items", "Items that each task processed", "task")
        self.failures = counter("task_failures", "Passes in which the task failed", "task")
        self.seconds = counter("task_seconds", "Time spent in each task", "task")
        self.last_success = Gauge(
            "hoglake_maintenance_last_success_timestamp_seconds", "When a pass last had no failure", registry=registry
        )
        self.gauges = [Gauge(f"hoglake_{name}", about, registry=registry) for name, _, about in GAUGES]
        for gauge in self.gauges:
            gauge.set(float("nan"))  # Until the first pass, a zero would claim that the lake is empty.
        self.hold_gauges = [
            Gauge(f"hoglake_{name}", about, ["consumer"], registry=registry) for name, _, about in HOLD_GAUGES
        ]
        self.holder: str | None = None
        for status in ("ok", "failed"):
            self.passes.labels(status)
        try:
            server, _ = start_http_server(port, ADDRESS, registry)
        except OSError as cause:
            raise OSError(f"cannot serve metrics on {ADDRESS}:{port}: {cause.strerror}; choose another port") from cause
        self.url = f"http://{ADDRESS}:{server.server_port}/metrics"

    def sample(self, con: duckdb.DuckDBPyConnection) -> None:
        columns = ", ".join(sql for _, sql, _ in GAUGES + HOLD_GAUGES)
        ((holder, *values),) = con.execute(
            f"SELECT coalesce(floor_held_by, ''), {columns} FROM hog_status('lake')"
        ).fetchall()
        for gauge, value in zip([*self.gauges, *(it.labels(holder) for it in self.hold_gauges)], values, strict=True):
            gauge.set(value)
        if self.holder not in (None, holder):
            for gauge in self.hold_gauges:
                gauge.remove(self.holder)
        self.holder = holder

    def count(self, tasks: Sequence[Task], ok: bool) -> None:
        for task in tasks:
            self.items.labels(task.name).inc(task.items)
            self.failures.labels(task.name).inc(task.error is not None)
            self.seconds.labels(task.name).inc(task.elapsed_ms / 1000)
        if ok:
            self.last_success.set_to_current_time()
        self.passes.labels("ok" if ok else "failed").inc()
