"""How a join is kept in the Table: a head and a timer for each key, and a row for each member.

Each step takes many keys, so that a batch of messages costs a few calls to the Table, however many keys it has.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from itertools import compress
from typing import NamedTuple, cast

import msgspec
from msgspec.structs import replace

from fanline import clock
from fanline._runtime import lineage
from fanline._runtime.store import Store
from fanline._util.tasks import together
from fanline.backends import payloads
from fanline.backends.envelope import Envelope, derived_id, new_id, spelled
from fanline.backends.indexes import IndexedTable
from fanline.backends.ports import Key, Row, Table
from fanline.backends.tables import pages
from fanline.errors import MessageError

LAST_RESORT = 365 * 86400
"""An open join's rows expire this long after its timeout, in case no instance ever runs again."""
_PAGE = 1000
_END_OF_TIME = 99_999_999_999.0


class State(Enum):
    OPEN = "open"
    SEALED = "sealed"
    DECIDED = "decided"
    FINISHED = "finished"


class Head(msgspec.Struct, array_like=True, tag=1):
    key: str
    generation: str
    """Tells this use of the key from an earlier one that has been forgotten."""
    version: str
    due: float
    expected: int
    look_at: int
    """The count at which the members are next worth reading, which keeps a big join's cost linear."""
    names: Envelope | None = None
    state: State = State.OPEN
    gathering: Envelope | None = None
    opening: Envelope | None = None
    """What stands for the key in the ledger, while it waits for members."""


class Fingerprint(msgspec.Struct, array_like=True, tag=2, gc=False):
    """Enough of a member to know a repeat of it. It is all that is kept once the key has closed."""

    id: str
    digest: bytes
    lineage: bytes | None

    @classmethod
    def of(cls, envelope: Envelope, body: bytes) -> "Fingerprint":
        identity = derived_id(envelope.topic, envelope.id)
        return cls(identity, blake2b(body, digest_size=16).digest(), envelope.lineage)

    def repeats(self, other: "Fingerprint") -> bool:
        return (
            self.id == other.id
            or self.digest == other.digest
            or lineage.are_replays(self.lineage, other.lineage)
        )


class Member(msgspec.Struct, array_like=True, tag=1, gc=False):
    name: str
    arrived: tuple[float, int]
    envelope: Envelope
    fingerprint: Fingerprint | None = None
    run: str = ""
    """Where members go by their ids, each run of a generator, and each of several topics, has rows of its own."""

    @property
    def slot(self) -> str:
        return self.name + self.run


class Timer(msgspec.Struct, array_like=True, tag=1):
    due: float
    key: str
    generation: str


class Remains(NamedTuple):
    """What is kept of a key that has finished."""

    head: Head
    marks: Iterable[tuple[str, Fingerprint | None]]
    """By the members' slots."""
    runs: Iterable[tuple[bytes, bytes]]
    """The generators' calls and runs that completed the key."""


_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Member | Fingerprint).decode
_decode_head = msgspec.msgpack.Decoder(Head).decode


def _member(value: bytes) -> Member | Fingerprint | None:
    """None for a closed key's member that was stored with no fingerprint."""
    return _decode(value) if value else None


@lru_cache(4096)
def _hashed(key: str) -> str:
    return derived_id(ascii(key))


def timers_of(worker: str) -> str:
    """The partition."""
    return f"timers/{worker}"


async def next_timeout(table: Table, worker: str) -> float | None:
    found = await table.range(timers_of(worker), limit=1)
    return msgspec.msgpack.decode(found[0][1], type=Timer).due if found else None


