"""What every provider takes and gives back. Light to import."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

from msgspec import Struct, field

from fanline import clock

PLATFORMS = ("apns", "fcm", "web")

# No character here means anything in a path, a header or a JSON string.
TOKEN_PATTERNS: dict[str, re.Pattern[str]] = {
    "apns": re.compile(r"[0-9A-Fa-f]{1,512}"),
    "fcm": re.compile(r"[0-9A-Za-z_:.-]{1,4096}"),
}
_FIT_FOR_A_HEADER = re.compile(r"[0-9A-Za-z_.:-]{1,64}")

PUSH_SERVICES = (
    "fcm.googleapis.com",  # Chrome, and most browsers built on it.
    "jmt17.google.com",  # Chromium, and Chrome's test builds.
    "updates.push.services.mozilla.com",
    "*.push.apple.com",
    "*.notify.windows.com",  # Edge.
)
LONGEST_TTL = 28 * 86400

Cache = Callable[[str, float, Callable[[], Awaitable[str]]], Awaitable[str]]
"""`(name, lifetime, make)`: the value kept under a name, made anew once `lifetime` seconds old."""


class ApnsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The credentials for Apple's push service: either a key with its two ids, or a certificate."""

    bundle_id: str
    """The app's bundle id, which is required."""
    key_file: str | None = None
    """The path of the `.p8` signing key."""
    key_id: str | None = None
    """The id of that key."""
    team_id: str | None = None
    """The id of the Apple developer team that owns the key."""
    certificate_file: str | None = None
    """In place of a key: a `.p12` file, or one PEM file with the certificate and its private key."""
    certificate_password: str | None = None
    """The password of that file, if it has one."""
    environment: Literal["production", "sandbox"] = "production"
    """`"production"`, or `"sandbox"` for Apple's development service, which takes tokens from Xcode builds."""
    push_type: Literal["voip", "liveactivity", "complication"] | None = None
    """`"voip"`, `"liveactivity"` or `"complication"`, where the subscribers' tokens are of that type.

    Fanline adds the type's suffix to the bundle id. By default pushes are ordinary ones.
    """
    endpoint: str | None = None
    """Another server to send to in place of Apple's, as `https://host:port`."""
    ca_file: str | None = None
    """A PEM file of the certificate authorities to trust. By default the system's."""
    connections: int = 10
    """The most connections that one sender opens, as it needs them. Each carries about 1,000 requests at once."""
    timeout: str | float = "15s"
    """How long a request may go unanswered. It is then retried, and counted as a possible repeat."""


class FcmSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The credentials for Firebase Cloud Messaging."""

    service_account_file: str
    """The path of a key from the Firebase console, under Service accounts. It is required, and names the project."""
    installation_ids: bool = False
    """If true, installation ids (tokens of 22 characters) go in FCM's `fid` field, and not in `token`."""
    data_only: bool = False
    """If true, every alert goes to Android as a data message, which your app must show itself."""
    endpoint: str = "https://fcm.googleapis.com"
    """The server to send to, as `https://host:port`."""
    ca_file: str | None = None
    """A PEM file of the certificate authorities to trust. By default the system's."""
    connections: int = 100
    """The most connections that one sender opens, as it needs them. Each carries 100 requests at once."""
    timeout: str | float = "15s"
    """How long a request may go unanswered. It is then retried, and counted as a possible repeat."""


class WebSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The credentials for Web Push."""

    key_file: str
    """The path of the VAPID private key, in PEM or base64. It is required, and `fanline push vapid` makes one."""
    subject: str
    """A `mailto:` or `https://` address at which a push service can reach you. It is required."""
    services: tuple[str, ...] | str = PUSH_SERVICES
    """The only hosts that a subscription may name, each as `host`, `host:port` or `*.domain`.

    Your list replaces the default, which has the push services of Google, Mozilla, Apple and Microsoft.
    """
    ca_file: str | None = None
    """A PEM file of the certificate authorities to trust. By default the system's."""
    connections: int = 100
    """The most connections that one sender opens to each push service."""
    timeout: str | float = "15s"
    """How long a request may go unanswered. It is then retried, and counted as a possible repeat."""

    def __post_init__(self) -> None:
        for host in self.hosts:
            if not re.fullmatch(r"(\*\.[a-z0-9-]+\.)?[a-z0-9-]+(\.[a-z0-9-]+)*(:\d{1,5})?", host):
                raise ValueError(f'services: "{host}" is not of the form host, host:port or *.example.org')

    @property
    def hosts(self) -> tuple[str, ...]:
        names = self.services.split(",") if isinstance(self.services, str) else self.services
        return tuple(name.strip().lower().removesuffix(":443") for name in names)


ProviderSettings = ApnsSettings | FcmSettings | WebSettings


def section_of(channel: str) -> str:
    """Where fanline.toml has the settings of a platform, or of `platform:app`."""
    platform, _, app = channel.partition(":")
    return f"push.apps.{app}.{platform}" if app else f"push.{platform}"


