"""The Broker port on SQLite. A message is one row in each queue that it reaches; see `schema` for its states."""

import asyncio
import math
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import count

import msgspec

from fanline import clock
from fanline.backends import payloads
from fanline.backends.envelope import Envelope
from fanline.backends.indexes import error_group
from fanline.backends.ports import DeadLetter, Delivery, Depth, Recorder, Release, Route, Subscription
from fanline.backends.priorities import Priorities
from fanline.backends.records import URGENT, read_envelope
from fanline.backends.sqlite import dead_letters, ordering, queue_depth
from fanline.backends.sqlite.blobs import FileBlobs
from fanline.backends.sqlite.connection import Step
from fanline.backends.sqlite.database import Database
from fanline.backends.sqlite.fair_queuing import take
from fanline.backends.sqlite.publisher import REROUTE, SqlitePublisher
from fanline.backends.sqlite.schema import DEAD, DELAYED, LEASED, READY, RETRYING

POLL = 0.01
"""SQLite cannot call another process, so an idle instance looks this often."""
LONG_WAIT = 250
"""Milliseconds."""
STEP_BACK = 2000
"""A clock that is this many milliseconds behind a queue's has been set back."""

_CLOCK = "(SELECT clock FROM queues WHERE id = ?1)"
_NOW = "ifnull(?2, CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER))"
# Leases and retries are spans of time, so when the clock is set back they move with it.
_TICK = f"""
    UPDATE messages SET at = at - ({_CLOCK} - {_NOW})
    WHERE queue = (SELECT id FROM queues WHERE id = ?1 AND clock > {_NOW} + {STEP_BACK})
    AND state IN ({LEASED}, {RETRYING});
    UPDATE queues SET clock = {_NOW} WHERE id = ?1
"""
_DUE = (
    f"SELECT seq FROM messages WHERE queue = ?1 AND state IN ({LEASED}, {RETRYING}, {DELAYED}) AND at <= ?2"
)
_READY = f"SELECT 1 FROM messages WHERE queue = ?1 AND state = {READY}"
# How many urgent messages are ready or due, whether any normal one is ready, and whether any is due.
_WORK = f"""
    SELECT (SELECT count(*) FROM ({_READY} AND at >= {URGENT} LIMIT ?3))
    + (SELECT count(*) FROM messages WHERE seq IN ({_DUE} LIMIT 5000) AND lane = {URGENT}),
    EXISTS ({_READY} AND at < {URGENT}), EXISTS ({_DUE}) OR {_CLOCK} > ?2 + {STEP_BACK}
"""
# A receive that had to wait for the lock takes no lapsed lease, since its holder had to wait too.
_WAKE = f"""
    UPDATE messages SET state = {READY}, at = lane
    WHERE seq IN ({_DUE} AND (state != {LEASED} OR {_CLOCK} < ?2 + {LONG_WAIT}) LIMIT 5000)
"""
_LEASES = f"""
    SELECT seq, lease, attempts, envelope FROM messages
    WHERE queue = ? AND state = {LEASED} AND at >= ? AND lease BETWEEN ? AND ?
"""
_HELD = "seq = ?2 AND lease = ?3"
_ALL_HELD = "seq IN (SELECT value FROM json_each(?2)) AND lease = ?3"
_EXTEND = f"UPDATE messages SET state = {LEASED}, at = {_CLOCK} + ?4 WHERE {_ALL_HELD}"
_REMOVE = f"DELETE FROM messages WHERE {_ALL_HELD}"
_REMOVE_ORDERED = f"{ordering.passing_on(_ALL_HELD)}; {_REMOVE}"
_RELEASE = f"""
    UPDATE messages SET state = {RETRYING}, at = {_CLOCK} + ?4, attempts = attempts - ?5, lease = NULL WHERE {_HELD}
"""
# A lease number of its own, so that only a reader of dead letters can name the row from now on.
_DEAD_LETTER = f"""
    {ordering.passing_on(_HELD)};
    UPDATE messages SET state = {DEAD}, at = ?4, reason = ?5, traceback = ?6, attempts = ?7, error = ?8,
    lease = ~lease
    WHERE {_HELD}
"""
# A new row, which on an ordered topic goes behind what is under way.
_REDRIVE = f"""
    {ordering.appending(f"SELECT queue, lane, key, blob, envelope FROM messages WHERE {_HELD}")};
    DELETE FROM messages WHERE {_HELD}
"""
_RETIRE = f"""
    DELETE FROM subscriptions WHERE queue = (SELECT id FROM queues WHERE name = ?1);
    DELETE FROM queues WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM messages WHERE queue = queues.id);
    {REROUTE}
"""
_TOKENS = 2**22
"""Each broker has a range of this many lease numbers, by which its leases can be found."""


