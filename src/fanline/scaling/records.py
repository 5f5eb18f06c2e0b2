"""What scaling keeps in the table: each worker's profile and latest decision."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from fanline._runtime.store import Store
from fanline.backends.ports import Row
from fanline.backends.tables import pages
from fanline.scaling.policy.model import Profile

_PARTITION = "scaling"


class Record(msgspec.Struct, array_like=True, frozen=True, tag=1):
    profile: Profile
    wanted: int = 0
    reason: str = ""
    is_failing: bool = False
    """Its fleet cannot start instances, and `reason` says why."""


async def read(store: Store) -> dict[str, Record]:
    """One that a later release wrote is left out, and its worker is measured again."""
    found = {}
    async for page in pages(store.table, _PARTITION):
        for name, value in page:
            with suppress(msgspec.DecodeError):
                found[name] = msgspec.msgpack.decode(value, type=Record)
    return found


async def write(store: Store, records: Mapping[str, Record]) -> None:
    await store.table.put([Row(_PARTITION, name, msgspec.msgpack.encode(r)) for name, r in records.items()])
