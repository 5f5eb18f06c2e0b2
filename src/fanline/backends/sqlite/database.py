"""A SQLite file for sync and async callers: durable, with group commit, and patient about other writers.

Statements run on the caller's own thread, even an event loop's. Each takes microseconds, and in a second thread
every row would have to win the interpreter lock back from the handlers.
"""

import asyncio
import logging
import os
import random
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from msgspec import Struct

from fanline.backends.ports import Unavailable
from fanline.backends.sqlite.connection import Connection, Step
from fanline.errors import StoreError

T = TypeVar("T")
log = logging.getLogger("fanline")

PATIENCE = 30.0
"""The seconds to wait for another process's lock."""
LOG_PATIENCE = 5.0
"""The seconds to wait for the log to be free. A backup may read from it for much longer."""


class Aborted(StoreError):
    """A step's own check, or a constraint, undid its transaction."""


_ERRORS = {
    sqlite3.SQLITE_CONSTRAINT: (Aborted, ""),
    sqlite3.SQLITE_BUSY: (Unavailable, "another program has kept it locked; end that program's transaction"),
    sqlite3.SQLITE_FULL: (Unavailable, "free some disk space; nothing that was stored has been lost"),
    sqlite3.SQLITE_IOERR: (Unavailable, "check the disk's free space; nothing that was stored has been lost"),
    sqlite3.SQLITE_READONLY: (StoreError, "check the permissions of the file and its folder"),
    sqlite3.SQLITE_CANTOPEN: (StoreError, "check the permissions of the file and its folder"),
    sqlite3.SQLITE_CORRUPT: (StoreError, "restore it from a backup"),
    sqlite3.SQLITE_NOTADB: (StoreError, "point FANLINE_URL at another folder"),
}


class _Write(Struct, eq=False):
    steps: Sequence[Step]
    outcome: list[Any] | Exception | None = None

    def results(self) -> list[Any]:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome or []


