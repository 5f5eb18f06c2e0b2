"""How a sandbox behaves, and which tokens it calls dead."""

import math
import zlib
from dataclasses import dataclass
from typing import Literal, get_args

from fanline.errors import UsageError
from fanline.push.sandbox.reasons import STATUSES
from fanline.settings import suggestion

Service = Literal["apns", "fcm", "web", "web2"]
"""There are two Web Push services, so that one can fail while the other works."""


@dataclass(frozen=True, kw_only=True)
class SandboxOptions:
    """The sandbox's latency, limits and faults."""

    latency: float = 0.0
    """Seconds before each reply."""
    dead: float = 0.0
    """The share of tokens that are unregistered; always the same ones."""
    dead_for: float = 0.0
    """How many seconds ago APNs says that they died."""
    refuse: float = 0.0
    """The share of tokens that are refused; always the same ones."""
    refuse_reason: str | None = None
    """Their reason, on each service that has it. By default each service's reply to another app's token."""
    fcm_quota: int = 0
    """FCM messages a minute, past which the answer is 429; 0 for no limit."""
    apns_streams: int = 1000
    """The streams that an APNs connection allows, once it has authenticated."""
    fcm_streams: int = 100
    """The streams that an FCM connection allows."""
    web_streams: int = 100
    """The streams that a Web Push connection allows."""
    apns_port: int = 0
    """The port of APNs. 0 takes the port of this folder's last run, or a free one."""
    fcm_port: int = 0
    """The port of FCM. 0 takes the port of this folder's last run, or a free one."""
    web_port: int = 0
    """The port of Web Push. 0 takes the port of this folder's last run, or a free one."""
    web2_port: int = 0
    """The port of the second Web Push service. 0 takes the port of this folder's last run, or a free one."""
    oauth_port: int = 0
    """The port of Google's token service. 0 takes the port of this folder's last run, or a free one."""
    fail: float = 0.0
    """The share of valid requests, picked at random, that are refused."""
    fail_status: int = 503
    """The status of those refusals."""
    fail_reason: str | None = None
    """Their APNs reason or FCM error code; by default the usual one for the status."""
    retry_after: int | None = None
    """Their Retry-After header, in seconds."""
    retry_as_date: bool = False
    """Write Retry-After as a date."""
    fail_html: bool = False
    """Give those refusals a web page for a body, as a proxy would."""
    reset: float = 0.0
    """The share of streams, picked at random, that get REFUSED_STREAM."""
    error_limit: int = 0
    """Drop an APNs connection after this many 4xx replies, other than 410; 0 for never."""
    goaway_every: int = 0
    """End each connection with GOAWAY after this many requests; 0 for never."""
    goaway_reason: str | None = None
    """End each APNs connection at its first request, with a GOAWAY that gives this reason."""
    only: Service | None = None
    """Apply the options to this service alone. The others behave as by default."""
    silent: bool = False
    """Accept and count requests, but never reply."""

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise UsageError(f"sandbox option {name}: {value} is not from {least} to {most}")
        if self.only not in (None, *get_args(Service)):
            raise UsageError(
                f'sandbox option only: "{self.only}" is not one of {", ".join(get_args(Service))}'
            )
        known = {reason for table in STATUSES.values() for reason in table}
        if self.refuse_reason is not None and self.refuse_reason not in known:
            raise UsageError(
                f'sandbox option refuse_reason: no service answers "{self.refuse_reason}"'
                + suggestion(self.refuse_reason, known)
            )


_RANGES: dict[str, tuple[float, float]] = {
    "latency": (0, 3600),
    "dead": (0, 1),
    "dead_for": (0, 10**9),
    "refuse": (0, 1),
    "fcm_quota": (0, math.inf),
    "reset": (0, 1),
    "error_limit": (0, math.inf),
    "web_streams": (1, 100_000),
    "web2_port": (0, 65_535),
    "web_port": (0, 65_535),
    "apns_streams": (1, 100_000),
    "fcm_streams": (1, 100_000),
    "apns_port": (0, 65_535),
    "fcm_port": (0, 65_535),
    "oauth_port": (0, 65_535),
    "fail": (0, 1),
    "fail_status": (400, 599),
    "retry_after": (0, 86_400),
    "goaway_every": (0, math.inf),
}


def is_dead(token: str | bytes, share: float) -> bool:
    """Whether a sandbox whose `dead` option is `share` answers that this token is unregistered."""
    return _lot(token) < share


def is_refused(token: str | bytes, share: float) -> bool:
    """Whether a sandbox whose `refuse` option is `share` refuses this token. Dead tokens are the last to be chosen."""
    return _lot(token) >= 1 - share


def _lot(token: str | bytes) -> float:
    return zlib.crc32(token.encode() if isinstance(token, str) else token) / 2**32
