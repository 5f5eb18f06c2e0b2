"""An app that belongs to a Django project."""

import os
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE
from django.conf import settings as project
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import autodiscover_modules, import_string

from fanline import App, ConfigError, DeadMessage, Topic
from fanline.contrib.django._connections import Connections
from fanline.contrib.django._location import Location
from fanline.contrib.django._outbox import Outbox
from fanline.contrib.django._transactions import Atomic
from fanline.settings import suggestion
from fanline.worker import Worker

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
D = TypeVar("D", bound=Callable[[DeadMessage], Any])

_TASKS_BACKEND = "fanline.contrib.django.tasks.Backend"


class DjangoApp(App):
    """An `App` for a Django project. Its workers are in each installed app's `workers` module, and can use the ORM.

    Args:
        name: As for `App`.
        settings: The settings module to use where `DJANGO_SETTINGS_MODULE` is not set.
        database: The alias of a database. What is published inside one of its `atomic()` blocks commits with that
            block. If it is PostgreSQL it is also the store, unless `url` or Fanline's own settings name another.
        url: As for `App`.
    """

    def __init__(
        self, name: str, *, settings: str | None = None, database: str = "default", url: str | None = None
    ) -> None:
        super().__init__(name, url=url)
        if settings:
            os.environ.setdefault(ENVIRONMENT_VARIABLE, settings)
        self._database, self._is_loaded = database, False
        location = Location(self, database)
        outbox = Outbox(self.client, self._publisher, database)
        atomic = Atomic(self.client, self._publisher, location, outbox)
        self._connections = Connections(self.client, atomic)
        self.client.locate, self.client.hooks.transactions = location.url, atomic
        self.client.hooks.around.append(self._connections.around)
        self.client.hooks.chores.append(outbox.keep_sweeping)

    def load(self) -> None:
        """Set Django up, and import every `workers` module. The app's first use does this by itself.

        It cannot be done when the app is made, since models and workers import the app.
        """
        if self._is_loaded:
            return
        if not apps.loading:
            try:
                django.setup()
            except ImproperlyConfigured as error:
                if project.configured or os.environ.get(ENVIRONMENT_VARIABLE):
                    raise
                raise ConfigError(
                    f'Django has no settings: write DjangoApp("{self.name}", settings="mysite.settings"), '
                    f"or set {ENVIRONMENT_VARIABLE}"
                ) from error
        if self._database not in project.DATABASES:
            raise ConfigError(
                f'DATABASES has no "{self._database}"{suggestion(self._database, project.DATABASES)}'
            )
        if not apps.models_ready:
            raise ConfigError(f"{self!r} is used while Django imports the models: wait for AppConfig.ready()")
        autodiscover_modules("workers")
        for alias, params in getattr(project, "TASKS", {}).items():
            if params.get("BACKEND") == _TASKS_BACKEND:
                import_string(_TASKS_BACKEND)(alias, params).declare(self)
        self._is_loaded = True

    def find_worker(self, name: str) -> Worker:
        """The worker of that name, in any installed app, or an error that suggests one."""
        if name not in self.workers:
            self.load()
        return super().find_worker(name)

    def find_topic(self, name: str) -> Topic[Any]:
        """The topic of that name, in any installed app, or an error that suggests one."""
        if name not in self.topics:
            self.load()
        return super().find_topic(name)

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """As `App.wait`. Loading on the loop's thread would wait for ever for a module that this one is importing."""
        self.load()
        return super().wait(coroutine)

    def on_startup(self, *workers: str) -> Callable[[F], F]:
        """As `App.on_startup`. A sync function runs on a thread, so that it can use the ORM."""
        return self._managing(super().on_startup(*workers))

    def on_shutdown(self, *workers: str) -> Callable[[F], F]:
        """As `App.on_shutdown`. A sync function runs on a thread, so that it can use the ORM."""
        return self._managing(super().on_shutdown(*workers))

    def on_dead(self, function: D) -> D:
        """As `App.on_dead`, with connections looked after as a handler's are."""
        super().on_dead(self._connections.hook(function))
        return function

    def _managing(self, add: Callable[[Any], object]) -> Callable[[F], F]:
        def decorate(function: F) -> F:
            add(self._connections.hook(function, may_leave_tasks=True))
            return function

        return decorate
