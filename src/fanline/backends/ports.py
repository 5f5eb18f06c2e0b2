"""What a backend provides: a Broker, a Table and Blobs. `fanline.testing.suite` is the full contract.

Every operation takes a batch, is durable when it returns, and fails with `StoreError`.
No transaction spans two calls. Times are seconds since the epoch, by `fanline.clock`.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import Struct

from fanline.backends.envelope import Envelope
from fanline.errors import StoreError
from fanline.filters import Policy

INLINE_LIMIT = 200_000
"""A body of up to this many bytes fits a row with its metadata. A bigger one is offloaded."""
VALUE_LIMIT = 350_000
"""The most bytes in a row's value."""


class Unreachable(StoreError):
    """The queue, table or bucket does not exist, or this process may not use it. Trying again will not help."""


class Unavailable(StoreError):
    """An outage, a throttle, a lock or a full disk. It may pass, so a worker waits and tries again."""


class Abilities(NamedTuple):
    """What a backend can do. The rest of Fanline asks this, and never which backend it has."""

    exact_depth: bool = False
    """`depth` counts the messages themselves, so it is exact, and takes longer for more of them."""
    atomic_publish: bool = False
    """A `publish` that fails has stored nothing."""
    blocking_publish: bool = False
    """It has a `BlockingPublisher`, so sync code needs no event loop."""
    equal_shares: bool = False
    """Bursts take strict turns in `receive`."""
    provisioned: bool = False
    """Its queues and subscriptions are made and removed by `fanline deploy`, and its calls are billed."""
    own_clock: bool = False
    """Its first call sets `fanline.clock` by the server's, so no time should be read before one."""
    transactions: bool = False
    """Its `BlockingPublisher` is also `Transactional`, and its `Broker` is `Shared`."""
    spreads: bool = False
    """Its Table limits each partition's writes, and so spreads a busy log over the parts in `spreading.py`."""
    indexed: bool = False
    """Its Broker and its Table also fulfil the protocols in `indexes.py`."""
    clustered: bool = False
    """Its Table is one sorted index, so rows are cheaper to write together if their keys are near."""


class Subscription(NamedTuple):
    """A queue's wish for a topic's messages. Two versions of an app's code may each have their own."""

    queue: str
    topic: str
    where: Policy | None = None
    ordered: bool = False
    timed: bool = False
    """The ledger records its messages even outside a burst, because of a deadline."""
    prioritized: bool = False
    """Its topic is declared with `priorities=True`, for a backend that must provide for them beforehand."""


class Route(NamedTuple):
    """The messages of one topic that go to one queue."""

    queue: str
    topic: str
    timed: bool
    envelopes: Sequence[Envelope]


Recorder = Callable[[Sequence[Route]], Sequence["Row"]]
"""Gives the rows that record a publish. They are stored with it: in the same transaction, if there are any.

If the routes turn out to be stale it is called again, and only its last rows are stored.
"""


class Delivery(Struct, gc=False):
    """One lease on a message. What a broker cannot read comes with an empty topic and its bytes as the body."""

    envelope: Envelope
    attempt: int
    """Counted at receipt, from 1, so that a crash uses one up."""
    receipt: Any


class Release(NamedTuple):
    """The end of a lease, after which the message is in its queue again, due after `delay`."""

    delivery: Delivery
    delay: float = 0.0
    refund: bool = False
    """The handler never saw it, so the attempt does not count."""


class DeadLetter(NamedTuple):
    """A message that is set aside, with why and when."""

    delivery: Delivery
    reason: str
    traceback: str
    died: float
    place: str = ""
    """Where it stands among its queue's, if an `indexed` broker has listed it: numbers, with dots between."""


class Depth(NamedTuple):
    """What a queue holds. A lapsed lease, and a retry or a delay that is due, count as waiting."""

    waiting: int = 0
    in_flight: int = 0
    retrying: int = 0
    delayed: int = 0
    dead: int = 0
    oldest: float | None = None
    """Since when the oldest waiting message has been ready. None also where the backend cannot tell."""
    next_retry: float | None = None
    next_delayed: float | None = None


