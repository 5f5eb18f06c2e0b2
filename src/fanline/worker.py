"""A worker as it was declared. Its options are checked here, and nowhere else."""

import inspect
import os
import random
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, TypeVar

from fanline import filters
from fanline._codec.codec import Codec
from fanline._codec.filter_check import check_filter
from fanline._codec.keys import Selector, as_name
from fanline._codec.returns import returned_by
from fanline._util.recurrence import Recurrence
from fanline.backends.ports import Subscription
from fanline.durations import Deadline, Duration, per_second, seconds
from fanline.errors import ConfigError
from fanline.fleets import Fleet
from fanline.settings import suggestion
from fanline.topic import Topic, check_field

V = TypeVar("V")

Expected = Collection[Any] | int
MOST_MEMBERS = 1_000_000


class Options(TypedDict, total=False):
    """The keyword arguments that workers, joins and schedules all take. All are optional."""

    name: str
    """The name of the worker and of its queue. By default the function's name."""
    to: Topic[Any] | Sequence[Topic[Any]]
    """The topic for what the handler returns or yields. With a list of them, each output is a `topic.message(...)`."""
    where: Mapping[str, Any]
    """A filter on the message's fields, such as `{"site": "warm"}`. By default the worker gets every message."""
    deadline: str
    """The share of a burst to finish, and by when, such as `"90% in 2m"`. It drives scaling and reports."""
    scale: tuple[int, int]
    """The fewest and the most instances. By default from 0 to the machine's cores, or `(0, 1)` for a schedule."""
    concurrency: int
    """The calls at once in each instance. By default 1 for a sync handler, which runs in threads, and 16 for async."""
    attempts: int | None
    """The tries before a message is a dead letter: by default 5, or None for no limit. An outage uses none."""
    backoff: Duration
    """The wait before the first retry, by default `"1s"`. It doubles each time, and jitter takes off up to half."""
    max_backoff: Duration
    """Where the doubling stops. By default `"5m"`, or `backoff` if that is longer."""
    rate: str
    """The most messages that start, across all instances, such as `"100/s"` or `"30/5m"`. By default no limit."""
    remember: Duration
    """How long idempotency keys, and a join's finished keys, are kept. By default `"7d"`.

    With 0, which a join does not take, messages with one key never run at once, but none is skipped.
    """
    retry_on: type[BaseException] | Sequence[type[BaseException]]
    """The exceptions that are worth a retry, by default all. Any other makes a dead letter at once."""
    max_messages: int
    """Replace an instance after this many messages, counted in whole batches. By default never."""
    max_memory: int | str
    """Replace an instance once it uses more than this, in bytes or such as `"500MB"`. By default never."""
    fleet: Fleet
    """What runs the worker on AWS: `Lambda(...)` or `Ecs(...)`. With none, a deployment makes only its queues."""


class ScheduleOptions(Options, total=False):
    """The keyword arguments of `App.schedule`, besides the shared `Options`."""

    timeout: Duration
    """Interrupt a call after this long, which fails the attempt. By default no limit."""
    result: Duration
    """Keep what each run returns for this long, as a job. By default nothing is kept."""
    concurrency_limit: int | None
    """The most runs at once, by default 1. To let runs overlap, give None, and enough `concurrency` or `scale`."""


class WorkerOptions(Options, total=False):
    """The keyword arguments of `App.worker`, besides the shared `Options`."""

    timeout: Duration
    """Interrupt a call after this long, which fails the attempt. By default no limit."""
    batch: int
    """Give the handler a list of up to this many. It returns None, or for each one None, an output or an exception."""
    window: Duration
    """How long a batch waits to fill. By default it does not wait. It needs `batch`."""
    idempotent: bool | Selector
    """Skip a message whose key has already succeeded. Give a field or a function, or True for the message's id."""
    result: Duration
    """Keep each message's status and return value for this long, for `App.job`. By default nothing is kept."""
    rate_by: Selector
    """A field's name or a function that gives a key. `rate` then applies to each key separately."""
    concurrency_by: Selector
    """A field's name or a function that gives a key. `concurrency_limit` then applies to each key, and defaults to
    1.
    """
    concurrency_limit: int | None
    """The most calls at once across all instances. By default no limit. It cannot go with `batch`."""


class JoinOptions(Options, total=False):
    """The keyword arguments of `App.join`, besides the shared `Options`."""

    timeout: Duration
    """How long a key waits for its members, from when the first is taken in. By default `"24h"`."""
    on_timeout: Callable[[list[Any], Any], Any]
    """A function `f(arrived, missing)`, which is called in the handler's place when a key times out.

    `missing` is the names, or a count. By default the key becomes a dead letter that says who is missing.
    """
    handler_timeout: Duration
    """Interrupt a call of the handler after this long, which fails the attempt. By default no limit."""


class Retries(NamedTuple):
    """How often a message is tried, and how long it waits in between."""

    attempts: int | None
    backoff: float
    max_backoff: float

    def is_last(self, attempt: int) -> bool:
        """Whether a message that fails this attempt has none left."""
        return self.attempts is not None and attempt >= self.attempts

    def delay(self, attempt: int) -> float:
        """The seconds to wait after this attempt."""
        ceiling = min(self.backoff * 2 ** min(attempt - 1, 40), self.max_backoff)
        return random.uniform(ceiling / 2, ceiling)


