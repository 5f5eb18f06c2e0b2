"""An app's way to its store, from any thread or event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from fanline import backends, settings
from fanline._runtime import diversion
from fanline._runtime.hooks import Hooks
from fanline._runtime.store import Store
from fanline._util import portal
from fanline._util.tasks import pause
from fanline.backends.ports import Unavailable
from fanline.worker import Worker

log = logging.getLogger("fanline")

T = TypeVar("T")
Use = Callable[[Store], Awaitable[T]]


class Client:
    """A store belongs to one loop. Fanline's own loops open theirs; everybody else borrows the portal's."""

    def __init__(
        self, app: str, workers: Mapping[str, Worker], existing: Mapping[str, str], url: str | None
    ) -> None:
        self.app, self.workers, self.existing, self.url = app, workers, existing, url
        self.hooks = Hooks()
        self.locate: Callable[[], str] = lambda: settings.load(settings.Settings).url
        """Gives the URL of an app that was made without one."""
        self.scratch: str | None = None
        self._address: str | None = None
        self._stores: dict[asyncio.AbstractEventLoop, Store] = {}

    def call(self, use: Use[T]) -> T:
        return portal.wait(self.acall(use))

    async def acall(self, use: Use[T]) -> T:
        if self.is_foreign(loop := asyncio.get_running_loop()):
            return await asyncio.wrap_future(portal.submit(self.acall(use)))
        store = self._stores.get(loop) or self._stores.setdefault(loop, self._connect())
        await store.subscribe()
        return await use(store)

    def is_foreign(self, running: asyncio.AbstractEventLoop) -> bool:
        """Whether the loop is the program's own, which no call to the store may block."""
        return running not in self._stores and not portal.is_current()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Store]:
        """Give the running loop a store of its own, which `acall` then uses too."""
        loop = asyncio.get_running_loop()
        borrowed = self._stores.get(loop)
        store = self._stores[loop] = borrowed or self._connect()
        try:
            await store.subscribe()
            yield store
        finally:
            if not borrowed:
                await self._close()

    @asynccontextmanager
    async def open_patiently(self, stop: asyncio.Event) -> AsyncIterator[Store | None]:
        """The store, once any outage is over. None if the process was stopped first."""
        async with AsyncExitStack() as stack:
            store, failures = None, 0
            while not store:
                try:
                    store = await stack.enter_async_context(self.open())
                except Unavailable as error:
                    log.warning("waiting for the store: %s", error)
                    await pause(min(failures := failures + 1, 5), unless=stop)
                    if stop.is_set():
                        break
            yield store

    def address(self) -> str:
        """Fixed from its first use until `close`, or a change of folder would split the app's messages."""
        if not self._address:
            url = diversion.apply(backends.absolute(self.url or self.locate()))
            backends.find(url)
            self._address = url
        return self._address

    @property
    def is_scratch(self) -> bool:
        """Whether a folder stands in for its store during a test."""
        return self.address() in (self.scratch, diversion.scratch())

    def close(self) -> None:
        try:
            if self._stores:
                portal.wait(self._close())
        finally:
            self._address = None

    def _connect(self) -> Store:
        return Store(self.address(), self.app, self.workers, self.existing)

    async def _close(self) -> None:
        if store := self._stores.pop(asyncio.get_running_loop(), None):
            await store.close()
