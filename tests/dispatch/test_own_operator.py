"""A user's operator from its file to a call, and with it bundles and `run --from`."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import cktune
from cktune import CktuneWarning, InputError
from cktune.build.toolchain import Toolchain
from cktune.operators.registry import find_operator
from tests.dispatch.exports import RADEON, entry, write

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "rmsnorm"
FEW = ("--sizes", "4x256", "-Pthreads=64", "-Prepeat_n=1", "-Pvector_n=4", "--device", "cpu")


@pytest.fixture
def own(tmp_path):
    """own(suffix, old, new) copies the example with one change, and gives its Python file."""

    def copy(suffix=".py", old="", new=""):
        shutil.copytree(EXAMPLE, tmp_path / "mine", dirs_exist_ok=True)
        changed = tmp_path / "mine" / f"rmsnorm{suffix}"
        assert old in changed.read_text()
        changed.write_text(changed.read_text().replace(old, new))
        return changed.with_suffix(".py")

    return copy


def assert_normalises(tuned, name, n=256):
    x = np.random.default_rng(0).standard_normal((3, n)).astype(bfloat16)
    y, wide = np.zeros_like(x), x.astype(float)
    tuned.call(name, x=x, weight=np.full(n, 2, bfloat16), y=y)
    np.testing.assert_allclose(
        y.astype(float), 2 * wide / np.sqrt((wide**2).mean(1, keepdims=True)), rtol=5e-3
    )


def test_the_example_is_short_and_passes_its_checks(passes, device):
    assert sum(len(path.read_text().splitlines()) for path in EXAMPLE.glob("rmsnorm.*")) < 100
    assert len(passes(str(EXAMPLE / "rmsnorm.py"), device, max_configs=3)) == 6


@pytest.mark.slow
def test_results_outlive_the_file(cli, own, tmp_path):
    cli("run", own(), *FEW)
    shutil.rmtree(tmp_path / "mine")
    rows = json.loads(cli("report", "rmsnorm", "--format", "json").stdout)
    assert [(row["operator"], row["status"]) for row in rows] == [("rmsnorm", "ok")] * 2
    cli("export", "-o", "best.json")
    tuned = cktune.load(tmp_path / "best.json")
    assert tuned.config("rmsnorm", m=4, n=256) == rows[0]["config"]
    with pytest.raises(InputError, match="name it by its file"):
        tuned.config("rmsnorm", m=5, n=256)


def test_a_call_warns_once_the_kernel_has_changed(own, tmp_path):
    write(tmp_path / "best.json", entry(file := own(), "4x256"))
    tuned = cktune.load(tmp_path / "best.json")
    assert_normalises(tuned, file)
    assert_normalises(tuned, "rmsnorm", n=200)
    own(".hip", "using namespace tile;", "using namespace tile;  // edited")
    with pytest.warns(CktuneWarning, match="source of rmsnorm has changed"):
        assert_normalises(cktune.load(tmp_path / "best.json"), file)


def test_it_travels_to_a_machine_without_the_file(own, tmp_path):
    operator = find_operator(str(own()))
    sent = pickle.dumps((operator, operator.implementations[0]))
    shutil.rmtree(tmp_path / "mine")
    script = "import pickle, sys; o, i = pickle.load(sys.stdin.buffer); print(o.name, i in o.implementations)"
    done = subprocess.run([sys.executable, "-c", script], input=sent, cwd=ROOT, capture_output=True)
    assert done.stdout == b"rmsnorm True\n", done.stderr


@pytest.mark.slow
def test_a_compile_error_shows_the_compilers_lines(cli, own):
    done = cli("run", own(".hip", "fast_rsqrt", "fast_rsqr"), *FEW, status=1)
    assert "rmsnorm.hip:21" in done.stdout + done.stderr
    assert "undeclared identifier 'fast_rsqr'" in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import math", "import math(", "rmsnorm.py: SyntaxError.*line 1"),
        ("import math", "import maths", "rmsnorm.py:1: ModuleNotFoundError"),
        ("OPERATOR = RmsNorm()", "OPERATOR = RmsNorm", "defines no operator"),
        ("def work(", "def toil(", "abstract.*work"),
        ('name = "rmsnorm"', "", "RmsNorm must set `name`"),
        ('name = "rmsnorm"', 'name = "topk"', "is a built-in operator"),
        ('name = "rmsnorm"', 'name = "../norm"', "must be lower-case letters"),
        ("(RowPerBlock(),)", "(RowPerBlock())", "`implementations` must be a tuple"),
        ("(RowPerBlock(),)", "(RowPerBlock,)", "takes instances"),
        ("math.gcd(problem.n, 8)", "problem.width", r"rmsnorm.py:\d+: AttributeError.*width"),
        ("return self.config(", "return dict(", r"baseline\(\) must return Config, not dict"),
    ],
)
def test_a_fault_in_the_file_is_named(own, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        entry(own(".py", old, new), "4x256")


@pytest.mark.slow
def test_a_bundle_runs_the_timed_code_with_no_compiler_and_writes_nothing(cli, own, tmp_path, monkeypatch):
    cache = {"CKTUNE_CACHE": str(tmp_path / "cache")}
    cli("run", file := own(), *FEW)
    assert "is not in the cache" in cli("export", "--bundle", "bundle", env=cache, status=2).stderr
    assert not (tmp_path / "bundle").exists()
    cli("export", "--bundle", "bundle")
    (logged,) = json.loads((tmp_path / "bundle" / "best.json").read_text())["entries"][0]["objects"]
    (code,) = (tmp_path / "bundle" / "code-objects").iterdir()
    assert code.stem == logged and logged in next((tmp_path / "results" / "logs").iterdir()).read_text()

    monkeypatch.setenv(*cache.popitem())
    monkeypatch.setattr(Toolchain, "compile", lambda *_: pytest.fail("it compiled"))
    files = set(tmp_path.rglob("*"))
    for path in ("bundle", "bundle/best.json"):
        assert_normalises(cktune.load(tmp_path / path), file, n=128)
    with pytest.raises(InputError, match="nor the baseline's code"):
        assert_normalises(cktune.load(tmp_path / "bundle"), file, n=4096)
    assert set(tmp_path.rglob("*")) == files

    code.write_bytes(code.read_bytes()[:-1])
    with pytest.raises(InputError, match="missing or damaged"):
        assert_normalises(cktune.load(tmp_path / "bundle"), file)


@pytest.mark.slow
def test_run_from_times_an_exports_entries_again_and_fails_on_a_wrong_one(cli, own, tmp_path):
    narrow = entry(file := own(), "4x256", {"threads": 64, "vector_n": 4})
    write(tmp_path / "best.json", narrow, entry("smoothquant", "4x64"), entry("topk", "4x8x2", device=RADEON))
    words = ("--from", "best.json", "--device", "cpu", "--json")
    done = cli("run", *words)
    assert json.loads(done.stdout)["measured"] == 1 and "rmsnorm is left out" in done.stderr
    for _ in range(2):
        assert json.loads(cli("run", file, *words).stdout)["measured"] == 2
    assert "is for gfx1100, not gfx942" in cli("run", "topk", *words, status=2).stderr
    own(".hip", "/ a.n +", "/ (a.n + 8 * (C::threads == 64)) +")
    assert json.loads(cli("run", file, *words, status=1).stdout)["failed"] == 1


@pytest.mark.slow
def test_its_classes_may_be_dataclasses(own, cli):
    path = own(".py", "\nclass ", "\nimport dataclasses\n@dataclasses.dataclass\nclass ")
    assert "2 of 2 configs are ready" in cli("build", path, *FEW[:-2]).stderr
    assert "2 native configs" in cli("list", path, *FEW[:-2]).stdout
    counts = json.loads(cli("run", path, *FEW, "--json").stdout)
    assert (counts["measured"], counts["failed"]) == (2, 0)


def test_a_frozen_dataclass_is_a_clear_error(own):
    path = own(".py", "\nclass ", "\nimport dataclasses\n@dataclasses.dataclass(frozen=True)\nclass ")
    with pytest.raises(InputError, match=r"rmsnorm\.py: FrozenInstanceError"):
        find_operator(str(path))
