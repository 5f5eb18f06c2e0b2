"""Add up the ledger's entries for one stage of one burst. No I/O."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fanline._runtime.bursts.waits import Waits
from fanline._runtime.ledger import Entry

_Message = int | tuple[str, int]

_ALIKE = {"opened": "queued", "closed": "done"}
"""A join's keys are counted as if they were messages."""


@dataclass
class StageCounts:
    """What became of the messages at one stage. Each is done, dead, expired or pending."""

    messages: int = 0
    done: int = 0
    dead: int = 0
    expired: int = 0
    latencies: Counter[int] = field(default_factory=Counter)
    """How many were done after each number of milliseconds."""
    timed_out: Counter[int] = field(default_factory=Counter)
    """The part of `latencies` that a join's `on_timeout` handled, with members missing."""
    sources: Counter[str] = field(default_factory=Counter)
    """How many each worker sent, with "" for publishers. Those whose source was not recorded are left out."""
    topics: Counter[str] = field(default_factory=Counter)
    """How many were queued from each topic, repeats included."""
    last_queued: float = 0.0
    last_due: float = 0.0
    key_size: float = 0.0
    """For a join's keys: how many members one expects, on average."""
    is_exact: bool = True

    @property
    def pending(self) -> int:
        return max(self.messages - self.done - self.dead - self.expired, 0)

    @property
    def whole(self) -> int:
        """Those that were done with nothing missing."""
        return max(self.done - self.timed_out.total(), 0)

    @property
    def lost(self) -> int:
        return self.dead + self.expired + self.done - self.whole

    def done_within(self, seconds: float) -> int:
        done, timed_out = (
            sum([count for latency, count in some.items() if latency <= seconds * 1000])
            for some in (self.latencies, self.timed_out)
        )
        return max(done - timed_out, 0)


class StageCounter:
    """Counts each message once, whatever the order of its entries and however often they repeat.

    That takes memory for each message. Past `most_names` it only adds entries up, so a repeat counts twice.
    """

    def __init__(self, most_names: float = math.inf) -> None:
        self._most_names = most_names
        self._counts = StageCounts()
        self._names: _Names | None = _Names()
        self._is_stale = False
        self._keys = self._members = 0
        self.waits = Waits(most_names)

    @property
    def counts(self) -> StageCounts:
        if self._names and self._is_stale:
            self._names.count(self._counts)
            self._is_stale = False
        return self._counts

    def add(self, entry: Entry, stamped: float) -> None:
        self.waits.add(entry, stamped)
        if entry.put_off:
            return
        event, size, counts = _ALIKE.get(entry.event, entry.event), len(entry.names) // 8, self._counts
        if event == "queued":
            counts.topics[entry.topic] += size
            counts.last_queued = max(counts.last_queued, stamped)
            counts.last_due = max(counts.last_due, entry.ready)
        if entry.expected:
            self._keys, self._members = self._keys + size, self._members + size * entry.expected
            counts.key_size = self._members / self._keys
        if self._names and event == "queued" and len(self._names.sources) + size > self._most_names:
            self.forget_names()
        if self._names and len(self._names.sources) < self._most_names:
            self._names.add(event, entry)
            self._is_stale = True
        else:
            self.forget_names()
            self._add_up(event, size, entry)

    def forget_names(self) -> None:
        self._counts, self._names = self.counts, None

    def _add_up(self, event: str, size: int, entry: Entry) -> None:
        counts = self._counts
        counts.is_exact = False
        match event:
            case "queued":
                counts.messages += size
                if entry.source is not None:
                    counts.sources[entry.source] += size
            case "filtered":
                counts.messages -= size
                counts.sources -= Counter({entry.source or "": size})
            case "done":
                counts.done += size
                counts.latencies.update(entry.latencies)
            case "dead":
                counts.dead += size
            case "redriven":
                counts.dead = max(counts.dead - size, 0)
            case "expired":
                counts.expired += size
            case "timed out":
                counts.timed_out[0] += size


class _Names:
    """Every message of a stage, by the hash of its id."""

    def __init__(self) -> None:
        self.sources: dict[_Message, str | None] = {}
        self._done: dict[_Message, int] = {}
        self._events: dict[str, Counter[_Message]] = defaultdict(Counter)
        self._topics: list[str] = []
        self._without_topic: set[int] = set()

    def add(self, event: str, entry: Entry) -> None:
        messages, sources, done = self._identify(entry), self.sources, self._done
        if entry.source is None:
            sources.update(dict.fromkeys([message for message in messages if message not in sources]))
        else:
            sources.update(dict.fromkeys(messages, entry.source))
        if event == "done":
            for message, latency in zip(messages, entry.latencies or [0] * len(messages), strict=True):
                if latency < done.get(message, math.inf):
                    done[message] = latency
        elif event == "redriven":  # Two who redrive at once both say so, and only one of them did.
            dead, redriven = self._events["dead"], self._events[event]
            for message in messages:
                redriven[message] = min(redriven[message] + 1, dead[message])
        elif event != "queued":
            self._events[event].update(messages)

    def count(self, counts: StageCounts) -> None:
        """The best news wins: a message may be dead, then redriven, and then done."""
        done, events = self._done, self._events
        filtered = {message for message in events["filtered"] if message not in done}
        expired = {message for message in events["expired"] if message not in done} - filtered
        dead = {message for message in events["dead"] - events["redriven"] if message not in done} - filtered
        sources = Counter(self.sources.values()) - Counter(self.sources[message] for message in filtered)
        counts.messages, counts.done = len(self.sources) - len(filtered), len(done)
        counts.dead, counts.expired = len(dead), len(expired - dead)
        counts.latencies = Counter(done.values())
        counts.timed_out = Counter(done[message] for message in events["timed out"] if message in done)
        counts.sources = Counter({source: count for source, count in sources.items() if source is not None})

    def _identify(self, entry: Entry) -> list[_Message]:
        """A message is its topic and its name, but the topic is left out for the stage's first, to save memory.

        An entry from before topics were recorded matches a message of any topic.
        """
        names, topic, topics = memoryview(entry.names).cast("Q"), entry.topic, self._topics
        if not topic:
            self._without_topic.update(names)
            others = topics[1:]
            return [next(((t, n) for t in others if (t, n) in self.sources), n) for n in names]
        if topic not in topics:
            topics.append(topic)
        if topic == topics[0]:
            return list(names)
        return [
            n if n in self._without_topic and (topic, n) not in self.sources else (topic, n) for n in names
        ]
