"""A kernel must be right whatever memory held and wherever it lies, and must stay inside its tensors."""

import itertools
from pathlib import Path

import pytest

from cktune.bench.server import BenchServer, Setup
from cktune.core.records import DeviceId
from cktune.devices.cpu import Cpu
from cktune.operators.registry import find_operator
from cktune.spec.problem import make_problem
from tests.bench.loading import load_kernels

PEAK = str(Path(__file__).with_name("peak") / "peak.py")
REASONS = {
    "float_max_workspace": "with huge values in the outputs and workspaces",
    "int_max_workspace": "with huge values in the outputs and workspaces",
    "max_output": "with huge values in the outputs and workspaces",
    "min_workspace": "with negative values in the outputs and workspaces",
    "cached_result": "on a second launch with other inputs",
    "skips_if_zero": "with zeros in the outputs and workspaces",
    "aligned_input": "at the least alignment, it read before the start of x",
    "aligned_output": "at the least alignment, it wrote before the start of peak, by 4 bytes",
    "needs_misaligned": "peak[0] is nan",
    "unused_read": "it read past the end of x",
    "unused_gap_read": "it read in the gap after row 0 of x",
    "read_before": "it read before the start of x, by 4 bytes",
    "wrapped_read": "it read past the end of x, by 17,179,866,912 bytes",
    "null_read": "it read at 0x40, far from any tensor",
    "near_write": "it wrote past the end of copy",
    "far_write": "it wrote past the end of copy, by 4,400 bytes",
    "gap_write": "it wrote in the gap after row 0 of copy",
    "long_copy": "it read in the gap after row 0 of x",
    "workspace_overrun": "it wrote past the end of scratch",
    "rewrites_input": "it wrote to its input x",
}


@pytest.mark.parametrize("fault", REASONS)
def test_each_fault_is_wrong_for_its_own_reason(check, fault):
    right, faulty = check(PEAK, "cpu", params={"fault": [fault]})
    assert (right.status, faulty.status) == ("ok", "wrong")
    assert REASONS[fault] in faulty.reason


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("none", ""),
        ("near_write", "it wrote past the end of copy"),
        ("gap_write", "it wrote in the gap after row 0 of copy"),
        ("aligned_output", "it wrote before the start of peak"),
        ("aligned_input", "at the least alignment, peak[0] is 1.3"),
    ],
)
def test_guard_bands_catch_what_is_near_where_accesses_are_not_watched(as_on_a_gpu, fault, reason):
    result = as_on_a_gpu(fault)
    assert result.status == ("wrong" if reason else "ok")
    assert reason in result.reason


def test_a_fault_among_the_passes_that_a_gpu_is_given_at_once_counts_even_if_it_does_not_recur(as_on_a_gpu):
    assert "with huge values" in as_on_a_gpu("max_output").reason
    assert "failed a pass and then passed it" in as_on_a_gpu("none", skipped_launch=3).reason


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Checks a fault in this process, on a cpu device that watches no access and is taken for a GPU."""
    launch = Cpu.launch

    def check(fault, skipped_launch=None):
        numbers = itertools.count()

        def unwatched(cpu, calls, reverse=False, regions=()):
            if not (regions and next(numbers) == skipped_launch):
                launch(cpu, calls, reverse=reverse)

        monkeypatch.setattr(Cpu, "launch", unwatched)
        monkeypatch.setattr(DeviceId, "emulated", False)
        server, operator = BenchServer(), find_operator(PEAK)
        target, (kernel,) = server.open("cpu", False).target, operator.implementations
        problem = make_problem(operator, {"m": 8, "n": 64})
        plan = kernel.plan(problem, kernel.config(fault=fault), target)
        load_kernels(server, plan, target)
        server.set_up(Setup(operator, problem, 0, None))
        return server.check(plan)

    return check
