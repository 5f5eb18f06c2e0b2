"""Through a proxy that misbehaves as AWS can, and the emulators never do."""

import asyncio
import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from urllib.parse import parse_qsl, urlencode

import pytest

from fanline import App, StoreError
from fanline.admin import Admin
from fanline.backends.aws.client import account, service
from fanline.backends.ports import DeadLetter, Row, Subscription
from fanline.testing.suite.tools import dead, message, nothing, take, values
from tests.support.proxy import Reply


def half_done(request, forward):
    """The first entry of a batch is left undone, and the 200 says so. A range's first page is empty."""
    if request.operation == "PublishBatch":
        fields = dict(parse_qsl(request.body.decode()))
        shift = lambda found: f"Entries.member.{int(found[1]) - 1}."  # noqa: E731
        rest = {
            re.sub(r"Entries\.member\.(\d+)\.", shift, k): v
            for k, v in fields.items()
            if "member.1." not in k
        }
        if any("member" in name for name in rest):
            forward(replace(request, body=urlencode(rest).encode()))
        failed = "<member><Id>1</Id><Code>InternalError</Code><SenderFault>false</SenderFault></member>"
        ids = [id for name, id in rest.items() if name.endswith(".Id")]
        taken = "".join(f"<member><Id>{id}</Id><MessageId>m{id}</MessageId></member>" for id in ids)
        result = f"<Successful>{taken}</Successful><Failed>{failed}</Failed>"
        return Reply(body=f'<R xmlns="urn:sns"><Result>{result}</Result></R>'.encode())
    if request.operation.endswith("Batch"):
        first, *rest = request.json()["Entries"]
        reply = forward(request.with_json(request.json() | {"Entries": rest})).json() if rest else {}
        failure = {"Id": first["Id"], "Code": "RequestThrottled", "SenderFault": True}
        return Reply.of(reply | {"Failed": [*reply.get("Failed", ()), failure]})
    if request.operation == "BatchWriteItem":
        [(table, (first, *rest))] = request.json()["RequestItems"].items()
        if rest:
            forward(request.with_json({"RequestItems": {table: rest}}))
        return Reply.of({"UnprocessedItems": {table: [first]}})
    if request.operation == "BatchGetItem":
        [(table, asked)] = request.json()["RequestItems"].items()
        first, *rest = asked["Keys"]
        reply = (
            forward(request.with_json({"RequestItems": {table: asked | {"Keys": rest}}})).json()
            if rest
            else {}
        )
        return Reply.of(reply | {"UnprocessedKeys": {table: {"Keys": [first]}}})
    if request.operation == "Query" and (asked := request.json()).keys().isdisjoint({"ExclusiveStartKey"}):
        bounds = asked["ExpressionAttributeValues"]
        if asked["ScanIndexForward"] and ":a" not in bounds:
            return Reply.of({"Items": [], "LastEvaluatedKey": {"p": bounds[":p"], "s": {"S": "\x01"}}})
    return forward(request)


def throttled(request, forward):
    return Reply.error("com.amazonaws.sqs#RequestThrottled", 403)


def bad_gateway(request, forward):
    return Reply(status=502, body=b"<html>Bad Gateway")


def reply_lost(request, forward):
    forward(request)


def doubled(request, forward):
    if request.operation in ("PublishBatch", "SendMessageBatch"):
        forward(request)
    return forward(request)


def first_try_of_each(fault):
    """For each operation, every other call."""
    calls, lock = Counter(), threading.Lock()

    def hook(request, forward):
        with lock:
            calls[request.operation] += 1
            is_hit = calls[request.operation] % 2
        return fault(request, forward) if is_hit else forward(request)

    return hook


@pytest.mark.parametrize("fault", [half_done, throttled, bad_gateway])
def test_every_entry_of_every_batch_is_done_exactly_once(cloud, fault):
    async def scenario(backend):
        cloud.proxy.hook = first_try_of_each(fault)
        await backend.broker.publish([message(n) for n in range(7)])
        await backend.broker.enqueue("q", [message(n) for n in range(7, 10)])
        deliveries = await take(backend, 10)
        assert values(deliveries) == list(range(10))
        await backend.broker.ack("q", deliveries)
        assert (await backend.broker.depth())["q"][:2] == (0, 0)
        rows = [Row("p", f"{n}", b"%d" % n) for n in range(9)]
        await backend.table.put(rows)
        assert await backend.table.get([row[:2] for row in rows]) == rows
        assert await backend.table.range("p") == [row[1:3] for row in rows]

    cloud.play(scenario)


def test_a_write_whose_reply_is_lost_is_recognised_and_counted_once(cloud):
    async def scenario(backend):
        cloud.proxy.hook = first_try_of_each(reply_lost)
        table = backend.table
        assert await table.put_if([(Row("p", "s", b"", "v1"), None)]) == [True]
        assert await table.put_if([(Row("p", "s", b"", "v2"), "v1")]) == [True]
        assert await table.put_if([(Row("p", "s", b"", "v3"), "v1")]) == [False]
        assert [await table.add([(("p", "n"), 5)]) for _ in range(3)] == [[5], [10], [15]]

    cloud.play(scenario)
    assert cloud.proxy.calls["PutItem"] == cloud.proxy.calls["UpdateItem"] == 6


