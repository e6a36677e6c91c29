import json
import shutil

import pytest

from tests.tuning.driving import FAULTY

WRONG_ON_ZEROS = """
Kernel.known_faults = ("zeros",)
Faulty.edge_inputs = lambda self, problem, inputs, rng: {"zeros": {"x": inputs["x"] * 0}}
Faulty.reference = lambda self, problem, inputs, target: {"y": Bounds.exact(inputs["x"] + (inputs["x"] == 0))}
"""


@pytest.mark.slow
def test_an_entry_with_a_known_fault_passes_when_it_is_run_again(cli, tmp_path):
    file = shutil.copytree(FAULTY.parent, tmp_path / "own") / FAULTY.name
    file.write_text(file.read_text() + WRONG_ON_ZEROS)
    cli("run", file, "--device", "cpu")
    cli("export", "-o", "best.json")
    assert [e["status"] for e in json.loads((tmp_path / "best.json").read_text())["entries"]] == ["edge"]
    again = cli("run", file, "--from", "best.json", "--device", "cpu", "--json", status=0)
    assert json.loads(again.stdout)["measured"] == 1
