"""Publishing goes by what is deployed, whatever the publisher declares."""

from contextlib import closing

import pytest

from fanline import App, NoSubscriber
from fanline.admin import Admin
from fanline.backends.aws.broker import subscriptions
from fanline.backends.aws.layout import Layout
from fanline.backends.ports import Route, Row, Subscription, Unavailable
from fanline.testing.suite.tools import UNREAD, message, take, values
from tests.support import stacks
from tests.support.emulators import REGION
from tests.support.proxy import Reply


def failing(cloud, operation, code, status=400):
    cloud.proxy.hook = lambda request, forward: (
        Reply.error(code, status) if request.operation == operation else forward(request)
    )


def topic_arn(cloud, topic):
    return f"arn:aws:sns:us-east-1:{stacks.ACCOUNT}:{cloud.names.topic(topic, False)}"


@pytest.fixture
def whole(cloud):
    with closing(App("app")) as app:
        app.worker(app.topic("t", int), name="q")(print)
        app.topic(UNREAD, int)
        cloud.deploy(app)
        yield app


@pytest.fixture
def publisher(whole):
    with closing(App("app")) as app:
        yield app


def test_a_refusal_names_the_stack_and_ends_as_soon_as_anything_subscribes(cloud, publisher):
    unread = publisher.topic(UNREAD, int)
    with pytest.raises(NoSubscriber, match=f"the stack {cloud.names.stack} in us-east-1"):
        unread.publish(1)
    assert not cloud.proxy.calls["PublishBatch"]
    function = f"arn:aws:lambda:us-east-1:{stacks.ACCOUNT}:function:theirs"
    cloud.client("sns").subscribe(TopicArn=topic_arn(cloud, UNREAD), Protocol="lambda", Endpoint=function)
    unread.publish(1)
    assert cloud.proxy.calls["PublishBatch"] == 1


def test_neither_an_existing_topic_nor_an_identity_that_may_not_list_is_refused(cloud, publisher):
    publisher.topic("theirs", int, existing=topic_arn(cloud, UNREAD)).publish(1)
    failing(cloud, "ListSubscriptionsByTopic", "AuthorizationError", 403)
    unread = publisher.topic(UNREAD, int)
    for number in range(3):
        unread.publish(number)
    assert (cloud.proxy.calls["PublishBatch"], cloud.proxy.calls["ListSubscriptionsByTopic"]) == (4, 1)


def test_plain_messages_share_one_listing_and_touch_no_table(cloud, whole):
    for number in range(20):
        whole.topics["t"].publish(number)
    listing = {"GetCallerIdentity": 1, "ListSubscriptionsByTopic": 1, "GetSubscriptionAttributes": 1}
    assert cloud.proxy.calls == {"PublishBatch": 20, **listing}


def test_a_throttled_listing_stops_only_a_publisher_with_nothing_else_to_go_by(cloud, whole, publisher):
    failing(cloud, "ListSubscriptionsByTopic", "Throttling")
    with pytest.raises(Unavailable):
        publisher.topic("t", int).publish(1)
    assert not cloud.proxy.calls["PublishBatch"]
    with whole.burst("b"):
        whole.topics["t"].publish(1)
    assert [each.pending for each in Admin(whole).reports()] == [1]


def test_a_worker_deployed_later_is_recorded_and_another_apps_is_not(cloud, whole, publisher, monkeypatch):
    monkeypatch.setattr(subscriptions, "FRESH", 0)
    topic = publisher.topic("t", int)
    topic.publish(0)
    stacks.create(cloud.endpoint, cloud.names, [Subscription("new", "t")], storage=False)
    other, existing = Layout(cloud.names.prefix, "app-two"), {"t": topic_arn(cloud, "t")}
    stacks.create(cloud.endpoint, other, [Subscription("w", "t")], existing, storage=False)
    with publisher.burst("b"):
        topic.publish(1)
    assert {each.worker: each.pending for each in Admin(whole).reports()} == {"q": 1, "new": 1}
    listed = publisher.client.call(lambda store: store.broker.subscriptions())
    assert listed == [Subscription("new", "t"), Subscription("q", "t")]


def test_a_record_that_fails_does_not_fail_its_publish_and_is_stored_later(cloud, caplog):
    def record(routes: list[Route]):
        return [Row("p", route.queue, b"") for route in routes]

    async def scenario(backend):
        failing(cloud, "BatchWriteItem", "InternalServerError", 500)
        await backend.broker.publish([message(1)], record=record)
        assert values(await take(backend, 1)) == [1]
        cloud.proxy.hook = None
        await backend.prune()
        assert await backend.table.range("p") == [("q", b"")]

    cloud.play(scenario, Subscription("q", "t", timed=True))
    assert "were published, but reports do not count them yet" in caplog.text


def test_what_was_queued_before_the_stack_narrowed_a_filter_is_still_delivered(cloud, monkeypatch):
    monkeypatch.setattr("fanline._runtime.stages.handoff.STACK_UPDATE", 0)
    seen, sns = [], cloud.client("sns")
    with closing(App("app")) as old, closing(App("app")) as new:
        for name in ("narrowed", "wide", "hidden"):
            for app, regions in ((old, ["uk", "us"]), (new, ["uk"])):
                app.worker(app.topic(name), name=name, where={"region": regions})(seen.append)
        cloud.deploy(old)
        for name, topic in old.topics.items():
            topic.publish({"region": "us", "stack": name})
        old.close()
        arn = f"arn:aws:sns:{REGION}:{stacks.ACCOUNT}:{cloud.names.topic('narrowed', False)}"
        [subscription] = sns.list_subscriptions_by_topic(TopicArn=arn)["Subscriptions"]
        sns.set_subscription_attributes(
            SubscriptionArn=subscription["SubscriptionArn"],
            AttributeName="FilterPolicy",
            AttributeValue='{"region": ["uk"]}',
        )
        cloud.proxy.hook = lambda request, forward: (
            Reply.error("AccessDenied", 403)
            if request.operation == "ListSubscriptionsByTopic" and b"hidden" in request.body
            else forward(request)
        )
        new.run_until_idle()
        assert sorted(letter.message["stack"] for letter in Admin(new).dead_letters()) == ["hidden", "wide"]
    assert seen == [{"region": "us", "stack": "narrowed"}]
