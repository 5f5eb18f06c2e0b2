"""Tie what is published to the current `atomic()` block: in it on PostgreSQL, and otherwise by the outbox."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from fanline import ConfigError, backends
from fanline._runtime.client import Client
from fanline._runtime.publisher import Publisher
from fanline.backends.envelope import Envelope
from fanline.contrib.django._location import Location
from fanline.contrib.django._outbox import Outbox


class _Waiting:
    """A callback for `on_commit`. It sends once, though a test may both flush it and run its callbacks."""

    def __init__(self, relay: Callable[[], None]) -> None:
        self._unsent = [relay]

    def __call__(self) -> None:
        if self._unsent:
            self._unsent.pop()()

    def register(self, connection: Any) -> None:
        """Django drops the callbacks after one that raises, so these go ahead of the project's own."""
        connection.on_commit(self)
        if not connection.atomic_blocks[0]._from_testcase:  # A test finds its callbacks by their positions.
            callbacks = connection.run_on_commit
            own = callbacks.pop()
            place = bisect_left(callbacks, True, key=lambda each: not isinstance(each[1], _Waiting))
            callbacks.insert(place, own)


class Atomic:
    """The `Transactions` hook."""

    def __init__(self, client: Client, publisher: Publisher, location: Location, outbox: Outbox) -> None:
        self._client, self._publisher, self._location, self._outbox = client, publisher, location, outbox
        self._other_databases: set[str] = set()

    def take(self, envelopes: Sequence[Envelope], strict: bool) -> bool:
        self._location.refresh()
        connection = self._location.connection
        if not (connection.in_atomic_block or (connection.connection and not connection.autocommit)):
            return False
        if self._join(connection, envelopes, strict):
            return True
        if _is_only_a_tests(connection):
            self.flush()
            return False
        entry = self._outbox.add(envelopes, strict)
        if connection.in_atomic_block:  # Django tells nobody of a commit by hand, so that waits for a sweep.
            _Waiting(partial(self._outbox.relay, entry, envelopes[0].key is not None)).register(connection)
        return True

    async def atake(self, envelopes: Sequence[Envelope], strict: bool) -> bool:
        """On the thread, and so in the transaction, that an async query from here would use."""
        return await sync_to_async(self.take)(envelopes, strict)

    def flush(self) -> None:
        """Django has already dropped the callbacks of each savepoint that was rolled back."""
        if _is_only_a_tests(connection := self._location.connection) and not connection.needs_rollback:
            for _, callback, _ in connection.run_on_commit:
                if isinstance(callback, _Waiting):
                    callback()

    def _join(self, connection: Any, envelopes: Sequence[Envelope], strict: bool) -> bool:
        url = self._client.address()
        if connection.vendor != "postgresql" or url in self._other_databases:
            return False
        if not backends.find(url).abilities.transactions:
            return False
        try:
            self._publisher.send(envelopes, strict, connection)
        except ConfigError:  # Two URLs can spell one database, so only the server can say that these differ.
            self._other_databases.add(url)
            return False
        except BaseException:
            # As after a failed query of Django's own. It would otherwise commit, and hear nothing of the rollback.
            if connection.in_atomic_block and connection.connection.info.transaction_status.name != "INTRANS":
                connection.needs_rollback = connection.errors_occurred = True
            raise
        return True


def _is_only_a_tests(connection: Any) -> bool:
    """Whether the open blocks are just those that `TestCase` or `django_db` puts around a test."""
    return bool(connection.atomic_blocks) and all(block._from_testcase for block in connection.atomic_blocks)