def test_a_dead_letter_whose_reply_is_lost_is_kept_twice_under_one_id(cloud):
    async def scenario(backend):
        await backend.broker.publish([sent := message("poison")])
        [delivery] = await take(backend, 1)
        cloud.proxy.hook = first_try_of_each(reply_lost)
        await backend.broker.dead_letter("q", [DeadLetter(delivery, "no", "", time.time())])
        cloud.proxy.hook = None
        assert [letter.delivery.envelope.id for letter in await dead(backend)] == [sent.id] * 2

    cloud.play(scenario)


@pytest.mark.parametrize("fault", [half_done, reply_lost])
def test_an_ordered_topic_neither_repeats_nor_reorders(cloud, fault):
    async def scenario(backend):
        cloud.proxy.hook = first_try_of_each(fault)
        await backend.broker.publish([message(n, key="k") for n in range(4)])
        cloud.proxy.hook = None
        for n in range(4):
            deliveries = await take(backend, 1)
            assert values(deliveries) == [n]
            await backend.broker.ack("q", deliveries)
        assert await nothing(backend)

    cloud.play(scenario, Subscription("q", "t", ordered=True))


def test_a_call_that_gets_no_answer_is_made_again(cloud, monkeypatch):
    monkeypatch.setattr(service, "TIME_LIMIT", 0.3)

    async def scenario(backend):
        cloud.proxy.hook = first_try_of_each(lambda request, forward: time.sleep(5))
        assert await backend.table.get([("p", "s")]) == [None]

    cloud.play(scenario)


def test_an_entry_that_can_never_work_is_an_error_and_so_is_an_outage_that_lasts(cloud):
    async def scenario(backend):
        await backend.broker.enqueue("q", [message(1)])
        failure = {"Id": "0", "Code": "InvalidMessageContents", "SenderFault": True}
        cloud.proxy.hook = lambda request, forward: Reply.of({"Failed": [failure]})
        with pytest.raises(StoreError, match=r'queue ".*-q".*InvalidMessageContents'):
            await backend.broker.enqueue("q", [message(1)])
        cloud.proxy.hook = bad_gateway
        with pytest.raises(StoreError, match="failed 10 times, the last with HTTP 502"):
            await backend.broker.receive("q", 1, 30, wait=10)

    cloud.play(scenario)


def test_counts_of_zero_are_not_believed_while_a_poll_finds_a_message(cloud):
    def stale(request, forward):
        if request.operation == "GetQueueAttributes":
            return Reply.of({"Attributes": dict.fromkeys(request.json()["AttributeNames"], "0")})
        return forward(request)

    async def scenario(backend):
        await backend.broker.publish([message(1)])
        cloud.proxy.hook = stale
        assert not await backend.broker.confirm_empty(["q"])
        assert (await backend.broker.depth())["q"].waiting == 1
        assert (await take(backend, 1))[0].attempt == 1

    cloud.play(scenario)


def test_credentials_are_renewed_while_it_runs(cloud, monkeypatch, tmp_path):
    def issue(key):
        soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 60))
        keys = {
            "Version": 1,
            "AccessKeyId": key,
            "SecretAccessKey": "x",
            "SessionToken": "x",
            "Expiration": soon,
        }
        (tmp_path / "keys").write_text(json.dumps(keys))

    def only(key):
        return lambda request, forward: (
            forward(request)
            if f"={key}/" in request.headers["authorization"]
            else Reply.error("ExpiredToken", 403)
        )

    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path / 'keys'}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)
    issue("first")

    async def scenario(backend):
        for key, calls in (("first", 1), ("refused", 3), ("ahead", 4)):
            issue(key)
            cloud.proxy.hook = only(key)
            monkeypatch.setattr(account, "RECHECK", 0 if key == "ahead" else 60)
            await backend.table.get([("p", "s")])
            assert cloud.proxy.calls["BatchGetItem"] == calls

    cloud.play(scenario)


