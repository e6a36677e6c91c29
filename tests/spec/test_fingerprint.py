"""Which edits to cktune itself make logged trials stale. Each is made in a copy of the package."""

import json
import re
import shutil
from pathlib import Path

import pytest

from cktune.spec.fingerprint import code_hash, method_files

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def reused_after(cli, tmp_path):
    """reused_after(file, old, new) runs, edits the package, runs again, and gives the trials reused."""
    package = tmp_path / "copy" / "cktune"
    shutil.copytree(ROOT / "cktune", package, ignore=shutil.ignore_patterns("data"))
    (package / "data").symlink_to(ROOT / "cktune" / "data")

    def run():
        words = ("run", "smoothquant", "--sizes", "3x64", "--max-configs", "1", "--device", "cpu", "--json")
        return json.loads(cli(*words, env={"PYTHONPATH": str(package.parent)}).stdout)["reused"]

    def edit_and_run(*edits):
        run()
        for file, old, new in edits:
            text = (package / file).read_text()
            assert old in text
            (package / file).write_text(text.replace(old, new, 1))
        return run()

    return edit_and_run


@pytest.mark.slow
def test_a_comment_voids_no_trial(reused_after):
    files = ("operators/smoothquant/definition.py", "operators/smoothquant/native.py", "bench/checker.py")
    assert reused_after(*((file, "\nclass ", "\n# A remark.\nclass ") for file in files)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        ("bench/checker.py", "if wrong:", "if wrong > 1:"),
        ("spec/tensor.py", "WIDEST_ACCESS = 16", "WIDEST_ACCESS = 32"),
        ("bench/timers.py", "* 1e6", "* 2e6"),
        ("operators/smoothquant/definition.py", "\nOPERATOR =", "\nSmoothquant.revision += 1\nOPERATOR ="),
        ("operators/smoothquant/definition.py", "\nOPERATOR =", "\nNative.revision += 1\nOPERATOR ="),
    ],
    ids=["checker", "alignment", "timer", "operator's revision", "implementation's revision"],
)
def test_a_change_in_what_is_done_voids_them(reused_after, edit):
    assert reused_after(edit) == 0


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ('"""Doc."""\nimport os\nif a:  # why\n    b = (1,\n  2)\n    c = f"{b:.{a}f}"\n', True),
        ("if a:\n    b = 1, 2\nc = f'{b:.{a}f}'\n", False),
        ("if a:\n    b = 1, 2.0\n    c = f'{b:.{a}f}'\n", False),
        ("if not a:\n    b = 1, 2\n    c = f'{b:.{a}f}'\n", False),
        ("if a:\n    b = 1, 2\nelse:\n    c = f'{b:.{a}f}'\n", False),
    ],
)
def test_code_is_hashed_by_its_meaning(tmp_path, text, same):
    (tmp_path / "a.py").write_text("if a:\n    b = 1, 2\n    c = f'{b:.{a}f}'\n")
    (tmp_path / "b.py").write_text(text)
    assert (code_hash([tmp_path / "a.py"]) == code_hash([tmp_path / "b.py"])) == same


def test_each_module_that_the_bench_imports_is_hashed_or_known_to_decide_no_result():
    unhashed = {
        *("build.resources", "build.sources", "core.errors", "core.params", "core.plan", "core.records"),
        *("core.target", "devices.device", "devices.discovery"),
        *("spec.arrays", "spec.operator", "spec.python", "store.files"),
    }
    package = ROOT / "cktune"
    texts = (path.read_text() for path in package.glob("bench/**/*.py"))
    imported = {name for text in texts for name in re.findall(r"^from cktune\.([\w.]+) import", text, re.M)}
    files = {name: package / f"{name.replace('.', '/')}.py" for name in imported}
    assert {name for name, file in files.items() if file.exists() and file not in method_files()} <= unhashed
