"""The routes that need a key, and the health check."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from datetime import UTC, date, datetime, time
from typing import Annotated

from fastapi import Query, Request, Response

from fanline.push import reports, sending, summaries
from fanline.push.alerts import alert_store
from fanline.push.alerts.alert_store import Alert
from fanline.push.alerts.drafts import Draft
from fanline.push.api.bodies import Health, Queued, Size, Tested, TestPush
from fanline.push.api.callers import Callers
from fanline.push.api.keys import ApiKey
from fanline.push.names import topics_named
from fanline.push.reports import Report
from fanline.push.settings import PushSettings
from fanline.push.subscribers import subscriber_store
from fanline.web.messages import Refusal, read, reply
from fanline.web.openapi import Api

log = logging.getLogger("fanline.web")

Moment = Annotated[datetime | None, Query(description="A date, a time or epoch seconds. UTC by default.")]


def add_routes(api: Api, push: PushSettings, callers: Callers) -> None:
    """Add the routes for alerts, topics and health."""
    caller = callers.identify

    @api.app.post("/alerts", tags=["alerts"], **api.describe(Draft, Queued, status=202, keyed=True))
    async def send(request: Request) -> Response:
        """Queue an alert durably. Give it an `id`, and a retry repeats no push: that answers 200."""
        key, draft = await caller(request, writes=True), await read(request, Draft)
        await _may_send(key, draft)
        return await _queued(key, sending.send(draft, by=f"key {key.name}"))

    @api.app.post("/alerts/dry-run", tags=["alerts"], **api.describe(Draft, Size, keyed=True))
    async def dry_run(request: Request) -> Response:
        """Make every check that sending makes, and count the audience exactly. Nothing is sent."""
        key, draft = await caller(request), await read(request, Draft)
        await _may_send(key, draft)
        return reply(_size(await sending.count(draft)))

    @api.app.post("/alerts/test", tags=["alerts"], **api.describe(TestPush, Tested, keyed=True))
    async def send_test(request: Request) -> Response:
        """Send to one device, at once, and record nothing. It needs a key for every topic."""
        key, test = await caller(request, writes=True), await read(request, TestPush)
        if "*" not in key.topics:
            raise Refusal(403, f'a test can reach any device, and the key "{key.name}" is for some topics')
        draft = Draft([], test.title, test.body, options=test.options, translations=test.translations)
        replies = await sending.send_test(draft, *test.channel_and_token(push), test.locale)
        return reply(Tested(bool(replies.accepted), replies.halt or ", ".join(replies.reasons) or None))

    @api.app.get("/alerts", tags=["alerts"], **api.describe(None, list[Report], keyed=True))
    async def list_alerts(
        request: Request,
        day: Annotated[date | None, Query(alias="date", description="One day, in UTC.")] = None,
        since: Moment = None,
        until: Moment = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
    ) -> Response:
        """The reports of the key's alerts, newest first. For more, give the last `created` as `until`."""
        key = await caller(request)
        starts, ends = [_epoch(since)] if since else [], [_epoch(until)] if until else []
        if day:
            starts.append(_epoch(datetime.combine(day, time())))
            ends.append(starts[-1] + 86400)
        found = []
        for alert in await _latest(key, limit, max(starts, default=0), min(ends, default=None)):
            found.append(await reports.report(alert))
            await asyncio.sleep(0)  # SQLite's reads never yield, and devices are waiting.
        return reply(found)

    @api.app.get("/alerts/{id:path}", tags=["alerts"], **api.describe(None, Report, keyed=True))
    async def progress(request: Request, id: str) -> Response:
        """An alert's report as it is now. Ask again until it is `settled`."""
        return reply(await reports.report(await _alert(await caller(request), id)))

    @api.app.post("/alerts/{id:path}/cancel", tags=["alerts"], **api.describe(None, Report, keyed=True))
    async def cancel(request: Request, id: str) -> Response:
        """Stop an alert. Senders stop within a second; what they have sent cannot be called back."""
        await _alert(key := await caller(request, writes=True), id)
        alert = await sending.cancel(id)
        log.info("key %s cancelled alert %s", key.name, id)
        return reply(await reports.report(alert))

    @api.app.post(
        "/alerts/{id:path}/retract", tags=["alerts"], **api.describe(None, Queued, status=202, keyed=True)
    )
    async def retract(request: Request, id: str) -> Response:
        """Stop an alert, and have the app remove it wherever it was sent. A repeat answers 200."""
        await _alert(key := await caller(request, writes=True), id)
        return await _queued(key, sending.retract(id, by=f"key {key.name}"))

    @api.app.get("/summaries/{month}", tags=["alerts"], **api.describe(None, summaries.Summary, keyed=True))
    async def summary(request: Request, month: str) -> Response:
        """How many of the key's alerts met their deadline in a month such as 2027-01, in UTC."""
        key, whole = await caller(request), await summaries.summary(month)
        return reply(summaries.summary_of(month, [each for each in whole.alerts if key.covers(each.topics)]))

    @api.app.post("/alerts/{id:path}/resume", tags=["alerts"], **api.describe(None, Report, keyed=True))
    async def resume(request: Request, id: str, lenient: bool = False) -> Response:
        """Go on after a halt. With `lenient`, also where most tokens are refused."""
        await _alert(key := await caller(request, writes=True), id)
        alert = await sending.resume(id, lenient=lenient)
        log.info("key %s resumed alert %s", key.name, id)
        return reply(await reports.report(alert))

    @api.app.get("/topics", tags=["topics"], **api.describe(None, dict[str, Size], keyed=True))
    async def topics(request: Request, topic: Annotated[list[str] | None, Query()] = None) -> Response:
        """The size of each of the key's topics, or of those named. Large ones are estimates."""
        key = await caller(request)
        wanted = _permitted(key, topic or [])
        await subscriber_store.channels(wanted)
        sizes = await subscriber_store.sizes(lambda name: name in wanted if wanted else key.covers([name]))
        return reply({name: _size(platforms) for name, platforms in sizes.items()})

    @api.app.get("/health", tags=["health"], **api.describe(None, Health))
    async def health() -> Response:
        """200 if the server can read its store. Workers may be asleep."""
        await callers.stored()
        return reply(Health("ok"))


