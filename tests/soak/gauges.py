"""What must stay flat: each lasting process's memory and file handles, and the pipeline's store."""

import sqlite3
import time
from contextlib import closing, suppress
from statistics import median

import psycopg

from fanline.backends.aws.layout import TTL_ATTRIBUTE, Layout
from tests.soak.fleet import running
from tests.support.stacks import client

WARM = 240
"""Seconds until the first rows have expired and been pruned, before which the store must grow."""
# By unit, the share and the amount by which a later median may pass an earlier one.
SLACK = {"MB": (0.05, 3), "handles": (0.1, 6), "rows": (0.25, 50), "KB": (0.25, 1000)}


def of_processes(fleet):
    found = {}
    for name, process in fleet.lasting.items():
        # A supervisor's instances come and go, and their watchdogs with them.
        parts = [process, *(running(process, "watchdog") if name.startswith("work") else ())]
        found[f"{name} MB"] = round(sum(part.memory_info().rss for part in parts) / 2**20, 1)
        found[f"{name} handles"] = sum(part.num_fds() for part in parts)
    return found


def of_folder(folder):
    rows = 0
    for file in folder.rglob("*.db"):
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True, timeout=30)) as db:
            rows += db.execute("SELECT count(*) FROM rows").fetchone()[0]
    size = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return {"store rows": rows, "store KB": size // 1000}


def of_table(endpoint, url):
    """DynamoDB removes expired rows in its own time, so these are the rows that it may not remove yet."""
    pages = client(endpoint, "dynamodb").get_paginator("scan").paginate(TableName=Layout.of(url, "soak").name)
    ends = [float(item.get(TTL_ATTRIBUTE, {"N": "inf"})["N"]) for page in pages for item in page["Items"]]
    return {"store rows": sum(end > time.time() for end in ends)}


def of_schema(url):
    """What is alive. The files' size is left to the benchmark, since each crash makes autovacuum forget its work.

    The answers that are kept for lost replies last ten minutes, as long as the run, so only overdue ones count.
    """
    is_answer = (
        r"partition = E'\\xff' AND expires BETWEEN fanline_soak.seconds() AND fanline_soak.seconds() + 600"
    )
    tables = " UNION ALL ".join(
        f"SELECT pg_column_size(t.*) size FROM fanline_soak.{table}"
        for table in (f"rows t WHERE ({is_answer}) IS NOT TRUE", "blobs t", "messages t")
    )
    with suppress(psycopg.OperationalError), psycopg.connect(url) as connection:
        rows, size = connection.execute(
            f"SELECT count(*), coalesce(sum(size), 0) FROM ({tables}) t"
        ).fetchone()
        return {"store rows": rows, "store KB": size // 1000}
    return {}  # The server is down.


def trends(samples):
    """For each gauge, its medians in the two halves of the time after warming, and whether that is flat."""
    warm = [sample for sample in samples if sample["seconds"] > WARM]
    if len(warm) < 8:
        return
    for name in sorted(set().union(*warm) - {"seconds"}):
        values = [sample[name] for sample in warm if name in sample]
        early, late = median(values[: len(values) // 2]), median(values[len(values) // 2 :])
        share, amount = SLACK[name.split()[-1]]
        yield name, early, late, late <= early * (1 + share) + amount
