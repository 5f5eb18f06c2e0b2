"""Schedules. A row says up to when a schedule's ticks have been queued, and whoever moves it on queues the next.

Nothing that a run does touches that row, so no failure can end a schedule.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec

from fanline import clock
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import Discarded, Unstarted, Work
from fanline._util.recurrence import Recurrence
from fanline.backends.envelope import Burst, Envelope, derived_id, new_id
from fanline.backends.ports import DeadLetter, Key, Row
from fanline.backends.tables import update
from fanline.errors import Cancelled, Postpone, Reject
from fanline.worker import Worker

REMEMBER_FAILURE = 400 * 86400
FURTHEST_AHEAD = 600.0
"""No tick is queued this early, so a row with a later time was written before the clock was set back."""

Outcome = Literal["running", "done", "retrying", "waiting", "cancelled", "failed"]


class Cursor(msgspec.Struct, array_like=True, tag=1):
    after: float
    """No tick up to this time is left to queue."""
    busy_until: float = 0.0
    """Somebody is queueing the next. Should they die, another does after this."""


class LastRun(msgspec.Struct, array_like=True, tag=1):
    tick: float
    outcome: Outcome


async def next_tick(store: Store, worker: Worker, recurrence: Recurrence) -> float:
    """The first that has not been queued, which is in the past if nothing has been running."""
    _, cursor = await _cursor(store, worker, recurrence)
    return recurrence.after(cursor.after)


async def last_run(store: Store, worker: str) -> LastRun | None:
    [row] = await store.table.get([_key(worker, "last")])
    return msgspec.msgpack.decode(row.value, type=LastRun) if row else None


async def queue_ticks(store: Store, worker: Worker, recurrence: Recurrence, ahead: float = 0) -> float:
    """Queue the latest tick that is due, and with a delay those that are due within `ahead`. Return the next."""
    row, cursor = await _cursor(store, worker, recurrence)
    now, tick = clock.now(), recurrence.after(cursor.after)
    if tick > now + ahead or now < cursor.busy_until <= now + 2 * store.lease:
        return tick
    if tick <= now and await _was_replaced(store, worker, recurrence, tick):
        await store.table.put_if([(_row(row[:2], Cursor(now)), row.version)])
        return await queue_ticks(store, worker, recurrence, ahead)
    taken = _row(row[:2], Cursor(cursor.after, now + store.lease))
    if not all(await store.table.put_if([(taken, row.version)])):
        return tick
    ticks = [recurrence.latest(cursor.after, now) if tick <= now else tick]
    while (following := recurrence.after(ticks[-1])) <= now + ahead:
        ticks.append(following)
    envelopes = [_envelope(worker, recurrence, each, now) for each in ticks]
    await store.broker.enqueue(worker.name, envelopes)
    await store.ledger.note(worker.name, True, {"queued": envelopes})
    await store.table.put_if([(_row(row[:2], Cursor(ticks[-1])), taken.version)])
    return following


class Schedule(Stage):
    """It queues ticks while its instance runs, and skips one that could not start before the next was due."""

    def __init__(self, store: Store, worker: Worker, recurrence: Recurrence) -> None:
        self._store, self._worker, self._recurrence = store, worker, recurrence
        self._looked = self._next = 0.0

    async def demand(self, room: int, wait: float) -> int:
        if not self._looked <= (now := clock.now()) < self._next:
            self._looked, self._next = now, await queue_ticks(self._store, self._worker, self._recurrence)
        return room

    async def admit(self, works: list[Work]) -> list[Work]:
        for work in works:
            try:
                work.value = self._recurrence.local(tick := work.value.timestamp())
            except (ValueError, OverflowError) as error:
                work.error = Reject(f"{work.value} is not a time in {self._recurrence.zone}: {error}")
                continue
            if work.delivery.attempt > 1 or _tick_of(self._worker.name, work) is None:
                continue
            is_overtaken = self._recurrence.after(tick) <= clock.now()
            # A dead letter that has been redriven is on its first attempt too, and somebody wants it to run.
            if is_overtaken and not any(await self._store.table.get([self._failure(tick)])):
                work.error = Discarded("expired")
        return [work for work in works if work.error is None]

    def _failure(self, tick: float) -> Key:
        return _key(self._worker.name, f"failed/{tick:f}")


class LastRuns(Stage):
    """Notes how a schedule's latest run stands. It comes last, so it sees only the ticks that start."""

    def __init__(self, store: Store, worker: Worker) -> None:
        self._table, self._name = store.table, worker.name
        self._started: set[Work] = set()

    async def admit(self, works: list[Work]) -> list[Work]:
        for work in works:
            await self._note(LastRun(work.value.timestamp(), "running"))
        self._started.update(works)
        return works

    async def record(self, works: Sequence[Work]) -> None:
        for work in works:
            if isinstance(work.decision, DeadLetter) and (tick := _tick_of(self._name, work)) is not None:
                failure = _key(self._name, f"failed/{tick:f}")
                await self._table.put([Row(*failure, b"", expires=clock.now() + REMEMBER_FAILURE)])
                await self._note(LastRun(tick, "failed"))
            elif work in self._started:
                await self._note(LastRun(work.value.timestamp(), _outcome(work)))
            self._started.discard(work)

    async def _note(self, run: LastRun) -> None:
        def change(row: Row | None) -> tuple[Row | None, None]:
            noted = msgspec.msgpack.decode(row.value, type=LastRun).tick if row else run.tick
            is_older = run.tick < noted <= clock.now() + FURTHEST_AHEAD
            return None if is_older else Row(*key, msgspec.msgpack.encode(run)), None

        await update(self._table, key := _key(self._name, "last"), change)


