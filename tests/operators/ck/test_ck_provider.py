"""What --provider selects and refuses. None of this needs CK's headers."""

import json

import pytest

from cktune.bench.cases import make_cases
from cktune.core.errors import InputError
from cktune.devices.targets import PRECOMPILED, find_target
from cktune.operators.registry import BUILT_IN, find_operator, providers_of
from cktune.workloads.selection import Selection
from cktune.workloads.support import drop_unsupported

GFX942 = find_target("gfx942")
SOFTMAX = {"activation": "softmax"}


def choose(operator, size, options=None, arch="gfx942", provider="ck", **more):
    selection = Selection(find_operator(operator), [size], options=options or {}, provider=provider, **more)
    (by_space,) = selection.choices(selection.problems(), find_target(arch)).values()
    return {space.implementation.provider: choice for space, choice in by_space.items()}


@pytest.mark.parametrize(
    ("operator", "size", "options", "arch", "limit"),
    [
        ("smoothquant", "8x512", {"rounding": "nearest"}, "gfx942", "only truncates"),
        ("smoothquant", "131072x8192", {}, "gfx942", "under 2 GiB"),
        ("smoothquant", "8x512", {}, "sm_90", "AMD's own instructions"),
        ("smoothquant", "8x512", {}, "gfx906", "does not support gfx906"),
        ("topk", "8x8x2", {}, "gfx942", "activation=softmax or sigmoid"),
        ("topk", "8x193x2", SOFTMAX, "gfx942", "at most 192 columns"),
        ("topk", "8x8x2", SOFTMAX | {"renormalize": True}, "gfx942", "does not renormalize"),
        ("rotary", "8x2x72", {}, "gfx942", "multiple of 16"),
        ("rotary", "8x2x512", {}, "gfx942", "256 columns"),
        ("fused_moe", "8x2048x768x128x8", {}, "gfx942", "intermediate of 512"),
        ("fused_moe", "8x2880x1024x8x2", {}, "gfx942", "multiple of 128"),
        ("fused_moe", "8x256x512x8x2", {}, "gfx1100", "assembly of gfx942"),
    ],
)
def test_a_refusal_names_cks_limit(operator, size, options, arch, limit):
    with pytest.raises(InputError, match=limit):
        choose(operator, size, options, arch)


@pytest.mark.parametrize("arch", PRECOMPILED)
@pytest.mark.parametrize("name", [name for name in BUILT_IN if "ck" in providers_of(find_operator(name))])
def test_the_default_sizes_have_a_valid_baseline_and_rivals_to_it(name, arch):
    target, options = find_target(arch), SOFTMAX if name == "topk" else {}
    selection = Selection(find_operator(name), options=options, provider="ck")
    (space,) = selection.spaces
    for problem in selection.problems():
        if space.implementation.unsupported(problem, target):
            assert name == "fused_moe"
            assert arch not in ("gfx942", "gfx950")
            continue
        configs = space.choose(problem, target).configs
        assert 2 <= len(configs) <= 80
        assert not any(space.implementation.invalid(problem, config, target) for config in configs)


@pytest.mark.parametrize(
    ("size", "options", "shipped"),
    [
        ("8x1024", {}, (1, 2, 128, 8, False)),
        ("8x1535", {}, (6, 1, 256, 1, False)),
        ("8x4100", {}, (4, 1, 256, 4, True)),
        # CK's dispatch does not look at strides.
        ("8x800", {"x_stride": 818}, (1, 2, 128, 8, False)),
    ],
)
def test_the_baseline_is_cks_shipped_choice(size, options, shipped):
    baseline = choose("smoothquant", size, options)["ck"].configs[0]
    names = ("repeat_n", "thread_per_block_m", "thread_per_block_n", "vector_n", "two_pass")
    assert tuple(baseline[name] for name in names) == shipped


