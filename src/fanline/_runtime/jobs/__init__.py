"""A message at a worker that keeps results, as any process can follow it: one row, which its instance writes."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal

import msgspec

from fanline import clock
from fanline._runtime.client import Client
from fanline._runtime.jobs import job_log
from fanline._runtime.jobs.job_log import State as State
from fanline._runtime.store import Store
from fanline._util import portal
from fanline.backends import payloads
from fanline.backends.envelope import Envelope, by_time, new_id, spelled
from fanline.backends.ports import DeadLetter, Key, Row, Table
from fanline.backends.tables import update
from fanline.durations import Duration, seconds, spell
from fanline.errors import JobError
from fanline.worker import Result

ENDED = ("done", "failed", "cancelled", "expired", "skipped")


class JobRow(msgspec.Struct, array_like=True, tag=1, gc=False):
    state: State = "pending"
    attempt: int = 0
    started: float | None = None
    ended: float | None = None
    progress: float | None = None
    result: Envelope | None = None
    error: str | None = None
    traceback: str | None = None
    is_cancelling: bool = False

    @classmethod
    def of(cls, row: Row | None) -> "JobRow":
        return _decode(row.value) if row else cls()

    def row(self, key: Key, expires: float | None, version: str = "") -> Row:
        return Row(*key, _encode(self), version or new_id(), expires)


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(JobRow).decode


def key_of(worker: str, id: str) -> Key:
    return f"job/{worker}/{by_time(id) or spelled(id)}", "job"


@asynccontextmanager
async def reopening(
    table: Table, worker: str, keep: float, letters: Sequence[DeadLetter]
) -> AsyncIterator[None]:
    """Around a redrive: its jobs are pending again, unless an instance has already got to them."""
    rows = await table.get([key_of(worker, letter.delivery.envelope.id) for letter in letters])
    yield
    writes: list[tuple[Row, str | None]] = []
    listed: list[tuple[State, str, float | None]] = []
    for letter, row in zip(letters, rows, strict=True):
        if row and (stored := JobRow.of(row)).state == "failed":
            pending = JobRow(started=stored.started, error=stored.error, traceback=stored.traceback)
            writes.append((pending.row(row[:2], row.expires), row.version))
            listed.append(("pending", letter.delivery.envelope.id, stored.started))
    await table.put_if(writes)
    await table.put(job_log.rows(worker, listed, now := clock.now(), now + keep))


class JobStatus(msgspec.Struct, kw_only=True):
    """The state of a job at one moment, as `Job.status` returns it."""

    state: State
    """Where it has got to. It is "pending" until an instance takes it, and also for an unknown or forgotten id."""
    attempt: int
    """The number of its latest attempt, or 0 before the first."""
    progress: float | None
    """What the handler last gave to `current().progress`, from 0 to 1."""
    started: float | None
    """When it started, in epoch seconds, or None if it has not."""
    ended: float | None
    """When it ended, in epoch seconds, or None if it has not."""
    error: str | None
    """Why its last attempt failed."""
    traceback: str | None
    """The traceback of that failure."""
    is_cancelling: bool
    """Whether it is running, and has been asked to stop."""

    @property
    def has_ended(self) -> bool:
        """Whether nothing more will happen to it, short of a redrive."""
        return self.state in ENDED


class Job:
    """A handle on one message at a worker that keeps results. `App.job` makes it, in any process.

    ```python
    @app.worker(texts, result="1d")
    def shout(text: str) -> str:
        return text.upper()


    job = app.job(shout, texts.publish("hello"))
    app.run_until_idle()
    assert job.result(timeout="5s") == "HELLO"
    ```
    """

    def __init__(self, client: Client, worker: str, id: str, kept: Result) -> None:
        self.worker, self.id = worker, id
        self._client, self._key, self._kept = client, key_of(worker, id), kept

    def __repr__(self) -> str:
        return f"Job({self.worker!r}, {self.id!r})"

    def status(self) -> JobStatus:
        """Return its state, attempt, progress and last error."""
        return portal.wait(self.astatus())

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for it to end, and return what its handler returned. With no `timeout` it waits for ever.

        Raises:
            JobError: It failed, expired, or was cancelled or skipped.
            TimeoutError: It has not ended within `timeout`.
        """
        return portal.wait(self.aresult(timeout))

    def cancel(self) -> Literal["cancelled", "running", "ended"]:
        """Cancel it, and return what happened.

        The answer is `"cancelled"` if it will never start, `"ended"` if it had already ended, or `"running"` if its
        handler has been asked to stop. That handler sees `current().is_cancelled`.
        """
        return portal.wait(self.acancel())

    async def astatus(self) -> JobStatus:
        """The async form of `status`."""
        stored = await self._read()
        return JobStatus(**{name: getattr(stored, name) for name in JobStatus.__struct_fields__})

    async def aresult(self, timeout: Duration | None = None) -> Any:
        """The async form of `result`."""
        began, limit = time.monotonic(), float("inf") if timeout is None else seconds(timeout)
        while (stored := await self._read()).state not in ENDED:
            if (waited := time.monotonic() - began) >= limit:
                raise TimeoutError(f"{self!r} is still {stored.state} after {spell(limit)}")
            await asyncio.sleep(min(0.005 + waited / 10, 1, limit - waited))
        if stored.state != "done":
            raise JobError(f"{self!r} {_ENDINGS.get(stored.state, stored.state)}", stored.state, stored.error)
        if not (result := stored.result):
            return None
        body = await self._client.acall(lambda store: payloads.unpack(result, store.blobs))
        return self._kept.by_topic.get(result.topic, self._kept.codec).decode(body)

    async def acancel(self) -> Literal["cancelled", "running", "ended"]:
        """The async form of `cancel`."""

        def change(row: Row | None) -> tuple[Row | None, Literal["cancelled", "running", "ended"]]:
            if (stored := JobRow.of(row)).state in ENDED:
                return None, "cancelled" if stored.state == "cancelled" else "ended"
            if row and stored.state == "running":
                stored.is_cancelling = True
                return stored.row(self._key, row.expires), "running"
            stored.state, stored.ended = "cancelled", clock.now()
            # Its message may be delayed for years, so this lasts until an instance has turned that away.
            return stored.row(self._key, None), "cancelled"

        async def cancel(store: Store) -> Literal["cancelled", "running", "ended"]:
            before = JobRow.of((await store.table.get([self._key]))[0])
            outcome, now = await update(store.table, self._key, change), clock.now()
            if outcome == "cancelled" != before.state:
                listed = [(outcome, self.id, before.started)]
                await store.table.put(job_log.rows(self.worker, listed, now, now + self._kept.keep))
            return outcome

        return await self._client.acall(cancel)

    async def _read(self) -> JobRow:
        return JobRow.of((await self._client.acall(lambda store: store.table.get([self._key])))[0])


_ENDINGS = {"cancelled": "was cancelled", "skipped": "was skipped, as a repeat or by a filter"}
