"""What runs a worker's instances on AWS. Naming a fleet changes nothing on a laptop."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fanline.durations import Duration, seconds
from fanline.errors import ConfigError

LONGEST_INVOCATION = 1800
LONGEST_VISIBILITY = 43_200
FARGATE_MEMORY: dict[float, Sequence[int]] = {
    0.25: (512, 1024, 2048),
    0.5: range(1024, 4097, 1024),
    1: range(2048, 8193, 1024),
    2: range(4096, 16385, 1024),
    4: range(8192, 30721, 1024),
    8: range(16384, 61441, 4096),
    16: range(32768, 122881, 8192),
}
"""The MB that Fargate offers with each number of vCPUs."""


@dataclass(frozen=True, kw_only=True)
class Lambda:
    """Run a worker as a Lambda function that its queue triggers: `@app.worker(topic, fleet=Lambda())`.

    `[aws.fleets.WORKER]` in the settings overrides these options. A value out of range raises `ConfigError`.

    Attributes:
        memory: The function's memory in MB, from 128 to 10,240.
        timeout: The longest invocation, up to 30 minutes. By default 30 s, or the worker's `timeout` plus 5 s if more.
        batch: Messages in one invocation. By default 10, or the worker's `batch` if more; 1 on an ordered topic.
        window: How long the trigger gathers a batch. By default the worker's; at least 1 s for a batch over 10.
        visibility: The queue's visibility timeout. By default six times `timeout`, plus `window`.
        scale: The fewest and the most instances. By default the worker's own, or else `(0, 100)`.
        provisioned: Provisioned concurrency. By default the fewest of `scale`.
        reserved: Reserved concurrency. By default none.
        pollers: The fewest and the most provisioned pollers, which replace the trigger's maximum concurrency.
        scaling: `"trigger"` leaves it to Lambda. With `"deadline"`, `fanline scale` also raises provisioned
            concurrency and pollers ahead of need.
        publishes: The names of topics on which the handler calls `publish`. Its role allows only these and `to=`.
        policies: The ARNs of managed IAM policies for its role, for whatever else the handler uses.
        in_vpc: Whether it runs in the subnets that `[aws]` names. By default `aws.lambda_in_vpc`.
        volumes: The name of one `[aws.volumes.NAME]` to mount, in a list. It puts the function in the VPC.
    """

    memory: int = 1024
    timeout: Duration | None = None
    batch: int | None = None
    window: Duration | None = None
    visibility: Duration | None = None
    scale: tuple[int, int] | None = None
    provisioned: int | None = None
    reserved: int | None = None
    pollers: tuple[int, int] | None = None
    scaling: Literal["trigger", "deadline"] = "trigger"
    publishes: Sequence[str] = ()
    policies: Sequence[str] = ()
    in_vpc: bool | None = None
    volumes: Sequence[str] = ()

    def __post_init__(self) -> None:
        _whole("Lambda", "memory", self.memory, 128, 10_240)
        _whole("Lambda", "batch", self.batch, 1, 10_000)
        _whole("Lambda", "provisioned", self.provisioned, 0, 10_000)
        _whole("Lambda", "reserved", self.reserved, 1, 100_000)
        _time("timeout", self.timeout, 1, LONGEST_INVOCATION)
        _time("window", self.window, 0, 300)
        _time("visibility", self.visibility, 1, LONGEST_VISIBILITY)
        _pair("Lambda", "pollers", self.pollers, (2, 200), (2, 10_000))
        _shared(self, ("trigger", "deadline"))
        if self.in_vpc is not None and type(self.in_vpc) is not bool:
            raise ConfigError("Lambda: in_vpc should be true or false")
        if len(self.volumes) > 1 or (self.volumes and self.in_vpc is False):
            raise ConfigError("Lambda: a function can mount only one volume, and only in a VPC")


@dataclass(frozen=True, kw_only=True)
class Ecs:
    """Run a worker as a Fargate service whose tasks run `fanline work`: `@app.worker(topic, fleet=Ecs())`.

    `[aws.fleets.WORKER]` in the settings overrides these options. A value out of range raises `ConfigError`.

    Attributes:
        cpu: vCPUs for each task: 0.25, 0.5, 1, 2, 4, 8 or 16.
        memory: MB for each task. By default the least that Fargate offers with that `cpu`.
        disk: GiB for each task, from 21 to 200. By default Fargate's 20.
        scale: The fewest and the most tasks. By default the worker's own, or else `(0, 10)`.
        scaling: With `"deadline"`, `fanline scale` sizes it, from one small task that is always on. With
            `"alarms"`, CloudWatch adds a task a minute while messages wait, and nothing is always on.
        publishes: The names of topics on which the handler calls `publish`. Its role allows only these and `to=`.
        policies: The ARNs of managed IAM policies for its role, for whatever else the handler uses.
        volumes: The names of the `[aws.volumes.NAME]` to mount.
    """

    cpu: float = 1
    memory: int | None = None
    disk: int | None = None
    scale: tuple[int, int] | None = None
    scaling: Literal["deadline", "alarms"] = "deadline"
    publishes: Sequence[str] = ()
    policies: Sequence[str] = ()
    volumes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if type(self.cpu) not in (int, float) or self.cpu not in FARGATE_MEMORY:
            raise ConfigError(f"Ecs: cpu {self.cpu!r} is not one of {', '.join(map(str, FARGATE_MEMORY))}")
        sizes = FARGATE_MEMORY[self.cpu]
        if self.memory is not None and (type(self.memory) is not int or self.memory not in sizes):
            offered = ", ".join(map(str, sizes[:3])) + (f" and so on to {sizes[-1]}" if sizes[3:] else "")
            raise ConfigError(
                f"Ecs: memory {self.memory!r} does not go with cpu {self.cpu}: use {offered} (MB)"
            )
        _whole("Ecs", "disk", self.disk, 21, 200)
        _shared(self, ("deadline", "alarms"))


Fleet = Lambda | Ecs


def _shared(fleet: Fleet, scalings: Sequence[str]) -> None:
    kind = type(fleet).__name__
    _pair(kind, "scale", fleet.scale, (0, 10_000), (1, 10_000))
    if fleet.scaling not in scalings:
        raise ConfigError(f"{kind}: scaling {fleet.scaling!r} is not one of {', '.join(scalings)}")
    for option, pattern, wanted in (
        ("publishes", r"[\w-]+", "the names of topics"),
        ("volumes", r"[\w-]+", "the names of volumes"),
        ("policies", r"arn:.+:policy/.+", "the ARNs of managed IAM policies"),
    ):
        names = getattr(fleet, option)
        if not isinstance(names, list | tuple) or not all(re.fullmatch(pattern, str(name)) for name in names):
            raise ConfigError(f"{kind}: {option} should be a list of {wanted}")


def _whole(kind: str, option: str, value: object, least: int, most: int) -> None:
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise ConfigError(f"{kind}: {option} {value!r} is not a whole number from {least:,} to {most:,}")


def _time(option: str, value: Duration | None, least: int, most: int) -> None:
    try:
        if value is not None and not least <= seconds(value) <= most:
            raise ValueError(f"{value!r} is not from {least} to {most:,} seconds")
    except ValueError as error:
        raise ConfigError(f"Lambda: {option} {error}") from None


def _pair(kind: str, option: str, value: object, first: tuple[int, int], second: tuple[int, int]) -> None:
    match value:
        case None:
            return
        case (int(least), int(most)) if least <= most:
            _whole(kind, f"{option}: the fewest,", least, *first)
            _whole(kind, f"{option}: the most,", most, *second)
        case _:
            raise ConfigError(f"{kind}: {option} {value!r} is not (fewest, most), such as (2, 8)")