class Result(NamedTuple):
    """For how many seconds a worker keeps what it returns, and as what type."""

    keep: float
    codec: Codec[Any]
    by_topic: Mapping[str, Codec[Any]]
    """A result that is also an output has the type of the topic that it went to."""


@dataclass(frozen=True)
class Join:
    """What a join has, beyond a worker."""

    key: Selector
    member: Selector | None
    expect: Expected | Callable[[Any], Expected]
    timeout: float
    on_timeout: Callable[..., Any] | None


@dataclass(frozen=True, eq=False)
class Worker:
    """A handler, and its options as `App.worker` or `App.join` checked them."""

    name: str
    handler: Callable[..., Any]
    topics: Mapping[str, Topic[Any]]
    to: tuple[Topic[Any], ...]
    where: filters.Policy | None
    deadline: Deadline | None
    scale: tuple[int, int]
    concurrency: int
    retries: Retries
    timeout: float | None
    rate: float | None
    batch: int | None
    window: float
    idempotent: bool | Selector
    remember: float
    join: Join | None
    schedule: Recurrence | None
    result: Result | None
    retry_on: tuple[type[BaseException], ...]
    rate_by: Selector | None
    concurrency_by: Selector | None
    concurrency_limit: int | None
    max_messages: int | None
    max_memory: int | None
    fleet: Fleet | None = None
    has_scale: bool = False
    """Whether `scale` was declared, and is not just this machine's cores."""

    @property
    def is_async(self) -> bool:
        """Whether it runs on tasks, and not on threads."""
        return _is_async(self.handler)

    @property
    def is_timed(self) -> bool:
        """Whether the ledger records its messages even outside a burst: it has a deadline, or leads to one."""
        return bool(self.deadline) or any(topic.leads_to_deadline for topic in self.to)

    @property
    def subscriptions(self) -> list[Subscription]:
        """One for each of its topics."""
        return [
            Subscription(self.name, name, self.where, bool(topic.order_by), self.is_timed, topic.priorities)
            for name, topic in self.topics.items()
        ]


def subscriptions_of(workers: Mapping[str, Worker]) -> list[Subscription]:
    """Those of all the workers."""
    return [subscription for worker in list(workers.values()) for subscription in worker.subscriptions]


def is_wrapped(function: Callable[..., Any]) -> bool:
    """Whether it is a sync function that wraps an async one."""
    return _is_async(function) and not _is_async(function, unwrap=False)


def check_name(kind: str, name: object) -> str:
    """SQS allows no other characters."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,59}", name):
        raise ConfigError(f'{kind} {name!r}: a name is 1 to 60 ASCII letters, digits, "_" and "-"')
    return name


def declare(
    handler: Callable[..., Any],
    topics: Sequence[Topic[Any]],
    options: Mapping[str, Any],
    join: tuple[Selector, Selector | None, Any] | None = None,
    schedule: Recurrence | None = None,
) -> Worker:
    """`join` is its key, member and expect."""
    name = check_name("worker", options.get("name", getattr(handler, "__name__", None)))

    def option(key: str, parse: Callable[[Any], V], default: Any = None) -> Any:
        value = options.get(key, default)
        try:
            return (
                None
                if value is None and (default is None or key in ("attempts", "concurrency_limit"))
                else parse(value)
            )
        except (ValueError, TypeError) as error:
            raise ValueError(f"{key}: {error}") from None

    try:
        known = (JoinOptions if join else ScheduleOptions if schedule else WorkerOptions).__annotations__
        for unknown in options.keys() - known.keys():
            raise ValueError(f'"{unknown}" is not an option{suggestion(unknown, known)}')
        worker = Worker(
            name=name,
            handler=_taking(1, handler),
            topics={topic.name: topic for topic in _topics(topics)},
            to=option("to", _topics) or (),
            where=option("where", filters.policy),
            deadline=option("deadline", Deadline.parse),
            scale=option("scale", _scale, (0, 1 if schedule else os.cpu_count() or 1)),
            concurrency=option("concurrency", _count, 16 if _is_async(handler) else 1),
            retries=Retries(
                option("attempts", _count, 5),
                backoff := option("backoff", seconds, 1),
                option("max_backoff", seconds, max(300, backoff)),
            ),
            timeout=option("handler_timeout" if join else "timeout", _span),
            rate=option("rate", per_second),
            batch=option("batch", _count),
            window=option("window", seconds, 0),
            idempotent=bool(join or schedule) or options.get("idempotent", False),
            remember=option("remember", _span if join else seconds, "7d"),
            join=join
            and Join(*join, option("timeout", _span, "24h"), option("on_timeout", lambda f: _taking(2, f))),
            schedule=schedule,
            result=option("result", lambda keep: _result(_span(keep), handler, options)),
            retry_on=option("retry_on", _errors) or (),
            rate_by=options.get("rate_by"),
            concurrency_by=options.get("concurrency_by"),
            concurrency_limit=option(
                "concurrency_limit", _count, 1 if schedule or "concurrency_by" in options else None
            ),
            max_messages=option("max_messages", lambda count: _count(count, 10**12)),
            max_memory=option("max_memory", _size),
            fleet=option("fleet", _fleet),
            has_scale="scale" in options or bool(schedule),
        )
        _check_together(worker)
    except ValueError as error:
        raise ConfigError(
            f'{"join" if join else "schedule" if schedule else "worker"} "{name}": {error}'
        ) from None
    return worker


def expected(expect: object) -> list[str] | int:
    """A join's `expect` as sorted names, or a count."""
    if isinstance(expect, Collection) and not isinstance(expect, str | bytes):
        names = sorted(set(map(as_name, expect)))
        if 0 < len(names) <= MOST_MEMBERS:
            return names
    elif type(expect) is int and 0 < expect <= MOST_MEMBERS:
        return expect
    raise ValueError(f"expect should be a set of names, or a count, from 1 to {MOST_MEMBERS:,}")


