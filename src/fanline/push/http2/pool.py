"""The connections to one server: opened as demand needs, and shared fairly between batches."""

import asyncio
import heapq
import math
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from fanline import clock
from fanline.push.http2.batch import Batch
from fanline.push.http2.connection import TICKS_PER_TIMEOUT, Connection
from fanline.push.http2.proxy import Proxy

TURN = 100  # The most requests that one share sends before the next has its turn.
WRITE = 100  # The most requests in one write. The buffers of a larger one are mapped afresh each time.
GROWTH = 9  # The most connections being opened for each that is open.
PAUSE_AFTER_FAILURE = 0.25
GOODBYE = 1.0  # Seconds to wait for a server's half of closing TLS. It may be gone.
READ_SIZE = 256 * 1024  # As much as the loop takes from a socket at once.
LONGEST_PUMP = 0.05  # Seconds. Requests can be costly to make, and the loop has other work.


class Origin(NamedTuple):
    """A server to connect to."""

    host: str
    port: int
    tls: ssl.SSLContext  # It must offer "h2" by ALPN.
    accepted: tuple[int, ...] = (200,)  # The statuses that mean success, the commonest first.
    http1: bool = False  # Whether HTTP/1.1 will do, if the server does not choose HTTP/2.

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == 443 else f"{host}:{self.port}"


@dataclass(slots=True)
class Share:
    """Batches that take their turns on the connections as one."""

    batches: list[Batch] = field(default_factory=list)
    sent: int = 0  # Its place in the order of turns: the lowest goes next.

    def next_batch(self) -> Batch | None:
        for batch in self.batches:
            if batch.waiting:
                return batch
        return None


Line = list[tuple[int, int, Share]]
"""A heap of shares, by their places and then their ages."""


