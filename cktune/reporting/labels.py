"""Formats sizes, devices and figures, in the same way for every report format."""

import re
from collections.abc import Iterable
from typing import Protocol

from cktune.core import statistics
from cktune.core.params import Params, Problem, spell
from cktune.core.records import DeviceId, Measurement, Study, Timing

# Control characters would move a terminal's cursor; direction marks would reorder what is around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _TunedProblem(Protocol):
    """What a problem's label is made from. A study has it, and so has one side of a comparison."""

    @property
    def problem(self) -> Problem: ...
    @property
    def dimensions(self) -> tuple[str, ...]: ...
    @property
    def defaults(self) -> Params: ...


def printable(text: str) -> str:
    """Replaces control characters and direction marks, but keeps newlines and tabs."""
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str, limit: int | None = None) -> str:
    """Returns text from a user or a driver as one printable line of at most `limit` characters."""
    line = printable(" ".join(text.split()))
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def size_of(study: _TunedProblem) -> Params:
    return Params({name: study.problem[name] for name in study.dimensions if name in study.problem})


def variant_of(study: _TunedProblem) -> Params:
    """Returns the dtype, and the options that are not at their defaults."""
    return Params(
        {
            name: value
            for name, value in study.problem.items()
            if name not in study.dimensions and (name == "dtype" or study.defaults.get(name) != value)
        }
    )


def problem_label(study: Study) -> str:
    return f"{size_of(study)} {variant_of(study)}".strip()


def short_size(study: Study) -> str:
    return "x".join(map(spell, size_of(study).values()))


def problem_order(study: Study) -> tuple[object, ...]:
    """Returns the key that sorts problems by dtype and options, then by size."""
    size = [value for value in size_of(study).values() if isinstance(value, int)]
    return str(variant_of(study)), size, str(study.problem)


def shape_order(size: Params) -> list[int]:
    """Returns the key that keeps sizes together which differ only in their first dimension, the rows."""
    numbers = [value for value in size.values() if isinstance(value, int)]
    return numbers[1:] + numbers[:1]


def device_label(device: DeviceId) -> str:
    return f"{device.name} ({device.label})" if device.name and not device.emulated else device.label


def timing_label(timing: Timing) -> str:
    return f"{timing.timer} timer, {timing.cache} cache"


def figure(value: float | None) -> str:
    """Formats a number with at least three significant digits, and no exponent if it is large."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def figure_range(values: Iterable[float | None]) -> str:
    """Formats the least and the greatest of the known values, or one figure if they read the same."""
    known = [value for value in values if value is not None]
    least, greatest = figure(min(known, default=None)), figure(max(known, default=None))
    return least if least == greatest else f"{least} to {greatest}"


def microseconds(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{2 if value < 100 else 1 if value < 10_000 else 0}f}"


def margin(measurement: Measurement | None) -> str:
    """Formats the distance from the median to the farther end of its interval, as a percentage."""
    if measurement is None:
        return "-"
    arm = statistics.margin(measurement)
    return f"{arm:.1%}" if arm < 0.0995 else f"{arm:.0%}"


def times(ratio: float | None) -> str:
    """Formats a ratio, as in `1.25x`."""
    return "-" if ratio is None else f"{ratio:.2f}x"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def count(number: int, noun: str) -> str:
    """Formats a number with its noun, as in `1 config` or `3 configs`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
