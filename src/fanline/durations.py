"""Times as people write them: "90s", "90% in 2m", "100/s"."""

import math
import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

Duration = str | float | timedelta
"""A length of time: seconds as a number, a `timedelta`, or text such as `"500ms"`, `"90s"`, `"1h30m"` or `"7d"`."""

_UNITS = {
    name: size
    for size, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
_PART = rf"({_NUMBER}) ?([a-z]{{1,12}}) ?"
LONGEST = 100 * 365 * 86400


def seconds(duration: Duration) -> float:
    """The seconds in "1h30m", "2 minutes", a number or a timedelta."""
    value: object = duration
    if isinstance(duration, timedelta):
        value = duration.total_seconds()
    elif isinstance(duration, str):
        value = _written(duration)
    elif isinstance(duration, datetime):
        raise ValueError(
            f'{duration} is a moment, and not a length of time such as "500ms", "90s" or "1h30m"'
        )
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= LONGEST:
        raise ValueError(f'{duration!r} is not a time from 0 to 100 years, such as "500ms", "90s" or "1h30m"')
    return float(value)


@lru_cache(64)
def _written(text: str) -> float:
    """NaN if it is no length of time."""
    text = text.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(f"(?:{_PART}){{1,5}}", text):
        return sum(float(n) * _UNITS.get(unit, math.nan) for n, unit in re.findall(_PART, text))
    return math.nan


def spell(time: float) -> str:
    """A time for people to read, to about three figures."""
    if time < 1:
        return f"{time * 1000:.0f}ms"
    for unit, size, start in (("d", 86400, 172800), ("h", 3600, 3600), ("m", 60, 120)):
        if time >= start:
            return f"{round(time / size, 1):g}{unit}"
    return f"{round(time, 2 if time < 10 else 1):g}s"


class Deadline(NamedTuple):
    """A share of a burst, and the seconds in which that share should be done."""

    share: float
    """The share of the burst, from 0 to 1."""
    within: float
    """The seconds from the burst's start."""

    @classmethod
    def parse(cls, text: str) -> "Deadline":
        """Read text such as `"90% in 2m"`, or raise `ValueError`."""
        match = re.fullmatch(rf"({_NUMBER}) ?% (?:with)?in (.+)", " ".join(str(text).lower().split()))
        if not match or not 0 < float(match[1]) <= 100:
            raise ValueError(f'{text!r} is not a deadline such as "90% in 2m"')
        return cls(float(match[1]) / 100, seconds(match[2]))

    def verdict(self, on_time: float, pending: float, total: float, *, running: bool) -> str:
        """Either "met" or "missed", or "open" while the pending ones can still decide it."""
        needed = round(self.share * total, 6)
        if on_time >= needed:
            return "met"
        return "open" if running and on_time + pending >= needed else "missed"

    def __str__(self) -> str:
        return f"{self.share * 100:g}% in {spell(self.within)}"


def per_second(rate: str) -> float:
    """The events a second in "100/s" or "30/5m"."""
    match = re.fullmatch(rf"({_NUMBER}) ?/ ?(.+)", str(rate).strip())
    period = match and seconds(match[2] if match[2][0].isdigit() else "1" + match[2])
    if not match or not period or not float(match[1]):
        raise ValueError(f'{rate!r} is not a rate such as "100/s" or "30/5m"')
    return float(match[1]) / period
