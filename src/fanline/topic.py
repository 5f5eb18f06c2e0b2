"""Where typed messages are published."""

import math
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar, Unpack

from msgspec import Struct

from fanline import clock
from fanline._codec.codec import Codec
from fanline._codec.keys import LONGEST_NAME, Selector, name_of
from fanline._util import portal
from fanline.backends.envelope import LARGEST_BODY, Burst, Envelope, timed_id
from fanline.context import ambient_burst, ambient_id, current_worker, handling
from fanline.durations import Duration, seconds
from fanline.errors import MessageError, StoreError
from fanline.settings import suggestion

T = TypeVar("T")

CHUNK_MESSAGES = 1000
CHUNK_BYTES = 16 * 2**20


class _Publisher(Protocol):
    tracer: Callable[[str], str | None] | None

    @property
    def is_atomic(self) -> bool: ...

    def set_clock(self) -> None: ...

    async def aset_clock(self) -> None: ...

    def publish(self, envelopes: Sequence[Envelope], strict: bool, connection: object) -> None: ...

    async def apublish(self, envelopes: Sequence[Envelope], strict: bool, connection: object) -> None: ...

    async def announce(self, burst: Burst | None, topic: str, count: int) -> None: ...


class TopicOptions(TypedDict, total=False):
    """The keyword arguments of `App.topic`. All are optional."""

    order_by: Selector | None
    """A field's name or a function, which gives each message a key. By default a topic is unordered.

    Each worker takes the messages of one key in order, one at a time. A retry holds back the rest of its key, and a
    dead letter lets them go. An ordered topic takes no delays or priorities, and its bursts do not take turns.
    """
    expires: Duration | None
    """The `expires` of each message that does not give its own. By default messages never expire."""
    existing: str | None
    """On AWS, an SNS topic (its ARN) or SQS queue (its ARN or URL) made elsewhere, to use in place of a new one."""
    may_drop: bool
    """If true, what is published while nothing subscribes is dropped. By default it raises `NoSubscriber`."""
    priorities: bool
    """If true, each of its workers gets a second queue on AWS, for messages with `priority="high"`.

    The other backends have priorities without it. It cannot go with `order_by` or `existing`. The default is false.
    """


class Timing(TypedDict, total=False):
    """The keyword arguments of `publish` that say when a message is delivered. All are optional."""

    delay: Duration
    """Deliver it after this long, such as `"10m"`. By default it is delivered at once."""
    at: datetime | float
    """Deliver it at this time, which is a datetime with a time zone, or epoch seconds. It cannot go with `delay`."""
    expires: Duration
    """Drop it this long after it was due, even between retries or after a redrive. By default the topic's `expires`."""
    priority: Literal["high", "normal"]
    """A `"high"` message goes ahead of those that are waiting, and so do its outputs. By default `"normal"`."""


class Message(Struct, Generic[T]):
    """A value with its topic and options, as `Topic.message` makes it."""

    topic: "Topic[T]"
    """The topic that it is for."""
    value: T
    """What the handler will get."""
    id: str | None
    """Its id, or None to have one made."""
    timing: Timing
    """When it is delivered."""


