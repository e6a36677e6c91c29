import shutil
import warnings
from pathlib import Path

import pytest

import cktune
from cktune.api.export import export_best
from cktune.api.report import read_ranking
from cktune.store.best import dump_best

EXAMPLE = Path(__file__).parents[2] / "examples/rmsnorm"
# Launches the example's kernel a second time, from a copy of its source.
TWICE = """
from dataclasses import replace as _replace

_kind = type(OPERATOR.implementations[0])
_once = _kind.plan


def _twice(self, *arguments):
    (launch,) = _once(self, *arguments).launches
    return Plan((launch, _replace(launch, source=launch.source.with_name("second.hip"))))


_kind.plan = _twice
"""


def test_a_plan_of_two_sources_warns_only_once_one_of_them_changes(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "rmsnorm")
    shutil.copy(folder / "rmsnorm.hip", folder / "second.hip")
    file = folder / "rmsnorm.py"
    file.write_text(file.read_text() + TWICE)
    table = cktune.tune(file, sizes="4x256", max_configs=1, device="cpu", results=tmp_path / "results")
    (tmp_path / "best.json").write_text(dump_best(export_best(read_ranking(tmp_path / "results")).best))

    def look_up():
        return cktune.load(tmp_path / "best.json").config(str(file), **table.problem[0])

    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*Timed on a busy or drifting device")
        assert look_up() == table.config[0]
    with (folder / "second.hip").open("a") as source:
        source.write("// changed\n")
    with pytest.warns(cktune.CktuneWarning, match="has changed"):
        look_up()
