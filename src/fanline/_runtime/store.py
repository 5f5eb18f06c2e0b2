"""An app's backend, opened on one event loop."""

from collections.abc import Mapping, Sequence

from fanline import backends, settings
from fanline._runtime.ledger import Ledger
from fanline.backends.envelope import Envelope
from fanline.durations import seconds
from fanline.worker import Worker, subscriptions_of


class Store:
    def __init__(
        self, url: str, app: str, workers: Mapping[str, Worker], existing: Mapping[str, str]
    ) -> None:
        config, backend = settings.load(settings.Settings), backends.connect(url, app, existing)
        self.url, self.app, self.workers, self.existing = url, app, workers, existing
        self.abilities = backend.abilities
        self.broker, self.table, self.blobs = backend.broker, backend.table, backend.blobs
        self.exact_table = backend.exact_table
        self.prune, self.warnings, self.close = backend.prune, backend.warnings, backend.close
        self.lease, self.keep = seconds(config.lease), seconds(config.keep)
        self.ledger = Ledger(self.table, self.keep, is_spread=self.abilities.spreads)
        self._subscribed = -1 if self.abilities.own_clock else 0

    async def subscribe(self) -> None:
        """Give every declared worker its queue, so that one that has never run misses nothing."""
        if self._subscribed != (declared := len(self.workers)):
            await self.broker.ensure(subscriptions_of(self.workers))
            self._subscribed = declared

    async def publish(self, envelopes: Sequence[Envelope], strict: bool = False) -> None:
        with self.ledger:
            await self.broker.publish(envelopes, strict=strict, record=self.ledger.recorder())
