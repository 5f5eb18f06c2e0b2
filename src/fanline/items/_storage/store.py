"""A client's tables as the rest of the package reaches them: retried, counted and described."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import boto3
from botocore.exceptions import ClientError, HTTPClientError

from fanline.items._calls.request import Amended, Request
from fanline.items._clients.forms import form_of
from fanline.items._clients.transports import Async, Blocking, Params, Transport, is_async
from fanline.items._storage.bucket import Bucket
from fanline.items._storage.manifest import refuse_marker
from fanline.items._storage.placement import Placement, Policy, plan
from fanline.items._storage.schema import Schema, is_reserved
from fanline.items._storage.sizes import ITEM_LIMIT, KB, Item
from fanline.items.errors import REFUSED, ItemBusy, ItemError, code_of

PATIENCE = 60.0  # seconds
WRITES_PER_BATCH, READS_PER_BATCH = 25, 100
REMEMBERED = 300  # seconds; an index, a TTL or a first large item can come to a live table
_ALWAYS_FITS = 60 * KB  # even beside copies in five local indexes
_NEVER_MATTERS = 32 * KB  # even as one of the 100 in a transaction
_THROTTLED = {"ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"}
_CARRIED_OUT = -1.0
_send_by: ContextVar[float | None] = ContextVar("send_by", default=None)  # Set while a commit is sent.


class TooLate(Exception):
    """A request was not sent, since its time had passed."""


@dataclass
class Known:
    """What a client remembers of one table."""

    described: dict[str, tuple[float, Any]] = field(default_factory=dict)
    flag_due: float = 0  # When to read the table's flag again, by the monotonic clock.
    flag_closed: bool = False  # Whether it takes no more early items.


class Store:
    """One for each attached client, shared by its threads or tasks."""

    def __init__(self, client: Any, s3: Any, policy: Policy, keep: frozenset[str], tidy: bool) -> None:
        self.client, self.s3, self.policy, self.keep, self.tidy = client, s3, policy, keep, tidy
        self.io: Transport = Async() if is_async(client) else Blocking()
        self.tables: dict[str, Known] = defaultdict(Known)
        for operation in ("PutItem", "UpdateItem", "TransactWriteItems"):
            for stage, veto in (("needs-retry", _veto_retry), ("before-send", _veto_late)):
                event = f"{stage}.dynamodb.{operation}"
                client.meta.events.register_first(event, veto, unique_id=f"fanline-{event}")


class Calls:
    """The requests that are made of one table for one of the user's calls, whose capacity is reported as one.

    `plain` and `patient` speak in the client's form, and the other methods in Python values.
    """

    def __init__(self, store: Store, name: str = "", report: str | None = None) -> None:
        self.store, self.name, self.io, self.form = store, name, store.io, form_of(store.client)
        self._report = report if report != "NONE" else None
        self._consumed: list[Params] = []

    def on(self, name: str) -> "Calls":
        """For another table of the same call."""
        other = Calls(self.store, name, self._report)
        other._consumed = self._consumed
        return other

    @property
    def known(self) -> Known:
        return self.store.tables[self.name]

    async def schema(self, *, fresh: bool = False) -> Schema:
        schema: Schema = await self._describe("DescribeTable", lambda reply: Schema.of(reply["Table"]), fresh)
        return schema

    def measure(self, item: Item) -> tuple[int, Sequence[int]]:
        """As `Form.measure`, exactly enough for every decision that rests on a size."""
        return self.form.measure(item, min(self.store.policy.threshold, _NEVER_MATTERS))

    async def is_ordinary(self, size: int) -> bool:
        """Whether an item of this size is stored untouched."""
        return size <= self.store.policy.threshold and (
            size <= _ALWAYS_FITS or size <= (await self.schema()).room
        )

    async def plan(self, item: Item, room: int = ITEM_LIMIT, sizes: Sequence[int] = ()) -> Placement:
        schema = replace(await self.schema(), limit=room)
        schema.key_of(item)
        expiry = await self._describe("DescribeTimeToLive", _expiry_attributes, False)
        pinned = schema.indexed | expiry | self.store.keep
        return await self.io.compute(plan, item, self.store.policy, schema, pinned, sizes)

    async def refuse_reserved(self, subject: Item) -> None:
        """Check a caller's item or key, which is in the client's form."""
        if self.form.is_head(subject):
            refuse_marker()
        if self.form.may_have_reserved_key(subject):  # This spares an ordinary item the table's description.
            name = (await self.schema()).partition_key
            if name in subject and is_reserved(value := self.form.load({name: subject[name]})[name]):
                raise ItemError(
                    f"{name}={value!r} is in the range of keys reserved for pieces: choose another"
                )

    async def key_of(self, row: Item) -> Item:
        """The key of a row that is in the client's form."""
        return self.form.load((await self.schema()).key_of(row))

    async def bucket(self, name: str) -> Bucket:
        store = self.store
        if store.s3 is None:
            async with self.io.exclusive():
                region = store.client.meta.region_name
                store.s3 = store.s3 or await self.io.compute(lambda: boto3.client("s3", region_name=region))
        return Bucket(self.io, store.s3, name)

    def request(self, **params: Any) -> Amended:
        """A request of Fanline's own, to add expressions to."""
        for name in params.keys() & {"Item", "Key"}:
            params[name] = self.form.dump(params[name])
        return Amended(Request({"TableName": self.name} | params, self.form))

    async def plain(self, operation: str, params: Params) -> Params:
        """Retried only as the user's client is set to, exactly as without Fanline."""
        if self._report is None:
            return await self.io.call(self.store.client, operation, params)
        params = params | {"ReturnConsumedCapacity": self._report}
        reply = await self.io.call(self.store.client, operation, params)
        if consumed := reply.get("ConsumedCapacity"):
            self._consumed += consumed if isinstance(consumed, list) else [consumed]
        return reply

    async def patient(self, operation: str, params: Params) -> Params:
        """Waits out throttling: one large item can use up a table's capacity for some seconds."""
        attempts = Attempts(self.io, f"{self.name or 'DynamoDB'} kept throttling {operation}")
        while True:
            await attempts.next()
            try:
                return await self.plain(operation, params)
            except ClientError as error:
                if code_of(error) not in _THROTTLED:
                    raise

    async def unless_refused(self, operation: str, write: Amended) -> bool:
        """A patient conditional write, and whether its condition held."""
        try:
            await self.patient(operation, write.finished())
        except ClientError as error:
            if code_of(error) != REFUSED:
                raise
            return False
        return True

    async def at_most_once(self, operation: str, params: Params, send_by: float) -> Params:
        """Like `patient`, but never sent again after an attempt that may have been carried out."""
        token = _send_by.set(send_by)
        try:
            return await self.patient(operation, params)
        finally:
            _send_by.reset(token)

    async def put(self, row: Item) -> None:
        await self.patient("PutItem", self.request(Item=row).finished())

    async def head(self, key: Item) -> Item:
        """The row as it is now, or an empty one."""
        reply = await self.patient("GetItem", self.request(Key=key, ConsistentRead=True).finished())
        return self.form.load(reply.get("Item", {}))

    async def heads(self, keys: Sequence[Item], attributes: Iterable[str]) -> list[Item]:
        """These attributes of the rows that exist, as they are now."""
        look = Amended(Request({"ConsistentRead": True}, self.form))
        look.project(attributes)
        found: list[Item] = []
        for start in range(0, len(keys), READS_PER_BATCH):
            left = [self.form.dump(key) for key in keys[start : start + READS_PER_BATCH]]
            attempts = Attempts(self.io, f"{self.name} kept leaving reads unprocessed")
            while left:
                await attempts.next()
                asked = {self.name: look.finished() | {"Keys": left}}
                reply = await self.patient("BatchGetItem", {"RequestItems": asked})
                found += (self.form.load(row) for rows in reply["Responses"].values() for row in rows)
                left = [key for rest in reply.get("UnprocessedKeys", {}).values() for key in rest["Keys"]]
        return found

    async def delete_all(self, keys: Iterable[Item]) -> None:
        requests = [{"DeleteRequest": {"Key": self.form.dump(key)}} for key in keys]
        for start in range(0, len(requests), WRITES_PER_BATCH):
            left = requests[start : start + WRITES_PER_BATCH]
            attempts = Attempts(self.io, f"{self.name} kept leaving writes unprocessed")
            while left:
                await attempts.next()
                reply = await self.patient("BatchWriteItem", {"RequestItems": {self.name: left}})
                left = [request for rest in reply.get("UnprocessedItems", {}).values() for request in rest]

    def totalled(self, reply: Params) -> Params:
        """The reply with the whole call's capacity: one report, or a list if the call can name many tables."""
        if len(self._consumed) > ("ConsumedCapacity" in reply):
            tables: dict[str, list[Params]] = {}
            for report in self._consumed:
                tables.setdefault(report.get("TableName", ""), []).append(report)
            many = [_total(reports) for reports in tables.values()]
            reply["ConsumedCapacity"] = _total(many) if self.name else many
        return reply

    async def _describe(self, operation: str, read: Callable[[Params], Any], fresh: bool) -> Any:
        described = self.known.described
        last = described.get(operation)
        if fresh or last is None or last[0] <= time.monotonic():
            async with self.io.exclusive():
                if described.get(operation) is last:  # Or else another caller has just asked.
                    answer = read(await self.io.call(self.store.client, operation, {"TableName": self.name}))
                    described[operation] = (time.monotonic() + REMEMBERED, answer)
        return described[operation][1]


