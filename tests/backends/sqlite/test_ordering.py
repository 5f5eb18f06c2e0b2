import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from fanline import backends
from fanline.backends.envelope import Envelope
from fanline.backends.ports import DeadLetter, Release, Subscription
from fanline.backends.records import write_envelope
from fanline.backends.sqlite.schema import BLOCKED, DEAD, MIGRATIONS, READY


def message(number, key):
    return Envelope(str(number), "t", 1.0, b"0", key=key)


def run(folder, scenario):
    async def main():
        backend = backends.connect(str(folder), "app")
        try:
            await backend.broker.ensure([Subscription("q", "t", ordered=True)])
            await scenario(backend.broker)
        finally:
            await backend.close()

    asyncio.run(main())


def select(folder, sql):
    with closing(sqlite3.connect(folder / "app.db")) as db, db:
        return db.execute(sql).fetchall()


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_to_a_key_only_its_first_message_is_ever_received(tmp_path, seed):
    chance, lines = random.Random(seed), {key: [] for key in "abc"}

    async def scenario(broker):
        for turn in range(70):
            new = [
                message(f"{turn}.{n}", chance.choice("abc")) for n in range(chance.randrange(4) * (turn < 25))
            ]
            await broker.publish(new)
            for each in new:
                lines[each.key].append(each.id)
            taken = await broker.receive("q", 10, 60, early=True)
            assert {each.envelope.id for each in taken} == {line[0] for line in lines.values() if line}
            for each in taken:
                if (fate := chance.randrange(4 if turn < 25 else 1)) == 3:
                    await broker.release("q", [Release(each)])
                elif fate == 2:
                    await broker.dead_letter("q", [DeadLetter(each, "no", "", 1.0)])
                    lines[each.envelope.key].pop(0)
                else:
                    await broker.ack("q", [each])
                    lines[each.envelope.key].pop(0)
                await broker.ack("q", [each])  # Its lease has ended, so this does nothing.
            for letter in [letter async for page in broker.dead("q") for letter in page]:
                if (fate := chance.randrange(3)) == 0:
                    await broker.purge("q", [letter])
                elif fate == 1:
                    await broker.redrive("q", [letter])
                    lines[letter.delivery.envelope.key].append(letter.delivery.envelope.id)

    run(tmp_path, scenario)
    assert not any(lines.values()) and not select(tmp_path, "SELECT * FROM order_tails")


def test_acknowledging_an_unreadable_message_passes_its_key_on(tmp_path):
    async def scenario(broker):
        await broker.publish([message(1, "k"), message(2, "k")])
        select(tmp_path, "UPDATE messages SET envelope = x'ff' WHERE seq = 1")
        await broker.ack("q", await broker.receive("q", 10, 60))
        assert [each.envelope.id for each in await broker.receive("q", 10, 60)] == ["2"]

    run(tmp_path, scenario)


def test_the_first_format_keeps_each_keys_order(tmp_path):
    states = {"a": [DEAD, READY, BLOCKED, BLOCKED], "b": [READY, DEAD, BLOCKED, DEAD]}
    with closing(sqlite3.connect(tmp_path / "app.db")) as db, db:
        db.executescript(f"{MIGRATIONS[0]}; INSERT INTO queues (name) VALUES ('q'); PRAGMA user_version = 1")
        db.executemany(
            "INSERT INTO messages (queue, state, at, lane, key, envelope) VALUES (1, ?, 0, 0, ?, ?)",
            [(states[k][n], k, write_envelope(message(f"{k}{n}", k))) for n in range(4) for k in "ab"],
        )

    async def scenario(broker):
        await broker.publish([message("a4", "a"), message("b4", "b")])
        for expected in ({"a1", "b0"}, {"a2", "b2"}, {"a3", "b4"}, {"a4"}, set()):
            taken = await broker.receive("q", 10, 60)
            assert {each.envelope.id for each in taken} == expected
            await broker.ack("q", taken)

    run(tmp_path, scenario)
