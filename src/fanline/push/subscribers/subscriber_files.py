"""Read a subscriber file as people have it: CSV with any usual separator, JSON, or a bare list of tokens."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any, TextIO

import msgspec

from fanline import MessageError
from fanline.push import settings
from fanline.push.names import channel_named, locale_named, topic_named
from fanline.push.providers.base import section_of
from fanline.push.providers.tokens import normalise, platform_named
from fanline.push.subscribers.dates import Ambiguous, Dates, Order
from fanline.push.subscribers.layouts import COLUMNS, NULLS, Layout, LeftOut, column_named
from fanline.push.subscribers.users import user_named

HEADER_WITHIN = 50
"""Lines. Whatever stands above the header is a title."""
MOST_FAULTS_SHOWN = 10

_Row = tuple[int, Layout, list[str] | str]
"""Its line, what its cells mean, and those cells or what is wrong with it."""
_BARE = Layout(["token"], {})
_SEPARATORS = re.compile(r"[,;|]")
_ESCAPED = ("=", "+", "-", "@", "'", '["')
_ROUNDED = re.compile(r"\d+\.0|\d\.\d+E\+\d+")
"""Whole numbers that have been through floating point, as in pandas or a spreadsheet."""


class Subscriber(msgspec.Struct, frozen=True, gc=False):
    """One device in one topic, checked."""

    token: bytes
    channel: str
    topic: str
    registered: float | None
    locale: str = ""
    user: str = ""


@dataclass
class Reading:
    """How to read a file, and then which of its rows were passed over."""

    mapping: Mapping[str, str] = field(default_factory=dict)
    dates: Order | None = None
    skip_bad: bool = False
    left_out: Counter[str] = field(default_factory=Counter)
    """Sound rows that are no subscribers, by reason."""
    bad: int = 0
    faults: list[str] = field(default_factory=list)

    def listed_faults(self) -> list[str]:
        more = self.bad - len(self.faults)
        return [*self.faults, f"and {more:,} more bad rows"] if more else self.faults


def subscribers(
    text: TextIO, name: str, defaults: Mapping[str, str], reading: Reading | None = None
) -> Iterator[Subscriber]:
    """`defaults` fill what the file leaves out. After the last good row, raises if any was bad."""
    reading = reading or Reading()
    services, dates = cache(partial(_services, settings.load())), Dates(reading.dates)
    platform_default, topic_default, app_default = (defaults.get(c, "") for c in COLUMNS[1:4])
    waiting = bytearray()  # By line: 1 where a date needs the rest of the file to be understood.

    def read(rows: Iterable[_Row], *, is_last: bool) -> Iterator[Subscriber]:
        for line, layout, row in rows:
            try:
                if isinstance(row, str):
                    raise ValueError(row)
                token, platform, topic, app, registered, locale, user = layout.cells(row)
                platform, channel, topics = _where(
                    platform or platform_default or layout.platform,
                    topic or topic_default,
                    app or app_default,
                )
                device = normalise(platform, token, services(channel))
                time = dates.read(registered) if (registered := registered.strip()) else None
                locale, user = locale and _locale(locale), user and _user(user.strip())
                for topic in topics:
                    yield Subscriber(device, channel, topic, time, locale, user)
            except LeftOut as why:
                reading.left_out[str(why)] += 1
            except (ValueError, MessageError) as error:
                if isinstance(error, Ambiguous) and not is_last:
                    waiting.extend(bytes(line - len(waiting)) + b"\1")
                # Joined files repeat their header.
                elif isinstance(row, str) or [*map(column_named, row[:-1])] != layout.names:
                    reading.bad += 1
                    if isinstance(error, Ambiguous) and reading.skip_bad:
                        raise MessageError(f"{name} line {line}: {error}") from None
                    if reading.bad <= MOST_FAULTS_SHOWN:
                        reading.faults.append(f"{name} line {line}: {error}")

    yield from read(_rows(text, name, defaults, reading.mapping), is_last=False)
    if waiting:
        dates.settle()
        again = _rows(text, name, defaults, reading.mapping)
        yield from read((row for row in again if row[0] < len(waiting) and waiting[row[0]]), is_last=True)
    if reading.bad and not reading.skip_bad:
        hint = "Nothing was imported. To import the other rows, pass --skip-bad."
        raise MessageError("\n".join([*reading.listed_faults(), hint]))


def topic_cell(topic: str) -> str:
    """Return the cell that is read as this one topic."""
    return msgspec.json.encode([topic]).decode() if _SEPARATORS.search(topic) else topic


def user_cell(user: str) -> str:
    """Return the cell that is read as this user's id, and that a spreadsheet takes for text."""
    return f"'{user}" if user.startswith(_ESCAPED) or _ROUNDED.fullmatch(user) or user in NULLS else user


def _services(config: settings.PushSettings, channel: str) -> tuple[str, ...]:
    """The hosts that the channel's subscriptions may name. Raises ValueError if nothing could be sent on it."""
    if config.is_set_up and not config.reaches(channel):
        hint = ", or pass --map app= to ignore the column" if ":" in channel else ""
        raise ValueError(f"there is no [{section_of(channel)}] section in fanline.toml: add it{hint}")
    return config.web_services(channel)


