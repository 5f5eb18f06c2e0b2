"""Each queue as it is now, and whether its worker is well."""

import asyncio
import os
import sys
import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from fanline import clock
from fanline._runtime import heartbeat
from fanline._runtime.process import start_failures
from fanline._runtime.process.start_failures import StartFailure
from fanline._runtime.stages import schedules
from fanline._runtime.store import Store
from fanline._util.recurrence import Recurrence
from fanline.admin import _joins
from fanline.admin._queues import undeclared
from fanline.app import App
from fanline.backends.ports import Depth, Subscription
from fanline.durations import spell
from fanline.scaling import records
from fanline.scaling.policy import measuring
from fanline.worker import Worker

QUICK_COUNT = 20_000
COUNTING_SHARE = 0.02
STUCK = 600.0
"""Seconds without finishing a message, for a worker that declares no timeout."""
OVERDUE = 180.0
ADDED = "added since `run` or `scale` began: restart that"
ELSEWHERE = "worked by a process with other code"


class QueueStatus(Struct, kw_only=True):
    """The state of one queue and its worker. The fields are the keys of `fanline status --json`."""

    worker: str
    """The name of the worker, and of its queue."""
    instances: int
    """How many instances are running."""
    waiting: int
    """How many messages are ready for an instance to take."""
    in_flight: int
    """How many messages instances have taken and not yet finished."""
    retrying: int
    """How many messages have failed, and are waiting for their next attempt."""
    delayed: int
    """How many messages are not due yet."""
    dead: int
    """How many dead letters it has."""
    oldest_ms: int | None
    """The milliseconds for which the oldest waiting message has been ready. None also where the store cannot tell."""
    has_worker: bool
    """Whether the loaded code declares a worker for this queue."""
    open_keys: int | None
    """For a join: how many keys are waiting for members, on AWS counted up to 1,000."""
    rate: float | None
    """Messages a second that one instance can finish, as the scaler measured it."""
    wanted: int | None
    """The instances that the scaler wants."""
    reason: str | None
    """Why it wants them."""
    throughput: float
    """The messages finished each second, over the last few seconds."""
    at_least: bool
    """True if the counts are lower bounds, because a quick status stopped counting a long queue."""
    trouble: str | None
    """Why it is unhealthy. A worker that sleeps with nothing to do is well."""
    leftover: str | None
    """What other code has left in the store: the whole queue, or a subscription."""
    fix: str | None
    """The command that removes the leftover, with APP for the app."""
    is_newer: bool = False
    """True if the loaded code does not declare it, and it has appeared since the first quick status."""
    cannot_start: bool = False
    """True if it has no instance, and its last start failed. `trouble` has the error."""
    schedule: str | None = None
    """For a schedule: its cron expression or interval."""
    last_run: float | None = None
    """For a schedule: the tick of its latest run, in epoch seconds."""
    last_outcome: str | None = None
    """For a schedule: how that run stands, as "running", "done", "retrying" or "failed"."""
    next_run: float | None = None
    """For a schedule: its next tick, in epoch seconds. It is in the past if the run is overdue."""