def _check_together(worker: Worker) -> None:
    topics, join = list(worker.topics.values()), worker.join
    if len({bool(topic.order_by) for topic in topics}) > 1:
        raise ValueError("its topics should be all ordered, or none")
    if worker.window and not worker.batch:
        raise ValueError("window needs batch, the most messages in one call")
    if worker.rate_by and not worker.rate:
        raise ValueError('rate_by needs rate, which is then the rate for each key, such as "2/s"')
    if worker.concurrency_limit and worker.batch:
        raise ValueError("concurrency_by and concurrency_limit count messages, so they cannot go with batch")
    if worker.where:
        check_filter(worker.where, [topic.codec for topic in topics])
    for topic in topics:
        if not isinstance(worker.idempotent, bool):
            check_field(topic, "idempotent", worker.idempotent)
        check_field(topic, "rate_by", worker.rate_by)
        check_field(topic, "concurrency_by", worker.concurrency_by)
        if join:
            check_field(topic, "key", join.key)
            check_field(topic, "member", join.member)
    if join and not callable(join.expect) and isinstance(expected(join.expect), list) and not join.member:
        raise ValueError("expect lists names, so member should say where a message's name is")
    if join and join.on_timeout and _is_async(join.on_timeout) != worker.is_async:
        raise ValueError("on_timeout and the handler should be both async, or neither")


def _is_async(function: Callable[..., Any], unwrap: bool = True) -> bool:
    candidates = (function, inspect.unwrap(function) if unwrap else function, type(function).__call__)
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in candidates)


def _taking(arguments: int, function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(arguments))
    except TypeError:
        wanted = "one argument" if arguments == 1 else "two arguments: who arrived, and who is missing"
        raise ValueError(f"its function should take {wanted}") from None
    return function


def _topics(topics: Any) -> tuple[Topic[Any], ...]:
    listed = tuple(topics) if isinstance(topics, list | tuple) else (topics,)
    if not listed or not all(isinstance(topic, Topic) for topic in listed):
        raise ValueError("give it one or more topics, as made by app.topic")
    return listed


def _count(value: object, most: int = 10_000) -> int:
    if type(value) is not int or not 1 <= value <= most:
        raise ValueError(f"{value!r} is not a whole number from 1 to {most:,}")
    return value


def _size(value: object) -> int:
    if type(value) is int and value >= 10**6:
        return value
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mg])(i?)b?", str(value).lower()):
        return int(float(found[1]) * (1024 if found[3] else 1000) ** (2 if found[2] == "m" else 3))
    raise ValueError(f'{value!r} is not a size such as "500MB" or "2GiB"')


def _errors(value: Any) -> tuple[type[BaseException], ...]:
    listed = tuple(value) if isinstance(value, list | tuple | set) else (value,)
    if not listed or not all(isinstance(each, type) and issubclass(each, BaseException) for each in listed):
        raise ValueError("give it one or more classes of exception, such as (ConnectionError, TimeoutError)")
    return listed


def _result(keep: float, handler: Callable[..., Any], options: Mapping[str, Any]) -> Result:
    inner = inspect.unwrap(handler)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ValueError("a generator has no one result to keep")
    if to := options.get("to"):
        return Result(keep, Codec(Any), {topic.name: topic.codec for topic in _topics(to)})
    try:
        return Result(keep, Codec(returned_by(handler, is_batch=bool(options.get("batch")))), {})
    except (NameError, TypeError) as error:
        raise ValueError(
            f"the handler's return annotation gives a result's type, and cannot: {error}"
        ) from None


def _fleet(value: object) -> Fleet:
    if not isinstance(value, Fleet):
        raise ValueError(f"{value!r} is not a fleet, such as Lambda() or Ecs(cpu=2)")
    return value


def _span(value: Duration) -> float:
    if not seconds(value):
        raise ValueError("it should be more than zero")
    return seconds(value)


def _scale(value: object) -> tuple[int, int]:
    match value:
        case (int(least), int(most)) if 0 <= least <= most and 1 <= most <= 10_000:
            return least, most
    raise ValueError(f"{value!r} is not (fewest, most) instances, such as (0, 8)")
