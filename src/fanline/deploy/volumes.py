"""An EFS access point, from `[aws.volumes.NAME]`, that fleets and services can mount."""

import re
from dataclasses import dataclass

from fanline.errors import ConfigError

LAMBDA_PATH = re.compile(r"/mnt/[A-Za-z0-9_.-]+")
"""Lambda mounts nothing anywhere else."""


@dataclass(frozen=True, kw_only=True)
class Volume:
    """An EFS access point. A fleet or a service mounts it by naming it in `volumes`."""

    file_system: str = ""
    """The id of the file system, which is required."""
    access_point: str = ""
    """The id of the access point, which is required. It sets the folder and the user."""
    path: str = ""
    """Where it is mounted. By default `/mnt/NAME`. On Lambda it must be directly under `/mnt`."""
    read_only: bool = False
    """If true, the role gets no right to write."""

    def __post_init__(self) -> None:
        for key, pattern, example in (
            ("file_system", r"fs-[0-9a-f]{8,40}", "fs-0123456789abcdef0"),
            ("access_point", r"fsap-[0-9a-f]{8,40}", "fsap-0123456789abcdef0"),
            ("path", r"(/[\w.-]+)+", "/mnt/media"),
        ):
            if not re.fullmatch(pattern, str(getattr(self, key))):
                raise ConfigError(f'{key} should be given, and look like "{example}"')
        if type(self.read_only) is not bool:
            raise ConfigError("read_only should be true or false")
