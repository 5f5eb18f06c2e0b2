"""A process that runs workers from their queues: its hooks, its chores, and its end."""

import asyncio
import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from functools import partial
from typing import NoReturn

from fanline._runtime import failures, tracing
from fanline._runtime.backlog import all_idle
from fanline._runtime.client import Client
from fanline._runtime.consumer.handler import Handler
from fanline._runtime.consumer.journal import Journal
from fanline._runtime.consumer.leases import QueueSource
from fanline._runtime.consumer.loop import STUCK, Consumer
from fanline._runtime.consumer.settle import abandon
from fanline._runtime.process import start_failures
from fanline._runtime.process.metering import Metering
from fanline._runtime.process.signals import on_signals
from fanline._runtime.process.task_protection import Protection
from fanline._runtime.stages.chain import stages_for
from fanline._runtime.stages.limits.rate import rate_limit
from fanline._runtime.stages.limits.recycling import Recycling
from fanline._runtime.store import Store
from fanline._runtime.watchdog.launch import Post, Watchdog
from fanline._util import portal
from fanline._util.tasks import alongside, every, pause, together
from fanline.backends.ports import Unavailable
from fanline.errors import FanlineError, StoreError
from fanline.worker import Worker

log = logging.getLogger("fanline")

PATIENCE = 30.0
"""How long a run that was meant to end waits for a store that is unavailable. Any other waits for ever."""

Replace = Callable[[bool], NoReturn]
"""Ends this process at once. It is told whether another should take its place."""


def run_workers(
    client: Client, workers: Sequence[Worker], *, until_idle: bool = False, replace: Replace | None = None
) -> bool:
    """Return True if it ended by running out of work, and False if by a signal."""

    async def main() -> bool:
        stop = asyncio.Event()
        with on_signals(stop.set, lambda: os._exit(130)):
            return await serve(client, workers, stop, until_idle=until_idle, replace=replace)

    return portal.run_hosting(main())


async def serve(
    client: Client,
    workers: Sequence[Worker],
    stop: asyncio.Event,
    *,
    until_idle: bool = False,
    ready: Callable[[], object] = lambda: None,
    replace: Replace | None = None,
) -> bool:
    """With no `replace`, the process is somebody else's, and a handler that is stuck has to be waited for."""
    names, ending = [worker.name for worker in workers], asyncio.Event()
    recyclers: dict[str, Recycling] = {}
    with ExitStack() as resources:
        resources.callback(tracing.flush)
        async with AsyncExitStack() as opened:
            store = await opened.enter_async_context(
                client.open() if until_idle else client.open_patiently(stop)
            )
            if not store:
                return False
            lifespan = client.hooks.lifespan(names, client.workers)
            await opened.enter_async_context(start_failures.recording(store, names, lifespan))
            consumers: list[Consumer] = []
            posts, shared, chores = [], [], [every(60, partial(_prune, store))]
            chores += [chore() for chore in client.hooks.chores]
            if agent := os.environ.get("ECS_AGENT_URI"):
                shared.append(Protection(agent, lambda: any(each.source.held for each in consumers)))
                chores.append(every(0.5, shared[0].relax))
            for worker in workers:
                journal = resources.enter_context(closing(Journal()))
                source = QueueSource(
                    store, worker, journal, PATIENCE if until_idle else math.inf, bool(replace)
                )
                metering = Metering(source, ending)
                stages = [metering, *shared]
                if replace and (worker.max_messages or worker.max_memory):
                    stages.append(recyclers.setdefault(worker.name, Recycling(worker, source.held, ending)))
                stages += stages_for(
                    store, worker, client.hooks, store.lease, limits=rate_limit(store, worker, ending)
                )
                consumers.append(Consumer(source, stages, Handler(client, worker), ending, hurry=stop))
                chores.append(metering.report())
                timeout = worker.timeout if replace else None
                posts.append(Post(journal.file.fileno(), worker.name, metering.key, worker.retries, timeout))
            watchdog = resources.enter_context(closing(Watchdog(store, posts)))
            chores.append(every(store.lease / 4, watchdog.revive))
            ready()
            chores.append(_end_when(stop, ending, store, consumers if until_idle else ()))
            await alongside(together(_run(consumer, ending) for consumer in consumers), *chores)
        if unfit := [consumer for consumer in consumers if consumer.why_unfit]:
            if not replace:
                raise FanlineError(
                    f'"{unfit[0].worker.name}" ran out of memory; its messages are still queued'
                )
            resources.close()
            with suppress(Unavailable):  # Their leases lapse anyway.
                async with client.open() as store:
                    await abandon_stuck(store, unfit)
                    replace(not stop.is_set())
            replace(not stop.is_set())
    for name, recycler in recyclers.items():
        if replace and recycler.reason and not stop.is_set():
            log.info("%s: replacing process %d, since %s", name, os.getpid(), recycler.reason)
            replace(True)
    return not stop.is_set()


async def abandon_stuck(store: Store, consumers: Sequence[Consumer]) -> None:
    """The last thing that an unfit process does."""
    for consumer in consumers:
        worker, stuck = consumer.worker, consumer.executor.interrupted
        cause = consumer.why_unfit or STUCK
        log.error("%s: replacing process %d, since %s", worker.name, os.getpid(), cause)
        with suppress(StoreError):  # Their leases lapse anyway.
            for running in stuck:
                deliveries = [work.delivery for work in running.call]
                await abandon(
                    store, worker.name, worker.retries, deliveries, failures.describe(running.cause)
                )


async def _run(consumer: Consumer, ending: asyncio.Event) -> None:
    try:
        await consumer.run()
    finally:
        ending.set()


async def _end_when(
    stop: asyncio.Event, ending: asyncio.Event, store: Store, idle: Sequence[Consumer]
) -> NoReturn:
    """When it is asked to stop, or these have nothing left to do."""
    names = [each.worker.name for each in idle]

    def are_idle() -> bool:
        return all(each.is_idle for each in idle)

    while not stop.is_set():
        with suppress(Unavailable):
            # Counting takes longer with more bursts, so it waits until there is nothing in hand.
            if idle and are_idle() and await all_idle(store, names) and are_idle():
                break
        await pause(0.05 if idle else 3600, unless=stop)
    ending.set()
    while True:
        await asyncio.sleep(3600)


async def _prune(store: Store) -> None:
    with suppress(Unavailable):
        await store.prune()
