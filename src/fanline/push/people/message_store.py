"""A row for each push of a message. It is filed under its recipient, so an erasure finds every one."""

import heapq
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from fanline import Row, derived_id, new_id
from fanline.push.providers.base import Notification
from fanline.push.subscribers.subscriber_store import Address
from fanline.push.topology import PushKey, app

KEEP = 86400
"""How long after a message expires its id is remembered, and its outcome can be looked up."""
PREFIX = "message:"
"""Before a message's id in its payload, so that neither a device nor a receipt takes it for an alert."""

State = Literal["pending", "accepted", "dead", "failed", "expired", "cancelled"]

table = app.table("messages", exact=False)


class Push(Struct, array_like=True, gc=False, tag=1):
    """One message to one device."""

    id: str
    digest: str
    """Of what it says, to tell a retry from another message with the same id."""
    channel: str
    token_hash: str
    created: float
    expires: float
    notification: Notification | None
    """Kept only while it is pending, like `token`."""
    token: bytes = b""
    """Empty for a user's device. Its binding has the token, and is read at each attempt."""
    state: State = "pending"
    reason: str | None = None
    not_before: float = 0.0
    ended: float | None = None

    @property
    def address(self) -> Address:
        return self.channel, self.token_hash

    def end(self, state: State, time: float, reason: str | None = None) -> None:
        self.state, self.ended, self.reason = state, time, reason
        self.notification, self.token = None, b""


class Newest(Struct, array_like=True, tag=2):
    """When a device was last sent a message with some collapse id. It is filed beside the pushes."""

    address: Address
    created: float


class Selection(NamedTuple):
    """The pushes that were addressed to these hashes of users or tokens: all, or only those to some devices."""

    recipients: Collection[str]
    devices: Collection[Address] | None = None


async def load(keys: Sequence[PushKey]) -> list[tuple[Push, str | None] | None]:
    """Return each push with its version, or None where there is none."""
    rows = await table.get([(_partition(recipient), name) for recipient, name in keys])
    return [(_decode(row.value), row.version) if row else None for row in rows]


async def save(pushes: Sequence[tuple[PushKey, Push, str | None]]) -> list[bool]:
    """Write each only over the version given, so that one which has been erased stays so."""
    version = new_id()
    return await table.put_if(
        [
            (Row(_partition(recipient), name, _encode(push), version, push.expires + KEEP), old)
            for (recipient, name), push, old in pushes
        ]
    )


async def note_newest(pushes: Mapping[PushKey, Push]) -> None:
    """Have these pushes, which are in order, take the place of pending ones that have their collapse ids."""
    rows = {
        at: Row(*at, _encode(Newest(push.address, push.created)), expires=push.expires + KEEP)
        for key, push in pushes.items()
        if (at := _newest_key(key, push))
    }
    if rows:
        await table.put(list(rows.values()))


async def superseded(pushes: Mapping[PushKey, Push]) -> set[PushKey]:
    """Return those that would land on top of a newer message with their collapse id."""
    keys = {key: at for key, push in pushes.items() if (at := _newest_key(key, push))}
    rows = dict(zip(keys, await table.get(list(keys.values())) if keys else [], strict=True))
    return {key for key, row in rows.items() if row and _either(row.value).created > pushes[key].created}


async def latest(selection: Selection, limit: int) -> list[Push]:
    """Return the newest of these pushes, newest first."""
    found: list[Push] = []
    async for page in _pages(selection):
        found = heapq.nlargest(limit, [*found, *_pushes(page)], key=lambda push: push.created)
    return found


async def erase(selection: Selection) -> int:
    """Delete these pushes, sent or not, and return how many there were."""
    count = 0
    async for page in _pages(selection):
        await table.delete(list(page))
        count += len(_pushes(page))
    return count


async def _pages(selection: Selection) -> AsyncIterator[dict[tuple[str, str], Push | Newest]]:
    only = selection.devices
    for partition in map(_partition, selection.recipients):
        async for page in table.pages(partition):
            rows = {(partition, name): _either(value) for name, value in page}
            yield {key: each for key, each in rows.items() if only is None or each.address in only}


def _pushes(page: Mapping[tuple[str, str], Push | Newest]) -> list[Push]:
    return [each for each in page.values() if isinstance(each, Push)]


def _newest_key(key: PushKey, push: Push) -> tuple[str, str] | None:
    collapse = push.notification and push.notification.options.collapse
    return (_partition(key.recipient), f"newest/{derived_id(*push.address, collapse)}") if collapse else None


def _partition(recipient: str) -> str:
    return f"to/{recipient}"


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Push).decode
_either = msgspec.msgpack.Decoder(Push | Newest).decode
