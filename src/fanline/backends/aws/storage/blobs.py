"""The Blobs port on S3. A blob goes by the key that it was put under, or in a message by its s3:// address."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from msgspec.structs import replace

from fanline import clock
from fanline._util.compression import checksum
from fanline.backends.aws.client import errors
from fanline.backends.aws.client.account import Account
from fanline.backends.aws.client.service import Reply
from fanline.backends.aws.layout import DAY, KEPT, PAYLOAD_DAYS, PAYLOADS, RETENTION, Layout
from fanline.backends.aws.storage.objects import CHECKSUM, DamagedObject, MissingObject, Objects, verified
from fanline.backends.envelope import LARGEST_BODY, Envelope, Packed, new_id
from fanline.backends.ports import Row, Table, Unavailable
from fanline.backends.tables import pages
from fanline.errors import MessageError, StoreError

T = TypeVar("T")

LONGEST_KEY = 1024
REDIRECTS = 5

_CHECKSUM = f"x-amz-meta-{CHECKSUM}"
_EXPIRIES = "blobs"
_PAYLOAD_LIFE = PAYLOAD_DAYS * DAY


class S3Blobs:
    def __init__(self, account: Account, layout: Layout, table: Table, readable: Sequence[str]) -> None:
        self._account, self._layout, self._table, self._readable = account, layout, table, readable
        self._region = account.region
        """The bucket's. One that was made by hand may be elsewhere."""

    async def put(self, key: str, data: bytes, expires: float | None = None) -> None:
        if expires is not None:  # First, so that no blob is ever forgotten.
            await self._table.put([Row(_EXPIRIES, f"{expires:015.3f}/{key}", b"")])
        digest = await _aside(partial(checksum, data), len(data))
        path = (PAYLOADS if expires is None else KEPT) + key
        await self._transfer("PUT", path, ((_CHECKSUM, digest),), data, digest)

    async def get(self, key: str) -> bytes | None:
        ours, paths = await self._bucket(), [KEPT + key, PAYLOADS + key]
        if key.startswith("s3://"):
            bucket, _, path = key.removeprefix("s3://").partition("/")
            if bucket != ours:
                return await asyncio.to_thread(self._theirs, Objects(self._client, bucket), path)
            paths = [path] if 0 < len(path.encode()) <= LONGEST_KEY else []
        for path in paths:
            try:
                data, headers = await self._transfer("GET", path)
                check = partial(verified, data, headers.get(_CHECKSUM), f"s3://{ours}/{path}")
                return await _aside(check, len(data))
            except errors.Refused as error:
                if error.kind is not errors.Kind.NO_OBJECT:
                    raise
            except DamagedObject as error:
                raise MessageError(str(error)) from None
        return None

    async def delete(self, keys: Sequence[str]) -> None:
        if keys:
            paths = [prefix + key for key in keys for prefix in (KEPT, PAYLOADS)]
            await asyncio.to_thread(Objects(self._client, await self._bucket()).delete, paths)

    async def prune(self) -> None:
        async for page in pages(self._table, _EXPIRIES, end=f"{clock.now():015.3f}", size=500):
            await self.delete([sort.partition("/")[2] for sort, _ in page])
            await self._table.delete([(_EXPIRIES, sort) for sort, _ in page])

    async def addressed(self, envelope: Envelope, until: float) -> Envelope:
        """With its body in S3, under an address that outlasts a message that is due at `until`."""
        packed = envelope.packed or Packed(len(envelope.body), None)
        home = f"s3://{await self._bucket()}/"
        blob, ends = packed.blob, clock.now() + _PAYLOAD_LIFE
        if blob and blob.startswith("s3://"):
            ends = _end_of(blob.removeprefix(home), envelope.published)
        elif blob:
            blob = home + PAYLOADS + blob
        # The message may yet spend a full retention in its queue, and another among dead letters.
        if ends < until + 2 * RETENTION + DAY:
            with suppress(MessageError):  # A damaged payload must not keep its message from dead letters.
                if (data := await self.get(blob) if blob else envelope.body) is not None:
                    expires = int(until + _PAYLOAD_LIFE)
                    await self.put(key := f"{expires}-{new_id()}", data, expires)
                    blob = home + KEPT + key
        elif not blob:
            await self.put(key := new_id(), envelope.body)
            blob = home + PAYLOADS + key
        return replace(envelope, body=b"", packed=replace(packed, blob=blob))

    @cached_property
    def _client(self) -> Any:
        return self._account.configuration.client("s3")

    async def _bucket(self) -> str:
        return self._layout.bucket(await self._account.id(), self._account.region)

    async def _transfer(self, method: str, path: str, *details: Any) -> Reply:
        """Not through botocore, which takes twice the CPU and a thread for each object."""
        bucket = await self._bucket()
        for tries in range(1, REDIRECTS + 1):
            try:
                service = self._account.service("s3", self._region, bucket)
                return await service.transfer(method, path, f'bucket "{bucket}"', *details)
            except errors.Refused as error:
                if error.kind is not errors.Kind.MOVED:
                    raise
                # By region, and not to the address in the reply, so that a signed request goes only to S3.
                self._region = await asyncio.to_thread(self._region_of, bucket)
                await asyncio.sleep(errors.pause(tries))  # A new bucket redirects until DNS catches up.
        raise Unavailable(f'S3 keeps redirecting the requests for bucket "{bucket}"')

    def _region_of(self, bucket: str) -> str:
        """S3 gives it even with a refusal."""
        try:
            reply = self._client.head_bucket(Bucket=bucket)
        except (BotoCoreError, ClientError) as error:
            reply = getattr(error, "response", None) or {}
        headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        return str(headers.get("x-amz-bucket-region", self._region))

    def _theirs(self, objects: Objects, path: str) -> bytes | None:
        """An external producer's mistake is the message's fault, and must not stop the worker."""
        url = objects.url(path)
        if objects.bucket not in self._readable:
            raise MessageError(
                f"its payload is {url}, and that bucket is not listed in the setting aws.buckets"
            )
        with suppress(BotoCoreError, ClientError):  # Reading it says why.
            if (
                size := self._client.head_object(Bucket=objects.bucket, Key=path)["ContentLength"]
            ) > LARGEST_BODY:
                raise MessageError(
                    f"its payload, {url}, is {size:,} bytes, and the limit is {LARGEST_BODY:,}"
                )
        try:
            return objects.get(path) if path else None
        except MissingObject:
            return None
        except Unavailable:
            raise
        except StoreError as error:
            raise MessageError(str(error)) from None


def _end_of(path: str, published: float) -> float:
    """When the bucket gives up an object. An external producer's is not ours to look after."""
    if path.startswith(PAYLOADS):
        return published + _PAYLOAD_LIFE
    stamp = path.removeprefix(KEPT).partition("-")[0]
    return int(stamp) if path.startswith(KEPT) and stamp.isdecimal() else float("inf")


async def _aside(hashing: Callable[[], T], size: int) -> T:
    """In a thread, if it would hold up the loop for more than a millisecond or two."""
    return await asyncio.to_thread(hashing) if size > 2**20 else hashing()
