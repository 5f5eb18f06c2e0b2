import asyncio

from fanline import Retry, current
from fanline.backends.envelope import by_time


def test_a_repeated_id_runs_once_until_it_is_forgotten(app, pipeline):
    numbers, seen = app.topic("numbers", int), []

    @app.worker(numbers, idempotent=True, remember="1h")
    async def take(number):
        await asyncio.sleep(0)
        seen.append(number)

    run = pipeline(app)
    numbers.publish_many([numbers.message(number, id="same") for number in (1, 2)])
    run.advance("59m")
    numbers.publish(3, id="same")
    run.advance("2m")
    numbers.publish(4, id="same")
    run.run()
    assert seen == [1, 4]


def test_a_key_is_done_only_once_its_handler_succeeds(app, pipeline):
    orders, seen = app.topic("orders"), []

    @app.worker(orders, idempotent="order")
    def take(order):
        if current().attempt == 1:
            raise Retry
        seen.append(order["order"])

    run = pipeline(app)
    orders.publish_many([{"order": key} for key in ("a", "b", "a", None)])
    [dead] = run.run().dead()
    assert sorted(seen) == ["a", "b"]
    assert dead.reason == "its idempotency key is None"


def test_a_crash_leaves_no_claim_that_blocks_the_retry(project):
    project.env["FANLINE_LEASE"] = "0.5s"
    project.write("""
        @app.worker(app.topic("jobs"), idempotent=True)
        def take(job):
            note("seen", current().attempt)
            if current().attempt == 1:
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.publish("jobs", [1])
    project.run("work", "app.py", "take", "--until-idle", code=-9)
    project.run("work", "app.py", "take", "--until-idle")
    assert project.notes("seen") == ["1", "2"]


def test_with_nothing_remembered_the_messages_of_one_key_only_take_turns(app, pipeline):
    jobs, events = app.topic("jobs"), []

    @app.worker(jobs, idempotent="key", remember=0)
    async def take(job):
        events.append("start")
        await asyncio.sleep(0)
        events.append("end")

    run = pipeline(app)
    jobs.publish_many([{"key": "k"}] * 3)
    run.run()
    assert events == ["start", "end"] * 3


def test_the_same_id_on_two_topics_is_two_messages(app, pipeline):
    placed, cancelled, out, seen = app.topic("placed"), app.topic("cancelled"), app.topic("out"), []
    app.worker(placed, cancelled, to=out, name="take", idempotent=True)(lambda order: current().topic)
    app.worker(out, name="keep", idempotent=True)(seen.append)
    run = pipeline(app)
    for topic in (placed, cancelled) * 2:
        topic.publish(1, id="order-1")
    run.run()
    assert sorted(seen) == sorted(run.received(out)) == ["cancelled", "placed"]


def test_no_id_passes_for_a_probe(app, pipeline):
    app.worker(jobs := app.topic("jobs"), name="take")((seen := []).append)
    run = pipeline(app)
    jobs.publish(1, id="fanline-probe:1")
    run.run()
    assert seen == [1]


def test_a_given_id_that_fanline_made_is_a_repeat_and_its_record_lies_by_its_neighbours(app, pipeline):
    numbers, seen = app.topic("numbers", int), []
    app.worker(numbers, idempotent=True, name="take")(seen.append)
    run, ids = pipeline(app), [numbers.publish(number) for number in range(3)]
    run.run()
    numbers.publish(3, id=ids[0])
    run.run()
    assert sorted(seen) == [0, 1, 2] and len({id[:8] for id in ids}) == 3
    keys = [(f"claim/take/{by_time(id)}", "claim") for id in ids]
    assert all(app.client.call(lambda store: store.table.get(keys)))
    assert [by_time(id)[:11] for id in ids] == sorted(by_time(id)[:11] for id in ids)
