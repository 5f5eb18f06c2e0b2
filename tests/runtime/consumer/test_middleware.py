import asyncio
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import pytest

from fanline import ConfigError, Reject, current
from fanline._runtime.stages import on_dead

tenant = ContextVar("tenant", default=None)


def handlers(body):
    """Each kind of handler, with its options."""

    def plain(number):
        return body(number)

    def generator(number):
        yield body(number)

    async def coroutine(number):
        await asyncio.sleep(0)
        return body(number)

    async def async_generator(number):
        yield body(number)

    return {
        "sync": (plain, {}),
        "generator": (generator, {}),
        "async": (coroutine, {}),
        "async generator": (async_generator, {}),
        "batch": (lambda batch: [body(number) for number in batch], {"batch": 5}),
    }


@pytest.fixture(params=list(handlers(None)))
def start(request, app, pipeline):
    """Run a body on the number 1 as each kind of handler. Return the outputs and the dead letters' reasons."""

    def start(body, values=(1,), **options):
        numbers, out = app.topic("numbers", int), app.topic("out", int)
        handler, its_options = handlers(body)[request.param]
        app.worker(numbers, name="take", to=out, **{"attempts": 1} | its_options | options)(handler)
        run = pipeline(app)
        numbers.publish_many(values)
        return run.run().received(out), [dead.reason for dead in run.dead()]

    return start


def test_the_first_is_outermost_and_all_share_the_handlers_thread_and_context(app, start):
    events, threads = [], set()

    def note(event):
        events.append(event)
        threads.add(threading.get_ident())

    @app.around
    def outer(message):
        note(("outer", message == current(), message.attempt))
        token = tenant.set("a")
        yield
        tenant.reset(token)
        note("outer ends")

    @app.around
    async def inner(message):
        await asyncio.sleep(0.001)
        note(("inner", tenant.get()))
        token = tenant.set("b")
        yield
        tenant.reset(token)
        note("inner ends")

    assert start(lambda number: note(("handler", tenant.get())) or number) == ([1], [])
    assert events == [("outer", True, 1), ("inner", "a"), ("handler", "b"), "inner ends", "outer ends"]
    assert len(threads) == 1


def test_middleware_that_swallows_an_error_cannot_make_it_a_success(app, start):
    seen = []

    @app.around
    def outer(message):
        try:
            yield
        except ZeroDivisionError:
            seen.append("outer")

    @app.around
    async def inner(message):
        try:
            yield
        except ZeroDivisionError:
            seen.append("inner")

    assert start(lambda number: number / 0) == (
        [],
        ["ZeroDivisionError: division by zero"],
    )
    assert seen == ["inner", "outer"]


def test_middleware_can_put_another_error_in_the_handlers_place(app, start):
    @app.around
    def classify(message):
        try:
            yield
        except ZeroDivisionError as error:
            raise Reject("no sense in retrying") from error

    assert start(lambda number: number / 0, attempts=5) == ([], ["no sense in retrying"])


@pytest.mark.parametrize("when", ["before", "after", "never yields"])
def test_its_own_failure_fails_the_attempt_and_no_output_escapes(app, start, when):
    @app.around
    def broken(message):
        if when == "after":
            yield
        if when != "never yields":
            raise OSError("cannot commit")

    reason = "RuntimeError: generator didn't yield" if when == "never yields" else "OSError: cannot commit"
    assert start(lambda number: number) == ([], [reason])


def test_no_message_sees_the_context_of_another(app, start):
    def body(number):
        before = tenant.get()
        tenant.set(current().id)
        return int(before not in (None, current().id))

    assert start(body, range(30), concurrency=2) == ([0] * 30, [])


def test_what_cannot_be_middleware_is_refused(app):
    def two(message, other):
        yield

    with pytest.raises(ConfigError, match="one `yield`"):
        app.around(lambda message: None)
    with pytest.raises(ConfigError, match="one argument"):
        app.around(two)


