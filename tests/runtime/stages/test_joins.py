import asyncio
import os
import random
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from fanline import Retry, StoreError, clock, current
from fanline._runtime.bursts.counts import StageCounter
from fanline._runtime.consumer.handler import Handler
from fanline._runtime.ledger import decode_entry
from fanline._runtime.stages.joins import Joins
from fanline._runtime.work import Work
from fanline.backends.envelope import Burst
from fanline.backends.ports import Delivery
from fanline.backends.sqlite.database import Database
from fanline.testing._drain import Drain, drain


@dataclass
class Part:
    key: str
    name: str | int
    total: int = 0
    text: str = ""


@pytest.fixture
def parts(app):
    return app.topic("parts", Part)


@pytest.fixture
def out(app):
    return app.topic("out")


@pytest.fixture
def join(app, parts, out, pipeline):
    """Declare a join that emits its members' names, and start the pipeline."""

    def join(**options):
        options = {"key": "key", "member": "name", "to": out, "name": "gather"} | options
        app.join(parts, **options)(lambda members: [member.name for member in members])
        return pipeline(app)

    return join


@pytest.mark.parametrize("expect", [{1, 2, 10}, 3, lambda part: part.total, lambda part: [10, 2, 1]])
def test_neither_duplicates_nor_order_fire_a_join_early_or_twice(join, parts, out, expect):
    run = join(expect=expect)
    for name in (10, 10, 1, 1, 10):
        parts.publish(Part("k", name, 3))
        assert run.run().received(out) == []
    for name in (2, 2, 1):
        parts.publish(Part("k", name, 3))
        assert run.run().received(out) == [[1, 2, 10]]
    assert not run.advance("30d").dead()


def test_without_a_member_field_each_message_id_is_a_member(join, parts, out):
    run = join(expect=2, member=None)
    for id in "aab":
        parts.publish(Part("k", id), id=id)
    assert run.run().received(out) == [["a", "b"]]


def test_a_finished_key_is_remembered_for_the_stated_time(join, parts, out):
    run = join(expect=1, remember="1h")
    for wait, fired in (("59m", 1), ("2m", 1), (0, 2)):
        parts.publish(Part("k", "a"))
        assert len(run.advance(wait).received(out)) == fired


@pytest.mark.parametrize(("expect", "missing"), [({"a", "b", "c"}, "b, c"), (3, "2 more")])
def test_a_timeout_names_who_is_missing_and_a_latecomer_is_a_dead_letter(join, parts, out, expect, missing):
    run = join(expect=expect, timeout="1h")
    parts.publish(Part("k", "a"))
    assert not run.advance("59m").dead()
    run.advance("1m")
    parts.publish_many([Part("k", "a"), Part("k", "b")])
    assert [dead.reason for dead in run.run().dead()] == [
        f'the join for "k" timed out waiting for {missing}',
        'it came after the join for "k" had closed',
    ]
    assert run.received(out) == []


def test_a_timeout_can_send_the_partial_set_to_a_handler(join, parts, out):
    run = join(
        expect={"a", "b"}, timeout="1h", on_timeout=lambda arrived, missing: [arrived[0].name, missing]
    )
    parts.publish(Part("k", "a"))
    assert run.advance("1h").received(out) == [["a", ["b"]]]


def test_a_member_published_in_time_counts_though_the_worker_was_down(join, parts, out):
    run = join(expect=2, timeout="1h")
    parts.publish(Part("k", "a"))
    run.run()
    parts.publish(Part("k", "b"))
    run.now += 7200
    assert run.run().received(out) == [["a", "b"]]


def test_a_stranger_is_a_dead_letter_and_opens_no_join(join, parts, out):
    run = join(expect={"a"}, on_timeout=lambda arrived, missing: "timed out")
    parts.publish_many([Part("k", "x"), Part("k", "a"), Part("other", "x")])
    assert run.advance("2d").received(out) == [["a"]]
    assert ['"x" is not expected' in dead.reason for dead in run.dead()] == [True, True]


