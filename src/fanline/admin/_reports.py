"""Bursts against their deadlines, with each message counted once."""

import math
from bisect import bisect_left
from itertools import accumulate

from msgspec import Struct

from fanline._runtime import backlog
from fanline._runtime.bursts.reader import BurstReader
from fanline._runtime.bursts.verdict import Standing, whole_messages
from fanline._runtime.store import Store
from fanline.admin._bursts import Reading, in_ledger
from fanline.admin._paging import first_page
from fanline.backends.envelope import Burst
from fanline.extensions import Cause


class Report(Struct):
    """How one burst went at one worker.

    `done`, `dead`, `expired` and `pending` add up to `messages`, and count what has reached the worker. The verdict
    is about the whole burst, so it also counts what died or still waits at earlier workers.
    """

    burst: str | None
    """The burst's name, or None for an hour of the messages that are outside any burst."""
    started: float
    """When the burst started, in epoch seconds."""
    worker: str
    """The worker's name. A join has a second report, as "NAME (members)", for taking in its members."""
    messages: int
    """How many messages have reached the worker. Each counts once, however often it was tried."""
    done: int
    """How many succeeded."""
    dead: int
    """How many are dead letters."""
    expired: int
    """How many were dropped because they had expired."""
    pending: int
    """How many are waiting, running or being retried."""
    deadline: str | None
    """The worker's deadline, such as "90% in 2m", or None."""
    within_deadline: int | None
    """How many were done in time. A join's key that timed out is not among them."""
    verdict: str | None
    """`met`, `missed`, or `open` while either is possible. None without a deadline."""
    p50_ms: int | None
    """The milliseconds from the burst's start by which half of `done` had succeeded. None if none has."""
    p90_ms: int | None
    """The same for 90% of them."""
    p99_ms: int | None
    """The same for 99% of them."""
    duration_ms: int | None
    """The same for all of them."""
    lost_upstream: int
    """About how many more messages would have come, but for what died, expired or timed out at earlier workers."""
    pending_upstream: int
    """About how many more will come from what still waits at earlier workers."""
    on_time_share: float | None
    """The share of the whole burst that was on time, from 0 to 1. The verdict compares it with the deadline's."""
    at_risk: bool = False
    """Whether the verdict is `open`, but at the present rate will be `missed`."""
    causes: list[Cause] = []
    """Why it is missed or at risk, at this worker or an earlier one. The greatest cause comes first."""


async def read(store: Store, last: int, name: str | None) -> list[Report]:
    listed = in_ledger(store, "", name or "")
    page = await first_page((each async for each in listed if name in (None, each[1].name)), last)
    notices = [each for each in await backlog.notices(store) if isinstance(each, backlog.Announcement)]
    found = []
    for burst in [Burst(each.name, each.started) for each in reversed(page.items)]:
        reading = await Reading.of(store, burst, BurstReader(store, burst), notices)
        forecasts = {stage.name: stage.forecast for stage in reading.summary.stages}
        for stage, standing in reading.standings.items():
            found.append(report := _report(burst, stage, standing))
            report.at_risk = forecasts[stage].verdict == "at risk"
            report.causes = await reading.causes(forecasts[stage], stage)
    return found


def _report(burst: Burst, stage: str, standing: Standing) -> Report:
    counts = standing.counts
    times = sorted(counts.latencies)
    done_by = list(accumulate(counts.latencies[time] for time in times))
    p50, p90, p99, last = (
        max(times[bisect_left(done_by, math.ceil(counts.done * share))], 0) if times else None
        for share in (0.5, 0.9, 0.99, 1)
    )
    return Report(
        burst=burst.name or None,
        started=burst.started,
        worker=stage,
        messages=counts.messages,
        done=counts.done,
        dead=counts.dead,
        expired=counts.expired,
        pending=counts.pending,
        deadline=str(standing.deadline) if standing.deadline else None,
        within_deadline=standing.on_time,
        verdict=standing.verdict,
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        duration_ms=last,
        lost_upstream=whole_messages(standing.shortfall.lost),
        pending_upstream=whole_messages(standing.shortfall.waiting),
        on_time_share=standing.share,
    )
