"""Every message that Fanline sends on AWS: to a topic, to one queue, or to wait in the table until it is due."""

import asyncio
import logging
import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

import msgspec

from fanline import clock
from fanline._util.tasks import alongside, together
from fanline.backends import routing, spreading
from fanline.backends.aws.broker import wire
from fanline.backends.aws.broker.overtaking import Overtaking
from fanline.backends.aws.broker.queue_registry import WorkerQueues, address_of
from fanline.backends.aws.broker.sns import SnsTopic
from fanline.backends.aws.broker.sqs import LONGEST_DELAY, Address, Queues
from fanline.backends.aws.broker.subscriptions import Subscriptions
from fanline.backends.aws.client.account import Account
from fanline.backends.aws.client.service import chunks
from fanline.backends.aws.layout import Existing, Layout
from fanline.backends.aws.storage.blobs import S3Blobs
from fanline.backends.envelope import Envelope, new_id
from fanline.backends.ports import Recorder, Row, Subscription, Table, Unavailable, Unreachable
from fanline.errors import StoreError

log = logging.getLogger("fanline")

MOST_UNRECORDED = 10_000
"""Ledger rows that are kept for a later try while the table is unavailable."""
ROOMS_AT_ONCE = 4
TURN, RENEW_TURN = 60, 15
"""Seconds for which one process has a waiting room to itself, and after which it asks for as long again."""