class Database:
    """Each use borrows a connection, so one that interrupts another, as a signal handler may, has its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connections: list[Connection] = []
        self._reset()
        _DATABASES.add(self)

    def _reset(self) -> None:
        while self._connections:
            self._connections.pop().close()
        self._idle: list[Connection] = []
        self._in_use, self._committing = threading.RLock(), threading.RLock()
        self._blocked: deque[_Write] = deque()
        self._awaited: dict[_Write, asyncio.Future[None]] = {}
        self._is_commit_due = False

    def read(self, query: Callable[[Connection], T]) -> T:
        """A reader waits for no writer. It can be held up only for a moment, while the file is being opened."""
        since = time.monotonic()
        while True:
            connection = None
            try:
                connection = self._borrow()
                with self._in_use:
                    return query(connection)
            except sqlite3.Error as error:
                time.sleep(self._pause(error, since))
            finally:
                if connection:
                    self._idle.append(connection)

    def select(self, sql: str, *parameters: object) -> list[Any]:
        return self.read(lambda connection: connection.execute(sql, parameters).fetchall())

    def commit(self, *steps: Step) -> list[Any]:
        """Run the steps in one transaction, and return their results. Threads that wait together share it."""
        _notice_fork()
        self._blocked.append(write := _Write(steps))
        try:
            with self._committing:
                if write.outcome is None:
                    self._commit_blocked()
        finally:
            if write.outcome is None:
                with suppress(ValueError):
                    self._blocked.remove(write)
        return write.results()

    async def write(self, *steps: Step) -> list[Any]:
        """The same without blocking. The writes of one turn of the loop share a transaction."""
        loop = asyncio.get_running_loop()
        future = self._awaited[write := _Write(steps)] = loop.create_future()
        if not self._is_commit_due:
            self._is_commit_due = True
            loop.call_soon(self._commit_awaited)
        await future
        return write.results()

    async def empty_log(self) -> None:
        """Move the write-ahead log into the file, and truncate it. That needs a moment with no reader or writer."""
        give_up = time.monotonic() + LOG_PATIENCE
        while self.select("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
            if time.monotonic() > give_up:
                log.warning("%s is in use, so its log keeps deleted rows until it is written over", self.path)
                return
            await asyncio.sleep(random.uniform(0.002, 0.02))

    def close(self) -> None:
        """The next use opens it again."""
        with suppress(IndexError):  # Another thread may borrow the last one first.
            while self._idle:
                self._discard(self._idle.pop())

    def _commit_blocked(self) -> None:
        group: list[_Write] = []
        try:
            while self._blocked:
                group.append(self._blocked.popleft())
        except IndexError:  # A signal handler that publishes has taken the rest.
            pass
        began = time.monotonic()
        pauses = self._transaction(group)
        try:
            for pause in pauses:
                time.sleep(pause)
        except BaseException:  # This thread is interrupted, so the next one commits the others' writes.
            pauses.close()
            self._blocked.extendleft(write for write in reversed(group) if write.outcome is None)
            raise
        if (took := time.monotonic() - began) > 0.001:
            # On a slow disk, a loop of these would otherwise hold the lock too much for a worker to win it.
            time.sleep(min(took / 20, 0.002))

    def _commit_awaited(self) -> None:
        loop = asyncio.get_running_loop()
        group, self._awaited = (
            {write: future for write, future in self._awaited.items() if not future.done()},
            {},
        )
        pauses = self._transaction(list(group))

        def attempt() -> None:
            if (pause := next(pauses, None)) is not None:
                loop.call_later(pause, attempt)
                return
            for future in group.values():
                if not future.done():
                    future.set_result(None)
            self._is_commit_due = bool(self._awaited)
            if self._awaited:
                loop.call_soon(self._commit_awaited)

        attempt()

    def _transaction(self, group: Sequence[_Write]) -> Generator[float, None, None]:
        """Give each write its outcome. While another process has the lock, yield how long to wait."""
        try:
            values = yield from self._apply([step for write in group for step in write.steps if step.rows])
        except Exception as error:
            if len(group) > 1 and not isinstance(error, Unavailable):  # One's fault must not fail the others.
                for write in group:
                    yield from self._transaction([write])
            else:
                for write in group:
                    write.outcome = error
        else:
            results = iter(values)
            for write in group:
                write.outcome = values and list(
                    islice(results, sum([len(s.rows) for s in write.steps if s.has_results]))
                )

    def _apply(self, steps: Sequence[Step]) -> Generator[float, None, list[Any]]:
        since, connection, staged = time.monotonic(), None, None
        try:
            while steps:
                try:
                    connection = connection or self._borrow()
                    with self._in_use:
                        staged = staged or connection.stage(steps)
                        connection.execute(*staged)
                        results = connection.unstage(steps)
                except (sqlite3.Error, OverflowError, UnicodeError) as error:
                    yield self._pause(error, since)
                else:
                    done, connection = connection, None
                    self._idle.append(done)
                    return results
            return []
        finally:
            if connection:  # With whatever is staged on it.
                self._discard(connection)

    def _pause(self, error: Exception, since: float) -> float:
        """How long to wait before trying again. Raises if that would not help."""
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        waited = time.monotonic() - since
        if code == sqlite3.SQLITE_BUSY and waited < PATIENCE:
            return random.uniform(0.001, 0.003 if waited < 1 else 0.02)
        kind, advice = _ERRORS.get(code, (StoreError, ""))
        raise kind(f"{self.path}: {error}{advice and ': '}{advice}") from error

    def _borrow(self) -> Connection:
        _notice_fork()
        try:
            connection = self._idle.pop()
        except IndexError:
            return self._connect()
        if connection.is_orphaned():  # SQLite would go on committing to a file that nobody can open.
            self._idle.append(connection)
            raise StoreError(
                f"{self.path} was deleted or replaced while this process had it open: restart it"
            )
        return connection

    def _connect(self) -> Connection:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot make the folder {self.path.parent}: {error.strerror}") from error
        is_new = not self.path.exists()
        with self._in_use:
            self._connections.append(connection := Connection(self.path))
        if is_new:  # A program that runs from the wrong folder would otherwise work in private, unnoticed.
            log.warning("created a new store, %s", self.path)
        return connection

    def _discard(self, connection: Connection) -> None:
        with self._in_use:
            self._connections.remove(connection)
            connection.close()


# A child inherits SQLite's belief that it holds its parent's file locks, which would corrupt the store. So no
# fork happens in mid-statement, and a child closes every inherited connection before it opens one of its own.
# It is safer still to inherit none: if the parent has gone, closing one can delete another process's log.
_DATABASES: WeakSet[Database] = WeakSet()
_held_for_fork: list["threading.RLock"] = []
_owner = os.getpid()
_resetting = threading.RLock()


def _notice_fork() -> None:
    """By the process id, since a server that forks from C runs none of Python's hooks."""
    global _owner
    if _owner != os.getpid():
        with _resetting:
            if _owner != os.getpid():
                for database in _DATABASES:
                    database._reset()
                _owner = os.getpid()


def _before_fork() -> None:
    _resetting.acquire()
    _held_for_fork[:] = [database._in_use for database in _DATABASES]
    for lock in _held_for_fork:
        lock.acquire()
    for database in _DATABASES:
        database.close()


def _after_fork() -> None:
    for lock in _held_for_fork:
        lock.release()
    _resetting.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
