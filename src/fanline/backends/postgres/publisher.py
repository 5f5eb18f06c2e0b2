"""Subscribing and publishing, as scripts that any kind of connection can play."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

from fanline.backends import payloads, routing
from fanline.backends.envelope import Envelope
from fanline.backends.ports import Recorder, Route, Subscription, Unavailable, Unreachable
from fanline.backends.postgres import blobs, table
from fanline.backends.postgres.bookmark import ARRIVED, DELAYED
from fanline.backends.postgres.server import Server
from fanline.backends.postgres.statements import (
    Rows,
    Script,
    Statement,
    bigints,
    byteas,
    call,
    micros,
    raw,
    statement,
)
from fanline.backends.records import URGENT, lane, write_envelope
from fanline.errors import NoSubscriber

NOTIFY_EVERY = 0.005
"""A NOTIFY takes a lock that the whole server shares. After one, receivers look often for a while."""

_ROUTING = Statement("""
    SELECT routing,
    ARRAY(SELECT name FROM fanline.queues ORDER BY id), ARRAY(SELECT id FROM fanline.queues ORDER BY id),
    ARRAY(SELECT subscription FROM fanline.subscriptions ORDER BY seq) FROM fanline.format
""")
_ROUTING_IF_FRESH = Statement(
    f"{_ROUTING.sql} WHERE current_setting('transaction_isolation') = 'read committed'"
)
_PUBLISH = "SELECT fanline.publish($1, $2, $3, $4, $5, $6, $7, $8, $9)"
# What that function does for one message to one queue, in half the time.
_PUBLISH_ONE = """
    INSERT INTO fanline.messages (queue, lane, place, seq, home, ready, topic, key, blob, envelope)
    SELECT $2, $3, coalesce($4, seq), seq, $5, $6, $7, $8, $9, $10 FROM nextval('fanline.places') seq
    WHERE (SELECT fanline.is_current(routing, $1) FROM fanline.format) IS NOT FALSE RETURNING true
