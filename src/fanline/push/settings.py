"""The `[push]` section of fanline.toml."""

from typing import Any

from msgspec import Struct

from fanline import settings
from fanline.durations import Deadline, seconds
from fanline.errors import ConfigError
from fanline.push.providers.base import PUSH_SERVICES, ApnsSettings, FcmSettings, WebSettings, section_of

KEEP = 30 * 86400
"""How long an alert's report lasts after it expires, and how long a removed token can be restored."""
KEEP_SENT_LISTS = 7 * 86400
"""How long after it expires an alert can be corrected. That takes 12 bytes for each recipient."""
KEEP_SUMMARIES = 800 * 86400
"""Long enough to set a month beside the same month of each of the two years before."""


class OtherApp(Struct, frozen=True, forbid_unknown_fields=True):
    """`[push.apps.NAME.apns]` and so on, for subscribers whose `app` is NAME."""

    apns: ApnsSettings | None = None
    fcm: FcmSettings | None = None
    web: WebSettings | None = None


class PushSettings(Struct, frozen=True):
    """The providers' credentials, and how alerts are sent."""

    apns: ApnsSettings | None = None
    """The section `[push.apns]`, for Apple devices."""
    fcm: FcmSettings | None = None
    """The section `[push.fcm]`, for Android devices."""
    web: WebSettings | None = None
    """The section `[push.web]`, for browsers."""
    apps: dict[str, OtherApp] = {}
    """The credentials of further apps, for subscribers whose `app` is NAME.

    `[push.apps.NAME.apns]`, `[push.apps.NAME.fcm]` and `[push.apps.NAME.web]` take the same settings as those
    three.
    """
    deadline: str = "90% in 2m"
    """What an alert's report measures against, unless it has its own. Senders go at full speed whatever it is."""
    expires: str | float = "1h"
    """How long an alert goes on trying those that it has not reached, unless it has its own `expires`."""
    window: int = 10_000
    """The most pushes that a sender has sent and not yet recorded, and so the most that its crash repeats.

    A sender holds 12 slices of about 1,000 devices, so more than 12,000 changes nothing.
    """
    backoff: str | float = "1s"
    """The first wait before a retry, where the provider names none. It doubles, up to a minute.

    Apple advises 15 minutes after a 5xx reply, by when news is stale. Set `"15m"` to follow that advice.
    """
    fcm_quota: int = 600_000
    """Your FCM quota in messages a minute, which all senders share, or 0 for no limit. Fanline uses 97% of it."""
    fcm_ramp: str | float = "60s"
    """How long the rate to FCM takes to climb from 5% of the quota to all of it. It sinks as fast while idle."""
    stale_after: str | float | None = None
    """Leave out tokens that have not been registered again for this long. By default none is left out.

    Once a token has been left out for 30 days, alerts to its topic delete it. Any change to this setting starts
    those 30 days afresh, so undoing a mistake brings everyone back.
    """

    def __post_init__(self) -> None:
        for name in ("deadline", "expires", "backoff", "fcm_ramp", "stale_after"):
            try:
                if (value := getattr(self, name)) is not None:
                    Deadline.parse(value) if name == "deadline" else seconds(value)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        if self.window < 1:
            raise ValueError("window: it should be 1 or more")
        if self.fcm_quota < 0:
            raise ValueError("fcm_quota: it should be 0, for none, or more")

    def provider(self, channel: str) -> Any:
        if not (found := self._find(channel)):
            raise ConfigError(
                f"there are {channel} subscribers, but no [{section_of(channel)}] section in fanline.toml"
            )
        return found

    @property
    def is_set_up(self) -> bool:
        """Whether there is any provider. Devices may be added ahead of that."""
        return bool(self.apns or self.fcm or self.web or self.apps)

    def reaches(self, channel: str) -> bool:
        """One subscriber on a channel that has no credentials would get every alert to its topics refused."""
        return bool(self._find(channel))

    def push_type(self, channel: str) -> str | None:
        """Where it has one, any push rings a call or changes what is shown, so none can be a background push."""
        found = self._find(channel)
        return found.push_type if isinstance(found, ApnsSettings) else None

    def web_services(self, channel: str) -> tuple[str, ...]:
        """For `normalise`: the hosts that a subscription on this channel may name."""
        found = self._find(channel)
        return found.hosts if isinstance(found, WebSettings) else PUSH_SERVICES

    def _find(self, channel: str) -> object:
        platform, _, app = channel.partition(":")
        return getattr(self.apps.get(app) if app else self, platform, None)


def load() -> PushSettings:
    """Read the section."""
    return settings.load(PushSettings, "push")
