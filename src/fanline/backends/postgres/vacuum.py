"""Name what keeps PostgreSQL from reusing the space of finished messages."""

from fanline.backends.postgres.pools import LoopPool
from fanline.backends.postgres.statements import statement
from fanline.durations import spell

LONG = 60.0
MANY_TRANSACTIONS = 10_000
"""For a holder whose age in seconds is unknown, as another role's is."""

_OLDEST = """
    SELECT what, fix, seconds, behind FROM (
        SELECT format('process %s (%s)', pid, concat_ws(', ', usename, nullif(application_name, ''), state)) what,
            format('SELECT pg_terminate_backend(%s)', pid) fix,
            fanline.seconds() - date_part('epoch', xact_start) seconds,
            greatest(age(backend_xmin), age(backend_xid)) behind
        FROM pg_stat_activity WHERE (datname = current_database() OR datname IS NULL) AND usename IS NOT NULL
        UNION ALL
        SELECT format('the prepared transaction %L', gid), format('COMMIT or ROLLBACK PREPARED %L', gid),
            fanline.seconds() - date_part('epoch', prepared), age(transaction)
        FROM pg_prepared_xacts WHERE database = current_database()
        UNION ALL
        SELECT format('the replication slot %s', slot_name), format('SELECT pg_drop_replication_slot(%L)', slot_name),
            NULL, age(xmin)
        FROM pg_replication_slots
    ) holders WHERE behind > 0 AND seconds > $1 OR behind > $2::bigint
    -- Any statement that began since is just as far behind, so the first to begin is the cause.
    ORDER BY behind DESC, seconds DESC LIMIT 1
"""


async def warnings(pool: LoopPool) -> list[str]:
    return [
        f"PostgreSQL cannot reuse the space of finished messages: {what} has held a snapshot for "
        f"{f'{spell(round(seconds))} and ' if seconds else ''}{behind:,} transactions. Let it finish, or run {fix}."
        for what, fix, seconds, behind in await pool.run(statement(_OLDEST, LONG, MANY_TRANSACTIONS))
    ]
