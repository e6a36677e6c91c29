"""The package stays small enough to find one's way in, and docs/architecture.md stays true to it."""

import re
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "cktune"
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_no_folder_of_the_package_holds_over_18_files():
    folders = [path.parent for path in PACKAGE.rglob("__init__.py")]
    counts = {folder: sum(path.is_file() for path in folder.iterdir()) for folder in folders}
    assert counts and {folder: count for folder, count in counts.items() if count > 18} == {}


def test_the_architecture_page_lists_every_package_and_names_only_files_that_exist():
    listed = set(re.findall(r"^\| `(\w+)` \|", PAGE, re.MULTILINE))
    assert listed >= {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    files = re.findall(r"`([\w/]+/\w+\.py)`", PAGE.replace("NAME", "topk"))
    assert (
        files and [file for file in files if not ((PACKAGE / file).exists() or (ROOT / file).exists())] == []
    )


def test_pytest_skips_no_folder_of_tests(pytestconfig):
    folders = {
        name for file in (ROOT / "tests").rglob("test_*.py") for name in file.relative_to(ROOT).parts[:-1]
    }
    skipped = pytestconfig.getini("norecursedirs")
    assert (
        "build" in folders
        and [name for name in folders if any(fnmatch(name, each) for each in skipped)] == []
    )
