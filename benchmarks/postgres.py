"""The PostgreSQL backend beside PgQueuer and Procrastinate, with 200-byte messages.

python -m benchmarks.postgres [--scale X] [rates] [latency] [backlog] [snapshot] [newsroom]

The server is a scratch one on this machine, with default settings. Each measurement has a new database.
"""

import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import psutil
import psycopg

from benchmarks import pipeline, push
from benchmarks.peers import run_peer
from benchmarks.support.embedded import SPAWN, apart, declare, drain, rate, text
from benchmarks.support.parts import Line, main
from benchmarks.support.postgres import database, server
from fanline import App, Topic
from fanline._runtime.process import gc_tuning
from fanline._runtime.process.serve import run_workers

PEERS = {
    "PgQueuer": ("with_pgqueuer", "pgqueuer[asyncpg]==1.6.* psycopg[binary]"),
    "Procrastinate": ("with_procrastinate", "procrastinate==3.10.* psycopg[binary]"),
}
AGAINST = {
    "drain, async handler": "drain",
    "drain, sync handler": "drain",
    "publish_many": "batches",
    "apublish_many": "batches",
    "publish, one at a time": "lone",
    "apublish, one at a time": "lone",
}
"""Each is compared with a peer's best of that kind, whatever the setting, sync or async."""
STEADY = 5000
"""Messages a second, while the snapshot is held."""


@contextmanager
def fresh() -> Iterator[tuple[str, App, Topic[Any]]]:
    with database() as url:
        app, topic = declare(url)
        with closing(app):
            app.client.call(lambda store: store.subscribe())
            yield url, app, topic


def _round(many: int, few: int) -> dict[str, float]:
    lots, found = [text() for _ in range(many)], {}
    for name, (script, pins) in PEERS.items():
        with database() as url:
            figures = run_peer(script, pins, {"url": url, "many": many // 4, "few": few})
        found |= {f"{name}: {way}": value for way, value in figures.items()}

    async def alone() -> None:
        for each in lots[:few]:
            await topic.apublish(each)

    with fresh() as (url, _, topic):
        found["publish_many"] = rate(many, lambda: topic.publish_many(iter(lots)))
        found["drain, async handler"] = apart(drain, url, many, True)[0]
        found["apublish_many"] = rate(many, lambda: asyncio.run(topic.apublish_many(iter(lots))))
        found["drain, sync handler"] = apart(drain, url, many, False)[0]
        found["publish, one at a time"] = rate(few, lambda: [topic.publish(each) for each in lots[:few]])
        found["apublish, one at a time"] = rate(few, lambda: asyncio.run(alone()))
    return found


def rates(scale: float) -> Iterator[Line]:
    rounds = [_round(int(100_000 * scale), int(3000 * scale)) for _ in range(3)]
    median = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}

    def best(peer: str, kind: str) -> float:
        return max(value for name, value in median.items() if name.startswith(f"{peer}: {kind}"))

    for name, value in median.items():
        ratios = [
            f"{value / best(peer, AGAINST[name]):.2f} times {peer}'s" for peer in PEERS if name in AGAINST
        ]
        yield name, ", ".join([f"{value:,.0f} a second", *ratios])


def _count(url: str, handled: Any) -> None:
    async def handle(text: str) -> None:
        handled.value += 1

    gc_tuning.tune()
    app, _ = declare(url, handle)
    run_workers(app.client, list(app.workers.values()))


def snapshot(scale: float) -> Iterator[Line]:
    """One worker runs throughout. It is paused while a backlog is published, to time it on that."""
    handled, published, backlog = SPAWN.RawValue("q"), 0, int(100_000 * scale)

    def publish(count: int) -> None:
        nonlocal published
        topic.publish_many(text() for _ in range(count))
        published += count

    def catch_up() -> None:
        while handled.value < published:
            assert worker.is_alive()
            time.sleep(0.005)

    def drain_rate() -> float:
        catch_up()
        psutil.Process(worker.pid).suspend()
        try:
            publish(backlog)
        finally:
            psutil.Process(worker.pid).resume()
        return rate(backlog, catch_up)

    def ask(about: str) -> Any:
        sql = f"SELECT {about} FROM pg_stat_user_tables WHERE relname = 'messages'"
        return watcher.execute(sql).fetchall()[0][0]

    with fresh() as (url, _, topic), psycopg.connect(url, autocommit=True) as watcher:
        (worker := SPAWN.Process(target=_count, args=(url, handled))).start()
        try:
            publish(1)
            before = drain_rate()
            yield "drain, before", f"{before:,.0f} a second"
            with psycopg.connect(url) as holder:
                holder.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                holder.execute("SELECT count(*) FROM pg_class")
                began, behind = time.monotonic(), 0
                for step in range(int(300 * scale * 10)):
                    time.sleep(max(began + step / 10 - time.monotonic(), 0))
                    behind = max(behind, published - handled.value)
                    publish(STEADY // 10)
                yield (
                    f"{time.monotonic() - began:.0f} s at {STEADY:,} a second",
                    f"never over {behind:,} behind",
                )
                after = drain_rate()
                yield "drain, at the end", f"{after:,.0f} a second: {after / before:.0%} of the rate"
            size, vacuums = ask("pg_total_relation_size(relid)") / 1e6, ask("now()")
            began = time.monotonic()
            # The first to end may have begun while the snapshot was held, so the dead rows are what to watch.
            while ask(f"coalesce(last_autovacuum < '{vacuums}', true) OR n_dead_tup > {published // 2}"):
                time.sleep(0.5)
            yield "autovacuum", f"done {time.monotonic() - began:.0f} s after the snapshot's end"
            for _ in range(3):
                drain_rate()
            later = ask("pg_total_relation_size(relid)") / 1e6
            yield (
                "space",
                f"{size:,.0f} MB for {published - 3 * backlog:,}, and {later:,.0f} MB after {3 * backlog:,} more",
            )
        finally:
            worker.terminate()
            worker.join()


def newsroom(scale: float) -> Iterator[Line]:
    with database() as url:
        yield from push.run_newsroom(scale, quota=0, url=url)


PARTS = {
    "rates": rates,
    "latency": partial(pipeline.latency, fresh=fresh),
    "backlog": partial(pipeline.backlog, fresh=fresh),
    "snapshot": snapshot,
    "newsroom": newsroom,
}

if __name__ == "__main__":
    with server:
        main(__doc__, PARTS)
