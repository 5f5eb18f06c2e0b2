"""Run an ASGI app under uvicorn, on the running loop, until a signal stops it."""

import asyncio
import errno
import ipaddress
import socket
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fanline._runtime.process.signals import on_signals
from fanline.errors import ConfigError, UsageError
from fanline.web.messages import WHOLE

KEEP_ALIVE = 75
"""Longer than a load balancer's 60 seconds, or it would send on connections that are being closed."""
DRAIN = 20
LONGEST_HEAD = 64 * 1024


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        is_taken = getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES)
        raise (ConfigError if is_taken else UsageError)(
            f"cannot listen on {host}:{port}: {cause}; choose another --host or --port"
        ) from None


def is_loopback(listener: socket.socket) -> bool:
    """Whether only this machine can reach the socket."""
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    """Return the socket's address as a URL."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(app: ASGIApp, listener: socket.socket, started: str) -> None:
    """Print `started`, and return after SIGINT or SIGTERM, once the requests under way are answered."""
    config = uvicorn.Config(
        app,
        http=_BoundedHead,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE,
        timeout_graceful_shutdown=DRAIN,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it has stopped, which would end the process before the store is closed.
    with on_signals(lambda: setattr(server, "should_exit", True), lambda: None):
        print(started, flush=True)
        await server.serve([listener])


class _JoinedWrites(asyncio.Transport):
    """uvicorn writes a response's head and its body apart, which would be two system calls and two packets."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._held: list[bytes | bytearray | memoryview] = []

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held.append(data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, []
        if not self._transport.is_closing():
            self._transport.write(b"".join(held))


class _BoundedHead(HttpToolsProtocol):
    """uvicorn waits for a request's headers for ever, and keeps however many bytes of them come."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unparsed = 0
        self._patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = _JoinedWrites(transport, self.loop)
        self._wait()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"A request's headers are at most {LONGEST_HEAD:,} bytes.")
        elif not self.cycle or self.cycle.response_complete:
            self._wait()

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that has sent its whole request may close its half and still wait for the answer."""
        if self.cycle and not self.cycle.response_complete and not self.cycle.more_body:
            self.cycle.keep_alive = False
        else:
            self.transport.close()
        return True

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        self._stop_waiting()
        if self.parser.should_upgrade() and _has_body(dict(self.headers)):  # The parser would skip it.
            self.send_400_response("This server speaks HTTP/1.1: send the request with no Upgrade header.")
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        cast("dict[str, Any]", self.scope)[WHOLE] = True
        if self.cycle:
            super().on_message_complete()

    def _wait(self) -> None:
        self._patience = self._patience or self.loop.call_later(KEEP_ALIVE, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._patience:
            self._patience.cancel()
            self._patience = None


def _has_body(headers: dict[bytes, bytes]) -> bool:
    return b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > 0
