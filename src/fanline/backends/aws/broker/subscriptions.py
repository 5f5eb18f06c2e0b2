"""Who subscribes to a topic, as deployed. A publisher may declare only the topic, or be on older code."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from fanline._util.tasks import together
from fanline.backends.aws.broker.queue_registry import QueueRegistry
from fanline.backends.aws.broker.sns import SnsTopic, topics_named
from fanline.backends.aws.broker.sqs import Address, Queues
from fanline.backends.aws.client.account import Account
from fanline.backends.aws.layout import APP_TAG, HIGH_TAG, TIMED_TAG, Layout, arn
from fanline.backends.ports import Subscription, Unavailable, Unreachable
from fanline.filters import Policy

FRESH = 60.0
"""Seconds for which a listing is used again, and up to as long again. SNS allows an account 30 a second."""
BRIEF = 1.0
"""The longest that a publish waits for a listing that it can do without."""


class Listing(NamedTuple):
    subscriptions: list[Subscription]
    """Those of the app's workers."""
    body_filters: dict[str, Policy]
    """The filters that SNS itself applies, by the SQS queue's name."""
    is_unread: bool = False
    """SNS said that the topic has no subscription of any protocol."""
    is_guess: bool = False
    """SNS was unavailable, so this is what the code declares."""
    is_declared: bool = False
    """It is what the code declares, for whatever reason."""


class Subscriptions:
    def __init__(
        self,
        account: Account,
        layout: Layout,
        existing: Mapping[str, str],
        registry: QueueRegistry,
        queues: Queues,
    ) -> None:
        self._account, self._layout, self._existing = account, layout, existing
        self._registry, self._queues = registry, queues
        self._listings: dict[str, tuple[float, Listing]] = {}
        self._topics: dict[tuple[str, bool], SnsTopic] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def topic(self, name: str, ordered: bool) -> SnsTopic:
        if (name, ordered) not in self._topics:
            account = self._account
            address = arn("sns", account.region, await account.id(), self._layout.topic(name, ordered))
            self._topics[name, ordered] = SnsTopic(account, address, is_ours=True)
        return self._topics[name, ordered]

    async def of(self, topic: str, ordered: bool, *, strict: bool = False, exact: bool = False) -> Listing:
        """As declared, where SNS may not be asked. With `strict`, `is_unread` is never out of date.

        While SNS throttles, the last listing or the declaration stands in. It raises instead where that could lose
        a message: if the filters must be `exact`, or if nothing shows that a `strict` publish has a subscriber.
        """
        if topic in self._existing:
            return self._declared(topic)
        async with self._turns[topic]:
            until, known = self._listings.get(topic) or (0, self._declared(topic)._replace(is_guess=True))
            is_doubted = known.is_unread or (known.is_guess and not known.subscriptions)
            is_needed = (strict and is_doubted) or (exact and known.is_guess)
            if time.monotonic() < until and not is_needed:
                return known
            life = FRESH
            try:
                async with asyncio.timeout(None if is_needed else BRIEF):
                    known = await self._list(topic, ordered)
            except Unreachable:
                known = self._declared(topic)
            except (Unavailable, TimeoutError):
                if is_needed:
                    raise
                life /= 6
            self._listings[topic] = time.monotonic() + life * random.uniform(1, 2), known
            return known

    async def all(self) -> list[Subscription]:
        """An identity that may not list topics sees only those that its code subscribes to."""
        topics = {(each.topic, each.ordered) for each in self._registry.subscriptions.values()}
        with suppress(Unreachable):
            names = await topics_named(self._account, f"{self._layout.name}-")
            topics |= {(name.removesuffix(".fifo"), name.endswith(".fifo")) for name in names}
        listings = [await self.of(topic, ordered, exact=True) for topic, ordered in sorted(topics)]
        return [each for listing in listings for each in listing.subscriptions]

    def _declared(self, topic: str) -> Listing:
        return Listing(
            [each for each in self._registry.subscriptions.values() if each.topic == topic],
            {
                worker.own.name: feed.filter_policy
                for worker in self._registry.declared.values()
                for feed in worker.layout.feeds
                if feed.topic == topic and feed.filter_policy
            },
            is_declared=True,
        )

    async def _list(self, topic: str, ordered: bool) -> Listing:
        sns = await self.topic(topic, ordered)
        home = arn("sqs", self._account.region, await self._account.id(), f"{self._layout.name}-")
        listing = Listing([], {}, is_unread=not (everyone := await sns.subscriptions()))

        async def add(endpoint: str, subscription: str) -> None:
            queue, name = endpoint.rpartition(":")[2], endpoint.removeprefix(home).removesuffix(".fifo")
            is_raw, where = await sns.delivery(subscription)
            declared = self._registry.subscriptions.get((name, topic))
            if not declared:
                tags = {APP_TAG: self._layout.name}
                with suppress(Unreachable):
                    tags = await self._queues[Address(queue)].tags()
                if not is_raw or tags.get(APP_TAG) != self._layout.name:  # An app with a longer name.
                    return
                declared = Subscription(name, topic, None, ordered, TIMED_TAG in tags, HIGH_TAG in tags)
            # SNS knows nothing of a filter that the worker applies itself.
            listing.subscriptions.append(declared._replace(where=where or self._sift(name, topic)))
            if where:
                listing.body_filters[queue] = where

        await together(
            add(*each) for each in everyone if each[0].startswith(home) and each[1].startswith("arn:")
        )
        listing.subscriptions.sort(key=lambda each: each.queue)
        return listing

    def _sift(self, name: str, topic: str) -> Policy | None:
        worker = self._registry.declared.get(name)
        return worker.layout.sifts.get(topic) if worker else None
