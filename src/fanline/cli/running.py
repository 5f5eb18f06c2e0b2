"""Commands that run workers."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from cyclopts import Parameter, validators

from fanline import backends
from fanline._loading import load_app
from fanline._runtime import backlog, heartbeat
from fanline._runtime.process import logs
from fanline._runtime.process.serve import run_workers
from fanline._runtime.store import Store
from fanline._util import portal
from fanline.app import App
from fanline.backends.ports import Unavailable
from fanline.cli.output import show
from fanline.cli.usage import UsageError, reading
from fanline.durations import seconds, spell
from fanline.errors import ConfigError
from fanline.worker import Worker

if TYPE_CHECKING:
    from fanline.scaling.fleets.remote import RemoteFleet

LONGEST_WARMING = 86400


def run(app: str, /, *, until_idle: bool = False, only: str | None = None, reload: bool = False) -> None:
    """Run the app's workers, starting and stopping instances of each as its queue needs.

    Ctrl-C or SIGTERM lets running handlers finish. A second signal ends them at once.

    Parameters
    ----------
    until_idle
        End when nothing is waiting, running, being retried, or due within a minute.
    only
        Run just these workers, with commas between them.
    reload
        Start again whenever a Python or TOML file in this folder or the app's changes. For development.
    """
    if reload:
        from fanline._runtime.process.reloading import reload_on_change

        if until_idle:
            raise UsageError("--reload never ends, so it cannot go with --until-idle")
        folders = [Path.cwd(), *([Path(app).parent] if Path(app).is_file() else [])]
        sys.exit(reload_on_change(["run", app, *(["--only", only] if only is not None else [])], folders))
    from fanline.scaling.fleets.local import libraries
    from fanline.scaling.supervisor import Supervisor

    before, folder = set(sys.modules), Path.cwd()  # Loading the app may change it.
    loaded = load_app(app)
    if not loaded.workers:
        raise ConfigError(f"{app} declares no workers")
    logs.configure()
    preload = libraries(loaded, app, [name for name in sys.modules if name not in before])
    if only is not None:
        chosen = _named(loaded, only)
        with suppress(Unavailable):  # Any instance does this too.
            loaded.client.call(lambda store: store.subscribe())
        for name in loaded.workers.keys() - chosen.keys():  # To this supervisor, they are another program's.
            del loaded.workers[name]
    if not portal.run(Supervisor(loaded, app, preload, folder).run(until_idle=until_idle)) and until_idle:
        sys.exit(130)


def work(app: str, worker: str, /, *more: str, until_idle: bool = False) -> None:
    """Run one instance of each named worker in this process, with no scaling, as a container would.

    Parameters
    ----------
    more
        Further workers, which share the process.
    until_idle
        End when its queue has nothing waiting, running, being retried, or due within a minute.
    """
    folder, environment = Path.cwd(), os.environ.copy()  # Loading the app may change them.

    def start_again(is_needed: bool) -> NoReturn:
        """Under the same process id, so that whatever started this one sees no failure."""
        logs.flush()
        if not is_needed:
            os._exit(130 if until_idle else 0)
        os.chdir(folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)

    loaded = load_app(app)
    logs.configure()
    workers = list(_named(loaded, worker, *more).values())
    if not run_workers(loaded.client, workers, until_idle=until_idle, replace=start_again) and until_idle:
        sys.exit(130)


def _named(app: App, *lists: str) -> dict[str, Worker]:
    return {name: app.find_worker(name) for name in map(str.strip, ",".join(lists).split(","))}


def warm(
    app: str,
    /,
    *,
    for_: Annotated[str, Parameter(name="--for")],
    instances: Annotated[int, Parameter(validator=validators.Number(gte=1))] | None = None,
    worker: list[str] | None = None,
    json: bool = False,
) -> None:
    """Start instances for an expected event, and keep them. `run` or `scale` must be running to do it.

    Parameters
    ----------
    for_
        How long, such as 10m; at most a day. 0 cancels.
    instances
        How many for each worker, within its scale. By default, as many as it needed the last time it grew.
    worker
        Warm only this worker. It can be repeated.
    """
    from fanline.scaling import records

    loaded = load_app(app)
    names = [loaded.find_worker(name).name for name in worker or loaded.workers]
    with reading("--for"):
        if (time := seconds(for_)) > LONGEST_WARMING:
            raise ValueError("the most is a day; to keep a worker always on, give it scale=(1, n)")

    async def ask(store: Store) -> tuple[dict[str, int], bool]:
        known = await records.read(store)
        counts = {name: instances or (known[name].profile.peak if name in known else 1) for name in names}
        await backlog.warm(store, counts, time)
        everyone = await heartbeat.everyone(store)
        return counts, any(heartbeat.is_scaled(everyone, name) for name in counts)

    counts, is_scaled = loaded.client.call(ask)
    rows = [{"worker": name, "instances": count, "for": spell(time)} for name, count in counts.items()]
    show(rows if time else [], json=json, empty="Nothing is being kept warm for these workers.")
    if time and not is_scaled:
        print(
            f"Nothing is scaling {loaded.name} now: start `fanline run` or `fanline scale`.", file=sys.stderr
        )


def scale(app: str, /, *, advise: bool = False) -> None:
    """Size the app's ECS services and Lambda functions to its deadlines. A second copy stands by.

    Parameters
    ----------
    advise
        Resize nothing. Work out every worker's size, for KEDA to read from `fanline ui`.
    """
    from fanline.scaling.controller import Controller
    from fanline.scaling.fleets.remote import AdvisedFleet

    loaded = load_app(app)
    if not loaded.workers:
        raise ConfigError(f"{app} declares no workers")
    if not advise and not backends.find(loaded.client.address()).abilities.provisioned:
        raise ConfigError(
            f"{loaded.name} is not on AWS, so it has no fleets to resize: set FANLINE_URL to aws://PREFIX, "
            "add --advise for Kubernetes, or use `fanline run`"
        )
    advised = {name: AdvisedFleet(worker.scale) for name, worker in loaded.workers.items()}
    controller = Controller(loaded, advised if advise else _aws_fleets(loaded, app))
    logs.configure()
    portal.run(controller.run())


def _aws_fleets(app: App, spec: str) -> "Mapping[str, RemoteFleet]":
    from fanline.deploy import cloud
    from fanline.deploy.project import Project
    from fanline.deploy.triggers import ALIAS
    from fanline.scaling.fleets.remote import EcsFleet, LambdaFleet, Resting

    project = Project(app, spec)
    fleets: dict[str, RemoteFleet] = {}
    with cloud.explained():
        ecs, functions = (cloud.client(service, is_hurried=True) for service in ("ecs", "lambda"))
    for name, fleet in project.fleets.items():
        if fleet.scaling != "deadline" or not fleet.scale:
            continue
        if trigger := project.triggers.get(name):
            resting = Resting(trigger.provisioned, trigger.cap, trigger.pollers)
            most = min(fleet.scale[1], trigger.reserved or fleet.scale[1])
            fleets[name] = LambdaFleet(functions, project.name(name), ALIAS, most, trigger.batch, resting)
        else:
            fleets[name] = EcsFleet(ecs, project.cluster, project.name(name), fleet.scale)
    if not fleets:
        raise ConfigError(
            f'no worker of {project.app.name} has a fleet with scaling="deadline", such as Ecs()'
        )
    return fleets