class Topic(Generic[T]):
    """A named stream of messages of one type. Each worker that subscribes gets its own copy of every message.

    `App.topic` makes it. You can publish from any thread, greenlet or signal handler.
    """

    def __init__(
        self,
        publisher: _Publisher,
        name: str,
        codec: Codec[T],
        order_by: Selector | None,
        expires: float | None,
        may_drop: bool,
        priorities: bool = False,
    ) -> None:
        self.name, self.codec, self.order_by, self.expires = name, codec, order_by, expires
        self.may_drop, self.priorities = may_drop, priorities
        self.leads_to_deadline = False
        self.is_output = False
        """Whether it is some worker's `to`."""
        self._publisher = publisher

    def __repr__(self) -> str:
        return f"Topic({self.name!r}, {self.codec.name})"

    def message(self, value: T, *, id: str | None = None, **timing: Unpack[Timing]) -> Message[T]:
        """Wrap a value with its topic and the options of `publish`, and publish nothing yet.

        Return or yield the result from a handler to choose among several `to` topics, or to delay one output. It
        can also be an item of `publish_many`.
        """
        return Message(self, value, id, timing)

    def publish(
        self, value: T, *, id: str | None = None, connection: object = None, **timing: Unpack[Timing]
    ) -> str:
        """Publish one message, and return its id once it is stored for every subscriber.

        ```python
        texts.publish("at once")
        texts.publish("in an hour, or not at all", delay="1h", expires="5m")
        ```

        Args:
            value: A value of the topic's type, of up to 512 MiB as JSON.
            id: Up to 500 printable characters. Equal ids on one topic are one message to reports, joins and
                `idempotent=True`. By default it is random, or in a handler derived from the input and the content.
            connection: On PostgreSQL, your own connection to the store's database: psycopg's, Django's or
                SQLAlchemy's, or a session. The message then commits or rolls back with that connection's
                transaction.
            **timing: See `Timing`.

        Raises:
            MessageError: A handler would not get this very value, or an option is wrong. The text names the field.
            NoSubscriber: No worker has ever been declared for the topic in this store.
            StoreError: The store failed.
        """
        self._publisher.set_clock()
        envelope = self.seal(value, ambient_burst(), id, timing)
        self._publisher.publish([envelope], self._is_strict(), connection)
        return envelope.id

    async def apublish(
        self, value: T, *, id: str | None = None, connection: object = None, **timing: Unpack[Timing]
    ) -> str:
        """The async form of `publish`. Concurrent calls share one commit, or on AWS one batch."""
        await self._publisher.aset_clock()
        envelope = self.seal(value, ambient_burst(), id, timing)
        await self._publisher.apublish([envelope], self._is_strict(), connection)
        return envelope.id

    def publish_many(
        self, values: Iterable[T | Message[T]], *, connection: object = None, **timing: Unpack[Timing]
    ) -> int:
        """Publish many messages, much faster than one at a time, and return how many.

        A collection is checked whole before any of it is published. An iterator is streamed. It takes the options
        of `publish`, except `id`: to give an item its own, wrap it with `message`. It raises what `publish` does,
        and any error, the iterator's own included, says how many were published.
        """
        self._publisher.set_clock()
        count = 0
        for chunk in self._chunks(values, timing):
            with self._counting(count, len(chunk)):
                self._publisher.publish(chunk, self._is_strict(), connection)
            count += len(chunk)
        return count

    async def apublish_many(
        self, values: Iterable[T | Message[T]], *, connection: object = None, **timing: Unpack[Timing]
    ) -> int:
        """The async form of `publish_many`."""
        await self._publisher.aset_clock()
        count = 0
        for chunk in self._chunks(values, timing):
            with self._counting(count, len(chunk)):
                await self._publisher.apublish(chunk, self._is_strict(), connection)
            count += len(chunk)
        return count

    def announce(self, count: int) -> None:
        """Inside a burst, say how many messages it will publish to this topic, so that instances start ahead of
        them.
        """
        portal.wait(self._publisher.announce(ambient_burst(), self.name, count))

    async def aannounce(self, count: int) -> None:
        """The async form of `announce`."""
        await self._publisher.announce(ambient_burst(), self.name, count)

    def seal(
        self,
        value: Any,
        burst: Burst | None,
        id: str | None,
        timing: Timing | None = None,
        *,
        trace: bool = True,
    ) -> Envelope:
        """Check and encode a value or a `Message`. One that is only being checked should start no trace."""
        try:
            if type(value) is Message:
                if value.topic is not self:
                    raise MessageError(f'it is a message for "{value.topic.name}"')
                value, id, timing = value.value, value.id or id, {**(timing or {}), **value.timing}
            body = self.codec.encode(value)
            if len(body) > LARGEST_BODY:
                raise MessageError(f"it is {len(body):,} bytes as JSON, and the limit is {LARGEST_BODY:,}")
            if id is not None and not (
                isinstance(id, str) and 0 < len(id) <= LONGEST_NAME and id.isprintable()
            ):
                raise MessageError(f"its id should be a str of 1 to {LONGEST_NAME} printable characters")
            envelope = Envelope(
                id or timed_id(), self.name, clock.now(), body, burst, source=current_worker.get()
            )
            if not id and envelope.source:
                envelope.id = ambient_id(envelope, timing) or envelope.id
            if trace and (tracer := self._publisher.tracer):
                envelope.trace = tracer(self.name)
            if self.order_by:
                envelope.key = name_of(self.order_by, self.codec.decode(body))
                envelope.key.encode()  # In the store, half a surrogate pair would fail its whole pool.
            if timing or self.expires:
                self._time(envelope, timing or {})
        except (MessageError, ValueError) as error:
            raise MessageError(f'message for "{self.name}": {error}') from None
        return envelope

    def _is_strict(self) -> bool:
        """A pipeline may end in a topic that nobody reads."""
        return not (self.may_drop or (self.is_output and handling.get()))

    @contextmanager
    def _counting(self, published: int, sending: int) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            so_far = _so_far(published, unsure=0 if self._publisher.is_atomic else sending)
            # A copy, since threads that shared the commit also share its error.
            own = type(error).__new__(type(error), f"{error}{so_far}")
            vars(own).update(vars(error))
            raise own from error.__cause__
        except (KeyboardInterrupt, SystemExit, CancelledError) as error:
            error.add_note(f'Publishing to "{self.name}" stopped here{_so_far(published, unsure=sending)}.')
            raise

    def _time(self, envelope: Envelope, timing: Timing) -> None:
        for unknown in timing.keys() - Timing.__annotations__.keys():
            raise ValueError(f'"{unknown}" is not one of {", ".join(Timing.__annotations__)}')
        if (priority := timing.get("priority", "normal")) not in ("high", "normal"):
            raise ValueError(f'priority {priority!r} is not "high" or "normal"')
        envelope.is_urgent = priority == "high"
        if envelope.is_urgent and self.order_by:
            raise ValueError("a message on an ordered topic cannot go ahead of the others")
        delay, at, expires = timing.get("delay"), timing.get("at"), timing.get("expires", self.expires)
        if at is not None:
            if delay is not None:
                raise ValueError("give delay or at, not both")
            if not (isinstance(at, datetime) or (type(at) in (int, float) and math.isfinite(at))):
                raise ValueError("at should be a datetime with a time zone, or epoch seconds")
            if isinstance(at, datetime) and at.utcoffset() is None:
                raise ValueError(f"at={at} has no time zone")
            delay = max((at.timestamp() if isinstance(at, datetime) else at) - envelope.published, 0)
        if delay is not None and seconds(delay):
            if self.order_by:
                raise ValueError("a message on an ordered topic cannot be delayed")
            envelope.due = envelope.published + seconds(delay)
        if expires is not None:
            envelope.expires = envelope.ready_since + seconds(expires)

    def _chunks(self, values: Iterable[T | Message[T]], timing: Timing) -> Iterable[list[Envelope]]:
        if isinstance(values, str | bytes | Mapping):
            raise MessageError(
                f"publish_many takes many messages, not one {type(values).__name__}: use publish"
            )
        whole, burst = isinstance(values, Sized), ambient_burst()

        def sealed() -> Iterator[list[Envelope]]:
            chunk: list[Envelope] = []
            size = count = 0
            try:
                for value in values:
                    try:
                        chunk.append(self.seal(value, burst, None, timing))
                    except MessageError as error:
                        raise MessageError(f"item {count}: {error}{_so_far(0 if whole else count)}") from None
                    count += 1
                    size += len(chunk[-1].body)
                    if len(chunk) >= CHUNK_MESSAGES or size >= CHUNK_BYTES:
                        yield chunk
                        chunk, size = [], 0
            except (Exception, KeyboardInterrupt, SystemExit) as error:
                if chunk and not whole:
                    yield chunk  # The iterator has given these up, and could not give them again.
                if count and not whole and _so_far(count) not in str(error):
                    error.add_note(f'Publishing to "{self.name}" stopped here{_so_far(count)}.')
                raise
            if chunk:
                yield chunk

        return list(sealed()) if whole else sealed()


def check_field(topic: Topic[Any], option: str, selector: object) -> None:
    """Catch a mistyped field when it is declared, not when the first message arrives."""
    if selector is None or callable(selector):
        return
    if not isinstance(selector, str):
        raise ValueError(f"{option} should be a field's name or a function")
    kind, fields = topic.codec.kind, topic.codec.fields()
    attributes = (*dir(kind), *getattr(kind, "__annotations__", ()))
    if fields and selector not in fields and selector not in attributes:
        raise ValueError(
            f'{option}: {topic.codec.name} has no field "{selector}"{suggestion(selector, fields)}'
        )


def _so_far(published: int, unsure: int = 0) -> str:
    if not published:
        return f" (some of the first {unsure:,} may have been published)" if unsure else ""
    doubt = f", and some of the next {unsure:,} may have been" if unsure else ""
    return f" (the first {published:,} were published{doubt})"