def test_a_faulty_expect_function_spoils_only_its_own_key(join, parts, out):
    run = join(expect=lambda part: 1 // part.total)
    parts.publish_many([Part("bad", "a", 0), Part("good", "a", 1)])
    assert run.run().received(out) == [["a"]]
    assert ["ZeroDivisionError" in dead.reason for dead in run.dead()] == [True]


def test_a_big_scatter_is_gathered_in_order_and_in_its_burst(app, parts, out, pipeline):
    sizes = app.topic("sizes", int)
    app.worker(sizes, to=parts, name="scatter")(lambda size: (Part("k", n, size) for n in range(size)))

    @app.join(parts, key="key", member="name", expect=lambda part: part.total, to=out)
    async def gather(members):
        return [current().burst.name, [member.name for member in members]]

    run = pipeline(app)
    with app.burst("big"):
        sizes.publish(6000)
    assert run.run().received(out) == [["big", list(range(6000))]]
    stages = [(each.worker, each.messages, each.done) for each in run.report()]
    assert stages == [("scatter", 1, 1), ("gather (members)", 6000, 6000), ("gather", 1, 1)]


def test_a_crash_at_any_write_still_gives_one_result(join, parts, out, monkeypatch):
    run, write = join(expect={"a", "b"}), Database.write

    def failing(self, *steps):
        if not any("scratch" in step.sql for step in steps) and next(writes) >= fatal:
            raise StoreError("crashed")
        return write(self, *steps)

    for fatal in count():
        parts.publish_many([Part(str(fatal), "a"), Part(str(fatal), "b")])
        writes, before = count(), len(run.received(out))
        with monkeypatch.context() as patch:
            patch.setattr(Database, "write", failing)
            try:
                run.run()
                break
            except StoreError:
                pass
        run.now += 11
        assert run.run().received(out)[before:] in ([["a", "b"]], [["a", "b"]] * 2)
    assert fatal > 10
    assert not run.advance("2d").dead()


def test_concurrent_instances_fire_each_key_once(app, parts):
    fired = []

    @app.join(parts, key="key", member="name", expect=5, concurrency=2)
    async def gather(members):
        fired.append((members[0].key, [member.name for member in members]))

    async def race():
        async with app.client.open() as store:
            worker, hooks = app.workers["gather"], app.client.hooks
            await asyncio.gather(
                *(
                    drain(Drain(store, worker, [], False), Handler(app.client, worker), hooks)
                    for _ in range(4)
                )
            )

    members = [Part(f"{key:02}", name) for key in range(30) for name in range(5)] * 2
    random.Random(1).shuffle(members)
    parts.publish_many(members)
    asyncio.run(race())
    assert sorted(fired) == [(f"{key:02}", [0, 1, 2, 3, 4]) for key in range(30)]


@pytest.mark.parametrize(("first", "reason"), [("ab", "had closed"), ("a", 'a different message as "a"')])
def test_a_different_message_under_a_name_that_is_taken_is_a_dead_letter(join, parts, first, reason):
    run = join(expect=2)
    parts.publish_many([Part("k", name, text="first") for name in first])
    run.run()
    parts.publish_many([Part("k", "a", text="first"), Part("k", "a", text="corrected")])
    [dead] = run.run().dead()
    assert dead.message.text == "corrected" and reason in dead.reason


@pytest.mark.parametrize("hidden", ["behind a delayed message", "behind another lane", "by a dead instance"])
def test_a_member_that_is_on_its_way_holds_back_the_timeout(app, join, parts, out, hidden):
    run = join(expect=2, timeout="1m")
    parts.publish(Part("k", "a"))
    if hidden == "behind a delayed message":
        parts.publish(Part("other", "a"), delay="90s")
    run.run()
    with app.burst("b"):
        parts.publish(Part("k", "b"))
    if hidden == "by a dead instance":
        app.client.call(lambda store: store.broker.receive("gather", 1, lease=110))
    run.now += 100
    if hidden == "behind another lane":
        parts.publish_many([Part("other", "a")] * 1000)
    run.run()
    run.now += 20
    assert run.run().received(out) == [["a", "b"]] and not run.dead()


def test_a_gathering_that_waits_for_its_retry_holds_back_no_timeout(app, parts, pipeline):
    @app.join(parts, key="key", member="name", expect=lambda part: part.total, timeout="1m")
    def gather(members):
        raise Retry(after="1d")

    run = pipeline(app)
    parts.publish_many([Part("whole", "a", 1), Part("short", "a", 2)])
    assert ['"short" timed out' in dead.reason for dead in run.advance("2m").dead()] == [True]


def test_one_id_on_two_topics_is_two_members(app, pipeline):
    orders, payments, joined = app.topic("orders"), app.topic("payments"), []
    app.join(orders, payments, name="ship", key="order", expect=2)(joined.append)
    run = pipeline(app)
    for topic in (payments, payments, orders, orders):
        topic.publish({"order": 1, "from": topic.name}, id="order-1")
        assert not run.run().dead()
    assert [[each["from"] for each in members] for members in joined] == [["orders", "payments"]]


@pytest.mark.parametrize("member", ["name", None])
def test_a_key_that_timed_out_is_completed_by_a_redrive_once_the_rest_has_come(join, parts, out, member):
    run = join(expect=2, timeout="1h", member=member)
    parts.publish(Part("k", "a"))
    assert len(run.advance("2h").redrive().advance("2h").dead()) == 1, "with nothing new, it times out again"
    parts.publish(Part("k", "b"))
    assert len(run.run().dead()) == 2
    assert [sorted(names) for names in run.redrive().run().received(out)] == [["a", "b"]]
    assert not run.advance("2d").dead()


def test_more_keys_in_a_batch_take_no_more_writes(app, parts, join, monkeypatch):
    join(expect=2)
    writes, write = [], Database.write
    monkeypatch.setattr(Database, "write", lambda self, *steps: writes.append(steps) or write(self, *steps))

    def writes_for(keys):
        writes.clear()
        assert not any(admit(app, [Part(key, name) for key in keys for name in "ab"]))
        return len(writes)

    writes_for(["first"])
    assert writes_for(["only"]) == writes_for([str(n) for n in range(50)])
    assert app.client.call(lambda store: store.broker.depth())["gather"].waiting == 52


def test_a_damaged_key_spoils_no_other_in_its_batch(app, parts, out, join):
    run = join(expect=2)
    assert not any(
        admit(app, [Part(key, "a", text=os.urandom(300_000 * (key == "3")).hex()) for key in "12345"])
    )
    [blob] = Path(app.client.url).glob("*.blobs/*")
    blob.unlink()
    errors = admit(app, [Part(key, "b") for key in "12345"])
    assert [bool(error) for error in errors] == [False, False, True, False, False]
    assert re.fullmatch(r'the join for "3": its payload, blob \w+, is missing', str(errors[2]))
    assert run.run().received(out) == [["a", "b"]] * 4


def test_keys_that_open_together_each_count_their_members(app, join):
    join(expect=3)
    admit(app, [Part(key, "a") for key in "1234"], burst := Burst("b", clock.now()))
    tally = StageCounter()

    async def read(store):
        async for _, entry in store.ledger.since(burst):
            tally.add(decode_entry(entry), 0)

    app.client.call(read)
    assert tally.counts.key_size == 3


def admit(app, members, burst=None):
    """Give the join these as one batch, and return each one's error."""
    worker, sealed = app.workers["gather"], [app.topics["parts"].seal(each, burst, None) for each in members]
    works = [Work(Delivery(e, 1, None), e.body, each) for e, each in zip(sealed, members, strict=True)]
    app.client.call(lambda store: Joins(store, worker, worker.join).admit(works))
    return [work.error for work in works]