async def _cursor(store: Store, worker: Worker, recurrence: Recurrence) -> tuple[Row, Cursor]:
    """A schedule begins when a process first sees it. So does a changed one, or it would seem to have missed ticks."""
    key = _key(worker.name, f"cursor/{derived_id(*recurrence)}")
    while True:
        [row], now = await store.table.get([key]), clock.now()
        if row and (cursor := msgspec.msgpack.decode(row.value, type=Cursor)).after <= now + FURTHEST_AHEAD:
            return row, cursor
        await store.table.put_if([(_row(key, Cursor(now)), row.version if row else None)])


async def _was_replaced(store: Store, worker: Worker, recurrence: Recurrence, missed: float) -> bool:
    """Whether it has run at other times since that tick. Then these times are back after a change, as in a rollback."""
    last = await last_run(store, worker.name)
    return bool(last and missed < last.tick <= clock.now() and recurrence.after(last.tick - 0.5) != last.tick)


def _outcome(work: Work) -> Outcome:
    if isinstance(work.decision, DeadLetter):
        return "failed"
    if isinstance(work.error, Postpone | Unstarted):
        return "waiting"
    return "cancelled" if isinstance(work.error, Cancelled) else "retrying" if work.decision else "done"


def _tick_of(worker: str, work: Work) -> float | None:
    """None for a time that somebody has published to the schedule's topic."""
    id, burst = work.delivery.envelope.id, work.delivery.envelope.burst
    return burst.started if burst and id == derived_id(worker, f"{burst.started:f}") else None


def _envelope(worker: Worker, recurrence: Recurrence, tick: float, now: float) -> Envelope:
    """Its id is the same whoever queues it, and the worker is idempotent, so a crash cannot run it twice."""
    [topic], body = worker.topics, msgspec.json.encode(recurrence.local(tick))
    burst, due = Burst(worker.name, tick), tick if tick > now else None
    return Envelope(derived_id(worker.name, f"{tick:f}"), topic, now, body, burst, due=due)


def _key(worker: str, sort: str) -> Key:
    return f"schedule/{worker}", sort


def _row(key: Key, cursor: Cursor) -> Row:
    return Row(*key, msgspec.msgpack.encode(cursor), new_id())
