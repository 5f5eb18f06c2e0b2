"""Joins: record who arrived for each key, and when all have, queue one message that holds them all.

A key has a head row, which only moves forward, each step by a conditional write:

    open ──────────────► decided ──► finished
      └──► sealed ──────────┘
        (timed out)

`decided` fixes the gathering, so whoever finds a head there, after a crash or in a race, queues the very same
message, and its claim lets the handler run once.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from functools import partial
from itertools import zip_longest

import msgspec
from msgspec.structs import replace

from fanline import clock
from fanline._codec.keys import name_of, select
from fanline._runtime import lineage
from fanline._runtime.stages.join_rows import Fingerprint, Head, JoinRows, Member, Remains, State
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import GATHERED, Discarded, Work, fail
from fanline._util.tasks import together
from fanline.backends import payloads
from fanline.backends.envelope import Envelope, derived_id, new_id
from fanline.errors import MessageError, Reject
from fanline.worker import Join, Worker, expected

log = logging.getLogger("fanline")


class Gathering(msgspec.Struct):
    key: str
    missing: list[str] | int
    members: list[tuple[str, str, msgspec.Raw]]
    """Each one's slot, topic and body."""
    blobs: list[str]
    """Where the big ones were kept meanwhile."""
    fingerprints: list[Fingerprint | None] = []
    replays: list[str] = []
    """The slots of members that another run of their generator replaced."""
    doubtful: list[str] = []
    """The slots of another run's members, if the key timed out. They may be the very ones that it lacked."""


