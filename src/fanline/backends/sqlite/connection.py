"""A SQLite connection on which a whole transaction is one call into C.

Between `BEGIN` and `COMMIT`, Python code needs the interpreter lock. A long call into C on another thread, a
greenlet's switch or a signal handler would then stop it with the file locked, and every other process with it.

So a transaction's parameters are first staged in a temporary table, which locks nothing. Then one statement
inserts them into a view, whose triggers hold the real SQL. SQLite takes the write lock, runs it all, commits and
lets go, without once needing Python.
"""

import re
import sqlite3
import time
from collections.abc import Sequence
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fanline.backends.sqlite.schema import migrate

LOOK_EVERY = 0.005
"""Seconds between looks at whether the file is still there. A look at each use would slow `publish` by a tenth."""

_STAGED_AT_ONCE = 25
"""Rows in one statement. sqlite3 takes as long to start a statement as to bind several values."""
_COLUMNS = ["kind", *(f"p{number}" for number in range(1, 9))]
_SET_UP = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;  -- On macOS a plain fsync does not reach the disk.
    PRAGMA journal_size_limit = 67108864;
    PRAGMA cache_size = -16000;
    PRAGMA secure_delete = FAST;
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE staged ({", ".join(_COLUMNS)});
    CREATE TEMP VIEW apply AS SELECT * FROM staged;
    CREATE TEMP TABLE results (value);
    CREATE TEMP TABLE scratch (a, b);
"""


class Step(NamedTuple):
    """Statements with the parameters ?1 to ?8, which run once for each row."""

    sql: str
    rows: Sequence[Sequence[Any]]
    has_results: bool = False
    """Each run inserts one value into the table `results`."""
    wipes: bool = False
    """Zero the pages that it frees, which hold old rows. For messages too, that would multiply what is written."""


_wipes, _has_results = attrgetter("wipes"), attrgetter("has_results")


class Connection(sqlite3.Connection):
    def __init__(self, path: Path) -> None:
        super().__init__(path, timeout=0, isolation_level=None, check_same_thread=False)
        self._inserts: dict[str, str] = {}
        self._next_look = 0.0
        self._wipes = False
        try:
            self.executescript(_SET_UP)
            migrate(self, path)
            self._path, self._inode = path, path.stat().st_ino
        except BaseException:
            self.close()
            raise

    def is_orphaned(self) -> bool:
        """Whether its path no longer leads to the file that it opened."""
        if (now := time.monotonic()) < self._next_look:
            return False
        try:
            is_orphaned = self._path.stat().st_ino != self._inode
        except OSError as error:
            is_orphaned = isinstance(error, FileNotFoundError)
        self._next_look = 0.0 if is_orphaned else now + LOOK_EVERY
        return is_orphaned

    def stage(self, steps: Sequence[Step]) -> tuple[str, Sequence[Any]]:
        """Return the statement that runs the steps as one transaction, and its parameters."""
        if (wipes := any(map(_wipes, steps))) != self._wipes:
            self.execute(f"PRAGMA secure_delete = {'ON' if wipes else 'FAST'}")
            self._wipes = wipes
        if _is_lone(steps):
            return f"INSERT INTO apply {self._insert(steps[0])}", steps[0].rows[0]
        runs = [
            (insert, [row for step in run for row in step.rows])
            for insert, run in groupby(steps, self._insert)
        ]
        self.execute("BEGIN")
        for insert, rows in runs:
            if whole := len(rows) - len(rows) % _STAGED_AT_ONCE:
                more = f", {insert.partition('VALUES ')[2]}" * (_STAGED_AT_ONCE - 1)
                values = chain.from_iterable(rows[:whole])
                lots = zip(*[values] * (_STAGED_AT_ONCE * len(rows[0])), strict=True)
                self.executemany(f"INSERT INTO staged {insert}{more}", lots)
            self.executemany(f"INSERT INTO staged {insert}", rows[whole:])
        self.execute("COMMIT")
        return "INSERT INTO apply SELECT * FROM staged", ()

    def unstage(self, steps: Sequence[Step]) -> list[Any]:
        """Once that statement has run. Return the steps' results, in order."""
        if not _is_lone(steps):
            self.execute("DELETE FROM staged")
        if not any(map(_has_results, steps)):
            return []
        [(results,)] = self.execute("SELECT json_group_array(value) FROM results")
        self.execute("DELETE FROM results")
        return msgspec.json.decode(results, type=list)

    def _insert(self, step: Step) -> str:
        """The end of an INSERT for one of its rows. The first use of its SQL makes the trigger."""
        if known := self._inserts.get(step.sql):
            return known
        kind, count = len(self._inserts), len(step.rows[0])
        body = re.sub(r"\?(\d)", r"new.p\1", step.sql)
        self.execute(
            f"CREATE TEMP TRIGGER step{kind} INSTEAD OF INSERT ON apply WHEN new.kind = {kind} BEGIN {body}; END"
        )
        self._inserts[step.sql] = f"({', '.join(_COLUMNS[: count + 1])}) VALUES ({kind}{', ?' * count})"
        return self._inserts[step.sql]


def _is_lone(steps: Sequence[Step]) -> bool:
    """One row needs no staging."""
    return len(steps) == len(steps[0].rows) == 1
