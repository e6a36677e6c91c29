"""Lays out a model's summary as text, for the terminal, Markdown and the HTML page to draw."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cktune.reporting import labels
from cktune.reporting.formats.columns import MARKS, Column, marks_of
from cktune.reporting.layer_time import LayerTime, OperatorTime
from cktune.reporting.model_summary import ModelSummary
from cktune.reporting.rows import Row

_DOUBTS = "?~!"
_PARTIAL = "*"


@dataclass(frozen=True)
class ModelTable:
    """A summary's table and the words around it. None of the text is escaped."""

    title: str
    setup: list[str]
    """The device, and the way of timing."""
    columns: list[Column]
    is_sum: list[bool]
    """For each row, whether it is a layer's sum, which ends a number of tokens."""
    notes: list[str]


def model_table(summary: ModelSummary, times: Sequence[LayerTime] | None = None) -> ModelTable:
    """Returns the table of `times`, by default the summary's few token counts."""
    times = summary.shown if times is None else times
    rows = [row for time in times for row in _rows(time)]
    heads = ("tokens", "operator", "calls", "baseline µs", "best µs", "gain", "", "kernel")
    columns = [
        Column(head, list(cells), wordy=head in ("operator", "", "kernel"))
        for head, *cells in zip(heads, *rows, strict=True)
    ]
    marks = {mark for cell in columns[heads.index("")].cells for mark in cell}
    return ModelTable(
        _title(summary),
        [labels.device_label(summary.device), labels.timing_label(summary.timing)],
        [column for column in columns if any(column.cells)],
        [last for time in times for last in [False] * len(time.operators) + [True]],
        list(_notes(summary, times, marks)),
    )


def _title(summary: ModelSummary) -> str:
    model = summary.model
    split = f"tp={model.id.tp}" + f" ep={model.id.ep}" * (model.id.ep > 1)
    kind = ", ".join(filter(None, [model.model_type, f"{split} {model.id.overrides}".strip()]))
    return f"One layer of {model.path} ({kind})"


def _rows(time: LayerTime) -> Iterator[list[str]]:
    for place, each in enumerate(time.operators):
        yield [
            "" if place else str(time.tokens),
            each.operator,
            f"{each.calls:.3g}" if each.calls >= 1 else f"{each.calls:.2g}" if each.calls else "-",
            *_figures(each.baseline_us, each.best_us),
            _doubts([each]),
            ", ".join(_providers(each.winners)) if each.best_us else "-",
        ]
    doubts = _doubts(each for each in time.operators if each.in_sum) + _PARTIAL * (not time.complete)
    yield ["", "sum", "", *_figures(time.baseline_us, time.best_us), doubts, ""]


def _figures(baseline_us: float | None, best_us: float | None) -> list[str]:
    gain = baseline_us / best_us if baseline_us and best_us else None
    return [labels.microseconds(baseline_us), labels.microseconds(best_us), labels.times(gain)]


def _doubts(operators: Iterable[OperatorTime]) -> str:
    held = "".join(marks_of(row) for each in operators for row in (*each.winners, *each.baselines))
    return "".join(mark for mark in _DOUBTS if mark in held)


def _providers(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row.study.provider for row in rows))


def _notes(summary: ModelSummary, times: Sequence[LayerTime], marks: set[str]) -> Iterator[str]:
    operators = [each for time in times for each in time.operators]
    layers = summary.model.layers
    if any(call.count % max(layers, 1) for call in summary.model.calls):
        which = (
            f"all {layers}" if summary.model.counted else f"the first {layers}, as the config has no count"
        )
        yield f"The layers differ, so this is the mean of {which}. A time is for all of an operator's calls."
    else:
        yield "A time is for all of an operator's calls in a layer."
    if any(_providers(each.baselines) != _providers(each.winners) for each in operators if each.baseline_us):
        whose = ", ".join(_providers(row for each in operators for row in each.baselines))
        yield f"Each baseline is the fastest untuned kernel of any provider ({whose})."
    if doubts := [f"{mark}: {MARKS[mark]}" for mark in _DOUBTS if mark in marks]:
        yield "; ".join(doubts) + "."
    yield from _gaps(times)
    for operator in dict.fromkeys(each.operator for each in operators if not each.calls):
        yield f"{operator} is in no sum, since the config shows no layer that calls it as it was tuned."
    if faulty := _providers(row for each in operators for row in each.winners if row.rank is None):
        yield f"{' and '.join(faulty)} won with a known fault on edge inputs."
    yield f"Not covered: {'; '.join(summary.not_covered)}. So this is no end-to-end gain."
    if summary.tried < summary.total:
        yield f"Tried {summary.tried:,} of {summary.total:,} configs, so a longer run may gain more."
    if summary.untuned:
        verb = "has" if summary.untuned == 1 else "have"
        yield f"{summary.untuned:,} of the model's sizes {verb} no result. Run again to go on."


def _gaps(times: Sequence[LayerTime]) -> Iterator[str]:
    """Yields what the sums lack, and why. Operators with the same gap share a line."""
    counts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for time in times:
        for each in time.operators:
            if each.fault and each.calls:
                counts[each.operator, each.fault].append(str(time.tokens))
    lacked: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (operator, fault), tokens in counts.items():
        lacked[",".join(tokens), fault].append(operator)
    for (listed, fault), operators in lacked.items():
        yield f"{_PARTIAL}: the sum for tokens={listed} lacks {', '.join(operators)}: {fault}."
