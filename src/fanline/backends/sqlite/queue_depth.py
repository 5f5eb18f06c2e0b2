"""What the SQLite queues hold."""

import sqlite3

from fanline import clock
from fanline.backends.ports import Depth
from fanline.backends.records import read_envelope
from fanline.backends.sqlite.schema import BLOCKED, DEAD, DELAYED, LEASED, READY, RETRYING

_FOR_EVER = 2**63 - 1
_COUNT = """
    SELECT count(*), min(seq), min(at) FROM (
        SELECT seq, at FROM messages WHERE queue = ? AND state = ? AND at > ? AND at <= ? LIMIT ?
    )
"""
# The first message of each lane. One that is blocked was queued after another that is not.
_FIRSTS = f"""
    WITH RECURSIVE lanes (lane) AS (
        SELECT -1 UNION ALL
        SELECT (SELECT min(at) FROM messages WHERE queue = ?1 AND state = {READY} AND at > lanes.lane)
        FROM lanes WHERE lane IS NOT NULL
    )
    SELECT seq, envelope FROM messages WHERE seq IN (
        SELECT (SELECT min(seq) FROM messages WHERE queue = ?1 AND state = {READY} AND at = lanes.lane) FROM lanes
    )
"""


def watermark(db: sqlite3.Connection, queue: int, ignoring: str) -> float:
    """A lane is in the order of its commits, so all behind its first were queued after that was published."""
    times = [clock.now()]
    with db:
        db.execute("BEGIN")
        times += [read_envelope(*row).published for row in db.execute(_FIRSTS, (queue,))]
        taken = f"SELECT seq, envelope FROM messages WHERE queue = ? AND state IN ({LEASED}, {RETRYING})"
        envelopes = (read_envelope(*row) for row in db.execute(taken, (queue,)))
        times += [envelope.ready_since for envelope in envelopes if envelope.topic != ignoring]
        delayed = (
            f"SELECT at / 1000.0 FROM messages WHERE queue = ? AND state = {DELAYED} ORDER BY at LIMIT 1"
        )
        times += [due for (due,) in db.execute(delayed, (queue,))]
    return min(times)


def depths(db: sqlite3.Connection, limit: int | None) -> dict[str, Depth]:
    with db:
        db.execute("BEGIN")  # One snapshot, so that a message between two queues is seen in at least one.
        queues = db.execute("SELECT name, id FROM queues ORDER BY name").fetchall()
        return {name: _depth(db, queue, limit or -1) for name, queue in queues}


def _depth(db: sqlite3.Connection, queue: int, limit: int) -> Depth:
    def count(state: int, after: int = -1, until: int = _FOR_EVER) -> tuple[int, int, int]:
        counted: tuple[int, int, int] = db.execute(_COUNT, (queue, state, after, until, limit)).fetchone()
        return counted

    now = int(clock.now() * 1000)
    timed = (LEASED, RETRYING, DELAYED)
    waiting = [count(READY), count(BLOCKED), *(count(state, until=now) for state in timed)]
    in_flight, retrying, delayed = (count(state, after=now) for state in timed)
    oldest = None
    if first := min((seq for number, seq, _ in waiting if number), default=None):
        (stored,) = db.execute("SELECT envelope FROM messages WHERE seq = ?", (first,)).fetchone()
        oldest = read_envelope(first, stored).ready_since
    return Depth(
        waiting=sum(number for number, _, _ in waiting),
        in_flight=in_flight[0],
        retrying=retrying[0],
        delayed=delayed[0],
        dead=count(DEAD)[0],
        oldest=oldest,
        next_retry=retrying[2] / 1000 if retrying[0] else None,
        next_delayed=delayed[2] / 1000 if delayed[0] else None,
    )
