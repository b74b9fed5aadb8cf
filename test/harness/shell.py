"""A stock CLI that is given one statement at a time, for tests in which a process dies."""

import contextlib
import os
import re
import resource
import subprocess
from collections.abc import Mapping, Sequence

from harness.packages import cli
from harness.session import CRASH, EXTENSION, literal

DONE = "-- done --"


class FailedError(Exception):
    """The statement gave an ordinary error."""


class DiedError(Exception):
    """The process ended before it answered."""


class Shell:
    def __init__(self, variables: Mapping[str, str] = {}, wrapper: Sequence[str] = ()) -> None:
        self.process = subprocess.Popen(
            [*wrapper, cli(), "-unsigned", "-csv", "-noheader", "-init", os.devnull],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        resource.prlimit(self.process.pid, resource.RLIMIT_CORE, (0, 0))
        self.run(f"SET autoinstall_known_extensions = false; LOAD {literal(EXTENSION)}")

    def run(self, sql: str) -> list[str]:
        """The lines of CSV that `sql` prints. Statements on one line stop at the first that fails."""
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{sql};\n.print {DONE}\n")
            self.process.stdin.flush()
        lines: list[str] = []
        while (line := self.process.stdout.readline()) != f"{DONE}\n":
            if not line:
                raise DiedError(self.process.wait(), lines)
            lines.append(line.rstrip("\n"))
        output = "\n".join(lines)
        assert not CRASH.search(output), output
        if re.search(r"^[A-Z][\w ]* Error:", output, re.MULTILINE):
            raise FailedError(output)
        return lines

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
