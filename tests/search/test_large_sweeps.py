"""Sweeps near the limit. What they cost is counted in calls of the rules and plans, never in seconds."""

import json
import random
import weakref
from collections import Counter
from dataclasses import replace

import pytest

from cktune.api import dry_run
from cktune.api.build import build, candidates_of
from cktune.api.check import Check
from cktune.cli.dry_run import dry_run as print_dry_run
from cktune.core.errors import CktuneWarning, InputError
from cktune.core.params import Problem
from cktune.core.reads import cached_by_reads
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.search.sampling import estimate_cost, sample_configs
from cktune.tuning.settings import RunSettings
from cktune.workers import code_provider
from cktune.workers.runner import DeviceRunner
from cktune.workloads import limits
from cktune.workloads.selection import Selection

GFX942 = find_target("gfx942")
# Both have 9,900,000 combinations.
MOE = {"pipeline": ["split"], "block_n0": [64], "block_k1": [64], "chiplets": [1, 2, 4, 6, 8]}
MOE |= {"group_m": list(range(1, 1001)), "block_m": list(range(16, 1996))}
DENSE = {"two_pass": [True], "persistent": list(range(9900)), "min_blocks": list(range(1, 1001))}
SMALL = {"repeat_n": [1, 2, 3, 4, 8], "vector_n": [1, 2, 4, 8, 16], "thread_per_block_n": [32, 64, 256, 1024]}
SMALL |= {"repeat_m": [1, 2, 3], "two_pass": [False, True], "pad_n": [True, False], "persistent": [0, 1, 2]}


