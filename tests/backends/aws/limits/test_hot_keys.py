"""A key that is at its limit slows the work, and ends nothing. The limits are scaled down, to keep this short."""

import asyncio
import base64
import json
from contextlib import closing
from pathlib import Path

import pytest

from fanline import App, clock
from fanline._runtime.ledger import Ledger, decode_entry
from fanline.admin import Admin
from fanline.backends import spreading
from fanline.backends.aws.client import errors, retries, service
from fanline.backends.aws.storage import table as dynamo_table
from fanline.backends.envelope import Burst, Envelope
from fanline.backends.ports import Row, Unavailable
from fanline.backends.tables import update
from fanline.scaling.policy.model import stages_of
from fanline.scaling.scaler import Scaler, Size
from fanline.testing.suite.tools import message, take, values
from tests.backends.aws.test_errors import reply_lost
from tests.support.limits import QueueHabits
from tests.support.limits.table import WRITE
from tests.support.proxy import Reply

SAMPLE = json.loads(Path(__file__).with_name("hot-keys-1.json").read_text())
"""What the first release stored: a burst, a long delay and a counter. Never edit it."""
BURST = Burst("nightly", 1798941700.0)
CENTURY = 100 * 365 * 86400


@pytest.fixture(autouse=True)
def patient(cloud, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 120)
    monkeypatch.setattr(errors, "pause", lambda *tries: 0.01)


def throttling(is_hit):
    refusal = Reply.error("ProvisionedThroughputExceededException")
    return lambda request, forward: refusal if is_hit(request) else forward(request)


def store_sample(cloud):
    for item in SAMPLE:
        binary = {"v": {"B": base64.b64decode(item["v"]["B"])}} if "v" in item else {}
        cloud.client("dynamodb").put_item(TableName=cloud.names.table, Item=item | binary)


@pytest.mark.parametrize(
    ("operation", "call"),
    [
        ("PutItem", lambda backend: backend.table.put_if([(Row("p", "s", b"", "v"), None)])),
        ("BatchWriteItem", lambda backend: backend.table.put([Row("p", "s", b"")])),
        ("Query", lambda backend: backend.table.range("p")),
        ("SendMessageBatch", lambda backend: backend.broker.enqueue("q", [message(1)])),
    ],
)
def test_a_throttle_is_waited_out_for_longer_than_a_failure(cloud, monkeypatch, caplog, operation, call):
    for name, value in {"WARN_AFTER": 0, "WARN_EVERY": 0}.items():
        monkeypatch.setattr(retries, name, value)
    calls = cloud.proxy.calls
    cloud.proxy.hook = throttling(lambda request: request.operation == operation and calls[operation] < 15)
    cloud.play(call)
    assert calls[operation] == 15
    assert "slowing down, since AWS throttles" in caplog.text


