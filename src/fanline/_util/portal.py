"""One background event loop for each process, on which other callers' async work is done.

It has to work in whatever process publishes. gevent and eventlet turn threads into greenlets, and a loop in a
greenlet would block the others and seem to them to be running. So this uses the operating system's own threads and
locks. A server that forks from C runs no at-fork hooks, so a fork is noticed by its process id.
"""

import _queue
import asyncio
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from importlib.machinery import BuiltinImporter, ModuleSpec
from importlib.util import module_from_spec
from types import BuiltinFunctionType
from typing import Any, ParamSpec, TypeVar

import uvloop

from fanline.errors import FanlineError

T = TypeVar("T")
P = ParamSpec("P")

MOST_THREADS = 32

_native: Any = module_from_spec(ModuleSpec("_thread", BuiltinImporter()))
"""A fresh copy of `_thread`, which monkey-patching has not touched and never will."""
BuiltinImporter.exec_module(_native)


class _Future(Future[T]):
    """One that two real threads can share, which they cannot with a greenlet's lock."""

    def __init__(self) -> None:
        super().__init__()
        self._condition = threading.Condition(_native.RLock())

    def latch(self) -> Any:
        """A lock that is released when the future is done."""
        lock = _native.allocate_lock()
        lock.acquire()
        self.add_done_callback(lambda _: lock.release())
        return lock


class _Threads(ThreadPoolExecutor):
    """Real threads, for `asyncio.to_thread`. Unlike the standard pool, they still work in an `atexit` hook."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: _queue.SimpleQueue[Callable[[], object]] = _queue.SimpleQueue()
        self._idle: list[None] = []
        self._count = 0

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = _Future()
        self.start(partial(_fulfil, future, partial(function, *args, **kwargs)))
        return future

    def start(self, call: Callable[[], object]) -> None:
        """For a call that never raises."""
        try:
            self._idle.pop()
        except IndexError:
            if self._count < MOST_THREADS:
                _native.start_new_thread(self._work, ())
                self._count += 1
        self._calls.put(call)

    def _work(self) -> None:
        while True:
            self._calls.get()()
            if len(self._idle) < MOST_THREADS:
                self._idle.append(None)


def _fulfil(future: Future[T], call: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


_Call = tuple[Coroutine[Any, Any, Any], Context, Future[Any]]


class _Portal:
    """The loop runs only while it has tasks, and the last caller is answered only once it has stopped.

    An idle loop would still wake for timers and closed connections. If its thread held or wanted the GIL just as
    the process was forked from C, the child would hang. uWSGI forks the moment that it has imported a site.
    """

    def __init__(self) -> None:
        self.loop = new_loop()
        self.loop.set_default_executor(_Threads())
        self.loop.set_task_factory(self._new_task)
        self.kept: set[object] = set()
        self._calls: _queue.SimpleQueue[_Call | None] = _queue.SimpleQueue()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._last: list[tuple[asyncio.Task[Any], Future[Any]]] = []
        _native.start_new_thread(self._serve, ())

    def submit(self, coroutine: Coroutine[Any, Any, T], future: Future[T]) -> None:
        self._calls.put((coroutine, copy_context(), future))
        self.loop.call_soon_threadsafe(self._start_waiting)

    def discard(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while self._start(self._calls.get()):
            while self._tasks:
                with suppress(SystemExit, KeyboardInterrupt):  # The task's caller gets these too.
                    self.loop.run_forever()
                while self._last:
                    _answer(*self._last.pop())
        self.loop.close()

    def _start_waiting(self) -> None:
        while not self._calls.empty():
            self._start(self._calls.get())

    def _start(self, call: _Call | None) -> bool:
        if not call:
            return False
        coroutine, context, future = call
        task = self._new_task(self.loop, coroutine, context=context)
        task.add_done_callback(partial(self._finish, future))
        future.add_done_callback(lambda _: future.cancelled() and self.loop.call_soon_threadsafe(task.cancel))
        return True

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.Task(coroutine, loop=loop, **options))
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not self._tasks:
            self.loop.stop()

    def _finish(self, future: Future[T], task: asyncio.Task[T]) -> None:
        if self._tasks:
            _answer(task, future)
        else:
            self._last.append((task, future))


def _answer(task: asyncio.Task[T], future: Future[T]) -> None:
    with suppress(InvalidStateError):  # The caller has cancelled it.
        if task.cancelled():
            future.cancel()
        elif (error := task.exception()) is not None:
            future.set_exception(error)
        else:
            future.set_result(task.result())


_portals: dict[int, _Portal] = {}
"""By process id. A fork keeps its parent's, since closing that would disturb the parent's connections."""
_threads: dict[int, _Threads] = {}


def new_loop() -> asyncio.AbstractEventLoop:
    return uvloop.new_event_loop()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, on the kind of loop that Fanline uses."""
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(coroutine)


