"""The Table port on SQLite."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from fanline import clock
from fanline.backends.ports import Key, Row
from fanline.backends.sqlite.connection import Connection, Step
from fanline.backends.sqlite.database import Database

_KEY = "partition = ?1 AND sort = ?2"
_INTO = "INTO rows (partition, sort, value, version, expires) VALUES (?1, ?2, ?3, ?4, nullif(?5, -1))"
_SET = "SET value = ?3, version = ?4, expires = nullif(?5, -1)"
_CHANGED = "INSERT INTO results VALUES (changes())"
_PUT_IF_ABSENT = f"INSERT {_INTO} ON CONFLICT DO UPDATE {_SET} WHERE expires <= ?6; {_CHANGED}"
_PUT_IF_VERSION = (
    f"UPDATE rows {_SET} WHERE {_KEY} AND ifnull(expires > ?6, true) AND version = ?7; {_CHANGED}"
)
_ADD = f"""
    DELETE FROM rows WHERE {_KEY} AND expires <= ?5;
    INSERT INTO rows (partition, sort, value, version, expires) VALUES (?1, ?2, CAST(?3 AS BLOB), '', ?4)
    ON CONFLICT DO UPDATE SET value = CAST(value + ?3 AS BLOB), version = '', expires = ifnull(?4, expires);
    INSERT INTO results SELECT value + 0 FROM rows WHERE {_KEY}
"""
_EXPIRED = "SELECT partition, sort FROM rows WHERE expires <= ?1 LIMIT 2000"


def put(rows: Sequence[Row]) -> Step:
    return Step(f"INSERT OR REPLACE {_INTO}", _parameters(rows), wipes=True)


class SqliteTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, keys: Sequence[Key]) -> list[Row | None]:
        statement = f"SELECT value, version, expires FROM rows WHERE {_KEY} AND ifnull(expires > ?3, true)"
        now = clock.now()
        found = self._select_each(statement, [(*key, now) for key in keys])
        return [Row(*key, *rows[0]) if rows else None for key, rows in zip(keys, found, strict=True)]

    async def put(self, rows: Sequence[Row]) -> None:
        if rows:
            await self._database.write(put(rows))

    async def put_if(self, writes: Sequence[tuple[Row, str | None]]) -> list[bool]:
        now, steps = clock.now(), []
        for is_new, run in groupby(writes, key=lambda write: write[1] is None):
            new, versions = zip(*run, strict=True)
            rows = [
                (*row, now, version or "") for row, version in zip(_parameters(new), versions, strict=True)
            ]
            steps.append(
                Step(_PUT_IF_ABSENT if is_new else _PUT_IF_VERSION, rows, has_results=True, wipes=True)
            )
        return list(map(bool, await self._database.write(*steps))) if writes else []

    async def delete(self, keys: Sequence[Key]) -> None:
        if keys:
            await self._database.write(Step(f"DELETE FROM rows WHERE {_KEY}", keys, wipes=True))

    async def delete_if(self, rows: Sequence[Row]) -> None:
        if rows:
            versions = [(row.partition, row.sort, row.version) for row in rows]
            await self._database.write(
                Step(f"DELETE FROM rows WHERE {_KEY} AND version = ?3", versions, wipes=True)
            )

    async def scrub(self) -> None:
        await self._database.empty_log()

    async def add(self, amounts: Sequence[tuple[Key, int]], expires: float | None = None) -> list[int]:
        now = clock.now()
        rows = [(*key, amount, expires, now) for key, amount in amounts]
        return await self._database.write(Step(_ADD, rows, has_results=True)) if rows else []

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
        statement = _range(bool(containing), reverse)
        # With no end, an empty blob stands in: it sorts after all text.
        return self._database.select(
            statement, partition, start, b"" if end is None else end, containing, clock.now(), limit
        )

    async def ranges(
        self, partitions: Sequence[str], start: str, end: str, limit: int
    ) -> list[list[tuple[str, bytes]]]:
        statement, now = _range(False, False), clock.now()
        return self._select_each(statement, [(each, start, end, 0, now, limit) for each in partitions])

    async def count(self, partition: str) -> int:
        statement = "SELECT count(*) FROM rows WHERE partition = ? AND ifnull(expires > ?, true)"
        return int(self._database.select(statement, partition, clock.now())[0][0])

    async def prune(self) -> None:
        now = clock.now()
        while self._database.select(_EXPIRED, now):
            await self._database.write(
                Step(f"DELETE FROM rows WHERE (partition, sort) IN ({_EXPIRED})", [(now,)], wipes=True)
            )

    def _select_each(self, statement: str, parameters: Sequence[Sequence[object]]) -> list[list[Any]]:
        def select(db: Connection) -> list[list[Any]]:
            with db:
                if len(parameters) > 1:  # Or each statement would take the file's read lock for itself.
                    db.execute("BEGIN")
                return [db.execute(statement, each).fetchall() for each in parameters]

        return self._database.read(select)


def _range(sifts: bool, reverse: bool) -> str:
    return f"""
        SELECT sort, value FROM rows WHERE partition = ?1 AND sort >= ?2 AND sort < ?3
        {"AND instr(value, ?4)" if sifts else ""} AND ifnull(expires > ?5, true)
        ORDER BY sort {"DESC" if reverse else ""} LIMIT ?6
    """


def _parameters(rows: Sequence[Row]) -> list[tuple[object, ...]]:
    """sqlite3 looks for an adapter for every `bytes` and None, so neither is passed."""
    return [
        (partition, sort, bytearray(value), version, -1 if expires is None else expires)
        for partition, sort, value, version, expires in rows
    ]
