"""The editor's controls: send, count, test, cancel, retract and resume."""

import getpass
import os
from collections.abc import Sequence
from typing import NamedTuple

from fanline import MessageError, clock, derived_id
from fanline.durations import spell
from fanline.push import reports, settings, summaries, superseding
from fanline.push.alerts import alert_store, lifecycle, slicing
from fanline.push.alerts.alert_store import RETRACTED_ID, RETRACTED_TAG, Alert
from fanline.push.alerts.drafts import MOST_TOPICS, Draft, alert_of, correcting
from fanline.push.alerts.lifecycle import ChannelPlan, ChannelState, Resume
from fanline.push.delivery import languages, queueing, quota, recipients
from fanline.push.delivery.connections import connect
from fanline.push.names import locale_named
from fanline.push.providers.base import Options, Provider, Replies
from fanline.push.settings import PushSettings
from fanline.push.subscribers import endpoints, staleness, subscriber_store
from fanline.push.topology import scheduled


class Sent(NamedTuple):
    """What `send` and `retract` return."""

    alert: Alert
    """The stored alert. Its `id` is what `report`, `cancel`, `retract` and `resume` take."""
    is_new: bool
    """False if an alert with this id had been sent before."""
    warnings: list[str]
    """What the sender should know, such as that FCM's quota puts the deadline out of reach."""


class Conflict(MessageError):
    """The id belongs to a different alert."""


async def send(draft: Draft, *, by: str | None = None) -> Sent:
    """Queue an alert, and return once it is stored. It goes out while `fanline run fanline.push` is running.

    Args:
        draft: The alert.
        by: Whom its report names as the sender. By default this process's user.

    Raises:
        MessageError: The draft is wrong, a provider would refuse its payload, or its id was used for other content.
        ConfigError: The credentials of a platform in its audience are missing or cannot be read.
    """
    config = settings.load()
    wanted = await _compose(draft, config, count_only=False)
    wanted.sent_by = by or _user()
    alert = await alert_store.create(wanted)
    if _content(alert) != _content(wanted):
        raise Conflict(f'alert "{alert.id}" was sent with other topics or content: choose another id')
    if alert.plans is None:
        await scheduled.apublish(alert.id, at=alert.starts)
    elif not alert.cancelled:
        alert = await _resume(alert, lenient=False)
    if alert.created != wanted.created:
        return Sent(alert, False, [])
    return Sent(alert, True, [*_reaches_nobody(alert), *await _out_of_reach(alert, config)])


async def retract(id: str, *, by: str | None = None) -> Sent:
    """Stop an alert, and send those who were sent it a silent push that has their app remove it.

    Return the retraction, or for an alert that has not started, that alert, cancelled. It is safe to repeat.
    """
    alert = await cancel(id)  # First, so that it stops even if the retraction cannot be sent.
    if alert.plans is None:
        return Sent(alert, False, [])
    options = Options("background", data={RETRACTED_ID: id, RETRACTED_TAG: alert.notification.collapse_id})
    name = f"{id[:150]}-retracted-{derived_id(id, alert.created)[-6:]}"
    return await send(Draft(id=name, options=options, replaces=id), by=by)


async def count(draft: Draft) -> dict[str, int]:
    """A dry run: every check that `send` makes, and the exact audience by channel."""
    alert = await _compose(draft, settings.load(), count_only=True)
    counts = dict.fromkeys(await _plans(alert), 0)
    for channel in counts:
        for span in await subscriber_store.spans(alert.audience(channel)):
            counts[channel] += len(await recipients.read(alert, channel, *span))
    return counts


async def send_test(draft: Draft, channel: str, token: bytes, locale: str = "") -> Replies:
    """To one device, straight from this process. Nothing is recorded, and no token is removed."""
    config = settings.load()
    try:
        locale = locale_named(locale)
    except ValueError as error:
        raise MessageError(str(error)) from None
    alert, provider = alert_of(draft, config), connect(channel, config)
    try:
        _check_payloads(alert, provider)
        return await provider.send(alert.in_locale(languages.nearest(locale, alert.translations)), [token])
    finally:
        await provider.close()


async def cancel(id: str) -> Alert:
    """Stop an alert, and return it. Pushes in flight are not called back, and an expired alert stays as it is."""

    def edit(alert: Alert) -> None:
        # Any later, and its report would call those it failed to reach cancelled, and drop its verdict.
        if not alert.is_over:
            alert.cancelled = clock.now()

    await summaries.note(alert := await alert_store.change(id, edit))
    return alert


async def resume(id: str, *, lenient: bool = False) -> Alert:
    """Go on with an alert that has halted, once the cause is mended, and return the alert.

    With `lenient` it goes on even where most tokens are refused. Those count as failed, and are not removed.
    """
    alert = await alert_store.get(id)
    if alert.is_over:
        raise MessageError(
            f'alert "{id}" {"was cancelled" if alert.cancelled else "has expired"}: send a new one'
        )
    stopped = [
        channel for channel, plan in (alert.plans or {}).items() if plan.state is not ChannelState.SENDING
    ]
    await _check(alert, stopped, settings.load())
    return await _resume(alert, lenient)


async def start(id: str) -> None:
    """A scheduled alert is planned when its time comes, for the audience as it is then."""
    if (alert := await alert_store.find(id)) and not alert.cancelled:
        told = alert.without, alert.cut_short = await _already_told(alert, join=False)
        plans = await _plans(alert)

        def edit(alert: Alert) -> None:
            if alert.plans is None:
                alert.plans, (alert.without, alert.cut_short) = plans, told
                alert.has_sent_lists = True  # Whichever release scheduled it.

        await _publish(await alert_store.change(id, edit))


