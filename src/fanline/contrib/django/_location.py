"""Which store a Django project uses: the one that it names, its PostgreSQL database, or a folder."""

import sys
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.conf import settings as project
from django.db import connections

from fanline import App, settings
from fanline._runtime import diversion

_NOT_FOR_LIBPQ = {
    "assume_role",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}


def database_url(database: Mapping[str, Any]) -> str:
    """For an entry of DATABASES whose engine is PostgreSQL."""
    user, password, host, port, name = (
        quote(str(database.get(key) or ""), safe="") for key in ("USER", "PASSWORD", "HOST", "PORT", "NAME")
    )
    given = database.get("OPTIONS", {})
    options = {key: value for key, value in given.items() if key not in _NOT_FOR_LIBPQ and value is not None}
    if role := given.get("assume_role"):  # Or Django's connection would have no right to Fanline's tables.
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        options["options"] = f"{options.get('options', '')} -c role={escaped}".strip()
    login = f"{user}:{password}@" if password else user and f"{user}@"
    query = urlencode(options, quote_via=quote)
    return f"postgresql://{login}{host}{port and ':'}{port}/{name}{query and '?'}{query}"


def is_testing() -> bool:
    """Every runner calls `setup_test_environment`. `mail.outbox` is no sign: the locmem backend makes one anywhere."""
    utils = sys.modules.get("django.test.utils")
    return hasattr(getattr(utils, "_TestState", None), "saved_data") or bool(diversion.scratch())


class Location:
    def __init__(self, app: App, alias: str) -> None:
        self._app, self._alias = app, alias
        self._named_at_first = settings.named_url()
        self._found_for: tuple[bool, str] | None = None

    @property
    def connection(self) -> Any:
        """The calling thread's."""
        return connections[self._alias]

    def url(self) -> str:
        self._app.load()
        self._found_for = self._circumstances()
        named, connection = settings.named_url(), self.connection
        # Pytest's plugin diverts a named store by itself. Under `manage.py test`, a test may have named a new one.
        if named and (not is_testing() or diversion.scratch() or named != self._named_at_first):
            return named
        is_the_store = connection.vendor == "postgresql" and not named
        if not is_testing():
            if is_the_store:
                return database_url(connection.settings_dict)
            default = settings.load(settings.Settings).url
            return (
                str(Path(getattr(project, "BASE_DIR", ""), default)) if not settings.find_file() else default
            )
        database = connection.settings_dict
        if is_the_store and str(database["NAME"]).startswith(database["TEST"]["NAME"] or "test_"):
            self._close_before_drop(type(connection.creation))
            return database_url(database)
        return diversion.scratch() or self._scratch.name

    def refresh(self) -> None:
        """Forget a store that was found before the tests began, or before they had their database."""
        self._app.load()
        if self._found_for and self._found_for != self._circumstances() and not self._app.client.url:
            self._app.close()

    def _circumstances(self) -> tuple[bool, str]:
        return is_testing(), self.connection.settings_dict["NAME"]

    @cached_property
    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        return tempfile.TemporaryDirectory(prefix="fanline-")

    def _close_before_drop(self, creation: Any) -> None:
        """PostgreSQL will not drop a database that has connections, and Django sends no signal before it tries."""
        destroy = creation.destroy_test_db

        def close_and_destroy(*arguments: Any, **options: Any) -> None:
            creation.destroy_test_db = destroy
            self._app.close()
            destroy(*arguments, **options)

        if getattr(destroy, "closes", None) is not self:
            vars(close_and_destroy)["closes"] = self
            creation.destroy_test_db = close_and_destroy
