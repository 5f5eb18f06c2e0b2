"""Find dead letters, and read, redrive or purge them."""

import json
import re
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing, nullcontext, suppress
from typing import TypedDict, cast
from zlib import crc32

import msgspec
from msgspec import Struct

from fanline import clock
from fanline._runtime import jobs
from fanline._runtime.dead_message import DeadMessage
from fanline._runtime.store import Store
from fanline.admin._paging import Page, WhichBurst, is_of, needle
from fanline.admin._queues import known_queue
from fanline.backends import payloads
from fanline.backends.indexes import IndexedBroker, error_group, error_pattern
from fanline.backends.ports import DeadLetter
from fanline.backends.records import UNREADABLE
from fanline.durations import Duration, seconds
from fanline.errors import MessageError, UsageError
from fanline.settings import suggestion

SHORTEST_PREFIX = 8
MOST_GROUPS = 50
MOST_SAMPLED, MOST_SIFTED = 1000, 10_000
"""Where the store has no index, a list or a count stops at this many letters that match, or this many in all."""

_RESPELT = re.compile(r'": |["\\\x00-\x1f]')
"""What JSON may write in another way."""

_Act = Callable[[str, list[DeadLetter]], Awaitable[object]]


class Selection(TypedDict, total=False):
    """The keyword arguments that choose dead letters. All that are given, and are not None, have to match."""

    worker: str | None
    """The name of their worker."""
    ids: Collection[str] | None
    """Whole ids, or eight or more of their first characters. An empty collection matches nothing."""
    error: str | None
    """Text in the reason. Letter case does not matter."""
    group: str | None
    """The `id` of an `ErrorGroup`."""
    search: str | None
    """Text in the id, the reason or a body of up to 200 KB. Letter case matters."""
    burst: WhichBurst | None
    """Their burst's name, or `(name, started)` for just one of the bursts that have had that name."""
    after: str | None
    """The `next` of a page: those that are listed after it."""
    until: float | None
    """Those that had died by this time, in epoch seconds."""
    since: Duration | None
    """Those that died within this long, such as `"2h"`."""
    among: Collection[tuple[str, str]] | None
    """Pairs of a worker and a letter's `ref`, as from `Admin.dead_refs`."""


class ErrorGroup(Struct):
    """The dead letters of one worker whose reasons differ only in numbers, ids, addresses and paths."""

    id: str
    """Pass it as `group=` to select these dead letters."""
    pattern: str
    """The reason's first line, with "…" for what differs."""
    count: int
    """How many dead letters it has."""
    example: str
    """One letter's reason."""


class ErrorGroups(Struct):
    """A worker's dead letters, by error."""

    groups: list[ErrorGroup]
    """The 50 largest, largest first."""
    total: int
    """The letters that were counted, in these groups and in smaller ones."""
    is_partial: bool
    """True if the store cannot be searched, as on AWS, and only its first 1,000 letters were counted."""


async def read(store: Store, selection: Selection, limit: int, largest_body: int) -> list[DeadMessage]:
    found = []

    async def add(queue: str, letters: list[DeadLetter]) -> None:
        found.extend([await _message(store, queue, letter, largest_body) for letter in letters])

    await _each_page(store, selection, limit, add)
    return found


async def page(store: Store, selection: Selection, limit: int, largest_body: int) -> Page[DeadMessage]:
    if (queue := selection.get("worker")) is None:
        raise UsageError("dead letters are paged one worker at a time: give worker=")
    letters, is_partial = await _listed(store, selection, limit + 1)
    messages = [await _message(store, queue, letter, largest_body) for letter in letters[:limit]]
    return Page(messages, _place(letters[limit - 1]) if len(letters) > limit else None, is_partial)


async def groups(store: Store, worker: str) -> ErrorGroups:
    if store.abilities.indexed:
        broker, is_partial = cast(IndexedBroker, store.broker), False
        found, total = await broker.dead_groups(await known_queue(store, worker), MOST_GROUPS)
    else:
        letters, is_partial = await _listed(store, {"worker": worker}, MOST_SAMPLED)
        numbers, total = [error_group(letter.reason) for letter in letters], len(letters)
        counts = Counter(numbers).most_common(MOST_GROUPS)
        found = [(number, count, letters[numbers.index(number)].reason) for number, count in counts]
    named = [ErrorGroup(f"{number:012x}", error_pattern(why), count, why) for number, count, why in found]
    return ErrorGroups(named, total, is_partial)


