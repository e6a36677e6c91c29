"""Exports with invented times, so that a test says exactly what the file holds."""

from dataclasses import replace

from cktune.build.toolchains import find_toolchain
from cktune.core.best import Best, Entry, SearchStats
from cktune.core.records import DeviceId, Timing
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.spec.fingerprint import Fingerprinter
from cktune.spec.problem import make_problem
from cktune.spec.sizes import parse_sizes
from cktune.store.best import dump_best

CPU = DeviceId("cpu", "gfx942", 2, "0000:0000")
MI300X = DeviceId("hip", "gfx942", 304, "1002:74a1", "AMD Instinct MI300X")
RADEON = DeviceId("hip", "gfx1100", 96, "1002:744c")


def entry(name, size, config=None, *, device=CPU, dtype=None, time_us=10.0, **options):
    """The baseline at `size`, with the values of `config` in place of its own."""
    operator = find_operator(str(name))
    native, target = operator.implementations[0], find_target(device.arch)
    problem = make_problem(operator, parse_sizes([size], operator.dimensions)[0], dtype, options)
    chosen = native.baseline(problem, target).replace(**config or {})
    assert native.invalid(problem, chosen, target) is None
    plan = native.plan(problem, chosen, target)
    toolchain = find_toolchain("tile", target, host=device.emulated)
    return Entry(
        operator=operator.name,
        provider="native",
        status="ok",
        device=device,
        problem=problem,
        dimensions=tuple(operator.dimensions),
        config=chosen,
        layout=plan.layout.name if plan.layout else None,
        time_us=time_us,
        ci_us=(time_us, time_us),
        timing=Timing("stream", "cold"),
        search=SearchStats(1, 1, raced=True),
        build=Fingerprinter(lambda _: toolchain).build(operator, native, plan, "", ""),
    )


def stale(old):
    return replace(old, build=replace(old.build, source="0" * 16))


def write(path, *entries):
    path.write_text(dump_best(Best(entries=entries)))
    return path
