"""Settings from `fanline.toml` and the environment, for Fanline and for any app that brings a section."""

import difflib
import logging
import os
import re
import stat
import tomllib
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fanline.durations import seconds
from fanline.errors import ConfigError

S = TypeVar("S", bound=msgspec.Struct)

FILE = "fanline.toml"
STORE = ".fanline"

_fields = cache(msgspec.structs.fields)  # It evaluates the annotations each time.


class Settings(msgspec.Struct, frozen=True):
    """The settings that come before any section of the file."""

    url: str = STORE
    """Where the store is: a folder for SQLite, a `postgresql://` URL, or `aws://PREFIX`.

    The default is the folder `.fanline` beside `fanline.toml`, or with no such file in the current folder. With
    `FANLINE_CONFIG` it is in the current folder, unless there is one only beside the named file. `App(name,
    url=...)` overrides this setting.
    """
    lease: str | float = "10s"
    """How long a dead instance keeps its messages from the others: at least half a second. A live one renews it."""
    keep: str | float = "30d"
    """How long a burst's report is kept, from when the burst began."""

    def __post_init__(self) -> None:
        for name in ("lease", "keep"):
            try:
                if seconds(getattr(self, name)) < 0.5:
                    raise ValueError("it is less than half a second")
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None


def load(kind: type[S], section: str | None = None, *, shared: bool = False) -> S:
    """Read one section of `fanline.toml`, or with no `section` the top level, into a `msgspec.Struct`.

        class Archive(msgspec.Struct):
            bucket: str
            copies: int = 2

        archive = load(Archive, "archive")

    A field that is itself a Struct is a subsection. The environment overrides the file: here,
    `FANLINE_ARCHIVE_COPIES=3`. A field whose name ends in `_file` is a path, relative to the file.
    `section` may name a subsection, as in `"web.archive"`. With `shared`, the subsections that the Struct lacks
    are left to whoever loads them, as the top level's sections are.
    Raises ConfigError for a setting that is unknown, missing or of the wrong type, and for a ValueError
    from the Struct's `__post_init__`.
    """
    found = find_file()
    path = found or Path(FILE)
    document = _read(found)
    names = {field.name for field in _fields(kind)}
    place, table, shared = section.split(".") if section else [], document, shared or not section
    for depth, name in enumerate(place, 1):
        if name not in table:
            _refuse_misspelt(name, names, table, path)
        table = _as_section(table.get(name, {}), place[:depth], path)
    if shared:
        table = {k: v for k, v in table.items() if k in names or not isinstance(v, dict)}
    known = set(_variables(kind, table, place))
    for variable in os.environ.keys() - known:
        if variable.startswith(_variable(place) + "_") and (
            not shared or _is_slip(variable, known, _variable(place) + "_")
        ):
            raise ConfigError(f"{variable} is not a setting{suggestion(variable, known)}")
    built = _build(kind, table, place, path)
    if isinstance(built, Settings) and found and not os.environ.get("FANLINE_URL"):
        return msgspec.structs.replace(built, url=_store(found, built.url if "url" in table else None))
    return built


def named_url() -> str | None:
    """The store's URL, if the environment or the file gives one."""
    return load(Settings).url if os.environ.get("FANLINE_URL") or "url" in _read(find_file()) else None


def find_file() -> Path | None:
    """The file that `FANLINE_CONFIG` names, or else the nearest `fanline.toml` in this folder or above it."""
    if named := os.environ.get("FANLINE_CONFIG"):
        return Path(named)
    return next((folder / FILE for folder in _folders() if os.path.exists(folder / FILE)), None)  # noqa: PTH110


