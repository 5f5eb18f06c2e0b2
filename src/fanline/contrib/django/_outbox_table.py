"""The outbox's table. Like Django's own record of migrations, it is in no installed app, and is made when needed."""

from contextlib import closing
from functools import cache
from typing import Any

from django import db
from django.apps.registry import Apps
from django.db import models, transaction

from fanline import ConfigError

NAME = "fanline_outbox"


@cache
def model() -> Any:
    """A model cannot be declared until Django is set up."""

    class Entry(models.Model):  # type: ignore[misc]
        """One publish. From `due` on, in epoch seconds, any process of its app may send it."""

        id = models.BigAutoField(primary_key=True)
        app = models.CharField(max_length=100)
        due = models.FloatField()
        content = models.BinaryField()

        class Meta:
            apps = Apps()
            app_label = "fanline"
            db_table = NAME

    return Entry


def exists(alias: str) -> bool:
    connection = db.connections[alias]
    return connection.vendor != "unknown" and NAME in connection.introspection.table_names()


def start_autocommit(connection: Any) -> None:
    """For a connection of Fanline's own. With `"AUTOCOMMIT": False` in the settings, closing it would undo its work."""
    connection.rollback()
    connection.set_autocommit(True)


def insert(alias: str, **fields: Any) -> Any:
    """It does not look for the table first: SQLite will not wait for a lock in a transaction that has read."""
    entries = model().objects.using(alias)
    try:
        with transaction.atomic(alias):
            return entries.create(**fields)
    except db.DatabaseError as error:
        if NAME not in str(error):
            raise
    _create(alias)
    return entries.create(**fields)


def _create(alias: str) -> None:
    """On a connection of its own, since MySQL would commit the caller's transaction. SQLite has only one writer."""
    theirs = db.connections[alias]
    statement = theirs.schema_editor().table_sql(model())[0].replace("TABLE", "TABLE IF NOT EXISTS", 1)
    if theirs.vendor == "sqlite":
        theirs.cursor().execute(statement)
        return
    with closing(db.connections.create_connection(alias)) as own:
        start_autocommit(own)
        try:
            own.cursor().execute(statement)
        except (db.IntegrityError, db.ProgrammingError) as error:
            # Despite IF NOT EXISTS, PostgreSQL can raise either when another process is making it too.
            if NAME not in own.introspection.table_names():
                raise ConfigError(
                    f"cannot make the outbox ({error}): have the database's owner run {statement}"
                ) from error
