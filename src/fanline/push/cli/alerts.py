"""Commands that send an alert, and steer it."""

import sys
from datetime import datetime
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from fanline import FanlineError, MessageError, push
from fanline.cli.output import counted, moment, printable, show, show_json
from fanline.cli.toolkit import run
from fanline.cli.usage import UsageError, reading
from fanline.push import Draft, Options, reports, sending, settings
from fanline.push.alerts import alert_store
from fanline.push.alerts.alert_store import Alert, Match
from fanline.push.alerts.drafts import alert_of
from fanline.push.cli.reports import show_reports
from fanline.push.names import device_named, locale_named

Text = Annotated[str, Parameter(allow_leading_hyphen=True)]


def send(
    *,
    title: Text = "",
    body: Text = "",
    topic: list[str] | None = None,
    match: Match = "any",
    without: list[str] | None = None,
    translation: Annotated[list[tuple[str, str, str]] | None, Parameter(allow_leading_hyphen=True)] = None,
    replaces: str | None = None,
    id: str | None = None,
    wait: bool = False,
    dry_run: bool = False,
    story: str | None = None,
    at: str | None = None,
    expires: str | None = None,
    deadline: str | None = None,
    link: str | None = None,
    image: str | None = None,
    sound: str | None = None,
    badge: int | None = None,
    data: list[str] | None = None,
    collapse: str | None = None,
    priority: Literal["high", "normal"] | None = None,
    background: bool = False,
    options: str | None = None,
    test_token: str | None = None,
    platform: str | None = None,
    app: str | None = None,
    locale: str | None = None,
    json: bool = False,
) -> None:
    """Queue an alert for the subscribers of one or more topics. A device on several gets it once.

    Parameters
    ----------
    title
        The headline.
    body
        The text under it.
    topic
        A topic whose subscribers get it. Repeat it for more.
    match
        With all, only to those who are in every one of the topics.
    without
        Leave out this topic's subscribers. Repeat it for more.
    translation
        LOCALE TITLE BODY, for devices in that language. Repeat it for more.
    replaces
        In place of --topic: the id of an alert to correct, for those who were sent it.
    id
        Sending the same id again repeats no push, and finishes what is unfinished.
    wait
        Show progress until it ends, and run the senders if nothing else does.
    dry_run
        Check it and count the audience, but send nothing.
    story
        Leave out the subscribers of topics that have already had this story.
    at
        When to send it, such as 2027-01-31T07:00Z. With no zone, this machine's time.
    expires
        Give up on whoever has not been reached after this long. By default 1h.
    deadline
        What the report measures it against. By default "90% in 2m".
    link
        A URL for your app or page to open.
    image
        The URL of a picture to show with it.
    sound
        The name of a sound in your app, or default.
    badge
        The number on the app's icon.
    data
        KEY=VALUE, for your app. Repeat it for more.
    collapse
        A later alert with the same one replaces this on the device.
    priority
        How urgently to deliver it. By default high, and normal with --background.
    background
        Wake the app, and show nothing.
    options
        JSON for each platform's own payload, such as '{"apns": {"aps": {"category": "STORY"}}}'.
    test_token
        Send it to this one device, of --platform and --app, and to no topic.
    platform
        With --test-token: apns, fcm or web.
    app
        With --test-token: one of the [push.apps] in fanline.toml.
    locale
        With --test-token: the device's, to try a translation.
    """
    if bad := [pair for pair in data or () if "=" not in pair]:
        raise UsageError(f'--data "{bad[0]}" should be KEY=VALUE')
    try:
        when = datetime.fromisoformat(at).astimezone() if at else None
    except (ValueError, OverflowError):
        raise UsageError(f'--at "{at}" is not a time such as 2027-01-31T07:00Z') from None
    pairs = dict(pair.split("=", 1) for pair in data or ())
    flags = Options(
        "background" if background else "alert", priority, collapse, badge, sound, image, link, pairs
    )
    draft = Draft(topic or [], title, body, id, story, when, expires, deadline, _with_json(flags, options))
    draft.match, draft.without, draft.replaces = match, without or [], replaces
    for name, *words in translation or ():
        if name in draft.translations:
            raise UsageError(f'--translation "{name}" is given twice')
        draft.translations[name] = push.Text(*words)

    if test_token is not None:
        if topic or without or replaces or dry_run or at or not platform:
            raise UsageError(
                "--test-token needs --platform, and takes no --topic, --at, --dry-run or other audience"
            )
    elif platform or app or locale:
        raise UsageError("--platform, --app and --locale go only with --test-token")
    elif not (topic or replaces):
        raise UsageError("say whom it is for: give --topic or --replaces, or --test-token")
    config = settings.load()
    with reading():
        alert_of(draft, config)

    if test_token is not None:
        with reading():
            device = device_named(platform or "", app, test_token, config)
            locale = locale_named(locale or "")
        sent = _send_test(draft, *device, locale, json)
    else:
        sent = _count(draft, json) if dry_run else _send(draft, wait, json)
    try:
        run(push.app, sent)
    except MessageError as error:
        # Its subclasses are about what the store holds. The rest are faults of the draft, such as its size.
        raise (UsageError(error) if type(error) is MessageError else error) from None


