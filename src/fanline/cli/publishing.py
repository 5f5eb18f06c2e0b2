"""Publish a file of JSON Lines."""

import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Annotated, Any, TextIO

import msgspec
from cyclopts import Parameter

from fanline._codec.codec import Json
from fanline._codec.unknown_fields import strays
from fanline._loading import load_app
from fanline._util.textfiles import rereadable_text
from fanline.backends.envelope import new_id
from fanline.cli.output import printable
from fanline.cli.usage import UsageError, time_option
from fanline.errors import MessageError
from fanline.settings import suggestion
from fanline.topic import Timing, Topic

MOST_WARNINGS = 20


def publish(
    app: str,
    topic: str,
    file: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    burst: str | None = None,
    delay: str | None = None,
) -> None:
    """Publish one message for each line of JSON. Every line is checked before any is published.

    Parameters
    ----------
    topic
        A topic's name.
    file
        JSON Lines, or - for standard input.
    burst
        Publish them as a burst with this name, for a fair share and a report.
    delay
        Deliver them after this long, such as 10m.
    """
    loaded = load_app(app)
    target = loaded.find_topic(topic)
    timing = Timing() if delay is None else Timing(delay=time_option("--delay", delay))
    if file.startswith(("{", '"')) and not os.path.exists(file):  # noqa: PTH110 - Path raises if too long.
        raise UsageError(f"FILE is not the message itself: echo 'JSON' | fanline publish {app} {topic} -")
    with rereadable_text(file) as (text, name):
        text.reconfigure(newline=None)  # The same lines, whose ends are then found several times as fast.
        warnings = _check(target, timing, text, name)
        with loaded.burst(burst) if burst is not None else nullcontext():
            count = target.publish_many((Json(line) for _, line in _lines(text)), **timing)
    print(f"Published {count:,} to {topic}")
    if not any(topic in worker.topics for worker in loaded.workers.values()):
        warnings.append(f'no worker of {loaded.name} takes "{topic}"')
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


def _lines(text: TextIO) -> Iterator[tuple[int, bytes]]:
    text.seek(0)
    return ((number, line.encode()) for number, line in enumerate(text, 1) if not line.isspace())


def _check(topic: Topic[Any], timing: Timing, text: TextIO, name: str) -> list[str]:
    """Raise at a bad line. Return a warning for each field that is left out, which may be a slip for another."""
    warnings: dict[str, str] = {}
    any_id = new_id()
    for number, line in _lines(text):
        try:
            body = topic.seal(Json(line), None, any_id, timing, trace=False).body
        except MessageError as error:
            cause = str(error).removeprefix(f'message for "{topic.name}": ')
            raise MessageError(f"{name} line {number}: {cause}{_hint(line)}; nothing was published") from None
        for path, known in strays(line, body, topic.codec.info):
            if path not in warnings and len(warnings) < MOST_WARNINGS:
                quoted = msgspec.json.encode(path).decode()
                guess = suggestion(path.rpartition(".")[2], known)
                warnings[path] = f"{name} line {number}: {topic.codec.name} leaves out {quoted}{guess}"
    return list(warnings.values())


def _hint(line: bytes) -> str:
    if line.strip() == b"{" or line.lstrip().startswith(b"["):
        return " (each line is one whole message: `jq -c` converts other JSON)"
    return ""
