"""The Broker port on SNS and SQS."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from fanline import clock
from fanline._util.tasks import alongside, together
from fanline.backends.aws.broker import wire
from fanline.backends.aws.broker.consumer import Sorted, SqsConsumer
from fanline.backends.aws.broker.dead_letters import DeadLetterReader
from fanline.backends.aws.broker.poller import Poller, per_call
from fanline.backends.aws.broker.producer import AwsProducer
from fanline.backends.aws.broker.queue_depth import DepthReader
from fanline.backends.aws.broker.queue_registry import QueueRegistry, WorkerQueues
from fanline.backends.aws.broker.receipts import Receipt, ReleaseMethod, hide, method_for
from fanline.backends.aws.broker.sqs import LONGEST_HOLD, Address, Queues
from fanline.backends.aws.broker.subscriptions import Subscriptions
from fanline.backends.aws.broker.watermarks import Watermarks
from fanline.backends.envelope import Envelope, new_id
from fanline.backends.ports import (
    DeadLetter,
    Delivery,
    Depth,
    Recorder,
    Release,
    Subscription,
    Unavailable,
    Unreachable,
)
from fanline.filters import Policy

log = logging.getLogger("fanline")


_describe = msgspec.msgpack.Encoder().encode
_described = msgspec.msgpack.Decoder(list[tuple[Receipt, int]]).decode


class SqsBroker:
    def __init__(
        self,
        registry: QueueRegistry,
        subscriptions: Subscriptions,
        queues: Queues,
        consumer: SqsConsumer,
        producer: AwsProducer,
        watermarks: Watermarks,
        poll: int,
    ) -> None:
        self._registry, self._subscriptions, self._queues = registry, subscriptions, queues
        self._consumer, self._producer, self._watermarks, self._poll = consumer, producer, watermarks, poll
        self._depths = DepthReader(registry, queues)
        self._dead_letters = DeadLetterReader(registry, queues)
        self._pollers: dict[str, Poller] = {}
        self._renewals: set[asyncio.Future[None]] = set()
        self._is_closing = False

    async def ensure(self, subscriptions: Sequence[Subscription]) -> None:
        """CloudFormation makes the queues. A missing one is reported when it is first used."""
        self._registry.declare(subscriptions)

    async def subscriptions(self) -> list[Subscription]:
        return await self._subscriptions.all()

    async def stack_filter(self, queue: str, topic: str) -> Policy | None:
        own = (await self._registry.find(queue)).own
        listing = await self._subscriptions.of(topic, own.is_ordered, exact=True)
        return None if listing.is_declared else listing.body_filters.get(own.name)

    async def unsubscribe(self, subscriptions: Sequence[Subscription]) -> None:
        """Subscriptions are the stack's: the next deploy ends them."""

    async def publish(
        self, envelopes: Sequence[Envelope], *, strict: bool = False, record: Recorder | None = None
    ) -> None:
        await self._producer.publish(envelopes, strict, record)

    async def enqueue(self, queue: str, envelopes: Sequence[Envelope]) -> None:
        worker = await self._registry.find(queue)
        messages = await self._producer.write_all(envelopes, worker.own.is_ordered)
        dues = [envelope.due for envelope in envelopes]
        return await self._producer.enqueue(worker, list(zip(messages, dues, strict=True)))

    async def receive(
        self, queue: str, limit: int, lease: float, wait: float = 0, early: bool = False
    ) -> list[Delivery]:
        poller = self._pollers.get(queue) or self._start_polling(await self._registry.find(queue))
        deliveries = await poller.receive(limit, lease, 0 if early else wait)
        if deliveries or (wait and not early):
            return deliveries
        worker = await self._registry.find(queue)
        if early:
            await self._producer.sweep(worker, everything=True)
        for address in worker.sources:
            came = 1
            while came and not deliveries:
                # To empty a queue it takes a long poll: a short one asks only some of SQS's servers.
                count = min(limit, per_call(address))
                came, deliveries = await self._fetch(worker, address, count, lease, int(early), early)
            if deliveries:
                break
        return deliveries

    async def reach(self, queue: str) -> None:
        """The least that shows that the network and the role lead to a queue."""
        await self._queues[(await self._registry.find(queue)).own].url()

    async def adopt(
        self, queue: str, records: Sequence[Mapping[str, Any]], attempts: int | None = None
    ) -> list[Delivery]:
        """The records of a Lambda event. Those left out are filtered, and deleted, or not due, and put off."""
        worker = await self._registry.find(queue)
        self._consumer.is_triggered = True
        by_name = {address.name: address for address in worker.sources}
        by_source: dict[Address, list[wire.Incoming]] = defaultdict(list)
        for record in records:
            source = by_name.get(record.get("eventSourceARN", "").rpartition(":")[2], worker.own)
            by_source[source].append(wire.from_lambda(record, source.is_ordered))
        deliveries = [
            delivery
            for address, messages in by_source.items()
            for delivery in await self._admit(worker, address, messages, math.inf)
        ]
        if attempts and not self._consumer.has_table:  # With no notes, nothing shows that it has ever run.
            for delivery in deliveries:
                delivery.attempt = min(delivery.attempt, attempts + 1)
        return deliveries

    async def extend(self, queue: str, deliveries: Sequence[Delivery], lease: float) -> None:
        now, held = time.monotonic(), [d.receipt for d in deliveries if not d.receipt.is_ended]
        self._renewals.add(renewal := asyncio.get_running_loop().create_future())
        try:
            await hide(self._queues, [(r, lease) for r in held if now < r.received + LONGEST_HOLD - 1])
            for receipt in held:
                if not receipt.is_ended:
                    receipt.until = now + math.ceil(lease)
        finally:
            self._renewals.remove(renewal)
            renewal.set_result(None)
        await self._watermarks.renewed(queue, deliveries, lease)

    def describe(self, deliveries: Sequence[Delivery]) -> bytes:
        """With the bodies, since giving an attempt back can take a copy of the message."""
        return _describe([(each.receipt, each.attempt) for each in deliveries])

    async def resume(self, queue: str, description: bytes) -> list[Delivery]:
        sources, deliveries = (await self._registry.find(queue)).sources, []
        self._watermarks.share(queue)  # Their own process has stalled, perhaps with a join's members in hand.
        for receipt, attempt in _described(description):
            receipt.until = math.inf  # The description does not show the renewals since it was made.
            deliveries.append(
                Delivery(wire.read(receipt.message, sources[receipt.address])[0], attempt, receipt)
            )
        return [each for each in deliveries if not each.receipt.is_ended]

    async def ack(self, queue: str, deliveries: Sequence[Delivery]) -> None:
        handles: dict[Address, list[str]] = defaultdict(list)
        for delivery in deliveries:
            receipt: Receipt = delivery.receipt
            handles[receipt.address].append(receipt.message.ReceiptHandle)
        await together(self._queues[address].delete(its) for address, its in handles.items())
        for delivery in deliveries:
            delivery.receipt.end()

    async def release(self, queue: str, releases: Sequence[Release]) -> None:
        """A lease ends at the last step, so it is still renewed while an earlier one meets an outage."""
        await self._await_renewals()
        by_method: dict[ReleaseMethod, list[Release]] = defaultdict(list)
        for release in releases:
            if time.monotonic() < release.delivery.receipt.until:  # Otherwise it is back, or somebody else's.
                by_method[method_for(release)].append(release)
        hidden = by_method[ReleaseMethod.HIDE] if self._consumer.is_triggered else []
        firsts = [Release(each.delivery) for each in hidden if each.delivery.receipt.receives == 1]
        await self._consumer.note(by_method[ReleaseMethod.NOTE] + firsts)
        staying = by_method[ReleaseMethod.HIDE] + by_method[ReleaseMethod.NOTE]
        for release in staying:
            release.delivery.receipt.is_ended = True
        await self._await_renewals()  # One that arrived later would replace the delay.
        await hide(self._queues, [(release.delivery.receipt, _in_place(release)) for release in staying])
        for release in staying:
            release.delivery.receipt.end()
        if copied := by_method[ReleaseMethod.COPY]:
            worker, copies = await self._registry.find(queue), []
            for delivery, delay, refund in copied:
                wake = clock.now() + delay if delay else None
                copies.append((await self._copy(worker, delivery, delivery.attempt - refund, wake), wake))
            await self._producer.enqueue(worker, copies)
            await self.ack(queue, [release.delivery for release in copied])

    async def dead_letter(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        worker, messages = await self._registry.find(queue), []
        for delivery, reason, traceback, died, _ in letters:
            death = wire.as_text(wire.Death(reason, traceback, died, delivery.attempt))
            message = await self._copy(worker, delivery, limit=wire.SQS_LIMIT - len(death.encode()) - 100)
            message.attributes[wire.DEATH] = death
            # A key of its own, or reading one letter would hide the others with its key.
            message.group = new_id() if message.ordered else None
            messages.append(message)
        await self._queues[worker.dead].send(messages)
        await self.ack(queue, [letter.delivery for letter in letters])
        self._depths.forget_dead(queue)

    async def depth(self, limit: int | None = None, needed: Sequence[str] = ()) -> dict[str, Depth]:
        depths = await self._depths.depths(needed or self._pollers)
        for name, poller in self._pollers.items():
            if poller.brought and name in depths:  # SQS has them as in flight, but no worker has them yet.
                oldest = min(delivery.envelope.ready_since for delivery in poller.brought)
                waiting = depths[name].waiting + len(poller.brought)
                depths[name] = depths[name]._replace(waiting=waiting, oldest=oldest)
        return depths

    async def confirm_empty(self, queues: Sequence[str]) -> bool:
        """SQS's counts can lag by a minute, but a long poll asks every server."""
        started = time.monotonic()
        workers = [await self._registry.find(queue) for queue in queues]

        async def is_empty(worker: WorkerQueues, address: Address) -> bool:
            if any(await self._depths.counts(worker)):
                return False
            with suppress(Unreachable):  # A role that only watches has to go by the counts.
                await self._probe(worker, address)
            return self._depths.received.get(worker.name, (-math.inf,))[0] < started

        # Twice, since a message can move from a queue not yet asked to one that has just answered.
        for _ in range(2):
            if not all(
                await together(is_empty(worker, address) for worker in workers for address in worker.sources)
            ):
                return False
        return not any(map(any, await together(map(self._depths.counts, workers))))

    async def watermark(self, queue: str, lease: float, ignoring: str) -> float:
        worker = await self._registry.find(queue)

        async def polled_empty() -> float | None:
            started, poller = time.monotonic(), self._pollers.get(queue)
            if poller and poller.brought:
                return None
            if poller and started < poller.asked_at + self._poll:
                return started - poller.empty_at
            if not self._consumer.is_triggered:  # An invocation is billed for the second that a poll takes.
                with suppress(Unreachable):
                    found = await together(self._probe(worker, address) for address in worker.sources)
                    return None if any(found) else time.monotonic() - started
            return math.inf

        return await self._watermarks.read(worker, lease, ignoring, self._consumer.is_triggered, polled_empty)

    def dead(self, queue: str) -> AsyncIterator[list[DeadLetter]]:
        return self._dead_letters.read(queue)

    async def redrive(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        worker = await self._registry.find(queue)
        await self._producer.enqueue(worker, [(await self._copy(worker, x.delivery), None) for x in letters])
        for letter in letters:
            letter.delivery.receipt.is_redriven = True
        await self.purge(queue, letters)

    async def purge(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        await self.ack(queue, [letter.delivery for letter in letters])
        self._depths.forget_dead(queue)

    async def retire(self, queue: str) -> None:
        """Subscriptions are the stack's: the next deploy ends this one, and keeps the queue."""

    async def close(self) -> None:
        self._is_closing = True
        await together(poller.close() for poller in self._pollers.values())
        await self._dead_letters.close()

    def _start_polling(self, worker: WorkerQueues) -> Poller:
        name = worker.name
        poller = Poller(
            list(worker.sources),
            lambda address, limit, lease: self._fetch(
                worker, address, limit, lease, self._poll, is_patient=True
            ),
            lambda deliveries: self.release(name, [Release(each, refund=True) for each in deliveries]),
        )
        return self._pollers.setdefault(name, poller)

    async def _await_renewals(self) -> None:
        if self._renewals:
            await asyncio.wait(self._renewals)

    async def _probe(self, worker: WorkerQueues, address: Address) -> bool:
        """Whether a long poll finds a message. That goes back with its attempt."""
        came, deliveries = await self._fetch(worker, address, 1, 30, 1)
        await self.release(worker.name, [Release(delivery, refund=True) for delivery in deliveries])
        if came:
            self._depths.seen_waiting[worker.name] = time.monotonic()
        return bool(came)

    async def _fetch(
        self,
        worker: WorkerQueues,
        address: Address,
        limit: int,
        lease: float,
        wait: int,
        early: bool = False,
        is_patient: bool = False,
    ) -> tuple[int, list[Delivery]]:
        seconds = min(math.ceil(lease), LONGEST_HOLD)
        if not (messages := await self._queues[address].receive(limit, seconds, wait)):
            return 0, []
        # Only these can need the table or the bucket before a worker has them.
        if is_patient and (address.owner or address.is_ordered or worker.layout.sifts):
            return len(messages), await self._admit_patiently(worker, address, messages, seconds)
        return len(messages), await self._admit(worker, address, messages, seconds, early)

    async def _admit_patiently(
        self, worker: WorkerQueues, address: Address, messages: list[wire.Incoming], lease: int
    ) -> list[Delivery]:
        """Hold them through an outage of the table or the bucket. Each lapse would cost them an attempt."""
        holds = [(message.ReceiptHandle, lease) for message in messages]

        async def renew() -> NoReturn:
            while True:
                await asyncio.sleep(lease / 4)
                await self._queues[address].hide(holds)

        async def sort() -> Sorted:
            while True:
                try:
                    return await self._consumer.sort(worker, address, messages, lease, False)
                except Unavailable as error:
                    if self._is_closing:
                        raise
                    log.error("%s: waiting for the store, with no attempts used: %s", worker.name, error)
                    await asyncio.sleep(1)

        ready, undue, _ = groups = await alongside(sort(), renew())
        for delivery in [*ready, *(release.delivery for release in undue)]:
            delivery.receipt.until = max(delivery.receipt.until, time.monotonic() + lease / 2)
        return await self._accept(worker, messages, groups)

    async def _admit(
        self,
        worker: WorkerQueues,
        address: Address,
        messages: list[wire.Incoming],
        lease: float,
        early: bool = False,
    ) -> list[Delivery]:
        return await self._accept(
            worker, messages, await self._consumer.sort(worker, address, messages, lease, early)
        )

    async def _accept(
        self, worker: WorkerQueues, messages: list[wire.Incoming], groups: Sorted
    ) -> list[Delivery]:
        name, (ready, undue, unwanted) = worker.name, groups
        self._depths.received[name] = time.monotonic(), messages[0].Attributes.SentTimestamp / 1000
        if undue:
            await self.release(name, undue)
        if unwanted:
            await self.ack(name, unwanted)
        return ready

    async def _copy(
        self,
        worker: WorkerQueues,
        delivery: Delivery,
        spent: int = 0,
        wake: float | None = None,
        limit: int = wire.SNS_LIMIT,
    ) -> wire.Outgoing:
        """The default limit is one that a table row can hold too."""
        envelope = delivery.envelope
        message = await self._producer.write(envelope, worker.own.is_ordered, limit, spent, wake)
        if not envelope.topic and not envelope.packed and wire.SIZE not in message.attributes:
            as_it_came = replace(message, attributes=wire.untouched(delivery.receipt.message))
            message = as_it_came if as_it_came.size <= limit else message
        return wire.with_external(message, delivery.receipt.message, limit)


def _in_place(release: Release) -> float:
    return min(release.delay, max(release.delivery.receipt.latest_wake() - clock.now(), 1))