def test_a_throttle_that_never_ends_is_an_outage(cloud, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE", 0.05)
    cloud.proxy.hook = throttling(lambda request: request.operation == "Query")
    with pytest.raises(Unavailable, match="AWS keeps throttling dynamodb:Query on table"):
        cloud.play(lambda backend: backend.table.range("p"))


def test_writes_that_wait_for_a_hot_key_hold_up_no_other_key(cloud, monkeypatch):
    monkeypatch.setattr(service, "MOST_AT_ONCE", 2)
    monkeypatch.setattr(dynamo_table, "MOST_FOR_KEY", 3)
    tried = set()

    def is_hot(request):
        item = request.json().get("Item", {}) if request.operation == "PutItem" else {}
        return item.get("p") == {"S": "hot"} and not tried.add(item["s"]["S"])

    async def scenario(backend):
        cloud.proxy.hook = throttling(is_hot)
        hot = asyncio.create_task(
            backend.table.put_if([(Row("hot", f"{n}", b"", "v"), None) for n in range(9)])
        )
        while len(tried) < 3:
            await asyncio.sleep(0.01)
        assert await backend.table.put_if([(Row("cold", "s", b"", "v"), None)]) == [True]
        assert len(tried) == 3 and not hot.done()
        cloud.proxy.hook = None
        assert await hot == [True] * 9

    cloud.play(scenario)


def test_a_join_of_more_than_its_key_takes_in_a_second_runs_once_with_no_attempt_lost(cloud, caplog):
    cloud.limits.for_key[WRITE] = 400
    with closing(App("app")) as app:
        parts, sizes = app.topic("parts", dict), []
        app.join(parts, name="gather", key="key", expect=20, attempts=1)(lambda all: sizes.append(len(all)))
        cloud.deploy(app)
        parts.publish_many({"key": "k", "n": n, "text": "x" * 30_000} for n in range(20))
        app.run_until_idle()
    assert sizes == [20]
    assert cloud.limits.throttled.total() > errors.TRIES
    assert "waiting for the store" not in caplog.text


def test_a_ledger_that_is_throttled_spreads_and_is_read_in_order_with_what_it_had(cloud):
    async def scenario(backend):
        store_sample(cloud)
        writer, reader = (Ledger(backend.table, CENTURY, is_spread=True) for _ in range(2))
        [(_, first)] = [entry async for entry in reader.since(BURST)]
        assert (decode_entry(first).stage, decode_entry(first).event) == ("q", "queued")
        cloud.proxy.hook = throttling(
            lambda request: b'"burst/' in request.body and b"PutRequest" in request.body
        )
        with writer:
            done = [
                writer.rows("q", False, "done", [Envelope(f"{n}", "t", 0, b"", BURST)]) for n in range(300)
            ]
        cloud.limits.used.clear()
        await backend.table.put([row for rows in done for row in rows])
        assert max(cloud.limits.used.values()) < 40
        stored = {name.removesuffix("burst/1798941700.000000/nightly") for _, name in cloud.limits.used}
        assert "spread/" in stored and stored <= {"bursts", "spread/", *(f"part{n}/" for n in range(1, 32))}
        entries = [entry async for entry in reader.since(BURST)]
        assert entries == sorted(entries) and len({decode_entry(value).names for _, value in entries}) == 301

    cloud.play(scenario)


def test_a_burst_whose_ledger_has_spread_is_reported_whole(cloud):
    with closing(App("app")) as app:
        numbers = app.topic("numbers", int)
        app.worker(numbers, name="take")(lambda number: None)
        cloud.deploy(app)
        with app.burst("b"):
            numbers.publish_many(range(20))
            cloud.proxy.hook = throttling(
                lambda asked: b'"burst/' in asked.body and b"PutRequest" in asked.body
            )
            numbers.publish_many(range(20))
        app.run_until_idle()
        [report] = Admin(app).reports()
    assert (report.messages, report.done) == (40, 40)


def test_long_delays_that_are_throttled_spread_and_each_comes_once_with_those_from_before(cloud):
    async def scenario(backend):
        store_sample(cloud)
        cloud.proxy.hook = throttling(
            lambda request: b'"later/' in request.body and b"PutRequest" in request.body
        )
        await backend.broker.enqueue("q", [message(n, due=clock.now() + 3600) for n in range(30)])
        cloud.proxy.hook = None
        assert len(await spreading.parts(backend.table, "later/q")) == spreading.PARTS
        await backend.prune()
        assert values(await take(backend, 1)) == ["from before"]
        early = []
        while len(early) < 30:
            early += await backend.broker.receive("q", 10, 30, early=True)
        assert sorted(values(early)) == list(range(30))

    cloud.play(scenario)


def test_an_addition_whose_reply_is_lost_counts_once_however_many_come_before_its_second_try(cloud):
    async def scenario(backend):
        store_sample(cloud)
        loop, counter = asyncio.get_running_loop(), [(("p", "counter"), 1)]

        def lose_the_reply_to_others(request, forward):
            cloud.proxy.hook = None
            reply_lost(request, forward)
            asyncio.run_coroutine_threadsafe(backend.table.add(counter * 100), loop).result()

        cloud.proxy.hook = lose_the_reply_to_others
        assert await backend.table.add([(("p", "counter"), 1000)]) == [7 + 1100]

    cloud.play(scenario)
    key = {"p": {"S": "p"}, "s": {"S": "counter"}}
    stored = cloud.client("dynamodb").get_item(TableName=cloud.names.table, Key=key)["Item"]
    assert len(stored) <= 3 + dynamo_table.MOST_MARKS and "m0" not in stored


def test_rivals_for_one_row_pause_and_so_take_few_tries(cloud):
    tries = []

    def count(row):
        tries.append(row)
        return Row("p", "s", (row.value if row else b"") + b"x"), None

    async def scenario(backend):
        await asyncio.gather(*(update(backend.table, ("p", "s"), count) for _ in range(20)))
        return await backend.table.get([("p", "s")])

    assert cloud.play(scenario)[0].value == b"x" * 20
    assert len(tries) < 120  # With no pause, each round has one winner: up to 210.


def test_a_burst_wakes_its_worker_while_the_queue_still_counts_nothing(cloud):
    cloud.proxy.limits.append(QueueHabits(lag=3600))

    async def scenario(store):
        scaler, sizes = Scaler(store, stages_of(store.workers), {"take": 1}), {"take": Size()}
        await scaler.recall(["take"])
        await scaler.record(await scaler.decide(await scaler.look(), sizes, []))
        assert scaler.is_quiet(await scaler.look())
        await store.publish([message(n, burst=Burst("b", clock.now() - 45)) for n in range(3)])
        scaler = Scaler(store, scaler.stages, {"take": 1})
        await scaler.recall(["take"])
        sight = await scaler.look()
        assert not sight.backlogs["take"].depth.waiting and not scaler.is_quiet(sight)
        return await scaler.decide(sight, sizes, [])

    with closing(App("app")) as app:
        app.worker(app.topic("t", int), name="take")(print)
        cloud.deploy(app)
        app.client.call(lambda store: store.subscribe())
        assert app.client.call(scenario)["take"].instances == 1