@pytest.fixture
def select(tmp_path):
    def make(operator, sizes, *spaces, **more):
        tables = ("".join(f"{name} = {json.dumps(v)}\n" for name, v in space.items()) for space in spaces)
        (path := tmp_path / "sweep.toml").write_text("".join(f"[[space]]\n{table}" for table in tables))
        return Selection(find_operator(operator), [sizes], sweep=path, **more)

    return make


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of the native rules and plans."""
    counts = Counter()

    def counting(method):
        return lambda *arguments: (counts.update([method.__name__]), method(*arguments))[1]

    for name in ("smoothquant", "fused_moe"):
        native = type(find_operator(name).implementations[0])
        for method in (native.invalid, native.plan):
            monkeypatch.setattr(native, method.__name__, counting(method))
    return counts


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "QUICK_CALLS", 50)
    monkeypatch.setattr(limits, "SAMPLED_COMBINATIONS", 4000)
    monkeypatch.setattr(dry_run, "_MOST_PLANS", 500)


@pytest.mark.parametrize(
    ("rule", "computed"),
    [(lambda p: p.n, 2), (lambda p: p["n"] == 8 and p.m, 4), (str, 6), (hash, 6), (lambda p: p.get("k"), 1)],
)
def test_problems_share_a_result_only_where_they_agree_on_what_was_read(rule, computed):
    problems, seen = [Problem(m=m, n=n) for m in (1, 2, 3) for n in (8, 16)], []
    cached = cached_by_reads(lambda problem: (seen.append(None), rule(problem))[1])
    assert list(map(cached, problems)) == list(map(rule, problems))
    assert len(seen) == computed


def test_a_dimension_may_have_the_name_of_a_method():
    cached = cached_by_reads(lambda problem: problem.values)
    assert [cached(Problem(values=count)) for count in (1, 2)] == [1, 2]


def test_sizes_that_the_rules_cannot_tell_apart_share_their_configs(select):
    selection = select("smoothquant", "1..8x512..1024", SMALL)
    (space,), problems = selection.spaces, selection.problems()
    chosen = {problem: each[space] for problem, each in selection.choices(problems, GFX942).items()}
    assert len(set(map(id, chosen.values()))) == 2
    assert all(choice == space.choose(problem, GFX942) for problem, choice in chosen.items())


def test_a_sample_estimates_a_union_of_products(select, calls):
    selection = select("smoothquant", "8x1000", SMALL, SMALL | {"max3": [True, False]})
    (space,), (problem,) = selection.spaces, selection.problems()
    exact = space.choose(problem, GFX942)
    made = calls["invalid"]
    sample = sample_configs(space, problem, GFX942, 5000, random.Random(0))
    assert sample.configs[0] == exact.configs[0] and set(sample.configs) < set(exact.configs)
    assert sample.count == pytest.approx(exact.count, rel=0.1)
    assert sample.dropped.total() == pytest.approx(exact.dropped.total(), rel=0.1)
    assert estimate_cost(space, [problem], GFX942).calls == pytest.approx(made, rel=0.4)


def test_a_dry_run_estimates_the_kernels_from_a_sample(select, calls, monkeypatch):
    selection = select("smoothquant", "1..2x1000", SMALL)
    exact = dry_run.estimate_run([selection], GFX942, RunSettings(), emulated=False)
    monkeypatch.setattr(dry_run, "_MOST_PLANS", 500)
    calls.clear()
    found = dry_run.estimate_run([selection], GFX942, RunSettings(), emulated=False)
    assert calls["plan"] < 510
    assert found.kernels_sampled and not exact.kernels_sampled and found.problems == exact.problems
    assert found.kernels == pytest.approx(exact.kernels, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "sizes", "space"),
    [("smoothquant", "16x4096", DENSE), ("fused_moe", "1..64x256x128x4x2", MOE)],
)
def test_a_dry_run_of_the_largest_sweep_does_bounded_work(select, calls, operator, sizes, space):
    dry_run.estimate_run([select(operator, sizes, space)], GFX942, RunSettings(), emulated=False)
    assert calls["invalid"] < limits.QUICK_CALLS and calls["plan"] < 11_000


def test_a_dry_run_says_which_counts_are_estimates(select, small_limits, capsys):
    selection = select("smoothquant", "16x4096", DENSE | {"min_blocks": [1]})
    print_dry_run([selection], RunSettings(), "gfx942", as_json=False)
    assert "about 9900 configs at 1 size" in (text := capsys.readouterr().out) and "random sample" in text
    print_dry_run([replace(selection, max_configs=5)], RunSettings(), "gfx942", as_json=False)
    assert "5 configs at 1 size" in (text := capsys.readouterr().out) and "random sample" not in text


def test_a_few_configs_to_build_come_from_a_sample(select, calls, small_limits):
    selection = select("fused_moe", "16x256x128x4x2", MOE, max_configs=2)
    candidates = candidates_of(selection.for_building(selection.problems(), GFX942), GFX942)
    assert calls["invalid"] < 20_000 and len(candidates) == 2
    assert not any(c.implementation.invalid(c.problem, c.config, GFX942) for c in candidates)


def test_a_sample_with_too_few_configs_is_not_used(select, small_limits):
    selection = select("smoothquant", "16x4096", DENSE, max_configs=1000)
    assert not selection.for_building(selection.problems(), GFX942).sampled


@pytest.mark.slow
@pytest.mark.parametrize("words", [["build"], ["list"], ["check", "--device", "cpu"]], ids=lambda w: w[0])
def test_too_many_configs_to_compile_are_refused(select, cli, words):
    more = {
        "min_blocks": [1, 2],
        "repeat_m": [1, 2, 3, 4],
        "repeat_n": [1, 2, 3, 4],
        "vector_n": [1, 2, 4, 8],
    }
    sweep = select("smoothquant", "", DENSE | more).sweep
    done = cli(*words, "smoothquant", "--sweep", sweep, "--sizes", "1x64", status=2)
    assert "the limit is 1,000,000" in done.stderr and "--max-configs" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", ["build", "check"])
def test_only_the_next_configs_plans_are_held(monkeypatch, command):
    selection = Selection(find_operator("smoothquant"), ["2x64", "3x64"], max_configs=10)
    native, plans = type(selection.operator.implementations[0]), []

    def plan(self, *arguments, original=native.plan):
        plans.append(weakref.ref(made := original(self, *arguments)))
        return made

    monkeypatch.setattr(native, "plan", plan)
    monkeypatch.setattr(code_provider, "_BATCH_SIZE", 3)
    held, done = [], []
    with DeviceRunner("cpu") as runner:
        candidates = candidates_of(selection, GFX942)
        for result in build(candidates, GFX942) if command == "build" else Check([selection], runner, 0):
            held.append(sum(each() is not None for each in plans))
            done.append(not result.error if command == "build" else result.passed)
    assert done == [True] * 20 and 3 < max(held) <= 7


def test_a_run_is_refused_or_warned_before_it_counts(select, calls):
    every = MOE | {"block_m": [16, 32], "group_m": [1], "block_n1": list(range(64, 64 * 1000, 64))}
    every |= {"block_k0": list(range(32, 32 * 990, 32))}
    selection = select("fused_moe", "1..8192x256..16384x128x4x2", every)
    with pytest.raises(InputError, match=r"calls of its rules, and the limit is 100,000,000\. List fewer"):
        selection.choices(selection.problems(), GFX942)
    assert calls["invalid"] < 10_000
    cost = estimate_cost(selection.spaces[0], selection.problems()[:1], GFX942)
    with pytest.warns(CktuneWarning, match="may be minutes"):
        limits.require_countable(cost)
    with pytest.raises(InputError, match="valid configs over these sizes"):
        limits.require_countable(cost._replace(configs=10**9))
