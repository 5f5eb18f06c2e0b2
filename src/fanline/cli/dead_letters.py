"""Commands for messages that are stuck: dead letters, and queues and subscriptions that the code has left."""

import sys
from typing import Any, Literal

import msgspec

from fanline._loading import load_app
from fanline.admin import Admin, DeadMessage, Selection
from fanline.admin._queues import check_abandoned
from fanline.admin._status import describe
from fanline.backends.envelope import LARGEST_BODY
from fanline.cli.output import confirm, moment, printable, show
from fanline.cli.status import Last
from fanline.cli.usage import UsageError, time_option
from fanline.errors import FanlineError

LISTED = 1000
SHOWN = 20_000
"""Characters of a body, without --json."""


def dead(
    app: str,
    action: Literal["list", "groups", "show", "redrive", "purge"] = "list",
    /,
    *ids: str,
    worker: str | None = None,
    error: str | None = None,
    group: str | None = None,
    search: str | None = None,
    burst: str | None = None,
    since: str | None = None,
    limit: Last | None = None,
    yes: bool = False,
    json: bool = False,
) -> None:
    """List dead letters, count them by error, show them in full, redrive them to their queue, or purge them.

    Parameters
    ----------
    action
        What to do with the dead letters that match. To redrive is to queue them again, with fresh attempts.
    ids
        Only these messages. The first eight characters will do.
    worker
        Only this worker's.
    error
        Only those whose reason contains this text.
    group
        Only those of this error group, as `groups` names it.
    search
        Only those whose id, reason or body contains this text, exactly as it is written.
    burst
        Only this burst's.
    since
        Only those that died within this long, such as 2h.
    limit
        At most this many. By default list and show stop at 1,000, and the others take all.
    yes
        Purge without asking.
    """
    for option, value in {"error": error, "search": search}.items():
        if value == "":  # As from a script's unset variable.
            raise UsageError(f"--{option} is empty, which would match every letter")
    if action == "groups":
        if ids or error or group or search or burst or since or limit:
            raise UsageError("groups counts all of a worker's letters, and takes only --worker and --json")
        _show_groups(Admin(load_app(app)), worker, json)
        return
    within = None if since is None else time_option("--since", since)
    selection = Selection(
        worker=worker, ids=ids or None, error=error, group=group, search=search, burst=burst, since=within
    )
    admin, most, is_whole = Admin(load_app(app)), limit or LISTED, action == "show"
    rows: list[dict[str, Any]]
    if action == "redrive":
        rows = [
            {"worker": name, "redriven": n} for name, n in admin.redrive(limit=limit, **selection).items()
        ]
    elif action == "purge":
        rows = [{"worker": name, "purged": n} for name, n in _purge(admin, selection, limit, yes).items()]
    else:
        letters = admin.dead_letters(limit=most, largest_body=LARGEST_BODY if is_whole else 0, **selection)
        rows = [_row(letter, is_whole) for letter in letters]
    if ids and not rows:
        short = "; give at least eight characters of its id" if min(map(len, ids)) < 8 else ""
        raise FanlineError(f"there is no dead letter {', '.join(ids)}{short}")
    if json or not rows or action in ("redrive", "purge"):
        show(rows, json=json, empty="No dead letters.")
        return
    rows = [row | {"died": moment(row["died"])} for row in rows]
    if action == "show":
        print(*map(_in_full, rows), sep="\n")
    else:
        show([row | {"reason": row["reason"].partition("\n")[0][:120]} for row in rows])
    if len(rows) == most:
        print(f"Stopped at {most:,}; --limit shows more.")


def _show_groups(admin: Admin, worker: str | None, json: bool) -> None:
    workers = [queue.worker for queue in admin.status() if queue.dead] if worker is None else [worker]
    found = {name: admin.dead_groups(name) for name in workers}
    rows = [
        {"worker": name, "group": group.id, "count": group.count, "error": group.pattern}
        for name, errors in found.items()
        for group in errors.groups
    ]
    show(rows, json=json, empty="No dead letters.")
    for name, errors in found.items():
        if rest := errors.total - sum(group.count for group in errors.groups):
            print(f"{name} has {rest:,} more in smaller groups.", file=sys.stderr)
        if errors.is_partial:
            print(f"Only the first {errors.total:,} of {name} were counted.", file=sys.stderr)


def _purge(admin: Admin, selection: Selection, limit: int | None, yes: bool) -> dict[str, int]:
    if not (agreed := admin.dead_refs(limit=limit, **selection)):
        return {}
    confirm(f"Delete {len(agreed):,} dead letter{'s' * (len(agreed) > 1)} for good?", yes=yes)
    selection["among"] = agreed  # Others may have died while the question stood.
    return admin.purge(limit=limit, **selection)


def _row(letter: DeadMessage, is_whole: bool) -> dict[str, Any]:
    keys = ["id", "worker", "topic", "burst", "attempts", "died", "reason"]
    return {key: getattr(letter, key) for key in keys + ["traceback", "message"] * is_whole}


def _in_full(row: dict[str, Any]) -> str:
    body, trace = msgspec.json.encode(row.pop("message")).decode(), row.pop("traceback")
    row["message"] = body if len(body) <= SHOWN else f"{body[:SHOWN]}… (--json gives all of it)"
    lines = (f"{key:9} {'-' if value is None else value}\n" for key, value in row.items())
    return printable("".join(lines) + trace)


def queue(
    app: str,
    action: Literal["unsubscribe", "move", "drop"],
    name: str,
    /,
    *,
    to: str | None = None,
    yes: bool = False,
) -> None:
    """End a queue's subscriptions that APP does not declare, or remove a queue that has lost its worker.

    unsubscribe keeps the queue's messages. move gives them, and its dead letters, to a worker. drop deletes them.

    Parameters
    ----------
    action
        What to do with the queue.
    name
        The queue, as `fanline status` shows it.
    to
        The worker to move them to.
    yes
        Drop without asking.
    """
    if (action == "move") != bool(to):
        raise UsageError("move needs --to WORKER, and the other actions take none")
    admin = Admin(loaded := load_app(app))
    if action == "unsubscribe":
        lines = [f"Unsubscribed {name} from {describe(each)}" for each in admin.unsubscribe(name)]
        print(printable("\n".join(lines)) or f"{name} has no subscription that {app} does not declare")
    elif to:
        print(f"Moved {admin.move(name, to=to):,} to {to}")
    else:
        loaded.client.call(lambda store: check_abandoned(store, name))  # Ask only about what can be dropped.
        confirm(f'Delete every message in "{name}" for good?', yes=yes)
        print(f"Dropped {admin.drop(name):,}")
