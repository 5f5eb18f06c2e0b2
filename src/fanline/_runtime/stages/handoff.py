"""Messages that are in this queue because another version of the worker's code subscribed to them.

During a rolling deploy they are left for an instance of that version. With none running, one that only an older
filter passes is dropped, which is what the change of filter meant. Any other becomes a dead letter, and so does
whatever a stack's own filter still lets in, since a stack does not say whether it is older or newer than this code.
What was queued before the filter changed is delivered.
"""

import math
import time
from collections.abc import Sequence
from typing import cast

import msgspec

from fanline import clock
from fanline._runtime import heartbeat
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import GATHERED, Discarded, Unstarted, Work
from fanline.backends import payloads
from fanline.backends.envelope import Envelope
from fanline.backends.ports import Provisioned, Subscription, Unreachable
from fanline.errors import MessageError, Reject
from fanline.filters import Policy, matches
from fanline.worker import Worker

LONGEST_WAIT = 3600.0
"""For the other version to take a message. Its supervisor may only be standing by."""
START_UP = 30.0
"""For a newer version that no process is running yet. Its publishers may just have started first."""
STACK_UPDATE = 300.0
"""The same where a stack subscribes, which it does minutes before its new tasks are up."""
FRESH = 0.25


class Handoff(Stage):
    def __init__(self, store: Store, worker: Worker) -> None:
        self._store, self._worker = store, worker
        self._topics = {*worker.topics, *([GATHERED] if worker.join else [])}
        # A stack's filter says nothing of what it let in, so this code's own has to look at everything.
        self._sure = self._topics - set(worker.topics if worker.where and store.abilities.provisioned else ())
        self._live: Sequence[Subscription] = ()
        self._stored: Sequence[Subscription] = ()
        self._read = -math.inf

    async def admit(self, works: list[Work]) -> list[Work]:
        sure = self._sure
        if not (doubtful := [w for w in works if (e := w.delivery.envelope).disputed or e.topic not in sure]):
            return works
        for work in doubtful:
            work.error = await self._judge(work.delivery.envelope)
        return [work for work in works if work.error is None]

    async def _judge(self, envelope: Envelope) -> Exception | None:
        if not envelope.topic:
            return Reject("it is not a message that Fanline wrote, or one whose topic it can tell")
        if envelope.topic in self._topics and await self._passes(envelope, self._worker.where):
            return None
        await self._look_around()
        waited = clock.now() - envelope.ready_since
        versions = [each[1:3] for each in self._stored]
        latest = max(
            (versions.index(e[1:3]) for e in self._worker.subscriptions if e[1:3] in versions), default=0
        )
        newer = [each for each in self._stored if versions.index(each[1:3]) > latest]
        is_from_stack = self._store.abilities.provisioned and not envelope.disputed
        is_for_newer = is_from_stack or await self._is_wanted(envelope, newer)
        start_up = STACK_UPDATE if is_from_stack else START_UP * is_for_newer
        if waited < (LONGEST_WAIT if await self._is_wanted(envelope, self._live) else start_up):
            return Unstarted(min(max(waited / 10, 0.1), 10))
        if envelope.topic not in self._topics:
            return Reject(f'it is from "{envelope.topic}", which this worker does not take')
        if is_from_stack:  # Only after the wait, which outlasts any listing from before the stack changed.
            where = await cast(Provisioned, self._store.broker).stack_filter(
                self._worker.name, envelope.topic
            )
            if not await self._passes(envelope, where):
                return None
        if is_for_newer:
            return Reject(
                "only another version of this worker's filter passes it: run that code, or see `fanline status`"
            )
        return Discarded("filtered")

    async def _is_wanted(self, envelope: Envelope, subscriptions: Sequence[Subscription]) -> bool:
        return any(
            [
                each.topic == envelope.topic and await self._passes(envelope, each.where)
                for each in subscriptions
            ]
        )

    async def _passes(self, envelope: Envelope, where: Policy | None) -> bool:
        """One that cannot be read passes, so that it ends among dead letters and is not just dropped."""
        try:
            return not where or matches(
                where, msgspec.json.decode(await payloads.unpack(envelope, self._store.blobs))
            )
        except (MessageError, msgspec.DecodeError, RecursionError):
            return True

    async def _look_around(self) -> None:
        if time.monotonic() > self._read + FRESH:
            try:
                everyone = await heartbeat.everyone(self._store)
            except Unreachable:  # A plain worker needs no table.
                everyone = []
            self._live = [
                s for each in everyone for s in each.gauge.subscriptions if s.queue == self._worker.name
            ]
            if not self._store.abilities.provisioned:
                self._stored = [
                    s for s in await self._store.broker.subscriptions() if s.queue == self._worker.name
                ]
            self._read = time.monotonic()