class Joins(Stage):
    """It takes members in, and lets only gatherings go on to the handler."""

    def __init__(self, store: Store, worker: Worker, join: Join) -> None:
        self._store, self._worker, self._join = store, worker, join
        self._rows = JoinRows(store, worker.name)
        self._fixed = None if callable(join.expect) else expected(join.expect)
        self._looked = -math.inf

    async def demand(self, room: int, wait: float) -> int:
        if abs(clock.now() - self._looked) >= 0.2:
            self._looked = clock.now()
            await self.close_overdue()
        return room

    async def admit(self, works: list[Work]) -> list[Work]:
        gatherings, now = [], clock.now()
        by_key: dict[str, dict[Work, Member]] = defaultdict(dict)
        for place, work in enumerate(works):
            try:
                if work.delivery.envelope.topic == GATHERED:
                    await self._open_gathering(work)
                    gatherings += [work] if work.error is None else []
                else:
                    member = self._member(work, (now, place))
                    by_key[name_of(self._join.key, work.value)][work] = member
            except (MessageError, Reject) as error:
                work.error = Reject(str(error))
        for key, fault in (await _faults(partial(self._take, by_key), list(by_key))).items():
            _reject(key, by_key[key], fault)
        return gatherings

    async def close_overdue(self) -> None:
        store, name = self._store, self._worker.name
        if not await self._rows.timers(until=clock.now()):
            return
        # A member that was published in time is not missing just because it is still on its way through the queue.
        until = await store.broker.watermark(name, store.lease, ignoring=GATHERED)
        while timers := [timer for timer in await self._rows.timers(until) if timer.due <= until]:
            advance = partial(self._advance, counts={}, overdue={timer.generation for timer in timers})
            for key, fault in (await _faults(advance, list({timer.key for timer in timers}))).items():
                log.error("%s: cannot close %r: %s", name, key, fault)
            await self._rows.cancel(timers)

    def _member(self, work: Work, arrived: tuple[float, int]) -> Member:
        envelope = replace(work.delivery.envelope, body=work.body, packed=None)
        fingerprint = Fingerprint.of(envelope, work.body)
        if self._join.member:
            return Member(name_of(self._join.member, work.value), arrived, envelope, fingerprint)
        run = f"/{derived_id(envelope.lineage)[:16]}" if envelope.lineage else ""
        if len(self._worker.topics) > 1:  # An id names a message only within its topic.
            run += f"/{envelope.topic}"
        return Member(envelope.id, arrived, envelope, fingerprint, run)

    async def _open_gathering(self, work: Work) -> None:
        """Make it ready for the handler, or for `on_timeout`."""
        gathering, topics = _read(work.body), self._worker.topics
        missing, on_timeout = gathering.missing, self._join.on_timeout
        if missing and not on_timeout:
            envelope = work.delivery.envelope
            if await self._rows.is_first_timeout(envelope) or work.delivery.attempt > 1:
                raise Reject(f'the join for "{gathering.key}" timed out waiting for {_naming(missing)}')
            await self._reopen(envelope, gathering)
            work.error = Discarded("filtered")
            return
        for _, topic, _ in gathering.members:
            if topic not in topics:
                raise Reject(f'it has a member from "{topic}", which this join does not take')
        work.value = [topics[topic].codec.decode(bytes(body)) for _, topic, body in gathering.members]
        if missing and on_timeout:
            work.handler = lambda arrived: on_timeout(arrived, missing)

    async def _reopen(self, envelope: Envelope, gathering: Gathering) -> None:
        """A key that timed out has been redriven. It starts over, so that members which came late can complete it."""
        await self._rows.forget(gathering.key)
        members = [
            Envelope(
                derived_id(envelope.id, slot) if self._join.member else slot,
                topic,
                clock.now(),
                bytes(body),
                envelope.burst,
            )
            for slot, topic, body in gathering.members
        ]
        await self._store.broker.enqueue(self._worker.name, members)
        await self._rows.clear_timeout(envelope)

    async def _take(self, by_key: Mapping[str, Mapping[Work, Member]], keys: Sequence[str]) -> None:
        found = await self._rows.heads(keys)
        new = {key: by_key[key] for key, head in zip(keys, found, strict=True) if not head}
        arrivals = []
        for head in [*filter(None, found), *await self._open(new)]:
            _turn_away(head.key, by_key[head.key], await self._rows.names(head))
            arrivals.append(
                (head, {work: each for work, each in by_key[head.key].items() if work.error is None})
            )
        await self._record(arrivals)

    async def _open(self, by_key: Mapping[str, Mapping[Work, Member]]) -> list[Head]:
        due, proposed, worker = clock.now() + self._join.timeout, [], self._worker
        for key, members in by_key.items():
            try:
                proposed.append(self._first_head(key, members, due))
            except (MessageError, ValueError) as error:
                _reject(key, members, error)
        if not (ours := {head.generation: head for head in proposed if head}):
            return []
        heads, openings = await self._rows.open(list(ours.values())), defaultdict(list)
        for head in heads:
            if head.opening and head.generation in ours:
                openings[head.expected].append(head.opening)
        await together(
            self._store.ledger.note(worker.name, worker.is_timed, {"opened": some}, expected=count)
            for count, some in openings.items()
        )
        return heads

    def _first_head(self, key: str, members: Mapping[Work, Member], due: float) -> Head | None:
        """Strangers open nothing, or the join would time out with no member to show for it."""
        first, names = next(iter(members)), None
        expect = self._fixed or expected(select(self._join.expect, first.value))  # type: ignore[arg-type]
        if isinstance(expect, list):
            if not self._join.member:
                raise ValueError("expect gave names, but the join has no member=")
            if {member.name for member in members.values()}.isdisjoint(expect):
                _turn_away(key, members, set())
                return None
            names, expect = Envelope("", "", 0, msgspec.json.encode(expect)), len(expect)
        # The generation begins with the time, so that the members of keys that open together lie side by side.
        envelope, generation = first.delivery.envelope, f"{int(due * 1000):x}{new_id()[:20]}"
        opening = Envelope(generation, GATHERED, envelope.published, b"", envelope.burst, due=due)
        return Head(key, generation, generation, due, expect, expect, names, opening=opening)

    async def _record(self, arrivals: Sequence[tuple[Head, Mapping[Work, Member]]]) -> None:
        """Add the members, close the keys that they complete, and reject those that cannot be counted."""
        adding = [(head, members) for head, members in arrivals if head.state is State.OPEN and members]
        added = {work: (head, member) for head, members in adding for work, member in members.items()}
        is_new = dict(zip(added, await self._rows.add(list(added.values())), strict=True))
        # A count only says when to look, so it may be high, but never low. A member that is not new may have
        # been written by an instance that died before counting it.
        totals = await self._rows.count([(head, len(members)) for head, members in adding])
        counts = {head.key: total for (head, _), total in zip(adding, totals, strict=True)}
        latest = await self._advance([head.key for head, _ in arrivals], counts)
        doubtful = {}
        for (head, members), now in zip(arrivals, latest, strict=True):
            is_closed = not (now and now.generation == head.generation and now.state is State.OPEN)
            for work, member in members.items():
                if is_closed or not is_new.get(work):
                    doubtful[work] = head, member, is_closed
        answers = await self._rows.are_counted(list(doubtful.values())) if doubtful else []
        for (work, (head, member, _)), is_counted in zip(doubtful.items(), answers, strict=True):
            if is_counted is None or (not is_counted and head.state is not State.OPEN):
                work.error = Reject(f'it came after the join for "{head.key}" had closed')
            elif not is_counted:
                name = member.name
                work.error = Reject(f'the join for "{head.key}" already has a different message as "{name}"')

    async def _advance(
        self, keys: Sequence[str], counts: Mapping[str, int], overdue: Container[str] = ()
    ) -> list[Head | None]:
        """Take each head as far as it can go. A step that loses a race is simply decided again."""
        rows = self._rows
        heads = dict(zip(keys, await rows.heads(keys), strict=True))
        while True:
            live = [head for head in heads.values() if head and head.state is not State.FINISHED]
            try:
                if some := [head for head in live if head.gathering]:
                    moved = await self._finish(some)
                elif some := [
                    h for h in live if h.state is State.SEALED or counts.get(h.key, 0) >= h.look_at
                ]:
                    moved = await self._decide(some, counts)
                elif some := [head for head in live if head.generation in overdue]:
                    # Sealed before it is read, so a member that saw it open is sure to be included.
                    moved = await rows.move(some, [replace(head, state=State.SEALED) for head in some])
                else:
                    return list(heads.values())
            except MessageError:  # Somebody else has finished one and cleared its blobs, or they are lost.
                if (moved := await rows.heads([head.key for head in some])) == some:
                    raise
            lost = [head.key for head, now in zip(some, moved, strict=True) if not now]
            heads |= {head.key: head for head in moved if head}
            heads |= zip(lost, await rows.heads(lost), strict=True)

    async def _decide(self, heads: Sequence[Head], counts: Mapping[str, int]) -> list[Head | None]:
        found = await self._rows.members_of(heads)
        calls = (self._decided(h, its, counts.get(h.key, 0)) for h, its in zip(heads, found, strict=True))
        # Only a big member has to be waited for, and tasks would cost the others more than all their work.
        has_big = any(member.envelope.packed for members in found for member in members)
        decided = await together(calls) if has_big else [await call for call in calls]
        return await self._rows.move(heads, decided)

    async def _decided(self, head: Head, everyone: list[Member], count: int) -> Head:
        """Return what the head should become."""
        everyone.sort(key=lambda member: member.arrived)
        distinct = _distinct(everyone)
        members = distinct[: head.expected]
        if len(members) < head.expected and head.state is State.OPEN:
            return replace(head, look_at=count + head.expected - len(members))
        members.sort(key=_in_order)
        slots = {member.slot for member in distinct}
        doubtful = _left_out(everyone, members) if len(members) < head.expected else []
        slots.update(doubtful)
        replays = [member for member in everyone if member.slot not in slots]
        blobs, names = self._store.blobs, await self._rows.names(head)
        gathering = Gathering(
            head.key,
            sorted(names - {member.name for member in members}) if names else head.expected - len(members),
            [
                (m.slot, m.envelope.topic, msgspec.Raw(await payloads.unpack(m.envelope, blobs)))
                for m in members
            ],
            [packed.blob for m in members + replays if (packed := m.envelope.packed) and packed.blob],
            [member.fingerprint for member in members],
            [member.slot for member in replays],
            doubtful,
        )
        envelopes = [member.envelope for member in members]
        burst = min((e.burst for e in envelopes if e.burst), key=lambda burst: burst.started, default=None)
        identity = derived_id(self._worker.name, ascii(head.key), *(envelope.id for envelope in envelopes))
        body = msgspec.json.encode(gathering)
        envelope = Envelope(identity, GATHERED, clock.now(), body, burst, trace=envelopes[-1].trace)
        envelope.is_urgent = any(e.is_urgent for e in envelopes)
        return replace(head, state=State.DECIDED, gathering=envelope, names=None)

    async def _finish(self, heads: Sequence[Head]) -> list[Head | None]:
        store, worker = self._store, self._worker
        envelopes = [head.gathering for head in heads if head.gathering]
        if any(each.packed for each in envelopes):
            bodies = await together(payloads.unpack(each, store.blobs, each.size) for each in envelopes)
            envelopes = [
                replace(e, body=body, packed=None) for e, body in zip(envelopes, bodies, strict=True)
            ]
        gatherings = [_read(each.body) for each in envelopes]
        await store.broker.enqueue(worker.name, envelopes)
        remains, timed_out = [], []
        for head, envelope, gathering in zip(heads, envelopes, gatherings, strict=True):
            if gathering.doubtful:
                await self._queue_again(head, set(gathering.doubtful))
            if gathering.missing and self._join.on_timeout:
                timed_out.append(envelope)
            slots, marks = [slot for slot, _, _ in gathering.members], gathering.fingerprints
            # After a timeout, a message from another run may be the one that was missing.
            lineages = () if gathering.missing or self._join.member else {m.lineage for m in marks if m}
            runs = [hop for each in lineages for hop in lineage.hops(each)]
            remains.append(Remains(head, zip_longest(slots + gathering.replays, marks), runs))
        closed = [head.opening for head in heads if head.opening]
        await store.ledger.note(
            worker.name, worker.is_timed, {"queued": envelopes, "timed out": timed_out, "closed": closed}
        )
        await store.blobs.delete([blob for gathering in gatherings for blob in gathering.blobs])
        return await self._rows.finish(remains, clock.now() + worker.remember)

    async def _queue_again(self, head: Head, slots: set[str]) -> None:
        """They then end as dead letters, like any latecomer."""
        left_out = [member.envelope for member in await self._rows.members(head) if member.slot in slots]
        await self._store.broker.enqueue(
            self._worker.name, [await self._rows.as_message(e) for e in left_out]
        )


