"""Every example in the manual that needs no GPU runs, a page at a time, in order, in an empty folder.

    ```sh  ```python      run on the cpu device, and must succeed; `examples/` is there
    ```json config.json   is saved under that name first
    ```sh ck              runs too where CK's headers are installed, as in CI
    ```python torch       uses the reader's tensors, so tests/servers/test_doc_fragments.py runs it
    ```sh gpu             starts with a run that needs a `gpu`, or a `cluster`; a dry run takes its place
    ```sh setup           installs cktune, as .ci/run does

Indented commands, and those in the docstrings of examples/, count as `gpu`.
"""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from cktune.cli.app import app, spread_sizes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS = {"ck", "torch", "gpu", "cluster", "setup"}
INTERPRETERS = {
    **dict.fromkeys(("sh", "bash", "shell"), ("bash", "-e", "-o", "pipefail", "-c")),
    "python": (sys.executable, "-c"),
}

FENCE = re.compile(r"^```(\w*) *(\S*)[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"(?:^[ \t]*|: )(?:\w+=\S+ +)*cktune +((?:.*\\\n)*.*)", re.MULTILINE)
_INDENTED = re.compile(r"(?:^ {4}.*\n)+", re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def indented_blocks(page):
    return _INDENTED.findall(FENCE.sub("", page.read_text()))


def commands_in(script):
    for line in _COMMAND.findall(script):
        lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        yield words[: next((i for i, word in enumerate(words) if word[0] in "|&;<>"), None)]


def gpu_scripts():
    for page in PAGES:
        fenced = [text for _, mark, text in FENCE.findall(page.read_text()) if mark in ("gpu", "cluster")]
        indented = [text for text in indented_blocks(page) if _COMMAND.search(text)]
        yield from (pytest.param(text, id=name_of(page)) for text in fenced + indented)
    for example in sorted((ROOT / "examples").rglob("*.py")):
        text = example.read_text()
        # CI runs this file without PyTorch. tests/servers/test_triton.py runs the example that needs it.
        if "import torch" not in text and (docstring := ast.get_docstring(ast.parse(text))):
            yield pytest.param(docstring, id=name_of(example))


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_run(page, tmp_path):
    folder, programs = tmp_path / "page", tmp_path / "bin"
    folder.mkdir()
    programs.mkdir()
    (folder / "examples").symlink_to(ROOT / "examples")
    # Whatever else is installed, these are this checkout and this Python.
    for name, words in {"cktune": "-m cktune", "python": ""}.items():
        (programs / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n')
        (programs / name).chmod(0o755)
    env = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    for language, mark, text in FENCE.findall(page.read_text()):
        assert not mark or mark in NEEDS or "." in mark, f"{mark} is neither a file nor one of {NEEDS}"
        if "." in mark:
            (folder / mark).write_text(text)
        elif language in INTERPRETERS and (not mark or (mark == "ck" and "CK_PATH" in env)):
            done = subprocess.run(
                [*INTERPRETERS[language], text], cwd=folder, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{text}\n{done.stderr}"


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """Enters a folder with the files that the pages take for granted."""
    (config,) = (
        t for _, mark, t in FENCE.findall((ROOT / "docs/sizes.md").read_text()) if mark == "config.json"
    )
    for folder in (tmp_path, tmp_path / "Qwen3-30B-A3B"):
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(config)
    tiles = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}
    (tmp_path / "E=128,N=384,device_name=AMD_Instinct_MI300X.json").write_text(json.dumps({"1": tiles}))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("script", list(gpu_scripts()))
def test_examples_that_need_a_gpu_pass_a_dry_run(script, readers_folder, capsys):
    commands, lines = get_command(app).commands, list(commands_in(script))
    assert any(name == "run" for name, *_ in lines), "It needs no GPU, so give it a fence with no mark."
    for name, *words in lines:
        assert commands[name].make_context(name, spread_sizes(words)).args == []
    for name, *words in lines:
        if name == "run":
            few = [] if "--from" in words else ["--max-configs", "1"]
            dry = spread_sizes([name, *words, *few, "--dry-run", "--target", "gfx942"])
            app(dry, standalone_mode=False)
            assert "Nothing was run" in capsys.readouterr().out


def test_the_error_for_a_missing_extra_installs_its_packages():
    """`.[extra]` works only in a clone, and `cktune[extra]` may go to an index."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    source = "".join(file.read_text() for file in (ROOT / "cktune").rglob("*.py"))
    advised = re.findall(r"`(\w+)` extra: `pip install (.*?)`", source)
    del extras["dev"]
    assert {name: shlex.split(words) for name, words in advised} == extras