class AwsProducer:
    def __init__(
        self,
        account: Account,
        layout: Layout,
        existing: Mapping[str, str],
        subscriptions: Subscriptions,
        queues: Queues,
        table: Table,
        blobs: S3Blobs,
    ) -> None:
        self._account, self._layout, self._existing = account, layout, existing
        self._subscriptions, self._queues, self._table, self._blobs = subscriptions, queues, table, blobs
        self._overtaking = Overtaking(layout, queues)
        self._unrecorded: list[Row] = []
        self._has_warned = False

    async def write(
        self, envelope: Envelope, ordered: bool, limit: int, spent: int = 0, wake: float | None = None
    ) -> wire.Outgoing:
        """Measured as it will be sent, and with its body moved to S3 if that is over `limit`."""
        if message := _inline(envelope, ordered, limit, spent, wake):
            return message
        until = max(clock.now(), wake or 0, envelope.due or 0)
        return wire.write(await self._blobs.addressed(envelope, until), ordered, spent, wake)

    async def write_all(self, envelopes: Sequence[Envelope], ordered: bool) -> list[wire.Outgoing]:
        """New messages, in order. Those that go to S3 go side by side."""
        inline = [_inline(envelope, ordered, wire.SNS_LIMIT) for envelope in envelopes]
        big = [envelope for envelope, message in zip(envelopes, inline, strict=True) if not message]
        pointers = iter(await together(self.write(envelope, ordered, wire.SNS_LIMIT) for envelope in big))
        return [message or next(pointers) for message in inline]

    async def publish(self, envelopes: Sequence[Envelope], strict: bool, record: Recorder | None) -> None:
        by_topic, listings = routing.by_topic(envelopes), {}
        for topic, its in by_topic.items():
            listings[topic] = listing = await self._subscriptions.of(topic, _is_ordered(its), strict=strict)
            if strict and listing.is_unread:
                raise routing.no_subscriber(
                    topic, f"the stack {self._layout.stack} in {self._account.region}"
                )
        await together(
            self._publish(topic, its, listings[topic].subscriptions) for topic, its in by_topic.items()
        )
        for topic, its in by_topic.items():
            in_burst = any(envelope.burst for envelope in its)
            recorded = [each for each in listings[topic].subscriptions if in_burst or each.timed]
            if record and recorded:
                await self.record(record(routing.Router(recorded).route(its, False)))

    async def record(self, rows: Sequence[Row] = ()) -> None:
        """Store these, and any that are owed. Their messages are sent, so a failure here must not fail the publish."""
        rows, self._unrecorded = [*self._unrecorded, *rows], []
        try:
            if rows:
                await self._table.put(rows)
        except (StoreError, asyncio.CancelledError) as error:  # A caller may not outwait a throttle.
            if isinstance(error, Unavailable | asyncio.CancelledError):
                self._unrecorded = [*rows, *self._unrecorded][:MOST_UNRECORDED]
            if not isinstance(error, StoreError):
                raise
            if self._unrecorded or not self._has_warned:
                self._has_warned = True
                log.warning("messages were published, but reports do not count them yet: %s", error)

    async def next_due(self, worker: WorkerQueues) -> float:
        """Of the messages that wait in the table."""
        rooms = await spreading.parts(self._table, _waiting_room(worker))
        firsts = await together(self._table.range(room, end="~", limit=1) for room in rooms)
        return min([float(first[0][0].partition("/")[0]) for first in firsts if first], default=math.inf)

    async def enqueue(
        self, worker: WorkerQueues, messages: Sequence[tuple[wire.Outgoing, float | None]]
    ) -> None:
        """Each when it is due. SQS delays for 15 minutes at most, so one that is due later waits in the table."""
        far = clock.now() + (math.inf if worker.own.is_ordered else LONGEST_DELAY)
        if rows := [
            Row(_waiting_room(worker), f"{wake:015.3f}/{new_id()}", msgspec.msgpack.encode(message))
            for message, wake in messages
            if wake and wake > far
        ]:
            # With no table it goes round the queue instead, a quarter of an hour at a time.
            with suppress(Unreachable):
                await self._table.put(rows)
                messages = [(message, wake) for message, wake in messages if not wake or wake <= far]
        await self._send(worker, [_delayed(message, wake) for message, wake in messages])

    async def sweep(self, worker: WorkerQueues, everything: bool = False) -> None:
        """Hand to SQS those that it can now delay by itself."""
        rooms = await spreading.parts(self._table, _waiting_room(worker))
        for some in chunks(random.sample(rooms, len(rooms)), ROOMS_AT_ONCE):  # Others then sweep other rooms.
            await together(self._sweep(worker, room, everything) for room in some)

    async def _sweep(self, worker: WorkerQueues, room: str, everything: bool) -> None:
        end = "~" if everything else f"{clock.now() + LONGEST_DELAY:015.3f}"
        while await self._table.range(room, end=end, limit=1):
            # Every process sweeps, and two at once would send each message twice.
            turn = Row(room, "~sweeping", b"", new_id(), clock.now() + TURN)
            if not (await self._table.put_if([(turn, None)]))[0]:
                return
            try:
                await alongside(self._hand_over(worker, room, end, everything), self._keep(turn))
            finally:
                await self._table.delete_if([turn])

    async def _hand_over(self, worker: WorkerQueues, room: str, end: str, at_once: bool) -> None:
        page = await self._table.range(room, end=end, limit=200)
        await self._send(
            worker,
            [
                _delayed(
                    msgspec.msgpack.decode(value, type=wire.Outgoing),
                    None if at_once else float(sort.partition("/")[0]),
                )
                for sort, value in page
            ],
        )
        await self._table.delete([(room, sort) for sort, _ in page])

    async def _keep(self, turn: Row) -> NoReturn:
        """A page of big messages can be throttled for longer than a turn."""
        while True:
            await asyncio.sleep(RENEW_TURN)
            with suppress(StoreError):
                await self._table.put_if([(turn._replace(expires=clock.now() + TURN), turn.version)])

    async def _send(self, worker: WorkerQueues, messages: Sequence[wire.Outgoing]) -> None:
        await self._queues[worker.own].send([message for message in messages if not message.is_urgent])
        await self._queues[worker.high].send([message for message in messages if message.is_urgent])

    async def _publish(self, topic: str, envelopes: list[Envelope], subscribers: list[Subscription]) -> None:
        ordered = _is_ordered(envelopes)
        messages = await self.write_all(envelopes, ordered)
        if topic in self._existing:
            theirs = Existing.parse(self._existing[topic])
            if theirs.service == "sns":
                await SnsTopic(self._account, self._existing[topic], is_ours=False).send(messages)
            else:
                timed = [_delayed(message, e.due) for message, e in zip(messages, envelopes, strict=True)]
                await self._queues[address_of(theirs)].send(timed)
            return
        if any(envelope.is_urgent for envelope in envelopes):
            messages = await self._overtaking.send(envelopes, messages, subscribers)
        # A body filter drops every pointer, so those subscribers are served from here.
        passing = defaultdict(list)
        pointers = [(e, m) for e, m in zip(envelopes, messages, strict=True) if wire.SIZE in m.attributes]
        if pointers and not ordered:
            filters = (await self._subscriptions.of(topic, ordered, exact=True)).body_filters
            for envelope, message in pointers if filters else ():
                body = routing.decoded(envelope.body)
                for queue in [queue for queue, policy in filters.items() if routing.passes(policy, body)]:
                    passing[queue].append(message)
        await (await self._subscriptions.topic(topic, ordered)).send(messages)
        await together(self._queues[Address(queue)].send(its) for queue, its in passing.items())


def _is_ordered(envelopes: Sequence[Envelope]) -> bool:
    return envelopes[0].key is not None


def _inline(
    envelope: Envelope, ordered: bool, limit: int, spent: int = 0, wake: float | None = None
) -> wire.Outgoing | None:
    if envelope.packed or len(envelope.body) >= limit:
        return None
    message = wire.write(envelope, ordered, spent, wake)
    return message if message.size <= limit else None


def _waiting_room(worker: WorkerQueues) -> str:
    return spreading.LONG_DELAYS + worker.name


def _delayed(message: wire.Outgoing, wake: float | None) -> wire.Outgoing:
    if wake and not message.ordered:
        message.delay = min(max(math.ceil(wake - clock.now()), 0), LONGEST_DELAY)
    return message
