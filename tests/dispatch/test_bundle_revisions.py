"""A bundle's objects are launched only by the revision that planned for them."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import cktune
from cktune.api.export import export_best
from cktune.api.report import read_ranking
from cktune.build.bundle import Bundle, write_bundle
from cktune.operators.smoothquant.native import Native

EXAMPLE = Path(__file__).parents[2] / "examples/rmsnorm"


def make_bundle(folder, operator, size):
    cktune.tune(operator, sizes=size, max_configs=1, device="cpu", results=folder / "results")
    write_bundle(export_best(read_ranking(folder / "results")).best, folder / "bundle")
    return folder / "bundle"


def quantise(bundle):
    x = np.full((3, 64), 2, bfloat16)
    qy, yscale = np.zeros(x.shape, np.int8), np.zeros(3, np.float32)
    cktune.load(bundle).call("smoothquant", x=x, smscale=np.full(64, 63.5, np.float32), qy=qy, yscale=yscale)
    assert (qy == 127).all() and (yscale == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("constants", [{"added": 1}, {}], ids=["a new symbol", "the same symbol"])
def test_another_revision_builds_the_config_from_source_and_warns(tmp_path, monkeypatch, constants):
    bundle = make_bundle(tmp_path, "smoothquant", "3x64")
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*Timed on a busy or drifting device")
        quantise(bundle)
    plan = Native.plan

    def newer_plan(*arguments):
        (launch,) = plan(*arguments).launches
        return replace(plan(*arguments), launches=(replace(launch, constants=launch.constants | constants),))

    monkeypatch.setattr(Native, "plan", newer_plan)
    monkeypatch.setattr(Native, "revision", Native.revision + 1)
    monkeypatch.setattr(Bundle, "find", lambda *_: pytest.fail("it took an object from the bundle"))
    with pytest.warns(cktune.CktuneWarning, match="another revision.*built from today's source"):
        quantise(bundle)


def test_an_edit_to_a_user_s_file_is_another_revision(tmp_path, monkeypatch):
    file = shutil.copytree(EXAMPLE, tmp_path / "mine") / "rmsnorm.py"
    bundle = make_bundle(tmp_path, file, "3x64")
    file.write_text(file.read_text() + "# edited\n")
    monkeypatch.setattr(Bundle, "find", lambda *_: pytest.fail("it took an object from the bundle"))
    x, y = np.full((3, 64), 2, bfloat16), np.zeros((3, 64), bfloat16)
    with pytest.warns(cktune.CktuneWarning, match="another revision"):
        cktune.load(bundle).call(file, x=x, weight=np.ones(64, bfloat16), y=y)
    assert (y == 1).all()