def _rows(text: TextIO, name: str, defaults: Mapping[str, str], mapping: Mapping[str, str]) -> Iterator[_Row]:
    text.seek(0)
    opening = list(islice(text, HEADER_WITHIN))
    text.seek(0)
    first = next((line.strip() for line in opening if line.strip()), "")
    if not first:
        raise MessageError(f"{name} is empty")
    if first.startswith("{"):
        return _objects(((n, line) for n, line in enumerate(text, 1) if line.strip()), mapping)
    if re.match(r'\[\s*([{"]|$)', first):
        try:
            return _objects(
                enumerate(map(bytes, msgspec.json.decode(text.read(), type=list[msgspec.Raw])), 1), mapping
            )
        except (msgspec.DecodeError, RecursionError) as error:
            raise MessageError(f"{name} is not a JSON array: {error}") from None
    headers = [
        (number, separator, layout)
        for number, line in enumerate(opening, 1)
        for separator in ",;\t|"
        if len(line) < 20_000
        and "token" in (layout := Layout(next(csv.reader([line], delimiter=separator)), mapping)).places
    ]
    if headers:
        number, separator, layout = max(headers, key=lambda header: len(header[2].places))
        _check(layout, f"{name} line {number}", defaults, mapping)
        return _table(text, number, separator, layout)
    if mapping.get("token"):
        raise MessageError(f'{name} has no "{mapping["token"]}" column, which --map names')
    if mapping or not {"platform", "topic"} <= defaults.keys() or _SEPARATORS.search(first.split("{")[0]):
        raise MessageError(
            f"{name} has no header with the columns token, platform and topic; name yours as in "
            "--map token=COLUMN, or for a bare list of tokens, pass --platform and --topic"
        )
    return ((n, _BARE, [line.strip().strip('"'), ""]) for n, line in enumerate(text, 1) if line.strip())


def _check(layout: Layout, where: str, defaults: Mapping[str, str], mapping: Mapping[str, str]) -> None:
    for heading in mapping.values():
        if heading and column_named(heading) not in layout.names:
            raise MessageError(f'{where}: there is no "{heading}" column, which --map names')
    for place in layout.places.values():
        if layout.names.count(layout.names[place]) > 1:
            raise MessageError(f'{where}: there are two "{layout.names[place]}" columns')
    for column in ("topic",) if layout.platform else ("platform", "topic"):
        if column not in layout.places and column not in defaults:
            raise MessageError(f'{where}: there is no "{column}" column; add one, or pass --{column}')


def _table(text: TextIO, header: int, separator: str, layout: Layout) -> Iterator[_Row]:
    width = len(layout.names)
    reader = csv.reader(islice(text, header, None), delimiter=separator, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            if len(row) != width:
                if "".join(row[width:]).strip():
                    yield (
                        header + reader.line_num,
                        layout,
                        f"it has {len(row)} cells, and the header has {width}",
                    )
                    continue
                row = (row + [""] * width)[:width]
            row.append("")
            if row[0].strip() or "".join(row).strip():
                yield header + reader.line_num, layout, row
    except csv.Error as error:
        # The rest of the file is lost with it, so this is no row to skip.
        raise MessageError(f"line {header + reader.line_num}: {error}; is a quote left open?") from None


def _objects(items: Iterable[tuple[int, str | bytes]], mapping: Mapping[str, str]) -> Iterator[_Row]:
    layout = lru_cache(64)(lambda keys: Layout(keys, mapping))
    for number, item in items:
        try:
            found = msgspec.json.decode(item, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            yield number, _BARE, f"it is not a JSON object: {error}"
            continue
        if "model" in found and isinstance(found.get("fields"), dict):  # Django's dumpdata.
            found = {"registration_id": "", **found["fields"], "model": found["model"], "pk": ""}
        elif "endpoint" in found and "keys" in found:  # A browser's subscription is a token in itself.
            found = {"token": found, **found}
        yield number, layout(tuple(found)), [*map(_text, found.values()), ""]


def _text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def _user(text: str) -> str:
    if text.startswith("'"):
        return user_named(text[1:])
    if text.startswith('["'):
        raise ValueError(f"the user {text[:30]} is a natural key, not an id: dump without --natural-foreign")
    if _ROUNDED.fullmatch(text) and not text.endswith(".0"):
        raise ValueError(f'the user "{text[:20]}" was rounded by a spreadsheet: export that column as text')
    return text and user_named(text.removesuffix(".0") if _ROUNDED.fullmatch(text) else text)


def _locale(text: str) -> str:
    try:
        return locale_named(text)
    except ValueError as error:
        raise ValueError(f"{error}; to ignore the column, pass --map locale=") from None


@lru_cache(4096)
def _where(platform: str, topics: str, app: str) -> tuple[str, str, list[str]]:
    platform, topics = platform_named(platform), topics.strip()
    if topics.startswith('["'):
        names = msgspec.json.decode(topics, type=list[str])
    elif topics.startswith(("{", "[")):  # An array, as PostgreSQL or Python prints it.
        names = [name.strip(" \"'") for name in topics[1:-1].split(",")]
    else:
        names = [name for name in _SEPARATORS.split(topics) if name.strip()]
    return platform, channel_named(platform, app.strip()), [*dict.fromkeys(map(topic_named, names or [""]))]
