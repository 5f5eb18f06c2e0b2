"""The command that simulates bursts before they happen."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from fanline._loading import load_app
from fanline._util.extras import require
from fanline.cli.output import show, show_json
from fanline.cli.usage import OutputFile, UsageError, reading
from fanline.durations import Deadline, per_second, seconds, spell
from fanline.errors import ConfigError
from fanline.scaling import records
from fanline.scaling.simulation.plan import Option, advice, compare, dollars, steps_of
from fanline.scaling.simulation.scenario import Arrival, Scenario, SimulatedWorker
from fanline.settings import suggestion

Count = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))]
MOST_BURSTS = 100
MOST_ITEMS = 10**10
LONGEST = 86400


def plan(
    app: str | None = None,
    /,
    *,
    burst: list[str],
    rate: list[str] | None = None,
    deadline: str | None = None,
    per_message: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=MOST_ITEMS))] = 1,
    batch: Count | None = None,
    overhead: str = "0s",
    split: list[str] | None = None,
    quota: list[str] | None = None,
    most: Count | None = None,
    start_up: str | None = None,
    period: str = "1d",
    html: OutputFile | None = None,
    json: bool = False,
) -> None:
    """Simulate bursts under each way of scaling, and say which is cheapest of those that meet the deadline.

    Parameters
    ----------
    app
        Take the workers, their deadlines and their measured rates from this app.
    burst
        A burst to simulate, as `[NAME=]SIZE[@TIME]`, such as uk=900k or 17358@2s. It can be repeated.
    rate
        Items that one instance finishes: `[WORKER=]RATE`, such as 30000/s.
    deadline
        The deadline to meet. By default the app's own, or else "90% in 2m".
    per_message
        Items in one message, such as the recipients in a slice.
    batch
        Messages in one call of the handler.
    overhead
        The time that each call takes, whatever its size.
    split
        With no app, workers that share each burst: `NAME=PERCENT`, such as apns=60 and fcm=40.
    quota
        The most items over all instances: `[WORKER=]RATE`, such as fcm=600000/m.
    most
        The most instances of a worker. By default its scale, or else 1,000.
    start_up
        The time that a task takes to start. By default as measured, or else 45s.
    period
        Standing costs are for this long, in which the bursts happen once.
    html
        Write the table and charts to this file.
    """
    if html:
        require("plan", "plotly")
    if app and split:
        raise UsageError("--split makes up workers, and an app has its own: give one or the other")
    loaded = load_app(app) if app else None
    with reading("--split"):
        parts = _parts(split or ["worker=100"])
    names = loaded.workers if loaded else parts
    with reading("--rate"):
        rates = _by_worker(rate or [], names, per_second)
    if loaded:
        profiles = {name: record.profile for name, record in loaded.client.call(records.read).items()}
        # What an app measures and limits is messages.
        measured = steps_of(loaded.workers, profiles, {name: r / per_message for name, r in rates.items()})
        steps = [
            replace(s, rate=s.rate * per_message, quota=s.quota and s.quota * per_message) for s in measured
        ]
    elif rates.keys() != parts.keys():
        raise UsageError(
            "give --rate, such as --rate 30000/s, for every worker; or an app that has measured its own"
        )
    else:
        steps = [SimulatedWorker(name, rates[name], fan=part) for name, part in parts.items()]

    with reading("--quota"):
        quotas = _by_worker(quota or [], names, per_second)
    changes: dict[str, Any] = {"batch": batch} if batch else {}
    for name, text in {"overhead": overhead, "start_up": start_up}.items():
        with reading("--" + name.replace("_", "-")):
            changes |= {name: _time(text)} if text else {}
    with reading("--deadline"):
        if deadline or not any(step.deadline for step in steps):
            changes["deadline"] = Deadline.parse(deadline or "90% in 2m")
            if not 0 < changes["deadline"].within <= LONGEST:
                raise ValueError("its time should be more than zero, and at most a day")
    steps = [
        replace(
            s,
            quota=quotas.get(s.name, s.quota),
            scale=(min(s.scale[0], most), most) if most else s.scale,
            **changes,
        )
        for s in steps
    ]
    if not steps:
        raise ConfigError(f"{app} declares no workers")
    with reading("--burst"):
        scenario = Scenario(tuple(steps), _bursts(burst), per_message)
    with reading("--period"):
        length = seconds(period)
    _present(scenario, compare(scenario, length), length, html, json)


def _present(scenario: Scenario, options: list[Option], period: float, html: Path | None, json: bool) -> None:
    said, rows = advice(scenario, options), [_row(option) for option in options]
    if json:
        show_json({"advice": said, "options": [_data(option) for option in options]})
    else:
        show(rows, title=f"Simulated: the share of each burst on time, and the cost over {spell(period)}")
        print(f"\n{said}")
    if html:
        from fanline.scaling.simulation.page import page

        try:
            html.write_text(page(options, rows, said), encoding="utf-8")
        except OSError as error:
            raise ConfigError(f"cannot write {html}: {error.strerror}") from None


def _row(option: Option) -> dict[str, Any]:
    outcome, verdicts = option.outcome, option.outcome.verdicts
    durations = [verdict.duration for verdict in verdicts if verdict.duration is not None]
    return {
        "set-up": option.name,
        **{f'"{each.burst}"': f"{int(each.on_time * 100 + 1e-6)}%" for each in verdicts},
        "deadline": "met" if option.is_met else "missed",
        "longest": "unfinished" if outcome.unfinished else spell(max(durations)),
        "oldest": spell(max(sample.oldest for sample in outcome.samples)),
        "peak": outcome.peak,
        "instance-s": round(outcome.instance_seconds),
        "running": dollars(option.running_cost),
        "standing": dollars(option.standing_cost),
    }


def _data(option: Option) -> dict[str, Any]:
    outcome = option.outcome
    return {
        "name": option.name,
        "met": option.is_met,
        "bursts": [verdict._asdict() for verdict in outcome.verdicts],
        "peak": outcome.peak,
        "instance_seconds": outcome.instance_seconds,
        "running_cost": option.running_cost,
        "standing_cost": option.standing_cost,
        "samples": [sample._asdict() for sample in outcome.samples],
    }


def _time(text: str) -> float:
    if seconds(text) > LONGEST:
        raise ValueError(f"{text} is more than a day")
    return seconds(text)


def _bursts(texts: Sequence[str]) -> tuple[Arrival, ...]:
    if len(texts) > MOST_BURSTS:
        raise ValueError(f"the most in one plan is {MOST_BURSTS}")
    found: dict[str, Arrival] = {}
    for place, text in enumerate(texts, 1):
        match = re.fullmatch(r"(?:([^=]{1,40})=)?(\d[\d,_]{0,15}(?:\.\d+)?)([kKmM]?)(?:@(.+))?", text)
        scale = {"": 1, "k": 10**3, "m": 10**6}[match[3].lower()] if match else 0
        if not match or not 1 <= (items := round(float(re.sub("[,_]", "", match[2])) * scale)) <= MOST_ITEMS:
            raise ValueError(
                f"{text!r} is not [NAME=]SIZE[@TIME] with a size from 1 to 10,000M, such as uk=900k@30s"
            )
        if (name := match[1] or str(place)) in found:
            raise ValueError(f'two are named "{name}"')
        found[name] = Arrival(name, items, _time(match[4] or "0"))
    return tuple(found.values())


def _parts(texts: Sequence[str]) -> dict[str, float]:
    matches = [re.fullmatch(r"([\w-]+)=(\d{1,3}(?:\.\d+)?)%?", text) for text in texts]
    parts = {match[1]: float(match[2]) / 100 for match in matches if match and float(match[2])}
    if len(parts) < len(texts) or abs(sum(parts.values()) - 1) > 1e-6:
        raise ValueError("give each worker once, as NAME=PERCENT, adding up to 100")
    return parts


def _by_worker(
    texts: Sequence[str], names: Collection[str], parse: Callable[[str], float]
) -> dict[str, float]:
    """A value with no name is for each worker that is not named."""
    given = {name: parse(value) for name, _, value in (text.rpartition("=") for text in texts)}
    for name in given.keys() - {"", *names}:
        raise ValueError(f'there is no worker "{name}"{suggestion(name, names)}')
    return {name: value for name in names if (value := given.get(name) or given.get(""))}
