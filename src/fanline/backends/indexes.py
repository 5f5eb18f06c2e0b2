"""What a backend that is `indexed` adds to its Broker and its Table, so that an operator can search millions of rows.

Without it `fanline.admin` reads the rows and sifts them itself.
"""

import re
from collections.abc import AsyncIterator, Sequence
from hashlib import blake2b
from typing import Protocol

from fanline.backends.ports import DeadLetter

LONGEST_PATTERN = 200

# An exception's name and a status code tell errors apart. Any other word with a digit, an @ or a slash is taken for
# the message's own: a number, an id, an address or a path.
_WORD = re.compile(
    r"(?P<kept>^[A-Za-z_][\w.]*(?<!\d\d\d\d)(?=: |$)|(?i:\b(?:http|status|code|errno|error)\b[ :'\"]{1,2})\d{1,3}\b)"
    r"|[\w@/]+(?:[-.,:+=%?&]+[\w@/]+)*"
)
_VARIES = re.compile(r"[\d@/]")


def error_pattern(reason: str) -> str:
    """Its first line, less what differs from one message to the next: "scan … is unreadable"."""
    line = reason[: 5 * LONGEST_PATTERN].partition("\n")[0]
    return _WORD.sub(lambda w: w[0] if w["kept"] or not _VARIES.search(w[0]) else "…", line)[:LONGEST_PATTERN]


def error_group(reason: str) -> int:
    """The same for reasons that have the same pattern. It is stored with each dead letter."""
    pattern = error_pattern(reason).encode(errors="surrogatepass")
    return int.from_bytes(blake2b(pattern, digest_size=6).digest())


class IndexedBroker(Protocol):
    """A Broker that finds dead letters without reading them all."""

    def dead(
        self, queue: str, group: int | None = None, after: str = "", containing: bytes = b""
    ) -> AsyncIterator[list[DeadLetter]]:
        """Oldest first: those of one `error_group` that come after the letter whose `place` is given.

        It may leave out any that has `containing` in neither its reason nor its envelope.
        """

    async def dead_groups(self, queue: str, limit: int) -> tuple[list[tuple[int, int, str]], int]:
        """The largest groups, each with its count and its oldest letter's reason, and how many letters there are."""


class IndexedTable(Protocol):
    """A Table that counts and sifts a partition's rows where they are."""

    async def count(self, partition: str) -> int:
        """How many rows it has."""

    async def search(
        self, partition: str, start: str, end: str | None, limit: int, reverse: bool, containing: bytes
    ) -> list[tuple[str, bytes]]:
        """As `range`, of the rows that have these bytes in their value."""

    async def ranges(
        self, partitions: Sequence[str], start: str, end: str, limit: int
    ) -> list[list[tuple[str, bytes]]]:
        """The same `range` of each."""
