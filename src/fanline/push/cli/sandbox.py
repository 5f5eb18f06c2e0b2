"""Run the sandbox."""

import json
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from fanline.cli.usage import OutputFolder
from fanline.push.sandbox import Push, SandboxOptions, serve


def sandbox(
    *,
    folder: OutputFolder = Path("fanline-sandbox"),
    show: bool = False,
    options: Annotated[SandboxOptions, Parameter(name="*")] = SandboxOptions(),  # noqa: B008
) -> None:
    """Run a local APNs, FCM and Web Push service, over real TLS and HTTP/2, for rehearsals. No phone receives anything.

    Parameters
    ----------
    folder
        Where to keep its keys, and a fanline.toml that points at it.
    show
        Print each push that it accepts, as a line of JSON.
    """

    def ready(config: Path) -> None:
        print(
            f"The sandbox is listening. To send to it:\n\n  export FANLINE_CONFIG={config.resolve()}",
            flush=True,
        )

    def print_push(push: Push) -> None:
        print(json.dumps(msgspec.to_builtins(push)), flush=True)

    serve(folder, options, ready, print_push if show else None)
