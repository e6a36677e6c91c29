import textwrap
from pathlib import Path

import pytest

HEADER = "import os, time\nimport numpy as np\nfrom cktune.custom import Work, function, implement\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write():
    """write(text) saves a user's file below the usual imports, and gives its path."""

    def save(text, name="mine.py"):
        Path(name).write_text(HEADER + textwrap.dedent(text))
        return str(Path(name).resolve())

    return save
