import asyncio
import os
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from fanline import App, MessageError, NoSubscriber, StoreError
from fanline.admin import Admin
from fanline.backends.sqlite import database, publisher
from fanline.backends.sqlite.connection import Connection


@pytest.fixture
def seen():
    return []


@pytest.fixture
def jobs(app, seen):
    app.worker(jobs := app.topic("jobs"), name="take")(seen.append)
    return jobs


@pytest.fixture
def writes(monkeypatch):
    """The thread and the size of each insert."""
    found, insert = [], publisher.insert

    def record(queue, envelopes):
        found.append((threading.current_thread(), len(envelopes)))
        return insert(queue, envelopes)

    monkeypatch.setattr(publisher, "insert", record)
    return found


def test_a_lone_caller_writes_from_its_own_thread(app, jobs, seen, writes):
    jobs.publish(1)
    assert writes == [(threading.current_thread(), 1)]
    app.run_until_idle()
    assert seen == [1]


@pytest.mark.parametrize("order_by", [None, "n"])
def test_a_running_publisher_follows_another_programs_changes_to_the_subscriptions(app, seen, order_by):
    jobs, other = app.topic("jobs", order_by=order_by), App(app.name, url=app.client.address())
    theirs = other.topic("jobs", order_by=order_by)

    def declare(name, **options):
        other.worker(theirs, name=name, **options)(lambda job: seen.append((name, job["n"])))
        other.client.call(lambda store: store.subscribe())

    declare("odd", where={"n": [1, 3]})
    jobs.publish({"n": 1})
    declare("all")
    jobs.publish({"n": 2})  # No queue that it knows of wants this one.
    declare("late")
    with app.burst("rerouted"):
        jobs.publish({"n": 3})
    other.run_until_idle()
    assert sorted(seen) == [("all", 2), ("all", 3), ("late", 3), ("odd", 1), ("odd", 3)]
    assert [(each.messages, each.done) for each in Admin(other).reports(burst="rerouted")] == [(1, 1)] * 3
    for name in other.workers:
        other.client.call(lambda store, name=name: store.broker.retire(name))
    with pytest.raises(NoSubscriber):
        jobs.publish({"n": 1})
    other.close()


def test_an_async_caller_leaves_its_loop_free_and_cannot_have_its_threads_taken(app, jobs, seen, writes):
    async def main():
        asyncio.get_running_loop().set_default_executor(taken := ThreadPoolExecutor(1))
        taken.shutdown()
        await jobs.apublish(1)
        await jobs.apublish_many([2, 3])

    asyncio.run(main())
    assert len(writes) == 2 and threading.current_thread() not in [thread for thread, _ in writes]
    app.run_until_idle()
    assert seen == [1, 2, 3]


def test_many_threads_lose_nothing(app, jobs, seen):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(jobs.publish, range(400)))
    app.run_until_idle()
    assert sorted(seen) == list(range(400))


def test_concurrent_calls_travel_together_and_outlast_one_that_is_cancelled(app, jobs, seen, writes):
    async def main():
        first, *rest = [asyncio.create_task(jobs.apublish(n)) for n in range(50)]
        await asyncio.sleep(0)
        first.cancel()
        await asyncio.gather(*rest)

    asyncio.run(main())
    assert [size for _, size in writes] == [50]
    app.run_until_idle()
    assert seen == list(range(50))


def test_each_caller_hears_of_a_failure_and_the_next_starts_afresh(app, jobs, seen, monkeypatch):
    def fail(*_):
        raise StoreError("no room")

    async def main():
        with monkeypatch.context() as patch:
            patch.setattr(publisher, "insert", fail)
            outcomes = await asyncio.gather(jobs.apublish(1), jobs.apublish(2), return_exceptions=True)
        await jobs.apublish(3)
        return [str(outcome) for outcome in outcomes]

    assert asyncio.run(main()) == ["no room", "no room"]
    app.run_until_idle()
    assert seen == [3]


def test_a_signal_handler_can_publish_in_the_middle_of_a_publish(project, app, jobs, seen):
    project.write("""
        import signal
        from fanline.backends.sqlite.connection import Connection
        app.worker(jobs := app.topic("jobs"), name="take")(print)
        stage = Connection.stage

        def interrupted(*arguments):
            Connection.stage = stage
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGTERM, lambda *_: (jobs.publish("stopping"), os._exit(0)))
        jobs.publish("first")
        Connection.stage = interrupted
        jobs.publish("never acknowledged")
    """)
    project.python("app.py")
    app.run_until_idle()
    assert seen == ["first", "stopping"]