async def _compose(draft: Draft, config: PushSettings, count_only: bool) -> Alert:
    alert = alert_of(draft, config)
    if alert.replaces is not None:
        replaced = await alert_store.get(alert.replaces)
        if alert.id == replaced.id:
            raise MessageError(f'a correction needs an id of its own, and not "{alert.id}"')
        correcting(alert, draft, replaced, await alert_store.get(replaced.original or replaced.id))
    elif not alert.topics:
        raise MessageError(f"an alert goes to from 1 to {MOST_TOPICS} topics, unless it replaces another")
    else:
        await subscriber_store.channels(alert.excluded)  # A misspelt topic would leave out nobody.
    if not count_only:
        alert.delete_before = await staleness.delete_before(config)
    plans = await _plans(alert)
    await _check(alert, [channel for channel, plan in plans.items() if plan.slices], config)
    if alert.story:
        is_repeat = await alert_store.find(alert.id)
        alert.without, alert.cut_short = await _already_told(alert, join=not (count_only or is_repeat))
        plans = await _plans(alert)
    alert.plans = plans if alert.starts == alert.created else None
    return alert


async def _already_told(alert: Alert, *, join: bool) -> tuple[list[str], list[str]]:
    """The topics that have had the alert's story, or are about to, and its alerts that are for only part of theirs."""
    earlier = await alert_store.earlier_in_story(alert.story, alert, join=join) if alert.story else {}
    told, cut_short = set[str](), []
    for id, topics in earlier.items():
        # One that is not found may be on its way in, from another editor.
        other = await alert_store.find(id)
        ended = await reports.report(other) if other and other.is_over else None
        if not topics:
            cut_short.append(id)
        elif not ended or (ended.accepted and not ended.cancelled + ended.expired):
            told.update(topics)
        elif ended.accepted:
            cut_short.append(id)
    return sorted(told), cut_short


async def _plans(alert: Alert) -> dict[str, ChannelPlan]:
    await endpoints.upgrade()
    if alert.original:
        original = await alert_store.get(alert.original)
        sent = (await reports.report(original)).platforms
        return {
            channel: ChannelPlan(plan.slices, sent[channel].accepted)
            for channel, plan in (original.plans or {}).items()
            if not (alert.is_retraction and settings.load().push_type(channel))
        }
    plans = {}
    for channel in await subscriber_store.channels(alert.topics):
        audience, rows = await subscriber_store.estimate(alert.audience(channel), seed=alert.id)
        plans[channel] = ChannelPlan(slicing.planned(rows), audience)
    return plans


async def _check(alert: Alert, channels: Sequence[str], config: PushSettings) -> None:
    for channel in channels:
        provider = connect(channel, config)
        try:
            _check_payloads(alert, provider)
        finally:
            await provider.close()


def _check_payloads(alert: Alert, provider: Provider) -> None:
    provider.check(alert.notification)
    for locale in alert.translations:
        try:
            provider.check(alert.in_locale(locale))
        except MessageError as error:
            raise MessageError(f'in the translation for "{locale}", {error}') from None


async def _resume(alert: Alert, lenient: bool) -> Alert:
    def edit(alert: Alert) -> None:
        if alert.plans:
            alert.plans = {
                channel: lifecycle.after(plan, Resume(lenient), clock.now())
                for channel, plan in alert.plans.items()
            }

    await _publish(alert := await alert_store.change(alert.id, edit))
    return alert


async def _publish(alert: Alert) -> None:
    await superseding.make_way(alert)
    await summaries.note(alert)  # So that one which no sender ever takes counts as missed.
    await queueing.queue_unfinished(alert)


def _reaches_nobody(alert: Alert) -> list[str]:
    if alert.plans is None or any(plan.estimate for plan in alert.plans.values()):
        return []
    if alert.original:
        return [f'the audience is empty: nobody is known to have been sent "{alert.original}" yet']
    if alert.without:
        return [f'the audience is empty: story "{alert.story}" leaves out {", ".join(alert.without)}']
    if alert.is_narrow:
        return ["the audience is empty, or too small to estimate: a dry run counts it exactly"]
    return ["the audience is empty: its topics have no current subscribers"]


async def _out_of_reach(alert: Alert, config: PushSettings) -> list[str]:
    """Whether the quota alone rules the deadline out, even with no other alert to share it."""
    plans, now = alert.plans or await _plans(alert), max(clock.now(), alert.starts)
    audience = sum(plan.estimate for plan in plans.values())
    warnings = []
    for channel, plan in plans.items():
        needed = plan.estimate - (1 - alert.deadline.share) * audience
        if needed > 0 and (limit := quota.Quota.of(channel, config)):
            takes = limit.after(await quota.current(channel), now, needed).free - alert.starts
            if takes > alert.deadline.within:
                warnings.append(
                    f"FCM's quota of {limit.per_minute:,} a minute puts {alert.deadline} out of reach: "
                    f"that share will take about {spell(takes)}"
                )
    return warnings


def _content(alert: Alert) -> object:
    said = alert.notification
    audience = sorted(alert.topics), alert.match, sorted(alert.excluded), alert.story, alert.replaces
    return audience, said.title, said.body, said.options, alert.translations


def _user() -> str:
    try:
        return f"user {getpass.getuser()}"
    except (KeyError, OSError):  # A container often runs as a user who has a number and no name.
        return f"user {os.getuid()}"
