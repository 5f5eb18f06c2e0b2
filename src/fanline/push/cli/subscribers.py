"""Commands for the subscriber list."""

import csv
import sys
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter

from fanline import clock, push
from fanline.cli import usage
from fanline.cli.output import counted, show
from fanline.cli.toolkit import rereadable_text, run
from fanline.cli.usage import UsageError, time_option
from fanline.push.names import channel_named, pattern_named, topic_named, topics_named
from fanline.push.providers.tokens import platform_named
from fanline.push.subscribers import endpoints, erasure, subscriber_files, subscriber_store, users
from fanline.push.subscribers.dates import Order
from fanline.push.subscribers.importing import Imported, import_subscribers
from fanline.push.subscribers.layouts import COLUMNS, FIELDS
from fanline.push.subscribers.subscriber_files import Reading
from fanline.push.subscribers.subscriber_store import IMPORTED, Audience, kind_and_time, locale_of, tokens_of

if TYPE_CHECKING:
    from io import TextIOWrapper


def import_(
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    platform: str | None = None,
    topic: str | None = None,
    app: str | None = None,
    map: list[str] | None = None,
    dates: Order | None = None,
    dry_run: bool = False,
    skip_bad: bool = False,
) -> None:
    """Add subscribers from a file with the columns token, platform and topic. It is checked whole, first.

    Parameters
    ----------
    file
        CSV, TSV, JSON or a bare list of tokens, gzipped or not; - for standard input.
    platform
        The platform of rows that name none: apns, fcm or web.
    topic
        The topic of rows that name none.
    app
        The app of rows that name none: one of the [push.apps] in fanline.toml.
    map
        FIELD=COLUMN, such as token=device. With no COLUMN, the field is ignored.
    dates
        How to read 03/04/2026, if no other date in the file settles it.
    dry_run
        Check the file and count its rows, and write nothing.
    skip_bad
        Import the good rows, even if some are bad.
    """
    with usage.reading("--app"):
        channel_named("", app)
    with usage.reading():
        given = {
            "platform": platform and platform_named(platform),
            "topic": topic and topic_named(topic),
            "app": app,
        }
    defaults = {name: value for name, value in given.items() if value}
    reading = Reading(_mapping(map or []), dates, skip_bad)
    if dry_run:
        with rereadable_text(file) as (text, name):
            found = subscriber_files.subscribers(text, name, defaults, reading)
            counts = Counter((each.topic, each.channel) for each in found)
        show([{"topic": t, "platform": c, "rows": count} for (t, c), count in sorted(counts.items())])
        print(f"Would import {counted(counts.total(), 'row')}; nothing was written")
    else:
        rows, added, count = run(push.app, import_file(file, defaults, reading))
        new = f"{added:,} {'was' if added == 1 else 'were'} new"
        print(f"Imported {counted(rows, 'row')} in {counted(count, 'topic')}; {new}")
    for why, count in reading.left_out.most_common():
        print(f"Left out {count:,} where {why}")
    if reading.bad:
        print(
            f"Skipped {counted(reading.bad, 'bad row')}:", *reading.listed_faults(), sep="\n", file=sys.stderr
        )


def _mapping(pairs: list[str]) -> dict[str, str]:
    mapping = {}
    for pair in ",".join(pairs).split(",") if pairs else ():
        field, equals, heading = (part.strip() for part in pair.partition("="))
        if not equals or field not in FIELDS:
            raise UsageError(
                f'--map "{pair}" should be FIELD=COLUMN, where FIELD is one of {", ".join(FIELDS)}'
            )
        mapping[field] = heading
    return mapping


async def import_file(file: str, defaults: dict[str, str], reading: Reading | None = None) -> Imported:
    """Import a file, with a progress bar on a terminal."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with (
        rereadable_text(file) as (text, name),
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task("Checking", total=None)

        def progress(done: int, total: int | None) -> None:
            bar.update(task, completed=done, total=total, description="Writing" if total else "Checking")

        return await import_subscribers(subscriber_files.subscribers(text, name, defaults, reading), progress)


def export(*, topic: list[str] | None = None) -> None:
    """Write the subscribers to standard output, as CSV that `push import` reads. Removed tokens are left out.

    Parameters
    ----------
    topic
        Only these topics.
    """
    with usage.reading("--topic"):
        wanted = topics_named(topic or ())

    async def write() -> None:
        await subscriber_store.channels(wanted)
        cast("TextIOWrapper", sys.stdout).reconfigure(encoding="utf-8")  # All that `import` reads.
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(COLUMNS)
        await endpoints.upgrade()
        for name, channels in (await subscriber_store.topics(unlisted=True)).items():
            for channel in channels if not wanted or name in wanted else ():
                platform, _, app = channel.partition(":")
                where = platform, subscriber_files.topic_cell(name), app
                async for rows in subscriber_store.everyone(Audience(channel, [name])):
                    bindings = await users.bindings((channel, at) for at in rows)
                    writer.writerows(
                        (
                            token.decode(),
                            *where,
                            _registered(value),
                            locale_of(value),
                            subscriber_files.user_cell(bound.user) if bound else "",
                        )
                        for token, value, bound in zip(
                            tokens_of(rows.values()), rows.values(), bindings, strict=True
                        )
                    )

    run(push.app, write())


def topics(*, delete: list[str] | None = None, unlisted: bool = False, json: bool = False) -> None:
    """Show each topic's subscribers by platform. Above about ten thousand, the figures are estimates.

    Parameters
    ----------
    delete
        Delete these topics with their subscriptions, for good. A name may end in *.
    unlisted
        Show also those that devices made past web.push.most_new_topics, and no alert has gone to.
    """
    if delete:
        with usage.reading("--delete"):
            delete = [pattern_named(each) for each in delete]
        count, rows_deleted = run(push.app, erasure.delete_topics(delete))
        print(f"Deleted {counted(count, 'topic')}, with {counted(rows_deleted, 'subscription')}")
        return
    sizes = run(push.app, subscriber_store.sizes(unlisted=unlisted))
    channels = sorted({channel for counts in sizes.values() for channel in counts})
    rows = [
        {"topic": name, "subscribers": sum(counts.values()), **{c: counts.get(c, 0) for c in channels}}
        for name, counts in sizes.items()
    ]
    show(rows, json=json, empty="No topics yet: run `fanline push import FILE`.")


def restore(*, since: str = "30d") -> None:
    """Bring back the tokens that were removed as dead. Devices that unregistered stay out.

    Parameters
    ----------
    since
        Only those removed within this long. A removal is forgotten after 30 days.
    """
    earliest = clock.now() - time_option("--since", since)
    print(f"Restored {counted(run(push.app, subscriber_store.restore(earliest)), 'token')}")


def _registered(value: bytes) -> str:
    kind, time = kind_and_time(value)
    return "" if kind == IMPORTED else datetime.fromtimestamp(time, UTC).isoformat()
