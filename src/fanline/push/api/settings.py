"""The `[web.push]` section of fanline.toml."""

from msgspec import Struct

from fanline import settings
from fanline.durations import per_second


class ApiSettings(Struct, frozen=True):
    """The limits on the routes of the push API that need no key."""

    rate: str = "100/s"
    """The requests that each client address may make. A mobile carrier puts many phones behind one address."""
    burst: int = 1000
    """How many requests a client may send at once, above that rate."""
    new_topics: str | list[str] = "*"
    """The topics that a device may create by registering, such as `["breaking/*", "weather"]`, or `[]` for none."""
    most_new_topics: int = 1000
    """How many of those topics are listed before an editor has used them. With 0, devices may create none."""

    def __post_init__(self) -> None:
        try:
            per_second(self.rate)
        except ValueError as error:
            raise ValueError(f"rate: {error}") from None
        if self.burst < 1:
            raise ValueError("burst: it should be 1 or more")
        if self.most_new_topics < 0:
            raise ValueError("most_new_topics: it should be 0 or more")


def load() -> ApiSettings:
    """Read the section."""
    return settings.load(ApiSettings, "web.push")
