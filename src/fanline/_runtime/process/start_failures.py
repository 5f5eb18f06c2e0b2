"""Why a worker's instances could not start. The instance that fails says so, since only it has the error."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress

import msgspec

from fanline import clock
from fanline._runtime import failures
from fanline._runtime.store import Store
from fanline.backends.ports import Row
from fanline.backends.tables import pages
from fanline.errors import StoreError

KEPT = 3 * 86400
NOTE_WITHIN = 1.0
BETWEEN_TRIES = 360.0
"""The longest that a platform is taken to wait before it starts an instance again. Kubernetes waits five minutes."""

_PARTITION = "start-failures"


class StartFailure(msgspec.Struct, array_like=True, tag=1):
    """A worker's latest run of failed starts."""

    error: str
    first: float
    last: float
    mended: float | None = None
    """When an instance next started."""

    def lasts_until(self, now: float) -> float:
        """With no further try, it is not known to have lasted."""
        return min(self.mended or now, self.last + BETWEEN_TRIES)


@asynccontextmanager
async def recording(
    store: Store, workers: Sequence[str], lifespan: AbstractAsyncContextManager[None]
) -> AsyncIterator[None]:
    """Enter the app's start-up hooks, and record whether they raise an error."""
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(lifespan)
        except (Exception, SystemExit) as error:
            with suppress(StoreError):  # The hook's error is the one to show.
                await _note(store, workers, failures.describe(error))
            raise
        noting = asyncio.create_task(_note_start(store, workers))  # The first message does not wait for it.
        try:
            yield
        finally:
            await asyncio.wait([noting], timeout=NOTE_WITHIN)
            noting.cancel()


async def _note_start(store: Store, workers: Sequence[str]) -> None:
    with suppress(StoreError):  # A plain worker needs no table.
        failing = {name: each for name, each in (await _of(store, workers)).items() if not each.mended}
        for each in failing.values():
            each.mended = clock.now()
        await _write(store, failing)


async def read(store: Store) -> dict[str, StartFailure]:
    return {name: _decode(value) async for page in pages(store.table, _PARTITION) for name, value in page}


async def _note(store: Store, workers: Sequence[str], error: str) -> None:
    now, before = clock.now(), await _of(store, workers)
    since = {name: each.first for name, each in before.items() if each.lasts_until(now) >= now}
    await _write(store, {name: StartFailure(error, since.get(name, now), now) for name in workers})


async def _of(store: Store, workers: Sequence[str]) -> dict[str, StartFailure]:
    rows = await store.table.get([(_PARTITION, name) for name in workers])
    return {row.sort: _decode(row.value) for row in rows if row}


async def _write(store: Store, found: dict[str, StartFailure]) -> None:
    expires = clock.now() + KEPT
    if rows := [
        Row(_PARTITION, n, msgspec.msgpack.encode(each), expires=expires) for n, each in found.items()
    ]:
        await store.table.put(rows)


_decode = msgspec.msgpack.Decoder(StartFailure).decode
