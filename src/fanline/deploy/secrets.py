"""Secrets, which a process fetches as it starts. A template holds only where to find them."""

import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fanline.errors import ConfigError

VARIABLE = "FANLINE_SECRETS"
_SOURCE = re.compile(
    r"(?:(?P<service>secretsmanager|ssm):(?P<name>[\w/+=.@-]{1,512})"
    r"|(?P<arn>arn:[a-z-]+:(?P<owner>secretsmanager|ssm):(?P<region>[a-z0-9-]+):\d{12}:"
    r"(?:secret:|parameter/)[\w/+=.@-]+))(?:#(?P<field>.+))?",
    re.ASCII,
)


class Location(NamedTuple):
    service: str
    name: str
    """Or its ARN."""
    region: str | None
    field: str | None


@dataclass(frozen=True, kw_only=True)
class Secret:
    """An environment variable whose value a process fetches as it starts. The template holds only where it is."""

    source: str = ""
    """Where it is: `secretsmanager:NAME`, `ssm:/NAME` or a full ARN. Add `#FIELD` for one field of a JSON object."""
    file: bool = False
    """If true, the variable gets the path of a private file with the value. So it does for a name ending in `_FILE`."""
    only: Sequence[str] | None = None
    """The workers and services that get it. By default all do, except those that the app withholds it from."""
    at_import: bool = False
    """Set it if the app reads the secret as it is imported. The sweeper and the controller then get it too."""

    def __post_init__(self) -> None:
        locate(self.source)
        if type(self.file) is not bool or type(self.at_import) is not bool:
            raise ConfigError("file and at_import should be true or false")
        if self.at_import and self.only is not None:
            raise ConfigError("at_import gives it to every process, so it cannot go with only")
        if self.only is not None and not isinstance(self.only, tuple):
            raise ConfigError('only should be a list of workers and services, such as ["send"]')


def locate(source: object) -> Location:
    if not isinstance(source, str) or not (found := _SOURCE.fullmatch(source)):
        # It is not repeated here, since it may be the secret itself.
        raise ConfigError('say where the secret is kept: "secretsmanager:NAME", "ssm:/NAME" or an ARN')
    return Location(
        found["service"] or found["owner"], found["name"] or found["arn"], found["region"], found["field"]
    )


def as_variable(secrets: Mapping[str, Secret]) -> dict[str, str]:
    """What tells `install` which to fetch."""
    listed = {name: {"source": secret.source, "file": secret.file} for name, secret in secrets.items()}
    return {VARIABLE: json.dumps(listed, separators=(",", ":"))} if secrets else {}


def install() -> None:
    """Put this process's secrets in its environment, or in files that only its user can read."""
    for name, secret in json.loads(os.environ.pop(VARIABLE, "{}")).items():
        try:
            value = _fetch(locate(secret["source"]))
            os.environ[name] = _write(name, value) if secret["file"] else _text(value)
        except ConfigError as error:
            raise ConfigError(f"secret {name}, from {secret['source']}: {error}") from None


def _fetch(place: Location) -> bytes:
    from fanline.deploy import cloud

    with cloud.explained():
        client = cloud.client(place.service, place.region)
        if place.service == "ssm":
            value: Any = client.get_parameter(Name=place.name, WithDecryption=True)["Parameter"]["Value"]
        else:
            reply = client.get_secret_value(SecretId=place.name)
            value = reply.get("SecretString", reply.get("SecretBinary"))
    if place.field:
        try:
            value = json.loads(value)[place.field]
        except (ValueError, KeyError, TypeError):
            raise ConfigError(f'it is not a JSON object with the field "{place.field}"') from None
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def _write(name: str, value: bytes) -> str:
    descriptor, path = tempfile.mkstemp(prefix=f"{name.lower()}-")
    os.close(descriptor)
    Path(path).write_bytes(value)
    return path


def _text(value: bytes) -> str:
    if b"\0" in value:
        raise ConfigError("a variable cannot hold binary data: set file = true")
    return os.fsdecode(value)
