"""Import subscribers: check them all, then write them in order, in short batches, in flat memory."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice, zip_longest
from operator import itemgetter
from typing import IO, NamedTuple

import msgspec

from fanline import Row, StoreError, clock
from fanline.push.subscribers import endpoints, subscriber_store, users
from fanline.push.subscribers.subscriber_files import Subscriber
from fanline.push.subscribers.subscriber_store import (
    DEAD,
    HASH_BYTES,
    IMPORTED,
    REGISTERED,
    REMOVALS,
    is_void,
    kind_and_time,
    locale_of,
    packed_hash_of,
    tokens_of,
    value_of,
)
from fanline.push.topology import platform_of
from fanline.push.topology import subscriber_table as table

BATCH, PIECE = 2000, 250
HELD = 200_000
"""Rows in memory before they are spilled to a temporary file."""

# An entry, which sorts as bytes: the number of its topic and channel, its hash, and its row's value.
_HASH_AT = 4
_VALUE_AT = _HASH_AT + HASH_BYTES

_new = tuple.__new__  # Twice as quick as calling Row.


class Imported(NamedTuple):
    """What an import did."""

    rows: int
    added: int
    topics: int


async def import_subscribers(
    source: Iterable[Subscriber], progress: Callable[[int, int | None], object] = lambda done, total: None
) -> Imported:
    """Safe to repeat, and to interrupt. `progress` gets no total until every row has been checked."""
    with tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as owned:
        spill = _Spill(file)
        lists: dict[tuple[str, str], bytes] = {}
        now, count = clock.now(), 0
        for each in source:
            if not (number := lists.get((each.topic, each.channel))):
                number = lists[each.topic, each.channel] = len(lists).to_bytes(_HASH_AT)
            token_hash = packed_hash_of(token := each.token)
            if token[:1] == b"{":
                now += 1e-6  # Of a browser's keys that have no date, the last in the file win.
            if each.user:
                owned.write(msgspec.json.encode((each.channel, token, each.user)) + b"\n")
            kind, time = (IMPORTED, now) if each.registered is None else (REGISTERED, each.registered)
            value = value_of(kind, time, token, each.locale)
            spill.buckets[token_hash[0]].append(number + token_hash + value)
            count += 1
            if not count % HELD:
                spill.flush()
            if not count % 20_000:
                progress(count, None)

        await endpoints.upgrade()
        await subscriber_store.note_topics(lists, imported=True)
        names = list(lists)
        done = added = 0
        for lots in zip_longest(*map(spill.in_order, range(subscriber_store.SHARDS)), fillvalue=[]):
            for batch in _batches(lots):
                reads = [_changes(*names[int.from_bytes(piece[0][:_HASH_AT])], piece) for piece in batch]
                rows = [row for changes in await asyncio.gather(*reads) for row in changes]
                await table.put(rows)
                added += len(rows)
            done += sum(map(len, lots))
            progress(done, count)
        # Again, for a device that registered meanwhile may have been sought before its rows were there.
        await subscriber_store.note_topics(lists, imported=True)
        owned.seek(0)
        while lines := list(islice(owned, BATCH)):
            await users.bind_imported(
                msgspec.json.decode(line, type=tuple[str, bytes, str]) for line in lines
            )
    for channel in {channel for _, channel in names if platform_of(channel) == "web"}:
        await endpoints.share_keys(channel)
    return Imported(count, added, len({topic for topic, _ in names}))


async def _changes(topic: str, channel: str, entries: list[bytes]) -> list[Row]:
    """Return the rows to write."""
    values = {entry[_HASH_AT:_VALUE_AT].hex(): entry[_VALUE_AT:] for entry in entries}
    if len(values) < len(entries):
        for entry in sorted(entries, key=lambda entry: endpoints.recency(entry[_VALUE_AT:])):
            values[entry[_HASH_AT:_VALUE_AT].hex()] = entry[_VALUE_AT:]
    if platform_of(channel) == "web":
        await endpoints.carry_removals(channel, tokens_of(values.values()))
    hashes = list(values)
    partition, _ = subscriber_store.key(topic, channel, hashes[0])
    for token_hash, removal in await subscriber_store.rows_among(REMOVALS, channel, hashes):
        # The token of one who has left must not be kept again. A dead one is, for `restore` to bring back.
        if (
            token_hash in values
            and kind_and_time(removal)[0] != DEAD
            and is_void(values[token_hash], removal)
        ):
            del values[token_hash]
    for token_hash, old in await subscriber_store.rows_among(topic, channel, hashes):
        if (new := values.pop(token_hash, None)) and (merged := _merged(old, new)) != old:
            values[token_hash] = merged
    return [_new(Row, (partition, token_hash, value, "", None)) for token_hash, value in values.items()]


def _batches(lots: Iterable[list[bytes]]) -> Iterator[list[list[bytes]]]:
    """Split sorted lots into pieces of one partition each, and give every partition its share of each batch.

    On AWS a partition takes only 1,000 rows a second.
    """
    runs = [list(run) for lot in lots for _, run in groupby(lot, itemgetter(slice(_HASH_AT)))]
    pieces = [(at / len(run), run[at : at + PIECE]) for run in runs for at in range(0, len(run), PIECE)]
    batch, size = [], 0
    for _, piece in sorted(pieces, key=lambda each: each[0]):
        batch.append(piece)
        if (size := size + len(piece)) >= BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _merged(old: bytes, new: bytes) -> bytes:
    """A row keeps its date unless the file's is later. What is older may still fill in a missing locale."""
    (new_kind, new_time), (old_kind, old_time) = kind_and_time(new), kind_and_time(old)
    is_newer = old_kind == IMPORTED or (new_kind == REGISTERED and new_time >= old_time)
    newer, older = (new, old) if is_newer else (old, new)
    dated = old if new_kind == IMPORTED and tokens_of([old]) == tokens_of([new]) else newer
    return value_of(*kind_and_time(dated), tokens_of([newer])[0], locale_of(newer) or locale_of(older))


class _Spill:
    """Sorts more than fits in memory: by the first byte of the hash, and then bucket by bucket."""

    def __init__(self, file: IO[bytes]) -> None:
        self.buckets: list[list[bytes]] = [[] for _ in range(256)]
        self._file = file
        self._runs: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def flush(self) -> None:
        try:
            for number, bucket in enumerate(self.buckets):
                self._runs[number].append(
                    (self._file.tell(), self._file.write(msgspec.msgpack.encode(bucket)))
                )
                bucket.clear()
            self._file.flush()
        except OSError as error:
            raise StoreError(
                f"cannot sort in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR"
            ) from None

    def in_order(self, shard: int) -> Iterator[list[bytes]]:
        """One shard's entries, in sorted lots. Small buckets are joined, to save trips to the store."""
        lot: list[bytes] = []
        width = len(self.buckets) // subscriber_store.SHARDS
        for number in range(shard * width, (shard + 1) * width):
            for offset, size in self._runs[number]:
                self._file.seek(offset)
                lot += msgspec.msgpack.decode(self._file.read(size))
            lot += self.buckets[number]
            self.buckets[number].clear()
            if len(lot) >= BATCH or (number + 1) % width == 0:
                yield sorted(lot)
                lot = []
