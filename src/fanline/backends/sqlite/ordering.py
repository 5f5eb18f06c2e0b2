"""Order keys. The messages of a key form a chain, in which each is blocked by the one before it.

A blocked message's `at` names that one, and `order_tails` has the last of each chain. So a message that finishes
touches only itself and the next. In an index of every message by key, it would rewrite a page for each key.
"""

from fanline.backends.sqlite.schema import BEHIND, BLOCKED, READY


def appending(message: str) -> str:
    """The statements that put one message behind the others with its key, if it has one.

    `message` is a query for its queue, lane, key, blob and envelope. The padding is the room for a lease.
    """
    return f"""
        INSERT INTO messages (queue, state, at, lane, key, blob, envelope, lease)
        SELECT queue, iif(seq IS NULL, {READY}, {BLOCKED}), ifnull({BEHIND} + seq, lane), lane, key, blob, envelope,
        zeroblob(iif(ifnull(seq, lane), 6, 14)) FROM ({message}) LEFT JOIN order_tails USING (queue, key);

        INSERT OR REPLACE INTO order_tails SELECT queue, key, last_insert_rowid() FROM ({message}) WHERE key IS NOT NULL
    """


def passing_on(finished: str) -> str:
    """The statements to run just before messages leave the queue named ?1. `finished` is the condition for them."""
    return f"""
        UPDATE messages SET state = {READY}, at = lane, lease = zeroblob(14)
        WHERE queue = (SELECT id FROM queues WHERE name = ?1) AND state = {BLOCKED}
        AND at IN (SELECT {BEHIND} + seq FROM messages WHERE {finished});

        DELETE FROM order_tails WHERE (queue, key) IN (
            SELECT queue, key FROM messages m WHERE {finished}
            AND seq = (SELECT seq FROM order_tails WHERE queue = m.queue AND key = m.key)
        )
    """
