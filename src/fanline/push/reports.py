"""An alert against its deadline, added up from its slices' records."""

import asyncio
import math
from collections.abc import Collection
from itertools import accumulate
from operator import attrgetter
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from fanline import Row, clock
from fanline.durations import Deadline
from fanline.extensions import Cause
from fanline.push import causes
from fanline.push.alerts import alert_store, slicing
from fanline.push.alerts.alert_store import Alert, Match, Text
from fanline.push.alerts.lifecycle import ChannelPlan
from fanline.push.delivery import quota, records, setbacks
from fanline.push.delivery.records import Record, Totals
from fanline.push.providers.base import Options
from fanline.push.receipts import counters
from fanline.push.receipts.counters import Received
from fanline.push.topology import alert_table as table
from fanline.push.topology import platform_of

K = TypeVar("K")
State = Literal["scheduled", "sending", "halted", "cancelled", "finished"]

OUTCOMES = ("accepted", "dead", "failed", "expired", "cancelled", "pending")
_SUMMED = ("audience", *OUTCOMES, "within_deadline", "in_doubt")
_RECEIVED = ("received", "received_within_deadline", "opened")


class Figures(Struct, kw_only=True):
    """The counts and times of an alert, or of one of its platforms."""

    audience: int
    """How many devices it is for. The next six fields add up to this."""
    accepted: int
    """The provider took the push."""
    dead: int
    """The provider said that the token is gone, so it is removed."""
    failed: int
    """The provider refused the push for good. The token is kept."""
    expired: int
    """Not reached before the alert expired."""
    cancelled: int
    """Not reached before the alert was cancelled."""
    pending: int
    """Not tried yet, or waiting for a retry."""
    live: int
    """The audience less its dead tokens: the denominator of both shares."""
    within_deadline: int
    """Accepted by the provider in time."""
    share_within_deadline: float | None
    """That as a share of `live`, from 0 to 1. The verdict goes by it."""
    received: int
    """Devices that sent a receipt."""
    received_within_deadline: int
    """Devices whose receipt came in time."""
    share_received_within_deadline: float | None
    """That as a share of `live`. None until there is a receipt, since an app may send none."""
    opened: int
    """Devices that said that it was tapped."""
    possible_repeats: int
    """The most that may have been sent twice, because they got no answer or their sender was lost."""
    may_have_got_it: int
    """Of the pending, cancelled and expired, those whose push left and got no answer."""
    p50_ms: int | None
    """The milliseconds from the start by which half of `accepted` had been accepted. None if none has."""
    p90_ms: int | None
    """The same for 90% of them."""
    p99_ms: int | None
    """The same for 99% of them."""
    duration_ms: int
    """The milliseconds from the start to the last acceptance so far."""
    reasons: dict[str, int]
    """The providers' refusals, those that were retried included."""


class Report(Figures, kw_only=True):
    """An alert against its deadline. Besides the fields here, it has those of `Figures`, for all platforms together."""

    id: str
    """The alert's id."""
    topics: list[str]
    """The topics that it was sent to."""
    match: Match
    """Whether it went to those in `"any"` of the topics, or in `"all"`."""
    without: list[str]
    """The topics whose subscribers were left out."""
    title: str
    """Its headline."""
    body: str
    """The text under that."""
    translations: dict[str, Text]
    """Its words in other languages, by locale."""
    options: Options
    """Its options, as they were sent."""
    sent_by: str | None
    """Who sent it, such as "key newsroom" or "user ana"."""
    replaces: str | None
    """The id of the alert that it corrects or retracts."""
    superseded_by: list[str]
    """The newer alerts with its collapse id that ended some of its pending pushes."""
    created: float
    """When it was queued, in epoch seconds."""
    started: float
    """When its clock starts, in epoch seconds. That is later than `created` for a scheduled alert."""
    state: State
    """"scheduled", "sending", "halted", "cancelled" or "finished"."""
    exact: bool
    """False while `audience` is partly an estimate."""
    settled: bool
    """True once no figure can change, but for receipts."""
    deadline: str
    """Its deadline, such as "90% in 2m"."""
    verdict: str | None
    """"met", "missed", or "open" while either is possible. None if it cannot be judged."""
    halted: dict[str, str]
    """The reason for each halt, by platform. Mend that, and then call `resume`."""
    causes: list[Cause]
    """What has held it up: first what still does, and then the longest."""
    missing: str | None
    """Once it has halted or ended, who is not known to have got it."""
    platforms: dict[str, Figures]
    """The figures of each platform."""


