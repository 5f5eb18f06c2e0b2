"""The record, for each burst, of which messages were queued and how each ended.

Entries name messages, by eight bytes of a hash of their ids, and are only ever added. Whoever reads them
counts each name once, so no retry or crash can count a message twice, and no row is contended for.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from hashlib import blake2b
from operator import attrgetter, itemgetter
from typing import Literal, NamedTuple

import msgspec

from fanline import clock
from fanline._util.tasks import together
from fanline.backends.envelope import Burst, Envelope, new_id
from fanline.backends.ports import Recorder, Route, Row, Table
from fanline.backends.spreading import LEDGER, parts
from fanline.backends.tables import pages

Event = Literal["queued", "done", "dead", "redriven", "expired", "filtered", "opened", "closed", "timed out"]
"""A message is "filtered" if its worker's own filter turns it away, or it is moved to another queue.

A join's key is "opened" and "closed". Its gathering is "timed out" if it goes to `on_timeout`.
"""

INDEX = "bursts"
HOUR = 3600
MOST_IN_ENTRY = 10_000


class Setback(NamedTuple):
    """Why a message was not done when an instance had it."""

    kind: str
    took: float
    """The seconds that it has already cost, such as those of the attempt that failed."""
    delay: float = 0.0
    error: str = ""
    """Only its type, since its text may quote the message. For "interrupted", how many attempts came before."""


class Entry(msgspec.Struct, array_like=True, tag=1):
    stage: str
    """The queue. Entries with no `topic` have "QUEUE (members)" for a join's members."""
    event: Event
    names: bytes
    latencies: list[int] = []
    """Milliseconds, for those that are done. With a `setback`, until each is due again."""
    ready: float = 0.0
    """When, on average, those were ready. For those queued or opened, when the last is due."""
    worked: float = 0.0
    """Their handlers' seconds, summed."""
    up: float = 0.0
    """When the process that did them opened its store."""
    topic: str = ""
    source: str | None = None
    """For those queued or filtered: the worker whose handler sent them, or "" for a publisher."""
    expected: int = 0
    """For a key that is opened: how many members it waits for."""
    rate: float = 0.0
    """For those done: the worker's rate limit then."""
    setback: str = ""
    """The kind, for those that are dead or `put_off`."""
    put_off: bytes = b""
    """Those queued again. They are not in `names`, so nothing counts them as new."""
    error: str = ""


