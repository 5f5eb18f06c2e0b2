"""The outbox's table."""

from django.db import models


class Entry(models.Model):  # type: ignore[misc]
    """One publish. From `due` on, in epoch seconds, any process of its app may send it."""

    id = models.BigAutoField(primary_key=True)
    app = models.CharField(max_length=100)
    due = models.FloatField()
    content = models.BinaryField()

    class Meta:
        db_table = "fanline_outbox"
        default_permissions = ()
