"""A dry run on the run's own device says what would stop the run."""

import json

import pytest

from cktune.api.dry_run import obstacles
from cktune.cli.app import app, spread_sizes
from cktune.core.records import DeviceId
from cktune.devices.device import DeviceInfo
from cktune.devices.targets import find_target
from cktune.operators.registry import find_operator
from cktune.tuning.settings import RunSettings
from cktune.workloads.selection import Selection
from tests.workloads.test_models import QWEN


@pytest.fixture
def warnings_of(capsys, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    monkeypatch.chdir(tmp_path)

    def run(words):
        app(spread_sizes(f"run {words} --max-configs 1 --dry-run".split()), standalone_mode=False)
        return " ".join(capsys.readouterr().err.partition("warning: ")[2].split())

    return run


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("smoothquant --sizes 1000000x8192", "Try --sizes 8192x8192."),
        ("rotary --model . --tokens 1,65536", "Try fewer --tokens."),
        ("fused_moe --model . --tokens 1", "Try `fused_moe --sizes 1x512x512x128x8` in place of the model."),
    ],
)
def test_a_size_that_is_too_large_is_named_with_flags_that_would_do(warnings_of, words, cure):
    said = warnings_of(f"{words} --device cpu")
    assert said.startswith("The run would be refused") and said.endswith(cure)
    assert warnings_of(f"{words} --target gfx942") == ""


def test_the_copies_for_cold_timing_count_towards_memory():
    # The tensors take 96 MiB. Cold timing adds 6 copies of them, and 512 MiB to empty the cache with.
    selections = [Selection(find_operator("smoothquant"), ["4096x8192"])]
    identity = DeviceId("hip", "gfx942", 304, "74a1")
    device = DeviceInfo(identity, find_target("gfx942"), "", "", ("graph",), 1 << 30, "hip:0")
    assert list(obstacles(selections, device, RunSettings(cache="warm"))) == []
    (said,) = obstacles(selections, device, RunSettings(cache="cold"))
    assert "needs 1.2 GiB, and hip:0 has 1.0 GiB free" in said


def test_a_provider_that_is_not_installed_is_named(warnings_of, monkeypatch):
    monkeypatch.setattr("cktune.spec.python.metadata.version", lambda _: "0.1")
    said = warnings_of("topk --sizes 4x16x2 --provider native,torch --device cpu")
    assert said.startswith("The torch provider cannot run here: it needs torch>=2.6")


def test_the_run_itself_gives_the_same_cure(cli, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    assert (
        "Try fewer --tokens"
        in cli("run", "rotary", "--model", ".", "--tokens", 65536, "--device", "cpu", status=2).stderr
    )
