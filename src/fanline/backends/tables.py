"""Reading a long range and changing a row, on any backend's Table."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from fanline.backends.envelope import new_id
from fanline.backends.ports import Key, Row, Table

T = TypeVar("T")

LONGEST_PAUSE = 1.0
"""Before `update` starts over."""


async def pages(
    table: Table, partition: str, start: str = "", end: str | None = None, size: int = 1000
) -> AsyncIterator[list[tuple[str, bytes]]]:
    """A whole range, page by page."""
    while page := await table.range(partition, start, end, size):
        yield page
        if len(page) < size:
            return
        start = page[-1][0] + "\0"


Change = Callable[[Row | None], tuple[Row | None, T]]
"""From the stored row to the row to write, or None to write nothing, and a result. It may be called again."""


async def update(table: Table, key: Key, change: Change[T]) -> T:
    """Read, change and write one row, starting over if somebody else wrote meanwhile.

    It pauses first, for a random time that doubles with each loss, so that rivals come to take turns.
    """
    spread = 1
    while True:
        began = time.monotonic()
        [stored] = await table.get([key])
        changed, result = change(stored)
        if not changed:
            return result
        if all(
            await table.put_if([(changed._replace(version=new_id()), stored.version if stored else None)])
        ):
            return result
        spread = min(2 * spread, 1024)
        await asyncio.sleep(random.uniform(0, min((time.monotonic() - began) * spread, LONGEST_PAUSE)))