async def count(store: Store, selection: Selection) -> int:
    async def skip(queue: str, letters: list[DeadLetter]) -> None: ...

    given = {name for name, value in selection.items() if value is not None}
    if store.abilities.indexed and given <= {"worker", "group"} and (worker := selection.get("worker")):
        known = await groups(store, worker)
        counts: dict[str | None, int] = {None: known.total, **{g.id: g.count for g in known.groups}}
        if selection.get("group") in counts:
            return counts[selection.get("group")]
    return sum((await _each_page(store, selection, None, skip)).values())


async def refs(store: Store, selection: Selection, limit: int | None) -> set[tuple[str, str]]:
    found: set[tuple[str, str]] = set()

    async def add(queue: str, letters: list[DeadLetter]) -> None:
        found.update((queue, _ref(letter)) for letter in letters)

    await _each_page(store, selection, limit, add)
    return found


async def redrive(store: Store, selection: Selection, limit: int | None) -> dict[str, int]:
    async def put_back(queue: str, letters: list[DeadLetter]) -> None:
        worker = store.workers.get(queue)
        kept = worker.result if worker else None
        async with jobs.reopening(store.table, queue, kept.keep, letters) if kept else nullcontext():
            await store.broker.redrive(queue, letters)
        # Afterwards, since each "redriven" cancels one "dead", and an interrupted redrive is run again.
        timed = bool(worker and worker.is_timed)
        await store.ledger.note(queue, timed, {"redriven": [letter.delivery.envelope for letter in letters]})

    return await _each_page(store, selection, limit, put_back)


async def purge(store: Store, selection: Selection, limit: int | None) -> dict[str, int]:
    return await _each_page(store, selection, limit, store.broker.purge)


async def _message(store: Store, queue: str, letter: DeadLetter, largest_body: int) -> DeadMessage:
    envelope, body = letter.delivery.envelope, None
    if envelope.size <= largest_body:
        with suppress(MessageError):  # Its reason already says that the payload is missing.
            body = await payloads.unpack(envelope, store.blobs)
    return msgspec.structs.replace(DeadMessage.of(queue, letter, body), ref=_ref(letter))


async def _listed(store: Store, selection: Selection, limit: int) -> tuple[list[DeadLetter], bool]:
    """At least the first `limit` of one worker's, oldest first, and whether the search gave up early."""
    takes, queue = _matcher(selection, store), await known_queue(store, selection.get("worker") or "")
    found, looked_at = [], 0
    async with _reading(store, queue, selection) as pages:
        async for page in pages:
            found += [letter for letter in page if takes(queue, letter)]
            if store.abilities.indexed:
                if len(found) >= limit:
                    break
            elif len(found) >= MOST_SAMPLED or (looked_at := looked_at + len(page)) >= MOST_SIFTED:
                return sorted(found, key=_place), True
    return found if store.abilities.indexed else sorted(found, key=_place), False


async def _each_page(store: Store, selection: Selection, limit: int | None, act: _Act) -> dict[str, int]:
    """Each page is finished before the next is taken, so an interruption loses nothing. Count them by queue."""
    takes, worker = _matcher(selection, store), selection.get("worker")
    counts: Counter[str] = Counter()
    for queue in await store.broker.depth(1) if worker is None else [await known_queue(store, worker)]:
        async with _reading(store, queue, selection) as pages:
            async for page in pages:
                room = limit and limit - counts.total()
                if letters := [letter for letter in page if takes(queue, letter)][:room]:
                    await act(queue, letters)
                    counts[queue] += len(letters)
                if counts.total() == limit:
                    return dict(counts)
    return dict(counts)


