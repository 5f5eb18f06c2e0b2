"""Finds and removes the pieces that no head names."""

import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from fanline.items._storage import flag, rows
from fanline.items._storage.manifest import MARKER, version_of
from fanline.items._storage.sizes import Item
from fanline.items._storage.store import Calls

_VERSION = "[0-9a-f]{32}"


@dataclass(frozen=True)
class Garbage:
    """What one write left behind, as `LargeTable.collect_garbage` reports it."""

    version: str
    """The id of that write."""
    rows: int
    """How many rows it left in the table."""
    objects: int
    """How many objects it left in S3."""
    size: int
    """Their size, in bytes."""
    age_seconds: int
    """How long ago it was written."""


@dataclass
class _Found:
    claims: list[Item] = field(default_factory=list)
    rows: list[Item] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    size: int = 0
    written: float = 0

    def note(self, size: int, written: float) -> None:
        self.size += size
        self.written = max(self.written, written)


async def collect(calls: Calls, grace: float, dry_run: bool) -> list[Garbage]:
    store, now = calls.store, time.time()
    await calls.schema(fresh=True)
    found, live = await _survey(calls)
    if not dry_run and live & found.keys():
        await flag.raise_for(calls, None)  # A writer may have died before it could, or predate the flag.
    stale = {version: parts for version, parts in found.items() if grace == 0 or now - parts.written >= grace}
    suspects = {version for version, parts in stale.items() if parts.rows or parts.objects} - live
    if not dry_run:
        # Claims go first, seen or not, since a scan is no snapshot. A writer that commits too late for
        # the second scan then finds its claim gone, and writes its pieces again.
        claimed = suspects | {version for version, parts in stale.items() if parts.claims}
        for version in claimed:
            if not await _revoke(calls, version, now - grace if grace else None):
                del stale[version]
    if suspects:
        suspects -= {version_of(row) async for row in _scan(calls)}
    garbage = []
    for version, parts in sorted(stale.items()):
        if version not in suspects:
            parts = _Found(claims=parts.claims, written=parts.written)
        if not dry_run:
            await calls.delete_all(parts.rows)
            if store.policy.bucket and parts.objects:
                await (await calls.bucket(store.policy.bucket)).delete(parts.objects)
        if (count := len(parts.claims) + len(parts.rows)) or parts.objects:
            garbage.append(
                Garbage(version, count, len(parts.objects), parts.size, max(0, int(now - parts.written)))
            )
    return garbage


async def _revoke(calls: Calls, version: str, cutoff: float | None) -> bool:
    """Delete a claim, unless its writer has renewed it since the cutoff and so may be about to commit."""
    delete = calls.request(Key=(await calls.schema()).row_key(version, rows.CLAIM))
    if cutoff is not None:
        marker, latest = delete.name(MARKER), delete.value(int(cutoff))
        delete.require(f"attribute_not_exists({marker}) OR {marker}.{delete.name('written')} <= {latest}")
    return await calls.unless_refused("DeleteItem", delete)


async def _survey(calls: Calls) -> tuple[dict[str, _Found], set[str]]:
    """Everything that is provably Fanline's, by version, and the versions that heads name."""
    store, schema = calls.store, await calls.schema()
    found: dict[str, _Found] = defaultdict(_Found)
    live = set()
    if store.policy.bucket:
        folder = store.policy.folder(schema)
        for listed in await (await calls.bucket(store.policy.bucket)).list(folder):
            if match := re.fullmatch(rf"({_VERSION})/[0-9]+", listed["Key"].removeprefix(folder)):
                found[match[1]].objects.append(listed["Key"])
                found[match[1]].note(listed["Size"], listed["LastModified"].timestamp())
    async for row in _scan(calls):
        live.add(version_of(row) or "")
        about, key = row.get(MARKER, {}), schema.key_of(row)
        if about.get("format") == rows.FORMAT and key == schema.row_key(about.get("of"), about.get("part")):
            parts = found[about["of"]]
            (parts.claims if about["part"] == rows.CLAIM else parts.rows).append(key)
            parts.note(int(about.get("size", 0)), float(about["written"]))
    return found, live


async def _scan(calls: Calls) -> AsyncIterator[Item]:
    """Every head, piece and claim, without their data."""
    scan = calls.request(ConsistentRead=True)
    marker = scan.name(MARKER)
    about = [f"{marker}.{scan.name(name)}" for name in ("version", "format", "of", "part", "size", "written")]
    scan.params["ProjectionExpression"] = ",".join([*map(scan.name, (await calls.schema()).keys), *about])
    scan.require(f"attribute_type({marker}, {scan.value('M')})", "FilterExpression")
    params = scan.finished()
    while True:
        page = await calls.patient("Scan", params)
        for row in page["Items"]:
            yield calls.form.load(row)
        if "LastEvaluatedKey" not in page:
            return
        params["ExclusiveStartKey"] = page["LastEvaluatedKey"]
