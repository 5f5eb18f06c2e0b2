"""A message on its way: its encoded body, and what Fanline knows about it."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from itertools import count

from msgspec import Struct

LARGEST_BODY = 512 * 2**20
LONGEST_BURST_NAME = 200
END_OF_TIME = 2**33
"""In epoch seconds. A time past it was probably given in milliseconds."""
_TIMED_ID = re.compile("[0-9a-f]{20}-[0-9a-f]{11}")


class Burst(Struct, frozen=True, array_like=True, gc=False):
    """A group of messages whose deadlines are measured from one moment. `App.burst` starts one."""

    name: str
    """Its name. Several bursts can have the same one."""
    started: float
    """When it started, in epoch seconds."""


class Packed(Struct, frozen=True, array_like=True, gc=False):
    """How to get back a body that was too big to travel as it is."""

    size: int
    codec: str | None
    blob: str | None = None


class Envelope(Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored as an array: add fields at the end, with defaults, and never move one."""

    id: str
    topic: str
    published: float
    body: bytes
    """JSON, unless `packed`."""
    burst: Burst | None = None
    key: str | None = None
    """Set on an ordered topic only."""
    due: float | None = None
    expires: float | None = None
    packed: Packed | None = None
    lineage: bytes | None = None
    """The handler calls that led to it, by which a join tells a replay from a new member."""
    trace: str | None = None
    """A W3C traceparent, when tracing is on."""
    disputed: bool = False
    """Its queue has several versions of a filter, and not all of them pass it. The worker's own decides."""
    source: str = ""
    """The worker whose handler published it, by which a report knows what leads to what."""
    is_urgent: bool = False
    """It was published with `priority="high"`."""

    @property
    def size(self) -> int:
        return self.packed.size if self.packed else len(self.body)

    @property
    def ready_since(self) -> float:
        return max(self.published, self.due or 0)


def new_id() -> str:
    """Return a random id of 32 hex digits, fit for a blob's key or a row's version."""
    return os.urandom(16).hex()


def timed_id() -> str:
    """A new message's id: 80 random bits, and the millisecond. The time is last, since people shorten ids."""
    return os.urandom(10).hex() + _stamp(time.time_ns() // 1_000_000)


@lru_cache(1)
def _stamp(millisecond: int) -> str:
    return f"-{millisecond:011x}"


def by_time(id: str) -> str | None:
    """For a row's key: a timed id with its time first, so that such rows are stored side by side. None for others."""
    return f"{id[21:]}-{id[:20]}" if _TIMED_ID.fullmatch(id) else None


def spelled(name: str) -> str:
    """For a row's key. Names that come in order are then stored side by side: hashed, each would dirty a page."""
    return text if len(text := ascii(name)) <= 64 else derived_id(text)


def derived_id(*parts: object) -> str:
    """Return an id of 32 hex digits that depends only on `parts`, so that a repeated publish can be recognised."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=16).hexdigest()


class ContentIds:
    """Ids for what one call of a handler sends. They go by content, as a retry may send others, or in another order."""

    def __init__(self, *call: object) -> None:
        self.call = derived_id(*call).encode()
        self._hash = hashlib.blake2b(self.call, digest_size=16)
        self._seen: dict[bytes, Iterator[int]] = {}

    def next(self, envelope: Envelope, timing: object) -> str:
        """Equal messages are numbered, so they stay so many messages. A handler's threads may call it together."""
        content = self._hash.copy()
        content.update(f"{envelope.topic} {timing or ''}\0".encode())
        content.update(envelope.body)
        digest = content.digest()
        repeats = next(self._seen.setdefault(digest, count()))
        return derived_id(digest, repeats) if repeats else digest.hex()