def _reading(
    store: Store, queue: str, selection: Selection
) -> aclosing[AsyncGenerator[list[DeadLetter], None]]:
    """On SQS, reading a dead letter hides it from other readers until the reading is closed."""
    if store.abilities.indexed:
        group = selection.get("group")
        pages = cast(IndexedBroker, store.broker).dead(
            queue, int(group, 16) if group else None, selection.get("after") or "", _stored_part(selection)
        )
    else:
        pages = store.broker.dead(queue)
    return aclosing(cast(AsyncGenerator[list[DeadLetter], None], pages))


def _stored_part(selection: Selection) -> bytes:
    """Bytes that every letter which matches has, as it is stored."""
    ids, burst = list(selection.get("ids") or ()), selection.get("burst") or ""
    name = burst if isinstance(burst, str) else burst[0]
    text = selection.get("search") or name or (ids[0] if len(ids) == 1 else "")
    return b"" if text.startswith(UNREADABLE) else needle(max(_RESPELT.split(text), key=len))


def _ref(letter: DeadLetter) -> str:
    envelope = letter.delivery.envelope
    return letter.place or f"{envelope.id}#{crc32(needle(envelope.topic) + envelope.body)}"


def _place(letter: DeadLetter) -> str:
    """Where the store gives none, one that sorts by the time of death."""
    return letter.place or f"{round(letter.died * 1000):015}.{crc32(needle(letter.delivery.envelope.id)):010}"


def _matcher(selection: Selection, store: Store) -> Callable[[str, DeadLetter], bool]:
    """A mistake here must not widen the selection, since it may be a purge's."""
    for unknown in selection.keys() - (known := Selection.__annotations__).keys():
        raise UsageError(f'"{unknown}" does not select dead letters{suggestion(unknown, known)}')
    ids, error, burst = selection.get("ids"), selection.get("error"), selection.get("burst")
    if isinstance(ids, str):
        raise UsageError(f"ids takes several: write ids=[{ids!r}]")
    group, search, after = selection.get("group"), selection.get("search"), selection.get("after")
    for name in ("error", "search"):
        if selection.get(name) == "":
            raise UsageError(f"{name} is empty, which would match every dead letter")
    if group is not None and not re.fullmatch("[0-9a-f]{12}", group):
        raise UsageError(f'group "{group}" should be the 12 hex digits of an error group\'s id')
    if after and not (re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", after) and selection.get("worker")):
        raise UsageError("after should be the `next` of a page of dead letters, with its worker")
    has_text, until, is_indexed = _finder(search or ""), selection.get("until"), store.abilities.indexed
    try:
        earliest = None if (since := selection.get("since")) is None else clock.now() - seconds(since)
    except ValueError as fault:
        raise UsageError(f"since: {fault}") from None
    whole, among = None if ids is None else set(ids), selection.get("among")
    prefixes = tuple(id for id in whole or () if len(id) >= SHORTEST_PREFIX)

    def takes(queue: str, letter: DeadLetter) -> bool:
        envelope = letter.delivery.envelope
        return (
            (whole is None or envelope.id in whole or envelope.id.startswith(prefixes))
            and (error is None or error.casefold() in letter.reason.casefold())
            and is_of(envelope.burst, burst)
            and (not search or has_text(letter))
            and (is_indexed or group is None or error_group(letter.reason) == int(group, 16))
            and (is_indexed or not after or _place(letter) > after)
            and (until is None or letter.died <= until)
            and (earliest is None or letter.died >= earliest)
            and (among is None or (queue, _ref(letter)) in among)
        )

    return takes


def _finder(search: str) -> Callable[[DeadLetter], bool]:
    """A body is compact JSON, and the text may be one of its values, or be copied from where it is laid out."""
    raw = needle(search)
    escaped = json.dumps(search, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")
    spellings = {raw, raw.replace(b'": ', b'":'), escaped}

    def has_text(letter: DeadLetter) -> bool:
        envelope = letter.delivery.envelope
        # The id that an unreadable letter is given is stored nowhere, so it is found only from its start.
        is_made_up = not envelope.topic and envelope.id.startswith(UNREADABLE)
        return (
            (search in envelope.id and (search.startswith(UNREADABLE) or not is_made_up))
            or search in letter.reason
            or (not envelope.packed and any(each in envelope.body for each in spellings))
        )

    return has_text
