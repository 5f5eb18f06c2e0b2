"""What an app brings besides workers: burst figures, HTTP services, dashboard pages and commands.

Commands are entry points. The rest is declared on `app.extensions`, which does no I/O and needs no extra.
"""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from fanline.durations import Deadline
from fanline.errors import ConfigError, UsageError
from fanline.settings import suggestion

COMMAND_GROUP = "fanline.commands"
"""The group of entry points by which a package adds commands to `fanline`."""

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


class ListedBurst(NamedTuple):
    """One line of a list of bursts."""

    name: str
    """The burst's name."""
    started: float
    """The `started` of its `Burst`, in epoch seconds."""
    listed: float
    """The time by which the list is sorted. It is earlier than `started` for a burst that was scheduled."""
    title: str | None = None
    """A title for people to read. A search looks here, and in the name."""


@dataclass(frozen=True)
class Cause:
    """Something that is known to have cost a burst time, or part of its share."""

    kind: str
    """A word for programs, such as "retries" or "rate"."""
    what: str
    """What happened, as a sentence."""
    fix: str | None = None
    """What to change. Backticks mark an option or a command."""
    where: str | None = None
    """The worker, or the app's own name for a part of it."""
    seconds: float | None = None
    """About how long it held up those that it affected."""
    ongoing: bool = False
    """Whether it is still holding the burst up."""

    def __str__(self) -> str:
        return f"{self.what} {self.fix}" if self.fix else self.what


@dataclass(frozen=True, kw_only=True)
class BurstFigures:
    """A burst in the app's own unit, such as recipients or bytes, where one message stands for many."""

    total: int
    """How many units the burst has in all."""
    pending: int
    """How many are still to do. What is neither done nor pending has failed."""
    curve: Sequence[tuple[float, int]]
    """Pairs, in order, of the seconds from the start and how many were done by then."""
    deadline: Deadline | None = None
    """What the burst is judged against. With none it has no verdict."""
    on_time: int | None = None
    """How many were done within the deadline. By default it is read from the curve."""
    judged: bool = True
    """False for a burst that gets no verdict, such as one that was called off."""
    blocked: int | None = None
    """If the burst is waiting for an operator, how many of the pending are held up by that."""
    running: bool | None = None
    """Whether the burst is still under way. By default it is while any are pending."""
    exact: bool = True
    """False while `total` is an estimate."""
    title: str | None = None
    """A title for people to read."""
    state: str | None = None
    """A word for how it stands, such as "sending", which the dashboard shows."""
    causes: Sequence[Cause] = ()
    """What the app knows to have cost time. They take the place of Fanline's own, which see only messages."""
    note: str | None = None
    """Shown under the causes, such as who is still without it."""
    workers: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Each worker's part, as (done, total)."""


class BurstSource(Protocol):
    """An app's own account of its bursts, which the dashboard and the alarms then show."""

    async def latest(self, limit: int, before: float | None) -> Sequence[ListedBurst]:
        """Return up to `limit` bursts, newest first: all listed earlier than `before`, if it is given."""

    async def figures(self, name: str) -> BurstFigures:
        """Return the burst as it stands, or raise `MessageError` if there is none of that name."""


class PageRoute(NamedTuple):
    """A page's JSON route. `DashboardPage.get` and `DashboardPage.post` make them."""

    method: str
    handler: Handler
    changes: bool = False
    lasts: Callable[[Any], float] = lambda _: 0


@dataclass
class DashboardPage:
    """A page of the dashboard: a JavaScript module, and the JSON routes that it calls.

    A route is an async function, served at `/api/PAGE/FUNCTION` behind the dashboard's key. It takes nothing,
    or one typed argument, such as a dataclass. A `FanlineError` that it raises is shown to the operator.
    """

    name: str
    title: str
    script: Path
    routes: dict[str, PageRoute] = field(default_factory=dict)

    def get(self, *, lasts: Callable[[Any], float] = lambda _: 0) -> Callable[[H], H]:
        """Add a route that reads. Its argument is made from the query: a struct from all of it, and any other
        type from the parameter of the same name.

        All tabs share each answer for about a second, or for as many seconds as `lasts(answer)` says.
        The page gets null while a slow first answer is on its way.
        """
        return lambda handler: self._add(handler, PageRoute("GET", handler, lasts=lasts))

    def post(self, *, changes: bool = True) -> Callable[[H], H]:
        """Add a route that acts. Its argument is made from the body. `--read-only` refuses it if it `changes`."""
        return lambda handler: self._add(handler, PageRoute("POST", handler, changes))

    def _add(self, handler: H, route: PageRoute) -> H:
        _declare(self.routes, f"{self.name}'s route", handler.__name__, route)
        return handler


class HttpService(NamedTuple):
    """An ASGI application that `fanline serve` runs. `Extensions.service` makes them."""

    build: Callable[[], Any]
    greeting: Callable[[str], Awaitable[str]] | None


class Extensions:
    """What an app adds to Fanline besides workers. Each app has one, as `app.extensions`."""

    def __init__(self) -> None:
        self.bursts: BurstSource | None = None
        """Set it to a `BurstSource`, to count bursts in a unit of the app's own and not in messages."""
        self.pages: dict[str, DashboardPage] = {}
        self.services: dict[str, HttpService] = {}
        self.withheld: dict[str, frozenset[str]] = {}

    def page(self, name: str, title: str, script: str | Path) -> DashboardPage:
        """Add a page to the dashboard, at `#/NAME`. `script` is the file of its JavaScript module.

        It can also be a folder, whose `index.js` is that module. All of the folder is served, with no key.
        """
        if name in ("items", "burst", "bursts", "stuck", "jobs", "experiments"):
            raise ConfigError(f'page "{name}" is one of the dashboard\'s own: choose another name')
        _declare(self.pages, "page", name, page := DashboardPage(name, title, Path(script).absolute()))
        return page

    def service(
        self, name: str, build: Callable[[], Any], *, greeting: Callable[[str], Awaitable[str]] | None = None
    ) -> None:
        """Add an HTTP service, for `fanline serve APP NAME`.

        `build` returns an ASGI application, and is called only in the server. `greeting` is given the
        server's URL, and returns what to print once it listens.
        """
        _declare(self.services, "service", name, HttpService(build, greeting))

    def withhold(self, secrets: str, workers: Iterable[str]) -> None:
        """On AWS, keep some secrets from these workers, and from read-only dashboards, unless `only` names them.

        `secrets` is a regular expression for the names of the variables. In place of one, a process gets
        the text "(withheld)", so that a required setting is still there.
        """
        self.withheld[secrets] = frozenset(workers)

    def find_service(self, name: str | None) -> tuple[str, HttpService]:
        """Return the service of that name, or with no name the only one, and its name."""
        if not self.services:
            raise UsageError("this app has no HTTP service: declare one with app.extensions.service")
        if name is None and len(self.services) == 1:
            [name] = self.services
        if name is None or name not in self.services:
            fault = "this app has several services" if name is None else f'there is no service "{name}"'
            raise UsageError(fault + suggestion(name or "", self.services))
        return name, self.services[name]

    @property
    def pages_act(self) -> bool:
        """Whether a page can change anything, so that a deployed dashboard needs the right to publish."""
        return any(route.changes for page in self.pages.values() for route in page.routes.values())


def _declare(declared: dict[str, Any], kind: str, name: str, value: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise ConfigError(
            f'{kind} "{name}": a name is a small letter, then small letters, digits, "_" and "-"'
        )
    if name in declared:
        raise ConfigError(f'{kind} "{name}" is declared twice: rename one')
    declared[name] = value