async def report(alert: Alert | str) -> Report:
    """Return an alert's report as it is now, given the alert or its id. An unknown id raises `MessageError`."""
    alert = await alert_store.get(alert) if isinstance(alert, str) else alert
    plans, now = alert.plans or {}, clock.now()
    totals = {channel: await _totals(alert, channel, plan) for channel, plan in plans.items()}
    exact = alert.plans is not None and all(each.exact for each in totals.values())
    settled = exact and not any(each.counts["pending"] for each in totals.values())
    # What no sender has got to yet can no longer be sent, once the alert is cancelled or has expired.
    fate = "cancelled" if alert.cancelled else "expired" if now >= alert.notification.expires else "pending"
    receipts = await counters.received(alert.receipts)
    for channel, each in totals.items():
        counts, unread = each.counts, math.ceil(each.unread)
        counts["audience"] += unread
        left, counts["pending"] = counts["pending"] + unread, 0
        counts[fate] += left
        # The audience may still be an estimate, and a token can be found dead after its receipt.
        live, received = counts["audience"] - counts["dead"], receipts.get(channel, Received())
        counts.update({name: min(count, live) for name, count in zip(_RECEIVED, received, strict=True)})
    whole = _figures(list(totals.values()))
    halted = {
        channel: why
        for channel, plan in plans.items()
        if (plan.halted or totals[channel].exact) and (why := causes.stopped_for(plan, totals[channel]))
    }
    found = [
        cause
        for channel, each in totals.items()
        for cause in causes.of_channel(alert, channel, each, now, is_in_line=await _is_in_line(channel, each))
    ]
    state = _state(alert, whole, fate, settled, bool(halted))
    progress = whole.within_deadline, whole.pending, whole.cancelled, whole.live
    return Report(
        **msgspec.structs.asdict(whole),
        id=alert.id,
        topics=alert.topics,
        match=alert.match,
        without=alert.excluded,
        title=alert.notification.title,
        body=alert.notification.body,
        translations=alert.translations,
        options=alert.notification.options,
        sent_by=alert.sent_by,
        replaces=alert.replaces,
        superseded_by=list(alert.superseded_by),
        created=alert.created,
        started=alert.starts,
        state=state,
        exact=exact,
        settled=settled,
        deadline=str(alert.deadline),
        verdict=verdict(alert.deadline, alert.starts, alert.withdrawn, *progress),
        halted=halted,
        causes=sorted(found, key=lambda cause: (not cause.ongoing, -(cause.seconds or 0))),
        missing=causes.missing(
            totals, is_over=state in ("cancelled", "finished"), is_halted=state == "halted"
        ),
        platforms={channel: _figures([each]) for channel, each in totals.items()},
    )


def verdict(
    deadline: Deadline,
    starts: float,
    ended: float | None,
    on_time: int,
    pending: int,
    cancelled: int,
    live: int,
) -> str | None:
    """Return "met", "missed" or "open", or None with no audience, or if it was cancelled while it had a chance."""
    if not live:
        return None
    due = starts + deadline.within
    found = deadline.verdict(on_time, pending, live, running=clock.now() < due)
    return None if cancelled and found != "met" and (ended or starts) < due else found


async def curve(alert: Alert) -> list[tuple[int, int]]:
    """How many had been accepted by each time, in milliseconds."""
    return _curve([await _totals(alert, channel, plan) for channel, plan in (alert.plans or {}).items()])


