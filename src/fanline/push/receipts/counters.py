"""Count each of an alert's receipts exactly once, in a few rows that a report can read.

Each server has its own shard of the count, stored under `tallies/`.
It claims a receipt with a conditional row that names that shard and its next round. Then it
writes the shard, which holds totals. If it dies between the two, the device's retry finds a claim for a round
that never came: it closes that shard, so that the round never can come, and takes the claim over.
"""

import asyncio
import random
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from fanline import Row, new_id
from fanline.push.alerts.alert_store import Alert
from fanline.push.settings import KEEP_SUMMARIES
from fanline.push.subscribers.subscriber_store import Address
from fanline.push.topology import app

LATEST = 86400
"""How long after an alert expires its receipts are taken."""

table = app.table("receipts", exact=False)


class Received(NamedTuple):
    """A count of receipts."""

    devices: int = 0
    within_deadline: int = 0
    opened: int = 0

    def plus(self, other: "Received") -> "Received":
        return Received(*map(sum, zip(self, other, strict=True)))


class Event(NamedTuple):
    """An alert's arrival on a device, or its opening there. Each is counted once, and apart from the other."""

    address: Address
    opened: bool = False


class Shard(Struct, array_like=True, tag=1):
    """One server's part of an alert's count."""

    rounds: int = 0
    channels: dict[str, Received] = {}


class Claim(Struct, array_like=True, gc=False, tag=1):
    """Which shard counts a device's receipt, and in which round."""

    shard: str
    round: int
    on_time: bool


async def received(alert: str) -> dict[str, Received]:
    """By channel. `alert` is its `Alert.receipts`."""
    totals: dict[str, Received] = {}
    async for page in table.pages(f"tallies/{alert}"):
        for _, value in page:
            for channel, part in _shard_of(value).channels.items():
                totals[channel] = totals.get(channel, Received()).plus(part)
    return totals


async def prolong(alert: Alert) -> None:
    """Keep an earlier release's count as long as a summary. A shard that is written meanwhile is kept so anyway."""
    partition = f"tallies/{alert.receipts}"
    async for page in table.pages(partition):
        rows = filter(None, await table.get([(partition, name) for name, _ in page]))
        await table.put_if(
            [(row._replace(expires=alert.starts + KEEP_SUMMARIES), row.version) for row in rows]
        )


async def forget(alert: Alert, addresses: Sequence[Address]) -> None:
    """Delete the rows that say that these devices received or opened it. The counts stay."""
    keys = [_claim_key(alert, Event(address, opened)) for address in addresses for opened in (False, True)]
    await table.delete([row[:2] for row in await table.get(keys) if row])


class Counter:
    """One server's shards of the count."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, float], tuple[str, Shard, str | None]] = {}

    async def count(self, alert: Alert, on_time: Mapping[Event, bool]) -> set[Event]:
        """Return those that had not been counted before."""
        which = alert.id, alert.created
        while True:
            # It is put back only when its stored state is known, so after any error a new one is begun.
            name, shard, version = self._open.pop(which, (new_id()[:16], Shard(), None))
            won = await _claim(alert, on_time, name, shard.rounds + 1)
            if won:
                shard.rounds += 1
                for ((channel, _), opened), timely in won.items():
                    shard.channels[channel] = shard.channels.get(channel, Received()).plus(
                        Received(opened=1) if opened else Received(1, timely)
                    )
                row = _shard_row(alert, name, shard)
                if await table.put_if([(row, version)]) != [True]:
                    await asyncio.sleep(random.uniform(0, 0.02))  # Two servers may have closed each other's.
                    continue
                version = row.version
            self._open[which] = name, shard, version
            if len(self._open) > 1000:
                del self._open[next(iter(self._open))]
            return set(won)


async def _claim(alert: Alert, on_time: Mapping[Event, bool], name: str, round: int) -> dict[Event, bool]:
    expires, version = alert.notification.expires + 2 * LATEST, new_id()[:16]
    won: dict[Event, bool] = {}
    tries: dict[Event, tuple[bool, str | None]] = {at: (timely, None) for at, timely in on_time.items()}
    while tries:
        writes = [
            (Row(*_claim_key(alert, at), _encode(Claim(name, round, timely)), version, expires), old)
            for at, (timely, old) in tries.items()
        ]
        outcomes = zip(tries.items(), await table.put_if(writes), strict=True)
        won |= {at: timely for (at, (timely, _)), written in outcomes if written}
        lost = [at for at in tries if at not in won]
        rows = await table.get([_claim_key(alert, at) for at in lost])
        theirs = {at: (_claim_of(row.value), row.version) for at, row in zip(lost, rows, strict=True) if row}
        rounds = {(claim.shard, claim.round) for claim, _ in theirs.values()}
        void = await _uncounted(alert, rounds)
        tries = {at: (c.on_time, old) for at, (c, old) in theirs.items() if (c.shard, c.round) in void}
    return won


async def _uncounted(alert: Alert, rounds: set[tuple[str, int]]) -> set[tuple[str, int]]:
    """The rounds that their shards lack, and now always will: a new version fails the owner's next write."""
    while names := list({name for name, _ in rounds}):
        rows = await table.get([(f"tallies/{alert.receipts}", name) for name in names])
        shards = {
            name: _shard_of(row.value) if row else Shard() for name, row in zip(names, rows, strict=True)
        }
        rounds = {(name, round) for name, round in rounds if round > shards[name].rounds}
        behind = {name for name, _ in rounds}
        closing = [
            (_shard_row(alert, name, shards[name]), row.version if row else None)
            for name, row in zip(names, rows, strict=True)
            if name in behind
        ]
        if all(await table.put_if(closing)):
            break
    return rounds


def _claim_key(alert: Alert, event: Event) -> tuple[str, str]:
    channel, token_hash = event.address
    return f"{'opens' if event.opened else 'claims'}/{alert.id}/{channel}/{token_hash[:2]}", token_hash


def _shard_row(alert: Alert, name: str, shard: Shard) -> Row:
    return Row(f"tallies/{alert.receipts}", name, _encode(shard), new_id(), alert.starts + KEEP_SUMMARIES)


_encode = msgspec.msgpack.Encoder().encode
_shard_of = msgspec.msgpack.Decoder(Shard).decode
_claim_of = msgspec.msgpack.Decoder(Claim).decode
