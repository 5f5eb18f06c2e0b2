"""An app's real workers, on a scratch store and a stopped clock."""

import asyncio
import inspect
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from fanline import clock
from fanline._runtime.backlog import backlogs
from fanline._runtime.consumer.handler import Handler
from fanline._runtime.hooks import Hook, Hooks
from fanline._util import portal
from fanline._util.tasks import together
from fanline._util.threads import in_thread
from fanline.admin import Admin, DeadMessage, Report
from fanline.app import App
from fanline.backends import payloads
from fanline.backends.ports import Subscription
from fanline.durations import Duration, seconds
from fanline.errors import FanlineError, MessageError
from fanline.testing._drain import Drain, drain
from fanline.testing._inline import CallerThread, InlineHandler
from fanline.testing._transactions import Uncommitted
from fanline.topic import Topic
from fanline.worker import Worker

T = TypeVar("T")

MOST_ROUNDS = 1000
"""Of messages that lead to more messages, with the clock standing still."""
MOST_ATTEMPTS = 100
TICK = 0.125
"""The clock jumps by multiples of this, which is exact both as a float and in the store's milliseconds."""


class Dead(NamedTuple):
    """A dead letter, as a test sees it."""

    worker: str
    """The name of the worker that gave up on it."""
    message: Any
    """The value that the handler would get, or the bytes if they cannot be read."""
    reason: str
    """Why it is a dead letter."""
    attempts: int
    """How many attempts it had."""
    traceback: str
    """The traceback of its last failure."""


