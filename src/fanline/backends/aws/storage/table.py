"""The Table port on DynamoDB.

An item has `p` and `s`, the keys; `v`, the value; `n`, the version; and `x`, the expiry, which every read checks,
since DynamoDB acts on `ttl` only days later. A counter has `c` in place of `v`, and its additions' marks.
"""

import asyncio
import math
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from fanline import clock
from fanline._util.tasks import together
from fanline.backends.aws.client.account import Account
from fanline.backends.aws.client.errors import Fault, Kind, Refused, Throttled
from fanline.backends.aws.client.retries import Retries
from fanline.backends.aws.client.service import Service, chunks
from fanline.backends.ports import Key, Row
from fanline.backends.spreading import Spreader
from fanline.errors import StoreError

T = TypeVar("T")
R = TypeVar("R")
K = TypeVar("K", Key, Row)
Json = dict[str, Any]

MOST_MARKS = 24
"""Of additions, that are left in a counter. With them it still fits one write unit."""
MARK_NEEDED = 3600
"""Seconds after which no try of an addition can still be on its way."""
MOST_FOR_KEY = 32
"""Calls at once for one partition. The rest wait here, so that a hot one is not swamped with tries."""

_LIVE = "(attribute_not_exists(x) OR x > :now)"
_ABSENT = "attribute_not_exists(p) OR x <= :now"
_UNPROCESSED = Fault("Throttling", "DynamoDB left items unprocessed")


class _Value(msgspec.Struct, gc=False):
    S: str = ""
    B: bytes = b""
    N: str = ""


class _Item(msgspec.Struct, gc=False):
    s: _Value
    p: _Value | None = None
    v: _Value | None = None
    c: _Value | None = None
    n: _Value | None = None
    x: _Value | None = None

    @property
    def value(self) -> bytes:
        return self.c.N.encode() if self.c else self.v.B if self.v else b""

    def row(self, partition: str) -> Row | None:
        expires = float(self.x.N) if self.x else None
        if expires is not None and expires <= clock.now():
            return None
        return Row(partition, self.s.S, self.value, self.n.S if self.n else "", expires)


class _Reply(msgspec.Struct):
    Item: _Item | None = None
    Items: list[_Item] = []
    LastEvaluatedKey: Json | None = None
    Responses: dict[str, list[_Item]] = {}
    UnprocessedKeys: Json = {}
    UnprocessedItems: Json = {}
    Attributes: Json = {}


_reply = msgspec.json.Decoder(_Reply).decode


