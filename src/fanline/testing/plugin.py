"""The pytest plugin: the `pipeline` fixture, and a scratch store in place of the developer's own."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from unittest import mock

import pytest

from fanline import backends, settings
from fanline._runtime import diversion
from fanline.app import App
from fanline.errors import ConfigError
from fanline.testing.pipeline import Pipeline

_SCRATCH = pytest.StashKey[str]()


@pytest.fixture
def pipeline(request: pytest.FixtureRequest) -> Iterator[Callable[..., Pipeline]]:
    """A pytest fixture. Call it with an app, and any options of `Pipeline`, to get a `Pipeline` for this test.

    The app then has an empty store and a stopped clock until the test ends, so call it before anything publishes.

    ```python
    def test_words_are_counted(pipeline):
        run = pipeline(app)
        texts.publish("one two three")
        assert run.run().received(counts) == [3]
    ```
    """
    # Whichever way a test asks pytest-django for a database, it gets this fixture.
    has_database = "_django_db_helper" in request.fixturenames or request.node.get_closest_marker("django_db")
    defaults = {"inline": True} if has_database else {}

    def start(app: App, **options: bool) -> Pipeline:
        return stack.enter_context(Pipeline(app, **defaults | options))

    with ExitStack() as stack:
        yield start


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("fanline_real_store", "let tests use the store that the settings name", "bool", False)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any of the project's code is imported, since that may already publish."""
    if not early_config.getini("fanline_real_store"):
        scratch = tempfile.TemporaryDirectory(prefix="fanline-", ignore_cleanup_errors=True)
        early_config.add_cleanup(scratch.cleanup)
        early_config.add_cleanup(diversion.end)
        early_config.stash[_SCRATCH] = scratch.name
        _divert(early_config)


def pytest_collectstart(collector: pytest.Collector) -> None:
    """What has been imported since may have loaded a `.env` file."""
    _divert(collector.config)


def pytest_collection_finish(session: pytest.Session) -> None:
    _divert(session.config)


def _divert(config: pytest.Config) -> None:
    """The developer's stores are those that the settings name outside any test, with FANLINE_URL or without."""
    if scratch := config.stash.get(_SCRATCH, None):
        for url in {os.environ.get("FANLINE_URL", ""), ""}:
            with suppress(ConfigError), mock.patch.dict(os.environ, FANLINE_URL=url):
                url = backends.absolute(settings.load(settings.Settings).url)
            diversion.add(url, scratch)