def test_on_dead_hears_of_each_letter_once_it_is_durable_and_its_errors_harm_nothing(app, start, caplog):
    heard = []

    @app.on_dead
    def broken(letter):
        raise OSError("the pager is down")

    @app.on_dead
    async def page(letter):
        stored = await app.client.acall(lambda store: store.broker.depth())
        heard.append((letter.worker, letter.message, letter.attempts, letter.reason, stored["take"].dead))

    def body(number):
        raise ValueError("no")

    assert start(body, attempts=2) == ([], ["ValueError: no"])
    assert heard == [("take", 1, 2, "ValueError: no", 1)]
    assert "the pager is down" in caplog.text


@pytest.mark.timeout(20)
@pytest.mark.parametrize("error", [GeneratorExit, KeyboardInterrupt, asyncio.CancelledError])
def test_whatever_a_handler_raises_ends_only_its_attempt(start, error):
    def body(number):
        if number == 1:
            raise error
        return number

    outputs, [reason] = start(body, [1], attempts=2)
    assert outputs == [] and reason.endswith(error.__name__)


def test_middleware_may_already_be_a_context_manager(app, start):
    events = []

    @app.around
    @contextmanager
    def outer(message):
        yield
        events.append("outer")

    @app.around
    @asynccontextmanager
    async def inner(message):
        yield
        events.append("inner")

    assert start(lambda number: number) == ([1], [])
    assert events == ["inner", "outer"]


def test_running_until_idle_includes_what_on_dead_publishes(app):
    jobs, pages, paged = app.topic("jobs", int), app.topic("pages", int), []
    app.worker(jobs, name="take", attempts=1)(lambda job: job // 0)
    app.worker(pages, name="page")(paged.append)

    @app.on_dead
    async def slow(letter):
        await asyncio.sleep(0.3)
        await pages.apublish(letter.message)

    jobs.publish(7)
    app.run_until_idle()
    assert paged == [7]


def test_an_on_dead_hook_that_is_cancelled_silences_no_other(app, start):
    heard = []

    @app.on_dead
    async def cancelled(letter):
        (task := asyncio.create_task(asyncio.sleep(1))).cancel()
        await task

    app.on_dead(lambda letter: heard.append(letter.message))
    start(lambda number: number / 0, [1, 2])
    assert sorted(heard) == [1, 2]


def test_a_timeout_that_falls_in_async_middleware_ends_the_call_and_unwinds_the_rest(app, start, caplog):
    unwound = []

    @app.around
    def outer(message):
        try:
            yield
        finally:
            unwound.append(message.attempt)

    @app.around
    async def slow(message):
        await asyncio.sleep(0.3)
        yield

    reason = "TimeoutError: the handler was still running after 50ms"
    assert start(lambda number: number, timeout="50ms") == ([], [reason])
    assert unwound == [1] and "cannot be interrupted" not in caplog.text


def test_an_on_dead_hook_that_hangs_is_given_up(app, start, monkeypatch, caplog):
    monkeypatch.setattr(on_dead, "LONGEST_CALL", 0.3)
    heard = []
    app.on_dead(lambda letter: asyncio.sleep(600))
    app.on_dead(lambda letter: heard.append(letter.message))
    start(lambda number: number / 0)
    assert heard == [1] and "took too long" in caplog.text


@pytest.mark.parametrize("is_async", [False, True])
def test_middleware_sees_a_timeout_as_one_and_every_value_of_a_batch(app, pipeline, is_async):
    numbers, seen = app.topic("numbers", int), []

    @app.around
    def report(message):
        try:
            yield
        except Exception as error:
            seen.append((type(error), [each.value for each in message.batch]))

    def blocks(batch):
        while True:
            time.sleep(0.01)

    async def sleeps(batch):
        await asyncio.sleep(30)

    app.worker(numbers, batch=2, timeout="50ms", retry_on=OSError, attempts=1)(sleeps if is_async else blocks)
    run = pipeline(app)
    numbers.publish_many([1, 2])
    assert len(run.run().dead()) == 2 and seen == [(TimeoutError, [1, 2])]