async def _faults(
    step: Callable[[Sequence[str]], Awaitable[object]], keys: Sequence[str]
) -> dict[str, Exception]:
    """Take a step for many keys. If one is damaged, repeat it for each half, as is safe after any crash."""
    try:
        if keys:
            await step(keys)
    except (MessageError, ValueError) as error:
        if not (half := len(keys) // 2):
            return {keys[0]: error}
        return await _faults(step, keys[:half]) | await _faults(step, keys[half:])
    return {}


def _reject(key: str, members: Mapping[Work, Member], cause: Exception) -> None:
    fail(list(members), Reject(f'the join for "{key}": {cause}'))


def _turn_away(key: str, members: Mapping[Work, Member], names: set[str] | None) -> None:
    for work, member in members.items():
        if names is not None and member.name not in names:
            work.error = Reject(f'"{member.name}" is not expected by the join for "{key}"')


def _read(body: bytes) -> Gathering:
    try:
        return msgspec.json.decode(body, type=Gathering)
    except msgspec.DecodeError as error:
        raise MessageError(f"it is not a join's gathering: {error}") from None


def _distinct(members: list[Member]) -> list[Member]:
    """Members that go by their ids can be replays of each other. Those with names cannot: the first one stayed."""
    if not any(member.run for member in members):
        return members
    kept = lineage.without_replays(members, lambda member: member.envelope.lineage)
    firsts: dict[tuple[str, str], Member] = {}
    for member in kept:
        firsts.setdefault(_identity(member), member)
    return list(firsts.values())


def _left_out(everyone: list[Member], members: list[Member]) -> list[str]:
    """A slot for each message that is not among the members."""
    included = set(map(_identity, members))
    return list({_identity(each): each.slot for each in everyone if _identity(each) not in included}.values())


def _identity(member: Member) -> tuple[str, str]:
    return member.envelope.topic, member.name


def _in_order(member: Member) -> tuple[int, str, str]:
    """Numbers first, by value, so that the parts of a scatter come back in order."""
    name = member.name
    return len(name) if name.isascii() and name.isdigit() else 10**6, name, member.envelope.topic


def _naming(missing: list[str] | int) -> str:
    if isinstance(missing, int):
        return f"{missing:,} more"
    return ", ".join(missing[:20]) + (f" and {len(missing) - 20:,} more" if missing[20:] else "")
