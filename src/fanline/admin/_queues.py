"""The only ways that a subscription or a queue is ever taken away. Each is an operator's decision."""

from collections.abc import Iterable, Sequence

from fanline._runtime import heartbeat
from fanline._runtime.stages.join_rows import JoinRows, next_timeout
from fanline._runtime.store import Store
from fanline.backends.envelope import Envelope
from fanline.backends.ports import Subscription
from fanline.errors import ConfigError, UsageError
from fanline.settings import suggestion
from fanline.worker import Worker


async def known_queue(store: Store, name: str) -> str:
    if name not in (queues := await store.broker.depth(1)):
        raise UsageError(f'there is no worker or queue "{name}"{suggestion(name, queues)}')
    return name


def undeclared(store: Store, queue: str, stored: Iterable[Subscription]) -> list[Subscription]:
    """The queue's subscriptions whose topic or filter the loaded code does not have."""
    worker = store.workers.get(queue)
    declared = [(each.topic, each.where) for each in (worker.subscriptions if worker else ())]
    return [each for each in stored if each.queue == queue and (each.topic, each.where) not in declared]


async def unsubscribe(store: Store, queue: str) -> list[Subscription]:
    if store.abilities.provisioned:
        raise ConfigError(
            "this store's subscriptions belong to its stack: `fanline deploy` ends the old ones"
        )
    if queue not in store.workers:
        await check_abandoned(store, queue)
    ended = undeclared(store, queue, await store.broker.subscriptions())
    await store.broker.unsubscribe(ended)
    # A join's members are held outside its queue, and can be moved only while that exists.
    if queue not in store.workers and await next_timeout(store.table, queue) is None:
        await store.broker.retire(queue)
    return ended


async def check_abandoned(store: Store, queue: str) -> None:
    """The loaded code may be only part of the app, or another version of it, so it is not the only witness."""
    if await known_queue(store, queue) in store.workers:
        raise UsageError(f'queue "{queue}" still has its worker')
    if heartbeat.is_worked(await heartbeat.everyone(store), queue):
        raise ConfigError(
            f'another process works "{queue}", though this code has no such worker: stop it first'
        )
    if (await store.broker.depth(1))[queue].in_flight:
        raise ConfigError(f'an instance is still working on "{queue}": stop it first')


async def remove(store: Store, queue: str, into: Worker | None) -> int:
    """Give its messages to a worker, or with None drop them. Return how many."""
    await check_abandoned(store, queue)
    broker, ledger, count = store.broker, store.ledger, 0
    subscriptions = undeclared(store, queue, await broker.subscriptions())
    await broker.unsubscribe(subscriptions)
    timed = any(each.timed for each in subscriptions) or bool(into and into.is_timed)

    async def pass_on(envelopes: Sequence[Envelope]) -> None:
        if into:
            await broker.enqueue(into.name, envelopes)
            await ledger.note(into.name, into.is_timed, {"queued": envelopes})
        await ledger.note(queue, timed, {"filtered" if into else "dead": envelopes})

    await JoinRows(store, queue).disband(
        lambda envelopes: broker.enqueue(queue, envelopes),
        lambda opening: ledger.note(queue, timed, {"closed": [opening]}),
    )
    async for letters in broker.dead(queue):
        await pass_on([letter.delivery.envelope for letter in letters])
        await broker.purge(queue, letters)
        count += len(letters)
    while deliveries := await broker.receive(queue, 500, lease=60, early=True):
        await pass_on([delivery.envelope for delivery in deliveries])
        await broker.ack(queue, deliveries)
        count += len(deliveries)
    await broker.retire(queue)
    return count
