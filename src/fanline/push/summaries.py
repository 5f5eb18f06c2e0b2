"""A month's alerts against their deadlines, from a small row for each that outlasts its report."""

import asyncio
import re
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from fanline import MessageError, Row, clock, new_id
from fanline.durations import Deadline
from fanline.push import reports
from fanline.push.alerts import alert_store
from fanline.push.alerts.alert_store import Alert
from fanline.push.receipts import counters
from fanline.push.settings import KEEP_SUMMARIES
from fanline.push.topology import alert_table as table

_UPGRADED = "format", "summaries"


class Entry(Struct, tag=1):
    """What is stored of one alert. Its receipts are counted in their own rows, which last as long."""

    id: str
    topics: list[str]
    title: str
    sent_by: str | None
    started: float
    deadline: Deadline
    withdrawn: float | None
    receipts: str
    """The name under which they are counted."""
    live: int
    within_deadline: int
    pending: int
    cancelled: int
    settled: bool


class AlertSummary(Struct):
    """One alert of the month. Each verdict is "met", "missed", "open", or None if it cannot be judged."""

    id: str
    topics: list[str]
    title: str
    sent_by: str | None
    started: float
    deadline: str
    live: int
    within_deadline: int
    received_within_deadline: int
    verdict: str | None
    verdict_by_receipt: str | None
    """None too if the alert had no receipt, since an app may send none."""


class Score(Struct):
    """How many of a month's alerts met their deadline."""

    judged: int
    """The alerts whose verdict is "met" or "missed"."""
    met: int
    """Those whose verdict is "met"."""
    share: float | None
    """`met` as a share of `judged`, or None if none was judged."""


class Summary(Struct):
    """The alerts that started in one month, in UTC."""

    month: str
    """The month, such as "2027-01"."""
    by_acceptance: Score
    """The score by when the providers accepted each push."""
    by_receipt: Score
    """The score by when the devices' receipts came."""
    alerts: list[AlertSummary]
    """Each alert's `id`, `title`, `verdict` and `verdict_by_receipt`, with the main figures of its report."""


async def summary(month: str | None = None) -> Summary:
    """Return the summary of a month such as "2027-01", or by default of this one."""
    month = month_named(month)
    await upgrade()
    for entry in await _entries(month):  # Senders note an alert when they finish it. These may be under way.
        if not entry.settled and (alert := await alert_store.find(entry.id)):
            await note(alert)
    alerts = []
    for entry in await _entries(month):
        alerts.append(await _judged(entry))
        await asyncio.sleep(0)  # SQLite's reads never yield, and a server's devices are waiting.
    return summary_of(month, alerts)


def month_named(text: str | None) -> str:
    """Return the month, or for None this one. Raises `MessageError`."""
    if text is not None and not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", text):
        raise MessageError(f'"{text[:20]}" is not a month such as 2027-01')
    return text or _month(clock.now())


def summary_of(month: str, alerts: list[AlertSummary]) -> Summary:
    """Add up the verdicts of these alerts."""
    verdicts = [each.verdict for each in alerts], [each.verdict_by_receipt for each in alerts]
    return Summary(month, _score(verdicts[0]), _score(verdicts[1]), alerts)


async def note(alert: Alert) -> None:
    """Store the alert's figures as they are now. A retraction is no news, and is left out."""
    if alert.plans is None or alert.is_retraction:
        return
    key = f"summaries/{_month(alert.starts)}", f"{alert.starts:017.6f}/{alert.id}"
    while True:
        # The row is read before the figures, so older figures can never replace newer ones.
        [stored] = await table.get([key])
        if stored and _decode(stored.value).settled:
            return
        alert = await alert_store.find(alert.id) or alert
        row = Row(*key, msgspec.msgpack.encode(await _entry(alert)), new_id(), alert.starts + KEEP_SUMMARIES)
        if all(await table.put_if([(row, stored.version if stored else None)])):
            return


async def upgrade() -> None:
    """Note the alerts that were stored before there were summaries, while their reports last.

    It works once for a store, and is safe to interrupt or to run twice at once.
    """
    if not (await table.get([_UPGRADED]))[0]:
        async for alerts in alert_store.pages():
            for alert in alerts:
                if not alert.has_sent_lists:
                    await counters.prolong(alert)
                    await note(alert)
        await table.put([Row(*_UPGRADED, b"")])


async def _entry(alert: Alert) -> Entry:
    report = await reports.report(alert)
    return Entry(
        id=alert.id,
        topics=alert.topics,
        title=report.title,
        sent_by=alert.sent_by,
        started=alert.starts,
        deadline=alert.deadline,
        withdrawn=alert.withdrawn,
        receipts=alert.receipts,
        live=report.live,
        within_deadline=report.within_deadline,
        pending=report.pending,
        cancelled=report.cancelled,
        settled=report.settled,
    )


async def _entries(month: str) -> list[Entry]:
    return [_decode(value) async for page in table.pages(f"summaries/{month}") for _, value in page]


async def _judged(entry: Entry) -> AlertSummary:
    receipts = (await counters.received(entry.receipts)).values()
    received = min(sum(each.within_deadline for each in receipts), entry.live)

    def verdict(on_time: int, pending: int) -> str | None:
        return reports.verdict(
            entry.deadline, entry.started, entry.withdrawn, on_time, pending, entry.cancelled, entry.live
        )

    return AlertSummary(
        id=entry.id,
        topics=entry.topics,
        title=entry.title,
        sent_by=entry.sent_by,
        started=entry.started,
        deadline=str(entry.deadline),
        live=entry.live,
        within_deadline=entry.within_deadline,
        received_within_deadline=received,
        verdict=verdict(entry.within_deadline, entry.pending),
        verdict_by_receipt=verdict(received, entry.live - received)
        if any(each.devices for each in receipts)
        else None,
    )


def _score(verdicts: list[str | None]) -> Score:
    met, judged = verdicts.count("met"), verdicts.count("met") + verdicts.count("missed")
    return Score(judged, met, met / judged if judged else None)


def _month(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m}"


_decode = msgspec.msgpack.Decoder(Entry).decode
