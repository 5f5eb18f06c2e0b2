"""The sandbox's own count of what each token received, against which a sender's report can be checked."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from fanline.push.providers.base import PLATFORMS

MOST_KEPT = 50_000
"""The latest pushes whose content is kept. The counts cover all of them."""


class Push(Struct, frozen=True):
    """A push that the sandbox accepted."""

    alert_id: str
    """The id of its alert."""
    platform: str
    """"apns", "fcm" or "web"."""
    token: str
    """The device that it was for."""
    headers: dict[str, str]
    """Those that say how to deliver it, such as `apns-priority` or `ttl`. Never the credentials."""
    payload: dict[str, Any]
    """APNs's payload, FCM's `message`, or a Web Push message after decryption."""


class Content(NamedTuple):
    """A valid request, less its token, as it came."""

    alert_id: str
    platform: str
    headers: tuple[tuple[bytes, bytes], ...]
    body: bytes

    def to(self, token: bytes) -> Push:
        headers = {name.decode(): value.decode("latin-1") for name, value in self.headers if name[:1] != b":"}
        payload = msgspec.json.decode(self.body)
        payload = payload["message"] if self.platform == "fcm" else payload
        return Push(self.alert_id, self.platform, token.decode(), headers, payload)


class Counts(Struct, frozen=True):
    """What the sandbox was sent, by outcome."""

    accepted: int = 0
    """The requests that it accepted."""
    distinct: int = 0
    """The different tokens among those."""
    repeats: int = 0
    """The accepted requests beyond each token's first."""
    dead: int = 0
    """Its replies that a token is unregistered."""
    refused: int = 0
    """Its refusals that the `refuse` option caused."""
    over_quota: int = 0
    """Its 429 replies that the `fcm_quota` option caused."""


class AlertCounts(Counts, frozen=True):
    """The `Counts` of one alert, in all and for each platform."""

    platforms: dict[str, Counts] = {}
    """The counts of each platform."""


@dataclass(slots=True)
class Deliveries:
    """One alert on one platform."""

    received: dict[bytes, int] = field(default_factory=dict)
    accepted: int = 0
    dead: int = 0
    refused: int = 0
    over_quota: int = 0


class Ledger:
    """What each token received, by alert and platform."""

    def __init__(self, show: Callable[[Push], object] | None = None) -> None:
        self._show = show
        self._latest: deque[tuple[Content, bytes]] = deque(maxlen=MOST_KEPT)
        self.written = asyncio.Event()
        self.alerts: defaultdict[str, dict[str, Deliveries]] = defaultdict(
            lambda: {platform: Deliveries() for platform in PLATFORMS}
        )

    def accept(self, content: Content, token: bytes) -> None:
        deliveries = self.alerts[content.alert_id][content.platform]
        deliveries.accepted += 1
        deliveries.received[token] = deliveries.received.get(token, 0) + 1
        self._latest.append((content, token))
        if self._show:
            self._show(content.to(token))

    def sent(self, alert_id: str | None, token: str | None) -> list[Push]:
        return [
            content.to(to)
            for content, to in self._latest
            if alert_id in (None, content.alert_id) and token in (None, to.decode())
        ]

    def accepted(self, alert_id: str) -> int:
        return sum(deliveries.accepted for deliveries in self.alerts.get(alert_id, {}).values())

    def received(self, alert_id: str) -> dict[str, int]:
        parts = self.alerts.get(alert_id, {}).values()
        return {token.decode(): count for deliveries in parts for token, count in deliveries.received.items()}

    def counts(self) -> dict[str, AlertCounts]:
        return {
            alert_id: AlertCounts(
                *_totals(*parts.values()),
                platforms={platform: Counts(*_totals(deliveries)) for platform, deliveries in parts.items()},
            )
            for alert_id, parts in self.alerts.items()
        }


def _totals(*parts: Deliveries) -> tuple[int, int, int, int, int, int]:
    accepted = sum(deliveries.accepted for deliveries in parts)
    distinct = sum(len(deliveries.received) for deliveries in parts)
    dead, refused = (
        sum(deliveries.dead for deliveries in parts),
        sum(deliveries.refused for deliveries in parts),
    )
    return (
        accepted,
        distinct,
        accepted - distinct,
        dead,
        refused,
        sum(deliveries.over_quota for deliveries in parts),
    )
