"""Operators that were written for release 0.1.0 still work, unchanged."""

import shutil

import ml_dtypes
import numpy as np
import pytest

import cktune
from tests.released.samples import RMSNORM, ROWS, SAMPLES

ONE_CONFIG = ("--sizes", "4x256", "--max-configs", 1, "--device", "cpu")


@pytest.fixture
def edited_rmsnorm(tmp_path):
    def edit(old, new):
        file = shutil.copytree(RMSNORM.parent, tmp_path / "edited") / RMSNORM.name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return file

    return edit


@pytest.mark.slow
def test_rmsnorm_checks(cli):
    selection = ("--sizes", "4x256", "2x256", "--dtype", "bf16", "--max-configs", 2, "--provider", "native")
    done = cli("check", RMSNORM, *selection, "--device", "cpu", "--seed", 1, "--timeout", "2m")
    assert "4 ok" in done.stdout


@pytest.mark.slow
def test_a_kernel_may_have_its_own_conversion_from_fp8(cli, tmp_path):
    source = shutil.copytree(RMSNORM.parent, tmp_path / "own") / "rmsnorm.hip"
    own = "TILE_DEVICE float to_float(fp8) { return 0; }\n"
    own += "TILE_DEVICE float zero() { return to_float(fp8{}); }\n"
    assert "using namespace tile;" in source.read_text()
    source.write_text(source.read_text() + own)
    assert "1 ok" in cli("check", source.with_suffix(".py"), *ONE_CONFIG).stdout


@pytest.mark.slow
def test_rmsnorm_tunes_with_every_keyword_exports_and_is_called(cli, tmp_path):
    table = cktune.tune(
        RMSNORM,
        sizes=["4x256"],
        dtype="bf16",
        params={"threads": [64, 256], "repeat_n": 1, "vector_n": [8]},
        sweep=RMSNORM.with_suffix(".toml"),
        max_configs=2,
        provider="native",
        ck_include=None,
        device="cpu",
        ray=None,
        results=tmp_path / "results",
        budget="1h30m",
        strategy="model",
        seed=1,
        fresh=True,
        retry_failed=True,
        timer=None,
        cache="warm",
        timeout=120,
    )
    assert set(table.columns) >= ROWS[0].keys()
    assert list(table["status"]) == ["ok", "ok"]
    assert {config["threads"] for config in table["config"]} == {64, 256}

    cli("export", "rmsnorm", "--cover", 1, "--provider", "native", "--bundle", "tuned")
    tuned = cktune.load(tmp_path / "tuned", strict=True)
    (winner,) = table[table["rank"] == 1]["config"]
    assert dict(tuned.config("rmsnorm", m=4, n=256)) == dict(winner)
    x = np.full((5, 256), 3, ml_dtypes.bfloat16)
    y, weight = np.zeros_like(x), np.arange(256).astype(x.dtype)
    tuned.call(RMSNORM, x=x, weight=weight, y=y)
    assert (y == weight).all()


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu:gfx942", "cpu:sm_90"])
def test_the_probe_of_the_tile_library_passes(cli, device):
    done = cli("check", SAMPLES / "probe" / "probe.py", "-O", "sign=minus", "--device", device)
    assert "2 ok" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "check"])
def test_a_wrong_result_exits_1(cli, edited_rmsnorm, command):
    file = edited_rmsnorm("Bounds.around(y,", "Bounds.around(y + 1,")
    done = cli(command, file, *ONE_CONFIG, status=1)
    assert "wrong" in done.stdout + done.stderr


def test_an_interruption_exits_130(cli, edited_rmsnorm):
    file = edited_rmsnorm("vector_n = math.gcd(problem.n, 8)", "raise KeyboardInterrupt")
    assert cli("run", file, *ONE_CONFIG, status=130).stdout == ""
