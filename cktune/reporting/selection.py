"""Narrows a report to some operator, sizes, dtype or device."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cktune.model.errors import InputError, unknown
from cktune.model.records import DeviceId, Study
from cktune.reporting.labels import short_size, size_of
from cktune.store.history import History

_SPAN = re.compile(r"(\d{1,18})(k?)(?:\.\.(\d{1,18})(k?))?")
_SIZES_NAMED = 8


@dataclass(frozen=True)
class Selection:
    operator: str | None = None
    sizes: Sequence[str] = ()
    """As `run` takes them, except that a range matches all within it and a named size may omit dimensions."""
    dtype: str | None = None
    device: str | None = None
    """A kind, an architecture, both as in `cpu:gfx942`, or a device's label."""

    def apply(self, histories: Iterable[History]) -> list[History]:
        kept = list(histories)
        kept = _named(kept, "operator", self.operator, lambda h: [h.study.operator])
        kept = _named(kept, "device", self.device, lambda h: _device_names(h.device))
        kept = _named(kept, "dtype", self.dtype, lambda h: [str(h.study.problem.get("dtype"))])
        if not self.sizes:
            return kept
        patterns = [
            size for word in self.sizes for size in ([word] if "=" in word else word.split(",")) if size
        ]
        matches = {pattern: _matcher(pattern) for pattern in patterns}
        for pattern, match in matches.items():
            if not any(match(history.study) for history in kept):
                raise InputError(f"No result has the size {pattern!r}. Tuned sizes: {_some_sizes(kept)}.")
        return [history for history in kept if any(match(history.study) for match in matches.values())]


def _named(
    histories: list[History], what: str, name: str | None, names_of: Callable[[History], list[str]]
) -> list[History]:
    if name is None:
        return histories
    kept = [history for history in histories if name.lower() in map(str.lower, names_of(history))]
    if not kept:
        known = dict.fromkeys(known for history in histories for known in names_of(history))
        raise unknown(f"or untuned {what}", name, known)
    return kept


def _device_names(device: DeviceId) -> list[str]:
    return [device.kind, device.arch, f"{device.kind}:{device.arch}", device.label]


def _matcher(pattern: str) -> Callable[[Study], bool]:
    if "=" in pattern:
        pairs = (part.partition("=") for part in pattern.lower().replace(",", " ").split())
        named = {name: _span(text, pattern) for name, _, text in pairs}
        return lambda study: all(_within(size_of(study).get(name), span) for name, span in named.items())
    spans = [_span(text, pattern) for text in re.split("[xX×*]", pattern)]
    return lambda study: (
        len(spans) == len(study.dimensions) and all(map(_within, size_of(study).values(), spans))
    )


def _within(value: object, span: range) -> bool:
    return isinstance(value, int) and value in span


def _span(text: str, pattern: str) -> range:
    if not (match := _SPAN.fullmatch(text.strip().lower())):
        raise InputError(f"Cannot read the size {pattern!r}. Write it as 4096x8192, 1..128x8k or m=4096.")
    first = int(match[1]) * (1024 if match[2] else 1)
    last = int(match[3]) * (1024 if match[4] else 1) if match[3] else first
    return range(first, last + 1)


def _some_sizes(histories: list[History]) -> str:
    sizes = list(dict.fromkeys(short_size(history.study) for history in histories))
    return ", ".join(sizes[:_SIZES_NAMED]) + (" and more" if len(sizes) > _SIZES_NAMED else "")
