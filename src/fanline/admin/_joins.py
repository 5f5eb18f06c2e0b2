"""The keys for which a join is still waiting."""

import asyncio
from collections.abc import AsyncGenerator
from typing import cast

import msgspec
from msgspec import Struct

from fanline._runtime.stages.join_rows import Head, JoinRows, State, Timer, timers_of
from fanline._runtime.store import Store
from fanline._util.tasks import together
from fanline.admin import _paging
from fanline.admin._paging import Page, WhichBurst
from fanline.backends.indexes import IndexedTable
from fanline.errors import UsageError
from fanline.settings import suggestion

MOST_CHECKED = 50
"""Past this many keys their timers are counted, which includes the few that are closing."""
MOST_COUNTED = 1000
"""Where the store cannot count its own rows."""
MOST_MEMBERS_READ = 20_000
"""For one page. Each key has an equal share."""

_timer = msgspec.msgpack.Decoder(Timer).decode


class OpenKey(Struct):
    """A key of a join that is waiting for members."""

    worker: str
    """The join's name."""
    key: str
    """The key, as text."""
    due: float
    """When it times out, in epoch seconds."""
    expected: int
    """How many members it needs."""
    arrived: int
    """How many it has."""
    missing: list[str]
    """The names of the members that have not arrived. It is empty if the join expects a count."""
    members: list[str]
    """The names of those that have arrived, in that order, or their ids if the join has no `member`.

    A page reads 20,000 members in all. A key that has more than its share has neither list: ask for it alone.
    """
    burst: str | None = None
    """The name of its first member's burst."""


async def read(
    store: Store, worker: str | None, search: str, burst: WhichBurst | None, after: str, limit: int
) -> Page[OpenKey]:
    joins = sorted(name for name, each in store.workers.items() if each.join)
    if worker is not None and worker not in joins:
        raise UsageError(f'there is no join "{worker}"{suggestion(worker, joins)}')
    page = await _paging.first_page(_heads(store, [worker] if worker else joins, search, burst, after), limit)
    share = MOST_MEMBERS_READ // max(len(page.items), 1)
    return Page(await together(_describe(store, *each, share) for each in page.items), page.next)


async def count(store: Store, worker: str) -> tuple[int, bool]:
    """And whether counting stopped there."""
    timers = await store.table.range(timers_of(worker), limit=MOST_CHECKED + 1)
    if len(timers) <= MOST_CHECKED:
        return len(await _open(JoinRows(store, worker), [(s, _timer(value)) for s, value in timers])), False
    if store.abilities.indexed:
        return await cast(IndexedTable, store.table).count(timers_of(worker)), False
    counted = len(await store.table.range(timers_of(worker), limit=MOST_COUNTED))
    return counted, counted == MOST_COUNTED


async def _heads(
    store: Store, joins: list[str], search: str, burst: WhichBurst | None, after: str
) -> AsyncGenerator[tuple[str, tuple[str, Head]], None]:
    """Join by join, nearest to its timeout first. A cursor is a join's name and a timer's sort key."""
    first, _, start = after.partition("/")
    for name in (name for name in joins if name >= first):
        rows, since = JoinRows(store, name), start if name == first else ""
        async for lot in _paging.rows(store, timers_of(name), since, _paging.needle(search)):
            timers = [(sort, timer) for sort, value in lot if search in (timer := _timer(value)).key]
            for sort, head in await _open(rows, timers):
                if _paging.is_of(head.opening.burst if head.opening else None, burst):
                    yield f"{name}/{sort}", (name, head)


async def _open(rows: JoinRows, timers: list[tuple[str, Timer]]) -> list[tuple[str, Head]]:
    heads = await rows.heads([timer.key for _, timer in timers])
    return [
        (sort, head)
        for (sort, timer), head in zip(timers, heads, strict=True)
        if head and head.generation == timer.generation and head.state is State.OPEN
    ]


async def _describe(store: Store, worker: str, head: Head, most: int) -> OpenKey:
    rows, members, missing = JoinRows(store, worker), [], []
    if head.expected <= most:
        arrivals = sorted(await rows.members(head), key=lambda member: member.arrived)
        members = list(dict.fromkeys(member.name for member in arrivals))
        arrived, missing = len(members), sorted((await rows.names(head) or set()) - set(members))
        await asyncio.sleep(0)
    else:
        [arrived] = await rows.count([(head, 0)])
    burst = head.opening.burst.name if head.opening and head.opening.burst else None
    return OpenKey(worker, head.key, head.due, head.expected, arrived, missing, members, burst)
