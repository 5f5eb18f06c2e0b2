"""An app's own durable rows, on any backend."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from fanline.backends import ports
from fanline.backends.ports import VALUE_LIMIT, Key, Row
from fanline.backends.tables import Change, pages, update
from fanline.errors import MessageError

T = TypeVar("T")

LONGEST_KEY = 900
"""Bytes, for each of the two keys. DynamoDB stops at 1,024."""

_new = tuple.__new__  # Twice as quick as calling Row.


class _Use(Protocol):
    def __call__(self, call: Callable[[ports.Table], Awaitable[T]], /) -> Awaitable[T]: ...


class Table:
    """Durable rows of an app's own, in its store, on any backend. `App.table` makes it.

    A key is a pair of texts, `(partition, sort)`, of up to 900 bytes each. The sort key cannot be empty. A value is
    up to 350,000 bytes. A key or a value outside these limits raises `MessageError`. Each row of a call is written
    on its own, so a call is not a transaction. The methods are async, and sync code passes them to `App.wait`:

    ```python
    from fanline import Row

    shelf = app.table("shelf")
    app.wait(shelf.put([Row("books", "emma", b"474 pages")]))
    [row] = app.wait(shelf.get([("books", "emma")]))
    assert row.value == b"474 pages"
    ```
    """

    def __init__(self, use: _Use, name: str) -> None:
        self._use = use
        self._prefix = f"app/{name}/"

    async def get(self, keys: Sequence[Key]) -> list[Row | None]:
        """Return the row for each key, or None where it is absent or has expired."""
        stored = self._keys(keys)
        rows = await self._use(lambda table: table.get(stored))
        return [row and _new(Row, (key[0], *row[1:])) for key, row in zip(keys, rows, strict=True)]

    async def put(self, rows: Sequence[Row]) -> None:
        """Write the rows, replacing any that have the same keys."""
        stored = self._rows(rows)
        await self._use(lambda table: table.put(stored))

    async def put_if(self, writes: Sequence[tuple[Row, str | None]]) -> list[bool]:
        """Write each row only if the stored one has the version paired with it, and return which were written.

        A version of None means that there must be no stored row.
        """
        stored = list(zip(self._rows([row for row, _ in writes]), (v for _, v in writes), strict=True))
        return await self._use(lambda table: table.put_if(stored))

    async def update(self, key: Key, change: Change[T]) -> T:
        """Read, change and write one row safely, and return the result of `change`.

        `change` takes the stored row, or None. It returns a pair: the row to write, or None to write nothing, and a
        result. It is called again if somebody else wrote meanwhile. The row is given its new version for you.
        """
        return await update(self, key, change)

    async def delete(self, keys: Sequence[Key]) -> None:
        """Remove the rows that have these keys."""
        stored = self._keys(keys)
        await self._use(lambda table: table.delete(stored))

    async def delete_if(self, rows: Sequence[Row]) -> None:
        """Remove each row only if the stored one still has its version."""
        stored = self._rows(rows)
        await self._use(lambda table: table.delete_if(stored))

    async def scrub(self) -> None:
        """On SQLite, empty the write-ahead log, which still holds deleted rows. Call it after deleting personal
        data.
        """
        await self._use(lambda table: table.scrub())

    async def add(self, amounts: Sequence[tuple[Key, int]], expires: float | None = None) -> list[int]:
        """Add each amount to the counter at its key, and return the totals.

        Counters start at zero. `expires` is when they are forgotten, in epoch seconds.
        """
        stored = list(zip(self._keys([key for key, _ in amounts]), (n for _, n in amounts), strict=True))
        return await self._use(lambda table: table.add(stored, expires))

    async def range(
        self,
        partition: str,
        start: str = "",
        end: str | None = None,
        limit: int = 1000,
        reverse: bool = False,
    ) -> list[tuple[str, bytes]]:
        """Return up to `limit` pairs of sort key and value, in order, from `start` up to but not including `end`."""
        partition = self._prefix + partition
        return await self._use(lambda table: table.range(partition, start, end, limit, reverse))

    def pages(
        self, partition: str, start: str = "", end: str | None = None, size: int = 1000
    ) -> AsyncIterator[list[tuple[str, bytes]]]:
        """Iterate over a whole range with `async for`, in lists of up to `size` pairs of sort key and value."""
        return pages(self, partition, start, end, size)

    def _keys(self, keys: Sequence[Key]) -> list[Key]:
        return [self._key(partition, sort) for partition, sort in keys]

    def _key(self, partition: str, sort: str) -> Key:
        if not sort or len(sort.encode()) > LONGEST_KEY or len(partition.encode()) > LONGEST_KEY:
            raise MessageError(f"a row needs a sort key, and each key is at most {LONGEST_KEY} bytes")
        return self._prefix + partition, sort

    def _rows(self, rows: Sequence[Row]) -> list[Row]:
        stored = []
        for partition, sort, value, version, expires in rows:
            partition, sort = self._key(partition, sort)
            if isinstance(value, str):
                raise MessageError("a row's value is bytes, not text: encode it")
            if len(value) > VALUE_LIMIT:
                raise MessageError(f"a row's value is {len(value):,} bytes, and the limit is {VALUE_LIMIT:,}")
            stored.append(_new(Row, (partition, sort, value, version, expires)))
        return stored