class JoinRows:
    def __init__(self, store: Store, worker: str) -> None:
        self._table, self._blobs, self._worker = store.table, store.blobs, worker
        self._is_indexed = store.abilities.indexed
        self._names: dict[str, set[str]] = {}

    async def head(self, key: str) -> Head | None:
        return (await self.heads([key]))[0]

    async def heads(self, keys: Sequence[str]) -> list[Head | None]:
        rows = await self._table.get([self._head_key(key) for key in keys]) if keys else []
        return [_decode_head(row.value) if row else None for row in rows]

    async def open(self, heads: Sequence[Head]) -> list[Head]:
        """Return each key's head, which is somebody else's if they were first."""
        heads, timers = await self._packed(heads), [Timer(h.due, h.key, h.generation) for h in heads]
        # First, so that no head lacks one.
        await self._table.put([Row(*self._timer_key(timer), _encode(timer)) for timer in timers])
        found = {head.key: head for head in heads}
        while heads:
            won = await self._table.put_if([(self._head_row(head), None) for head in heads])
            lost = [head for head, is_ours in zip(heads, won, strict=True) if not is_ours]
            winners = await self.heads([head.key for head in lost])
            found |= {winner.key: winner for winner in winners if winner}
            if beaten := list(compress(lost, winners)):
                await self.cancel(beaten)
                await self._discard([head.names for head in beaten])
            heads = [head for head, winner in zip(lost, winners, strict=True) if not winner]
        return list(found.values())

    async def move(
        self, heads: Sequence[Head], changed: Sequence[Head], expires: float | None = None
    ) -> list[Head | None]:
        """Store a changed copy over each head. Return them, with None for each that somebody else has moved."""
        version, changed = new_id(), await self._packed(changed)
        for each in changed:
            each.version = version
        pairs = list(zip(heads, changed, strict=True))
        won = await self._table.put_if([(self._head_row(new, expires), old.version) for old, new in pairs])
        unused = []
        for (old, new), is_ours in zip(pairs, won, strict=True):
            gone, stored = (old, new) if is_ours else (new, old)
            unused += [e for e in (gone.names, gone.gathering) if e not in (stored.names, stored.gathering)]
        await self._discard(unused)
        return [new if is_ours else None for new, is_ours in zip(changed, won, strict=True)]

    async def finish(self, remains: Sequence[Remains], forget: float) -> list[Head | None]:
        values = {}
        for head, marks, runs in remains:
            for slot, mark in marks:
                values[self._member_key(head, slot)] = _encode(mark) if mark else b""
            for call, run in runs:
                values[self._run_key(head, call)] = run
        rows = [Row(*key, values[key], "", forget) for key in sorted(values)]  # So each page is written once.
        for start in range(0, len(rows), 5000):
            await self._table.put(rows[start : start + 5000])
        heads = [each.head for each in remains]
        moved = await self.move(
            heads, [replace(h, state=State.FINISHED, gathering=None) for h in heads], forget
        )
        await self._table.delete([key(h) for key in (self._timer_key, self._count_key) for h in moved if h])
        return moved

    async def names(self, head: Head) -> set[str] | None:
        """Who is expected, if the join goes by names."""
        if not head.names:
            return None
        if not (names := self._names.get(head.generation)):
            names = set(msgspec.json.decode(await payloads.unpack(head.names, self._blobs)))
            if len(names) > 100:  # Decoding a long list for every batch would make the join quadratic.
                self._names = dict([*self._names.items(), (head.generation, names)][-16:])
        return names

    async def add(self, members: Sequence[tuple[Head, Member]]) -> list[bool]:
        """The first message in each slot stays. Return which were first."""
        kept = [member for _, member in members]
        if payloads.is_big([member.envelope for member in kept]):
            packed = await together(self._pack(head, member.envelope) for head, member in members)
            kept = [replace(member, envelope=each) for member, each in zip(kept, packed, strict=True)]
        version = new_id()
        new = await self._table.put_if(
            [
                (
                    Row(*self._member_key(head, m.slot), _encode(m), f"{version}{n}", head.due + LAST_RESORT),
                    None,
                )
                for n, ((head, _), m) in enumerate(zip(members, kept, strict=True))
            ]
        )
        await self._discard([member.envelope for member, is_new in zip(kept, new, strict=True) if not is_new])
        return new

    async def count(self, more: Sequence[tuple[Head, int]]) -> list[int]:
        expires = max([head.due for head, _ in more], default=0) + 86400
        return await self._table.add([(self._count_key(head), n) for head, n in more], expires)

    async def members(self, head: Head | Timer) -> list[Member]:
        return (await self.members_of([head]))[0]

    async def members_of(self, heads: Sequence[Head | Timer]) -> list[list[Member]]:
        table, partitions = self._table, [self._count_key(head)[0] for head in heads]
        if self._is_indexed:
            found = await cast(IndexedTable, table).ranges(partitions, "m", "n", _PAGE)
        else:
            found = await together(table.range(each, "m", "n", _PAGE) for each in partitions)
        for partition, rows in zip(partitions, found, strict=True):
            if len(rows) == _PAGE:
                async for page in pages(table, partition, rows[-1][0] + "\0", "n"):
                    rows += page
        return [[each for _, value in rows if isinstance(each := _member(value), Member)] for rows in found]

    async def are_counted(self, members: Sequence[tuple[Head, Member, bool]]) -> list[bool | None]:
        """Whether the key has each of them, or what it repeats. False if its slot holds another message, and None if
        the key closed without it. What such a latecomer wrote while the key was closing is cleared. Each comes with
        whether its key has closed.
        """
        rows = await self._table.get([self._member_key(head, member.slot) for head, member, _ in members])
        answers: list[bool | None] = []
        late = []
        for (head, member, is_closed), row in zip(members, rows, strict=True):
            kept = row and _member(row.value)
            if row and is_closed and isinstance(kept, Member):
                late.append((row, kept.envelope))
            if not row or (is_closed and isinstance(kept, Member)):
                answers.append(await self._is_replay(head, member) or None)
            else:
                theirs = kept.fingerprint if isinstance(kept, Member) else kept
                answers.append(not (theirs and member.fingerprint) or member.fingerprint.repeats(theirs))
        await self._table.delete_if([row for row, _ in late])
        await self._discard([envelope for _, envelope in late])
        return answers

    async def is_first_timeout(self, gathering: Envelope) -> bool:
        """Note that it is becoming a dead letter. If it had already been one, it has been redriven."""
        row = Row(*self._timeout_key(gathering), b"", new_id(), clock.now() + LAST_RESORT)
        return (await self._table.put_if([(row, None)]))[0]

    async def clear_timeout(self, gathering: Envelope) -> None:
        await self._table.delete([self._timeout_key(gathering)])

    async def forget(self, key: str) -> None:
        """Let a key that has closed be used afresh."""
        if (head := await self.head(key)) and head.state is State.FINISHED:
            await self._table.delete_if([self._head_row(head)])

    async def timers(self, until: float) -> list[Timer]:
        page = await self._table.range(timers_of(self._worker), end=f"{until:015.3f}~", limit=200)
        return [msgspec.msgpack.decode(value, type=Timer) for _, value in page]

    async def cancel(self, timers: Sequence[Timer | Head]) -> None:
        await self._table.delete([self._timer_key(timer) for timer in timers])

    async def disband(
        self,
        publish: Callable[[list[Envelope]], Awaitable[None]],
        close: Callable[[Envelope], Awaitable[None]],
    ) -> None:
        """Undo every unfinished key, and publish what it held. The timer goes last, so a crash loses nothing."""
        while timers := await self.timers(until=_END_OF_TIME):
            for timer in timers:
                head = await self.head(timer.key)
                if not head or head.generation != timer.generation or head.state is State.FINISHED:
                    head = None
                if head and head.opening:
                    await close(head.opening)
                if head and not head.gathering:  # First, so that a member still on its way is turned away.
                    await self._table.delete([self._head_key(head.key)])
                members = await self.members(timer)
                kept = [member.envelope for member in members]
                held = [head.gathering] if head and head.gathering else kept
                for start in range(0, len(held), 100):
                    await publish([await self.as_message(each) for each in held[start : start + 100]])
                keys = [self._member_key(timer, member.slot) for member in members]
                await self._table.delete([self._head_key(timer.key)] if head else [])
                await self._table.delete([*keys, self._count_key(timer)])
                await self.cancel([timer])
                await self._discard([*kept, *((head.names, head.gathering) if head else ())])

    async def as_message(self, kept: Envelope) -> Envelope:
        try:
            body = await payloads.unpack(kept, self._blobs, kept.size)
        except MessageError:
            return kept  # Whoever receives it makes it a dead letter, with the reason.
        return replace(kept, body=body, packed=None, expires=None)

    async def _is_replay(self, head: Head, member: Member) -> bool:
        if not member.run:
            return False
        hops = list(lineage.hops(member.envelope.lineage))
        keys = [self._member_key(head, member.name), *(self._run_key(head, call) for call, _ in hops)]
        # The first release filed every member by its id alone, and kept no fingerprint of it.
        plain, *rows = await self._table.get(keys)
        if plain and not plain.value:
            return True
        return any(row and row.value != run for row, (_, run) in zip(rows, hops, strict=True))

    async def _pack(self, head: Head, envelope: Envelope) -> Envelope:
        return await payloads.keep(envelope, self._blobs, head.due + LAST_RESORT)

    async def _packed(self, heads: Sequence[Head]) -> Sequence[Head]:
        async def pack(head: Head) -> Head:
            names, gathering = [
                each and await self._pack(head, each) for each in (head.names, head.gathering)
            ]
            return replace(head, names=names, gathering=gathering)

        is_big = payloads.is_big([each for head in heads for each in (head.names, head.gathering) if each])
        return await together(map(pack, heads)) if is_big else heads

    async def _discard(self, envelopes: Sequence[Envelope | None]) -> None:
        await self._blobs.delete([e.packed.blob for e in envelopes if e and e.packed and e.packed.blob])

    def _head_row(self, head: Head, expires: float | None = None) -> Row:
        return Row(*self._head_key(head.key), _encode(head), head.version, expires or head.due + LAST_RESORT)

    def _head_key(self, key: str) -> Key:
        return f"join/{self._worker}/{_hashed(key)}", "head"

    def _count_key(self, head: Head | Timer) -> Key:
        return f"members/{head.generation}", "count"

    def _member_key(self, head: Head | Timer, name: str) -> Key:
        return f"members/{head.generation}", f"m{spelled(name)}"

    def _timeout_key(self, gathering: Envelope) -> Key:
        return f"timeouts/{self._worker}/{gathering.id}", f"{gathering.published:f}"

    def _run_key(self, head: Head, call: bytes) -> Key:
        return f"members/{head.generation}", f"r{call.hex()}"

    def _timer_key(self, timer: Timer | Head) -> Key:
        return timers_of(self._worker), f"{timer.due:015.3f}/{timer.generation}"
