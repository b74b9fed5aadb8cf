"""Runs pickled (sql, parameters) requests on a SQLite file, as a process of its own.

POSIX file locks belong to a process, so a second copy of SQLite beside the extension's would undo its locks.
"""

import pickle
import sqlite3
import sys


def main() -> None:
    database = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=30)
    database.execute("PRAGMA foreign_keys = ON")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        reply: object
        try:
            reply = database.execute(*pickle.load(sys.stdin.buffer)).fetchall()
        except sqlite3.Error as error:
            reply = error
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
