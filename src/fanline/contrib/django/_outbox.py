"""Keep a transaction's messages in a row of its own database, from before the commit until the store has them."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import msgspec
from django import db

from fanline._runtime.client import Client
from fanline._runtime.publisher import Publisher
from fanline.backends.envelope import Envelope
from fanline.backends.ports import Unavailable
from fanline.contrib.django import _outbox_table as table
from fanline.contrib.django._location import is_testing

log = logging.getLogger("fanline")

GRACE = 30.0
"""Seconds for which an entry is left to the process that is sending it. On AWS a publish can retry for 15."""
SWEEP_EVERY = 10.0
REST = 5.0
"""Seconds after an outage in which nothing is sent, so that a transaction's messages do not each wait it out."""
MOST_SWEPT = 100


class _Content(msgspec.Struct, array_like=True, tag=1):
    envelopes: Sequence[Envelope]
    strict: bool


class Outbox:
    def __init__(self, client: Client, publisher: Publisher, alias: str) -> None:
        self._client, self._publisher, self._alias = client, publisher, alias
        self._sweep_at = self._rest_until = 0.0

    def add(self, envelopes: Sequence[Envelope], strict: bool) -> Any:
        """In the caller's transaction. Returns the entry."""
        content = msgspec.msgpack.encode(_Content(envelopes, strict))
        return table.insert(self._alias, app=self._client.app, due=time.time() + GRACE, content=content)

    def relay(self, entry: Any, is_ordered: bool) -> None:
        """Just after its commit, which stands whatever fails here. A site sweeps too, as on Lambda nothing else can."""
        try:
            is_behind = (is_ordered or time.monotonic() >= self._sweep_at) and self._sweep()
            self._send(entry, is_held=is_behind and is_ordered)
        except Exception as error:
            if self._client.is_scratch:  # A test has no later.
                raise
            _warn(error)

    async def keep_sweeping(self) -> NoReturn:
        while True:
            if not await asyncio.to_thread(self._sweep_and_disconnect):
                await asyncio.sleep(SWEEP_EVERY)

    def _sweep_and_disconnect(self) -> bool:
        connection = db.connections[self._alias]
        try:
            if not table.exists(self._alias):
                return False
            table.start_autocommit(connection)
            return self._sweep()
        except db.Error as error:
            log.warning("cannot read the outbox: %s", error)
            return False
        finally:
            connection.close()

    def _sweep(self) -> bool:
        """Send some of the entries that are due, oldest first. Return whether there are more to send now."""
        if is_testing() or self._client.is_scratch:  # A scratch store would swallow the site's real messages.
            return False
        self._sweep_at = time.monotonic() + SWEEP_EVERY
        due = self._entries.filter(due__lte=time.time()).order_by("id").only("due")[:MOST_SWEPT]
        for entry in due:
            if self._is_resting:
                return False
            try:
                self._send(entry)
            except Exception as error:
                _warn(error)
        return len(due) == MOST_SWEPT

    def _send(self, entry: Any, is_held: bool = False) -> None:
        row, now = self._entries.filter(id=entry.id), time.time()
        if entry.due <= now and not row.filter(due__lte=now).update(due=now + GRACE):
            return  # Another process has taken it.
        if is_held or self._is_resting:
            row.update(due=0)
            return
        if entry.get_deferred_fields():  # Django would ask the project's routers, which may name a replica.
            entry.refresh_from_db(self._alias, ["content"])
        content = msgspec.msgpack.decode(entry.content, type=_Content)
        try:
            self._publisher.send(content.envelopes, content.strict)
        except Unavailable:
            self._rest_until = time.monotonic() + REST
            row.update(due=0)  # So it stays ahead of what is published next.
            raise
        row.delete()

    @property
    def _is_resting(self) -> bool:
        return time.monotonic() < self._rest_until

    @property
    def _entries(self) -> Any:
        return table.model().objects.using(self._alias).filter(app=self._client.app)


def _warn(error: Exception) -> None:
    log.warning("messages stay in the outbox, to be sent later: %s", error)
