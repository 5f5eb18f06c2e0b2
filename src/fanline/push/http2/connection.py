"""One client connection: it turns requests into streams, and the end of each stream into an outcome."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import ngh2
from ngh2 import DataReceived, ResponseReceived, StreamClosed

from fanline.push.http2.batch import Batch, Response

if TYPE_CHECKING:
    from fanline.push.http2.http1 import Http1

# Patience is counted in the pool's ticks, not read from a clock, so that a stall of this
# process is never mistaken for the server's silence.
TICKS_PER_TIMEOUT = 15
PING_TICKS = 5

MOST_STREAMS = 2000  # A server may set no limit at all.
MOST_BODY = 16_384
WINDOW = 1 << 24
PIECE = 4096
"""Bytes parsed at a time, so that their events are freed while they are still in the CPU's cache."""
REST_AFTER_REFUSAL = 0.1
CONNECTION_EVENTS = frozenset({ngh2.SettingsReceived, ngh2.GoAwayReceived, ngh2.ConnectionClosed})


@dataclass(slots=True, eq=False)
class Run:
    """Requests of one batch on consecutive streams, so that a request needs no record of its own."""

    batch: Batch
    indexes: list[int]
    first_stream: int
    due: int

    def index(self, stream: int) -> int:
        return self.indexes[(stream - self.first_stream) // 2]


class Connection(asyncio.BufferedProtocol):
    """Calls `changed` whenever it may have more room, or has put requests back in their batch.

    It calls `dismissed` with what a GOAWAY says, if that comes before any answer.

    It reads into `buffer`, which the connections of one loop can share. A plain protocol is given a new
    256 KB for every TLS record, which can be every reply, and glibc may map and unmap each one.
    """

    def __init__(
        self,
        changed: Callable[[], None],
        dismissed: Callable[[bytes], None],
        buffer: memoryview,
        accepted: tuple[int, ...],
        http1: bool,
    ) -> None:
        self.greeted = asyncio.Event()  # The server's SETTINGS have come, or never will.
        self.lost: asyncio.Future[None] | None = None  # From when there is a transport, until it has closed.
        self.answers = 0
        self.limit: int | None = None
        self.retired = False
        self.closed = False
        self.error: Exception | None = None
        self._changed = changed
        self._dismissed = dismissed
        self._buffer = buffer
        self._accepted = tuple((b":status", b"%d" % status) for status in accepted)
        self._http1 = http1
        self._transport: asyncio.Transport | None = None
        self._h2: ngh2.Connection | Http1 = ngh2.Connection(ngh2.Role.CLIENT)
        self._open: dict[int, Run] = {}  # Oldest first.
        self._unanswered: dict[int, Run] = {}
        self._refusals: dict[int, Response] = {}  # Until their bodies are complete.
        self._resting = False
        self._now = 0
        self._heard = 0
        self._pinged: int | None = None

    @property
    def room(self) -> int:
        if self.retired or self._resting or not self.limit:
            return 0
        return max(0, self.limit - len(self._open))

    def submit(self, batch: Batch, indexes: list[int]) -> None:
        """Queue requests until the next `flush`."""
        first = self._h2.next_stream_id
        send_request, send_data = self._h2.send_request, self._h2.send_data
        for headers, body in batch.requests(indexes):
            send_data(send_request(headers), body, end_stream=True)
        run = Run(batch, indexes, first, self._now + TICKS_PER_TIMEOUT)
        streams = dict.fromkeys(range(first, first + 2 * len(indexes), 2), run)
        self._open |= streams
        self._unanswered |= streams
        if first > 1 << 30:  # Stream ids run out at twice this.
            self.retired = True

    def flush(self, received: bytes | memoryview = b"") -> None:
        """Give the engine what was received, write what it has to send, and act on its events."""
        if self.closed or not self._transport:
            return
        broken = False
        try:
            if received:
                self._h2.receive_data(received)
            if (data := self._h2.data_to_send()) and not self._transport.is_closing():
                self._transport.write(data)
        except ngh2.NGH2Error:
            broken = True
        self._handle(self._h2.events())  # Answers that came before a fault still count.
        if broken or (self.retired and not self._unanswered):
            self.close()

    def tick(self) -> None:
        """Give up on overdue requests, and on a server that does not answer a ping."""
        self._now += 1
        if self.closed or self.limit is None:
            return
        if self._pinged is not None and self._now - self._pinged >= PING_TICKS:
            self.close()
            return
        for stream in [stream for stream, run in self._open.items() if run.due < self._now]:
            self._h2.reset_stream(stream)
            self._end(stream)
            self.retired = True
        quiet = self._now - self._heard
        if self._pinged is None and quiet >= (PING_TICKS if self._open else TICKS_PER_TIMEOUT):
            self._h2.ping()
            self._pinged = self._now
        self.flush()

    def retire(self) -> None:
        """Take no more requests, and close once those in flight are answered."""
        self.retired = True
        if not self._unanswered:
            self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = self.retired = True
        self.greeted.set()
        if self._transport:
            if isinstance(self._h2, ngh2.Connection) and not self._transport.is_closing():
                with suppress(ngh2.NGH2Error):  # The session has ended already.
                    self._h2.terminate_connection()
                    self._transport.write(self._h2.data_to_send())
            self._transport.close()
            self._transport = None  # It refers back to this, and a sender seldom collects cycles.
        for stream in list(self._open):
            self._end(stream)
        self._changed()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.lost = asyncio.get_running_loop().create_future()
        is_http2 = transport.get_extra_info("ssl_object").selected_alpn_protocol() == "h2"
        if self.closed or not (is_http2 or self._http1):
            self._transport.abort()
            self._transport = None
        elif is_http2:
            engine = cast(ngh2.Connection, self._h2)
            engine.initiate_connection({ngh2.Setting.ENABLE_PUSH: 0})
            engine.set_local_window_size(WINDOW)
            self.flush()
        else:
            from fanline.push.http2.http1 import Http1  # Late, since few senders ever need it.

            self._h2, self._heard = Http1(), self._now
            self.flush()
            self._changed()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._heard, self._pinged = self._now, None
        received = self._buffer[:nbytes]
        for at in range(0, nbytes, PIECE):
            self.flush(received[at : at + PIECE])
        self._changed()

    def connection_lost(self, exc: Exception | None) -> None:
        self.error, self._transport = exc, None
        self.close()
        if self.lost:
            self.lost.set_result(None)

    def _handle(self, events: list[Any]) -> None:
        """The hot loop: an accepted request passes through it twice, and calls no Python function."""
        open_streams, unanswered, refusals = self._open, self._unanswered, self._refusals
        good = self._accepted
        accepted: list[Run] = []
        unusual = []
        for event in events:
            kind = type(event)
            if kind is ResponseReceived:
                if event.headers[0] in good:
                    if run := unanswered.pop(event.stream_id, None):
                        accepted.append(run)
                elif event.stream_id in unanswered:
                    refusals[event.stream_id] = Response(int(event.headers[0][1]), event.headers)
            elif kind is StreamClosed:
                stream = event.stream_id
                if stream in unanswered:
                    unusual.append(event)
                else:
                    open_streams.pop(stream, None)
            elif kind is DataReceived:
                if refusals and (response := refusals.get(event.stream_id)):
                    response.body = (response.body + event.data)[:MOST_BODY]
            elif kind in CONNECTION_EVENTS:  # Some servers send a window update for every request.
                unusual.append(event)
        self.answers += len(accepted)
        for run, count in Counter(accepted).items():
            run.batch.accept(count)
        for event in unusual:
            self._handle_unusual(event)

    def _handle_unusual(self, event: ngh2.Event) -> None:
        match event:
            case StreamClosed(stream, ngh2.ErrorCode.REFUSED_STREAM):
                self._end(stream, processed=False)
                self._rest()
            case StreamClosed(stream):
                self._end(stream)
            case ngh2.SettingsReceived(settings):
                known = MOST_STREAMS if self.limit is None else self.limit
                self.limit = min(settings.get(ngh2.Setting.MAX_CONCURRENT_STREAMS, known), MOST_STREAMS)
                self.greeted.set()
            case ngh2.GoAwayReceived(last_processed, _, said):
                self.retired = True
                if said and not self.answers:
                    self._dismissed(said)
                for stream in [stream for stream in self._open if stream > last_processed]:
                    self._end(stream, processed=False)
            case ngh2.ConnectionClosed():
                self.close()

    def _end(self, stream: int, *, processed: bool = True) -> None:
        """Free a stream, and give its request an outcome unless it has one."""
        self._open.pop(stream, None)
        if not (run := self._unanswered.pop(stream, None)):
            return
        if response := self._refusals.pop(stream, None):
            self.answers += 1
            run.batch.refuse(run.index(stream), response)
        elif processed:
            run.batch.lose(run.index(stream))
        else:
            run.batch.put_back(run.index(stream))

    def _rest(self) -> None:
        """Stand aside for a moment, so that a refused request goes elsewhere and cannot spin."""
        if not self._resting:
            self._resting = True
            asyncio.get_running_loop().call_later(REST_AFTER_REFUSAL, self._wake)

    def _wake(self) -> None:
        self._resting = False
        self._changed()
