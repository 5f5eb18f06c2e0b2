"""The push app's topics and tables. Its messages only point at rows, so no token ever enters a queue.

A channel is a platform, or `platform:app` for a further app: one set of credentials, and the tokens it serves.
"""

from typing import NamedTuple

from msgspec import Struct

from fanline import App
from fanline.push.providers.base import PLATFORMS


class Slice(Struct, frozen=True, omit_defaults=True):
    """About a thousand of an alert's recipients on one channel: one range of token hashes."""

    alert: str
    channel: str
    index: int
    epoch: int
    """How often the channel has been resumed. Slices from before a halt have been acknowledged."""
    original: str | None = None
    """For a correction, the alert whose slice of the same index it must not overtake."""


class PushKey(NamedTuple):
    """One message to one device."""

    recipient: str
    """The hash of the user or the token that it was addressed to."""
    name: str


app = App("push")

scheduled = app.topic("scheduled", str)
slices = {platform: app.topic(platform, Slice) for platform in PLATFORMS}
messages = {platform: app.topic(f"{platform}_messages", PushKey) for platform in PLATFORMS}

# Every conditional write of push's is safe to make twice, so its busy tables do without `exact` and its price.
subscriber_table = app.table("subscribers", exact=False)
alert_table = app.table("alerts", exact=False)


def platform_of(channel: str) -> str:
    """Return the platform of a channel: `apns`, for `apns:sport`."""
    return channel.partition(":")[0]
