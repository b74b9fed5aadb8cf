"""One row of `hog_maintain`, which the daemon logs and the metrics count."""

from typing import NamedTuple


class Task(NamedTuple):
    name: str
    items: int
    more: bool
    elapsed_ms: float
    error: str | None
