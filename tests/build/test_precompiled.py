import json
import shutil
from dataclasses import replace

import pytest

from cktune.api.build import candidates_of, shipped_kernels
from cktune.bench import harness
from cktune.build.clang import AmdClang
from cktune.build.precompiled import load_precompiled
from cktune.build.resources import occupancy
from cktune.core.plan import Usage
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.registry import BUILT_IN, find_operator
from cktune.store.files import KERNELS
from cktune.workloads.selection import Selection

GFX942 = AmdClang(find_target("gfx942"))


def shipped(arch, source):
    return {symbol for code in load_precompiled(AmdClang(find_target(arch)), source) for symbol in code.usage}


@pytest.mark.parametrize("arch", PRECOMPILED)
@pytest.mark.parametrize("name", ["harness", *BUILT_IN])
def test_no_shipped_object_is_stale(name, arch):
    wanted = (
        harness.all_kernels()
        if name == "harness"
        else shipped_kernels(find_operator(name), find_target(arch))
    )
    assert wanted
    for source in {kernel.source for kernel in wanted}:
        symbols = {kernel.symbol for kernel in wanted if kernel.source == source}
        assert shipped(arch, source) == symbols, "run `cktune build --into kernels`"


@pytest.mark.slow
@pytest.mark.parametrize("arch", PRECOMPILED)
def test_the_readme_s_example_and_every_baseline_need_no_compiler(arch):
    operator, target = find_operator("smoothquant"), find_target(arch)
    example = candidates_of(Selection(operator, ["64x4096", "33x1000"]), target)
    kernels = {candidate.plan.kernels[0] for candidate in example}
    native = operator.implementations[0]
    for problem in Selection(operator, [f"1x{n}" for n in range(1, 4200)]).problems():
        kernels.update(native.plan(problem, native.baseline(problem, target), target).kernels)
    assert {kernel.symbol for kernel in kernels} <= shipped(arch, KERNELS / "smoothquant/smoothquant.hip")


def test_the_objects_stay_within_24_mib():
    assert 0 < sum(path.stat().st_size for path in KERNELS.rglob("*.hsaco")) <= 24 << 20


@pytest.mark.slow
def test_a_rebuild_elsewhere_gives_the_same_bytes(tmp_path):
    source = shutil.copy(harness.SOURCE, tmp_path / harness.SOURCE.name)
    rebuilt = GFX942.compile([replace(kernel, source=source) for kernel in harness.all_kernels()])
    assert rebuilt.image == (harness.SOURCE.parent / "gfx942-0.hsaco").read_bytes()


@pytest.mark.parametrize("change", ["source", "header", "object", "compiler"])
def test_a_stale_or_damaged_object_is_never_loaded(tmp_path, change):
    folder = shutil.copytree(harness.SOURCE.parent, tmp_path / "harness")
    assert load_precompiled(GFX942, folder / "harness.hip")
    if change == "compiler":
        manifest = json.loads((folder / "manifest.json").read_text())
        manifest["gfx942"]["compiler"] = "ziglang 0.1"
        (folder / "manifest.json").write_text(json.dumps(manifest))
    else:
        (folder / "tile").mkdir()
        path = (
            folder / {"source": "harness.hip", "header": "tile/tile.hpp", "object": "gfx942-0.hsaco"}[change]
        )
        with path.open("ab") as file:
            file.write(b"\n")
    assert not load_precompiled(AmdClang(GFX942.target), folder / "harness.hip")


@pytest.mark.parametrize(
    ("arch", "threads", "usage", "expected"),
    [
        ("gfx942", 256, Usage(64, 0, 0), 1),
        ("gfx942", 256, Usage(65, 0, 0), 7 / 8),
        ("gfx942", 256, Usage(32, 0, 0, scalar_registers=101), 7 / 8),
        ("gfx942", 256, Usage(32, 32768, 0), 2 / 8),
        ("gfx950", 256, Usage(32, 32000, 0), 5 / 8),
        ("gfx950", 256, Usage(32, 32768, 0), 4 / 8),
        *((arch, 256, Usage(97, 0, 0), 12 / 16) for arch in ("gfx1101", "gfx1151", "gfx1200")),
        *((f"gfx11{chip}", 128, Usage(97, 0, 0), 9 / 16) for chip in ("02", "03", "50", "52", "53")),
        ("gfx942", 1024, Usage(100, 0, 0), 4 / 8),
        ("gfx1100", 256, Usage(97, 0, 0), 12 / 16),
        ("sm_90", 256, Usage(128, 0, 0), 4 / 16),
        ("sm_90", 32, Usage(16, 0, 0), 8 / 16),
    ],
)
def test_occupancy(arch, threads, usage, expected):
    assert occupancy(threads, usage, find_target(arch)) == round(expected, 3)
