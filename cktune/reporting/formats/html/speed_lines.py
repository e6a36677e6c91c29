"""Sorts a section's times into the lines of its "Speed against size" plot."""

from collections import Counter, defaultdict
from typing import Any

from cktune.core.params import Params, Value
from cktune.core.records import Study
from cktune.reporting import labels
from cktune.reporting.formats.html.sections import Section

_FEW_SHAPES = 12


def speed_lines(section: Section) -> dict[str, Any]:
    """Returns the dimension along the x axis, and the lines over it.

    A line joins times that differ in nothing else: the rest of the problem (its shape), the provider and the
    software. Each has a twin for its baseline. A point is `[x, time, the size's index]`.
    """
    across = _dimension([group.study for group in section.groups])
    lines: dict[tuple[str, str, bool], list[tuple[Value, float, int]]] = defaultdict(list)
    for index, group in enumerate(section.groups):
        shape, x = _shape(group.study, across), group.study.problem.get(across, 1)
        best = {row.study.provider: row for row in reversed(group.ranked)}
        baselines = [(row, True) for row in group.rows if row.is_baseline]
        for row, is_baseline in [*((best[name], False) for name in sorted(best)), *baselines]:
            if row.time_us:
                source = ", ".join(filter(None, (row.study.provider, section.software(row.study))))
                lines[shape, source, is_baseline].append((x, row.time_us, index))
    return {
        "across": across,
        "lines": [
            {"shape": shape, "source": source, "baseline": is_baseline, "points": sorted(points)}
            for (shape, source, is_baseline), points in lines.items()
        ],
    }


def _dimension(studies: list[Study]) -> str:
    """Returns the first dimension, which counts tokens, unless the sizes clearly sweep another."""
    names = Counter(name for study in studies for name in study.dimensions)
    shapes = {name: len({_shape(study, name) for study in studies}) for name in names}
    first = next(iter(names), "")
    if len({study.problem.get(first) for study in studies}) > 1 and shapes[first] <= _FEW_SHAPES:
        return first
    return min(shapes, key=shapes.__getitem__, default=first)


def _shape(study: Study, across: str) -> str:
    others = {name: value for name, value in labels.size_of(study).items() if name != across}
    return str(Params({**others, **labels.variant_of(study)}))