async def _may_send(key: ApiKey, draft: Draft) -> None:
    _permitted(key, draft.topics)
    if draft.replaces is not None:
        await _alert(key, draft.replaces)


async def _queued(key: ApiKey, queueing: Awaitable[sending.Sent]) -> Response:
    try:
        alert, is_new, warnings = await queueing
    except sending.Conflict as error:
        raise Refusal(409, str(error)) from None
    log.info("key %s sent alert %s%s", key.name, alert.id, "" if is_new else " again")
    return reply(Queued(alert.id, is_new, warnings, await reports.report(alert)), 202 if is_new else 200)


def _permitted(key: ApiKey, topics: Sequence[str]) -> list[str]:
    names = topics_named(topics)
    for name in names:
        if not key.covers([name]):
            raise Refusal(403, f'the key "{key.name}" is for {", ".join(key.topics)}, and not for "{name}"')
    return names


async def _alert(key: ApiKey, id: str) -> Alert:
    alert = await alert_store.find(id) if len(id) <= 200 else None
    if not alert or not key.covers(alert.topics):
        raise Refusal(404, f'there is no alert "{id[:200]}" in this key\'s topics')
    return alert


async def _latest(key: ApiKey, limit: int, since: float, until: float | None) -> list[Alert]:
    found: list[Alert] = []
    while len(found) < limit and (until is None or since < until):
        if not (page := await alert_store.latest(200, since, until)):
            break
        found += [alert for alert in reversed(page) if key.covers(alert.topics)]
        until = page[0].created
        await asyncio.sleep(0)
    return found[:limit]


def _epoch(moment: datetime) -> float:
    """Held to the ten digits by which alerts are indexed."""
    return min(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 9e9)


def _size(platforms: dict[str, int]) -> Size:
    return Size(sum(platforms.values()), platforms)