class QuickDepths:
    """An exact count takes longer for a longer queue. Past `QUICK_COUNT` another process counts, and none waits."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._full: dict[str, Depth] = {}
        self._counting: asyncio.Task[None] | None = None
        self._count_at = 0.0
        self.first_seen: set[str] | None = None
        """The queues of the first reading."""

    async def read(self, store: Store) -> tuple[dict[str, Depth], set[str]]:
        """And the queues that have more than it says."""
        depths = await store.broker.depth(QUICK_COUNT)
        self.first_seen = set(depths) if self.first_seen is None else self.first_seen
        capped = {n for n, d in depths.items() if max(d[:5]) >= QUICK_COUNT and store.abilities.exact_depth}
        self._full = {name: depth for name, depth in self._full.items() if name in capped}
        if capped and time.monotonic() >= self._count_at and (not self._counting or self._counting.done()):
            self._counting = asyncio.create_task(self._count())
        for name, full in self._full.items():
            pairs = zip(depths[name][:5], full[:5], strict=True)
            counts = [max(quick, slow) if quick >= QUICK_COUNT else quick for quick, slow in pairs]
            depths[name] = Depth._make([*counts, *depths[name][5:]])
        return depths, capped - self._full.keys()

    async def _count(self) -> None:
        began = time.monotonic()
        command, pipe = (
            (sys.executable, "-P", "-m", "fanline.admin._count", self._app.name),
            asyncio.subprocess.PIPE,
        )
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        output, _ = await process.communicate(os.fsencode(self._app.client.address()))
        if not process.returncode:
            self._full = msgspec.json.decode(output, type=dict[str, Depth])
        self._count_at = began + (time.monotonic() - began) / COUNTING_SHARE


async def read(store: Store, quick: QuickDepths | None) -> list[QueueStatus]:
    depths, capped = await quick.read(store) if quick else (await store.broker.depth(), set())
    everyone, known = await heartbeat.everyone(store), await records.read(store)
    failures = await start_failures.read(store)
    subscriptions = [] if store.abilities.provisioned else await store.broker.subscriptions()
    is_app_scaled = any(heartbeat.is_scaled(everyone, name) for name in store.workers)
    found = []
    # A queue whose name is in brackets is a test's.
    for name in [*store.workers, *sorted(n for n in depths.keys() - store.workers.keys() if n[0] != "(")]:
        worker, depth, record = store.workers.get(name), depths.get(name, Depth()), known.get(name)
        gauges = [each.gauge for each in everyone if each.worker == name]
        is_worked = heartbeat.is_worked(everyone, name) or depth.in_flight > 0
        decision = record if heartbeat.is_scaled(everyone, name) else None
        keys = (await _joins.count(store, name))[0] if not quick and (not worker or worker.join) else None
        is_newer = not worker and quick is not None and name not in (quick.first_seen or ())
        stale = undeclared(store, name, subscriptions)
        leftover, fix = (None, None) if is_newer else _leftover(name, worker, is_worked, stale)
        start_error = None if gauges else _start_error(failures.get(name), decision, depth)
        found.append(
            QueueStatus(
                worker=name,
                instances=len(gauges),
                waiting=depth.waiting,
                in_flight=depth.in_flight,
                retrying=depth.retrying,
                delayed=depth.delayed,
                dead=depth.dead,
                oldest_ms=max(round((clock.now() - depth.oldest) * 1000), 0) if depth.oldest else None,
                has_worker=worker is not None,
                open_keys=keys if worker else keys or None,
                rate=record.profile.rate if record else None,
                wanted=decision.wanted if decision else None,
                reason=decision.reason if decision else _unscaled(worker, is_worked, is_app_scaled),
                throughput=measuring.throughput(gauges),
                at_least=name in capped,
                trouble=_trouble(store, worker, depth, gauges, is_worked, start_error)
                if worker or is_newer
                else leftover,
                cannot_start=bool(start_error),
                leftover=leftover,
                fix=fix,
                is_newer=is_newer,
            )
        )
        if worker and worker.schedule:
            await _add_schedule(store, worker, worker.schedule, found[-1])
    return found


async def _add_schedule(store: Store, worker: Worker, recurrence: Recurrence, status: QueueStatus) -> None:
    status.schedule, now = str(recurrence), clock.now()
    # On AWS, ticks are queued ahead of their time.
    status.next_run = min(await schedules.next_tick(store, worker, recurrence), recurrence.after(now))
    if last := await schedules.last_run(store, worker.name):
        status.last_run, status.last_outcome = last.tick, last.outcome
    if status.next_run < now - OVERDUE:
        status.trouble = status.trouble or "a tick is overdue, and nothing is running it"


def stuck_for(store: Store, worker: Worker, gauges: Sequence[heartbeat.Gauge]) -> float:
    longest = max((gauge.stalled for gauge in gauges), default=0)
    allowed = (2 * worker.timeout + store.lease if worker.timeout else STUCK) + worker.window
    return longest if longest > allowed else 0


def _unscaled(worker: Worker | None, is_worked: bool, is_app_scaled: bool) -> str | None:
    if not worker:
        return ELSEWHERE if is_worked else None
    return ADDED if not is_worked and is_app_scaled else None


def _start_error(failure: StartFailure | None, decision: records.Record | None, depth: Depth) -> str | None:
    """A hook's own error is the best account. One that ends before its hooks leaves only the fleet's."""
    now = clock.now()
    if failure and failure.lasts_until(now) >= now:
        return failure.error
    return decision.reason if decision and decision.is_failing and not depth.in_flight else None


def _trouble(
    store: Store,
    worker: Worker | None,
    depth: Depth,
    gauges: Sequence[heartbeat.Gauge],
    is_worked: bool,
    start_error: str | None,
) -> str | None:
    if start_error:
        return f"it cannot start: {start_error}"
    if worker and (stuck := stuck_for(store, worker, gauges)):
        return f"an instance has finished nothing for {spell(stuck)}"
    return "messages are waiting, and nothing is running it" if depth.waiting and not is_worked else None


def _leftover(
    name: str, worker: Worker | None, is_worked: bool, stale: Sequence[Subscription]
) -> tuple[str | None, str | None]:
    if not worker and not is_worked:
        fix = f"`fanline queue APP move {name} --to WORKER`, or `drop`"
        if stale:
            return (
                "has lost its worker, and is still filling",
                f"{fix}, or `unsubscribe` to keep its messages",
            )
        return "has lost its worker", fix
    if worker and stale:
        problem = f"has subscriptions that this code does not declare: {', '.join(map(describe, stale))}"
        return problem, f"`fanline queue APP unsubscribe {name}`, once no process runs the code that does"
    return None, None


def describe(subscription: Subscription) -> str:
    where = f" where {msgspec.json.encode(subscription.where).decode()}" if subscription.where else ""
    return f'"{subscription.topic}"{where}'
