"""An export and a bundle of release 0.1.0 give their configs, and their kernels give right values."""

import json
import platform
from pathlib import Path

import jsonschema
import ml_dtypes
import numpy as np
import pytest

import cktune
from tests.released.samples import ENTRIES, EXPORT, RMSNORM, SAMPLES, holds, lacking, only

# A later release may warn that the source has changed, or that it has rebuilt a bundle's config.
pytestmark = pytest.mark.filterwarnings("ignore::cktune.CktuneWarning")

BF16 = ml_dtypes.bfloat16


@pytest.fixture(params=["best.json", "bundle"])
def tuned(request):
    # Under `strict`, an entry that no longer loads is an error rather than the baseline.
    return cktune.load(SAMPLES / request.param, device="cpu", provider="native", strict=True)


@pytest.fixture(params=["best.json", "bundle"])
def runnable(request):
    if request.param == "bundle" and platform.machine() != "x86_64":
        pytest.skip("the bundle's code objects are for x86-64")
    return cktune.load(SAMPLES / request.param, strict=True)


def normal(*shape, dtype=BF16, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(dtype)


def stored_config(operator):
    (entry,) = (entry for entry in ENTRIES if entry["operator"] == operator)
    return entry["config"]


def test_config_gives_the_stored_configs(tuned):
    found = [tuned.config(entry["operator"], **entry["problem"]) for entry in ENTRIES]
    assert len(found) == 7
    assert [entry for entry, c in zip(ENTRIES, found, strict=True) if not holds(c, entry["config"])] == []


def test_config_serves_a_size_that_was_not_tuned(tuned):
    config = tuned.config(RMSNORM, m=9, n=256)
    assert holds(config, stored_config("rmsnorm"))
    assert config.threads == config["threads"]


@pytest.mark.parametrize(
    ("m", "n", "dtype", "options", "to_integer"),
    [(4, 256, BF16, {}, np.trunc), (3, 100, np.float16, {"rounding": "nearest"}, np.rint)],
)
def test_smoothquant(runnable, m, n, dtype, options, to_integer):
    x, smscale = normal(m, n, dtype=dtype), normal(n, dtype=np.float32)
    qy, yscale = np.zeros((m, n), np.int8), np.zeros(m, np.float32)
    runnable.call("smoothquant", x=x, smscale=smscale, qy=qy, yscale=yscale, **options)
    y = x.astype(float) * smscale
    scale = np.abs(y).max(axis=1) / 127
    np.testing.assert_allclose(yscale, scale, rtol=1e-6)
    quotient = y / scale[:, None]
    assert ((to_integer(quotient - 1e-3) <= qy) & (qy <= to_integer(quotient + 1e-3))).all()


def test_topk(runnable):
    x = normal(4, 16)
    values, indices = np.zeros((4, 2), np.float32), np.zeros((4, 2), np.int32)
    runnable.call("topk", x=x, values=values, indices=indices, activation="softmax", renormalize=True)
    order = np.argsort(-x.astype(float), axis=1, kind="stable")[:, :2]
    weights = np.exp(np.take_along_axis(x.astype(float), order, axis=1))
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_allclose(values, weights / weights.sum(axis=1, keepdims=True), rtol=1e-4)


def test_rotary(runnable):
    q, k, angles = normal(4, 2, 16), normal(4, 1, 16), normal(10, 8, dtype=float)
    cos, sin, positions = np.cos(angles).astype(BF16), np.sin(angles).astype(BF16), np.array([7, 0, 9, 3])
    before = np.concatenate([q, k], axis=1).astype(float)
    runnable.call("rotary", q=q, k=k, cos=cos, sin=sin, positions=positions)
    a, b = before[..., :8], before[..., 8:]
    c, s = (table[positions, None].astype(float) for table in (cos, sin))
    wanted = np.concatenate([a * c - b * s, b * c + a * s], axis=-1)
    np.testing.assert_allclose(np.concatenate([q, k], axis=1).astype(float), wanted, rtol=2**-7)


@pytest.mark.parametrize("prepared", [True, False])
def test_fused_moe(runnable, prepared):
    x, w1, w2 = normal(4, 32), normal(2, 64, 32, scale=0.2), normal(2, 32, 32, scale=0.2)
    ids = np.array([[0, 1], [1, 0], [1, 0], [0, 1]], np.int32)
    weights, out = np.abs(normal(4, 2, dtype=np.float32)), np.zeros_like(x)
    if prepared:
        experts = runnable.prepare("fused_moe", w1=w1, w2=w2, max_tokens=4, topk=2, activation="silu")
        assert holds(experts.config(tokens=4), stored_config("fused_moe"))
        experts.call(x=x, topk_ids=ids, topk_weights=weights, out=out)
    else:
        runnable.call("fused_moe", x=x, w1=w1, w2=w2, topk_ids=ids, topk_weights=weights, out=out)
    gate, up = np.split(np.einsum("tsih,th->tsi", w1.astype(float)[ids], x.astype(float)), 2, axis=-1)
    wanted = np.einsum("ts,tshi,tsi->th", weights, w2.astype(float)[ids], gate / (1 + np.exp(-gate)) * up)
    np.testing.assert_allclose(out.astype(float), wanted, atol=0.02 * np.abs(wanted).max())


def test_the_users_rmsnorm(runnable):
    x, weight, y = normal(4, 256), normal(256), np.zeros((4, 256), BF16)
    runnable.call(RMSNORM, x=x, weight=weight, y=y)
    wide = x.astype(float)
    wanted = wide / np.sqrt(np.mean(wide**2, axis=1, keepdims=True) + 1e-6) * weight.astype(float)
    np.testing.assert_allclose(y.astype(float), wanted, rtol=2**-7)


def test_the_schema_is_where_it_was_and_accepts_the_export():
    schema = json.loads((Path(cktune.__file__).parent / "store" / "best.schema.json").read_text())
    validator = jsonschema.validators.validator_for(schema)(schema)
    assert list(validator.iter_errors(EXPORT)) == []
    assert not validator.is_valid(EXPORT | {"entries": [{}]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "operators"),
    [
        (("--from", SAMPLES / "best.json"), {"smoothquant", "topk", "rotary", "fused_moe"}),
        ((RMSNORM, "--from", SAMPLES / "bundle"), {"rmsnorm"}),
    ],
    ids=["export", "bundle"],
)
def test_run_from_checks_and_times_the_entries_again(cli, words, operators):
    counts = json.loads(cli("run", *words, "--device", "cpu", "--budget", "1h", "--json").stdout)
    assert (counts["reused"], counts["failed"], counts["unsolved"]) == (0, 0, [])
    rows = json.loads(cli("report", "--all", "--format", "json").stdout)
    entries = [entry for entry in ENTRIES if entry["operator"] in operators]
    assert lacking(rows, [only(entry, "operator", "problem", "config", "status") for entry in entries]) == []
