"""What an alert may say, and the parts of a payload that more than one provider has."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from fanline.errors import MessageError
from fanline.push.providers.base import Notification

Form = TypeVar("Form", bound=Struct)

DEEPEST = 20
MOST_BADGE = 2**31 - 1

_IMAGE = re.compile(r"https://[^\s/]\S*", re.IGNORECASE)
_LINK = re.compile(r"(?!(javascript|data|vbscript):)[a-z][a-z0-9+.-]*:\S+", re.IGNORECASE)


def check_size(
    notification: Notification, name: str, payload: Callable[[Notification], bytes], most: int
) -> None:
    """`payload` gives the bytes that count against the limit of the provider called `name`."""
    try:
        size = len(payload(notification))
        notification.collapse_id.encode()
    except UnicodeEncodeError:
        raise MessageError("the alert holds something that is not valid Unicode text") from None
    if size > most:
        raise MessageError(
            f"the alert is {size:,} bytes as {name} counts it, and the limit is {most:,}: "
            f"shorten the title, body or data by {size - most:,}"
        )


def check_options(notification: Notification) -> None:
    """The rules that hold on every platform."""
    options = notification.options
    for name in ("apns", "android", "web"):
        if not isinstance(own := getattr(options, name), dict):
            raise MessageError(f"options.{name} should be a JSON object")
        if own:
            _check_json(f"options.{name}", own, DEEPEST)
    if options.kind == "background":
        if options.priority == "high":
            raise MessageError("a background push cannot have high priority: Apple refuses it")
        for name in ("badge", "sound", "image"):
            if getattr(options, name) is not None:
                raise MessageError(f"a background push shows nothing, so it takes no {name}")
    if options.badge is not None and not 0 <= options.badge <= MOST_BADGE:
        raise MessageError(f"the badge should be from 0, which clears it, to {MOST_BADGE:,}")
    if options.image is not None and not _IMAGE.fullmatch(options.image):
        raise MessageError("the image should be an https:// address, with no spaces")
    if options.link is not None and not _LINK.fullmatch(options.link):
        raise MessageError("the link should be an address such as https://… or myapp://…, with no spaces")
    for name in ("sound", "collapse"):
        if getattr(options, name) == "":
            raise MessageError(f"the {name} is empty: give it a name, or leave it out")
    if "" in options.data:
        raise MessageError("a data key is empty")
    if options.data:
        refuse_keys(notification, "Fanline", {"alert_id", "link", "image", *_own(notification)}.__contains__)


def _check_json(path: str, value: object, depth: int) -> None:
    """Anything else would be changed, or refused, on its way through the store or to the provider."""
    if not depth:
        raise MessageError(f"{path[:60]}… is nested more than {DEEPEST} deep")
    match value:
        case dict() if all(isinstance(key, str) for key in value):
            for key, each in value.items():
                _check_json(path, key, depth)
                _check_json(f"{path}.{key}", each, depth - 1)
        case list():
            for index, each in enumerate(value):
                _check_json(f"{path}[{index}]", each, depth - 1)
        case str() if not re.search("[\ud800-\udfff]", value):
            pass
        case int() if abs(value) < 2**63:
            pass
        case float() if math.isfinite(value):
            pass
        case _ if value is not None:
            raise MessageError(
                f"{path} is not JSON: use valid text, finite 64-bit numbers, booleans, None, lists, "
                "and dicts with text keys"
            )


def conform(path: str, value: object, form: type[Form]) -> Form:
    """Read a part of the options as `form`, or raise a `MessageError` that names the field."""
    _check_spelling(path, value, form)
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        raise MessageError(f"options.{path}{where.rstrip('`')}: {cause}") from None


def _check_spelling(path: str, value: object, form: type[Struct]) -> None:
    """A device ignores a misspelt key without a word."""
    known = _fields(form)
    for key, each in value.items() if isinstance(value, dict) else ():
        if key not in known and (near := difflib.get_close_matches(key, known, 1, 0.84)):
            raise MessageError(f'options.{path} has "{key}"; did you mean "{near[0]}"?')
        for inner in getattr(known.get(key), "__args__", ()):
            if isinstance(inner, type) and issubclass(inner, Struct):
                _check_spelling(f"{path}.{key}", each, inner)


@cache
def _fields(form: type[Struct]) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(form)}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Objects that both have are merged, and None removes a key. Anything else is taken as it is."""
    whole = dict(base)
    for key, value in changes.items():
        if value is None:
            whole.pop(key, None)
        elif isinstance(value, dict) and isinstance(whole.get(key), dict):
            whole[key] = merged(whole[key], value)
        else:
            whole[key] = value
    return whole


def refuse_id(path: str, fields: Mapping[str, object]) -> None:
    """Receipts depend on `alert_id`, so no option may replace it."""
    if "alert_id" in fields:
        raise MessageError(f'options.{path}: "alert_id" is reserved by Fanline: choose another name')


def refuse_keys(notification: Notification, owner: str, is_reserved: Callable[[str], object]) -> None:
    """Raise `MessageError` if the data has a key that the provider reserves."""
    for key in filter(is_reserved, notification.options.data):
        raise MessageError(f'the data key "{key[:40]}" is reserved by {owner}: choose another name')


def app_data(notification: Notification) -> dict[str, str]:
    """What the app reads: the same keys on every platform."""
    return _own(notification) | notification.options.data


def given(fields: Mapping[str, object]) -> dict[str, Any]:
    """Return the fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def _own(notification: Notification) -> dict[str, str]:
    options = notification.options
    fields = {"link": options.link, "image": options.image}
    if options.kind == "background":
        fields |= {"title": notification.title, "body": notification.body}
    return {"alert_id": notification.id} | {name: value for name, value in fields.items() if value}
