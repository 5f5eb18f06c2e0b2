import asyncio
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from fanline import MessageError, Retry, StoreError, clock
from fanline._runtime.publisher import Publisher
from fanline.backends.sqlite.publisher import SqlitePublisher


@pytest.fixture
def numbers(app):
    return app.topic("numbers", int)


def test_a_collection_is_checked_whole_before_any_is_published(app, numbers, pipeline):
    run = pipeline(app)
    with pytest.raises(MessageError, match=r'item 1500: message for "numbers": not a valid int'):
        numbers.publish_many([*range(1500), "x"])
    assert run.received(numbers) == []


def test_an_iterator_loses_nothing_before_its_bad_item(app, numbers, pipeline):
    run = pipeline(app)
    with pytest.raises(MessageError, match="the first 1,500 were published"):
        numbers.publish_many(iter([*range(1500), "x"]))
    assert run.received(numbers) == list(range(1500))


def test_async_code_can_publish_from_any_loop(app, numbers, pipeline):
    async def publish(number):
        assert await numbers.apublish(number, id="mine") == "mine"
        assert await numbers.apublish_many([number + 1]) == 1

    run = pipeline(app)
    asyncio.run(publish(1))
    asyncio.run(publish(3))
    assert run.received(numbers) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"at": datetime(2030, 1, 1)}, "no time zone"),
        ({"at": 1, "delay": 1}, "not both"),
        ({"delay": -1}, "is not a time"),
        ({"dealy": 1}, "is not one of"),
        ({"id": "a\nb"}, "printable"),
    ],
)
def test_a_wrong_option_is_refused(numbers, options, said):
    with pytest.raises(MessageError, match=said):
        numbers.publish(1, **options)


def test_a_body_past_the_limit_is_refused(app, monkeypatch):
    monkeypatch.setattr("fanline.topic.LARGEST_BODY", 10)
    with pytest.raises(MessageError, match="the limit is 10"):
        app.topic("texts", str).publish("x" * 10)


def test_a_delay_of_any_length_runs_once_and_on_time(app, numbers, pipeline):
    seen = []
    app.worker(numbers, name="take")(lambda number: seen.append((number, clock.now() - start)))
    run = pipeline(app)
    start = run.now
    numbers.publish(1, delay="400d")
    numbers.publish(2, at=datetime.fromtimestamp(start + 3600, UTC))
    numbers.publish(3, at=start - 5)
    run.advance("800d")
    assert seen == [(3, 0), (2, 3600), (1, 400 * 86400)]


def test_expiry_counts_from_when_a_message_is_due_and_ends_its_retries(app, pipeline):
    numbers, seen = app.topic("numbers", int, expires="1m"), []

    @app.worker(numbers, attempts=None)
    def take(number):
        seen.append(clock.now() - start)
        raise Retry(after="25s")

    run = pipeline(app)
    start = run.now
    with app.burst("b"):
        numbers.publish(1, delay="1h")
    [report] = run.advance("2h").report()
    assert seen == [3600, 3625, 3650]
    assert (report.messages, report.expired) == (1, 1) and not run.dead()


def test_an_ordered_topic_takes_no_delay_and_no_missing_key(app):
    events = app.topic("events", order_by="key")
    with pytest.raises(MessageError, match="cannot be delayed"):
        events.publish({"key": 1}, delay=1)
    with pytest.raises(MessageError, match='cannot get "key"'):
        events.publish({})


@pytest.mark.parametrize(
    ("good", "said"),
    [
        (0, "some of the first 10 may have been published"),
        (1000, "the first 1,000 were published, and some of the next 10 may have been"),
    ],
)
def test_a_store_with_no_transactions_says_which_messages_are_in_doubt(app, numbers, monkeypatch, good, said):
    def failing():
        yield from range(good)
        monkeypatch.setattr(SqlitePublisher, "steps", Mock(side_effect=StoreError("it is down")))
        yield from range(10)

    app.worker(numbers, name="work")(lambda number: None)
    monkeypatch.setattr(Publisher, "is_atomic", False)
    with pytest.raises(StoreError) as raised:
        numbers.publish_many(failing())
    assert str(raised.value) == f"it is down ({said})"