"""
_NOTIFY = "SELECT count(pg_notify($1, queue::text)) FROM unnest($2::bigint[]) queue"
_NO_ROWS = (None,) * 5
_placing = attrgetter("burst", "key", "due", "packed", "topic", "is_urgent")
_columns = attrgetter("queue", "lane", "due", "home", "ready", "topic", "key", "blob")
_published = attrgetter("published")


class _Routing(NamedTuple):
    version: int
    queues: dict[str, int]
    router: routing.Router
    subscriptions: list[Subscription]


class _Run(msgspec.Struct, omit_defaults=True, gc=False):
    """Messages that follow one another, and differ only in their envelopes."""

    queue: int
    lane: int
    home: int
    ready: float
    topic: str
    first: int
    last: int
    due: int | None = None
    key: bytes | None = None
    blob: bytes | None = None


class Publishing:
    """It routes by a copy of the subscriptions, which the server checks in the call that stores the messages."""

    def __init__(self, server: Server, aside: Callable[[Statement], Rows] | None = None) -> None:
        """`aside` runs outside a caller's transaction, which must not notify and may be too old to route by."""
        self._server, self._aside = server, aside
        self._routing: _Routing | None = None
        self._notified: dict[tuple[str, ...], float] = {}

    def subscriptions(self) -> Script[list[Subscription]]:
        return (yield from self._load()).subscriptions

    def ensure(self, subscriptions: Sequence[Subscription]) -> Script[None]:
        stored = set(map(msgspec.json.encode, (yield from self.subscriptions())))
        if new := [each for each in subscriptions if msgspec.json.encode(each) not in stored]:
            names, wishes = [raw(each.queue) for each in new], list(map(msgspec.json.encode, new))
            yield call("subscribe", _ids(new), byteas(names), byteas(wishes))
            yield from self._load()

    def unsubscribe(self, subscriptions: Sequence[Subscription], retiring: str | None = None) -> Script[None]:
        yield call("unsubscribe", _ids(subscriptions), retiring)

    def queue_id(self, queue: str) -> Script[int]:
        known = self._routing
        if not known or queue not in known.queues:
            known = yield from self._load()
        if queue not in known.queues:
            raise Unreachable(f'there is no queue "{queue}" in {self._server.name}')
        return known.queues[queue]

    def publish(
        self, envelopes: Sequence[Envelope], strict: bool, record: Recorder | None, is_callers: bool = False
    ) -> Script[None]:
        known, packer = self._routing, payloads.Packer()
        while True:
            is_fresh, known = not known, known or (yield from self._load())
            try:
                routes = known.router.route(envelopes, strict)
            except NoSubscriber:
                if is_fresh:
                    raise
            else:
                if (yield from self._store(known.version, known.queues, routes, record, packer, is_callers)):
                    return
            known = None

    def enqueue(self, queue: str, envelopes: Sequence[Envelope]) -> Script[None]:
        queues = {queue: (yield from self.queue_id(queue))}
        yield from self._store(
            None, queues, [Route(queue, "", False, envelopes)], None, payloads.Packer(), False
        )

    def _store(
        self,
        version: int | None,
        queues: dict[str, int],
        routes: Sequence[Route],
        record: Recorder | None,
        packer: payloads.Packer,
        is_callers: bool,
    ) -> Script[bool]:
        if any(payloads.is_big(route.envelopes) for route in routes):
            routes = yield partial(packer.fit, routes)
            for key in list(packer.unstored):
                yield from blobs.store(key, packer.unstored.pop(key))
        runs: list[_Run] = []
        bodies: list[bytes] = []
        sent: dict[int, int] = {}  # A batch that several queues get whole is sent once.
        for route in routes:
            if id(route.envelopes) not in sent:
                sent[id(route.envelopes)] = len(bodies)
                bodies += map(write_envelope, route.envelopes)
            runs += _runs(queues[route.queue], route.envelopes, sent[id(route.envelopes)])
        rows = table.columns(table.latest(kept)) if record and (kept := record(routes)) else _NO_ROWS
        should_notify = self._should_notify(routes)
        channel = self._server.schema if should_notify and not is_callers else None
        if len(runs) == len(bodies) == 1 and rows is _NO_ROWS and not channel:
            storing = statement(_PUBLISH_ONE, version, *_columns(runs[0]), bodies[0])
        else:
            storing = statement(_PUBLISH, version, channel, msgspec.json.encode(runs), byteas(bodies), *rows)
        if (yield storing) != [(True,)]:
            return False
        if packer.keys:
            with suppress(
                *() if is_callers else [Unavailable]
            ):  # They are stored, and the grace ends anyway.
                yield blobs.hand_over(packer.keys)
        # Behind a pooler, callers that each held one of its connections and waited for another would be stuck.
        if is_callers and should_notify and runs and self._aside and not self._server.is_pooled:
            with suppress(Unavailable):  # It comes before the commit, but receivers then look often.
                heed = bigints(list({run.queue for run in runs}))
                yield partial(self._aside, statement(_NOTIFY, self._server.schema, heed))
        return True

    def _should_notify(self, routes: Sequence[Route]) -> bool:
        now, queues = time.monotonic(), tuple([route.queue for route in routes if route.envelopes])
        if now < self._notified.get(queues, 0) + NOTIFY_EVERY:
            return False
        self._notified[queues] = now
        return True

    def _load(self) -> Script[_Routing]:
        found = (
            (yield _ROUTING_IF_FRESH) if self._server.is_pooled else []
        )  # It may have no connection to spare.
        [(version, names, ids, wishes)] = found or (
            yield partial(self._aside, _ROUTING) if self._aside else _ROUTING
        )
        subscriptions = [Subscription(*msgspec.json.decode(wish)) for wish in wishes]
        router = routing.Router(subscriptions, self._server.name)
        self._routing = known = _Routing(version, dict(zip(names, ids, strict=True)), router, subscriptions)
        self._notified = {}
        return known


def _runs(queue: int, envelopes: Sequence[Envelope], before: int) -> Iterator[_Run]:
    for (burst, key, due, packed, topic, is_urgent), alike in groupby(envelopes, _placing):
        times = list(map(_published, alike))
        home = 0 if key is not None else URGENT if is_urgent else lane(burst) & ~1
        run = _Run(
            queue, home, home, float(due or min(times)), topic, before + 1, before := before + len(times)
        )
        if key is not None:
            run.lane, run.key = ARRIVED, _hash(raw(key))
        elif due:
            run.lane, run.due = DELAYED, micros(due)
        if packed and packed.blob:
            run.blob = raw(packed.blob)
        yield run


def _ids(subscriptions: Sequence[Subscription]) -> bytes:
    return byteas([_hash(msgspec.json.encode(each._replace(ordered=False))) for each in subscriptions])


def _hash(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