_burst_of = attrgetter("burst")
_encode = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Entries:
    """Makes the ledger's rows. Make and store them inside `with`, by which it learns that a write has failed."""

    def __init__(self, keep: float) -> None:
        self._keep = keep
        self._up = clock.now()
        self._indexed: set[Burst] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *_: object) -> None:
        if failure or len(self._indexed) > 20_000:
            self._indexed.clear()

    def unconfirmed(self) -> "Entries":
        """For a transaction that may yet be rolled back: what it writes is not remembered as written."""
        entries = Entries(self._keep)
        entries._up = self._up
        return entries

    def recorder(self) -> Recorder:
        """For one publish. If it is called again, it gives the bursts' index rows again too."""
        index: list[Row] = []

        def record(routes: Sequence[Route]) -> list[Row]:
            if rows := index + self.queued(routes):
                index[:] = [row for row in rows if row.partition == INDEX]
            return rows

        return record

    def queued(self, routes: Sequence[Route]) -> list[Row]:
        """A queue whose name is in brackets, as a test's are, belongs to no worker."""
        rows = []
        for queue, _, timed, envelopes in routes:
            if (timed or any(map(_burst_of, envelopes))) and queue[0] != "(":
                rows += self.rows(queue, timed, "queued", envelopes)
        return rows

    def rows(
        self,
        queue: str,
        timed: bool,
        event: Event,
        envelopes: Iterable[Envelope],
        seconds: Mapping[str, float] | None = None,
        expected: int = 0,
        rate: float = 0.0,
        setbacks: Mapping[str, Setback] | None = None,
    ) -> list[Row]:
        """Nothing at all for messages outside any burst, unless `timed`. `seconds` are the handlers', by id."""
        groups: dict[tuple[Burst, str, str], list[Envelope]] = defaultdict(list)
        for envelope in envelopes:
            if envelope.burst or timed:
                # The others are reported hour by hour, each on a clock of its own.
                burst = envelope.burst or Burst("", envelope.published // HOUR * HOUR)
                groups[burst, envelope.topic, envelope.source].append(envelope)
        now, rows = clock.now(), []
        for (burst, topic, source), group in groups.items():
            expires = burst.started + self._keep
            if burst not in self._indexed:
                self._indexed.add(burst)
                rows.append(Row(INDEX, _sort(burst), _encode(burst), expires=expires))
            for start in range(0, len(group), MOST_IN_ENTRY):
                some = group[start : start + MOST_IN_ENTRY]
                names = b"".join([blake2b(e.id.encode(), digest_size=8).digest() for e in some])
                entry = Entry(queue, event, names, topic=topic, expected=expected)
                if setbacks:
                    self._add_setbacks(entry, some, [setbacks[e.id] for e in some])
                elif event in ("queued", "opened", "filtered"):
                    entry.source = source
                    entry.ready = some[-1].ready_since if burst.name else max([e.ready_since for e in some])
                if seconds is not None:
                    entry.latencies = [
                        int((now - (burst.started if e.burst else e.ready_since)) * 1000) for e in some
                    ]
                    entry.ready = sum([e.ready_since for e in some]) / len(some)
                    entry.worked, entry.up, entry.rate = sum([seconds[e.id] for e in some]), self._up, rate
                # A setback is read before an outcome that has the same time.
                sort = f"{now:017.6f}/{'-' if setbacks else ''}{new_id()}"
                rows.append(Row(LEDGER + _sort(burst), sort, _encode(entry), expires=expires))
        return rows

    def _add_setbacks(self, entry: Entry, envelopes: Sequence[Envelope], setbacks: Sequence[Setback]) -> None:
        entry.setback, entry.error, entry.up = setbacks[0].kind, setbacks[0].error, self._up
        entry.latencies = [int(each.delay * 1000) for each in setbacks]
        entry.ready = sum([e.ready_since for e in envelopes]) / len(envelopes)
        entry.worked = sum([each.took for each in setbacks])
        if entry.event == "queued":
            entry.names, entry.put_off = b"", entry.names


class Ledger(Entries):
    def __init__(self, table: Table, keep: float, *, is_spread: bool = False) -> None:
        super().__init__(keep)
        self._table, self._is_spread = table, is_spread

    async def note(
        self,
        queue: str,
        timed: bool,
        events: Mapping[Event, Iterable[Envelope]],
        seconds: Mapping[str, float] | None = None,
        expected: int = 0,
        rate: float = 0.0,
        setbacks: Iterable[tuple[Envelope, Setback]] = (),
    ) -> None:
        alike: dict[tuple[str, str], list[tuple[Envelope, Setback]]] = defaultdict(list)
        for envelope, setback in setbacks:
            alike[setback.kind, setback.error].append((envelope, setback))
        with self:
            rows = []
            for (kind, _), some in alike.items():
                its, by_id = [e for e, _ in some], {e.id: setback for e, setback in some}
                rows += self.rows(queue, timed, "dead" if kind == "dead" else "queued", its, setbacks=by_id)
            for event, envelopes in events.items():
                worked = seconds if event == "done" else None
                rows += self.rows(queue, timed, event, envelopes, worked, expected, rate)
            if rows:
                await self._table.put(rows)

    async def bursts(self, limit: int) -> list[Burst]:
        """The latest, oldest first."""
        end = None
        found: dict[Burst, None] = {}
        while page := await self._table.range(INDEX, "", end, wanted := limit - len(found), True):
            # Publishers' transactions that overlap each add a copy of a burst's row.
            found |= dict.fromkeys([decode_burst(value) for _, value in page])
            if len(page) < wanted or len(found) == limit:
                break
            end = _sort(decode_burst(page[-1][1]))
        return list(reversed(found))

    async def since(self, burst: Burst, time: float = 0) -> AsyncIterator[tuple[str, bytes]]:
        """The entries made from then on, for `decode_entry`, each with a sort key that begins with its time."""
        log = LEDGER + _sort(burst)
        names = await parts(self._table, log) if self._is_spread else [log]
        async for entry in _merged([pages(self._table, name, f"{time:017.6f}", size=200) for name in names]):
            yield entry


async def _merged(sources: list[AsyncIterator[list[tuple[str, bytes]]]]) -> AsyncIterator[tuple[str, bytes]]:
    """The rows of several ranges, in order. Each lot ends where the first of the pages in hand does."""

    async def turn(source: AsyncIterator[list[tuple[str, bytes]]]) -> None:
        if page := await anext(source, None):
            ends[source] = page[-1][0]
            rows.extend(page)

    ends: dict[AsyncIterator[list[tuple[str, bytes]]], str] = {}
    rows: list[tuple[str, bytes]] = []
    await together(map(turn, sources))
    while ends:
        first = min(ends, key=ends.__getitem__)
        rows.sort()
        settled = bisect_right(rows, ends.pop(first), key=itemgetter(0))
        for row in rows[:settled]:
            yield row
        del rows[:settled]
        await turn(first)


def _sort(burst: Burst) -> str:
    return f"{burst.started:017.6f}/{burst.name}"


decode_burst = msgspec.msgpack.Decoder(Burst).decode
