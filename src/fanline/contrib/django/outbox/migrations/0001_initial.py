"""Make the outbox's table."""

from django.db import migrations, models


class Migration(migrations.Migration):  # type: ignore[misc]
    initial = True
    operations = (
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("app", models.CharField(max_length=100)),
                ("due", models.FloatField()),
                ("content", models.BinaryField()),
            ],
            options={"db_table": "fanline_outbox", "default_permissions": ()},
        ),
    )
