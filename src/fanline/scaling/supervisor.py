"""Keep each of an app's workers at the size that the policy asks for, with processes on this machine."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fanline import backends
from fanline._runtime import heartbeat
from fanline._runtime.backlog import all_idle
from fanline._runtime.heartbeat import Present
from fanline._runtime.process.signals import on_signals
from fanline._runtime.store import Store
from fanline._util.tasks import alongside, pause
from fanline.app import App
from fanline.backends.ports import Unavailable
from fanline.errors import FanlineError, StoreError
from fanline.scaling.duty import Duty
from fanline.scaling.fleets import local
from fanline.scaling.fleets.local import ForkServer, LocalFleet
from fanline.scaling.leads import Leads, Offer
from fanline.scaling.machines import Machines, runners_of
from fanline.scaling.policy.model import stages_of
from fanline.scaling.scaler import Scaler, Sight, Size

log = logging.getLogger("fanline")

IDLE_SHARE, BUSY_SHARE = 0.006, 0.03
"""Of a core. SQLite cannot call another process, so the supervisor looks as often as this allows."""
STORE_SHARE = 0.05
"""Of the time, spent waiting for the store. A server does that work on cores that others need."""
SHORTEST_TICK, LONGEST_TICK = 0.03, 0.2
MOST_FAILURES = 3
"""Of readings, in a row, before a run that was meant to end gives up. An outage is waited out."""


class Supervisor:
    """Of all that share a store, the first that has a worker sizes its fleet, and gives each machine a share."""

    def __init__(self, app: App, spec: str, preload: Sequence[str] = (), folder: Path | None = None) -> None:
        """The fork server starts in `folder`, and imports the modules in `preload` so that they need not."""
        backend = backends.find(app.client.address()).modules
        is_async = all(worker.is_async for worker in app.workers.values())
        self._server = ForkServer(spec, [*backend, *preload], folder, is_async=is_async)
        self.fleets = {name: LocalFleet(self._server, name) for name in app.workers}
        self.stop = asyncio.Event()
        self._app, self._cores = app, local.cores()

    async def run(self, *, until_idle: bool = False, give_up: bool = False) -> bool:
        """Return True if it ran out of work, and False if it was stopped. No instance outlives it."""
        with on_signals(self.stop.set, self._abort):
            async with self._app.client.open_patiently(self.stop) as store:
                if not store:
                    return False
                start_ups = dict.fromkeys(self.fleets, local.START_UP)
                scaler = Scaler(store, stages_of(self._app.workers), start_ups)
                leads = Leads(store, heartbeat.SUPERVISOR, LONGEST_TICK, self.fleets)
                self._server.supervisor = leads.id
                duty, is_idle = Duty(store, scaler, heartbeat.SUPERVISOR, leads), False
                try:
                    self._server.start()
                    is_idle = await alongside(
                        self._supervise(store, scaler, duty, leads, until_idle, give_up or until_idle),
                        *(chore() for chore in self._app.client.hooks.chores),
                    )
                    return is_idle
                finally:
                    self._stop_all()
                    await duty.resign(is_idle=is_idle)
                    await self._drain()
                    self._server.close()

    async def _supervise(
        self, store: Store, scaler: Scaler, duty: Duty, leads: Leads, until_idle: bool, give_up: bool
    ) -> bool:
        failures, prune_at, cost, waited = 0, 0.0, 0.0, 0.0
        while not self.stop.is_set():
            began, began_at = time.thread_time(), time.monotonic()
            for name, fleet in self.fleets.items():
                for seconds in fleet.reap():
                    scaler.started_in(name, seconds)
                if give_up and fleet.cannot_start:
                    raise FanlineError(f'worker "{name}" cannot start; its messages are still queued')
            try:
                leads.offer = self._offer()
                await duty.renew()
                await self._follow(store, leads)
                is_quiet = True
                if duty.led or until_idle:
                    sight = await scaler.look()
                    is_idle = all(backlog.is_idle for backlog in sight.backlogs.values())
                    if until_idle and is_idle and await self._is_finished(store):
                        return True
                    is_quiet = not duty.led or (scaler.is_quiet(sight) and self._is_asleep(duty, leads))
                    if not is_quiet:
                        await self._lead(store, scaler, duty, leads, sight)
                if duty.led and time.monotonic() >= prune_at:
                    prune_at = time.monotonic() + 60
                    await store.prune()
                failures = 0
            except StoreError as error:
                failures += 1
                if give_up and failures >= MOST_FAILURES and not isinstance(error, Unavailable):
                    raise
                log.warning("cannot read the queues, so every worker stays as it is: %s", error)
                scaler.forget()
                # Back within a lease of the store's return, or the others would take this machine for dead.
                await pause(min(failures, max(store.lease / 4, 1)), unless=self.stop)
                continue
            cost = (3 * cost + time.thread_time() - began) / 4
            waited = (3 * waited + time.monotonic() - began_at) / 4
            tick = max(
                cost / (IDLE_SHARE if is_quiet and not until_idle else BUSY_SHARE), waited / STORE_SHARE
            )
            await pause(min(max(tick, SHORTEST_TICK), LONGEST_TICK), unless=self.stop)
        return False

    def _offer(self) -> Offer:
        failing = (name for name, fleet in self.fleets.items() if fleet.cannot_start)
        return Offer(heartbeat.HOST, self._cores, frozenset(self.fleets), frozenset(failing))

    def _offers(self, leads: Leads) -> dict[str, Offer]:
        return {leads.id: self._offer()} | {id: e.offer for id, e in sorted(leads.others.items()) if e.offer}

    def _is_asleep(self, duty: Duty, leads: Leads) -> bool:
        """Whether every supervisor has been told to have no instances of the workers that this one leads."""
        offers = self._offers(leads)
        return all(
            leads.shares.get(name) == dict.fromkeys(runners_of(offers, name), 0)
            and not self.fleets[name].instances
            for name in duty.led
        )

    async def _lead(self, store: Store, scaler: Scaler, duty: Duty, leads: Leads, sight: Sight) -> None:
        everyone = await heartbeat.everyone(store)
        own = {
            name: (
                Size(len(fleet.running), sum(each.is_ready for each in fleet.running)),
                len(fleet.instances),
            )
            for name, fleet in self.fleets.items()
        }
        told = {name: shares for entry in leads.others.values() for name, shares in entry.shares.items()}
        machines = Machines(self._offers(leads), told | leads.shares, everyone, own)
        sizes = {name: machines.size(name) for name in self.fleets}
        decisions = await scaler.decide(sight, sizes, everyone, machines.cores())
        decisions = {name: decision for name, decision in decisions.items() if name in duty.led}
        cpu = {name: profile.cpu for name, profile in scaler.profiles.items()}
        before, leads.shares = (
            leads.shares,
            {
                name: machines.divide(name, decision.instances, self._app.workers[name].scale[1], cpu)
                for name, decision in decisions.items()
            },
        )
        if leads.shares != before:
            await duty.renew()
        for name, shares in leads.shares.items():
            fleet, decision = self.fleets[name], decisions[name]
            self._resize(name, leads.id, shares, decision.reason, everyone)
            if fleet.trouble and decision.instances:
                decisions[name] = decision._replace(reason=fleet.trouble)
        scaler.failing = {n for n, d in decisions.items() if d.instances and self.fleets[n].failed_starts}
        await duty.record(decisions)

    async def _follow(self, store: Store, leads: Leads) -> None:
        """A fleet stays as it is while nobody has given it a share, as when its leader has just gone."""
        everyone = None
        for entry in leads.others.values():
            for name, shares in entry.shares.items():
                if leads.id in shares and self._lacking(name, leads.id, shares):
                    everyone = everyone or await heartbeat.everyone(store)
                    self._resize(name, leads.id, shares, f"its share of {sum(shares.values())}", everyone)

    def _lacking(self, name: str, id: str, shares: Mapping[str, int]) -> int:
        """One that cannot start gets no share, but keeps trying one instance, to learn when it can again."""
        fleet = self.fleets[name]
        return max(shares[id], fleet.cannot_start and any(shares.values())) - len(fleet.running)

    def _resize(
        self, name: str, id: str, shares: Mapping[str, int], reason: str, everyone: Sequence[Present]
    ) -> None:
        fleet, more = self.fleets[name], self._lacking(name, id, shares)
        if more < 0:
            fleet.stop(-more, reason, {e.pid for e in everyone if e.supervisor == id and e.gauge.held})
        elif more > 0:
            # One that is still finishing counts against the limit.
            others = sum(each.worker == name and each.supervisor != id for each in everyone)
            fleet.start(min(more, self._app.workers[name].scale[1] - len(fleet.instances) - others), reason)

    async def _is_finished(self, store: Store) -> bool:
        """An `on_dead` hook may yet publish, and only the end of its instance shows that it has returned."""
        if self._app.client.hooks.on_dead and await all_idle(store, self.fleets):
            self._stop_all()
            await self._drain()
        return await all_idle(store, self.fleets)

    def _stop_all(self) -> None:
        for fleet in self.fleets.values():
            fleet.stop(len(fleet.instances), "stopping")

    async def _drain(self) -> None:
        while any(fleet.instances for fleet in self.fleets.values()):
            await asyncio.sleep(0.01)
            for fleet in self.fleets.values():
                fleet.reap()

    def _abort(self) -> None:
        self._server.kill()
        os._exit(130)
