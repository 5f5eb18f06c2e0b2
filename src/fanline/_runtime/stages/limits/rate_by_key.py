"""A rate for each key, across instances. A busy key's messages go back to the queue, so they hold up no others.

A key's row says when its next message may start. One whose turn is within a second waits in the instance. The rest
go back with delays that are spaced at the rate, so that each returns about once, just before its turn.
"""

import time
from collections.abc import Sequence
from functools import partial
from threading import Lock

import msgspec

from fanline import clock
from fanline._codec.keys import Selector
from fanline._runtime.stages.limits.keys import MOST_KEYS, by_key
from fanline._runtime.stages.limits.rate import SKEW
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import Unstarted, Work
from fanline._util.tasks import together
from fanline.backends.envelope import derived_id
from fanline.backends.ports import Row
from fanline.backends.priorities import ONE_IN
from fanline.backends.tables import update
from fanline.worker import Worker

LONGEST_HOLD = 1.5
EARLY = 1.0
"""A message comes back this long before its turn. SQS rounds a delay up to a whole second."""
LEEWAY = 0.05
"""A start may follow the last this much too soon, or a quarter of the interval if that is more."""


class Turns(msgspec.Struct, array_like=True, tag=1):
    written: float
    free: float
    """When the key's next message may start."""
    promised: float
    """The turn for the next that has to go back."""
    promised_urgent: float
    """The same for high priority. Those come back sooner and are held longer, so they find the turns still free."""
    urgent_run: int = 0
    """How many in a row have been urgent. After a few they lose their head start, until a normal one has had a turn."""

    def resumed(self, now: float) -> "Turns":
        step_back = self.written - now if self.written > now + SKEW else 0
        # Turns that go unused are promised anew: those that had them may have expired, or the rate has been raised.
        if self.free - step_back < now - LONGEST_HOLD:
            return Turns(now, now, now, now)
        free = max(self.free - step_back, now)
        return Turns(now, free, self.promised - step_back, self.promised_urgent - step_back, self.urgent_run)

    def take(self, interval: float, is_urgent: bool) -> tuple[float, bool]:
        """How long a message waits, and whether that is in the instance."""
        now, head_start = self.written, LONGEST_HOLD if is_urgent and self.urgent_run < ONE_IN - 1 else 0
        if (turn := self.free) <= now + LONGEST_HOLD + head_start:
            self.free, self.urgent_run = turn + interval, self.urgent_run + 1 if is_urgent else 0
            return turn - now, True
        if is_urgent:
            self.promised_urgent = (turn := max(turn, self.promised_urgent)) + interval
        else:
            self.promised = (turn := max(turn, self.promised)) + interval
        return turn - now - EARLY - head_start, False


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Turns).decode


class RateByKey(Stage):
    def __init__(self, store: Store, worker: Worker, selector: Selector, per_second: float) -> None:
        self._table, self._worker, self._selector = store.table, worker, selector
        self._interval = 1 / per_second
        self._next_start: dict[str, float] = {}
        self._starting = Lock()

    async def admit(self, works: list[Work]) -> list[Work]:
        await together(self._space(key, its) for key, its in by_key(works, self._selector).items())
        return [work for work in works if work.error is None]

    async def _space(self, key: str, works: Sequence[Work]) -> None:
        row_key = f"rate/{self._worker.name}/{derived_id(key)}", "next"

        def reserve(row: Row | None) -> tuple[Row, list[tuple[float, bool]]]:
            now = clock.now()
            turns = _decode(row.value).resumed(now) if row else Turns(now, now, now, now)
            waits = [turns.take(self._interval, work.delivery.envelope.is_urgent) for work in works]
            return Row(*row_key, _encode(turns), expires=turns.free + 60), waits

        too_early = None if self._worker.batch else partial(self._start, key)
        for work, (wait, is_held) in zip(works, await update(self._table, row_key, reserve), strict=True):
            if is_held:
                work.wait, work.too_early = wait, too_early
            else:
                work.error = Unstarted(wait, "rate_by")

    def _start(self, key: str) -> float:
        """Messages whose turns have passed while the handlers were busy must not all start together."""
        with self._starting:
            now = time.monotonic()
            if (early := self._next_start.get(key, now) - now) > max(LEEWAY, self._interval / 4):
                return early
            if len(self._next_start) > MOST_KEYS:
                self._next_start.clear()
            self._next_start[key] = now + max(early, 0) + self._interval
            return 0
