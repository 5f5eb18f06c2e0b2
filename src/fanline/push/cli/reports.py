"""Show alerts against their deadlines."""

import csv as csvs
import shlex
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter, validators

from fanline import push
from fanline.cli.output import moment, printable, share, show, show_json, span
from fanline.cli.toolkit import run
from fanline.cli.usage import UsageError, reading
from fanline.push import reports, summaries
from fanline.push.alerts import alert_store
from fanline.push.reports import OUTCOMES, Figures, Report


def report(
    *ids: str,
    last: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100_000))] | None = None,
    json: bool = False,
    csv: bool = False,
) -> None:
    """Show each alert's audience, outcomes and times. The clock stops when the provider accepts a push.

    Parameters
    ----------
    ids
        Only these alerts.
    last
        How many of the latest. By default 20, or with --json or --csv all.
    csv
        Print a row of CSV for each alert, for a spreadsheet.
    """
    if json and csv:
        raise UsageError("give --json or --csv, not both")

    async def read() -> list[Report]:
        found = [await alert_store.get(id) for id in ids] or await alert_store.latest(
            last or (100_000 if json or csv else 20)
        )
        return [await reports.report(alert) for alert in found]

    found = run(push.app, read())
    _write_csv(found) if csv else show_reports(found, json=json)


def summary(month: str | None = None, /, *, json: bool = False) -> None:
    """Show the share of a month's alerts that met their deadline, by acceptance and by receipt.

    Parameters
    ----------
    month
        The month, such as 2027-01, in UTC. By default this one.
    """
    with reading():
        month = summaries.month_named(month)
    found = run(push.app, summaries.summary(month))
    if json:
        show_json(found)
        return
    rows = [
        {
            "alert": each.id,
            "started": moment(each.started),
            "sent_by": each.sent_by,
            "live": each.live,
            "deadline": each.deadline,
            "by_acceptance": each.verdict,
            "by_receipt": each.verdict_by_receipt,
        }
        for each in found.alerts
    ]
    show(rows, title=found.month, empty=f"No alerts in {found.month}.")
    for name, score in (("acceptance", found.by_acceptance), ("receipt", found.by_receipt)):
        if score.judged:
            print(
                f"By {name}, {score.met:,} of {score.judged:,} met the deadline: {share(score.met, score.judged)}"
            )


def show_reports(found: Sequence[Report], *, json: bool = False) -> None:
    """Print reports, for reading or as JSON."""
    if json:
        show_json(found)
        return
    if not found:
        print("No alerts yet.")
    for index, each in enumerate(found):
        verdict = f", {each.deadline}: {each.verdict}" if each.verdict else ""
        print("\n" * bool(index) + printable(f"{each.id} to {_whom(each)}: {each.state}{verdict}"))
        print(printable("\n".join(_record(each))))
        columns = {"all": _column(each), **{name: _column(part) for name, part in each.platforms.items()}}
        show(
            [
                {"": name.replace("_", " "), **{c: cells[name] for c, cells in columns.items()}}
                for name in columns["all"]
            ]
        )
        if each.reasons:
            print("Refusals:", ", ".join(f"{reason} {count:,}" for reason, count in each.reasons.items()))
        if not each.exact and each.platforms:
            print("The audience is partly an estimate, as not every slice has been read.")
        for cause in each.causes:
            if not (cause.ongoing and cause.kind in ("halted", "held") and cause.where in each.halted):
                print(printable(str(cause)))
        if each.missing:
            print(printable(each.missing))
        for channel, reason in each.halted.items() if each.state == "halted" else ():
            print(
                printable(
                    f"Halted on {channel}: {reason}\nMend that, then: fanline push resume {shlex.quote(each.id)}"
                )
            )


def _whom(report: Report) -> str:
    if report.replaces:
        return f"those sent {report.replaces}"
    topics = (" and " if report.match == "all" else ", ").join(report.topics)
    return f"{topics}, without {', '.join(report.without)}" if report.without else topics


def _record(report: Report) -> list[str]:
    by = f" by {report.sent_by}" if report.sent_by else ""
    lines = [f"Sent{by}: {' / '.join(filter(None, [report.title, report.body])) or 'no text'}"]
    lines += [f"In {locale}: {text.title} / {text.body}" for locale, text in report.translations.items()]
    return lines + [f"Superseded by {id}" for id in report.superseded_by]


def _column(figures: Figures) -> dict[str, Any]:
    cells = {name: getattr(figures, name) for name in ("audience", *OUTCOMES, "within_deadline")}
    cells["live (audience less dead)"] = figures.live
    cells["accepted in time, of live"] = share(figures.within_deadline, figures.live)
    cells |= {name: getattr(figures, name) for name in ("received", "received_within_deadline")}
    received = figures.received_within_deadline if figures.received else None
    cells["received in time, of live"] = share(received, figures.live)
    cells["opened"] = figures.opened
    cells |= {name: span(getattr(figures, f"{name}_ms")) for name in ("p50", "p90", "p99", "duration")}
    return cells | {name: getattr(figures, name) for name in ("possible_repeats", "may_have_got_it")}


def _write_csv(found: Sequence[Report]) -> None:
    names = ["id", "topics", "title", "started", "state", "deadline", "verdict"]
    names += [
        name for name in Figures.__struct_fields__ if name not in ("reasons", "opened", "may_have_got_it")
    ]
    names += ["sent_by", "body", "match", "without", "replaces", "opened", "may_have_got_it"]
    writer = csvs.writer(sys.stdout, quoting=csvs.QUOTE_NONNUMERIC)
    writer.writerow(names)
    for each in found:
        row = msgspec.structs.asdict(each)
        row["topics"], row["without"] = ", ".join(each.topics), ", ".join(each.without)
        row["started"] = datetime.fromtimestamp(each.started, UTC).isoformat(timespec="seconds")
        writer.writerow(_as_text(row[name]) for name in names)


def _as_text(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