def test_a_pipeline_loses_nothing_and_counts_nothing_twice_under_every_fault_at_once(cloud, monkeypatch):
    monkeypatch.setenv("FANLINE_LEASE", "2")
    app, sums = App("app"), []
    numbers, parts = app.topic("numbers", int), app.topic("parts", dict)

    @app.worker(numbers, to=parts, attempts=None, deadline="90% in 2m")
    async def split(number):
        for side in "lr":
            yield {"number": number, "side": side}

    @app.join(parts, key="number", member="side", expect={"l", "r"}, attempts=None)
    async def gather(both):
        await asyncio.sleep(0)
        sums.append(both[0]["number"])

    cloud.deploy(app)
    chance, hits = random.Random(4), Counter()

    def chaos(request, forward):
        if chance.random() > 0.25 or (request.operation == "ReceiveMessage" and hits["polls"] > 5):
            return forward(request)
        fault = chance.choice([half_done, throttled, bad_gateway, reply_lost, doubled])
        hits.update([fault.__name__, *["polls"] * (request.operation == "ReceiveMessage")])
        return fault(request, forward)

    cloud.proxy.hook = chaos
    try:
        with app.burst("storm"):
            numbers.publish_many(range(30))
        app.run_until_idle()
        counted = {each.worker: (each.messages, each.done) for each in Admin(app).reports()}
    finally:
        app.close()
    assert sorted(sums) == list(range(30))
    assert counted == {"split": (30, 30), "gather (members)": (60, 60), "gather": (30, 30)}
    assert len(hits.keys() - {"polls"}) == 5


APP = """
@app.worker(app.topic("t", int))
def double(number): ...
"""


@pytest.mark.parametrize(
    ("unset", "says"),
    [
        ("AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", "no AWS credentials were found: set AWS_PROFILE"),
        ("AWS_REGION AWS_DEFAULT_REGION", "no AWS region is set: set AWS_REGION"),
        ("", "in us-east-1 does not exist, or this identity cannot see it: run `fanline deploy APP`"),
    ],
)
def test_missing_credentials_region_or_stack_is_one_clear_line(cloud, project, unset, says):
    project.env = {name: value for name, value in project.env.items() if name not in unset.split()}
    project.env["FANLINE_URL"] = cloud.url
    project.write(APP)
    [line] = project.error("work", "app.py", "double").splitlines()
    assert says in line


def test_a_missing_permission_is_one_line_that_names_it(cloud, project):
    error = "<Code>AuthorizationError</Code><Message>an explicit deny\nin a service control policy</Message>"
    denial = Reply(status=403, body=f"<ErrorResponse><Error>{error}</Error></ErrorResponse>".encode())
    cloud.proxy.hook = lambda request, forward: (
        denial if request.operation == "PublishBatch" else forward(request)
    )
    project.env["FANLINE_URL"] = cloud.url
    project.write(APP)
    [line] = project.error("publish", "app.py", "t", "-", input="1").splitlines()
    assert f'AWS denied sns:Publish on topic "{cloud.names.prefix}-demo-t"' in line
    assert "an explicit deny in a service control policy" in line
    assert cloud.proxy.calls["PublishBatch"] == 1


@pytest.mark.parametrize("rival", ["update", "put", "delete"])
def test_an_update_applies_once_though_its_reply_is_lost_and_a_rival_writes_next(cloud, rival):
    key, seen = ("p", "s"), []

    def append(row):
        seen.append(row.value)
        return row._replace(value=row.value + b"+"), len(seen)

    def overtake(request, forward):
        if request.operation not in ("PutItem", "TransactWriteItems"):
            return forward(request)
        cloud.proxy.hook = None
        forward(request)
        arguments = {
            "update": (key, lambda row: (row._replace(value=row.value + b"b"), None)),
            "put": ([Row(*key, b"a+b")],),
            "delete": ([key],),
        }
        app.wait(getattr(table, rival)(*arguments[rival]))
        return None

    with closing(App("app")) as app:
        table = app.table("t")
        cloud.deploy(app)
        app.wait(table.put([Row(*key, b"a", "v")]))
        cloud.proxy.hook = overtake
        assert (app.wait(table.update(key, append)), seen) == (1, [b"a"])
        assert app.wait(table.range("p")) == ([] if rival == "delete" else [("s", b"a+b")])
        assert app.wait(table.put_if([(Row(*key, b"late", "w"), "v")])) == [False]


@pytest.mark.parametrize("reason", ["TransactionConflict", "ThrottlingError"])
def test_a_conditional_write_that_is_cancelled_for_a_passing_reason_is_tried_again(cloud, reason):
    cancelled = {"__type": "TransactionCanceledException", "CancellationReasons": [{"Code": reason}]}
    with closing(App("app")) as app:
        cloud.deploy(app)
        cloud.proxy.hook = first_try_of_each(lambda request, forward: Reply.of(cancelled, 400))
        assert app.wait(app.table("t").put_if([(Row("p", "s", b"", "v"), None)])) == [True]
    assert cloud.proxy.calls["TransactWriteItems"] == 2


@pytest.mark.parametrize("page", [b"<html><body>Sign in</body></html>", b"<PublishBatchResponse><Succ"])
def test_a_reply_that_does_not_list_a_message_is_no_sign_that_sns_took_it(cloud, page):
    def intercept(request, forward):
        if request.operation != "PublishBatch":
            return forward(request)
        cloud.proxy.hook = None
        return Reply(body=page)

    async def scenario(backend):
        cloud.proxy.hook = intercept
        await backend.broker.publish([message(1), message(2)])
        assert values(await take(backend, 2)) == [1, 2]

    cloud.play(scenario)
    assert cloud.proxy.calls["PublishBatch"] == 2
