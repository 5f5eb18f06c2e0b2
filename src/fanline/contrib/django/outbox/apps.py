"""The outbox's name among a project's apps."""

from django.apps import AppConfig


class OutboxConfig(AppConfig):  # type: ignore[misc]
    """Its label is `fanline`, as in `manage.py migrate fanline`."""

    name = "fanline.contrib.django.outbox"
    label = "fanline"
