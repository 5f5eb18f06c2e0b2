"""Commands for whoever keeps watch: the dashboard, and a worker's health."""

from fanline._loading import load_app
from fanline._runtime import heartbeat
from fanline._runtime.process import gc_tuning, local_heartbeat, logs
from fanline._runtime.store import Store
from fanline._util import portal
from fanline.cli.usage import Port
from fanline.errors import FanlineError


def ui(app: str, /, *, host: str = "127.0.0.1", port: Port = 8050, read_only: bool = False) -> None:
    """Serve the dashboard, /metrics and /health. It runs no workers.

    Parameters
    ----------
    host
        The address to listen on. Any but loopback needs a key, in FANLINE_UI_KEY.
    port
        The port to listen on. 0 takes a free one.
    read_only
        Refuse to redrive, send, cancel or run an experiment.
    """
    with gc_tuning.importing():
        from fanline.dashboard import serve

    loaded = load_app(app)
    logs.configure()
    portal.run(serve(loaded, host, port, read_only=read_only))


def health(app: str, worker: str, /) -> None:
    """Fail unless an instance of the worker is running on this machine, and is not stuck: a container's check."""
    from fanline.admin._status import stuck_for
    from fanline.durations import spell

    loaded = load_app(app)
    declared = loaded.find_worker(worker)

    async def check(store: Store) -> int:
        gauges = local_heartbeat.read(store, worker) or [
            each.gauge for each in await heartbeat.everyone(store) if each.is_here and each.worker == worker
        ]
        if not gauges:
            raise FanlineError(
                f'no instance of "{worker}" on this machine has reported in {spell(store.lease)}'
            )
        if stuck := stuck_for(store, declared, gauges):
            raise FanlineError(f'an instance of "{worker}" has finished nothing for {spell(stuck)}')
        return len(gauges)

    print(f"{worker}: {loaded.client.call(check)} running")
