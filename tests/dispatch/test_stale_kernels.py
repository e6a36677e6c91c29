"""What was checked is what runs, also for a kernel file that the baseline does not launch."""

import json

import pytest

import cktune
from cktune.api.export import export_best
from cktune.core.records import Build
from cktune.reporting.ranking import rank
from tests.reporting import synthetic

KERNEL = """#include "tile/tile.hpp"
struct Arguments { const float* x; float* y; tile::i64 m; };
template <class C>
TILE_DEVICE void scale(const Arguments& a) {
    const auto i = tile::thread_id();
    // Assumes that y is aligned wherever x is.
    float* y = C::assumes && tile::u64(a.x) % 16 == 0 ? (float*)(tile::u64(a.y) / 16 * 16) : a.y;
    if (i < a.m) y[i] = FACTOR * a.x[i];
}
"""
OPERATOR = """
from pathlib import Path
from cktune.custom import *

class Kernel(Implementation):
    sweep = {"space": [{"file": ["a", "b"]}]}
    parameters = (Setting("file", "a", choices=("a", "b")), Setting("assumes", False))
    def baseline(self, problem, target): return self.config()
    def invalid(self, problem, config, target): return None
    def plan(self, problem, config, target):
        source, fields = Path(__file__).with_name(f"{config.file}.hip"), {"x": "x", "y": "y", "m": problem.m}
        return Plan((Launch(source, "scale", {"assumes": config.assumes}, 64, (1,), fields),))

class Twice(Operator):
    name, dimensions, implementations = "twice", ("m",), (Kernel(),)
    def tensors(self, p, target):
        roles = {"x": "in", "y": "out"}
        return {name: Tensor((p.m,), "fp32", role, any_alignment=True) for name, role in roles.items()}
    def work(self, p): return Work(8 * p.m)
    def inputs(self, p, rng): return {"x": rng.normal(size=p.m)}
    def reference(self, p, inputs, target): return {"y": Bounds.exact(2 * inputs["x"])}

OPERATOR = Twice()
"""


@pytest.fixture
def file(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.hip").write_text(KERNEL.replace("FACTOR", "2"))
    (tmp_path / "twice.py").write_text(OPERATOR)
    return str(tmp_path / "twice.py")


@pytest.mark.slow
def test_an_edit_to_another_configs_file_voids_its_trial_and_warns(file, cli, tmp_path):
    def run():
        counts = json.loads(cli("run", file, "--sizes", "16", "--device", "cpu", "--json").stdout)
        return counts["measured"], counts["failed"]

    assert (run(), run()) == ((2, 0), (0, 0))
    (tmp_path / "b.hip").write_text(KERNEL.replace("FACTOR", "7"))
    assert run() == (1, 1)
    (tmp_path / "b.hip").write_text(KERNEL.replace("FACTOR", "2.0f"))
    assert run() == (1, 0)

    export = json.loads(cli("export").stdout)
    logs = (json.loads(line) for log in sorted(tmp_path.rglob("*.jsonl")) for line in log.open())
    latest = max((record for record in logs if "other_source" in record), key=lambda record: record["at"])
    export["entries"][0] |= {key: latest[key] for key in ("config", "other_source")}
    (tmp_path / "best.json").write_text(json.dumps(export))
    assert cktune.load(tmp_path / "best.json").config(file, m=16).file == "b"
    (tmp_path / "b.hip").write_text(KERNEL.replace("FACTOR", "7"))
    with pytest.warns(cktune.CktuneWarning) as caught:
        cktune.load(tmp_path / "best.json").config(file, m=16)
    assert any("The source of twice has changed" in str(warning.message) for warning in caught)


def test_a_kernel_that_takes_one_tensors_alignment_for_anothers_is_wrong(file, check):
    right, assuming = check(file, "cpu", sizes=["16"], params={"file": ["a"], "assumes": [True]})
    assert (
        right.status == "ok" and "at the least alignment, it wrote before the start of y" in assuming.reason
    )


@pytest.mark.parametrize(("retried", "faults"), [((), 1), ((synthetic.trial(3, 5.0),), 0)])
def test_a_fault_outlives_a_new_driver_until_the_config_passes_again(retried, faults):
    before = synthetic.history(synthetic.trial(1, 9.0), synthetic.trial(3, status="wrong"), m=4)
    upgraded = Build("source-1", "clang 22", "7.0", "7.0.1")
    after = synthetic.history(synthetic.trial(1, 9.0), *retried, m=4, build=upgraded, at=5.0)
    best = export_best(rank([before, after, synthetic.timed({1: 9.0, 3: 5.0}, m=12)])).best
    assert len(best.faults) == len(best.entries[1].warnings) == faults
