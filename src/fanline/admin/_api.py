"""The public face of this package: each operation, for sync and for async code."""

from typing import Unpack

from fanline._runtime.dead_message import DeadMessage
from fanline.admin import _dead_letters, _jobs, _joins, _queues, _reports, _status
from fanline.admin._bursts import Bursts
from fanline.admin._dead_letters import ErrorGroups, Selection
from fanline.admin._jobs import ListedJob
from fanline.admin._joins import OpenKey
from fanline.admin._paging import Page, WhichBurst
from fanline.admin._reports import Report
from fanline.admin._status import QueueStatus
from fanline.app import App
from fanline.backends.ports import Subscription
from fanline.errors import UsageError
from fanline.extensions import ListedBurst

PAGE = 50
MOST_LISTED = 1000
LARGEST_BODY = 2**20


class Admin:
    """Inspects and mends an app's store, as the `fanline` commands and the dashboard do. It runs no workers.

    Each method has an async form, whose name begins with `a`, as in `astatus`. All raise `ConfigError` for a wrong
    argument, and `StoreError` if the store fails. Making an `Admin` does no I/O.

    ```python
    from fanline.admin import Admin

    admin = Admin(app)
    for queue in admin.status():
        print(queue.worker, queue.waiting, queue.dead)
    admin.redrive(error="timeout", since="2h")
    ```
    """

    def __init__(self, app: App) -> None:
        self._app, self._client = app, app.client
        self._depths = _status.QuickDepths(app)

    def status(self, *, quick: bool = False) -> list[QueueStatus]:
        """Return the status of every queue: the app's workers in the order declared, and then any others in the
        store.

        To poll every few seconds, keep one `Admin` and pass `quick=True`. A long queue's count then lags, and
        joins' open keys are not counted. A queue that appears after the first quick status is taken to belong to
        newer code, and is not reported as left over.
        """
        return self._app.wait(self.astatus(quick=quick))

    async def astatus(self, *, quick: bool = False) -> list[QueueStatus]:
        """The async form of `status`."""
        return await self._client.acall(lambda store: _status.read(store, self._depths if quick else None))

    def warnings(self) -> list[str]:
        """Return the store's own warnings, such as that a long transaction keeps PostgreSQL from reusing space."""
        return self._app.wait(self.awarnings())

    async def awarnings(self) -> list[str]:
        """The async form of `warnings`."""
        return await self._client.acall(lambda store: store.warnings())

    def reports(self, *, last: int = 20, burst: str | None = None) -> list[Report]:
        """Return a report for each worker in each of the `last` bursts, oldest first. `burst` selects them by name."""
        return self._app.wait(self.areports(last=last, burst=burst))

    async def areports(self, *, last: int = 20, burst: str | None = None) -> list[Report]:
        """The async form of `reports`."""
        _check_count("last", last)
        return await self._client.acall(lambda store: _reports.read(store, last, burst))

    def dead_letters(
        self, *, limit: int = MOST_LISTED, largest_body: int = LARGEST_BODY, **selection: Unpack[Selection]
    ) -> list[DeadMessage]:
        """Return up to `limit` dead letters that match the `Selection`, by default 1,000.

        Each has its body, unless that is over `largest_body` bytes, by default 1 MiB.
        """
        return self._app.wait(self.adead_letters(limit=limit, largest_body=largest_body, **selection))

    async def adead_letters(
        self, *, limit: int = MOST_LISTED, largest_body: int = LARGEST_BODY, **selection: Unpack[Selection]
    ) -> list[DeadMessage]:
        """The async form of `dead_letters`."""
        _check_count("limit", limit)
        return await self._client.acall(
            lambda store: _dead_letters.read(store, selection, limit, largest_body)
        )

    def dead_page(
        self, *, limit: int = PAGE, largest_body: int = LARGEST_BODY, **selection: Unpack[Selection]
    ) -> Page[DeadMessage]:
        """Return a page of the dead letters of one `worker`, which is required, oldest first. By default it holds
        50.
        """
        return self._app.wait(self.adead_page(limit=limit, largest_body=largest_body, **selection))

    async def adead_page(
        self, *, limit: int = PAGE, largest_body: int = LARGEST_BODY, **selection: Unpack[Selection]
    ) -> Page[DeadMessage]:
        """The async form of `dead_page`."""
        _check_count("limit", limit)
        return await self._client.acall(
            lambda store: _dead_letters.page(store, selection, limit, largest_body)
        )

    def dead_groups(self, worker: str) -> ErrorGroups:
        """Count a worker's dead letters by their error. A group's `id` selects its letters, as `group=`."""
        return self._app.wait(self.adead_groups(worker))

    async def adead_groups(self, worker: str) -> ErrorGroups:
        """The async form of `dead_groups`."""
        return await self._client.acall(lambda store: _dead_letters.groups(store, worker))

    def dead_count(self, **selection: Unpack[Selection]) -> int:
        """Return how many dead letters match the `Selection`."""
        return self._app.wait(self.adead_count(**selection))

    async def adead_count(self, **selection: Unpack[Selection]) -> int:
        """The async form of `dead_count`."""
        return await self._client.acall(lambda store: _dead_letters.count(store, selection))

    def dead_refs(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> set[tuple[str, str]]:
        """Return the worker and `ref` of each dead letter that matches.

        Pass the result to `redrive` or `purge` as `among`, to leave alone any that died after you looked.
        """
        return self._app.wait(self.adead_refs(limit=limit, **selection))

    async def adead_refs(
        self, *, limit: int | None = None, **selection: Unpack[Selection]
    ) -> set[tuple[str, str]]:
        """The async form of `dead_refs`."""
        _check_count("limit", limit)
        return await self._client.acall(lambda store: _dead_letters.refs(store, selection, limit))

    def redrive(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> dict[str, int]:
        """Put dead letters back in their queues, with their attempts restored. Return how many, by worker."""
        return self._app.wait(self.aredrive(limit=limit, **selection))

    async def aredrive(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> dict[str, int]:
        """The async form of `redrive`."""
        _check_count("limit", limit)
        return await self._client.acall(lambda store: _dead_letters.redrive(store, selection, limit))

    def purge(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> dict[str, int]:
        """Delete dead letters for good: with no selection, all of them. Return how many, by worker."""
        return self._app.wait(self.apurge(limit=limit, **selection))

    async def apurge(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> dict[str, int]:
        """The async form of `purge`."""
        _check_count("limit", limit)
        return await self._client.acall(lambda store: _dead_letters.purge(store, selection, limit))

    def open_joins(
        self,
        *,
        worker: str | None = None,
        search: str = "",
        burst: WhichBurst | None = None,
        after: str = "",
        limit: int = PAGE,
    ) -> Page[OpenKey]:
        """Return a page of the keys that are waiting for members: join by join, nearest to timing out first.

        Args:
            worker: Only this join's keys.
            search: Only keys that contain this text.
            burst: Only keys whose first member was in the burst of this name.
            after: The `next` of the previous page.
            limit: The most keys in the page, by default 50.
        """
        return self._app.wait(
            self.aopen_joins(worker=worker, search=search, burst=burst, after=after, limit=limit)
        )

    async def aopen_joins(
        self,
        *,
        worker: str | None = None,
        search: str = "",
        burst: WhichBurst | None = None,
        after: str = "",
        limit: int = PAGE,
    ) -> Page[OpenKey]:
        """The async form of `open_joins`."""
        _check_count("limit", limit)
        return await self._client.acall(lambda store: _joins.read(store, worker, search, burst, after, limit))

    def bursts(self, *, search: str = "", after: str = "", limit: int = PAGE) -> Page[ListedBurst]:
        """Return a page of bursts, newest first. `search` is text in the name, or in the title that an app gives it."""
        return self._app.wait(self.abursts(search=search, after=after, limit=limit))

    async def abursts(self, *, search: str = "", after: str = "", limit: int = PAGE) -> Page[ListedBurst]:
        """The async form of `bursts`."""
        _check_count("limit", limit)
        return await self._client.acall(lambda store: Bursts(self._app, store).page(limit, after, search))

    def jobs(
        self, worker: str, *, state: str | None = None, search: str = "", after: str = "", limit: int = PAGE
    ) -> Page[ListedJob]:
        """Return a page of the jobs that a worker with `result=` has taken, latest change first.

        `state` selects one state, such as `"running"` or `"failed"`. `search` is text in the id.
        """
        return self._app.wait(self.ajobs(worker, state=state, search=search, after=after, limit=limit))

    async def ajobs(
        self, worker: str, *, state: str | None = None, search: str = "", after: str = "", limit: int = PAGE
    ) -> Page[ListedJob]:
        """The async form of `jobs`."""
        _check_count("limit", limit)
        return await self._client.acall(lambda store: _jobs.read(store, worker, state, search, after, limit))

    def unsubscribe(self, queue: str) -> list[Subscription]:
        """End the queue's subscriptions that this app does not declare, and return them. The queue keeps its
        messages.

        If the app has no such worker, all of them end, and the call is refused while another process works the
        queue. On AWS it is always refused, since `fanline deploy` ends old subscriptions.
        """
        return self._app.wait(self.aunsubscribe(queue))

    async def aunsubscribe(self, queue: str) -> list[Subscription]:
        """The async form of `unsubscribe`."""
        return await self._client.acall(lambda store: _queues.unsubscribe(store, queue))

    def move(self, queue: str, *, to: str) -> int:
        """Remove a queue that has no worker, and give its messages and dead letters to the worker `to`.

        It returns how many. Use it after you rename a worker. It is refused while any process works the queue.
        """
        return self._app.wait(self.amove(queue, to=to))

    async def amove(self, queue: str, *, to: str) -> int:
        """The async form of `move`."""
        into = self._app.find_worker(to)
        return await self._client.acall(lambda store: _queues.remove(store, queue, into))

    def drop(self, queue: str) -> int:
        """Remove a queue that has no worker, and delete its messages and dead letters for good.

        It returns how many. It is refused while any process works the queue.
        """
        return self._app.wait(self.adrop(queue))

    async def adrop(self, queue: str) -> int:
        """The async form of `drop`."""
        return await self._client.acall(lambda store: _queues.remove(store, queue, None))


def _check_count(name: str, count: int | None) -> None:
    if count is not None and (type(count) is not int or count < 1):
        raise UsageError(f"{name} should be a whole number from 1, and {count!r} is not")
