"""FCM's quota and ramp, shared by every alert and sender through one row."""

import math
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fanline import Row, clock
from fanline.durations import seconds
from fanline.push.settings import PushSettings
from fanline.push.topology import alert_table as table
from fanline.push.topology import platform_of

HEADROOM = 0.97
"""Pushes leave in chunks, and a little after they were reserved, so a minute can hold more than its share."""
FLOOR = 0.05
"""The share of the full rate at which a ramp starts."""
SMALL = 0.05
"""An alert is small on a channel if its audience there is at most this share of a minute's quota."""
MOST_AHEAD = 0.02
"""The share of a minute's quota that small alerts may send ahead of their turn. It fits in the headroom."""


class Use(Struct, frozen=True, tag=1):
    """How much of a quota is reserved."""

    free: float = 0.0
    """When the next push may go."""
    level: float = 0.0
    """The share of the full rate that has been reached by then."""
    express: float = 0.0
    """When the next push of a small alert may go."""
    ahead: int = 0
    """How many have gone ahead of their turn."""
    repaid: float = 0.0
    """When those turns, which nobody else takes, will have passed."""


class Quota(NamedTuple):
    """A rate, and the seconds that sending takes to climb to it."""

    per_minute: int
    ramp: float

    @classmethod
    def of(cls, channel: str, settings: PushSettings) -> "Quota | None":
        if platform_of(channel) == "fcm" and settings.fcm_quota:
            return cls(settings.fcm_quota, seconds(settings.fcm_ramp))
        return None

    @property
    def chunk(self) -> int:
        """The most to send at once."""
        return max(self.per_minute // 100, 1)

    def after(self, use: Use, now: float, count: float) -> Use:
        """The rate climbs steadily while it is used, and sinks as fast while it is not."""
        start, work = max(use.free, now), count / (self.per_minute * HEADROOM / 60)
        if not self.ramp:
            return replace(use, free=start + work, level=1.0)
        level = max(use.level - (start - use.free) / self.ramp, FLOOR)
        reached = min(math.sqrt(level**2 + 2 * work / self.ramp), 1.0)
        climbing = (reached - level) * self.ramp
        free = start + climbing + max(work - climbing * (level + reached) / 2, 0)
        return replace(use, free=free, level=reached)

    def is_small(self, audience: int) -> bool:
        return audience <= self.per_minute * SMALL

    def turn(self, use: Use, now: float, count: int, *, is_small: bool) -> tuple[Use, float]:
        """Return the use after reserving `count`, and when they may go.

        Every sender reserves a turn for each big alert, so the line can be many seconds long. A small alert pays for
        a turn at its end like any other, but goes now, at the rate that it would have had alone.
        """
        later, go = self.after(use, now, count), max(use.free, now)
        early, ahead = max(use.express, now), count + (use.ahead if now < use.repaid else 0)
        if not is_small or early >= go or ahead > self.per_minute * MOST_AHEAD:
            return later, go
        level = use.level - (go - early) / self.ramp if self.ramp else 1.0
        express = self.after(Use(early, level), early, count).free
        return replace(later, express=express, ahead=ahead, repaid=later.free), early

    async def reserve(self, channel: str, count: int, audience: int) -> float:
        """Return when this many may be sent, of an alert that has `audience` on the channel."""

        def reserved(stored: Row | None) -> tuple[Row, float]:
            use, go = self.turn(_use(stored), clock.now(), count, is_small=self.is_small(audience))
            return Row(*_key(channel), msgspec.msgpack.encode(use)), go

        return await table.update(_key(channel), reserved)


async def current(channel: str) -> Use:
    """Return how much of the channel's quota is reserved now."""
    [row] = await table.get([_key(channel)])
    return _use(row)


def _use(row: Row | None) -> Use:
    return _decode(row.value) if row else Use()


def _key(channel: str) -> tuple[str, str]:
    return f"quota/{channel}", "use"


_decode = msgspec.msgpack.Decoder(Use).decode
