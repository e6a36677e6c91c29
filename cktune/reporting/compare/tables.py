"""Lays out a comparison as titled tables, for the terminal and Markdown to draw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from cktune.core.params import Params, spell
from cktune.core.records import CPU_CAVEAT, Resources
from cktune.reporting import labels
from cktune.reporting.compare.changes import Change, Comparison, SizeChange
from cktune.reporting.compare.inputs import ConfigResult, SizeResult
from cktune.reporting.formats.columns import Column, size_column
from cktune.reporting.formats.config_text import against_the_usual

_FAILURES_NAMED = 5
_LONGEST_REASON = 200


@dataclass(frozen=True)
class Table:
    """One table of a comparison, with `context` lines above it and `remarks` below."""

    title: str
    context: list[str]
    columns: list[Column]
    words: Column
    """The last column, which may be long: each row's config, or its problem if the dimensions are unknown."""
    verdicts: list[str]
    remarks: list[str]


def tables_of(comparison: Comparison) -> Iterator[Table]:
    """Yields a table of winners for each operator, provider, setup and variant, and any per-config tables."""
    groups: dict[tuple[str, ...], list[SizeChange]] = defaultdict(list)
    for size in comparison.sizes:
        groups[f"{size.either.operator} ({size.either.provider})", *_setup_lines(size)].append(size)
    for (title, *setup), sizes in groups.items():
        sizes.sort(key=lambda size: _order(size.either))
        names = _size_names([size.either for size in sizes])
        by_variant: dict[Params, list[tuple[SizeChange, Params]]] = defaultdict(list)
        for size, name in zip(sizes, names, strict=True):
            by_variant[_variant(size.either, name)].append((size, name))
        for named in by_variant.values():
            yield _winners_table(title, setup, [size for size, _ in named], [name for _, name in named])
        if comparison.per_config:
            for size, name in zip(sizes, names, strict=True):
                if size.configs:
                    yield _configs_table(f"{title} {name}", size)


def _variant(size: SizeResult, name: Params) -> Params:
    """Returns the dtype and options in a size's name, or nothing if the dimensions are unknown."""
    return Params({k: v for k, v in name.items() if size.dimensions and k not in size.dimensions})


def _order(size: SizeResult) -> tuple[str, list[int]]:
    dimensions = Params({name: value for name, value in size.problem.items() if name in size.dimensions})
    return str(size.problem.get("dtype")), labels.shape_order(dimensions)


def _winners_table(title: str, setup: list[str], sizes: list[SizeChange], names: list[Params]) -> Table:
    changes = [size.winners for size in sizes]
    moves = [_winner_cell(change) for change in changes]
    remarks = []
    for size, name, move in zip(sizes, names, moves, strict=True):
        if move == "changed" and size.winners.old and size.winners.new:
            remarks.append(
                f"Winner at {name}: {_differences(size.winners.old.config, size.winners.new.config)}"
            )
        if size.old and size.new and not (size.winners.old or size.winners.new):
            remarks.append(f"Neither side has a valid config at {name}.")
        if any(result and result.disturbed for result in (size.winners.old, size.winners.new)):
            remarks.append(f"Timed on a busy or drifting device at {name}. Run it again.")
        remarks += _failures(name, [c.new for c in size.configs if c.verdict == "fails" and c.new])
    dimensions = {name for size in sizes for name in size.either.dimensions}
    key, shared = size_column([Params({k: v for k, v in name.items() if k in dimensions}) for name in names])
    variants = [str(Params({k: v for k, v in name.items() if k not in dimensions})) for name in names]
    common = variants[0] if len(set(variants)) == 1 and dimensions else ""
    return Table(
        " ".join(filter(None, [title, common, shared])),
        [*setup, *_build_changes(sizes)],
        [key, *_time_columns(changes), Column("winner", moves, wordy=True)],
        Column("problem", ["" if common else variant for variant in variants], wordy=True),
        [change.verdict for change in changes],
        remarks,
    )


