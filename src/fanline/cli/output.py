"""How commands print tables and ask questions."""

import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import msgspec

from fanline.durations import spell
from fanline.errors import FanlineError

if TYPE_CHECKING:
    from rich.table import Table

Rows = Sequence[Mapping[str, Any]]


def show(rows: Rows, *, json: bool = False, title: str = "", empty: str = "") -> None:
    """Print rows as a table, or as a JSON list."""
    if json:
        show_json(rows)
    elif rows:
        from rich.console import Console

        # A pipe has no width, and a table that is folded to 80 columns is hard to search.
        Console(width=None if sys.stdout.isatty() else 1000).print(table(rows, title))
    elif empty:
        print(printable(empty))


def show_json(value: object) -> None:
    """Print a value as JSON."""
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def table(rows: Rows, title: str = "") -> "Table":
    from rich import box
    from rich.table import Table
    from rich.text import Text

    drawn = Table(
        title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    drawn.min_width = len(title)  # Or a narrow table would fold its title.
    for name in rows[0]:
        numeric = any(isinstance(row[name], int | float) for row in rows)
        drawn.add_column(name.replace("_", " "), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(_cell(value)) for value in row.values()))
    return drawn


def moment(time: float) -> str:
    return datetime.fromtimestamp(time).strftime("%m-%d %H:%M:%S")


def span(milliseconds: float | None) -> str | None:
    return None if milliseconds is None else spell(milliseconds / 1000)


def share(part: int | None, whole: int) -> str | None:
    """Rounded down, so that 100% means all."""
    return None if part is None or not whole else f"{part * 1000 // whole / 10:g}%"


def counted(count: int, noun: str) -> str:
    """Such as "1 device" or "2,000 devices"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def confirm(question: str, *, yes: bool) -> None:
    """Return only if the user agrees."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise FanlineError(f"{question} There is no terminal to ask at: pass --yes to go ahead")
    if input(f"{question} [y/N] ").strip().lower() not in ("y", "yes"):
        raise FanlineError("nothing was changed")


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value))
    return f"{value:,}" if type(value) in (int, float) else printable(str(value))
