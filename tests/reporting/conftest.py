from typing import NamedTuple

import pytest

from cktune.cli import main
from cktune.cli.console import messages, output


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cktune(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty folder, 80 columns wide."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*words):
        output.cache_clear()
        messages.cache_clear()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"