class Broker(Protocol):
    """Topics and queues. An operation on a lease that has passed to somebody else does nothing."""

    async def ensure(self, subscriptions: Sequence[Subscription]) -> None:
        """Add the queues and subscriptions that are missing. Nothing is ever changed or taken away.

        Where they are `provisioned`, this only says what to expect of them.
        """

    async def subscriptions(self) -> list[Subscription]:
        """All that the store has, whoever declared them. Unless they are `provisioned`, the oldest come first."""

    async def unsubscribe(self, subscriptions: Sequence[Subscription]) -> None:
        """End some of `subscriptions()`. Their queues keep their messages."""

    async def publish(
        self, envelopes: Sequence[Envelope], *, strict: bool = False, record: Recorder | None = None
    ) -> None:
        """Copy each, whatever its size, to every queue that has a matching subscription.

        A body that is too big for the store goes into `Blobs`, and its envelope is then `packed`.

        If `strict`, raise `NoSubscriber` and store nothing when a topic has no subscription at all.
        """

    async def enqueue(self, queue: str, envelopes: Sequence[Envelope]) -> None:
        """Put them in this queue alone."""

    async def receive(
        self, queue: str, limit: int, lease: float, wait: float = 0, early: bool = False
    ) -> list[Delivery]:
        """Lease up to `limit`, shared fairly between bursts, and never two with the same order key.

        `early` also takes those that are not yet due, as far as the backend can, to empty a queue.
        """

    async def extend(self, queue: str, deliveries: Sequence[Delivery], lease: float) -> None:
        """Make their leases end this long from now."""

    def describe(self, deliveries: Sequence[Delivery]) -> bytes:
        """What another process of this machine needs, to `resume` these leases."""

    async def resume(self, queue: str, description: bytes) -> list[Delivery]:
        """The leases described, and any others that the same broker is known to hold, to extend or release."""

    async def ack(self, queue: str, deliveries: Sequence[Delivery]) -> None:
        """Remove them for good, which lets the next message of each order key go."""

    async def release(self, queue: str, releases: Sequence[Release]) -> None:
        """End their leases. On an ordered topic each keeps its place."""

    async def dead_letter(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        """Move them to the dead letters, which lets the next message of each order key go."""

    async def depth(self, limit: int | None = None, needed: Sequence[str] = ()) -> dict[str, Depth]:
        """For every queue of the app, declared or not. Counting may stop at `limit`.

        If `needed` names some, another that this process has no right to is left out, and is no error.
        """

    async def confirm_empty(self, queues: Sequence[str]) -> bool:
        """Look again, and say whether these queues really have nothing waiting or in flight. It may take seconds."""

    async def watermark(self, queue: str, lease: float, ignoring: str) -> float:
        """A time such that every message that was due in the queue before it has left the queue.

        It may lag, but must never run ahead. Leased messages of the topic `ignoring` must not hold it back.
        """

    def dead(self, queue: str) -> AsyncIterator[list[DeadLetter]]:
        """Pages of dead letters. Each can be redriven or purged until the next is asked for."""

    async def redrive(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        """Put them back in their queue, with their attempts restored."""

    async def purge(self, queue: str, letters: Sequence[DeadLetter]) -> None:
        """Remove these dead letters for good."""

    async def retire(self, queue: str) -> None:
        """End a queue's subscriptions. It keeps its messages, and goes away only if it has none."""


class Row(NamedTuple):
    """A row of a `Table`."""

    partition: str
    """The first part of its key. A range reads within one partition."""
    sort: str
    """The second part of its key, by which a partition's rows are ordered."""
    value: bytes
    """Its content, of up to 350,000 bytes."""
    version: str = ""
    """What `put_if` and `delete_if` compare. Give each conditional write a new one, such as from `new_id()`."""
    expires: float | None = None
    """The time, in epoch seconds, from which the row counts as absent. By default it never expires."""


Key = tuple[str, str]


class Table(Protocol):
    """What DynamoDB can do, and no more. Reads are consistent; each row of a batch stands alone."""

    async def get(self, keys: Sequence[Key]) -> list[Row | None]:
        """The row for each key, or None where it is absent or has expired."""

    async def put(self, rows: Sequence[Row]) -> None:
        """Write the rows, over any that have their keys."""

    async def put_if(self, writes: Sequence[tuple[Row, str | None]]) -> list[bool]:
        """Write each row only if the stored one has the given version, or with None is absent."""

    async def delete(self, keys: Sequence[Key]) -> None:
        """Remove the rows that have these keys, if there are any."""

    async def delete_if(self, rows: Sequence[Row]) -> None:
        """Remove each row only if the stored one still has its version."""

    async def scrub(self) -> None:
        """Drop the copies of deleted rows that the store keeps in files of its own, where a client can."""

    async def add(self, amounts: Sequence[tuple[Key, int]], expires: float | None = None) -> list[int]:
        """Add to counters, which start at zero, and return their totals. One is a row of ASCII digits."""

    async def range(
        self,
        partition: str,
        start: str = "",
        end: str | None = None,
        limit: int = 1000,
        reverse: bool = False,
    ) -> list[tuple[str, bytes]]:
        """Sort keys and values from `start` up to, not including, `end`. Fewer than `limit` means no more."""


class Blobs(Protocol):
    """Bytes that are too big for a row, by key."""

    async def put(self, key: str, data: bytes, expires: float | None = None) -> None:
        """Keep it until `expires`; without one, for as long as a message or dead letter points at it.

        A key is put only once. `get` raises `MessageError` for a blob that is damaged, or may not be read.
        """

    async def get(self, key: str) -> bytes | None:
        """None if there is no such blob."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Remove these blobs, if they exist."""


class BlockingPublisher(Protocol):
    """A Broker's `ensure` and `publish` as sync code, safe from any thread, greenlet, fork or signal handler."""

    def ensure(self, subscriptions: Sequence[Subscription]) -> None: ...

    def publish(
        self, envelopes: Sequence[Envelope], *, strict: bool = False, record: Recorder | None = None
    ) -> None: ...

    def close(self) -> None: ...


class Write(NamedTuple):
    """What commits or rolls back with a caller's transaction."""

    envelopes: Sequence[Envelope]
    strict: bool
    record: Recorder
    shared: str
    """A partition whose rows other transactions may write too. So that none waits, a row there may be stored
    more than once, with a NUL and any text after its sort key."""
    ack: tuple[str, Delivery] | None = None
    """A queue, and a lease to end there. If it has passed on, the transaction fails with `LeaseLost`."""


class Transactional(Protocol):
    """Writes on a caller's connection. `ConfigError` refuses one of the wrong kind, or to another database."""

    def write(self, connection: object, write: Write) -> None: ...

    async def awrite(self, connection: object, write: Write) -> None: ...


class Provisioned(Protocol):
    async def stack_filter(self, queue: str, topic: str) -> Policy | None:
        """Of a `provisioned` Broker: what it lets into the queue now. None if that is all, or it may not ask."""


class Shared(Protocol):
    """A Broker on a server that handlers use too, so that its outages can make them fail."""

    @property
    def is_pooled(self) -> bool:
        """Whether it is reached through a pooler, whose connections handlers may use up."""

    async def explains(self, error: BaseException, seconds: float) -> bool:
        """Whether an outage of the store caused this error, in a call that took that long."""


class Backend(Protocol):
    """The three ports of one app, for use on one event loop. Other processes must see what it stores."""

    abilities: ClassVar[Abilities]
    modules: ClassVar[Sequence[str]]
    """What a fork server should import, so that each instance need not."""

    def __init__(self, url: str, app: str, existing: Mapping[str, str]) -> None:
        """`existing` gives the addresses of topics that were made elsewhere, for a backend that has such."""

    @classmethod
    def blocking(cls, url: str, app: str) -> BlockingPublisher:
        """Only called where the backend has `blocking_publish`."""
        raise NotImplementedError

    @property
    def broker(self) -> Broker: ...

    @property
    def table(self) -> Table: ...

    @property
    def exact_table(self) -> Table:
        """The same rows. Even after a lost reply, its `put_if` never says that a write that was made was refused."""

    @property
    def blobs(self) -> Blobs: ...

    async def prune(self) -> None:
        """Give back the space of some of what has expired."""

    async def warnings(self) -> list[str]:
        """What an operator should know about the store itself, as sentences."""

    async def close(self) -> None: ...
