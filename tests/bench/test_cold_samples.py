"""What a sample really launches, and what it leaves for the next check."""

import itertools
import math
from unittest.mock import Mock

import pytest

from cktune.bench import buffers, server
from cktune.bench.rotation import Rotation
from cktune.core.records import Timing
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem
from tests.bench.loading import load_kernels

ONE = {"sizes": ["33x1000"], "max_configs": 1}
X_BYTES = 33 * 1000 * 2


def timed_addresses(cli, hip_stand_in, tmp_path, *flags):
    """For each sample of smoothquant, the kernel that went before it and the address of x in each launch."""
    env = hip_stand_in("smoothquant", selection=ONE, journal=tmp_path / "journal")
    cli("run", "smoothquant", "--sizes", "33x1000", "--max-configs", "1", *flags, env=env)
    launches = (line.split() for line in (tmp_path / "journal").read_text().splitlines())
    runs = itertools.groupby(launches, lambda words: (words[0].partition("_")[0], words[2:]))
    runs = [(name, timed, [int(words[1]) for words in run]) for (name, timed), run in runs]
    samples = [(a[0], b[2]) for a, b in itertools.pairwise(runs) if b[:2] == ("smoothquant", ["timed"])]
    assert samples
    return samples


@pytest.mark.slow
@pytest.mark.parametrize("timer", ["stream", "graph"])
def test_no_two_launches_of_a_cold_sample_share_an_input(cli, hip_stand_in, tmp_path, timer):
    for before, addresses in timed_addresses(cli, hip_stand_in, tmp_path, "--timer", timer):
        # There are 128 launches, or fewer where a busy host makes the stand-in slow.
        assert 2 < len(addresses) <= 128
        assert min(b - a for a, b in itertools.pairwise(sorted(addresses))) >= X_BYTES
        # A graph is captured once, ahead of its samples.
        assert before == "evict" or timer == "graph"


@pytest.mark.slow
def test_a_warm_sample_stays_on_one_input(cli, hip_stand_in, tmp_path):
    for before, addresses in timed_addresses(cli, hip_stand_in, tmp_path, "--cache", "warm"):
        assert len(addresses) > 2 and (before, len(set(addresses))) == ("gate", 1)


@pytest.mark.parametrize("quant", ["int4", "mxfp4", "fp8_channel"])
def test_a_config_passes_after_a_sample_whichever_weights_are_too_large_for_copies(monkeypatch, quant):
    bench, operator = server.BenchServer(), find_operator("fused_moe")
    target, native = bench.open("cpu", False).target, operator.implementations[0]
    sizes = {"tokens": 1, "hidden": 128, "intermediate": 128, "experts": 3, "topk": 2}
    problem = make_problem(operator, sizes, options={"quant": quant})
    plan = native.plan(problem, native.baseline(problem, target), target)
    load_kernels(bench, plan, target)
    tensors = operator.tensors(problem, target)
    for name in ("w2", "w1"):
        # The scales have copies. The laid-out w1 has none, while the laid-out w2 has some in one round.
        rotation = Rotation(launches=2, copies=2, evict_bytes=tensors[name].span_bytes - 16)
        monkeypatch.setattr(server, "plan_rotation", lambda *_, rotation=rotation, **__: rotation)
        bench.set_up(server.Setup(operator, problem, 0, Timing("host", "cold")))
        bench.sample("baseline", plan, 1)
        assert bench.check(plan).reason == ""


def test_each_launch_has_its_own_routing_but_not_its_own_weights(monkeypatch):
    bench, operator, allocated = server.BenchServer(), find_operator("fused_moe"), {}
    bench.open("cpu:gfx942", False)
    monkeypatch.setattr(buffers.ProblemBuffers, "allocate", lambda *_: 0)
    monkeypatch.setattr(server, "Sampler", lambda held, *_: allocated.update(held.tensors) or Mock())
    monkeypatch.setattr(bench, "_timer", Mock())
    # Qwen3-Next on four GPUs. A copy of its weights for each launch would not fit in an MI300X.
    sizes = {"tokens": 1, "hidden": 2048, "intermediate": 128, "experts": 512, "topk": 10}
    bench.set_up(server.Setup(operator, make_problem(operator, sizes), 0, Timing("stream", "cold")))
    assert allocated["topk_ids"].copies == 128
    read_by_a_launch = 10 * 3 * 2048 * 128 * 2
    assert allocated["w1"].copies == allocated["w2"].copies == math.ceil((512 << 20) / read_by_a_launch) + 1
