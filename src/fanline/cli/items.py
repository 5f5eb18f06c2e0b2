"""`fanline items`: the experiment on large DynamoDB items, and their garbage collector."""

import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from fanline._util.extras import require
from fanline.cli.output import confirm, show, show_json
from fanline.cli.usage import OutputFolder, UsageError, reading, time_option
from fanline.errors import ConfigError, FanlineError, StoreError

items = App(name="items", help="DynamoDB items over 400 KB.", default_parameter=Parameter(negative=()))

Several = Parameter(consume_multiple=True)


@items.command
def bench(
    *,
    data: Annotated[list[str] | None, Several] = None,
    file: Path | None = None,
    sizes: Annotated[list[int] | None, Several] = None,
    strategies: Annotated[list[str] | None, Several] = None,
    rounds: int = 5,
    in_lambda: bool = False,
    out: OutputFolder = Path("items-bench"),
    yes: bool = False,
    json: bool = False,
) -> None:
    """Time splitting, compressing and S3, in a temporary table and bucket.

    It uses the standard AWS configuration. Set AWS_ENDPOINT_URL to use an emulator.

    Parameters
    ----------
    data
        The kinds of data to try: any of random, repeated and json. All three, unless there is a --file.
    file
        A file of your own, cut to each size up to its length.
    sizes
        The sizes to try, in KB. Ten sizes from 200 to 10000 by default.
    strategies
        The ways to store them: any of split, gzip, zstd, s3 and auto. All by default.
    rounds
        Timed rounds after the warm-up.
    in_lambda
        Run in a temporary Lambda, so that your own connection is not timed.
    out
        The folder for results.json and index.html.
    yes
        Accept the cost on AWS without being asked.
    json
        Print JSON in place of the table.
    """
    require("items", "boto3", "plotly")
    import msgspec

    from fanline._items_bench import trials
    from fanline._items_bench.experiment import Experiment
    from fanline._items_bench.page import page

    if not 1 <= rounds <= 1000:
        raise UsageError(f"--rounds {rounds} is not from 1 to 1,000")
    sizes = sizes or list(trials.SIZES_KB)
    kinds = [*(data or ()), "file"] if file else data or ["random", "repeated", "json"]
    with _explained():
        own = b""
        if file:
            try:
                with file.open("rb") as source:
                    own = source.read(max(0, min(max(sizes), trials.LARGEST_KB)) * 1024)
            except OSError as error:
                raise UsageError(f"--file {file}: {error.strerror}") from None
        cases = trials.cases(kinds, sizes, strategies or list(trials.STRATEGIES), own)
        experiment = Experiment(cases, rounds, own, in_lambda)
        if experiment.billed:
            _say(f"This will cost about ${max(experiment.price(), 0.01):.2f} in {experiment.region}.")
            confirm("Run it on your AWS account?", yes=yes)
        out.mkdir(parents=True, exist_ok=True)
        # Being stopped unwinds as Ctrl-C does, so that nothing is left on the account.
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            report = experiment.run(_say)
        finally:
            signal.signal(signal.SIGTERM, previous)
        (out / "results.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))
        (out / "index.html").write_text(page(report), encoding="utf-8")
    if json:
        show_json(report)
    else:
        print(report.where, "Times are medians, with the middle half in brackets.", "", sep="\n")
        show(report.rows())
        for lines in (report.findings, report.crossovers, report.recommendation):
            print("", *lines, sep="\n", end="\n" if lines else "")
    _say(f"Charts: {out / 'index.html'}")


@items.command
def gc(
    table: str,
    *,
    bucket: str | None = None,
    prefix: str = "fanline/",
    grace: str = "1h",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Remove the pieces that crashes and TTL expiry left behind.

    Parameters
    ----------
    table
        The DynamoDB table's name.
    bucket
        The bucket given to LargeTable. Without it, S3 is not looked at.
    prefix
        The prefix given to LargeTable.
    grace
        Leave anything written more recently than this.
    dry_run
        List what would go, and remove nothing.
    json
        Print JSON in place of the table.
    """
    if not re.fullmatch(r"(arn:\S+:table/)?[\w.-]{3,255}", table, re.ASCII):
        raise UsageError(f'"{table}" is not a table\'s name: 3 to 255 letters, digits, "_", "-" and "."')
    age = time_option("--grace", grace)
    require("aws", "boto3")
    from dataclasses import asdict

    import boto3

    from fanline.items import LargeTable

    with _explained():
        plain = boto3.resource("dynamodb").Table(table)
        with reading():
            large = LargeTable(plain, bucket, prefix=prefix)
        garbage = large.collect_garbage(grace=age, dry_run=dry_run)
    title = f"{'Would remove' if dry_run else 'Removed'} {sum(entry.size for entry in garbage):,} bytes"
    show(
        [asdict(entry) for entry in garbage], json=json, title=title, empty=f"No garbage older than {grace}."
    )


@contextmanager
def _explained() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError, NoRegionError

    try:
        yield
    except NoRegionError as error:
        raise ConfigError("no AWS region is set: export AWS_DEFAULT_REGION, or run aws configure") from error
    except (BotoCoreError, ClientError) as error:
        raise StoreError(str(error)) from error
    except OSError as error:
        raise FanlineError(f"{error.filename}: {error.strerror}") from error


def _say(text: str) -> None:
    print(text, file=sys.stderr)
