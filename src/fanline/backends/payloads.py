"""Bodies that are too big to travel: compressed, and if that is not enough, put in Blobs."""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fanline._util import compression
from fanline.backends.envelope import LARGEST_BODY, Envelope, Packed, new_id
from fanline.backends.ports import INLINE_LIMIT, Blobs, Route
from fanline.errors import MessageError

GRACE = 86400
"""How long a blob waits for the message that will point at it."""


def is_big(envelopes: Iterable[Envelope]) -> bool:
    return max([len(envelope.body) for envelope in envelopes], default=0) > INLINE_LIMIT


def keys_of(envelopes: Iterable[Envelope]) -> set[str]:
    return {envelope.packed.blob for envelope in envelopes if envelope.packed and envelope.packed.blob}


class Packer:
    """For one publish. A big body is packed once, however many queues it goes to."""

    def __init__(self, level: int = compression.FAST) -> None:
        self._level = level
        self.keys: list[str] = []
        self.unstored: dict[str, bytes] = {}
        self._packed: dict[int, Envelope] = {}

    def fit(self, routes: Sequence[Route]) -> list[Route]:
        return [route._replace(envelopes=list(map(self._fit, route.envelopes))) for route in routes]

    def _fit(self, envelope: Envelope) -> Envelope:
        if len(envelope.body) <= INLINE_LIMIT:
            return envelope
        if id(envelope.body) not in self._packed:
            self._packed[id(envelope.body)], blobs = pack(envelope, self._level)
            self.keys += blobs
            self.unstored |= blobs
        small = self._packed[id(envelope.body)]
        return replace(envelope, body=small.body, packed=small.packed)


def pack(envelope: Envelope, level: int = compression.FAST) -> tuple[Envelope, dict[str, bytes]]:
    """The envelope as it fits a row, and by its key the blob that it points at, if compressing was not enough."""
    if (size := len(envelope.body)) <= INLINE_LIMIT:
        return envelope, {}
    data = compression.compress(envelope.body, level=level)
    if len(data) <= INLINE_LIMIT:
        return replace(envelope, body=data, packed=Packed(size, "zstd")), {}
    key = new_id()
    return replace(envelope, body=b"", packed=Packed(size, "zstd", key)), {key: data}


async def keep(envelope: Envelope, blobs: Blobs, expires: float) -> Envelope:
    """`pack`, with any blob stored until `expires`."""
    if len(envelope.body) > INLINE_LIMIT:
        envelope, files = await asyncio.to_thread(pack, envelope)
        for key, data in files.items():
            await blobs.put(key, data, expires)
    return envelope


async def unpack(envelope: Envelope, blobs: Blobs, limit: int = LARGEST_BODY) -> bytes:
    """The body as it was published."""
    if not (packed := envelope.packed):
        return envelope.body
    data: bytes | None = await blobs.get(packed.blob) if packed.blob else envelope.body
    if data is None:
        raise MessageError(f"its payload, blob {packed.blob}, is missing")
    if packed.codec is None:
        return data
    if packed.codec != "zstd":
        raise MessageError(f'its payload is packed with "{packed.codec}": upgrade Fanline')
    try:
        return await asyncio.to_thread(compression.decompress, data, limit)
    except MessageError as error:
        raise MessageError(f"its payload{f', blob {packed.blob}' if packed.blob else ''}: {error}") from None
