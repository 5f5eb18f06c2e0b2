"""The `[web]` section of fanline.toml. Its subsections are the services' own."""

import re

from msgspec import Struct

from fanline import settings


class ServerSettings(Struct, frozen=True):
    """The settings that the dashboard, the push API and an app's own HTTP services share."""

    proxies: int = 0
    """How many proxies each request passes, each adding to `X-Forwarded-For`. That is how a client's address is
    found.
    """
    hosts: str | list[str] = ""
    """The host names that the server answers to, such as `["push.example.org"]`.

    By default a server on loopback with no proxy answers only to `localhost` and to addresses, and any other to
    every name.
    """
    origins: str | list[str] = ""
    """The sites whose pages may call the server from a browser, such as `["https://example.org"]`."""

    def __post_init__(self) -> None:
        if self.proxies < 0:
            raise ValueError("proxies: it should be 0 or more")
        for host in listed(self.hosts):
            if not re.fullmatch(r"[a-z0-9_.-]+", host):
                raise ValueError(f'hosts: "{host}" should be a name alone, such as "api.example.org"')
        for origin in listed(self.origins):
            if not re.fullmatch(r"https?://[^/*\s]+", origin):
                raise ValueError(f'origins: "{origin}" should be like "https://example.org", with no path')


def listed(value: str | list[str]) -> list[str]:
    """In the environment, a list is written with commas."""
    parts = value.split(",") if isinstance(value, str) else value
    return [part.strip().casefold() for part in parts if part.strip()]


def load() -> ServerSettings:
    """Read the section."""
    return settings.load(ServerSettings, "web", shared=True)
