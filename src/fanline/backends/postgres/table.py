"""The Table port on PostgreSQL."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b

from fanline.backends.ports import Key, Row
from fanline.backends.postgres.pools import LoopPool
from fanline.backends.postgres.statements import bigints, byteas, call, doubles, raw, statement, text

LONGEST_PARTITION = 1000
"""An index entry holds 2,700 bytes, which must leave room for the sort key."""
MOST_BYTES = 16 * 2**20
MOST_ROWS = 5000
"""In one statement."""

_RANGES = """
    SELECT n, r.* FROM unnest($1::bytea[]) WITH ORDINALITY p (name, n), fanline.range(name, $2, $3, $4, false, '') r
    ORDER BY n, sort
"""


def columns(rows: Sequence[Row]) -> list[bytes]:
    return [
        *_keys(rows),
        byteas([row.value for row in rows]),
        byteas([raw(row.version) for row in rows]),
        doubles([row.expires for row in rows]),
    ]


def latest(rows: Iterable[Row]) -> list[Row]:
    """One statement cannot write a key twice."""
    return list({row[:2]: row for row in rows}.values())


class PostgresTable:
    def __init__(self, pool: LoopPool) -> None:
        self._pool = pool

    async def get(self, keys: Sequence[Key]) -> list[Row | None]:
        found = await self._pool.run(call("get", *_keys(keys))) if keys else []
        return [
            None if value is None else Row(*key, value, text(version), expires)
            for key, (value, version, expires) in zip(keys, found, strict=True)
        ]

    async def put(self, rows: Sequence[Row]) -> None:
        for part in _parts(rows := latest(rows)):
            await self._pool.run(call("put", *columns(rows[part])))

    async def put_if(self, writes: Sequence[tuple[Row, str | None]]) -> list[bool]:
        rows, answers = [row for row, _ in writes], []
        for part in _parts(rows):
            conditions = byteas([None if version is None else raw(version) for _, version in writes[part]])
            [(won,)] = await self._pool.insist(call("put_if", _call_id(), *columns(rows[part]), conditions))
            answers += won
        return list(map(bool, answers))

    async def delete(self, keys: Sequence[Key]) -> None:
        if keys:
            await self._pool.run(call("remove", *_keys(keys), None))

    async def delete_if(self, rows: Sequence[Row]) -> None:
        if rows:
            await self._pool.run(call("remove", *_keys(rows), byteas([raw(row.version) for row in rows])))

    async def scrub(self) -> None:
        """The server vacuums, and recycles its log, in its own time."""

    async def add(self, amounts: Sequence[tuple[Key, int]], expires: float | None = None) -> list[int]:
        if not amounts:
            return []
        keys, numbers = zip(*amounts, strict=True)
        until = None if expires is None else float(expires)
        [(totals,)] = await self._pool.insist(call("add", _call_id(), *_keys(keys), bigints(numbers), until))
        return list(totals)

    async def range(
        self,
        partition: str,
        start: str = "",
        end: str | None = None,
        limit: int = 1000,
        reverse: bool = False,
    ) -> list[tuple[str, bytes]]:
        return await self.search(partition, start, end, limit, reverse, b"")

    async def search(
        self, partition: str, start: str, end: str | None, limit: int, reverse: bool, containing: bytes
    ) -> list[tuple[str, bytes]]:
        high = b"\xff" if end is None else raw(end)  # No UTF-8 has that byte.
        found = await self._pool.run(
            call("range", _partition(partition), raw(start), high, limit, reverse, containing)
        )
        return [(text(sort), value) for sort, value in found]

    async def ranges(
        self, partitions: Sequence[str], start: str, end: str, limit: int
    ) -> list[list[tuple[str, bytes]]]:
        names = byteas([_partition(each) for each in partitions])
        found: list[list[tuple[str, bytes]]] = [[] for _ in partitions]
        for n, sort, value in await self._pool.run(statement(_RANGES, names, raw(start), raw(end), limit)):
            found[n - 1].append((text(sort), value))
        return found

    async def count(self, partition: str) -> int:
        return int((await self._pool.run(call("count_rows", _partition(partition))))[0][0])

    async def prune(self) -> None:
        while await self._pool.run(call("prune_rows", MOST_ROWS)) == [(MOST_ROWS,)]:
            pass


def _keys(keys: Sequence[Key | Row]) -> list[bytes]:
    return [byteas([_partition(key[0]) for key in keys]), byteas([raw(key[1]) for key in keys])]


def _partition(partition: str) -> bytes:
    name = raw(partition)
    return name if len(name) <= LONGEST_PARTITION else name[:LONGEST_PARTITION] + blake2b(name).digest()


def _call_id() -> bytes:
    """It begins with the time, so that new ones go to one end of the index."""
    return time.time_ns().to_bytes(8) + os.urandom(8)


def _parts(rows: Sequence[Row]) -> Iterator[slice]:
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += len(row.value)
        if size >= MOST_BYTES or end - start == MOST_ROWS or end == len(rows):
            yield slice(start, end)
            start, size = end, 0
