"""What each worker has to do, now and soon."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from fanline import clock
from fanline._runtime.stages.join_rows import next_timeout
from fanline._runtime.stages.schedules import next_tick
from fanline._runtime.store import Store
from fanline.backends.envelope import Burst
from fanline.backends.ports import Depth, Row
from fanline.backends.tables import pages
from fanline.errors import ConfigError

SOON = 60.0
"""`--until-idle` waits for a delayed message or a join's timeout only if it is due within this long."""
ANNOUNCED_FOR = 3600.0

_NOTICES = "notices"


class Announcement(msgspec.Struct, array_like=True, frozen=True, tag=1):
    """A burst will publish this many messages to a topic."""

    burst: Burst
    topic: str
    count: int
    made: float


class Warming(msgspec.Struct, array_like=True, frozen=True, tag=2):
    worker: str
    instances: int
    until: float


class Backlog(NamedTuple):
    depth: Depth
    next_timeout: float | None = None
    next_tick: float | None = None

    def due_within(self, seconds: float) -> bool:
        """Whether there is work now, or will be by then."""
        depth = self.depth
        times = (depth.next_retry, depth.next_delayed, self.next_timeout, self.next_tick)
        return bool(depth.waiting or depth.in_flight) or any(t and t <= clock.now() + seconds for t in times)

    @property
    def is_idle(self) -> bool:
        """A schedule always has another tick coming, so only one that is due counts."""
        return not (
            self.depth.retrying or self.due_within(0) or self._replace(next_tick=None).due_within(SOON)
        )


async def backlogs(store: Store, limit: int | None = 1000, only: Sequence[str] = ()) -> dict[str, Backlog]:
    """For every declared worker, or for these: a plain worker may have no right to a join's timers."""
    depths = await store.broker.depth(limit, only)
    return {
        name: Backlog(
            depths.get(name, Depth()),
            await next_timeout(store.table, name) if worker.join else None,
            await next_tick(store, worker, worker.schedule) if worker.schedule else None,
        )
        for name, worker in store.workers.items()
        if not only or name in only
    }


async def all_idle(store: Store, workers: Iterable[str]) -> bool:
    """Twice over, since a join's timer can become a message between reading the queues and the timers."""
    names = list(workers)
    readings = [await backlogs(store, limit=1, only=names) for _ in range(2)]
    is_idle = all(reading[name].is_idle for name in names for reading in readings)
    return is_idle and await store.broker.confirm_empty(names)


async def announce(store: Store, burst: Burst | None, topic: str, count: int) -> None:
    """A later announcement for the same burst and topic replaces this one."""
    if not burst:
        raise ConfigError(
            f'"{topic}": only a burst has a size to announce; call it inside `with app.burst(name)`'
        )
    if type(count) is not int or not 0 <= count < 2**53:
        raise ConfigError(f'"{topic}": announce takes a number of messages, and {count!r} is not one')
    now = clock.now()
    value = msgspec.msgpack.encode(Announcement(burst, topic, count, now))
    sort = f"burst/{topic}/{burst.started:f}/{burst.name}"
    await store.table.put([Row(_NOTICES, sort, value, expires=now + ANNOUNCED_FOR)])


async def warm(store: Store, instances: Mapping[str, int], seconds: float) -> None:
    """Keep at least this many instances of these workers. It replaces any earlier request for them."""
    until = clock.now() + seconds
    await store.table.put(
        [
            Row(_NOTICES, f"warm/{name}", msgspec.msgpack.encode(Warming(name, count, until)), expires=until)
            for name, count in instances.items()
        ]
    )


async def notices(store: Store) -> list[Announcement | Warming]:
    """Word of work that has not reached a queue yet."""
    return [_notice(value) async for page in pages(store.table, _NOTICES) for _, value in page]


async def announcements(store: Store, burst: Burst) -> list[Announcement]:
    if not burst.name:
        return []
    return [each for each in await notices(store) if isinstance(each, Announcement) and each.burst == burst]


_notice = msgspec.msgpack.Decoder(Announcement | Warming).decode
