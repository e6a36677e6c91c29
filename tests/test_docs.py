"""Every example in README.md and docs/ runs, a page at a time, in order, in an empty folder.

    ```sh  ```python      run on the cpu device, and must succeed; `examples/` is there
    ```json config.json   is saved under that name first
    ```sh gpu             needs what CI lacks: `gpu`, `rocm`, `cluster`; or is part of a `setup`

Blocks that cannot run, and indented ones, are still held to the command line's flags and Python's syntax.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from cktune.cli.app import app, spread_sizes

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS = {"gpu", "rocm", "cluster", "setup"}
INTERPRETERS = {
    **dict.fromkeys(("sh", "bash", "shell"), ("bash", "-e", "-o", "pipefail", "-c")),
    "python": (sys.executable, "-c"),
}

_FENCE = re.compile(r"^```(\w*) *(\S*)[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^[ \t]*(?:\w+=\S+ +)*cktune +((?:.*\\\n)*.*)", re.MULTILINE)
_INDENTED = re.compile(r"^ {4}.*\n", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands_in(script):
    for line in _COMMAND.findall(script):
        lexer = shlex.shlex(line.replace("\\\n", " "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        yield words[: next((i for i, word in enumerate(words) if word[0] in "|&;<>"), None)]


@pytest.mark.slow
@each_page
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
    for language, mark, text in _FENCE.findall(page.read_text()):
        assert not mark or mark in NEEDS or "." in mark, f"{mark} is neither a file nor one of {NEEDS}"
        if "." in mark:
            (folder / mark).write_text(text)
        elif language in INTERPRETERS and not mark:
            done = subprocess.run(
                [*INTERPRETERS[language], text], cwd=folder, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, f"{text}\n{done.stderr}"


@each_page
def test_examples_that_cannot_run_here_are_well_formed(page):
    text = page.read_text()
    scripts = ["".join(_INDENTED.findall(_FENCE.sub("", text)))]
    for language, mark, block in _FENCE.findall(text):
        if mark in NEEDS and language == "python":
            compile(block, str(page), "exec")
        elif mark in NEEDS:
            scripts.append(block)
    commands = get_command(app).commands
    for name, *words in (command for script in scripts for command in commands_in(script)):
        if not name.startswith("-"):
            assert name in commands
            assert commands[name].make_context(name, spread_sizes(words)).args == []