def cancel(id: str, /) -> None:
    """Stop an alert. Senders stop within a second; what they have sent cannot be called back.

    Parameters
    ----------
    id
        The alert's id, as `push send` printed it.
    """

    async def cancelled() -> reports.Report:
        return await reports.report(await sending.cancel(id))

    report = run(push.app, cancelled())
    print(printable(f"Cancelled {id}" if report.state == "cancelled" else f"{id} had already finished"))
    if report.missing:
        print(printable(report.missing))


def retract(id: str, /, *, wait: bool = False, json: bool = False) -> None:
    """Stop an alert, and send those who were sent it a silent push that has their app remove it.

    To put other words in its place, which needs no code in the app, use `send --replaces`.

    Parameters
    ----------
    id
        The alert's id, as `push send` printed it.
    wait
        Show progress until it ends, and run the senders if nothing else does.
    """

    async def retracted() -> None:
        sent = await sending.retract(id)
        if sent.alert.id == id and not json:
            print(printable(f"Cancelled {id}, which had not gone out"))
        else:
            await _announce(sent, wait, json)

    run(push.app, retracted())


def resume(id: str, /, *, wait: bool = False, lenient: bool = False, json: bool = False) -> None:
    """Go on with an alert that has halted, once its cause is mended.

    Parameters
    ----------
    id
        The alert's id, as `push send` printed it.
    wait
        Show progress until it ends, and run the senders if nothing else does.
    lenient
        Go on even where most tokens are refused. Those count as failed, and are not removed.
    """

    async def resumed() -> None:
        before, alert = await alert_store.get(id), await sending.resume(id, lenient=lenient)
        await _tell(alert, "Nothing had halted in" if alert.plans == before.plans else "Resumed", wait, json)

    run(push.app, resumed())


def _with_json(flags: Options, text: str | None) -> Options:
    """Add what --options says to what the other flags do."""
    try:
        more = msgspec.json.decode("{}" if text is None else text, type=dict[str, object])
        if twice := sorted(more.keys() & (fields := msgspec.to_builtins(flags)).keys()):
            raise UsageError(f'--options has "{twice[0]}", which a flag has set too: give it once')
        return msgspec.convert(fields | more, Options)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"--options should be a JSON object of an alert's options: {error}") from None


async def _count(draft: Draft, json: bool) -> None:
    counts = await sending.count(draft)
    show([{"audience": sum(counts.values()), **counts}], json=json, title="Dry run: nothing was sent")


async def _send(draft: Draft, wait: bool, json: bool) -> None:
    await _announce(await sending.send(draft), wait, json)


async def _announce(sent: sending.Sent, wait: bool, json: bool) -> None:
    alert, is_new, warnings = sent
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    await _tell(alert, "Queued" if is_new else "Already had", wait, json)


async def _tell(alert: Alert, verb: str, wait: bool, json: bool) -> None:
    report = await reports.report(alert)
    whom = (
        f"{moment(alert.starts)}"
        if report.state == "scheduled"
        else f"about {counted(report.audience, 'device')}"
    )
    print(f"{verb} alert {alert.id} for {whom}", file=sys.stderr if json else sys.stdout, flush=True)
    if wait:
        from fanline.push.cli.following import follow  # Late, as it brings the supervisor.

        report = await follow(alert)
    elif report.state != "finished":
        print("It goes out while `fanline run fanline.push` is running.", file=sys.stderr)
    if wait or json:
        show_reports([report], json=json)
    if wait and (report.halted or report.expired or report.cancelled):
        sys.exit(1)


async def _send_test(draft: Draft, channel: str, token: bytes, locale: str, json: bool) -> None:
    replies = await sending.send_test(draft, channel, token, locale)
    if not replies.accepted:
        raise FanlineError(replies.why_not(channel))
    if json:
        show_json({"channel": channel, "accepted": 1})
    else:
        print(f"{channel} accepted it")
