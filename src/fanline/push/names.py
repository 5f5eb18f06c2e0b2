"""The one spelling of a topic, a channel and a device, however people write them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fanline.errors import MessageError, UsageError
from fanline.push.providers.tokens import normalise, platform_named
from fanline.push.settings import PushSettings


@lru_cache(4096)
def topic_named(text: str) -> str:
    """Raises ValueError. Letter case does not matter, nor whether accents are composed, as on a Mac."""
    name = unicodedata.normalize("NFC", text.strip().casefold())
    if not name.isprintable() or not re.fullmatch(r"\w.{0,199}", name):
        fault = "should start with a letter or digit, and have at most 200 printable characters"
        raise ValueError(f"the topic {fault if name else 'is empty'}")
    return name


class NoSuchTopic(MessageError, UsageError):
    """No device has subscribed to a topic of this name."""


def channel_named(platform: str, app: str | None) -> str:
    """Return `platform`, or `platform:app`. Raises ValueError."""
    if app and not re.fullmatch(r"[\w.-]{1,60}", app, re.ASCII):
        raise ValueError('the app should be a name of up to 60 letters, digits, "_", "." and "-"')
    return f"{platform}:{app}" if app else platform


@lru_cache(4096)
def locale_named(text: str) -> str:
    """Return a language tag in lower case, such as `pt-br`, or "" for none. Raises ValueError.

    It reads what each platform gives: `pt-BR`, `pt_BR.UTF-8`, iOS's `en_US@rg=gbzzzz`, and Java's `zh_CN_#Hans`.
    """
    tag = re.sub(r"[.@].*", "", text.strip().lower()).replace("_", "-")
    tag = re.sub(r"^([a-z]+)(-\w+)?-+#([a-z]{4})\b.*", r"\1-\3\2", tag)
    tag = re.sub(r"-+#.*|-[a-z]-.*", "", tag)  # Extensions choose calendars and units, not words.
    if tag and not re.fullmatch(r"[a-z]{2,3}(-[a-z0-9]{2,8}){0,4}", tag):
        raise ValueError(f'the locale "{text[:20]}" is not a language tag such as en or pt-BR')
    return tag


def topics_named(texts: Iterable[str]) -> list[str]:
    """Each once, in order."""
    try:
        return list(dict.fromkeys(map(topic_named, texts)))
    except ValueError as error:
        raise MessageError(str(error)) from None


def device_named(platform: str, app: str | None, token: str, settings: PushSettings) -> tuple[str, bytes]:
    """Its channel and its token."""
    try:
        platform = platform_named(platform)
        channel = channel_named(platform, app)
        return channel, normalise(platform, token, settings.web_services(channel))
    except ValueError as error:
        raise MessageError(str(error)) from None


class Device(Struct, kw_only=True, forbid_unknown_fields=True):
    """One device."""

    platform: Annotated[str, Meta(description="apns (or ios), fcm (or android), or web", examples=["apns"])]
    token: Annotated[str | dict[str, Any], Meta(description="For web, the browser's PushSubscription")]
    app: Annotated[str | None, Meta(description="One of the [push.apps] in fanline.toml")] = None

    def channel_and_token(self, push: PushSettings) -> tuple[str, bytes]:
        text = self.token if isinstance(self.token, str) else msgspec.json.encode(self.token).decode()
        return device_named(self.platform, self.app, text, push)


def pattern_named(text: str) -> str:
    """A topic, or the start of one and then `*`. Raises ValueError."""
    return "*" if text.strip() == "*" else topic_named(text)


def matches(topic: str, patterns: Iterable[str]) -> bool:
    """Whether any of the patterns covers the topic."""
    return any(topic.startswith(each[:-1]) if each.endswith("*") else topic == each for each in patterns)
