"""Each feature of a pipeline, and each command, at a usual size and at ten times that.

python -m benchmarks.features [--scale X] [--postgres] [options] [joins] [commands]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.support.embedded import rate, text
from benchmarks.support.parts import Line, main
from benchmarks.support.postgres import database, server
from fanline import App, Reject, Retry, current

USUAL = 20_000


def _store(postgres: bool) -> AbstractContextManager[str]:
    return database() if postgres else tempfile.TemporaryDirectory()


def _once_more(message: object) -> None:
    if current().attempt == 1:
        raise Retry(after=0)


FEATURES: dict[str, tuple[dict[str, Any], list[dict[str, Any]]]] = {
    "a plain worker": ({}, [{}]),
    "three workers on one topic": ({}, [{}, {}, {}]),
    "an output for each message": ({}, [{"to": "out", "handler": lambda message: message}]),
    "batch=100": ({}, [{"batch": 100}]),
    "where=, which all pass": ({}, [{"where": {"site": "warm"}}]),
    "deadline=": ({}, [{"deadline": "90% in 2m"}]),
    "idempotent=True": ({}, [{"idempotent": True}]),
    "order_by=, over 1,000 keys": ({"order_by": "key"}, [{}]),
    "result=": ({}, [{"result": "1d", "handler": lambda message: 1}]),
    "one retry each": ({}, [{"handler": _once_more}]),
}
"""The topic's options, and each worker's."""


def options(scale: float, postgres: bool) -> Iterator[Line]:
    def measure(count: int, of_topic: dict[str, Any], of_workers: list[dict[str, Any]]) -> str:
        with _store(postgres) as url:
            app, handled = App("benchmark", url=url), list[None]()
            topic, out = app.topic("jobs", dict, **of_topic), app.topic("out", dict)
            app.worker(out, name="sink")(lambda _: handled.append(None))
            for number, given in enumerate(of_workers):
                handler = given.get("handler", lambda _: handled.append(None))
                known = {name: out if name == "to" else v for name, v in given.items() if name != "handler"}
                app.worker(topic, name=f"worker{number}", **known)(handler)
            jobs = [{"key": n % 1000, "site": "warm", "text": text(160)} for n in range(count)]
            published = rate(count, lambda: topic.publish_many(iter(jobs)))
            drained = rate(count, app.run_until_idle)
            assert not any(any(depth[:5]) for depth in app.client.call(lambda s: s.broker.depth()).values())
            app.close()
        return f"{published:,.0f} published and {drained:,.0f} drained"

    usual = int(USUAL * scale)
    for name, feature in FEATURES.items():
        yield name, f"{measure(usual, *feature)} a second; at ten times, {measure(usual * 10, *feature)}"


def joins(scale: float, postgres: bool) -> Iterator[Line]:
    few, many = int(10_000 * scale), int(100_000 * scale)
    for keys, members in ((1, few), (1, many), (few // 2, 3), (many // 2, 3)):
        with _store(postgres) as url:
            app, sizes = App("benchmark", url=url), list[int]()
            parts = app.topic("parts", dict)
            app.join(parts, key="key", member="n", expect=members, name="gather")(
                lambda got, to=sizes: to.append(len(got))
            )
            parts.publish_many({"key": key, "n": n} for key in range(keys) for n in range(members))
            speed = rate(keys * members, app.run_until_idle)
            app.close()
        assert sizes == [members] * keys
        yield f"{keys:,} joins of {members:,}", f"{speed:,.0f} members a second"


app = App("commands")
texts = app.topic("texts", str)


@app.worker(texts, deadline="90% in 2m")
def handle(text: str) -> Reject | None:
    """One in 64 fails."""
    return Reject("it starts badly") if text[0] == "A" else None


def commands(scale: float, postgres: bool) -> Iterator[Line]:
    """From the start of the process to its end."""
    name, sizes = "benchmarks.features", (1, int(100_000 * scale), int(1_000_000 * scale))
    steps = {
        "publish": ["publish", name, "texts", "{file}", "--burst", "first"],
        "status": ["status", name],
        "work --until-idle": ["work", name, "handle", "--until-idle"],
        "report": ["report", name],
        "dead list": ["dead", name, "list"],
        "dead redrive": ["dead", name, "redrive", "--worker", "handle"],
        "publish again": ["publish", name, "texts", "{file}", "--burst", "second"],
        "run --until-idle": ["run", name, "--until-idle"],
    }
    took: dict[str, list[float]] = {step: [] for step in steps}
    for size in sizes:
        with _store(postgres) as url, tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "texts.jsonl")
            file.write_bytes(msgspec.json.Encoder().encode_lines([text() for _ in range(size)]))
            for step, words in steps.items():
                took[step].append(_seconds(["-m", "fanline", *(w.format(file=file) for w in words)], url))
    yield "messages", ", ".join(f"{size:,}" for size in sizes)
    yield "the floor: python -c pass", f"{_seconds(['-c', 'pass'], ''):.2f} s"
    for step, times in took.items():
        yield step, ", ".join(f"{each:.2f} s" for each in times)


def _seconds(arguments: list[str], url: str) -> float:
    started = time.perf_counter()
    environment = os.environ | {"FANLINE_URL": url}
    subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
    return time.perf_counter() - started


PARTS: dict[str, Callable[[float, bool], Iterator[Line]]] = {
    "options": options,
    "joins": joins,
    "commands": commands,
}

if __name__ == "__main__":
    with server:
        main(__doc__, PARTS, postgres="on a scratch PostgreSQL server, in place of the embedded backend")
