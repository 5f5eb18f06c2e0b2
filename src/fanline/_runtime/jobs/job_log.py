"""Which jobs a worker has had, so that they can be listed. A job's own row is filed under its id.

An entry names a whole batch, so the log costs one more row in a write that is made anyway. It only points: the job's
row says how the job stands now.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import msgspec

from fanline.backends.envelope import new_id
from fanline.backends.ports import Row
from fanline.backends.spreading import JOBS

MOST_IN_ENTRY = 200

State = Literal["pending", "running", "retrying", "done", "failed", "cancelled", "expired", "skipped"]


class Entry(msgspec.Struct, array_like=True, tag=1):
    state: State
    jobs: list[tuple[str, float | None]]
    """Each one's id, and when the attempt started."""


_encode = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode


def partition_of(worker: str) -> str:
    return JOBS + worker


def rows(
    worker: str, jobs: Iterable[tuple[State, str, float | None]], now: float, expires: float
) -> list[Row]:
    by_state: dict[State, list[tuple[str, float | None]]] = defaultdict(list)
    for state, id, started in jobs:
        by_state[state].append((id, started))
    entries = [
        Entry(state, some[start : start + MOST_IN_ENTRY])
        for state, some in by_state.items()
        for start in range(0, len(some), MOST_IN_ENTRY)
    ]
    return [Row(partition_of(worker), f"{now:017.6f}/{new_id()}", _encode(e), "", expires) for e in entries]
