"""Commands for the API's keys."""

import sys
from datetime import UTC, datetime

from cyclopts import App, Parameter

from fanline import push
from fanline.cli.output import show, show_json
from fanline.cli.toolkit import run
from fanline.cli.usage import reading
from fanline.push.api import keys as stored

keys = App(
    name="keys", help="Make, list and revoke the API's keys.", default_parameter=Parameter(negative=())
)


@keys.command
def create(
    name: str, /, *, topic: list[str] | None = None, read_only: bool = False, json: bool = False
) -> None:
    """Make a key, and print it. Only its hash is stored, so it cannot be shown again.

    Parameters
    ----------
    name
        Who it is for. The server logs it with each alert.
    topic
        Limit it to this topic, or with `sport/*` to those that start so. Repeat it for more.
    read_only
        It may read reports and sizes, but not send or cancel.
    """
    with reading():
        patterns = stored.checked(name, topic or ["*"])
    secret = run(push.app, stored.create(name, patterns, read_only=read_only))
    show_json({"name": name, "key": secret}) if json else print(secret)
    print('It will not be shown again. Send it as "Authorization: Bearer KEY".', file=sys.stderr)


@keys.command(name="list")
def list_(*, json: bool = False) -> None:
    """Show each key's name and what it may do."""
    rows = [
        {
            "name": key.name,
            "topics": key.topics,
            "read_only": key.read_only,
            "created": datetime.fromtimestamp(key.created, UTC).isoformat(timespec="seconds"),
        }
        for key in run(push.app, stored.listed())
    ]
    show(rows, json=json, empty="No keys yet: run `fanline push keys create NAME`.")


@keys.command
def revoke(name: str, /) -> None:
    """End a key at once, on every server.

    Parameters
    ----------
    name
        The key's name, as `keys list` shows it.
    """
    run(push.app, stored.revoke(name))
    print(f"Revoked {name}")
