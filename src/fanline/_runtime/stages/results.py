"""Keep each message's job row up to date: started, its progress, and how it ended."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from fanline import clock
from fanline._runtime import failures
from fanline._runtime.jobs import JobRow, State, job_log, key_of
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import Discarded, Unstarted, Work
from fanline._util.tasks import together
from fanline.backends import payloads
from fanline.backends.envelope import new_id
from fanline.backends.ports import DeadLetter, Key, Release, Row
from fanline.backends.tables import update
from fanline.errors import Cancelled, Postpone, StoreError
from fanline.worker import Worker

SYNC = 0.25
"""How often a running job's progress is stored, and its row read for a cancellation."""
LISTED = 3600
"""A running job's entry in the log lasts this long, and is then written again."""
LONGEST_RUN = 30 * 86400
"""A row that says "running" lasts this much longer than a result, in case its message is dropped meanwhile."""


class Results(Stage):
    def __init__(self, store: Store, worker: Worker, keep: float) -> None:
        self._table, self._blobs, self._name, self._keep = store.table, store.blobs, worker.name, keep
        self._running: dict[Work, tuple[Key, float]] = {}
        """With when each started."""
        self._listed_until: dict[Work, float] = {}
        """Of those that the log lists as running. Quick jobs never are."""
        self._syncing: asyncio.Task[None] | None = None

    async def admit(self, works: list[Work]) -> list[Work]:
        now, version, keys = clock.now(), new_id(), [self._key(work) for work in works]
        rows = [
            (
                JobRow("running", work.delivery.attempt, now).row(
                    key, now + self._keep + LONGEST_RUN, f"{version}{n}"
                ),
                None,
            )
            for n, (work, key) in enumerate(zip(works, keys, strict=True))
        ]
        are_new = await self._table.put_if(rows)
        await together(
            self._restart(work, now) for work, is_new in zip(works, are_new, strict=True) if not is_new
        )
        self._running |= {
            work: (key, now) for work, key in zip(works, keys, strict=True) if work.error is None
        }
        if not self._syncing or self._syncing.done():
            self._syncing = asyncio.create_task(self._sync())
        return [work for work in works if work.error is None]

    async def rows_if_done(self, work: Work) -> list[Row]:
        if not (running := self._running.get(work)):
            return []
        now, result = clock.now(), None
        if work.result:
            result = await payloads.keep(work.result, self._blobs, now + self._keep + 60)
        row = JobRow("done", work.delivery.attempt, running[1], now, 1.0, result)
        return [row.row(running[0], now + self._keep, "done")]

    async def record(self, works: Sequence[Work]) -> None:
        now, done, others = clock.now(), [], []
        finished: list[tuple[State, str, float | None]] = []
        for work in works:
            if work.error is None and work in self._running:
                done += await self.rows_if_done(work)
                finished.append(("done", work.delivery.envelope.id, self._running[work][1]))
            elif work in self._running or not isinstance(work.error, Unstarted):
                others.append(work)
        entries = job_log.rows(self._name, finished, now, now + self._keep)
        await self._table.put([*{row[:2]: row for row in done}.values(), *entries])
        if ended := [each for each in await together(self._end(work, now) for work in others) if each]:
            delay = max(work.decision.delay if isinstance(work.decision, Release) else 0 for work in others)
            await self._table.put(job_log.rows(self._name, ended, now, now + self._keep + delay))

    def settled(self, works: Sequence[Work], letters: Sequence[DeadLetter]) -> None:
        for work in works:
            self._running.pop(work, None)
            self._listed_until.pop(work, None)

    async def close(self) -> None:
        if self._syncing:
            self._syncing.cancel()

    async def _restart(self, work: Work, now: float) -> None:
        def change(row: Row | None) -> tuple[Row | None, bool]:
            if (stored := JobRow.of(row)).state == "cancelled" or stored.is_cancelling:
                return None, True
            running = JobRow(
                "running", work.delivery.attempt, now, error=stored.error, traceback=stored.traceback
            )
            return running.row(self._key(work), now + self._keep + LONGEST_RUN), False

        if await update(self._table, self._key(work), change):
            work.error = Cancelled()

    async def _end(self, work: Work, now: float) -> tuple[State, str, float | None] | None:
        """Any way but a success. Return what the log should say, if the row has changed."""
        state, error = _state(work), work.error

        def change(row: Row | None) -> tuple[Row | None, JobRow | None]:
            stored = JobRow.of(row)
            if _is_further(stored, state, work.delivery.attempt, has_run=work in self._running):
                return None, None
            is_listed = stored.state == "cancelled" and state != "failed"
            is_cancelled = stored.is_cancelling or stored.state == "cancelled"
            stored.state, stored.is_cancelling = (
                "cancelled" if is_cancelled and state != "failed" else state,
                False,
            )
            if state in ("failed", "retrying") and error is not None:
                stored.error, stored.traceback = failures.describe(error), failures.trace(error)
                stored.attempt = work.delivery.attempt
            if work.progress is not None:
                stored.progress = work.progress
            is_queued = isinstance(work.decision, Release)
            stored.ended = None if is_queued and not is_cancelled else stored.ended or now
            until = (
                now
                + self._keep
                + (work.decision.delay + LONGEST_RUN if isinstance(work.decision, Release) else 0)
            )
            return stored.row(self._key(work), until), None if is_listed else stored

        job = await update(self._table, self._key(work), change)
        return (job.state, work.delivery.envelope.id, job.started) if job else None

    async def _sync(self) -> None:
        while self._running:
            seen = set(self._running)
            await asyncio.sleep(SYNC)
            with suppress(StoreError):  # The next round tries again, and the end is recorded regardless.
                await self._exchange([work for work in seen if work in self._running])
                await self._list([work for work in seen if work in self._running])

    async def _list(self, works: list[Work]) -> None:
        now = clock.now()
        if due := [work for work in works if self._listed_until.get(work, 0) < now + SYNC * 20]:
            jobs = [(work.delivery.envelope.id, self._running[work][1]) for work in due]
            await self._table.put(
                job_log.rows(self._name, [("running", *job) for job in jobs], now, now + LISTED)
            )
            self._listed_until |= {work: now + LISTED for work in due if work in self._running}

    async def _exchange(self, works: list[Work]) -> None:
        writes: list[tuple[Row, str | None]] = []
        for work, row in zip(works, await self._table.get(list(map(self._key, works))), strict=True):
            if row and (stored := JobRow.of(row)).state == "running":
                work.is_cancelled = stored.is_cancelling
                if work.progress != stored.progress:
                    stored.progress = work.progress
                    writes.append((stored.row(row[:2], row.expires), row.version))
        await self._table.put_if(writes)

    def _key(self, work: Work) -> Key:
        return key_of(self._name, work.delivery.envelope.id)


def _is_further(stored: JobRow, state: State, attempt: int, has_run: bool) -> bool:
    """Whether the row is that of another copy of the message, or of the instance that took this one over."""
    if state in ("skipped", "expired"):  # An earlier attempt that is still "running" ended with its process.
        return stored.state in ("done", "failed") or (stored.state == "running" and stored.attempt >= attempt)
    return stored.state == "done" or (has_run and stored.state == "running" and stored.attempt > attempt)


def _state(work: Work) -> State:
    if isinstance(work.decision, DeadLetter):
        return "failed"
    if isinstance(work.error, Unstarted | Postpone):
        return "pending"
    if isinstance(work.error, Cancelled):
        return "cancelled"
    if isinstance(work.error, Discarded) and work.error.event == "expired":
        return "expired"
    return "retrying" if work.decision else "skipped"