class DynamoTable:
    def __init__(self, account: Account, name: str, *, exact: bool = False) -> None:
        self._account, self._name = account, name
        self._conditional_put = "TransactWriteItems" if exact else "PutItem"
        self._subject = f'table "{name}" in {account.region}'
        self._spreader = Spreader(self)
        self._lines: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def get(self, keys: Sequence[Key]) -> list[Row | None]:
        found: dict[Key, Row | None] = {}

        async def read(some: Sequence[Json]) -> list[tuple[Json, Fault]]:
            request = {"RequestItems": {self._name: {"Keys": some, "ConsistentRead": True}}}
            reply = await self._call("BatchGetItem", request)
            for item in reply.Responses.get(self._name, ()):
                partition = item.p.S if item.p else ""
                found[partition, item.s.S] = item.row(partition)
            return [(key, _UNPROCESSED) for key in reply.UnprocessedKeys.get(self._name, {}).get("Keys", ())]

        lots = chunks([_key(key) for key in dict.fromkeys(keys)], 100)
        await together(self._service.batch("BatchGetItem", self._subject, some, read) for some in lots)
        return [found.get(key) for key in keys]

    async def put(self, rows: Sequence[Row]) -> None:
        async def send(some: Sequence[Row]) -> list[tuple[Row, Fault]]:
            places = {row[:2]: pinned.get(row[:2]) or self._spreader.place(row) for row in some}
            left, may_be_stored = await self._write(
                some, lambda row: {"PutRequest": {"Item": _item(places[row[:2]])}}
            )
            if may_be_stored:  # In another part, each would be there twice.
                pinned.update(places)
            await self._spreader.throttled([row for row, _ in left])
            return left

        pinned: dict[Key, Row] = {}
        await self._write_all(list({row[:2]: row for row in rows}.values()), send)

    async def put_if(self, writes: Sequence[tuple[Row, str | None]]) -> list[bool]:
        return await _in_order_by_key(writes, lambda write: write[0][:2], lambda write: self._put_if(*write))

    async def delete(self, keys: Sequence[Key]) -> None:
        async def send(some: Sequence[Key]) -> list[tuple[Key, Fault]]:
            left, _ = await self._write(some, lambda key: {"DeleteRequest": {"Key": _key(key)}})
            return left

        await self._write_all(list(dict.fromkeys(keys)), send)

    async def delete_if(self, rows: Sequence[Row]) -> None:
        async def delete(row: Row) -> None:
            await self._conditional(
                "DeleteItem", {"Key": _key(row[:2])}, "n = :n", {":n": {"S": row.version}}
            )

        await together(map(delete, rows))

    async def scrub(self) -> None:
        """DynamoDB's storage is out of a client's reach."""

    async def add(self, amounts: Sequence[tuple[Key, int]], expires: float | None = None) -> list[int]:
        return await _in_order_by_key(amounts, lambda each: each[0], lambda each: self._add(*each, expires))

    async def range(
        self,
        partition: str,
        start: str = "",
        end: str | None = None,
        limit: int = 1000,
        reverse: bool = False,
    ) -> list[tuple[str, bytes]]:
        if end is not None and start >= end:
            return []
        bounds = {name: {"S": text} for name, text in ((":a", start), (":z", end)) if text}
        test = {"": "", ":a": " AND s >= :a", ":z": " AND s < :z", ":a:z": " AND s BETWEEN :a AND :z"}
        request: Json = {
            "TableName": self._name,
            "KeyConditionExpression": "p = :p" + test["".join(bounds)],
            "ExpressionAttributeValues": {":p": {"S": partition}, **bounds},
            "ProjectionExpression": "s, v, c, x",
            "ConsistentRead": True,
            "ScanIndexForward": not reverse,
        }
        found: list[tuple[str, bytes]] = []
        spare = 0
        while len(found) < limit:
            reply = await self._call("Query", request | {"Limit": limit - len(found) + spare})
            now = clock.now()
            live = [
                (item.s.S, item.value)
                for item in reply.Items
                if (not item.x or float(item.x.N) > now) and end != item.s.S
            ]
            found += live
            if not reply.LastEvaluatedKey:  # Only this means the end: a page can be empty.
                break
            request["ExclusiveStartKey"] = reply.LastEvaluatedKey
            if len(live) < len(reply.Items):  # Expired rows linger, and would be stepped over one by one.
                spare = min(4 * spare + 16, 1000)
        return found[:limit]

    async def _put_if(self, row: Row, version: str | None) -> bool:
        condition = _ABSENT if version is None else f"n = :n AND {_LIVE}"
        values = _now() if version is None else _now() | {":n": {"S": version}}
        outcome = await self._conditional(self._conditional_put, {"Item": _item(row)}, condition, values)
        if not isinstance(outcome, Refused):
            return True
        # It may have failed against its own first try.
        stored = (await self.get([row[:2]]))[0] if outcome.repeated else None
        return stored is not None and (stored.version, stored.value) == (row.version, row.value)

    async def _add(self, key: Key, amount: int, expires: float | None) -> int:
        """Each addition leaves a mark of its own, so that a second try sees it and adds nothing."""
        mark = f"m{secrets.token_urlsafe(9)}"
        changes = {"mark": {"N": str(int(clock.now()))}, **_expiry(expires)}
        update = {
            "Key": _key(key),
            "UpdateExpression": f"ADD c :c SET {', '.join(f'#{name} = :{name}' for name in changes)}",
            "ExpressionAttributeNames": {f"#{name}": name for name in changes} | {"#mark": mark},
            "ReturnValues": "ALL_NEW",
        }
        values = {":c": {"N": str(amount)}} | {f":{name}": value for name, value in changes.items()}
        condition = f"attribute_not_exists(v) AND {_LIVE} AND attribute_not_exists(#mark)"
        retries = Retries("dynamodb:UpdateItem", self._subject)
        while True:
            outcome = await self._conditional("UpdateItem", update, condition, values | _now(), retries)
            if not isinstance(outcome, Refused):
                # A try that had no answer may yet arrive, and must then find the mark.
                await self._clear_marks(key, outcome.Attributes, None if retries.failures else mark)
                return int(outcome.Attributes["c"]["N"])
            read = {"TableName": self._name, "Key": _key(key), "ConsistentRead": True}
            raw = await self._service.call("GetItem", read, self._subject)
            if mark in (stored := msgspec.json.decode(raw).get("Item", {})):
                return int(stored["c"]["N"])
            if item := _reply(raw).Item:
                await self._make_counter(key, item)

    async def _clear_marks(self, key: Key, counter: Json, own: str | None) -> None:
        """In a crowded counter, those that no try needs any more. The first release's marks are text, with no time."""
        marks = {name: float(value.get("N", 0)) for name, value in counter.items() if name[0] == "m"}
        spent = [name for name, at in marks.items() if name != own and at < clock.now() - MARK_NEEDED][:100]
        names = {f"#m{n}": name for n, name in enumerate([own, *spent] if own else spent)}
        if len(marks) > MOST_MARKS and names:
            update = {"UpdateExpression": f"REMOVE {', '.join(names)}", "ExpressionAttributeNames": names}
            with suppress(StoreError):  # The addition stands, and a later one will clear them.
                await self._conditional("UpdateItem", {"Key": _key(key)} | update, "attribute_exists(c)", {})

    async def _make_counter(self, key: Key, item: _Item) -> None:
        """Out of an expired row, or one that `put` wrote."""
        if not (row := item.row(key[0])):
            await self._conditional("DeleteItem", {"Key": _key(key)}, "x <= :now", _now())
        elif item.v:
            counter = _key(key) | {"c": {"N": str(int(row.value))}} | _expiry(row.expires)
            await self._conditional("PutItem", {"Item": counter}, "v = :v", {":v": {"B": row.value}})

    async def _conditional(
        self, operation: str, request: Json, condition: str, values: Json, retries: Retries | None = None
    ) -> _Reply | Refused:
        terms: Json = {"TableName": self._name, "ConditionExpression": condition}
        if values:
            terms["ExpressionAttributeValues"] = values
        whole = request | terms
        if operation == "TransactWriteItems":  # Only this has a token, by which DynamoDB knows a second try.
            whole = {"TransactItems": [{"Put": whole}], "ClientRequestToken": secrets.token_hex(16)}
        try:
            async with self._line((request.get("Key") or request["Item"])["p"]["S"]):
                return await self._call(operation, whole, retries)
        except Refused as refusal:
            if refusal.kind is not Kind.CONDITION:
                raise
            return refusal

    async def _write(
        self, entries: Sequence[T], request: Callable[[T], Json]
    ) -> tuple[list[tuple[T, Fault]], bool]:
        """Return those that there was no capacity for, and whether a try with no reply may have written them."""
        requests = [request(entry) for entry in entries]
        retries = Retries("dynamodb:BatchWriteItem", self._subject, is_patient=False)
        try:
            reply = await self._call("BatchWriteItem", {"RequestItems": {self._name: requests}}, retries)
        except Throttled:
            return [(entry, _UNPROCESSED) for entry in entries], retries.failures > 0
        left = set(map(_key_in, reply.UnprocessedItems.get(self._name, ())))
        pairs = zip(entries, requests, strict=True) if left else ()
        return [(entry, _UNPROCESSED) for entry, its in pairs if _key_in(its) in left], retries.failures > 0

    async def _write_all(
        self, entries: Sequence[K], send: Callable[[Sequence[K]], Awaitable[Sequence[tuple[K, Fault]]]]
    ) -> None:
        async def write(some: Sequence[K]) -> None:
            async with self._line(some[0][0]):
                await self._service.batch("BatchWriteItem", self._subject, some, send)

        await together(map(write, chunks(entries, 25)))

    async def _call(self, operation: str, request: Json, retries: Retries | None = None) -> _Reply:
        return _reply(await self._service.call(operation, request, self._subject, retries=retries))

    def _line(self, partition: str) -> asyncio.Semaphore:
        """For writes. A read has limits of its own, so it does not wait behind them."""
        return self._lines.get(partition) or self._lines.setdefault(
            partition, asyncio.Semaphore(MOST_FOR_KEY)
        )

    @property
    def _service(self) -> Service:
        return self._account.service("dynamodb")


async def _in_order_by_key(
    items: Sequence[T], key: Callable[[T], Key], act: Callable[[T], Awaitable[R]]
) -> list[R]:
    places: dict[Key, list[int]] = defaultdict(list)
    for place, item in enumerate(items):
        places[key(item)].append(place)
    results: dict[int, R] = {}

    async def one_key(its: list[int]) -> None:
        for place in its:
            results[place] = await act(items[place])

    await together(map(one_key, places.values()))
    return [results[place] for place in range(len(items))]


def _key(key: Key) -> Json:
    return {"p": {"S": key[0]}, "s": {"S": key[1]}}


def _key_in(request: Json) -> Key:
    item = request["PutRequest"]["Item"] if "PutRequest" in request else request["DeleteRequest"]["Key"]
    return item["p"]["S"], item["s"]["S"]


def _item(row: Row) -> Json:
    return _key(row[:2]) | {"v": {"B": row.value}, "n": {"S": row.version}} | _expiry(row.expires)


def _expiry(expires: float | None) -> Json:
    return {} if expires is None else {"x": {"N": repr(expires)}, "ttl": {"N": str(math.ceil(expires))}}


def _now() -> Json:
    return {":now": {"N": repr(clock.now())}}