class Pipeline:
    """Runs an app's real workers in the test's own process, on an empty scratch store and a stopped clock.

    The `pipeline` fixture makes one. Without pytest, write `with Pipeline(app) as run`. Handlers run only inside
    `run` and `advance`. Rate limits and batch windows do not slow them, but their timeouts take real time.

    Args:
        app: The app to test.
        inline: Run sync handlers, their middleware and sync hooks on the test's own thread, one at a time, and so
            inside its database transaction. By default only for a `DjangoApp`.
        raise_errors: Have `run` and `advance` raise the first error of a handler or an `on_dead` hook. That leaves
            out `Retry`, `Reject`, `Postpone`, `Cancelled`, and what `retry_on` names while attempts remain.
    """

    def __init__(self, app: App, *, inline: bool | None = None, raise_errors: bool = False) -> None:
        app.load()
        self.app = app
        self._is_inline = bool(app.client.hooks.transactions) if inline is None else inline
        self._raise_errors, self._caller = raise_errors, CallerThread()
        self._errors: list[BaseException] = []
        self.now = float(math.ceil(clock.now()))
        """The time on the stopped clock, in epoch seconds, which is what `fanline.clock.now()` returns."""
        self._received: dict[str, list[bytes]] = {name: [] for name in app.topics}
        self._receipts: Counter[tuple[str, str]] = Counter()
        self._started, self._uncommitted = False, Uncommitted()
        self._admin = Admin(app)

    def __enter__(self) -> Self:
        client = self.app.client
        with ExitStack() as stack:
            self.app.close()
            stack.callback(setattr, client, "url", client.url)
            stack.callback(setattr, clock, "now", clock.now)
            stack.callback(setattr, client.hooks, "test_thread", client.hooks.test_thread)
            client.hooks.test_thread = self._caller if self._is_inline else None
            stack.callback(setattr, client.hooks, "hold", client.hooks.hold)
            client.hooks.hold = self._uncommitted.hold
            client.url = client.scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fanline-"))
            Path(client.url, f"{self.app.name}.db").touch()  # Only the making of a real store is news.
            clock.now = lambda: self.now
            stack.callback(self.app.close)
            # A loop in a thread of its own, so that async tests can use this too.
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self._stand_in = stack.enter_context(ThreadPoolExecutor(1))
            self._runner = asyncio.Runner(loop_factory=portal.new_loop)
            stack.callback(lambda: self._thread.submit(self._runner.close).result())
            self._opened = AsyncExitStack()
            stack.callback(lambda: self._call(self._opened.aclose()))
            self._store = self._call(self._opened.enter_async_context(client.open()))
            self._call(
                self._store.broker.ensure([Subscription(_tap(name), name) for name in self.app.topics])
            )
            self._call(backlogs(self._store))  # Schedules begin now.
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def run(self, *, retries: bool = True) -> Self:
        """Run the workers until nothing is ready, and return this pipeline.

        The clock jumps ahead for each retry, unless `retries` is false. It does not jump for a delayed message.
        """
        self._work(math.inf if retries else self.now, everything=False)
        return self

    def advance(self, duration: Duration) -> Self:
        """Move the clock on by `duration`, such as `"1h"`, and return this pipeline.

        Each delayed message, retry, join timeout and schedule runs at its own time on the way.
        """
        end = self.now + seconds(duration)
        self._work(end, everything=True)
        self.now = end
        return self.run(retries=False)

    def received(self, topic: Topic[T]) -> list[T]:
        """Return every value that the topic has had, in order within a burst. A delayed one counts once it is due."""
        self._call(self._read_tap(topic.name))
        return [topic.codec.decode(body) for body in self._received[topic.name]]

    def dead(self, worker: str | None = None) -> list[Dead]:
        """Return the dead letters of the worker with this name, or of all workers."""
        letters = self._admin.adead_letters(worker=worker, limit=sys.maxsize, largest_body=sys.maxsize)
        return [self._dead(letter) for letter in self._call(letters)]

    def redrive(self, worker: str | None = None) -> Self:
        """Put dead letters back in their queues, for the next `run`."""
        self._call(self._admin.aredrive(worker=worker))
        return self

    def report(self) -> list[Report]:
        """Return what `fanline report` would show."""
        return self._call(self._admin.areports(last=1000))

    def _work(self, until: float, everything: bool) -> None:
        self._errors.clear()
        self._call(self._run(until, everything))
        if self._errors:
            raise self._errors[0]

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        self._flush()
        call = self._thread.submit(self._runner.run, coroutine)
        try:
            if asyncio._get_running_loop():  # An async test's thread is no place for sync code.
                self._stand_in.submit(self._caller.serve, call).result()
            else:
                self._caller.serve(call)
            return call.result()
        finally:
            # Ctrl-C, or a test's time limit. Closing would otherwise wait for a stuck handler.
            if not call.done():
                self._runner.get_loop().call_soon_threadsafe(_cancel_all)

    def _flush(self) -> None:
        self._uncommitted.flush()
        if transactions := self.app.client.hooks.transactions:
            transactions.flush()

    def _hooks(self) -> Hooks:
        hooks = self.app.client.hooks
        hooks = replace(hooks, on_dead=[partial(self._tell, each) for each in hooks.on_dead])
        if self._is_inline:
            hooks.startup, hooks.shutdown = (
                [Hook(partial(self._caller.hook, function), workers) for function, workers in some]
                for some in (hooks.startup, hooks.shutdown)
            )
        return hooks

    async def _tell(self, hook: Callable[..., Any], letter: DeadMessage) -> None:
        try:
            call = self._caller.hook if self._is_inline else in_thread
            if inspect.isawaitable(result := await call(hook, letter)):
                await result
        except Exception as error:
            if self._raise_errors:
                self._errors.append(error)
            raise

    async def _run(self, until: float, everything: bool) -> None:
        """Jump from each retry to the next, and with `everything` to each delay and join timeout too."""
        if not self._started:
            self._started = True
            await self._opened.enter_async_context(self._hooks().lifespan(self.app.workers, self.app.workers))
        self._receipts.clear()
        await self._drain(endless=until == math.inf)
        while self.now < until and not self._errors:
            if (due := await self._next_due(everything)) is None or due > until:
                return
            self.now = min(max(math.ceil(due / TICK) * TICK, self.now + TICK), until)
            await self._drain(endless=until == math.inf)

    async def _drain(self, endless: bool) -> None:
        """Do all that can be done without moving the clock."""
        for _ in range(MOST_ROUNDS):
            turns = map(self._drain_worker, self.app.workers.values())
            # Inline, a call's timeout would otherwise run while it waited for the thread.
            drains = [await turn for turn in turns] if self._is_inline else await together(turns)
            self._uncommitted.flush()
            if self._errors:
                return
            for each in drains:
                self._receipts.update((each.worker.name, id) for id in each.failed)
                tries = max((self._receipts[each.worker.name, id] for id in each.failed), default=0)
                if endless and tries > MOST_ATTEMPTS + (each.worker.retries.attempts or 0):
                    raise FanlineError(
                        f'"{each.worker.name}" is retrying without end: use advance(), not run()'
                    )
            if not any(each.has_received for each in drains):
                return
        raise FanlineError(f"still busy after {MOST_ROUNDS} rounds: do workers feed each other for ever?")

    async def _drain_worker(self, worker: Worker) -> Drain:
        if self._is_inline and not worker.is_async:
            worker = replace(worker, concurrency=1)
            handler: Handler = InlineHandler(self.app.client, worker, self._caller, self._errors)
        else:
            handler = Handler(self.app.client, worker)
        return await drain(
            Drain(self._store, worker, self._errors, self._raise_errors), handler, self._hooks()
        )

    async def _next_due(self, everything: bool) -> float | None:
        times = []
        for depth, *timers in (await backlogs(self._store)).values():
            times += [depth.next_retry, depth.next_delayed, *timers] if everything else [depth.next_retry]
        return min(filter(None, times), default=None)

    async def _read_tap(self, topic: str) -> None:
        broker = self._store.broker
        while deliveries := await broker.receive(_tap(topic), 1000, lease=60):
            self._received[topic] += [
                await payloads.unpack(d.envelope, self._store.blobs) for d in deliveries
            ]
            await broker.ack(_tap(topic), deliveries)

    def _dead(self, letter: DeadMessage) -> Dead:
        message: Any = letter.body or b""
        with suppress(MessageError, KeyError):
            message = self.app.topics[letter.topic or ""].codec.decode(message)
        return Dead(letter.worker, message, letter.reason, letter.attempts, letter.traceback)


def _cancel_all() -> None:
    for task in asyncio.all_tasks():
        task.cancel()


def _tap(topic: str) -> str:
    return f"(received {topic})"
