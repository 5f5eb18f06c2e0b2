"""An always-on HTTP command, from `[aws.services.NAME]`, to run on ECS behind a TLS load balancer."""

import ipaddress
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fanline.errors import ConfigError
from fanline.fleets import Ecs

EVERY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True, kw_only=True)
class Service:
    """A command that is always running on ECS, behind a load balancer that ends TLS on port 443."""

    command: str | Sequence[str] = ""
    """The command, which is required. It must listen on `0.0.0.0`, as Fanline's own servers are told to."""
    port: int = 8080
    """The port that the command listens on. Changing it interrupts the service until new tasks are up."""
    health: str | None = None
    """The path that the load balancer checks. By default `"/health"`, or `"/"` for `fanline ui`."""
    certificate: str | None = None
    """The ARN of the load balancer's certificate in ACM."""
    public: bool = False
    """Whether the load balancer faces the internet. It does no authentication. A change interrupts the service."""
    allow: Sequence[str] = ("0.0.0.0/0",)
    """The IPv4 networks that may connect."""
    subnets: Sequence[str] = ()
    """The load balancer's subnets, in two or more zones. By default the tasks'.

    A public one needs public subnets here, unless `aws.public_ip` is set.
    """
    instances: int = 2
    """The number of tasks."""
    cpu: float = 0.5
    """The vCPUs of each task, as for `fanline.Ecs`."""
    memory: int | None = None
    """The MB of each task. By default the least that Fargate offers with that `cpu`."""
    policies: Sequence[str] = ()
    """The ARNs of managed IAM policies for its role."""
    volumes: Sequence[str] = ()
    """The names of the `[aws.volumes.NAME]` to mount."""

    def __post_init__(self) -> None:
        for mistake in self._mistakes():
            raise ConfigError(mistake)
        self.fleet  # noqa: B018  It checks the rest.

    @property
    def words(self) -> list[str]:
        """`fanline ui`, `serve` and `NAME serve` are told where to listen, or the balancer could not reach them."""
        words = self._typed
        if self.is_dashboard or (words[:1] == ["fanline"] and "serve" in words[1:3]):
            for option, value in (("--host", EVERY_ADDRESS), ("--port", str(self.port))):
                words += [] if self._option(option) else [option, value]
        return words

    @property
    def is_dashboard(self) -> bool:
        return self._typed[:2] == ["fanline", "ui"]

    @property
    def is_read_only(self) -> bool:
        return self.is_dashboard and "--read-only" in self._typed

    @property
    def health_path(self) -> str:
        """The dashboard's /health needs a key, and fails when a worker is in trouble, just as it is needed."""
        return self.health or ("/" if self.is_dashboard else "/health")

    @property
    def fleet(self) -> Ecs:
        return Ecs(cpu=self.cpu, memory=self.memory, policies=self.policies, volumes=self.volumes)

    @property
    def networks(self) -> list[str]:
        try:
            return [str(ipaddress.IPv4Network(str(network))) for network in self.allow]
        except (ValueError, TypeError):
            return []

    @property
    def _typed(self) -> list[str]:
        command = self.command
        try:
            return shlex.split(command) if isinstance(command, str) else list(map(str, command))
        except (ValueError, TypeError) as error:
            raise ConfigError(f"command: {error}") from None

    def _option(self, name: str) -> str | None:
        return dict(pairwise(part for word in self._typed for part in word.split("=", 1))).get(name)

    def _mistakes(self) -> Iterator[str]:
        if not self._typed:
            yield 'command is missing, such as "fanline serve app.py"'
        if type(self.port) is not int or not 1024 <= self.port <= 65_535:
            yield f"port {self.port!r} is not from 1024 to 65535, as it must be without root"
        if (port := self._option("--port")) not in (None, str(self.port)):
            yield f"its command listens on {port} but its port is {self.port}: make them agree"
        if (host := self._option("--host")) in ("localhost", "127.0.0.1", "::1"):
            yield f"its command listens on {host}, where the balancer cannot reach it: use {EVERY_ADDRESS}"
        if not str(self.health_path).startswith("/"):
            yield f'health {self.health!r} is not a path, such as "/health"'
        if self.certificate is not None and not re.fullmatch(r"arn:.+:certificate/.+", str(self.certificate)):
            yield "certificate should be the ARN of a certificate in ACM"
        if type(self.public) is not bool:
            yield "public should be true or false"
        if not isinstance(self.subnets, tuple) or len(self.subnets) == 1:
            yield "subnets should list two or more, in different zones"
        if isinstance(self.allow, str) or not self.networks:
            yield 'allow should list IPv4 networks, such as ["10.0.0.0/8"]'
        if type(self.instances) is not int or self.instances < 1:
            yield f"instances {self.instances!r} is not a whole number from 1"
