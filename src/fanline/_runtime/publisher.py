"""Take a topic's messages to the store by the shortest way."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

from fanline import backends, clock, settings
from fanline._runtime import backlog, tracing
from fanline._runtime.client import Client
from fanline._runtime.ledger import INDEX, Entries
from fanline._util import portal
from fanline.backends.envelope import Burst, Envelope
from fanline.backends.ports import INLINE_LIMIT, BlockingPublisher, Transactional, Write
from fanline.durations import seconds
from fanline.errors import ConfigError
from fanline.worker import subscriptions_of

_Lane = tuple[asyncio.AbstractEventLoop, str, bool]


class _Pool(NamedTuple):
    envelopes: list[Envelope]
    callers: list["asyncio.Future[None]"]


class _Blocking(NamedTuple):
    url: str
    workers: int
    """How many had been declared when it subscribed them."""
    publisher: BlockingPublisher
    entries: Entries


class Publisher:
    def __init__(self, client: Client) -> None:
        self.tracer: Callable[[str], str | None] | None = tracing.traceparent if tracing.IS_ON else None
        self._client = client
        self._pools: dict[_Lane, _Pool] = {}
        self._sending: set[asyncio.Task[None]] = set()
        self._busy: set[_Lane] = set()
        """Ordered lanes with a pool on another thread. The next pool waits, or its thread might commit first."""
        self._opening: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        self._blocking: _Blocking | None = None

    @property
    def is_atomic(self) -> bool:
        return backends.find(self._client.address()).abilities.atomic_publish

    def set_clock(self) -> None:
        """Before the time is first read. It does nothing unless the store has a clock of its own."""
        if not self._blocking and self._needs_clock():
            self._open_blocking()

    async def aset_clock(self) -> None:
        is_opening = self._opening and asyncio.get_running_loop() in self._opening
        if is_opening or (not self._blocking and self._needs_clock()):
            await self._open_together()

    def publish(self, envelopes: Sequence[Envelope], strict: bool, connection: object = None) -> None:
        if connection is not None and self._client.is_scratch:
            self._hold(connection, envelopes, strict)
            return
        transactions = self._client.hooks.transactions
        if connection is not None or not transactions or not transactions.take(envelopes, strict):
            self.send(envelopes, strict, connection)

    async def apublish(self, envelopes: Sequence[Envelope], strict: bool, connection: object = None) -> None:
        if connection is not None and self._client.is_scratch:
            if run_sync := getattr(connection, "run_sync", None):  # SQLAlchemy's way to its sync connection.
                await run_sync(self._hold, envelopes, strict)
            else:
                self._hold(connection, envelopes, strict)
            return
        transactions = self._client.hooks.transactions
        if connection is not None or not transactions or not await transactions.atake(envelopes, strict):
            await self._asend(envelopes, strict, connection)

    def send(self, envelopes: Sequence[Envelope], strict: bool, connection: object = None) -> None:
        """From the caller's own thread if the backend can: crossing to a loop costs as much as a commit."""
        if connection is not None:
            self.write(connection, self._unconfirmed(envelopes, strict))
            return
        if not (blocking := self._open_blocking()):
            portal.wait(self._asend(envelopes, strict))
            return
        with blocking.entries:
            blocking.publisher.publish(envelopes, strict=strict, record=blocking.entries.recorder())

    async def _asend(self, envelopes: Sequence[Envelope], strict: bool, connection: object = None) -> None:
        """Lone messages that a topic is given in one turn of the loop travel together, in one commit or batch."""
        if connection is not None:
            await self.open_aside()
            await self.awrite(connection, self._unconfirmed(envelopes, strict))
            return
        first, loop = envelopes[0], asyncio.get_running_loop()
        # A big body would hold the others up, and somebody else's queue may refuse a whole pool for one message.
        if len(envelopes) > 1 or len(first.body) > INLINE_LIMIT or first.topic in self._client.existing:
            if self._goes_aside(loop):
                await _aside(partial(self.send, envelopes, strict))
            else:
                await self._client.acall(lambda store: store.publish(envelopes, strict))
            return
        if not (pool := self._pools.get(lane := (loop, first.topic, strict))):
            pool = self._pools[lane] = _Pool([], [])
            if lane not in self._busy:
                loop.call_soon(self._send_pool, lane)
        pool.envelopes.append(first)
        pool.callers.append(published := loop.create_future())
        await published

    def require_transactions(self) -> None:
        if not backends.find(url := self._client.address()).abilities.transactions:
            raise ConfigError(
                f"the store {backends.redact(url)} cannot take part in a connection's transaction: "
                "set FANLINE_URL to that connection's PostgreSQL database, or leave the connection out"
            )

    def write(self, connection: object, write: Write) -> None:
        cast(Transactional, self._transactional().publisher).write(connection, write)

    async def awrite(self, connection: object, write: Write) -> None:
        await self.open_aside()
        await cast(Transactional, self._transactional().publisher).awrite(connection, write)

    async def open_aside(self) -> None:
        if not self._blocking:
            self.require_transactions()
            await self._open_together()

    async def announce(self, burst: Burst | None, topic: str, count: int) -> None:
        await self._client.acall(lambda store: backlog.announce(store, burst, topic, count))

    def close(self) -> None:
        blocking, self._blocking = self._blocking, None
        if blocking:
            blocking.publisher.close()

    async def _open_together(self) -> None:
        """A loop's first callers share one opening, and go on in the order in which they came."""
        loop = asyncio.get_running_loop()
        if loop not in self._opening:
            portal.aside(self._open_blocking, lambda error: _answer(self._opening.pop(loop), error))
        self._opening.setdefault(loop, []).append(opened := loop.create_future())
        await opened

    def _send_pool(self, lane: _Lane) -> None:
        """It is sent even if its callers are cancelled."""
        (loop, _, strict), (envelopes, callers) = lane, self._pools.pop(lane)

        def answer(task: "asyncio.Task[None]") -> None:
            self._sending.remove(task)
            _answer(callers, asyncio.CancelledError() if task.cancelled() else task.exception())

        def answer_and_go_on(error: BaseException | None) -> None:
            _answer(callers, error)
            if lane in self._busy:
                self._busy.remove(lane)
                if lane in self._pools:
                    self._send_pool(lane)

        try:
            if self._goes_aside(loop):
                portal.aside(partial(self.send, envelopes, strict), answer_and_go_on)
                if envelopes[0].key is not None:
                    self._busy.add(lane)
                return
        except Exception as error:  # Such as a wrong address, or no more threads.
            _answer(callers, error)
            return
        task = loop.create_task(self._client.acall(lambda store: store.publish(envelopes, strict)))
        self._sending.add(task)
        task.add_done_callback(answer)

    def _goes_aside(self, loop: asyncio.AbstractEventLoop) -> bool:
        """A plain thread is a shorter way from the program's loop to the store than the background loop is."""
        return self._client.is_foreign(loop) and bool(
            self._blocking or backends.find(self._client.address()).abilities.blocking_publish
        )

    def _hold(self, connection: object, envelopes: Sequence[Envelope], strict: bool) -> None:
        self._client.hooks.hold(connection, lambda: self.send(envelopes, strict))

    def _needs_clock(self) -> bool:
        return not clock.is_followed and backends.find(self._client.address()).abilities.own_clock

    def _unconfirmed(self, envelopes: Sequence[Envelope], strict: bool) -> Write:
        return Write(envelopes, strict, self._transactional().entries.unconfirmed().recorder(), INDEX)

    def _transactional(self) -> _Blocking:
        self.require_transactions()
        return cast(_Blocking, self._open_blocking())

    def _open_blocking(self) -> _Blocking | None:
        client, url = self._client, self._client.address()
        if (blocking := self._blocking) and blocking[:2] == (url, len(client.workers)):
            return blocking
        self.close()
        if not (backend := backends.find(url)).abilities.blocking_publish:
            return None
        entries = Entries(seconds(settings.load(settings.Settings).keep))
        blocking = _Blocking(url, len(client.workers), backend.blocking(url, client.app), entries)
        blocking.publisher.ensure(subscriptions_of(client.workers))
        self._blocking = blocking
        return blocking


async def _aside(call: Callable[[], object]) -> None:
    portal.aside(call, partial(_answer, [done := asyncio.get_running_loop().create_future()]))
    await done


def _answer(callers: Sequence["asyncio.Future[None]"], error: BaseException | None) -> None:
    for caller in callers:
        if not caller.done():
            caller.set_exception(error) if error else caller.set_result(None)
