"""The three ports of one app on AWS."""

import logging
from collections.abc import Mapping

from fanline.backends.aws import settings
from fanline.backends.aws.broker.broker import SqsBroker
from fanline.backends.aws.broker.consumer import SqsConsumer
from fanline.backends.aws.broker.producer import AwsProducer
from fanline.backends.aws.broker.queue_registry import QueueRegistry
from fanline.backends.aws.broker.sqs import Queues
from fanline.backends.aws.broker.subscriptions import Subscriptions
from fanline.backends.aws.broker.watermarks import Watermarks
from fanline.backends.aws.client.account import Account
from fanline.backends.aws.layout import Layout
from fanline.backends.aws.storage.blobs import S3Blobs
from fanline.backends.aws.storage.table import DynamoTable
from fanline.backends.ports import Abilities, Unreachable
from fanline.errors import StoreError

log = logging.getLogger("fanline")


class Aws:
    """Nothing is called until it is needed, so a worker needs only the resources that it uses."""

    abilities = Abilities(provisioned=True, spreads=True)
    modules = ("aiohttp", __name__)

    def __init__(self, url: str, app: str, existing: Mapping[str, str]) -> None:
        layout, config = Layout.of(url, app), settings.load()
        self._account = account = Account()
        queues = Queues(account)
        self.table = DynamoTable(account, layout.table)
        self.exact_table = DynamoTable(account, layout.table, exact=True)
        self.blobs = S3Blobs(account, layout, self.table, settings.listed(config.buckets))
        self._registry = QueueRegistry(layout, existing, account.region, queues)
        subscriptions = Subscriptions(account, layout, existing, self._registry, queues)
        self._producer = AwsProducer(account, layout, existing, subscriptions, queues, self.table, self.blobs)
        self.broker = SqsBroker(
            self._registry,
            subscriptions,
            queues,
            SqsConsumer(self.table, self.blobs),
            self._producer,
            Watermarks(queues, self.table, self._producer),
            config.poll,
        )

    async def prune(self) -> None:
        """Also hands long delays to SQS as they come within its reach, so somebody must call it every few minutes."""
        await self._producer.record()
        for worker in [*self._registry.declared.values(), None]:
            try:
                await (self._producer.sweep(worker) if worker else self.blobs.prune())
            except Unreachable as error:
                log.debug("leaving the sweep to others: %s", error)
            except StoreError as error:
                log.warning("cannot sweep: %s", error)
                return

    async def warnings(self) -> list[str]:
        return []

    async def close(self) -> None:
        try:
            await self.broker.close()
            await self._producer.record()
        finally:
            await self._account.close()
