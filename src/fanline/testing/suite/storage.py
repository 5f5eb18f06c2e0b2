"""What every Table and Blobs must do."""

import asyncio
import os
import time
from typing import cast

from fanline.backends import payloads
from fanline.backends.indexes import IndexedTable
from fanline.backends.ports import VALUE_LIMIT, Backend, DeadLetter, Row, Subscription
from fanline.backends.tables import pages
from fanline.testing.suite.tools import Scenarios, message, nothing, scenario, take


class TableScenarios(Scenarios):
    @scenario()
    async def test_rows_come_back_in_the_order_asked_for(self, backend: Backend) -> None:
        rows = [
            Row(f"p{n % 3}", f"é{n}", bytes([n]) * n, f"v{n}", 4e9 + 0.5 if n % 2 else None)
            for n in range(130)
        ]
        await backend.table.put(rows)
        asked = [("p0", "absent"), rows[0][:2], *(row[:2] for row in rows)]
        assert await backend.table.get(asked) == [None, rows[0], *rows]

    @scenario()
    async def test_the_last_of_a_repeated_key_wins(self, backend: Backend) -> None:
        await backend.table.put([Row("p", "s", b"old"), Row("p", "s", b"x" * VALUE_LIMIT)])
        assert await backend.table.range("p") == [("s", b"x" * VALUE_LIMIT)]
        await backend.table.delete([("p", "s"), ("p", "s"), ("p", "absent")])
        assert await backend.table.range("p") == []

    @scenario()
    async def test_one_conditional_write_wins_a_race(self, backend: Backend) -> None:
        table, version = backend.table, None
        for turn in range(2):
            rows = [Row("p", "s", b"", f"{turn}/{n}") for n in range(8)]
            won = await asyncio.gather(*(table.put_if([(row, version)]) for row in rows))
            assert won.count([True]) == 1
            assert await table.get([("p", "s")]) == [rows[won.index([True])]]
            version = rows[won.index([True])].version

    @scenario()
    async def test_the_first_conditional_write_of_a_batch_wins(self, backend: Backend) -> None:
        rows = [Row("p", "s", b"", f"v{n}") for n in range(3)]
        assert await backend.table.put_if([(row, None) for row in rows]) == [True, False, False]

    @scenario()
    async def test_a_conditional_delete_spares_a_newer_row(self, backend: Backend) -> None:
        await backend.table.put([Row("p", "a", b"", "new"), Row("p", "b", b"", "old")])
        await backend.table.delete_if([Row("p", sort, b"", "old") for sort in "abc"])
        assert await backend.table.range("p") == [("a", b"")]

    @scenario()
    async def test_an_expired_row_counts_as_absent(self, backend: Backend) -> None:
        table, past = backend.table, time.time() - 1
        await table.put([Row("p", f"{n:02}", b"", "v", past if n < 20 else None) for n in range(23)])
        assert await table.get([("p", "00")]) == [None]
        assert await table.range("p", limit=2) == [("20", b""), ("21", b"")]
        writes = [(Row("p", "00", b"", "w"), None), (Row("p", "01", b"", "w"), "v")]
        assert await table.put_if(writes) == [True, False]

    @scenario()
    async def test_counters_add_up(self, backend: Backend) -> None:
        await asyncio.gather(*(backend.table.add([(("p", "a"), 2), (("p", "b"), -1)]) for _ in range(10)))
        assert await backend.table.add([(("p", name), 0) for name in "abc"]) == [20, -10, 0]

    @scenario()
    async def test_a_counter_reads_as_a_row_and_starts_again_once_expired(self, backend: Backend) -> None:
        table = backend.table
        await table.put([Row("p", "written", b"5")])
        await table.add([(("p", "old"), 7)], expires=time.time() - 1)
        assert await table.add([(("p", "old"), 1), (("p", "old"), 2), (("p", "written"), 1)]) == [1, 3, 6]
        assert await table.range("p") == [("old", b"3"), ("written", b"6")]

    @scenario()
    async def test_a_range_is_ordered_bounded_and_paged(self, backend: Backend) -> None:
        table, keys = backend.table, [f"{n:02}" for n in range(30)]
        await table.put([Row("other", "05", b""), *(Row("p", key, b"x" * 50_000) for key in keys)])
        assert [key for key, _ in await table.range("p")] == keys
        assert [key for key, _ in await table.range("p", "03", "06")] == keys[3:6]
        assert [key for key, _ in await table.range("p", end="06", limit=2, reverse=True)] == ["05", "04"]
        assert await table.range("p", "06", "06") == []
        assert [key async for page in pages(table, "p", size=7) for key, _ in page] == keys
        if backend.abilities.indexed:
            found = await cast(IndexedTable, table).ranges(["p", "none", "other"], "04", "09", 2)
            assert [[key for key, _ in rows] for rows in found] == [["04", "05"], [], ["05"]]


class BlobScenarios(Scenarios):
    @scenario()
    async def test_a_blob_is_kept_until_it_is_deleted(self, backend: Backend) -> None:
        data = bytes(range(256)) * 5000
        await backend.blobs.put("key", data, time.time() + 3600)
        await backend.prune()
        assert await backend.blobs.get("key") == data
        await backend.blobs.delete(["key", "absent"])
        assert await backend.blobs.get("key") is None

    @scenario(
        *(Subscription(site, "t", {"site": [site]}) for site in ("warm", "cold")), Subscription("q", "t")
    )
    async def test_a_big_message_is_filtered_by_its_whole_body(self, backend: Backend) -> None:
        sent = message({"site": "warm", "text": os.urandom(300_000).hex()})
        await backend.broker.publish([sent])
        for queue in ("warm", "q"):
            assert (await take(backend, 1, queue))[0].envelope.id == sent.id
        assert [await nothing(backend, queue) for queue in ("warm", "cold", "q")] == [True] * 3

    @scenario(Subscription("a", "t"), Subscription("b", "t"))
    async def test_a_payload_outlives_every_queue_and_dead_letter_that_points_at_it(
        self, backend: Backend
    ) -> None:
        sent = message(os.urandom(300_000).hex())
        await backend.broker.publish([sent])
        await backend.broker.ack("a", await take(backend, 1, "a"))
        [delivery] = await take(backend, 1, "b")
        await backend.broker.dead_letter("b", [DeadLetter(delivery, "no", "", time.time())])
        await backend.prune()
        assert delivery.envelope.packed and delivery.envelope.packed.blob
        assert await payloads.unpack(delivery.envelope, backend.blobs) == sent.body