@pytest.mark.parametrize(
    "call",
    [
        lambda app, jobs: jobs.publish(2),
        lambda app, jobs: jobs.publish_many([2]),
        lambda app, jobs: app.wait(jobs.apublish(2)),
    ],
    ids=["publish", "publish_many", "wait"],
)
def test_a_publish_that_a_signal_handler_interrupts_holds_no_lock_and_carries_on(
    app, jobs, seen, monkeypatch, call
):
    stage, handlers = Connection.stage, [lambda: (app.close(), call(app, jobs))]

    def interrupted(*arguments):
        staged = stage(*arguments)
        if handlers:
            handlers.pop(0)()  # Python runs a signal handler just so: in this thread, between two steps.
        return staged

    app.client.call(lambda store: store.subscribe())
    monkeypatch.setattr(database, "PATIENCE", 1)
    monkeypatch.setattr(Connection, "stage", interrupted)
    jobs.publish(1)
    app.run_until_idle()
    assert seen == [2, 1]


def test_every_way_in_leads_to_one_store_until_the_app_is_closed(seen, tmp_path, monkeypatch):
    app = App("unplaced")
    app.worker(jobs := app.topic("jobs"), name="take")(seen.append)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FANLINE_URL", "first")
    jobs.publish(1)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    jobs.publish_many([2])
    monkeypatch.setenv("FANLINE_URL", "second")
    app.run_until_idle()
    assert seen == [1, 2]
    assert not Path("first").exists()
    app.close()
    jobs.publish(3)
    assert Path("second").exists()


def test_a_key_that_cannot_be_stored_fails_only_its_own_call(app, seen):
    files = app.topic("files", order_by=lambda name: os.fsdecode(bytes.fromhex(name)))
    app.worker(files, name="take")(seen.append)

    async def main():
        return await asyncio.gather(files.apublish("61"), files.apublish("ff"), return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(main())] == [str, MessageError]
    app.run_until_idle()
    assert seen == ["61"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
def test_a_loop_that_starts_tasks_eagerly_can_publish(app, jobs, seen):
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        await asyncio.gather(jobs.apublish(1), jobs.apublish(2))

    asyncio.run(main())
    app.run_until_idle()
    assert seen == [1, 2]


def test_callers_that_share_a_failure_each_hear_only_their_own_count(jobs, monkeypatch):
    def filling(count):
        yield from range(count)
        patch.setattr(publisher.SqlitePublisher, "steps", Mock(side_effect=full))
        yield count

    full = StoreError("no room")
    for count in (1000, 2000):
        with monkeypatch.context() as patch, pytest.raises(StoreError) as raised:
            jobs.publish_many(filling(count))
        assert str(raised.value) == f"no room (the first {count:,} were published)"


@pytest.mark.parametrize("ending", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_stream_says_how_far_it_got(app, jobs, seen, ending):
    def interrupted():
        yield from range(1500)
        raise ending

    with pytest.raises(ending, match="the first 1,500 were published"):
        jobs.publish_many(interrupted())
    app.run_until_idle()
    assert seen == list(range(1500))


def test_overlapping_async_calls_to_an_ordered_topic_are_stored_as_they_were_made(app, seen, monkeypatch):
    app.worker(steps := app.topic("steps", order_by=lambda step: "one"), name="take")(seen.append)
    insert, is_overtaken = publisher.insert, threading.Event()

    def dawdle(queue, envelopes):
        if envelopes[0].body == b"0":
            is_overtaken.wait(0.3)
        return insert(queue, envelopes)

    async def main():
        calls = []
        for n in range(20):
            calls.append(asyncio.create_task(steps.apublish(n)))
            await asyncio.sleep(0)
        calls[-1].add_done_callback(lambda _: is_overtaken.set())
        await asyncio.gather(*calls)

    monkeypatch.setattr(publisher, "insert", dawdle)
    asyncio.run(main())
    app.run_until_idle()
    assert seen == list(range(20))


def test_a_running_publisher_follows_a_store_that_is_restored_and_then_changed(app, seen):
    jobs, url = app.topic("jobs"), app.client.address()

    def run_worker(name):
        with closing(App(app.name, url=url)) as other:
            other.worker(other.topic("jobs"), name=name)(lambda job: seen.append((name, job)))
            other.run_until_idle()

    run_worker("first")
    with (
        closing(sqlite3.connect(Path(url, f"{app.name}.db"))) as live,
        closing(sqlite3.connect(":memory:")) as backup,
    ):
        live.backup(backup)
        run_worker("undone")
        jobs.publish(1)
        backup.backup(live)
    run_worker("new")
    jobs.publish(2)
    run_worker("new")
    assert seen == [("new", 2)]
