"""What --help and --version show, and what a wrong command line is told."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, CycloptsError, Parameter, UnknownCommandError, UnusedCliTokensError, validators

from fanline.durations import seconds
from fanline.errors import ConfigError, MessageError
from fanline.errors import UsageError as UsageError
from fanline.settings import suggestion

if TYPE_CHECKING:
    from cyclopts.help import HelpEntry, HelpPanel
    from rich.console import Console, ConsoleOptions

SHARED = {
    "APP": "A file or a module: app.py, pkg.mod or pkg.mod:app.",
    "WORKER": "A worker's name.",
    "--json": "Print JSON, for a program to read.",
}
"""For the parameters that many commands take, where a command says nothing of its own."""
_OPTION = re.compile(r"-h|--[a-z][\w-]*(=.*)?", re.DOTALL)


def check_output_file(_: object, path: Path | None) -> None:
    """Raise ValueError if no file could be written there. It has the arguments of a cyclopts validator."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise ValueError(f"{path} is a folder" if path.is_dir() else f"there is no folder {path.parent}")


def check_output_folder(_: object, path: Path) -> None:
    """Raise ValueError if no folder could be made there."""
    for file in filter(Path.is_file, (path, *path.parents)):
        raise ValueError(f"{file} is a file, and not a folder")


Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]
OutputFile = Annotated[Path, Parameter(validator=check_output_file)]
OutputFolder = Annotated[Path, Parameter(validator=check_output_folder)]
"""A path is checked with the rest of the command line, before any slow work."""


def version() -> str:
    from importlib import metadata

    return metadata.version("fanline")


class Help:
    """Cyclopts's own layout, with the shared descriptions and without empty defaults.

    It is no subclass, since importing that layout would slow every command's start.
    """

    def __call__(self, console: "Console", options: "ConsoleOptions", panel: "HelpPanel") -> None:
        from cyclopts.help import DefaultFormatter

        panel.entries = [_tidied(entry) for entry in panel.entries]
        DefaultFormatter()(console, options, panel)

    def render_usage(self, console: "Console", options: "ConsoleOptions", usage: object) -> None:
        console.print("Usage:", usage)


def show_docstring(app: App, words: Sequence[str]) -> None:
    """A command's own --help has its docstring, where cyclopts would repeat its line from the list of commands."""
    _, path, _ = app.parse_commands([word for word in words if word not in app.help_flags])
    if path[-1].default_command:
        path[-1].help = path[-1].default_command.__doc__ or path[-1].help


def require_values(app: App, words: Sequence[str]) -> None:
    """Refuse an option that is followed by another in place of its value, as when a shell variable is empty.

    Cyclopts would send `--body --dry-run` for real, with that text, and answer `--body --version` with the version.
    """
    if not any(map(_OPTION.fullmatch, words)):
        return
    _, path, _ = app.parse_commands(
        [word for word in words if word not in (*app.help_flags, *app.version_flags)]
    )
    if not path[-1].default_command:
        return
    arguments = path[-1].assemble_argument_collection(parse_docstring=False)
    counts = {name: each.token_count()[0] for each in arguments for name in each.names}
    for place, word in enumerate(words):
        name, equals, _ = word.partition("=")
        count = counts.get(name, 0) if name.startswith("--") else 0
        for value in filter(_OPTION.fullmatch, words[place + 1 : place + 1 + count - len(equals)]):
            if count > 1:
                raise UsageError(f"{name} needs {count} values before {value}")
            raise UsageError(
                f"{name} needs a value before {value}; if that is the value, write {name}={value}"
            )


def explain(error: CycloptsError) -> str:
    said: object = error
    if isinstance(error, UnknownCommandError) and error.app and error.unused_tokens:
        # Its own text would import every command, and some need an extra.
        word, names = error.unused_tokens[0], (name for name in error.app if not name.startswith("-"))
        said = f'there is no command "{word}"{suggestion(word, names)}'
    elif isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        word = error.unused_tokens[0]
        said = f'"{word}" is one word too many: quote a value that has spaces, and repeat an option for each value'
    return f"{said}\nSee `{' '.join(['fanline', *(error.command_chain or ())])} --help`."


@contextmanager
def reading(option: str = "") -> Iterator[None]:
    """Around code that checks only the command line's own words, so that what it refuses is a `UsageError`."""
    try:
        yield
    except (ValueError, ConfigError, MessageError) as fault:
        raise UsageError(f"{option}: {fault}" if option else str(fault)) from None


def time_option(option: str, text: str) -> float:
    with reading(option):
        return seconds(text)


def _tidied(entry: "HelpEntry") -> "HelpEntry":
    is_described = entry.description and entry.description.primary_renderable
    return entry.copy(
        description=entry.description if is_described else SHARED.get(entry.display_labels[0]),
        default=None if entry.default in ("False", "()", '""') else entry.default,
    )
