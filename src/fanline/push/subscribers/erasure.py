"""Look up what is kept about a device, and delete devices and topics for good."""

from collections.abc import Sequence

from msgspec import Struct

from fanline import MessageError, clock
from fanline.push.names import NoSuchTopic, matches, pattern_named
from fanline.push.subscribers import endpoints, subscriber_store, users
from fanline.push.subscribers.subscriber_store import (
    REMOVALS,
    UNREGISTERED,
    Address,
    device_key,
    is_void,
    key,
    locale_of,
    tokens_of,
)
from fanline.push.topology import subscriber_table as table
from fanline.settings import suggestion


class KnownDevice(Struct):
    """What is kept about a device."""

    platform: str
    app: str | None
    token: str
    user: str | None
    locale: str | None
    topics: list[str]


async def look_up(addresses: Sequence[Address]) -> list[KnownDevice]:
    """Return those of these devices whose token is kept."""
    known = []
    for (address, names), binding in zip(
        await _topics(addresses), await users.bindings(addresses), strict=True
    ):
        removal, *rows = await table.get([key(name, *address) for name in (REMOVALS, *names)])
        values = {name: row.value for name, row in zip(names, rows, strict=True) if row}
        if tokens := [binding.token] if binding else tokens_of(values.values()):
            platform, _, app = address[0].partition(":")
            locale = max(map(locale_of, values.values()), default="")
            topics = [
                name for name, value in values.items() if not (removal and is_void(value, removal.value))
            ]
            user = binding.user if binding else None
            known.append(KnownDevice(platform, app or None, tokens[0].decode(), user, locale or None, topics))
    return known


async def erase_devices(addresses: Sequence[Address]) -> None:
    """Leave only a removal, under the token's hash, so that an old file cannot bring a device back. Bindings stay."""
    for address, names in await _topics(addresses):
        await subscriber_store.remove(address[0], [address[1]], UNREGISTERED, clock.now())
        await table.delete([key(name, *address) for name in names])
        await table.delete([device_key(address)])


async def delete_topics(patterns: Sequence[str]) -> tuple[int, int]:
    """Delete the topics that match, and return how many, and how many rows they had."""
    try:
        patterns = [pattern_named(pattern) for pattern in patterns]
    except ValueError as error:
        raise MessageError(str(error)) from None
    known = await subscriber_store.topics(unlisted=True)
    for pattern in patterns:
        if not any(matches(topic, [pattern]) for topic in known):
            raise NoSuchTopic(f'there is no topic "{pattern}"{suggestion(pattern, known)}')
    doomed = [topic for topic in known if matches(topic, patterns)]
    return len(doomed), sum([await subscriber_store.delete_topic(topic, known[topic]) for topic in doomed])


async def _topics(addresses: Sequence[Address]) -> list[tuple[Address, list[str]]]:
    """Every topic that could have a row for each: the imported, and those that it registered for."""
    await endpoints.upgrade()
    imported = await subscriber_store.imports()
    return [
        (address, sorted({*imported.get(address[0], ()), *device.topics, *device.left}))
        for address, (device, _) in zip(
            addresses, await subscriber_store.find_devices(addresses), strict=True
        )
    ]
