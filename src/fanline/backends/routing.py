"""Which queues a message goes to. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from fanline.backends.envelope import Envelope
from fanline.backends.ports import Route, Subscription
from fanline.errors import NoSubscriber
from fanline.filters import Policy, matches

_UNREADABLE = object()


def by_topic(envelopes: Iterable[Envelope]) -> dict[str, list[Envelope]]:
    grouped: dict[str, list[Envelope]] = {}
    for envelope in envelopes:
        grouped.setdefault(envelope.topic, []).append(envelope)
    return grouped


class Router:
    """A queue gets what any version of its filter passes, so no version of the code can starve another."""

    def __init__(self, subscriptions: Iterable[Subscription] = (), store: str = "") -> None:
        """`store` is named in a refusal."""
        self._store = store
        versions = defaultdict(list)
        for subscription in subscriptions:
            versions[subscription.topic, subscription.queue].append(subscription)
        self._queues: dict[str, list[tuple[str, bool, list[Policy | None]]]] = {}
        for (topic, queue), its in versions.items():
            filters, is_timed = [each.where for each in its], any(each.timed for each in its)
            self._queues.setdefault(topic, []).append((queue, is_timed, filters if any(filters) else []))

    def route(self, envelopes: Sequence[Envelope], strict: bool) -> list[Route]:
        routes = []
        for topic, batch in by_topic(envelopes).items():
            if strict and topic not in self._queues:
                raise no_subscriber(topic, self._store)
            bodies = None
            for queue, is_timed, filters in self._queues.get(topic, ()):
                passing = batch
                if filters:
                    bodies = bodies or [decoded(envelope.body) for envelope in batch]
                    passing = []
                    for envelope, body in zip(batch, bodies, strict=True):
                        votes = [not where or passes(where, body) for where in filters]
                        if any(votes):
                            passing.append(envelope if all(votes) else replace(envelope, disputed=True))
                routes.append(Route(queue, topic, is_timed, passing))
        return routes


def decoded(body: bytes) -> object:
    """For `passes`."""
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, RecursionError):
        return _UNREADABLE


def passes(policy: Policy, body: object) -> bool:
    """One that cannot be read passes, so that it ends among dead letters and is not just dropped."""
    try:
        return body is _UNREADABLE or matches(policy, body)
    except RecursionError:
        return True


def no_subscriber(topic: str, store: str) -> NoSubscriber:
    return NoSubscriber(
        f'nothing subscribes to "{topic}" in {store}, so its messages would be lost: check that this is the right '
        "store, start or import its workers first, or declare the topic with may_drop=True"
    )
