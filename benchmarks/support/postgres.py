"""A scratch PostgreSQL server on this machine, with default settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

server = ExitStack()
"""The server starts when it is first needed, and ends with this."""


@cache
def _started() -> Any:
    from tests.support.postgres import (
        Postgres,  # Late, so that it adds nothing to the start of a timed command.
    )

    return server.enter_context(Postgres(fsync="on", dynamic_shared_memory_type="posix"))


@contextmanager
def database() -> Iterator[str]:
    """The URL of a new one."""
    from tests.support.postgres import database_on

    with database_on(_started()) as name:
        yield _started().url(name)
