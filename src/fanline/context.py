"""What the running code is part of: a handler's message, and a burst."""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from threading import RLock
from typing import Any, NamedTuple, Protocol

from fanline.backends.envelope import Burst, ContentIds, Envelope
from fanline.backends.ports import Delivery
from fanline.errors import FanlineError


class _Handled(Protocol):
    delivery: Delivery
    error: BaseException | None
    ids: ContentIds | None
    progress: float | None
    is_cancelled: bool
    value: Any


class _Acknowledger(Protocol):
    def ack(self, work: Any, connection: object, returning: object) -> None: ...

    async def aack(self, work: Any, connection: object, returning: object) -> None: ...


NOT_GIVEN = object()

acknowledger: ContextVar[_Acknowledger] = ContextVar("acknowledger")
handling: ContextVar[Sequence[_Handled]] = ContextVar("handling", default=())
current_worker: ContextVar[str] = ContextVar("current_worker", default="")
worker_process: ContextVar[int] = ContextVar("worker_process", default=0)
declared_burst: ContextVar[Burst | None] = ContextVar("declared_burst", default=None)
_making_ids = RLock()


class _Message(NamedTuple):
    id: str
    """The message's id, which is the same on every attempt."""
    attempt: int
    """Which attempt this is, counting from 1."""
    burst: Burst | None
    """The burst that it belongs to, or None."""
    topic: str
    """The name of the topic that it was published to."""
    published: float
    """When it was published, in epoch seconds."""


class Current(_Message):
    """The message that a handler is working on. `current()` returns it, and middleware is given it."""

    _work: _Handled

    @property
    def value(self) -> Any:
        """The value that the handler is given. Middleware can read a tenant or a user from it."""
        return self._work.value

    @property
    def batch(self) -> list["Current"]:
        """Every message of this call. In a batch they can be from different bursts."""
        return [current(index) for index in range(len(handling.get()))]

    def progress(self, share: float) -> None:
        """Report how far the handler has got, from 0 to 1, or raise `ValueError` for another number.

        If the worker has `result=`, the job's status soon shows it. The call never blocks.
        """
        if not 0 <= share <= 1:
            raise ValueError(f"progress is a share from 0 to 1, and {share!r} is not")
        self._work.progress = float(share)

    def ack(self, connection: object, *, returning: object = NOT_GIVEN) -> None:
        """Acknowledge the message in your own open transaction, so that its writes happen exactly once.

        Args:
            connection: Your connection to the PostgreSQL database that is also the store.
            returning: If the worker has `to=` or `result=`, the value that the handler would return.

        Raises:
            LeaseLost: Another instance has taken the message over. The transaction can no longer commit.
        """
        acknowledger.get().ack(self._work, connection, returning)

    async def aack(self, connection: object, *, returning: object = NOT_GIVEN) -> None:
        """The async form of `ack`, for an async connection."""
        await acknowledger.get().aack(self._work, connection, returning)

    @property
    def is_cancelled(self) -> bool:
        """Whether somebody has cancelled its job. The handler can then raise `Cancelled`."""
        return self._work.is_cancelled


def current(index: int = 0) -> Current:
    """Return the message that this handler is working on, or in a batch handler the one at `index`.

    It raises `FanlineError` outside a handler.
    """
    if not (works := handling.get()):
        raise FanlineError("fanline.current() can only be called from a handler")
    envelope, attempt = works[index].delivery.envelope, works[index].delivery.attempt
    message = Current(envelope.id, attempt, envelope.burst, envelope.topic, envelope.published)
    message._work = works[index]
    return message


def ambient_burst() -> Burst | None:
    """The burst that a message published from here belongs to."""
    if (declared := declared_burst.get()) or not handling.get():
        return declared
    bursts = {work.delivery.envelope.burst for work in handling.get()}
    return bursts.pop() if len(bursts) == 1 else None


def ambient_id(envelope: Envelope, timing: object) -> str | None:
    """For a message that a handler publishes: the id that its retry would give it too, so that it counts once.

    None in a batch, whose retry has other company, and in a child process, which cannot number equal messages.
    """
    if len(works := handling.get()) != 1 or worker_process.get() != os.getpid():
        return None
    work, source = works[0], works[0].delivery.envelope
    with _making_ids:
        work.ids = work.ids or ContentIds(source.id, envelope.source, source.topic, source.published)
    return work.ids.next(envelope, timing)
