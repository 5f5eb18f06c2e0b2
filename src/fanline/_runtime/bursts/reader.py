"""The one reader of the ledger. It adds a burst up as it grows, so watching it reads each entry about once."""

import asyncio
import math
import time
from collections.abc import Mapping

from fanline import clock
from fanline._runtime.bursts.counts import StageCounter, StageCounts
from fanline._runtime.bursts.verdict import keys_stage, members_stage
from fanline._runtime.ledger import Entry, decode_entry
from fanline._runtime.store import Store
from fanline._runtime.work import GATHERED
from fanline.backends.envelope import Burst

OVERLAP = 5.0
"""An entry is stamped before it is stored, so each reading goes back this many seconds."""
RECHECK_AFTER = 15.0
"""Seconds without news before an unfinished burst is read again from its start. Each wait is twice the last."""
FORGET_AFTER = 60.0
"""Seconds without news before a finished burst gives back the memory of its messages' names."""


class BurstReader:
    """Follows one burst. It remembers up to `most_names` messages at each stage, to count each of them once.

    Entries are sorted by their writer's wall clock, so one can land behind what has been read: when this
    machine's clock steps back, which shows against the monotonic clock, or when another machine's is slow,
    which shows as a burst that stays unfinished. Either way the reader starts again. A throttled write lands late
    too, and may show as nothing, so a finished burst is read once more before its names are forgotten.
    """

    def __init__(self, store: Store, burst: Burst, most_names: float = math.inf) -> None:
        self.stages: Mapping[str, StageCounter] = {}
        self._store, self._burst, self._most_names = store, burst, most_names
        self._read_at = 0.0
        self._recent: set[str] = set()
        self._looked = self._heard = time.monotonic()
        self._patience = RECHECK_AFTER
        self._has_forgotten = False
        self._reading = asyncio.Lock()

    @property
    def counts(self) -> dict[str, StageCounts]:
        return {name: stage.counts for name, stage in self.stages.items()}

    async def catch_up(self) -> bool:
        """Return whether anything may have changed."""
        async with self._reading:
            now, looked = clock.now(), time.monotonic()
            has_stepped_back = now - (looked - self._looked) < self._read_at - OVERLAP / 2
            is_stalled = looked - self._heard > self._patience and not self._is_finished
            is_over = looked - self._heard > FORGET_AFTER and self._is_finished and not self._has_forgotten
            # With the names gone, news such as a redrive cannot be matched to its message.
            if has_stepped_back or is_stalled or is_over or (self._has_forgotten and await self._has_news()):
                stages: dict[str, StageCounter] = {}
                recent: set[str] = set()
                await self._read(stages, recent, 0)
                self.stages, self._recent, self._has_forgotten = stages, recent, False
                self._patience *= 2 if is_stalled else 1
                has_news = True
            else:
                self.stages = stages = dict(self.stages)
                has_news = not self._has_forgotten and await self._read(stages, self._recent, self._start)
            self._read_at, self._looked = now, looked
            self._recent = {key for key in self._recent if _stamp(key) >= self._start - 1}
            if has_news:
                self._heard = time.monotonic()
            if is_over and self._is_finished:
                self._has_forgotten = True
                for stage in self.stages.values():
                    stage.forget_names()
            return has_news

    @property
    def _start(self) -> float:
        return max(self._read_at - OVERLAP, 0)

    @property
    def _is_finished(self) -> bool:
        return not any(counts.pending for counts in self.counts.values())

    async def _has_news(self) -> bool:
        entries = self._store.ledger.since(self._burst, self._start)
        return any([key not in self._recent async for key, _ in entries])

    async def _read(self, stages: dict[str, StageCounter], recent: set[str], start: float) -> bool:
        known = len(recent)
        async for key, value in self._store.ledger.since(self._burst, start):
            if key not in recent:
                recent.add(key)
                entry = decode_entry(value)
                if (name := self._stage_of(entry)) not in stages:
                    stages[name] = StageCounter(self._most_names)
                stages[name].add(entry, _stamp(key))
                await asyncio.sleep(0)  # SQLite's reads never yield, and others share the loop.
        return len(recent) > known

    def _stage_of(self, entry: Entry) -> str:
        """A publisher need not know that a queue is a join's, so entries name only the queue."""
        if entry.event in ("opened", "closed"):
            return keys_stage(entry.stage)
        worker = self._store.workers.get(entry.stage)
        is_member = worker and worker.join and entry.topic not in ("", GATHERED)
        return members_stage(entry.stage) if is_member else entry.stage


def _stamp(key: str) -> float:
    return float(key.partition("/")[0])
