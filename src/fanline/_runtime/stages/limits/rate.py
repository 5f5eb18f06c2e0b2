"""A rate limit that holds across instances.

A slow rate has one row that says when the next message may start. Instances would fight over that row at a fast one,
so there time is cut into slots, and each slot has a counter of its own, to which any number can add at once.
"""

import asyncio
import math
import random
import time

from fanline import clock
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import Work
from fanline._util.tasks import pause
from fanline.backends.envelope import new_id
from fanline.backends.ports import Row
from fanline.backends.tables import update
from fanline.worker import Worker

STEP = 0.05
"""Seconds of the rate that are reserved at a time, which is also the most that can start together."""
FRESH = 0.25
"""An instance that is waiting reads the row this often."""
SKEW = 1.0
"""A row that was written further in the future than this shows that the clock has been set back."""
LONGEST_REST = 5.0
LATE = 0.5
"""A turn is missed after this many seconds, or a quarter of the interval if that is more."""


def rate_limit(store: Store, worker: Worker, stop: asyncio.Event) -> list[Stage]:
    if not worker.rate or worker.rate_by:
        return []
    return [(FastRate if worker.rate * STEP >= 1 else SlowRate)(store, worker.name, worker.rate, stop)]


class _Rate(Stage):
    def __init__(self, store: Store, worker: str, per_second: float, stop: asyncio.Event) -> None:
        self._table, self._partition, self._stop = store.table, f"rate/{worker}", stop
        self._interval, self._step = 1 / per_second, max(1, int(per_second * STEP))
        self._read = self._free = -math.inf

    async def demand(self, room: int, wait: float) -> int:
        """None until a reservation is nearly due: no message waits long under lease, and no turn is missed."""
        if (delay := self._free - STEP - time.monotonic()) <= 0:
            return min(room, self._step)
        await pause(min(delay, wait), unless=self._stop)
        return 0

    async def admit(self, works: list[Work]) -> list[Work]:
        """A store that stalls hands every instance its missed turn at the same moment, so they take new ones.

        They do so once, or a store that is always that slow would let nothing start.
        """
        if await self._await_turns(works) > max(LATE, self._interval / 4):
            await self._await_turns(works)
        return works

    async def _await_turns(self, works: list[Work]) -> float:
        """Reserve them, and return how many seconds late the first starts."""
        raise NotImplementedError


class SlowRate(_Rate):
    async def demand(self, room: int, wait: float) -> int:
        if time.monotonic() > self._read + FRESH:
            await self._reserve(0)
        return await super().demand(room, wait)

    async def _await_turns(self, works: list[Work]) -> float:
        turn = await self._reserve(len(works))
        await pause(turn - time.monotonic(), unless=self._stop)
        return time.monotonic() - turn

    async def _reserve(self, count: int) -> float:
        """Return when this many may start, by the monotonic clock."""
        key = self._partition, "next"

        def change(row: Row | None) -> tuple[Row | None, float]:
            now, self._read = clock.now(), time.monotonic()
            free, *written = map(float, row.value.split()) if row else [now]
            step_back = written[0] - now if written and written[0] > now + SKEW else 0
            start = max(free - step_back, now)
            free = start + count * self._interval
            self._free = self._read + free - now
            changed = Row(*key, b"%f %f" % (free, now), expires=free + 60)
            return changed if count or step_back else None, self._read + start - now

        return await update(self._table, key, change)


class FastRate(_Rate):
    """A slot is half a step long, since the end of one and the start of the next can start together."""

    _era, _slot = "", 0

    async def _await_turns(self, works: list[Work]) -> float:
        starts = await self._reserve(len(works))
        wait = starts[0] - clock.now()
        # Every instance in the line for a slot adds to its counter. One that found a long line stays away a while.
        rest = min(max(wait - 2 * STEP, 0) * random.uniform(2, 4), LONGEST_REST)
        self._free = time.monotonic() + starts[-1] - clock.now() + rest
        if wait > 0:
            await pause(wait, unless=self._stop)
        now = clock.now()
        for work, start in zip(works, starts, strict=True):
            work.wait = 0 if self._stop.is_set() else max(start - now, 0)
        return now - starts[0]

    async def _reserve(self, count: int) -> list[float]:
        """Return when each of this many may start."""
        if time.monotonic() > self._read + SKEW:
            era = await update(self._table, (self._partition, "era"), self._note_the_time)
            self._era, self._slot, self._read = era, self._slot if era == self._era else 0, time.monotonic()
        size = max(1, self._step // 2)
        length = size * self._interval
        slot, starts = max(self._slot, int(clock.now() / length)), list[float]()
        while wanted := count - len(starts):
            key = f"{self._partition}/{self._era}/{size}/{slot}", "taken"
            [taken] = await self._table.add([(key, wanted)], expires=slot * length + 60)
            starts += [slot * length] * min(max(size - (taken - wanted), 0), wanted)
            # Those who found it full before have gone on to the next slots, and are filling them in order.
            slot += max((taken - wanted) // size, int(taken >= size))
        self._slot = slot
        return starts

    def _note_the_time(self, row: Row | None) -> tuple[Row | None, str]:
        """A clock that is set back would come to slots that are already full, so that begins a new era of them."""
        now = clock.now()
        era, written = row.value.decode().split() if row else ("0", "0")
        if float(written) > now + SKEW:
            era = new_id()[:8]
        elif float(written) > now - SKEW:
            return None, era
        return Row(self._partition, "era", f"{era} {now:f}".encode()), era
