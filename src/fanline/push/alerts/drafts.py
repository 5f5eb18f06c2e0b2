"""What an editor asks for, and the checks that make an alert of it."""

import difflib
import os
import re
from datetime import UTC, datetime
from functools import lru_cache

from msgspec import Struct, ValidationError, convert, to_builtins
from msgspec.structs import asdict, replace

from fanline import MessageError, clock
from fanline.durations import Deadline, seconds
from fanline.push.alerts.alert_store import Alert, Match, Text
from fanline.push.names import locale_named, topics_named
from fanline.push.providers.base import LONGEST_TTL, Notification, Options
from fanline.push.providers.payloads import check_options
from fanline.push.settings import PushSettings

MOST_TOPICS = 50
MOST_TRANSLATIONS = 50
_WEB = ("https", "http")
_NAME = re.compile(r"\S(.{0,198}\S)?")

_deadline = lru_cache(64)(Deadline.parse)  # Every message has the same one.


class Draft(Struct, forbid_unknown_fields=True):
    """An alert to pass to `send`. It needs `topics`, or else `replaces`."""

    topics: list[str] = []
    """The topics whose subscribers get it. A device that is in several gets it once."""
    title: str = ""
    """The headline."""
    body: str = ""
    """The text under it."""
    id: str | None = None
    """By default a new one. Sending the same id again never repeats a push: it finishes what is unfinished."""
    story: str | None = None
    """A name for the news story. Subscribers of topics that have already had this story are left out."""
    at: datetime | None = None
    """When to send it, with a time zone. By default at once."""
    expires: str | float | None = None
    """How long to go on trying those that it has not reached. By default the setting `push.expires`."""
    deadline: str | None = None
    """What its report measures against, such as `"90% in 2m"`. By default the setting `push.deadline`."""
    options: Options = Options()
    """Its link, sound, badge, data and the like."""
    match: Match = "any"
    """With `"any"` it goes to those in any of `topics`, and with `"all"` only to those in all of them."""
    without: list[str] = []
    """Leave out the subscribers of these topics."""
    translations: dict[str, Text] = {}
    """By locale. A device in en-GB gets the text for en-GB, or else for en, or else `title` and `body`."""
    replaces: str | None = None
    """In place of topics: the id of an alert to correct. It goes to those who were sent that one."""


def alert_of(draft: Draft, config: PushSettings) -> Alert:
    """With no plan yet. Raises MessageError."""
    draft, now = _typed(draft), clock.now()
    id = (
        f"{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"
        if draft.id is None
        else draft.id
    )
    try:
        for name, value in (("id", id), ("story", draft.story)):
            if value is not None and not (value.isprintable() and _NAME.fullmatch(value)):
                raise ValueError(
                    f"the {name} should be 1 to 200 printable characters, with no space at either end"
                )
        if draft.at and draft.at.utcoffset() is None:
            raise ValueError(f"the time {draft.at} has no time zone")
        life = seconds(config.expires if draft.expires is None else draft.expires)
        if not 0 < life <= LONGEST_TTL:
            raise ValueError("an alert expires after more than no time, and within 28 days")
        if draft.at and draft.at.timestamp() + life <= now:
            raise ValueError(f"an alert set for {draft.at} would have expired by now")
        starts = max(draft.at.timestamp(), now) if draft.at else now
        if starts > now + 366 * 86400:
            raise ValueError(f"the time {draft.at} is more than a year away")
        notification = Notification(id, draft.title, draft.body, starts + life, draft.options, starts)
        check_options(notification)
        if draft.options.link:
            _check_link(draft.options.link)
        alert = Alert(
            notification,
            topics=topics_named(draft.topics),
            created=now,
            starts=starts,
            deadline=_deadline(draft.deadline or config.deadline),
            story=draft.story,
            fresh_since=max(starts - seconds(config.stale_after), 0) if config.stale_after else 0.0,
            match=draft.match,
            excluded=topics_named(draft.without),
            translations={} if draft.translations == {} else _translations(draft),
            replaces=draft.replaces,
            has_sent_lists=True,
        )
    except ValueError as error:
        raise MessageError(str(error)) from None
    _check_audience(alert)
    return alert


