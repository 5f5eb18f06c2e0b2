"""The SQLite store's tables, and the steps that bring an older file up to date."""

import sqlite3
from pathlib import Path

from fanline.backends.indexes import error_group
from fanline.errors import StoreError

# A message's state, and what its `at` column then holds. One index on (queue, state, at) serves them all.
READY = 0  # its lane
LEASED = 1  # when the lease ends, in milliseconds
RETRYING = 2  # when it is due
DELAYED = 3  # when it is due
BLOCKED = 4  # BEHIND plus the seq of the message before it with the same order key
DEAD = 5  # when it died

BEHIND = 2**62
"""It makes `at` eight bytes wide, whatever the seq."""

# One step for each version of the format. A released step is never edited.
MIGRATIONS = [
    f"""
    CREATE TABLE queues (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        served INTEGER NOT NULL DEFAULT -1,  -- the lane that had the last turn
        round_end INTEGER NOT NULL DEFAULT -1  -- the last lane of this round
    );
    CREATE TABLE subscriptions (
        topic TEXT NOT NULL,
        queue INTEGER NOT NULL,
        filter TEXT,
        PRIMARY KEY (topic, queue)
    ) WITHOUT ROWID;
    CREATE TABLE messages (
        seq INTEGER PRIMARY KEY,
        queue INTEGER NOT NULL,
        state INTEGER NOT NULL,
        at INTEGER NOT NULL,
        lane INTEGER NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        lease INTEGER,
        key TEXT,
        blob TEXT,
        envelope BLOB NOT NULL,
        reason TEXT,
        traceback TEXT
    );
    CREATE INDEX messages_by_state ON messages (queue, state, at);
    CREATE INDEX messages_by_key ON messages (queue, key) WHERE key IS NOT NULL AND state != {DEAD};
    CREATE INDEX messages_by_blob ON messages (blob) WHERE blob IS NOT NULL;
    CREATE TABLE rows (
        partition TEXT NOT NULL,
        sort TEXT NOT NULL,
        version TEXT NOT NULL,
        expires REAL,
        value BLOB NOT NULL,
        PRIMARY KEY (partition, sort)
    ) WITHOUT ROWID;
    CREATE INDEX rows_by_expiry ON rows (expires) WHERE expires IS NOT NULL;
    CREATE TABLE blobs (key TEXT PRIMARY KEY, expires REAL NOT NULL, for_message INTEGER NOT NULL) WITHOUT ROWID
    """,
    """
    ALTER TABLE queues ADD COLUMN clock INTEGER NOT NULL DEFAULT 0;  -- when a lease or a retry was last set
    ALTER TABLE subscriptions RENAME TO single_subscriptions;
    CREATE TABLE subscriptions (
        topic TEXT NOT NULL,
        queue INTEGER NOT NULL,
        filter TEXT NOT NULL,  -- JSON
        timed INTEGER NOT NULL,
        ordered INTEGER NOT NULL,
        seq INTEGER PRIMARY KEY,
        UNIQUE (topic, queue, filter, timed)
    );
    INSERT INTO subscriptions SELECT topic, queue, ifnull(filter, 'null'), 0, 0, NULL FROM single_subscriptions;
    DROP TABLE single_subscriptions
    """,
    f"""
    ALTER TABLE messages ADD COLUMN error INTEGER;  -- a dead letter's group
    UPDATE messages SET error = error_group(ifnull(reason, '')) WHERE state = {DEAD};
    CREATE INDEX messages_by_error ON messages (queue, error, at) WHERE error IS NOT NULL
    """,
    f"""
    CREATE TABLE order_tails (
        queue INTEGER NOT NULL,
        key TEXT NOT NULL,
        seq INTEGER NOT NULL,  -- the last message that has this key and is not dead
        PRIMARY KEY (queue, key)
    ) WITHOUT ROWID;
    INSERT INTO order_tails
    SELECT queue, key, max(seq) FROM messages WHERE key IS NOT NULL AND state != {DEAD} GROUP BY queue, key;
    UPDATE messages AS m SET at = ifnull({BEHIND} + (
        SELECT max(seq) FROM messages INDEXED BY messages_by_key
        WHERE queue = m.queue AND key = m.key AND state != {DEAD} AND seq < m.seq
    ), 0) WHERE state = {BLOCKED};
    UPDATE messages SET state = {READY} WHERE state = {BLOCKED} AND at = 0;
    DROP INDEX messages_by_key
    """,
    """
    CREATE TABLE routing (version INTEGER NOT NULL);  -- one row, which changes whenever the subscriptions do
    INSERT INTO routing VALUES (random())
    """,
]


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    def version() -> int:
        [(found,)] = connection.execute("PRAGMA user_version")
        if found > len(MIGRATIONS):
            raise StoreError(
                f"{path} has format {found}, and this Fanline reads up to {len(MIGRATIONS)}: upgrade it"
            )
        return int(found)

    if version() < len(MIGRATIONS):
        connection.create_function("error_group", 1, error_group)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for step in MIGRATIONS[version() :]:
                for statement in step.split(";"):  # executescript would commit half way.
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