def _read(path: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _folders() -> Iterator[Path]:
    """This folder, and those above it up to a shared one such as /tmp, where anybody could plant a file."""
    yield Path()
    with suppress(OSError):  # This folder has been deleted, or one above it is closed to us.
        yield from takewhile(lambda above: not above.stat().st_mode & stat.S_ISVTX, Path.cwd().parents)


def _store(file: Path, url: str | None) -> str:
    beside = file.parent / STORE
    if os.environ.get("FANLINE_CONFIG"):
        # Such a file may serve many projects, as a sandbox's does, so no new store is made beside it.
        return url or (str(beside) if beside.is_dir() and not Path(STORE).is_dir() else STORE)
    url = url or str(beside)
    # A store made in a subfolder, when only that folder was searched for the file, may still hold messages.
    for folder in takewhile(lambda each: each != file.parent, _folders()):
        if (own := (folder / STORE).absolute()).is_dir() and own != Path(url):
            _warn_of_two_stores(own, file)
            return str(own)
    return url


@cache
def _warn_of_two_stores(own: Path, file: Path) -> None:
    logging.getLogger("fanline").warning(
        "Using the store %s, and not that of %s. Drain it and delete it, or put a %s beside it.",
        own,
        file,
        FILE,
    )


def _refuse_misspelt(section: str, fields: set[str], document: dict[str, Any], path: Path) -> None:
    """Any other section may be another app's, so a likeness needs the same letters, or a setting in common."""
    for name, table in document.items():
        is_close = isinstance(table, dict) and _is_slip(name.lower(), [section.lower()])
        if is_close and (set(name.lower()) == set(section.lower()) or fields & table.keys()):
            raise ConfigError(
                f'{path}: there is a [{name}] and no [{section}]; did you mean "{section}"? '
                f"If not, add an empty [{section}]"
            )


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about a name that is not one of `known`."""
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, 1):
        return f'; did you mean "{close[0]}"?'
    return f"; choose from {', '.join(names[:20])}" if names else ""


def _is_slip(variable: str, known: Iterable[str], prefix: str = "") -> bool:
    """Other variables begin as a shared section's do, so only one that is nearly a setting is refused."""
    name, *names = (each.removeprefix(prefix) for each in (variable, *known))
    return any(
        abs(len(name) - len(close)) < 2 for close in difflib.get_close_matches(name, names, cutoff=0.65)
    )


def _build(kind: type[S], table: object, place: list[str], path: Path) -> S:
    table = _as_section(table, place, path)
    fields = _fields(kind)
    names = [field.name for field in fields]
    for name in table.keys() - set(names):
        raise ConfigError(f"{path}: {'.'.join([*place, name])} is not a setting{suggestion(name, names)}")
    values: dict[str, Any] = {}
    for field in fields:
        here = [*place, field.name]
        if inner := _section(field.type):
            part = _as_section(table.get(field.name, {}), here, path)
            if typing.get_origin(field.type) is dict:
                values[field.name] = {
                    name: _build(inner, part.get(name, {}), [*here, name], path)
                    for name in _names(inner, part, here)
                }
            elif field.name in table or any(name in os.environ for name in _variables(inner, part, here)):
                values[field.name] = _build(inner, part, here, path)
        elif text := os.environ.get(_variable(here)):
            values[field.name] = _convert(_parsed(text, field.type), field.type, _variable(here))
        elif field.name in table:
            value = _convert(table[field.name], field.type, f"{path}: {'.'.join(here)}")
            is_path = field.name.endswith("_file") or (here == ["url"] and "://" not in value)
            is_path = is_path and isinstance(value, str)
            values[field.name] = str(path.parent / Path(value).expanduser()) if is_path else value
        elif field.required:
            raise ConfigError(f"{'.'.join(here)} is missing: set it in {path}, or set {_variable(here)}")
    try:
        return kind(**values)
    except ValueError as error:
        raise ConfigError(f"setting {'.'.join([*place, str(error)])}") from None


def _as_section(table: object, place: list[str], path: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ConfigError(f"{path}: {'.'.join(place)} should be a section, written [{'.'.join(place)}]")
    return table


def _parsed(text: str, kind: Any) -> object:
    """A variable holds a list or a table as TOML would write it, unless the setting also takes text."""
    if text.startswith(("[", "{")):
        try:
            return msgspec.convert(text, kind)
        except msgspec.ValidationError:
            with suppress(ValueError):
                return tomllib.loads(f"value = {text}")["value"]
    return text


def _convert(value: object, kind: Any, source: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source}: {error}") from None


def _section(kind: Any) -> type[msgspec.Struct] | None:
    if typing.get_origin(kind) in (list, tuple):  # An array of tables is one value.
        return None
    options = typing.get_args(kind) or (kind,)
    return next((o for o in options if isinstance(o, type) and issubclass(o, msgspec.Struct)), None)


def _variables(kind: type[msgspec.Struct], table: object, place: list[str]) -> Iterator[str]:
    for field in _fields(kind):
        here = [*place, field.name]
        part = table.get(field.name) if isinstance(table, dict) else None
        if not (inner := _section(field.type)):
            yield _variable(here)
        elif typing.get_origin(field.type) is dict:
            for name in _names(inner, part if isinstance(part, dict) else {}, here):
                yield from _variables(inner, {}, [*here, name])
        else:
            yield from _variables(inner, part, here)


def _names(kind: type[msgspec.Struct], table: dict[str, Any], place: list[str]) -> list[str]:
    """The NAMEs of `[place.NAME]`: those in the file, and in lower case those only in the environment."""
    endings = "|".join(name.removeprefix("FANLINE") for name in _variables(kind, {}, []))
    found = (re.fullmatch(f"({_variable(place)}_(.+?))({endings})", name) for name in os.environ)
    in_file = {_variable([*place, name]) for name in table}
    return [*table, *sorted({match[2].lower() for match in found if match and match[1] not in in_file})]


def _variable(place: list[str]) -> str:
    return re.sub(r"\W", "_", "_".join(["FANLINE", *place])).upper()
