"""The backend that needs no server: one SQLite file for each app, shared by any number of processes."""

import os
from collections.abc import Mapping
from pathlib import Path

from fanline.backends.ports import Abilities
from fanline.backends.sqlite.blobs import FileBlobs
from fanline.backends.sqlite.broker import SqliteBroker
from fanline.backends.sqlite.database import Database
from fanline.backends.sqlite.publisher import SqlitePublisher
from fanline.backends.sqlite.table import SqliteTable

LEAST_FREE = 10 * 10**6
"""Bytes. A write that is refused is taken back, so a disk that is too full may still have some left."""


class Sqlite:
    """The URL is a folder. In it, a topic that is `existing` elsewhere is an ordinary one."""

    abilities = Abilities(
        exact_depth=True,
        atomic_publish=True,
        blocking_publish=True,
        equal_shares=True,
        indexed=True,
        clustered=True,
    )
    modules = (__name__,)

    def __init__(self, url: str, app: str, existing: Mapping[str, str]) -> None:
        self._database = database = Database(Path(url, f"{app}.db").expanduser().absolute())
        self.blobs = FileBlobs(database)
        self.table = self.exact_table = SqliteTable(database)
        self._publisher = SqlitePublisher(database, self.blobs)
        self.broker = SqliteBroker(database, self.blobs, self._publisher)

    @classmethod
    def blocking(cls, url: str, app: str) -> SqlitePublisher:
        return cls(url, app, {})._publisher

    async def prune(self) -> None:
        await self.table.prune()
        await self.blobs.prune()

    async def warnings(self) -> list[str]:
        folder = self._database.path.parent
        disk = os.statvfs(folder) if folder.exists() else None
        if not disk or (free := disk.f_bavail * disk.f_frsize) >= LEAST_FREE:
            return []
        return [
            f"The disk of {folder} is full, with {free // 10**6} MB free. Free some space: "
            "until then `publish` can fail, and workers wait."
        ]

    async def close(self) -> None:
        self._database.close()