class SqliteBroker:
    """A receipt is a row's seq and the number of the lease on it."""

    def __init__(self, database: Database, blobs: FileBlobs, publisher: SqlitePublisher) -> None:
        self._database, self._blobs, self._publisher = database, blobs, publisher
        self._first_token = 2**62 + int.from_bytes(os.urandom(5)) * _TOKENS
        self._receives, self._priorities = count(), Priorities()
        self._dozing: set[asyncio.Future[None]] = set()

    async def ensure(self, subscriptions: Sequence[Subscription]) -> None:
        await self._database.write(self._publisher.subscribing(subscriptions))

    async def subscriptions(self) -> list[Subscription]:
        return self._publisher.subscriptions()

    async def unsubscribe(self, subscriptions: Sequence[Subscription]) -> None:
        await self._database.write(self._publisher.unsubscribing(subscriptions))

    async def publish(
        self, envelopes: Sequence[Envelope], *, strict: bool = False, record: Recorder | None = None
    ) -> None:
        await self._deliver(envelopes, self._publisher.route(envelopes, strict), record)

    async def enqueue(self, queue: str, envelopes: Sequence[Envelope]) -> None:
        self._publisher.queue_id(queue)
        await self._deliver(envelopes, [Route(queue, "", False, envelopes)], None)

    async def receive(
        self, queue: str, limit: int, lease: float, wait: float = 0, early: bool = False
    ) -> list[Delivery]:
        number, give_up = self._publisher.queue_id(queue), time.monotonic() + wait
        while True:
            now = int(clock.now() * 1000)
            due, milliseconds = (number, 2**62 if early else now), _milliseconds(lease)
            [(urgent, has_normal, has_due)] = self._database.select(_WORK, *due, limit)
            if urgent or has_normal or has_due:
                token = self._first_token + next(self._receives) % _TOKENS
                steps = take(
                    number, *self._priorities.split(queue, limit, urgent, has_normal), milliseconds, token
                )
                await self._database.write(_tick(number), Step(_WAKE, [due] if has_due else []), *steps)
                if taken := self._leases(number, now + milliseconds - 1, token, token):
                    return taken
                if clock.now() * 1000 > now + LONG_WAIT:
                    await asyncio.sleep(LONG_WAIT / 1000)
            if time.monotonic() >= give_up:
                return []
            await self._doze()

    async def extend(self, queue: str, deliveries: Sequence[Delivery], lease: float) -> None:
        number = self._publisher.queue_id(queue)
        rows = [(number, *held, _milliseconds(lease)) for held in _by_lease(deliveries)]
        await self._database.write(_tick(number), Step(_EXTEND, rows))

    def describe(self, deliveries: Sequence[Delivery]) -> bytes:
        return self._first_token.to_bytes(8)

    async def resume(self, queue: str, description: bytes) -> list[Delivery]:
        first = int.from_bytes(description)
        return self._leases(self._publisher.queue_id(queue), 0, first, first + _TOKENS - 1)

    async def ack(self, queue: str, deliveries: Sequence[Delivery]) -> None:
        envelopes = [delivery.envelope for delivery in deliveries]
        # An envelope that could not be read has no topic, and its row may have an order key.
        sql = _REMOVE_ORDERED if [e for e in envelopes if e.key is not None or not e.topic] else _REMOVE
        await self._database.write(Step(sql, [(queue, *held) for held in _by_lease(deliveries)]))
        self._rouse()
        if keys := payloads.keys_of(envelopes):
            await self._blobs.prune(keys)

    async def release(self, queue: str, releases: Sequence[Release]) -> None:
        number = self._publisher.queue_id(queue)
        rows = [
            (number, *delivery.receipt, _milliseconds(delay), refund) for delivery, delay, refund in releases
        ]
        await self._database.write(_tick(number), Step(_RELEASE, rows))

    async def dead_letter(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        rows = [
            (
                queue,
                *delivery.receipt,
                int(died * 1000),
                reason,
                traceback,
                delivery.attempt,
                error_group(reason),
            )
            for delivery, reason, traceback, died, _ in letters
        ]
        await self._database.write(Step(_DEAD_LETTER, rows))

    async def depth(self, limit: int | None = None, needed: Sequence[str] = ()) -> dict[str, Depth]:
        ahead = self._database.select("SELECT id FROM queues WHERE clock > ?", clock.now() * 1000 + STEP_BACK)
        if ahead:  # Or a worker that is asleep would not be woken for its retries.
            await self._database.write(*(_tick(number) for (number,) in ahead))
        return self._database.read(lambda db: queue_depth.depths(db, limit))

    async def confirm_empty(self, queues: Sequence[str]) -> bool:
        depths = await self.depth(1)
        return not any(depths[queue].waiting or depths[queue].in_flight for queue in queues)

    async def watermark(self, queue: str, lease: float, ignoring: str) -> float:
        number = self._publisher.queue_id(queue)
        return self._database.read(lambda db: queue_depth.watermark(db, number, ignoring))

    async def dead(
        self, queue: str, group: int | None = None, after: str = "", containing: bytes = b""
    ) -> AsyncIterator[list[DeadLetter]]:
        number = self._publisher.queue_id(queue)
        async for page in dead_letters.pages(self._database, number, group, after, containing):
            yield page

    async def dead_groups(self, queue: str, limit: int) -> tuple[list[tuple[int, int, str]], int]:
        return dead_letters.groups(self._database, self._publisher.queue_id(queue), limit)

    async def redrive(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        await self._database.write(Step(_REDRIVE, [(queue, *letter.delivery.receipt) for letter in letters]))

    async def purge(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        await self.ack(queue, [letter.delivery for letter in letters])

    async def retire(self, queue: str) -> None:
        await self._database.write(Step(_RETIRE, [(queue,)]))

    async def _deliver(
        self, envelopes: Sequence[Envelope], routes: Sequence[Route], record: Recorder | None
    ) -> None:
        if payloads.is_big(envelopes):
            await asyncio.to_thread(self._publisher.deliver, routes, record)
        else:
            await self._database.write(*self._publisher.steps(routes, record))
        self._rouse()

    def _leases(self, queue: int, ending_after: int, first: int, last: int) -> list[Delivery]:
        return [
            Delivery(read_envelope(seq, raw), attempt, (seq, token))
            for seq, token, attempt, raw in self._database.select(_LEASES, queue, ending_after, first, last)
        ]

    async def _doze(self) -> None:
        loop = asyncio.get_running_loop()
        self._dozing.add(woken := loop.create_future())
        alarm = loop.call_later(POLL, self._rouse)
        try:
            await woken
        finally:
            alarm.cancel()

    def _rouse(self) -> None:
        """This process has added work, or unblocked an order key: no need to wait for the next look."""
        while self._dozing:
            if not (woken := self._dozing.pop()).done():
                woken.set_result(None)


def _tick(queue: int) -> Step:
    """Set the queue's clock. SQLite reads the real time itself, since a commit can be long after this call."""
    return Step(_TICK, [(queue, None if clock.now is time.time else int(clock.now() * 1000))])


def _by_lease(deliveries: Iterable[Delivery]) -> list[tuple[str, int]]:
    seqs = defaultdict(list)
    for delivery in deliveries:
        seq, lease = delivery.receipt
        seqs[lease].append(seq)
    return [(msgspec.json.encode(held).decode(), lease) for lease, held in seqs.items()]


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