class Attempts:
    """Allows two at once, then more after growing pauses, and raises when patience runs out."""

    def __init__(self, io: Transport, trouble: str) -> None:
        self._io, self._trouble = io, trouble
        self._give_up, self._made = time.monotonic() + PATIENCE, 0

    async def next(self) -> None:
        self._made += 1
        if self._made > 3 and time.monotonic() > self._give_up:
            raise ItemBusy(f"{self._trouble} for {PATIENCE:g} seconds: try again when it is less busy")
        if self._made > 2:
            await self._io.sleep(random.uniform(0, min(0.01 * 2 ** min(self._made - 3, 7), 1)))


def _veto_retry(operation: Any, response: Any = None, caught_exception: Any = None, **_: object) -> None:
    """botocore's hook after each attempt. It raises, since older releases take any answer for a delay."""
    if _send_by.get() is None:
        return
    if caught_exception:
        raise caught_exception
    if response[0].status_code >= 500:
        raise ClientError(response[1], operation.name)
    if response[0].status_code < 400:  # botocore would still retry if the reply failed its checksum.
        _send_by.set(_CARRIED_OUT)


def _veto_late(**_: object) -> None:
    """botocore's hook after signing. It reads the wall clock, which runs on while a machine sleeps."""
    if (send_by := _send_by.get()) == _CARRIED_OUT:
        raise HTTPClientError(error="the reply to a commit was damaged")
    if send_by is not None and time.time() > send_by:
        raise TooLate


def _expiry_attributes(reply: Params) -> frozenset[str]:
    name = reply["TimeToLiveDescription"].get("AttributeName")
    return frozenset([name] if name else [])


def _total(reports: list[Params]) -> Params:
    total = {}
    for name in {name for report in reports for name in report}:
        parts = [report[name] for report in reports if name in report]
        first = parts[0]
        total[name] = (
            first if isinstance(first, str) else _total(parts) if isinstance(first, dict) else sum(parts)
        )
    return total
