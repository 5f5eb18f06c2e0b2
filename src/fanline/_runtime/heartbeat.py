"""Who is running, and how fast: each process keeps a row alive for as long as it is."""

import os
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from fanline import clock
from fanline._runtime.store import Store
from fanline._runtime.work import Discarded, Unstarted, Work
from fanline.backends.envelope import derived_id, new_id
from fanline.backends.ports import Key, Row, Subscription
from fanline.backends.tables import pages
from fanline.errors import Postpone
from fanline.worker import subscriptions_of

SUPERVISOR = "(run)"
CONTROLLER = "(scale)"
FIRST_REPORT = 0.1
"""Reports start this close together, since a new instance's rate is news, and slow to four in a lease."""
MARKS = 4
"""A report covers the time since this many reports ago."""


def _host() -> str:
    """Containers may share a name, so on Linux the boot and the namespace of process ids are part of it."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{socket.gethostname()}@{derived_id(boot, Path('/proc/self/ns/pid').readlink())[:12]}"
    return socket.gethostname()


HOST = _host()
"""Where a process id means what it does here. As at start-up: macOS renames itself when its network changes."""
STARTED_BY = ""
"""In an instance that a supervisor started, that supervisor's id."""

_PARTITION = "instances"


class Gauge(msgspec.Struct, array_like=True, frozen=True, tag=1):
    """What an instance did in the last `span` seconds."""

    span: float = 0.0
    handled: int = 0
    failed: int = 0
    handler_seconds: float = 0.0
    cpu_seconds: float = 0.0
    held: int = 0
    stalled: float = 0.0
    """Seconds for which it has held messages without finishing one."""
    stopping: bool = False
    starved_seconds: float = 0.0
    """Spent ready to run, and waiting for a core."""
    subscriptions: tuple[Subscription, ...] = ()
    """As this process's code declares them: its worker's, or for a supervisor all that it would run."""

    @property
    def cores(self) -> float:
        """What it would have used, with the machine to itself."""
        wanted = min(self.cpu_seconds + self.starved_seconds, max(self.span, self.cpu_seconds))
        return wanted / self.span if self.span > FIRST_REPORT / 2 else 0


class Present(NamedTuple):
    pid: int
    worker: str
    host: str
    gauge: Gauge
    supervisor: str = ""

    @property
    def is_here(self) -> bool:
        return self.host == HOST


class Meter:
    """One process's row for one worker."""

    def __init__(self, worker: str) -> None:
        self._worker = worker
        # Lambda environments that are restored from one snapshot share both a host and a process id.
        self.key = _PARTITION, f"{worker}/{os.getpid()}/{new_id()[:8]}.{STARTED_BY}/{HOST}"
        self._handled = self._failed = 0
        self._seconds = 0.0
        self._marks = deque([self._mark()], maxlen=MARKS)
        self._progressed = time.monotonic()
        self._interval, self._due = FIRST_REPORT, 0.0

    @property
    def due_in(self) -> float:
        return max(self._due - time.monotonic(), 0)

    def wake(self) -> bool:
        """Work has come to an instance that had none. Return whether it had rested so long as to report anew."""
        self._progressed = time.monotonic()
        if has_rested := self._marks[0][1] == self._handled:
            self._marks = deque([self._mark()], maxlen=MARKS)
            self._interval, self._due = FIRST_REPORT, min(self._due, self._progressed + FIRST_REPORT)
        return has_rested

    def count(self, works: Sequence[Work]) -> None:
        ran = [w for w in works if w.error is None or not isinstance(w.error, Unstarted | Discarded)]
        if ran:
            self._handled += len(ran)
            self._failed += sum(
                [work.decision is not None and not isinstance(work.error, Postpone) for work in ran]
            )
            self._seconds += sum([work.seconds for work in ran])
            self._progressed = time.monotonic()

    async def report(self, store: Store, held: int = 0, *, stopping: bool = False) -> None:
        """Does nothing if it is too soon after the last, unless `stopping`."""
        if self.due_in <= 0.01 or stopping:
            await store.table.put([row_of(self.key, self.read(store, held, stopping), store.lease)])

    def read(self, store: Store, held: int, stopping: bool) -> Gauge:
        """It counts as a report."""
        mark, first, now = self._mark(), self._marks[0], time.monotonic()
        span, handled, failed, seconds, cpu, starved = (
            new - old for new, old in zip(mark, first, strict=True)
        )
        stalled = now - self._progressed if held else 0
        worker = store.workers.get(self._worker)
        declared = tuple(worker.subscriptions if worker else subscriptions_of(store.workers))
        gauge = Gauge(
            span, int(handled), int(failed), seconds, cpu, held, stalled, stopping, max(starved, 0), declared
        )
        self._marks.append(mark)
        self._due = now + self._interval
        self._interval = min(self._interval * 1.5, store.lease / 4)
        return gauge

    async def withdraw(self, store: Store) -> None:
        await store.table.delete([self.key])

    def _mark(self) -> tuple[float, ...]:
        return time.monotonic(), self._handled, self._failed, self._seconds, time.process_time(), _starved()


def row_of(key: Key, gauge: Gauge, lease: float) -> Row:
    return Row(*key, msgspec.msgpack.encode(gauge), expires=clock.now() + lease)


async def everyone(store: Store) -> list[Present]:
    """A process of this machine that has died is left out at once, ahead of its row's expiry."""
    found = []
    async for page in pages(store.table, _PARTITION):
        for sort, value in page:
            worker, pid, id, host = sort.split("/", 3)
            if host != HOST or exists(int(pid)):
                found.append(Present(int(pid), worker, host, _gauge(value), id.partition(".")[2]))
    return found


def is_scaled(present: Sequence[Present], queue: str) -> bool:
    return is_worked([each for each in present if each.worker in (SUPERVISOR, CONTROLLER)], queue)


def is_worked(present: Sequence[Present], queue: str) -> bool:
    """Whether it has an instance, or a scaler that would start one, whatever code the asker has loaded."""
    return any(
        each.worker == queue or any(declared.queue == queue for declared in each.gauge.subscriptions)
        for each in present
    )


def exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except OSError:
        return False
    return True


def _starved() -> float:
    """Only Linux tells. The first threads stand for all, to keep this cheap."""
    nanoseconds = 0
    for path in islice(Path("/proc/self/task").glob("*/schedstat"), 32):
        with suppress(OSError):  # The thread has ended.
            nanoseconds += int(path.read_bytes().split()[1])
    return nanoseconds / 1e9


_gauge = msgspec.msgpack.Decoder(Gauge).decode