def _state(alert: Alert, whole: Figures, fate: str, settled: bool, halted: bool) -> State:
    if alert.cancelled and (whole.cancelled or not settled):
        return "cancelled"
    if settled or fate == "expired":
        return "finished"
    return "scheduled" if alert.plans is None else "halted" if halted else "sending"


async def _is_in_line(channel: str, totals: Totals) -> bool:
    """A wait for the quota is recorded only when it ends, but the quota's own row shows one that has begun."""
    if platform_of(channel) != "fcm" or totals.counts["pending"] <= totals.held:
        return False
    free, earlier = (await quota.current(channel)).free, totals.setbacks.get("quota")
    return free > clock.now() if earlier else free > clock.now() + causes.BRIEF and not totals.waiting_out


async def _totals(alert: Alert, channel: str, plan: ChannelPlan) -> Totals:
    """Those of a finished channel are kept, so that listing old alerts does not read their records again."""
    key = f"alert/{alert.id}", f"totals/{channel}"
    [kept] = await table.get([key])
    if kept:
        return msgspec.msgpack.decode(kept.value, type=Totals)
    totals = Totals(dict.fromkeys(_SUMMED, 0), {}, {}, 0, 0)
    recorded, split = set[int](), dict[int, int]()
    async for page in records.of_channel(alert.id, channel):
        totals = _plus(totals, page.values())
        recorded.update(page)
        split |= {index: record.split for index, record in page.items() if record.split}
        await asyncio.sleep(0)  # SQLite's reads never yield, and a server's devices are waiting.
    groups = [(slicing.parts(index, plan.slices), size) for index, size in split.items()]
    for indexes, size in [(range(plan.slices), plan.estimate), *groups]:
        if missing := len(set(indexes) - recorded):
            totals.unread, totals.exact = totals.unread + size * missing / len(indexes), False
    if totals.exact and not totals.counts["pending"]:
        await table.put([Row(*key, msgspec.msgpack.encode(totals), expires=alert.kept_until)])
    return totals


def _plus(totals: Totals, more: Collection[Record]) -> Totals:
    return Totals(
        {name: count + sum(map(attrgetter(name), more)) for name, count in totals.counts.items()},
        _merged([totals.latencies, *[record.latencies for record in more]]),
        _merged([totals.reasons, *[record.reasons for record in more]]),
        max(totals.last_ms, *[record.last_ms for record in more]),
        totals.recorded + len(more),
        setbacks=setbacks.merged([totals.setbacks, *[record.setbacks for record in more]]),
        waiting_out=totals.waiting_out.union(*[record.waiting_out for record in more]),
        held=totals.held + sum(record.held for record in more),
        maybe_reached=totals.maybe_reached + sum(record.most_reached for record in more),
    )


def _figures(parts: list[Totals]) -> Figures:
    counts = {name: sum(part.counts[name] for part in parts) for name in (*_SUMMED, *_RECEIVED)}
    last, points = max((part.last_ms for part in parts), default=0), _curve(parts)
    p50, p90, p99 = (
        next((min(time, last) for time, so_far in points if so_far >= share * counts["accepted"]), None)
        for share in (0.5, 0.9, 0.99)
    )
    live, repeats = counts["audience"] - counts["dead"], counts.pop("in_doubt")
    return Figures(
        **counts,
        live=live,
        share_within_deadline=counts["within_deadline"] / live if live else None,
        share_received_within_deadline=counts["received_within_deadline"] / live
        if counts["received"]
        else None,
        possible_repeats=repeats,
        may_have_got_it=sum(part.maybe_reached for part in parts),
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        duration_ms=last,
        reasons=_merged([part.reasons for part in parts]),
    )


def _curve(parts: list[Totals]) -> list[tuple[int, int]]:
    latencies = _merged([part.latencies for part in parts])
    times = sorted(latencies)
    return list(zip(times, accumulate(latencies[time] for time in times), strict=True))


def _merged(counts: list[dict[K, int]]) -> dict[K, int]:
    merged: dict[K, int] = {}
    for each in counts:
        for key, count in each.items():
            merged[key] = merged.get(key, 0) + count
    return merged