class Options(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What an alert may have beside its title and body."""

    kind: Literal["alert", "background"] = "alert"
    """An `"alert"` is shown to the reader. A `"background"` push wakes the app and shows nothing."""
    priority: Literal["high", "normal"] | None = None
    """How urgently the provider delivers it. By default high, and normal for a background push."""
    collapse: str | None = None
    """The collapse id. A later alert with the same one replaces this on the device. By default the alert's id."""
    badge: int | None = None
    """The number on the app's icon. 0 clears it."""
    sound: str | None = None
    """The name of a sound in your app, or `"default"`."""
    image: str | None = None
    """The `https://` address of a picture to show with it."""
    link: str | None = None
    """An address for your app or page to open."""
    data: dict[str, str] = {}
    """Keys and values for your app to read."""
    apns: dict[str, Any] = {}
    """Merged into Apple's payload: `{"aps": {"category": "STORY"}}`. Here and below, None removes a key."""
    android: dict[str, Any] = {}
    """Merged into FCM's `android`. With `"data_only": True` the app shows the alert, and not the system."""
    web: dict[str, Any] = {}
    """Merged into the JSON that the service worker reads."""


class Notification(Struct, frozen=True, forbid_unknown_fields=True):
    """What a provider sends to each token."""

    id: str
    title: str
    body: str
    expires: float  # Epoch seconds.
    options: Options = Options()
    as_of: float | None = None
    """When what it says was current, in epoch seconds. None is whenever it is sent."""

    @property
    def ttl(self) -> int:
        """The seconds from now for which a provider may hold it. Never 0, which Microsoft refuses."""
        return int(min(max(self.expires - clock.now(), 1), LONGEST_TTL))

    @property
    def has_text(self) -> bool:
        return bool(self.title.strip() or self.body.strip())

    @property
    def is_shown(self) -> bool:
        """False for a background push, and for one that only sets the badge."""
        return self.options.kind == "alert" and self.has_text

    @property
    def is_urgent(self) -> bool:
        return self.options.kind == "alert" and self.options.priority != "normal"

    @property
    def collapse_id(self) -> str:
        """The same on every attempt, so that a device shows a repeat once. Fit for a header."""
        name = self.options.collapse or self.id
        if _FIT_FOR_A_HEADER.fullmatch(name):
            return name
        return hashlib.sha256(name.encode()).hexdigest()[:32]


class Replies(Struct):
    """The outcome of one `send`. Each token is counted in `accepted`, or has its index in one list."""

    accepted: list[tuple[float, int]] = field(default_factory=list)
    """When, in epoch seconds, and how many then."""
    gone: list[tuple[int, float | None]] = field(default_factory=list)
    """Dead tokens, each with the time since when, if the provider says."""
    suspect: list[int] = field(default_factory=list)
    """Refused as bad tokens, which a wrong key or environment would also make of good ones."""
    failed: list[int] = field(default_factory=list)
    """Not worth another try, though the token may be good."""
    retry: list[int] = field(default_factory=list)
    retry_after: float = 0.0
    """The least wait, in seconds, that the provider asks for."""
    in_doubt: int = 0
    """How many of `retry` may have been delivered."""
    halt: str | None = None
    """The cause and fix of an error that concerns every token. Those not reached are in `retry`."""
    reasons: dict[str, int] = field(default_factory=dict)
    """Why tokens were not accepted. The names are Fanline's or from its tables, never a server's text."""
    rejected: list[int] = field(default_factory=list)
    """Those of `failed` that a change of settings might reach. If they are most, it is worth a halt."""
    rejection: str | None = None
    """The cause and fix for the first of them."""
    barred: list[int] = field(default_factory=list)
    """Those of `retry` whose replies caused `halt`, if they are too few to be sure that it concerns everyone."""
    unanswered: list[int] = field(default_factory=list)
    """Which of `retry` may have been delivered."""
    passing: dict[str, str] = field(default_factory=dict)
    """The `reasons` that should pass by themselves, each as an "outage" or as "throttled"."""

    def why_not(self, channel: str) -> str:
        """Say why a push to one device was not accepted."""
        return self.halt or f"{channel} did not accept it: {', '.join(self.reasons)}"

    def add(self, part: "Replies", indexes: list[int]) -> None:
        """Add the outcomes of another `send`, whose own indexes are positions in `indexes`."""
        is_sure = any(each.halt and not each.barred for each in (self, part))
        self.accepted += part.accepted
        self.gone += [(indexes[at], since) for at, since in part.gone]
        for name in ("suspect", "failed", "retry", "rejected", "barred", "unanswered"):
            getattr(self, name).extend(indexes[at] for at in getattr(part, name))
        if is_sure:
            self.barred = []
        self.retry_after = max(self.retry_after, part.retry_after)
        self.in_doubt += part.in_doubt
        self.passing |= part.passing
        self.halt, self.rejection = self.halt or part.halt, self.rejection or part.rejection
        for reason, number in part.reasons.items():
            self.count(reason, number)

    def count(self, reason: str, number: int) -> None:
        if number:
            self.reasons[reason] = self.reasons.get(reason, 0) + number

    def reject(self, indexes: list[int], why: str | None) -> None:
        if indexes:
            self.failed += indexes
            self.rejected += indexes
            self.rejection = self.rejection or why


class Provider(Protocol):
    """A connection to one platform's service, as `connect` returns it."""

    def check(self, notification: Notification) -> None:
        """Raise MessageError if the provider would refuse this notification."""

    async def send(self, notification: Notification, tokens: list[bytes]) -> Replies:
        """Try each token once. Calls may overlap; notifications share the connections equally."""

    def stop(self, notification_id: str) -> None:
        """Have its sends under way start no more requests. Those tokens come back in `retry`."""

    async def close(self) -> None:
        """Drop the connections for good. A `send` under way returns, with what was in flight in doubt."""