def correcting(alert: Alert, draft: Draft, replaced: Alert, original: Alert) -> None:
    """Give a correction the audience and the collapse id of the `original`, the first in the line of `replaced`."""
    if original.plans is None:
        raise MessageError(f'alert "{original.id}" has not gone out: cancel it, and send a new one')
    if alert.starts >= original.correctable_until:
        raise MessageError(
            f'alert "{original.id}" expired over 7 days ago, too long to correct: send a new one'
        )
    options, collapse = alert.notification.options, replaced.notification.options.collapse or replaced.id
    if options.collapse not in (None, collapse):
        raise MessageError(f'a correction keeps the collapse id of its original, "{collapse}": leave it out')
    expires = alert.notification.expires
    if (
        draft.expires is None
    ):  # Or a device that is offline could get the mistake after this has been dropped.
        expires = max(expires, replaced.notification.expires, original.notification.expires)
    options = replace(options, collapse=collapse)
    alert.notification = replace(alert.notification, options=options, expires=expires)
    alert.original, alert.topics = original.id, original.topics
    alert.match, alert.excluded = original.match, original.excluded


def _typed(draft: Draft) -> Draft:
    """Python does not check a Draft's types, and an alert that was stored with a wrong one could not be read back."""
    options = asdict(draft.options) if isinstance(draft.options, Options) else draft.options
    fields = asdict(draft) | {"options": options}
    checked_later = {name: fields.pop(name) for name in ("expires", "match", "translations")}
    try:
        return replace(convert(fields, Draft), **checked_later)
    except ValidationError as error:
        raise MessageError(f"the draft has a wrong value: {error}") from None


def _check_link(link: str) -> None:
    """An app can have any scheme, so only a slip for a web address can be told from a link that is meant."""
    scheme, _, rest = link.lower().partition(":")
    if scheme in _WEB:
        if not re.match(r"//(?!https?:?/)[^/?#]", rest):
            raise ValueError(f'the link should have "{scheme}://" once, and then the name of a site')
    elif len(scheme) <= 6 and difflib.get_close_matches(scheme, _WEB, cutoff=0.8):
        raise ValueError(f'the link starts with "{scheme}:"; did you mean "https:"?')


def _check_audience(alert: Alert) -> None:
    if alert.match not in ("any", "all"):
        raise MessageError(f'match should be "any" or "all", not "{alert.match}"')
    if alert.replaces is not None and (alert.topics or alert.excluded or alert.story or alert.match == "all"):
        raise MessageError(
            "a correction goes to those who were sent its original: leave out topics, match, without and story"
        )
    if max(len(alert.topics), len(alert.excluded)) > MOST_TOPICS:
        raise MessageError(f"an alert goes to from 1 to {MOST_TOPICS} topics, and leaves out at most as many")
    for topic in set(alert.topics).intersection(alert.excluded):
        raise MessageError(f'the topic "{topic}" is both sent to and left out: name it once')


def _translations(draft: Draft) -> dict[str, Text]:
    try:
        given = convert(to_builtins(draft.translations), dict[str, Text])
    except (ValidationError, TypeError) as error:
        raise ValueError(f"translations should give each locale a title and a body: {error}") from None
    if len(given) > MOST_TRANSLATIONS:
        raise ValueError(f"an alert has at most {MOST_TRANSLATIONS} translations")
    if given and not (draft.title.strip() or draft.body.strip()):
        raise ValueError("translations need a title or a body beside them, for devices in other languages")
    found: dict[str, Text] = {}
    for name, text in given.items():
        if not (locale := locale_named(name)):
            raise ValueError("a translation's locale is empty: give a language tag such as en or pt-BR")
        if locale in found:
            raise ValueError(f'there are two translations for "{locale}": letter case and "_" do not matter')
        if not (text.title.strip() or text.body.strip()):
            raise ValueError(f'the translation for "{locale}" needs a title or a body')
        found[locale] = text
    return found
