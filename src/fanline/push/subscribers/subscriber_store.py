"""Who is subscribed to what.

A subscriber's key is the hash of its token, the same in every topic. So any range of hashes can be read
from several topics and merged, and since hashes are spread evenly, a small range tells the size of the whole.
A removal is one row for the token, under the same hash, which covers all its topics and can be taken back.
"""

import asyncio
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import islice, pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct

from fanline import Row, clock
from fanline.push.names import NoSuchTopic
from fanline.push.settings import KEEP
from fanline.push.topology import subscriber_table as table
from fanline.settings import suggestion

HASH_BYTES = 12
HASH_SPACE: int = 256**HASH_BYTES
SHARDS = 4
"""Partitions for each topic and channel, each a quarter of the hashes."""
_SHARD_OF = {f"{digit:x}": digit * SHARDS // 16 for digit in range(16)}
REMOVALS = ""
"""Kept like a topic, under a name that no topic can have."""
REMEMBER_REMOVAL = 400 * 86400
SAMPLE = 1500
MOST_DELETED = 100
"""From a topic in one read. An alert waits for that, and on AWS each row is a request."""

# A row's value: the format's version, a kind, a time, and then the token. Version 2 is for a device
# with a locale, which comes before the token, behind a byte that gives its length.
_HEAD = struct.Struct(">Bcd")
TOKEN_AT = _HEAD.size
REGISTERED, IMPORTED, DEAD, UNREGISTERED = b"r", b"i", b"d", b"u"


Address = tuple[str, str]
"""A channel and a token's hash."""


class Device(Struct, array_like=True, gc=False, tag=1):
    """A device's own row."""

    time: float = 0.0
    topics: dict[str, float] = {}
    """Each with the time since when."""
    left: list[str] = []
    """Topics that may still have a row for it."""
    cleared: float = 0.0
    """The time of its removal row, which keeps an old file from putting it back where it has left."""

    def row(self, address: Address, version: str, expires: float | None = None) -> Row:
        return Row(*device_key(address), _encode(self), version, expires)


class Audience(NamedTuple):
    """Some topics' subscribers, on one channel."""

    channel: str
    topics: Sequence[str]
    without: Sequence[str] = ()
    """Topics whose subscribers are left out."""
    fresh_since: float = 0.0
    """Those that last registered before this are left out."""
    delete_before: float = 0.0
    """And before this, deleted."""
    in_all: bool = False
    """Only those who are in every one of `topics`."""

    def admits(self, topics: Collection[str]) -> bool:
        """Whether a device that has these topics is in it."""
        wanted = (all if self.in_all else any)(topic in topics for topic in self.topics)
        return wanted and not any(topic in topics for topic in self.without)


class Overfull(Exception):
    """A range of hashes has more rows than its reader would take."""


def hash_of(token: bytes) -> str:
    """Return a token's hash, in hexadecimal."""
    return packed_hash_of(token).hex()


def packed_hash_of(token: bytes) -> bytes:
    """Return a token's hash. That of a browser's subscription leaves out its keys, which can change."""
    hashing = _new_hash()
    hashing.update(token.partition(b'","keys"')[0])
    return hashing.digest()


def key(topic: str, channel: str, token_hash: str) -> tuple[str, str]:
    """Return the key of a subscriber's row in a topic."""
    return _partition(topic, channel, _SHARD_OF[token_hash[0]]), token_hash


def device_key(address: Address) -> tuple[str, str]:
    """Return the key of a device's own row."""
    channel, token_hash = address
    return f"devices/{token_hash[:2]}/{channel}", token_hash


async def find_devices(addresses: Iterable[Address]) -> list[tuple[Device, str | None]]:
    """Each with its version. One that never registered is empty."""
    rows = await table.get([device_key(address) for address in addresses])
    return [(_decode(row.value), row.version) if row else (Device(), None) for row in rows]


def head(kind: bytes, time: float) -> bytes:
    """Return the part of a row's value that comes before its token."""
    return _HEAD.pack(1, kind, time)


def value_of(kind: bytes, time: float, token: bytes, locale: str = "") -> bytes:
    """Return a subscriber's row value."""
    if not locale:
        return _HEAD.pack(1, kind, time) + token
    return b"%b%c%b%b" % (_HEAD.pack(2, kind, time), len(locale), locale.encode(), token)


def tokens_of(values: Iterable[bytes]) -> list[bytes]:
    """Return the token in each row's value."""
    return [v[TOKEN_AT:] if v[0] == 1 else v[TOKEN_AT + 1 + v[TOKEN_AT] :] for v in values]


def locale_of(value: bytes) -> str:
    """Return the locale in a row's value, as `locale_named` spells it, or "" if it has none."""
    return "" if value[0] == 1 else value[TOKEN_AT + 1 : TOKEN_AT + 1 + value[TOKEN_AT]].decode()


def kind_and_time(value: bytes) -> tuple[bytes, float]:
    """Read the `head` of a row's value."""
    return _HEAD.unpack_from(value)[1:]


async def note_topics(
    pairs: Iterable[tuple[str, str]], *, imported: bool = False, listed: bool = True
) -> None:
    """Record that these topics have subscribers on these channels. Do it before writing them."""
    lists = ("topics", "imported") if imported else ("topics",) if listed else ("unlisted",)
    noted = head(IMPORTED, clock.now()) if imported else b""
    await table.put([Row(name, f"{topic}\n{channel}", noted) for topic, channel in pairs for name in lists])


async def topics(*, imported: bool = False, unlisted: bool = False) -> dict[str, list[str]]:
    """Each topic's channels: of those listed, of only the imported, or of the unlisted too."""
    found = defaultdict[str, list[str]](list)
    for name in ("imported",) if imported else ("topics", "unlisted") if unlisted else ("topics",):
        for topic, channel, _ in await _noted(name):
            if channel not in found[topic]:
                found[topic].append(channel)
    return found


async def by_channel() -> dict[str, list[str]]:
    """Each channel's topics, listed or not."""
    found = defaultdict(list)
    for topic, its_channels in (await topics(unlisted=True)).items():
        for channel in its_channels:
            found[channel].append(topic)
    return found


async def imports() -> dict[str, dict[str, float]]:
    """Each channel's imported topics, with when each was last imported, or 0 if that was not noted."""
    found = defaultdict[str, dict[str, float]](dict)
    for topic, channel, value in await _noted("imported"):
        found[channel][topic] = kind_and_time(value)[1] if value else 0.0
    return found


async def delete_topic(topic: str, its_channels: Sequence[str]) -> int:
    """Delete a topic with its rows, and return how many those were. Safe to interrupt, and to repeat."""
    count = 0
    for partition in [_partition(topic, c, shard) for c in its_channels for shard in range(SHARDS)]:
        async for page in table.pages(partition):
            await table.delete([(partition, at) for at, _ in page])
            count += len(page)
    lists = "imported", "unlisted", "topics"
    await table.delete([(name, f"{topic}\n{channel}") for channel in its_channels for name in lists])
    return count


async def channels(names: Sequence[str]) -> list[str]:
    """Return the channels of these topics, or raise `MessageError` for one that is unknown.

    An unlisted topic is listed from now on, since an editor knows of it.
    """
    found: set[str] = set()
    for name in names:
        if unlisted := await table.range("unlisted", f"{name}\n", f"{name}\v"):
            await table.put([Row("topics", sort, b"") for sort, _ in unlisted])
            await table.delete([("unlisted", sort) for sort, _ in unlisted])
        if not (rows := await table.range("topics", f"{name}\n", f"{name}\v")):
            known = await topics()
            hint = suggestion(name, known) if known else "; there are none yet, so run `fanline push import`"
            raise NoSuchTopic(f'there is no topic "{name}"{hint}')
        found.update(sort.partition("\n")[2] for sort, _ in rows)
    return sorted(found)


async def read(audience: Audience, low: int, high: int, most: int | None = None) -> dict[str, bytes]:
    """The rows from hash `low` up to `high`, each token once, by hash. Raises `Overfull` past `most` rows."""
    channel, wanted = audience.channel, len(audience.topics)
    names = [REMOVALS, *audience.topics, *audience.without]
    removals, *lists = await asyncio.gather(*(rows_of(name, channel, low, high, most) for name in names))
    for topic, rows in zip(names[1:], lists, strict=True):
        await _delete(topic, channel, _take_out(rows, removals, audience))
    merged = lists[0]
    for rows in lists[1:wanted]:
        if audience.in_all:
            merged = {at: rows[at] for at in merged if at in rows}
        else:
            merged |= rows
    for rows in lists[wanted:]:
        for at in merged.keys() & rows.keys():
            del merged[at]
    if most and len(merged) > most:
        raise Overfull
    return merged


async def estimate(audience: Audience, seed: str = "") -> tuple[int, int]:
    """About how many are in it, within a few percent, and how many rows finding them all would read.

    Exact up to a few thousand. `seed` moves the sample, so that no clump of tokens can skew every estimate.
    """
    shard = HASH_SPACE // SHARDS
    low = int(hash_of(seed.encode()), 16) // (2 * SHARDS) if seed else 0
    high = shard
    for topic in (*audience.topics, *audience.without):
        sample = await table.range(_partition(topic, audience.channel, 0), _spell(low), _spell(high), SAMPLE)
        if len(sample) == SAMPLE:
            high = int(sample[-1][0], 16)
    if high == shard:
        low, high = 0, HASH_SPACE
    inside = len(await read(audience, low, high))
    rows = SAMPLE if high != HASH_SPACE else inside
    return inside * HASH_SPACE // (high - low), max(inside, rows) * HASH_SPACE // (high - low)


async def sizes(
    wanted: Callable[[str], bool] = lambda topic: True, *, unlisted: bool = False
) -> dict[str, dict[str, int]]:
    """Each topic's `estimate`, by channel."""
    found = {}
    for topic, listed in (await topics(unlisted=unlisted)).items():
        if wanted(topic):
            found[topic] = {channel: (await estimate(Audience(channel, [topic])))[0] for channel in listed}
            await asyncio.sleep(0)  # SQLite's reads never yield, and a server's devices are waiting.
    return found


async def everyone(audience: Audience) -> AsyncIterator[dict[str, bytes]]:
    """The whole audience, a few thousand at a time."""
    for span in await spans(audience):
        yield await read(audience, *span)


async def spans(audience: Audience) -> list[tuple[int, int]]:
    """Split the hashes into ranges that each hold a few thousand of the audience."""
    parts = (await estimate(audience))[1] // 5000 + 1
    return [part(index, parts) for index in range(parts)]


def part(index: int, parts: int) -> tuple[int, int]:
    """Return one of `parts` equal ranges of hashes, from its first up to the next one's."""
    return HASH_SPACE * index // parts, HASH_SPACE * (index + 1) // parts


def part_of(token_hash: int, parts: int) -> int:
    """Return the index of the `part` that holds this hash."""
    return ((token_hash + 1) * parts - 1) // HASH_SPACE


async def remove(channel: str, hashes: Iterable[str], kind: bytes, as_of: float) -> None:
    """From every topic. A registration after `as_of` stands."""
    wanted = set(hashes)
    if kind == DEAD:
        # One that has unregistered since must stay so, or a restore would bring it back.
        wanted -= {
            at for at, row in await rows_among(REMOVALS, channel, wanted) if kind_and_time(row)[1] >= as_of
        }
    value, expires = head(kind, as_of), as_of + REMEMBER_REMOVAL
    await table.put([Row(*key(REMOVALS, channel, at), value, expires=expires) for at in sorted(wanted)])


async def rows_among(topic: str, channel: str, hashes: Iterable[str]) -> list[tuple[str, bytes]]:
    """Return a topic's rows that have these hashes, and perhaps some between them."""
    found, wanted = [], sorted(hashes)
    edges = [*(bisect_left(wanted, start) for start in _SHARD_STARTS), len(wanted)]
    for shard, (first, end) in enumerate(pairwise(edges)):
        if not (some := wanted[first:end]):
            continue
        partition = _partition(topic, channel, shard)
        # Reading the range is quickest and cheapest, unless these are a few among many.
        rows = await table.range(partition, some[0], some[-1] + "~", limit := 4 * len(some))
        if len(rows) == limit:
            rows = [row[1:3] for row in await table.get([(partition, at) for at in some]) if row]
        found += rows
    return found


async def deaths(addresses: Sequence[Address]) -> dict[Address, float]:
    """Return when each was removed as dead, for those that were and have not registered since."""
    rows = zip(addresses, await table.get([key(REMOVALS, *address) for address in addresses]), strict=True)
    removals = {address: kind_and_time(row.value) for address, row in rows if row}
    dead = {address: time for address, (kind, time) in removals.items() if kind == DEAD}
    devices = zip(dead.items(), await find_devices(dead) if dead else [], strict=True)
    return {address: time for (address, time), (device, _) in devices if device.time <= time}


async def restore(since: float) -> int:
    """Take back the removals of tokens that a provider called dead. Those who unregistered stay out."""
    count, since = 0, max(since, clock.now() - KEEP)
    for channel in {channel for listed in (await topics(unlisted=True)).values() for channel in listed}:
        for shard in range(SHARDS):
            async for page in table.pages(partition := _partition(REMOVALS, channel, shard)):
                removals = [(at, *kind_and_time(value)) for at, value in page]
                keys = [(partition, at) for at, kind, time in removals if kind == DEAD and time >= since]
                await table.delete(keys)
                count += len(keys)
    return count


def is_void(value: bytes, removal: bytes) -> bool:
    """An import says nothing of when a device was last alive, so it never outweighs a removal."""
    kind, time = kind_and_time(value)
    return kind == IMPORTED or time <= kind_and_time(removal)[1]


def _take_out(rows: dict[str, bytes], removals: Mapping[str, bytes], audience: Audience) -> dict[str, bytes]:
    """Take the removed and the stale out of `rows`, and return those that are past bringing back."""
    void = {at: rows.pop(at) for at in removals if at in rows and is_void(rows[at], removals[at])}
    past = {at: value for at, value in void.items() if kind_and_time(removals[at])[1] < clock.now() - KEEP}
    if audience.fresh_since:
        oldest = head(IMPORTED, audience.fresh_since)[2:]  # Big-endian times compare as bytes.
        stale = {at: rows.pop(at) for at in [at for at, value in rows.items() if value[2:TOKEN_AT] < oldest]}
        for at, value in stale.items():
            kind, time = kind_and_time(value)
            if kind == REGISTERED and time < audience.delete_before:  # An import would date any other afresh.
                past[at] = value
    return past


async def _delete(topic: str, channel: str, seen: Mapping[str, bytes]) -> None:
    """But not the row of a device that has registered since it was seen."""
    if seen:
        rows = await table.get([key(topic, channel, at) for at in islice(seen, MOST_DELETED)])
        await table.delete_if([row for row in rows if row and row.value == seen[row.sort]])


async def _noted(name: str) -> list[tuple[str, str, bytes]]:
    rows = [(sort.partition("\n"), value) async for page in table.pages(name) for sort, value in page]
    return [(topic, channel, value) for (topic, _, channel), value in rows]


async def rows_of(topic: str, channel: str, low: int, high: int, most: int | None = None) -> dict[str, bytes]:
    """Return a topic's rows from hash `low` up to `high`, as they are stored, removed or not."""
    rows: dict[str, bytes] = {}
    for shard in _shards(low, high):
        end = _spell(high) if high < HASH_SPACE else None
        async for page in table.pages(_partition(topic, channel, shard), _spell(low), end, size=5000):
            rows.update(page)
            if most and len(rows) > most and topic != REMOVALS:
                raise Overfull
    return rows


def _shards(low: int, high: int) -> range:
    return range(low * SHARDS // HASH_SPACE, (high - 1) * SHARDS // HASH_SPACE + 1)


def _partition(topic: str, channel: str, shard: int) -> str:
    return f"{shard}/{channel}/{topic}"


def _spell(token_hash: int) -> str:
    return f"{token_hash:024x}"


_new_hash = blake2b(digest_size=HASH_BYTES).copy  # Quicker than setting one up.
_SHARD_STARTS = [_spell(part(shard, SHARDS)[0]) for shard in range(SHARDS)]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Device).decode