class Pool:
    """`streams` is how many a connection is expected to allow; the server's SETTINGS decide.

    `dismissal` reads the GOAWAY of a connection that got no answer. If it returns an error, every batch ends with that.
    """

    def __init__(
        self,
        origin: Origin,
        *,
        connections: int,
        streams: int,
        timeout: float,
        dismissal: Callable[[bytes], OSError | None] = lambda said: None,
    ) -> None:
        self._dismissal = dismissal
        self._proxy = Proxy.to(origin.authority)
        self._closing: set[asyncio.Future[None]] = set()
        self._origin = origin
        self._most = connections
        self._streams = streams
        self._timeout = timeout
        self._buffer = memoryview(bytearray(READ_SIZE))
        self._connections: list[Connection] = []
        self._dialling: set[asyncio.Task[None]] = set()
        self._shares: dict[str, Share] = {}
        self._level = 0  # The place of the share that had the last turn.
        self._closed = False
        self._pump_is_due = False
        self._ticker: asyncio.TimerHandle | None = None
        self._pause: asyncio.TimerHandle | None = None
        self._past_answers = 0  # Those of connections that have closed.
        self._answers_at_tick = 0
        self._fruitless_ticks = 0

    async def send(self, batch: Batch) -> None:
        """Return once every request has an outcome. Network trouble is an outcome, not an exception."""
        if self._closed:
            batch.stop()
            return
        if not self._shares:
            self._fruitless_ticks = 0  # Patience that earlier batches used up is not held against this one.
        share = self._shares.setdefault(batch.share, Share())
        share.batches.append(batch)
        self._ticker = self._ticker or self._next_tick()
        self._pump_soon()
        try:
            await batch.done.wait()
        finally:
            batch.stop()
            share.batches.remove(batch)
            if not share.batches:
                del self._shares[batch.share]

    def reconnect(self) -> None:
        """Send whatever comes next on new connections."""
        for connection in self._connections:
            if connection.limit is not None:
                connection.retire()
        self._pump_soon()

    def recall(self, error: OSError | None = None) -> None:
        """Stop every batch. What is in flight still gets its outcome."""
        for batch in self._batches():
            batch.stop(error)

    async def close(self) -> None:
        """For good: a batch that comes later is left unsent."""
        self._closed = True
        self.recall()
        for connection in self._connections:
            connection.close()
        for pending in (self._ticker, self._pause, *self._dialling):
            if pending:
                pending.cancel()
        self._ticker = self._pause = None
        closing = {*self._dialling, *self._closing, *(each.lost for each in self._connections if each.lost)}
        if closing:
            await asyncio.wait(closing, timeout=2 * GOODBYE)

    @property
    def answers(self) -> int:
        """How many requests the server has accepted or refused."""
        return self._past_answers + sum(connection.answers for connection in self._connections)

    def _batches(self) -> list[Batch]:
        return [batch for share in self._shares.values() for batch in share.batches]

    def _pump_soon(self) -> None:
        # Once per turn of the loop, so that everything read in that turn is answered by few, large writes.
        if not self._pump_is_due:
            self._pump_is_due = True
            asyncio.get_running_loop().call_soon(self._pump)

    def _pump(self) -> None:
        self._pump_is_due = False
        began, is_busy = time.monotonic(), False
        line, waiting = self._line_up()
        for connection in self._connections:
            while line and connection.room and not is_busy:
                waiting -= self._fill(connection, line)
                is_busy = time.monotonic() - began > LONGEST_PUMP
        for connection in [connection for connection in self._connections if connection.closed]:
            self._forget(connection, wanted=waiting > 0)
        if is_busy:
            self._pump_soon()
        elif waiting > 0 and not self._pause:
            self._grow(waiting)

    def _line_up(self) -> tuple[Line, int]:
        """Stop what has expired. Return the shares that have requests waiting, and how many those are."""
        now, line, waiting = clock.now(), [], 0
        for age, share in enumerate(self._shares.values()):
            before = waiting
            for batch in share.batches:
                if batch.waiting:
                    if batch.expires <= now:
                        batch.stop()
                    waiting += len(batch.waiting)
            if waiting > before:
                line.append((share.sent, age, share))
        heapq.heapify(line)
        return line, waiting

    def _fill(self, connection: Connection, line: Line) -> int:
        """Turns go by requests sent, not in rotation, where one share could always get the scraps of room."""
        room = left = min(connection.room, WRITE)
        while left and line:
            _, age, share = heapq.heappop(line)
            if batch := share.next_batch():
                indexes = batch.take(min(left, TURN))
                # A share saves up no claim for the time when it had nothing to send.
                self._level = max(self._level, share.sent)
                share.sent = self._level + len(indexes)
                heapq.heappush(line, (share.sent, age, share))
                connection.submit(batch, indexes)
                left -= len(indexes)
        connection.flush()
        return room - left

    def _grow(self, waiting: int) -> None:
        live = [connection for connection in self._connections if not connection.retired]
        if any(connection.limit is not None for connection in live):
            # APNs allows one stream until its first answer, so such a connection has room still to come.
            coming = sum(c.limit is None or (c.limit == 1 and not c.answers) for c in live)
            # In steps, since a handshake costs as much as many requests, and the CPU may be full already.
            step = min(math.ceil(waiting / self._streams), GROWTH * max(len(live) - coming, 1))
            wanted = min(step - coming, self._most - len(live))
        else:
            wanted = 1 - len(live)  # One attempt is enough to learn that a server is down.
        for _ in range(wanted):
            connection = Connection(
                self._pump_soon, self._dismissed, self._buffer, self._origin.accepted, self._origin.http1
            )
            self._connections.append(connection)
            task = asyncio.create_task(self._dial(connection))
            self._dialling.add(task)
            task.add_done_callback(self._dialling.discard)

    async def _dial(self, connection: Connection) -> None:
        host, port, tls, *_ = self._origin
        connect = partial(
            asyncio.get_running_loop().create_connection,
            lambda: connection,
            ssl=tls,
            server_hostname=host,
            ssl_shutdown_timeout=GOODBYE,
        )
        try:
            async with asyncio.timeout(self._timeout):
                if self._proxy:
                    await connect(sock=await asyncio.to_thread(self._proxy.tunnel, host, port, self._timeout))
                else:
                    await connect(host, port)
                await connection.greeted.wait()
            if connection.limit is None:
                # In TLS 1.3, a client learns only after its handshake that its certificate is refused.
                refused = connection.error if isinstance(connection.error, ssl.SSLError) else None
                raise refused or ConnectionError("the server did not start HTTP/2")
        except OSError as error:
            connection.close()
            if all(other.retired for other in self._connections):
                self.recall(error)

    def _forget(self, connection: Connection, *, wanted: bool) -> None:
        self._connections.remove(connection)
        self._past_answers += connection.answers
        if connection.lost:
            self._closing.add(connection.lost)
            connection.lost.add_done_callback(self._closing.discard)
        if wanted and not connection.answers and not self._pause:
            self._pause = asyncio.get_running_loop().call_later(PAUSE_AFTER_FAILURE, self._resume)

    def _dismissed(self, said: bytes) -> None:
        if error := self._dismissal(said):
            for batch in self._batches():
                batch.error = error  # Also where nothing is left to send.
            self.recall(error)

    def _resume(self) -> None:
        self._pause = None
        self._pump_soon()

    def _next_tick(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._timeout / TICKS_PER_TIMEOUT, self._tick)

    def _tick(self) -> None:
        self._ticker = self._next_tick() if self._connections or self._shares else None
        answers = self.answers
        fruitless = self._shares and answers == self._answers_at_tick
        self._fruitless_ticks = self._fruitless_ticks + 1 if fruitless else 0
        self._answers_at_tick = answers
        # This bounds every wait that has no deadline of its own: a limit of zero, endless refusals.
        if self._fruitless_ticks > TICKS_PER_TIMEOUT:
            self._fruitless_ticks = 0
            self.recall(TimeoutError("the server answers nothing"))
        for connection in self._connections:
            connection.tick()
        self._pump_soon()
