"""Skip a message whose key has succeeded. A row for each key says that it is done, or that somebody is on it.

That second kind of row, a claim, lasts as long as a lease and is renewed with it, so a crash never blocks the retry.
"""

from collections.abc import Sequence
from itertools import compress

from fanline import clock
from fanline._codec.keys import as_name, select
from fanline._runtime.stages.stage import Stage
from fanline._runtime.store import Store
from fanline._runtime.work import Unstarted, Work
from fanline.backends.envelope import by_time, derived_id, new_id
from fanline.backends.ports import Row
from fanline.errors import MessageError, Reject
from fanline.worker import Worker

_HELD, _DONE = b"held", b"done"
LONGEST_CLAIM = 1800.0
"""No lease is this much longer than ours, so a claim that seems to be was made before the clock was set back."""


class Idempotency(Stage):
    def __init__(self, store: Store, worker: Worker, lease: float) -> None:
        self._table, self._worker, self._lease = store.table, worker, lease
        self._is_clustered = store.abilities.clustered

    async def admit(self, works: list[Work]) -> list[Work]:
        keyed = []
        for work in works:
            try:
                keyed.append((work, self._key(work)))
            except MessageError as error:
                work.error = Reject(str(error))
        while keyed:
            keyed = await self._claim(keyed)
        return [work for work in works if work.claims]

    async def rows_if_done(self, work: Work) -> list[Row]:
        return [self._done_row(work, clock.now())] if work.claims and self._worker.remember else []

    async def record(self, works: Sequence[Work]) -> None:
        remember, now = self._worker.remember, clock.now()
        done, freed = [], []
        for work in works:
            for claim in work.claims[:1]:  # Later stages add their own.
                if work.error is None and remember:
                    done.append(self._done_row(work, now))
                else:
                    freed.append(claim)
        await self._table.put(done)
        await self._table.delete_if(freed)

    async def _claim(self, keyed: list[tuple[Work, str]]) -> list[tuple[Work, str]]:
        """Return those that must try again with another key."""
        until, partition = clock.now() + self._lease, f"claim/{self._worker.name}/"
        version = new_id()
        claims = [
            Row(partition + self._filed(key), "claim", _HELD, f"{version}{n}", until)
            for n, (_, key) in enumerate(keyed)
        ]
        won = await self._table.put_if([(claim, None) for claim in claims])
        if (spent := clock.now() - until + self._lease) > self._lease / 2:
            # The table is so slow that they could lapse before their first renewal, if they have not already.
            until = clock.now() + 2 * spent + self._lease
            renewals = [(claim._replace(expires=until), claim.version) for claim in compress(claims, won)]
            kept = iter(await self._table.put_if(renewals))
            won = [is_ours and next(kept) for is_ours in won]
        lost, again = [], []
        for (work, key), claim, is_ours in zip(keyed, claims, won, strict=True):
            if is_ours:
                work.claims += (claim,)
            else:
                lost.append((work, key, claim[:2]))
        rows = await self._table.get([row_key for _, _, row_key in lost]) if lost else []
        for (work, key, _), row in zip(lost, rows, strict=True):
            if not row or row.value == _HELD:
                work.error = Unstarted(min(self._lease / 4, 1), "idempotent")
                if row and (row.expires or 0) > until + LONGEST_CLAIM:
                    await self._table.put_if([(row._replace(expires=until), row.version)])
            elif row.value not in (_DONE, self._done(work)):
                again.append((work, f"{key}\0{work.delivery.envelope.topic}"))
        return again

    def _key(self, work: Work) -> str:
        if isinstance(by := self._worker.idempotent, bool):
            return work.delivery.envelope.id
        if (selected := select(by, work.value)) is None:  # Every such message would pass for a repeat.
            raise MessageError("its idempotency key is None")
        return ascii(as_name(selected))

    def _filed(self, key: str) -> str:
        """The first release hashed every key, and its rows are still found, since it made no timed ids."""
        return (self._is_clustered and by_time(key)) or derived_id(key)

    def _done_row(self, work: Work, now: float) -> Row:
        claim = work.claims[0]
        return Row(claim.partition, claim.sort, self._done(work), "", now + self._worker.remember)

    def _done(self, work: Work) -> bytes:
        """An id is a message's name within its topic. The same id on another topic is another message."""
        return (
            _DONE + b" " + work.delivery.envelope.topic.encode() if self._worker.idempotent is True else _DONE
        )
