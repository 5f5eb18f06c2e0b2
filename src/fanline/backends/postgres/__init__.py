"""The backend for many machines that share a PostgreSQL server: one schema for each app."""

from collections.abc import Mapping

from fanline.backends.ports import Abilities
from fanline.backends.postgres import schema, vacuum
from fanline.backends.postgres.blobs import PostgresBlobs
from fanline.backends.postgres.broker import PostgresBroker
from fanline.backends.postgres.pools import LoopPool
from fanline.backends.postgres.server import Server
from fanline.backends.postgres.statements import Statement
from fanline.backends.postgres.table import PostgresTable
from fanline.backends.postgres.transactions import PostgresPublisher


class Postgres:
    """The URL is libpq's. A topic that is `existing` elsewhere is an ordinary one here."""

    # A publish is one transaction, but not `atomic_publish`: one whose reply is lost fails, and may be stored.
    abilities = Abilities(
        exact_depth=True,
        blocking_publish=True,
        equal_shares=True,
        own_clock=True,
        transactions=True,
        indexed=True,
        clustered=True,
    )
    modules = (__name__,)

    def __init__(self, url: str, app: str, existing: Mapping[str, str]) -> None:
        self._pool = pool = LoopPool(Server(url, app))
        self.blobs = PostgresBlobs(pool)
        self.table = self.exact_table = PostgresTable(pool)
        self.broker = PostgresBroker(pool, self.blobs)

    @classmethod
    def blocking(cls, url: str, app: str) -> PostgresPublisher:
        return PostgresPublisher(Server(url, app))

    async def prune(self) -> None:
        await self.table.prune()
        await self.blobs.prune()

    async def warnings(self) -> list[str]:
        return await vacuum.warnings(self._pool)

    async def drop(self) -> None:
        """Remove the app's schema, and all that is in it."""
        await self._pool.run(Statement(f"DROP SCHEMA {schema.quoted(self._pool.server.schema)} CASCADE"))

    async def close(self) -> None:
        self._pool.close()
