"""`export --provider ck`, from logs whose times are invented."""

import json
from dataclasses import replace

import pytest

from cktune.core.params import Params, spell
from cktune.core.records import DeviceId
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.spec.problem import option_defaults
from cktune.workloads.selection import Selection
from tests.reporting import synthetic

GFX942 = find_target("gfx942")
TUNED = {
    "smoothquant": ("128x4096", {}, {"thread_per_block_n": 512, "repeat_n": 1, "pad_n": False}),
    "topk": ("4096x128x8", {"activation": "sigmoid"}, {"bytes_per_issue": 8, "block_size": 64}),
    "rotary": ("128x32x128", {}, {"block_m": 16}),
    "fused_moe": ("32x4096x14336x8x2", {}, {"pipe_interleave": False}),
}
UNTUNED = {
    "smoothquant": [
        f"128x{end - less}"
        for end in (64, 72, 128, 256, 512, 768, 1024, 1032, 1536, 2048, 3072, 4088, 4104, 28672)
        for less in (0, 1, 2, 4)
    ]
    + ["129x4096"],
    "topk": [f"4096x{cols}x2" for cols in (2, 8, 9, 32, 33, 128, 129, 192)],
    "rotary": [f"7x32x{width}" for width in (16, 64, 80, 256)],
    "fused_moe": [f"33x{hidden}x14336x8x2" for hidden in (256, 512, 640, 4096)],
}
SCOPES = {name: f"cktune::{name}::gfx942_304cu::bf16" for name in TUNED}
SCOPES["topk"] += "_activation_sigmoid"


def case(name, size):
    selection = Selection(find_operator(name), [size], options=TUNED[name][1], provider="ck")
    implementation, (problem,) = selection.spaces[0].implementation, selection.problems()
    return implementation, problem, implementation.baseline(problem, GFX942)


def tuned(name, device=synthetic.GPU, **winner_changes):
    """A finished study that the config in TUNED won, and that config's plan."""
    size, _, changes = TUNED[name]
    implementation, problem, baseline = case(name, size)
    times = {baseline: 10.0, baseline.replace(**changes): 8.0}
    plans = [implementation.plan(problem, config, GFX942) for config in times]
    trials = [
        synthetic.trial(config, time, details=plan.details)
        for (config, time), plan in zip(times.items(), plans, strict=True)
    ]
    history = synthetic.history(
        trials[0],
        replace(trials[1], **winner_changes),
        synthetic.race(times),
        device=device,
        operator=name,
        provider="ck",
        problem=problem,
        dimensions=tuple(find_operator(name).dimensions),
        defaults=option_defaults(find_operator(name), problem),
        baseline=baseline,
        cpp=implementation.cpp_recipe(problem, GFX942),
    )
    return history, plans[1]


def same_instance(name, size, details):
    arguments = ", ".join(map(spell, details.values()))
    sizes, scope = size.replace("x", ", "), SCOPES[name]
    return f'static_assert(std::is_same_v<{scope}::For<{sizes}>, {scope}::Instance<{arguments}>>, "{size}");'


