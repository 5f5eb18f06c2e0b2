"""Signed calls to one AWS service in one region, each with a time limit, and tried again where that can help."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from fanline._util.compression import checksum
from fanline.backends.aws.client import errors
from fanline.backends.aws.client.configuration import VERSIONS, Route
from fanline.backends.aws.client.errors import Fault, Kind
from fanline.backends.aws.client.retries import Retries
from fanline.backends.aws.client.signing import Headers, Keys, Scope, sign
from fanline.backends.aws.client.upload import Upload
from fanline.backends.ports import Unavailable

T = TypeVar("T")

TIME_LIMIT = 5.0
"""For one try, besides a long poll's wait. Half a default lease, so that a hung renewal can be repeated."""
SILENCE = 30.0
"""An S3 object may be any size, so it has no time limit. It is given up when it stops moving for this long."""
MOST_AT_ONCE = 64
LONG_FORM = 2**16
"""Bytes that take long enough to encode for the loop to be given a turn afterwards."""

_TARGETS = {"sqs": "AmazonSQS", "dynamodb": "DynamoDB_20120810"}
_FORM: Headers = (("content-type", "application/x-www-form-urlencoded; charset=utf-8"),)
_EMPTY = checksum(b"")
_encode = msgspec.json.Encoder().encode


class Reply(NamedTuple):
    content: bytes
    headers: Mapping[str, str]


class _Request(NamedTuple):
    operation: str
    subject: str
    url: URL
    scope: Scope
    headers: Headers
    body: bytes
    checksum: str


class Service:
    def __init__(
        self,
        name: str,
        region: str,
        route: Route,
        http: aiohttp.ClientSession,
        keys: Callable[[bool], Awaitable[Keys]],
        can_renew: bool,
    ) -> None:
        self.name, self.region = name, region
        self._url = URL(route.endpoint)
        self._scope = Scope(name, region, self._url.host_port_subcomponent or "", self._url.raw_path)
        self._send = partial(
            http.request,
            proxy=route.proxy,
            ssl=route.trust or True,
            allow_redirects=False,
        )
        if name == "s3":
            patience = aiohttp.ClientTimeout(sock_connect=TIME_LIMIT, sock_read=SILENCE)
            self._send = partial(self._send, timeout=patience, auto_decompress=False)
        self._keys, self._can_renew = keys, can_renew
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._encoding = asyncio.Lock()

    async def call(
        self, operation: str, request: Any, subject: str, wait: int = 0, retries: Retries | None = None
    ) -> bytes:
        """`wait` is a long poll's. `retries` is for a caller that has its own patience, or asks what happened."""
        if target := _TARGETS.get(self.name):
            body = _encode(request)
            headers: Headers = (
                ("content-type", "application/x-amz-json-1.0"),
                ("x-amz-target", f"{target}.{operation}"),
            )
        else:
            # One at a time, or all of a big publish would be encoded before its first call set out.
            async with self._encoding:
                body = _form({"Action": operation, "Version": VERSIONS[self.name], **request})
                if len(body) > LONG_FORM:
                    await asyncio.sleep(0)
            headers = _FORM
        whole = _Request(operation, subject, self._url, self._scope, headers, body, checksum(body))
        return (await self._persist(whole, wait, retries)).content

    async def transfer(
        self,
        method: str,
        key: str,
        subject: str,
        headers: Headers = (),
        body: bytes = b"",
        digest: str = _EMPTY,
    ) -> Reply:
        """PUT or GET an object, where the endpoint is a bucket. `digest` is the body's `checksum`."""
        path = f"{self._scope.path.rstrip('/')}/{quote(key)}"
        url, scope = self._url.with_path(path, encoded=True), self._scope._replace(path=path, method=method)
        headers += (("x-amz-content-sha256", digest),)
        whole = _Request(f"{method.title()}Object", subject, url, scope, headers, body, digest)
        return await self._persist(whole, wait=None)

    async def batch(
        self,
        operation: str,
        subject: str,
        entries: Sequence[T],
        send: Callable[[Sequence[T]], Awaitable[Sequence[tuple[T, Fault]]]],
    ) -> None:
        """AWS answers 200 even when entries fail. `send` returns those, and they are sent again."""
        retries = Retries(f"{self.name}:{operation}", subject)
        while failed := await send(entries):
            if len(failed) < len(entries):
                retries.progressed()
            entries = [entry for entry, _ in failed]
            faults = [fault for _, fault in failed]
            await retries.wait(min(faults, key=lambda fault: (fault.may_pass, fault.kind is Kind.THROTTLED)))

    async def _persist(self, request: _Request, wait: float | None, retries: Retries | None = None) -> Reply:
        retries, renew = retries or Retries(f"{self.name}:{request.operation}", request.subject), False
        while True:
            # Later tries get longer, so that a slow link still gets a big batch through.
            limit = None if wait is None else wait + TIME_LIMIT * min(retries.failures + 1, 4)
            # No turn is held through a long poll or a pause, or idle queues and hot keys would hold up the rest.
            async with nullcontext() if wait else self._turns:
                outcome = await self._try(request, await self._keys(renew), limit)
            if isinstance(outcome, Reply):
                return outcome
            if renew and outcome.kind is Kind.EXPIRED and self._can_renew:
                # While their source is down, botocore gives the old ones again and raises nothing.
                raise Unavailable(f"cannot renew the AWS credentials, which have ended ({outcome})")
            if not (renew := outcome.kind is Kind.EXPIRED and not renew):
                await retries.wait(outcome)

    async def _try(self, request: _Request, keys: Keys, limit: float | None) -> Reply | Fault:
        _, _, url, scope, headers, body, digest = request
        signed = sign(keys, scope, headers, digest, time.time())
        try:
            async with asyncio.timeout(limit):
                data = Upload(body, SILENCE) if scope.method == "PUT" else body or None
                reply = await self._send(scope.method, url, data=data, headers=signed)
                content = await reply.read()
        except (aiohttp.ClientError, OSError) as error:
            return Fault(f"no reply from {self._url}", str(error) or "timed out", is_theirs=True)
        return Reply(content, reply.headers) if reply.status == 200 else errors.read(reply.status, content)


def _form(fields: dict[str, str]) -> bytes:
    """yarl quotes in C, where `urlencode` would take most of a publisher's time."""
    return URL.build(query=fields).raw_query_string.encode()


def chunks(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
