"""Narrows a report to some operator, sizes, dtype or device."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cktune.core.errors import InputError, unknown
from cktune.core.records import DeviceId, Study
from cktune.core.size_syntax import cells_by_name, cells_in_order, read_ends, split_sizes
from cktune.reporting.group import RankingGroup
from cktune.reporting.labels import short_size, size_of
from cktune.store.history import History

_SIZES_NAMED = 8

Result = TypeVar("Result", History, RankingGroup)


@dataclass(frozen=True)
class ResultFilter:
    """The operator, sizes, dtype and device to report on. An unset field matches everything."""

    operator: str | None = None
    sizes: Sequence[str] = ()
    """Sizes in `run`'s syntax. A range matches all sizes in it, and a named size may omit dimensions."""
    dtype: str | None = None
    device: str | None = None
    """A kind, an architecture, both as in `cpu:gfx942`, or a device's label."""

    def apply(self, histories: Iterable[Result]) -> list[Result]:
        """Returns those that match. Raises InputError for a name or size that matches none."""
        kept = list(histories)
        kept = _filter_by_name(kept, "operator", self.operator, lambda h: [h.study.operator])
        kept = _filter_by_name(kept, "device", self.device, lambda h: _device_names(h.device))
        kept = _filter_by_name(kept, "dtype", self.dtype, lambda h: [str(h.study.problem.get("dtype"))])
        matches = {pattern: _matcher(pattern) for word in self.sizes for pattern in split_sizes(word)}
        if not matches:
            return kept
        for pattern, match in matches.items():
            if not any(match(history.study) for history in kept):
                raise InputError(f"No result has the size {pattern!r}. Tuned sizes: {_some_sizes(kept)}.")
        return [history for history in kept if any(match(history.study) for match in matches.values())]


def _filter_by_name(
    histories: list[Result], what: str, name: str | None, names_of: Callable[[Result], list[str]]
) -> list[Result]:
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
        named = {name: _span(cell, pattern) for name, cell in cells_by_name(pattern).items()}
        return lambda study: all(
            _within(_by_lower_name(study).get(name), span) for name, span in named.items()
        )
    spans = [_span(cell, pattern) for cell in cells_in_order(pattern)]
    return lambda study: (
        len(spans) == len(study.dimensions) and all(map(_within, size_of(study).values(), spans))
    )


def _by_lower_name(study: Study) -> dict[str, object]:
    return {name.lower(): value for name, value in size_of(study).items()}


def _within(value: object, span: range) -> bool:
    return isinstance(value, int) and value in span


def _span(cell: str, pattern: str) -> range:
    try:
        first, last = read_ends("a dimension", cell)
    except InputError as error:
        raise InputError(f"Cannot read the size {pattern!r}: {error}") from None
    return range(first, last + 1)


def _some_sizes(histories: list[Result]) -> str:
    sizes = list(dict.fromkeys(short_size(history.study) for history in histories))
    return ", ".join(sizes[:_SIZES_NAMED]) + (" and more" if len(sizes) > _SIZES_NAMED else "")