@pytest.mark.slow
def test_the_header_compiles_and_names_the_types_that_were_timed(ck_headers, cli, tmp_path, compiler_errors):
    histories, plans = zip(*map(tuned, TUNED), strict=True)
    synthetic.save(tmp_path / "results", *histories)
    cli("export", "--provider", "ck", "--format", "cpp", "-o", "tuned.hpp")
    # It comes first, so it has to stand on its own.
    lines = ['#include "tuned.hpp"', *(f'#include "{name}.hip"' for name in TUNED)]
    for (name, (size, _, _)), plan in zip(TUNED.items(), plans, strict=True):
        constants = plan.launches[-1].kernel.constants
        extra = " ".join(
            f"static constexpr int {c} = {constants[c]};" for c in constants if c not in plan.details
        )
        entry, alias = "Ck" + name.title().replace("_", ""), "Rotary" if name == "rotary" else "Kernel"
        lines += [
            same_instance(name, size, plan.details),
            f"struct Won_{name} : {SCOPES[name]}::For<{size.replace('x', ', ')}> {{ {extra} }};",
            f"static_assert(std::is_same_v<Won_{name}::{alias}, {entry}<Won_{name}>::{alias}>);",
            f"static_assert(sizeof(Won_{name}::{alias}) == 1);",
        ]
        for other in UNTUNED[name]:
            implementation, problem, baseline = case(name, other)
            lines.append(same_instance(name, other, implementation.plan(problem, baseline, GFX942).details))
    lines += [
        f"static_assert({SCOPES['fused_moe']}::choose(32, 2048, 768, 128, 8) == -1);",
        "constexpr int block_for(int rows, int cols) {",
        "    int block = 0;",
        "    const auto note = [&](auto instance) { block += decltype(instance)::BlockSize; };",
        f"    return {SCOPES['topk']}::dispatch(rows, cols, 8, note) ? block : -1;",
        "}",
        "static_assert(block_for(4096, 128) == 64 && block_for(4095, 128) == 256);",
        "static_assert(block_for(4096, 193) == -1);",
    ]
    assert compiler_errors("\n".join(lines), ck_headers) == ""


def test_a_default_that_was_wrong_serves_no_size(cli, tmp_path):
    history, _ = tuned("fused_moe")
    history.add(replace(history.trials[history.study.baseline], status="wrong", measurement=None))
    history.races.clear()
    synthetic.save(tmp_path / "results", history)
    choose = cli("export", "--format", "cpp").stdout.partition("constexpr int choose")[2]
    assert "hidden >= 512) return -1;  // CK's default gave wrong results.\n    if (true) return 1;" in choose


def test_json_entries_carry_the_template_arguments(cli, tmp_path):
    synthetic.save(tmp_path / "results", tuned("smoothquant")[0])
    (entry,) = json.loads(cli("export", "--provider", "ck").stdout)["entries"]
    assert entry["details"] == {
        "XDataType": "ck_tile::bf16_t",
        "QYDataType": "ck_tile::int8_t",
        "BlockTile": "ck_tile::sequence<1, 4096>",
        "ThreadPerBlock": "ck_tile::sequence<1, 512>",
        "Vector": "ck_tile::sequence<1, 8>",
        "kPadN": False,
        "kTwoPass": False,
    }


def test_text_from_a_log_stays_in_comments_and_twin_gpus_stay_apart(cli, tmp_path):
    twin = DeviceId("hip", "gfx942", 304, "1002:74a5", "GPU */\n#error loose\\")
    flawed, _ = tuned("topk", twin, status="edge", known_fault=True, reason="with ties\n#error loose ??/")
    del flawed.trials[flawed.study.baseline]
    synthetic.save(tmp_path / "results", flawed, tuned("topk")[0])
    lines = cli("export", "--format", "cpp").stdout.splitlines()
    loose = [line for line in lines if "#error" in line]
    assert len(loose) == 2
    assert all(line.startswith("// ") and not line.endswith(("\\", "??/")) for line in loose)
    assert "known fault: with ties" in loose[1]
    assert sum("gfx942_304cu_1002_74a" in line for line in lines if line.startswith("namespace")) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "planted", ["int>; int x = f(); //", "int\n#include </etc/passwd>", "decltype(<:&:><%%>)"]
)
def test_a_log_cannot_plant_code(cli, tmp_path, planted):
    details = Params(tuned("rotary")[1].details, DataType=planted)
    synthetic.save(tmp_path / "results", tuned("rotary", details=details)[0])
    assert "where cktune writes a C++ name or type" in cli("export", "--format", "cpp", status=2).stderr


def test_without_results_of_ck_an_existing_header_is_left_alone(cli, tmp_path):
    synthetic.save(tmp_path / "results", synthetic.timed({1: 10.0, 2: 8.0}))
    (tmp_path / "tuned.hpp").write_text("kept")
    assert "--provider ck" in cli("export", "--format", "cpp", "-o", "tuned.hpp", status=2).stderr
    assert (tmp_path / "tuned.hpp").read_text() == "kept"
