"""benchmarks/mutants.py finds the lines that a kernel instantiates, and so compiles their mutants."""

import importlib
from pathlib import Path

import pytest

from benchmarks.mutation.generate import mutants_of
from cktune.core.params import Problem
from cktune.devices.cpu import Cpu
from cktune.operators.fused_moe.sort_and_shuffle import SOURCE, sorting_launch
from cktune.operators.registry import find_operator


@pytest.mark.slow
def test_a_kernel_reaches_the_mutants_of_its_own_file_and_no_others(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    compiler = importlib.import_module("mutation.compiler").Compiler(tmp_path)
    kernel = sorting_launch(
        Problem(tokens=4, experts=4, topk=2, global_experts=0, index_dtype="int32"), 16
    ).kernel

    def reach(file):
        mutants = mutants_of(f"fused_moe/{file}", SOURCE.with_name(file).read_text())
        barrier = next(mutant for mutant in mutants if mutant.kind == "barrier")
        return compiler.reach(barrier, kernel, Cpu("gfx942").description.target)

    assert reach("sorting.hpp") == (True, True)
    assert reach("direct.hpp") == (False, False)


def test_every_config_in_the_table_is_valid_at_its_own_sizes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    trials_at = importlib.import_module("mutation.trials").trials_at
    for name, entry in importlib.import_module("mutation.table").OPERATORS.items():
        for each in entry.subjects:
            trials = trials_at(find_operator(entry.operator or name), each, [each.one_row, each.ordinary])
            assert len(trials) == 2, each
