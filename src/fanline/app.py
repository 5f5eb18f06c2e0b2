"""An app: its topics, workers and joins. Declaring them does no I/O."""

import inspect
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

from fanline import clock
from fanline._codec.codec import Codec
from fanline._codec.keys import Selector
from fanline._runtime.client import Client
from fanline._runtime.dead_message import DeadMessage
from fanline._runtime.hooks import Hook
from fanline._runtime.jobs import Job
from fanline._runtime.publisher import Publisher
from fanline._util import portal
from fanline._util.recurrence import Recurrence
from fanline.backends.aws.layout import Existing
from fanline.backends.envelope import END_OF_TIME, LONGEST_BURST_NAME, Burst
from fanline.context import Current, declared_burst
from fanline.durations import Duration, seconds
from fanline.errors import ConfigError, UsageError
from fanline.extensions import Extensions
from fanline.settings import suggestion
from fanline.table import Table
from fanline.topic import Topic, TopicOptions, check_field
from fanline.worker import (
    Expected,
    JoinOptions,
    ScheduleOptions,
    Worker,
    WorkerOptions,
    check_name,
    declare,
)

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Callable[[Current], Any])
D = TypeVar("D", bound=Callable[[DeadMessage], Any])


class App:
    """An application: its topics, the workers that subscribe to them, and the store that holds their queues.

    Declaring an app, a topic or a worker does no I/O, and raises `ConfigError` for a wrong name or option.

    ```python
    from fanline import App

    app = App("words")
    texts = app.topic("texts", str)
    counts = app.topic("counts", int)
    ```

    Args:
        name: Up to 60 ASCII letters, digits, `_` and `-`, as for topics, workers and tables. Processes share a
            store if their apps have the same name and URL.
        url: Where the store is: a folder, `postgresql://...` or `aws://PREFIX`. By default, the `url` setting.
    """

    def __init__(self, name: str, *, url: str | None = None) -> None:
        self.name = check_name("app", name)
        """The name that the app was given."""
        self.topics: dict[str, Topic[Any]] = {}
        """The topics declared so far, by name."""
        self.workers: dict[str, Worker] = {}
        self.existing: dict[str, str] = {}
        """The topics that were made elsewhere, by name, with their addresses."""
        self.extensions = Extensions()
        """Where the app adds its own HTTP services, dashboard pages and burst figures."""
        self.client = Client(name, self.workers, self.existing, url)
        self._publisher = Publisher(self.client)

    def __repr__(self) -> str:
        return f"App({self.name!r})"

    @overload
    def topic(self, name: str, kind: type[T], **options: Unpack[TopicOptions]) -> Topic[T]: ...

    @overload
    def topic(self, name: str, kind: Any = ..., **options: Unpack[TopicOptions]) -> Topic[Any]: ...

    def topic(self, name: str, kind: Any = Any, **options: Unpack[TopicOptions]) -> Topic[Any]:
        """Declare a topic, to which you publish and workers subscribe.

        Args:
            name: The topic's name, which is unique in the app.
            kind: The type of its messages: a dataclass, a msgspec struct, a Pydantic model, a tagged union of
                those, or a JSON type such as `str` or `list[int]`. By default, any JSON value.
            **options: See `TopicOptions`.
        """
        if check_name("topic", name) in self.topics:
            raise ConfigError(f'topic "{name}" is declared twice')
        order_by, expires = options.get("order_by"), options.get("expires")
        try:
            for unknown in options.keys() - (known := TopicOptions.__annotations__).keys():
                raise ValueError(f'"{unknown}" is not an option{suggestion(unknown, known)}')
            life = None if expires is None else seconds(expires)
            may_drop, priorities = bool(options.get("may_drop")), bool(options.get("priorities"))
            if priorities and (order_by or options.get("existing")):
                raise ValueError("priorities cannot go with order_by or existing")
            topic: Topic[Any] = Topic(
                self._publisher, name, Codec(kind), order_by, life, may_drop, priorities
            )
            check_field(topic, "order_by", order_by)
            if (existing := options.get("existing")) is not None:
                self._adopt(topic, existing)
        except (TypeError, ValueError, NameError) as error:
            raise ConfigError(f'topic "{name}": {error}') from None
        self.topics[name] = topic
        return topic

    def worker(self, *topics: Topic[Any], **options: Unpack[WorkerOptions]) -> Callable[[F], F]:
        """Decorate a function to make it a worker's handler. The worker has its own queue, subscribed to `topics`.

        The handler is sync or async, and takes one message. What it returns or yields is published to the topic in
        `to=` before its message is acknowledged. If it raises, the message is retried. It can see a message twice
        after a crash, so make its effects safe to repeat. You can still call it as an ordinary function.

        ```python
        @app.worker(texts, to=counts, deadline="90% in 2m", attempts=3)
        def count(text: str) -> int:
            return len(text.split())
        ```

        Args:
            *topics: One or more topics of this app. Either all are ordered, or none is.
            **options: See `WorkerOptions`.
        """
        if topics and callable(topics[0]):
            raise ConfigError("@app.worker needs a topic: write @app.worker(topic)")
        return lambda handler: self._add(handler, declare(handler, topics, options))

    def join(
        self,
        *topics: Topic[Any],
        key: Selector,
        expect: Expected | Callable[[Any], Expected],
        member: Selector | None = None,
        **options: Unpack[JoinOptions],
    ) -> Callable[[F], F]:
        """Decorate a function to call it once for each key, when all the messages of that key have arrived.

        Those messages are the key's members. The function gets them as a list, in order of their names. Repeats and
        the order of arrival change nothing. A key has at most 1,000,000 members.

        ```python
        copies = app.topic("copies", dict[str, str])


        @app.join(copies, key="file", member="site", expect={"paris", "oslo"})
        def replicated(members: list[dict[str, str]]) -> None:
            print(members[0]["file"], "is at both sites")
        ```

        Args:
            *topics: The topics that bring the members.
            key: A field's name or a function, which says what a message belongs to.
            expect: The members' names, or their count, or a function that gives either from a key's first message.
            member: A field's name or a function, which names a member. By default its name is the message's id.
            **options: See `JoinOptions`.
        """
        return lambda handler: self._add(handler, declare(handler, topics, options, (key, member, expect)))

    def schedule(
        self,
        cron: str | None = None,
        *,
        every: Duration | None = None,
        tz: str | ZoneInfo | None = None,
        **options: Unpack[ScheduleOptions],
    ) -> Callable[[F], F]:
        """Decorate a function to call it on a schedule. It takes one argument: the time for which the call was due.

        A schedule is a worker, whose topic has the same name. Each tick is a burst, so it has a report.

        ```python
        @app.schedule("0 3 * * *", tz="Europe/London")
        def nightly(at) -> None:
            texts.publish(f"the digest for {at:%A}")
        ```

        Args:
            cron: A cron expression. Give either this or `every`.
            every: The time between ticks, such as `"5m"`.
            tz: The time zone of the cron expression. By default UTC.
            **options: See `ScheduleOptions`.
        """

        def add(handler: F) -> F:
            name = check_name("schedule", options.get("name", getattr(handler, "__name__", None)))
            try:
                recurrence = Recurrence.parse(cron, every, tz)
            except ValueError as error:
                raise ConfigError(f'schedule "{name}": {error}') from None
            if name in self.topics:
                raise ConfigError(f'schedule "{name}" has the name of a topic: rename one, or give it name=')
            return self._add(
                handler, declare(handler, [self.topic(name, datetime)], options, schedule=recurrence)
            )

        if callable(cron):
            raise ConfigError('@app.schedule needs its times: write @app.schedule("0 3 * * *")')
        return add

    def job(self, worker: str | Callable[..., Any], id: str) -> Job:
        """Return a handle on one message at one worker, with which to follow it, wait for its result or cancel it.

        Args:
            worker: The handler, or the worker's name. The worker must have `result=`, or this raises `ConfigError`.
            id: The message's id, which `publish` returned.
        """
        if callable(worker):
            names = [name for name, each in self.workers.items() if each.handler is worker]
            worker = names[0] if len(names) == 1 else getattr(worker, "__name__", repr(worker))
        if not (found := self.find_worker(worker)).result:
            raise ConfigError(f'worker "{worker}" keeps no results: give it result=, such as result="1d"')
        if not isinstance(id, str) or not id:
            raise ConfigError(f"a job's id is the text that `publish` returned, and {id!r} is not")
        return Job(self.client, worker, id, found.result)

    def on_startup(self, *workers: str) -> Callable[[F], F]:
        """Decorate a function, sync or async, to run it in each instance before that takes its first message.

        Open shared clients here. Name the workers whose instances need it, or write `@app.on_startup()` for all.
        """
        return _hook(self.client.hooks.startup, workers)

    def on_shutdown(self, *workers: str) -> Callable[[F], F]:
        """Like `on_startup`, but the function runs after the instance's last message. It never runs on Lambda."""
        return _hook(self.client.hooks.shutdown, workers)

    def around(self, function: M) -> M:
        """Decorate a generator, sync or async, to make it middleware: every call of a handler runs at its `yield`.

        It takes the `Current` message, and runs on the handler's own thread or task. The handler's exception is
        raised at the `yield`, and the attempt fails even if the middleware swallows it. The first middleware that
        is declared is outermost.

        ```python
        @app.around
        def log(message):
            try:
                yield
            finally:
                print("ended attempt", message.attempt, "of", message.id)
        ```
        """
        inner = inspect.unwrap(function)
        if not (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
            raise ConfigError("@app.around takes a function with one `yield`, at which the handler runs")
        self.client.hooks.around.append(_taking_one(function, "around", "the message"))
        return function

    def on_dead(self, function: D) -> D:
        """Decorate a function, sync or async, to call it with a `DeadMessage` once each dead letter is stored.

        Its errors are logged, and a call that takes over a minute is given up.
        """
        self.client.hooks.on_dead.append(_taking_one(function, "on_dead", "the dead letter"))
        return function

    @contextmanager
    def burst(self, name: str, *, started: float | None = None) -> Iterator[Burst]:
        """Group what is published in a `with` block into a burst, along with everything that those messages lead
        to.

        Deadlines are measured from the burst's start. Overlapping bursts take turns at every worker, and each has
        its own report.

        ```python
        with app.burst("backfill"):
            texts.publish_many(["one two", "three"])
        ```

        Args:
            name: Up to 200 printable characters. Any other name raises `ConfigError`.
            started: When it started, in epoch seconds. By default now. To add to an earlier burst, give its name
                and its `started`.
        """
        if not isinstance(name, str) or not 0 < len(name) <= LONGEST_BURST_NAME or not name.isprintable():
            raise UsageError(f"a burst's name is 1 to {LONGEST_BURST_NAME} printable characters")
        if started is not None and not 0 <= started < END_OF_TIME:
            raise ConfigError(f"a burst's start is in epoch seconds, and {started} is not")
        self._publisher.set_clock()
        burst = Burst(name, clock.now() if started is None else float(started))
        token = declared_burst.set(burst)
        try:
            yield burst
        finally:
            declared_burst.reset(token)

    def table(self, name: str, *, exact: bool = True) -> Table:
        """Return the `Table` of this name, in which the app can keep rows of its own. It need not be created first.

        On AWS, `exact=False` halves the write units of `update` and `put_if`. After a lost reply, a write that was
        made may then count as refused, so use it only where making each change twice is harmless.
        """
        return Table(
            lambda call: self.client.acall(lambda store: call(store.exact_table if exact else store.table)),
            check_name("table", name),
        )

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine from sync code and return its result, as in `app.wait(table.get(keys))`."""
        return portal.wait(coroutine)

    def load(self) -> None:
        """Do nothing. A subclass overrides it to declare workers late. Commands and tests call it after the import."""

    def run_until_idle(self) -> None:
        """Run every worker in this process, and return when nothing is left to do.

        That is when no message is waiting, running, being retried, or due within a minute. It suits scripts. For a
        service, use `fanline run`. It raises `KeyboardInterrupt` if a signal stops it first.
        """
        from fanline._runtime.process.serve import run_workers

        self.load()
        if not run_workers(self.client, list(self.workers.values()), until_idle=True):
            raise KeyboardInterrupt

    def close(self) -> None:
        """Close the connection to the store. The next call opens another, by the settings as they are then."""
        self._publisher.close()
        self.client.close()

    def find_worker(self, name: str) -> Worker:
        """Return the worker of that name, or raise a `ConfigError` that suggests a close one."""
        if name not in self.workers:
            raise UsageError(f'{self.name} has no worker "{name}"{suggestion(name, self.workers)}')
        return self.workers[name]

    def find_topic(self, name: str) -> Topic[Any]:
        """Return the topic of that name, or raise a `ConfigError` that suggests a close one."""
        if name not in self.topics:
            raise UsageError(f'{self.name} has no topic "{name}"{suggestion(name, self.topics)}')
        return self.topics[name]

    def _adopt(self, topic: Topic[Any], existing: str) -> None:
        theirs = Existing.parse(existing)
        if theirs.name.endswith(".fifo") != bool(topic.order_by):
            raise ValueError(
                "an existing FIFO topic or queue needs order_by, and a standard one cannot have it"
            )
        if existing in self.existing.values():
            raise ValueError(f"{existing} is already another topic of this app")
        self.existing[topic.name] = existing

    def _add(self, handler: F, worker: Worker) -> F:
        if worker.name in self.workers:
            raise ConfigError(f'worker "{worker.name}" is declared twice: rename one, or give it name=')
        for topic in (*worker.topics.values(), *worker.to):
            if self.topics.get(topic.name) is not topic:
                raise ConfigError(f'worker "{worker.name}": topic "{topic.name}" belongs to another app')
        for name in worker.topics.keys() & self.existing.keys():
            rival = next((other for other in self.workers.values() if name in other.topics), None)
            if rival and Existing.parse(self.existing[name]).service == "sqs":
                raise ConfigError(
                    f'worker "{worker.name}": "{name}" is an existing queue, which "{rival.name}" already reads, '
                    "so each would get only some of its messages"
                )
        self.workers[worker.name] = worker
        for topic in worker.to:
            topic.is_output = True
        while topics := [
            t
            for w in self.workers.values()
            if w.is_timed
            for t in w.topics.values()
            if not t.leads_to_deadline
        ]:
            for topic in topics:
                topic.leads_to_deadline = True
        return handler


def _hook(hooks: list[Hook], workers: Sequence[str]) -> Callable[[F], F]:
    if not all(isinstance(name, str) for name in workers):
        raise ConfigError("a hook takes the names of workers, or none: write @app.on_startup()")

    def add(function: F) -> F:
        hooks.append(Hook(function, workers))
        return function

    return add


def _taking_one(function: F, hook: str, argument: str) -> F:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ConfigError(f"@app.{hook} takes a function of one argument, {argument}") from None
    return function
