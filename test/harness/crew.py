"""Processes that work on a lake side by side, for tests that kill them."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from harness.lake import Lake
from harness.servers import wait_until
from harness.shell import DiedError, Shell

Job = Callable[[Shell], object]


class Crew:
    """Each place repeats one job, in a new process whenever the last has died."""

    def __init__(self, lake: Lake) -> None:
        self.lake, self.stop = lake, threading.Event()
        self.running: dict[int, Shell] = {}
        self.workers: list[Future[None]] = []

    def keep_alive(self, place: int, job: Job) -> None:
        while not self.stop.is_set():
            with contextlib.closing(self.lake.shell()) as shell, contextlib.suppress(DiedError):
                self.running[place] = shell
                while not self.stop.is_set():
                    job(shell)

    def kill(self, place: int, counters: Sequence[Callable[[], int]], growth: int, delay: float) -> None:
        """Does so `delay` seconds after each of `counters` has grown by `growth`, or a job has failed."""
        goals = [(counter, counter() + growth) for counter in counters]
        wait_until(
            lambda: (
                (place in self.running and all(counter() >= goal for counter, goal in goals))
                or any(worker.done() for worker in self.workers)
            )
        )
        self.stop.wait(delay)
        if place in self.running:
            self.running.pop(place).process.kill()


@contextlib.contextmanager
def at_work(lake: Lake, jobs: Sequence[Job]) -> Iterator[Crew]:
    """At its end it lets the jobs finish, and raises what one of them has raised."""
    crew = Crew(lake)
    with ThreadPoolExecutor(len(jobs)) as pool:
        crew.workers = [pool.submit(crew.keep_alive, *role) for role in enumerate(jobs)]
        try:
            yield crew
        finally:
            crew.stop.set()
        for worker in crew.workers:
            worker.result()
