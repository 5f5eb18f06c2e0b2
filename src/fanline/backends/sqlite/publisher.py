"""Subscribing and publishing on SQLite, as plain sync code. The broker's async forms use the same steps."""

import math
from collections.abc import Sequence
from functools import cache

import msgspec

from fanline._util import compression
from fanline.backends import payloads, routing
from fanline.backends.envelope import Envelope
from fanline.backends.ports import INLINE_LIMIT, Recorder, Route, Subscription, Unreachable
from fanline.backends.records import URGENT, lane, write_envelope
from fanline.backends.sqlite import blobs, ordering, table
from fanline.backends.sqlite.blobs import FileBlobs
from fanline.backends.sqlite.connection import Step
from fanline.backends.sqlite.database import Aborted, Database
from fanline.backends.sqlite.schema import DELAYED, READY
from fanline.errors import StoreError

_SUBSCRIPTIONS = (
    "SELECT name, topic, filter, ordered, timed FROM subscriptions JOIN queues ON queue = id ORDER BY seq"
)
REROUTE = "UPDATE routing SET version = random()"
"""For every transaction that changes subscriptions. A count would repeat in a store that is restored or made anew."""
_SUBSCRIBE = f"""
    INSERT OR IGNORE INTO queues (name) VALUES (?1);
    INSERT INTO subscriptions SELECT ?2, id, ?3, ?5, ?4, NULL FROM queues WHERE name = ?1
    ON CONFLICT DO UPDATE SET ordered = ?4;
    {REROUTE}
"""
_UNSUBSCRIBE = f"""
    DELETE FROM subscriptions
    WHERE queue = (SELECT id FROM queues WHERE name = ?1) AND topic = ?2 AND filter = ?3 AND timed = ?5;
    {REROUTE}
"""
# The padding is the room that a first lease takes. SQLite writes a row that changes size anew, body and all.
_INSERT = """
    INSERT INTO messages (queue, state, at, lane, blob, envelope, lease) VALUES (
        (SELECT id FROM queues WHERE name = ?1), ?2, ?3, ?4, nullif(?5, 0), ?6,
        zeroblob(CASE WHEN ?3 THEN 6 ELSE 14 END)
    )
"""
_APPEND = ordering.appending(
    "SELECT (SELECT id FROM queues WHERE name = ?1) queue, 0 lane, ?2 key, nullif(?3, 0) blob, ?4 envelope"
)


def insert(queue: str, envelopes: Sequence[Envelope]) -> list[Step]:
    rows, ordered = [], []
    burst, its_lane = None, 0
    for envelope in envelopes:
        if envelope.burst is not burst:
            burst, its_lane = envelope.burst, lane(envelope.burst)
        at = URGENT if envelope.is_urgent else its_lane
        # Zero stands for None, and a bytearray for bytes, for each of which sqlite3 would look for an adapter.
        blob, stored = (envelope.packed and envelope.packed.blob) or 0, bytearray(write_envelope(envelope))
        if envelope.key is not None:
            ordered.append((queue, envelope.key, blob, stored))
        elif envelope.due:
            rows.append((queue, DELAYED, math.ceil(envelope.due * 1000), at, blob, stored))
        else:
            rows.append((queue, READY, at, at, blob, stored))
    steps = [Step(_INSERT, rows)] if rows else []
    return [*steps, Step(_APPEND, ordered)] if ordered else steps


class SqlitePublisher:
    def __init__(self, database: Database, blobs: FileBlobs) -> None:
        self._database, self._blobs = database, blobs
        self._routing = 0, routing.Router()
        """The subscriptions as they were last read, after their version."""
        self.close = database.close

    def ensure(self, subscriptions: Sequence[Subscription]) -> None:
        self._database.commit(self.subscribing(subscriptions))

    def publish(
        self, envelopes: Sequence[Envelope], *, strict: bool = False, record: Recorder | None = None
    ) -> None:
        if len(envelopes) != 1 or not self._publish_as_before(envelopes, record):
            self.deliver(self.route(envelopes, strict), record)

    def subscriptions(self) -> list[Subscription]:
        return [
            Subscription(queue, topic, msgspec.json.decode(where), bool(ordered), bool(timed))
            for queue, topic, where, ordered, timed in self._database.select(_SUBSCRIPTIONS)
        ]

    def subscribing(self, subscriptions: Sequence[Subscription]) -> Step:
        stored = set(map(_row, self.subscriptions()))
        return Step(_SUBSCRIBE, [row for row in map(_row, subscriptions) if row not in stored])

    def unsubscribing(self, subscriptions: Sequence[Subscription]) -> Step:
        return Step(_UNSUBSCRIBE, [_row(subscription) for subscription in subscriptions])

    def route(self, envelopes: Sequence[Envelope], strict: bool) -> list[Route]:
        [(version,)] = self._database.select("SELECT version FROM routing")
        if (known := self._routing)[0] != version:
            self._routing = known = version, routing.Router(self.subscriptions(), str(self._database.path))
        return known[1].route(envelopes, strict)

    def steps(self, routes: Sequence[Route], record: Recorder | None) -> list[Step]:
        """For messages that all fit their rows."""
        steps = []
        for route in routes:
            steps += insert(route.queue, route.envelopes)
        if record and (rows := record(routes)):
            steps.append(table.put(rows))
        return steps

    def deliver(self, routes: Sequence[Route], record: Recorder | None) -> None:
        if not payloads.is_big([envelope for route in routes for envelope in route.envelopes]):
            self._database.commit(*self.steps(routes, record))
            return
        routes = (packer := payloads.Packer(compression.FASTEST)).fit(routes)
        try:
            for key, data in packer.unstored.items():
                self._blobs.store(key, data)
        except StoreError:
            self._blobs.unlink(
                packer.keys
            )  # On a full disk, what no message points at must not wait for a day.
            raise
        self._database.commit(*self.steps(routes, record), blobs.hand_over(packer.keys))

    def queue_id(self, queue: str) -> int:
        for (number,) in self._database.select("SELECT id FROM queues WHERE name = ?", queue):
            return int(number)
        raise Unreachable(f'there is no queue "{queue}" in {self._database.path}')

    def _publish_as_before(self, lone: Sequence[Envelope], record: Recorder | None) -> bool:
        """Save a read: route it by the subscriptions last seen, and have its transaction check that they stand."""
        version, router = self._routing
        routes = router.route(lone, False)
        if not (routes and routes[0].envelopes) or len(lone[0].body) > INLINE_LIMIT:
            return False
        steps = self.steps(routes, record)
        row = (*steps[0].rows[0], version)
        steps[0] = Step(_unless_rerouted(steps[0].sql, len(row)), [row])
        try:
            self._database.commit(*steps)
        except Aborted:
            return False
        return True


@cache
def _unless_rerouted(sql: str, version_at: int) -> str:
    return f"SELECT RAISE(ABORT, 'rerouted') FROM routing WHERE version != ?{version_at}; {sql}"


def _row(subscription: Subscription) -> tuple[object, ...]:
    queue, topic, where, ordered, timed, _ = subscription
    return queue, topic, msgspec.json.encode(where).decode(), ordered, timed
