"""The functions that an app has Fanline call, besides its handlers."""

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Sequence
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, Protocol

from fanline.backends.envelope import Envelope
from fanline.errors import ConfigError


class Hook(NamedTuple):
    function: Callable[[], Any]
    workers: Sequence[str]
    """Empty for all."""


class Transactions(Protocol):
    """The transactions of a framework that keeps one for each thread. What is published inside one belongs to it."""

    def take(self, envelopes: Sequence[Envelope], strict: bool) -> bool:
        """Tie these to the caller's transaction. Return False if there is none, and they should be sent now."""

    async def atake(self, envelopes: Sequence[Envelope], strict: bool) -> bool: ...

    def flush(self) -> None:
        """Send what waits only for the transaction around a test, which never commits."""


@dataclass
class Hooks:
    startup: list[Hook] = field(default_factory=list)
    shutdown: list[Hook] = field(default_factory=list)
    around: list[Callable[..., Any]] = field(default_factory=list)
    on_dead: list[Callable[..., Any]] = field(default_factory=list)
    chores: list[Callable[[], Coroutine[Any, Any, NoReturn]]] = field(default_factory=list)
    """Each runs in the background of every supervisor and instance."""
    transactions: Transactions | None = None
    test_thread: Executor | None = None
    """Set while a test runs the app's sync code on its own thread."""
    hold: Callable[[object, Callable[[], None]], None] = lambda connection, send: send()
    """How a test's scratch store takes what is published with a `connection`."""

    @asynccontextmanager
    async def lifespan(self, running: Collection[str], declared: Collection[str]) -> AsyncIterator[None]:
        """Call the start-up hooks of the workers that are `running` here, and in the end their shutdown hooks."""

        async def call(hooks: Sequence[Hook]) -> None:
            for function, only in hooks:
                if (not only or set(only) & set(running)) and inspect.isawaitable(result := function()):
                    await result

        for name in {name for hook in self.startup + self.shutdown for name in hook.workers} - set(declared):
            raise ConfigError(f'a hook names the worker "{name}", which the app does not have')
        await call(self.startup)
        try:
            yield
        finally:
            await call(self.shutdown[::-1])
