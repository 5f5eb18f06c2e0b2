"""The command line of a benchmark that has several parts."""

import argparse
from collections.abc import Callable, Iterator, Mapping

from fanline.cli.output import show

Line = tuple[str, str]
"""What was measured, and its figures."""


def main(description: str | None, parts: Mapping[str, Callable[..., Iterator[Line]]], **flags: str) -> None:
    """Each part is given the scale, and by name each of the flags, which come with their help."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0)
    for flag, help in flags.items():
        parser.add_argument(f"--{flag}", action="store_true", help=help)
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        lines = parts[part](arguments.scale, **{flag: getattr(arguments, flag) for flag in flags})
        show([{"what": what, "figures": figures} for what, figures in lines], title=part)
