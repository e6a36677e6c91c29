"""Which edits to cktune itself make logged trials stale. Each is made in a copy of the package."""

import json
import shutil
from pathlib import Path

import pytest

from cktune.spec.fingerprint import code_hash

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
        ("bench/checker.py", "if wrong\n", "if wrong > 1\n"),
        ("bench/timers.py", "* 1e6", "* 2e6"),
        ("operators/smoothquant/definition.py", "\nOPERATOR =", "\nSmoothquant.revision += 1\nOPERATOR ="),
        ("operators/smoothquant/definition.py", "\nOPERATOR =", "\nNative.revision += 1\nOPERATOR ="),
    ],
    ids=["checker", "timer", "operator's revision", "implementation's revision"],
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
