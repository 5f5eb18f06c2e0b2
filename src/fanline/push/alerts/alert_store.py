"""An alert as it is stored: what it says, how it is sliced, and whether it should go on."""

from collections.abc import AsyncIterator, Callable
from itertools import takewhile
from typing import Literal

import msgspec
from msgspec import Struct

from fanline import MessageError, Row, clock, new_id
from fanline.durations import Deadline
from fanline.push.alerts import slicing
from fanline.push.alerts.lifecycle import ChannelPlan
from fanline.push.providers.base import Notification
from fanline.push.settings import KEEP, KEEP_SENT_LISTS
from fanline.push.subscribers.subscriber_store import Audience
from fanline.push.topology import alert_table as table

Match = Literal["any", "all"]

RETRACTED_ID, RETRACTED_TAG = "retracted_id", "retracted_tag"
"""The data keys by which a retraction tells the app which notification to remove."""


class Text(Struct, frozen=True, forbid_unknown_fields=True):
    """An alert's words in one language."""

    title: str = ""
    """The headline."""
    body: str = ""
    """The text under it."""


class Alert(Struct, tag=1):
    """An alert that has been accepted, with its plan for each channel."""

    notification: Notification
    topics: list[str]
    created: float
    starts: float
    """When its clock starts: at once, or at the time that it was set for."""
    deadline: Deadline
    story: str | None = None
    without: list[str] = []
    """The topics that have had its story."""
    fresh_since: float = 0.0
    plans: dict[str, ChannelPlan] | None = None
    """By channel. Made once, when it starts."""
    cancelled: float | None = None
    delete_before: float = 0.0
    cut_short: list[str] = []
    """The story's earlier alerts that ended part-way, or went to part of a topic. Their recipients are left out."""
    match: Match = "any"
    excluded: list[str] = []
    """The topics whose subscribers the editor left out."""
    translations: dict[str, Text] = {}
    replaces: str | None = None
    original: str | None = None
    """The first in its line of corrections. Those who were sent that one are its audience."""
    superseded_by: dict[str, float] = {}
    """The newer alerts with its collapse id that found it unfinished, and when."""
    sent_by: str | None = None
    has_sent_lists: bool = False
    """False for an alert that an earlier release started."""

    @property
    def id(self) -> str:
        return self.notification.id

    @property
    def kept_until(self) -> float:
        return self.notification.expires + KEEP

    @property
    def correctable_until(self) -> float:
        return self.notification.expires + KEEP_SENT_LISTS

    @property
    def receipts(self) -> str:
        """The name under which its receipts are counted. They outlast it, so its id may be used again."""
        return f"{self.id}\n{self.created:.6f}" if self.has_sent_lists else self.id

    @property
    def left_out(self) -> list[str]:
        return list(dict.fromkeys([*self.excluded, *self.without]))

    @property
    def is_narrow(self) -> bool:
        """Whether it is for only some of its topics' subscribers."""
        return bool(self.excluded) or (self.match == "all" and len(self.topics) > 1)

    @property
    def is_retraction(self) -> bool:
        return bool(self.original) and RETRACTED_ID in self.notification.options.data

    @property
    def is_over(self) -> bool:
        """Cancelled or expired, so no more of it may be sent."""
        return bool(self.cancelled) or clock.now() >= self.notification.expires

    @property
    def withdrawn(self) -> float | None:
        """When it was cancelled, or first made way for a newer alert."""
        return min(filter(None, [self.cancelled, *self.superseded_by.values()]), default=None)

    def audience(self, channel: str) -> Audience:
        in_all = self.match == "all"
        return Audience(channel, self.topics, self.left_out, self.fresh_since, self.delete_before, in_all)

    def span(self, channel: str, index: int) -> tuple[int, int]:
        """Return the hashes of one of its slices."""
        return slicing.span(index, (self.plans or {})[channel].slices)

    def in_locale(self, locale: str) -> Notification:
        """Return what it says in one of its `translations`, or for "" by default."""
        if not (text := self.translations.get(locale)):
            return self.notification
        return msgspec.structs.replace(self.notification, title=text.title, body=text.body)


class Story(Struct, array_like=True, tag=1):
    """The alerts that tell one story."""

    told: dict[str, list[str]]
    """The topics that each of its alerts goes to in full, by id, in the order that they came."""


class NoSuchAlert(MessageError):
    """No alert has this id, or its report is no longer kept."""

    def __init__(self, id: str) -> None:
        super().__init__(f'there is no alert "{id}"')


async def find(id: str) -> Alert | None:
    """Return the alert, or None."""
    # No alert has any other id, and a store cannot even look up one that is not valid Unicode.
    [row] = await table.get([_key(id)]) if id.isprintable() else [None]
    return _decode(row.value) if row else None


async def get(id: str) -> Alert:
    """Return the alert, or raise `NoSuchAlert`."""
    if not (alert := await find(id)):
        raise NoSuchAlert(id)
    return alert


async def create(alert: Alert) -> Alert:
    """The first one stored under an id stands, and is returned."""
    if await table.put_if([(_row(alert), None)]) != [True]:
        alert = await get(alert.id)
    await table.put([Row("by-time", f"{alert.created:017.6f}/{alert.id}", b"", expires=alert.kept_until)])
    return alert


async def change(id: str, edit: Callable[[Alert], object]) -> Alert:
    """Apply `edit` to the latest alert, again if somebody else wrote meanwhile."""

    def edited(stored: Row | None) -> tuple[Row | None, Alert]:
        if not stored:
            raise NoSuchAlert(id)
        edit(alert := _decode(stored.value))
        row = _row(alert)
        return None if row.value == stored.value else row, alert

    if not id.isprintable():
        raise NoSuchAlert(id)
    return await table.update(_key(id), edited)


async def latest(limit: int, since: float = 0, until: float | None = None) -> list[Alert]:
    """By when they were created, oldest first."""
    end = None if until is None else f"{max(until, 0):017.6f}"
    index = await table.range("by-time", f"{max(since, 0):017.6f}", end, limit, reverse=True)
    rows = await table.get([_key(sort.partition("/")[2]) for sort, _ in reversed(index)])
    return [_decode(row.value) for row in rows if row]


async def pages() -> AsyncIterator[list[Alert]]:
    """Yield every alert that is still kept, some at a time, from the newest."""
    until = None
    while alerts := await latest(50, until=until):
        yield alerts
        until = alerts[0].created


async def earlier_in_story(story: str, alert: Alert, *, join: bool) -> dict[str, list[str]]:
    """The topics of each alert before this one, by id. With `join`, it takes its place in line."""
    key = f"story/{story}", "alerts"

    def joined(stored: Row | None) -> tuple[Row | None, dict[str, list[str]]]:
        told = _story(stored.value).told if stored else {}
        longer = Story(told | {alert.id: [] if alert.is_narrow else alert.topics})
        before = dict(takewhile(lambda each: each[0] != alert.id, told.items()))
        return Row(*key, msgspec.msgpack.encode(longer), expires=alert.kept_until) if join else None, before

    return await table.update(key, joined)


def _key(id: str) -> tuple[str, str]:
    return f"alert/{id}", "alert"


def _row(alert: Alert) -> Row:
    return Row(*_key(alert.id), msgspec.msgpack.encode(alert), new_id(), alert.kept_until)


_decode = msgspec.msgpack.Decoder(Alert).decode
_story = msgspec.msgpack.Decoder(Story).decode