@pytest.mark.parametrize(
    ("operator", "size", "options", "params", "rule"),
    [
        ("smoothquant", "8x64", {}, {"thread_per_block_n": [32]}, "64 times a power of two"),
        ("smoothquant", "8x65536", {}, {"two_pass": [False], "repeat_n": [1]}, "as wide as the row"),
        ("topk", "8x192x2", SOFTMAX, {"experts": [192], "bytes_per_issue": [4]}, "whole waves of accesses"),
        ("topk", "8x13x2", SOFTMAX, {"bytes_per_issue": [4]}, "must divide cols"),
        ("rotary", "8x2x256", {}, {"vector": [2]}, "fit in one wave"),
        ("fused_moe", "8x256x512x2x2", {}, {"pipe_interleave": [True]}, "at least 512"),
        ("fused_moe", "8x640x512x2x2", {}, {"pipe_interleave": [True]}, "multiple of 256"),
    ],
)
def test_configs_that_ck_would_compile_and_get_wrong_are_invalid(operator, size, options, params, rule):
    with pytest.raises(InputError, match=rule):
        choose(operator, size, options, params=params)


@pytest.mark.parametrize(("name", "size"), [("topk", "8x8x2"), ("smoothquant", "8x64")])
def test_known_faults_are_some_of_the_operators_edge_cases(name, size):
    selection = Selection(find_operator(name), [size], provider="ck")
    edges = {case.edge for case in make_cases(selection.operator, selection.problems()[0], GFX942, 0)} - {
        None
    }
    assert set() < set(selection.spaces[0].implementation.known_faults) < edges


def test_under_all_a_parameter_or_sweep_goes_to_the_providers_that_have_it(tmp_path):
    chosen = choose("smoothquant", "8x4096", provider="all", params={"vector_n": [8], "max3": [False]})
    assert {(c.vector_n, c.max3) for c in chosen["native"].configs} == {(8, False)}
    assert {c.vector_n for c in chosen["ck"].configs} == {8}
    (tmp_path / "own.toml").write_text("[[space]]\nrepeat_n = 2\ncache_hint = 'both'\n")
    chosen = choose("smoothquant", "8x4096", provider="all", sweep=tmp_path / "own.toml")
    assert len(chosen["native"].configs) == 2
    assert list(chosen["ck"].configs) == list(choose("smoothquant", "8x4096")["ck"].configs)
    with pytest.raises(InputError, match="Unknown parameter 'max3'"):
        choose("smoothquant", "8x4096", params={"max3": [False]})
    with pytest.raises(InputError, match="native, ck, torch, installed, all"):
        choose("smoothquant", "8x4096", provider="aiter")


def test_what_ck_cannot_run_is_left_out_of_a_larger_request_with_a_warning():
    warnings = []
    both = Selection(find_operator("topk"), ["8x128x2", "8x256x2"], options=SOFTMAX, provider="all")
    (kept,) = drop_unsupported([both], GFX942, warnings.append)
    assert [len(spaces) for spaces in kept.choices(kept.problems(), GFX942).values()] == [2, 1]
    every = [Selection(find_operator(name), provider="ck") for name in ("rotary", "fused_moe")]
    assert drop_unsupported(every, find_target("gfx1100"), warnings.append) == every[:1]
    assert len(warnings) == 2
    assert "cols=256" in warnings[0]
    assert "at most 192" in warnings[0]
    assert "fused_moe" in warnings[1]


@pytest.mark.slow
def test_on_the_cpu_ck_is_refused_and_all_means_native(cli, tmp_path):
    words = ("run", "smoothquant", "--device", "cpu", "--sizes", "4x64", "--max-configs", 1)
    assert "the cpu device cannot run" in cli(*words, "--provider", "ck", status=2).stderr
    assert not (tmp_path / "results").exists()
    done = cli(*words, "--provider", "all", "--json")
    assert "Left out the ck provider" in done.stderr
    assert json.loads(done.stdout)["measured"] == 1
