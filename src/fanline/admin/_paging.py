"""Lists that come a page at a time, and the search of a partition that is behind most of them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Generic, TypeVar, cast

from msgspec import Struct

from fanline._runtime.store import Store
from fanline._util.tasks import together
from fanline.backends.envelope import Burst
from fanline.backends.indexes import IndexedTable
from fanline.backends.spreading import LOGS, parts
from fanline.errors import ConfigError

T = TypeVar("T")

FIRST_READ, LARGEST_READ = 64, 1000
LONGEST_SEARCH = 1000

WhichBurst = str | tuple[str, float]
"""A name, which several bursts may have had, or a name and when that one started."""


class Page(Struct, Generic[T]):
    """One page of a list."""

    items: list[T]
    """What is on this page."""
    next: str | None
    """Pass it as `after`, with the same filters, for the following page. None on the last."""
    is_partial: bool = False
    """True if the store cannot be searched and only part of it was read, so more may match than these pages hold."""


async def first_page(found: AsyncGenerator[tuple[str, T], None], limit: int) -> Page[T]:
    """Each item comes with the cursor that follows it."""
    items: list[T] = []
    last = None
    async with aclosing(found):
        async for cursor, item in found:
            if len(items) == limit:
                return Page(items, last)
            items.append(item)
            last = cursor
    return Page(items, None)


def needle(search: str) -> bytes:
    if not isinstance(search, str) or len(search) > LONGEST_SEARCH:
        raise ConfigError(f"search should be text of at most {LONGEST_SEARCH:,} characters")
    return search.encode(errors="surrogatepass")


def is_of(burst: Burst | None, wanted: WhichBurst | None) -> bool:
    if wanted is None or burst is None:
        return wanted is None
    return burst.name == wanted if isinstance(wanted, str) else (burst.name, burst.started) == tuple(wanted)


async def rows(
    store: Store, partition: str, after: str = "", containing: bytes = b"", *, reverse: bool = False
) -> AsyncGenerator[list[tuple[str, bytes]], None]:
    """Lots of the rows that come after that sort key, and have these bytes in their value."""
    is_spread = store.abilities.spreads and partition.startswith(LOGS)
    names, size = await parts(store.table, partition) if is_spread else [partition], FIRST_READ

    async def read(name: str) -> list[tuple[str, bytes]]:
        start, end = ("", after or None) if reverse else (after and f"{after}\0", None)
        if containing and store.abilities.indexed:
            return await cast(IndexedTable, store.table).search(name, start, end, size, reverse, containing)
        return await store.table.range(name, start, end, size, reverse)

    while True:
        lot = sorted((row for found in await together(map(read, names)) for row in found), reverse=reverse)
        yield [row for row in lot[:size] if containing in row[1]]
        if len(lot) < size:
            return
        after, size = lot[size - 1][0], min(4 * size, LARGEST_READ)
        await asyncio.sleep(0)  # SQLite's reads never yield, and others share the loop.