def run_hosting(coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `run`, for a loop that has users' tasks too. One that calls `sys.exit` fails only what awaits it."""
    with asyncio.Runner(loop_factory=new_loop) as runner:
        loop, process = runner.get_loop(), os.getpid()
        main = loop.create_task(coroutine)
        while not main.done():
            try:
                loop.run_until_complete(main)
            except SystemExit:
                if os.getpid() != process:
                    raise
        return main.result()


def submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start the coroutine on the background loop, in a copy of the caller's context."""
    future: Future[T] = _Future()
    _portal().submit(coroutine, future)
    return future


def wait(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run the coroutine on the background loop. In a monkey-patched process, other greenlets run meanwhile."""
    if is_current():
        coroutine.close()
        raise FanlineError("a sync call cannot be made from inside app.wait: await its async form")
    future: _Future[T] = _Future()
    done = future.latch()
    _portal().submit(coroutine, future)
    if isinstance(time.sleep, BuiltinFunctionType):
        done.acquire()
    else:
        # Sleeping is the one way to yield that gevent and eventlet share, and that costs no descriptor for each
        # waiter. The pauses add about a tenth to the wait.
        began = time.monotonic()
        while not done.acquire(blocking=False):
            time.sleep(min(0.0002 + (time.monotonic() - began) / 10, 0.05))
    return future.result()


def aside(call: Callable[[], object], then: Callable[[BaseException | None], object]) -> None:
    """Make a blocking call on another thread, and give its error, or None, to `then` on the running loop.

    Unlike `asyncio.to_thread`, it does not wait behind the program's own use of the loop's executor.
    """
    loop = asyncio.get_running_loop()

    def run() -> None:
        failure = None
        try:
            call()
        except BaseException as error:
            failure = error
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(then, failure)

    pid = os.getpid()
    (_threads.get(pid) or _threads.setdefault(pid, _Threads())).start(run)


def uninterrupted(call: Callable[[], T]) -> T:
    """Make the call on a thread of its own, where no signal handler can find it half done. It suits an import."""
    future: _Future[T] = _Future()
    done = future.latch()
    _native.start_new_thread(_fulfil, (future, call))
    done.acquire()
    return future.result()


def is_current() -> bool:
    """Whether the caller is on the background loop."""
    portal = _portals.get(os.getpid())
    return portal is not None and portal.loop is asyncio._get_running_loop()


def keep(resource: object) -> Callable[[], None]:
    """Keep what was opened on the background loop from being finalized, until the function returned is called.

    Python never clears a daemon thread's frames, so this holds at exit and in forks too. There a finalizer would
    close connections that the parent, or a later exit hook, still uses. On any other loop it does nothing.
    """
    kept = _portal().kept if is_current() else set()
    kept.add(resource)
    return partial(kept.discard, resource)


def _portal() -> _Portal:
    """It takes no lock, since a signal handler may call it in the middle of another call."""
    if (pid := os.getpid()) not in _portals and _portals.setdefault(pid, made := _Portal()) is not made:
        made.discard()
    return _portals[pid]