def _configs_table(title: str, size: SizeChange) -> Table:
    changes = sorted(size.configs, key=lambda c: (c.verdict != "fails", -(c.ratio or 1)))
    pairs = [(change.old, change.new) for change in changes if change.old and change.new]
    configs = against_the_usual([old.config for old, _ in pairs])
    columns = _time_columns(changes)
    for head, part in (("registers", "registers"), ("spills", "spill_bytes")):
        columns.append(
            Column(head, [_resource_cell(old.resources, new.resources, part) for old, new in pairs])
        )
    remarks = list(configs.lines)
    assert size.old and size.new
    if alone := len(size.old.outcomes.keys() ^ size.new.outcomes.keys()):
        remarks.append(f"Left out {labels.count(alone, 'config')} that only one side tried.")
    context = [CPU_CAVEAT] if size.either.device.emulated else []
    return Table(title, context, columns, configs.column, [change.verdict for change in changes], remarks)


def _setup_lines(size: SizeChange) -> list[str]:
    """Returns lines that name the devices and timings compared, with any caveats."""
    sides = [result for result in (size.old, size.new) if result]
    devices = {result.device: labels.device_label(result.device) for result in sides}
    timings = dict.fromkeys(labels.timing_label(result.timing) for result in sides)
    setup = [f"On {' to '.join(devices.values())}; {' to '.join(timings)}."]
    if size.either.device.emulated:
        setup.append(CPU_CAVEAT)
    if len({result.timing.cache for result in sides}) > 1:
        setup.append("A cold cache cannot be compared with a warm one.")
    return setup


def _build_changes(sizes: list[SizeChange]) -> list[str]:
    builds = dict.fromkeys((size.old.build, size.new.build) for size in sizes if size.old and size.new)
    return [f"Build: {_differences(Params(asdict(a)), Params(asdict(b)))}" for a, b in builds if a != b]


def _size_names(sizes: Sequence[SizeResult]) -> list[Params]:
    """Returns each problem's dimensions and dtype, and the options that are not at its own defaults."""
    names = [Params({**labels.size_of(size), **labels.variant_of(size)}) for size in sizes]
    # A user's own operator may have changed a default between the two sides, so that two problems would
    # have one name. The options in which they differ are then named too.
    values: dict[tuple[Params, str], set[object]] = defaultdict(set)
    for size, name in zip(sizes, names, strict=True):
        for option, value in size.problem.items():
            values[name, option].add(value)
    return [
        Params({k: v for k, v in size.problem.items() if k in name or len(values[name, k]) > 1})
        for size, name in zip(sizes, names, strict=True)
    ]


def _time_columns(changes: Sequence[Change]) -> list[Column]:
    columns = []
    for side, results in (("old", [c.old for c in changes]), ("new", [c.new for c in changes])):
        measured = [result.measurement if result else None for result in results]
        columns.append(
            Column(f"{side} µs", [labels.microseconds(m.time_us if m else None) for m in measured])
        )
        columns.append(Column("±", [labels.margin(m) for m in measured]))
    columns.append(Column("change", [f"{c.ratio - 1:+.1%}" if c.ratio else "-" for c in changes]))
    return [*columns, Column("verdict", [change.verdict for change in changes], wordy=True)]


def _winner_cell(change: Change) -> str:
    if change.old and change.new:
        return "same" if change.old.config == change.new.config else "changed"
    return "-"


def _resource_cell(old: Resources | None, new: Resources | None, part: str) -> str:
    return " to ".join(dict.fromkeys(str(getattr(used, part, "-")) for used in (old, new)))


def _differences(old: Params, new: Params) -> str:
    moves = ((name, old.get(name, "-"), new.get(name, "-")) for name in {**old, **new})
    return ", ".join(f"{name} {spell(was)} to {spell(now)}" for name, was, now in moves if was != now)


def _failures(size: Params, failed: Sequence[ConfigResult]) -> Iterator[str]:
    for result in failed[:_FAILURES_NAMED]:
        reason = labels.one_line(result.reason, _LONGEST_REASON)
        yield f"Now fails at {size}: {result.config} ({result.status}) {reason}"
    if len(failed) > _FAILURES_NAMED:
        yield f"Now failing at {size}: {len(failed) - _FAILURES_NAMED} more, which --per-config lists."
