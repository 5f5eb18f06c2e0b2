"""The `[aws]` section of `fanline.toml`."""

from typing import Annotated, Any, Literal

import msgspec

from fanline import settings

Names = list[str] | str
"""A list, or in a variable, text with commas."""
NEW_TABLE_READS = 12_000
NEW_TABLE_WRITES = 4000
"""The units a second that an on-demand table starts with."""


class AwsSettings(msgspec.Struct, frozen=True):
    """The settings of the AWS backend, and of what `fanline deploy` makes."""

    poll: Annotated[int, msgspec.Meta(ge=1, le=20)] = 2
    """The seconds of a long poll of SQS, from 1 to 20. It is also the most that a poll adds to a shutdown."""
    fleet: dict[str, Any] = {}
    """The fleet of each worker whose code names none.

    `kind` is `"lambda"`, `"ecs"` or `"none"`. The other keys are the options of `fanline.Lambda` or `fanline.Ecs`.
    """
    fleets: dict[str, dict[str, Any]] = {}
    """`[aws.fleets.WORKER]` takes the same keys as `fleet`, and overrides the code's fleet for that worker."""
    services: dict[str, dict[str, Any]] = {}
    """`[aws.services.NAME]` runs a command on ECS, behind a load balancer."""
    environment: dict[str, str] = {}
    """Environment variables for every deployed process."""
    secrets: dict[str, str | dict[str, Any]] = {}
    """Environment variables whose values each process fetches as it starts. Each is a source, or a table with one."""
    image: str | None = None
    """The container image of ECS tasks. Give each build a new tag, since the same `image` deploys nothing."""
    vpc: str | None = None
    """The id of the VPC, which an HTTP service needs."""
    subnets: Names = []
    """The ids of the subnets for ECS tasks, and for functions in a VPC."""
    security_groups: Names = []
    """The ids of the security groups for tasks, and for functions in a VPC. By default the VPC's default group."""
    public_ip: bool = False
    """Whether tasks get a public address. Set it where the subnets have no NAT gateway or VPC endpoints."""
    architecture: Literal["arm64", "x86_64"] = "arm64"
    """The processor of functions and tasks: `"arm64"` or `"x86_64"`."""
    python: str | None = None
    """The version of Python to deploy, such as `"3.13"`. By default the one that is running.

    Only for that one does the zip hold bytecode, which starts faster.
    """
    requirements_file: str | None = None
    """The file that lists your dependencies, by default `requirements.txt` if there is one.

    Leave Fanline out of it, since the installed copy is bundled.
    """
    packages: str | None = None
    """A folder that already holds every dependency, Fanline's too. With it, bundling does not run pip."""
    include: Names = []
    """Further files, folders or globs to bundle, besides the `.py` files and `fanline.toml`."""
    alarm_topic: str | None = None
    """The ARN of an SNS topic that the alarms notify."""
    sweeper: Literal["lambda", "ecs"] = "lambda"
    """What fires timers each minute: `"lambda"`, or `"ecs"` for an app that is too big for Lambda's 250 MB."""
    buckets: Names = []
    """The S3 buckets of external producers from which a message's payload may be fetched, besides the app's own."""
    tags: dict[str, str] = {}
    """Up to 40 tags, for every resource that takes tags."""
    kms_key: str | None = None
    """The ARN of your own symmetric KMS key, in the stack's region. By default AWS manages the keys."""
    permissions_boundary: str | None = None
    """The ARN of a managed IAM policy that bounds every role of the stack."""
    cluster: str | None = None
    """The name or ARN of an ECS cluster in the stack's account and region. By default the app gets its own."""
    lambda_in_vpc: bool = False
    """Whether functions run in `subnets`, with `security_groups`. `Lambda(in_vpc=...)` overrides it for one worker."""
    volumes: dict[str, dict[str, Any]] = {}
    """`[aws.volumes.NAME]` is an EFS access point that fleets and services can mount."""
    warm_reads: Annotated[int, msgspec.Meta(ge=NEW_TABLE_READS)] = NEW_TABLE_READS
    """The read units a second that the table can take at once. The default is also the least."""
    warm_writes: Annotated[int, msgspec.Meta(ge=NEW_TABLE_WRITES)] = NEW_TABLE_WRITES
    """The write units a second that the table can take at once. The default is also the least."""


def load() -> AwsSettings:
    return settings.load(AwsSettings, "aws")


def listed(names: Names) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names
