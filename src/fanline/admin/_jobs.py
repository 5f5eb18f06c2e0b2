"""The jobs of a worker that keeps results."""

from collections.abc import AsyncGenerator
from typing import get_args

from fanline._runtime.jobs import JobRow, JobStatus, State, job_log, key_of
from fanline._runtime.store import Store
from fanline.admin import _paging
from fanline.admin._paging import Page
from fanline.errors import UsageError
from fanline.settings import suggestion


class ListedJob(JobStatus, kw_only=True):
    """A job in a list: its `id`, and all the fields of a `fanline.JobStatus`."""

    id: str
    """The id of its message."""


async def read(
    store: Store, worker: str, state: str | None, search: str, after: str, limit: int
) -> Page[ListedJob]:
    if worker not in (keeping := [name for name, each in store.workers.items() if each.result]):
        raise UsageError(f'no worker "{worker}" keeps results{suggestion(worker, keeping)}')
    if state is not None and state not in get_args(State):
        raise UsageError(f'a job is never "{state}"{suggestion(state, get_args(State))}')
    return await _paging.first_page(_jobs(store, worker, state, search, after), limit)


async def _jobs(
    store: Store, worker: str, state: str | None, search: str, after: str
) -> AsyncGenerator[tuple[str, ListedJob], None]:
    """Latest first. A cursor is an entry's sort key, and how many of its jobs have been passed."""
    last, _, passed = after.partition("#")
    if after and not passed.isdecimal():
        raise UsageError("after should be the `next` of a page of jobs")
    containing, seen = _paging.needle(search) or (state or "").encode(), set()
    log = job_log.partition_of(worker)
    async for lot in _paging.rows(store, log, last and f"{last}\0", containing, reverse=True):
        for sort, value in lot:
            if (entry := job_log.decode_entry(value)).state != (state or entry.state):
                continue
            numbered = list(enumerate(reversed(entry.jobs), 1))[int(passed) if sort == last else 0 :]
            named = [(place, id, started) for place, (id, started) in numbered if search in id]
            rows = await store.table.get([key_of(worker, id) for _, id, _ in named]) if named else []
            for (place, id, started), row in zip(named, rows, strict=True):
                job = JobRow.of(row)
                # A job that has moved on is listed by a later entry.
                if row and (job.state, job.started) == (entry.state, started) and id not in seen:
                    seen.add(id)
                    fields = {name: getattr(job, name) for name in JobStatus.__struct_fields__}
                    yield f"{sort}#{place}", ListedJob(id=id, **fields)
